/* Sums of products over chosen dimensions, as matrix products. */
#include "aten.h"
#include "formula.h"

/* x as a matrix whose rows run over `dims`. The other dimensions' sizes are appended to `kept_sizes`. */
static kw_tensor *as_rows(kw_scope *s, kw_tensor *x, kw_ints dims, aten_extents *kept_sizes) {
    uint64_t summed = kw_dim_mask(s, dims, x->dim);
    aten_extents order = {0};
    int64_t rows = 1, columns = 1;
    for (int d = 0; d < x->dim; d++) {
        *(summed >> d & 1 ? &columns : &rows) *= x->sizes[d];
        if (summed >> d & 1) continue;
        aten_push(&order, d);
        aten_push(kept_sizes, x->sizes[d]);
    }
    aten_extend(&order, dims);
    return kw_reshape(s, kw_permute(s, x, aten_ints(&order)), KW_INTS(rows, columns));
}

/* A summed dimension of size 1 is broadcast to its partner's size. */
static kw_tensor *stretched(kw_scope *s, kw_tensor *x, int64_t dim, int64_t size) {
    if (kw_size(s, x, dim) != 1 || !kw_ok(s)) return x;
    aten_extents sizes = aten_sizes_with(x, kw_wrap_dim(s, dim, x->dim), size);
    return kw_expand(s, x, aten_ints(&sizes));
}

static void tensordot(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *a = kw_arg_tensor(c, 0), *b = kw_arg_tensor(c, 1);
    kw_ints a_dims = kw_arg_ints(c, 2), b_dims = kw_arg_ints(c, 3);
    (void)KW_CHECK(s, a_dims.n == b_dims.n, "the dimensions %s and %s do not pair up", kw_ints_text(s, a_dims),
                   kw_ints_text(s, b_dims));
    for (int64_t i = 0; i < a_dims.n && kw_ok(s); i++) {
        a = stretched(s, a, a_dims.at[i], kw_size(s, b, b_dims.at[i]));
        b = stretched(s, b, b_dims.at[i], kw_size(s, a, a_dims.at[i]));
        (void)KW_CHECK(s, kw_size(s, a, a_dims.at[i]) == kw_size(s, b, b_dims.at[i]),
                       "dimension %" PRId64 " of %s does not match dimension %" PRId64 " of %s", a_dims.at[i],
                       kw_tensor_text(s, a), b_dims.at[i], kw_tensor_text(s, b));
    }
    aten_extents sizes = {0};
    kw_tensor *left = as_rows(s, a, a_dims, &sizes);
    kw_tensor *right = kw_t(s, as_rows(s, b, b_dims, &sizes));
    kw_return(c, kw_view(s, kw_mm(s, left, right), aten_ints(&sizes)));
}

/* Feature o of the result is a W[o] b, plus its bias. */
static void bilinear(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *a = kw_arg_tensor(c, 0), *b = kw_arg_tensor(c, 1);
    kw_tensor *weight = kw_arg_tensor(c, 2), *bias = kw_arg_tensor(c, 3);
    (void)KW_CHECK(s, kw_same_ints(aten_sizes_but_last(a, 1), aten_sizes_but_last(b, 1)),
                   "the inputs %s and %s have different batches", kw_tensor_text(s, a), kw_tensor_text(s, b));
    int64_t features = kw_size(s, weight, 0);
    aten_expect_sizes(s, weight, "the weight", KW_INTS(features, kw_size(s, a, -1), kw_size(s, b, -1)));
    aten_expect_sizes(s, bias, "the bias", KW_INTS(features));
    kw_tensor *forms = kw_tensordot(s, a, weight, KW_INTS(-1), KW_INTS(1));
    kw_tensor *columns = kw_matmul(s, forms, kw_unsqueeze(s, b, -1));
    kw_tensor *y = kw_squeeze_dim(s, columns, -1);
    kw_return(c, bias ? kw_add(s, y, bias) : y);
}

/* Three factors, then for each the dimensions that it lacks, and last those to sum over. Each list is so what one term
 * of an einsum leaves out. */
static void trilinear(kw_call *c) {
    enum { N_FACTORS = 3, N_LETTERS = 26 };
    static const char *const endings[] = {",", ",", "->", ""};
    kw_scope *s = kw_call_scope(c);
    int64_t rank = kw_arg_tensor(c, 0)->dim + kw_arg_ints(c, N_FACTORS).n;
    (void)KW_CHECK(s, rank <= N_LETTERS, "it takes at most %d dimensions, not %" PRId64, N_LETTERS, rank);
    const char *equation = "";
    for (int term = 0; term <= N_FACTORS && kw_ok(s); term++) {
        uint64_t left_out = kw_dim_mask(s, kw_arg_ints(c, N_FACTORS + term), rank);
        for (int d = 0; d < rank; d++) {
            if (!(left_out >> d & 1)) equation = kw_format(s, "%s%c", equation, 'a' + d);
        }
        equation = kw_format(s, "%s%s", equation, endings[term]);
    }
    kw_return(c, kw_einsum(s, equation, KW_TENSORS(kw_arg_tensor(c, 0), kw_arg_tensor(c, 1), kw_arg_tensor(c, 2))));
}

ATEN_RULES(DECOMPOSED("_trilinear", trilinear), DECOMPOSED("tensordot", tensordot), DECOMPOSED("bilinear", bilinear));

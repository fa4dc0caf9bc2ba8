/* Products that are a few calls of the usual ones. */
#include "brief.h"

/* beta x + alpha y. A term whose coefficient is 0 is not read. */
static kw_tensor *scaled_sum(kw_call *c, kw_tensor *x, kw_tensor *y) {
    kw_scope *s = kw_call_scope(c);
    kw_value beta = aten_arg(c, "beta"), alpha = aten_arg(c, "alpha");
    aten_expect_expandable(s, x, "the addend", kw_sizes(y));
    kw_dtype dtype = kw_result_type(KW_VALUES(kw_tensor_value(x), kw_tensor_value(y)));
    (void)KW_CHECK(s, kw_can_cast(kw_result_type(KW_VALUES(beta, alpha)), dtype) || dtype == KW_BOOL,
                   "beta or alpha does not suit %s", kw_dtype_name(dtype));
    y = kw_mul_scalar(s, y, alpha);
    bool vanishes = beta.tag != KW_TAG_COMPLEX && kw_as_float(beta) == 0;
    return aten_cast(s, vanishes ? y : kw_add(s, kw_mul_scalar(s, x, beta), y), dtype);
}

GIVES(addr, scaled_sum(c, x, kw_outer(s, ARG(1), ARG(2))))

/* The batch joins the dimension that is summed. */
static void addbmm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    for (int i = 1; i <= 2; i++) aten_expect_rank(s, ARG(i), "each batch", 3, 3);
    (void)KW_CHECK(s, kw_size(s, ARG(1), 0) == kw_size(s, ARG(2), 0), "the batches differ in size");
    kw_tensor *rows = kw_flatten_ex(s, kw_transpose(s, ARG(1), 0, 1), 1, 2);
    kw_return(c, kw_addmm_ex(s, ARG(0), rows, kw_flatten_ex(s, ARG(2), 0, 1), c->args[3], c->args[4]));
}

static void addmm_activation(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *y = kw_addmm_ex(s, ARG(0), ARG(1), ARG(2), c->args[3], c->args[4]);
    kw_return(c, kw_arg_bool(c, 5) ? kw_gelu(s, y) : kw_relu(s, y));
}

static void int_mm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (ARG(0)->dtype != KW_UINT8) aten_expect_dtype(s, ARG(0), "the first factor", KW_INT8);
    aten_expect_dtype(s, ARG(1), "the second factor", KW_INT8);
    if (ARG(0)->dim != 2 || ARG(1)->dim != 2 || ARG(0)->sizes[1] != ARG(1)->sizes[0] || ARG(1)->numel == 0)
        return kw_return(c, kw_mm(s, aten_cast(s, ARG(0), KW_INT32), aten_cast(s, ARG(1), KW_INT32)));
    enum {
        EXACT_DEPTH = 512
    }; /* So many products of bytes add up exactly in float32, whose kernels are the fast ones. */
    kw_tensors left = kw_split_ex(s, ARG(0), EXACT_DEPTH, 1), right = kw_split(s, ARG(1), EXACT_DEPTH);
    kw_tensor *sum = NULL;
    for (int64_t i = 0; i < right.n && kw_ok(s); i++) {
        kw_tensor *part = aten_cast(
            s, kw_mm(s, aten_cast(s, left.at[i], KW_FLOAT32), aten_cast(s, right.at[i], KW_FLOAT32)), KW_INT32);
        sum = sum ? kw_add_(s, sum, part) : part;
    }
    kw_return(c, sum);
}

GIVES(vdot, kw_dot(s, conjugate(s, x), ARG(1)))
GIVES(vecdot, sum_over(s, kw_mul(s, conjugate(s, x), ARG(1)), kw_arg_int(c, 2)))
GIVES(inner, x->dim == 0 || ARG(1)->dim == 0   ? kw_mul(s, x, ARG(1))
             : x->dim == 1 && ARG(1)->dim == 1 ? kw_dot(s, x, ARG(1))
                                               : kw_tensordot(s, x, ARG(1), KW_INTS(-1), KW_INTS(-1)))

static void kron(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    aten_extents spread[2] = {0}, sizes = {0};
    for (int back = ARG(0)->dim > ARG(1)->dim ? ARG(0)->dim : ARG(1)->dim; back > 0; back--) {
        int64_t own[2];
        for (int i = 0; i < 2; i++) own[i] = back <= ARG(i)->dim ? ARG(i)->sizes[ARG(i)->dim - back] : 1;
        aten_extend(&spread[0], KW_INTS(own[0], 1));
        aten_extend(&spread[1], KW_INTS(1, own[1]));
        aten_push(&sizes, own[0] * own[1]);
    }
    kw_tensor *pairs =
        kw_mul(s, kw_reshape(s, ARG(0), aten_ints(&spread[0])), kw_reshape(s, ARG(1), aten_ints(&spread[1])));
    kw_return(c, kw_reshape(s, pairs, aten_ints(&sizes)));
}

/* With no `dim`, it is the first of size 3. */
static void cross_along_any(kw_call *c) {
    int64_t dim = kw_arg_int(c, 2);
    while (!kw_arg_given(c, 2) && dim < ARG(0)->dim - 1 && ARG(0)->sizes[dim] != 3) dim++;
    kw_return(c, kw_linalg_cross_ex(kw_call_scope(c), ARG(0), ARG(1), dim));
}

static void cross(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *a = aten_widen(s, ARG(0)), *b = aten_widen(s, ARG(1));
    int64_t dim = kw_arg_int(c, 2);
    aten_expect_dtype(s, ARG(1), "the second factor", ARG(0)->dtype);
    (void)KW_CHECK(s, a->dim == b->dim && kw_size(s, a, dim) == 3 && kw_size(s, b, dim) == 3,
                   "%s and %s must both have 3 elements along dimension %" PRId64, kw_tensor_text(s, a),
                   kw_tensor_text(s, b), dim);
    kw_tensor *parts[3];
    for (int i = 0; i < 3; i++) {
        kw_tensor *ahead = kw_mul(s, kw_narrow(s, a, dim, (i + 1) % 3, 1), kw_narrow(s, b, dim, (i + 2) % 3, 1));
        parts[i] =
            kw_sub(s, ahead, kw_mul(s, kw_narrow(s, a, dim, (i + 2) % 3, 1), kw_narrow(s, b, dim, (i + 1) % 3, 1)));
    }
    kw_return(c, aten_cast(s, kw_cat_ex(s, (kw_tensors){parts, 3}, dim), ARG(0)->dtype));
}

/* `cuts` holds the best place to cut each run of the factors, as [first][last]. */
static kw_tensor *chain_product(kw_scope *s, kw_tensors factors, const int64_t *cuts, int64_t first, int64_t last) {
    if (first == last) return factors.at[first];
    int64_t cut = cuts[first * factors.n + last];
    kw_tensor *left = chain_product(s, factors, cuts, first, cut);
    return kw_matmul(s, left, chain_product(s, factors, cuts, cut + 1, last));
}

/* In the order that takes the fewest multiplications. The first and the last may be vectors. */
static void multi_dot(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensors factors = kw_arg_tensors(c, 0);
    int64_t n = factors.n, *cuts = kw_alloc(s, n * n, sizeof *cuts);
    double *costs = kw_alloc(s, n * n, sizeof *costs), *sides = kw_alloc(s, n + 1, sizeof *sides);
    if (!KW_CHECK(s, n > 0, "there must be a matrix") || !kw_ok(s)) return;
    for (int64_t i = 0; i < n && aten_expect_rank(s, factors.at[i], "each factor", i == 0 || i == n - 1 ? 1 : 2, 2);
         i++)
        sides[i] = i == 0 && factors.at[i]->dim == 1 ? 1 : (double)factors.at[i]->sizes[0];
    sides[n] = factors.at[n - 1]->dim == 2 ? (double)factors.at[n - 1]->sizes[1] : 1;
    for (int64_t length = 1; length < n; length++) {
        for (int64_t first = 0, last = length; last < n; first++, last++) {
            for (int64_t cut = first; cut < last; cut++) {
                double cost = costs[first * n + cut] + costs[(cut + 1) * n + last] +
                              sides[first] * sides[cut + 1] * sides[last + 1];
                if (cut == first || cost < costs[first * n + last])
                    costs[first * n + last] = cost, cuts[first * n + last] = cut;
            }
        }
    }
    kw_return(c, n == 1 ? kw_clone(s, factors.at[0]) : chain_product(s, factors, cuts, 0, n - 1));
}

/* (self, mat2, offs, ...). The offsets end the groups along whichever dimension has no batch of its own: the rows of
 * a 2-D self, the columns of a 2-D mat2, or the summed dimension if both are 2-D. What lies past the last group is 0.
 */
static void grouped_mm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *a = ARG(0), *b = ARG(1), *ends = ARG(2);
    for (int i = 0; i < 2; i++) aten_expect_rank(s, ARG(i), "each factor", 2, 3);
    (void)KW_CHECK(s, !aten_arg(c, "bias").tag && !ends == (a->dim == 3 && b->dim == 3),
                   "it takes no bias, and offs only with a 2-D factor");
    if (!ends) return kw_return(c, kw_bmm(s, a, b));
    aten_expect_sizes(s, ends, "offs", KW_INTS(a->dim == 3 ? a->sizes[0] : b->dim == 3 ? b->sizes[0] : ends->numel));
    if (ends->dtype != KW_INT64) aten_expect_dtype(s, ends, "offs", KW_INT32);
    aten_extents sizes;
    aten_join(&sizes, a->dim == b->dim ? kw_sizes(ends) : KW_NO_INTS, KW_INTS(kw_size(s, a, -2), kw_size(s, b, -1)));
    if (c->shape_only) return kw_return(c, aten_empty(s, a, a->dtype, aten_ints(&sizes), KW_CONTIGUOUS_FORMAT));
    kw_tensor **parts = kw_alloc(s, ends->numel + 1, sizeof *parts);
    int64_t start = 0, n_parts = 0, dim = a->dim == 3;
    for (int64_t g = 0, end; g < ends->numel && kw_ok(s); g++, start = end) {
        end = kw_item(s, kw_select(s, ends, 0, g)).i;
        if (end == start && a->dim != b->dim) continue;
        kw_tensor *left = a->dim == 3 ? kw_select(s, a, 0, g) : kw_narrow(s, a, b->dim == 2, start, end - start);
        parts[n_parts++] =
            kw_mm(s, left, b->dim == 3 ? kw_select(s, b, 0, g) : kw_narrow(s, b, a->dim == 3, start, end - start));
    }
    if (!kw_ok(s) || a->dim == b->dim) return kw_return(c, kw_stack(s, (kw_tensors){parts, n_parts}));
    sizes.at[dim] -= start;
    parts[n_parts++] = kw_new_zeros(s, a, aten_ints(&sizes));
    kw_return(c, kw_cat_ex(s, (kw_tensors){parts, n_parts}, dim));
}

/* Each factor has one scale, or one for each of its rows or columns. */
static void scaled_mm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *factors[2], *bias = kw_tensor_at(aten_arg(c, "bias"), 0),
                           *divisor = kw_tensor_at(aten_arg(c, "scale_result"), 0);
    for (int i = 0; i < 2; i++) {
        kw_value given = aten_arg(c, i ? "scale_b" : "scale_a");
        if (!KW_CHECK(s, kw_tensor_count(given) == 1, "each factor must have one tensor of scales")) return;
        kw_tensor *scale = kw_tensor_at(given, 0);
        aten_expect_rank(s, ARG(i), "each factor", 2, 2);
        aten_expect_dtype(s, scale, "a scale", KW_FLOAT32);
        (void)KW_CHECK(s, scale->numel == 1 || scale->numel == kw_size(s, ARG(i), i),
                       "%s cannot scale %s, whole or by %s", kw_tensor_text(s, scale), kw_tensor_text(s, ARG(i)),
                       i ? "columns" : "rows");
        factors[i] =
            kw_mul(s, aten_cast(s, ARG(i), KW_FLOAT32), kw_reshape(s, scale, i ? KW_INTS(1, -1) : KW_INTS(-1, 1)));
    }
    kw_tensor *y = kw_mm(s, factors[0], factors[1]);
    if (bias) y = kw_add(s, y, bias);
    kw_dtype dtype = aten_arg(c, "out_dtype").tag == KW_TAG_NONE ? ARG(0)->dtype : (kw_dtype)aten_arg(c, "out_dtype").i;
    if (divisor && kw_dtype_size(dtype) == 1) y = kw_div(s, y, kw_reshape(s, divisor, KW_NO_INTS));
    kw_return(c, aten_cast(s, y, dtype));
}

ATEN_RULES(DECOMPOSED("_scaled_mm", scaled_mm), DECOMPOSED("_scaled_mm_v2", scaled_mm), PLANNED("addr", addr),
           DECOMPOSED("addbmm", addbmm), DECOMPOSED("_addmm_activation", addmm_activation),
           DECOMPOSED("_int_mm", int_mm), DECOMPOSED("vdot", vdot), DECOMPOSED("linalg_vecdot", vecdot),
           DECOMPOSED("inner", inner), DECOMPOSED("kron", kron), PLANNED("linalg_cross", cross),
           DECOMPOSED("cross", cross_along_any), DECOMPOSED("linalg_multi_dot", multi_dot),
           SHAPED("_grouped_mm", grouped_mm));

/* The rarer ways to scatter, as calls of the usual ones. */
#include "brief.h"
#include "indices.h"

/* (self, index, source, accumulate) */
static void put(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0), *index = ARG(1), *source = ARG(2);
    aten_check_index_dtype(s, index, false);
    aten_expect_dtype(s, source, "the source", x->dtype);
    (void)KW_CHECK(s, index->numel == source->numel, "the index %s and the source %s must have as many elements",
                   kw_tensor_text(s, index), kw_tensor_text(s, source));
    index = aten_wrap_indices(s, aten_flat(s, index), x->numel);
    kw_tensor *flat =
        (kw_arg_bool(c, 3) ? kw_scatter_add : kw_scatter)(s, aten_flat(s, x), 0, index, aten_flat(s, source));
    kw_return(c, kw_view(s, flat, kw_sizes(x)));
}

/* (self, dim, index, source, reduce, include_self) */
static void index_reduce(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = aten_with_a_dim(s, ARG(0)), *source = aten_with_a_dim(s, ARG(3)), *index = ARG(2);
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 1), x->dim);
    aten_choice(s, "reduce", kw_arg_string(c, 4), KW_NAMES("prod", "mean", "amax", "amin"));
    aten_extents sizes = aten_sizes_with(x, dim, index->numel);
    if (!aten_check_index_dtype(s, index, true) || !aten_expect_rank(s, index, "the index", 0, 1) ||
        !aten_expect_sizes(s, source, "the source", aten_ints(&sizes)))
        return;
    index = aten_slice_indices(s, aten_flat(s, index), source, dim);
    kw_tensor *y = kw_scatter_reduce_ex(s, x, dim, index, source, kw_arg_string(c, 4), kw_arg_bool(c, 5));
    kw_return(c, aten_reshaped(s, y, kw_sizes(ARG(0))));
}

/* (self, dim, index, a tensor or a number, reduce) */
static void scatter_with_reduction(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0), *index = ARG(2);
    bool multiplies = aten_choice(s, "reduce", kw_arg_string(c, 4), KW_NAMES("add", "multiply"));
    kw_tensor *source = kw_is_number(c->args[3]) ? aten_constant(s, x, x->dtype, kw_sizes(index), c->args[3]) : ARG(3);
    kw_return(c, kw_scatter_reduce(s, x, kw_arg_int(c, 1), index, source, multiplies ? "prod" : "sum"));
}

/* Where the mask is false, an index may be anything. */
static kw_tensors indices_within(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensors given = kw_arg_tensors(c, 2);
    kw_tensor **indices = kw_alloc(s, given.n, sizeof *indices);
    for (int64_t d = 0; d < given.n && kw_ok(s); d++) {
        int64_t size = kw_size(s, ARG(0), d);
        if (given.at[d] && aten_check_index_dtype(s, given.at[d], true))
            indices[d] = kw_clamp_ex(s, given.at[d], kw_int(-size), kw_int(size > 0 ? size - 1 : 0));
    }
    return (kw_tensors){indices, kw_ok(s) ? given.n : 0};
}

static void masked_index(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0);
    aten_extents sizes = aten_spliced(kw_sizes(x), 0, 0, KW_NO_INTS);
    for (uint32_t d = 0; d < c->args[2].n && d < sizes.n; d++)
        sizes.at[d] += sizes.at[d] == 0 && kw_tensor_at(c->args[2], d);
    if (x->numel == 0) x = kw_new_full(s, x, aten_ints(&sizes), c->args[3]);
    kw_return(c, kw_masked_fill(s, kw_index(s, x, indices_within(c)), kw_logical_not(s, ARG(1)), c->args[3]));
}

GIVES(masked_index_add, x->numel == 0
                            ? kw_clone(s, x)
                            : kw_index_put_ex(s, x, indices_within(c),
                                              kw_masked_fill(s, ARG(3), kw_logical_not(s, ARG(1)), kw_int(0)), true))

/* (grad, mask, the source's sizes) */
static void masked_scatter_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *taken = kw_masked_select(s, ARG(0), ARG(1));
    kw_ints sizes = kw_arg_ints(c, 2);
    kw_return(c, kw_view(s, kw_constant_pad_nd(s, taken, KW_INTS(0, aten_volume(sizes) - taken->numel)), sizes));
}

/* (grad, input_sizes, dim, size, step) */
static void unfold_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *grad = aten_widen(s, ARG(0)),
              *zeros = aten_with_a_dim(s, aten_constant(s, grad, grad->dtype, kw_arg_ints(c, 1), kw_int(0)));
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 2), zeros->dim);
    kw_tensor *places =
        kw_unfold(s, aten_range(s, grad, 0, kw_size(s, zeros, dim)), 0, kw_arg_int(c, 3), kw_arg_int(c, 4));
    kw_tensor *windows = grad->dim > 1 ? kw_flatten_ex(s, kw_movedim(s, grad, -1, dim + 1), dim, dim + 1) : grad;
    kw_tensor *sums = kw_index_add(s, zeros, dim, aten_flat(s, places), windows);
    kw_return(c, aten_cast(s, aten_reshaped(s, sums, kw_arg_ints(c, 1)), ARG(0)->dtype));
}

/* (self, indices, max_norm, norm_type). A row that is named twice is written twice, alike. */
static void embedding_renorm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0);
    if (!aten_expect_rank(s, x, "the weight", 2, 2) || !aten_check_index_dtype(s, ARG(1), true)) return;
    kw_tensor *rows = aten_wrap_indices(s, aten_cast(s, aten_flat(s, ARG(1)), KW_INT64), x->sizes[0]);
    kw_tensor *shrunk = kw_renorm(s, kw_index_select(s, x, 0, rows), c->args[3], 0, c->args[2]);
    kw_return(c, kw_index_copy_(s, x, 0, rows, shrunk));
}

ATEN_RULES(DECOMPOSED("put", put), DECOMPOSED("index_reduce", index_reduce),
           DECOMPOSED("scatter.reduce", scatter_with_reduction),
           DECOMPOSED("scatter.value_reduce", scatter_with_reduction), DECOMPOSED("_unsafe_masked_index", masked_index),
           DECOMPOSED("_unsafe_masked_index_put_accumulate", masked_index_add),
           DECOMPOSED("masked_scatter_backward", masked_scatter_backward),
           DECOMPOSED("unfold_backward", unfold_backward), DECOMPOSED("embedding_renorm_", embedding_renorm));

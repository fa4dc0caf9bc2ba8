/* Reductions and softmax. Over the ragged dimension, they are scatters from each row to its component. */
#include "nested.h"

#include <math.h>
#include <string.h>

/* `rows` has the ragged dimension first. An empty component gives the reduction's identity, or NaN for a mean. */
static kw_tensor *reduce_rows(kw_scope *s, kw_tensor *rows, kw_tensor *component, int64_t n, const char *how) {
    int64_t sizes[KW_MAX_DIMS];
    memcpy(sizes, rows->sizes, rows->dim * sizeof *sizes);
    sizes[0] = n;
    kw_tensor *zeros = kw_new_zeros(s, rows, (kw_ints){sizes, rows->dim});
    if (strcmp(how, "sum") == 0) return kw_index_add(s, zeros, 0, component, rows);
    for (int32_t d = 1; d < rows->dim; d++) component = kw_unsqueeze(s, component, -1);
    if (kw_is_inexact(rows->dtype)) {
        kw_fill_(s, zeros, kw_float(strcmp(how, "mean") == 0 ? NAN : strcmp(how, "amax") == 0 ? -INFINITY : INFINITY));
    }
    return kw_scatter_reduce_ex(s, zeros, 0, kw_expand(s, component, kw_sizes(rows)), rows, how, false);
}

/* The operator again, on a dense tensor, over the dimensions in `mask`. */
static kw_tensor *reduce_dense(kw_call *c, kw_tensor *t, uint64_t mask, bool keep) {
    int64_t dims[KW_MAX_DIMS], n = 0;
    for (int32_t d = 0; d < t->dim; d++) {
        if (mask >> d & 1) dims[n++] = d;
    }
    if (n == 0) return t;
    kw_value args[] = {kw_tensor_value(t), kw_ints_value((kw_ints){dims, n}), kw_bool(keep), c->args[c->n_args - 1]};
    kw_value result;
    kw_dispatch(kw_call_scope(c), c->op, args, c->n_args, &result, 1);
    return result.tensor ?: kw_placeholder();
}

/* With the batch dimension too, it is a reduction of the buffer. With the ragged one alone, the result is dense. */
static void reduce(kw_call *c, const char *how) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *t = kw_arg_tensor(c, 0);
    bool keep = kw_arg_bool(c, 2);
    uint64_t mask = kw_arg_ints(c, 1).n ? kw_dim_mask(s, kw_arg_ints(c, 1), t->dim) : ~UINT64_C(0);
    uint64_t ragged = UINT64_C(1) << kw__nested_get_ragged_idx(s, t);
    if (!(mask & ragged)) return apply_to_features(c);
    jagged j = packed_of(s, t);
    if (mask & 1) {
        kw_tensor *whole = reduce_dense(c, j.values, mask >> 1, keep);
        return kw_return(c, keep ? kw_unsqueeze(s, whole, 0) : whole);
    }
    /* A dimension of size 1 to reduce gives the operator's checks and dtype, even if it has no other. */
    kw_tensor *rows = reduce_dense(c, kw_unsqueeze(s, j.values, 0), (mask & ~ragged) | 1, true);
    kw_dtype dtype = rows->dtype;
    rows = kw_to(s, kw_transpose(s, rows, 0, j.ragged_dim), kw_compute_dtype(dtype));
    kw_tensor *reduced = kw_to(s, reduce_rows(s, rows, map_rows(s, j).component, batch_size(j), how), dtype);
    for (int64_t d = t->dim - 1; d > 0 && !keep; d--) {
        if (mask >> d & 1) reduced = kw_squeeze_dim(s, reduced, d);
    }
    kw_return(c, reduced);
}

#define REDUCTION(name)                                                                                                \
    static void name(kw_call *c) {                                                                                     \
        reduce(c, #name);                                                                                              \
    }
REDUCTION(sum)
REDUCTION(mean)
REDUCTION(amax)
REDUCTION(amin)

static void reduce_all(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_value args[] = {kw_tensor_value(packed_of(s, kw_arg_tensor(c, 0)).values), c->args[c->n_args - 1]};
    kw_value result;
    kw_dispatch(s, c->op, args, c->n_args, &result, 1);
    kw_return(c, result.tensor);
}

static void return_softmax(kw_call *c, bool logarithm) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *t = kw_arg_tensor(c, 0);
    if (kw_wrap_dim(s, kw_arg_int(c, 1), t->dim) != kw__nested_get_ragged_idx(s, t)) return apply_to_features(c);
    kw_dtype dtype = kw_arg_given(c, 2) ? kw_arg_dtype(c, 2) : t->dtype;
    if (!KW_CHECK(s, kw_dtype_kind(dtype) == KW_KIND_FLOAT, "not defined for %s", kw_dtype_name(dtype))) return;
    jagged j = packed_of(s, t);
    kw_tensor *component = map_rows(s, j).component;
    kw_tensor *x = kw_to(s, kw_transpose(s, j.values, 0, j.ragged_dim - 1), kw_compute_dtype(dtype));
    kw_tensor *largest = reduce_rows(s, kw_detach(s, x), component, batch_size(j), "amax");
    kw_tensor *shifted = kw_sub(s, x, kw_index_select(s, largest, 0, component));
    kw_tensor *powers = kw_exp(s, shifted);
    kw_tensor *sums = kw_index_select(s, reduce_rows(s, powers, component, batch_size(j), "sum"), 0, component);
    kw_tensor *y = logarithm ? kw_sub(s, shifted, kw_log(s, sums)) : kw_div(s, powers, sums);
    kw_return(c, from_jagged(s, holding(j, kw_transpose(s, kw_to(s, y, dtype), 0, j.ragged_dim - 1))));
}

static void softmax(kw_call *c) {
    return_softmax(c, false);
}

static void log_softmax(kw_call *c) {
    return_softmax(c, true);
}

const nested_row reduction_rows[] = {
    {"aten::sum.dim_IntList", sum},
    {"aten::mean.dim", mean},
    {"aten::amax", amax},
    {"aten::amin", amin},
    {"aten::sum", reduce_all},
    {"aten::mean", reduce_all},
    {"aten::max", reduce_all},
    {"aten::min", reduce_all},
    {"aten::softmax.int", softmax},
    {"aten::log_softmax.int", log_softmax},
    {NULL},
};

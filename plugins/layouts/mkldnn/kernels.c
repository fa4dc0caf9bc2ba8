/* Operators as oneDNN's primitives. The operators' shape rules do the checking. */
#include "mkldnn.h"

#include <keyway/shapes.h>

enum { MAX_IMAGE_DIMS = 5 };

/* Whether oneDNN can take the call's tensors, `first` being the one that sets the dtype. */
static bool suits(kw_call *c, const kw_tensor *first) {
    for (int i = 0; i < c->n_args; i++) {
        const kw_tensor *t = kw_tensor_at(c->args[i], 0);
        if (t && (t->numel == 0 || !(t->flags & KW_IS_HOST))) return false;
    }
    if ((first->dtype != KW_FLOAT32 && first->dtype != KW_BFLOAT16) || onednn_open()) return false;
    share_threads(kw_call_scope(c));
    return true;
}

static kw_tensor *without_gaps(kw_scope *s, kw_tensor *t) {
    return !t || kw_is_dense(t) ? t : kw_contiguous(s, t);
}

static onednn_format channels_last(kw_scope *s, const kw_tensor *images) {
    static const dnnl_format_tag_t tags[] = {[2] = dnnl_nc, dnnl_nwc, dnnl_nhwc, dnnl_ndhwc};
    return onednn_format_as(s, images, tags[images->dim]);
}

/* One number stands for every dimension. */
static int64_t along(kw_ints list, int d) {
    return list.at[list.n == 1 ? 0 : d];
}

/* oneDNN takes [groups, outputs, inputs, kernel...], with no first dimension for a single group. */
static kw_tensor *filters_of(kw_scope *s, kw_tensor *weight, int64_t groups, bool transposed) {
    int first = groups > 1;
    kw_tensor *filters = without_gaps(s, weight);
    if (groups > 1) filters = kw_unflatten(s, filters, 0, KW_INTS(groups, -1));
    return transposed ? kw_transpose(s, filters, first, first + 1) : filters;
}

bool try_convolution(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (!suits(c, kw_arg_tensor(c, 0))) return false;
    if (!kw_allocate_results(c)) return true;
    bool transposed = kw_arg_bool(c, 6);
    kw_tensor *x = without_gaps(s, kw_arg_tensor(c, 0)), *y = kw_result(c, 0);
    kw_tensor *filters = filters_of(s, kw_arg_tensor(c, 1), kw_arg_int(c, 8), transposed);
    kw_tensor *bias = without_gaps(s, kw_arg_tensor(c, 2));
    onednn_window w = {0};
    for (int d = 0; d < x->dim - 2; d++) {
        w.stride[d] = along(kw_arg_ints(c, 3), d);
        w.before[d] = along(kw_arg_ints(c, 4), d);
        w.gaps[d] = along(kw_arg_ints(c, 5), d) - 1;
        w.after[d] = w.before[d] - (transposed ? along(kw_arg_ints(c, 7), d) : 0);
    }
    onednn_formats f = {channels_last(s, x), onednn_format_as(s, filters, dnnl_format_tag_any),
                        onednn_format_of(s, bias), channels_last(s, y)};
    return RUN_PLAN(s, onednn_plan_convolution(s, f, &w, transposed), {DNNL_ARG_SRC, x}, {DNNL_ARG_WEIGHTS, filters},
                    {DNNL_ARG_BIAS, bias}, {DNNL_ARG_DST, y});
}

static onednn_format by_rows(kw_scope *s, const kw_tensor *t) {
    return onednn_format_as(s, t, t->dim == 2 ? dnnl_ab : dnnl_abc);
}

static onednn_format by_rows_or_columns(kw_scope *s, const kw_tensor *t) {
    if (t->strides[t->dim - 1] == 1 || t->sizes[t->dim - 1] == 1) return by_rows(s, t);
    return onednn_format_as(s, t, t->dim == 2 ? dnnl_ba : dnnl_acb);
}

/* out = a b + bias, for matrices or batches of them. */
static bool multiply(kw_scope *s, kw_tensor *out, kw_tensor *a, kw_tensor *b, kw_tensor *bias) {
    a = without_gaps(s, a);
    b = without_gaps(s, b);
    onednn_format weights =
        keeps_packing(b->storage) ? onednn_format_as(s, b, dnnl_format_tag_any) : by_rows_or_columns(s, b);
    onednn_formats f = {by_rows_or_columns(s, a), weights, bias ? by_rows(s, bias) : NULL, by_rows(s, out)};
    return RUN_PLAN(s, onednn_plan_product(s, f), {DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_BIAS, bias},
                    {DNNL_ARG_DST, out});
}

bool try_mm(kw_call *c) {
    if (!suits(c, kw_arg_tensor(c, 0))) return false;
    if (!kw_allocate_results(c)) return true;
    return multiply(kw_call_scope(c), kw_result(c, 0), kw_arg_tensor(c, 0), kw_arg_tensor(c, 1), NULL);
}

static bool is_one(kw_value number) {
    return number.tag != KW_TAG_COMPLEX && kw_as_float(number) == 1;
}

bool try_addmm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *addend = kw_arg_tensor(c, 0), *b = kw_arg_tensor(c, 2);
    bool is_bias = addend->dim == 1 && b->dim == 2 && addend->sizes[0] == b->sizes[1];
    if (!is_bias || !is_one(c->args[3]) || !is_one(c->args[4]) || !suits(c, b)) return false;
    if (!kw_allocate_results(c)) return true;
    kw_tensor *row = kw_unsqueeze(s, without_gaps(s, addend), 0);
    return multiply(s, kw_result(c, 0), kw_arg_tensor(c, 1), b, row);
}

bool try_prim_matmul(kw_call *c) {
    kw_tensor *out = kw_arg_tensor(c, 0);
    bool accumulates = kw_arg_bool(c, 3);
    if (accumulates || !kw_is_contiguous(out) || !suits(c, out)) return false;
    return multiply(kw_call_scope(c), out, kw_arg_tensor(c, 1), kw_arg_tensor(c, 2), NULL);
}

/* oneDNN has no divisor of the caller's, and would count the overhang that ceil_mode adds as padding. */
static bool try_avg_pool(kw_call *c, int rank) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    if (x->dim != rank + 2 || kw_arg_bool(c, 4) || kw_arg_given(c, 6) || !suits(c, x)) return false;
    if (!kw_allocate_results(c)) return true;
    kw_ints kernel = kw_arg_ints(c, 1), stride = kw_arg_ints(c, 2);
    onednn_window w = {0};
    for (int d = 0; d < rank; d++) {
        w.kernel[d] = along(kernel, d);
        w.stride[d] = along(stride.n > 0 ? stride : kernel, d);
        w.before[d] = w.after[d] = along(kw_arg_ints(c, 3), d);
    }
    kw_tensor *y = kw_result(c, 0);
    onednn_formats f = {.source = channels_last(s, x), .result = channels_last(s, y)};
    dnnl_alg_kind_t kind = kw_arg_bool(c, 5) ? dnnl_pooling_avg_include_padding : dnnl_pooling_avg_exclude_padding;
    x = without_gaps(s, x);
    return RUN_PLAN(s, onednn_plan_pooling(s, f, &w, kind), {DNNL_ARG_SRC, x}, {DNNL_ARG_DST, y});
}

bool try_avg_pool2d(kw_call *c) {
    return try_avg_pool(c, 2);
}

bool try_avg_pool3d(kw_call *c) {
    return try_avg_pool(c, 3);
}

static kw_tensor *float_vector(kw_scope *s, kw_tensor *t) {
    return t ? kw_contiguous(s, kw_flatten(s, kw_to(s, t, KW_FLOAT32))) : NULL;
}

/* Serves the forms that take (input, weight, bias, running_mean, running_var, ..., eps), outside training. */
bool try_batch_norm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    bool training = c->args[5].tag == KW_TAG_BOOL && kw_arg_bool(c, 5);
    if (training || x->dim > MAX_IMAGE_DIMS || !suits(c, x)) return false;
    if (!kw_allocate_results(c)) return true;
    kw_tensor *scale = float_vector(s, kw_arg_tensor(c, 1));
    kw_tensor *shift = float_vector(s, kw_arg_tensor(c, 2));
    kw_tensor *mean = float_vector(s, kw_arg_tensor(c, 3));
    kw_tensor *variance = float_vector(s, kw_arg_tensor(c, 4));
    unsigned flags = dnnl_use_global_stats | (scale ? dnnl_use_scale : 0) | (shift ? dnnl_use_shift : 0);
    onednn_plan plan = onednn_plan_batch_norm(s, channels_last(s, x), (float)kw_arg_float(c, c->n_args - 1), flags);
    x = without_gaps(s, x);
    return RUN_PLAN(s, plan, {DNNL_ARG_SRC, x}, {DNNL_ARG_SCALE, scale}, {DNNL_ARG_SHIFT, shift}, {DNNL_ARG_MEAN, mean},
                    {DNNL_ARG_VARIANCE, variance}, {DNNL_ARG_DST, kw_result(c, 0)});
}

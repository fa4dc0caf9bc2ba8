/* Operators that keep a quantized tensor's scales: views, copies, choices of elements, clamps and averages. */
#include "quantized.h"

#include <math.h>
#include <string.h>

/* Calls the operator with `t` for its first argument. */
static void call_on(kw_call *c, kw_tensor *t, kw_value *results) {
    kw_value args[KW_MAX_ARGS];
    memcpy(args, c->args, c->n_args * sizeof *args);
    args[0] = kw_tensor_value(t);
    kw_dispatch(kw_call_scope(c), c->op, args, c->n_args, results, c->n_results);
}

static kw_tensor *with_integers(kw_scope *s, kw_tensor *integers, void *like) {
    quantized_parts parts = *(quantized_parts *)like;
    parts.integers = integers;
    return from_parts(s, parts);
}

/* Results after the first are indices. */
static void on_integers(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    quantized_parts parts = per_tensor_parts(s, kw_arg_tensor(c, 0));
    kw_value results[KW_MAX_ARGS];
    call_on(c, parts.integers, results);
    results[0] = kw_map_tensors(s, results[0], with_integers, &parts);
    for (int i = 0; i < c->n_results; i++) kw_return_value(c, results[i]);
}

/* `spread` is what a view made of the scales, expanded to the tensor's sizes. Its strides are 0 wherever the scale
 * stays the same, so they show which dimension has become the axis. */
static quantized_parts follow_axis(kw_call *c, quantized_parts parts, const kw_tensor *spread) {
    kw_scope *s = kw_call_scope(c);
    int64_t axis = -1;
    for (int64_t d = 0; d < spread->dim; d++) {
        if (spread->strides[d] == 0) continue;
        bool is_taken = axis >= 0 && spread->sizes[axis] > 1;
        if (is_taken && spread->sizes[d] > 1) refuse_quantized(c, "the view would split the axis of the scales");
        if (axis < 0 || spread->sizes[d] > 1) axis = d;
    }
    kw_value first = kw_int(spread->offset); /* Scales and zero points are copied alike, so they share offsets. */
    if (axis >= 0) {
        kw_ints size = {&spread->sizes[axis], 1}, stride = {&spread->strides[axis], 1};
        parts.scales = kw_contiguous(s, kw_as_strided_ex(s, parts.scales, size, stride, first));
        parts.zero_points = kw_contiguous(s, kw_as_strided_ex(s, parts.zero_points, size, stride, first));
        parts.axis = axis;
        return parts;
    }
    quantized_parts uniform = {.integers = parts.integers, .scale = 1};
    if (!has_values(spread)) return uniform;
    if (kw_is_inexact(parts.zero_points->dtype)) refuse_quantized(c, "a single zero point must be an integer");
    uniform.scale = kw_item(s, kw_as_strided_ex(s, parts.scales, KW_INTS(1), KW_INTS(1), first)).f;
    uniform.zero_point = kw_item(s, kw_as_strided_ex(s, parts.zero_points, KW_INTS(1), KW_INTS(1), first)).i;
    return uniform;
}

static kw_tensor *spread_scales(kw_scope *s, quantized_parts parts) {
    int64_t strides[KW_MAX_DIMS] = {0};
    strides[parts.axis] = 1;
    return kw_tensor_view(s, parts.scales, KW_FLOAT32, kw_sizes(parts.integers), strides, parts.scales->offset);
}

static void view(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    quantized_parts parts = parts_of(s, kw_arg_tensor(c, 0));
    if (!parts.scales) return on_integers(c);
    if (kw_op_arg_index(c->op, "stride") >= 0) return refuse_quantized(c, "strides can lose the axis of the scales");
    kw_value integers, spread;
    call_on(c, parts.integers, &integers);
    if (!kw_ok(s)) return;
    call_on(c, spread_scales(s, parts), &spread);
    if (!kw_ok(s)) {
        kw_error_clear(s);
        return refuse_quantized(c, "the view would merge the axis of the scales with another dimension");
    }
    int64_t n = kw_tensor_count(integers);
    kw_tensor **views = kw_alloc(s, n, sizeof *views);
    for (int64_t i = 0; i < n && kw_ok(s); i++) {
        parts.integers = kw_tensor_at(integers, i);
        views[i] = from_parts(s, follow_axis(c, parts, kw_tensor_at(spread, i)));
    }
    if (!kw_ok(s)) return;
    if (integers.tag == KW_TAG_TENSOR) return kw_return(c, views[0]);
    kw_return_value(c, kw_tensors_value((kw_tensors){views, n}));
}

static void view_in_place(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *t = kw_arg_tensor(c, 0);
    kw_values viewed = kw_invoke(s, kw_op_property(c->op, "functional"), (kw_values){c->args, c->n_args}, NULL);
    if (kw_ok(s)) replace_parts(s, t, parts_of(s, viewed.at[0].tensor));
    kw_return(c, t);
}

kw_kernel rearranging_kernel(const kw_op *op) {
    if (kw_op_has_tag(op, "picks_elements")) return on_integers;
    const kw_rules *rules = kw_op_rules(op);
    if (!rules || !rules->metadata_only || kw_op_arg_index(op, "dtype") >= 0) return NULL;
    if (kw_op_has_tag(op, "inplace_view")) return kw_op_property(op, "functional") ? view_in_place : NULL;
    return kw_op_schema(op)->is_view ? view : NULL;
}

static kw_tensor *on_device(kw_scope *s, kw_tensor *t, kw_device device) {
    return t ? kw_to_device(s, t, device, t->dtype) : NULL;
}

/* For clone and _to_copy. */
static void copy(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *t = kw_arg_tensor(c, 0);
    bool is_clone = c->n_args == 2;
    if (!is_clone && kw_arg_given(c, 1) && kw_arg_dtype(c, 1) != t->dtype) {
        return refuse_quantized(c, "it cannot change a quantized dtype");
    }
    quantized_parts parts = parts_of(s, t);
    kw_device device = is_clone ? KW_NO_DEVICE : kw_arg_device(c, 3);
    kw_memory_format format = kw_arg_memory_format(c, c->n_args - 1);
    parts.integers = kw__to_copy_ex(s, parts.integers, KW_NO_DTYPE, KW_NO_LAYOUT, device, kw_none(), false, format);
    parts.scales = on_device(s, parts.scales, parts.integers->device);
    parts.zero_points = on_device(s, parts.zero_points, parts.integers->device);
    kw_return(c, from_parts(s, parts));
}

static kw_tensor *values_under(kw_scope *s, kw_tensor *source, quantized_parts parts) {
    kw_tensor *values = on_device(s, kw_dequantize(s, source), parts.integers->device);
    kw_dtype dtype = parts.integers->dtype;
    return to_integers(s, values, map_of(s, parts), interval_of(s, dtype), dtype);
}

/* The target keeps its scales, which its other views rely on. */
static void copy_(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *target = kw_arg_tensor(c, 0);
    if (!is_quantized(target)) return refuse_quantized(c, "it cannot copy to a tensor that is not quantized");
    quantized_parts parts = parts_of(s, target);
    kw_copy_(s, parts.integers, values_under(s, kw_arg_tensor(c, 1), parts));
    kw_return(c, target);
}

static void fill_(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *target = kw_arg_tensor(c, 0);
    kw_return(c, kw_copy_(s, target, kw_number(s, c->args[1])));
}

/* For an operator with f(k x) = k f(x) for positive k, which can therefore work in steps of the scale. */
static void on_steps(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    quantized_parts parts = per_tensor_parts(s, kw_arg_tensor(c, 0));
    affine shift = uniform_map(s, 1, 0);
    shift.zero_points = kw_scalar(s, (double)parts.zero_point); /* A float, so that it is added before rounding. */
    kw_dtype dtype = parts.integers->dtype;
    kw_value steps;
    call_on(c, to_floats(s, parts.integers, shift), &steps);
    if (!kw_ok(s)) return;
    kw_return(c, with_integers(s, to_integers(s, steps.tensor, shift, interval_of(s, dtype), dtype), &parts));
}

/* The result has the scale of the first tensor. */
static void cat(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensors list = kw_arg_tensors(c, 0);
    quantized_parts first = per_tensor_parts(s, list.at[0]);
    kw_tensor **pieces = kw_alloc(s, list.n, sizeof *pieces);
    for (int64_t i = 0; i < list.n && kw_ok(s); i++) {
        quantized_parts parts = per_tensor_parts(s, list.at[i]);
        if (!KW_CHECK(s, list.at[i]->dtype == list.at[0]->dtype, "%s and %s differ in dtype",
                      kw_tensor_text(s, list.at[0]), kw_tensor_text(s, list.at[i]))) {
            return;
        }
        bool is_alike = parts.scale == first.scale && parts.zero_point == first.zero_point;
        pieces[i] = is_alike ? parts.integers : values_under(s, list.at[i], first);
    }
    if (!kw_ok(s)) return;
    kw_return(c, with_integers(s, kw_cat_ex(s, (kw_tensors){pieces, list.n}, kw_arg_int(c, 1)), &first));
}

static kw_value integer_bound(kw_scope *s, quantized_parts parts, kw_value bound) {
    if (bound.tag == KW_TAG_NONE) return bound;
    interval held = interval_of(s, parts.integers->dtype);
    double integer = nearbyintf((float)kw_as_float(bound) * (1 / (float)parts.scale)) + (double)parts.zero_point;
    return kw_int((int64_t)fmin(fmax(integer, (double)held.min), (double)held.max));
}

/* For relu, which has no bounds among its arguments, clamp and hardtanh, and their in-place variants. */
static void clamp(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    quantized_parts parts = per_tensor_parts(s, kw_arg_tensor(c, 0));
    kw_value min = integer_bound(s, parts, c->n_args > 1 ? c->args[1] : kw_int(0));
    kw_value max = integer_bound(s, parts, c->n_args > 1 ? c->args[2] : kw_none());
    kw_tensor *clamped = kw_clamp_ex(s, parts.integers, min, max);
    if (!kw_op_schema(c->op)->writes) return kw_return(c, with_integers(s, clamped, &parts));
    kw_copy_(s, parts.integers, clamped);
    kw_return(c, kw_arg_tensor(c, 0));
}

const quantized_row rearrange_rows[] = {
    {"aten::_unsafe_view", view},
    {"aten::clone", copy},
    {"aten::_to_copy", copy},
    {"aten::copy_", copy_},
    {"aten::cat", cat},
    {"aten::relu", clamp},
    {"aten::relu_", clamp},
    {"aten::clamp", clamp},
    {"aten::clamp_", clamp},
    {"aten::hardtanh", clamp},
    {"aten::hardtanh_", clamp},
    {"aten::fill_.Scalar", fill_},
    {"aten::leaky_relu", on_steps},
    {"aten::mean", on_steps},
    {"aten::mean.dim", on_steps},
    {"aten::avg_pool2d", on_steps},
    {"aten::_adaptive_avg_pool2d", on_steps},
    {NULL},
};

/* Integrals and derivatives of sampled functions. */
#include "brief.h"

static kw_tensor *part(kw_scope *s, kw_tensor *x, int64_t dim, int64_t start, int64_t left_out) {
    int64_t n = kw_size(s, x, dim) - left_out;
    return n > 0 ? kw_narrow(s, x, dim, start, n) : kw_narrow(s, x, dim, 0, 0);
}

/* (y, x or dx, dim): the area of each trapezoid. */
static kw_tensor *trapezoids(kw_call *c, int64_t *dim) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *y = ARG(0), *x = kw_tensor_at(c->args[1], 0);
    (void)KW_CHECK(s, y->dtype != KW_BOOL && (!x || x->dtype != KW_BOOL), "not defined for bool");
    aten_expect_rank(s, y, "y", 1, KW_MAX_DIMS);
    *dim = kw_wrap_dim(s, kw_arg_int(c, 2), y->dim) - y->dim;
    kw_tensor *heights = kw_add(s, part(s, y, *dim, 0, 1), part(s, y, *dim, 1, 1));
    if (!x || !kw_ok(s)) return kw_div_scalar(s, x ? heights : kw_mul_scalar(s, heights, c->args[1]), kw_float(2));
    if (x->dim == 1) {
        aten_expect_sizes(s, x, "x", KW_INTS(kw_size(s, y, *dim)));
        x = aten_along(s, x, *dim + y->dim, y->dim);
    }
    while (x->dim < y->dim && kw_ok(s)) x = kw_unsqueeze(s, x, 0);
    return kw_div_scalar(s, kw_mul(s, heights, kw_sub(s, part(s, x, *dim, 1, 1), part(s, x, *dim, 0, 1))), kw_float(2));
}

static void trapezoid(kw_call *c) {
    int64_t dim;
    kw_tensor *areas = trapezoids(c, &dim);
    kw_return(c, sum_over(kw_call_scope(c), areas, dim));
}

static void cumulative_trapezoid(kw_call *c) {
    int64_t dim;
    kw_tensor *areas = trapezoids(c, &dim);
    kw_return(c, kw_cumsum(kw_call_scope(c), areas, dim));
}

/* Along the last dimension. Through three points runs a parabola, whose slope changes at the rate `bend` 2. */
static kw_tensor *slopes_of(kw_scope *s, kw_tensor *y, kw_tensor *steps, int64_t edge_order) {
    kw_tensor *secants = kw_div(s, kw_diff(s, y), steps), *before = part(s, steps, -1, 0, 1);
    kw_tensor *bends = kw_div(s, kw_diff(s, secants), kw_add(s, before, part(s, steps, -1, 1, 1)));
    kw_tensor *ends[] = {kw_narrow(s, secants, -1, 0, 1), kw_narrow(s, secants, -1, -1, 1)};
    for (int i = 0; i < 2 && edge_order == 2; i++) {
        kw_tensor *turn = kw_mul(s, kw_narrow(s, bends, -1, -i, 1), kw_narrow(s, steps, -1, -i, 1));
        ends[i] = kw_add_ex(s, ends[i], turn, kw_int(i ? 1 : -1));
    }
    kw_tensor *inner = kw_add(s, part(s, secants, -1, 0, 1), kw_mul(s, bends, before));
    return kw_cat_ex(s, KW_TENSORS(ends[0], inner, ends[1]), -1);
}

/* `spacing` is None, a step, or the coordinates. */
static kw_tensor *gradient_along(kw_call *c, int64_t dim, kw_value spacing) {
    kw_scope *s = kw_call_scope(c);
    kw_dtype dtype = aten_inexact_dtype(kw_result_type(KW_VALUES(c->args[0], spacing)));
    kw_tensor *y = kw_movedim(s, aten_widened_for(s, ARG(0), dtype), dim, -1);
    int64_t n = kw_size(s, y, -1), edge_order = aten_arg(c, "edge_order").i;
    (void)KW_CHECK(s, edge_order == 1 || edge_order == 2, "edge_order must be 1 or 2, not %" PRId64, edge_order);
    (void)KW_CHECK(s, n > edge_order, "dimension %" PRId64 " needs more than %" PRId64 " elements", dim, edge_order);
    kw_tensor *coordinates = kw_tensor_at(spacing, 0);
    if (!aten_expect_sizes(s, coordinates, "the spacing", KW_INTS(n))) return y;
    kw_tensor *steps = coordinates ? kw_diff(s, aten_widened_for(s, coordinates, dtype))
                                   : aten_constant(s, y, y->dtype, KW_INTS(n - 1), spacing.tag ? spacing : kw_int(1));
    return aten_finish(s, kw_movedim(s, slopes_of(s, y, steps, edge_order), -1, dim), dtype, KW_CONTIGUOUS_FORMAT);
}

static void gradient(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_value dim = aten_arg(c, "dim"), spacing = aten_arg(c, "spacing");
    aten_extents dims = {0};
    if (!dim.tag) aten_extend_range(&dims, 0, ARG(0)->dim);
    if (dim.tag) aten_extend(&dims, dim.tag == KW_TAG_INT ? KW_INTS(dim.i) : as_ints(dim));
    kw_dim_mask(s, aten_ints(&dims), ARG(0)->dim);
    bool has_list = can_list_tensors(spacing);
    (void)KW_CHECK(s, !has_list || spacing.n == dims.n, "there must be a spacing for each of %" PRId64 " dimensions",
                   dims.n);
    (void)KW_CHECK(s, ARG(0)->dtype != KW_UINT8 && ARG(0)->dtype != KW_BOOL, "not defined for %s",
                   kw_dtype_name(ARG(0)->dtype));
    kw_tensor *results[KW_COUNT(dims.at)];
    for (int64_t i = 0; i < dims.n && kw_ok(s); i++)
        results[i] = gradient_along(c, dims.at[i], has_list ? flat_item(spacing, i) : spacing);
    if (kw_ok(s)) kw_return_value(c, kw_tensors_value((kw_tensors){results, dims.n}));
}

ATEN_RULES(PLANNED("trapezoid.x", trapezoid), PLANNED("trapezoid.dx", trapezoid),
           PLANNED("cumulative_trapezoid.x", cumulative_trapezoid),
           PLANNED("cumulative_trapezoid.dx", cumulative_trapezoid), PLANNED("gradient.scalarint", gradient),
           PLANNED("gradient.scalararray", gradient), PLANNED("gradient.array", gradient),
           PLANNED("gradient.scalarrayint", gradient), PLANNED("gradient.scalarrayarray", gradient),
           PLANNED("gradient.tensorarrayint", gradient), PLANNED("gradient.tensorarray", gradient));

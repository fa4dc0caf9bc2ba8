/* Reductions of consecutive stretches of a dimension, as scatters. What lies in none goes to one more. */
#include "brief.h"

enum { SUM, MEAN, PRODUCT, MAX, MIN };

typedef struct segments {
    int reduction;
    int64_t axis, n;
    kw_tensor *of_element; /* Each element's segment, with the sizes of the data. */
    kw_tensor *lengths;    /* It broadcasts to the result. */
} segments;

static kw_tensor *with_rank(kw_scope *s, kw_tensor *t, int64_t rank) {
    while (t->dim < rank && kw_ok(s)) t = kw_unsqueeze(s, t, -1);
    return t;
}

static bool read_segments(kw_call *c, kw_tensor *data, segments *g) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *lengths = aten_arg(c, "lengths").tensor, *offsets = aten_arg(c, "offsets").tensor;
    g->reduction =
        aten_choice(s, "reduce", aten_arg(c, "reduce").string, KW_NAMES("sum", "mean", "prod", "max", "min"));
    g->axis = kw_wrap_dim(s, aten_arg(c, "axis").i, data->dim);
    kw_tensor *given = offsets ?: lengths;
    if (!KW_CHECK(s, given && !aten_arg(c, "indices").tag, "give either lengths or offsets") || !given) return false;
    (void)KW_CHECK(s, data->dim > 0 && given->dim == g->axis + 1 && kw_dtype_kind(given->dtype) == KW_KIND_INTEGER,
                   "lengths or offsets must be integers whose last dimension is the axis, but are %s",
                   kw_tensor_text(s, given));
    aten_expect_float(s, data, "the data");
    offsets = offsets ? aten_cast(s, offsets, KW_INT64) : kw_constant_pad_nd(s, kw_cumsum(s, given, -1), KW_INTS(1, 0));
    g->n = kw_size(s, offsets, -1) - 1;
    if (!KW_CHECK(s, g->n >= 0, "there must be an offset")) return false;
    kw_tensor *places = kw_expand(s, aten_range(s, data, 0, data->sizes[g->axis]), (kw_ints){data->sizes, g->axis + 1});
    kw_tensor *n_started = kw_searchsorted_ex(s, offsets, places, false, true, NULL, NULL);
    kw_tensor *segment = kw_remainder_scalar(s, kw_sub_scalar(s, n_started, kw_int(1)), kw_int(g->n + 1));
    g->of_element = kw_expand(s, with_rank(s, segment, data->dim), kw_sizes(data));
    g->lengths = with_rank(s, kw_diff(s, offsets), data->dim);
    return kw_ok(s);
}

static kw_tensor *reduced(kw_scope *s, const segments *g, kw_tensor *x, int reduction, kw_value initial) {
    static const char *const names[] = {"sum", "sum", "prod", "amax", "amin"};
    static const double identities[] = {0, 0, 1, -INFINITY, INFINITY};
    aten_extents sizes = aten_sizes_with(x, g->axis, g->n + 1);
    kw_tensor *start =
        aten_constant(s, x, x->dtype, aten_ints(&sizes), initial.tag ? initial : kw_float(identities[reduction]));
    return kw_narrow(s, kw_scatter_reduce(s, start, g->axis, g->of_element, x, names[reduction]), g->axis, 0, g->n);
}

static void segment_reduce(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    segments g;
    if (!read_segments(c, ARG(0), &g)) return;
    kw_value initial = aten_arg(c, "initial");
    kw_tensor *y = reduced(s, &g, aten_widen(s, ARG(0)), g.reduction, initial);
    if (g.reduction == MEAN) y = kw_div(s, y, initial.tag ? kw_clamp_min(s, g.lengths, kw_int(1)) : g.lengths);
    kw_return(c, aten_finish(s, y, ARG(0)->dtype, KW_CONTIGUOUS_FORMAT));
}

/* Each element gets what its segment has, or 0. */
static kw_tensor *spread(kw_scope *s, const segments *g, kw_tensor *y) {
    kw_tensor *padded = kw_constant_pad_nd(s, kw_movedim(s, y, g->axis, -1), KW_INTS(0, 1));
    return kw_gather(s, kw_movedim(s, padded, -1, g->axis), g->axis, g->of_element);
}

/* The product of the others in each element's segment. */
static kw_tensor *cofactors(kw_scope *s, const segments *g, kw_tensor *x, kw_tensor *products, kw_value initial) {
    kw_tensor *is_0 = is_zero(s, x), *vanishes = aten_cast(s, is_0, x->dtype), *nonzero = kw_add(s, x, vanishes);
    kw_tensor *n_zeros = reduced(s, g, vanishes, SUM, kw_none());
    kw_tensor *without_zeros = except_where(s, is_above(s, n_zeros, 1), reduced(s, g, nonzero, PRODUCT, initial));
    return kw_where(s, is_0, spread(s, g, without_zeros), kw_div(s, spread(s, g, products), nonzero));
}

/* (grad, output, data, ...). As in PyTorch, tied extremes share a gradient only if it is positive. */
static void segment_reduce_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    segments g;
    if (!read_segments(c, ARG(2), &g)) return;
    kw_tensor *grad = aten_widen(s, ARG(0)), *x = aten_widen(s, ARG(2));
    grad = spread(s, &g, g.reduction == MEAN ? kw_div(s, grad, g.lengths) : grad);
    if (g.reduction == PRODUCT)
        grad = kw_mul(s, grad, cofactors(s, &g, x, aten_widen(s, ARG(1)), aten_arg(c, "initial")));
    if (g.reduction >= MAX) {
        kw_tensor *wins = kw_logical_or(s, kw_isnan(s, x), kw_eq(s, x, spread(s, &g, ARG(1))));
        kw_tensor *n_tied = spread(s, &g, reduced(s, &g, aten_cast(s, wins, x->dtype), SUM, kw_none()));
        grad = only_where(s, wins, kw_where(s, is_above(s, grad, 0), kw_div(s, grad, n_tied), grad));
    }
    kw_return(c, aten_finish(s, grad, ARG(2)->dtype, KW_CONTIGUOUS_FORMAT));
}

ATEN_RULES(PLANNED("segment_reduce", segment_reduce), PLANNED("_segment_reduce_backward", segment_reduce_backward));

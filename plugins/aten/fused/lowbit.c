/* Weights in few bits, widened so that any backend can use them. */
#include "shared/lowbit.h"
#include "brief.h"

#include <string.h>

typedef struct coded {
    kw_tensor *codes, *scales;
    kw_ints sizes, order;
    int64_t depth;
    kw_dtype dtype;
} coded;

static bool check_coded(kw_scope *s, const coded *w, int64_t *rows) {
    kw_dtype format = w->codes->dtype;
    int64_t numel = 1;
    uint64_t seen = 0;
    for (int64_t d = 0; d < w->sizes.n; d++)
        numel = w->sizes.at[d] > 0 ? aten_checked_product(s, numel, w->sizes.at[d]) : 0;
    for (int64_t d = 0; d < w->order.n; d++)
        seen |= (uint64_t)w->order.at[d] < KW_MAX_DIMS ? 1ULL << w->order.at[d] : 0;
    if (!KW_CHECK(s,
                  w->order.n == w->sizes.n && w->order.n < KW_MAX_DIMS && seen + 1 == 1ULL << w->order.n && numel > 0 &&
                      w->depth > 0 && numel % w->depth == 0,
                  "the sizes %s, in the order %s, make no rows of %" PRId64, kw_ints_text(s, w->sizes),
                  kw_ints_text(s, w->order), w->depth))
        return false;
    lowbit_sizes want = lowbit_sizes_of(format, *rows = numel / w->depth, w->depth);
    bool has_scales = w->scales && (w->scales->dtype == KW_BFLOAT16 || w->scales->dtype == KW_FLOAT32);
    (void)KW_CHECK(s, format == KW_BFLOAT16 ? !w->scales : has_scales && (format == KW_UINT8 || format == KW_INT8),
                   "the codes must be bfloat16, or bytes with bfloat16 or float32 scales");
    (void)KW_CHECK(s, kw_dtype_kind(w->dtype) == KW_KIND_FLOAT, "a weight cannot be %s", kw_dtype_name(w->dtype));
    aten_expect_sizes(s, w->scales, "the scales", (kw_ints){want.scales, KW_COUNT(want.scales)});
    return aten_expect_sizes(s, w->codes, "the codes", (kw_ints){want.at, KW_COUNT(want.at)});
}

/* [panels, groups, ...] becomes [rows, columns], with its padding. */
static kw_tensor *as_matrix(kw_scope *s, kw_tensor *codes, kw_tensor *scales, kw_dtype dtype) {
    if (codes->dtype == KW_UINT8) {
        kw_tensor *halves[] = {kw_bitwise_and_scalar(s, codes, kw_int(15)),
                               kw_bitwise_right_shift_tensor_scalar(s, codes, kw_int(4))};
        codes = plus(s, aten_cast(s, kw_cat_ex(s, (kw_tensors){halves, 2}, -1), KW_FLOAT32), -LOWBIT_INT4_ZERO);
    }
    if (scales) codes = kw_mul(s, aten_cast(s, codes, KW_FLOAT32), kw_unsqueeze(s, kw_unsqueeze(s, scales, 2), 4));
    kw_tensor *by_rows =
        kw_to_ex(s, kw_permute(s, codes, KW_INTS(0, 3, 1, 2, 4)), dtype, false, true, KW_CONTIGUOUS_FORMAT);
    return kw_view(s, by_rows, KW_INTS(-1, kw_size(s, codes, 1) * LOWBIT_GROUP));
}

/* With `shape_only`, it has no memory to speak of. */
static kw_tensor *widened(kw_scope *s, const coded *w, bool shape_only) {
    int64_t rows, permuted[KW_MAX_DIMS], back[KW_MAX_DIMS];
    if (!check_coded(s, w, &rows)) return kw_placeholder();
    if (shape_only) return kw_tensor_new(s, w->codes->device, w->dtype, w->sizes, (const int64_t[KW_MAX_DIMS]){0});
    for (int64_t d = 0; d < w->order.n; d++) permuted[d] = w->sizes.at[w->order.at[d]], back[w->order.at[d]] = d;
    kw_tensor *matrix =
        kw_narrow(s, kw_narrow(s, as_matrix(s, w->codes, w->scales, w->dtype), 0, 0, rows), 1, 0, w->depth);
    return kw_contiguous(
        s, kw_permute(s, kw_reshape(s, matrix, (kw_ints){permuted, w->order.n}), (kw_ints){back, w->order.n}));
}

static void weight(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    coded w = {ARG(0), ARG(1), kw_arg_ints(c, 2), kw_arg_ints(c, 3), kw_arg_int(c, 4), kw_arg_dtype(c, 5)};
    kw_tensor *wide = widened(s, &w, c->shape_only);
    kw_return(c, c->shape_only ? aten_empty(s, w.codes, w.dtype, w.sizes, KW_CONTIGUOUS_FORMAT) : wide);
}

/* Calls the fused operator that the data names, with the weight widened. Like a kernel, it does not round that to 16
 * bits. */
static void as_fused(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_value *given = c->args, *end = given + c->n_args;
    int at = kw_op_arg_index(c->op, "weight");
    kw_ints sizes = as_ints(end[-LOWBIT_SIZES]);
    bool is_filter = kw_op_arg_index(c->op, "groups") >= 0;
    int64_t order[KW_MAX_DIMS];
    coded w = {ARG(at), kw_tensor_at(end[-LOWBIT_SCALES], 0),       sizes, {order, sizes.n},
               1,       at > 0 ? ARG(0)->dtype : kw_arg_dtype(c, 2)};
    for (int64_t d = 0; d < sizes.n && d < KW_MAX_DIMS; d++) {
        order[d] = !is_filter || d == 0 ? d : d + 1 < sizes.n ? d + 1 : 1;
        if (is_filter ? d > 0 : d + 1 == sizes.n) w.depth = aten_checked_product(s, w.depth, sizes.at[d]);
    }
    const kw_op *fused = kw_op_named(s, c->data);
    kw_dtype dtype = w.dtype;
    kw_value args[KW_MAX_ARGS];
    memcpy(args, given, c->n_args * sizeof *args);
    if (!c->shape_only && at > 0) w.dtype = kw_compute_dtype(dtype);
    bool is_unread = c->shape_only || ARG(at > 0 ? 0 : 1)->numel == 0; /* As by an expert that no token chose. */
    args[at] = kw_tensor_value(widened(s, &w, is_unread));
    if (!kw_ok(s)) return;
    if (c->shape_only) {
        c->args = args;
        kw_op_rules(fused)->shape(c);
        c->args = given;
        return;
    }
    int bias = kw_op_arg_index(c->op, "bias"), steps = kw_op_arg_index(c->op, "steps");
    if (at > 0) args[0] = kw_tensor_value(aten_cast(s, ARG(0), w.dtype));
    if (bias >= 0 && ARG(bias)) args[bias] = kw_tensor_value(aten_cast(s, ARG(bias), w.dtype));
    kw_values y = kw_invoke(s, fused, (kw_values){args, at > 0 ? c->n_args - LOWBIT_SCALES : 2}, NULL);
    if (kw_ok(s)) kw_return(c, steps >= 0 && given[steps].n > 0 ? y.at[0].tensor : aten_cast(s, y.at[0].tensor, dtype));
}

#define LOWBIT(name) ROW("lowbit::" name, .shape = as_fused, .decomposition = as_fused, .data = "fused::" name)

ATEN_RULES(ROW("lowbit::weight", .shape = weight, .decomposition = weight), LOWBIT("convolution"), LOWBIT("embedding"),
           LOWBIT("experts"), LOWBIT("linear"));

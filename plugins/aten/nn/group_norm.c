/* Normalization over groups of channels. The input is viewed as [batch, groups, channels of a group, pixels]. */
#include "aten.h"
#include "formula.h"
#include "normalize.h"

typedef struct grouping {
    int64_t batch, channels, pixels, groups;
} grouping;

static bool find_grouping(kw_scope *s, const kw_tensor *x, int64_t groups, grouping *g) {
    if (!KW_CHECK(s, x->dim >= 2, "the input must have a batch and channels, but is %s", kw_tensor_text(s, x)))
        return false;
    *g = (grouping){x->sizes[0], x->sizes[1], aten_volume(aten_last_sizes(x, x->dim - 2)), groups};
    return true;
}

static bool check_grouping(kw_scope *s, const grouping *g, const kw_tensor *x, kw_tensor *weight, kw_tensor *bias) {
    (void)KW_CHECK(s, g->groups > 0 && g->channels > 0 && g->channels % g->groups == 0,
                   "the %" PRId64 " channels of %s cannot be split into %" PRId64 " groups", g->channels,
                   kw_tensor_text(s, x), g->groups);
    (void)KW_CHECK(s,
                   g->batch >= 0 && g->pixels > 0 && aten_volume(KW_INTS(g->batch, g->channels, g->pixels)) == x->numel,
                   "%s is not a batch of %" PRId64 " with %" PRId64 " channels of %" PRId64 " pixels, at least one",
                   kw_tensor_text(s, x), g->batch, g->channels, g->pixels);
    return aten_expect_sizes(s, weight, "the weight", KW_INTS(g->channels)) &&
           aten_expect_sizes(s, bias, "the bias", KW_INTS(g->channels));
}

/* Reads (N, C, HxW, group) from the argument `at`. */
static bool read_grouping(kw_call *c, int at, const kw_tensor *x, kw_tensor *weight, kw_tensor *bias, grouping *g) {
    *g = (grouping){kw_arg_int(c, at), kw_arg_int(c, at + 1), kw_arg_int(c, at + 2), kw_arg_int(c, at + 3)};
    return check_grouping(kw_call_scope(c), g, x, weight, bias);
}

static aten_norm view_in_groups(kw_scope *s, const grouping *g, kw_tensor *x, kw_tensor *weight, kw_tensor *bias) {
    int64_t group_size = g->channels / g->groups;
    aten_norm n = {.dims = {2, {2, 3}}};
    n.x = aten_norm_operand(s, x, KW_INTS(g->batch, g->groups, group_size, g->pixels));
    n.weight = aten_norm_operand(s, weight, KW_INTS(g->groups, group_size, 1));
    n.bias = aten_norm_operand(s, bias, KW_INTS(g->groups, group_size, 1));
    return n;
}

static void native_group_norm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    kw_tensor *weight = kw_arg_tensor(c, 1);
    kw_tensor *bias = kw_arg_tensor(c, 2);
    grouping g;
    kw_dtype dtype = aten_parameter_dtype(s, x, KW_TENSORS(weight, bias));
    if (!read_grouping(c, 3, x, weight, bias, &g)) return;
    kw_ints statistic_sizes = KW_INTS(g.batch, g.groups);
    if (c->shape_only) {
        kw_return(c, aten_empty(s, x, x->dtype, kw_sizes(x), kw_suggested_format(x)));
        for (int i = 0; i < 2; i++) kw_return(c, aten_empty(s, x, dtype, statistic_sizes, KW_CONTIGUOUS_FORMAT));
        return;
    }
    aten_norm n = view_in_groups(s, &g, x, weight, bias);
    aten_measure(s, &n, kw_arg_float(c, 7));
    kw_return(c, aten_finish_like(s, kw_reshape(s, aten_normalize(s, &n), kw_sizes(x)), x));
    kw_return(c, aten_finish(s, kw_view(s, n.mean, statistic_sizes), dtype, KW_CONTIGUOUS_FORMAT));
    kw_return(c, aten_finish(s, kw_view(s, n.rstd, statistic_sizes), dtype, KW_CONTIGUOUS_FORMAT));
}

static void group_norm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    grouping g;
    if (!find_grouping(s, x, kw_arg_int(c, 1), &g)) return;
    kw_tuple results = kw_native_group_norm(s, x, kw_arg_tensor(c, 2), kw_arg_tensor(c, 3), g.batch, g.channels,
                                            g.pixels, g.groups, kw_arg_float(c, 4));
    kw_return(c, results.at[0]);
}

static void group_scales(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0), *weight = kw_arg_tensor(c, 2), *bias = kw_arg_tensor(c, 3);
    grouping g;
    aten_parameter_dtype(s, x, KW_TENSORS(weight, bias));
    if (!find_grouping(s, x, kw_arg_int(c, 1), &g) || !check_grouping(s, &g, x, weight, bias)) return;
    aten_extents sizes = aten_ones(x->dim);
    sizes.at[0] = g.batch;
    sizes.at[1] = g.channels;
    if (c->shape_only) {
        for (int i = 0; i < 2; i++) kw_return(c, aten_empty(s, x, KW_FLOAT32, aten_ints(&sizes), KW_CONTIGUOUS_FORMAT));
        return;
    }
    aten_norm n = view_in_groups(s, &g, x, weight, bias);
    aten_measure(s, &n, kw_arg_float(c, 4));
    kw_tensor *scale = kw_expand(s, n.rstd, KW_INTS(g.batch, g.groups, g.channels / g.groups, 1));
    if (weight) scale = kw_mul(s, scale, n.weight);
    kw_tensor *shift = kw_mul(s, kw_neg(s, n.mean), scale);
    kw_tensor *const results[] = {scale, bias ? kw_add(s, shift, n.bias) : shift};
    for (int i = 0; i < 2; i++)
        kw_return(c, kw_view(s, aten_finish(s, results[i], KW_FLOAT32, KW_CONTIGUOUS_FORMAT), aten_ints(&sizes)));
}

static void native_group_norm_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *grad = kw_arg_tensor(c, 0);
    kw_tensor *x = kw_arg_tensor(c, 1);
    kw_tensor *mean = kw_arg_tensor(c, 2);
    kw_tensor *rstd = kw_arg_tensor(c, 3);
    kw_tensor *weight = kw_arg_tensor(c, 4);
    grouping g;
    kw_dtype dtype = aten_parameter_dtype(s, x, KW_TENSORS(weight, mean, rstd));
    if (!read_grouping(c, 5, x, weight, NULL, &g) || !aten_expect_dtype(s, grad, "grad_out", x->dtype)) return;
    (void)KW_CHECK(s, grad->numel == x->numel && mean->numel == g.batch * g.groups && rstd->numel == mean->numel,
                   "grad_out %s, mean %s and rstd %s do not fit the input %s", kw_tensor_text(s, grad),
                   kw_tensor_text(s, mean), kw_tensor_text(s, rstd), kw_tensor_text(s, x));
    aten_norm n = {0};
    if (!c->shape_only) {
        n = view_in_groups(s, &g, x, weight, NULL);
        n.mean = aten_norm_operand(s, mean, KW_INTS(g.batch, g.groups, 1, 1));
        n.rstd = aten_norm_operand(s, rstd, KW_INTS(g.batch, g.groups, 1, 1));
    }
    aten_norm_gradients results = {kw_arg_ints(c, 9), x, kw_suggested_format(x), dtype, KW_INTS(g.channels),
                                   KW_INTS(0, 3)};
    aten_return_norm_gradients(c, &n, grad, &results);
}

ATEN_RULES(SHAPED("native_group_norm", native_group_norm), DECOMPOSED("group_norm", group_norm),
           FUSED("group_scales", group_scales),
           SHAPED_AND_PLANNED("native_group_norm_backward", native_group_norm_backward));

/* The fused operators that are a product and then a formula. */
#include "aten.h"
#include "formula.h"
#include "formula_rule.h"
#include "nn/attention.h"
#include "windows/window.h"

/* Gives the result, with its dimensions in `order`, outermost first. It is NULL if c->shape_only. */
static void return_in_order(kw_call *c, const aten_outcome *outcome, kw_tensor *result, kw_ints order) {
    kw_scope *s = kw_call_scope(c);
    kw_return(c, result ? aten_finish_in_order(s, result, outcome->dtype, order)
                        : aten_empty_in_order(s, kw_arg_tensor(c, 0), outcome->dtype, outcome->sizes, order));
}

static void linear(kw_call *c) {
    enum { FORMULA = 3 };
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0), *weight = kw_arg_tensor(c, 1), *bias = kw_arg_tensor(c, 2);
    if (!KW_CHECK(s, x->dim > 0 && weight->dim == 2 && weight->sizes[1] == x->sizes[x->dim - 1],
                  "the input %s does not fit the weight %s", kw_tensor_text(s, x), kw_tensor_text(s, weight))) {
        return;
    }
    aten_expect_float(s, x, "the input");
    if (weight->dtype != KW_INT8) aten_expect_dtype(s, weight, "a weight that is not int8", x->dtype);
    aten_expect_sizes(s, bias, "the bias", KW_INTS(weight->sizes[0]));
    aten_expect_dtype(s, bias, "the bias", x->dtype);
    aten_extents sizes, order = {0};
    aten_outcome outcome = {x->dtype, aten_join(&sizes, aten_sizes_but_last(x, 1), KW_INTS(weight->sizes[0]))};
    if (!aten_check_formula(c, FORMULA, &outcome)) return;
    aten_extend_range(&order, 0, outcome.sizes.n);
    kw_tensor *y =
        c->shape_only ? NULL : aten_apply_formula(c, FORMULA, kw_linear_ex(s, x, aten_cast(s, weight, x->dtype), bias));
    return_in_order(c, &outcome, y, aten_ints(&order));
}

static void convolution(kw_call *c) {
    enum { MARGINS = 9, FORMULA };
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    kw_ints margins = kw_arg_ints(c, MARGINS);
    aten_extents sizes, order = {1, {0}};
    if (!aten_expect_float(s, x, "the input") || !aten_convolution_sizes(c, margins, &sizes)) return;
    aten_outcome outcome = {x->dtype, aten_ints(&sizes)};
    if (!aten_check_formula(c, FORMULA, &outcome)) return;
    aten_extend_range(&order, 2, outcome.sizes.n);
    aten_push(&order, 1);
    if (c->shape_only) return return_in_order(c, &outcome, NULL, aten_ints(&order));
    kw_tensor *y = kw_convolution(s, margins.n > 0 ? kw_constant_pad_nd(s, x, margins) : x, kw_arg_tensor(c, 1),
                                  kw_arg_tensor(c, 2), kw_arg_ints(c, 3), kw_arg_ints(c, 4), kw_arg_ints(c, 5),
                                  kw_arg_bool(c, 6), kw_arg_ints(c, 7), kw_arg_int(c, 8));
    return_in_order(c, &outcome, aten_apply_formula(c, FORMULA, y), aten_ints(&order));
}

static void embedding(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *weight = kw_arg_tensor(c, 0), *indices = kw_arg_tensor(c, 1);
    if (!c->shape_only) return kw_return(c, kw_embedding(s, weight, indices));
    if (!KW_CHECK(s, weight->dim == 2, "the weight must be 2-D, but is %s", kw_tensor_text(s, weight))) return;
    if (indices->dtype != KW_INT32) aten_expect_dtype(s, indices, "indices that are not int32", KW_INT64);
    aten_extents sizes;
    aten_join(&sizes, kw_sizes(indices), aten_last_sizes(weight, 1));
    kw_return(c, aten_empty(s, weight, weight->dtype, aten_ints(&sizes), KW_CONTIGUOUS_FORMAT));
}

/* The result is laid out like the query, so that joining the heads again is a view. */
static void attention(kw_call *c) {
    enum { IS_SAFE = 3, FORMULA };
    kw_scope *s = kw_call_scope(c);
    kw_tensor *q = kw_arg_tensor(c, 0), *k = kw_arg_tensor(c, 1), *v = kw_arg_tensor(c, 2);
    if (!aten_check_attention_operands(s, q, k, v)) return;
    int64_t room[KW_MAX_DIMS], strides[KW_MAX_DIMS];
    aten_extents of_scores, sizes, order;
    kw_ints batch = kw_broadcast_sizes(s, aten_sizes_but_last(q, 2), aten_sizes_but_last(k, 2), room);
    aten_join(&of_scores, batch, KW_INTS(q->sizes[q->dim - 2], k->sizes[k->dim - 2]));
    aten_outcome outcome = {q->dtype, aten_ints(&of_scores)};
    if (!aten_check_formula(c, FORMULA, &outcome)) return;
    kw_ints scores = outcome.sizes;
    (void)KW_CHECK(
        s,
        kw_same_ints(aten_ints_between(scores, scores.n - 2, scores.n), KW_INTS(kw_size(s, q, -2), kw_size(s, k, -2))),
        "the operands would give the scores the sizes %s", kw_ints_text(s, scores));
    batch = kw_broadcast_sizes(s, aten_ints_between(scores, 0, scores.n - 2), aten_sizes_but_last(v, 2), room);
    outcome = (aten_outcome){q->dtype, aten_join(&sizes, batch, KW_INTS(kw_size(s, q, -2), kw_size(s, v, -1)))};
    if (!kw_ok(s)) return;
    kw_strides_like(outcome.sizes, KW_VALUES(c->args[0]), strides);
    strides[sizes.n - 1] = 0;
    aten_stride_order(&order, (kw_ints){strides, sizes.n});
    if (c->shape_only) return return_in_order(c, &outcome, NULL, aten_ints(&order));
    kw_tensor *y = aten_apply_formula(c, FORMULA, kw_matmul(s, q, kw_transpose(s, k, -2, -1)));
    y = kw_arg_bool(c, IS_SAFE) ? kw__safe_softmax(s, y, -1) : kw_softmax(s, y, -1);
    return_in_order(c, &outcome, kw_matmul(s, aten_cast(s, y, v->dtype), v), aten_ints(&order));
}

static void experts(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0), *weight = kw_arg_tensor(c, 1), *choices = kw_arg_tensor(c, 2);
    if (!KW_CHECK(s, x->dim == 2 && weight->dim == 3 && weight->sizes[2] == x->sizes[1],
                  "the input %s does not fit the weight %s", kw_tensor_text(s, x), kw_tensor_text(s, weight)))
        return;
    aten_expect_float(s, x, "the input");
    aten_expect_dtype(s, weight, "the weight", x->dtype);
    aten_expect_dtype(s, choices, "choices", KW_INT64);
    aten_expect_sizes(s, choices, "choices", KW_INTS(x->sizes[0]));
    if (c->shape_only)
        return kw_return(c, aten_empty(s, x, x->dtype, KW_INTS(x->sizes[0], weight->sizes[1]), KW_CONTIGUOUS_FORMAT));
    if (kw_arg_bool(c, 3)) weight = kw_constant_pad_nd(s, weight, KW_INTS(0, 0, 0, 0, 0, 1));
    kw_return(c, kw_squeeze_dim(s, kw_bmm(s, kw_index(s, weight, KW_TENSORS(choices)), kw_unsqueeze(s, x, 2)), 2));
}

static void rotate(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    int64_t middle = kw_arg_int(c, 3), n = kw_size(s, x, -1), room[KW_MAX_DIMS];
    aten_expect_float(s, x, "the input");
    for (int i = 1; i <= 2; i++) {
        aten_expect_dtype(s, kw_arg_tensor(c, i), "cos and sin", x->dtype);
        (void)KW_CHECK(
            s, kw_same_ints(kw_broadcast_sizes(s, kw_sizes(x), kw_sizes(kw_arg_tensor(c, i)), room), kw_sizes(x)),
            "cos and sin must broadcast to the input");
    }
    if (!KW_CHECK(s, middle >= 0 && middle <= n, "the middle of %" PRId64 " features cannot be %" PRId64, n, middle))
        return;
    kw_tensor *out = kw_empty_like(s, x);
    if (c->shape_only) return kw_return(c, out);
    kw_tensor *turned = kw_cat_ex(
        s, KW_TENSORS(kw_neg(s, kw_narrow(s, x, -1, middle, n - middle)), kw_narrow(s, x, -1, 0, middle)), -1);
    kw_return(c, kw_copy_(s, out, kw_addcmul(s, kw_mul(s, x, kw_arg_tensor(c, 1)), turned, kw_arg_tensor(c, 2))));
}

ATEN_RULES(FUSED("experts", experts), FUSED("rotate", rotate), FUSED("linear", linear),
           FUSED("convolution", convolution), FUSED("embedding", embedding), FUSED("attention", attention));

/* Losses that ask one score to lead another by a margin. */
#include "brief.h"
#include "loss.h"

static kw_tensor *hinge(kw_scope *s, kw_tensor *x) {
    return kw_clamp_min(s, x, kw_int(0));
}

static kw_tensor *reduced(kw_call *c, kw_tensor *terms) {
    return aten_reduce_loss(kw_call_scope(c), terms, aten_arg(c, "reduction").i, NULL);
}

#define MARGIN kw_as_float(aten_arg(c, "margin"))

GIVES(margin_ranking, reduced(c, hinge(s, plus(s, kw_mul(s, ARG(2), kw_sub(s, ARG(1), x)), MARGIN))))

static void hinge_embedding(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0), *apart = hinge(s, kw_rsub(s, x, kw_float(MARGIN)));
    kw_tensor *if_unlike = except_where(s, kw_eq_scalar(s, ARG(1), kw_int(1)), apart);
    kw_return(c, reduced(c, kw_add(s, if_unlike, except_where(s, kw_eq_scalar(s, ARG(1), kw_int(-1)), x))));
}

static void cosine_embedding(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *a = ARG(0), *b = ARG(1), *target = ARG(2);
    aten_expect_rank(s, target, "the target", 0, 1);
    for (int i = 0; i < 2; i++) aten_expect_rank(s, ARG(i), "each input", target->dim + 1, target->dim + 1);
    kw_tensor *lengths =
        kw_mul(s, plus(s, sum_over(s, squared(s, a), -1), 1e-12), plus(s, sum_over(s, squared(s, b), -1), 1e-12));
    kw_tensor *cosine = kw_div(s, sum_over(s, kw_mul(s, a, b), -1), kw_sqrt(s, lengths));
    kw_tensor *if_alike = only_where(s, kw_eq_scalar(s, target, kw_int(1)), one_minus(s, cosine));
    kw_tensor *if_unlike = only_where(s, kw_eq_scalar(s, target, kw_int(-1)), hinge(s, plus(s, cosine, -MARGIN)));
    kw_return(c, reduced(c, kw_add(s, if_alike, if_unlike)));
}

static kw_tensor *distance(kw_call *c, int from, int to) {
    return kw_pairwise_distance_ex(kw_call_scope(c), ARG(from), ARG(to), kw_arg_float(c, 4), kw_arg_float(c, 5), false);
}

static void triplet_margin(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    for (int i = 1; i <= 2; i++) aten_expect_rank(s, ARG(i), "each example", ARG(0)->dim, ARG(0)->dim);
    kw_tensor *near = distance(c, 0, 1), *far = distance(c, 0, 2);
    if (aten_arg(c, "swap").i) far = kw_minimum(s, far, distance(c, 1, 2));
    kw_return(c, reduced(c, hinge(s, kw_sub(s, plus(s, near, MARGIN), far))));
}

/* [samples, classes] */
static kw_tensor *scores_of(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = aten_arg(c, "self").tensor;
    aten_expect_float(s, x, "the input");
    aten_expect_rank(s, x, "the input", 0, 2);
    aten_expect_dtype(s, aten_arg(c, "target").tensor, "the target", KW_INT64);
    (void)KW_CHECK(s, kw_size(s, x, -1) > 0, "the input %s has no classes", kw_tensor_text(s, x));
    return kw_atleast_2d(s, aten_widen(s, x));
}

/* The gradient of each sample's loss, as a column. */
static kw_tensor *sample_gradients(kw_call *c, const kw_tensor *scores) {
    kw_scope *s = kw_call_scope(c);
    int64_t n = kw_size(s, scores, 1) * (aten_arg(c, "reduction").i == LOSS_MEAN ? kw_size(s, scores, 0) : 1);
    return kw_div_scalar(s, kw_reshape(s, aten_widen(s, ARG(0)), KW_INTS(ARG(0)->numel, 1)), kw_int(n));
}

/* One loss for each sample, from one for each class. */
static kw_tensor *mean_over_classes(kw_call *c, kw_tensor *terms, bool is_batch) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *each = kw_mean_dim(s, terms, KW_INTS(1));
    return aten_cast(s, reduced(c, is_batch ? each : kw_squeeze(s, each)), ARG(0)->dtype);
}

static void multi_margin(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = scores_of(c), *target = aten_arg(c, "target").tensor, *weight = aten_arg(c, "weight").tensor;
    double p = kw_as_float(aten_arg(c, "p"));
    (void)KW_CHECK(s, p == 1 || p == 2, "p must be 1 or 2, not %g", p);
    aten_expect_rank(s, target, "the target", 0, 1);
    aten_expect_sizes(s, weight, "the weight", aten_last_sizes(x, 1));
    kw_tensor *right = kw_reshape(s, target, KW_INTS(kw_size(s, x, 0), 1));
    kw_tensor *excess = hinge(s, plus(s, kw_sub(s, x, kw_gather(s, x, 1, right)), MARGIN));
    excess = kw_scatter_value(s, excess, 1, right, kw_int(0));
    kw_tensor *factor = weight ? kw_take(s, weight, right) : kw_scalar(s, 1);
    if (!c->data)
        return kw_return(
            c, mean_over_classes(c, kw_mul(s, p == 2 ? squared(s, excess) : excess, factor), target->dim > 0));
    kw_tensor *slopes = kw_mul(s, p == 2 ? scaled(s, excess, 2) : kw_sign(s, excess), factor);
    slopes = kw_scatter(s, slopes, 1, right, kw_neg(s, sum_keeping(s, slopes, 1)));
    kw_return(c,
              aten_cast(s, kw_reshape(s, kw_mul(s, slopes, sample_gradients(c, x)), kw_sizes(ARG(1))), ARG(1)->dtype));
}

/* For some samples: the loss of each class, or its slope; and which classes are labels. A sample's labels end at the
 * first that is negative. `excess` is [samples, labels, classes]. */
static kw_tuple multilabel_terms(kw_scope *s, kw_tensor *x, kw_tensor *labels, bool gives_slopes) {
    kw_tensor *counts = is_zero(s, kw_cumsum(s, kw_lt_scalar(s, labels, kw_int(0)), 1));
    labels = only_where(s, counts, labels);
    kw_tensor *is_label =
        is_above(s, kw_scatter_add(s, kw_zeros_like(s, labels), 1, labels, aten_cast(s, counts, KW_INT64)), 0);
    kw_tensor *leads = kw_sub(s, kw_unsqueeze(s, kw_gather(s, x, 1, labels), 2), kw_unsqueeze(s, x, 1));
    kw_tensor *is_pair = kw_logical_and(s, kw_unsqueeze(s, counts, 2), kw_unsqueeze(s, kw_logical_not(s, is_label), 1));
    kw_tensor *excess = only_where(s, is_pair, hinge(s, one_minus(s, leads)));
    if (!gives_slopes) return TUPLE(sum_over(s, excess, 1), is_label);
    kw_tensor *is_short = kw_sign(s, excess), *of_classes = sum_over(s, is_short, 1);
    return TUPLE(kw_scatter_add(s, of_classes, 1, labels, kw_neg(s, sum_over(s, is_short, 2))), is_label);
}

static void multilabel_margin(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = scores_of(c), *target = aten_arg(c, "target").tensor;
    aten_expect_rank(s, target, "the target", 0, 2);
    int64_t n_classes = kw_size(s, x, 1), step = 1 + ATEN_PIECE / 4 / (n_classes * n_classes + 1);
    kw_tensors scores = kw_split(s, x, step), labels = kw_split(s, kw_reshape(s, target, kw_sizes(x)), step);
    kw_tensor **parts = kw_alloc(s, 2 * scores.n, sizeof *parts);
    for (int64_t i = 0; i < scores.n && kw_ok(s); i++) {
        kw_scope piece = kw_scope_within(s);
        kw_tuple found = multilabel_terms(&piece, scores.at[i], labels.at[i], c->data);
        parts[i] = found.at[0], parts[scores.n + i] = found.at[1];
        kw_scope_close_keeping(&piece, (kw_tensors){found.at, 2});
    }
    kw_tensor *terms = kw_cat(s, (kw_tensors){parts, scores.n});
    if (c->data)
        return kw_return(
            c, aten_cast(s, kw_reshape(s, kw_mul(s, terms, sample_gradients(c, x)), kw_sizes(ARG(1))), ARG(1)->dtype));
    kw_return(c, mean_over_classes(c, terms, ARG(0)->dim == 2));
    kw_tensor *is_label = kw_cat(s, (kw_tensors){parts + scores.n, scores.n});
    kw_return(c, aten_cast(s, kw_reshape(s, is_label, kw_sizes(target)), ARG(0)->dtype));
}

GIVES(multilabel_margin_alone, kw_multilabel_margin_loss_forward(s, x, ARG(1), kw_arg_int(c, 2)).at[0])

#define BACKWARD (&(const bool){true})

ATEN_RULES(PLANNED("margin_ranking_loss", margin_ranking), PLANNED("hinge_embedding_loss", hinge_embedding),
           PLANNED("cosine_embedding_loss", cosine_embedding), PLANNED("triplet_margin_loss", triplet_margin),
           PLANNED("multi_margin_loss", multi_margin), PLANNED("multi_margin_loss_backward", multi_margin, BACKWARD),
           DECOMPOSED("multilabel_margin_loss", multilabel_margin_alone),
           DECOMPOSED("multilabel_margin_loss_forward", multilabel_margin),
           DECOMPOSED("multilabel_margin_loss_backward", multilabel_margin, BACKWARD));

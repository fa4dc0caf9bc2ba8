/* Losses over classes: negative log likelihood and cross entropy. */
#include "brief.h"
#include "loss.h"

/* Each sample's class. All have the sizes of the target. */
typedef struct labels {
    kw_tensor *ignored;
    kw_tensor *classes; /* 0 where ignored. */
    kw_tensor *weights; /* In the compute dtype, and 0 where ignored. */
} labels;

static labels read_labels(kw_scope *s, kw_tensor *target, kw_tensor *weight, int64_t ignore_index, kw_dtype dtype) {
    labels l;
    target = aten_cast(s, target, KW_INT64);
    l.ignored = kw_eq_scalar(s, target, kw_int(ignore_index));
    l.classes = kw_masked_fill(s, target, l.ignored, kw_int(0));
    if (weight) {
        kw_tensor *flat = kw_gather(s, aten_widen(s, weight), 0, kw_flatten(s, l.classes));
        l.weights = kw_masked_fill(s, kw_view(s, flat, kw_sizes(target)), l.ignored, kw_int(0));
    } else {
        l.weights = aten_cast(s, kw_logical_not(s, l.ignored), kw_compute_dtype(dtype));
    }
    return l;
}

static int64_t class_dim(const kw_tensor *x) {
    return x->dim > 1 ? 1 : 0;
}

/* Reads (self, target, weight, reduction, ignore_index) from the argument `at`. The data is there if the classes may be
 * followed by positions, each of which is a sample. */
static bool read_likelihood(kw_call *c, int at, labels *l) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, at);
    kw_tensor *target = kw_arg_tensor(c, at + 1);
    kw_tensor *weight = kw_arg_tensor(c, at + 2);
    if (!aten_expect_rank(s, x, "the input", 1, c->data ? KW_MAX_DIMS : 2)) return false;
    aten_extents samples = aten_spliced(kw_sizes(x), class_dim(x), class_dim(x) + 1, KW_NO_INTS);
    bool fits =
        x->dim == 1 ? target->dim <= 1 && target->numel == 1 : kw_same_ints(kw_sizes(target), aten_ints(&samples));
    (void)KW_CHECK(
        s, fits,
        "the input must be [classes] or [batch, classes], with a target for each sample, but they are %s and %s",
        kw_tensor_text(s, x), kw_tensor_text(s, target));
    aten_expect_float(s, x, "the input");
    if (target->dtype != KW_UINT8) aten_expect_dtype(s, target, "the target", KW_INT64);
    aten_expect_sizes(s, weight, "the weight", KW_INTS(x->sizes[class_dim(x)]));
    aten_expect_dtype(s, weight, "the weight", x->dtype);
    if (!aten_expect_loss_reduction(s, kw_arg_int(c, at + 3))) return false;
    *l = read_labels(s, kw_reshape(s, target, aten_ints(&samples)), weight, kw_arg_int(c, at + 4), x->dtype);
    return kw_ok(s);
}

/* -weight[y] x[y] for each sample's class y. */
static void nll_loss_forward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    labels l;
    if (!read_likelihood(c, 0, &l)) return;
    kw_tensor *x = kw_arg_tensor(c, 0);
    int64_t reduction = kw_arg_int(c, 3);
    int64_t dim = class_dim(x);
    kw_tensor *picked = kw_squeeze_dim(s, kw_gather(s, x, dim, kw_unsqueeze(s, l.classes, dim)), dim);
    kw_tensor *weighted = kw_mul(s, aten_widen(s, picked), l.weights);
    kw_tensor *terms = kw_masked_fill(s, kw_neg(s, weighted), l.ignored, kw_int(0));
    bool is_totalled = reduction != LOSS_EACH || x->dim == 1;
    kw_tensor *total = is_totalled ? kw_sum(s, l.weights) : kw_new_zeros(s, x, KW_NO_INTS);
    kw_return(c, aten_cast(s, aten_reduce_loss(s, terms, reduction, total), x->dtype));
    kw_return(c, aten_cast(s, total, x->dtype));
}

static void nll_loss_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    labels l;
    if (!read_likelihood(c, 1, &l)) return;
    kw_tensor *x = kw_arg_tensor(c, 1);
    int64_t reduction = kw_arg_int(c, 4);
    aten_expect_dtype(s, kw_arg_tensor(c, 0), "grad_output", x->dtype);
    kw_ints loss_sizes = reduction == LOSS_EACH ? kw_sizes(l.classes) : KW_NO_INTS;
    kw_tensor *grad = kw_reshape(s, aten_widen(s, kw_arg_tensor(c, 0)), loss_sizes);
    kw_tensor *total = kw_reshape(s, kw_arg_tensor(c, 6), KW_NO_INTS);
    if (reduction == LOSS_MEAN) grad = kw_div(s, grad, total);
    kw_tensor *weighted = kw_mul(s, kw_neg(s, grad), l.weights);
    kw_tensor *slopes = aten_cast(s, kw_masked_fill(s, weighted, l.ignored, kw_int(0)), x->dtype);
    kw_tensor *zeros = aten_constant(s, x, x->dtype, kw_sizes(x), kw_int(0)),
              *index = kw_unsqueeze(s, l.classes, class_dim(x));
    kw_return(c, kw_scatter(s, zeros, class_dim(x), index, kw_unsqueeze(s, slopes, class_dim(x))));
}

/* Any number of dimensions of positions become the two of an image. */
static void nll_loss_nd(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0), *target = ARG(1);
    int64_t reduction = kw_arg_int(c, 3);
    if (x->dim <= 2) return kw_return(c, kw_nll_loss_forward(s, x, target, ARG(2), reduction, kw_arg_int(c, 4)).at[0]);
    aten_extents sizes;
    aten_expect_sizes(s, target, "the target", aten_join(&sizes, KW_INTS(x->sizes[0]), aten_last_sizes(x, x->dim - 2)));
    if (x->dim != 4) x = kw_unsqueeze(s, kw_flatten_ex(s, x, 2, -1), 2);
    if (target->dim != 3) target = kw_unsqueeze(s, kw_flatten_ex(s, target, 1, -1), 1);
    kw_tensor *loss = kw_nll_loss2d_forward(s, x, target, ARG(2), reduction, kw_arg_int(c, 4)).at[0];
    kw_return(c, reduction == LOSS_EACH ? aten_reshaped(s, loss, aten_ints(&sizes)) : loss);
}

/* -sum over the classes of weight x. */
static kw_tensor *negated_class_sums(kw_scope *s, kw_tensor *x, kw_tensor *weight) {
    if (weight) x = kw_mul(s, x, aten_along(s, weight, class_dim(x), x->dim));
    return kw_neg(s, kw_sum_dim_intlist(s, x, KW_INTS(class_dim(x))));
}

/* Smoothing moves a share of each target's probability to the uniform distribution. */
static void cross_entropy_loss(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    kw_tensor *target = kw_arg_tensor(c, 1);
    kw_tensor *weight = kw_arg_tensor(c, 2);
    int64_t reduction = kw_arg_int(c, 3);
    int64_t ignore_index = kw_arg_int(c, 4);
    double smoothing = kw_arg_float(c, 5);
    (void)KW_CHECK(s, x->dim > 0, "the input must have a dimension of classes, but is %s", kw_tensor_text(s, x));
    (void)KW_CHECK(s, smoothing <= 1, "label_smoothing must be at most 1, not %g", smoothing);
    int64_t n_classes = kw_size(s, x, class_dim(x));
    aten_expect_sizes(s, weight, "the weight", KW_INTS(n_classes));
    kw_tensor *log_p = kw_log_softmax_ex(s, x, class_dim(x), x->dtype);
    kw_value uniform = kw_float(smoothing / (double)n_classes);

    if (kw_same_ints(kw_sizes(x), kw_sizes(target))) {
        aten_expect_float(s, target, "a target of class probabilities");
        (void)KW_CHECK(s, ignore_index < 0, "ignore_index %" PRId64 " needs a target of class indices", ignore_index);
        if (smoothing > 0) target = kw_add_scalar(s, kw_mul_scalar(s, target, kw_float(1 - smoothing)), uniform);
        kw_tensor *terms = negated_class_sums(s, kw_mul(s, log_p, target), weight);
        kw_return(c, aten_reduce_loss(s, terms, reduction, n_classes == 0 ? kw_scalar(s, 0) : NULL));
        return;
    }
    kw_tensor *loss = kw_nll_loss_nd_ex(s, log_p, target, weight, reduction, ignore_index);
    if (smoothing > 0) {
        kw_tensor *spread = negated_class_sums(s, aten_widen(s, log_p), weight);
        labels l = read_labels(s, kw_reshape(s, target, kw_sizes(spread)), weight, ignore_index, x->dtype);
        kw_tensor *terms = kw_masked_fill(s, spread, l.ignored, kw_int(0));
        kw_tensor *uniform_loss = aten_reduce_loss(s, terms, reduction, kw_sum(s, l.weights));
        kw_tensor *kept = kw_mul_scalar(s, aten_widen(s, loss), kw_float(1 - smoothing));
        loss = aten_cast(s, kw_add_ex(s, kept, uniform_loss, uniform), x->dtype);
    }
    kw_return(c, loss);
}

ATEN_RULES(DECOMPOSED("nll_loss_forward", nll_loss_forward), DECOMPOSED("nll_loss_backward", nll_loss_backward),
           DECOMPOSED("nll_loss_nd", nll_loss_nd), DECOMPOSED("nll_loss2d_forward", nll_loss_forward, "positions"),
           DECOMPOSED("nll_loss2d_backward", nll_loss_backward, "positions"),
           DECOMPOSED("cross_entropy_loss", cross_entropy_loss));

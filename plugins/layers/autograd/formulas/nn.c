/* Matrix products and the layers of neural networks, through the _backward operators that backends fuse. */
#include "formula.h"

static kw_tensor *transposed(kw_scope *s, kw_tensor *t) {
    return t->dim == 2 ? kw_t(s, t) : kw_transpose(s, t, 1, 2);
}

static kw_tensor *product(kw_scope *s, kw_tensor *a, kw_tensor *b) {
    return a->dim == 2 ? kw_mm(s, a, b) : kw_bmm(s, a, b);
}

static bool is_column_major(const kw_operand *t) {
    return t->sizes.n == 2 && t->strides[0] == 1 && t->strides[1] == t->sizes.at[0] && t->sizes.at[0] > 1;
}

/* Y = alpha A B gives dA = G B^H and dB = A^H G, with G = conj(alpha) g. Where B is a transposed weight, dB is made
 * transposed too, so that the weight's gradient needs no copy. */
static void factor_gradients(kw_scope *s, const kw_backward_call *b, int at, kw_tensor *g) {
    GRADIENT(at, product(s, g, transposed(s, conjugate(s, arg_tensor(b, at + 1)))));
    if (!b->inputs[at + 1]->needs_grad) return;
    kw_tensor *a = conjugate(s, arg_tensor(b, at));
    GRADIENT(at + 1,
             is_column_major(b->inputs[at + 1]) ? kw_t(s, kw_mm(s, kw_t(s, g), a)) : product(s, transposed(s, a), g));
}

static void mm_formula(kw_scope *s, const kw_backward_call *b) {
    factor_gradients(s, b, 0, b->grad);
}

static void addmm_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(0, times_number(s, b->grad, b->args[3]));
    factor_gradients(s, b, 1, times_number(s, b->grad, b->args[4]));
}

static void mv_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(0, kw_outer(s, b->grad, conjugate(s, arg_tensor(b, 1))));
    GRADIENT(1, kw_mv(s, kw_t(s, conjugate(s, arg_tensor(b, 0))), b->grad));
}

static void dot_formula(kw_scope *s, const kw_backward_call *b) {
    for (int i = 0; i < 2; i++) GRADIENT(i, times(s, b->grad, arg_tensor(b, 1 - i)));
}

OF_SELF(softmax_formula, kw__softmax_backward_data(s, g, y, b->args[1].i, y->dtype))
OF_SELF(log_softmax_formula, kw__log_softmax_backward_data(s, g, y, b->args[1].i, y->dtype))

/* For a loss of the difference of its first two arguments. */
static void difference_loss_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensors sides = KW_TENSORS(arg_tensor(b, 0), arg_tensor(b, 1));
    if (!kw_same_ints(self_sizes(b), b->inputs[1]->sizes)) sides = kw_broadcast_tensors(s, sides);
    for (int i = 0; i < sides.n; i++) {
        kw_value args[KW_MAX_ARGS], result;
        for (int k = 2; k < kw_op_schema(b->op)->n_args; k++) args[k + 1] = b->args[k];
        args[0] = kw_tensor_value(b->grad), args[1] = kw_tensor_value(sides.at[i]),
        args[2] = kw_tensor_value(sides.at[1 - i]);
        if (b->inputs[i]->needs_grad)
            kw_dispatch(s, backward_operator(s, b), args, kw_op_schema(b->op)->n_args + 1, &result, 1);
        GRADIENT(i, result.tensor);
    }
}

/* (self, target, weight, pos_weight, reduction). With w = 1 + (pos_weight - 1) y, the slope in x is w sigmoid(x) - w +
 * 1 - y. */
static void logits_formula(kw_scope *s, const kw_backward_call *b) {
    enum { MEAN = 1 };
    kw_tensor *x = arg_tensor(b, 0), *y = arg_tensor(b, 1), *weight = arg_tensor(b, 2), *boost = arg_tensor(b, 3);
    kw_tensor *g = scaled(s, b->grad, b->args[4].i == MEAN ? 1.0 / (double)y->numel : 1);
    if (weight) g = kw_mul(s, g, weight);
    if (b->inputs[0]->needs_grad) {
        kw_tensor *p = kw_sigmoid(s, x), *boosted = boost ? kw_mul(s, boost, y) : y;
        if (boost) p = kw_mul(s, p, kw_add(s, one_minus(s, y), boosted));
        GRADIENT(0, kw_mul(s, g, kw_sub(s, p, boosted)));
    }
    if (!b->inputs[1]->needs_grad) return;
    GRADIENT(1, kw_mul(s, g, kw_neg(s, boost ? kw_addcmul(s, x, plus(s, boost, -1), kw_log_sigmoid(s, x)) : x)));
}

/* (weight, indices, offsets, scale_grad_by_freq, mode, sparse, per_sample_weights, include_last_offset, padding_idx) */
static void embedding_bag_formula(kw_scope *s, const kw_backward_call *b) {
    const kw_operand *results = b->results;
    GRADIENT(0, kw__embedding_bag_dense_backward_ex(s, b->grad, arg_tensor(b, 1), results[1].value, results[2].value,
                                                    results[3].value, self_sizes(b).at[0], b->args[3].i, b->args[4].i,
                                                    arg_tensor(b, 6), b->args[8].i));
    GRADIENT(6, kw__embedding_bag_per_sample_weights_backward_ex(s, b->grad, arg_tensor(b, 0), arg_tensor(b, 1),
                                                                 arg_tensor(b, 2), results[1].value, b->args[4].i,
                                                                 b->args[8].i));
}

static void binary_cross_entropy_formula(kw_scope *s, const kw_backward_call *b) {
    enum { MEAN = 1 };
    kw_tensor *x = arg_tensor(b, 0), *weight = arg_tensor(b, 2);
    GRADIENT(0, kw_binary_cross_entropy_backward_ex(s, b->grad, x, arg_tensor(b, 1), weight, b->args[3].i));
    kw_tensor *g =
        scaled(s, weight ? kw_mul(s, b->grad, weight) : b->grad, b->args[3].i == MEAN ? -1.0 / (double)x->numel : -1);
    GRADIENT(1, kw_mul(s, g, kw_logit(s, x)));
}

static void attention_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tuple grads = kw__scaled_dot_product_flash_attention_for_cpu_backward_ex(
        s, b->grad, arg_tensor(b, 0), arg_tensor(b, 1), arg_tensor(b, 2), b->results[0].value, b->results[1].value,
        arg_float(b, 3), b->args[4].i, arg_tensor(b, 5), b->args[6]);
    for (int i = 0; i < 3; i++) GRADIENT(i, grads.at[i]);
}

static void ctc_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(0, kw__ctc_loss_backward_ex(s, b->grad, arg_tensor(b, 0), arg_tensor(b, 1), arg_ints(b, 2), arg_ints(b, 3),
                                         b->results[0].value, b->results[1].value, b->args[4].i, b->args[5].i));
}

static void ctc_again_formula(kw_scope *s, const kw_backward_call *b) {
    (void)b;
    kw_fail(s, KW_UNSUPPORTED, "ctc_loss has no second derivative");
}

static void grid_sampler_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tuple grads = (self_sizes(b).n == 5 ? kw_grid_sampler_3d_backward : kw_grid_sampler_2d_backward)(
        s, b->grad, arg_tensor(b, 0), arg_tensor(b, 1), b->args[2].i, b->args[3].i, b->args[4].i,
        KW_INTS(b->inputs[0]->needs_grad, true));
    for (int i = 0; i < 2; i++) GRADIENT(i, grads.at[i]);
}

static void dropout_formula(kw_scope *s, const kw_backward_call *b) {
    double p = arg_float(b, 1);
    bool trains = b->args[2].tag == KW_TAG_NONE || b->args[2].i;
    double scale = p == 1 ? 0 : 1 / (1 - p);
    GRADIENT(0, kw_native_dropout_backward(s, b->grad, b->results[1].value, trains ? scale : 1));
}

/* For the operators that take an input, and from `weight_at` a weight and a bias. */
static kw_ints output_mask(const kw_backward_call *b, int weight_at, int64_t mask[3]) {
    for (int i = 0; i < 3; i++) mask[i] = b->inputs[i > 0 ? weight_at + i - 1 : 0]->needs_grad;
    return (kw_ints){mask, 3};
}

static void set_three(kw_scope *s, const kw_backward_call *b, int weight_at, kw_tuple grads) {
    for (int i = 0; i < 3; i++) {
        kw_operand *input = b->inputs[i > 0 ? weight_at + i - 1 : 0];
        if (!input->needs_grad) continue;
        bool fits = kw_same_ints(kw_sizes(grads.at[i]), input->sizes);
        input->grad = fits ? grads.at[i] : kw_reshape(s, grads.at[i], input->sizes);
    }
}

/* The mean and rstd that a normalization gave. They have no history, so for a higher order they are measured again,
 * over the dimensions `dims` of the input viewed as `sizes`. */
static kw_tuple statistics(kw_scope *s, const kw_backward_call *b, kw_ints sizes, kw_ints dims, double eps) {
    kw_tuple saved = {{b->results[1].value, b->results[2].value}};
    if (!kw_grad_enabled(s) || arg_tensor(b, 0)->numel == 0) return saved;
    kw_tensor *x = kw_to(s, kw_reshape(s, arg_tensor(b, 0), sizes), kw_compute_dtype(b->inputs[0]->dtype));
    kw_tuple moments = kw_var_mean_ex(s, x, dims, kw_int(0), false);
    kw_tuple measured = {{moments.at[1], kw_rsqrt(s, plus(s, moments.at[0], eps))}};
    for (int i = 0; i < 2; i++) {
        measured.at[i] = kw_to(s, kw_reshape(s, measured.at[i], kw_sizes(saved.at[i])), saved.at[i]->dtype);
    }
    return measured;
}

static void layer_norm_formula(kw_scope *s, const kw_backward_call *b) {
    int64_t mask[3];
    kw_tuple found = statistics(s, b, KW_INTS(-1, volume(arg_ints(b, 1))), KW_INTS(1), arg_float(b, 4));
    set_three(s, b, 2,
              kw_native_layer_norm_backward(s, b->grad, arg_tensor(b, 0), arg_ints(b, 1), found.at[0], found.at[1],
                                            arg_tensor(b, 2), arg_tensor(b, 3), output_mask(b, 2, mask)));
}

/* The mean has the slope 1 / n, and rstd the slope -rstd^3 (x - mean) / n. */
static kw_tensor *group_statistics_gradient(kw_scope *s, const kw_backward_call *b) {
    int64_t batch = b->args[3].i, groups = b->args[6].i, n = b->args[4].i / groups * b->args[5].i;
    kw_tensor *x = kw_reshape(s, arg_tensor(b, 0), KW_INTS(batch, groups, n));
    kw_tensor *sum = kw_zeros_like(s, x);
    if (b->results[1].grad) sum = kw_add(s, sum, kw_unsqueeze(s, b->results[1].grad, 2));
    if (b->results[2].grad) {
        kw_tensor *centred = kw_sub(s, x, kw_unsqueeze(s, b->results[1].value, 2));
        kw_tensor *factor = kw_mul(s, b->results[2].grad, kw_pow_tensor_scalar(s, b->results[2].value, kw_int(3)));
        sum = kw_addcmul_ex(s, sum, centred, kw_unsqueeze(s, factor, 2), kw_int(-1));
    }
    return kw_reshape(s, kw_div_scalar(s, sum, kw_int(n)), self_sizes(b));
}

/* Unlike the other normalizations', its statistics are differentiable in PyTorch. */
static void group_norm_formula(kw_scope *s, const kw_backward_call *b) {
    int64_t mask[3];
    if (b->grad) {
        kw_tuple grads = kw_native_group_norm_backward(
            s, b->grad, arg_tensor(b, 0), b->results[1].value, b->results[2].value, arg_tensor(b, 1), b->args[3].i,
            b->args[4].i, b->args[5].i, b->args[6].i, output_mask(b, 1, mask));
        set_three(s, b, 1, grads);
    }
    if (!b->inputs[0]->needs_grad || (!b->results[1].grad && !b->results[2].grad)) return;
    kw_tensor *more = group_statistics_gradient(s, b);
    GRADIENT(0, b->grad ? kw_add(s, b->inputs[0]->grad, more) : more);
}

static void batch_norm_formula(kw_scope *s, const kw_backward_call *b) {
    int64_t mask[3];
    bool trains = named_arg(b, "training").i;
    double eps = named_arg(b, "eps").f;
    const int64_t *sizes = self_sizes(b).at;
    kw_tuple found = trains ? statistics(s, b, KW_INTS(sizes[0], sizes[1], -1), KW_INTS(0, 2), eps) : (kw_tuple){0};
    kw_tensor *mean = named_arg(b, "running_mean").tensor, *variance = named_arg(b, "running_var").tensor;
    set_three(s, b, 1,
              kw_native_batch_norm_backward(s, b->grad, arg_tensor(b, 0), arg_tensor(b, 1), mean, variance, found.at[0],
                                            found.at[1], trains, eps, output_mask(b, 1, mask)));
}

static void convolution_formula(kw_scope *s, const kw_backward_call *b) {
    int64_t mask[3];
    kw_ints bias_sizes = b->inputs[2]->dtype == KW_NO_DTYPE ? KW_NONE_INTS : b->inputs[2]->sizes;
    set_three(s, b, 1,
              kw_convolution_backward(s, b->grad, arg_tensor(b, 0), arg_tensor(b, 1), bias_sizes, arg_ints(b, 3),
                                      arg_ints(b, 4), arg_ints(b, 5), b->args[6].i, arg_ints(b, 7), b->args[8].i,
                                      output_mask(b, 1, mask)));
}

static void unpool_formula(kw_scope *s, const kw_backward_call *b) {
    int64_t first = -arg_ints(b, 2).n;
    kw_tensor *indices = kw_flatten_ex(s, arg_tensor(b, 1), first, -1);
    GRADIENT(0, kw_reshape(s, kw_gather(s, kw_flatten_ex(s, b->grad, first, -1), -1, indices), self_sizes(b)));
}

const formula_row nn_formulas[] = {
    ROW("mm bmm", mm_formula, "self:mat2 mat2:self strides"),
    ROW("addmm baddbmm", addmm_formula, "mat1:mat2 mat2:mat1 batch1:batch2 batch2:batch1 strides"),
    ROW("mv", mv_formula, "self:vec vec:self"),
    ROW("dot", dot_formula, "self:tensor tensor:self"),
    ROW("_softmax _safe_softmax", softmax_formula, "result"),
    ROW("_log_softmax", log_softmax_formula, "result"),
    ROW("nll_loss_forward nll_loss2d_forward", by_backward_operator, "self target weight result1",
        .first_result_only = true),
    ROW("multilabel_margin_loss_forward", by_backward_operator, "self target result1", .first_result_only = true),
    ROW("mse_loss huber_loss smooth_l1_loss", difference_loss_formula, "self target"),
    ROW("binary_cross_entropy_with_logits", logits_formula, "self target weight pos_weight"),
    ROW("_embedding_bag", embedding_bag_formula,
        "indices offsets per_sample_weights per_sample_weights:weight result1 result2 result3",
        .first_result_only = true),
    ROW("binary_cross_entropy", binary_cross_entropy_formula, "self target weight"),
    ROW("_scaled_dot_product_flash_attention_for_cpu", attention_formula, "query key value attn_mask result result1",
        .first_result_only = true),
    ROW("_ctc_loss", ctc_formula, "log_probs targets result result1", .first_result_only = true),
    ROW("_ctc_loss_backward", ctc_again_formula, ""),
    ROW("grid_sampler_2d grid_sampler_3d", grid_sampler_formula, "input grid"),
    ROW("native_dropout", dropout_formula, "result1", .first_result_only = true),
    ROW("native_layer_norm", layer_norm_formula, "input weight bias result1 result2", .first_result_only = true),
    ROW("native_group_norm", group_norm_formula, "input weight result1 result2"),
    ROW("native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional "
        "_native_batch_norm_legit_no_training",
        batch_norm_formula, "input weight !training:running_mean !training:running_var result1 result2",
        .first_result_only = true),
    ROW("convolution", convolution_formula, "input weight"),
    ROW("avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d glu", by_backward_operator, "self"),
    ROW("max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d fractional_max_pool2d "
        "fractional_max_pool3d",
        by_backward_operator, "self result1"),
    ROW("upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d "
        "_upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d "
        "_upsample_bilinear2d_aa _upsample_bicubic2d_aa _upsample_lanczos2d_aa",
        by_backward_operator),
    ROW("max_unpool2d max_unpool3d", unpool_formula, "indices"),
    {0},
};

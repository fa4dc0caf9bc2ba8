/* Norms. Those over the last dimension are recognised where a model spells them out, as a kernel does them in one
 * pass. Those over images are split into a scale and a shift for each channel, which then fuse with their neighbours.
 */
#include "rewriter.h"

#include <keyway/shapes.h>

/* Spelled out */

enum { X, MEAN_SQUARE, EPSILON, CENTRED, MEAN, VARIANCE };

/* The one dimension that a mean or a variance keeps with size 1, counted from the end; or 0. */
static int64_t reduced_dim(const rewriter *r, kw_value reduction) {
    const draft_node *node = producer_of(r->d, reduction);
    kw_value dims = node_arg(node, "dim");
    if (dims.tag != KW_TAG_INTS || dims.n != 1 || node_arg(node, "keepdim").tag != KW_TAG_BOOL ||
        !node_arg(node, "keepdim").i)
        return 0;
    return dims.ints[0] < 0 ? dims.ints[0] : dims.ints[0] - tensor_of(r, reduction)->dim;
}

static void emit_norm(rewriter *r, draft_node *node, kw_value x, int64_t dim, bool is_centred, double epsilon) {
    if (!is_single_precision(r, x) ||
        !can_fuse(r->s, r->on, is_centred ? "aten::native_layer_norm" : "aten::rms_norm", ""))
        return;
    if (dim != -1) x = EMIT(r, node, "aten::movedim.int", x, kw_int(dim), kw_int(-1));
    kw_value shape = kw_list_value(KW_VALUES(EMIT(r, node, "aten::sym_size.int", x, kw_int(-1))));
    kw_value y = is_centred ? EMIT(r, node, "aten::layer_norm", x, shape, kw_none(), kw_none(), kw_float(epsilon))
                            : EMIT(r, node, "aten::rms_norm", x, shape, kw_none(), kw_float(epsilon));
    replace_result(r, node, dim == -1 ? y : EMIT(r, node, "aten::movedim.int", y, kw_int(-1), kw_int(dim)));
}

static bool is_biased(const draft_node *variance) {
    kw_value correction = node_arg(variance, calls(variance, "aten::var.dim") ? "unbiased" : "correction");
    return kw_is_number(correction) && kw_as_float(correction) == 0;
}

/* x / sqrt(mean(x^2) + epsilon). If x is z - mean(z), that is a layer norm of z, and the mean may be var(z). */
static void recognise_quotient(rewriter *r, draft_node *node) {
    const pattern *square = EITHER(CALL("aten::pow.Tensor_Scalar", ANY(X), NUMBER(2)), CALL(MULTIPLY, ANY(X), ANY(X)),
                                   CALL("aten::square", ANY(X)));
    const pattern *spread =
        COMMUTING(ADD, EITHER(NAMED(MEAN_SQUARE, CALL("aten::mean.dim", square)), ANY(VARIANCE)), ANY(EPSILON));
    const pattern *inverse = EITHER(CALL("aten::rsqrt", spread), CALL("aten::pow.Tensor_Scalar", spread, NUMBER(-0.5)));
    const pattern *quotient =
        EITHER(COMMUTING(MULTIPLY, ANY(X), inverse), CALL(DIVIDE, ANY(X), CALL("aten::sqrt", spread)));
    const pattern *centring = CALL("aten::sub.Tensor", ANY(CENTRED), NAMED(MEAN, CALL("aten::mean.dim", ANY(CENTRED))));
    captures found, about;
    double epsilon;
    if (!match(r->d, quotient, node, &found) || !read_number(found.at[EPSILON], &epsilon)) return;
    int64_t centred_dim = match_value(r->d, centring, found.at[X], node, &about) ? reduced_dim(r, about.at[MEAN]) : 0;
    const draft_node *variance = producer_of(r->d, found.at[VARIANCE]);
    if (!found.at[MEAN_SQUARE].tag) {
        bool fits = centred_dim && calls(variance, "aten::var.dim aten::var.correction") && is_biased(variance) &&
                    variance->args[0].i == about.at[CENTRED].i && reduced_dim(r, found.at[VARIANCE]) == centred_dim &&
                    can_delay(r->d, variance, node) && !facts_of(r->d, found.at[VARIANCE]).is_written;
        if (fits) emit_norm(r, node, about.at[CENTRED], centred_dim, true, epsilon);
        return;
    }
    int64_t dim = reduced_dim(r, found.at[MEAN_SQUARE]);
    if (dim) emit_norm(r, node, dim == centred_dim ? about.at[CENTRED] : found.at[X], dim, dim == centred_dim, epsilon);
}

/* A norm that has no weight takes in the product with one, and then the sum with a bias. */
static void absorb_parameter(rewriter *r, draft_node *node) {
    enum { NORM, PARAMETER };
    const pattern *norm = NAMED(NORM, CALL("aten::layer_norm aten::rms_norm"));
    captures found;
    bool scales = match(r->d, COMMUTING(MULTIPLY, norm, ANY(PARAMETER)), node, &found);
    if (!scales && !match(r->d, COMMUTING(ADD, norm, ANY(PARAMETER)), node, &found)) return;
    const draft_node *old = producer_of(r->d, found.at[NORM]);
    const kw_tensor *x = tensor_of(r, old->args[0]), *parameter = tensor_of(r, found.at[PARAMETER]);
    int32_t at = kw_op_arg_index(old->op, scales ? "weight" : "bias");
    if (at < 0 || old->args[at].tag || node_arg(old, "bias").tag || sole_user(r->d, found.at[NORM]) != node) return;
    if (old->args[1].n != 1 || !parameter || parameter->dim != 1 || parameter->dtype != x->dtype) return;
    kw_value args[KW_MAX_ARGS];
    memcpy(args, old->args, old->n_args * sizeof *args);
    args[at] = found.at[PARAMETER];
    replace_result(r, node, emit(r, node, kw_op_name(old->op), (kw_values){args, old->n_args}));
}

void recognise_norm(rewriter *r, draft_node *node) {
    if (calls(node, MULTIPLY " " DIVIDE)) recognise_quotient(r, node);
    if (!node->is_removed && calls(node, MULTIPLY " " ADD)) absorb_parameter(r, node);
}

/* Split */

bool is_fixed_norm(const draft *d, const draft_node *node) {
    const char *norms = "aten::batch_norm aten::native_batch_norm aten::_native_batch_norm_legit "
                        "aten::_native_batch_norm_legit_no_training";
    if (!calls(node, norms) || uses_later_results(d, node)) return false;
    kw_value training = node_arg(node, "training");
    return training.tag != KW_TAG_REF && !training.i && node_arg(node, "running_mean").tag &&
           node_arg(node, "running_var").tag;
}

static kw_value widened(rewriter *r, draft_node *norm, const char *name) {
    const kw_tensor *t = tensor_of(r, node_arg(norm, name));
    return t ? emit_cast(r, norm, node_arg(norm, name), kw_compute_dtype(t->dtype)) : node_arg(norm, name);
}

/* scale = weight / sqrt(variance + eps), and shift = (bias - mean) scale + the norm's own bias. */
affine norm_as_affine(rewriter *r, draft_node *norm, kw_value bias) {
    kw_value weight = widened(r, norm, "weight"), own_bias = widened(r, norm, "bias"),
             mean = widened(r, norm, "running_mean");
    kw_value scale = EMIT(r, norm, "aten::rsqrt",
                          EMIT(r, norm, "aten::add.Scalar", widened(r, norm, "running_var"), node_arg(norm, "eps")));
    if (weight.tag) scale = EMIT(r, norm, "aten::mul.Tensor", scale, weight);
    kw_value centre = bias.tag ? EMIT(r, norm, "aten::sub.Tensor", bias, mean) : EMIT(r, norm, "aten::neg", mean);
    kw_value shift = EMIT(r, norm, "aten::mul.Tensor", centre, scale);
    return (affine){scale, own_bias.tag ? EMIT(r, norm, "aten::add.Tensor", shift, own_bias) : shift};
}

static affine of_batch_norm(rewriter *r, draft_node *node) {
    if (!can_fuse(r->s, r->on, "fused::map", "aten::native_batch_norm")) return (affine){0};
    int64_t sizes[KW_MAX_DIMS] = {-1}, rank = tensor_of(r, node->args[0])->dim - 1;
    for (int64_t d = 1; d < rank; d++) sizes[d] = 1;
    affine vectors = norm_as_affine(r, node, kw_none());
    return (affine){EMIT(r, node, "aten::reshape", vectors.scale, kw_ints_value((kw_ints){sizes, rank})),
                    EMIT(r, node, "aten::reshape", vectors.shift, kw_ints_value((kw_ints){sizes, rank}))};
}

static affine of_group_norm(rewriter *r, draft_node *node) {
    kw_value x = node->args[0], groups = node_arg(node, calls(node, "aten::group_norm") ? "num_groups" : "group");
    if (held_tensor(r->d, x) ||
        !can_fuse(r->s, r->on, "fused::group_scales", "aten::native_group_norm aten::native_batch_norm"))
        return (affine){0};
    if (calls(node, "aten::instance_norm")) groups = EMIT(r, node, "aten::sym_size.int", x, kw_int(1));
    kw_value scale = EMIT(r, node, "fused::group_scales", x, groups, node_arg(node, "weight"), node_arg(node, "bias"),
                          node_arg(node, "eps"));
    return (affine){scale, kw_ref(scale.i + 1)};
}

static bool is_group_norm(const rewriter *r, const draft_node *node) {
    if (calls(node, "aten::instance_norm")) return !node_arg(node, "running_mean").tag && is_pure(node->effects);
    if (!calls(node, "aten::native_group_norm")) return calls(node, "aten::group_norm");
    const kw_tensor *x = tensor_of(r, node->args[0]), *mean = tensor_of(r, kw_ref(node->first_result + 1));
    return !uses_later_results(r->d, node) && x->dim >= 2 && x->sizes[0] == mean->sizes[0] &&
           node_arg(node, "C").tag == KW_TAG_INT && node_arg(node, "C").i == x->sizes[1];
}

void split_norm(rewriter *r, draft_node *node) {
    bool is_fixed = is_fixed_norm(r->d, node);
    if (!(is_fixed || is_group_norm(r, node)) || !is_single_precision(r, node->args[0])) return;
    affine parts = is_fixed ? of_batch_norm(r, node) : of_group_norm(r, node);
    if (!parts.scale.tag) return;
    kw_value y =
        EMIT(r, node, "aten::add.Tensor", EMIT(r, node, "aten::mul.Tensor", node->args[0], parts.scale), parts.shift);
    replace_result(r, node, emit_cast(r, node, y, tensor_of(r, result_of(node))->dtype));
}

/* With fixed statistics, a batch norm only scales and shifts each channel. */
#include "rewriter.h"

bool is_fixed_norm(const draft *d, const draft_node *node) {
    const char *norms = "aten::batch_norm aten::native_batch_norm aten::_native_batch_norm_legit "
                        "aten::_native_batch_norm_legit_no_training";
    if (!calls(node, norms) || uses_later_results(d, node)) return false;
    kw_value training = node_arg(node, "training");
    return training.tag != KW_TAG_REF && !training.i && node_arg(node, "running_mean").tag &&
           node_arg(node, "running_var").tag;
}

/* scale = weight / sqrt(variance + eps), and shift = (bias - mean) scale + the norm's own bias. */
affine norm_as_affine(rewriter *r, draft_node *norm, kw_value bias) {
    kw_value weight = node_arg(norm, "weight"), own_bias = node_arg(norm, "bias"),
             mean = node_arg(norm, "running_mean");
    kw_value scale = EMIT(r, norm, "aten::rsqrt",
                          EMIT(r, norm, "aten::add.Scalar", node_arg(norm, "running_var"), node_arg(norm, "eps")));
    if (weight.tag) scale = EMIT(r, norm, "aten::mul.Tensor", scale, weight);
    kw_value centre = bias.tag ? EMIT(r, norm, "aten::sub.Tensor", bias, mean) : EMIT(r, norm, "aten::neg", mean);
    kw_value shift = EMIT(r, norm, "aten::mul.Tensor", centre, scale);
    return (affine){scale, own_bias.tag ? EMIT(r, norm, "aten::add.Tensor", shift, own_bias) : shift};
}

/* Fits a gradient to the input that it is for. */
#include "node.h"

kw_operand operand_of(const kw_tensor *t) {
    if (!t) return (kw_operand){.dtype = KW_NO_DTYPE};
    return (kw_operand){
        .sizes = kw_sizes(t), .strides = t->strides, .offset = t->offset, .device = t->device, .dtype = t->dtype};
}

static kw_tensor *sum_to_sizes(kw_scope *s, kw_tensor *grad, kw_ints sizes) {
    int64_t dims[KW_MAX_DIMS], n_dims = 0;
    int64_t n_leading = grad->dim - sizes.n;
    bool broadcasts = n_leading >= 0;
    for (int64_t d = 0; broadcasts && d < grad->dim; d++) {
        if (d >= n_leading && sizes.at[d - n_leading] == grad->sizes[d]) continue;
        broadcasts = d < n_leading || sizes.at[d - n_leading] == 1;
        dims[n_dims++] = d;
    }
    if (!KW_CHECK(s, broadcasts, "the gradient %s does not fit an input of sizes %s", kw_tensor_text(s, grad),
                  kw_ints_text(s, sizes))) {
        return grad;
    }
    bool keeps_dims = n_dims > n_leading;
    kw_tensor *sum = kw_sum_dim_intlist_ex(s, grad, (kw_ints){dims, n_dims}, keeps_dims, KW_NO_DTYPE);
    return keeps_dims && n_leading > 0 ? kw_reshape(s, sum, sizes) : sum;
}

kw_tensor *conformed_grad(kw_scope *s, const kw_operand *input) {
    kw_tensor *grad = input->grad;
    if (grad->layout == KW_MKLDNN) grad = kw_to_dense(s, grad); /* Most formulas need operators that it lacks. */
    if (!kw_same_ints(kw_sizes(grad), input->sizes)) grad = sum_to_sizes(s, grad, input->sizes);
    if (grad->dtype == input->dtype && kw_same_device(grad->device, input->device)) return grad;
    if (!kw_can_cast(grad->dtype, input->dtype)) grad = kw_real(s, grad);
    return kw_to_device(s, grad, input->device, input->dtype);
}

kw_tensor *zero_grad_for(kw_scope *s, const kw_operand *input, kw_tensor *grad) {
    return kw_new_zeros_ex(s, grad, input->sizes, input->dtype, KW_NO_LAYOUT, input->device, kw_none());
}

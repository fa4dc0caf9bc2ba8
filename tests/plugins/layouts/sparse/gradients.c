/* Gradients through sparse tensors are those of the dense program, at the stored entries. */
#include "samples.h"

#include <keyway/autograd.h>

TestSuite(gradients, .init = start_runtime, .fini = close_scope);

static kw_tensor *leaf(kw_tensor *t) {
    return kw_set_requires_grad(s, kw_clone(s, t), true);
}

static kw_tensors gradients_of_squares(kw_tensor *y, kw_tensors inputs) {
    kw_tensor *loss = kw_sum(s, kw_square(s, kw_to_dense(s, y)));
    kw_tensors grads = kw_gradients(s, KW_TENSORS(loss), inputs, NULL);
    EXPECT_OK();
    return grads;
}

static kw_tensor *where_stored(kw_tensor *t, kw_tensor *pattern) {
    return kw_mul(s, t, kw_ne_scalar(s, pattern, kw_int(0)));
}

Test(gradients, of_products_keep_to_the_sparse_factors_entries) {
    kw_generator_seed(s, NULL, 1);
    kw_tensor *a = leaf(mostly_zeros(KW_INTS(5, 6)));
    kw_tensor *b = leaf(mostly_zeros(KW_INTS(6, 4)));
    kw_tensor *bias = leaf(mostly_zeros(KW_INTS(4)));
    kw_tensors want = gradients_of_squares(kw_addmm_ex(s, bias, a, b, kw_int(2), kw_int(3)), KW_TENSORS(a, b, bias));
    for (form shape = 0; shape < N_FORMS; shape++) {
        if (shape == HYBRID) continue;
        kw_tensor *sparse = leaf(in_form(kw_detach(s, a), shape));
        kw_tensor *y = kw_sparse_addmm_ex(s, bias, sparse, b, kw_int(2), kw_int(3));
        kw_tensors got = gradients_of_squares(y, KW_TENSORS(sparse, b, bias));
        cr_expect_eq(got.at[0]->layout, sparse->layout);
        EXPECT_TENSOR(kw_to_dense(s, got.at[0]), where_stored(want.at[0], a), 1e-10);
        EXPECT_TENSOR(got.at[1], want.at[1], 1e-10);
        EXPECT_TENSOR(got.at[2], want.at[2], 1e-10);
    }
}

Test(gradients, pass_through_conversions_constructors_and_the_ordinary_products) {
    kw_generator_seed(s, NULL, 2);
    kw_tensor *a = leaf(mostly_zeros(KW_INTS(5, 6)));
    kw_tensor *v = leaf(mostly_zeros(KW_INTS(6)));
    kw_tensors want = gradients_of_squares(kw_mv(s, a, v), KW_TENSORS(a, v));
    for (form shape = 0; shape < N_FORMS; shape++) {
        if (shape == HYBRID) continue;
        kw_tensors got = gradients_of_squares(kw_mv(s, in_form(a, shape), v), KW_TENSORS(a, v));
        EXPECT_TENSOR(where_stored(got.at[0], a), where_stored(want.at[0], a), 1e-10);
        EXPECT_TENSOR(got.at[1], want.at[1], 1e-10);
    }
}

Test(gradients, of_a_sampled_product) {
    kw_generator_seed(s, NULL, 3);
    kw_tensor *pattern = mostly_zeros(KW_INTS(5, 4));
    kw_tensor *a = leaf(mostly_zeros(KW_INTS(5, 9)));
    kw_tensor *b = leaf(mostly_zeros(KW_INTS(9, 4)));
    kw_tensors want = gradients_of_squares(where_stored(kw_addmm(s, pattern, a, b), pattern), KW_TENSORS(a, b));
    kw_tensors got = gradients_of_squares(kw_sparse_sampled_addmm(s, in_form(pattern, CSR), a, b), KW_TENSORS(a, b));
    for (int i = 0; i < 2; i++) EXPECT_TENSOR(got.at[i], want.at[i], 1e-10);
}

Test(gradients, of_a_sparse_embedding_accumulate_and_update_only_the_rows_used) {
    kw_tensor *weight = leaf(kw_ones(s, KW_INTS(4, 2)));
    kw_tensor *ids = TENSOR(KW_INT64, KW_INTS(2, 2), 3, 1, 3, 0);
    for (int pass = 0; pass < 2; pass++) kw_backward(s, kw_sum(s, kw_embedding_ex(s, weight, ids, 0, false, true)));
    kw_tensor *grad = kw_tensor_grad(s, weight);
    EXPECT_OK();
    cr_expect(grad->layout == KW_SPARSE_COO && kw_nnz(s, kw_coalesce(s, grad)) == 2);
    kw_set_grad_enabled(s, false);
    EXPECT_NUMBERS(kw_sub_(s, weight, grad), 1, 1, -1, -1, 1, 1, -3, -3);
}

#include "fixture.h"

#include <keyway/masked.h>
#include <math.h>

TestSuite(masked, .init = start_with_priority, .fini = close_scope);

/* The last row is hidden whole. */
static kw_tensor *sample_data(void) {
    return TENSOR(KW_FLOAT64, KW_INTS(3, 3), 1, 9, -2, 3, NAN, 0.5, NAN, 7, 4);
}

static kw_tensor *sample_mask(void) {
    return TENSOR(KW_BOOL, KW_INTS(3, 3), 1, 1, 1, 1, 0, 1, 0, 0, 0);
}

static kw_tensor *sample(void) {
    kw_tensor *data = sample_data();
    return kw_masked_tensor(s, data, sample_mask());
}

/* Hidden elements show as -1. */
static kw_tensor *shown(kw_tensor *t) {
    return kw_masked_to_tensor(s, t, kw_int(-1));
}

typedef struct reduction {
    const char *op;
    kw_values args; /* After the tensor. */
    kw_floats want;
    kw_floats grad; /* Of the first two rows, with the results weighted 1, 2, 3 and so on. */
} reduction;

static void check_reduction(const reduction *r) {
    kw_tensor *data = kw_set_requires_grad(s, sample_data(), true);
    kw_value args[4] = {kw_tensor_value(kw_masked_tensor(s, data, sample_mask()))};
    for (int i = 0; i < r->args.n; i++) args[i + 1] = r->args.at[i];
    kw_values results =
        kw_invoke(s, kw_find_op(s, kw_format(s, "aten::%s", r->op)), (kw_values){args, r->args.n + 1}, NULL);
    EXPECT_OK();
    kw_tensor *got = shown(results.at[0].tensor);
    const char *why = numbers_differ(got, r->want, 1e-5);
    cr_expect_null(why, "%s: %s", r->op, why);
    if (r->grad.n == 0) return;

    kw_tensor *weights = kw_add_scalar(s, kw_arange(s, kw_int(got->numel)), kw_int(1));
    kw_backward(s, kw_sum(s, kw_mul(s, kw_flatten(s, got), weights)));
    EXPECT_OK();
    why = numbers_differ(kw_narrow(s, kw_tensor_grad(s, data), 0, 0, 2), r->grad, 1e-5);
    cr_expect_null(why, "the gradient of %s: %s", r->op, why);
    EXPECT_NUMBERS(kw_select(s, kw_tensor_grad(s, data), 0, 2), 0, 0, 0);
}

/* The answers are those of torch.masked in PyTorch 2.14. */
Test(masked, reductions_and_their_gradients_agree_with_torch_masked) {
    kw_value columns = kw_ints_value(KW_INTS(0)), rows = kw_ints_value(KW_INTS(1));
    const reduction table[] = {
        {"sum", {0}, NUMBERS(11.5), NUMBERS(1, 1, 1, 1, 0, 1)},
        {"sum.dim_IntList", KW_VALUES(rows), NUMBERS(8, 3.5, -1), NUMBERS(1, 1, 1, 2, 0, 2)},
        {"prod.dim_int", KW_VALUES(kw_int(1)), NUMBERS(-18, 1.5, -1), NUMBERS(-18, -2, 9, 1, 0, 6)},
        {"mean", {0}, NUMBERS(2.3), NUMBERS(0.2, 0.2, 0.2, 0.2, 0, 0.2)},
        {"mean.dim", KW_VALUES(columns), NUMBERS(2, 9, -0.75), NUMBERS(0.5, 2, 1.5, 0.5, 0, 1.5)},
        {"mean.dim", KW_VALUES(rows, kw_bool(true)), NUMBERS(2.66667, 1.75, -1),
         NUMBERS(0.333333, 0.333333, 0.333333, 1, 0, 1)},
        {"amax", KW_VALUES(columns), NUMBERS(3, 9, 0.5), NUMBERS(0, 2, 0, 1, 0, 3)},
        {"amin", KW_VALUES(rows), NUMBERS(-2, 0.5, -1), NUMBERS(0, 0, 1, 0, 0, 2)},
        {"argmax", KW_VALUES(kw_int(1)), NUMBERS(1, 0, -1)},
        {"argmin", KW_VALUES(kw_int(1)), NUMBERS(2, 2, -1)},
        {"logsumexp", KW_VALUES(rows), NUMBERS(9.00035, 3.07889, -1),
         NUMBERS(0.000335345, 0.999648, 1.66958e-05, 1.84828, 0, 0.151716)},
        {"linalg_vector_norm", KW_VALUES(kw_int(2), rows), NUMBERS(9.27362, 3.04138, -1),
         NUMBERS(0.107833, 0.970495, -0.215666, 1.97279, 0, 0.328798)},
        {"linalg_vector_norm", KW_VALUES(kw_float(-INFINITY), rows), NUMBERS(1, 0.5, -1), NUMBERS(1, 0, 0, 0, 0, 2)},
        {"var.dim", KW_VALUES(rows), NUMBERS(32.3333, 3.125, -1), NUMBERS(-1.66667, 6.33333, -4.66667, 5, 0, -5)},
        {"std.dim", KW_VALUES(rows, kw_bool(false)), NUMBERS(4.6428, 1.25, -1),
         NUMBERS(-0.11966, 0.454707, -0.335047, 1, 0, -1)},
        {"softmax.int", KW_VALUES(kw_int(1)),
         NUMBERS(0.000335345, 0.999648, 1.66958e-05, 0.924142, -1, 0.0758582, -1, -1, -1),
         NUMBERS(-0.000335238, 0.000318537, 1.67011e-05, -0.140207, 0, 0.140207)},
        {"log_softmax.int", KW_VALUES(kw_int(0)), NUMBERS(-2.12693, 0, -2.57889, -0.126928, -1, -0.0788897, -1, -1, -1),
         NUMBERS(0.403985, 0, 2.31728, -0.403985, 0, -2.31728)},
        {"cumsum", KW_VALUES(kw_int(1)), NUMBERS(1, 10, 8, 3, -1, 3.5, -1, -1, -1), NUMBERS(6, 5, 3, 10, 0, 6)},
        {"cumprod", KW_VALUES(kw_int(1)), NUMBERS(1, 9, -18, 3, -1, 1.5, -1, -1, -1), NUMBERS(-35, -4, 27, 7, 0, 18)},
    };
    for (int i = 0; i < KW_COUNT(table); i++) check_reduction(&table[i]);
}

Test(masked, data_and_mask_reduce_over_the_same_dimensions) {
    kw_tensor *data = TENSOR(KW_FLOAT32, KW_INTS(1, 2, 2), 1, 9, 3, NAN);
    kw_tensor *x = kw_masked_tensor(s, data, TENSOR(KW_BOOL, KW_INTS(1, 2, 2), 1, 0, 1, 0));
    EXPECT_NUMBERS(shown(kw_amax_ex(s, x, KW_INTS(1, 2), false)), 3);
    EXPECT_NUMBERS(shown(kw_amax_ex(s, x, KW_INTS(-2, -1), false)), 3);
}

Test(masked, hidden_integers_are_neither_extremes_nor_divisors) {
    static const kw_dtype dtypes[] = {KW_UINT8, KW_INT8, KW_INT16, KW_INT32, KW_INT64};
    for (int i = 0; i < KW_COUNT(dtypes); i++) {
        kw_tensor *data = TENSOR(dtypes[i], KW_INTS(3), 0, 5, 100);
        kw_tensor *x = kw_masked_tensor(s, data, TENSOR(KW_BOOL, KW_INTS(3), 0, 1, 0));
        EXPECT_NUMBERS(shown(kw_max(s, x)), 5);
        EXPECT_NUMBERS(shown(kw_min(s, x)), 5);
        EXPECT_NUMBERS(kw_masked_to_tensor(s, kw_remainder(s, x, x), kw_int(9)), 9, 0, 9);
    }
}

Test(masked, pointwise_operators_keep_the_mask) {
    kw_tensor *x = sample();
    EXPECT_NUMBERS(shown(kw_mul(s, x, sample())), 1, 81, 4, 9, -1, 0.25, -1, -1, -1);
    EXPECT_NUMBERS(shown(kw_add(s, VECTOR(10, 20, 30), x)), 11, 29, 28, 13, -1, 30.5, -1, -1, -1);
    EXPECT_NUMBERS(shown(kw_to(s, kw_select(s, x, 0, 1), KW_INT32)), 3, -1, 0);
    kw_tensor *first_row = TENSOR(KW_BOOL, KW_INTS(3, 1), 1, 0, 0);
    EXPECT_NUMBERS(shown(kw_where(s, first_row, VECTOR(7), x)), 7, 7, 7, 3, -1, 0.5, -1, -1, -1);
    cr_expect_eq(kw_abs_(s, x), x);
    EXPECT_NUMBERS(shown(x), 1, 9, 2, 3, -1, 0.5, -1, -1, -1);
}

Test(masked, views_move_the_mask_and_share_the_data) {
    kw_tensor *x = sample(), *like = kw_neg(s, x);
    EXPECT_NUMBERS(shown(kw_reshape(s, kw_t(s, x), KW_INTS(9))), 1, 3, -1, 9, -1, -1, -2, 0.5, -1);
    kw_tensor *row = kw_unbind(s, x).at[1];
    EXPECT_NUMBERS(shown(kw_cat(s, KW_TENSORS(row, TENSOR(KW_FLOAT64, KW_INTS(1), 8)))), 3, -1, 0.5, 8);
    kw_neg_(s, row);
    EXPECT_NUMBERS(shown(kw_t_(s, x)), 1, -3, -1, 9, -1, -1, -2, -0.5, -1);
    EXPECT_NUMBERS(kw_masked_get_mask(s, like), 1, 1, 1, 1, 0, 1, 0, 0, 0);
}

Test(masked, a_masked_leaf_gets_a_masked_gradient_and_others_no_nan) {
    kw_tensor *x = kw_set_requires_grad(s, sample(), true);
    kw_tensor *scale = kw_set_requires_grad(s, TENSOR(KW_FLOAT64, KW_INTS(1), 1), true);
    kw_backward(s, kw_sum(s, kw_mul(s, kw_mul(s, x, x), scale)));
    EXPECT_OK();
    EXPECT_NUMBERS(shown(kw_tensor_grad(s, x)), 2, 18, -4, 6, -1, 1, -1, -1, -1);
    EXPECT_NUMBERS(kw_tensor_grad(s, scale), 95.25);
    kw_backward(s, kw_sum(s, x));
    EXPECT_NUMBERS(shown(kw_tensor_grad(s, x)), 3, 19, -3, 7, -1, 2, -1, -1, -1);
}

Test(masked, what_has_no_meaning_is_refused) {
    kw_tensor *x = sample();
    kw_add(s, x, kw_t(s, x));
    EXPECT_ERROR(KW_INVALID, "masks of its tensors must match");
    kw_mm(s, x, x);
    EXPECT_ERROR(KW_UNSUPPORTED, "aten::mm", "kw_masked_to_tensor");
    kw_add_(s, sample_data(), x);
    EXPECT_ERROR(KW_INVALID, "cannot write masked values to the plain float64[3, 3]");
    kw_item(s, kw_sum(s, kw_select(s, x, 0, 2)));
    EXPECT_ERROR(KW_INVALID, "hidden by its mask");
    kw_masked_tensor(s, VECTOR(1, 2), sample_mask());
    EXPECT_ERROR(KW_INVALID, "the mask of float32[2] must be bools of that shape, not bool[3, 3]");
    kw_neg_(s, kw_set_requires_grad(s, x, true));
    EXPECT_ERROR(KW_UNSUPPORTED, "cannot be differentiated");
}

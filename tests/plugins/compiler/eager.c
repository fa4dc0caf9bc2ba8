/* Eager calls on large tensors run as plans. Each must give what it gives for a few rows at a time. */
#include "fixture.h"

#include <keyway/autograd.h>
#include <keyway/private/fusing.h>
#include <math.h>

TestSuite(eager, .init = start_runtime, .fini = close_scope);

enum { N_ROWS = 64, N_COLUMNS = 2050, ROWS_A_PIECE = 16 };

/* Each row of the result depends only on that row of the tensors. `rest` follows them. */
static const struct call {
    const char *op;
    int n_tensors;
    int64_t n_rest, rest[2];
} calls[] = {{"mse_loss", 2, 1, {0}},
             {"huber_loss", 2, 1, {0}},
             {"soft_margin_loss", 2, 1, {0}},
             {"kl_div", 2, 1, {0}},
             {"logaddexp2", 2},
             {"special_xlog1py", 2},
             {"_prelu_kernel", 2},
             {"glu", 1, 1, {1}},
             {"sinc", 1},
             {"special_entr", 1},
             {"softshrink", 1},
             {"hardswish", 1},
             {"mish", 1},
             {"softplus", 1},
             {"logit", 1},
             {"acos", 1},
             {"tan", 1},
             {"rsqrt", 1},
             {"atan2", 2},
             {"hypot", 2},
             {"div.Tensor", 2},
             {"pow.Tensor_Tensor", 2},
             {"xlogy.Tensor", 2},
             {"maximum", 2},
             {"cumsum", 1, 1, {1}},
             {"log_softmax.int", 1, 1, {1}}};

/* The result, and the gradient of each tensor. */
static kw_tuple differentiate(const struct call *row, kw_tensors given, int64_t first, int64_t n) {
    kw_value args[4];
    kw_tensor *points[2];
    for (int i = 0; i < row->n_tensors; i++) {
        points[i] = kw_detach(s, kw_narrow(s, given.at[i], 0, first, n));
        kw_set_requires_grad(s, points[i], true);
        args[i] = kw_tensor_value(points[i]);
    }
    for (int i = 0; i < row->n_rest; i++) args[row->n_tensors + i] = kw_int(row->rest[i]);
    const kw_op *op = kw_find_op(s, kw_format(s, "aten::%s", row->op));
    kw_values results = kw_invoke(s, op, (kw_values){args, row->n_tensors + row->n_rest}, NULL);
    cr_assert(kw_ok(s), "%s: %s", row->op, kw_error_message(s));
    kw_tensor *y = results.at[0].tensor,
              *weights = kw_narrow(s, kw_narrow(s, given.at[2], 0, first, n), 1, 0, y->sizes[1]);
    kw_tensors grads =
        kw_gradients(s, KW_TENSORS(kw_sum(s, kw_mul(s, y, weights))), (kw_tensors){points, row->n_tensors}, NULL);
    cr_assert(kw_ok(s), "%s: %s", row->op, kw_error_message(s));
    return (kw_tuple){{y, grads.at[0], grads.at[row->n_tensors - 1]}};
}

static void expect_same_in_pieces(kw_dtype dtype, double tolerance) {
    cr_assert(repays_fusing((int64_t)N_ROWS * N_COLUMNS) && !repays_fusing((int64_t)ROWS_A_PIECE * N_COLUMNS));
    for (const struct call *row = calls; row < calls + KW_COUNT(calls); row++) {
        kw_tensor *tensors[3];
        for (int i = 0; i < 3; i++) {
            tensors[i] = draw_tensor(s, KW_INTS(N_ROWS, N_COLUMNS));
            static const float rare[] = {0, 1, -1, NAN, INFINITY};
            for (int k = 0; k < 25 && i < 2; k++) ((float *)kw_data(tensors[i]))[k] = rare[i ? k / 5 : k % 5];
            tensors[i] = kw_to(s, tensors[i], dtype);
        }
        kw_tuple whole = differentiate(row, (kw_tensors){tensors, 3}, 0, N_ROWS);
        for (int64_t first = 0; first < N_ROWS; first += ROWS_A_PIECE) {
            kw_tuple piece = differentiate(row, (kw_tensors){tensors, 3}, first, ROWS_A_PIECE);
            for (int i = 0; i < 3; i++) {
                const char *why =
                    tensors_differ(kw_narrow(s, whole.at[i], 0, first, ROWS_A_PIECE), piece.at[i], tolerance);
                cr_expect_null(why, "%s, tensor %d: %s", row->op, i, why);
            }
        }
        kw_scope_reset(s);
    }
}

Test(eager, plans_match_single_calls_in_float32) {
    expect_same_in_pieces(KW_FLOAT32, 1e-6);
}

Test(eager, plans_match_single_calls_in_other_dtypes) {
    expect_same_in_pieces(KW_FLOAT64, 0);
    expect_same_in_pieces(KW_BFLOAT16, 0);
}

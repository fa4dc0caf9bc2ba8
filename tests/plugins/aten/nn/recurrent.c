#include "samples.h"

TestSuite(recurrent, .init = start_runtime, .fini = close_scope);

#define COLUMN(...) kw_unsqueeze(s, VECTOR(__VA_ARGS__), 1)

static double logistic(double x) {
    return 1 / (1 + exp(-x));
}

Test(recurrent, the_gates_are_in_pytorchs_order) {
    kw_tensor *x = COLUMN(1), *h = COLUMN(0.5);
    kw_tuple next = kw_lstm_cell(s, x, KW_TENSORS(h, COLUMN(3)), COLUMN(0.1, 0.2, 0.3, 0.4), COLUMN(2, 2, 2, 2));
    double memory = logistic(1.2) * 3 + logistic(1.1) * tanh(1.3);
    EXPECT_NEAR(next.at[0], 1e-6, logistic(1.4) * tanh(memory));
    EXPECT_NEAR(next.at[1], 1e-6, memory);
    double fresh = tanh(0.3 + logistic(1.1)), update = logistic(1.2);
    EXPECT_NEAR(kw_gru_cell(s, x, h, COLUMN(0.1, 0.2, 0.3), COLUMN(2, 2, 2)), 1e-6,
                (1 - update) * fresh + update * 0.5);
    EXPECT_NEAR(kw_rnn_tanh_cell(s, x, h, COLUMN(0.1), COLUMN(2)), 1e-6, tanh(1.1));
}

/* With weights of 1, a layer adds up its inputs. The second one takes the forward sum plus ten times the backward. */
Test(recurrent, a_layer_reads_both_directions_of_the_one_below) {
    kw_tensor *x = TENSOR(KW_FLOAT32, KW_INTS(1, 2, 1), 1, 2), *first = kw_zeros(s, KW_INTS(4, 1, 1));
    kw_tensor *one = COLUMN(1), *mix = TENSOR(KW_FLOAT32, KW_INTS(1, 2), 1, 10);
    kw_tensors params = KW_TENSORS(one, one, one, one, mix, one, mix, one);
    kw_tuple y = kw_rnn_relu_input(s, x, first, params, false, 2, 0, false, true, true);
    EXPECT_NUMBERS(y.at[0], 31, 54, 54, 23);
    EXPECT_NUMBERS(y.at[1], 3, 3, 54, 54);
    kw_rnn_relu_input(s, x, first, params, true, 2, 0, false, true, true);
    EXPECT_ERROR(KW_INVALID, "16 tensors, not 8");
    kw_rnn_relu_input(s, x, first, params, false, 2, 0, false, true, false);
    EXPECT_ERROR(KW_INVALID, "[1, 1]", "[2, 1]");
}

Test(recurrent, a_projection_narrows_the_hidden_state_but_not_the_memory) {
    kw_tensor *x = SAMPLE(1, 2, 5), *h = SAMPLE(1, 2, 1), *memory = SAMPLE(1, 2, 3);
    kw_tensor *projection = SAMPLE(1, 3), *w = SAMPLE(12, 5), *u = SAMPLE(12, 1);
    kw_tuple y =
        kw_lstm_input(s, x, KW_TENSORS(h, memory), KW_TENSORS(w, u, projection), false, 1, 0, false, false, false);
    kw_tensors first = KW_TENSORS(kw_select(s, h, 0, 0), kw_select(s, memory, 0, 0));
    kw_tuple step = kw_lstm_cell(s, kw_select(s, x, 0, 0), first, w, u);
    EXPECT_TENSOR(kw_select(s, y.at[1], 0, 0), kw_linear(s, step.at[0], projection), 1e-12);
    EXPECT_TENSOR(kw_select(s, y.at[2], 0, 0), step.at[1], 1e-12);
}

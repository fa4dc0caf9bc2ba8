/* Calls whose aliases, writes or randomness only their tags tell. */
#include "fixture.h"

#include <keyway/private/services.h>
#include <keyway/shapes.h>
#include <string.h>

TestSuite(effects, .init = start_runtime, .fini = close_scope);

static kw_value hide_alias(kw_graph *graph, kw_value t, kw_value x, int way) {
    switch (way) {
    case 0: return add_call(graph, "aten::type_as", KW_VALUES(t, x));
    case 1: return add_call(graph, "aten::to_dense", KW_VALUES(t));
    case 2: return add_call(graph, "aten::_unsafe_view", KW_VALUES(t, kw_ints_value(KW_INTS(2))));
    case 3: return add_call(graph, "aten::dropout", KW_VALUES(t, kw_float(0.5), kw_bool(false)));
    default: return add_call(graph, "aten::einsum", KW_VALUES(kw_string_value("i->i"), kw_list_value(KW_VALUES(t))));
    }
}

/* (t, x) -> (alias of t += x) * 1 */
static kw_graph *accumulation(int way) {
    kw_graph *graph = kw_graph_new(s);
    kw_value t = add_input(graph), x = add_input(graph);
    kw_value sum = add_call(graph, "aten::add_.Tensor", KW_VALUES(hide_alias(graph, t, x, way), x));
    kw_graph_finish(s, graph, KW_VALUES(add_call(graph, "aten::mul.Scalar", KW_VALUES(sum, kw_int(1)))));
    return graph;
}

Test(effects, a_constant_that_is_written_through_a_hidden_alias_is_made_anew) {
    for (int way = 0; way < 5; way++) {
        for (int enables_grad = 0; enables_grad < 2; enables_grad++) {
            kw_graph *graph = kw_graph_new(s);
            kw_value x = add_input(graph), zeros = add_call(graph, "aten::zeros", KW_VALUES(kw_ints_value(KW_INTS(2))));
            kw_values region = KW_VALUES(kw_bool(enables_grad), kw_object_value(accumulation(way)),
                                         kw_list_value(KW_VALUES(zeros, x)));
            kw_graph_finish(s, graph, KW_VALUES(add_call(graph, "higher_order::wrap_with_set_grad_enabled", region)));
            kw_program *program = kw_compile(s, graph, 0);
            for (int run = 0; run < 4; run++) EXPECT_NUMBERS(run_program(program, VECTOR(1, 2)), 1, 2);
        }
    }
}

Test(effects, a_weight_that_is_written_through_a_hidden_alias_is_no_constant) {
    for (int way = 0; way < 5; way++) {
        kw_program *program = kw_compile(s, accumulation(way), 1);
        kw_values inputs = KW_VALUES(kw_tensor_value(VECTOR(0, 0)), kw_tensor_value(VECTOR(1, 2)));
        for (int run = 1; run < 4; run++) EXPECT_NUMBERS(kw_program_run(s, program, inputs).at[0].tensor, run, 2 * run);
    }
}

Test(effects, the_dropout_of_a_recurrent_network_is_not_folded) {
    kw_value w = kw_tensor_value(kw_eye(s, 16));
    kw_graph *graph = kw_graph_new(s);
    kw_value x = add_input(graph);
    kw_values args = KW_VALUES(kw_tensor_value(kw_ones(s, KW_INTS(4, 1, 16))),
                               kw_tensor_value(kw_zeros(s, KW_INTS(2, 1, 16))), kw_list_value(KW_VALUES(w, w, w, w)),
                               kw_bool(false), kw_int(2), kw_float(0.5), kw_bool(true), kw_bool(false), kw_bool(false));
    kw_value states = kw_ref(kw_graph_add_node(s, graph, kw_find_op(s, "aten::rnn_relu.input"), args, NULL, 2));
    kw_graph_finish(s, graph, KW_VALUES(add_call(graph, "aten::add.Tensor", KW_VALUES(states, x))));
    kw_program *program = kw_compile(s, graph, 0);
    kw_tensor *first = run_program(program, VECTOR(0));
    cr_expect_not_null(tensors_differ(run_program(program, VECTOR(0)), first, 0));
    EXPECT_OK();
}

/* A split by sizes that add up, as a mixture of experts does it. Each pair is run once unplanned, and then planned. */
Test(effects, numbers_that_seldom_repeat_give_the_same_before_and_after_planning) {
    enum { N = 12 };
    kw_graph *graph = kw_graph_new(s);
    kw_value x = add_input(graph), sizes[] = {add_input(graph), add_input(graph)};
    int64_t first = kw_graph_add_node(s, graph, kw_find_op(s, "aten::split_with_sizes"),
                                      KW_VALUES(x, kw_list_value((kw_values){sizes, 2})), NULL, 2);
    kw_value parts[] = {add_call(graph, "aten::neg", KW_VALUES(kw_ref(first + 1))), kw_ref(first)};
    kw_value joined = add_call(graph, "aten::cat", KW_VALUES(kw_list_value((kw_values){parts, 2})));
    kw_graph_finish(s, graph, KW_VALUES(joined));
    kw_program *program = kw_compile(s, graph, 0);
    kw_tensor *numbers = draw_tensor(s, KW_INTS(N));
    for (int64_t run = 0; run < 2L * N; run++) {
        int64_t n = run % N;
        kw_values got = kw_program_run(s, program, KW_VALUES(kw_tensor_value(numbers), kw_int(n), kw_int(N - n)));
        kw_tensor *tail = kw_neg(s, kw_narrow(s, numbers, 0, n, N - n));
        EXPECT_OK();
        EXPECT_TENSOR(got.at->tensor, kw_cat(s, KW_TENSORS(tail, kw_narrow(s, numbers, 0, 0, n))), 0);
        const kw_compiler_service *compiler = kw_service(s, "compiler", sizeof *compiler, "compiler");
        bool is_planned = strstr(compiler->plan_text(s, program), "steps") != NULL;
        cr_expect_eq(is_planned, run < 4 || run >= N, "run %" PRId64, run);
    }
}

/* x + linear(x) has the layout of x, though the fused product's is contiguous. */
Test(effects, a_graph_that_takes_a_number_keeps_the_strides_of_its_results) {
    kw_graph *graph = kw_graph_new(s);
    kw_value x = add_input(graph), n = add_input(graph), weight = kw_tensor_value(draw_tensor(s, KW_INTS(9, 9)));
    kw_value product = add_call(graph, "aten::linear", KW_VALUES(x, weight));
    kw_value sum = add_call(graph, "aten::add.Tensor", KW_VALUES(x, product));
    kw_value part = add_call(graph, "aten::narrow", KW_VALUES(x, kw_int(0), kw_int(0), n));
    kw_graph_finish(s, graph, KW_VALUES(sum, add_call(graph, "aten::neg", KW_VALUES(part))));
    kw_program *program = kw_compile(s, graph, 0);
    kw_tensor *square = draw_tensor(s, KW_INTS(9, 9));
    for (int64_t run = 1; run < 9; run++) {
        kw_tensor *given = run % 3 ? square : kw_t(s, square),
                  *want = kw_add(s, given, kw_linear(s, given, weight.tensor));
        kw_values got = kw_program_run(s, program, KW_VALUES(kw_tensor_value(given), kw_int(run)));
        EXPECT_OK();
        EXPECT_TENSOR(got.at->tensor, want, 1e-5);
        cr_expect(kw_same_ints(kw_strides(got.at->tensor), kw_strides(want)), "run %" PRId64, run);
    }
}

#include "../core/fixture.h"

#include <string.h>

static int most_live;

/* A fresh tensor as long as the sum of the sizes. */
static void make_tensor(kw_call *c) {
    int64_t n = 0;
    for (int64_t i = 0; i < kw_arg_ints(c, 1).n; i++) n += kw_arg_ints(c, 1).at[i];
    kw_return(c, kw_tensor_new(kw_call_scope(c), kw_call_device(c), KW_FLOAT32, KW_INTS(n), NULL));
    most_live = live_allocations > most_live ? live_allocations : most_live;
}

static void twice_and_length(kw_call *c) {
    kw_tensor *x = kw_arg_tensor(c, 0);
    kw_return_value(c, kw_tensors_value(KW_TENSORS(x, x)));
    kw_return_value(c, kw_int(x->numel));
}

static const kw_op *make, *spread;
static kw_graph *graph;
static int64_t input;

static void start(void) {
    start_fixture();
    kw_define(s, "test::make(Tensor like, int[] sizes) -> Tensor", NULL);
    kw_define(s, "test::spread(Tensor x) -> (Tensor[], int)", NULL);
    kw_register_kernel(s, "test::make", key("Dense"), make_tensor);
    kw_register_kernel(s, "test::spread", key("Dense"), twice_and_length);
    make = kw_find_op(s, "test::make");
    spread = kw_find_op(s, "test::spread");
    graph = kw_graph_new(s);
    input = kw_graph_add_input(s, graph);
}

TestSuite(graph, .init = start, .fini = close_scope);

static kw_values run(void) {
    return kw_graph_run(s, graph, KW_VALUES(kw_tensor_value(on_device("duo"))));
}

Test(graph, lists_spread_and_numbers_flow_into_arguments) {
    int64_t parts = kw_graph_add_node(s, graph, spread, KW_VALUES(kw_ref(input)), NULL, 3);
    kw_value sizes = kw_list_value(KW_VALUES(kw_int(10), kw_ref(parts + 2)));
    int64_t made = kw_graph_add_node(s, graph, make, KW_VALUES(kw_ref(parts + 1), sizes), NULL, 1);
    kw_graph_finish(s, graph, KW_VALUES(kw_ref(made), kw_ref(parts + 2), kw_none(), kw_ref(input)));
    cr_expect_str_eq(kw_value_text(s, kw_list_value(run())), "[float32[12], 2, None, float32[2]]");
    cr_expect(kw_graph_node_count(graph) == 2 && kw_graph_value_count(graph) == 5);
}

Test(graph, values_go_after_their_last_use_and_layers_see_every_node) {
    int64_t last = input;
    for (int i = 0; i < 20; i++) {
        last = kw_graph_add_node(s, graph, make, KW_VALUES(kw_ref(last), kw_ints_value(KW_INTS(1))), NULL, 1);
    }
    kw_graph_finish(s, graph, KW_VALUES(kw_ref(last)));
    kw_include(s, key("Upper"), true);
    run();
    cr_expect(most_live == 3 && live_allocations == 2);
    cr_expect_eq(strlen(visits), 20 * strlen("Upper "));
}

Test(graph, a_failure_names_the_node_and_leaks_nothing) {
    int64_t made = kw_graph_add_node(s, graph, make, KW_VALUES(kw_ref(input), kw_ints_value(KW_INTS(1))), NULL, 1);
    int64_t bad = kw_graph_add_node(s, graph, spread, KW_VALUES(kw_ref(made)), NULL, 2);
    kw_graph_label(s, graph, bad, "halves", kw_none());
    kw_graph_finish(s, graph, KW_VALUES(kw_ref(made)));
    cr_expect_eq(run().n, 0);
    EXPECT_ERROR(KW_INVALID, "at the node \"halves\"", "gave 3 results, but the graph expects 2");
    cr_expect_eq(live_allocations, 1);
}

Test(graph, misuse_is_refused) {
    kw_graph_add_node(s, graph, spread, KW_VALUES(kw_ref(7)), NULL, 3);
    EXPECT_ERROR(KW_INVALID, "no value 7");
    run();
    EXPECT_ERROR(KW_INVALID, "not finished");
    kw_graph_finish(s, graph, KW_VALUES(kw_ref(input)));
    kw_graph_add_input(s, graph);
    EXPECT_ERROR(KW_INVALID, "is finished");
    kw_graph_run(s, graph, (kw_values){NULL, 0});
    EXPECT_ERROR(KW_INVALID, "takes 1 inputs, not 0");
}

#include "procedures.h"

#include <keyway/formats.h>
#include <keyway/two.h>

TestSuite(graphs, .init = start_runtime, .fini = close_scope);

#define DIGITS SOURCE_DIR "/tools/examples/digits"
#define KEYWAY BUILD_DIR "/tools/keyway"

static kw_tensor *matrix(void) {
    return TENSOR(KW_FLOAT32, KW_INTS(2, 2), 1, 2, 3, 4);
}

PROCEDURE(layer) {
    kw_tensor *y = kw_linear(s, x[0], x[1]);
    return GIVE(kw_add_(s, y, kw_tensor_from(s, (float[]){10, -100}, KW_FLOAT32, KW_INTS(2))));
}

Test(graphs, the_tracer_key_keeps_composites_whole_and_make_fx_does_not) {
    kw_tensor *a = matrix();
    kw_graph *above = kw_jit_trace(s, layer, KW_TENSORS(a, a), NULL);
    kw_graph *below = kw_make_fx(s, layer, KW_TENSORS(a, a), NULL);
    cr_expect_str_eq(operators(above, true), "linear add_.Tensor");
    cr_expect_str_eq(operators(below, true), "t mm add_.Tensor");
    kw_tensors others = KW_TENSORS(kw_eye(s, 2), a);
    EXPECT_NUMBERS(only(kw_call_graph(s, others, above)), 11, -97, 12, -96);
    EXPECT_NUMBERS(only(kw_call_graph(s, others, below)), 11, -97, 12, -96);
}

PROCEDURE(flip_in_place) {
    return GIVE(kw_neg_(s, x[0]));
}

Test(graphs, fake_tracing_decomposes_as_asked_and_writes_nothing) {
    kw_tensor *x = VECTOR(1);
    kw_trace_options options = {
        .fake = true, .device = kw_parse_device(s, "cuda"), .decompose = KW_NAMES("aten::neg_")};
    kw_graph *graph = kw_make_fx(s, flip_in_place, KW_TENSORS(x), &options);
    cr_expect_str_eq(operators(graph, true), "neg copy_");
    EXPECT_TEXT(kw_graph_text(s, graph), "neg_1: float32[1] on cuda:0 = aten::neg(input_0)");
    EXPECT_NUMBERS(x, 1);
    kw_make_fx(s, flip_in_place, KW_TENSORS(x), &(kw_trace_options){.decompose = KW_NAMES("aten::nag")});
    EXPECT_ERROR(KW_UNSUPPORTED, "aten::nag");
}

PROCEDURE(reads_data) {
    return GIVE(kw_mul_scalar(s, x[0], kw_item(s, x[0])));
}

Test(graphs, a_number_read_from_data_is_refused) {
    cr_expect_null(kw_jit_trace(s, reads_data, KW_TENSORS(VECTOR(2)), NULL));
    EXPECT_ERROR(KW_UNSUPPORTED, "reads a number");
    cr_expect_null(kw_make_fx(s, reads_data, KW_TENSORS(VECTOR(2)), NULL));
    EXPECT_ERROR(KW_UNSUPPORTED, "reads a number");
}

static kw_values branch_on_input(kw_scope *s, kw_tensors x, void *branch) {
    kw_value input = kw_tensor_value(x.at[0]), graph = kw_object_value(branch);
    kw_values args = KW_VALUES(input, graph, graph, kw_list_value(KW_VALUES(input)));
    kw_values results = kw_invoke(s, kw_find_op(s, "higher_order::cond"), args, NULL);
    return results.n > 0 ? (kw_values){results.at[0].list, results.at[0].n} : results;
}

Test(graphs, a_branch_on_fake_data_is_never_guessed) {
    kw_procedure f = {branch_on_input, kw_make_fx(s, flip_in_place, KW_TENSORS(VECTOR(1)), NULL)};
    kw_trace_options options = {.fake = true};
    cr_expect_str_eq(operators(kw_jit_trace(s, f, KW_TENSORS(VECTOR(1)), &options), true), "cond");
    cr_expect_str_eq(operators(kw_make_fx(s, f, KW_TENSORS(VECTOR(1)), &options), true), "cond");
    kw_tensor *learned = VECTOR(1);
    kw_set_requires_grad(s, learned, true);
    kw_aot_new(s, f, KW_TENSORS(learned), NULL);
    EXPECT_ERROR(KW_UNSUPPORTED, "reads a number");
}

PROCEDURE(gives_a_subclass) {
    return GIVE(kw_neg(s, kw_two_tensor(s, x[0], x[1])));
}

Test(graphs, a_subclass_made_inside_is_never_a_constant) {
    kw_make_fx(s, gives_a_subclass, KW_TENSORS(VECTOR(1), VECTOR(2)), NULL);
    EXPECT_ERROR(KW_UNSUPPORTED, "made of traced tensors");
}

Test(graphs, graphviz_names_are_escaped) {
    kw_trace_options options = {.input_names = KW_NAMES("a\"b\\&")};
    kw_graph *graph = kw_make_fx(s, flip_in_place, KW_TENSORS(VECTOR(1)), &options);
    EXPECT_TEXT(kw_graph_dot(s, graph, "\""), "digraph \"\\\"\" {", "a\\\"b\\\\&amp;", "input0 -> call0",
                "call0 -> outputs");
}

Test(graphs, a_saved_graph_loads_again_and_survives_a_failed_save) {
    const char *path = scratch_path("layer.pt2");
    kw_trace_options options = {.input_names = KW_NAMES("same.name", "same name")};
    kw_graph *graph = kw_make_fx(s, layer, KW_TENSORS(matrix(), matrix()), &options);
    kw_graph_save(s, path, graph, &(kw_graph_state){.parameters = KW_DICT({"net.x", kw_eye(s, 2)})});
    kw_graph_save(s, path, graph, &(kw_graph_state){.buffers = KW_DICT({"a", matrix()}, {"a", matrix()})});
    EXPECT_ERROR(KW_INVALID, "layer.pt2", "two tensors", "\"a\"");
    kw_dict outputs = kw_model_run(s, kw_model_load(s, path, KW_NO_DEVICE), KW_DICT({NULL, matrix()}));
    EXPECT_NUMBERS(kw_dict_get(s, outputs, "output_0"), 11, -97, 12, -96);
    kw_graph_save(s, scratch_path("absent/layer.pt2"), graph, NULL);
    EXPECT_ERROR(KW_IO_ERROR, "absent/layer.pt2");
}

Test(graphs, the_command_prints_and_saves) {
    shell_result run = shell(KEYWAY " trace " DIGITS "/model.pt2 --backward --device cuda");
    cr_expect_eq(run.status, 0);
    EXPECT_TEXT(run.output, "input hidden.weight: float32[32, 64] on cuda:0", "# backward", "aten::threshold_backward");
    EXPECT_TEXT(shell(KEYWAY " trace " DIGITS "/model.pt2 --dot").output, "digraph \"forward\"");

    const char *path = scratch_path("traced.pt2");
    cr_assert_eq(shell(KEYWAY " trace " DIGITS "/model.pt2 --functional --output %s", path).status, 0);
    const kw_model *traced = kw_model_load(s, path, KW_NO_DEVICE);
    EXPECT_OK();
    kw_dict images = KW_DICT(
        {"images", kw_full_ex(s, traced->inputs[0].sizes, kw_int(3), KW_UINT8, KW_NO_LAYOUT, KW_NO_DEVICE, kw_none())});
    kw_dict want = kw_model_run(s, kw_model_load(s, DIGITS "/model.pt2", KW_NO_DEVICE), images);
    kw_dict got = kw_model_run(s, traced, images);
    EXPECT_TENSOR(kw_dict_get(s, got, "output_0"), kw_dict_get(s, want, "output_0"), 1e-5);
}

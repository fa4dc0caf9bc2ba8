/* Quantizing a graph, through the library and through the command. */
#include "fixture.h"

#include <keyway/quantize.h>
#include <keyway/random.h>
#include <keyway/tracing.h>

TestSuite(flow, .init = start_runtime, .fini = close_scope);

#define DIGITS SOURCE_DIR "/tools/examples/digits/"

static kw_value normalized_convolution(kw_graph *graph, kw_value x) {
    kw_value weight = kw_tensor_value(kw_randn(s, KW_INTS(4, 4, 3, 3)));
    kw_value mean = kw_tensor_value(kw_randn(s, KW_INTS(4))), variance = kw_tensor_value(VECTOR(30, 20, 40, 50));
    x = add_call(graph, "aten::conv2d", KW_VALUES(x, weight, mean, kw_int(1), kw_int(1)));
    return add_call(
        graph, "aten::batch_norm",
        KW_VALUES(x, mean, mean, mean, variance, kw_bool(false), kw_float(0.1), kw_float(1e-5), kw_bool(false)));
}

static kw_graph *residual_blocks(void) {
    kw_graph *graph = kw_graph_new(s);
    kw_value x = kw_ref(kw_graph_add_input(s, graph));
    for (int block = 0; block < 2; block++) {
        kw_value sum = add_call(graph, "aten::add_.Tensor", KW_VALUES(normalized_convolution(graph, x), x));
        x = add_call(graph, "aten::relu", KW_VALUES(sum));
    }
    kw_graph_finish(s, graph, KW_VALUES(x));
    return graph;
}

static double relative_error(const kw_graph *graph, kw_values inputs, kw_tensor *want) {
    kw_values got = kw_graph_run(s, graph, inputs);
    EXPECT_OK();
    double difference = kw_item(s, kw_linalg_vector_norm(s, kw_sub(s, got.at[0].tensor, want))).f;
    return difference / kw_item(s, kw_linalg_vector_norm(s, want)).f;
}

Test(flow, a_residual_block_fuses_to_one_call) {
    kw_generator_seed(s, NULL, 4);
    kw_model model = {.device = kw_host_device(), .graph = residual_blocks()};
    kw_values inputs = KW_VALUES(kw_tensor_value(kw_randn(s, KW_INTS(2, 4, 9, 9))));
    kw_graph *prepared = kw_quantize_prepare(s, &model, inputs, KW_INT8_CONVOLUTIONS);
    kw_quantize_convert(s, prepared);
    EXPECT_ERROR(KW_INVALID, "seen nothing");
    kw_graph_run(s, prepared, inputs);
    kw_graph *paired = kw_quantize_convert(s, prepared);
    kw_graph *fused = kw_quantize_fuse(s, paired);
    EXPECT_OK();
    cr_assert_eq(kw_graph_node_count(fused), 3, "%s", kw_graph_text(s, fused));
    cr_expect_str_eq(kw_op_name(kw_graph_node(fused, 2)->op), "int8::conv2d");
    cr_expect_lt(relative_error(fused, inputs, kw_graph_run(s, paired, inputs).at[0].tensor), 1e-3);
    cr_expect_lt(relative_error(fused, inputs, kw_graph_run(s, model.graph, inputs).at[0].tensor), 0.02);
}

Test(flow, a_norm_across_the_rows_of_an_unbatched_image_is_not_folded) {
    kw_graph *graph = kw_graph_new(s);
    kw_value y = normalized_convolution(graph, kw_ref(kw_graph_add_input(s, graph)));
    kw_graph_finish(s, graph, KW_VALUES(y));
    kw_values inputs = KW_VALUES(kw_tensor_value(kw_randn(s, KW_INTS(4, 4, 4))));
    kw_model model = {.device = kw_host_device(), .graph = graph};
    kw_graph *prepared = kw_quantize_prepare(s, &model, inputs, KW_FLOAT_ACTIVATIONS);
    cr_expect_lt(relative_error(prepared, inputs, kw_graph_run(s, graph, inputs).at[0].tensor), 0.02);
}

Test(flow, a_model_with_no_float_weight_is_refused) {
    kw_graph *graph = kw_graph_new(s);
    kw_value y = add_call(graph, "aten::relu", KW_VALUES(kw_ref(kw_graph_add_input(s, graph))));
    kw_graph_finish(s, graph, KW_VALUES(y));
    kw_model model = {.device = kw_host_device(), .graph = graph};
    kw_quantize_prepare(s, &model, KW_VALUES(kw_tensor_value(VECTOR(1))), KW_FLOAT_ACTIVATIONS);
    EXPECT_ERROR(KW_INVALID, "nothing to quantize");
}

static shell_result quantize_digits(const char *options) {
    return shell(BUILD_DIR "/tools/keyway quantize " DIGITS "model.pt2 --calibrate " DIGITS "samples.safetensors %s",
                 options);
}

Test(flow, the_command_reports_size_and_error) {
    static const char *const choices[] = {"", "--activations all", "--activations all --no-fuse"};
    for (int i = 0; i < KW_COUNT(choices); i++) {
        shell_result done = quantize_digits(kw_format(s, "-o %s %s", scratch_path("int8.pt2"), choices[i]));
        cr_expect_eq(done.status, 0, "%s", done.output);
        EXPECT_TEXT(done.output, "% of", "output_0: relative error", "lowest cosine 0.99");
    }
}

Test(flow, the_command_narrows_weights) {
    static const char *const choices[] = {"bf16", "int8", "int4", "int4 --max-error 0.01"};
    for (int i = 0; i < KW_COUNT(choices); i++) {
        shell_result done = quantize_digits(kw_format(s, "-o %s --weights %s", scratch_path("small.pt2"), choices[i]));
        cr_expect_eq(done.status, 0, "%s", done.output);
        EXPECT_TEXT(done.output, "% of",
                    "quantizing: ", i == 2 ? "lowest cosine 0.99" : "output_0: relative error 0.00");
    }
    EXPECT_TEXT(quantize_digits("-o x --weights int3").output, "int3", "int8");
    EXPECT_TEXT(quantize_digits("-o x --max-error 0.1").output, "--max-error needs --weights");
}

static void swap_formats(kw_scope *scope, kw_annotation *note, void *n_seen) {
    (void)scope;
    ++*(int *)n_seen;
    note->format = strcmp(note->weight, "hidden.weight") == 0 ? KW_FLOAT_WEIGHTS : KW_BF16_WEIGHTS;
}

Test(flow, a_program_annotates_operators) {
    int n_seen = 0;
    kw_quantize_options options = {sizeof options, KW_INT8_WEIGHTS, .annotate = swap_formats, .data = &n_seen};
    const char *report = kw_quantize_file(s, DIGITS "model.pt2", scratch_path("small.pt2"), &options);
    EXPECT_OK();
    cr_expect_eq(n_seen, 2);
    EXPECT_TEXT(report, "hidden.weight: it was annotated so", "bf16: 1 weight");
}

Test(flow, the_command_keeps_the_float_model) {
    const char *copy = scratch_path("model.pt2");
    shell_result done = shell("cp " DIGITS "model.pt2 %s && " BUILD_DIR "/tools/keyway quantize %s --calibrate x -o %s",
                              copy, copy, copy);
    cr_expect_eq(done.status, 2);
    EXPECT_TEXT(done.output, "would replace the model");
}

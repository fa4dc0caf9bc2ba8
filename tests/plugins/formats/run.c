/* `keyway run` and the C example, as a user calls them. */
#include "builder.h"

TestSuite(run, .init = start_runtime, .fini = close_scope);

#define DIGITS SOURCE_DIR "/tools/examples/digits/"

static const char *run(int status, const char *model, const char *options) {
    shell_result result = shell("cd %s && " BUILD_DIR "/tools/keyway run %s %s", scratch_path("."), model, options);
    cr_expect_eq(result.status, status, "%s", result.output);
    return result.output;
}

static kw_tensor *first_in(const char *name) {
    kw_dict file = kw_read_tensors(s, scratch_path(name));
    EXPECT_OK();
    return file.at[0].tensor;
}

Test(run, summarizes_the_results_and_the_time) {
    const char *printed = run(0, DIGITS "model.pt2", "--input " DIGITS "samples.safetensors --threads 1");
    EXPECT_TEXT(printed, "output_0: float32[10, 10], min ", "output_1: int64[10]\n  0 1 2 3 4 5 6 7 8 9\n", "Ran in");
}

Test(run, reads_the_held_out_digits_as_pytorch_does) {
    run(0, DIGITS "model.pt2", "--input images=" DIGITS "test.safetensors --output read.npy");
    kw_tensor *labels = kw_dict_get(s, kw_read_tensors(s, DIGITS "test.safetensors"), "labels");
    EXPECT_NUMBERS(kw_sum(s, kw_eq(s, first_in("read_1.npy"), labels)), 286);
}

Test(run, takes_npy_files_by_name_or_in_order) {
    const char *model = write_archive(&(program){.inputs = INPUT(T("x")) INPUT(T("z")),
                                                 .values = "'x':" PAIR "'z':" PAIR,
                                                 .nodes = BINARY("sub.Tensor", T("x"), T("z"), "y")});
    kw_write_tensors(s, scratch_path("a.npy"), KW_DICT({NULL, VECTOR(5, 7)}));
    kw_write_tensors(s, scratch_path("lr=1.npy"), KW_DICT({NULL, VECTOR(1, 2)}));
    cr_expect_str_empty(run(0, model, "--input a.npy --input lr=1.npy --output y.npy"));
    EXPECT_NUMBERS(first_in("y.npy"), 4, 5);
    run(0, model, "--input z=a.npy --input x=lr=1.npy --output y.safetensors");
    EXPECT_NUMBERS(output(kw_read_tensors(s, scratch_path("y.safetensors")), 0), -4, -5);

    EXPECT_TEXT(run(1, model, "--input a.npy --output y.npy"), "\"z\" is missing", "x: float32[2]");
    EXPECT_NUMBERS(first_in("y.npy"), 4, 5);
    EXPECT_TEXT(run(2, model, ""), "--input", "x: float32[2]\n  z: float32[2]");
}

Test(run, never_writes_over_what_it_reads) {
    shell("cp " DIGITS "model.pt2 " DIGITS "samples.safetensors %s", scratch_path("."));
    static const char *const slips[][2] = {
        {"--input samples.safetensors --output ./model.pt2", "writing ./model.pt2 would replace the model"},
        {"--input samples.safetensors --profile model.pt2", "writing model.pt2 would replace the model"},
        {"--input images=samples.safetensors --output samples.safetensors", "would replace an input"},
        {"--input out_1.npy --output out.npy", "writing out_1.npy would replace an input"},
        {"--input samples.safetensors --output same --profile same", "name one file"},
        {"--input samples.safetensors --output -", "standard output"},
    };
    kw_write_tensors(s, scratch_path("out_1.npy"), kw_read_tensors(s, DIGITS "samples.safetensors"));
    for (int i = 0; i < KW_COUNT(slips); i++) EXPECT_TEXT(run(2, "model.pt2", slips[i][0]), slips[i][1]);
    EXPECT_TEXT(run(0, "model.pt2", "--input samples.safetensors"), "0 1 2 3 4 5 6 7 8 9");
}

Test(run, trace_and_quantize_keep_what_they_read) {
    shell("cp " DIGITS "model.pt2 %s", scratch_path("m_backward.pt2"));
    shell("cp " DIGITS "samples.safetensors %s", scratch_path("samples"));
    static const char *const slips[][2] = {
        {"trace m_backward.pt2 --output m_backward.pt2", "would replace the model"},
        {"trace m_backward.pt2 --backward --output m.pt2", "would replace the model"},
        {"trace m_backward.pt2 --dot --output m.dot", "--dot >m.dot"},
        {"quantize m_backward.pt2 --calibrate samples -o samples", "would replace an input"},
    };
    for (int i = 0; i < KW_COUNT(slips); i++) {
        shell_result result = shell("cd %s && " BUILD_DIR "/tools/keyway %s", scratch_path("."), slips[i][0]);
        cr_expect_eq(result.status, 2, "%s", slips[i][0]);
        EXPECT_TEXT(result.output, slips[i][1]);
    }
}

Test(run, a_trace_fixes_an_integer_input) {
    const char *model = write_archive(&(program){.inputs = STATE("parameter", "w") INPUT(SYM("n")),
                                                 .values = "'n':" EXPR(SYMBOL("s1")),
                                                 .nodes = BINARY("mul.Tensor", T("w"), SYM("n"), "y")});
    const char *traced = scratch_path("traced.pt2");
    cr_assert_eq(shell(BUILD_DIR "/tools/keyway trace %s --output %s", model, traced).status, 0);
    EXPECT_NUMBERS(output(kw_model_run(s, kw_model_load(s, traced, KW_NO_DEVICE), (kw_dict){0}), 0), 2, 4);
}

Test(run, every_repeat_starts_afresh) {
    const char *model = write_archive(&(program){.inputs = STATE("buffer", "w") INPUT(T("x")),
                                                 .nodes = BINARY("mul_.Tensor", T("x"), INT(2), "doubled")
                                                     BINARY("add_.Tensor", T("w"), T("doubled"), "y")});
    kw_write_tensors(s, scratch_path("x.npy"), KW_DICT({NULL, VECTOR(10, 20)}));
    EXPECT_TEXT(run(0, model, "--input x.npy --output y.npy --repeat 3"), "3 runs: median ");
    EXPECT_NUMBERS(first_in("y.npy"), 21, 42);
}

Test(run, counts_nans_apart) {
    const char *model = write_archive(
        &(program){.values = "'x':" FLOATS(INT(11), INT(1), 0), .nodes = UNARY("sqrt.default", T("x"), "y")});
    kw_write_tensors(s, scratch_path("x.npy"), KW_DICT({NULL, VECTOR(-1, 1, 1, 1, 1, 1, 9, 9, 9, 9, 9)}));
    EXPECT_TEXT(run(0, model, "--input x.npy"), "min 1, mean 2, max 3, 1 NaN");
}

Test(run, meta_gives_shapes_and_peak_memory) {
    const char *fixed = write_archive(&(program){0});
    EXPECT_TEXT(run(0, fixed, "--device meta"), "output_0: float32[2]", "Peak memory: 40 bytes", "take 24 bytes");
    EXPECT_TEXT(run(2, fixed, "--device meta --output y.npy"), "no values");
    EXPECT_TEXT(run(2, DIGITS "model.pt2", "--device meta"), "not fixed", "images: uint8[");
    EXPECT_TEXT(run(0, DIGITS "model.pt2", "--device meta --input images=" DIGITS "test.safetensors"), "int64[297]");
}

Test(run, the_c_example_reads_the_samples) {
    shell_result result =
        shell(BUILD_DIR "/tools/examples/run_model " DIGITS "model.pt2 " DIGITS "samples.safetensors");
    cr_expect_eq(result.status, 0);
    EXPECT_TEXT(result.output, "output_1", "0, 1, 2, 3, 4, 5, 6, 7, 8, 9");

    result = shell(BUILD_DIR "/tools/examples/run_model " DIGITS "model.pt2 " DIGITS "test.safetensors");
    cr_expect_eq(result.status, 1);
    EXPECT_TEXT(result.output, "no input called \"labels\"");
}

Test(run, says_when_autocast_is_why_dtypes_differ) {
    const char *model = write_archive(
        &(program){.inputs = INPUT(T("x")),
                   .values = "'x':" PAIR,
                   .nodes = UNARY("diag_embed.default", T("x"), "m") BINARY("matmul.default", T("m"), T("x"), "low")
                       ATEN("dot.default", ARG("self", T("x")) ARG("tensor", T("low")), T("y"))});
    kw_write_tensors(s, scratch_path("x.npy"), KW_DICT({NULL, VECTOR(1, 2)}));
    EXPECT_TEXT(run(0, model, "--input x.npy"), "9");
    EXPECT_TEXT(run(1, model, "--input x.npy --autocast bf16"), "--autocast", "run it without", "aten::dot",
                "bfloat16");
}

/* The example of a backend that can only run graphs. */
#include "fixture.h"

#include <string.h>

#define NPU_DIR BUILD_DIR "/tests/plugins/compiler"
#define DIGITS SOURCE_DIR "/tools/examples/digits"

typedef struct npu_counts {
    size_t struct_size;
    long n_assembled, n_loaded, n_runs;
} npu_counts;

static const npu_counts *counts;

static void start(void) {
    open_scope();
    const char *cache = kw_format(s, "npu.cache=%s", scratch_path("cache"));
    kw_start(s, &(kw_start_options){.plugin_dirs = KW_NAMES(NPU_DIR), .settings = KW_NAMES(cache)});
    counts = kw_service(s, "npu", sizeof *counts, "npu");
    EXPECT_OK();
}

TestSuite(npu, .init = start, .fini = close_scope);

/* Two subgraphs, with an operator between them that the device leaves to the CPU. */
static kw_values network(kw_scope *scope, kw_tensors inputs, void *unused) {
    (void)unused;
    kw_tensor *first = draw_tensor(scope, KW_INTS(5, 3)), *second = draw_tensor(scope, KW_INTS(5, 5));
    kw_tensor *bias = draw_tensor(scope, KW_INTS(5));
    kw_tensor *hidden = kw_relu(scope, kw_linear_ex(scope, inputs.at[0], first, bias));
    return outputs_of(scope, KW_TENSORS(kw_add(scope, kw_linear(scope, kw_tanh(scope, hidden), second), hidden)));
}

/* Each model has other weights. */
static void run_new_model(int n_runs) {
    const char *path = save_model((kw_procedure){network}, KW_TENSORS(draw_tensor(s, KW_INTS(2, 3))));
    const kw_model *on_npu = kw_model_load(s, path, kw_parse_device(s, "npu"));
    const kw_model *on_cpu = kw_model_load(s, path, KW_NO_DEVICE);
    for (int i = 0; i < n_runs; i++) {
        kw_tensor *x = draw_tensor(s, KW_INTS(2, 3)), *got = kw_to_host(s, run_on(on_npu, x).at[0].tensor);
        EXPECT_TENSOR(got, run_on(on_cpu, x).at[0].tensor, 1e-6);
    }
}

Test(npu, compiles_each_subgraph_once_and_leaves_the_rest_to_the_cpu) {
    run_new_model(3);
    cr_expect(counts->n_assembled == 2 && counts->n_loaded == 0 && counts->n_runs == 6);
    const kw_fallback_info *const *fallbacks;
    cr_assert_eq(kw_fallbacks(s, 0, &fallbacks), 1);
    cr_expect_str_eq(kw_op_name(fallbacks[0]->op), "aten::tanh");
}

Test(npu, finds_its_programs_in_the_cache_unless_they_are_damaged) {
    run_new_model(1);
    run_new_model(1);
    cr_expect(counts->n_assembled == 2 && counts->n_loaded == 2);
    cr_assert_eq(shell("truncate -s -1 %s/*", scratch_path("cache")).status, 0);
    run_new_model(1);
    cr_expect(counts->n_assembled == 4 && counts->n_loaded == 2);
}

Test(npu, gets_no_graph_from_the_command_with_no_optimize) {
    const char *command = BUILD_DIR "/tools/keyway run " DIGITS "/model.pt2 --input " DIGITS
                                    "/samples.safetensors --device npu --plugin-dir " NPU_DIR;
    const char *optimized = shell("%s", command).output;
    EXPECT_TEXT(optimized, "0 1 2 3 4 5 6 7 8 9");
    cr_expect_null(strstr(optimized, "aten::relu"), "%s", optimized);
    EXPECT_TEXT(shell("%s --no-optimize", command).output, "0 1 2 3 4 5 6 7 8 9", "aten::relu");
}

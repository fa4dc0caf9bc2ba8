/* keyway run --compare, on the device with planted faults. */
#include "support.h"

#include <keyway/formats.h>
#include <keyway/tracing.h>
#include <stdlib.h>

TestSuite(compare, .init = start_runtime, .fini = close_scope);

#define KEYWAY BUILD_DIR "/tools/keyway --plugin-dir " BUILD_DIR "/tests/tools/conform"

/* A product, and then a stretch that the device compiles, in which a sum is needed again after its ReLU. */
static kw_values network(kw_scope *scope, kw_tensors x, void *weight) {
    kw_tensor *product = kw_mm(scope, kw_tanh(scope, x.at[0]), weight);
    kw_tensor *sum = kw_add(scope, kw_add(scope, product, product), product);
    kw_tensor *result = kw_relu(scope, kw_add(scope, kw_relu(scope, sum), sum));
    result = kw_add(scope, result, sum);
    kw_value *output = kw_alloc(scope, 1, sizeof *output);
    if (output) *output = kw_tensor_value(result);
    return (kw_values){output, output != NULL};
}

static shell_result run_with(const char *fault) {
    kw_tensor *x = kw_randn(s, KW_INTS(9, 200));
    const char *model = scratch_path("model.pt2"), *input = scratch_path("x.npy");
    kw_graph_save(s, model,
                  kw_jit_trace(s, (kw_procedure){network, kw_randn(s, KW_INTS(200, 90))}, KW_TENSORS(x), NULL), NULL);
    kw_write_tensors(s, input, (kw_dict){&(kw_named_tensor){"x", x}, 1});
    EXPECT_OK();
    return shell("FAULT=%s " KEYWAY " run %s --input %s --device faulty --compare cpu --case %s", fault, model, input,
                 scratch_path("case.jsonl"));
}

static void expect_case_to_show(const char *fault, const char *under) {
    const char *replay = kw_format(s, KEYWAY " replay %s --device faulty %s", scratch_path("case.jsonl"), under);
    const char *right = shell("%s", replay).output, *wrong = shell("FAULT=%s %s", fault, replay).output;
    EXPECT_TEXT(right, "\"outputs\"");
    EXPECT_TEXT(wrong, "\"outputs\"");
    cr_expect_str_neq(wrong, right);
}

Test(compare, a_sound_device_agrees) {
    shell_result result = run_with("none");
    cr_expect_eq(result.status, 0, "%s", result.output);
    EXPECT_TEXT(result.output, "3 calls and compiled subgraphs agree with cpu");
}

Test(compare, a_product_shrinks_to_the_sizes_at_which_it_goes_wrong) {
    shell_result result = run_with("last_term");
    cr_expect_eq(result.status, 1);
    EXPECT_TEXT(result.output, "aten::mm [float32[9, 200], float32[200, 90]]",
                "aten::mm [float32[1, 128], float32[128, 64]]");
    expect_case_to_show("last_term", "");
}

Test(compare, a_subgraph_shrinks_to_the_steps_that_matter) {
    shell_result result = run_with("live_value");
    cr_expect_eq(result.status, 1);
    EXPECT_TEXT(result.output, "compiled subgraph", "--under compile");
    cr_expect_leq(strtol(shell("grep -o '\"op\"' %s | wc -l", scratch_path("case.jsonl")).output, NULL, 10), 3);
    expect_case_to_show("live_value", "--under compile");
}

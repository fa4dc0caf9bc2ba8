/* Callers that were built against other minor versions. check.py holds the rest of the ABI. */
#include <keyway/autograd.h>
#include <keyway/func.h>
#include <keyway/training.h>
#include <support.h>

#define PLUGINS BUILD_DIR "/tests/abi"

TestSuite(versions, .init = open_scope, .fini = close_scope);

/* A new layer must be there at the start. */
static void start_with(const char *plugin) {
    const char *folder = scratch_path("plugins");
    cr_assert_eq(shell("mkdir -m 755 %s && cp " PLUGINS "/%s %s", folder, plugin, folder).status, 0);
    kw_start(s, &(kw_start_options){.plugin_dirs = KW_NAMES(folder)});
    EXPECT_OK();
}

static int64_t result_of(const char *op) {
    kw_values results = kw_invoke(s, kw_find_op(s, op), (kw_values){0}, NULL);
    EXPECT_OK();
    return results.at[0].i;
}

Test(versions, a_plugin_with_shorter_structs_works) {
    start_with("shorter.so");
    cr_expect_eq(result_of("old::seven"), 7);
    cr_expect_null(kw_op_rules(kw_find_op(s, "old::seven"))->lowering);
    kw_include(s, kw_find_key(s, "OldLayer"), true);
    kw_tensor *x = kw_to_device(s, VECTOR(1, 2), kw_parse_device(s, "old"), KW_FLOAT32);
    EXPECT_NUMBERS(kw_add(s, x, x), 2, 4);
    cr_expect_null(kw_backend_of(x->device.key)->open_stream);
}

Test(versions, a_plugin_of_a_newer_minor_version_works) {
    start_with("newer.so");
    cr_expect_eq(result_of("new::eight"), 8);
}

Test(versions, one_that_calls_a_newer_function_is_refused_with_its_version) {
    kw_start(s, NULL);
    kw_load_plugin(s, PLUGINS "/too_new.so");
    EXPECT_ERROR(KW_INVALID, "too_new.so", "KEYWAY_NEXT");
}

Test(versions, a_service_that_is_too_short_is_refused) {
    kw_start(s, NULL);
    cr_expect_null(kw_service(s, "autograd", sizeof(kw_autograd_service) + sizeof(void *), "autograd"));
    EXPECT_ERROR(KW_UNSUPPORTED, "\"autograd\" is older");
}

Test(versions, backward_reads_only_the_options_that_their_size_covers) {
    kw_start(s, NULL);
    kw_tensor *x = kw_set_requires_grad(s, VECTOR(3), true);
    kw_backward_options options = {offsetof(kw_backward_options, retain_graph), .create_graph = true};
    kw_tensors grads = kw_gradients(s, KW_TENSORS(kw_mul(s, x, x)), KW_TENSORS(x), &options);
    EXPECT_OK();
    cr_expect_not(kw_requires_grad(s, grads.at[0]));
}

Test(versions, an_optimizer_reads_only_the_options_that_their_size_covers) {
    kw_start(s, NULL);
    kw_tensor *x = kw_set_requires_grad(s, VECTOR(3), true);
    kw_sgd_options options = {offsetof(kw_sgd_options, weight_decay), .lr = 0.5, .weight_decay = 100};
    kw_optimizer *sgd = kw_sgd_new(s, KW_TENSORS(x), &options);
    kw_set_tensor_grad(s, x, VECTOR(2));
    kw_optimizer_step(s, sgd);
    EXPECT_NUMBERS(x, 2);
}

static kw_tensors identity(kw_scope *scope, kw_tensors inputs, void *unused) {
    (void)unused;
    return kw_outputs(scope, inputs);
}

Test(versions, a_size_of_zero_covers_every_field_of_the_first_version) {
    kw_start(s, NULL);
    kw_closure transpose = kw_func_vmap(s, (kw_closure){identity}, &(kw_vmap_options){.out_dims = KW_INTS(1)});
    kw_tensors outputs = kw_apply(s, transpose, KW_TENSORS(TENSOR(KW_FLOAT32, KW_INTS(2, 2), 1, 2, 3, 4)));
    EXPECT_NUMBERS(kw_output(s, outputs, 0), 1, 3, 2, 4);
}

/* What is cast, on which backend. The test backends hold memory and compute nothing: a result's dtype is enough. */
#include "support.h"

#include <keyway/autocast.h>

static void compute_nothing(kw_call *c) {
    (void)c;
}

static kw_key claim(kw_scope *scope, const char *name, const char *key) {
    kw_backend backend = heap_backend(name, key);
    kw_key claimed = kw_claim_backend(scope, &backend);
    kw_serve_dense(scope, claimed);
    kw_names primitives = KW_NAMES("prim::map", "prim::matmul", "prim::reduce");
    for (int64_t i = 0; i < primitives.n; i++) kw_register_kernel(scope, primitives.at[i], claimed, compute_nothing);
    return claimed;
}

static void return_second(kw_call *c) {
    kw_return(c, kw_arg_tensor(c, 1));
}

static void init(kw_scope *scope) {
    claim(scope, "cuda", "CUDA");
    claim(scope, "xpu", "XPU");
    claim(scope, "mps", "MPS");
    claim(scope, "plain", "Plain");
    kw_key acme = claim(scope, "acme", NULL);
    kw_register_autocast(scope, "aten::mm", acme, KW_AUTOCAST_KEEP);
    kw_register_autocast(scope, "aten::relu", acme, KW_AUTOCAST_LOWER);
    kw_define(scope, "acme::second(Tensor a, Tensor b) -> Tensor", NULL);
    kw_register_kernel(scope, "acme::second", kw_find_key(scope, "CompositeExplicitAutograd"), return_second);
    kw_register_autocast(scope, "acme::second", 0, KW_AUTOCAST_FLOAT32);
}

static void start(void) {
    start_with_plugin(init);
}

TestSuite(policies, .init = start, .fini = close_scope);

enum { B = KW_BFLOAT16, H = KW_FLOAT16, F = KW_FLOAT32, D = KW_FLOAT64 };
static const char *const devices[] = {"cpu", "cuda", "xpu", "mps", "plain", "acme"};

static kw_tensor *matrix(const char *device, int dtype) {
    return kw_tensor_new(s, kw_parse_device(s, device), (kw_dtype)dtype, KW_INTS(2, 2), NULL);
}

static kw_dtype product_dtype(const char *device) {
    return kw_matmul(s, matrix(device, F), matrix(device, F))->dtype;
}

/* Calls under bfloat16, and the result's dtype on each of `devices`. */
static const struct {
    const char *op;
    int inputs[3];
    int results[KW_COUNT(devices)];
} calls[] = {
    {"aten::mm", {F, F}, {B, B, B, B, B, F}},
    {"aten::linear", {H, F, B}, {B, B, B, B, B, B}},
    {"aten::mm", {D, D}, {D, D, D, D, D, D}},
    {"aten::relu", {F}, {F, F, F, F, F, B}},
    {"aten::exp", {B}, {B, F, F, F, F, F}},
    {"aten::sum", {B}, {B, F, F, F, F, F}},
    {"aten::sum", {KW_INT32}, {KW_INT64, KW_INT64, KW_INT64, KW_INT64, KW_INT64, KW_INT64}},
    {"aten::prod", {B}, {F, F, F, F, F, F}},
    {"aten::mse_loss", {B, H}, {F, F, F, F, F, F}},
    {"aten::atan2", {B, B}, {B, B, B, B, B, B}},
    {"acme::second", {B, B}, {F, F, F, F, F, F}},
};

Test(policies, each_backend_casts_by_its_own) {
    for (int d = 0; d < KW_COUNT(devices); d++) {
        kw_set_autocast(s, kw_parse_device(s, devices[d]), KW_BFLOAT16);
        for (int i = 0; i < KW_COUNT(calls); i++) {
            kw_value args[3];
            int n = 0;
            for (; n < 3 && calls[i].inputs[n]; n++) args[n] = kw_tensor_value(matrix(devices[d], calls[i].inputs[n]));
            kw_values results = kw_invoke(s, kw_find_op(s, calls[i].op), (kw_values){args, n}, NULL);
            EXPECT_OK();
            kw_dtype got = results.at[0].tensor->dtype;
            cr_expect_eq((int)got, calls[i].results[d], "%s on %s: %s", calls[i].op, devices[d], kw_dtype_name(got));
        }
    }
}

Test(policies, xpu_follows_cuda_where_mps_does_not) {
    for (int d = 1; d <= 3; d++) {
        kw_set_autocast(s, kw_parse_device(s, devices[d]), KW_FLOAT16);
        bool is_mps = strcmp(devices[d], "mps") == 0;
        cr_expect_eq(kw_rms_norm(s, matrix(devices[d], H), KW_INTS(2))->dtype, is_mps ? KW_FLOAT16 : KW_FLOAT32);
    }
}

Test(policies, switching_one_on_leaves_the_others_off) {
    for (int on = 0; on < KW_COUNT(devices); on++) {
        kw_set_autocast(s, kw_parse_device(s, devices[on]), KW_FLOAT16);
        for (int d = 0; d < KW_COUNT(devices); d++) {
            cr_expect_eq(product_dtype(devices[d]), d == on ? KW_FLOAT16 : KW_FLOAT32, "%s", devices[d]);
            cr_expect_eq(kw_autocast_dtype(s, kw_parse_device(s, devices[d])), d == on ? KW_FLOAT16 : KW_NO_DTYPE);
        }
        kw_scope_reset(s);
    }
}

Test(policies, regions_nest) {
    kw_set_autocast(s, kw_host_device(), KW_BFLOAT16);
    kw_set_autocast(s, kw_parse_device(s, "cuda"), KW_FLOAT16);
    const kw_dtype inner_dtypes[] = {KW_FLOAT16, KW_NO_DTYPE};
    for (int i = 0; i < KW_COUNT(inner_dtypes); i++) {
        kw_scope inner = kw_scope_within(s);
        kw_set_autocast(&inner, kw_host_device(), inner_dtypes[i]);
        cr_expect_eq(product_dtype("cpu"), i == 0 ? KW_FLOAT16 : KW_FLOAT32);
        cr_expect_eq(product_dtype("cuda"), KW_FLOAT16);
        kw_scope_close(&inner);
        cr_expect_eq(product_dtype("cpu"), KW_BFLOAT16);
    }
    kw_scope_reset(s);
    cr_expect_not(kw_autocast_in_use(s));
}

Test(policies, a_given_dtype_and_written_tensors_stand) {
    kw_set_autocast(s, kw_parse_device(s, "cuda"), KW_FLOAT16);
    cr_expect_eq(kw_sum_ex(s, matrix("cuda", H), KW_FLOAT16)->dtype, KW_FLOAT16);
    kw_tensor *x = matrix("cuda", F);
    cr_expect_eq(kw_addmm_(s, x, matrix("cuda", F), matrix("cuda", F)), x);
    cr_expect_eq(x->dtype, KW_FLOAT32);
}

Test(policies, promotion_mends_a_mixed_call) {
    kw_set_autocast(s, kw_host_device(), KW_BFLOAT16);
    kw_tensor *index = TENSOR(KW_INT64, KW_INTS(1), 1), *low = TENSOR(KW_BFLOAT16, KW_INTS(2), 1, 2);
    EXPECT_TENSOR(kw_index_copy(s, low, 0, index, VECTOR(1.001)), VECTOR(1, 1.001), 0);
    kw_cat(s, KW_TENSORS(low, kw_to(s, low, KW_FLOAT16)));
    EXPECT_ERROR(KW_INVALID, "autocast to bfloat16", "float16[2]");
}

Test(policies, another_table_sets_a_backends_amendments_aside) {
    kw_set_autocast_with(s, kw_parse_device(s, "acme"), KW_BFLOAT16, KW_AUTOCAST_CPU_PRESET);
    cr_expect_eq(kw_mm(s, matrix("acme", F), matrix("acme", F))->dtype, KW_BFLOAT16);
    cr_expect_eq(kw_exp(s, matrix("acme", B))->dtype, KW_BFLOAT16);
}

Test(policies, an_exports_dtype_assertions_allow_for_casts) {
    kw_set_autocast(s, kw_host_device(), KW_BFLOAT16);
    const kw_op *op = kw_find_op(s, "aten::_assert_tensor_metadata");
    const char *const names[] = {NULL, "dtype"};
    kw_value low = kw_tensor_value(matrix("cpu", B));
    kw_invoke(s, op, KW_VALUES(low, kw_dtype_value(KW_FLOAT32)), names);
    EXPECT_OK();
    kw_invoke(s, op, KW_VALUES(low, kw_dtype_value(KW_INT64)), names);
    EXPECT_ERROR(KW_INVALID, "int64", "bfloat16");
}

Test(policies, an_exported_region_follows_the_default_device) {
    kw_graph *graph = kw_graph_new(s);
    kw_value x = kw_ref(kw_graph_add_input(s, graph));
    kw_value product = kw_ref(kw_graph_add_node(s, graph, kw_find_op(s, "aten::mm"), KW_VALUES(x, x), NULL, 1));
    kw_graph_finish(s, graph, KW_VALUES(product));
    kw_set_default_device(s, kw_parse_device(s, "xpu"));
    kw_values operands = KW_VALUES(kw_tensor_value(matrix("xpu", F)));
    kw_values results = kw_invoke(s, kw_find_op(s, "higher_order::wrap_with_autocast"),
                                  KW_VALUES(kw_string_value("cpu"), kw_none(), kw_bool(true), kw_none(),
                                            kw_object_value(graph), kw_list_value(operands)),
                                  NULL);
    EXPECT_OK();
    cr_expect_eq(kw_tensor_at(results.at[0], 0)->dtype, KW_BFLOAT16);
    cr_expect_eq(product_dtype("xpu"), KW_FLOAT32);
}

Test(policies, bad_requests_are_refused) {
    kw_set_autocast(s, kw_host_device(), KW_INT8);
    EXPECT_ERROR(KW_INVALID, "bfloat16", "not int8");
    kw_register_autocast(s, "aten::mm", 0, (kw_autocast_policy)9);
    EXPECT_ERROR(KW_INVALID, "9 is not");
}

#define RUN_DIGITS                                                                                                     \
    "cd " SOURCE_DIR "/tools/examples/digits && " BUILD_DIR "/tools/keyway run model.pt2 --input samples.safetensors "

Test(policies, the_run_command_takes_a_dtype) {
    EXPECT_TEXT(shell(RUN_DIGITS "--autocast bf16").output, "bfloat16[10, 10]", "0 1 2 3 4 5 6 7 8 9");
    EXPECT_TEXT(shell(RUN_DIGITS "--autocast float16").output, " float16[10, 10]");
    shell_result refused = shell(RUN_DIGITS "--autocast bf17");
    cr_expect_eq(refused.status, 2);
    EXPECT_TEXT(refused.output, "\"bf17\"", "\"bf16\"");
}

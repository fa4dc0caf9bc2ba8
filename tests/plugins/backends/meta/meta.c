#include "support.h"

#include <keyway/inspect.h>
#include <keyway/meta.h>
#include <keyway/shapes.h>
#include <pthread.h>

TestSuite(meta, .init = start_runtime, .fini = close_scope);

static kw_device meta(void) {
    return kw_parse_device(s, "meta");
}

static kw_tensor *ones_on(kw_device device, kw_dtype dtype, kw_ints sizes) {
    return kw_ones_ex(s, sizes, dtype, KW_NO_LAYOUT, device, kw_none());
}

static void expect_same_geometry(const char *what, const kw_tensor *got, const kw_tensor *want) {
    EXPECT_OK();
    bool same = got->dtype == want->dtype && kw_same_ints(kw_sizes(got), kw_sizes(want)) &&
                kw_same_ints(kw_strides(got), kw_strides(want)) && got->offset == want->offset;
    cr_expect(same, "%s: %s with strides %s, not %s with %s", what, kw_tensor_text(s, got),
              kw_ints_text(s, kw_strides(got)), kw_tensor_text(s, want), kw_ints_text(s, kw_strides(want)));
}

/* An operand is made with `sizes` and then permuted by `order`. */
typedef struct operand {
    kw_dtype dtype;
    kw_ints sizes, order;
} operand;

/* Gives an operand for each leading Tensor argument, and leaves the rest to their defaults. */
static kw_values call_on(kw_device device, const kw_op *op, operand x) {
    const kw_schema *schema = kw_op_schema(op);
    kw_value args[KW_MAX_ARGS];
    int n = 0;
    for (; n < schema->n_args && schema->args[n].tag == KW_TAG_TENSOR; n++) {
        args[n] = kw_tensor_value(kw_permute(s, ones_on(device, x.dtype, x.sizes), x.order));
    }
    return kw_invoke(s, op, (kw_values){args, n}, NULL);
}

/* How many results there were to compare: none if the CPU refuses the call, or converts to another layout. */
static int compare_results(const kw_op *op, operand x) {
    kw_values want = call_on(kw_host_device(), op, x);
    kw_error_clear(s);
    const kw_tensor *first = want.n > 0 && kw_tensor_count(want.at[0]) > 0 ? kw_tensor_at(want.at[0], 0) : NULL;
    if (want.n == 0 || (first && first->layout != KW_STRIDED)) return 0;
    kw_values got = call_on(meta(), op, x);
    EXPECT_OK();
    int compared = 0;
    for (int64_t r = 0; r < want.n; r++) {
        for (int64_t i = 0; i < kw_tensor_count(want.at[r]) && kw_tensor_at(want.at[r], i); i++, compared++) {
            kw_tensor *t = kw_tensor_at(got.at[r], i);
            cr_expect(kw_same_device(t->device, meta()), "%s", kw_op_name(op));
            expect_same_geometry(kw_op_name(op), t, kw_tensor_at(want.at[r], i));
        }
    }
    return compared;
}

static int compare_operators(kw_dtype dtype, kw_ints sizes, kw_ints order) {
    const kw_op *const *ops;
    int compared = 0;
    for (int64_t i = 0, n = kw_ops(s, &ops); i < n; i++) {
        /* Primitives trust their callers, so they cannot be given just any tensor. */
        if (kw_op_has_tag(ops[i], "data_dependent") || kw_op_has_tag(ops[i], "primitive")) continue;
        compared += compare_results(ops[i], (operand){dtype, sizes, order});
    }
    return compared;
}

Test(meta, operators_give_the_geometry_that_the_cpu_gives) {
    cr_expect_gt(compare_operators(KW_FLOAT32, KW_INTS(3, 3), KW_INTS(1, 0)), 150);
    cr_expect_gt(compare_operators(KW_BFLOAT16, KW_INTS(2, 4, 5, 3), KW_INTS(0, 3, 1, 2)), 150);
    cr_expect_gt(compare_operators(KW_INT32, KW_INTS(3), KW_INTS(0)), 150);
}

static int64_t add_node(kw_graph *graph, const char *op, kw_values args) {
    return kw_graph_add_node(s, graph, kw_find_op(s, op), args, NULL, 1);
}

/* A convolution over a channels-last image, then attention over its pixels. Every value is an output. */
static kw_graph *small_model(void) {
    kw_graph *g = kw_graph_new(s);
    kw_value image = kw_ref(kw_graph_add_input(s, g)), weight = kw_ref(kw_graph_add_input(s, g));
    int64_t x = add_node(g, "aten::permute", KW_VALUES(image, kw_ints_value(KW_INTS(0, 3, 1, 2))));
    x = add_node(g, "aten::conv2d", KW_VALUES(kw_ref(x), weight));
    x = add_node(g, "aten::relu_", KW_VALUES(kw_ref(x)));
    x = add_node(g, "aten::max_pool2d", KW_VALUES(kw_ref(x), kw_ints_value(KW_INTS(2, 2))));
    x = add_node(g, "aten::flatten.using_ints", KW_VALUES(kw_ref(x), kw_int(2)));
    x = add_node(g, "aten::transpose.int", KW_VALUES(kw_ref(x), kw_int(1), kw_int(2)));
    x = add_node(g, "aten::layer_norm", KW_VALUES(kw_ref(x), kw_ints_value(KW_INTS(4))));
    x = add_node(g, "aten::scaled_dot_product_attention", KW_VALUES(kw_ref(x), kw_ref(x), kw_ref(x)));
    x = add_node(g, "aten::softmax.int", KW_VALUES(kw_ref(x), kw_int(-1)));
    x = add_node(g, "aten::argmax", KW_VALUES(kw_ref(x), kw_int(1)));
    kw_value outputs[KW_MAX_ARGS];
    for (int64_t i = 0; i <= x; i++) outputs[i] = kw_ref(i);
    kw_graph_finish(s, g, (kw_values){outputs, x + 1});
    return g;
}

static kw_values run_small_model(kw_device device) {
    kw_tensor *image = ones_on(device, KW_FLOAT32, KW_INTS(2, 8, 8, 3));
    kw_tensor *weight = ones_on(device, KW_FLOAT32, KW_INTS(4, 3, 3, 3));
    return kw_graph_run(s, small_model(), KW_VALUES(kw_tensor_value(image), kw_tensor_value(weight)));
}

Test(meta, so_does_each_node_of_a_graph) {
    kw_values want = run_small_model(kw_host_device());
    kw_values got = run_small_model(meta());
    EXPECT_OK();
    cr_assert_eq(got.n, 12);
    for (int i = 0; i < got.n; i++)
        expect_same_geometry(kw_format(s, "value %d", i), got.at[i].tensor, want.at[i].tensor);
}

Test(meta, calls_are_checked) {
    kw_tensor *x = ones_on(meta(), KW_FLOAT32, KW_INTS(2, 3));
    kw_mm(s, x, x);
    EXPECT_ERROR(KW_INVALID, "mm");
    kw_add(s, x, VECTOR(1, 2, 3));
    EXPECT_ERROR(KW_INVALID, "meta", "cpu");
}

Test(meta, whatever_needs_values_says_so) {
    kw_tensor *x = ones_on(meta(), KW_FLOAT32, KW_INTS(1));
    kw_nonzero(s, x);
    EXPECT_ERROR(KW_INVALID, "nonzero", "holds no data");
    kw_item(s, x);
    EXPECT_ERROR(KW_INVALID, "holds no data");
    kw_equal(s, x, x);
    EXPECT_ERROR(KW_INVALID, "holds no data");
    kw_to_host(s, x);
    EXPECT_ERROR(KW_INVALID, "holds no data");
    kw_copy_(s, VECTOR(1), x);
    EXPECT_ERROR(KW_INVALID, "holds no data");
    kw_index(s, x, KW_TENSORS(ones_on(meta(), KW_BOOL, KW_INTS(1))));
    EXPECT_ERROR(KW_INVALID, "holds no data");
    cr_expect_eq(kw_index(s, x, KW_TENSORS(ones_on(meta(), KW_INT64, KW_INTS(5))))->numel, 5);
}

Test(meta, a_write_by_mask_needs_no_values) {
    kw_tensor *x = ones_on(meta(), KW_FLOAT32, KW_INTS(3)), *values = ones_on(meta(), KW_FLOAT32, KW_INTS(2));
    kw_tensor *mask = ones_on(meta(), KW_BOOL, KW_INTS(3));
    expect_same_geometry("index_put", kw_index_put(s, x, KW_TENSORS(mask), values), x);
    cr_expect_eq(kw_index_put_(s, x, KW_TENSORS(mask), values), x);
}

static kw_graph *graph_calling(const char *op) {
    kw_graph *g = kw_graph_new(s);
    kw_value x = kw_ref(kw_graph_add_input(s, g));
    kw_graph_finish(s, g, KW_VALUES(kw_ref(add_node(g, op, KW_VALUES(x)))));
    return g;
}

Test(meta, control_flow_works_if_every_path_gives_the_same_sizes) {
    kw_graph *negate = graph_calling("aten::neg"), *any = graph_calling("aten::any"), *t = graph_calling("aten::t");
    kw_tensor *x = ones_on(meta(), KW_FLOAT32, KW_INTS(2, 3));
    kw_value predicate = kw_tensor_value(kw_any(s, x));
    kw_values operands = KW_VALUES(kw_tensor_value(x)), none = {NULL, 0};
    kw_values chosen = kw_higher_order_cond(s, predicate, negate, graph_calling("aten::exp"), operands);
    kw_values carried = kw_higher_order_while_loop(s, any, negate, operands, none);
    EXPECT_OK();
    expect_same_geometry("cond", chosen.at[0].tensor, x);
    expect_same_geometry("while_loop", carried.at[0].tensor, x);

    kw_higher_order_cond(s, predicate, negate, t, operands);
    EXPECT_ERROR(KW_INVALID, "[2, 3]", "[3, 2]", "holds no data");
    kw_higher_order_while_loop(s, any, t, operands, none);
    EXPECT_ERROR(KW_INVALID, "[2, 3]", "[3, 2]", "holds no data");
}

Test(meta, counts_live_and_peak_bytes) {
    const int64_t terabyte = INT64_C(1) << 40;
    kw_tensor *x = ones_on(meta(), KW_UINT8, KW_INTS(1 << 20, 1 << 20));
    kw_t(s, x);
    kw_drop(s, kw_add(s, x, x));
    cr_expect_eq(kw_meta_memory(s).live, terabyte);
    cr_expect_eq(kw_meta_memory(s).peak, 2 * terabyte);
    kw_meta_reset_peak(s);
    cr_expect_eq(kw_meta_memory(s).peak, terabyte);
}

static void *keep_600_bytes(void *unused) {
    (void)unused;
    kw_scope in = kw_scope_open();
    kw_tensor *kept = kw_retain(kw_tensor_new(&in, kw_parse_device(&in, "meta"), KW_UINT8, KW_INTS(600), NULL));
    kw_scope_close(&in);
    return kept;
}

static kw_tensor *made_by_a_worker(void) {
    pthread_t worker;
    void *made;
    cr_assert_eq(pthread_create(&worker, NULL, keep_600_bytes, NULL), 0);
    pthread_join(worker, &made);
    return kw_adopt(s, made);
}

Test(meta, the_peak_is_of_all_threads_together) {
    kw_drop(s, ones_on(meta(), KW_UINT8, KW_INTS(1000)));
    kw_tensor *first = made_by_a_worker();
    cr_expect_eq(kw_meta_memory(s).peak, 1000, "the worker has room below the peak");
    made_by_a_worker();
    kw_drop(s, first);
    ones_on(meta(), KW_UINT8, KW_INTS(500));
    cr_expect_eq(kw_meta_memory(s).live, 1100);
    cr_expect_eq(kw_meta_memory(s).peak, 1200);
}

static void seven_rows(kw_call *c) {
    kw_return(c, kw_new_empty(kw_call_scope(c), kw_arg_tensor(c, 0), KW_INTS(7, 1)));
}

static void allocate_only(kw_call *c) {
    kw_allocate_results(c);
}

Test(meta, a_third_party_can_register_a_kernel) {
    kw_register_kernel(s, "aten::nonzero", meta().key, seven_rows);
    cr_expect_eq(kw_nonzero(s, ones_on(meta(), KW_INT64, KW_INTS(7)))->numel, 7);
}

static void square_t(kw_call *c) {
    kw_scope *scope = kw_call_scope(c);
    kw_tensor *product = kw_mm(scope, kw_arg_tensor(c, 0), kw_arg_tensor(c, 0));
    kw_return(c, kw_t(scope, product));
}

Test(meta, a_kernel_gets_its_results_from_a_decomposition) {
    kw_define(s, "test::square_t(Tensor x) -> Tensor", NULL);
    kw_register_rules(s, "test::square_t", &(kw_rules){sizeof(kw_rules), .decomposition = square_t});
    const kw_op *op = kw_find_op(s, "test::square_t");
    kw_value x = kw_tensor_value(kw_ones(s, KW_INTS(2, 2)));
    kw_values want = kw_invoke(s, op, KW_VALUES(x), NULL);

    kw_register_kernel(s, "test::square_t", kw_host_device().key, allocate_only);
    kw_values got = kw_invoke(s, op, KW_VALUES(x), NULL);
    EXPECT_OK();
    expect_same_geometry("the result", got.at[0].tensor, want.at[0].tensor);
    cr_expect(got.at[0].tensor->flags & KW_IS_HOST);
    kw_invoke(s, op, KW_VALUES(kw_tensor_value(kw_ones(s, KW_INTS(2, 3)))), NULL);
    EXPECT_ERROR(KW_INVALID, "mm");
}

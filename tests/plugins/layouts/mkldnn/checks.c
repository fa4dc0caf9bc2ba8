/* The layout's ownership rules and refusals, and when the library is opened. */
#include <dlfcn.h>
#include <keyway/private/cpu_state.h>
#include <math.h>
#include <omp.h>
#include <support.h>

TestSuite(layout, .init = start_runtime, .fini = close_scope);
TestSuite(library, .fini = close_scope);

Test(layout, conversions_copy) {
    kw_tensor *x = VECTOR(1, -2), *m = kw_to_mkldnn(s, x);
    cr_expect(kw_keyset_has(m->keys, kw_find_key(s, "MkldnnCPU")));
    cr_expect_not(m->flags & KW_IS_HOST);
    kw_zero_(s, x);
    kw_zero_(s, kw_to_dense(s, m));
    EXPECT_NUMBERS(kw_to_dense(s, m), 1, -2);
    cr_expect_eq(kw_to_mkldnn_ex(s, x, KW_BFLOAT16)->dtype, KW_BFLOAT16);
}

Test(layout, a_layout_argument_decides_the_result) {
    kw_tensor *m = kw_to_mkldnn(s, VECTOR(1, -2));
    const kw_layout layouts[] = {KW_STRIDED, KW_MKLDNN};
    for (int i = 0; i < KW_COUNT(layouts); i++) {
        kw_tensor *copy = kw__to_copy_ex(s, m, KW_NO_DTYPE, layouts[i], KW_NO_DEVICE, kw_none(), false, KW_NO_FORMAT);
        cr_expect_eq(copy->layout, layouts[i]);
        EXPECT_NUMBERS(kw_to_dense(s, copy), 1, -2);
    }
}

Test(layout, a_write_through_a_view_reaches_packed_weights) {
    kw_tensor *x = kw_to_mkldnn(s, kw_ones(s, KW_INTS(1, 16, 3, 3)));
    kw_tensor *weight = kw_to_mkldnn(s, kw_ones(s, KW_INTS(2, 16, 3, 3)));
    for (int i = 0; i < 2; i++) EXPECT_NUMBERS(kw_to_dense(s, kw_conv2d(s, x, weight)), 144, 144);
    kw_mul__scalar(s, kw_select(s, weight, 0, 1), kw_int(2));
    EXPECT_NUMBERS(kw_to_dense(s, kw_conv2d(s, x, weight)), 144, 288);
    for (int i = 0; i < 2; i++) {
        EXPECT_NUMBERS(kw_to_dense(s, kw_conv2d(s, x, kw_narrow(s, weight, 0, i, 1))), 144 * (i + 1));
    }
}

Test(layout, nan_survives_relu_and_max_pooling) {
    kw_tensor *x = kw_to_mkldnn(s, TENSOR(KW_FLOAT32, KW_INTS(1, 1, 1, 4), 1, NAN, -1, 2));
    EXPECT_NUMBERS(kw_to_dense(s, kw_max_pool2d(s, kw_relu(s, x), KW_INTS(1, 2))), NAN, 2);
}

Test(layout, takes_an_empty_batch) {
    kw_tensor *x = kw_to_mkldnn(s, kw_ones(s, KW_INTS(0, 2, 3, 3)));
    kw_tensor *y = kw_conv2d(s, x, kw_ones(s, KW_INTS(4, 2, 3, 3)));
    EXPECT_TENSOR(kw_to_dense(s, y), kw_ones(s, KW_INTS(0, 4, 1, 1)), 0);
}

Test(layout, refusals_name_the_cause) {
    kw_tensor *m = kw_to_mkldnn(s, kw_ones(s, KW_INTS(1, 2, 3, 3)));
    kw_cumsum(s, m, 0);
    EXPECT_ERROR(KW_UNSUPPORTED, "MkldnnCPU", "to_dense");
    kw_to_mkldnn(s, TENSOR(KW_FLOAT64, KW_INTS(1), 1));
    EXPECT_ERROR(KW_INVALID, "float64[1]");
    kw_to(s, m, KW_INT64);
    EXPECT_ERROR(KW_INVALID, "not int64");
    kw_to_mkldnn(s, m);
    EXPECT_ERROR(KW_UNSUPPORTED, "dense", "MkldnnCPU");
    kw_conv2d(s, m, kw_ones(s, KW_INTS(4, 5, 3, 3)));
    EXPECT_ERROR(KW_INVALID, "5 channels");
}

static bool is_open(void) {
    return dlopen("libdnnl.so", RTLD_NOW | RTLD_NOLOAD) != NULL;
}

static void multiply_bfloat16(int64_t side) {
    kw_tensor *x = kw_to(s, kw_ones(s, KW_INTS(side, side)), KW_BFLOAT16);
    EXPECT_TENSOR(kw_mm(s, x, x), kw_mul_scalar(s, x, kw_int(side)), 0);
}

Test(library, opens_for_the_first_call_that_needs_it_and_restores_the_thread_count) {
    start_with_config("[runtime]\nthreads = 1\n");
    omp_set_num_threads(3);
    multiply_bfloat16(4);
    cr_expect_not(is_open());
    multiply_bfloat16(128);
    cr_expect_eq(is_open(), kw_cpu_state_table(s)->has_bfloat16);
    kw_tensor *x = kw_ones(s, KW_INTS(1, 8, 6, 6));
    kw_conv2d(s, kw_to_mkldnn(s, x), kw_ones(s, KW_INTS(8, 8, 3, 3)));
    cr_expect(is_open());
    cr_expect_eq(omp_get_max_threads(), 3);
}

Test(library, overrides_can_be_turned_off) {
    start_with_config("[mkldnn]\noverride = false\n");
    multiply_bfloat16(128);
    cr_expect_not(is_open());
}

Test(library, dense_calls_work_without_it) {
    start_with_config("[mkldnn]\nlibrary = libabsent.so\n");
    multiply_bfloat16(128);
    kw_to_mkldnn(s, VECTOR(1));
    EXPECT_ERROR(KW_UNSUPPORTED, "oneDNN", "libabsent.so");
}

static void count_dimensions(kw_call *c) {
    kw_return_value(c, kw_int(kw_arg_tensor(c, 0)->dim));
}

static void serve_mkldnn_cuda(kw_scope *scope) {
    kw_define(scope, "test::rank(Tensor x) -> int", NULL);
    kw_register_kernel(scope, "test::rank", kw_find_key(scope, "MkldnnCUDA"), count_dimensions);
}

Test(library, another_plugin_can_serve_mkldnn_cuda) {
    start_with_plugin(serve_mkldnn_cuda);
    kw_tensor *t = kw_tensor_shell(s, &(kw_shell){.key = kw_find_key(s, "MkldnnCUDA"),
                                                  .device = kw_parse_device(s, "cuda:0"),
                                                  .dtype = KW_FLOAT32,
                                                  .layout = KW_MKLDNN,
                                                  .sizes = KW_INTS(2, 3)});
    kw_values results = kw_invoke(s, kw_find_op(s, "test::rank"), KW_VALUES(kw_tensor_value(t)), NULL);
    EXPECT_OK();
    cr_expect_eq(results.at[0].i, 2);
}

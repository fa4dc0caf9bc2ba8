/* The host side of the CUDA plugin, against the mocks. Kernels are compiled by the real NVRTC, and do not run. */
#include "backend.h"
#include "mock/mocks.h"
#include "support.h"

#include <dlfcn.h>
#include <dlpack/dlpack.h>
#include <keyway/compiler.h>
#include <keyway/dlpack.h>
#include <keyway/shapes.h>

static driver_state *driver;
static cublas_state *cublas;

/* The plugin then finds it under its soname. */
static void *state_of(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    cr_assert_not_null(library, "%s", dlerror());
    void *state = dlsym(library, "state");
    if (!state) cr_skip_test("the mocks need the headers of the CUDA toolkit");
    return state;
}

static void start_mocks(const char *settings) {
    driver = state_of(BUILD_DIR "/tests/plugins/backends/gpu/mock/libcuda.so.1");
    cublas = state_of(BUILD_DIR "/tests/plugins/backends/gpu/mock/libcublas.so." TOOLKIT_MAJOR);
    state_of(BUILD_DIR "/tests/plugins/backends/gpu/mock/libcublasLt.so." TOOLKIT_MAJOR);
    start_with_config(settings);
    EXPECT_OK();
}

static void finish(void) {
    if (driver && cublas) {
        cr_expect_null(driver->misuse ?: cublas->misuse, "%s", driver->misuse ?: cublas->misuse);
        cr_expect_eq(driver->context_depth, 0, "a context is left current");
    }
    close_scope();
}

TestSuite(cuda, .fini = finish);

static kw_device cuda(int32_t index) {
    return (kw_device){kw_parse_device(s, "cuda").key, index};
}

static kw_tensor *sent_to(int32_t index, kw_tensor *t) {
    return kw_copy_(s, kw_tensor_new(s, cuda(index), t->dtype, kw_sizes(t), NULL), t);
}

Test(cuda, without_a_driver_there_is_no_device_and_a_reason) {
    open_scope();
    if (shell("ldconfig -p | grep libcuda.so.1").status == 0) cr_skip_test("this machine has a driver");
    EXPECT_TEXT(shell("LD_LIBRARY_PATH= " BUILD_DIR "/tools/keyway devices").output, "no NVIDIA driver",
                "libcuda.so.1");
}

Test(cuda, gives_the_drivers_reason_for_not_starting) {
    start_mocks("");
    driver->init_error = 100;
    sent_to(0, VECTOR(1));
    EXPECT_ERROR(KW_DEVICE_ERROR, "no CUDA-capable device", "100");
}

Test(cuda, refuses_an_old_driver) {
    start_mocks("");
    driver->version = 11080;
    sent_to(0, VECTOR(1));
    EXPECT_ERROR(KW_DEVICE_ERROR, "CUDA 11", "12 or later");
}

Test(cuda, copies_at_offsets_and_touches_only_the_devices_in_use) {
    start_mocks("");
    cr_expect_eq(kw_device_count(cuda(0).key), 3);
    cr_expect_eq(driver->retained_contexts, 0);
    kw_tensor *tail = kw_narrow(s, sent_to(1, VECTOR(1, 2, 3, 4)), 0, 1, 3);
    EXPECT_NUMBERS(kw_narrow(s, kw_clone(s, tail), 0, 1, 2), 3, 4);
    cr_expect_eq(driver->retained_contexts, 1 << 1);
    EXPECT_NUMBERS(sent_to(0, tail), 2, 3, 4);
    cr_expect_eq(driver->n_peer_copies, 1);
}

Test(cuda, frees_its_cache_before_it_runs_out_of_memory) {
    start_mocks("");
    driver->capacity = 1 << 20;
    kw_drop(s, kw_tensor_new(s, cuda(0), KW_UINT8, KW_INTS(600000), NULL));
    kw_tensor_new(s, cuda(0), KW_UINT8, KW_INTS(900000), NULL);
    EXPECT_OK();
    kw_tensor_new(s, cuda(0), KW_UINT8, KW_INTS(900000), NULL);
    EXPECT_ERROR(KW_OUT_OF_MEMORY, "cuda:0");
}

Test(cuda, dlpack_gives_the_address_of_the_first_element) {
    start_mocks("");
    kw_tensor *x = sent_to(1, VECTOR(1, 2, 3));
    DLManagedTensor *managed = kw_to_dlpack(s, kw_narrow(s, x, 0, 1, 2));
    EXPECT_OK();
    cr_expect(managed->dl_tensor.data == (float *)x->storage->memory + 1 && managed->dl_tensor.byte_offset == 0);
    EXPECT_NUMBERS(kw_from_dlpack(s, managed), 2, 3);
}

Test(cuda, pins_memory) {
    start_mocks("");
    EXPECT_NUMBERS(sent_to(0, kw_to_pinned(s, VECTOR(1, 2), cuda(0))), 1, 2);
    kw_synchronize(s, cuda(0));
    kw_scope_reset(s);
    kw_to_pinned(s, VECTOR(3, 4), cuda(0));
    cr_expect_eq(driver->n_pinned, 1, "the block is used again");
}

Test(cuda, launches_on_the_tensors_device_and_current_stream) {
    start_mocks("[cuda]\ncache = off");
    kw_tensor *x = kw_tensor_new(s, cuda(1), KW_FLOAT32, KW_INTS(3, 1000), NULL);
    kw_tensor *y = kw_contiguous(s, kw_t(s, x));
    EXPECT_OK();
    cr_expect_eq(driver->launch_device, 1);
    cr_expect_eq(driver->launch_buffer, y->storage->memory);
    cr_expect_eq(driver->launch_group_size, 256);
    cr_expect_eq(driver->launch_groups, 16, "1,000 lanes of 3 take four threads each");
    cr_expect(!driver->loaded_ptx);

    const kw_stream *other = kw_stream_new(s, cuda(1));
    kw_set_current_stream(s, other);
    kw_contiguous(s, kw_t(s, x));
    cr_expect_eq(driver->launch_stream, cuda_stream_handle(other->handle));
    cr_expect(driver->n_launches == 2 && driver->n_modules == 1);
}

Test(cuda, gives_ptx_to_a_device_newer_than_nvrtc) {
    start_mocks("[cuda]\ncache = off");
    kw_prim_iota(s, kw_tensor_new(s, cuda(2), KW_INT64, KW_INTS(3), NULL));
    cr_expect(driver->loaded_ptx && driver->n_launches == 1);
}

Test(cuda, reports_late_errors_with_the_device) {
    start_mocks("");
    kw_tensor *index = sent_to(0, TENSOR(KW_INT64, KW_INTS(1), 15));
    driver->fault = &(gpu_fault){GPU_BAD_INDEX, 15, 0, 1};
    kw_to_host(s, kw_gather(s, index, 0, index));
    EXPECT_ERROR(KW_INVALID, "cuda:0", "index 15");
    kw_to_host(s, kw_gather(s, index, 0, index));
    EXPECT_OK();
    driver->late_error = 700;
    kw_synchronize(s, cuda(0));
    EXPECT_ERROR(KW_DEVICE_ERROR, "cuda:0", "700");
}

Test(cuda, records_waits_for_and_times_events) {
    start_mocks("");
    const kw_stream *first = kw_default_stream(s, cuda(1)), *second = kw_stream_new(s, cuda(1));
    kw_scope events = kw_scope_within(s);
    driver->holds_events = true;
    kw_event *start = kw_event_record(&events, first), *end = kw_event_record(&events, first);
    cr_expect(!kw_event_query(&events, end));
    kw_stream_wait(&events, second, end);
    cr_expect_eq(driver->n_waits, 1);
    cr_expect_eq(kw_event_elapsed(&events, start, end), 1.5);
    kw_scope_close(&events);
    cr_expect_eq(driver->live_events, 0);
}

/* A batch of matrices, at an offset, in one of the layouts that cuBLAS takes as it is. */
enum { ROW_MAJOR, COLUMN_MAJOR, PADDED, N_LAYOUTS };

static kw_tensor *laid_out(kw_tensor *flat, int layout, int64_t rows, int64_t columns) {
    int64_t strides[N_LAYOUTS][3] = {{rows * columns, columns, 1}, {rows * columns, 1, rows}, {50, columns + 3, 1}};
    return kw_tensor_view(s, flat, KW_FLOAT32, KW_INTS(2, rows, columns), strides[layout], 3);
}

static kw_tensor *product_on(kw_device device, const int64_t size[3], int layouts, bool accumulate) {
    kw_tensor *numbers = kw_arange_ex(s, kw_int(100), KW_FLOAT32, KW_NO_LAYOUT, kw_host_device(), kw_none());
    kw_tensor *flat = kw_copy_(s, kw_tensor_new(s, device, KW_FLOAT32, KW_INTS(100), NULL), numbers);
    kw_tensor *results = kw_clone(s, flat);
    kw_tensor *a = laid_out(flat, layouts % N_LAYOUTS, size[0], size[2]);
    kw_tensor *b = laid_out(flat, layouts / N_LAYOUTS % N_LAYOUTS, size[2], size[1]);
    kw_prim_matmul(s, laid_out(results, layouts / N_LAYOUTS / N_LAYOUTS, size[0], size[1]), a, b, accumulate);
    return results;
}

Test(cuda, describes_every_layout_to_cublas) {
    start_mocks("");
    static const int64_t sizes[][3] = {{2, 3, 4}, {1, 3, 4}, {2, 1, 4}, {2, 3, 1}, {1, 1, 1}};
    for (int i = 0; i < KW_COUNT(sizes); i++) {
        for (int layouts = 0; layouts < N_LAYOUTS * N_LAYOUTS * N_LAYOUTS; layouts++) {
            kw_tensor *want = product_on(kw_host_device(), sizes[i], layouts, layouts % 2);
            EXPECT_TENSOR(product_on(cuda(0), sizes[i], layouts, layouts % 2), want, 0);
            kw_scope_reset(s);
        }
    }
    cr_expect_eq(driver->n_launches, 0);
    cr_expect_eq(cublas->stream, cuda_stream_handle(kw_default_stream(s, cuda(0))->handle));
}

static void square(kw_dtype dtype) {
    kw_tensor *x = kw_tensor_new(s, cuda(0), dtype, KW_INTS(2, 2), NULL);
    kw_mm(s, x, x);
    EXPECT_OK();
}

Test(cuda, multiplies_each_dtype_at_full_precision) {
    static const struct {
        kw_dtype dtype;
        const char *type, *compute_type;
    } rows[] = {
        {KW_FLOAT16, "CUDA_R_16F", "CUBLAS_COMPUTE_32F"},   {KW_BFLOAT16, "CUDA_R_16BF", "CUBLAS_COMPUTE_32F"},
        {KW_FLOAT32, "CUDA_R_32F", "CUBLAS_COMPUTE_32F"},   {KW_FLOAT64, "CUDA_R_64F", "CUBLAS_COMPUTE_64F"},
        {KW_COMPLEX64, "CUDA_C_32F", "CUBLAS_COMPUTE_32F"}, {KW_COMPLEX128, "CUDA_C_64F", "CUBLAS_COMPUTE_64F"},
    };
    start_mocks("");
    for (int i = 0; i < KW_COUNT(rows); i++) {
        square(rows[i].dtype);
        cr_assert_eq(cublas->n_products, i + 1);
        cr_expect_str_eq(cublas->type, rows[i].type);
        cr_expect_str_eq(cublas->compute_type, rows[i].compute_type);
        cr_expect(!cublas->sums_narrowly);
    }
    square(KW_INT32);
    cr_expect(cublas->n_products == KW_COUNT(rows) && driver->n_launches == 1, "integers take the tiled kernel");
}

Test(cuda, uses_tf32_if_told) {
    start_mocks("[cuda]\ntf32 = on");
    square(KW_FLOAT32);
    cr_expect_str_eq(cublas->compute_type, "CUBLAS_COMPUTE_32F_FAST_TF32");
}

Test(cuda, packs_an_operand_that_cublas_cannot_take) {
    start_mocks("");
    kw_tensor *x = kw_tensor_new(s, cuda(0), KW_FLOAT32, KW_INTS(2, 2, 2), NULL);
    kw_tensor *gaps = kw_select(s, x, 2, 0);
    kw_mm(s, gaps, kw_select(s, x, 0, 0));
    cr_expect(cublas->n_products == 1 && driver->n_launches == 1);
}

Test(cuda, frees_its_cache_to_load_a_kernel) {
    start_mocks("");
    driver->capacity = 1 << 20;
    kw_tensor *x = kw_tensor_new(s, cuda(0), KW_INT64, KW_INTS(3), NULL);
    kw_drop(s, kw_tensor_new(s, cuda(0), KW_UINT8, KW_INTS(600000), NULL));
    driver->module_bytes = 900000;
    kw_prim_iota(s, x);
    cr_expect_eq(driver->n_launches, 1);
}

/* Two linear layers, the second with a residual. cuBLASLt's mock computes both. */
Test(cuda, a_warm_run_is_one_graph_launch_and_follows_its_inputs) {
    start_mocks("");
    kw_tensor *weight = kw_randn(s, KW_INTS(8, 8)), *bias = kw_randn(s, KW_INTS(8));
    kw_value constants[] = {kw_tensor_value(sent_to(0, weight)), kw_tensor_value(sent_to(0, bias))};
    kw_graph *graph = kw_graph_new(s);
    kw_graph_add_input(s, graph);
    kw_graph_add_node(s, graph, kw_find_op(s, "aten::linear"), KW_VALUES(kw_ref(0), constants[0], constants[1]), NULL,
                      1);
    kw_graph_add_node(s, graph, kw_find_op(s, "aten::linear"), KW_VALUES(kw_ref(1), constants[0], constants[1]), NULL,
                      1);
    kw_graph_add_node(s, graph, kw_find_op(s, "aten::add.Tensor"), KW_VALUES(kw_ref(2), kw_ref(0)), NULL, 1);
    kw_graph_finish(s, graph, KW_VALUES(kw_ref(3)));
    kw_program *program = kw_compile(s, graph, 0);
    for (int run = 0; run < 8; run++) {
        kw_scope turn = kw_scope_within(s);
        kw_tensor *x = kw_randn(s, KW_INTS(4, 8)), *placed = sent_to(0, x);
        driver->n_commands = driver->n_graph_launches = 0;
        kw_values got = kw_program_run(s, program, KW_VALUES(kw_tensor_value(placed)));
        cr_expect(run > 0 || driver->n_commands == 2, "%d commands", driver->n_commands);
        cr_expect(run < 6 || (driver->n_commands == 0 && driver->n_graph_launches == 1));
        EXPECT_OK();
        EXPECT_TENSOR(got.at->tensor, kw_add(s, kw_linear_ex(s, kw_linear_ex(s, x, weight, bias), weight, bias), x),
                      1e-4);
        kw_scope_close(&turn);
    }
}

Test(cuda, a_graph_is_given_the_arguments_that_change) {
    start_mocks("");
    kw_graph *graph = kw_graph_new(s);
    kw_graph_add_input(s, graph);
    kw_graph_add_node(s, graph, kw_find_op(s, "aten::neg"), KW_VALUES(kw_ref(0)), NULL, 1);
    kw_graph_add_node(s, graph, kw_find_op(s, "aten::softmax.int"), KW_VALUES(kw_ref(1), kw_int(0)), NULL, 1);
    kw_graph_finish(s, graph, KW_VALUES(kw_ref(2)));
    kw_program *program = kw_compile(s, graph, 0);
    for (int64_t n = 10; n < 15; n++) {
        kw_tensor *x = kw_tensor_new(s, cuda(0), KW_FLOAT32, KW_INTS(n), NULL);
        kw_program_run(s, program, KW_VALUES(kw_tensor_value(x)));
    }
    EXPECT_OK();
    cr_expect(driver->n_graphs == 1 && driver->n_graph_launches == 4 && driver->n_updates == 2 * 3);
}

Test(cuda, stages_a_large_upload_unless_it_is_pinned) {
    start_mocks("");
    kw_tensor *x = kw_arange(s, kw_int(1500001));
    EXPECT_TENSOR(sent_to(0, kw_to_pinned(s, x, cuda(0))), x, 0);
    cr_expect_eq(driver->n_pinned, 1);
    for (int i = 0; i < 2; i++) EXPECT_TENSOR(sent_to(0, x), x, 0);
    cr_expect_eq(driver->n_pinned, 3, "two stages, used again");
}

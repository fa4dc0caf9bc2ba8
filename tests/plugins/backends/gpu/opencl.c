/* The OpenCL plugin as a device: its names, late errors, capabilities, streams and threads. */
#include "opencl_fixture.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

TestSuite(opencl, .fini = close_scope);

static const char *keyway = BUILD_DIR "/tools/keyway";

Test(opencl, answers_to_its_name_and_its_key) {
    kw_device device = start_opencl("");
    cr_expect(kw_same_device(device, kw_parse_device(s, "xpu:0")));
}

Test(opencl, takes_a_private_key_if_told) {
    kw_device device = start_opencl("key = PrivateUse1");
    cr_expect_str_eq(kw_key_name(device.key), "PrivateUse1");
    EXPECT_NUMBERS(kw_neg(s, sent_to(device, VECTOR(1, 2))), -1, -2);
}

static bool is_mapped(const char *library) {
    return shell("grep -q %s /proc/$PPID/maps", library).status == 0;
}

Test(opencl, opens_the_loader_at_first_use) {
    start_runtime();
    kw_device device = kw_parse_device(s, "opencl");
    EXPECT_NUMBERS(kw_neg(s, VECTOR(1)), -1);
    cr_expect(!is_mapped("libOpenCL"));
    if (kw_device_count(device.key) > 0) cr_expect(is_mapped("libOpenCL"));
}

Test(opencl, says_why_it_has_no_device) {
    start_opencl("");
    const char *output = shell("OCL_ICD_VENDORS=%s %s devices", scratch_path(""), keyway).output;
    EXPECT_TEXT(output, "no OpenCL platform");
}

Test(opencl, reports_a_bad_index_once_and_goes_on) {
    kw_device device = start_opencl("");
    kw_tensor *x = sent_to(device, VECTOR(1, 2, 3)), *bad = sent_to(device, TENSOR(KW_INT64, KW_INTS(3), 0, 15, 1));
    kw_gather(s, x, 0, bad);
    EXPECT_OK();
    kw_synchronize(s, device);
    EXPECT_ERROR(KW_INVALID, "opencl:0", "index 15", "size 3");
    kw_to_host(s, kw_scatter_add(s, x, 0, bad, x));
    EXPECT_ERROR(KW_INVALID, "index 15");
    EXPECT_NUMBERS(x, 1, 2, 3);
}

Test(opencl, reports_integer_division_by_zero) {
    kw_device device = start_opencl("");
    kw_tensor *x = sent_to(device, TENSOR(KW_INT32, KW_INTS(2), 4, 0));
    kw_to_host(s, kw_floor_divide(s, x, x));
    EXPECT_ERROR(KW_INVALID, "division by zero", "int32");
    kw_remainder_scalar(s, x, kw_int(0));
    EXPECT_ERROR(KW_INVALID, "division by zero");
}

Test(opencl, a_late_error_stays_with_its_own_case_in_replay) {
    start_opencl("");
    const char *inputs = "\"storages\": [{\"dtype\": \"int64\", \"data\": [5]}], \"outputs\": [0], "
                         "\"inputs\": [{\"storage\": 0, \"shape\": [1], \"stride\": [1], \"offset\": 0}]";
    const char *steps = "{\"op\": \"aten::gather\", \"args\": [{\"value\": 0}, 0, {\"value\": 0}]}, "
                        "{\"op\": \"aten::view\", \"args\": [{\"value\": 0}, [7]]}";
    const char *text = kw_format(s, "{%s, \"steps\": [%s]}\n{%s, \"steps\": []}\n", inputs, steps, inputs);
    const char *output =
        shell("%s replay %s --device opencl", keyway, scratch_file("cases", text, strlen(text))).output;
    EXPECT_TEXT(output, "\"invalid\"", "\"data\":[5]");
}

Test(opencl, declines_float64_where_it_has_none_but_still_moves_it) {
    kw_device device = start_opencl("float64 = off");
    kw_tensor *x = sent_to(device, TENSOR(KW_FLOAT64, KW_INTS(2, 2), 1, 2, 3, 1 + 0x1p-40));
    EXPECT_NUMBERS(kw_contiguous(s, kw_t(s, x)), 1, 3, 2, 1 + 0x1p-40);
    EXPECT_NUMBERS(kw_cumsum(s, sent_to(device, VECTOR(1, 2)), 0), 1, 3);
    kw_neg(s, x);
    EXPECT_ERROR(KW_UNSUPPORTED, "fallback");
}

Test(opencl, leaves_float64_to_the_cpu_where_it_has_none) {
    kw_device device = start_opencl("float64 = off\nfallback = allow");
    kw_tensor *x = sent_to(device, TENSOR(KW_FLOAT64, KW_INTS(2), 1, 0x1p-40));
    EXPECT_NUMBERS(kw_sum(s, x), 1 + 0x1p-40);
    EXPECT_NUMBERS(kw_type_as(s, x, sent_to(device, VECTOR(0))), 1, 0x1p-40);
}

Test(opencl, a_long_sum_keeps_its_accuracy) {
    kw_device device = start_opencl("");
    kw_tensor *tenths = kw_expand(s, sent_to(device, VECTOR(0.1)), KW_INTS(1 << 22));
    EXPECT_NEAR(kw_mean(s, tenths), 1e-6, 0.1);
}

/* Only two pages of the buffer are ever touched. */
Test(opencl, reaches_elements_past_32_bits) {
    kw_device device = start_opencl("");
    int64_t far = (int64_t)INT32_MAX + 9;
    kw_tensor *large = kw_tensor_new(s, device, KW_UINT8, KW_INTS(far + 2), NULL);
    if (kw_error_kind(s) == KW_OUT_OF_MEMORY) {
        kw_error_clear(s);
        cr_skip_test("the device has no buffer of 2 GiB");
    }
    kw_tensor *ends = kw_tensor_view(s, large, KW_UINT8, KW_INTS(2), &far, 1);
    kw_copy_(s, ends, sent_to(device, TENSOR(KW_UINT8, KW_INTS(2), 3, 4)));
    kw_tensor *last = kw_narrow(s, large, 0, far + 1, 1);
    kw_mul_(s, last, last);
    EXPECT_NUMBERS(kw_gather(s, large, 0, sent_to(device, TENSOR(KW_INT64, KW_INTS(2), 1, far + 1))), 3, 16);
}

Test(opencl, orders_and_times_work_across_streams) {
    kw_device device = start_opencl("");
    const kw_stream *first = kw_current_stream(s, device), *second = kw_stream_new(s, device);
    kw_tensor *x = sent_to(device, VECTOR(0));
    kw_event *start = kw_event_record(s, first);
    for (int i = 0; i < 200; i++) kw_add__scalar(s, x, kw_int(1));
    kw_event *end = kw_event_record(s, first);
    kw_stream_wait(s, second, end);
    kw_set_current_stream(s, second);
    EXPECT_NUMBERS(kw_neg(s, x), -200);
    cr_expect(kw_event_query(s, end));
    cr_expect_gt(kw_event_elapsed(s, start, end), 0);
}

Test(opencl, copies_between_two_devices) {
    setenv("POCL_DEVICES", "pthread pthread", true);
    kw_device first = start_opencl(""), second = {first.key, 1};
    if (kw_device_count(first.key) < 2) cr_skip_test("there is only one OpenCL device");
    kw_tensor *tail = kw_narrow(s, sent_to(first, VECTOR(1, 2, 3)), 0, 1, 2);
    EXPECT_NUMBERS(kw_neg(s, sent_to(second, tail)), -2, -3);
}

static void *count_up(void *tensor) {
    kw_scope own = kw_scope_open();
    for (int i = 0; i < 300; i++) kw_add__scalar(&own, tensor, kw_int(1));
    kw_scope_close(&own);
    return NULL;
}

Test(opencl, threads_share_a_kernel) {
    enum { N_THREADS = 4 };
    kw_device device = start_opencl("");
    kw_tensor *counters[N_THREADS];
    pthread_t threads[N_THREADS];
    for (int i = 0; i < N_THREADS; i++) counters[i] = sent_to(device, VECTOR(i));
    for (int i = 0; i < N_THREADS; i++) cr_assert_eq(pthread_create(&threads[i], NULL, count_up, counters[i]), 0);
    for (int i = 0; i < N_THREADS; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < N_THREADS; i++) EXPECT_NUMBERS(counters[i], i + 300);
}

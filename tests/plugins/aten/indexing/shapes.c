/* Sizes and strides of results, on the CPU and with no data. */
#include "inputs.h"

TestSuite(shapes, .init = start_runtime, .fini = close_scope);

static kw_tensor *zeros_on(const char *device, kw_dtype dtype, kw_ints sizes) {
    return kw_zeros_ex(s, sizes, dtype, KW_NO_LAYOUT, kw_parse_device(s, device), kw_none());
}

static void expect_channels_last_kept(const char *device) {
    kw_tensor *image = kw_contiguous_ex(s, zeros_on(device, KW_FLOAT32, KW_INTS(2, 4, 3, 3)), KW_CHANNELS_LAST);
    kw_tensor *rows = INDICES(1, 0);
    kw_tensor *results[] = {
        kw_cat_ex(s, KW_TENSORS(image, image), 1),
        kw_constant_pad_nd(s, image, KW_INTS(1, 1)),
        kw_reflection_pad2d(s, image, KW_INTS(1, 1, 1, 1)),
        kw_flip(s, image, KW_INTS(3)),
        kw_pixel_unshuffle(s, image, 1),
        kw_index(s, image, KW_TENSORS(rows)),
        kw_index_put(s, image, KW_TENSORS(NULL, NULL, rows), kw_scalar_tensor(s, kw_float(1))),
        kw_sort(s, image).at[1],
    };
    EXPECT_OK();
    for (int64_t i = 0; i < KW_COUNT(results); i++) {
        cr_expect(kw_is_contiguous_in(results[i], KW_CHANNELS_LAST), "result %" PRId64 " has strides %s", i,
                  kw_ints_text(s, kw_strides(results[i])));
        cr_expect_eq(results[i]->device.key, image->device.key);
    }
}

Test(shapes, channels_last_is_kept) {
    expect_channels_last_kept("cpu");
}

Test(shapes, a_device_tensor_takes_host_indices) {
    expect_channels_last_kept("meta");
}

Test(shapes, sizes_pass_two_to_the_31) {
    const int64_t large = INT64_C(3) << 30;
    kw_tensor *x = zeros_on("meta", KW_FLOAT32, KW_INTS(large, 2));
    kw_tensor *joined = kw_cat(s, KW_TENSORS(x, x));
    EXPECT_INTS(kw_sizes(joined), 2 * large, 2);
    kw_tensor *means = kw_mean_dim(s, x, KW_INTS(1));
    EXPECT_INTS(kw_sizes(means), large);
}

Test(shapes, only_shapes_that_depend_on_data_need_it) {
    kw_tensor *x = zeros_on("meta", KW_FLOAT32, KW_INTS(3));
    kw_tensor *mask = zeros_on("meta", KW_BOOL, KW_INTS(3));
    kw_tensor *counts = zeros_on("meta", KW_INT64, KW_INTS(3));
    EXPECT_INTS(kw_sizes(kw_index_put(s, x, KW_TENSORS(mask), VECTOR(1))), 3);
    EXPECT_INTS(kw_sizes(kw_masked_scatter(s, x, mask, x)), 3);
    EXPECT_INTS(kw_sizes(kw_one_hot_ex(s, counts, 5)), 3, 5);
    EXPECT_INTS(kw_sizes(kw_repeat_interleave_tensor_ex(s, counts, kw_int(7))), 7);
    EXPECT_OK();
    kw_masked_select(s, x, mask);
    EXPECT_TEXT(kw_error_message(s), "masked_select");
    kw_error_clear(s);
}

static void only_allocate(kw_call *c) {
    kw_allocate_results(c);
}

Test(shapes, a_fused_kernel_gets_its_results_from_the_shape_rule) {
    const char *fused[] = {"aten::cat", "aten::mean.dim", "aten::topk"};
    kw_key meta = kw_find_key(s, "Meta");
    for (int64_t i = 0; i < KW_COUNT(fused); i++) kw_register_kernel(s, fused[i], meta, only_allocate);
    kw_tensor *x = zeros_on("meta", KW_FLOAT16, KW_INTS(2, 5));
    EXPECT_TEXT(kw_tensor_text(s, kw_cat(s, KW_TENSORS(x, x))), "float16[4, 5]");
    EXPECT_TEXT(kw_tensor_text(s, kw_mean_dim(s, x, KW_INTS(0))), "float16[5]");
    EXPECT_TEXT(kw_tensor_text(s, kw_topk(s, x, 3).at[1]), "int64[2, 3]");
}

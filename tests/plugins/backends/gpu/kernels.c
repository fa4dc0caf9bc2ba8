/* The shared kernels against the CPU's, at sizes that take several pieces, passes, tiles and launches. */
#include "opencl_fixture.h"

#include <keyway/fused.h>
#include <keyway/primitives.h>
#include <math.h>

TestSuite(kernels, .fini = close_scope);

/* Whole numbers from -8 to 8 with many ties; in floats, eighths of them. */
static kw_tensor *sample(kw_dtype dtype, kw_ints sizes) {
    kw_tensor *t = kw_tensor_new(s, kw_host_device(), dtype, sizes, NULL);
    uint32_t state = 1;
    for (int64_t i = 0; i < t->numel; i++) {
        state = state * 1664525 + 1013904223;
        int64_t whole = (int64_t)(state >> 16) % 17 - 8;
        kw_value number = kw_dtype_kind(dtype) >= KW_KIND_FLOAT ? kw_float((double)whole / 8) : kw_int(whole);
        kw_store_element(dtype, (char *)kw_data(t) + i * kw_dtype_size(dtype), number);
    }
    return t;
}

static kw_tensor *beside(const kw_tensor *x, kw_ints sizes) {
    return sent_to(x->device, sample(x->dtype, sizes));
}

/* Every index below `size`, many times over. */
static kw_tensor *indices_for(const kw_tensor *x, int64_t n, int64_t size) {
    kw_tensor *index = kw_tensor_new(s, kw_host_device(), KW_INT64, KW_INTS(n), NULL);
    for (int64_t i = 0; i < n; i++) ((int64_t *)kw_data(index))[i] = i * i % 1009 % size;
    return sent_to(x->device, index);
}

static kw_tensor *with_nans(kw_tensor *x) {
    kw_tensor *index = sent_to(x->device, TENSOR(KW_INT64, KW_INTS(2), 40000, 50001));
    return kw_index_copy(s, x, 0, index, sent_to(x->device, VECTOR(NAN, NAN)));
}

static kw_tensor *broadcast_add(kw_tensor *x) {
    kw_tensor *column = kw_narrow(s, x, 1, 2, 1);
    return kw_add(s, kw_narrow(s, x, 1, 1, x->sizes[1] - 1), column);
}

static kw_tensor *reverse_dims(kw_tensor *x) {
    int64_t order[KW_MAX_DIMS];
    for (int d = 0; d < x->dim; d++) order[d] = x->dim - 1 - d;
    return kw_contiguous(s, kw_permute(s, x, (kw_ints){order, x->dim}));
}

static kw_tensor *sum_apart(kw_tensor *x) {
    return kw_sum_dim_intlist(s, x, KW_INTS(0, 2));
}

static kw_tensor *sum_columns(kw_tensor *x) {
    return kw_sum_dim_intlist(s, x, KW_INTS(0));
}

static kw_tensor *sum_all(kw_tensor *x) {
    return kw_sum(s, x);
}

static kw_tensor *first_maximum(kw_tensor *x) {
    return kw_max_dim(s, x, -1).at[1];
}

static kw_tensor *first_nan(kw_tensor *x) {
    return kw_min_dim(s, with_nans(x), 0).at[1];
}

static kw_tensor *running_sum(kw_tensor *x) {
    return kw_cumsum(s, x, 0);
}

static kw_tensor *stable_order(kw_tensor *x) {
    return kw_sort_ex(s, x, 0, true).at[1];
}

static kw_tensor *select_rows(kw_tensor *x) {
    return kw_index_select(s, x, 0, indices_for(x, 3000, x->sizes[0]));
}

static kw_tensor *add_rows(kw_tensor *x) {
    kw_tensor *index = indices_for(x, 3000, x->sizes[0]);
    return kw_index_add(s, x, 0, index, beside(x, KW_INTS(3000, x->sizes[1])));
}

static kw_tensor *last_write_stays(kw_tensor *x) {
    kw_tensor *index = indices_for(x, 3000, x->sizes[0]), *out = kw_clone(s, x);
    kw_prim_scatter(s, out, KW_REDUCE_REPLACE, beside(x, KW_INTS(3000)), 0, index);
    return out;
}

static kw_tensor *put_pairs(kw_tensor *x) {
    kw_tensor *rows = indices_for(x, 300, x->sizes[0]), *columns = indices_for(x, 300, x->sizes[1]);
    return kw_index_put_ex(s, x, KW_TENSORS(rows, columns), beside(x, KW_INTS(300, x->sizes[2])), true);
}

static kw_tensor *linear(kw_tensor *x) {
    kw_tensor *weight = beside(x, KW_INTS(67, x->sizes[1]));
    return kw_linear_ex(s, x, weight, beside(x, KW_INTS(67)));
}

static kw_tensor *gram(kw_tensor *x) {
    return kw_bmm(s, kw_transpose(s, x, 1, 2), x);
}

static kw_tensor *softmax(kw_tensor *x) {
    return kw_softmax(s, x, -1);
}

static kw_tensor *log_softmax_down(kw_tensor *x) {
    return kw_log_softmax(s, x, 0);
}

static kw_tensor *layer_norm(kw_tensor *x) {
    kw_tensor *weight = beside(x, KW_INTS(x->sizes[1]));
    return kw_native_layer_norm(s, x, KW_INTS(x->sizes[1]), weight, weight, 1e-5).at[0];
}

static kw_tensor *group_norm(kw_tensor *x) {
    return kw_native_group_norm(s, x, beside(x, KW_INTS(6)), NULL, 2, 6, x->sizes[2], 2, 1e-5).at[0];
}

static kw_tensor *rms_norm(kw_tensor *x) {
    return kw_rms_norm(s, x, KW_INTS(x->sizes[1]));
}

static kw_tensor *causal_grouped_attention(kw_tensor *x) {
    kw_tensor *keys = beside(x, KW_INTS(2, 2, 140, 40)), *values = beside(x, KW_INTS(2, 2, 140, 70));
    return kw_scaled_dot_product_attention_ex(s, x, keys, values, NULL, 0, true, kw_none(), true);
}

/* Query i sees the keys from 2 i on: some see none of the first tile, and the last ones none at all. */
static kw_tensor *masked_attention(kw_tensor *x) {
    kw_tensor *mask = kw_tensor_new(s, kw_host_device(), KW_BOOL, KW_INTS(90, 150), NULL);
    for (int64_t i = 0; i < mask->numel; i++) ((bool *)kw_data(mask))[i] = i % 150 >= 2 * (i / 150);
    kw_tensor *keys = beside(x, KW_INTS(150, 24));
    return kw_scaled_dot_product_attention_ex(s, x, keys, keys, sent_to(x->device, mask), 0, false, kw_float(2), false);
}

/* Its keys are split. The second query sees none of the first pieces, and the last sees nothing. */
static kw_tensor *decoding_attention(kw_tensor *x) {
    kw_tensor *mask = kw_tensor_new(s, kw_host_device(), KW_BOOL, KW_INTS(3, 700), NULL);
    for (int64_t i = 0; i < mask->numel; i++) ((bool *)kw_data(mask))[i] = i % 700 >= 400 * (i / 700);
    kw_tensor *keys = beside(x, KW_INTS(2, 2, 700, 40)), *values = beside(x, KW_INTS(2, 2, 700, 70));
    return kw_scaled_dot_product_attention_ex(s, x, keys, values, sent_to(x->device, mask), 0, false, kw_none(), true);
}

static kw_tensor *aligned_add(kw_tensor *x) {
    kw_tensor *rows = kw_contiguous(s, kw_narrow(s, x, 1, 4, x->sizes[1] - 4));
    return kw_add(s, kw_gt_scalar(s, rows, kw_int(0)), kw_narrow(s, x, 1, 2, 1));
}

static kw_tensor *pooled_positions(kw_tensor *x) {
    kw_tensor *image = kw_permute(s, kw_view(s, with_nans(x), KW_INTS(2, 50, 101, 7)), KW_INTS(0, 3, 1, 2));
    kw_tuple best =
        kw_max_pool2d_with_indices_ex(s, image, KW_INTS(3, 4), KW_INTS(2, 1), KW_INTS(1, 2), KW_INTS(2, 1), true);
    return kw_add(s, kw_nan_to_num(s, best.at[0]), best.at[1]);
}

static kw_tensor *convolution(kw_tensor *x) {
    kw_tensor *weight = beside(x, KW_INTS(6, 4, 3, 3));
    return kw_convolution(s, x, weight, beside(x, KW_INTS(6)), KW_INTS(1), KW_INTS(1), KW_INTS(1), false, KW_INTS(0),
                          2);
}

static kw_tensor *invoke(const char *op, kw_values args) {
    kw_values results = kw_invoke(s, kw_find_op(s, op), args, NULL);
    return results.n > 0 ? results.at[0].tensor : kw_placeholder();
}

static kw_tensor *copy_both(kw_tensor *x) {
    kw_tensor *keys = kw_zeros_like(s, x), *values = kw_zeros_like(s, x);
    kw_value to[] = {kw_tensor_value(kw_narrow(s, keys, 1, 1, 2)), kw_tensor_value(kw_narrow(s, values, 1, 2, 2))};
    kw_value from[] = {kw_tensor_value(kw_narrow(s, x, 1, 0, 2)), kw_tensor_value(kw_narrow(s, x, 1, 3, 2))};
    invoke("aten::_foreach_copy_", KW_VALUES(kw_list_value((kw_values){to, 2}), kw_list_value((kw_values){from, 2})));
    return kw_sub(s, keys, values);
}

/* The product, times one other tensor. */
#define TIMES(other, dtype)                                                                                            \
    kw_list_value(KW_VALUES(kw_tensor_value(other))), kw_floats_value((kw_floats){0}),                                 \
        kw_ints_value(KW_INTS(KW_EXPR_MUL, dtype, 0, 1, -1, -1))

static kw_tensor *gated_linear(kw_tensor *x) {
    kw_value weight = kw_tensor_value(beside(x, KW_INTS(67, x->sizes[2]))),
             bias = kw_tensor_value(beside(x, KW_INTS(67)));
    kw_tensor *gate = beside(x, KW_INTS(x->sizes[0] > 2 ? x->sizes[0] : 1, x->sizes[1], 67));
    return invoke("fused::linear", KW_VALUES(kw_tensor_value(x), weight, bias, TIMES(gate, x->dtype)));
}

static kw_tensor *experts(kw_tensor *x) {
    kw_value weight = kw_tensor_value(kw_transpose(s, beside(x, KW_INTS(3, x->sizes[1], 20)), 1, 2));
    kw_tensor *choices = kw_sub_scalar(s, indices_for(x, x->sizes[0], 7), kw_int(3));
    return invoke("fused::experts", KW_VALUES(kw_tensor_value(x), weight, kw_tensor_value(choices), kw_bool(true)));
}

/* A weight of 96 by 150, in each format, as a linear layer, as two experts and as an embedding. */
static kw_tensor *read_codes(kw_tensor *x) {
    static const kw_dtype formats[] = {KW_UINT8, KW_INT8, KW_BFLOAT16};
    kw_tensor *results[3 * KW_COUNT(formats)], **next = results;
    for (int i = 0; i < KW_COUNT(formats); i++) {
        kw_value codes =
            kw_tensor_value(sent_to(x->device, sample(formats[i], KW_INTS(6, 5, 4 << i, 16, i < 2 ? 4 : 2))));
        kw_value scales = kw_tensor_value(i < 2 ? sent_to(x->device, sample(KW_BFLOAT16, KW_INTS(6, 5, 16))) : NULL);
        kw_value gate = kw_tensor_value(beside(x, KW_INTS(96))),
                 choices = kw_tensor_value(indices_for(x, x->sizes[0], 3));
#define STORED_AS(...) scales, kw_ints_value(KW_INTS(__VA_ARGS__)), kw_bool(false), kw_none()
        *next++ = invoke("lowbit::linear", KW_VALUES(kw_tensor_value(x), codes, gate, TIMES(gate.tensor, KW_FLOAT32),
                                                     STORED_AS(96, 150)));
        *next++ = invoke("lowbit::experts",
                         KW_VALUES(kw_tensor_value(x), codes, choices, kw_bool(true), STORED_AS(2, 48, 150)));
        *next++ = invoke("lowbit::embedding", KW_VALUES(codes, kw_tensor_value(indices_for(x, x->sizes[0], 96)),
                                                        kw_dtype_value(KW_FLOAT32), STORED_AS(96, 150)));
    }
    return kw_cat_ex(s, (kw_tensors){results, KW_COUNT(results)}, 1);
}

static kw_tensor *random_bits(kw_tensor *x) {
    kw_prim_random(s, x, -7, (int64_t)UINT32_MAX - 5);
    return x;
}

static const struct {
    const char *what;
    kw_tensor *(*run)(kw_tensor *x);
    int64_t rank;
    int64_t sizes[12];
    kw_dtype dtype;
    double tolerance;
} cases[] = {
    {"a broadcast over long offset rows", broadcast_add, 2, {3, 5001}, KW_FLOAT32},
    {"more lanes than a launch has groups", broadcast_add, 2, {70000, 4}, KW_FLOAT32},
    {"several batches for each work-item", broadcast_add, 2, {301, 4001}, KW_FLOAT32},
    {"float16 without the extension", broadcast_add, 2, {5, 9}, KW_FLOAT16},
    {"bfloat16", broadcast_add, 2, {5, 9}, KW_BFLOAT16},
    {"more dimensions than a plan holds", reverse_dims, 12, {2, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 3}, KW_COMPLEX128},
    {"a sum over dimensions that do not merge", sum_apart, 3, {300, 5, 7}, KW_FLOAT32},
    {"a sum down many columns", sum_columns, 2, {130, 4100}, KW_FLOAT32},
    {"a bfloat16 sum in passes is rounded once", sum_all, 1, {70001}, KW_BFLOAT16},
    {"the first of many maxima", first_maximum, 2, {3, 40000}, KW_FLOAT32},
    {"the first NaN", first_nan, 1, {70001}, KW_FLOAT32},
    {"a scan in three levels", running_sum, 2, {17000, 2}, KW_INT64},
    {"a sort with an odd count of merges", stable_order, 2, {1000, 3}, KW_FLOAT32},
    {"a sort with an even count of merges", stable_order, 1, {100}, KW_FLOAT32},
    {"a gather", select_rows, 2, {50, 3}, KW_INT16},
    {"a scatter that adds", add_rows, 2, {50, 3}, KW_FLOAT32},
    {"a bfloat16 scatter into a view that overlaps itself", put_pairs, 3, {4, 3, 2}, KW_BFLOAT16},
    {"a scatter that replaces", last_write_stays, 1, {50}, KW_FLOAT32},
    {"a product with ragged tiles and a bias", linear, 2, {131, 75}, KW_FLOAT32},
    {"a batch of bfloat16 products", gram, 3, {3, 37, 66}, KW_BFLOAT16},
    {"softmax over long rows", softmax, 2, {3, 3001}, KW_FLOAT32, 1e-6},
    {"log_softmax down columns", log_softmax_down, 2, {70, 5}, KW_FLOAT32, 1e-6},
    {"layer norm", layer_norm, 2, {5, 1500}, KW_FLOAT32, 1e-6},
    {"group norm", group_norm, 3, {2, 6, 50}, KW_FLOAT32, 1e-6},
    {"RMS norm", rms_norm, 2, {7, 33}, KW_FLOAT32, 1e-6},
    {"causal attention with grouped heads", causal_grouped_attention, 4, {2, 4, 130, 40}, KW_FLOAT32, 1e-5},
    {"attention with hidden tiles and rows", masked_attention, 3, {2, 90, 24}, KW_FLOAT32, 1e-5},
    {"attention of a few queries", decoding_attention, 4, {2, 4, 3, 40}, KW_FLOAT32, 1e-5},
    {"vectors of floats and bools", aligned_add, 2, {301, 1004}, KW_FLOAT32},
    {"vectors of bfloat16", aligned_add, 2, {301, 1004}, KW_BFLOAT16},
    {"a transpose with ragged tiles", reverse_dims, 3, {70, 3, 45}, KW_INT16},
    {"a dilated pooling with ties and NaNs", pooled_positions, 1, {70700}, KW_FLOAT32},
    {"a bfloat16 convolution is rounded once", convolution, 4, {2, 8, 9, 7}, KW_BFLOAT16},
    {"a pair of copies", copy_both, 3, {3, 5, 7}, KW_FLOAT32},
    {"a product of few rows and its formula", gated_linear, 3, {3, 5, 301}, KW_FLOAT32},
    {"the same in bfloat16, with an operand that broadcasts", gated_linear, 3, {2, 2, 40}, KW_BFLOAT16},
    {"experts, from either end or abstaining", experts, 2, {60, 50}, KW_FLOAT32},
    {"codes and a few rows", read_codes, 2, {7, 150}, KW_FLOAT32},
    {"codes and many rows", read_codes, 2, {20, 150}, KW_FLOAT32},
    {"Philox across a carry of its counter", random_bits, 1, {5001}, KW_INT64},
};

static void compare_with_cpu(kw_device device) {
    for (int i = 0; i < KW_COUNT(cases); i++) {
        kw_tensor *x = sample(cases[i].dtype, (kw_ints){cases[i].sizes, cases[i].rank});
        kw_tensor *got = kw_to_host(s, cases[i].run(sent_to(device, x)));
        cr_assert(kw_ok(s), "%s: %s", cases[i].what, kw_error_message(s));
        const char *difference = tensors_differ(got, cases[i].run(x), cases[i].tolerance);
        cr_expect_null(difference, "%s: %s", cases[i].what, difference);
    }
}

Test(kernels, match_the_cpu) {
    compare_with_cpu(start_opencl("cache = off"));
}

/* These are the groups, teams and barriers that CUDA runs. */
Test(kernels, match_the_cpu_when_tuned_for_a_gpu) {
    compare_with_cpu(start_opencl("cache = off\ntuning = gpu\nspecialize_from = 1000000000"));
}

/* Only these read their elements in batches. */
Test(kernels, match_the_cpu_when_specialised_for_a_gpu) {
    compare_with_cpu(start_opencl("cache = off\ntuning = gpu\nspecialize_from = 0"));
}

Test(kernels, match_the_cpu_on_cuda) {
    compare_with_cpu(start_device("cuda", "cache = off\nspecialize_from = 1000000000"));
}

Test(kernels, match_the_cpu_when_specialised_on_cuda) {
    compare_with_cpu(start_device("cuda", "cache = off\nspecialize_from = 0"));
}

/* The devices have no <complex.h>. The points lie on both sides of every branch cut, near 0 and 1, and far out. */
Test(kernels, complex_functions_match_the_c_library) {
    static const double parts[] = {0.0, -0.0, 1e-4, 0.5, -0.5, 1.001, -1.001, 3, -3, 40, -40};
    kw_tensor *(*const functions[])(kw_scope *, kw_tensor *) = {kw_sqrt, kw_exp,  kw_log,   kw_sin,   kw_cos,
                                                                kw_tan,  kw_sinh, kw_cosh,  kw_tanh,  kw_asin,
                                                                kw_acos, kw_atan, kw_asinh, kw_acosh, kw_atanh};
    enum { N = KW_COUNT(parts) };
    kw_device device = start_opencl("cache = off");
    double points[N * N][2];
    for (int i = 0; i < N * N; i++) {
        points[i][0] = parts[i / N];
        points[i][1] = parts[i % N];
    }
    kw_tensor *z = tensor_of(KW_COMPLEX64, KW_INTS(N * N), (kw_floats){points[0], 2 * N * N});
    for (int i = 0; i < KW_COUNT(functions); i++) {
        const char *difference = tensors_differ(functions[i](s, sent_to(device, z)), functions[i](s, z), 1e-5);
        cr_expect_null(difference, "function %d: %s", i, difference);
    }
}

#include "support.h"
#include <keyway/inspect.h>
#include <keyway/ops.h>
#include <string.h>

TestSuite(variants, .init = start_runtime, .fini = close_scope);

/* The operators of the layout plugins have kernels in place of rules. */
static bool has_own_kernel(const kw_op *op) {
    const kw_key *keys;
    for (int64_t i = kw_keys(s, &keys) - 1; i >= 0; i--) {
        if (kw_describe_key(s, keys[i])->is_layer || keys[i] != kw_key_on(keys[i], kw_host_device().key)) continue;
        const kw_entry_info *entry = kw_table_entry(s, op, keys[i], 0);
        if (entry->outcome == KW_ENTRY_RUNS && !entry->is_fallback) return true;
    }
    return false;
}

Test(variants, every_operator_has_rules_or_a_kernel) {
    const kw_op *const *ops;
    int64_t n = kw_ops(s, &ops);
    cr_assert_gt(n, 400);
    for (int64_t i = 0; i < n; i++) {
        const char *name = kw_op_name(ops[i]);
        bool is_ours = !strncmp(name, "aten::", strlen("aten::")) || kw_op_has_tag(ops[i], "implicit");
        if (is_ours) cr_expect(kw_op_rules(ops[i]) || has_own_kernel(ops[i]), "nothing serves %s", name);
    }
}

Test(variants, know_their_functional_counterparts) {
    static const char *const pairs[][2] = {
        {"aten::add_.Tensor", "aten::add.Tensor"},
        {"aten::add.out", "aten::add.Tensor"},
        {"aten::pow_.Scalar", "aten::pow.Tensor_Scalar"},
        {"aten::sum.IntList_out", "aten::sum.dim_IntList"},
        {"aten::transpose_", "aten::transpose.int"},
        {"aten::squeeze_.dims", "aten::squeeze.dims"},
        {"aten::copy_", "aten::copy"},
        {"aten::view_copy.dtype", "aten::view.dtype"},
        {"aten::_foreach_add_.Scalar", "aten::_foreach_add.Scalar"},
        {"aten::index_copy", "none"},
        {"aten::_to_copy", "none"},
    };
    for (int64_t i = 0; i < KW_COUNT(pairs); i++) {
        const kw_op *functional = kw_op_property(kw_find_op(s, pairs[i][0]), "functional");
        cr_expect_str_eq(functional ? kw_op_name(functional) : "none", pairs[i][1], "for %s", pairs[i][0]);
    }
}

Test(variants, in_place_keep_the_dtype_and_shape) {
    kw_tensor *t = TENSOR(KW_INT8, KW_INTS(3), 100, 100, 1);
    cr_expect_eq(kw_cumsum_(s, t, 0), t);
    EXPECT_TENSOR(t, TENSOR(KW_INT8, KW_INTS(3), 100, -56, -55), 0);
    kw_cumsum__ex(s, t, 0, KW_FLOAT32);
    EXPECT_ERROR(KW_INVALID, "float32", "int8[3]");

    kw_tensor *square = kw_eye(s, 2);
    kw_addmm_(s, VECTOR(1, 2), square, square);
    EXPECT_ERROR(KW_INVALID, "[2, 2]", "float32[2]");
}

Test(variants, out_is_resized_and_sets_the_dtype) {
    kw_tensor *out = kw_to(s, kw_empty(s, KW_INTS(0)), KW_FLOAT64);
    cr_expect_eq(kw_sum_intlist_out(s, kw_ones(s, KW_INTS(2, 3)), KW_INTS(0), out), out);
    EXPECT_TENSOR(out, TENSOR(KW_FLOAT64, KW_INTS(3), 2, 2, 2), 0);
    kw_tensor *square = kw_eye(s, 2);
    kw_mm_out(s, square, square, out);
    EXPECT_ERROR(KW_INVALID, "float32", "float64[3]");
    EXPECT_NUMBERS(out, 2, 2, 2);
}

static void call_named(const char *name, kw_values args) {
    kw_invoke(s, kw_find_op(s, name), args, NULL);
}

Test(variants, sequences_and_draws_fit_their_target) {
    kw_tensor *x = kw_zeros(s, KW_INTS(2, 3)), *flags = kw_zeros_like(s, kw_to(s, x, KW_BOOL)), *order = VECTOR(0);
    call_named("aten::linspace.out",
               KW_VALUES(kw_int(0), kw_int(3), kw_int(4), kw_tensor_value(kw_narrow(s, x, 1, 1, 2))));
    EXPECT_NUMBERS(x, 0, 0, 1, 0, 2, 3);
    call_named("aten::bernoulli.out",
               KW_VALUES(kw_tensor_value(kw_ones_like(s, x)), kw_none(), kw_tensor_value(flags)));
    EXPECT_NUMBERS(flags, 1, 1, 1, 1, 1, 1);
    call_named("aten::randperm.out", KW_VALUES(kw_int(4), kw_tensor_value(order)));
    EXPECT_TENSOR(kw_sum(s, order), kw_sum(s, VECTOR(6)), 0);
}

Test(variants, a_result_cannot_tell_the_sign_before_a_negative_slope) {
    kw_value x = kw_tensor_value(VECTOR(1));
    call_named("aten::leaky_relu_backward", KW_VALUES(x, x, kw_float(-1), kw_bool(true)));
    EXPECT_ERROR(KW_INVALID, "out-of-place");
    call_named("aten::elu_backward", KW_VALUES(x, kw_float(-1), kw_int(1), kw_int(1), kw_bool(true), x));
    EXPECT_ERROR(KW_INVALID, "out-of-place");
}

Test(variants, refuse_overlapping_writes) {
    kw_tensor *t = VECTOR(1, 2, 3, 4);
    kw_tensor *index = TENSOR(KW_INT64, KW_INTS(2), 0, 1);
    kw_index_add_(s, t, 0, index, kw_narrow(s, t, 0, 1, 2));
    EXPECT_ERROR(KW_INVALID, "aten::index_add_");
    kw_cumsum_(s, kw_expand(s, t, KW_INTS(2, 4)), 0);
    EXPECT_ERROR(KW_INVALID, "aten::cumsum_");
    kw_cat_out(s, KW_TENSORS(t, t), t);
    EXPECT_ERROR(KW_INVALID, "aten::cat.out");
    EXPECT_NUMBERS(t, 1, 2, 3, 4);
}

Test(variants, copies_of_views_are_contiguous_and_their_own) {
    kw_tensor *t = TENSOR(KW_FLOAT32, KW_INTS(2, 2), 1, 2, 3, 4);
    kw_tensors columns = kw_unbind_copy_ex(s, t, 1);
    kw_tensor *flat = kw_view_copy(s, kw_t(s, t), KW_INTS(4));
    kw_zero_(s, t);
    cr_assert_eq(columns.n, 2);
    cr_expect(kw_is_contiguous(columns.at[1]));
    EXPECT_NUMBERS(columns.at[1], 2, 4);
    EXPECT_NUMBERS(flat, 1, 3, 2, 4);
}

Test(variants, foreach_pairs_the_items_of_its_lists) {
    kw_tensors list = KW_TENSORS(VECTOR(1, 2), VECTOR(3));
    kw__foreach_add__list_ex(s, list, kw__foreach_mul(s, list, kw_int(10)), kw_int(2));
    EXPECT_NUMBERS(list.at[0], 21, 42);
    EXPECT_NUMBERS(list.at[1], 63);
    kw__foreach_mul__list(s, list, KW_TENSORS(list.at[0]));
    EXPECT_ERROR(KW_INVALID, "2 and 1");
}

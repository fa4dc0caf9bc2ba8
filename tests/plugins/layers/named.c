#include "support.h"

#include <keyway/named.h>
#include <string.h>

/* With an autograd key on tensors, composite operators would be taken apart above the Named key. */
static void claim_autograd(kw_scope *init) {
    kw_register_fallback(init, kw_claim_layer(init, "Autograd", NULL), kw_fallthrough);
}

static void start_with_autograd_key(void) {
    start_with_plugin(claim_autograd);
}

TestSuite(named, .init = start_runtime, .fini = close_scope);
TestSuite(named_below_autograd, .init = start_with_autograd_key, .fini = close_scope);

#define NAMES(...) KW_DIMNAMES(s, __VA_ARGS__)

/* Ones, with size 2 in each dimension. */
static kw_tensor *ones_named(kw_values names) {
    static const int64_t twos[] = {2, 2, 2, 2};
    return kw_refine_names(s, kw_ones(s, (kw_ints){twos, names.n}), names);
}
#define ONES(...) ones_named(NAMES(__VA_ARGS__))

static const char *names_differ(kw_tensor *t, const char *want) {
    kw_values names = kw_named_names(s, t);
    const char *got = "";
    for (int64_t d = 0; d < names.n; d++) got = kw_format(s, "%s%s%s", got, d ? " " : "", names.at[d].string);
    if (!kw_ok(s)) return kw_error_message(s);
    return strcmp(got, want) == 0 ? NULL : kw_format(s, "the names are \"%s\", not \"%s\"", got, want);
}
#define EXPECT_NAMES(t, want) EXPECT_NO_DIFFERENCE(names_differ(t, want))

Test(named, each_dimension_has_a_unique_name_or_none) {
    EXPECT_NAMES(VECTOR(1), "*");
    EXPECT_NAMES(ONES("*", "größe", "*", "_x1"), "* größe * _x1");
    ONES("N", "N");
    EXPECT_ERROR(KW_INVALID, "N twice");
    ONES("two words");
    EXPECT_ERROR(KW_INVALID, "two words");
    ONES("1st");
    EXPECT_ERROR(KW_INVALID, "1st");
    kw_refine_names(s, VECTOR(1), NAMES("N", "C"));
    EXPECT_ERROR(KW_INVALID, "2 names", "1 dimensions");
}

Test(named, refine_names_only_adds_names) {
    kw_tensor *x = ONES("N", "*", "*");
    EXPECT_NAMES(kw_refine_names(s, x, NAMES("N", "C", "*")), "N C *");
    EXPECT_NAMES(kw_refine_names(s, x, NAMES("...", "W")), "N * W");
    EXPECT_NAMES(x, "N * *");
    kw_refine_names(s, x, NAMES("B", "..."));
    EXPECT_ERROR(KW_INVALID, "already N");
    kw_refine_names(s, x, NAMES("*", "..."));
    EXPECT_ERROR(KW_INVALID, "already N");
    kw_refine_names(s, x, NAMES("...", "..."));
    EXPECT_ERROR(KW_INVALID, "more than one");
}

Test(named, rename_gives_a_view_with_any_names) {
    kw_tensor *x = ONES("N", "C");
    kw_tensor *renamed = kw_rename(s, x, NAMES("C", "*"));
    EXPECT_NAMES(renamed, "C *");
    cr_expect_eq(renamed->storage, x->storage);
    kw_tensor *bare = kw_rename(s, x, (kw_values){NULL, -1});
    EXPECT_NAMES(bare, "* *");
    cr_expect_not(kw_keyset_has(bare->keys, kw_find_key(s, "Named")));
}

Test(named, align_to_permutes_and_adds_dimensions) {
    kw_tensor *x = kw_refine_names(s, TENSOR(KW_FLOAT32, KW_INTS(2, 3), 1, 2, 3, 4, 5, 6), NAMES("N", "C"));
    kw_tensor *aligned = kw_align_to(s, x, NAMES("C", "H", "N"));
    EXPECT_NAMES(aligned, "C H N");
    EXPECT_TENSOR(aligned, TENSOR(KW_FLOAT32, KW_INTS(3, 1, 2), 1, 4, 2, 5, 3, 6), 0);
    cr_expect_eq(aligned->storage, x->storage);
    EXPECT_NAMES(kw_align_to(s, ONES("N", "*", "C", "W"), NAMES("C", "...", "N")), "C * W N");
    kw_align_to(s, x, NAMES("C"));
    EXPECT_ERROR(KW_INVALID, "dimension 0", "[N, C]");
    kw_align_to(s, ONES("N", "*"), NAMES("N", "*"));
    EXPECT_ERROR(KW_INVALID, "dimension 1");
    kw_align_to(s, x, NAMES("N", "C", "N"));
    EXPECT_ERROR(KW_INVALID, "N twice");
}

Test(named, pointwise_operators_unify_from_the_right) {
    kw_tensor *x = ONES("N", "*");
    kw_tensor *sum = kw_add(s, x, ONES("C"));
    EXPECT_NAMES(sum, "N C");
    EXPECT_NUMBERS(sum, 2, 2, 2, 2);
    EXPECT_NAMES(kw_mul(s, x, ONES("B", "*", "*")), "B N *");
    EXPECT_NAMES(kw_exp(s, x), "N *");
    EXPECT_NAMES(kw_add(s, VECTOR(1, 2), x), "N *");
    EXPECT_NAMES(kw_isclose(s, x, sum), "N C");
    EXPECT_NAMES(kw_where(s, kw_isnan(s, x), VECTOR(1), sum), "N C");
}

Test(named, two_different_names_are_an_error) {
    kw_tensor *x = ONES("N", "C");
    kw_add_(s, x, ONES("W"));
    EXPECT_ERROR(KW_INVALID, "[N, C]", "[W]");
    EXPECT_NUMBERS(x, 1, 1, 1, 1);
    kw_add(s, ONES("N"), kw_rename(s, x, NAMES("N", "*")));
    EXPECT_ERROR(KW_INVALID, "N twice");
}

Test(named, written_tensors_take_the_names) {
    kw_tensor *x = ONES("N", "*"), *out = ONES("old");
    kw_mul_(s, x, ONES("C"));
    EXPECT_NAMES(x, "N C");
    kw_add_out(s, x, x, out);
    EXPECT_NAMES(out, "N C");
}

Test(named, copies_keep_names) {
    kw_tensor *x = ONES("N", "C");
    EXPECT_NAMES(kw_clone(s, x), "N C");
    EXPECT_NAMES(kw_to(s, x, KW_INT64), "N C");
    EXPECT_NAMES(kw_zeros_like(s, x), "N C");
    EXPECT_NAMES(kw_new_zeros(s, x, KW_INTS(2, 2)), "* *");
    EXPECT_NAMES(kw_copy_(s, kw_empty(s, KW_INTS(2, 2)), x), "N C");
}

Test(named, reductions_take_a_name_and_drop_it) {
    kw_tensor *x = kw_refine_names(s, TENSOR(KW_FLOAT32, KW_INTS(2, 3), 1, 2, 3, 6, 5, 4), NAMES("N", "C"));
    kw_tensor *sum = kw_sum_dim_dimnamelist(s, x, NAMES("N"));
    EXPECT_NAMES(sum, "C");
    EXPECT_NUMBERS(sum, 7, 7, 7);
    kw_tuple largest = kw_max_names_dim(s, x, "C");
    EXPECT_NAMES(largest.at[0], "N");
    EXPECT_NAMES(largest.at[1], "N");
    EXPECT_NUMBERS(largest.at[1], 2, 0);
    EXPECT_NAMES(kw_mean_names_dim_ex(s, x, NAMES("C"), true, KW_NO_DTYPE), "N C");
    EXPECT_NUMBERS(kw_sum_dim_dimnamelist(s, x, NAMES("C", "N")), 21);
    kw_sum_dim_dimnamelist(s, x, NAMES("H"));
    EXPECT_ERROR(KW_INVALID, "H", "[N, C]");
}

Test(named, every_reduction_by_name_finds_its_overload) {
    static const char *const ops[] = {
        "all.dimname",         "any.dimname",          "logsumexp.names",          "max.names_dim",
        "mean.names_dim",      "min.names_dim",        "prod.dim_Dimname",         "std.correction_names",
        "sum.dim_DimnameList", "var.correction_names", "var_mean.correction_names"};
    kw_value x = kw_tensor_value(ONES("N", "C", "W"));
    for (int i = 0; i < KW_COUNT(ops); i++) {
        const kw_op *op = kw_find_op(s, kw_format(s, "aten::%s", ops[i]));
        kw_value dim = kw_op_schema(op)->args[1].list_depth ? kw_list_value(NAMES("C")) : kw_string_value("C");
        kw_values results = kw_invoke(s, op, KW_VALUES(x, dim), NULL);
        EXPECT_OK();
        EXPECT_NAMES(results.at[0].tensor, "N W");
    }
}

Test(named, reductions_by_position_drop_names_too) {
    kw_tensor *x = ONES("N", "C", "W");
    EXPECT_NAMES(kw_amax_ex(s, x, KW_INTS(-1, 0), false), "C");
    EXPECT_NAMES(kw_argmax_ex(s, x, kw_int(1), false), "N W");
    EXPECT_NAMES(kw_sum(s, x), "");
    EXPECT_NAMES(kw_any_dims_ex(s, x, KW_NO_INTS, false), "N C W");
}

Test(named, permutations_carry_names) {
    kw_tensor *x = ONES("N", "*", "W");
    EXPECT_NAMES(kw_permute(s, x, KW_INTS(-1, 0, 1)), "W N *");
    EXPECT_NAMES(kw_transpose(s, x, 0, 1), "* N W");
    EXPECT_NAMES(kw_transpose_dimname(s, x, "W", "N"), "W * N");
    EXPECT_NAMES(kw_movedim(s, x, 0, 2), "* W N");
    EXPECT_NAMES(kw_t(s, ONES("N", "C")), "C N");
    EXPECT_NAMES(kw_t(s, ONES("N")), "N");
    EXPECT_NAMES(kw_t_(s, ONES("N", "C")), "C N");
}

static void expect_products_to_carry_names(void) {
    kw_tensor *a = ONES("N", "K"), *b = ONES("J", "M"), *batch = ONES("B", "N", "K"), *v = ONES("M");
    EXPECT_NAMES(kw_mm(s, a, b), "N M");
    EXPECT_NAMES(kw_mv(s, a, v), "N");
    EXPECT_NAMES(kw_dot(s, v, v), "");
    EXPECT_NAMES(kw_bmm(s, batch, ONES("*", "K", "M")), "B N M");
    EXPECT_NAMES(kw_addmm(s, v, a, ONES("*", "*")), "N M");
    EXPECT_NAMES(kw_matmul(s, batch, ONES("H", "*", "K", "M")), "H B N M");
    EXPECT_NAMES(kw_matmul(s, v, batch), "B K");
    EXPECT_NAMES(kw_outer(s, v, ONES("N")), "M N");
    kw_tensor *y = kw_linear_ex(s, batch, ONES("M", "K"), v);
    EXPECT_NAMES(y, "B N M");
    EXPECT_NUMBERS(y, 3, 3, 3, 3, 3, 3, 3, 3);

    kw_mm(s, a, kw_t(s, a));
    EXPECT_ERROR(KW_INVALID, "N twice");
    kw_matmul(s, batch, ONES("H", "K", "M"));
    EXPECT_ERROR(KW_INVALID, "[B]", "[H]");
}

Test(named, matrix_products_carry_names) {
    expect_products_to_carry_names();
}

Test(named_below_autograd, matrix_products_carry_names) {
    expect_products_to_carry_names();
}

Test(named, any_other_operator_refuses_names) {
    kw_tensor *x = ONES("N", "C");
    kw_view(s, x, KW_INTS(4));
    EXPECT_ERROR(KW_UNSUPPORTED, "view", "[N, C]", "rename");
    kw_cat(s, KW_TENSORS(kw_ones(s, KW_INTS(2, 2)), x));
    EXPECT_ERROR(KW_UNSUPPORTED, "cat", "[N, C]");
    kw_cumsum(s, x, 0);
    EXPECT_ERROR(KW_UNSUPPORTED, "cumsum");
    kw_reshape(s, x, KW_INTS(4));
    EXPECT_ERROR(KW_UNSUPPORTED, "[N, C]");
    EXPECT_NUMBERS(kw_view(s, kw_rename(s, x, NAMES("*", "*")), KW_INTS(4)), 1, 1, 1, 1);
}

Test(named, names_pass_through_the_lazy_layers) {
    kw_tensor *x = ONES("N");
    kw_tensor *negated = kw__neg_view(s, x);
    EXPECT_NAMES(kw_add_(s, negated, x), "N");
    EXPECT_NUMBERS(x, 0, 0);
    kw_tensor *zeros = kw__efficientzerotensor(s, KW_INTS(2, 2));
    EXPECT_NAMES(kw_mul(s, zeros, x), "* N");
    EXPECT_NAMES(kw_add(s, kw_refine_names(s, zeros, NAMES("B", "*")), x), "B N");
}

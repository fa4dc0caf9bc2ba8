#include "support.h"

#include <math.h>

TestSuite(zerotensor, .init = start_runtime, .fini = close_scope);

#define ZEROS(...) kw__efficientzerotensor(s, KW_INTS(__VA_ARGS__))

static bool is_zero(const kw_tensor *t) {
    EXPECT_OK();
    return kw_keyset_has(t->keys, kw_find_key(s, "ZeroTensor")) && t->storage->memory == NULL;
}

Test(zerotensor, has_no_memory_at_any_size_and_nor_do_its_views_and_products) {
    kw_tensor *huge = ZEROS(1 << 20, 1 << 20);
    cr_expect(is_zero(huge));
    cr_expect(is_zero(kw_t(s, huge)));
    cr_expect(is_zero(kw_mm(s, huge, huge)));
    cr_expect(is_zero(kw_sub(s, huge, huge)));
    EXPECT_NUMBERS(kw_narrow(s, kw_select(s, huge, 0, 5), 0, 0, 2), 0, 0);
}

Test(zerotensor, shortcuts_do_not_read_the_other_operand) {
    kw_tensor *zeros = ZEROS(2), *x = VECTOR(INFINITY, NAN);
    kw_tensor *matrix = kw_expand(s, x, KW_INTS(2, 2));
    kw_tensor *results[] = {kw_mul(s, zeros, x),
                            kw_mul(s, x, zeros),
                            kw_div(s, zeros, x),
                            kw_dot(s, x, zeros),
                            kw_mv(s, matrix, zeros),
                            kw_matmul(s, zeros, matrix),
                            kw_mul_scalar(s, zeros, kw_float(NAN))};
    for (int i = 0; i < KW_COUNT(results); i++) cr_expect(is_zero(results[i]), "result %d", i);
}

Test(zerotensor, shortcuts_promote_broadcast_and_check) {
    kw_tensor *product = kw_mul(s, ZEROS(2, 1), TENSOR(KW_FLOAT64, KW_INTS(2), 1, 2));
    EXPECT_TENSOR(product, TENSOR(KW_FLOAT64, KW_INTS(2, 2), 0, 0, 0, 0), 0);
    kw_mul(s, ZEROS(3), VECTOR(1, 2));
    EXPECT_ERROR(KW_INVALID, "3", "2");
}

Test(zerotensor, other_operators_see_zeros) {
    kw_tensor *zeros = ZEROS(2), *x = VECTOR(1, -2);
    kw_tensor *sum = kw_add(s, zeros, x);
    cr_expect_neq(sum->storage, x->storage);
    EXPECT_NUMBERS(sum, 1, -2);
    EXPECT_NUMBERS(kw_sub_ex(s, zeros, x, kw_int(2)), -2, 4);
    EXPECT_NUMBERS(kw_div(s, x, zeros), INFINITY, -INFINITY);
    EXPECT_NUMBERS(kw_div(s, zeros, zeros), NAN, NAN);
    EXPECT_NUMBERS(kw_cos(s, zeros), 1, 1);
    EXPECT_NUMBERS(kw_cat(s, KW_TENSORS(x, zeros)), 1, -2, 0, 0);
    EXPECT_NUMBERS(kw_copy_(s, x, zeros), 0, 0);
}

Test(zerotensor, is_immutable_but_its_clone_is_not) {
    kw_tensor *zeros = ZEROS(2), *x = VECTOR(1, 2);
    kw_add_(s, zeros, x);
    EXPECT_ERROR(KW_INVALID, "immutable", "clone");
    kw_copy_(s, kw_view(s, zeros, KW_INTS(1, 2)), x);
    EXPECT_ERROR(KW_INVALID, "immutable");
    kw_mul_out(s, x, x, zeros);
    EXPECT_ERROR(KW_INVALID, "immutable");
    kw__foreach_add_(s, KW_TENSORS(x, zeros), kw_int(1));
    EXPECT_ERROR(KW_INVALID, "immutable");
    kw_resize_(s, zeros, KW_INTS(9));
    EXPECT_ERROR(KW_INVALID, "immutable");
    EXPECT_NUMBERS(kw_add_(s, kw_clone(s, zeros), x), 1, 2);
}

#include "functions.h"

#include <keyway/random.h>

TestSuite(vmap, .init = start_runtime, .fini = close_scope);

static kw_tensor *map(binary *f, kw_tensor *x, int64_t x_dim, kw_tensor *y, int64_t y_dim) {
    return call_with(mapped(closure_of(f), x_dim, y_dim), x, y);
}

static kw_tensor *matrix(void) {
    return TENSOR(KW_FLOAT32, KW_INTS(3, 2), 1, 2, 3, 4, 5, 6);
}

FUNCTION(sum_of_first_dim) {
    return kw_sum_dim_intlist(s, x, KW_INTS(0));
}

Test(vmap, promotion_and_dims_follow_the_samples_rank) {
    kw_tensor *product = map(kw_mul, matrix(), 0, TENSOR(KW_FLOAT64, KW_INTS(3), 1, 10, 100), 0);
    EXPECT_TENSOR(product, TENSOR(KW_FLOAT32, KW_INTS(3, 2), 1, 2, 30, 40, 500, 600), 0);
    kw_tensor *of_scalars = map(kw_mul, VECTOR(1, 2), 0, TENSOR(KW_FLOAT64, KW_NO_INTS, 3), KW_UNMAPPED);
    EXPECT_TENSOR(of_scalars, TENSOR(KW_FLOAT64, KW_INTS(2), 3, 6), 0);
    EXPECT_TENSOR(map(sum_of_first_dim, VECTOR(10, 20), 0, NULL, 0), VECTOR(10, 20), 0);
}

FUNCTION(second) {
    (void)s, (void)x;
    return y;
}

static kw_tensor *with_out_dim(binary *f, int64_t dim) {
    kw_vmap_options options = {sizeof options, KW_INTS(-1, KW_UNMAPPED), KW_INTS(dim)};
    return call_with(kw_func_vmap(s, closure_of(f), &options), matrix(), VECTOR(10, 20, 30));
}

Test(vmap, in_and_out_dims) {
    EXPECT_TENSOR(with_out_dim(kw_add, 0), TENSOR(KW_FLOAT32, KW_INTS(2, 3), 11, 23, 35, 12, 24, 36), 0);
    EXPECT_TENSOR(with_out_dim(kw_add, -1), TENSOR(KW_FLOAT32, KW_INTS(3, 2), 11, 12, 23, 24, 35, 36), 0);
    EXPECT_NUMBERS(with_out_dim(second, 1), 10, 10, 20, 20, 30, 30);
    EXPECT_NUMBERS(with_out_dim(second, KW_UNMAPPED), 10, 20, 30);
    with_out_dim(kw_add, KW_UNMAPPED);
    EXPECT_ERROR(KW_INVALID, "output 0", "differs from sample to sample");
    with_out_dim(kw_add, 2);
    EXPECT_ERROR(KW_INVALID, "output 0", "dimension 2");
}

Test(vmap, bad_inputs_are_named) {
    map(kw_add, matrix(), 0, matrix(), 1);
    EXPECT_ERROR(KW_INVALID, "input 1", "2 samples", "has 3");
    map(kw_add, matrix(), 2, matrix(), 0);
    EXPECT_ERROR(KW_INVALID, "input 0", "float32[3, 2]", "dimension 2");
    map(kw_add, matrix(), KW_UNMAPPED, matrix(), KW_UNMAPPED);
    EXPECT_ERROR(KW_INVALID, "needs an input to map");
    kw_apply(s, mapped(closure_of(kw_add), 0, 0), KW_TENSORS(matrix(), matrix(), matrix()));
    EXPECT_ERROR(KW_INVALID, "2 in_dims for 3 inputs");
}

FUNCTION(add_to_first_row) {
    return kw_add_(s, kw_select(s, x, 0, 0), y);
}

Test(vmap, writes_reach_the_callers_tensor) {
    kw_tensor *x = matrix();
    map(add_to_first_row, x, 1, VECTOR(10, 20), 0);
    EXPECT_NUMBERS(x, 11, 22, 3, 4, 5, 6);
}

Test(vmap, a_shared_target_is_refused_and_left_as_it_was) {
    kw_tensor *shared = VECTOR(1, 2);
    map(kw_add_, shared, KW_UNMAPPED, matrix(), 0);
    EXPECT_ERROR(KW_INVALID, "aten::add_", "in place", "float32[2]", "share");
    EXPECT_NUMBERS(shared, 1, 2);
}

static kw_tensor *escaped;

FUNCTION(let_escape) {
    escaped = kw_retain(x);
    return kw_sum(s, x);
}

Test(vmap, a_tensor_that_escapes_is_an_error_but_from_grad_is_its_value) {
    map(let_escape, matrix(), 0, NULL, 0);
    kw_neg(s, kw_adopt(s, escaped));
    EXPECT_ERROR(KW_INVALID, "aten::neg", "float32[2]", "escaped", "vmap");
    map(kw_add, matrix(), 0, escaped, KW_UNMAPPED);
    EXPECT_ERROR(KW_INVALID, "escaped");
    map(second, matrix(), 0, escaped, KW_UNMAPPED);
    EXPECT_ERROR(KW_INVALID, "escaped");
    call_with(kw_func_grad(s, closure_of(let_escape), NULL), VECTOR(1), NULL);
    EXPECT_NUMBERS(kw_neg(s, kw_adopt(s, escaped)), -1);
}

FUNCTION(branch) {
    return kw_is_nonzero(s, x) ? x : y;
}

Test(vmap, values_cannot_steer_the_function) {
    map(branch, VECTOR(0, 1), 0, VECTOR(2, 3), 0);
    EXPECT_ERROR(KW_INVALID, "vmap cannot turn a mapped tensor into a number");
}

static void reverse_kernel(kw_call *c) {
    kw_return(c, kw_flip(kw_call_scope(c), kw_arg_tensor(c, 0), KW_INTS(0)));
}

FUNCTION(reverse) {
    kw_values results = kw_invoke(s, kw_find_op(s, "test::reverse"), KW_VALUES(kw_tensor_value(x)), NULL);
    return kw_ok(s) ? results.at[0].tensor : x;
}

static void define_reverse(const char *key) {
    kw_define(s, "test::reverse(Tensor x) -> Tensor", NULL);
    kw_register_kernel(s, "test::reverse", kw_find_key(s, key), reverse_kernel);
}

Test(vmap, an_operator_with_no_rule_is_looped_and_counted) {
    define_reverse("CPU");
    EXPECT_NUMBERS(map(reverse, matrix(), 0, NULL, 0), 2, 1, 4, 3, 6, 5);
    cr_expect_eq(kw_vmap_loop_count(s), 1);
    map(reverse, kw_zeros(s, KW_INTS(0, 2)), 0, NULL, 0);
    EXPECT_ERROR(KW_INVALID, "test::reverse", "no batching rule", "0 samples");
}

Test(vmap, a_composite_operator_needs_no_loop) {
    define_reverse("CompositeImplicitAutograd");
    EXPECT_NUMBERS(map(reverse, matrix(), 0, NULL, 0), 2, 1, 4, 3, 6, 5);
    cr_expect_eq(kw_vmap_loop_count(s), 0);
}

FUNCTION(factory) {
    return kw_rand(s, kw_sizes(x));
}

FUNCTION(fill) {
    return kw_normal_(s, kw_empty_like(s, x));
}

FUNCTION(drop_shared) {
    (void)x;
    return kw_dropout(s, y, 0.5, true);
}

FUNCTION(shuffle) {
    return kw_randperm(s, x->numel);
}

FUNCTION(choose) {
    return kw_multinomial(s, y, x->numel);
}

static kw_tensor *draw(binary *f, kw_randomness randomness) {
    kw_vmap_options options = {sizeof options, KW_INTS(0, KW_UNMAPPED), .randomness = randomness};
    kw_tensor *ones = kw_ones(s, KW_INTS(64));
    return call_with(kw_func_vmap(s, closure_of(f), &options), kw_zeros(s, KW_INTS(2, 64)), ones);
}

static bool samples_agree(kw_tensor *batch) {
    kw_tensor *first = kw_select(s, batch, 0, 0);
    return kw_equal(s, first, kw_select(s, batch, 0, 1));
}

Test(vmap, randomness) {
    binary *const drawers[] = {factory, fill, drop_shared, shuffle, choose};
    kw_generator_seed(s, NULL, 1);
    for (int i = 0; i < KW_COUNT(drawers); i++) {
        draw(drawers[i], KW_RANDOMNESS_ERROR);
        EXPECT_ERROR(KW_INVALID, "randomness", "same", "different");
        cr_expect(samples_agree(draw(drawers[i], KW_RANDOMNESS_SAME)), "function %d", i);
        cr_expect_not(samples_agree(draw(drawers[i], KW_RANDOMNESS_DIFFERENT)), "function %d", i);
        EXPECT_OK();
    }
}

FUNCTION(toss) {
    return kw_bernoulli(s, x);
}

Test(vmap, mapped_probabilities_need_different_draws) {
    draw(toss, KW_RANDOMNESS_SAME);
    EXPECT_ERROR(KW_INVALID, "the same draw", "different");
    EXPECT_TENSOR(draw(toss, KW_RANDOMNESS_DIFFERENT), kw_zeros(s, KW_INTS(2, 64)), 0);
}

FUNCTION(to_channels_last) {
    kw_tensor *copy = kw_contiguous_ex(s, x, KW_CHANNELS_LAST);
    cr_expect_eq(copy->strides[1], 1);
    return copy;
}

Test(vmap, a_memory_format_is_the_samples) {
    kw_tensor *x = numbers(KW_INTS(2, 2, 3, 2, 2));
    EXPECT_TENSOR(map(to_channels_last, x, 0, NULL, 0), x, 0);
}

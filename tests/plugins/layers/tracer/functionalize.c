#include "procedures.h"

TestSuite(functionalize, .init = start_runtime, .fini = close_scope);

static kw_view_policy views = KW_REPLAY_VIEWS;

static kw_values functionalized(kw_scope *s, kw_tensors inputs, void *f) {
    return kw_functionalize(s, *(const kw_procedure *)f, inputs, views);
}

/* What the layers below see, as the function runs once. */
static kw_graph *seen_below(const kw_procedure *f, kw_tensors inputs) {
    return kw_make_fx(s, (kw_procedure){functionalized, (void *)f}, inputs, NULL);
}

Test(functionalize, a_view_stays_linked_to_its_base_after_a_flush) {
    kw_enter_functionalize(s, KW_REPLAY_VIEWS);
    kw_tensor *x = kw_zeros(s, KW_INTS(2));
    kw_tensor *v = kw_view(s, x, KW_INTS(2, 1));
    kw_from_functional(s, x);
    kw_from_functional(s, v);
    kw_fill_(s, kw_select(s, v, 0, 0), kw_int(1));
    cr_expect_eq(kw_as_float(kw_item(s, kw_select(s, x, 0, 0))), 1);
    cr_expect_eq(kw_as_float(kw_item(s, kw_sum(s, x))), 1);
}

PROCEDURE(bump_first) {
    kw_add_(s, x[0], kw_scalar(s, 1));
    return GIVE(kw_mul(s, x[1], kw_scalar(s, 10)));
}

Test(functionalize, inputs_may_alias) {
    kw_tensor *a = VECTOR(1, 2);
    EXPECT_NUMBERS(only(kw_functionalize(s, bump_first, KW_TENSORS(a, kw_view(s, a, KW_INTS(2))), views)), 20, 30);
    EXPECT_NUMBERS(a, 2, 3);
    EXPECT_NUMBERS(only(kw_functionalize(s, bump_first, KW_TENSORS(a, a), views)), 30, 40);
    EXPECT_NUMBERS(a, 3, 4);

    kw_tensor *all = VECTOR(1, 2, 3, 4);
    kw_tensors overlapping = KW_TENSORS(kw_narrow(s, all, 0, 1, 2), kw_narrow(s, all, 0, 2, 2));
    EXPECT_NUMBERS(only(kw_functionalize(s, bump_first, overlapping, views)), 40, 40);
    EXPECT_NUMBERS(all, 1, 3, 4, 4);
}

PROCEDURE(bump_and_select) {
    kw_tensor *last = kw_select(s, x[0], 0, -1);
    kw_add_(s, x[0], kw_scalar(s, 1));
    return GIVE(last);
}

Test(functionalize, a_view_of_a_written_input_aliases_it) {
    kw_tensor *all = VECTOR(1, 2, 3, 4);
    kw_tensor *last = only(kw_functionalize(s, bump_and_select, KW_TENSORS(kw_narrow(s, all, 0, 1, 2)), views));
    EXPECT_NUMBERS(last, 4);
    kw_zero_(s, last);
    EXPECT_NUMBERS(all, 1, 3, 0, 4);
}

Test(functionalize, a_write_moves_the_inputs_version_on) {
    kw_tensor *x = VECTOR(1, 2);
    kw_enter_functionalize(s, KW_REPLAY_VIEWS);
    kw_tensors wrappers = kw_to_functional(s, KW_TENSORS(x));
    kw_add_(s, wrappers.at[0], kw_scalar(s, 1));
    cr_expect_eq(x->storage->version, 0);
    kw_finish_functional(s, KW_TENSORS(x), wrappers, (kw_values){0});
    cr_expect_gt(x->storage->version, 0);
}

PROCEDURE(fill_bits) {
    return GIVE(kw_fill_(s, kw_view_dtype(s, x[0], KW_INT32), kw_int(0x3f800000)));
}

PROCEDURE(copy_as_float) {
    return GIVE(kw_copy_(s, kw_view_dtype(s, x[0], KW_FLOAT32), x[1]));
}

PROCEDURE(write_a_pair) {
    kw_tensor *pair = kw_view_as_complex(s, kw_narrow(s, x[0], 0, 2, 2));
    return GIVE(kw_fill_(s, pair, kw_int(7)));
}

Test(functionalize, writes_through_another_dtype) {
    kw_tensor *x = VECTOR(0, 0);
    cr_expect_str_eq(operators(seen_below(&fill_bits, KW_TENSORS(x)), false), "copy_");
    EXPECT_NUMBERS(x, 1, 1);
    cr_expect_str_eq(operators(seen_below(&copy_as_float, KW_TENSORS(x, VECTOR(5, 6))), false), "copy_");
    EXPECT_NUMBERS(x, 5, 6);
    x = VECTOR(1, 2, 3, 4, 5);
    seen_below(&write_a_pair, KW_TENSORS(x));
    EXPECT_NUMBERS(x, 1, 2, 7, 0, 5);
}

PROCEDURE(every_kind_of_write) {
    kw_tensor *y = kw_add_out(s, x[0], x[0], kw_empty(s, KW_INTS(0)));
    kw_t_(s, y);
    kw__foreach_mul_(s, KW_TENSORS(kw_select(s, y, 0, 0)), kw_int(10));
    kw_resize_(s, y, KW_INTS(5));
    kw_fill_(s, kw_select(s, y, 0, 4), kw_int(9));
    return GIVE(y);
}

Test(functionalize, no_write_to_a_temporary_gets_through) {
    for (views = KW_REPLAY_VIEWS; views <= KW_COPY_VIEWS; views++) {
        kw_tensor *x = TENSOR(KW_FLOAT32, KW_INTS(2, 2), 1, 2, 3, 4);
        kw_graph *graph = seen_below(&every_kind_of_write, KW_TENSORS(x));
        cr_expect_str_empty(operators(graph, false));
        EXPECT_NUMBERS(only(kw_call_graph(s, KW_TENSORS(x), graph)), 20, 4, 60, 8, 9);
        for (int64_t i = 0; views == KW_COPY_VIEWS && i < kw_graph_node_count(graph); i++) {
            cr_expect_not(kw_op_schema(kw_graph_node(graph, i)->op)->is_view, "%s", operators(graph, true));
        }
    }
}

PROCEDURE(normalize) {
    return GIVE(kw_batch_norm(s, x[0], NULL, NULL, x[1], x[2], true, 0.5, 1e-5, false));
}

Test(functionalize, running_statistics_are_stored_last) {
    kw_tensor *mean = VECTOR(0), *variance = VECTOR(1);
    kw_graph *graph = seen_below(&normalize, KW_TENSORS(TENSOR(KW_FLOAT32, KW_INTS(2, 1), 1, 3), mean, variance));
    cr_expect_str_eq(operators(graph, true), "_native_batch_norm_legit_functional copy_ copy_");
    EXPECT_NUMBERS(mean, 1);
    EXPECT_NUMBERS(variance, 1.5);
}

static void double_in_place(kw_call *c) {
    kw_return(c, kw_mul_(&c->scope, kw_arg_tensor(c, 0), kw_scalar(&c->scope, 2)));
}

PROCEDURE(custom_write) {
    kw_invoke(s, kw_find_op(s, "test::double_"), KW_VALUES(kw_tensor_value(kw_select(s, x[0], 0, 1))), NULL);
    return GIVE(kw_sum(s, x[0]));
}

Test(functionalize, an_operator_with_no_functional_form) {
    kw_define(s, "test::double_(Tensor(a!) x) -> Tensor(a!)", NULL);
    kw_register_kernel(s, "test::double_", kw_find_key(s, "CPU"), double_in_place);
    kw_tensor *x = VECTOR(1, 2);
    EXPECT_NUMBERS(only(kw_functionalize(s, custom_write, KW_TENSORS(x), views)), 5);
    EXPECT_NUMBERS(x, 1, 4);
}

static kw_tensor *captured;

PROCEDURE(write_to_captured) {
    kw_add_(s, x[0], x[0]);
    return GIVE(kw_add_(s, captured, x[0]));
}

Test(functionalize, a_failure_leaves_everything_as_it_was) {
    captured = VECTOR(1);
    kw_tensor *x = VECTOR(2);
    kw_functionalize(s, write_to_captured, KW_TENSORS(x), views);
    EXPECT_ERROR(KW_INVALID, "make it an input");
    EXPECT_NUMBERS(x, 2);
    EXPECT_NUMBERS(captured, 1);
}

Test(functionalize, it_nests) {
    kw_tensor *a = VECTOR(1, 2);
    kw_procedure inner = {functionalized, (void *)&bump_first};
    cr_expect_str_eq(operators(seen_below(&inner, KW_TENSORS(a, VECTOR(0))), false), "copy_");
    EXPECT_NUMBERS(a, 2, 3);
}

PROCEDURE(under_the_mode) {
    kw_scope inside = kw_scope_within(s);
    kw_push_mode(&inside, kw_functional_table(s)->mode, NULL);
    kw_tensor *y = kw_ones(&inside, KW_INTS(2));
    kw_add_(&inside, kw_narrow(&inside, y, 0, 1, 1), x[0]);
    kw_scope_close_keeping(&inside, KW_TENSORS(y));
    cr_assert(kw_is_instance(s, y, kw_functional_table(s)->subclass), "%s", kw_error_message(s));
    kw_mul_(s, y, y);
    return GIVE(kw_from_functional(s, kw_parts_of(s, y)->inner.at[0]));
}

Test(functionalize, functional_tensors_and_their_mode) {
    kw_graph *graph = kw_make_fx(s, under_the_mode, KW_TENSORS(VECTOR(0)), NULL);
    cr_expect_str_empty(operators(graph, false));
    EXPECT_NUMBERS(only(kw_call_graph(s, KW_TENSORS(VECTOR(2)), graph)), 1, 9);
}

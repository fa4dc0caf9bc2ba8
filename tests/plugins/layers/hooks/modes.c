/* Modes, and the thread's state around their hooks. */
#include "fixture.h"

#include <keyway/graph.h>
#include <pthread.h>

TestSuite(modes, .init = start_with_priority, .fini = close_scope);

static void fail_once(kw_call *c) {
    static bool has_failed;
    if (has_failed) return note_and_forward(c);
    has_failed = true;
    kw_set_grad_enabled(&c->scope, false);
    kw_fail(&c->scope, KW_IO_ERROR, "its own error");
}

static void do_nothing(kw_call *c) {
    (void)c;
}

static void call_without_unwrapping(kw_call *c) {
    kw_hook_call(c, c->args);
}

Test(modes, a_hook_that_gives_nothing_or_never_ends_is_named) {
    static const kw_subclass endless = {sizeof endless, "Endless", .dispatch = call_without_unwrapping};
    static const kw_mode idle = {sizeof idle, "Idle", .dispatch = do_nothing};
    kw_tensor *x = VECTOR(1);
    kw_neg(s, kw_wrap(s, (kw_parts){&endless, KW_TENSORS(x)}));
    EXPECT_ERROR(KW_INVALID, "aten::neg", "Endless", "must unwrap");
    kw_push_mode(s, &idle, NULL);
    kw_neg(s, x);
    EXPECT_ERROR(KW_INTERNAL, "the hook of Idle gave no result");
}

Test(modes, a_failure_leaves_the_stack_and_the_keys_as_they_were) {
    static const kw_mode failing = {sizeof failing, "Failing", .dispatch = fail_once};
    kw_tensor *x = VECTOR(1);
    kw_keyset at_first = kw_included(s);
    kw_scope inner = kw_scope_within(s);
    kw_push_mode(&inner, &noting_dispatch_mode, named_state("a"));
    kw_push_mode(&inner, &failing, named_state("b"));
    const kw_mode_stack *stack = kw_modes(&inner, KW_DISPATCH_STAGE);
    kw_keyset included = kw_included(s), excluded = kw_excluded(s);

    kw_neg(s, x);
    EXPECT_ERROR(KW_IO_ERROR, "aten::neg", "its own error");
    cr_expect(kw_modes(s, KW_DISPATCH_STAGE) == stack && kw_grad_enabled(s));
    cr_expect(kw_included(s) == included && kw_excluded(s) == excluded);
    kw_abs(s, x);
    EXPECT_NOTES("b:abs a:abs");

    kw_scope_close(&inner);
    kw_abs(s, x);
    EXPECT_NOTES("");
    cr_expect_eq(kw_included(s), at_first);
}

static void double_result(kw_call *c) {
    kw_hook_forward(c);
    c->results[0] = kw_tensor_value(kw_mul_scalar(&c->scope, kw_result(c, 0), kw_int(2)));
}

Test(modes, a_graph_that_has_run_before_does_not_skip_a_mode) {
    static const kw_mode doubling = {sizeof doubling, "Doubling", .dispatch = double_result};
    kw_graph *graph = kw_graph_new(s);
    kw_value input = kw_tagged(KW_TAG_REF, kw_graph_add_input(s, graph));
    int64_t output = kw_graph_add_node(s, graph, kw_find_op(s, "aten::clone"), KW_VALUES(input), NULL, 1);
    kw_graph_finish(s, graph, KW_VALUES(kw_tagged(KW_TAG_REF, output)));
    kw_values inputs = KW_VALUES(kw_tensor_value(VECTOR(1)));
    EXPECT_OK();
    EXPECT_NUMBERS(kw_graph_run(s, graph, inputs).at[0].tensor, 1);
    kw_push_mode(s, &doubling, NULL);
    kw_tensor *doubled = kw_graph_run(s, graph, inputs).at[0].tensor;
    kw_set_modes(s, KW_DISPATCH_STAGE, kw_modes(s, KW_DISPATCH_STAGE)->rest);
    EXPECT_NUMBERS(doubled, 2);
    EXPECT_NUMBERS(kw_graph_run(s, graph, inputs).at[0].tensor, 1);
}

Test(modes, a_mode_sees_factories_and_backward_but_not_lowerings) {
    kw_push_mode(s, &noting_dispatch_mode, named_state("m"));
    kw_tensor *x = kw_set_requires_grad(s, kw_ones(s, KW_INTS(1)), true);
    kw_tensor *y = kw_sin(s, x);
    EXPECT_NOTES("m:ones m:sin");
    kw_push_mode(s, &noting_function_mode, named_state("function"));
    kw_backward(s, y);
    const char *notes = take_notes();
    EXPECT_TEXT(notes, "m:cos");
    cr_expect_null(strstr(notes, "function:"), "%s", notes);
}

static void note_and_decompose(kw_call *c) {
    if (!kw_op_has_tag(c->op, "implicit") && strcmp(kw_op_name(c->op), "test::twice") != 0) return note_and_forward(c);
    note("whole", c);
    kw_hook_decompose(c);
}

static void twice(kw_call *c) {
    kw_return(c, kw_add(&c->scope, kw_arg_tensor(c, 0), kw_arg_tensor(c, 0)));
}

Test(modes, a_mode_sees_the_steps_of_a_decomposition_that_it_asks_for) {
    static const kw_mode decomposing = {sizeof decomposing, "Decomposing", .dispatch = note_and_decompose};
    kw_define(s, "test::twice(Tensor x) -> Tensor", NULL);
    kw_register_kernel(s, "test::twice", kw_find_key(s, "CompositeImplicitAutograd"), twice);
    kw_set_inference_mode(s, true);
    kw_tensor *x = TENSOR(KW_FLOAT32, KW_INTS(1, 1), 3);
    kw_push_mode(s, &decomposing, named_state("step"));
    kw_matmul(s, x, x);
    kw_invoke(s, kw_find_op(s, "test::twice"), KW_VALUES(kw_tensor_value(x)), NULL);
    EXPECT_NOTES("whole:matmul step:mm whole:twice step:add");
}

static kw_tensor *leaf;
static bool recorded_before, recorded_after, named_is_off;

static void probe_keys(kw_call *c) {
    kw_scope inner = kw_scope_within(&c->scope);
    recorded_before = kw_requires_grad(&inner, kw_sin(&inner, leaf));
    kw_restore_call_keys(&inner);
    recorded_after = kw_requires_grad(&inner, kw_sin(&inner, leaf));
    named_is_off = kw_keyset_has(kw_excluded(&inner), kw_find_key(&inner, "Named"));
    kw_scope_close(&inner);
    kw_hook_forward(c);
}

Test(modes, the_snapshot_gives_a_hook_the_keys_from_the_top_of_the_call) {
    static const kw_mode probing = {sizeof probing, "Probing", .dispatch = probe_keys};
    leaf = kw_set_requires_grad(s, VECTOR(1), true);
    kw_exclude(s, kw_find_key(s, "Named"), true);
    kw_push_mode(s, &probing, NULL);
    kw_cos(s, leaf);
    cr_expect(!recorded_before, "a hook runs below autograd");
    cr_expect(recorded_after, "the snapshot brings autograd back");
    cr_expect(named_is_off, "what the caller excluded stays so");

    kw_restore_call_keys(s);
    EXPECT_ERROR(KW_INVALID, "no dispatch hook is running");
}

static void *negate_in_thread(void *snapshot) {
    kw_scope scope = kw_scope_open();
    if (snapshot) kw_thread_restore(&scope, snapshot);
    kw_neg(&scope, leaf);
    kw_scope_close(&scope);
    return NULL;
}

static void run_thread(kw_object *snapshot) {
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, negate_in_thread, snapshot), 0);
    pthread_join(thread, NULL);
}

Test(modes, a_mode_belongs_to_its_thread_until_a_snapshot_carries_it) {
    leaf = VECTOR(1);
    kw_push_mode(s, &noting_dispatch_mode, named_state("m"));
    run_thread(NULL);
    EXPECT_NOTES("");
    run_thread(kw_thread_snapshot(s));
    EXPECT_NOTES("m:neg");
}

Test(modes, a_mode_needs_a_hook) {
    static const kw_mode empty = {sizeof empty, "Empty"};
    kw_push_mode(s, &empty, NULL);
    EXPECT_ERROR(KW_INVALID, "a mode needs a name and a hook");
}

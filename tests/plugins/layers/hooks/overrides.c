/* PythonDispatcher. */
#include "fixture.h"

TestSuite(overrides, .init = start_with_priority, .fini = close_scope);

static void override(kw_scope *scope, const char *key, kw_kernel hook) {
    kw_override_kernel(scope, kw_find_op(s, "aten::neg"), kw_find_key(s, key), hook, named_state(key));
}

static void give_42(kw_call *c) {
    kw_return(c, kw_full_like(&c->scope, kw_arg_tensor(c, 0), kw_int(42)));
}

Test(overrides, one_operator_is_replaced_for_one_key_while_the_guard_lasts) {
    kw_tensor *x = VECTOR(1);
    kw_scope inner = kw_scope_within(s);
    override(&inner, "CPU", give_42);
    EXPECT_NUMBERS(kw_neg(s, x), 42);
    EXPECT_NUMBERS(kw_abs(s, x), 1);
    kw_scope_close(&inner);
    EXPECT_NUMBERS(kw_neg(s, x), -1);
}

Test(overrides, the_layers_above_the_key_still_run) {
    kw_tensor *x = kw_set_requires_grad(s, VECTOR(1), true);
    override(s, "CPU", give_42);
    cr_expect_str_eq(kw_grad_fn_name(s, kw_neg(s, x)) ?: "", kw_op_name(kw_find_op(s, "aten::neg")));
    override(s, "AutogradCPU", give_42);
    cr_expect_null(kw_grad_fn_name(s, kw_neg(s, x)));
}

Test(overrides, each_runs_as_the_call_reaches_its_key) {
    kw_tensor *x = VECTOR(1);
    override(s, "CPU", note_and_forward);
    override(s, "Autograd", note_and_decline);
    override(s, "Meta", note_and_forward);
    override(s, "Tracer", note_and_forward);
    kw_push_mode(s, &noting_dispatch_mode, named_state("mode"));
    kw_tensor *y = kw_neg(s, x);
    EXPECT_NOTES("Autograd:neg mode:neg CPU:neg");
    EXPECT_NUMBERS(y, -1);
}

Test(overrides, a_key_that_the_operator_falls_through_can_be_overridden) {
    override(s, "ADInplaceOrView", note_and_forward);
    EXPECT_NUMBERS(kw_neg(s, VECTOR(1)), -1);
    EXPECT_NOTES("ADInplaceOrView:neg");
}

Test(overrides, a_key_that_no_call_reaches_from_there_is_refused) {
    override(s, "CompositeImplicitAutograd", give_42);
    EXPECT_ERROR(KW_INVALID, "CompositeImplicitAutograd is not a runtime key below PythonDispatcher");
    override(s, "FunctionHooks", give_42);
    EXPECT_ERROR(KW_INVALID, "FunctionHooks");
}

#include "fixture.h"

#include <errno.h>
#include <keyway/private/library.h>
#include <pthread.h>
#include <string.h>

TestSuite(dispatch, .init = start_fixture, .fini = close_scope);

static void switch_on_layers(void) {
    kw_include(s, key("Lower"), true);
    kw_include(s, key("Upper"), true);
}

Test(dispatch, goes_to_the_tensors_backend) {
    register_number("test::number", "CPU", NUMBER(1), NULL);
    register_number("test::number", "PrivateUse1", NUMBER(2), NULL);
    cr_expect_eq(call_with("test::number", on_device("cpu")).i, 1);
    cr_expect_eq(call_with("test::number", on_device("duo")).i, 2);
}

Test(dispatch, layers_run_in_order_unless_excluded_or_falling_through) {
    register_number("test::number", "CPU", NUMBER(1), NULL);
    kw_tensor *x = on_device("cpu");
    switch_on_layers();
    cr_expect_eq(call_with("test::number", x).i, 1);
    kw_registration *skip = kw_register_kernel(s, "test::number", key("Upper"), kw_fallthrough);
    call_with("test::number", x);
    kw_unregister(skip);
    kw_exclude(s, key("Lower"), true);
    call_with("test::number", x);
    cr_expect_str_eq(visits, "Upper Lower Lower Upper ");
}

static void decline_on_matrices(kw_call *c) {
    if (kw_arg_tensor(c, 0)->dim == 2) {
        kw_decline(c);
    } else {
        kw_return_value(c, kw_int(9));
    }
}

Test(dispatch, an_override_may_pass_a_call_on) {
    kw_tensor *matrix = kw_tensor_new(s, kw_host_device(), KW_FLOAT32, KW_INTS(1, 1), NULL);
    kw_registration *base = register_number("test::number", "CPU", NUMBER(1), NULL);
    kw_register(s, &(kw_kernel_spec){
                       .op = "test::number", .key = key("CPU"), .kernel = decline_on_matrices, .overrides = "host"});
    cr_expect_eq(call_with("test::number", on_device("cpu")).i, 9);
    cr_expect_eq(call_with("test::number", matrix).i, 1);
    kw_unregister(base);
    call_with("test::number", matrix);
    EXPECT_ERROR(KW_UNSUPPORTED, "declined these arguments");
}

Test(dispatch, a_missing_kernel_is_a_short_error) {
    register_number("test::number", "CPU", NUMBER(1), NULL);
    register_number("test::number", "PrivateUse2", NUMBER(1), NULL);
    switch_on_layers();
    call_with("test::number", on_device("duo"));
    cr_expect(strlen(kw_error_message(s)) < 300 && !strstr(kw_error_message(s), "Upper"));
    EXPECT_ERROR(KW_UNSUPPORTED, "test::number", "device duo", "layout strided", "with one: CPU, ", "PrivateUse2.");
}

Test(dispatch, a_device_argument_replaces_the_tensors_but_adds_to_a_copys) {
    kw_define(s, "test::like(Tensor? x, Device? device, Layout? layout=None) -> int", NULL);
    kw_define(s, "test::copy(Tensor x, Device? device) -> int", "copy");
    const int64_t numbers[] = {0, 1, 2};
    for (int i = 0; i < 2; i++) {
        register_number(i ? "test::like" : "test::copy", "CPU", &numbers[0], NULL);
        register_number(i ? "test::like" : "test::copy", "PrivateUse1", &numbers[1], NULL);
    }
    register_number("test::like", "SparseCPU", &numbers[2], NULL);
    const kw_op *like = kw_find_op(s, "test::like");
    kw_value x = kw_tensor_value(on_device("duo"));
    kw_value host = kw_device_value(kw_host_device());
    cr_expect_eq(kw_invoke(s, like, KW_VALUES(x, kw_none()), NULL).at[0].i, 1);
    cr_expect_eq(kw_invoke(s, like, KW_VALUES(x, host), NULL).at[0].i, 0);
    cr_expect_eq(kw_invoke(s, like, KW_VALUES(x, host, kw_layout_value(KW_SPARSE_COO)), NULL).at[0].i, 2);
    cr_expect_eq(kw_invoke(s, kw_find_op(s, "test::copy"), KW_VALUES(x, host), NULL).at[0].i, 1);
    cr_expect_eq(kw_invoke(s, like, KW_VALUES(kw_none(), kw_none()), NULL).at[0].i, 0);
    kw_set_default_device(s, kw_parse_device(s, "duo"));
    cr_expect_eq(kw_invoke(s, like, KW_VALUES(kw_none(), kw_none()), NULL).at[0].i, 1);
}

static void give_current_index(kw_call *c) {
    kw_scope *scope = kw_call_scope(c);
    kw_return_value(c, kw_int(kw_resolve_device(scope, (kw_device){kw_call_key(c), -1}).index));
}

Test(dispatch, tensors_must_share_a_device_which_is_current_in_the_kernel) {
    kw_define(s, "test::pair(Tensor a, Tensor b) -> int", NULL);
    kw_register_kernel(s, "test::pair", key("Dense"), give_current_index);
    const kw_op *pair = kw_find_op(s, "test::pair");
    kw_value second = kw_tensor_value(on_device("duo:1"));
    cr_expect_eq(kw_invoke(s, pair, KW_VALUES(second, kw_int(2)), NULL).at[0].i, 1);
    cr_expect_eq(on_device("duo")->device.index, 0);
    const char *others[] = {"duo:0", "solo:0", "cpu"};
    for (int i = 0; i < KW_COUNT(others); i++) {
        kw_invoke(s, pair, KW_VALUES(second, kw_tensor_value(on_device(others[i]))), NULL);
        EXPECT_ERROR(KW_INVALID, "two devices", "duo:1", others[i]);
    }
}

static void make_three_return_two(kw_call *c) {
    kw_scope *scope = kw_call_scope(c);
    kw_set_grad_enabled(scope, false);
    kw_tensor *made[3];
    for (int i = 0; i < 3; i++) made[i] = kw_tensor_new(scope, kw_call_device(c), KW_FLOAT32, KW_INTS(1), NULL);
    kw_return_value(c, kw_tensors_value(KW_TENSORS(made[0], made[2], made[0])));
    if (kw_arg_tensor(c, 0)->device.index == 1) kw_fail(scope, KW_DEVICE_ERROR, "on fire");
}

Test(dispatch, only_results_outlive_a_call_and_nothing_outlives_a_failed_one) {
    kw_define(s, "test::list(Tensor x) -> Tensor[]", NULL);
    kw_register_kernel(s, "test::list", key("PrivateUse1"), make_three_return_two);
    cr_expect_eq(call_with("test::list", on_device("duo:0")).n, 3);
    cr_expect(live_allocations == 3 && kw_grad_enabled(s));
    call_with("test::list", on_device("duo:1"));
    EXPECT_ERROR(KW_DEVICE_ERROR, "test::list: on fire");
    cr_expect_eq(live_allocations, 4);
}

static void return_nothing(kw_call *c) {
    (void)c;
}

static void call_inner(kw_call *c) {
    kw_scope *scope = kw_call_scope(c);
    kw_invoke(scope, kw_op_named(scope, c->data), KW_VALUES(c->args[0]), NULL);
}

Test(dispatch, an_error_names_the_called_operator_and_the_one_that_failed) {
    kw_define(s, "test::outer(Tensor x) -> ()", NULL);
    kw_define(s, "test::middle(Tensor x) -> ()", NULL);
    kw_register(
        s, &(kw_kernel_spec){.op = "test::outer", .key = key("CPU"), .kernel = call_inner, .data = "test::middle"});
    kw_register(
        s, &(kw_kernel_spec){.op = "test::middle", .key = key("CPU"), .kernel = call_inner, .data = "test::number"});
    kw_register_kernel(s, "test::number", key("CPU"), return_nothing);
    call_with("test::outer", on_device("cpu"));
    EXPECT_ERROR(KW_INTERNAL, "test::outer (in test::number): the CPU kernel of \"host\" gave 0 results");
}

Test(dispatch, lowering_is_hidden_from_layers_and_decomposing_is_not) {
    kw_define(s, "test::outer(Tensor x) -> ()", NULL);
    kw_register_rules(s, "test::outer", &(kw_rules){.decomposition = call_inner, .data = "test::number"});
    register_number("test::number", "CPU", NUMBER(1), NULL);
    kw_include(s, key("Upper"), true);
    call_with("test::outer", on_device("cpu"));
    cr_expect_str_eq(visits, "Upper ");
    kw_register_kernel(s, "test::outer", key("CPU"), kw_decompose);
    call_with("test::outer", on_device("cpu"));
    cr_expect_str_eq(visits, "Upper Upper Upper ");
}

static void redispatch_twice(kw_call *c) {
    kw_redispatch(c);
    int64_t first = c->results[0].i;
    kw_redispatch_with(c, NULL, kw_keyset_of(kw_call_key(c)));
    c->results[0].i += first + kw_grad_enabled(kw_call_scope(c));
}

static void number_without_gradients(kw_call *c) {
    kw_set_grad_enabled(kw_call_scope(c), false);
    kw_return_value(c, kw_int(10));
}

Test(dispatch, a_layer_finds_the_call_and_the_thread_as_it_left_them) {
    kw_register_kernel(s, "test::number", key("CPU"), number_without_gradients);
    kw_register_kernel(s, "test::number", key("Upper"), redispatch_twice);
    switch_on_layers();
    cr_expect_eq(call_with("test::number", on_device("cpu")).i, 21);
    cr_expect_str_eq(visits, "Lower Lower ");
    cr_expect_eq(kw_excluded(s), 0);
}

Test(dispatch, layers_in_the_wrong_order_work_alone_but_not_together) {
    kw_define(s, "test::ordered(Tensor x) -> int", "ordered");
    register_number("test::ordered", "CPU", NUMBER(1), NULL);
    kw_include(s, key("Upper"), true);
    cr_expect_eq(call_with("test::ordered", on_device("cpu")).i, 1);
    switch_on_layers();
    call_with("test::ordered", on_device("cpu"));
    EXPECT_ERROR(KW_UNSUPPORTED, "Upper and Lower cannot be used together");
}

static void note_hop(kw_call *c, kw_hop hop, const kw_entry_info *entry, void *text) {
    (void)c;
    *strchr(text, '\0') = hop == KW_HOP_RETURN ? ')' : entry->plugin[0];
}

Test(dispatch, an_observer_sees_every_hop_until_it_is_removed) {
    char hops[16] = "";
    register_number("test::number", "CPU", NUMBER(1), NULL);
    kw_include(s, key("Upper"), true);
    kw_below_inplace_or_view(s);
    kw_registration *observer = kw_observe(s, note_hop, hops);
    call_with("test::number", on_device("cpu"));
    kw_unregister(observer);
    call_with("test::number", on_device("cpu"));
    cr_expect_str_eq(hops, "th))");
}

static void *call_repeatedly(void *x) {
    kw_scope own = kw_scope_open();
    const kw_op *op = kw_find_op(&own, "test::number");
    bool sound = true;
    for (int i = 0; i < 50000 && sound; i++) {
        kw_value result;
        kw_dispatch(&own, op, KW_VALUES(kw_tensor_value(x)).at, 1, &result, 1);
        sound = result.i == 1 || result.i == 2;
    }
    kw_scope_close(&own);
    return sound ? x : NULL;
}

Test(dispatch, kernels_come_and_go_while_another_thread_calls) {
    register_number("test::number", "CompositeExplicitAutograd", NUMBER(1), NULL);
    const int64_t two = 2;
    pthread_t caller;
    void *outcome;
    pthread_create(&caller, NULL, call_repeatedly, on_device("cpu"));
    for (int i = 0; i < 300; i++) kw_unregister(register_number("test::number", "CPU", &two, NULL));
    pthread_join(caller, &outcome);
    cr_expect_not_null(outcome);
}

static void stand_in(kw_call *c, kw_kernel kernel, kw_interceptor *self) {
    (void)self;
    kernel(c);
    if (kw_call_key(c) == key("CPU")) c->results[0].i += 10;
}

static void intercept(kw_call *c) {
    kw_redispatch_through(c, &(kw_interceptor){stand_in});
}

Test(dispatch, an_interceptor_stands_in_for_every_later_hop) {
    register_number("test::number", "CPU", NUMBER(1), NULL);
    kw_register_kernel(s, "test::number", key("Upper"), intercept);
    kw_tensor *x = on_device("cpu");
    kw_set_thread_keys(s, kw_keyset_of(key("Upper")) | kw_keyset_of(key("Lower")), 0);
    cr_expect_eq(call_with("test::number", x).i, 11);
    cr_expect_str_eq(visits, "Lower ");
}

static kw_choice choose_after_running_out(const kw_op *op, kw_key for_key, const void *data) {
    static int n_asked;
    (void)op, (void)for_key;
    if (n_asked++ > 0) return (kw_choice){give_number, data};
    errno = ENOMEM;
    return (kw_choice){NULL};
}

Test(dispatch, a_choice_that_ran_out_of_memory_is_made_again) {
    kw_register(s, &(kw_kernel_spec){
                       .op = "test::number", .key = key("CPU"), .data = NUMBER(5), .choose = choose_after_running_out});
    call_with("test::number", on_device("cpu"));
    EXPECT_ERROR(KW_OUT_OF_MEMORY, "out of memory");
    cr_expect_eq(call_with("test::number", on_device("cpu")).i, 5);
}

Test(dispatch, a_table_serves_again_when_its_registrations_come_back) {
    const kw_op *op = kw_find_op(s, "test::number");
    register_number("test::number", "CPU", NUMBER(1), NULL);
    const kw_entry_info *before = kw_table_entry(s, op, key("CPU"), 0);
    kw_registration *added = register_number("test::number", "CPU", NUMBER(2), "host");
    cr_expect_eq(call_with("test::number", on_device("cpu")).i, 2);
    kw_unregister(added);
    cr_expect_eq(kw_table_entry(s, op, key("CPU"), 0), before);
    register_number("test::number", "CPU", NUMBER(3), "host");
    cr_expect_eq(call_with("test::number", on_device("cpu")).i, 3);
}

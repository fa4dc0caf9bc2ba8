#include "fixture.h"

#include <pthread.h>

TestSuite(scope, .init = start_fixture, .fini = close_scope);

Test(scope, the_first_error_sticks_and_later_calls_give_placeholders) {
    kw_fail(s, KW_IO_ERROR, "first %d", 1);
    kw_fail(s, KW_INVALID, "second");
    kw_tensor *t = kw_tensor_new(s, kw_host_device(), KW_FLOAT64, KW_INTS(5, 6), NULL);
    cr_expect(t == kw_placeholder() && t->sizes[t->dim - 2] == 1 && t->sizes[3] == 1);
    cr_expect_null(kw_alloc(s, 1, 1));
    kw_error_context(s, "while %s", "testing");
    cr_expect_str_eq(kw_error_message(s), "while testing: first 1");
    EXPECT_ERROR(KW_IO_ERROR, "first");
    cr_expect_eq(on_device("cpu")->numel, 2);
}

Test(scope, an_inner_scope_hands_its_error_on_and_sees_its_parents) {
    kw_scope inner = kw_scope_within(s);
    kw_fail(&inner, KW_INTERNAL, "inside");
    cr_expect(kw_ok(s));
    kw_scope_close(&inner);
    inner = kw_scope_within(s);
    cr_expect_str_eq(kw_error_message(&inner), "inside");
    kw_scope_close(&inner);
    EXPECT_ERROR(KW_INTERNAL, "inside");
}

Test(scope, temporaries_go_at_reset_unless_kept_or_retained) {
    kw_scope inner = kw_scope_within(s);
    kw_tensor *kept = on_device("duo");
    kw_tensor *retained = kw_retain(on_device("duo"));
    kw_tensor *dropped = on_device("duo");
    on_device("duo");
    kw_drop(&inner, dropped);
    cr_expect_eq(live_allocations, 3);
    kw_scope_close_keeping(&inner, KW_TENSORS(kept, NULL));
    cr_expect_eq(live_allocations, 2);
    kw_adopt(s, retained);
    kw_scope_reset(s);
    cr_expect_eq(live_allocations, 0);
}

static void add_one(void *counter) {
    ++*(int *)counter;
}

Test(scope, deferred_work_runs_once_even_after_a_failure) {
    int runs = 0;
    kw_defer(s, add_one, &runs);
    cr_expect_eq(runs, 0);
    kw_fail(s, KW_INVALID, "failed");
    kw_defer(s, add_one, &runs);
    kw_scope_reset(s);
    cr_expect_eq(runs, 2);
    kw_error_clear(s);
}

static int destroyed;

static void count_destruction(kw_object *object) {
    (void)object;
    destroyed++;
}

static const kw_type counted = {"Counted", count_destruction};

Test(scope, an_error_keeps_its_foreign_exception_alive) {
    kw_scope inner = kw_scope_within(s);
    kw_object *exception = kw_object_new(&inner, &counted, 1000);
    kw_fail(&inner, KW_INVALID, "raised");
    kw_error_attach(&inner, exception);
    kw_scope_close(&inner);
    cr_expect(kw_error_cause(s) == exception && destroyed == 0);
    kw_error_clear(s);
    cr_expect_eq(destroyed, 1);
}

Test(scope, guards_nest_and_unwind_after_a_failure) {
    kw_scope outer = kw_scope_within(s);
    kw_set_inference_mode(&outer, true);
    kw_scope inner = kw_scope_within(&outer);
    kw_set_grad_enabled(&inner, true);
    kw_include(&inner, key("Upper"), true);
    kw_below_inplace_or_view(&inner);
    cr_expect(kw_keyset_has(kw_excluded(s), key("ADInplaceOrView")) && kw_grad_enabled(s));
    kw_fail(&inner, KW_INVALID, "failed");
    kw_scope_close(&inner);
    cr_expect(!kw_grad_enabled(s) && kw_inference_mode(s) && !kw_keyset_has(kw_included(s), key("Upper")));
    cr_expect_eq(kw_excluded(s), kw_keyset_of(key("Autograd")));
    kw_scope_close(&outer);
    cr_expect(kw_grad_enabled(s) && !kw_inference_mode(s) && kw_excluded(s) == 0);
    kw_error_clear(s);
}

static void *look_from_a_worker(void *snapshot) {
    kw_scope worker = kw_scope_open();
    kw_slot slot = kw_find_slot(&worker, "test");
    bool fresh = kw_grad_enabled(&worker) && !kw_thread_slot(&worker, slot);
    kw_thread_restore(&worker, snapshot);
    void *seen = fresh && !kw_grad_enabled(&worker) ? kw_thread_slot(&worker, slot) : NULL;
    kw_scope_close(&worker);
    return seen;
}

Test(scope, a_snapshot_carries_the_state_to_a_worker) {
    kw_object *state = kw_object_new(s, &counted, sizeof *state);
    kw_set_grad_enabled(s, false);
    kw_thread_set_slot(s, kw_find_slot(s, "test"), state);
    pthread_t worker;
    void *seen;
    pthread_create(&worker, NULL, look_from_a_worker, kw_thread_snapshot(s));
    pthread_join(worker, &seen);
    cr_expect_eq(seen, state);
    kw_scope_reset(s);
    cr_expect_eq(destroyed, 1);
}

Test(scope, slots_own_their_objects_and_are_not_inherited_by_views) {
    kw_slot slot = kw_find_slot(s, "test");
    cr_expect(slot == kw_find_slot(s, "test") && slot != kw_find_slot(s, "other"));
    kw_tensor *t = kw_retain(on_device("cpu"));
    kw_tensor_set_slot(s, t, slot, kw_object_new(s, &counted, sizeof(kw_object)));
    kw_storage_set_slot(s, t->storage, slot, kw_object_new(s, &counted, sizeof(kw_object)));
    cr_expect_null(kw_tensor_slot(kw_tensor_view(s, t, t->dtype, KW_INTS(1), NULL, 0), slot));
    kw_scope_reset(s);
    cr_expect(destroyed == 0 && kw_tensor_slot(t, slot) && kw_storage_slot(t->storage, slot));
    kw_release(t);
    cr_expect_eq(destroyed, 2);
}

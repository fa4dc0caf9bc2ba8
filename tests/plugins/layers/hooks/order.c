/* Who is asked about a call, and in what order. */
#include "fixture.h"

TestSuite(order, .init = start_with_priority, .fini = close_scope);

#define DECLINING(name, parent)                                                                                        \
    { sizeof(kw_subclass), name, parent, note_and_decline, note_and_decline }
static const kw_subclass parent = DECLINING("parent", NULL);
static const kw_subclass child = DECLINING("child", &parent);
static const kw_subclass grandchild = DECLINING("grandchild", &child);
static const kw_subclass stranger = DECLINING("stranger", NULL);

static kw_tensor *instance(const kw_subclass *subclass) {
    return kw_set_subclass(s, VECTOR(1), (kw_parts){subclass});
}

static void expect_asked(const kw_subclass *const classes[3], const char *want) {
    kw_tensor *tensors[3];
    for (int i = 0; i < 3; i++) tensors[i] = instance(classes[i]);
    kw_cat(s, (kw_tensors){tensors, 3});
    EXPECT_ERROR(KW_UNSUPPORTED, "aten::cat", "declined", classes[0]->name, classes[2]->name);
    EXPECT_NOTES(want);
}

Test(order, subclasses_before_parents_then_left_to_right_at_both_stages) {
    static const struct {
        const kw_subclass *classes[3];
        const char *asked;
    } rows[] = {
        {{&parent, &stranger, &child}, "child:cat parent:cat stranger:cat"},
        {{&stranger, &parent, &child}, "stranger:cat child:cat parent:cat"},
        {{&parent, &child, &grandchild}, "grandchild:cat child:cat parent:cat"},
        {{&parent, &grandchild, &child}, "grandchild:cat child:cat parent:cat"},
        {{&stranger, &parent, &stranger}, "stranger:cat parent:cat"},
    };
    for (int i = 0; i < KW_COUNT(rows); i++) expect_asked(rows[i].classes, rows[i].asked);
    kw_exclude(s, kw_find_key(s, "FunctionHooks"), true);
    for (int i = 0; i < KW_COUNT(rows); i++) expect_asked(rows[i].classes, rows[i].asked);
}

static void note_function(kw_call *c) {
    note("function", c);
    kw_hook_forward(c);
}

static const kw_subclass with_both = {sizeof(kw_subclass), "dispatch", NULL, note_function, note_and_forward};

Test(order, function_modes_function_hooks_dispatch_modes_dispatch_hooks) {
    kw_tensor *x = instance(&with_both);
    kw_scope modes = kw_scope_within(s);
    kw_push_mode(&modes, &noting_dispatch_mode, named_state("d1"));
    kw_push_mode(&modes, &noting_function_mode, named_state("f1"));
    kw_push_mode(&modes, &noting_function_mode, named_state("f2"));
    kw_push_mode(&modes, &noting_dispatch_mode, named_state("d2"));
    kw_tensor *y = kw_neg(&modes, x);
    kw_scope_close_keeping(&modes, KW_TENSORS(y));
    EXPECT_NOTES("f2:neg f1:neg function:neg d2:neg d1:neg dispatch:neg");
    EXPECT_NUMBERS(y, -1);
}

Test(order, function_hooks_see_the_outermost_call_and_dispatch_hooks_its_steps) {
    kw_tensor *x = TENSOR(KW_FLOAT32, KW_INTS(1, 1), 2);
    kw_push_mode(s, &noting_function_mode, named_state("function"));
    kw_push_mode(s, &noting_dispatch_mode, named_state("dispatch"));
    kw_matmul(s, x, x);
    EXPECT_NOTES("function:matmul dispatch:mm");
}

Test(order, the_next_subclass_serves_what_one_declines) {
    static const kw_subclass shy = {sizeof shy, "shy", .dispatch = note_and_decline};
    static const kw_subclass plain = {sizeof plain, "plain", .dispatch = note_and_forward};
    kw_tensor *a = instance(&shy);
    kw_tensor *sum = kw_add(s, a, instance(&plain));
    EXPECT_NOTES("shy:add plain:add");
    EXPECT_NUMBERS(sum, 2);
}

Test(order, a_mode_that_declines_stays_on_for_the_subclass) {
    static const kw_mode shy = {sizeof shy, "Shy", .dispatch = note_and_decline};
    kw_tensor *x = wrapped(VECTOR(1));
    kw_push_mode(s, &noting_dispatch_mode, named_state("outer"));
    kw_push_mode(s, &shy, named_state("shy"));
    kw_neg(s, x);
    EXPECT_NOTES("shy:neg wrapper:neg shy:neg outer:neg");
}

Test(order, a_deep_mode_goes_beneath_those_pushed_before_it) {
    static const kw_mode deep = {sizeof deep, "Deep", .dispatch = note_and_forward, .depth = 1};
    kw_tensor *x = VECTOR(1);
    kw_push_mode(s, &noting_dispatch_mode, named_state("first"));
    kw_push_mode(s, &deep, named_state("deep"));
    kw_push_mode(s, &noting_dispatch_mode, named_state("last"));
    kw_neg(s, x);
    EXPECT_NOTES("last:neg first:neg deep:neg");
}

#include "fixture.h"

#include <stdio.h>

static char notes[1024];

void start_with_priority(void) {
    start_with_config("[keys]\npriority = " PRIORITY "\n");
    EXPECT_OK();
}

void note(const char *who, const kw_call *c) {
    const char *op = strrchr(kw_op_name(c->op), ':') + 1;
    size_t used = strlen(notes);
    snprintf(notes + used, sizeof notes - used, "%s%s:%.*s", used ? " " : "", who, (int)strcspn(op, "."), op);
}

const char *take_notes(void) {
    static char taken[sizeof notes];
    memcpy(taken, notes, sizeof notes);
    notes[0] = '\0';
    return taken;
}

typedef struct named {
    kw_object object;
    const char *name;
} named;

void *named_state(const char *name) {
    static const kw_type type = {"Name", NULL};
    named *state = kw_object_new(s, &type, sizeof *state);
    state->name = name;
    return state;
}

static void note_hook(const kw_call *c) {
    const kw_hook *hook = kw_this_hook(c);
    note(hook->subclass ? hook->subclass->name : ((const named *)hook->state)->name, c);
}

void note_and_forward(kw_call *c) {
    note_hook(c);
    kw_hook_forward(c);
}

void note_and_decline(kw_call *c) {
    note_hook(c);
    kw_hook_decline(c);
}

void note_and_unwrap(kw_call *c) {
    note_hook(c);
    kw_values results = kw_hook_call_inner(c, 0);
    kw_hook_return_wrapped(c, &results, 1);
}

const kw_mode noting_dispatch_mode = {sizeof(kw_mode), "Noting", .dispatch = note_and_forward};
const kw_mode noting_function_mode = {sizeof(kw_mode), "Noting", .function = note_and_forward};
const kw_subclass pass_through = {sizeof(kw_subclass), "wrapper", .dispatch = note_and_unwrap};

kw_tensor *wrapped(kw_tensor *t) {
    return kw_wrap(s, (kw_parts){&pass_through, KW_TENSORS(t)});
}

kw_tensor *inner_of(kw_tensor *t) {
    kw_tensors inner = kw_flatten_subclass(s, t).inner;
    EXPECT_OK();
    cr_assert_gt(inner.n, 0, "%s is not a wrapper", kw_tensor_text(s, t));
    return inner.at[0];
}

/* What the files of the hooks plugin share. keyway/hooks.h describes the functions that its service exposes. */
#pragma once

#include <keyway/hooks.h>

/* plugin.c */

typedef struct known_keys {
    kw_key stage[2]; /* FunctionHooks and Python, by kw_hook_stage. */
    kw_key snapshot, dispatcher, hollow;
    kw_key lazy[2];     /* Conjugate and Negative. */
    kw_key autograd[4]; /* Those that an inference tensor lacks. */
} known_keys;

typedef struct known_slots {
    kw_slot subclass; /* Of a tensor. The rest are a thread's. */
    kw_slot modes[2];
    kw_slot call_keys, overrides;
} known_slots;

/* What is only known once the priority is fixed. */
typedef struct known_sets {
    kw_keyset layouts; /* With the backends. */
    kw_keyset grad_wrapper;
    kw_keyset above_python;
    kw_keyset off_in_hooks; /* Whether or not the thread includes them. */
    bool takes_snapshots;   /* PythonTLSSnapshot is not disabled. */
} known_sets;

extern known_keys hook_keys;
extern known_slots hook_slots;
const known_sets *hook_sets(kw_scope *s); /* They may be empty once the scope has failed. */

/* stages.c */

/* The whole of a running hook's c->data. */
typedef struct hook_frame {
    kw_hook shared;
    kw_kernel forward;
    kw_hook_stage stage;
    const kw_mode_stack *modes; /* For a mode's hook: the stack with that mode on top. */
} hook_frame;

/* False if the hook declined. */
bool run_hook(kw_call *c, const char *owner, kw_kernel hook, hook_frame *frame);

void run_function_stage(kw_call *c);
void run_dispatch_stage(kw_call *c);
void forward_call(kw_call *c);
void decompose_call(kw_call *c);

/* modes.c */

static inline kw_kernel mode_hook(const kw_mode *mode, kw_hook_stage stage) {
    return stage == KW_FUNCTION_STAGE ? mode->function : mode->dispatch;
}

const kw_mode_stack *current_modes(const kw_scope *s, kw_hook_stage stage);
void set_modes(kw_scope *s, kw_hook_stage stage, const kw_mode_stack *stack);
void push_mode(kw_scope *s, const kw_mode *mode, void *state);
void take_snapshot(kw_call *c);
void restore_call_keys(kw_scope *s);

/* overrides.c */

void override_kernel(kw_scope *s, const kw_op *op, kw_key key, kw_kernel hook, void *state);
void run_with_overrides(kw_call *c);

/* subclass.c */

typedef struct instance {
    kw_object object;
    kw_parts parts;
    bool follows; /* kw_wrap made it. */
    kw_tensor *inner[];
} instance;

static inline const instance *instance_of(const kw_tensor *t) {
    return t ? kw_tensor_slot(t, hook_slots.subclass) : NULL;
}

const kw_parts *parts_of(const kw_tensor *t);
bool descends_from(const kw_subclass *subclass, const kw_subclass *ancestor);
void set_subclass(kw_scope *s, kw_tensor *t, const kw_parts *parts);
kw_tensor *wrap_parts(kw_scope *s, const kw_parts *parts);

/* A plain shell with the backend and geometry of `like`. */
kw_tensor *shell_like(kw_scope *s, const kw_tensor *like, kw_device device, kw_storage *storage);

/* aliasing.c */

/* Whether a backend would find no memory behind `t`, or only that of its first inner tensor. */
bool is_wrapper(const kw_tensor *t);
void copy_keys(kw_scope *s, kw_tensor *to, const kw_tensor *from, const kw_key *keys, int64_t n);
void correct_aliasing(kw_scope *s, const kw_op *op, const kw_value *args, kw_value *results);

/* flatten.c */

kw_parts flatten_once(kw_scope *s, kw_tensor *t);
kw_tensors find_leaves(kw_scope *s, kw_tensor *t);
kw_tensor *with_leaves(kw_scope *s, kw_tensor *like, kw_tensors leaves);

/* inner.c */

kw_values call_inner(kw_call *c, int64_t index);
void return_wrapped(kw_call *c, const kw_values *results, int64_t n_inner);

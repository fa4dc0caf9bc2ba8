/* Tensor subclasses and modes, from the `hooks` plugin. They follow the rules of PyTorch's __torch_function__ and
 * __torch_dispatch__. A call meets, in order: function modes, subclasses' function hooks, the layers, dispatch modes,
 * subclasses' dispatch hooks, the backend. Modes go innermost first; subclasses before their parents, then left to
 * right. The scope owns what these functions return. */
#pragma once

#include <keyway/call.h>
#include <keyway/runtime.h>

typedef enum kw_hook_stage {
    KW_FUNCTION_STAGE, /* Before every layer, and only for the outermost call. */
    KW_DISPATCH_STAGE  /* At the Python key. The hook runs with autograd off, and the thread's layers above that key. */
} kw_hook_stage;

/* A hook is a kernel. It gives results, fails, or calls one of the kw_hook_ functions below. */

typedef struct kw_subclass kw_subclass;

/* What a tensor of a subclass is made of. */
typedef struct kw_parts {
    const kw_subclass *subclass; /* NULL for a plain tensor. */
    kw_tensors inner;
    void *context;    /* An object with anything else, or NULL. A tensor retains it and `inner`. */
    kw_device device; /* For kw_wrap: the device to report, if it is not that of the first inner tensor. */
} kw_parts;

/* It must outlive its tensors. Any field after the name may be NULL. */
struct kw_subclass {
    size_t struct_size;
    const char *name;
    const kw_subclass *parent; /* Decides the order only: hooks are not inherited. */
    kw_kernel function;
    kw_kernel dispatch;

    /* For a subclass whose parts are not those that kw_wrap or kw_set_subclass was given. One that gives no inner
     * tensors is a leaf. `like` has the geometry of the tensor that was flattened. */
    kw_parts (*flatten)(kw_scope *s, kw_tensor *t);
    kw_tensor *(*unflatten)(kw_scope *s, const kw_parts *parts, const kw_tensor *like);

    void *data;
};

/* It must outlive its time on a stack. It joins the stack of each stage that it has a hook for, and is off that stack
 * while the hook runs. */
typedef struct kw_mode {
    size_t struct_size;
    const char *name;
    kw_kernel function;
    kw_kernel dispatch;
    int32_t depth; /* It goes beneath all modes of less depth, whenever they were pushed. Most have 0. */
} kw_mode;

enum { KW_FUNCTIONAL_DEPTH = 100, KW_TRACING_DEPTH = 200, KW_FAKE_DEPTH = 300 };

/* One of a thread's stacks of modes, from the innermost on. Read-only. */
typedef struct kw_mode_stack {
    kw_object object;
    const kw_mode *mode;
    void *state;
    const struct kw_mode_stack *rest;
} kw_mode_stack;

/* What a hook finds in c->data. */
typedef struct kw_hook {
    void *state;                 /* That of the mode or override; for a subclass, the context of `tensor`. */
    const kw_subclass *subclass; /* NULL unless the hook is a subclass's. */
    kw_tensor *tensor;           /* The subclass's first tensor among the arguments. */
    bool declined;
} kw_hook;

/* The functions below wrap this table. */
typedef struct kw_hooks_service {
    size_t struct_size;
    void (*forward)(kw_call *c);
    void (*decompose)(kw_call *c);
    kw_values (*call_inner)(kw_call *c, int64_t index);
    void (*return_wrapped)(kw_call *c, const kw_values *results, int64_t n_inner);
    void (*restore_call_keys)(kw_scope *s);
    void (*push_mode)(kw_scope *s, const kw_mode *mode, void *state);
    const kw_mode_stack *(*modes)(const kw_scope *s, kw_hook_stage stage);
    void (*set_modes)(kw_scope *s, kw_hook_stage stage, const kw_mode_stack *stack);
    void (*override_kernel)(kw_scope *s, const kw_op *op, kw_key key, kw_kernel hook, void *state);
    kw_tensor *(*wrap)(kw_scope *s, const kw_parts *parts);
    void (*set_subclass)(kw_scope *s, kw_tensor *t, const kw_parts *parts);
    const kw_parts *(*parts_of)(const kw_tensor *t);
    kw_parts (*flatten)(kw_scope *s, kw_tensor *t);
    kw_tensors (*leaves)(kw_scope *s, kw_tensor *t);
    kw_tensor *(*with_leaves)(kw_scope *s, kw_tensor *like, kw_tensors leaves);
    void (*correct_aliasing)(kw_scope *s, const kw_op *op, const kw_value *args, kw_value *results);
} kw_hooks_service;

KW_SERVICE(hooks, "hooks")

/* Inside a hook. */

/* The running hook's state, subclass and tensor. */
static inline kw_hook *kw_this_hook(const kw_call *c) {
    return (kw_hook *)c->data;
}

/* Python's NotImplemented: once the hook returns, the next subclass is asked, with a mode that declined still on. It
 * is an error only if there are subclasses and all of them decline. */
static inline void kw_hook_decline(kw_call *c) {
    kw_this_hook(c)->declined = true;
}

/* Passes the call on as it is, and fills c->results: from a mode to the next one, from a subclass past all subclasses,
 * and from an override to the kernel that it replaces. */
static inline void kw_hook_forward(kw_call *c) {
    if (kw_hooks_table(&c->scope)) kw_hooks_table(&c->scope)->forward(c);
}

/* Calls the operator again from the top, with other arguments, and fills c->results. */
static inline void kw_hook_call(kw_call *c, const kw_value *args) {
    kw_dispatch(&c->scope, c->op, args, c->n_args, c->results, c->n_results);
    c->n_returned = c->n_results;
}

/* Runs the operator's decomposition. The hook sees its calls, even if it is a mode's. */
static inline void kw_hook_decompose(kw_call *c) {
    if (kw_hooks_table(&c->scope)) kw_hooks_table(&c->scope)->decompose(c);
}

/* For a wrapper: calls the operator with each tensor of the hook's subclass replaced by its inner tensor `index`. */
static inline kw_values kw_hook_call_inner(kw_call *c, int64_t index) {
    kw_values none = {NULL, 0};
    return kw_hooks_table(&c->scope) ? kw_hooks_table(&c->scope)->call_inner(c, index) : none;
}

/* Gives the results of `n_inner` such calls, each tensor wrapped together with its counterparts, and with the context
 * of the hook's tensor. Results that are not tensors are those of the first call. */
static inline void kw_hook_return_wrapped(kw_call *c, const kw_values *results, int64_t n_inner) {
    if (kw_hooks_table(&c->scope)) kw_hooks_table(&c->scope)->return_wrapped(c, results, n_inner);
}

/* A guard, for a dispatch hook: the thread's include and exclude sets are again as PythonTLSSnapshot found them at the
 * top of the call, so that autograd and the other layers see the hook's own calls. */
static inline void kw_restore_call_keys(kw_scope *s) {
    if (kw_hooks_table(s)) kw_hooks_table(s)->restore_call_keys(s);
}

/* Modes and overrides. These are guards. `state` is an object, which is retained, or NULL. To switch a whole stage off,
 * exclude its key: FunctionHooks or Python. */

/* Puts the mode on this thread's stacks. */
static inline void kw_push_mode(kw_scope *s, const kw_mode *mode, void *state) {
    if (kw_hooks_table(s)) kw_hooks_table(s)->push_mode(s, mode, state);
}

/* NULL if there is none. The thread holds the stack until it changes. */
static inline const kw_mode_stack *kw_modes(kw_scope *s, kw_hook_stage stage) {
    return kw_hooks_table(s) ? kw_hooks_table(s)->modes(s, stage) : NULL;
}

/* With `rest` of the present stack this pops a mode, and with NULL, all. */
static inline void kw_set_modes(kw_scope *s, kw_hook_stage stage, const kw_mode_stack *stack) {
    if (kw_hooks_table(s)) kw_hooks_table(s)->set_modes(s, stage, stack);
}

/* PythonDispatcher: on this thread, `hook` runs where a call of `op` reaches `key`, in place of the kernel there. A
 * functionality's bare name, such as Autograd, stands for it on every backend. The newest override wins. */
static inline void kw_override_kernel(kw_scope *s, const kw_op *op, kw_key key, kw_kernel hook, void *state) {
    if (kw_hooks_table(s)) kw_hooks_table(s)->override_kernel(s, op, key, hook, state);
}

/* Tensors of subclasses. */

/* A wrapper that follows its first inner tensor: it has that one's geometry, storage and lazy bits, even after a call
 * changes them in place. It has no history. */
static inline kw_tensor *kw_wrap(kw_scope *s, kw_parts parts) {
    return kw_hooks_table(s) ? kw_hooks_table(s)->wrap(s, &parts) : kw_placeholder();
}

/* Puts a tensor that no other thread uses in a subclass, or with NULL for that, takes it out. It may have memory of its
 * own, or be a kw_tensor_shell with any geometry. Returns `t`. */
static inline kw_tensor *kw_set_subclass(kw_scope *s, kw_tensor *t, kw_parts parts) {
    if (kw_hooks_table(s)) kw_hooks_table(s)->set_subclass(s, t, &parts);
    return t;
}

/* What kw_wrap or kw_set_subclass was given, which `t` owns. NULL for a plain tensor, and once the scope has failed. */
static inline const kw_parts *kw_parts_of(kw_scope *s, const kw_tensor *t) {
    return kw_hooks_table(s) ? kw_hooks_table(s)->parts_of(t) : NULL;
}

/* Whether `t` is of the subclass, or of one that descends from it. */
static inline bool kw_is_instance(kw_scope *s, const kw_tensor *t, const kw_subclass *subclass) {
    const kw_parts *parts = kw_parts_of(s, t);
    const kw_subclass *found = parts ? parts->subclass : NULL;
    while (found && found != subclass) found = found->parent;
    return found != NULL;
}

/* __tensor_flatten__, one level deep. A plain tensor has no inner tensors, nor has a fake one. */
static inline kw_parts kw_flatten_subclass(kw_scope *s, kw_tensor *t) {
    kw_parts none = {NULL, {NULL, 0}, NULL, {0, 0}};
    return kw_hooks_table(s) ? kw_hooks_table(s)->flatten(s, t) : none;
}

/* The tensors that `t` flattens to at any depth, in order: itself, if it has no inner ones. */
static inline kw_tensors kw_leaves(kw_scope *s, kw_tensor *t) {
    kw_tensors none = {NULL, 0};
    return kw_hooks_table(s) ? kw_hooks_table(s)->leaves(s, t) : none;
}

/* The reverse: wrappers nested as in `like`, around as many other leaves. */
static inline kw_tensor *kw_with_leaves(kw_scope *s, kw_tensor *like, kw_tensors leaves) {
    return kw_hooks_table(s) ? kw_hooks_table(s)->with_leaves(s, like, leaves) : kw_placeholder();
}

/* Makes results alias as the schema says: a view of a wrapper shares its storage, and a result that is a written
 * argument becomes that argument, which takes its geometry. It is done after every subclass's dispatch hook. */
static inline void kw_correct_aliasing(kw_scope *s, const kw_op *op, const kw_value *args, kw_value *results) {
    if (kw_hooks_table(s)) kw_hooks_table(s)->correct_aliasing(s, op, args, results);
}

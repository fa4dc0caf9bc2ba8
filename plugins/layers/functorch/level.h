/* vmap, grad and jvp, as in functorch.
 *
 * No fixed order of keys can serve both vmap(grad(f)) and grad(vmap(f)). So the three FuncTorch keys share one handler,
 * and each transform that is running is a level on its thread's stack. A level wraps the tensors that it maps or
 * differentiates. A call goes to the innermost level that it concerns. That level unwraps its own wrappers, calls the
 * operator again for the outer levels, and wraps the results. */
#pragma once

#include <keyway/func.h>
#include <keyway/plugin.h>
#include <keyway/shapes.h>

extern struct func_keys {
    kw_key vmap_mode, batched, grad_wrapper;
    kw_key autograd, in_place_or_view, autocast, python, functionalize, conjugate, negative, zero_tensor;
    kw_key layouts[6]; /* The dense one first. */
    kw_slot slot;      /* A tensor's wrapper, and a thread's innermost frame. */
    kw_slot functionalize_slot;
} func_keys;

/* Of a set, the keys that compute: its backends and layouts. */
kw_keyset backend_keys(kw_keyset set);

typedef enum level_kind { LEVEL_VMAP, LEVEL_GRAD, LEVEL_JVP } level_kind;

typedef struct level {
    kw_object object;
    level_kind kind;
    int64_t batch_size;
    kw_randomness randomness;
    bool is_dual;     /* It was entered by forward_ad.dual_level, not by jvp. */
    int32_t n_frames; /* At 0 the level has ended, though a pullback may enter it again. */
} level;

/* A level's place on a stack. A pullback gives its level a new one each time that it runs. */
typedef struct frame {
    kw_object object;
    level *level;
    struct frame *outer;
    bool grad_enabled; /* These are as the transform's caller had them. */
    kw_keyset excluded;
    const void *functionalization;
} frame;

typedef struct wrapper {
    kw_object object;
    level *level;
    kw_tensor *value; /* Under vmap, with the batch as its first dimension. */
    bool is_captured; /* Its memory belongs to a tensor that the function took from outside its arguments. */
    kw_object *dual;  /* Under jvp: its tangent, or the view by which to find that. */
} wrapper;

level *level_new(kw_scope *s, level_kind kind);
const char *level_name(const level *l);

/* Puts the level on the stack until the scope closes. */
void enter_level(kw_scope *s, level *l);

/* A guard: calls go to the levels outside `f`. For a grad level, they record as its caller would have them, unless the
 * function has turned gradients off. */
void leave_frame(kw_scope *s, const frame *f);

/* Closes a scope, and passes `kept` to the one around it. */
kw_tensors close_keeping(kw_scope *inner, kw_tensors kept);

/* NULL unless `t` is a wrapper of this level. */
static inline wrapper *wrapper_at(const level *l, const kw_tensor *t) {
    wrapper *w = t ? kw_tensor_slot(t, func_keys.slot) : NULL;
    return w && w->level == l ? w : NULL;
}

static inline kw_tensor *unwrap(const level *l, kw_tensor *t) {
    const wrapper *w = wrapper_at(l, t);
    return w ? w->value : t;
}

static inline bool is_captured(const level *l, const kw_tensor *t) {
    const wrapper *w = wrapper_at(l, t);
    return !w || w->is_captured;
}

kw_value unwrap_all(kw_scope *s, level *l, kw_value v);
kw_tensor *wrap(kw_scope *s, level *l, kw_tensor *value);

/* A wrapper of a tensor that the function took from outside its arguments. */
kw_tensor *wrap_captured(kw_scope *s, level *l, kw_tensor *value);

/* Fails, for a write that would have to be differentiated. */
void refuse_captured_target(kw_scope *s, const level *l, const kw_tensor *target);

/* Unwraps `t` if its grad or jvp level has ended. Any other tensor is returned as it is. */
kw_tensor *without_ended(kw_scope *s, kw_tensor *t, void *unused);

/* Fails if `t` is the wrapper of a level that is not on the stack. */
bool check_not_escaped(kw_scope *s, const kw_tensor *t);

/* A call as one level serves it. */
typedef struct level_call {
    kw_call *c;
    kw_scope *s;
    frame *frame;
    level *level;
    const struct op_traits *traits;
    kw_value args[KW_MAX_ARGS]; /* Unwrapped, for the level to adjust and pass on. */
} level_call;

/* From now until the call ends, or until step_back_in, calls go to the outer levels. */
void step_out(level_call *call);
void step_back_in(level_call *call);

/* Calls the operator with call->args, for the call's results. */
void pass_on(level_call *call);

/* Wraps the results. One that the schema says is a written argument becomes that argument. */
void wrap_results(level_call *call);

/* The tensors among some values, in order, NULLs included. The scope owns the list. */
kw_tensors tensors_in(kw_scope *s, kw_values values);

static inline kw_tensors argument_tensors(kw_call *c) {
    return tensors_in(kw_call_scope(c), (kw_values){c->args, c->n_args});
}

static inline kw_tensors result_tensors(kw_call *c) {
    return tensors_in(kw_call_scope(c), (kw_values){c->results, c->n_results});
}

/* The first tensor that the call writes to and that `test` holds for, or NULL. */
kw_tensor *find_target(const kw_call *c, bool (*test)(const level *l, const kw_tensor *t), const level *l);

/* Sizes or dimensions with one more in front. The scope owns them. */
kw_ints with_first(kw_scope *s, int64_t first, kw_ints rest);

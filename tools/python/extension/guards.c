/* `with` blocks over a thread's dispatch state. Each is a scope that stays open between two calls from Python, which
 * may end it late, twice, out of order or on another thread. None of that may release a running call's temporaries. */
#include "binding.h"

#include <keyway/autocast.h>
#include <keyway/fake.h>
#include <keyway/thread.h>

typedef struct guard {
    kw_object object;
    kw_scope scope;
    size_t top;          /* Of the thread's stack, once the guard is set up. */
    struct guard *outer; /* On the same thread. */
    bool has_ended;      /* Whoever closed it: a C scope around it does so too. */
} guard;

static const kw_type guard_type = {"Guard", NULL};
static _Thread_local guard *innermost;

static void note_end(void *data) {
    guard *ended = data;
    __atomic_store_n(&ended->has_ended, true, __ATOMIC_RELEASE);
    innermost = ended->outer;
}

kw_object *begin_guard(kw_scope *s) {
    guard *made = kw_object_new(s, &guard_type, sizeof *made);
    if (!made) return NULL;
    made->scope = *s;
    made->outer = innermost;
    innermost = made;
    kw_defer(s, note_end, made);
    return &made->object;
}

void keep_guard_open(kw_object *object) {
    ((guard *)object)->top = kw_scope_open().mark;
}

/* Whether the thread's stack holds nothing above `g` but other guards. */
static bool is_exposed(const guard *g) {
    size_t top = kw_scope_open().mark;
    for (const guard *above = innermost; above && above->top == top; above = above->outer) {
        if (above == g) return true;
        top = above->scope.mark;
    }
    return false;
}

/* end_guard(handle, only_if_innermost). It also ends the guards that were made since. */
PyObject *end_guard(PyObject *module, PyObject *args) {
    (void)module;
    value_object *handle;
    int only_if_innermost = false;
    if (!PyArg_ParseTuple(args, "O!|p", value_type, &handle, &only_if_innermost)) return NULL;
    if (handle->value.tag != KW_TAG_OBJECT || handle->value.object->type != &guard_type) {
        return PyErr_Format(PyExc_TypeError, "%R is not a guard", handle);
    }
    guard *g = (guard *)handle->value.object;
    if (__atomic_load_n(&g->has_ended, __ATOMIC_ACQUIRE)) Py_RETURN_NONE;
    if (only_if_innermost && (g != innermost || !is_exposed(g))) Py_RETURN_NONE;
    if (!is_exposed(g)) {
        return PyErr_Format(PyExc_RuntimeError,
                            "a `with` block must end on the thread, and in the call, that began it");
    }
    kw_scope_close(&g->scope);
    Py_RETURN_NONE;
}

static kw_value set_grad_enabled(kw_scope *s, const kw_value *args) {
    kw_set_grad_enabled(s, args[0].i);
    return kw_none();
}

static kw_value grad_enabled(kw_scope *s, const kw_value *args) {
    (void)args;
    return kw_bool(kw_grad_enabled(s));
}

static kw_value set_inference_mode(kw_scope *s, const kw_value *args) {
    kw_set_inference_mode(s, args[0].i);
    return kw_none();
}

static kw_value inference_mode(kw_scope *s, const kw_value *args) {
    (void)args;
    return kw_bool(kw_inference_mode(s));
}

static kw_value include_key(kw_scope *s, const kw_value *args) {
    kw_include(s, kw_find_key(s, args[0].string), true);
    return kw_none();
}

static kw_value exclude_key(kw_scope *s, const kw_value *args) {
    kw_exclude(s, kw_find_key(s, args[0].string), true);
    return kw_none();
}

static kw_value default_device(kw_scope *s, const kw_value *args) {
    (void)args;
    return kw_device_value(kw_resolve_device(s, KW_NO_DEVICE));
}

/* (device, dtype, enabled) */
static kw_value set_autocast(kw_scope *s, const kw_value *args) {
    kw_set_autocast(s, args[0].device, args[2].i ? (kw_dtype)args[1].i : KW_NO_DTYPE);
    return kw_none();
}

static kw_value autocast_dtype(kw_scope *s, const kw_value *args) {
    return kw_dtype_value(kw_autocast_dtype(s, args[0].device));
}

static kw_value enter_fake_mode(kw_scope *s, const kw_value *args) {
    kw_enter_fake_mode(s, object_in(s, args[0], "FakeTensorMode"));
    return kw_none();
}

const service thread_services[] = {
    {"set_grad_enabled", "b", set_grad_enabled, GUARD},
    {"grad_enabled", "", grad_enabled},
    {"set_inference_mode", "b", set_inference_mode, GUARD},
    {"inference_mode", "", inference_mode},
    {"include_key", "s", include_key, GUARD},
    {"exclude_key", "s", exclude_key, GUARD},
    {"default_device", "", default_device},
    {"set_autocast", "dyb", set_autocast, GUARD},
    {"autocast_dtype", "d", autocast_dtype},
    {"enter_fake_mode", "v", enter_fake_mode, GUARD},
    {NULL},
};

/* Changes to a thread's dispatch state. Python's `with` blocks need not nest, so each change outlasts its scope, and is
 * undone by itself. */
#include "binding.h"

#include <keyway/autocast.h>
#include <keyway/private/library.h>
#include <keyway/shapes.h>
#include <keyway/thread.h>

static kw_value revert(kw_scope *s, const kw_value *args) {
    const kw_object *changes = object_in(s, args[0], "Changes");
    if (changes) kw_revert(s, changes);
    return kw_none();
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
    kw_exclude(s, kw_find_key(s, args[0].string), args[1].i);
    return kw_none();
}

static kw_value below_autograd(kw_scope *s, const kw_value *args) {
    (args[0].i ? kw_below_inplace_or_view : kw_below_autograd)(s);
    return kw_none();
}

static kw_value thread_keys(kw_scope *s, const kw_value *args) {
    return kw_int((int64_t)(args[0].i ? kw_included(s) : kw_excluded(s)));
}

static kw_value set_default_dtype(kw_scope *s, const kw_value *args) {
    kw_set_default_dtype(s, (kw_dtype)args[0].i);
    return kw_none();
}

static kw_value set_default_device(kw_scope *s, const kw_value *args) {
    kw_set_default_device(s, args[0].tag ? args[0].device : kw_host_device());
    return kw_none();
}

static kw_value default_dtype(kw_scope *s, const kw_value *args) {
    (void)s, (void)args;
    return kw_dtype_value(kw_default_dtype());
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

const service thread_services[] = {
    {"set_grad_enabled", "b", set_grad_enabled, GUARD},
    {"grad_enabled", "", grad_enabled},
    {"set_inference_mode", "b", set_inference_mode, GUARD},
    {"inference_mode", "", inference_mode},
    {"include_key", "s", include_key, GUARD},
    {"exclude_key", "sb", exclude_key, GUARD},
    {"default_device", "", default_device},
    {"set_autocast", "dyb", set_autocast, GUARD},
    {"autocast_dtype", "d", autocast_dtype},
    {"revert", "v", revert, GUARD},
    {"below_autograd", "b", below_autograd, GUARD},
    {"thread_keys", "b", thread_keys},
    {"set_default_dtype", "y", set_default_dtype, GUARD},
    {"set_default_device", "d", set_default_device, GUARD},
    {"default_dtype", "", default_dtype},
    {NULL},
};

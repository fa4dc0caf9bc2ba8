/* Making tensors of subclasses. */
#include "layer.h"

static void destroy_instance(kw_object *object) {
    instance *ended = (instance *)object;
    for (int64_t i = 0; i < ended->parts.inner.n; i++) kw_release(ended->inner[i]);
    kw_object_release(ended->parts.context);
}

static const kw_type instance_type = {"SubclassInstance", destroy_instance};

const kw_parts *parts_of(const kw_tensor *t) {
    const instance *found = instance_of(t);
    return found ? &found->parts : NULL;
}

bool descends_from(const kw_subclass *subclass, const kw_subclass *ancestor) {
    while (subclass && subclass != ancestor) subclass = subclass->parent;
    return subclass != NULL;
}

/* grad and jvp do not look into wrappers, so the derivative of such a tensor would be lost. */
static void check_not_transformed(kw_scope *s, const kw_tensor *t, const kw_subclass *subclass) {
    if (!(t->keys & hook_sets(s)->grad_wrapper)) return;
    kw_fail(s, KW_UNSUPPORTED, "a %s cannot hold %s, which belongs to grad or jvp; make it outside them",
            subclass->name, kw_tensor_text(s, t));
}

static bool check_parts(kw_scope *s, const kw_parts *parts) {
    if (!KW_CHECK(s, parts->subclass && parts->subclass->name, "a subclass needs a name")) return false;
    for (int64_t i = 0; i < parts->inner.n; i++) {
        const kw_tensor *t = parts->inner.at[i];
        if (!KW_CHECK(s, t, "inner tensor %" PRId64 " of a %s is NULL", i, parts->subclass->name)) return false;
        check_not_transformed(s, t, parts->subclass);
    }
    return kw_ok(s);
}

static void set_hook_keys(kw_scope *s, kw_tensor *t, bool function, bool dispatch) {
    kw_tensor_set_key(s, t, hook_keys.stage[KW_FUNCTION_STAGE], function);
    kw_tensor_set_key(s, t, hook_keys.stage[KW_DISPATCH_STAGE], dispatch);
    kw_tensor_set_key(s, t, hook_keys.snapshot, dispatch && hook_sets(s)->takes_snapshots);
}

static void attach(kw_scope *s, kw_tensor *t, const kw_parts *parts, bool follows) {
    set_hook_keys(s, t, parts->subclass->function, parts->subclass->dispatch);
    instance *made = kw_object_new(s, &instance_type, sizeof *made + parts->inner.n * sizeof(kw_tensor *));
    if (!made) return;
    for (int64_t i = 0; i < parts->inner.n; i++) made->inner[i] = kw_retain(parts->inner.at[i]);
    made->parts =
        (kw_parts){parts->subclass, {made->inner, parts->inner.n}, kw_object_retain(parts->context), parts->device};
    made->follows = follows;
    kw_tensor_set_slot(s, t, hook_slots.subclass, made);
    if (parts->subclass->dispatch && is_wrapper(t)) kw_tensor_set_key(s, t, hook_keys.hollow, true);
}

void set_subclass(kw_scope *s, kw_tensor *t, const kw_parts *parts) {
    if (parts->subclass) {
        if (check_parts(s, parts)) attach(s, t, parts, false);
    } else if (KW_CHECK(s, !is_wrapper(t), "the %s %s is a wrapper, which is nothing without its subclass",
                        parts_of(t)->subclass->name, kw_tensor_text(s, t))) {
        set_hook_keys(s, t, false, false);
        kw_tensor_set_slot(s, t, hook_slots.subclass, NULL);
    }
}

kw_tensor *shell_like(kw_scope *s, const kw_tensor *like, kw_device device, kw_storage *storage) {
    kw_key backend = kw_keyset_highest(like->keys & hook_sets(s)->layouts);
    return kw_tensor_shell(s, &(kw_shell){sizeof(kw_shell), backend, device, like->dtype, like->layout, kw_sizes(like),
                                          like->strides, like->offset, storage});
}

/* Wrapper and inner tensor both have a lazy bit. It is applied once all the same: the Conjugate layer reads such a
 * tensor through a view that toggles the bit, and that view toggles both. */
kw_tensor *wrap_parts(kw_scope *s, const kw_parts *parts) {
    if (!check_parts(s, parts) ||
        !KW_CHECK(s, parts->inner.n > 0 && parts->subclass->dispatch,
                  "the wrapper %s needs an inner tensor and a dispatch hook", parts->subclass->name)) {
        return kw_placeholder();
    }
    const kw_tensor *first = parts->inner.at[0];
    kw_tensor *t = shell_like(s, first, parts->device.key ? parts->device : first->device, first->storage);
    copy_keys(s, t, first, hook_keys.lazy, KW_COUNT(hook_keys.lazy));
    attach(s, t, parts, true);
    return kw_ok(s) ? t : kw_placeholder();
}

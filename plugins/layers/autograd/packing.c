/* Hooks that decide what is kept of the tensors that are saved for backward. */
#include "node.h"

/* A thread's hooks; with `contents`, a tensor that they have packed. */
typedef struct packing {
    kw_object object;
    const kw_saved_tensor_hooks *hooks;
    kw_object *state, *contents;
} packing;

static void destroy_packing(kw_object *object) {
    kw_object_release(((packing *)object)->state);
    kw_object_release(((packing *)object)->contents);
}

static packing *packing_new(kw_scope *s, const kw_saved_tensor_hooks *hooks, kw_object *state, kw_object *contents) {
    static const kw_type type = {"SavedTensorHooks", destroy_packing};
    packing *made = kw_object_new(s, &type, sizeof *made);
    if (made) *made = (packing){made->object, hooks, kw_object_retain(state), kw_object_retain(contents)};
    return made;
}

void set_saved_tensor_hooks(kw_scope *s, const kw_saved_tensor_hooks *hooks, kw_object *state) {
    if (KW_CHECK(s, !hooks || (hooks->pack && hooks->unpack), "the hooks need both `pack` and `unpack`"))
        kw_thread_set_slot(s, layer.history, hooks ? packing_new(s, hooks, state, NULL) : NULL);
}

kw_object *pack_saved(kw_scope *s, kw_tensor *t) {
    const packing *present = kw_thread_slot(s, layer.history);
    uint64_t version = tensor_version(t);
    bool grad_enabled = kw_grad_enabled(s);
    kw_set_grad_enabled(s, false);
    kw_object *contents = kw_ok(s) ? present->hooks->pack(s, t, present->state) : NULL;
    kw_set_grad_enabled(s, grad_enabled);
    (void)KW_CHECK(s, tensor_version(t) == version, "a pack hook must not write to its tensor");
    return (kw_object *)packing_new(s, present->hooks, present->state, contents);
}

kw_tensor *unpack_packed(kw_scope *s, const kw_object *packed, const kw_operand *expected) {
    const packing *p = (const packing *)packed;
    bool grad_enabled = kw_grad_enabled(s);
    kw_set_grad_enabled(s, false);
    kw_tensor *t = kw_ok(s) ? p->hooks->unpack(s, p->contents, p->state) : NULL;
    kw_set_grad_enabled(s, grad_enabled);
    bool fits = t && (!expected || kw_same_ints(kw_sizes(t), expected->sizes));
    return KW_CHECK(s, fits, "an unpack hook gave %s, which is not what was packed", kw_tensor_text(s, t)) ? t : NULL;
}

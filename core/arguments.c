/* What a call's arguments say of where it runs: their keys, and their device. */
#include "arguments.h"

static kw_keyset keys_of_list(const kw_value *v) {
    kw_keyset found = 0;
    for (uint32_t i = 0; v->tag == KW_TAG_TENSORS && i < v->n; i++) found |= v->tensors[i] ? v->tensors[i]->keys : 0;
    for (uint32_t i = 0; v->tag == KW_TAG_LIST && i < v->n; i++) {
        const kw_value *item = &v->list[i];
        if (item->tag == KW_TAG_TENSOR) found |= item->tensor->keys;
        if (unlikely(is_list(*item))) found |= keys_of_list(item);
    }
    return found;
}

static kw_keyset layout_bit(int64_t layout) {
    for (int id = 1; id < N_KNOWN_IDS && (uint64_t)layout < 32; id++) {
        if (keys.functionalities[id].layouts >> layout & 1) return keys.functionalities[id].bit;
    }
    return 0;
}

kw_keyset argument_keys(const kw_thread *thread, const definition *d, const kw_value *args) {
    kw_keyset set = 0;
    kw_keyset device = 0;
    kw_keyset layout = 0;
    FOR_EACH_BIT(i, d->key_args) {
        const kw_value *v = &args[i];
        if (v->tag == KW_TAG_TENSOR) {
            set |= v->tensor->keys;
        } else if (unlikely(d->tensor_args >> i & 1)) {
            return 0;
        } else if (v->tag == KW_TAG_DEVICE) {
            device = kw_keyset_of(v->device.key) & BACKEND_BITS;
        } else if (v->tag == KW_TAG_LAYOUT) {
            layout = layout_bit(v->i);
        } else if (v->tag != KW_TAG_NONE) {
            if (unlikely(d->full_lists >> i & 1 && lacks_a_tensor(*v))) return 0;
            set |= keys_of_list(v);
        }
    }
    if (device && !d->is_copy) set &= ~BACKEND_BITS;
    if (layout && !d->is_copy) set &= ~keys.layouts;
    return with_defaults(thread, set | device | layout);
}

kw_keyset kw_argument_keys(kw_scope *s, const kw_op *op, const kw_value *args) {
    return kw_ok(s) ? argument_keys(s->thread, LOAD(op->definition), args) : 0;
}

kw_device kw_call_device(kw_call *c) {
    const definition *d = LOAD(c->op->definition);
    kw_device found = KW_NO_DEVICE;
    kw_device clash = KW_NO_DEVICE;
    bool on_host = false;
    FOR_EACH_BIT(i, d->key_args) {
        kw_value v = c->args[i];
        if (v.tag == KW_TAG_DEVICE) return kw_resolve_device(&c->scope, v.device);
        for (int64_t j = 0; j < kw_tensor_count(v); j++) {
            const kw_tensor *t = kw_tensor_at(v, j);
            if (!t || likely(kw_same_device(t->device, found))) continue;
            if (t->device.key == keys.host.key && (d->mixes_devices || (t->dim == 0 && !(d->written_args >> i & 1)))) {
                on_host |= !(t->flags & KW_IS_WRAPPED_NUMBER);
            } else if (!found.key) {
                found = t->device;
            } else if (!d->mixes_devices) {
                clash = t->device;
            }
        }
    }
    if (unlikely(clash.key)) {
        const char *first = kw_device_text(&c->scope, found);
        kw_fail(&c->scope, KW_INVALID, "its tensors are on two devices, %s and %s; move them to one", first,
                kw_device_text(&c->scope, clash));
    }
    return likely(found.key) ? found : on_host ? keys.host : kw_resolve_device(&c->scope, KW_NO_DEVICE);
}

#include "target.h"

#include <keyway/inspect.h>
#include <keyway/private/rehearsal.h>
#include <keyway/private/values.h>
#include <keyway/shapes.h>
#include <string.h>

struct compiler_keys compiler_keys;

/* Tensors on the host may go with those of any other device. */
static kw_device device_of(const kw_scope *s, kw_values inputs) {
    kw_device found = kw_resolve_device(s, KW_NO_DEVICE);
    for (int64_t i = 0; i < inputs.n; i++) {
        const kw_tensor *t = kw_tensor_at(inputs.at[i], 0);
        if (t) found = t->device;
        if (t && !(t->flags & KW_IS_HOST)) break;
    }
    return found;
}

static bool is_usable(kw_scope *s, kw_key key) {
    const kw_key_info *info = kw_describe_key(s, key);
    return info && info->plugin && !info->disabled_by;
}

/* Without the layer that counts writes, a change to a weight would go unnoticed. */
static bool is_thread_plain(kw_scope *s, const target *on) {
    kw_keyset others = on->plain_keys | (on->backend->compile ? 0 : kw_keyset_of(compiler_keys.autocast));
    return kw_keyset_has(kw_included(s), compiler_keys.write_counter) && !(kw_included(s) & ~kw_excluded(s) & ~others);
}

bool find_target(kw_scope *s, kw_values inputs, target *found) {
    kw_device device = device_of(s, inputs);
    *found = (target){device, kw_backend_of(device.key), .default_device = kw_resolve_device(s, KW_NO_DEVICE),
                      kw_default_dtype()};
    if (!found->backend || device.key == compiler_keys.meta || !is_usable(s, compiler_keys.meta)) return false;
    const kw_key_info *info = kw_describe_key(s, device.key);
    if (!info) return false;
    found->plain_keys = info->tensor_keys;
    bool may_cast = kw_keyset_has(kw_included(s) & ~kw_excluded(s), compiler_keys.autocast);
    if (may_cast && kw_casting_table(s)) found->autocast_state = kw_casting_table(s)->state(s, device.key);
    return kw_ok(s) && is_thread_plain(s, found);
}

bool same_target(const target *a, const target *b) {
    return kw_same_device(a->device, b->device) && kw_same_device(a->default_device, b->default_device) &&
           a->default_dtype == b->default_dtype && a->autocast_state == b->autocast_state;
}

bool is_plain(kw_scope *s, kw_value v) {
    for (int64_t i = 0; can_list_tensors(v) && i < v.n; i++) {
        if (!is_plain(s, flat_item(v, i))) return false;
    }
    if (v.tag != KW_TAG_TENSOR) return true;
    const kw_tensor *t = v.tensor;
    kw_keyset allowed =
        kw_keyset_of(t->device.key) | kw_keyset_of(compiler_keys.autograd) | kw_keyset_of(compiler_keys.write_counter);
    bool is_recorded = kw_grad_enabled(s) && !kw_keyset_has(kw_excluded(s), compiler_keys.autograd);
    return !(t->keys & ~allowed) && !(t->flags & KW_REQUIRES_GRAD && is_recorded);
}

bool has_own_kernel(const target *on, const kw_op *op) {
    return kw_has_kernel(op, on->device.key);
}

static bool has_kernel_from(const kw_entry_info *entry, const char *plugin) {
    for (; entry; entry = entry->next) {
        if (entry->outcome == KW_ENTRY_RUNS && !entry->is_fallback && strcmp(entry->plugin, plugin) == 0) return true;
    }
    return false;
}

bool can_fuse(kw_scope *s, const target *on, const char *fused, const char *parts) {
    const kw_op *op = kw_op_named(s, fused);
    if (!op || !kw_op_schema(op) || !has_own_kernel(on, op)) return false;
    const kw_entry_info *whole = kw_table_entry(s, op, on->device.key, 0);
    for (size_t length; *parts && kw_ok(s); parts += length + (parts[length] == ' ')) {
        length = strcspn(parts, " ");
        const kw_op *part = kw_find_op(s, kw_format(s, "%.*s", (int)length, parts));
        const kw_entry_info *entry =
            part && has_own_kernel(on, part) ? kw_table_entry(s, part, on->device.key, 0) : NULL;
        if (entry && (entry->outcome != KW_ENTRY_RUNS || !has_kernel_from(whole, entry->plugin))) return false;
    }
    return kw_ok(s);
}

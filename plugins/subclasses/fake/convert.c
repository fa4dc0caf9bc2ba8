#include "convert.h"
#include "hash_map.h"

#include <keyway/autograd.h>
#include <keyway/meta.h>
#include <keyway/thread.h>

static kw_key meta_key, lazy_keys[2], transform_keys[2];

void find_conversion_keys(kw_scope *s) {
    meta_key = kw_find_key(s, "Meta");
    lazy_keys[0] = kw_find_key(s, "Conjugate");
    lazy_keys[1] = kw_find_key(s, "Negative");
    transform_keys[0] = kw_find_key(s, "FuncTorchBatched");
    transform_keys[1] = kw_find_key(s, "FuncTorchGradWrapper");
}

kw_device meta_device(void) {
    return (kw_device){meta_key, 0};
}

/* A real tensor or storage, and what stands for it on a device. Holding the real one keeps its address unique. */
typedef struct memo {
    kw_value real, fake;
} memo;

typedef struct memo_key {
    const void *real;
    kw_device device;
} memo_key;

struct kw_fake_mode {
    kw_object object;
    hash_map memos;
    kw_object *origin;
};

kw_object *origin_of(const kw_fake_mode *mode) {
    return mode ? mode->origin : NULL;
}

static void release_memo(void *node) {
    memo *ended = node;
    kw_value_release(ended->real);
    kw_value_release(ended->fake);
}

static void destroy_mode(kw_object *object) {
    map_clear(&((kw_fake_mode *)object)->memos, release_memo);
    kw_object_release(((kw_fake_mode *)object)->origin);
}

kw_fake_mode *new_fake_mode(kw_scope *s) {
    static const kw_type type = {"FakeTensorMode", destroy_mode};
    static const kw_type origin_type = {"FakeOrigin"};
    kw_fake_mode *mode = kw_object_new(s, &type, sizeof *mode);
    if (mode) mode->origin = kw_object_retain(kw_object_new(s, &origin_type, sizeof(kw_object)));
    return kw_ok(s) ? mode : NULL;
}

static kw_value recall(const kw_fake_mode *mode, kw_value real, kw_device device) {
    const memo *found = map_find(&mode->memos, &(memo_key){real.pointer, device}, sizeof(memo_key));
    return found ? found->fake : kw_none();
}

static void remember(kw_scope *s, kw_fake_mode *mode, kw_value real, kw_device device, kw_value fake) {
    memo *made = map_add(s, &mode->memos, &(memo_key){real.pointer, device}, sizeof(memo_key), sizeof *made);
    if (made && !made->real.tag) *made = (memo){kw_value_own(s, real), kw_value_own(s, fake)};
}

static kw_storage *meta_storage(kw_scope *s, kw_fake_mode *mode, const kw_storage *real, kw_device device) {
    kw_storage *known = (kw_storage *)recall(mode, kw_object_value(real), device).object;
    if (known) {
        kw_storage_grow(s, known, real->bytes);
        return known;
    }
    kw_storage *made = kw_storage_new(s, meta_device(), real->bytes);
    remember(s, mode, kw_object_value(real), device, kw_object_value(made));
    return made;
}

/* A layout with inner tensors of its own knows how to take them to Meta. */
static kw_tensor *copy_to_meta(kw_scope *s, kw_tensor *t) {
    kw_scope hidden = kw_scope_within(s);
    kw_below_layers(&hidden);
    const kw_value args[] = {kw_tensor_value(t), kw_device_value(meta_device())};
    kw_values copy =
        kw_invoke(&hidden, kw_find_op(&hidden, "aten::_to_copy"), (kw_values){args, 2}, KW_NAMES(NULL, "device").at);
    kw_tensor *meta = copy.n > 0 ? copy.at[0].tensor : kw_placeholder();
    kw_scope_close_keeping(&hidden, KW_TENSORS(meta));
    return meta;
}

kw_tensor *meta_counterpart(kw_scope *s, kw_fake_mode *mode, kw_tensor *t, kw_device device) {
    if (t->layout != KW_STRIDED || !kw_keyset_has(t->keys, kw_key_on(meta_key, 0))) return copy_to_meta(s, t);
    kw_tensor *meta =
        mode ? kw_tensor_on(s, meta_storage(s, mode, t->storage, device), t->dtype, kw_sizes(t), t->strides, t->offset)
             : kw_meta_like(s, t);
    for (int i = 0; i < KW_COUNT(lazy_keys); i++) {
        if (kw_keyset_has(t->keys, lazy_keys[i])) kw_tensor_set_key(s, meta, lazy_keys[i], true);
    }
    return meta;
}

static kw_tensor *convert_leaves(kw_scope *s, kw_fake_mode *mode, kw_tensor *t, kw_device device) {
    kw_tensors leaves = kw_leaves(s, t);
    kw_tensor **fakes = kw_alloc(s, leaves.n, sizeof *fakes);
    for (int64_t i = 0; i < leaves.n && kw_ok(s); i++) fakes[i] = convert_to_fake(s, mode, leaves.at[i], device);
    return kw_with_leaves(s, t, (kw_tensors){fakes, leaves.n});
}

kw_tensor *convert_to_fake(kw_scope *s, kw_fake_mode *mode, kw_tensor *t, kw_device device) {
    if (!KW_CHECK(s, mode && t, "a fake tensor is made from a mode and a tensor, but one is NULL"))
        return kw_placeholder();
    kw_device target = device.key ? kw_resolve_device(s, device) : t->device;
    bool is_fake_there = kw_is_instance(s, t, &fake_subclass) && kw_same_device(target, t->device);
    if (is_fake_there || t->flags & KW_IS_WRAPPED_NUMBER) return t;
    if (kw_keyset_has(t->keys, transform_keys[0]) || kw_keyset_has(t->keys, transform_keys[1])) {
        kw_fail(s, KW_UNSUPPORTED, "%s belongs to vmap, grad or jvp; make it fake outside them", kw_tensor_text(s, t));
        return kw_placeholder();
    }
    kw_value known = recall(mode, kw_tensor_value(t), target);
    if (known.tensor) return kw_hold(s, known).tensor ?: kw_placeholder();

    bool is_leaf = kw_flatten_subclass(s, t).inner.n == 0;
    kw_tensor *fake = is_leaf ? fake_of(s, meta_counterpart(s, mode, t, target), target, mode->origin)
                              : convert_leaves(s, mode, t, device);
    if (kw_requires_grad(s, t)) kw_set_requires_grad(s, fake, true);
    remember(s, mode, kw_tensor_value(t), target, kw_tensor_value(fake));
    return fake;
}

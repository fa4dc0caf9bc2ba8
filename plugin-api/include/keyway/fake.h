/* FakeTensor and FakeTensorMode, from the `fake` plugin. A fake tensor reports any device, even an absent one, and has
 * the dtype, sizes, strides and aliasing that a real run would give it, but no data. The scope owns every result.
 *
 * Conversion keeps shared storages, tied tensors, the Conjugate and Negative keys, and requires_grad. Two devices
 * in one call are an error, 0-dim CPU tensors aside. Enter the mode for backward and for composite operators, whose
 * steps may call factories. */
#pragma once

#include <keyway/hooks.h>

/* Remembers which fake tensor and storage stands for which real one, and keeps both alive. An object, for one thread at
 * a time. */
typedef struct kw_fake_mode kw_fake_mode;

typedef struct kw_fake_service {
    size_t struct_size;
    const kw_subclass *subclass;
    const kw_mode *mode; /* Its state is a kw_fake_mode. */
    kw_fake_mode *(*mode_new)(kw_scope *s);
    kw_tensor *(*convert)(kw_scope *s, kw_fake_mode *mode, kw_tensor *t, kw_device device);
} kw_fake_service;

KW_SERVICE(fake, "fake")

/* A mode that knows no tensor yet. NULL on failure. */
static inline kw_fake_mode *kw_fake_mode_new(kw_scope *s) {
    return kw_fake_table(s) ? kw_fake_table(s)->mode_new(s) : NULL;
}

/* A guard, under which every result is fake, a factory's too. Real tensors may be read, but not written. */
static inline void kw_enter_fake_mode(kw_scope *s, kw_fake_mode *mode) {
    if (kw_fake_table(s)) kw_push_mode(s, kw_fake_table(s)->mode, mode);
}

/* The fake counterpart of `t`, on `device`, or with KW_NO_DEVICE on its own. The mode need not be entered. A tensor
 * converted twice gives one fake, and tensors that share a storage give fakes that do. If `t` requires gradients the
 * result is a leaf that does. A wrapper subclass is rebuilt around fake leaves. */
static inline kw_tensor *kw_to_fake(kw_scope *s, kw_fake_mode *mode, kw_tensor *t, kw_device device) {
    return kw_fake_table(s) ? kw_fake_table(s)->convert(s, mode, t, device) : kw_placeholder();
}

/* Whether `t` is a FakeTensor. */
static inline bool kw_is_fake(kw_scope *s, const kw_tensor *t) {
    return kw_fake_table(s) && kw_is_instance(s, t, kw_fake_table(s)->subclass);
}

/* From real tensors to fake ones. A fake tensor is a wrapper around one on Meta. */
#pragma once

#include <keyway/fake.h>

extern const kw_subclass fake_subclass;

static inline kw_tensor *fake_of(kw_scope *s, kw_tensor *meta, kw_device device) {
    return kw_wrap(s, (kw_parts){&fake_subclass, {&meta, 1}, .device = device});
}

void find_conversion_keys(kw_scope *s);
kw_device meta_device(void);

kw_fake_mode *new_fake_mode(kw_scope *s);
kw_tensor *convert_to_fake(kw_scope *s, kw_fake_mode *mode, kw_tensor *t, kw_device device);

/* The counterpart of `t` on Meta, for a fake tensor on `device`. With NULL for `mode`, it aliases nothing. */
kw_tensor *meta_counterpart(kw_scope *s, kw_fake_mode *mode, kw_tensor *t, kw_device device);

/* From real tensors to fake ones. A fake tensor is a wrapper around one on Meta. */
#pragma once

#include <keyway/fake.h>

extern const kw_subclass fake_subclass;

/* `origin` is that of its mode, or NULL. */
static inline kw_tensor *fake_of(kw_scope *s, kw_tensor *meta, kw_device device, void *origin) {
    return kw_wrap(s, (kw_parts){&fake_subclass, {&meta, 1}, origin, device});
}

/* What a mode's tensors have as their context. It cannot be the mode, which holds some of them. */
kw_object *origin_of(const kw_fake_mode *mode);

void find_conversion_keys(kw_scope *s);
kw_device meta_device(void);

kw_fake_mode *new_fake_mode(kw_scope *s);
kw_tensor *convert_to_fake(kw_scope *s, kw_fake_mode *mode, kw_tensor *t, kw_device device);

/* The counterpart of `t` on Meta, for a fake tensor on `device`. With NULL for `mode`, it aliases nothing. */
kw_tensor *meta_counterpart(kw_scope *s, kw_fake_mode *mode, kw_tensor *t, kw_device device);

/* constants.c: the values of literals of one element, and of what is computed from them alone. */

void find_constant_slot(kw_scope *s);

/* The call's arguments with real tensors for the fake ones. NULL unless all those are known. */
const kw_value *known_arguments(kw_call *c);

/* For a call that has run on Meta: notes what its results are, and forgets what it has overwritten. */
void track_constants(kw_call *c, const kw_value *known);

/* A thread's dispatch state. Every change is a guard: it lasts until the scope is reset or closed, or
 * until the kernel that made it returns. */
#pragma once

#include <keyway/object.h>
#include <keyway/scope.h>

/* Put a key's functionality in the thread's include or exclude set, or take it out. Exclusion wins. */
KW_API void kw_include(kw_scope *s, kw_key key, bool included);
KW_API void kw_exclude(kw_scope *s, kw_key key, bool excluded);

/* The thread's two sets. */
KW_API kw_keyset kw_included(const kw_scope *s);
KW_API kw_keyset kw_excluded(const kw_scope *s);

/* These exclude layers, so that calls skip them. */
KW_API void kw_below_autograd(kw_scope *s);
KW_API void kw_below_inplace_or_view(kw_scope *s); /* Also below autograd. */
KW_API void kw_below_layers(kw_scope *s);          /* All but those that are part of a tensor's value. */

/* With false, torch.no_grad: calls record no history. */
KW_API void kw_set_grad_enabled(kw_scope *s, bool enabled);
KW_API bool kw_grad_enabled(const kw_scope *s);

/* In inference mode gradients are off, autograd is excluded, and new tensors carry no layer's key. */
KW_API void kw_set_inference_mode(kw_scope *s, bool on);
KW_API bool kw_inference_mode(const kw_scope *s);

/* A plugin's own per-thread state, which the thread retains. Snapshots share the object, so replace it
 * and do not change it. */
KW_API void kw_thread_set_slot(kw_scope *s, kw_slot slot, void *object);
KW_API void *kw_thread_slot(const kw_scope *s, kw_slot slot);

/* All of this state, and the current devices, as an object that the scope owns. Any thread may restore it. */
KW_API kw_object *kw_thread_snapshot(kw_scope *s);
KW_API void kw_thread_restore(kw_scope *s, const kw_object *snapshot);

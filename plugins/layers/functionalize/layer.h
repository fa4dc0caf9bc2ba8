/* The Functionalize layer turns in-place operators into out-of-place ones.
 *
 * The function is given wrappers in place of its tensors. A wrapper has the sizes, strides and offset that the real
 * tensor would have, but its storage has no memory. The data is in an inner tensor, which the storage's `contents`
 * point to, and which all views of that storage share. A write computes a new inner tensor and points the contents at
 * it. A view that is read afterwards is taken again from the new tensor. */
#pragma once

#include <keyway/functionalize.h>
#include <keyway/plugin.h>
#include <keyway/shapes.h>

extern struct known {
    kw_key functionalize, hollow, meta, conjugate, negative, zero_tensor, autocast, tracer, batched, grad_wrapper,
        autograd[4];
    kw_slot level, maker; /* On a thread. */
    kw_slot state;        /* The contents of a storage, and the view of a tensor. */
} known;

static inline bool has_key(const kw_tensor *t, kw_key key) {
    return kw_keyset_has(t->keys, key);
}

/* level.c */

/* One kw_enter_functionalize. The inner tensors of its wrappers may be wrappers of `outer`. */
typedef struct level {
    kw_object object;
    struct level *outer;
    kw_keyset excluded; /* The keys that were excluded when it was entered. */
    bool was_traced, was_included;
    kw_view_policy views;
} level;

void enter_level(kw_scope *s, kw_view_policy views);

/* A guard for calls on inner tensors. `pending` has the keys that the call on the wrappers has yet to visit. */
void step_outside(kw_scope *s, kw_keyset pending);

/* Whether the thread's current level is nested inside `l`. */
bool is_within(const kw_scope *s, const level *l);

/* contents.c */

typedef struct source {
    kw_tensor *tensor;
    bool written;
} source;

typedef struct contents {
    kw_object object;
    level *level;
    kw_object *maker; /* The in-place or out= call that it was made for, or NULL. */
    kw_tensor *base;  /* An inner tensor whose storage has the numbers, */
    int64_t shift;    /* this many bytes further on than the wrappers say. */
    kw_tensor *like;  /* Unless NULL, the base has yet to be given the strides of this, as the wrappers have. */
    uint64_t n_writes;
    bool is_prepared;
    int64_t n_sources;
    source sources[]; /* The inputs that share it. */
} contents;

/* Contents that start as the storage of `tensors`. It remembers them only if they are inputs. NULL on failure. */
contents *contents_new(kw_scope *s, kw_tensors tensors, bool are_inputs);

static inline bool copies_views(const contents *all) {
    return all->level && all->level->views == KW_COPY_VIEWS;
}

/* Call it after the final data has been copied back to the inputs. Later reads are views of the inputs again. */
void contents_return_to_inputs(contents *all);

/* The part of the data that has the sizes, strides, offset, and conjugate and negative bits of `place`. */
kw_tensor *contents_read(kw_scope *s, contents *all, const kw_tensor *place);

/* The same, but always as a view, even if the level replaces views by copies. */
kw_tensor *contents_view(kw_scope *s, contents *all, const kw_tensor *place);

/* Replaces that part, as copy_ would. With `is_spare`, nothing else will use `value`, so it need not be copied. */
void contents_write(kw_scope *s, contents *all, const kw_tensor *place, kw_tensor *value, bool is_spare);

bool same_arrangement(const kw_tensor *a, const kw_tensor *b); /* Dtype, sizes and strides. */
bool same_geometry(const kw_tensor *a, const kw_tensor *b);

/* wrappers.c */

/* NULL unless `t` is a wrapper that the thread's present level must unwrap. */
contents *contents_of(const kw_scope *s, const kw_tensor *t);

/* A wrapper that starts as `t`: on the storage of the wrapper `sibling`, or if that is NULL, on a new one with `all`.
 */
kw_tensor *wrap_on(kw_scope *s, kw_tensor *t, contents *all, const kw_tensor *sibling);

/* Whether `t` is of a kind that can be written through a view. No other kind is ever wrapped. */
bool needs_wrapper(const kw_tensor *t);

/* The inner tensor that a wrapper stands for now. Call it outside the level. */
kw_tensor *present_value(kw_scope *s, kw_tensor *wrapper, contents *all);

/* Runs a view operator, or one that restrides in place, on a wrapper; and notes how to replay it. */
void record_view(kw_call *c);

/* kernels.c */

kw_choice choose_kernel(const kw_op *op, kw_key key, const void *data);

/* strides.c */

/* The results, on Meta, of a call on wrappers whose `inner` arguments have other strides. Otherwise, none. */
kw_values expected_results(kw_scope *s, const kw_call *c, const kw_value *inner);

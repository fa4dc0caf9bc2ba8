/* Taking nested wrappers apart into plain tensors, and putting them together again. */
#include "layer.h"

enum { MAX_DEPTH = 64 };

kw_parts flatten_once(kw_scope *s, kw_tensor *t) {
    const kw_parts *parts = parts_of(t);
    if (!parts) return (kw_parts){0};
    if (!parts->subclass->flatten) return *parts;
    kw_parts flat = parts->subclass->flatten(s, t);
    flat.subclass = parts->subclass;
    for (int64_t i = 0; i < flat.inner.n; i++)
        (void)KW_CHECK(s, flat.inner.at[i], "inner tensor %" PRId64 " of a %s is missing", i, parts->subclass->name);
    return kw_ok(s) ? flat : (kw_parts){0};
}

/* Counts on from `n`. With NULL for `leaves`, that is all it does. */
static int64_t gather_leaves(kw_scope *s, kw_tensor *t, kw_tensor **leaves, int64_t n, int depth) {
    if (!KW_CHECK(s, depth < MAX_DEPTH, "the wrapper %s contains itself, or others more than %d deep",
                  kw_tensor_text(s, t), MAX_DEPTH)) {
        return n;
    }
    kw_tensors inner = flatten_once(s, t).inner;
    if (inner.n == 0 && leaves) leaves[n] = t;
    for (int64_t i = 0; i < inner.n; i++) n = gather_leaves(s, inner.at[i], leaves, n, depth + 1);
    return n + (inner.n == 0);
}

kw_tensors find_leaves(kw_scope *s, kw_tensor *t) {
    int64_t n = gather_leaves(s, t, NULL, 0, 0);
    kw_tensor **leaves = kw_alloc(s, n, sizeof *leaves);
    if (leaves) gather_leaves(s, t, leaves, 0, 0);
    return (kw_tensors){leaves, kw_ok(s) ? n : 0};
}

static kw_tensor *unflatten(kw_scope *s, const kw_parts *parts, const kw_tensor *like) {
    if (parts->subclass->unflatten) return parts->subclass->unflatten(s, parts, like);
    if (instance_of(like)->follows) return wrap_parts(s, parts);
    kw_tensor *t = shell_like(s, like, parts->inner.at[0]->device, NULL);
    set_subclass(s, t, parts);
    return t;
}

static kw_tensor *rebuild(kw_scope *s, kw_tensor *like, kw_tensor *const **next_leaf) {
    kw_parts parts = flatten_once(s, like);
    if (parts.inner.n == 0) return *(*next_leaf)++;
    kw_tensor **inner = kw_alloc(s, parts.inner.n, sizeof *inner);
    for (int64_t i = 0; i < parts.inner.n && kw_ok(s); i++) inner[i] = rebuild(s, parts.inner.at[i], next_leaf);
    parts.inner.at = inner;
    return kw_ok(s) ? unflatten(s, &parts, like) : kw_placeholder();
}

kw_tensor *with_leaves(kw_scope *s, kw_tensor *like, kw_tensors leaves) {
    int64_t n = gather_leaves(s, like, NULL, 0, 0);
    bool fits = KW_CHECK(s, leaves.n == n, "%s flattens to %" PRId64 " tensors, but %" PRId64 " were given",
                         kw_tensor_text(s, like), n, leaves.n);
    return fits ? rebuild(s, like, &leaves.at) : kw_placeholder();
}

#include "cache.h"
#include "hash_map.h"

#include <keyway/autograd.h>
#include <keyway/keyway.h>

struct cast_cache {
    kw_object object;
    const struct kw_thread *owner; /* A snapshot may show the cache to other threads, which do without it. */
    hash_map casts;                /* By source. */
};

/* All that a cast depends on. It is good for as long as none of this changes. */
typedef struct conditions {
    const kw_storage *storage;
    uint64_t version;
    kw_keyset excluded;
    kw_dtype dtype;
    bool grad_enabled;
} conditions;

typedef struct kept_cast {
    kw_tensor *source, *cast; /* Both retained. */
    conditions made_under;
    uint64_t cast_version; /* An operator may have returned a view of the cast, for its caller to write to. */
} kept_cast;

/* Layers that must see every cast, or whose tensors mean nothing once they have ended. */
static kw_key watchers[4];

void cache_init(kw_scope *s) {
    static const char *const names[KW_COUNT(watchers)] = {"Tracer", "Python", "Functionalize", "FuncTorchGradWrapper"};
    for (int64_t i = 0; i < KW_COUNT(names); i++) watchers[i] = kw_find_key(s, names[i]);
}

static void release_kept(void *memory) {
    kept_cast *e = memory;
    kw_release(e->source);
    kw_release(e->cast);
}

static void destroy_cache(kw_object *object) {
    map_clear(&((cast_cache *)object)->casts, release_kept);
}

static const kw_type cache_type = {"CastCache", destroy_cache};

cast_cache *cast_cache_new(kw_scope *s) {
    cast_cache *cache = kw_object_new(s, &cache_type, sizeof *cache);
    if (cache) cache->owner = s->thread;
    return cache;
}

static kept_cast *find_or_add(kw_scope *s, cast_cache *cache, kw_tensor *source) {
    kept_cast *e = map_add_address(s, &cache->casts, source, sizeof *e);
    if (e && !e->source) e->source = kw_retain(source);
    return e;
}

/* Leaves that require grad are few and long-lived, and autograd counts every write to them. */
static bool is_cacheable(kw_scope *s, const cast_cache *cache, kw_tensor *t) {
    if (!(t->flags & KW_REQUIRES_GRAD) || t->flags & KW_IS_INFERENCE || kw_inference_mode(s)) return false;
    for (int64_t i = 0; i < KW_COUNT(watchers); i++) {
        if (kw_keyset_has(kw_included(s) | t->keys, watchers[i])) return false;
    }
    return cache->owner == s->thread && t->layout == KW_STRIDED && !kw_grad_fn_name(s, t);
}

static bool is_fresh(const kept_cast *e, conditions now) {
    const conditions *then = &e->made_under;
    return e->cast && e->cast->storage->version == e->cast_version && then->storage == now.storage &&
           then->version == now.version && then->excluded == now.excluded && then->dtype == now.dtype &&
           then->grad_enabled == now.grad_enabled;
}

kw_tensor *cached_cast(kw_scope *s, cast_cache *cache, kw_tensor *t, kw_dtype dtype) {
    kept_cast *e = is_cacheable(s, cache, t) ? find_or_add(s, cache, t) : NULL;
    if (!e) return kw_to(s, t, dtype);
    conditions now = {t->storage, t->storage->version, kw_excluded(s), dtype, kw_grad_enabled(s)};
    if (is_fresh(e, now)) return kw_adopt(s, kw_retain(e->cast));
    kw_tensor *cast = kw_to(s, t, dtype);
    if (kw_ok(s)) {
        kw_release(e->cast);
        *e = (kept_cast){t, kw_retain(cast), now, cast->storage->version};
    }
    return cast;
}

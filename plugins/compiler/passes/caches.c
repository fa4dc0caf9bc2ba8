/* Gives each constant weight of a fused product one cache, which all its plans share. */
#include "rewriter.h"

#include <keyway/private/weight_cache.h>

static void destroy_cache(kw_object *object) {
    weight_cache *cache = (weight_cache *)object;
    kw_release(cache->packed);
    pthread_mutex_destroy(&cache->lock);
}

typedef struct entry {
    weight_cache *cache; /* The scope owns it. */
    int64_t n_uses;
} entry;

/* Tied weights are two tensors with one storage and one geometry. */
static entry *entry_for(rewriter *r, hash_map *entries, const draft_node *node, const kw_tensor *weight) {
    int64_t key[4 + 2 * KW_MAX_DIMS] = {(intptr_t)weight->storage, weight->offset, weight->dtype};
    key[3] = node_arg(node, "groups").i * 2 + node_arg(node, "transposed").i;
    memcpy(key + 4, weight->sizes, weight->dim * sizeof *key);
    memcpy(key + 4 + weight->dim, weight->strides, weight->dim * sizeof *key);
    return map_add(r->s, entries, key, (4 + 2 * weight->dim) * sizeof *key, sizeof(entry));
}

static const kw_tensor *weight_of(const rewriter *r, const draft_node *node) {
    bool is_fixed = node_arg(node, "groups").tag != KW_TAG_REF && node_arg(node, "transposed").tag != KW_TAG_REF;
    bool reads_rows = calls(node, "aten::embedding") && can_fuse(r->s, r->on, "fused::embedding", "aten::embedding");
    return is_fixed && (reads_rows || calls(node, "fused::linear fused::convolution"))
               ? held_tensor(r->d, node_arg(node, "weight"))
               : NULL;
}

void attach_caches(rewriter *r) {
    static const kw_type type = {WEIGHT_CACHE_TYPE, destroy_cache};
    hash_map *entries = scoped_map(r->s);
    FOR_EACH_NODE(node, r->d) {
        entry *e = weight_of(r, node) ? entry_for(r, entries, node, weight_of(r, node)) : NULL;
        if (e) e->n_uses++;
        if (!e || e->cache || calls(node, "aten::embedding")) continue;
        e->cache = kw_object_new(r->s, &type, sizeof *e->cache);
        if (e->cache) pthread_mutex_init(&e->cache->lock, NULL);
    }
    FOR_EACH_NODE(node, r->d) {
        const kw_tensor *weight = kw_ok(r->s) ? weight_of(r, node) : NULL;
        const entry *e = weight ? entry_for(r, entries, node, weight) : NULL;
        if (!e || !e->cache) continue;
        e->cache->may_overwrite = is_given_up(r->workspace, weight, e->n_uses);
        r->spends_weights |= e->cache->may_overwrite;
        if (calls(node, "aten::embedding") && !e->cache->may_overwrite) continue;
        if (calls(node, "aten::embedding")) draft_set_op(r->s, r->d, node, kw_op_named(r->s, "fused::embedding"));
        draft_set_arg(r->s, r->d, node, node->n_args - 1, kw_object_value(e->cache));
    }
}

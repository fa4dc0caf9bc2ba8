/* Gives each temporary an offset in one arena. Two may share bytes if no step needs both. The largest are placed first,
 * each in the lowest gap that holds it. */
#include "steps.h"

enum { ALIGNMENT = 256 }; /* What a GPU's allocator gives. */

static size_t aligned_bytes(const buffer *b) {
    return (b->bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static int by_falling_size(const void *left, const void *right) {
    const buffer *a = *(buffer *const *)left, *b = *(buffer *const *)right;
    return (a->bytes < b->bytes) - (a->bytes > b->bytes) ?: a->number - b->number;
}

/* Bytes that are taken. A list of them is in order, and no two in it touch. */
typedef struct range {
    size_t begin, end;
    struct range *next;
} range;

/* Two buffers are alive together if one starts during the other. A segment tree over the steps finds both kinds without
 * visiting the rest: a buffer `starts` in each node above its first step, and `spans` the fewest nodes that make up
 * its life. */
typedef struct occupancy {
    int64_t n_steps;
    range **starts, **spans; /* By node. The root is 1, and step i is n_steps + i. */
    range *spare;
} occupancy;

enum { MAX_LISTS = 3 * 32 }; /* A level of the tree has one node above a step, and at most two in a life. */

/* Collects the lists `above` the buffer's first step, and those `along` its life. Returns how many. */
static int find_lists(const occupancy *o, const buffer *b, range **above, range **along, range **lists[MAX_LISTS]) {
    int n = 0;
    int64_t first = o->n_steps + b->first_step, past = o->n_steps + b->last_step + 1;
    for (int64_t node = first; node > 0; node /= 2) lists[n++] = &above[node];
    for (; first < past; first /= 2, past /= 2) {
        if (first % 2) lists[n++] = &along[first++];
        if (past % 2) lists[n++] = &along[--past];
    }
    return n;
}

static size_t lowest_gap(const occupancy *o, const buffer *b) {
    range **lists[MAX_LISTS];
    int n = find_lists(o, b, o->spans, o->starts, lists);
    size_t offset = 0;
    for (int i = 0, n_clear = 0; n_clear < n; i = (i + 1) % n, n_clear++) {
        for (range *r; (r = *lists[i]) && r->begin < offset + aligned_bytes(b); lists[i] = &r->next) {
            if (r->end > offset) offset = r->end, n_clear = 0;
        }
    }
    return offset;
}

static void occupy(occupancy *o, const buffer *b) {
    range **lists[MAX_LISTS];
    for (int i = find_lists(o, b, o->starts, o->spans, lists) - 1; i >= 0; i--) {
        range **at = lists[i], added = {b->offset, b->offset + aligned_bytes(b)}, *merged = NULL;
        while (*at && (*at)->end < added.begin) at = &(*at)->next;
        for (added.next = *at; added.next && added.next->begin <= added.end; added.next = merged->next) {
            merged = added.next;
            added.begin = merged->begin < added.begin ? merged->begin : added.begin;
            added.end = merged->end > added.end ? merged->end : added.end;
        }
        *at = merged ?: o->spare++;
        **at = added;
    }
}

static void place_in_arena(kw_scope *s, plan *p, buffer **shared, int64_t n) {
    occupancy o = {p->steps.n + 1};
    int n_levels = 64 - __builtin_clzll(2 * o.n_steps);
    o.starts = kw_alloc(s, 2 * o.n_steps, sizeof(range *));
    o.spans = kw_alloc(s, 2 * o.n_steps, sizeof(range *));
    o.spare = kw_alloc(s, 3 * n * n_levels, sizeof(range));
    if (n == 0 || !kw_ok(s)) return;
    qsort(shared, n, sizeof(buffer *), by_falling_size);
    for (int64_t i = 0; i < n; i++) {
        shared[i]->offset = lowest_gap(&o, shared[i]);
        occupy(&o, shared[i]);
        size_t end = shared[i]->offset + aligned_bytes(shared[i]);
        p->arena_bytes = end > p->arena_bytes ? end : p->arena_bytes;
    }
}

/* A storage that is narrowed can hold nothing else. For a dtype that the device lacks, the plan fails here: node by
 * node, the operator that wants it can still run on the CPU. */
static bool can_share_storage(kw_scope *s, const target *on, kw_dtype dtype) {
    if ((dtype > KW_BFLOAT16 ? on->backend->later_dtypes : on->backend->dtypes ?: UINT64_MAX) >> dtype & 1) return true;
    kw_tensor_new(s, on->device, dtype, KW_INTS(0), NULL);
    return false;
}

void place_buffers(kw_scope *s, plan *p) {
    kw_scope work = kw_scope_within(s);
    buffer **shared = kw_alloc(&work, p->buffers.n, sizeof(buffer *));
    int64_t n = 0;
    for (int64_t i = 0; i < p->buffers.n && kw_ok(&work); i++) {
        buffer *b = p->buffers.at[i];
        if (b->input >= 0 || b->first_step < 0) continue;
        b->is_in_arena &= can_share_storage(&work, &p->workspace->target, b->dtype);
        if (b->is_in_arena) shared[n++] = b;
        if (b->last_step == p->steps.n || b->is_fixed) continue;
        b->next_spent = p->steps.at[b->last_step].spent;
        p->steps.at[b->last_step].spent = b;
    }
    place_in_arena(&work, p, shared, n);
    kw_scope_close(&work);
}

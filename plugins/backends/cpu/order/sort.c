/* prim::sort and topk. */
#include "keys.h"

typedef struct entry {
    uint64_t key;
    int64_t index;
} entry;

enum { FEW = 64, NARROW_DIGIT = 8, WIDE_DIGIT = 11 };

/* Puts `moving` in its place among the `n` sorted entries, which makes one more. */
static void insert(entry *entries, int64_t n, entry moving) {
    for (; n > 0 && entries[n - 1].key > moving.key; n--) entries[n] = entries[n - 1];
    entries[n] = moving;
}

static void sort_by_digit(entry *to, const entry *from, int64_t n, int shift, uint64_t mask) {
    int64_t next[1 << WIDE_DIGIT];
    memset(next, 0, (mask + 1) * sizeof *next);
    for (int64_t i = 0; i < n; i++) next[from[i].key >> shift & mask]++;
    for (int64_t digit = 0, start = 0; digit <= (int64_t)mask; digit++) {
        int64_t count = next[digit];
        next[digit] = start;
        start += count;
    }
    for (int64_t i = 0; i < n; i++) to[next[from[i].key >> shift & mask]++] = from[i];
}

/* A radix sort that skips the bits in which all keys agree. */
static void radix_sort(entry *entries, entry *spare, int64_t n) {
    entry *from = entries, *to = spare;
    uint64_t differing = 0, mask = (1U << (n >> WIDE_DIGIT > 1 ? WIDE_DIGIT : NARROW_DIGIT)) - 1;
    for (int64_t i = 1; i < n; i++) differing |= entries[i].key ^ entries[0].key;
    while (differing) {
        int shift = __builtin_ctzll(differing);
        sort_by_digit(to, from, n, shift, mask);
        differing &= ~(mask << shift);
        entry *sorted = to;
        to = from;
        from = sorted;
    }
    if (from != entries) memcpy(entries, from, n * sizeof *entries);
}

/* The `k` least entries so far. A few are kept in order. More are gathered until there is no room, and then sorted and
 * cut back. */
typedef struct selection {
    entry *entries, *spare;
    int64_t n, k, room;
    bool has_bar; /* Whether the first k are in order, so that only a key under the last one's is of use. */
} selection;

static int64_t room_for(int64_t k, int64_t n) {
    return cpu_min(n, 4 * k);
}

static void offer(selection *best, entry candidate) {
    if (best->k <= FEW) {
        best->n = cpu_min(best->n + 1, best->k);
        insert(best->entries, best->n - 1, candidate);
        best->has_bar = best->n == best->k;
        return;
    }
    best->entries[best->n++] = candidate;
    if (best->n < best->room) return;
    radix_sort(best->entries, best->spare, best->n);
    best->n = best->k;
    best->has_bar = true;
}

static void select_least(selection *best, cpu_lane input, bool descending) {
    for (int64_t first = 0; first < input.n; first += KEY_BLOCK) {
        int64_t n = cpu_min(KEY_BLOCK, input.n - first);
        uint64_t keys[KEY_BLOCK];
        make_keys(keys, input, first, n, descending);
        for (int64_t i = 0; i < n; i++) {
            if (!best->has_bar || keys[i] < best->entries[best->k - 1].key) offer(best, (entry){keys[i], first + i});
        }
    }
    if (best->n > best->k) radix_sort(best->entries, best->spare, best->n);
}

/* Gives as many elements as the results have room for. */
static void sort_lane(const void *descending, const cpu_lane *lanes, void *scratch) {
    cpu_lane input = lanes[0], values = lanes[1];
    int64_t room = room_for(values.n, input.n);
    entry *sorted = scratch;
    select_least(&(selection){sorted, sorted + room, .k = values.n, .room = room}, input, *(const bool *)descending);
    for (int64_t i = 0; i < values.n; i++) give_element(lanes, i, sorted[i].index);
}

/* The tensors are the input, the values and the indices. */
static void sort_lanes(kw_scope *s, kw_tensors tensors, int64_t dim, bool descending) {
    size_t scratch_bytes = 2 * room_for(tensors.at[1]->sizes[dim], tensors.at[0]->sizes[dim]) * sizeof(entry);
    cpu_for_each_lane(s, tensors, dim, scratch_bytes, sort_lane, &descending);
}

static void sort(kw_call *c) {
    kw_tensor *values = kw_arg_tensor(c, 0), *indices = kw_arg_tensor(c, 1), *input = kw_arg_tensor(c, 2);
    if (kw_dtype_kind(input->dtype) > KW_KIND_FLOAT) {
        kw_decline(c);
        return;
    }
    sort_lanes(kw_call_scope(c), KW_TENSORS(input, values, indices), kw_arg_int(c, 3), kw_arg_bool(c, 4));
}

/* The arguments are (self, k, dim, largest, sorted). */
static void topk(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    if (!cpu_accept(c, has_keys(x) && kw_arg_int(c, 1) > 0)) return;
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 2), x->dim);
    sort_lanes(s, KW_TENSORS(x, kw_result(c, 0), kw_result(c, 1)), dim, kw_arg_bool(c, 3));
}

CPU_KERNELS({"prim::sort", sort}, {"aten::topk", topk});

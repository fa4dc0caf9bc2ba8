/* prim::sort. Every dtype becomes unsigned keys in the wanted order, so there is one sort. */
#include "convert.h"
#include "lanes.h"

#include <math.h>
#include <string.h>

typedef struct entry {
    uint64_t key;
    int64_t index;
} entry;

static const uint64_t sign_bit = (uint64_t)1 << 63;

static uint64_t key_of_float(double x) {
    if (isnan(x)) return UINT64_MAX;
    double magnitude = fabs(x);
    uint64_t bits;
    memcpy(&bits, &magnitude, sizeof bits);
    return x < 0 ? sign_bit - bits : sign_bit + bits;
}

/* `buffer` has room for the lane's elements at 64 bits each. */
static void make_entries(entry *entries, cpu_lane input, bool descending, void *buffer) {
    bool is_float = kw_dtype_kind(input.dtype) == KW_KIND_FLOAT;
    const void *wide = cpu_load(buffer, is_float ? KW_FLOAT64 : KW_INT64, input.at, input.dtype, input.stride, input.n);
    for (int64_t i = 0; i < input.n; i++) {
        uint64_t key = is_float ? key_of_float(((const double *)wide)[i]) : ((const uint64_t *)wide)[i] ^ sign_bit;
        entries[i] = (entry){descending ? ~key : key, i};
    }
}

static void insertion_sort(entry *entries, int64_t n) {
    for (int64_t i = 1; i < n; i++) {
        entry moving = entries[i];
        int64_t at = i;
        for (; at > 0 && entries[at - 1].key > moving.key; at--) entries[at] = entries[at - 1];
        entries[at] = moving;
    }
}

static void sort_by_byte(entry *to, const entry *from, int64_t n, int shift) {
    int64_t next[UINT8_MAX + 1] = {0};
    for (int64_t i = 0; i < n; i++) next[(uint8_t)(from[i].key >> shift)]++;
    for (int64_t byte = 0, start = 0; byte <= UINT8_MAX; byte++) {
        int64_t count = next[byte];
        next[byte] = start;
        start += count;
    }
    for (int64_t i = 0; i < n; i++) to[next[(uint8_t)(from[i].key >> shift)]++] = from[i];
}

/* A radix sort that skips the bits in which all keys agree. The result is in one of the two arrays. */
static const entry *sort_entries(entry *entries, entry *spare, int64_t n) {
    enum { FEW = 64 };
    if (n <= FEW) {
        insertion_sort(entries, n);
        return entries;
    }
    uint64_t differing = 0;
    for (int64_t i = 1; i < n; i++) differing |= entries[i].key ^ entries[0].key;
    while (differing) {
        int shift = __builtin_ctzll(differing);
        sort_by_byte(spare, entries, n, shift);
        differing &= ~((uint64_t)UINT8_MAX << shift);
        entry *sorted = spare;
        spare = entries;
        entries = sorted;
    }
    return entries;
}

static void sort_lane(const void *descending, const cpu_lane *lanes, void *scratch) {
    cpu_lane input = lanes[0], values = lanes[1], indices = lanes[2];
    entry *entries = scratch, *spare = entries + input.n;
    make_entries(entries, input, *(const bool *)descending, spare);
    const entry *sorted = sort_entries(entries, spare, input.n);
    size_t size = kw_dtype_size(input.dtype);
    for (int64_t i = 0; i < input.n; i++) {
        memcpy(values.at + i * values.stride, input.at + sorted[i].index * input.stride, size);
        memcpy(indices.at + i * indices.stride, &sorted[i].index, sizeof(int64_t));
    }
}

static void sort(kw_call *c) {
    kw_tensor *values = kw_arg_tensor(c, 0), *indices = kw_arg_tensor(c, 1), *input = kw_arg_tensor(c, 2);
    int64_t dim = kw_arg_int(c, 3);
    bool descending = kw_arg_bool(c, 4);
    if (kw_dtype_kind(input->dtype) > KW_KIND_FLOAT) {
        kw_decline(c);
        return;
    }
    size_t scratch_bytes = 2 * input->sizes[dim] * sizeof(entry);
    cpu_for_each_lane(kw_call_scope(c), KW_TENSORS(input, values, indices), dim, scratch_bytes, sort_lane, &descending);
}

CPU_KERNELS({"prim::sort", sort});

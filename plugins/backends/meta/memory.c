#include "memory.h"

#include <stdatomic.h>

static _Atomic int64_t live, peak;

static int32_t count(kw_scope *s) {
    (void)s;
    return 1;
}

/* Any handle but NULL will do, as nothing looks into it. */
static void *allocate(kw_scope *s, int32_t index, size_t bytes) {
    (void)s, (void)index;
    int64_t now = atomic_fetch_add_explicit(&live, (int64_t)bytes, memory_order_relaxed) + (int64_t)bytes;
    int64_t highest = atomic_load_explicit(&peak, memory_order_relaxed);
    while (now > highest && !atomic_compare_exchange_weak(&peak, &highest, now)) continue;
    return (void *)&live;
}

static void release(int32_t index, void *memory, size_t bytes) {
    (void)index, (void)memory;
    atomic_fetch_sub_explicit(&live, (int64_t)bytes, memory_order_relaxed);
}

static void copy(kw_scope *s, kw_place to, kw_place from, size_t bytes) {
    (void)from;
    if (to.index < 0) kw_fail(s, KW_INVALID, "cannot read %zu bytes of the meta device, which holds no data", bytes);
}

static kw_meta_usage usage(void) {
    return (kw_meta_usage){live, peak};
}

static void reset_peak(void) {
    peak = live;
}

const kw_backend meta_runtime = {sizeof(kw_backend),   "meta",          "Meta",      .count = count,
                                 .allocate = allocate, .free = release, .copy = copy};
const kw_meta_service meta_service = {sizeof(kw_meta_service), usage, reset_peak};

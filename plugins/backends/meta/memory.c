/* Memory that is only counted. The peak is what is live plus what is spare, and the spare bytes lie in purses that
 * threads seldom share. A thread pays from its own, so below the peak threads do not meet. */
#include "memory.h"

#include <keyway/private/lock.h>
#include <stdatomic.h>

enum { PURSE_BITS = 6, N_PURSES = 1 << PURSE_BITS };

typedef struct purse {
    _Alignas(128) _Atomic int64_t spare;
} purse;

static purse purses[N_PURSES];
static int64_t peak;

FORK_SAFE_LOCK(peak)

/* Moves all that is spare into one purse, and raises the peak by any debt. The caller holds the lock. */
static int64_t gather_into(purse *own) {
    int64_t spare = 0;
    for (int i = 0; i < N_PURSES; i++) {
        if (purses[i].spare != 0) spare += atomic_exchange(&purses[i].spare, 0);
    }
    if (spare < 0) {
        peak -= spare;
        return 0;
    }
    own->spare += spare;
    return spare;
}

static __attribute__((noinline)) purse *pay_debt(purse *own) {
    lock_peak();
    gather_into(own);
    unlock_peak();
    return own;
}

static int32_t count(kw_scope *s) {
    (void)s;
    guard_peak_across_fork();
    return 1;
}

/* The handle is the purse that paid. */
static void *allocate(kw_scope *s, int32_t index, size_t bytes) {
    (void)index;
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    purse *own = &purses[(uintptr_t)s->thread * golden_ratio >> (64 - PURSE_BITS)];
    return atomic_fetch_sub(&own->spare, (int64_t)bytes) >= (int64_t)bytes ? own : pay_debt(own);
}

static void release(int32_t index, void *memory, size_t bytes) {
    (void)index;
    ((purse *)memory)->spare += (int64_t)bytes;
}

static void copy(kw_scope *s, kw_place to, kw_place from, size_t bytes) {
    (void)from;
    if (to.index < 0) kw_fail(s, KW_INVALID, "cannot read %zu bytes of the meta device, which holds no data", bytes);
}

static kw_meta_usage usage(void) {
    lock_peak();
    int64_t spare = gather_into(purses);
    kw_meta_usage now = {peak - spare, peak};
    unlock_peak();
    return now;
}

static void reset_peak(void) {
    lock_peak();
    int64_t spare = gather_into(purses);
    purses->spare -= spare;
    peak -= spare;
    unlock_peak();
}

const kw_backend meta_runtime = {sizeof(kw_backend),   "meta",          "Meta",       .count = count,
                                 .allocate = allocate, .free = release, .copy = copy, .later_dtypes = UINT64_MAX};
const kw_meta_service meta_service = {sizeof(kw_meta_service), usage, reset_peak};

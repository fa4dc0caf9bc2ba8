/* What a device of kw_add_backend has used: its memory, and the CPU. */
#pragma once

#include <keyway/scope.h>

/* Sizes are in bytes, as rounded up by the allocator. */
typedef struct kw_memory_stats {
    int64_t allocated, peak_allocated; /* Held by storages. */
    int64_t reserved, peak_reserved;   /* Taken from the backend: that, and the cache. */
    int64_t n_allocations;
    int64_t n_backend_allocations; /* Those that the cache could not serve. */
    int64_t n_retries;             /* How often the device was full, and the cache made room. */
} kw_memory_stats;

/* The scope owns the result, which is NULL on failure. All is 0 for a backend that has no cache. */
KW_API const kw_memory_stats *kw_device_memory(kw_scope *s, kw_device device);

/* Waits for the device, gives the cache back to the backend, and starts the peaks again. */
KW_API void kw_empty_cache(kw_scope *s, kw_device device);

/* An operator that has run on the CPU in place of a device. */
typedef struct kw_fallback_info {
    const kw_op *op;
    kw_key backend;
    int64_t n_calls;
    int64_t bytes_copied;
    double milliseconds; /* Copies included. */
    const char *example; /* The arguments of its first call. */
} kw_fallback_info;

/* Those of a backend, or of all for 0, the costliest first. Returns how many; the scope owns the list. */
KW_API int64_t kw_fallbacks(kw_scope *s, kw_key backend, const kw_fallback_info *const **list);

/* Starts the counts again, for every backend. */
KW_API void kw_reset_fallbacks(void);

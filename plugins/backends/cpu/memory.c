/* Host memory. Large blocks are kept for reuse, as faulting their pages in again costs more than most
 * operators do. */
#include "cpu.h"

#include <keyway/plugin.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { LARGE_BYTES = 32 << 10, HUGE_PAGE_BYTES = 2 << 20, MAX_KEPT = 256, DEFAULT_KEPT_MIB = 1024 };

typedef struct block {
    void *memory;
    size_t bytes;
} block;

static struct {
    pthread_mutex_t lock;
    block blocks[MAX_KEPT]; /* Oldest first. */
    int n;
    size_t bytes, max_bytes;
} kept = {PTHREAD_MUTEX_INITIALIZER};

static void lock_kept(void) {
    pthread_mutex_lock(&kept.lock);
}

static void unlock_kept(void) {
    pthread_mutex_unlock(&kept.lock);
}

static void guard_fork(void) {
    pthread_atfork(lock_kept, unlock_kept, unlock_kept);
}

void cpu_memory_init(kw_scope *s) {
    static pthread_once_t once = PTHREAD_ONCE_INIT; /* An init that has failed may run again. */
    kept.max_bytes = (size_t)kw_setting_int(s, "cpu", "cache_mib", 0, INT32_MAX, DEFAULT_KEPT_MIB) << 20;
#ifdef __SANITIZE_ADDRESS__
    kept.max_bytes = 0; /* Reuse would hide a use after free. */
#endif
    pthread_once(&once, guard_fork);
}

/* There are eight sizes to each power of two, so a block is at most an eighth too large. */
static size_t block_size(size_t bytes) {
    size_t step = (size_t)1 << (60 - __builtin_clzll(bytes));
    size_t rounded = (bytes + step - 1) & -step;
    return rounded < bytes ? bytes : rounded;
}

static void *remove_kept(int at) {
    block taken = kept.blocks[at];
    kept.n--;
    kept.bytes -= taken.bytes;
    memmove(&kept.blocks[at], &kept.blocks[at + 1], (kept.n - at) * sizeof(block));
    return taken.memory;
}

/* The newest block is the likeliest to be in a cache still. */
static void *take_kept(size_t bytes) {
    void *memory = NULL;
    lock_kept();
    for (int i = kept.n - 1; i >= 0 && !memory; i--) {
        if (kept.blocks[i].bytes == bytes) memory = remove_kept(i);
    }
    unlock_kept();
    return memory;
}

static void free_all_kept(void) {
    lock_kept();
    while (kept.n > 0) free(remove_kept(kept.n - 1));
    unlock_kept();
}

static void *new_block(size_t bytes) {
    bool is_huge = bytes >= (size_t)2 * HUGE_PAGE_BYTES;
    void *memory = NULL;
    if (posix_memalign(&memory, is_huge ? HUGE_PAGE_BYTES : CPU_ALIGNMENT, bytes) != 0) return NULL;
    if (is_huge) madvise(memory, bytes, MADV_HUGEPAGE); /* Only a hint, so it may fail. */
    return memory;
}

static void *allocate_large(size_t bytes) {
    void *memory = take_kept(bytes);
    if (!memory) memory = new_block(bytes);
    if (memory) return memory;
    free_all_kept();
    return new_block(bytes);
}

void *cpu_allocate(kw_scope *s, size_t bytes) {
    void *memory = bytes < LARGE_BYTES ? new_block(bytes) : allocate_large(block_size(bytes));
    if (!memory) kw_fail(s, KW_OUT_OF_MEMORY, "cannot allocate %zu bytes on the CPU", bytes);
    return memory;
}

void cpu_free(void *memory, size_t bytes) {
    if (bytes < LARGE_BYTES || block_size(bytes) > kept.max_bytes) {
        free(memory);
        return;
    }
    block freed = {memory, block_size(bytes)};
    lock_kept();
    while (kept.n == MAX_KEPT || kept.bytes + freed.bytes > kept.max_bytes) free(remove_kept(0));
    kept.blocks[kept.n++] = freed;
    kept.bytes += freed.bytes;
    unlock_kept();
}

void *cpu_temporary(kw_scope *s, size_t bytes) {
    kw_storage *storage = kw_storage_new(s, kw_host_device(), bytes + CPU_ALIGNMENT);
    if (!storage) return NULL;
    /* The core keeps a small storage inline, where it may be less aligned. */
    return (char *)storage->memory + -(uintptr_t)storage->memory % CPU_ALIGNMENT;
}

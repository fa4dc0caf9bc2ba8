/* Stands in for the C library's allocator, for every library of the process. */
#include "inject.h"

#include <errno.h>
#include <stddef.h>
#include <string.h>

#ifdef __SANITIZE_ADDRESS__
#define REAL(name) __asm__("__interceptor_" #name)
#else
#define REAL(name) __asm__("__libc_" #name)
#endif

void *malloc(size_t bytes);
void free(void *memory);
void *real_memalign(size_t alignment, size_t bytes) REAL(memalign);
void real_free(void *memory) REAL(free);

static bool is_refused(void) {
    if (!fault_strikes(HEAP_FAULT)) return false;
    errno = ENOMEM;
    return true;
}

#ifdef __SANITIZE_ADDRESS__

/* The sanitizer also allocates on its own, as for strdup, so only it can keep the count. */
size_t sanitizer_live_bytes(void) __asm__("__sanitizer_get_current_allocated_bytes");
void *real_realloc(void *memory, size_t bytes) REAL(realloc);

int64_t live_bytes(void) {
    return (int64_t)sanitizer_live_bytes();
}

void *memalign(size_t alignment, size_t bytes) {
    return is_refused() ? NULL : real_memalign(alignment, bytes);
}

void *realloc(void *memory, size_t bytes) {
    return is_refused() ? NULL : real_realloc(memory, bytes);
}

void free(void *memory) {
    real_free(memory);
}

#else

/* It lies just before a block. The size that was asked for is the same in every run, unlike the usable one. */
typedef struct header {
    void *start;
    size_t bytes;
} header;

static _Atomic int64_t n_live_bytes;

int64_t live_bytes(void) {
    return n_live_bytes;
}

void *memalign(size_t alignment, size_t bytes) {
    if (alignment < sizeof(header)) alignment = sizeof(header);
    char *start = is_refused() || bytes > PTRDIFF_MAX ? NULL : real_memalign(alignment, alignment + bytes);
    if (!start) return NULL;
    ((header *)(start + alignment))[-1] = (header){start, bytes};
    n_live_bytes += (int64_t)bytes;
    return start + alignment;
}

size_t malloc_usable_size(void *memory) {
    return memory ? ((header *)memory)[-1].bytes : 0;
}

void *realloc(void *memory, size_t bytes) {
    void *moved = malloc(bytes);
    if (!moved || !memory) return moved;
    size_t before = malloc_usable_size(memory);
    memcpy(moved, memory, before < bytes ? before : bytes);
    free(memory);
    return moved;
}

void free(void *memory) {
    if (!memory) return;
    n_live_bytes -= (int64_t)malloc_usable_size(memory);
    real_free(((header *)memory)[-1].start);
}

#endif

void *malloc(size_t bytes) {
    return memalign(_Alignof(max_align_t), bytes);
}

void *calloc(size_t count, size_t size) {
    size_t bytes;
    void *memory = __builtin_mul_overflow(count, size, &bytes) ? NULL : malloc(bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}

void *reallocarray(void *memory, size_t count, size_t size) {
    size_t bytes;
    return __builtin_mul_overflow(count, size, &bytes) ? NULL : realloc(memory, bytes);
}

void *aligned_alloc(size_t alignment, size_t bytes) {
    return memalign(alignment, bytes);
}

int posix_memalign(void **memory, size_t alignment, size_t bytes) {
    *memory = memalign(alignment, bytes);
    return *memory ? 0 : ENOMEM;
}

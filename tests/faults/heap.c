/* Stands in for the C library's allocator, for every library of the process. */
#include "inject.h"

#include <errno.h>
#include <stddef.h>
#include <string.h>

static bool is_refused(void) {
    if (!fault_strikes(HEAP_FAULT)) return false;
    errno = ENOMEM;
    return true;
}

#ifdef __SANITIZE_ADDRESS__

#define REAL(name) __asm__("__interceptor_" #name)

void *real_memalign(size_t alignment, size_t bytes) REAL(memalign);
void *real_malloc(size_t bytes) REAL(malloc);
void *real_calloc(size_t count, size_t size) REAL(calloc);
void *real_realloc(void *memory, size_t bytes) REAL(realloc);

/* The sanitizer also allocates on its own, as for strdup, so only it can keep the count. */
size_t sanitizer_live_bytes(void) __asm__("__sanitizer_get_current_allocated_bytes");

/* It excuses the dynamic linker's blocks only when that calls it directly. */
const char *suppressions(void) __asm__("__lsan_default_suppressions");

const char *suppressions(void) {
    return "leak:ld-linux";
}

int64_t live_bytes(void) {
    return (int64_t)sanitizer_live_bytes();
}

void *memalign(size_t alignment, size_t bytes) {
    return is_refused() ? NULL : real_memalign(alignment, bytes);
}

void *realloc(void *memory, size_t bytes) {
    return is_refused() ? NULL : real_realloc(memory, bytes);
}

void *malloc(size_t bytes) {
    return is_refused() ? NULL : real_malloc(bytes);
}

void *calloc(size_t count, size_t size) {
    return is_refused() ? NULL : real_calloc(count, size);
}

#else

void *real_memalign(size_t alignment, size_t bytes) __asm__("__libc_memalign");
void real_free(void *memory) __asm__("__libc_free");
void *malloc(size_t bytes);
void free(void *memory);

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

void *malloc(size_t bytes) {
    return memalign(_Alignof(max_align_t), bytes);
}

void *calloc(size_t count, size_t size) {
    size_t bytes;
    void *memory = __builtin_mul_overflow(count, size, &bytes) ? NULL : malloc(bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}

#endif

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

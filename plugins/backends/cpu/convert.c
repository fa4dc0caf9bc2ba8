/* Conversion of strided elements, by way of a small dense stage. */
#include "convert.h"

#include <string.h>

enum { STAGED = 256 };

typedef struct byte_copy {
    char *to;
    const char *from;
} byte_copy;

static void copy_part(void *context, int64_t begin, int64_t end) {
    const byte_copy *job = context;
    cpu_move_bytes(job->to + begin, job->from + begin, end - begin);
}

void cpu_copy_bytes(void *to, const void *from, size_t bytes) {
    bool overlaps = (uintptr_t)to - (uintptr_t)from < bytes || (uintptr_t)from - (uintptr_t)to < bytes;
    if (overlaps) {
        memmove(to, from, bytes);
    } else {
        cpu_parallel_for((int64_t)bytes, CPU_COPY_GRAIN, copy_part, &(byte_copy){to, from});
    }
}

const void *cpu_load(void *buffer, kw_dtype as, const void *from, kw_dtype dtype, int64_t stride, int64_t n) {
    int64_t size = (int64_t)kw_dtype_size(dtype);
    if (stride == size || n == 1) {
        if (as == dtype) return from;
        cpu_convert(buffer, as, from, dtype, n);
    } else if (as == dtype) {
        cpu_move(&(cpu_plane){buffer, size}, &(cpu_plane){(char *)from, stride}, size, 1, n);
    } else {
        _Complex double stage[STAGED];
        for (int64_t i = 0; i < n; i += STAGED) {
            int64_t count = cpu_min(STAGED, n - i);
            cpu_move(&(cpu_plane){(char *)stage, size}, &(cpu_plane){(char *)from + i * stride, stride}, size, 1,
                     count);
            cpu_convert((char *)buffer + i * kw_dtype_size(as), as, stage, dtype, count);
        }
    }
    return buffer;
}

void cpu_store(void *to, kw_dtype dtype, int64_t stride, const void *buffer, kw_dtype as, int64_t n) {
    if (buffer == to) return;
    int64_t size = (int64_t)kw_dtype_size(dtype);
    if (as == dtype) {
        cpu_move(&(cpu_plane){to, stride}, &(cpu_plane){(char *)buffer, size}, size, 1, n);
    } else if (stride == size || n == 1) {
        cpu_convert(to, dtype, buffer, as, n);
    } else {
        _Complex double stage[STAGED];
        for (int64_t i = 0; i < n; i += STAGED) {
            int64_t count = cpu_min(STAGED, n - i);
            cpu_convert(stage, dtype, (const char *)buffer + i * kw_dtype_size(as), as, count);
            cpu_move(&(cpu_plane){(char *)to + i * stride, stride}, &(cpu_plane){(char *)stage, size}, size, 1, count);
        }
    }
}

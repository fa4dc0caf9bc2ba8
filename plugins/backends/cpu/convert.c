/* Conversion of strided elements, by way of a small dense stage. */
#include "convert.h"

#include <keyway/private/float8.h>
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

/* Gives the dtype of what it leaves in `stage`. A large uint64 keeps its bits only as an integer. */
static kw_dtype stage_from(void *stage, const void *from, kw_dtype dtype, bool as_integer, int64_t n) {
    if (dtype <= KW_BFLOAT16) {
        memcpy(stage, from, n * kw_dtype_size(dtype));
        return dtype;
    }
    if (is_float8(dtype)) {
        for (int64_t i = 0; i < n; i++) ((float *)stage)[i] = float8_to_float(dtype, ((const uint8_t *)from)[i]);
        return KW_FLOAT32;
    }
    uint64_t *wide = stage;
    for (int64_t i = 0; i < n; i++)
        wide[i] = dtype == KW_UINT16   ? ((const uint16_t *)from)[i]
                  : dtype == KW_UINT32 ? ((const uint32_t *)from)[i]
                                       : ((const uint64_t *)from)[i];
    if (as_integer || dtype != KW_UINT64) return KW_INT64;
    for (int64_t i = 0; i < n; i++) ((double *)stage)[i] = (double)((const uint64_t *)from)[i];
    return KW_FLOAT64;
}

static void convert_stage(void *to, kw_dtype dtype, const void *stage, kw_dtype staged, int64_t n) {
    if (dtype <= KW_BFLOAT16) return cpu_convert(to, dtype, stage, staged, n);
    if (is_float8(dtype)) {
        float floats[STAGED];
        cpu_convert(floats, KW_FLOAT32, stage, staged, n);
        for (int64_t i = 0; i < n; i++) ((uint8_t *)to)[i] = float_to_float8(dtype, floats[i]);
    } else if (dtype == KW_UINT64 && kw_dtype_kind(staged) >= KW_KIND_FLOAT) {
        double reals[STAGED];
        cpu_convert(reals, KW_FLOAT64, stage, staged, n);
        for (int64_t i = 0; i < n; i++) kw_store_element(dtype, (uint64_t *)to + i, kw_float(reals[i]));
    } else {
        int64_t wide[STAGED];
        cpu_convert(wide, KW_INT64, stage, staged, n);
        cpu_convert(to, dtype == KW_UINT16 ? KW_INT16 : dtype == KW_UINT32 ? KW_INT32 : KW_INT64, wide, KW_INT64, n);
    }
}

void cpu_convert_in_stages(void *to, kw_dtype to_dtype, const void *from, kw_dtype from_dtype, int64_t n) {
    _Complex double stage[STAGED];
    for (int64_t i = 0; i < n; i += STAGED) {
        int64_t count = cpu_min(STAGED, n - i);
        const char *next = (const char *)from + i * kw_dtype_size(from_dtype);
        kw_dtype staged = stage_from(stage, next, from_dtype, kw_dtype_kind(to_dtype) <= KW_KIND_INTEGER, count);
        convert_stage((char *)to + i * kw_dtype_size(to_dtype), to_dtype, stage, staged, count);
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

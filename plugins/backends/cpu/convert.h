/* Moves elements between tensors of any dtype and stride, and the dense buffers that loops work on. */
#pragma once

#include "cpu.h"

/* The dtype in which loops compute for `dtype`: it has at least 32 bits. For uint64 it keeps the bits, but not their
 * order. */
static inline kw_dtype cpu_wide_dtype(kw_dtype dtype) {
    if (dtype == KW_UINT32 || dtype == KW_UINT64) return KW_INT64;
    if (kw_dtype_size(dtype) >= sizeof(int32_t)) return dtype;
    return kw_dtype_kind(dtype) == KW_KIND_FLOAT ? KW_FLOAT32 : KW_INT32;
}

/* Rows of elements in memory. Both distances count bytes, and may be 0 or negative. */
typedef struct cpu_plane {
    char *at;
    int64_t stride; /* Within a row. */
    int64_t row_stride;
} cpu_plane;

typedef struct cpu_moves {
    void (*plane)(const cpu_plane *to, const cpu_plane *from, size_t size, int64_t rows, int64_t columns);
    void (*bytes)(char *to, const char *from, int64_t bytes);
} cpu_moves;
CPU_DECLARE_VARIANTS(const cpu_moves, cpu_move_loops);

typedef void (*cpu_conversions[KW_BFLOAT16 + 1][KW_BFLOAT16 + 1])(void *to, const void *from, int64_t n);
CPU_DECLARE_VARIANTS(const cpu_conversions, cpu_conversion_loops);

/* Copies elements of `size` bytes as they are. */
static inline void cpu_move(const cpu_plane *to, const cpu_plane *from, size_t size, int64_t rows, int64_t columns) {
    CPU_CHOOSE(cpu_move_loops)->plane(to, from, size, rows, columns);
}

/* As memcpy. */
static inline void cpu_move_bytes(char *to, const char *from, int64_t bytes) {
    CPU_CHOOSE(cpu_move_loops)->bytes(to, from, bytes);
}

/* About how many bytes to copy repay waking another thread. */
enum { CPU_COPY_GRAIN = CPU_GRAIN * sizeof(float) };

/* As memmove, on as many threads as it repays. */
void cpu_copy_bytes(void *to, const void *from, size_t bytes);

/* For the dtypes past KW_BFLOAT16, which have no loop for each pair. */
void cpu_convert_in_stages(void *to, kw_dtype to_dtype, const void *from, kw_dtype from_dtype, int64_t n);

/* Converts `n` adjacent elements between any dtypes but the opaque ones. Integers wrap around, floats are
 * truncated, and a complex number gives its real part. */
static inline void cpu_convert(void *to, kw_dtype to_dtype, const void *from, kw_dtype from_dtype, int64_t n) {
    if ((to_dtype | from_dtype) > KW_BFLOAT16) return cpu_convert_in_stages(to, to_dtype, from, from_dtype, n);
    (*CPU_CHOOSE(cpu_conversion_loops))[to_dtype][from_dtype](to, from, n);
}

/* `n` elements that lie `stride` bytes apart, as an array of the dtype `as`: `from` itself if it is one, and
 * otherwise `buffer`, filled. */
const void *cpu_load(void *buffer, kw_dtype as, const void *from, kw_dtype dtype, int64_t stride, int64_t n);

/* The reverse. It does nothing if `buffer` is `to`. */
void cpu_store(void *to, kw_dtype dtype, int64_t stride, const void *buffer, kw_dtype as, int64_t n);

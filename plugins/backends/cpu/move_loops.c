/* Copies of strided elements. The loops are inlined for each size, so that a memcpy of one element is one move. */
#include "convert.h"
#include "simd.h"

/* For runs of a few kilobytes, or that are not aligned alike, libc's string instructions take up to twice as long. */
static inline void move_adjacent(char *to, const char *from, int64_t bytes) {
    if (bytes < CPU_CACHE_LINE) {
        memcpy(to, from, bytes);
        return;
    }
    memcpy(to, from, CPU_CACHE_LINE);
    for (int64_t i = CPU_CACHE_LINE - (int64_t)((uintptr_t)to % CPU_CACHE_LINE); i < bytes - CPU_CACHE_LINE;
         i += CPU_CACHE_LINE) {
        memcpy(to + i, from + i, CPU_CACHE_LINE);
    }
    memcpy(to + bytes - CPU_CACHE_LINE, from + bytes - CPU_CACHE_LINE, CPU_CACHE_LINE);
}

/* For at least a cache line. */
ALWAYS_INLINE void repeat(char *to, const char *element, int64_t size, int64_t bytes) {
    char line[CPU_CACHE_LINE];
    for (int64_t i = 0; i < CPU_CACHE_LINE; i += size) memcpy(line + i, element, size);
    for (int64_t i = 0; i < bytes - CPU_CACHE_LINE; i += CPU_CACHE_LINE) memcpy(to + i, line, CPU_CACHE_LINE);
    memcpy(to + bytes - CPU_CACHE_LINE, line, CPU_CACHE_LINE);
}

/* With a constant stride, the compiler uses vectors. */
ALWAYS_INLINE void move_spaced(char *restrict to, const char *restrict from, int64_t stride, int64_t size, int64_t n) {
    for (int64_t i = 0; i < n; i++) memcpy(to + i * size, from + i * stride, size);
}

ALWAYS_INLINE void move_rows(cpu_plane to, cpu_plane from, int64_t size, int64_t rows, int64_t columns) {
    bool fills_vectors = to.stride == size && columns > 4;
    for (int64_t r = 0; r < rows; r++, to.at += to.row_stride, from.at += from.row_stride) {
        if (fills_vectors && from.stride == size) {
            move_adjacent(to.at, from.at, columns * size);
        } else if (fills_vectors && from.stride == 0 && columns * size >= CPU_CACHE_LINE) {
            repeat(to.at, from.at, size, columns * size);
        } else if (fills_vectors && from.stride == -size) {
            move_spaced(to.at, from.at, -size, size, columns);
        } else if (fills_vectors && from.stride == 2 * size) {
            move_spaced(to.at, from.at, 2 * size, size, columns);
        } else {
#pragma GCC unroll 4
            for (int64_t i = 0; i < columns; i++) memcpy(to.at + i * to.stride, from.at + i * from.stride, size);
        }
    }
}

/* A row of a square. Wider vectors would be no faster, as their shuffles cost more. */
typedef uint16_t square_row __attribute__((vector_size(16)));
typedef uint32_t square_words __attribute__((vector_size(16)));

#ifdef __clang__
#define SHUFFLE(type, a, b, ...) __builtin_shufflevector((type)(a), (type)(b), __VA_ARGS__)
#else
#define SHUFFLE(type, a, b, ...) __builtin_shuffle((type)(a), (type)(b), (type){__VA_ARGS__})
#endif

/* Interleaves the first halves of `a` and `b`, or the second. */
ALWAYS_INLINE square_row interleave(square_row a, square_row b, int size, bool second) {
    if (size == 2 && second) return SHUFFLE(square_row, a, b, 4, 12, 5, 13, 6, 14, 7, 15);
    if (size == 2) return SHUFFLE(square_row, a, b, 0, 8, 1, 9, 2, 10, 3, 11);
    return (square_row)(second ? SHUFFLE(square_words, a, b, 2, 6, 3, 7) : SHUFFLE(square_words, a, b, 0, 4, 1, 5));
}

/* For elements of 2 or 4 bytes. It works as vec_load_transposed does. */
ALWAYS_INLINE void transpose_square(char *to, int64_t to_gap, const char *from, int64_t from_gap, int size) {
    const int side = (int)sizeof(square_row) / size;
    square_row rows[8], zipped[8];
    UNROLLED for (int i = 0; i < side; i++) memcpy(&rows[i], from + i * from_gap, sizeof rows[i]);
    UNROLLED for (int n = 1; n < side; n *= 2) {
        UNROLLED for (int i = 0; i < side; i++) zipped[i] = interleave(rows[i / 2], rows[(i + side) / 2], size, i % 2);
        UNROLLED for (int i = 0; i < side; i++) rows[i] = zipped[i];
    }
    UNROLLED for (int i = 0; i < side; i++) memcpy(to + i * to_gap, &rows[i], sizeof rows[i]);
}

/* The last square of a row or column overlaps the one before. */
ALWAYS_INLINE void transpose(cpu_plane to, cpu_plane from, int size, int64_t rows, int64_t columns) {
    const int side = (int)sizeof(square_row) / size;
    for (int64_t row = 0; row < rows; row += side) {
        int64_t r = cpu_min(row, rows - side);
        for (int64_t column = 0; column < columns; column += side) {
            int64_t i = cpu_min(column, columns - side);
            transpose_square(to.at + r * to.row_stride + i * size, to.row_stride, from.at + i * from.stride + r * size,
                             from.stride, size);
        }
    }
}

static cpu_plane by_columns(const cpu_plane *plane) {
    return (cpu_plane){plane->at, plane->row_stride, plane->stride};
}

static void move_plane(const cpu_plane *to, const cpu_plane *from, size_t size, int64_t rows, int64_t columns) {
    bool is_transposed = to->stride == (int64_t)size && from->row_stride == (int64_t)size && from->stride != 0 &&
                         cpu_min(rows, columns) * size >= sizeof(square_row);
    if (is_transposed && size == 2) return transpose(*to, *from, 2, rows, columns);
    if (is_transposed && size == 4) return transpose(*to, *from, 4, rows, columns);
    if (columns <= 4 && rows > 4) {
        cpu_plane to_columns = by_columns(to), from_columns = by_columns(from);
        return move_plane(&to_columns, &from_columns, size, columns, rows);
    }
    switch (size) {
    case 1: move_rows(*to, *from, 1, rows, columns); break;
    case 2: move_rows(*to, *from, 2, rows, columns); break;
    case 4: move_rows(*to, *from, 4, rows, columns); break;
    case 8: move_rows(*to, *from, 8, rows, columns); break;
    default: move_rows(*to, *from, 16, rows, columns);
    }
}

const cpu_moves CPU_VARIANT(cpu_move_loops) = {move_plane, move_adjacent};

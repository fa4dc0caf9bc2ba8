/* A row or so times codes, where memory sets the pace. Each of a few streams reads its own stretch of the panels. */
#include "codes.h"

enum { VECTORS = 4, STREAMS = VECTORS / PANEL_VECTORS, BYTES_AHEAD = 1024 };

/* The sums of one group, for a vector of columns. */
ALWAYS_INLINE vec group_sums(kw_dtype format, cpu_arithmetic how, const float *a, const char *codes) {
    if (how == CPU_FLOATS) {
        vec sums[2] = {0};
        _Pragma("GCC unroll 32") for (int k = 0; k < LOWBIT_GROUP; k++) sums[k % 2] +=
            a[k] * code_as_float(codes, format, k);
        return sums[0] + sums[1];
    }
    vec_mask sum = how == CPU_QUADS ? splat_word(a + QUADS_IN_GROUP + 1) : (vec_mask){0};
    UNROLLED for (int q = 0; q < QUADS_IN_GROUP; q++) {
        if (how == CPU_QUADS) {
            sum = add_quads(sum, unsigned_quad(codes, format, q), splat_word(a + q), false);
            continue;
        }
        vec_bits bytes = (vec_bits)signed_quad(codes, format, q);
        UNROLLED for (int i = 0; i < 2; i++) sum =
            add_pairs(sum, (vec_mask)((vec_shorts)(i ? bytes : bytes << 8) >> 8), splat_word(a + 2 * q + i), false);
    }
    return how == CPU_QUADS ? quads_total(sum, false) * a[QUADS_IN_GROUP] : vec_of_ints(sum);
}

ALWAYS_INLINE void multiply_row(kw_dtype format, cpu_arithmetic how, const cpu_codes *b, const float *a,
                                const column_codes from[VECTORS], vec totals[VECTORS]) {
    const int64_t bytes = (int64_t)lowbit_words(format) * LOWBIT_WORD_BYTES, words = cpu_group_words(how);
    UNROLLED for (int v = 0; v < VECTORS; v++) totals[v] = vec_splat(0);
    for (int64_t g = 0; g < b->n_groups; g++, a += words) {
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            const char *codes = from[v].codes + g * bytes;
            if (v % PANEL_VECTORS == 0) {
                UNROLLED for (int64_t i = 0; i < bytes; i += CPU_CACHE_LINE)
                    __builtin_prefetch(codes + i + BYTES_AHEAD);
                if (format != KW_BFLOAT16) __builtin_prefetch(from[v].scales + g * b->scale_group + BYTES_AHEAD / 4);
            }
            OPAQUE(a);
            vec scales = how == CPU_QUADS ? scales_at(b, from[v], g) : signed_scales_at(b, format, from[v], g);
            totals[v] += group_sums(format, how, a, codes) * scales;
        }
    }
    UNROLLED for (int v = 0; v < VECTORS; v++) totals[v] *= how == CPU_PAIRS ? *a : 1;
}

ALWAYS_INLINE void stream(kw_dtype format, cpu_arithmetic how, const cpu_product *p, cpu_matrix rounded,
                          cpu_span columns) {
    const cpu_codes b = p->codes;
    int64_t n_panels = lowbit_panels(columns.n), stretch = cpu_ceil_div(n_panels, STREAMS),
            end = columns.first + columns.n;
    for (int64_t first = 0; first < stretch; first++) {
        column_codes from[VECTORS];
        int64_t at[VECTORS];
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            int64_t panel = cpu_min(first + v / PANEL_VECTORS * stretch, n_panels - 1);
            at[v] = columns.first + panel * LOWBIT_PANEL + v % PANEL_VECTORS * LANES;
            from[v] = codes_of_columns(&b, at[v], 0);
            __builtin_prefetch(p->out.at + at[v], 1);
        }
        for (int64_t i = 0; i < p->m; i++) {
            vec totals[VECTORS];
            multiply_row(format, how, &b, rounded.at + i * rounded.row, from, totals);
            UNROLLED for (int v = 0; v < VECTORS; v++)
                vec_store_first(cpu_submatrix(p->out, i, at[v]).at, cpu_max(end - at[v], 0), totals[v]);
        }
    }
}

void CPU_VARIANT(cpu_stream_codes)(cpu_arithmetic how, const cpu_product *p, cpu_matrix rounded, cpu_span columns) {
    if (how == CPU_FLOATS) return FOR_FORMAT(p->codes.format, stream, CPU_FLOATS, p, rounded, columns);
    if (how == CPU_QUADS) return stream(KW_UINT8, CPU_QUADS, p, rounded, columns);
    if (p->codes.format == KW_INT8) return stream(KW_INT8, CPU_PAIRS, p, rounded, columns);
    stream(KW_UINT8, CPU_PAIRS, p, rounded, columns);
}

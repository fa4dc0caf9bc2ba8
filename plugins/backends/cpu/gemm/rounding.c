/* Brings rows of floats to the forms of cpu_arithmetic. A row that is not finite gets a scale that is not, either. */
#include "codes.h"

#include <float.h>

enum { GROUP_VECTORS = LOWBIT_GROUP / LANES };

ALWAYS_INLINE vec magnitudes(vec x) {
    return (vec)((vec_mask)x & INT32_MAX);
}

/* Gives the step that takes `reach` to 1, and its inverse. */
ALWAYS_INLINE float step_for(float reach, float *inverse) {
    float step = reach < FLT_MIN ? FLT_MIN : reach;
    *inverse = 1 / step;
    return step;
}

ALWAYS_INLINE vec load_padded(const float *x, int64_t k, int64_t depth) {
    return vec_load_first(x + k, cpu_max(depth - k, 0), 0);
}

/* A row has one step, as fine as the 32 bits of a sum allow. Each quad is in the order 0, 2, 1, 3. */
static void round_to_pairs(float *to, const float *x, int64_t depth, const float *known_step, bool streams) {
    int64_t padded = cpu_round_up(depth, LOWBIT_GROUP);
    vec peaks[2] = {0}, sums[2] = {0};
    for (int64_t k = 0; k < padded && !known_step; k += 2L * LANES) {
        UNROLLED for (int i = 0; i < 2; i++) {
            vec size = magnitudes(load_padded(x, k + i * LANES, depth)) * 0x1p-15F;
            peaks[i] = vec_max(size, peaks[i]);
            sums[i] += size;
        }
    }
    float by_peak = vec_max_lanes(vec_max(peaks[0], peaks[1]))[0] * (0x1p15F / (INT16_MAX - 1)), inverse;
    float by_sum = vec_sum_lanes(sums[0] + sums[1])[0] *
                   (streams ? 0 : 0x1p15F / (0x1p31F / LARGEST_SHORT_WEIGHT - (float)padded));
    to[padded / 2] = step_for(known_step ? *known_step : by_sum < by_peak ? by_peak : by_sum, &inverse);
    for (int64_t k = 0; k < padded; k += 2L * LANES) {
        vec_mask first = nearest_ints(load_padded(x, k, depth) * inverse),
                 second = nearest_ints(load_padded(x, k + LANES, depth) * inverse);
        vec_bits low, high;
        UNROLLED for (int i = 0; i < LANES; i++) {
            int at = i / 2 * 4 + i % 2;
            low[i] = (at < LANES ? first : second)[at % LANES];
            high[i] = (at < LANES ? first : second)[at % LANES + 2];
        }
        vec_store(to + k / 2, (vec)((low & 0xffff) | high << 16));
    }
}

ALWAYS_INLINE void store_bytes(float *to, const vec_mask whole[GROUP_VECTORS]) {
#if defined(__AVX2__) && !defined(__AVX512F__)
    __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)whole[0], (__m256i)whole[1]),
                                       _mm256_packs_epi32((__m256i)whole[2], (__m256i)whole[3]));
    vec_store(to, vec_permute((vec)bytes, (vec_mask){0, 4, 1, 5, 2, 6, 3, 7}));
#else
    typedef int8_t quarters __attribute__((vector_size(LANES)));
    UNROLLED for (int v = 0; v < GROUP_VECTORS; v++) {
        quarters narrow = __builtin_convertvector(whole[v], quarters);
        memcpy(to + v * LANES / 4, &narrow, sizeof narrow);
    }
#endif
}

/* A group's sums start from what takes the weights' zero off again. */
ALWAYS_INLINE void round_group(float *to, const float *x, int64_t n, int zero, bool by_vnni) {
    vec values[GROUP_VECTORS], peak = vec_splat(0), poison = peak;
    UNROLLED for (int v = 0; v < GROUP_VECTORS; v++) {
        values[v] = load_padded(x, v * LANES, n);
        peak = vec_max(magnitudes(values[v]), peak);
        poison += values[v] * 0;
    }
    float inverse, step = step_for(vec_max_lanes(peak)[0] * (1.0F / INT8_MAX), &inverse);
    vec_mask whole[GROUP_VECTORS], total = {0};
    UNROLLED for (int v = 0; v < GROUP_VECTORS; v++) total =
        (vec_mask)((vec_bits)total + (vec_bits)(whole[v] = nearest_ints(values[v] * inverse)));
    store_bytes(to, whole);
    vec sums = vec_of_ints(total) + poison;
    UNROLLED for (int apart = 1; apart < LANES; apart *= apart == 1 ? 4 : 2) sums += vec_swap_lanes(sums, apart);
    vec_bits starts = (vec_bits)nearest_ints(sums * (float)-zero);
    uint32_t start = by_vnni ? starts[0] + starts[2] : (starts[0] & 0xffff) | starts[2] << 16;
    to[QUADS_IN_GROUP] = step + (sums[0] + sums[2]) * 0;
    memcpy(to + QUADS_IN_GROUP + 1, &start, sizeof start);
}

static void round_to_quads(float *to, const float *x, int64_t depth, int zero, bool by_vnni) {
    for (; depth >= LOWBIT_GROUP; depth -= LOWBIT_GROUP, x += LOWBIT_GROUP, to += A_WORDS_IN_GROUP)
        round_group(to, x, LOWBIT_GROUP, zero, by_vnni);
    if (depth > 0) round_group(to, x, depth, zero, by_vnni);
}

void CPU_VARIANT(cpu_round_rows)(cpu_arithmetic how, const cpu_codes *b, cpu_matrix steps, cpu_matrix to, cpu_matrix a,
                                 int64_t rows, int64_t depth, bool streams) {
    kw_dtype dtype = how == CPU_FLOATS ? KW_FLOAT32 : KW_BFLOAT16;
    for (int64_t i = 0; i < rows; i++, to.at += to.row, a.at += a.row) {
        if (how == CPU_PAIRS) round_to_pairs(to.at, a.at, depth, cpu_submatrix(steps, i, 0).at, streams);
        if (how == CPU_QUADS) round_to_quads(to.at, a.at, depth, zero_of(b->format), cpu_has_vnni && !streams);
        for (int64_t k = 0; how < CPU_PAIRS && k < cpu_round_up(depth, LOWBIT_GROUP); k += LANES)
            vec_write(to.at, dtype, k, LANES, load_padded(a.at, k, depth));
    }
}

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
    UNROLLED for (int v = 0; v < GROUP_VECTORS; v++) {
#ifdef __AVX512F__
        _mm_storeu_ps(to + v * LANES / 4, (__m128)_mm512_cvtepi32_epi8((__m512i)whole[v]));
#else
        UNROLLED for (int i = 0; i < LANES; i++)((int8_t *)to)[v * LANES + i] = (int8_t)whole[v][i];
#endif
    }
#endif
}

/* So many groups are rounded together, to share the work across the lanes. */
enum { TOGETHER = 4 };

typedef enum joining { BY_MAXIMUM, BY_SUM, BY_SUM_OF_HALVES } joining;

/* As integers, the magnitudes of NaNs are the greatest. */
ALWAYS_INLINE vec_mask join(joining how, vec_mask a, vec_mask b) {
    typedef uint16_t halves __attribute__((vector_size(sizeof(vec))));
    if (how != BY_MAXIMUM)
        return how == BY_SUM ? (vec_mask)((vec_bits)a + (vec_bits)b) : (vec_mask)((halves)a + (halves)b);
#ifdef __AVX2__
    __asm__("vpmaxsd %1, %0, %0" : "+v"(a) : "v"(b));
    return a;
#else
    return (vec_mask)vec_select(a > b, (vec)a, (vec)b);
#endif
}

/* Joins the lanes that are `apart`: those of `a` where that bit of the lane's number is 0, and those of `b` elsewhere.
 */
ALWAYS_INLINE vec_mask join_two(joining how, vec_mask a, vec_mask b, int apart) {
    vec_mask is_second = (vec_lane_numbers() & apart) != 0;
    vec crossed = vec_swap_lanes(vec_select(is_second, (vec)a, (vec)b), apart);
    return join(how, (vec_mask)vec_select(is_second, (vec)b, (vec)a), (vec_mask)crossed);
}

/* Lane i joins all the lanes of the vector i % TOGETHER. */
ALWAYS_INLINE vec_mask join_lanes(joining how, const vec_mask v[TOGETHER]) {
    vec_mask all = join_two(how, join_two(how, v[0], v[1], 1), join_two(how, v[2], v[3], 1), 2);
    UNROLLED for (int apart = TOGETHER; apart < LANES; apart *= 2) all =
        join(how, all, (vec_mask)vec_swap_lanes((vec)all, apart));
    return all;
}

/* A group's sums start from what takes the weights' zero off again. Without VNNI, each half of a quad has its own. */
ALWAYS_INLINE void round_groups(float *to, const float *x, int64_t n, int zero, bool by_vnni) {
    vec_mask peaks[TOGETHER] = {0}, starts[TOGETHER] = {0};
    UNROLLED for (int v = 0; v < TOGETHER * GROUP_VECTORS; v++) {
        vec_mask size = (vec_mask)magnitudes(load_padded(x, v * LANES, n));
        peaks[v / GROUP_VECTORS] = v % GROUP_VECTORS ? join(BY_MAXIMUM, peaks[v / GROUP_VECTORS], size) : size;
    }
    vec steps = vec_max(vec_splat(FLT_MIN), (vec)join_lanes(BY_MAXIMUM, peaks) * (1.0F / INT8_MAX)),
        inverses = 1 / steps;
    UNROLLED for (int g = 0; g < TOGETHER; g++) {
        if (g * LOWBIT_GROUP >= n) continue;
        vec inverse = vec_permute(inverses, (vec_lane_numbers() & -TOGETHER) | g);
        vec_mask whole[GROUP_VECTORS];
        vec_bits start = {0};
        UNROLLED for (int v = 0; v < GROUP_VECTORS; v++) start -=
            (vec_bits)(whole[v] = nearest_ints(load_padded(x, g * LOWBIT_GROUP + v * LANES, n) * inverse));
        store_bytes(to + g * A_WORDS_IN_GROUP, whole);
        starts[g] = (vec_mask)(by_vnni ? start : (start & 0xffff) << (vec_bits)(vec_lane_numbers() & 2) * 8);
    }
    vec_mask sums = join_lanes(by_vnni ? BY_SUM : BY_SUM_OF_HALVES, starts);
    sums = by_vnni ? (vec_mask)((vec_bits)sums * zero) : (vec_mask)((vec_shorts)sums * (int16_t)zero);
    UNROLLED for (int g = 0; g < TOGETHER; g++) {
        if (g * LOWBIT_GROUP >= n) continue;
        to[g * A_WORDS_IN_GROUP + QUADS_IN_GROUP] = steps[g];
        memcpy(to + g * A_WORDS_IN_GROUP + QUADS_IN_GROUP + 1, &(int32_t){sums[g]}, sizeof(int32_t));
    }
}

ALWAYS_INLINE void round_to_quads(float *to, const float *x, int64_t depth, int zero, bool by_vnni) {
    enum { STRETCH = TOGETHER * LOWBIT_GROUP };
    for (; depth >= STRETCH; depth -= STRETCH, x += STRETCH, to += TOGETHER * A_WORDS_IN_GROUP)
        round_groups(to, x, STRETCH, zero, by_vnni);
    if (depth > 0) round_groups(to, x, depth, zero, by_vnni);
}

void CPU_VARIANT(cpu_round_rows)(cpu_arithmetic how, const cpu_codes *b, cpu_matrix steps, cpu_matrix to, cpu_matrix a,
                                 int64_t rows, int64_t depth, bool streams) {
    kw_dtype dtype = how == CPU_FLOATS ? KW_FLOAT32 : KW_BFLOAT16;
    bool by_vnni = cpu_has_vnni && !streams;
    for (int64_t i = 0; i < rows; i++, to.at += to.row, a.at += a.row) {
        if (how == CPU_PAIRS) round_to_pairs(to.at, a.at, depth, cpu_submatrix(steps, i, 0).at, streams);
        if (how == CPU_QUADS && by_vnni) round_to_quads(to.at, a.at, depth, zero_of(b->format), true);
        if (how == CPU_QUADS && !by_vnni) round_to_quads(to.at, a.at, depth, zero_of(b->format), false);
        for (int64_t k = 0; how < CPU_PAIRS && k < cpu_round_up(depth, LOWBIT_GROUP); k += LANES)
            vec_write(to.at, dtype, k, LANES, load_padded(a.at, k, depth));
    }
}

/* Chooses the arithmetic for a product by codes, and makes panels of them for its tiles. */
#include "codes.h"

/* Bytes are the fastest, but without VNNI their sums fit only for weights of 4 bits. Int16 is as fast there. */
static cpu_arithmetic arithmetic(const cpu_product *p, bool streams) {
    const cpu_codes *b = &p->codes;
    if (b->steps.at) return CPU_PAIRS;
    if (!b->rounds_input) return CPU_FLOATS;
    if (b->format == KW_BFLOAT16) return cpu_has_bfloat16 && !streams ? CPU_BFLOAT_PAIRS : CPU_FLOATS;
    bool has_quads = b->format == KW_UINT8 ? LANES >= 8 : cpu_has_vnni && !streams;
    return has_quads ? CPU_QUADS : CPU_PAIRS;
}

/* The groups' scales go into the integers, as fractions of the largest. */
ALWAYS_INLINE void unpack_pairs(kw_dtype format, float *to, const cpu_codes *b, column_codes from, int64_t n_groups) {
    vec largest = vec_splat(0x1p-100F), poison = vec_splat(0);
    for (int64_t g = 0; g < n_groups; g++) {
        vec scales = signed_scales_at(b, format, from, g);
        largest = vec_max((vec)((vec_mask)scales & INT32_MAX), largest);
        poison += scales * 0;
    }
    vec inverse = LARGEST_SHORT_WEIGHT / largest;
    for (int64_t g = 0; g < n_groups; g++, from.codes += (int64_t)lowbit_words(format) * LOWBIT_WORD_BYTES) {
        vec_bits fraction = (vec_bits)nearest_ints(signed_scales_at(b, format, from, g) * inverse);
        vec_mask fractions = (vec_mask)((fraction & 0xffff) | fraction << 16);
        UNROLLED for (int q = 0; q < QUADS_IN_GROUP; q++) {
            vec_bits bytes = (vec_bits)signed_quad(from.codes, format, q);
            UNROLLED for (int i = 0; i < 2; i++, to += PANEL)
                vec_store(to, (vec)scaled_shorts((vec_mask)((i ? bytes : bytes << 8) & 0xff00ff00), fractions));
        }
    }
    vec_store(to, largest * (128.0F / LARGEST_SHORT_WEIGHT) + poison);
}

ALWAYS_INLINE void unpack_vector(kw_dtype format, cpu_arithmetic how, float *to, const cpu_codes *b, column_codes from,
                                 int64_t n_groups) {
    if (how == CPU_PAIRS && format != KW_BFLOAT16) return unpack_pairs(format, to, b, from, n_groups);
    for (int64_t g = 0; g < n_groups; g++, from.codes += (int64_t)lowbit_words(format) * LOWBIT_WORD_BYTES) {
        if (how == CPU_FLOATS) {
            vec scales = signed_scales_at(b, format, from, g);
            _Pragma("GCC unroll 32") for (int k = 0; k < LOWBIT_GROUP; k++, to += PANEL)
                vec_store(to, code_as_float(from.codes, format, k) * scales);
        } else if (format == KW_BFLOAT16) {
            UNROLLED for (int j = 0; j < LOWBIT_GROUP / 2; j++, to += PANEL)
                vec_store(to, (vec)load_word(from.codes, j));
        } else {
            UNROLLED for (int q = 0; q < QUADS_IN_GROUP; q++, to += PANEL)
                vec_store(to, (vec)unsigned_quad(from.codes, format, q));
            vec_store(to, scales_at(b, from, g));
            to += PANEL;
        }
    }
}

static void unpack(cpu_arithmetic how, float *to, const cpu_product *p, cpu_span depth, int64_t column) {
    const cpu_codes b = p->codes;
    for (int64_t j = 0; j < PANEL && column + j < p->n; j += LANES) {
        FOR_FORMAT(b.format, unpack_vector, how, to + j, &b,
                   codes_of_columns(&b, column + j, depth.first / LOWBIT_GROUP), lowbit_groups(depth.n));
    }
}

static void multiply(cpu_arithmetic how, const cpu_strip *strip) {
    static cpu_strip_product *const by_arithmetic[][2] = {
        [CPU_FLOATS] = {CPU_VARIANT(cpu_multiply_strip), CPU_VARIANT(cpu_multiply_strip)},
        [CPU_BFLOAT_PAIRS] = {CPU_VARIANT(cpu_multiply_bfloat_pairs), CPU_VARIANT(cpu_multiply_bfloat_pairs)},
        [CPU_PAIRS] = {CPU_VARIANT(cpu_multiply_pairs), CPU_VARIANT(cpu_multiply_vnni_pairs)},
        [CPU_QUADS] = {CPU_VARIANT(cpu_multiply_quads), CPU_VARIANT(cpu_multiply_vnni_quads)}};
    by_arithmetic[how][cpu_has_vnni](strip);
}

const cpu_code_loops CPU_VARIANT(cpu_lowbit_loops) = {arithmetic, CPU_VARIANT(cpu_round_rows), unpack, multiply,
                                                      CPU_VARIANT(cpu_stream_codes)};

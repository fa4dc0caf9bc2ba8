/* The loops of prim::map in float32, over arrays of bfloat16. Converting costs as much as the simpler expressions
 * do, so it is done in registers, on the two halves of 32-bit words: that way no element changes its lane. */
#define LOOPS CPU_VARIANT(cpu_bfloat16_loops)
#include "float32_kind.h"

/* SLEEF's faster forms are within 3.5 units of a float32's last place, which is far below a bfloat16's. */
#ifdef VECTORIZED
__attribute__((simd("notinbranch"), const)) float sinf_u35(float x), cosf_u35(float x);
#undef sin
#undef cos
#define sin sinf_u35
#define cos cosf_u35
#endif

typedef uint32_t pair __attribute__((aligned(2), may_alias));

/* These only choose among their operands or change a sign. So their constants may be rounded, in place of their
 * results. */
static inline bool is_exact(kw_expression e) {
    return e == KW_EXPR_COPY || e == KW_EXPR_NEG || e == KW_EXPR_ABS || e == KW_EXPR_MAXIMUM || e == KW_EXPR_MINIMUM ||
           e == KW_EXPR_CLAMP || e == KW_EXPR_RELU;
}

static inline uint16_t split(kw_expression expression, float constant, uint32_t *rest) {
    if (is_exact(expression)) return kw_float_to_bfloat16(constant);
    *rest = kw_float_to_bits(constant) & 0xffff;
    return (uint16_t)(kw_float_to_bits(constant) >> 16);
}

static inline float widen(kw_expression expression, uint32_t leading, uint32_t rest) {
    return kw_bits_to_float(is_exact(expression) ? leading : leading | rest);
}

/* The upper half of the result is kw_float_to_bfloat16(x). */
static inline uint32_t round_in_place(kw_expression expression, float x) {
    uint32_t bits = kw_float_to_bits(x);
    if (is_exact(expression)) return bits;
    return x != x ? 0x7fc00000 : bits + 0x7fff + (bits >> 16 & 1);
}

#define LOW(e, x) widen(e, ((const pair *)x##s.at)[j] << 16, x##s.rest)
#define HIGH(e, x) widen(e, ((const pair *)x##s.at)[j] & 0xffff0000, x##s.rest)
#define COMPUTE_HALF(e, value, HALF) round_in_place(e, value(HALF(e, a), HALF(e, b), HALF(e, c), HALF(e, d)))
#define COMPUTE_GROUP(NAME)                                                                                            \
    _Pragma("omp simd") for (int j = 0; j < LANES / 2; j++) {                                                          \
        uint32_t low = COMPUTE_HALF(KW_EXPR_##NAME, value_##NAME, LOW);                                                \
        uint32_t high = COMPUTE_HALF(KW_EXPR_##NAME, value_##NAME, HIGH);                                              \
        ((pair *)out)[j] = low >> 16 | (high & 0xffff0000);                                                            \
    }
#define ELEMENT uint16_t
#define SPLIT split

#include "loops.h"

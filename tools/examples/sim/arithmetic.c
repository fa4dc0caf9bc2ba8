/* Elements, and the expressions over them. The formulas are Keyway's: this file supplies their vocabulary. */
#include "sim.h"

#include <tgmath.h>

kw_value load(kw_dtype dtype, const void *element) {
    switch (dtype) {
    case KW_FLOAT32: return kw_float(*(const float *)element);
    case KW_FLOAT64: return kw_float(*(const double *)element);
    case KW_FLOAT16: return kw_float(kw_float16_to_float(*(const uint16_t *)element));
    case KW_BFLOAT16: return kw_float(kw_bfloat16_to_float(*(const uint16_t *)element));
    case KW_INT64: return kw_int(*(const int64_t *)element);
    case KW_INT32: return kw_int(*(const int32_t *)element);
    case KW_INT16: return kw_int(*(const int16_t *)element);
    case KW_INT8: return kw_int(*(const int8_t *)element);
    case KW_BOOL: return kw_int(*(const uint8_t *)element != 0);
    default: return kw_int(*(const uint8_t *)element);
    }
}

kw_value convert(kw_value number, kw_dtype dtype) {
    _Alignas(8) char element[8];
    kw_store_element(dtype, element, number);
    return load(dtype, element);
}

static int64_t quotient(int64_t a, int64_t b) {
    return b == -1 ? -a : a / b;
}

static int64_t modulo(int64_t a, int64_t b) {
    return b == -1 ? 0 : a % b;
}

static int64_t power(int64_t base, int64_t exponent) {
    if (exponent < 0) return base == -1 && exponent % 2 ? -1 : base == 1 || base == -1;
    int64_t result = 1;
    for (; exponent > 0; exponent /= 2, base *= base) result *= exponent % 2 ? base : 1;
    return result;
}

/* Where the remainder and the divisor differ in sign, the truncated quotient is one above the floor. */
#define IS_PAST_FLOOR(remainder, b) ((remainder) != 0 && ((remainder) < 0) != ((b) < 0))
#define floor_modulo(a, b) (IS_PAST_FLOOR(REMAINDER(a, b), b) ? REMAINDER(a, b) + (b) : REMAINDER(a, b))
#define NONE 0 /* Keyway never asks for one of these. */

#define REMAINDER modulo
#define floor_quotient(a, b) (quotient(a, b) - IS_PAST_FLOOR(modulo(a, b), b))
#define KW_EXPRESSION(NAME, operators, dtypes, inputs, parameters, integer, real, complex_form)                        \
    case KW_EXPR_##NAME: return integer;

/* NOLINTNEXTLINE(readability-function-cognitive-complexity,readability-function-size) */
static int64_t on_integers(kw_expression expression, int BITS, int64_t a, int64_t b, int64_t c, int64_t d) {
    switch (expression) {
#include <keyway/expressions.def>
    }
    return 0;
}

#undef REMAINDER
#undef floor_quotient
#undef KW_EXPRESSION
#define REMAINDER fmod
#define floor_quotient(a, b) ((b) == 0 ? (a) / (b) : rint(((a)-fmod(a, b)) / (b)) - IS_PAST_FLOOR(fmod(a, b), b))
#define KW_EXPRESSION(NAME, operators, dtypes, inputs, parameters, integer, real, complex_form)                        \
    case KW_EXPR_##NAME: return (T)(real);

/* NOLINTNEXTLINE(readability-function-cognitive-complexity,readability-function-size) */
static float on_floats(kw_expression expression, float a, float b, float c, float d) {
    typedef float T;
    switch (expression) {
#include <keyway/expressions.def>
    }
    return 0;
}

/* NOLINTNEXTLINE(readability-function-cognitive-complexity,readability-function-size) */
static double on_doubles(kw_expression expression, double a, double b, double c, double d) {
    typedef double T;
    switch (expression) {
#include <keyway/expressions.def>
    }
    return 0;
}

#undef KW_EXPRESSION
#define KW_EXPRESSION(NAME, ...) KW_EXPR_##NAME,

bool is_known_expression(int64_t expression) {
    static const kw_expression known[] = {
#include <keyway/expressions.def>
    };
    return expression < KW_COUNT(known);
}

kw_value evaluate(kw_expression expression, kw_dtype compute, const kw_value operands[KW_MAX_OPERANDS]) {
    const kw_value *x = operands;
    if (compute == KW_FLOAT64) return kw_float(on_doubles(expression, x[0].f, x[1].f, x[2].f, x[3].f));
    if (kw_dtype_kind(compute) == KW_KIND_FLOAT) {
        return kw_float(on_floats(expression, (float)x[0].f, (float)x[1].f, (float)x[2].f, (float)x[3].f));
    }
    int64_t result = on_integers(expression, compute == KW_INT64 ? 64 : 32, x[0].i, x[1].i, x[2].i, x[3].i);
    return kw_int(compute == KW_INT64 ? result : (int32_t)result);
}

/* The pointwise operators that work on the bits of their elements. */
#include "each.h"

#include <math.h>
#include <string.h>

enum { MANTISSA = 1, EXPONENT };

/* In float64, where every narrower float is a normal number. */
static void run_frexp(kw_expression part, void *out, const cpu_arrays *in, int64_t n) {
    const uint64_t exponent_bits = (uint64_t)0x7ff << 52, half = (uint64_t)1022 << 52;
    for (int64_t i = 0; i < n; i++) {
        double x = CPU_OPERAND(double, in, 0, i), scaled = fabs(x) < 0x1p-1022 ? x * 0x1p54 : x;
        uint64_t bits;
        memcpy(&bits, &scaled, sizeof bits);
        double exponent = (int32_t)((bits & exponent_bits) >> 52) - (scaled == x ? 1022 : 1022 + 54), mantissa;
        bits = (bits & ~exponent_bits) | half;
        memcpy(&mantissa, &bits, sizeof bits);
        bool is_split = (x != 0) & (fabs(x) < INFINITY);
        ((double *)out)[i] = (int)part == MANTISSA ? (is_split ? mantissa : x) : (is_split ? exponent : 0);
    }
}

static void split_floats(kw_call *c) {
    static const cpu_loops loops = {run_frexp};
    if (!kw_allocate_results(c)) return;
    for (int i = 0; i < 2; i++) map_result(c, i, (kw_values){c->args, 1}, &loops, MANTISSA + i, KW_FLOAT64);
}

static inline float next_after(float x, float y) {
    float start = x == 0 ? copysignf(0, y) : x;
    uint32_t bits = kw_float_to_bits(start), step = (y > x) == (bits >> 31) ? -1 : 1;
    return (x < y) | (x > y) ? kw_bits_to_float(bits + step) : isnan(x) ? x : y;
}

static void run_next_after(kw_expression unused, void *out, const cpu_arrays *in, int64_t n) {
    (void)unused;
    const float *x = in->at[0], *y = in->at[1];
    float *to = out;
    for (int64_t i = 0; i < n && !in->constant; i++) to[i] = next_after(x[i], y[i]);
    for (int64_t i = 0; i < n && in->constant; i++)
        to[i] = next_after(CPU_OPERAND(float, in, 0, i), CPU_OPERAND(float, in, 1, i));
}

static void step_floats(kw_call *c) {
    static const cpu_loops loops = {run_next_after};
    kw_values operands = {c->args, 2};
    if (cpu_accept(c, kw_result_type(operands) == KW_FLOAT32)) map_result(c, 0, operands, &loops, 1, KW_FLOAT32);
}

static uint64_t magnitude(int64_t x) {
    return x < 0 ? -(uint64_t)x : (uint64_t)x;
}

static void run_gcd(kw_expression unused, void *out, const cpu_arrays *in, int64_t n) {
    (void)unused;
    for (int64_t i = 0; i < n; i++) {
        uint64_t a = magnitude(CPU_OPERAND(int64_t, in, 0, i)), b = magnitude(CPU_OPERAND(int64_t, in, 1, i));
        for (uint64_t rest; b != 0; a = b, b = rest) rest = a % b;
        ((int64_t *)out)[i] = (int64_t)a;
    }
}

static void gcd(kw_call *c) {
    static const cpu_loops loops = {run_gcd};
    if (kw_allocate_results(c)) map_result(c, 0, (kw_values){c->args, 2}, &loops, 1, KW_INT64);
}

CPU_KERNELS({"aten::frexp.Tensor", split_floats}, {"aten::nextafter", step_floats}, {"aten::gcd", gcd});

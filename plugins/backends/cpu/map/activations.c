/* The float32 loops of the activations on which models spend their time. */
#include "abreast.h"
#include "map.h"

/* In place. Beside the 1, e^x need not underflow, and a result near overflow may as well be infinite. */
ALWAYS_INLINE void one_plus_exp(vec *x, int count) {
    vec scales[ABREAST];
    EACH(x, count, vec_min(vec_splat(88.5F), vec_max(vec_splat(-30), x[v])));
    exp_abreast(x, scales, count);
    EACH(x, count, x[v] * scales[v] + 1);
}

/* x P(X < x) for a standard normal X. The fit is to log2 P(X > |x|), which takes one polynomial where erf takes two. */
ALWAYS_INLINE void gelu(vec *y, const vec *x, int count) {
    static const float tail_fit[] = {-2.26499264e-06F, 3.34883771e-05F, -0.00016237676F, -0.000184973338F,
                                     0.00711460877F,   -0.0525241233F,  -0.459201306F,   -1.15110576F};
    static const float half_exp2_fit[] = {0.000153533736F / 2,
                                          0.00133988785F / 2,
                                          0.00961843692F / 2,
                                          0.0555033237F / 2,
                                          0.240226477F / 2,
                                          0.693147182F / 2,
                                          0.5F};
    vec sizes[ABREAST], shifted[ABREAST], rests[ABREAST];
    EACH(sizes, count, (vec)((vec_bits)x[v] & INT32_MAX));
    horner_abreast(y, sizes, count, tail_fit, KW_COUNT(tail_fit));
    EACH(shifted, count, y[v] * sizes[v] + ROUNDER);
    EACH(rests, count, y[v] * sizes[v] - (shifted[v] - ROUNDER));
    horner_abreast(y, rests, count, half_exp2_fit, KW_COUNT(half_exp2_fit));
    EACH(y, count, (vec)(((vec_bits)y[v] + ((vec_bits)shifted[v] << 23)) & (vec_bits)(sizes[v] < 6)));
    EACH(y, count, x[v] * vec_select(x[v] < 0, y[v], 1 - y[v]));
}

/* Near 0 it is a polynomial, where 1 - 2 / (1 + e^2x) would cancel. */
ALWAYS_INLINE void hyperbolic_tangent(vec *y, const vec *x, int count) {
    vec sizes[ABREAST], squares[ABREAST], near[ABREAST];
    EACH(sizes, count, (vec)((vec_bits)x[v] & INT32_MAX));
    EACH(y, count, sizes[v] + sizes[v]);
    one_plus_exp(y, count);
    EACH(y, count, 1 - 2 / y[v]);
    EACH(squares, count, x[v] * x[v]);
    horner_abreast(near, squares, count, tanh_fit, KW_COUNT(tanh_fit));
    EACH(y, count, vec_select(sizes[v] < TANH_FIT_END, sizes[v] + sizes[v] * squares[v] * near[v], y[v]));
    EACH(y, count, (vec)((vec_bits)y[v] | ((vec_bits)x[v] ^ (vec_bits)sizes[v])));
}

ALWAYS_INLINE void activate(kw_expression expression, vec *y, const vec *x, int count) {
    const float slope = (float)(-M_SQRT2 * M_2_SQRTPI);
    if (expression == KW_EXPR_GELU) return gelu(y, x, count);
    if (expression == KW_EXPR_TANH) return hyperbolic_tangent(y, x, count);
    EACH(y, count, expression == KW_EXPR_GELU_TANH ? x[v] * (slope + 0.044715F * slope * (x[v] * x[v])) : -x[v]);
    one_plus_exp(y, count);
    EACH(y, count, (expression == KW_EXPR_SIGMOID ? vec_splat(1) : x[v]) / y[v]);
}

ALWAYS_INLINE void activate_all(kw_expression expression, float *out, const float *in, int64_t n) {
    vec x[ABREAST], y[ABREAST];
    int64_t i = 0;
    for (; i + ABREAST * LANES <= n; i += ABREAST * LANES) {
        UNROLLED for (int v = 0; v < ABREAST; v++) x[v] = vec_load(in + i + v * LANES);
        activate(expression, y, x, ABREAST);
        UNROLLED for (int v = 0; v < ABREAST; v++) vec_store(out + i + v * LANES, y[v]);
    }
    for (; i < n; i += LANES) {
        x[0] = vec_load_first(in + i, n - i, 0);
        activate(expression, y, x, 1);
        vec_store_first(out + i, n - i, y[0]);
    }
}

void CPU_VARIANT(cpu_activate)(kw_expression expression, float *out, const float *in, int64_t n) {
    switch (expression) {
    case KW_EXPR_GELU: return activate_all(KW_EXPR_GELU, out, in, n);
    case KW_EXPR_GELU_TANH: return activate_all(KW_EXPR_GELU_TANH, out, in, n);
    case KW_EXPR_SIGMOID: return activate_all(KW_EXPR_SIGMOID, out, in, n);
    case KW_EXPR_SILU: return activate_all(KW_EXPR_SILU, out, in, n);
    default: return activate_all(KW_EXPR_TANH, out, in, n);
    }
}

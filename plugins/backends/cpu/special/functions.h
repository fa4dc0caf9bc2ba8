/* Special functions in float64. Those of one argument ignore the second. */
#pragma once

#include <stdint.h>

typedef double special_function(double a, double b);

/* gamma.c. The order of polygamma comes first. */
special_function log_gamma, digamma, trigamma, polygamma, hurwitz_zeta, lower_gamma, upper_gamma, gamma_draw_slope;
double beta_draw_slope(double x, double a, double b); /* With respect to a, and divided by 1 - x. */

/* normal.c */
special_function inverse_erf, scaled_erfc, normal_quantile, log_normal_cdf;

/* bessel.c. A scaled I is multiplied by exp(-|x|), and a scaled K by exp(x). */
special_function bessel_i0, bessel_i1, scaled_bessel_i0, scaled_bessel_i1;
special_function bessel_k0, bessel_k1, scaled_bessel_k0, scaled_bessel_k1;
special_function bessel_j0, bessel_j1, bessel_y0, bessel_y1, airy_ai;

/* table.c. A function of one float32 argument, from pieces of polynomial that are fitted when they are first needed.
 * `table` starts as NULL. */
typedef struct special_table special_table;
void special_by_table(special_function *f, special_table **table, float *out, const float *x, int64_t n);

/* Defines a function of one argument, x, as an expression. */
#define OF_ONE(name, ...)                                                                                              \
    double name(double x, double unused) {                                                                             \
        (void)unused;                                                                                                  \
        return __VA_ARGS__;                                                                                            \
    }

/* A term this much smaller than its sum adds nothing. */
#define NEGLIGIBLE 0x1p-54

/* Bessel's and Airy's functions: power series near 0, and Hankel's asymptotic series far from it. */
#include "functions.h"

#include <math.h>

enum { FAR = 18 };

/* Sums Hankel's terms a_k(order) / x^k up to the smallest, into sums[k % 4]. */
static void hankel_sums(double order, double x, double sums[4]) {
    double term = 1;
    for (int k = 1; fabs(term) > NEGLIGIBLE && k < 2 * x; k++) {
        sums[(k - 1) % 4] += term;
        term *= (4 * order * order - (2 * k - 1) * (2 * k - 1)) / (8 * k * x);
    }
}

/* For an order of 0 or 1. */
static double i_by_series(int order, double x) {
    double term = order ? x / 2 : 1, sum = term;
    for (int k = 1; fabs(term) > NEGLIGIBLE * fabs(sum); k++) sum += term *= x * x / (4 * k * (k + order));
    return sum;
}

static double scaled_i(int order, double x) {
    if (!(fabs(x) > FAR)) return i_by_series(order, x) * exp(-fabs(x));
    double sums[4] = {0};
    hankel_sums(order, fabs(x), sums);
    return (order && x < 0 ? -1 : 1) * (sums[0] - sums[1] + sums[2] - sums[3]) / sqrt(2 * M_PI * fabs(x));
}

static double plain_i(int order, double x) {
    return fabs(x) > FAR ? scaled_i(order, x) * exp(fabs(x)) : i_by_series(order, x);
}

/* K(x) exp(x) is the integral of exp(x - x cosh t) cosh(order t), on which the trapezoid rule converges very fast. */
static double scaled_k_by_integral(double order, double x) {
    double step = fmin(0.25, 0.7 / sqrt(x)), growth = exp(step), order_growth = exp(order * step);
    double sum = 0.5, term = 1, power = 1, order_power = 1;
    while (term > NEGLIGIBLE * sum) {
        power *= growth;
        order_power *= order_growth;
        sum += term = exp(x * (1 - (power + 1 / power) / 2)) * (order_power + 1 / order_power) / 2;
    }
    return sum * step;
}

static double scaled_k_from_two(double order, double x) {
    if (x <= FAR) return scaled_k_by_integral(order, x);
    double sums[4] = {0};
    hankel_sums(order, x, sums);
    return (sums[0] + sums[1] + sums[2] + sums[3]) * sqrt(M_PI / (2 * x));
}

/* The series of I, with each term weighted by digammas and a logarithm. */
static double k_by_series(int order, double x) {
    const double euler = 0.57721566490153286;
    double term = order ? x / 2 : 1, weight = log(x / 2) + euler - 0.5 * order, sum = term * weight;
    for (int k = 1; term > NEGLIGIBLE; k++) {
        term *= x * x / (4 * k * (k + order));
        weight -= 0.5 / k + 0.5 / (k + order);
        sum += term * weight;
    }
    return order ? 1 / x + sum : -sum;
}

/* K(x) exp(exponent), where the exponent is 0 or x. */
static double k_times_exp(int order, double x, double exponent) {
    if (!(x > 0)) return x == 0 ? INFINITY : NAN;
    if (isinf(x)) return 0;
    return x < 2 ? k_by_series(order, x) * exp(exponent) : scaled_k_from_two(order, x) * exp(exponent - x);
}

static double airy_by_series(double x) {
    const double at_zero = 0.35502805388781724, slope_at_zero = -0.25881940379280680;
    double even = at_zero, odd = slope_at_zero * x, sum = even + odd;
    for (int k = 3; fabs(even) + fabs(odd) > NEGLIGIBLE; k += 3) {
        even *= x * x * x / (k * (k - 1));
        odd *= x * x * x / (k * (k + 1));
        sum += even + odd;
    }
    return sum;
}

static double airy(double x) {
    if (isinf(x)) return NAN;
    if (!(x < -7 || x > 2.5)) return airy_by_series(x);
    double root = sqrt(fabs(x)), phase = 2 * fabs(x) * root / 3, sums[4] = {0};
    if (x > 0) return root / (M_PI * sqrt(3)) * scaled_k_from_two(1.0 / 3, phase) * exp(-phase);
    hankel_sums(1.0 / 3, phase, sums);
    return (cos(phase - M_PI_4) * (sums[0] - sums[2]) - sin(phase - M_PI_4) * (sums[1] - sums[3])) / sqrt(M_PI * root);
}

OF_ONE(bessel_i0, plain_i(0, x))
OF_ONE(bessel_i1, plain_i(1, x))
OF_ONE(scaled_bessel_i0, scaled_i(0, x))
OF_ONE(scaled_bessel_i1, scaled_i(1, x))
OF_ONE(bessel_k0, k_times_exp(0, x, 0))
OF_ONE(bessel_k1, k_times_exp(1, x, 0))
OF_ONE(scaled_bessel_k0, k_times_exp(0, x, x))
OF_ONE(scaled_bessel_k1, k_times_exp(1, x, x))
OF_ONE(airy_ai, airy(x))

/* As in PyTorch, these have no value at infinity. */
OF_ONE(bessel_j0, isinf(x) ? NAN : j0(x))
OF_ONE(bessel_j1, isinf(x) ? NAN : j1(x))
OF_ONE(bessel_y0, isinf(x) ? NAN : y0(x))
OF_ONE(bessel_y1, isinf(x) ? NAN : y1(x))

/* The gamma function's relatives. Each steps its argument up until an asymptotic series is accurate. */
#include "functions.h"

#include <math.h>
#include <stdbool.h>

enum { N_BERNOULLI = 8, FAR = 10, HUGE_SHAPE = 1 << 22 };

/* B2, B4, and so on. */
static const double bernoulli[N_BERNOULLI] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                              5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

OF_ONE(log_gamma, lgamma_r(x, &(int){0}))

static bool is_pole(double x) {
    return x <= 0 && x == floor(x);
}

static double psi(double x) {
    if (x == 0) return copysign(INFINITY, -x);
    if (is_pole(x)) return NAN;
    if (x < 0) return psi(1 - x) - M_PI / tan(M_PI * (x - trunc(x)));
    double skipped = 0, series = 0;
    while (x < FAR) skipped += 1 / x++;
    for (int k = N_BERNOULLI; k > 0; k--) series = (series + bernoulli[k - 1] / (2 * k)) * (1 / (x * x));
    return log(x) - 0.5 / x - series - skipped;
}

OF_ONE(digamma, psi(x))

/* The sum of (q + k)^-x, whose tail is found by Euler and Maclaurin's formula. */
double hurwitz_zeta(double x, double q) {
    if (x == 1) return INFINITY;
    if (!(x > 1) || isnan(q)) return NAN;
    if (is_pole(q)) return INFINITY;
    if (q < 0 && x != floor(x)) return NAN;
    /* The terms below 1 - q - FAR mirror those of another sum, and would take long to add. */
    if (q < -FAR) {
        double nearer = q - trunc(q), sign = fmod(x, 2) == 0 ? 1 : -1;
        return hurwitz_zeta(x, nearer) + sign * (hurwitz_zeta(x, 1 - nearer) - hurwitz_zeta(x, 1 - q));
    }
    double sum = 0, power = pow(q, -x);
    while (q < FAR + x / 2) {
        sum += power;
        power = pow(++q, -x);
        if (q > 1 && power * q <= NEGLIGIBLE * fabs(sum)) return sum;
    }
    if (power == 0) return sum;
    sum += power * (q / (x - 1) + 0.5);
    double factor = power * x / (2 * q);
    for (int k = 1; k <= N_BERNOULLI; k++) {
        sum += bernoulli[k - 1] * factor;
        factor *= (x + 2 * k - 1) * (x + 2 * k) / ((2 * k + 1) * (2 * k + 2) * q * q);
    }
    return sum;
}

static double psi_slope(double x) {
    if (x < 0.5) return pow(M_PI / sin(M_PI * x), 2) - psi_slope(1 - x);
    double skipped = 0, series = 0;
    for (; x < FAR; x++) skipped += 1 / (x * x); /* NOLINT(cert-flp30-c,clang-analyzer-security.FloatLoopCounter) */
    for (int k = N_BERNOULLI; k > 0; k--) series = (series + bernoulli[k - 1]) * (1 / (x * x));
    return skipped + (1 + 0.5 / x + series) / x;
}

OF_ONE(trigamma, psi_slope(x))

double polygamma(double n, double x) {
    if (n <= 1) return n == 0 ? psi(x) : psi_slope(x);
    return (fmod(n, 2) == 0 ? -1 : 1) * tgamma(n + 1) * hurwitz_zeta(n + 1, x);
}

/* The regularized incomplete gamma functions P and Q. The smaller is computed, and the other is the rest of 1. */

static double gamma_density_times_x(double a, double x) {
    return exp(a * log(x) - x - log_gamma(a, 0));
}

/* These two give P and Q over that. */
static double lower_by_series(double a, double x) {
    double term = 1 / a, sum = term;
    for (int k = 1; term > NEGLIGIBLE * sum; k++) sum += term *= x / (a + k);
    return sum;
}

/* Legendre's continued fraction, by the ratios of its successive numerators and denominators. */
static double upper_by_fraction(double a, double x) {
    double base = x + 1 - a, of_numerators = INFINITY, of_denominators = base, value = 1 / base, change = 0;
    for (int k = 1; fabs(change - 1) > 4 * NEGLIGIBLE; k++) {
        double part = k * (a - k);
        of_numerators = base + 2 * k + part / of_numerators;
        of_denominators = base + 2 * k + part / of_denominators;
        value *= change = of_numerators / of_denominators;
    }
    return value;
}

static double incomplete_gamma(double a, double x, bool is_upper) {
    if (!(a >= 0 && x >= 0) || (a == 0 && x == 0) || (isinf(a) && isinf(x))) return NAN;
    if (a == 0 || isinf(x)) return !is_upper;
    if (x == 0 || isinf(a)) return is_upper;
    /* Wilson and Hilferty: the cube root is then as good as normal. */
    if (a > HUGE_SHAPE) return erfc((is_upper ? 1 : -1) * (cbrt(x / a) - 1 + 1 / (9 * a)) * sqrt(4.5 * a)) / 2;
    double smaller = (x < a + 1 ? lower_by_series : upper_by_fraction)(a, x) * gamma_density_times_x(a, x);
    return is_upper == (x < a + 1) ? 1 - smaller : smaller;
}

double lower_gamma(double a, double x) {
    return incomplete_gamma(a, x, false);
}

double upper_gamma(double a, double x) {
    return incomplete_gamma(a, x, true);
}

/* How a draw x moves with the shape a while its quantile stays: the slope of the tail's probability, over the density.
 * The ratio of the tail to the density is smooth and does not underflow, so it is differentiated by differences. */

static double step_for(double a) {
    return 1e-5 * fmin(a, sqrt(a));
}

double gamma_draw_slope(double a, double x) {
    if (!(a > 0 && x > 0 && isfinite(x))) return a > 0 && x == 0 ? 0 : NAN;
    if (a > HUGE_SHAPE) return sqrt(x / a);
    special_function *ratio = x < a + 1 ? lower_by_series : upper_by_fraction;
    double h = step_for(a), above = ratio(a + h, x), below = ratio(a - h, x);
    return (x < a + 1 ? -x : x) * ((above + below) / 2 * (log(x) - psi(a)) + (above - below) / (2 * h));
}

/* The incomplete beta function over x (1 - x) times its density, by its continued fraction. */
static double beta_by_fraction(double a, double b, double x) {
    double of_numerators = INFINITY, of_denominators = 1, value = 1 / a, change = 0;
    for (int k = 1; fabs(change - 1) > 4 * NEGLIGIBLE || k % 2 == 0; k++) {
        double m = floor(k / 2.0), part = (k % 2 ? -(a + m) * (a + b + m) : m * (b - m)) * x / ((a + k - 1) * (a + k));
        of_numerators = 1 + part / of_numerators;
        of_denominators = 1 + part / of_denominators;
        value *= change = of_numerators / of_denominators;
    }
    return value;
}

double beta_draw_slope(double x, double a, double b) {
    if (!(a > 0 && b > 0 && x > 0 && x < 1 && a + b < 1e12)) return a > 0 && b > 0 && (x == 0 || x == 1) ? 0 : NAN;
    bool is_lower = x < (a + 1) / (a + b + 2);
    double h = step_for(a), ratios[2];
    for (int i = 0; i < 2; i++)
        ratios[i] =
            is_lower ? beta_by_fraction(i ? a + h : a - h, b, x) : beta_by_fraction(b, i ? a + h : a - h, 1 - x);
    return (is_lower ? -x : x) *
           ((ratios[1] + ratios[0]) / 2 * (log(x) - psi(a) + psi(a + b)) + (ratios[1] - ratios[0]) / (2 * h));
}

/* The functions of <complex.h>, which neither language has. The inverse ones follow Kahan, "Branch cuts for complex
 * elementary functions" (1987), so the sign of a zero chooses the side of a cut. */

#define QUARTER_TURN ((R)M_PI_2)

static inline bool c_equal(T a, T b) {
    return a.re == b.re && a.im == b.im;
}

static inline bool c_is_zero(T z) {
    return z.re == 0 && z.im == 0;
}

static inline T c_sub(T a, T b) {
    return c_make(a.re - b.re, a.im - b.im);
}

static inline T c_conj(T z) {
    return c_make(z.re, -z.im);
}

static inline T times_i(T z) {
    return c_make(-z.im, z.re);
}

static inline T over_i(T z) {
    return c_make(z.im, -z.re);
}

/* A product in which an exact zero outweighs an infinity or a NaN. */
static inline R product_or_zero(R a, R b) {
    return a == 0 || b == 0 ? copysign((R)0, a) * copysign((R)1, b) : a * b;
}

OUTLINED R c_abs(T z) {
    return hypot(z.re, z.im);
}

/* e^(i angle) */
OUTLINED T turn(R angle) {
    return c_make(cos(angle), sin(angle));
}

OUTLINED T c_exp(T z) {
    T unit = turn(z.im);
    R radius = exp(z.re);
    if (radius == HIGHEST && unit.re != unit.re) return c_make(radius, unit.im);
    return c_make(product_or_zero(radius, unit.re), product_or_zero(radius, unit.im));
}

/* Near the unit circle, the logarithm of the rounded radius would lose its digits. */
OUTLINED T c_log(T z) {
    R large = fmax(fabs(z.re), fabs(z.im)), small = fmin(fabs(z.re), fabs(z.im)), radius = c_abs(z);
    bool is_near_one = radius > (R)0.5 && radius < 2;
    return c_make(is_near_one ? log1p((large - 1) * (large + 1) + small * small) / 2 : log(radius), atan2(z.im, z.re));
}

OUTLINED T c_sqrt(T z) {
    if (isinf(z.im)) return c_make(HIGHEST, z.im);
    if (c_is_zero(z)) return c_make(0, z.im);
    R large = sqrt(fabs(z.re) / 2 + c_abs(z) / 2), small = fabs(z.im) / (2 * large);
    return z.re >= 0 ? c_make(large, copysign(small, z.im)) : c_make(small, copysign(large, z.im));
}

static inline T c_pow(T base, T exponent) {
    return c_exp(times(exponent, c_log(base)));
}

/* (along cos y, across sin y). Where y is not finite, an infinite `along` stays so. */
static inline T stretched_turn(R along, R across, R y) {
    T unit = turn(y);
    bool is_lost = isinf(along) && unit.re != unit.re;
    return c_make(is_lost ? HIGHEST : product_or_zero(along, unit.re), product_or_zero(across, unit.im));
}

OUTLINED T c_sinh(T z) {
    return stretched_turn(sinh(z.re), cosh(z.re), z.im);
}

OUTLINED T c_cosh(T z) {
    return stretched_turn(cosh(z.re), sinh(z.re), z.im);
}

/* (sinh x cosh x + i sin y cos y) / (sinh^2 x + cos^2 y), which is +-1 to the last bit long before it overflows. */
OUTLINED T c_tanh(T z) {
    T unit = turn(z.im);
    if (fabs(z.re) > 22 && (isinf(z.re) || unit.re == unit.re)) {
        return c_make(copysign((R)1, z.re), product_or_zero(4 * exp(-2 * fabs(z.re)), unit.re * unit.im));
    }
    R s = sinh(z.re), divisor = s * s + unit.re * unit.re;
    return c_make(s == 0 ? s : s * sqrt(1 + s * s) / divisor, z.im == 0 ? z.im : unit.im * unit.re / divisor);
}

/* asin z, and in `cosine_angle` the real part of acos z, which pi / 2 - asin z would give with too few digits. */
OUTLINED T inverse_sine(T z, R *cosine_angle) {
    if (isinf(z.re) || isinf(z.im)) {
        *cosine_angle = atan2(fabs(z.im), z.re);
        return c_make(atan2(z.re, fabs(z.im)), copysign(HIGHEST, z.im));
    }
    T below = c_sqrt(c_make(1 - z.re, -z.im)), above = c_sqrt(c_make(1 + z.re, z.im));
    *cosine_angle = z.re == 0 ? QUARTER_TURN : 2 * atan2(below.re, above.re);
    R angle = z.re == 0 ? z.re : atan2(z.re, below.re * above.re - below.im * above.im);
    return c_make(angle, asinh(below.re * above.im - below.im * above.re));
}

static inline T c_asin(T z) {
    R unused;
    return inverse_sine(z, &unused);
}

static inline T c_acos(T z) {
    R angle;
    T sine = inverse_sine(z, &angle);
    return c_make(angle, -sine.im);
}

static inline T c_acosh(T z) {
    T w = c_acos(z);
    return c_make(fabs(w.im), copysign(w.re, z.im));
}

/* Far from 0 it is 1 / z + i pi / 2, and the squares would overflow. */
OUTLINED T c_atanh(T z) {
    R x = fabs(z.re), y = z.im, radius = c_abs(z);
    if (radius > (R)1e9) {
        return c_make(isinf(radius) ? (R)0 : z.re / radius / radius, y != y ? y : copysign(QUARTER_TURN, y));
    }
    R re = x == 0 ? x : log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 4;
    return c_make(copysign(re, z.re), atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2);
}

#define c_sin(z) over_i(c_sinh(times_i(z)))
#define c_cos(z) c_cosh(times_i(z))
#define c_tan(z) over_i(c_tanh(times_i(z)))
#define c_atan(z) over_i(c_atanh(times_i(z)))
#define c_asinh(z) over_i(c_asin(times_i(z)))

/* The helpers of the complex column, for numbers whose parts have the type R. Products and quotients follow
 * PyTorch, which does not recover infinities as C's operators do. */
#include <tgmath.h>

typedef __typeof__((R)0 * I) T;

#define COLUMN(integer, real, complex_) complex_
#define LANES 1

#define c_make(re, im) __builtin_complex((R)(re), (R)(im))
#define c_re creal
#define c_im cimag
#define c_equal(a, b) ((a) == (b))
#define c_is_zero(a) ((a) == 0)
#define c_add(a, b) ((a) + (b))
#define c_sub(a, b) ((a) - (b))
#define c_abs fabs
#define c_acos acos
#define c_acosh acosh
#define c_asin asin
#define c_asinh asinh
#define c_atan atan
#define c_atanh atanh
#define c_conj conj
#define c_cos cos
#define c_cosh cosh
#define c_exp exp
#define c_log log
#define c_pow pow
#define c_sin sin
#define c_sinh sinh
#define c_sqrt sqrt
#define c_tan tan
#define c_tanh tanh

static inline T c_scale(T z, R by) {
    return c_make(c_re(z) * by, c_im(z) * by);
}

static inline T c_mul(T a, T b) {
    return c_make(c_re(a) * c_re(b) - c_im(a) * c_im(b), c_re(a) * c_im(b) + c_im(a) * c_re(b));
}

/* Smith's method: dividing through by b's larger part keeps |b|^2 from overflowing. */
static T c_div(T a, T b) {
    R re = c_re(b), im = c_im(b);
    if (c_is_zero(b)) return c_make(c_re(a) / fabs(re), c_im(a) / fabs(im));
    if (fabs(re) >= fabs(im)) {
        R ratio = im / re;
        return c_scale(c_make(c_re(a) + c_im(a) * ratio, c_im(a) - c_re(a) * ratio), 1 / (re + im * ratio));
    }
    R ratio = re / im;
    return c_scale(c_make(c_re(a) * ratio + c_im(a), c_im(a) * ratio - c_re(a)), 1 / (im + re * ratio));
}

/* The real part is e^x cos y - 1 = expm1(x) cos y - 2 sin^2(y / 2), which does not cancel near 0. */
static T c_expm1(T z) {
    R x = c_re(z), y = c_im(z), half_sine = sin(y / 2);
    return c_make(expm1(x) * cos(y) - 2 * half_sine * half_sine, exp(x) * sin(y));
}

/* log(u) / (u - 1) varies slowly, so scaling it by z undoes the rounding of u = 1 + z. */
static T c_log1p(T z) {
    T u = z + 1;
    if (u == 1) return z;
    if (u - 1 == z || !(c_abs(z) < 1)) return c_log(u);
    return c_mul(c_log(u), c_div(z, u - 1));
}

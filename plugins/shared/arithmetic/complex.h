/* The helpers of the complex column of expressions.def that <complex.h> lacks, in C, OpenCL C and CUDA C at once.
 * Products and quotients follow PyTorch, which does not recover infinities as C's operators do. */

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
    T u = c_make(c_re(z) + 1, c_im(z)), rounded = c_make(c_re(u) - 1, c_im(z));
    if (c_is_zero(rounded)) return z;
    if (c_equal(rounded, z) || !(c_abs(z) < 1)) return c_log(u);
    return c_mul(c_log(u), c_div(z, rounded));
}

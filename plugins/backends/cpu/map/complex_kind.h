/* The helpers of the complex column, for numbers whose parts have the type R. */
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

#include "shared/arithmetic/complex.h"

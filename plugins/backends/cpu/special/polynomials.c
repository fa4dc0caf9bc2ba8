/* Orthogonal polynomials, by their recurrences. A degree is rounded towards 0, and a negative one gives 0. */
#include "functions.h"

#include <math.h>
#include <stdint.h>

/* Defines one from its first degree, and from the next in terms of the degree k, its value `now`, and `before`. */
#define POLYNOMIAL(name, first, next)                                                                                  \
    double name(double x, double n) {                                                                                  \
        if (!(n > -1 && n < 0x1p63)) return 0;                                                                         \
        double before = 1, now = n < 1 ? 1 : (first);                                                                  \
        for (int64_t degree = 1; degree < (int64_t)n && !isnan(now); degree++) {                                       \
            __attribute__((unused)) double k = (double)degree;                                                         \
            double following = (next);                                                                                 \
            before = now;                                                                                              \
            now = following;                                                                                           \
        }                                                                                                              \
        return now;                                                                                                    \
    }

#define CHEBYSHEV(kind, first)                                                                                         \
    POLYNOMIAL(chebyshev_##kind, first, 2 * x * now - before)                                                          \
    double shifted_chebyshev_##kind(double x, double n) {                                                              \
        return chebyshev_##kind(2 * x - 1, n);                                                                         \
    }

CHEBYSHEV(t, x)
CHEBYSHEV(u, 2 * x)
CHEBYSHEV(v, 2 * x - 1)
CHEBYSHEV(w, 2 * x + 1)
POLYNOMIAL(hermite_h, 2 * x, 2 * (x * now - k * before))
POLYNOMIAL(hermite_he, x, x *now - k * before)
POLYNOMIAL(laguerre, 1 - x, ((2 * k + 1 - x) * now - k * before) / (k + 1))
POLYNOMIAL(legendre, x, ((2 * k + 1) * x * now - k * before) / (k + 1))

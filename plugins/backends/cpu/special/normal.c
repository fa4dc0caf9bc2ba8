/* The error function's relatives. */
#include "functions.h"

#include <math.h>

static double erfc_scaled(double x) {
    if (!(x > 12)) return exp(x * x) * erfc(x);
    double term = 1, sum = 1;
    for (int k = 1; fabs(term) > NEGLIGIBLE; k++) sum += term *= (0.5 - k) / (x * x);
    return sum * M_2_SQRTPI / (2 * x);
}

/* The x at which erf is y and erfc is `rest`, for a positive y. Winitzki's guess has three digits, and each of Halley's
 * steps trebles them. */
static double invert_erf(double y, double rest) {
    const double shape = 0.147;
    if (!(rest > 0)) return rest == 0 ? INFINITY : NAN;
    double logarithm = y < 0.5 ? log1p(-y * y) : log(rest * (2 - rest)), middle = 2 / (M_PI * shape) + logarithm / 2;
    double x = y < 1e-3 ? y / M_2_SQRTPI : sqrt(sqrt(middle * middle - logarithm / shape) - middle);
    for (int turn = 0; turn < (rest < 1e-6 ? 4 : 2); turn++) {
        double step = (y < 0.5 ? erf(x) - y : rest - erfc(x)) / (M_2_SQRTPI * exp(-x * x));
        x -= step / (1 + x * step);
    }
    return x;
}

OF_ONE(scaled_erfc, erfc_scaled(x))
OF_ONE(inverse_erf, copysign(invert_erf(fabs(x), 1 - fabs(x)), x))
OF_ONE(normal_quantile, copysign(M_SQRT2 *invert_erf(fabs(2 * x - 1), 2 * (x < 0.5 ? x : 1 - x)), x - 0.5))
OF_ONE(log_normal_cdf, x < -1 ? log(erfc_scaled(-x * M_SQRT1_2) / 2) - x * x / 2 : log1p(-erfc(x * M_SQRT1_2) / 2))

/* Orthogonal polynomials, by their recurrences. A degree is rounded towards 0, and a negative one gives 0. */
#include "each.h"

#include <math.h>

typedef enum polynomial_family {
    CHEBYSHEV_T = 1,
    CHEBYSHEV_U,
    CHEBYSHEV_V,
    CHEBYSHEV_W,
    HERMITE_H,
    HERMITE_HE,
    LAGUERRE,
    LEGENDRE
} polynomial_family;

/* A shifted polynomial is of 2 x - 1. */
enum { SHIFTED = 16, BLOCK = 128 };

/* P[k + 1] = (slope x + offset) P[k] - back P[k - 1], from P[0] = 1. */
typedef struct recurrence {
    double slope, offset, back;
} recurrence;

static recurrence step_of(polynomial_family f, double k) {
    switch (f) {
    case HERMITE_H: return (recurrence){2, 0, 2 * k};
    case HERMITE_HE: return (recurrence){1, 0, k};
    case LAGUERRE: return (recurrence){-1 / (k + 1), (2 * k + 1) / (k + 1), k / (k + 1)};
    case LEGENDRE: return (recurrence){(2 * k + 1) / (k + 1), 0, k / (k + 1)};
    default:
        return k > 0 ? (recurrence){2, 0, 1}
                     : (recurrence){f == CHEBYSHEV_T ? 1 : 2, (f == CHEBYSHEV_W) - (f == CHEBYSHEV_V)};
    }
}

/* A block goes on until each element has reached its degree, or NaN. */
static void run_recurrence(kw_expression choice, void *out, const cpu_arrays *in, int64_t total) {
    for (int64_t first = 0; first < total; first += BLOCK) {
        int64_t n = cpu_min(BLOCK, total - first), goes_on = 1;
        double x[BLOCK], degree[BLOCK], before[BLOCK], now[BLOCK];
        for (int64_t i = 0; i < n; i++) {
            x[i] = choice & SHIFTED ? 2 * CPU_OPERAND(double, in, 0, first + i) - 1
                                    : CPU_OPERAND(double, in, 0, first + i);
            degree[i] = CPU_OPERAND(double, in, 1, first + i);
        }
        for (int64_t i = 0; i < n; i++) {
            now[i] = (degree[i] > -1) & (degree[i] < 0x1p63);
            degree[i] = now[i] != 0 ? degree[i] : 0;
            before[i] = 0;
        }
        for (int64_t k = 0; goes_on; k++) {
            recurrence r = step_of(choice & ~SHIFTED, (double)k);
            goes_on = 0;
            for (int64_t i = 0; i < n; i++) {
                double next = (r.slope * x[i] + r.offset) * now[i] - r.back * before[i];
                before[i] = now[i];
                now[i] = degree[i] >= (double)(k + 1) ? next : now[i];
                goes_on |= (degree[i] >= (double)(k + 2)) & !isnan(next);
            }
        }
        for (int64_t i = 0; i < n; i++) ((double *)out)[first + i] = now[i];
    }
}

static void polynomial(kw_call *c) {
    static const cpu_loops loops = {run_recurrence};
    if (kw_allocate_results(c)) map_result(c, 0, (kw_values){c->args, 2}, &loops, *(const int *)c->data, KW_FLOAT64);
}

static const cpu_kernel kernels[] = {
#define X(...)
#define P(name, family, is_shifted) {"aten::" name, polynomial, &(const int){(family) | (is_shifted)*SHIFTED}},
#include "shared/special_functions.def"
};

CPU_FAMILY(kernels);

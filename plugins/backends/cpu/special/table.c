/* The floats that share their upper 16 bits make a cell, over which a smooth function is a short polynomial to far
 * below a float's precision. Where it is not, as at a zero or a pole, the function itself is called. */
#include "functions.h"

#include <keyway/base.h>
#include <keyway/dtype.h>
#include <math.h>
#include <stdlib.h>

enum { N_TERMS = 7, N_CELLS = 1 << 16, CELL_FLOATS = 1 << 16 };
enum { UNKNOWN, BEING_FITTED, FITTED, UNFIT };

/* One cache line. Only the pages of those in use are ever touched. */
struct special_table {
    double terms[N_TERMS]; /* In a t that goes from -1 to 1 across the cell. The highest power comes first. */
    int64_t state;
};

static inline double value_at(const double *terms, double t) {
    double square = t * t, odd = (terms[1] * square + terms[3]) * square + terms[5];
    return ((terms[0] * square + terms[2]) * square + terms[4]) * square + terms[6] + odd * t;
}

/* Newton's polynomial through Chebyshev's points, which is then tried at both ends and between two of them. */
static int64_t fit(special_function *f, uint32_t cell, double *terms) {
    double first = kw_bits_to_float(cell * CELL_FLOATS),
           half = (kw_bits_to_float(cell * CELL_FLOATS + CELL_FLOATS / 2) - first);
    double nodes[N_TERMS], differences[N_TERMS];
    if (!isnormal((float)first)) return UNFIT;
    for (int i = 0; i < N_TERMS; i++) {
        nodes[i] = cos(M_PI * (i + 0.5) / N_TERMS);
        differences[i] = f(first + half * (1 + nodes[i]), 0);
        terms[i] = 0;
    }
    double middle = differences[N_TERMS / 2];
    for (int order = 1; order < N_TERMS; order++) {
        for (int i = N_TERMS - 1; i >= order; i--)
            differences[i] = (differences[i] - differences[i - 1]) / (nodes[i] - nodes[i - order]);
    }
    for (int i = N_TERMS - 1; i >= 0; i--) {
        for (int k = 0; k < N_TERMS; k++)
            terms[k] = (k + 1 < N_TERMS ? terms[k + 1] : differences[i]) - nodes[i] * terms[k];
    }
    static const double trials[] = {-1, 0.22, 1};
    for (int i = 0; i < KW_COUNT(trials); i++) {
        double want = f(first + half * (1 + trials[i]), 0);
        bool is_near = fabs(value_at(terms, trials[i]) - want) < 0x1p-29 * fmin(fabs(want), fabs(middle));
        if (!is_near || (want < 0) != (middle < 0)) return UNFIT;
    }
    return FITTED;
}

/* A thread that finds another at work on the cell fits its own, which comes out the same. */
static __attribute__((noinline)) float by_new_cell(special_function *f, special_table *cell, float x, double t) {
    int64_t unknown = UNKNOWN;
    bool is_first = cell && __atomic_compare_exchange_n(&cell->state, &unknown, BEING_FITTED, false, __ATOMIC_RELAXED,
                                                        __ATOMIC_RELAXED);
    double own[N_TERMS], *terms = is_first ? cell->terms : own;
    int64_t state = fit(f, kw_float_to_bits(x) / CELL_FLOATS, terms);
    if (is_first) __atomic_store_n(&cell->state, state, __ATOMIC_RELEASE);
    return (float)(state == FITTED ? value_at(terms, t) : f(x, 0));
}

static special_table *cells_of(special_table **table) {
    special_table *cells = __atomic_load_n(table, __ATOMIC_ACQUIRE),
                  *made = cells ? NULL : calloc(N_CELLS, sizeof *made);
    if (!made) return cells;
    if (__atomic_compare_exchange_n(table, &cells, made, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) return made;
    free(made);
    return cells;
}

void special_by_table(special_function *f, special_table **table, float *out, const float *x, int64_t n) {
    special_table *cells = cells_of(table);
    for (int64_t i = 0; i < n; i++) {
        uint32_t bits = kw_float_to_bits(x[i]);
        special_table *cell = cells ? &cells[bits / CELL_FLOATS] : NULL;
        int64_t state = cell ? __atomic_load_n(&cell->state, __ATOMIC_ACQUIRE) : UNKNOWN;
        double t = (int32_t)(bits % CELL_FLOATS) * (2.0 / CELL_FLOATS) - 1;
        out[i] = __builtin_expect(state == FITTED, 1) ? (float)value_at(cell->terms, t)
                 : state == UNFIT                     ? (float)f(x[i], 0)
                                                      : by_new_cell(f, cell, x[i], t);
    }
}

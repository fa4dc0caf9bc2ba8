/* Turns expressions.def into the table LOOPS. The including file gives the type T, the helpers of its kind, and
 * COLUMN, which picks that kind's expression.
 *
 * A loop only ever works on whole groups of LANES elements, and the last few are padded. So there is no scalar
 * remainder, and an element's result cannot depend on its position or on how threads split the work. */
#include "map.h"

#ifndef LANES
#define LANES ((int64_t)(64 / sizeof(T)))
#endif
#define FOR_LANES(j) _Pragma("omp simd") for (int64_t j = 0; j < LANES; j++) /* NOLINT(bugprone-macro-parentheses) */

/* An operand, and how far it moves from group to group: LANES, or 0. */
typedef struct stream {
    const T *at;
    int64_t step;
} stream;

#define NONE
#define KW_EXPRESSION(NAME, operators, dtypes, inputs, parameters, ...) ROW(NAME, COLUMN(__VA_ARGS__))

#define ROW(NAME, ...) DEFINE_LOOP(NAME, __VA_ARGS__)
#define DEFINE_LOOP(NAME, ...)                                                                                         \
    __VA_OPT__(static void loop_##NAME(T *out, const stream *in, int64_t groups) {                                     \
        const T *as = in[0].at, *bs = in[1].at, *cs = in[2].at, *ds = in[3].at;                                        \
        int64_t a_step = in[0].step, b_step = in[1].step, c_step = in[2].step, d_step = in[3].step;                    \
        for (; groups > 0; groups--, out += LANES, as += a_step, bs += b_step, cs += c_step, ds += d_step) {           \
            FOR_LANES(j) {                                                                                             \
                __attribute__((unused)) T a = as[j], b = bs[j], c = cs[j], d = ds[j];                                  \
                out[j] = (T)(__VA_ARGS__);                                                                             \
            }                                                                                                          \
        }                                                                                                              \
    })
#include <keyway/expressions.def>
#undef ROW

#define ROW(NAME, ...) ENTRY([KW_EXPR_##NAME] = loop_##NAME, __VA_ARGS__)
#define ENTRY(entry, ...) __VA_OPT__(entry, )
static void (*const loops[CPU_N_EXPRESSIONS])(T *out, const stream *in, int64_t groups) = {
#include <keyway/expressions.def>
};
#undef ROW

static void run(kw_expression expression, void *out, const cpu_arrays *operands, int64_t n) {
    _Alignas(64) T padded[KW_MAX_OPERANDS][LANES], last[LANES];
    stream in[KW_MAX_OPERANDS];
    for (int k = 0; k < KW_MAX_OPERANDS; k++) {
        in[k] = (stream){padded[k], 0};
        if (k >= operands->n) continue;
        const T *at = operands->at[k];
        if (n == 1 || (operands->constant >> k & 1)) {
            T element = *at;
            FOR_LANES(j) padded[k][j] = element;
        } else {
            in[k] = (stream){at, LANES};
        }
    }
    int64_t rest = n % LANES, whole = n - rest;
    if (whole > 0) loops[expression](out, in, whole / LANES);
    if (rest == 0) return;

    for (int k = 0; k < operands->n; k++) {
        if (in[k].step == 0) continue;
        const T *tail = in[k].at + whole;
        FOR_LANES(j) padded[k][j] = j < rest ? tail[j] : (T)1;
        in[k].at = padded[k];
    }
    loops[expression](last, in, 1);
    T *tail = (T *)out + whole;
    if (rest == 1) {
        *tail = last[0];
    } else {
        FOR_LANES(j) if (j < rest) tail[j] = last[j];
    }
}

#define ROW(NAME, ...) ENTRY([KW_EXPR_##NAME] = true, __VA_ARGS__)
const cpu_loops LOOPS = {run,
                         {
#include <keyway/expressions.def>
                         }};

/* Turns expressions.def into the table LOOPS. The including file gives the type T, the helpers of its kind, and
 * COLUMN, which picks that kind's expression. It may also give:
 *     VALUE(expression, value)   a faster way to some expressions' value
 *     RUN_APART(...)             takes what `run` does, and says whether it has done the work
 *     NARROW(x)                  a T as it is stored
 *     WIDEN(x)                   the reverse
 * If arrays hold something narrower than T, it gives ELEMENT, and:
 *     COMPUTE_GROUP(NAME)        fills one group at `out` from the streams as, bs, cs and ds, by way of value_NAME
 *     SPLIT(expression, x, rest) a constant as an element, and what is left of it
 *
 * A loop only ever works on whole groups of LANES elements: the last overlaps the one before, or is padded. So there
 * is no scalar remainder, and an element's result cannot depend on its position or on how threads split the work. */
#include "map.h"

#ifndef VALUE
#define VALUE(expression, value) (value)
#endif
#ifndef NARROW
#define NARROW(x) (x)
#endif
#ifndef WIDEN
#define WIDEN(x) (x)
#endif
#ifndef ELEMENT
#define ELEMENT T
#define SPLIT(expression, x, rest) (x)
#define COMPUTE_GROUP(NAME)                                                                                            \
    FOR_LANES(j) out[j] = NARROW(value_##NAME(WIDEN(as.at[j]), WIDEN(bs.at[j]), WIDEN(cs.at[j]), WIDEN(ds.at[j])))
#endif
#ifndef LANES
#define LANES ((int)(64 / sizeof(element)))
#endif
#define FOR_LANES(j) _Pragma("omp simd") for (int j = 0; j < LANES; j++) /* NOLINT(bugprone-macro-parentheses) */

typedef ELEMENT element;

typedef struct stream {
    const element *at;
    int32_t step;  /* From group to group: LANES, or 0 for a constant. */
    uint32_t rest; /* What a constant has beyond an element's precision. */
} stream;

#define NONE
#define KW_EXPRESSION(NAME, operators, dtypes, inputs, parameters, ...) ROW(NAME, COLUMN(__VA_ARGS__))
#define OPERAND(x) __attribute__((unused)) T x

#define ROW(NAME, ...) DEFINE_LOOP(NAME, __VA_ARGS__)
#define DEFINE_LOOP(NAME, ...) __VA_OPT__(DEFINE_VALUE(NAME, __VA_ARGS__) DEFINE_GROUPS(NAME))
#define DEFINE_VALUE(NAME, ...)                                                                                        \
    __attribute__((always_inline)) static inline T value_##NAME(OPERAND(a), OPERAND(b), OPERAND(c), OPERAND(d)) {      \
        return VALUE(KW_EXPR_##NAME, (T)(__VA_ARGS__));                                                                \
    }
#define DEFINE_GROUPS(NAME)                                                                                            \
    static void loop_##NAME(element *out, const stream *in, int64_t groups) {                                          \
        stream as = in[0], bs = in[1], cs = in[2], ds = in[3];                                                         \
        for (; groups > 0; groups--, out += LANES) {                                                                   \
            COMPUTE_GROUP(NAME);                                                                                       \
            as.at += as.step, bs.at += bs.step, cs.at += cs.step, ds.at += ds.step;                                    \
        }                                                                                                              \
    }
#include <keyway/expressions.def>
#undef ROW

#define ROW(NAME, ...) ENTRY([KW_EXPR_##NAME] = loop_##NAME, __VA_ARGS__)
#define ENTRY(entry, ...) __VA_OPT__(entry, )
static void (*const loops[CPU_N_EXPRESSIONS])(element *out, const stream *in, int64_t groups) = {
#include <keyway/expressions.def>
};
#undef ROW

static inline void fill(element *group, element with) {
    FOR_LANES(j) group[j] = with;
}

/* For under LANES elements. */
static void run_padded(kw_expression expression, element *out, stream *in, int n) {
    _Alignas(64) element padded[KW_MAX_OPERANDS][LANES], last[LANES];
    for (int k = 0; k < KW_MAX_OPERANDS; k++) {
        if (in[k].step == 0) continue;
        const element *few = in[k].at;
        element padding = few[0];
        FOR_LANES(j) padded[k][j] = j < n ? few[j] : padding;
        in[k].at = padded[k];
    }
    loops[expression](last, in, 1);
    FOR_LANES(j) if (j < n) out[j] = last[j];
}

/* The last group overlaps the one before, unless that has been written over an operand. */
static void run_rest(kw_expression expression, element *out, stream *in, int64_t n) {
    bool overlaps = n >= LANES;
    for (int k = 0; k < KW_MAX_OPERANDS; k++) overlaps &= in[k].at != out;
    int64_t start = overlaps ? n - LANES : n - n % LANES;
    for (int k = 0; k < KW_MAX_OPERANDS; k++) in[k].at += in[k].step ? start : 0;
    if (overlaps) {
        loops[expression](out + start, in, 1);
    } else {
        run_padded(expression, out + start, in, (int)(n - start));
    }
}

static void run(kw_expression expression, void *out, const cpu_arrays *operands, int64_t n) {
#ifdef RUN_APART
    if (RUN_APART(expression, out, operands, n)) return;
#endif
    _Alignas(64) element constants[KW_MAX_OPERANDS][LANES], only[LANES];
    stream in[KW_MAX_OPERANDS] = {{constants[0]}, {constants[1]}, {constants[2]}, {constants[3]}};
    for (int k = 0; k < cpu_min(operands->n, KW_MAX_OPERANDS); k++) {
        if (operands->constant >> k & 1) {
            fill(constants[k], SPLIT(expression, *(const T *)operands->at[k], &in[k].rest));
        } else if (n == 1) {
            fill(constants[k], *(const element *)operands->at[k]);
        } else {
            in[k] = (stream){operands->at[k], LANES};
        }
    }
    if (n == 1) {
        loops[expression](only, in, 1);
        *(element *)out = only[0];
        return;
    }
    if (n >= LANES) loops[expression](out, in, n / LANES);
    if (n % LANES != 0) run_rest(expression, out, in, n);
}

#define ROW(NAME, ...) ENTRY([KW_EXPR_##NAME] = true, __VA_ARGS__)
const cpu_loops LOOPS = {run,
                         {
#include <keyway/expressions.def>
                         }};

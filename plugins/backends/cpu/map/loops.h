/* Turns expressions.def into the table LOOPS. The including file gives the type T, the helpers of its kind, and
 * COLUMN, which picks that kind's expression. If arrays hold something narrower than T, it gives ELEMENT too, and:
 *     NARROW(x)                 a T as an element
 *     LEADING(x), TRAILING(x)   a T split with no loss into an element and the rest
 *     WIDEN(leading, trailing)  the two joined again
 *
 * A loop only ever works on whole groups of LANES elements, and the last few are padded. So there is no scalar
 * remainder, and an element's result cannot depend on its position or on how threads split the work. */
#include "map.h"

#ifndef ELEMENT
#define ELEMENT T
#define LEADING(x) (x)
#define TRAILING(x) 0
#define WIDEN(leading, trailing) (leading)
#endif
#ifndef NARROW
#define NARROW(x) (x)
#endif
#ifndef LANES
#define LANES ((int)(64 / sizeof(element)))
#endif
#define FOR_LANES(j) _Pragma("omp simd") for (int j = 0; j < LANES; j++) /* NOLINT(bugprone-macro-parentheses) */

typedef ELEMENT element;

typedef struct stream {
    const element *at;
    int32_t step;      /* From group to group: LANES, or 0 for a constant. */
    uint32_t trailing; /* What a constant has beyond an element's precision. */
} stream;

#define NONE
#define KW_EXPRESSION(NAME, operators, dtypes, inputs, parameters, ...) ROW(NAME, COLUMN(__VA_ARGS__))
#define OPERAND(x) __attribute__((unused)) T x = WIDEN(x##s.at[j], x##s.trailing)

#define ROW(NAME, ...) DEFINE_LOOP(NAME, __VA_ARGS__)
#define DEFINE_LOOP(NAME, ...)                                                                                         \
    __VA_OPT__(static void loop_##NAME(element *out, const stream *in, int64_t groups) {                               \
        stream as = in[0], bs = in[1], cs = in[2], ds = in[3];                                                         \
        for (; groups > 0; groups--, out += LANES) {                                                                   \
            FOR_LANES(j) {                                                                                             \
                OPERAND(a);                                                                                            \
                OPERAND(b);                                                                                            \
                OPERAND(c);                                                                                            \
                OPERAND(d);                                                                                            \
                out[j] = NARROW((T)(__VA_ARGS__));                                                                     \
            }                                                                                                          \
            as.at += as.step, bs.at += bs.step, cs.at += cs.step, ds.at += ds.step;                                    \
        }                                                                                                              \
    })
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

static void run(kw_expression expression, void *out, const cpu_arrays *operands, int64_t n) {
    _Alignas(64) element padded[KW_MAX_OPERANDS][LANES], last[LANES];
    stream in[KW_MAX_OPERANDS] = {{padded[0]}, {padded[1]}, {padded[2]}, {padded[3]}};
    for (int k = 0; k < operands->n; k++) {
        if (operands->constant >> k & 1) {
            T constant = *(const T *)operands->at[k];
            fill(padded[k], LEADING(constant));
            in[k].trailing = TRAILING(constant);
        } else if (n == 1) {
            fill(padded[k], *(const element *)operands->at[k]);
        } else {
            in[k] = (stream){operands->at[k], LANES};
        }
    }
    int rest = (int)(n % LANES);
    int64_t whole = n - rest;
    if (whole > 0) loops[expression](out, in, whole / LANES);
    if (rest == 0) return;

    for (int k = 0; k < operands->n; k++) {
        if (in[k].step == 0) continue;
        const element *tail = in[k].at + whole;
        element padding = tail[0];
        FOR_LANES(j) padded[k][j] = j < rest ? tail[j] : padding;
        in[k].at = padded[k];
    }
    loops[expression](last, in, 1);
    element *tail = (element *)out + whole;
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

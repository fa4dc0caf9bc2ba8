/* The pointwise operators that are computed an element at a time, on the tiles of prim::map. */
#include "functions.h"
#include "map/map.h"

#include <math.h>

OF_ONE(mantissa_of, frexp(x, &(int){0}))
OF_ONE(exponent_of, isfinite(x) && x != 0 ? ilogb(x) + 1 : 0)

/* The loops read the function from here, as a map has room only for an expression. A copy would skip the loops. */
static special_function *const functions[] = {
    [KW_EXPR_COPY] = NULL,
    mantissa_of,
    exponent_of,
#define X(name, function) function,
#include "shared/special_functions.def"
#undef X
};

enum { MANTISSA = KW_EXPR_COPY + 1, EXPONENT, FIRST_LISTED };

#define OPERAND(type, k, i) ((const type *)in->at[k])[in->constant >> (k)&1 ? 0 : (i)]

static void run_function(kw_expression position, void *out, const cpu_arrays *in, int64_t n) {
    for (int64_t i = 0; i < n; i++)
        ((double *)out)[i] = functions[position](OPERAND(double, 0, i), in->n > 1 ? OPERAND(double, 1, i) : 0);
}

static uint64_t magnitude(int64_t x) {
    return x < 0 ? -(uint64_t)x : (uint64_t)x;
}

static void run_gcd(kw_expression unused, void *out, const cpu_arrays *in, int64_t n) {
    (void)unused;
    for (int64_t i = 0; i < n; i++) {
        uint64_t a = magnitude(OPERAND(int64_t, 0, i)), b = magnitude(OPERAND(int64_t, 1, i));
        for (uint64_t rest; b != 0; a = b, b = rest) rest = a % b;
        ((int64_t *)out)[i] = (int64_t)a;
    }
}

static void map_result(kw_call *c, int result, const cpu_loops *loops, int64_t position, kw_dtype wide) {
    enum { GRAIN = 512 };
    cpu_map map = {kw_result(c, result), {c->args, c->n_args}, (kw_expression)position, wide, wide, wide, loops, GRAIN};
    if (map.out->numel > 0) cpu_map_tiles(&map);
}

static const cpu_loops function_loops = {run_function}, gcd_loops = {run_gcd};

static void special(kw_call *c) {
    int64_t position = FIRST_LISTED;
    while (functions[position] != *(special_function *const *)c->data) position++;
    if (kw_allocate_results(c)) map_result(c, 0, &function_loops, position, KW_FLOAT64);
}

static void split_floats(kw_call *c) {
    if (!kw_allocate_results(c)) return;
    map_result(c, 0, &function_loops, MANTISSA, KW_FLOAT64);
    map_result(c, 1, &function_loops, EXPONENT, KW_FLOAT64);
}

static void gcd(kw_call *c) {
    if (kw_allocate_results(c)) map_result(c, 0, &gcd_loops, FIRST_LISTED, KW_INT64);
}

static const cpu_kernel kernels[] = {
#define X(name, function) {"aten::" name, special, &(special_function *const){function}},
#include "shared/special_functions.def"
#undef X
    {"aten::frexp.Tensor", split_floats}, {"aten::gcd", gcd}};

CPU_FAMILY(kernels);

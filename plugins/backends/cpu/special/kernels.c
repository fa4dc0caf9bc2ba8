/* The pointwise operators that are computed an element at a time. */
#include "each.h"
#include "functions.h"

#define P(...)

static special_function *const functions[] = {
    NULL,
    trigamma,
#define X(name, function) function,
#include "shared/special_functions.def"
#undef X
};

static void run_exactly(kw_expression position, void *out, const cpu_arrays *in, int64_t n) {
    for (int64_t i = 0; i < n; i++)
        ((double *)out)[i] =
            functions[position](CPU_OPERAND(double, in, 0, i), in->n > 1 ? CPU_OPERAND(double, in, 1, i) : 0);
}

static void run_by_table(kw_expression position, void *out, const cpu_arrays *in, int64_t n) {
    static special_table *tables[KW_COUNT(functions)];
    special_by_table(functions[position], &tables[position], out, in->at[0], in->constant ? 1 : n);
    for (int64_t i = 1; in->constant && i < n; i++) ((float *)out)[i] = *(float *)out;
}

static void special(kw_call *c) {
    static const cpu_loops exact = {run_exactly}, tabulated = {run_by_table};
    special_function *f = *(special_function *const *)c->data;
    kw_values operands = {c->args, c->n_args};
    if (!kw_allocate_results(c)) return;
    if (f == polygamma && kw_arg_int(c, 0) <= 1) {
        f = kw_arg_int(c, 0) == 0 ? digamma : trigamma;
        operands = (kw_values){c->args + 1, 1};
    }
    int64_t position = 1;
    while (functions[position] != f) position++;
    bool has_table = operands.n == 1 && kw_result(c, 0)->dtype != KW_FLOAT64;
    map_result(c, 0, operands, has_table ? &tabulated : &exact, position, has_table ? KW_FLOAT32 : KW_FLOAT64);
}

/* (x, alpha, total) */
static void run_dirichlet_slopes(kw_expression unused, void *out, const cpu_arrays *in, int64_t n) {
    (void)unused;
    for (int64_t i = 0; i < n; i++) {
        double alpha = CPU_OPERAND(double, in, 1, i);
        ((double *)out)[i] =
            beta_draw_slope(CPU_OPERAND(double, in, 0, i), alpha, CPU_OPERAND(double, in, 2, i) - alpha);
    }
}

static void dirichlet_slopes(kw_call *c) {
    static const cpu_loops loops = {run_dirichlet_slopes};
    if (kw_allocate_results(c)) map_result(c, 0, (kw_values){c->args, 3}, &loops, 1, KW_FLOAT64);
}

static const cpu_kernel kernels[] = {
    {"aten::_dirichlet_grad", dirichlet_slopes},
#define X(name, function) {"aten::" name, special, &(special_function *const){function}},
#include "shared/special_functions.def"
};

CPU_FAMILY(kernels);

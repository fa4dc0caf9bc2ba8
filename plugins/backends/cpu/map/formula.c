#include "formula.h"

#include "convert.h"

enum { PIECE = 1024 };

static void choose_rooms(cpu_formula *f) {
    int last_reader[KW_MAX_FUSED_STEPS];
    for (int i = 0; i < f->n_steps; i++) {
        for (int k = 0; k < f->steps[i].n_sources; k++) {
            int step = f->steps[i].sources[k] - CPU_FIRST_STEP;
            if (step >= 0 && step < KW_MAX_FUSED_STEPS) last_reader[step] = i;
        }
    }
    for (int i = 0; i < f->n_steps; i++) {
        f->steps[i].room = (int8_t)i;
        for (int k = 0; k < f->steps[i].n_sources; k++) {
            int step = f->steps[i].sources[k] - CPU_FIRST_STEP;
            if (step >= 0 && step < KW_MAX_FUSED_STEPS && last_reader[step] == i)
                f->steps[i].room = f->steps[step].room;
        }
    }
}

void cpu_formula_init(cpu_formula *made, const kw_formula *given, int64_t first) {
    made->loops = cpu_loops_for(KW_FLOAT32);
    made->n_steps = (int32_t)(given->n_steps - first);
    made->read = 0;
    int n_numbers = 0;
    for (int i = 0; i < made->n_steps; i++) {
        const kw_step *step = &given->steps[first + i];
        cpu_step *to = &made->steps[i];
        *to = (cpu_step){(kw_expression)step->expression, (kw_dtype)step->dtype};
        for (; to->n_sources < KW_MAX_OPERANDS && step->sources[to->n_sources] >= 0; to->n_sources++) {
            int64_t source = step->sources[to->n_sources], number = source - given->n_tensors;
            int64_t earlier = number - given->numbers.n - first;
            if (earlier >= 0) {
                source = CPU_FIRST_STEP + earlier;
            } else if (number >= given->numbers.n) {
                source = 0;
            } else if (number >= 0) {
                made->numbers[n_numbers] = (float)given->numbers.at[number];
                source = CPU_FIRST_NUMBER + n_numbers++;
            }
            if (source < CPU_FIRST_STEP) made->read |= 1U << source;
            to->sources[to->n_sources] = (int16_t)source;
        }
    }
    choose_rooms(made);
}

/* A comparison gives 0 or 1 as it is. */
static bool needs_rounding(const cpu_step *step) {
    bool is_truth = step->expression >= KW_EXPR_EQ && step->expression <= KW_EXPR_LOGICAL_XOR;
    return step->dtype != KW_FLOAT32 && !(is_truth && step->expression != KW_EXPR_NAN_TO_NUM);
}

static void round_to(kw_dtype dtype, float *values, int64_t n) {
    uint16_t narrow[PIECE];
    cpu_convert(narrow, dtype, values, KW_FLOAT32, n);
    cpu_convert(values, KW_FLOAT32, narrow, dtype, n);
}

/* Whoever stores the last step's result rounds it. */
void cpu_run_formula(const cpu_formula *f, float *out, const cpu_arrays *tensors, int64_t n) {
    _Alignas(CPU_ALIGNMENT) float rooms[KW_MAX_FUSED_STEPS][PIECE + CPU_CACHE_LINE];
    for (int64_t at = 0; at < n; at += PIECE) {
        int64_t length = cpu_min(PIECE, n - at);
        for (const cpu_step *step = f->steps, *last = step + f->n_steps - 1; step <= last; step++) {
            cpu_arrays in = {.n = step->n_sources};
            for (int k = 0; k < in.n; k++) {
                int source = step->sources[k];
                bool is_tensor = source < CPU_FIRST_STEP, is_number = source >= CPU_FIRST_NUMBER;
                bool is_constant = is_tensor ? tensors->constant >> source & 1 : is_number;
                in.constant |= (uint32_t)is_constant << k;
                in.at[k] = is_tensor   ? (const float *)tensors->at[source] + (is_constant ? 0 : at)
                           : is_number ? &f->numbers[source - CPU_FIRST_NUMBER]
                                       : rooms[f->steps[source - CPU_FIRST_STEP].room];
            }
            f->loops->run(step->expression, step == last ? out + at : rooms[step->room], &in, length);
            if (step != last && needs_rounding(step)) round_to(step->dtype, rooms[step->room], length);
        }
    }
}

cpu_map cpu_formula_map(const cpu_formula *formula, const kw_tensor *out, kw_values operands) {
    return (cpu_map){(kw_tensor *)out,      operands,           .compute = KW_FLOAT32, .wide = KW_FLOAT32,
                     .element = KW_FLOAT32, .formula = formula, .grain = CPU_GRAIN / 4};
}

void cpu_apply_formula(const kw_call *c, int at, const kw_tensor *product, const kw_tensor *out) {
    kw_formula given = kw_formula_at(c->args + at, product != NULL);
    if (!kw_ok(&c->scope) || out->numel == 0) return;
    kw_value operands[KW_MAX_FUSED_TENSORS] = {kw_tensor_value(product)};
    for (uint32_t k = 0; k < c->args[at].n; k++)
        operands[k + (product != NULL)] = kw_tensor_value(c->args[at].tensors[k]);
    cpu_formula formula;
    cpu_formula_init(&formula, &given, 0);
    cpu_map map = cpu_formula_map(&formula, out, (kw_values){operands, given.n_tensors});
    cpu_map_tiles(&map);
}

static void fused_map(kw_call *c) {
    if (kw_allocate_results(c)) cpu_apply_formula(c, 0, NULL, kw_result(c, 0));
}

CPU_KERNELS({"fused::map", fused_map});

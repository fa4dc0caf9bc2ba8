/* fused::map, and the formulas that other fused operators end with. */
#include "map.h"
#include "aten.h"
#include "formula_rule.h"
#include "pointwise/pointwise.h"

#include <keyway/ops.h>

static bool is_valid(const kw_step *step, int64_t n_values) {
    if (step->expression < 0 || step->expression >= n_pointwise_rows) return false;
    const pointwise_row *row = &pointwise_rows[step->expression];
    bool is_rounded = step->dtype == KW_FLOAT16 || step->dtype == KW_BFLOAT16 || step->dtype == KW_BOOL;
    bool holds = row->kinds >> KW_KIND_FLOAT & 1 && (is_rounded || step->dtype == KW_FLOAT32);
    for (int k = 0; k < KW_MAX_OPERANDS; k++) {
        int64_t source = step->sources[k];
        holds &= k < row->n_operands ? source >= 0 && source < n_values : source == -1;
    }
    return holds;
}

bool aten_check_formula(kw_call *c, int at, aten_outcome *outcome) {
    kw_scope *s = kw_call_scope(c);
    bool has_product = outcome->dtype != KW_NO_DTYPE;
    kw_formula f = kw_formula_at(c->args + at, has_product);
    (void)KW_CHECK(s, f.n_tensors > 0 && f.n_tensors <= KW_MAX_FUSED_TENSORS,
                   "a formula takes 1 to %d tensors, not %" PRId64, KW_MAX_FUSED_TENSORS, f.n_tensors);
    (void)KW_CHECK(s,
                   f.n_steps * sizeof(kw_step) == c->args[at + 2].n * sizeof(int64_t) &&
                       f.n_steps <= KW_MAX_FUSED_STEPS && (f.n_steps > 0 || (has_product && f.n_tensors == 1)),
                   "steps must be 1 to %d steps of six numbers each", KW_MAX_FUSED_STEPS);
    for (int64_t i = 0; i < f.n_steps && kw_ok(s); i++) {
        (void)KW_CHECK(s, is_valid(&f.steps[i], f.n_tensors + f.numbers.n + i), "step %" PRId64 " is not valid", i);
        outcome->dtype = (kw_dtype)f.steps[i].dtype;
    }
    kw_tensors operands = kw_arg_tensors(c, at);
    for (int64_t k = 0; k < operands.n && kw_ok(s); k++) {
        const kw_tensor *t = operands.at[k];
        (void)KW_CHECK(s, kw_dtype_kind(t->dtype) <= KW_KIND_FLOAT, "a formula cannot take %s", kw_tensor_text(s, t));
        outcome->sizes = kw_broadcast_sizes(s, outcome->sizes, kw_sizes(t), outcome->room);
    }
    return kw_ok(s);
}

kw_tensor *aten_apply_formula(kw_call *c, int at, kw_tensor *product) {
    kw_tensors operands = kw_arg_tensors(c, at);
    if (c->args[at + 2].n == 0) return product;
    kw_tensor *all[KW_MAX_FUSED_TENSORS] = {product};
    for (int64_t k = 0; k < operands.n; k++) all[k + 1] = operands.at[k];
    return kw_fused_map(kw_call_scope(c), (kw_tensors){all, operands.n + 1}, kw_arg_floats(c, at + 1),
                        kw_arg_ints(c, at + 2));
}

static void map(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    aten_outcome outcome = {KW_NO_DTYPE};
    if (!aten_check_formula(c, 0, &outcome)) return;
    kw_formula f = kw_formula_at(c->args, 0);
    kw_value *values = kw_alloc(s, f.n_tensors + f.numbers.n + f.n_steps, sizeof *values), *next = values;
    if (!values) return;
    for (int64_t k = 0; k < f.n_tensors; k++) *next++ = kw_tensor_value(c->args[0].tensors[k]);
    for (int64_t k = 0; k < f.numbers.n; k++) *next++ = kw_float(f.numbers.at[k]);
    int64_t strides[KW_MAX_DIMS];
    kw_strides_like(outcome.sizes, (kw_values){values, f.n_tensors}, strides);
    kw_device device = kw_call_device(c);
    if (c->shape_only) return kw_return(c, kw_tensor_new(s, device, outcome.dtype, outcome.sizes, strides));
    for (const kw_step *step = f.steps; step < f.steps + f.n_steps; step++) {
        kw_value operands[KW_MAX_OPERANDS];
        int n = pointwise_rows[step->expression].n_operands;
        for (int k = 0; k < n; k++) operands[k] = values[step->sources[k]];
        *next = kw_tensor_value(kw_tensor_new(s, device, (kw_dtype)step->dtype, outcome.sizes, strides));
        aten_map(s, next++->tensor, (kw_expression)step->expression, KW_FLOAT32, (kw_values){operands, n});
    }
    kw_return(c, next[-1].tensor);
}

ATEN_RULES(ROW("fused::map", .shape = map, .lowering = map));

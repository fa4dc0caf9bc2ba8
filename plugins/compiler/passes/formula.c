/* No table says what an elementwise operator computes. Its rule is run on Meta, and the calls of prim::map that it
 * makes are the steps. */
#include "formula.h"

#include "examples.h"

#include <keyway/private/rehearsal.h>
#include <keyway/private/values.h>
#include <keyway/shapes.h>

int64_t add_tensor(formula *f, kw_value tensor) {
    for (int64_t k = 0; k < f->n_tensors; k++) {
        if (f->tensors[k].i == tensor.i) return TENSOR_SOURCE + k;
    }
    if (f->n_tensors == KW_MAX_FUSED_TENSORS) return -1;
    f->tensors[f->n_tensors] = tensor;
    return TENSOR_SOURCE + f->n_tensors++;
}

int64_t add_number(formula *f, double number) {
    if (f->n_numbers == KW_COUNT(f->numbers)) return -1;
    f->numbers[f->n_numbers] = number;
    return NUMBER_SOURCE + f->n_numbers++;
}

int64_t add_step(formula *f, kw_step step) {
    if (f->n_steps == KW_MAX_FUSED_STEPS) return -1;
    f->steps[f->n_steps] = step;
    return STEP_SOURCE + f->n_steps++;
}

int64_t add_formula(formula *f, const formula *part, const int64_t *sources) {
    int64_t first = f->n_steps, last = sources[0];
    for (int64_t i = 0; i < part->n_steps && last >= 0; i++) {
        kw_step step = part->steps[i];
        for (int64_t *source = step.sources; source < step.sources + KW_MAX_OPERANDS && *source >= 0; source++) {
            *source = *source >= STEP_SOURCE     ? *source + first
                      : *source >= NUMBER_SOURCE ? add_number(f, part->numbers[*source - NUMBER_SOURCE])
                                                 : sources[*source];
            if (*source < 0) return -1;
        }
        last = add_step(f, step);
    }
    return last;
}

void write_formula(kw_scope *s, const formula *f, int n_products, kw_value args[3]) {
    kw_step *steps = kw_alloc(s, f->n_steps, sizeof *steps);
    for (int64_t i = 0; steps && i < f->n_steps; i++) {
        steps[i] = f->steps[i];
        for (int64_t *source = steps[i].sources; source < steps[i].sources + KW_MAX_OPERANDS; source++) {
            if (*source >= STEP_SOURCE) *source += f->n_tensors + f->n_numbers - STEP_SOURCE;
            if (*source >= NUMBER_SOURCE) *source += f->n_tensors - NUMBER_SOURCE;
        }
    }
    args[0] = kw_list_value((kw_values){f->tensors + n_products, f->n_tensors - n_products});
    args[1] = kw_floats_value((kw_floats){f->numbers, f->n_numbers});
    args[2] = kw_ints_value(
        (kw_ints){(const int64_t *)steps, steps ? f->n_steps * (int64_t)(sizeof *steps / sizeof(int64_t)) : 0});
}

kw_step step_for(int64_t expression, kw_dtype compute, kw_dtype result) {
    if (compute == KW_BOOL && (expression == KW_EXPR_MUL || expression == KW_EXPR_BITWISE_AND))
        expression = KW_EXPR_LOGICAL_AND;
    if (compute == KW_BOOL && expression == KW_EXPR_BITWISE_OR) expression = KW_EXPR_LOGICAL_OR;
    bool is_logic = compute == KW_BOOL && expression >= KW_EXPR_LOGICAL_NOT && expression <= KW_EXPR_LOGICAL_XOR;
    bool fits =
        (is_logic || kw_compute_dtype(compute) == KW_FLOAT32) && (result == KW_BOOL || is_float32_or_half(result));
    return (kw_step){fits ? expression : -1, result, {-1, -1, -1, -1}};
}

int64_t source_for_number(kw_scope *s, formula *f, kw_value number, kw_dtype compute) {
    double element[2];
    if (number.tag == KW_TAG_TENSOR) number = kw_load_element(s, number.tensor->dtype, kw_data(number.tensor));
    if (number.tag == KW_TAG_COMPLEX) return -1;
    kw_store_element(compute, element, number);
    return add_number(f, kw_as_float(kw_load_element(s, compute, element)));
}

bool can_be_operand(const kw_tensor *t, kw_dtype compute) {
    return kw_dtype_kind(t->dtype) <= KW_KIND_FLOAT &&
           (compute == KW_FLOAT32 || t->dtype == compute || t->dtype == KW_BOOL);
}

/* Listening to a rule */

typedef struct listener {
    meta_watcher head;
    const rewriter *r;
    const draft_node *node;
    formula *f;
    const kw_tensor *results[KW_MAX_FUSED_STEPS]; /* Of the steps. They are kept, so no other takes an address. */
    kw_scope *keeper;
    bool is_paused;
} listener;

static int64_t source_for(kw_scope *s, listener *l, kw_value operand, kw_dtype compute) {
    const kw_tensor *t = kw_tensor_at(operand, 0);
    if (!t || t->flags & KW_IS_WRAPPED_NUMBER) return source_for_number(s, l->f, operand, compute);
    if (!can_be_operand(t, compute)) return -1;
    for (int64_t i = l->f->n_steps - 1; i >= 0; i--) {
        if (l->results[i] == t) return STEP_SOURCE + i;
    }
    for (int64_t i = 0; i < l->node->n_args; i++) {
        const kw_tensor *constant = held_tensor(l->r->d, l->node->args[i]);
        if (example_of(l->r->d, l->node->args[i]) != t) continue;
        if (!constant || constant->dim > 0 || !(constant->flags & KW_IS_HOST))
            return add_tensor(l->f, l->node->args[i]);
        return source_for_number(s, l->f, kw_tensor_value(constant), compute);
    }
    return -1;
}

static void hear_step(kw_scope *s, listener *l, const kw_tensor *out, int64_t expression, kw_dtype compute,
                      kw_values operands) {
    kw_step step = step_for(expression, compute, out->dtype);
    bool fits = step.expression >= 0;
    for (int64_t k = 0; fits && k < operands.n; k++)
        fits = (step.sources[k] = source_for(s, l, operands.at[k], compute)) >= 0;
    if (!KW_CHECK(s, fits && add_step(l->f, step) >= 0, "it is no step of a formula")) return;
    l->results[l->f->n_steps - 1] = kw_hold(l->keeper, kw_tensor_value(out)).tensor;
}

/* The rule of a copy leaves out its work on Meta. */
static void hear_call(kw_call *c, kw_kernel kernel, meta_watcher *self) {
    listener *l = (listener *)self;
    kw_scope *s = kw_call_scope(c);
    const char *name = kw_op_name(c->op);
    if (l->is_paused) return kernel(c);
    if (!KW_CHECK(s, can_fuse(s, l->r->on, "fused::map", name), "another plugin serves it")) return;
    if (strcmp(name, "prim::map") == 0)
        return hear_step(s, l, kw_arg_tensor(c, 0), kw_arg_int(c, 1), kw_arg_dtype(c, 2), kw_arg_list(c, 3));
    if (strcmp(name, "aten::_to_copy") == 0) {
        l->is_paused = true;
        kernel(c);
        l->is_paused = false;
        if (KW_CHECK(s, kw_arg_tensor(c, 0)->dtype != KW_FLOAT64, "float32 would round it twice")) {
            hear_step(s, l, kw_result(c, 0), KW_EXPR_COPY, KW_FLOAT32, KW_VALUES(c->args[0]));
        }
        return;
    }
    bool is_elementwise = kw_op_has_tag(c->op, "pointwise") ||
                          has_word("aten::scalar_tensor aten::fill_.Scalar", name) ||
                          (kw_op_has_tag(c->op, "copy") && kw_op_has_tag(c->op, "implicit"));
    if (KW_CHECK(s, is_elementwise, "it is not elementwise")) (kw_op_has_tag(c->op, "implicit") ? kernel : kw_lower)(c);
}

/* A formula cannot stand for a node that takes a number which varies between runs. It must also read each of the
 * tensors, because each may affect the sizes of the result. */
static bool covers_arguments(const rewriter *r, const draft_node *node, const formula *f) {
    for (int64_t i = 0; i < node->n_args; i++) {
        const kw_tensor *t = tensor_of(r, node->args[i]);
        bool is_covered = node->args[i].tag != KW_TAG_REF || (t && t->dim == 0);
        for (int64_t k = 0; k < f->n_tensors; k++) is_covered |= f->tensors[k].i == node->args[i].i;
        if (!is_covered) return false;
    }
    return f->n_tensors > 0;
}

static bool listen(rewriter *r, const draft_node *node, formula *f) {
    static const kw_type type = {"Listener"};
    kw_scope work = kw_scope_within(r->s), rehearsal = kw_scope_within(&work);
    listener *l = kw_object_new(&rehearsal, &type, sizeof *l);
    if (l) *l = (listener){{l->head.object, hear_call}, r, node, f, .keeper = &work};
    kw_thread_set_slot(&rehearsal, compiler_keys.watcher, l);
    kw_values results = l ? rehearse_on_examples(&rehearsal, r->d, r->on, node) : (kw_values){0};
    bool is_formula = results.n == 1 && f->n_steps > 0 && l->results[f->n_steps - 1] == results.at[0].tensor &&
                      covers_arguments(r, node, f);
    if (kw_error_kind(&rehearsal) != KW_OUT_OF_MEMORY) kw_error_clear(&rehearsal);
    kw_scope_close(&rehearsal);
    kw_scope_close(&work);
    return is_formula;
}

const formula *formula_of(rewriter *r, const draft_node *node) {
    bool may_be = node && node->op && node->n_results == 1 && is_pure(node->effects) &&
                  (kw_op_has_tag(node->op, "pointwise") || kw_op_has_tag(node->op, "copy"));
    if (!may_be) return NULL;
    formula *f = kw_alloc(r->s, 1, sizeof *f);
    return f && listen(r, node, f) ? f : NULL;
}

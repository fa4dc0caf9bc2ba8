/* Finds an operator's derivative, and plans what to do for its calls. */
#include "plan.h"

#include "graph/effects.h"

#include "formulas/formula.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const kw_derivative *built_in_derivative(const kw_op *op) {
    static const formula_row *const families[] = {unary_formulas,    binary_formulas,    view_formulas,
                                                  movement_formulas, reduction_formulas, indexing_formulas,
                                                  nn_formulas,       special_formulas,   linalg_formulas};
    for (int64_t i = 0; i < KW_COUNT(families) && !kw_op_has_tag(op, "implicit"); i++) {
        for (const formula_row *row = families[i]; row->names; row++) {
            if (is_listed(op, row->names)) return &row->derivative;
        }
    }
    return NULL;
}

/* Names that the operator lacks are passed over, so that one row can serve several overloads. */
static void add_reading(plan *p, const char *word) {
    char condition[64] = "";
    const char *colon = strchr(word, ':');
    if (colon) sscanf(word + (word[0] == '!'), "%63[^:]", condition);
    const char *name = colon ? colon + 1 : word;
    reading r = {kw_op_arg_index(p->functional, condition), kw_op_arg_index(p->functional, name)};
    if (r.position < 0 && strncmp(name, "result", strlen("result")) == 0) {
        r = (reading){r.condition, (int8_t)strtol(name + strlen("result"), NULL, 10), .is_result = true};
    }
    p->keeps_strides |= strcmp(name, "strides") == 0;
    if (r.position < 0 || (colon && r.condition < 0 && word[0] != '!')) return;
    if (p->n_reads < MAX_READS) {
        p->reads[p->n_reads++] = r;
    } else {
        p->saves_every_input = true;
    }
}

static void read_derivative(plan *p) {
    p->saves_every_input = !p->derivative && p->has_decomposition;
    const char *words = p->derivative && p->derivative->reads ? p->derivative->reads : "";
    char word[128];
    for (int length; sscanf(words, "%127s%n", word, &length) == 1; words += length) add_reading(p, word);
}

static bool may_hold_tensors(const kw_param *param) {
    return param->tag == KW_TAG_TENSOR || (param->tag == KW_TAG_NONE && !param->is_scalar);
}

static bool is_one_tensor(const kw_param *param) {
    return param->tag == KW_TAG_TENSOR && param->list_depth == 0;
}

static void read_schema(plan *p) {
    for (int i = 0; i < p->schema->n_args; i++) {
        const kw_param *param = &p->schema->args[i];
        if (!may_hold_tensors(param)) continue;
        *(is_one_tensor(param) ? &p->single_args : &p->other_args) |= 1ULL << i;
        if (param->written) p->written_args |= 1ULL << i;
    }
    for (int i = 0; i < p->schema->n_results; i++) {
        if (is_one_tensor(&p->schema->results[i])) p->single_results |= 1ULL << i;
    }
}

static method choose_method(const plan *p) {
    const kw_schema *schema = p->schema;
    bool gives_tensors = schema->writes;
    for (int i = 0; i < schema->n_results; i++) gives_tensors |= may_hold_tensors(&schema->results[i]);
    if (!gives_tensors || !(p->single_args | p->other_args) || kw_op_has_tag(p->op, "factory") ||
        kw_op_has_tag(p->op, "primitive") || (!schema->writes && kw_op_has_tag(p->functional, "no_gradient"))) {
        return PASSES;
    }
    if (schema->writes && schema->args[schema->n_args - 1].written && schema->args[schema->n_args - 1].keyword_only) {
        return REFUSES;
    }
    bool cannot_run_again = p->is_implicit || p->functional_schema->writes || schema->is_view ||
                            (schema->writes && schema->n_results == 0) || kw_op_has_tag(p->op, "random");
    const kw_rules *rules = kw_op_rules(p->op);
    return cannot_run_again && !has_own_formula(p) && rules && rules->decomposition ? DECOMPOSES : RECORDS;
}

static void complete_plan(plan *p) {
    p->kind = (node_kind){kw_op_name(p->op), differentiate_call};
    p->schema = kw_op_schema(p->op);
    p->functional = p->basis.counterpart ?: p->op;
    p->derivative = p->basis.registered ?: built_in_derivative(p->functional);
    p->has_decomposition = p->basis.rules && p->basis.rules->decomposition;
    p->functional_schema = kw_op_schema(p->functional);
    p->is_implicit = kw_op_has_tag(p->op, "implicit");
    p->is_inplace_view = kw_op_has_tag(p->op, "inplace_view");
    p->is_detach = is_listed(p->op, ATEN_OPS("detach_"));
    read_schema(p);
    p->has_hidden_writes = !p->is_implicit && effects_of(p->op, NULL).written & ~p->written_args;
    read_derivative(p);
    bool has_one = p->derivative && p->derivative->first_result_only;
    p->n_differentiable = has_one ? 1 : kw_op_has_tag(p->op, "two_gradients") ? 2 : INT64_MAX;
    p->method = choose_method(p);
    p->is_fusible = !p->basis.registered && (p->n_reads > 0 || !has_own_formula(p)) &&
                    strstr(kw_op_name(p->op), "aten::") == kw_op_name(p->op);
    /* A composite's parts must be seen, as it is they that write and take views. A lowering hides its own. */
    p->guard = p->is_implicit ? 0 : own_keys();
    bool is_simple =
        p->basis.rules && p->basis.rules->lowering && !p->schema->writes && !p->has_hidden_writes && !p->other_args;
    p->python = kw_keyset_of(layer.python);
    p->detours = is_simple ? foreign_keys() : UINT64_MAX;
    p->is_tracked_view = p->schema->is_view && p->method != PASSES && !p->is_implicit && p->single_args & 1 &&
                         p->schema->n_results == 1 && p->schema->args[0].alias;
}

/* What a plan depends on may be registered at any time, so it is looked up anew. */
static plan_basis find_basis(const kw_op *op) {
    const kw_derivative *own = kw_op_property(op, "derivative");
    const kw_op *counterpart = own ? NULL : kw_op_property(op, "functional");
    return (plan_basis){kw_op_schema(op), counterpart, counterpart ? kw_op_property(counterpart, "derivative") : own,
                        kw_op_rules(counterpart ?: op)};
}

const plan *plan_for(const kw_op *op) {
    enum { N_BUCKETS = 509 };
    static const plan *buckets[N_BUCKETS];
    const plan **bucket = &buckets[(uintptr_t)op % N_BUCKETS];
    const plan *first = __atomic_load_n(bucket, __ATOMIC_ACQUIRE);
    plan_basis basis = find_basis(op);
    for (const plan *p = first; p; p = p->next) {
        if (memcmp(&p->basis, &basis, sizeof basis) == 0) return p;
    }
    plan *made = malloc(sizeof *made);
    if (!made) return NULL;
    *made = (plan){.op = op, .basis = basis, .next = first};
    complete_plan(made);
    while (!__atomic_compare_exchange_n(bucket, &made->next, made, true, __ATOMIC_RELEASE, __ATOMIC_ACQUIRE)) {
    }
    return made;
}

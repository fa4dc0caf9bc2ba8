/* Tracing assumes that no input has a size of 0 or 1, and that no tensor in the graph has a size of 1. Some guards only
 * repeat that, such as position + length >= 2, and the graph runs without them. They look like a model's own branches,
 * but for one thing: what they compare is a size in the graph, or a product of sizes.
 *
 * The guards and the sizes are spelled differently, so they are compared by their values on a few trial inputs, and
 * again on the real ones when a guard is waived. */
#include "array.h"
#include "signature.h"

enum { N_TRIALS = 8, MOST_FACTORS = 16 };

typedef struct trial_values {
    wide_int at[N_TRIALS];
} trial_values;

typedef struct known_size {
    factor factor;
    trial_values values;
} known_size;

typedef struct finder {
    signature_reader *file;
    const expression **symbols; /* Each in terms of the measures; or NULL. */
    int64_t *trials[N_TRIALS];  /* The measures. */
    hash_map *seen;             /* The texts of the sizes. */
    ARRAY(known_size) sizes;
} finder;

static const expression *new_expression(kw_scope *s, finder *f, expression e) {
    expression *made = arena_alloc(s, &f->file->signature->memory, 1, sizeof *made);
    if (made) *made = e;
    return made;
}

static const expression *with_constant(kw_scope *s, finder *f, size_operator op, const expression *x,
                                       int64_t constant) {
    const expression *right = new_expression(s, f, (expression){LITERAL, .literal = int_number(constant)});
    return new_expression(s, f, (expression){OPERATION, op, .operands = {(expression *)x, (expression *)right}});
}

static void solve_for_symbols(kw_scope *s, finder *f) {
    const signature *g = f->file->signature;
    f->symbols = kw_alloc(s, g->n_symbols, sizeof(expression *));
    for (int64_t i = 0; i < g->n_inputs && kw_ok(s); i++) {
        for (int64_t d = 0; d < count_sizes(&g->inputs[i]); d++) {
            const size_rule *rule = &g->rules[i].sizes[d];
            if (rule->symbol < 0 || f->symbols[rule->symbol]) continue;
            const expression *size =
                new_expression(s, f, (expression){VARIABLE, .variable = g->rules[i].first_measure + d});
            f->symbols[rule->symbol] =
                with_constant(s, f, SYM_FLOORDIV, with_constant(s, f, SYM_SUB, size, rule->offset), rule->scale);
        }
    }
}

/* Puts the measures in place of the symbols. False if one has none. */
static bool substitute(const finder *f, expression *e) {
    if (!e) return true;
    if (e->kind != VARIABLE)
        return substitute(f, e->operands[0]) && substitute(f, e->operands[1]) && substitute(f, e->operands[2]);
    const expression *solved = f->symbols[e->variable];
    if (solved) *e = *solved;
    return solved != NULL;
}

/* Each symbol is some way above its value in the sample. */
static void make_trials(kw_scope *s, finder *f) {
    enum { SPREAD = 97 };
    const signature *g = f->file->signature;
    int64_t *symbols = kw_alloc(s, g->n_symbols, sizeof *symbols);
    for (int64_t t = 0; t < N_TRIALS && kw_ok(s); t++) {
        for (int64_t k = 0; k < g->n_symbols; k++) {
            int64_t sample = f->symbols[k] ? (int64_t)evaluate(f->symbols[k], g->sample).i : 0;
            symbols[k] = sample * (1 + t % 3) + (int64_t)(hash_bytes((int64_t[]){t, k}, 2 * sizeof t) >> 32) % SPREAD;
        }
        int64_t *measures = f->trials[t] = kw_alloc(s, g->n_measures, sizeof *measures);
        if (measures) memcpy(measures, g->sample, g->n_measures * sizeof *measures);
        for (int64_t i = 0; i < g->n_inputs && measures; i++) {
            for (int64_t d = 0; d < count_sizes(&g->inputs[i]); d++) {
                number size =
                    g->rules[i].sizes[d].value ? evaluate(g->rules[i].sizes[d].value, symbols) : no_number("");
                if (size.kind == NUMBER_INT) measures[g->rules[i].first_measure + d] = (int64_t)size.i;
            }
        }
    }
}

/* False unless they are positive ints, and not all the same. */
static bool try_out(const finder *f, const expression *e, trial_values *values) {
    bool varies = false;
    for (int t = 0; t < N_TRIALS; t++) {
        number x = evaluate(e, f->trials[t]);
        if (x.kind != NUMBER_INT || x.i <= 0) return false;
        values->at[t] = x.i;
        varies |= x.i != values->at[0];
    }
    return varies;
}

static void add_sizes(kw_scope *s, finder *f, json_t *tensor, bool is_input) {
    size_t d;
    json_t *size;
    json_array_foreach(json_object_get(tensor, "sizes"), d, size) {
        json_t *text = json_object_get(json_object_get(size, "as_expr"), "expr_str");
        bool *is_seen = json_is_string(text)
                            ? map_add(s, f->seen, json_string_value(text), json_string_length(text), sizeof *is_seen)
                            : NULL;
        if (!is_seen || *is_seen) continue;
        *is_seen = true;
        expression *e = (expression *)read_size(s, f->file, size, false);
        known_size known = {{e, is_input}};
        if (e && substitute(f, e) && try_out(f, e, &known.values)) APPEND(s, f->sizes, known);
    }
}

static void add_graph_sizes(kw_scope *s, finder *f, json_t *graph) {
    const char *name;
    json_t *tensor, *node, *input;
    size_t i, j;
    json_object_foreach(json_object_get(graph, "tensor_values"), name, tensor) add_sizes(s, f, tensor, false);
    json_array_foreach(json_object_get(graph, "nodes"), i, node) {
        json_array_foreach(json_object_get(node, "inputs"), j, input) {
            json_t *subgraph = json_object_get(json_object_get(input, "arg"), "as_graph");
            if (subgraph) add_graph_sizes(s, f, json_object_get(subgraph, "graph"));
        }
    }
}

static bool divides(const trial_values *divisor, const trial_values *values) {
    for (int t = 0; t < N_TRIALS; t++) {
        if (values->at[t] % divisor->at[t] != 0) return false;
    }
    return true;
}

static bool are_ones(const trial_values *values) {
    for (int t = 0; t < N_TRIALS; t++) {
        if (values->at[t] != 1) return false;
    }
    return true;
}

/* Divides by the largest size that goes, again and again. Returns how many factors that takes, or 0 if something is
 * left. */
static int64_t factorize(const finder *f, trial_values rest, bool only_inputs, factor *factors) {
    for (int64_t n = 0; n < MOST_FACTORS; n++) {
        if (are_ones(&rest)) return n;
        const known_size *best = NULL;
        for (const known_size *size = f->sizes.at; size < f->sizes.at + f->sizes.n; size++) {
            if ((only_inputs && !size->factor.is_of_input) || !divides(&size->values, &rest)) continue;
            if (!best || size->values.at[0] > best->values.at[0]) best = size;
        }
        if (!best) break;
        factors[n] = best->factor;
        for (int t = 0; t < N_TRIALS; t++) rest.at[t] /= best->values.at[t];
    }
    return 0;
}

static bool compares(const expression *comparison, int side, int64_t product) {
    number x = int_number(product), constant = comparison->operands[1 - side]->literal;
    return is_truthy(side == 0 ? calculate(comparison->op, x, constant) : calculate(comparison->op, constant, x));
}

/* `side` is the operand that may be a product. The other must be a constant that tells 2 and more from 1 or from 0. */
static void try_assumption(kw_scope *s, finder *f, expression *comparison, int side) {
    const expression *constant = comparison->operands[1 - side];
    if (constant->kind != LITERAL || constant->literal.kind != NUMBER_INT || constant->literal.i > 2) return;
    bool result = compares(comparison, side, 2);
    trial_values values;
    factor factors[MOST_FACTORS];
    if (compares(comparison, side, 3) != result || !try_out(f, comparison->operands[side], &values)) return;
    int64_t n = factorize(f, values, true, factors) ?: factorize(f, values, false, factors);
    assumption *found =
        n > 0 ? arena_alloc(s, &f->file->signature->memory, 1, sizeof *found + n * sizeof *factors) : NULL;
    if (!found) return;
    *found = (assumption){comparison->operands[side], result, n};
    memcpy(found->factors, factors, n * sizeof *factors);
    comparison->assumption = found;
}

static void mark_comparisons(kw_scope *s, finder *f, expression *e) {
    if (!e) return;
    if (e->kind == OPERATION && e->op >= SYM_EQ && e->op <= SYM_GE) {
        for (int side = 0; side < 2; side++) try_assumption(s, f, e, side);
    } else if (e->kind == CHOICE || (e->kind == OPERATION && e->op == SYM_NOT)) {
        for (int i = 0; i < KW_COUNT(e->operands); i++) mark_comparisons(s, f, e->operands[i]);
    }
}

void find_assumptions(kw_scope *s, signature_reader *reader, guard *guards, int64_t n_guards) {
    const signature *g = reader->signature;
    finder f = {reader, .seen = scoped_map(s)};
    solve_for_symbols(s, &f);
    make_trials(s, &f);
    for (int64_t i = 0; i < g->n_inputs && kw_ok(s); i++) {
        add_sizes(s, &f, json_object_get(json_object_get(reader->graph, "tensor_values"), g->inputs[i].name), true);
    }
    if (kw_ok(s)) add_graph_sizes(s, &f, reader->graph);
    for (int64_t i = 0; i < n_guards && kw_ok(s); i++) mark_comparisons(s, &f, (expression *)guards[i].condition);
    free(f.sizes.at);
}

/* Matches a caller's tensors to a model's inputs, checks them, and lays them out as the graph expects. */
#include "listing.h"
#include "signature.h"

#include <keyway/keyway.h>

static int64_t find_input(const signature *g, const char *name) {
    for (int64_t i = 0; i < g->n_inputs; i++) {
        if (strcmp(g->inputs[i].name, name) == 0) return i;
    }
    return -1;
}

static void place_by_name(kw_scope *s, const signature *g, kw_named_tensor given, kw_tensor **placed) {
    int64_t i = find_input(g, given.name);
    if (!KW_CHECK(s, i >= 0, "there is no input called \"%s\"", given.name)) return;
    if (KW_CHECK(s, !placed[i], "the input \"%s\" is given twice", given.name)) placed[i] = given.tensor;
}

static bool could_be(const signature *g, int64_t input, const kw_tensor *t) {
    bool fits = t->dtype == g->inputs[input].dtype && t->dim == g->inputs[input].sizes.n;
    for (int32_t d = 0; fits && d < t->dim; d++) {
        const size_rule *rule = &g->rules[input].sizes[d];
        fits = rule->value && rule->value->kind == LITERAL ? t->sizes[d] == rule->value->literal.i
                                                           : t->sizes[d] >= rule->min && t->sizes[d] <= rule->max;
    }
    return fits;
}

/* Whether the tensor at `from` could be another keyword's, whose own could be another's, and so on until `start` has
 * one. */
static int64_t other_place(const signature *g, kw_tensor **placed, bool *is_free, int64_t start, int64_t from) {
    for (int64_t to = 0; to < g->n_inputs; to++) {
        if (!is_free[to] || g->rules[to].keyword == g->rules[from].keyword || !could_be(g, to, placed[from])) continue;
        if (to == start) return to;
        is_free[to] = false;
        if (other_place(g, placed, is_free, start, to) >= 0) return to;
    }
    return -1;
}

/* An export lists keywords as its caller wrote them, and does not keep the order of forward's parameters. */
static void check_order(kw_scope *s, const signature *g, kw_tensor **placed, const bool *is_unnamed_keyword) {
    bool *is_free = kw_alloc(s, g->n_inputs, sizeof *is_free);
    for (int64_t i = 0; i < g->n_inputs && kw_ok(s); i++) {
        if (!is_unnamed_keyword[i]) continue;
        memcpy(is_free, is_unnamed_keyword, g->n_inputs * sizeof *is_free);
        int64_t other = other_place(g, placed, is_free, i, i);
        KW_CHECK(s, other < 0,
                 "\"%s\" and \"%s\" were exported as keywords, so their order is in doubt; give them by name",
                 g->inputs[i].name, g->inputs[other].name);
    }
}

static void place_all(kw_scope *s, const signature *g, kw_dict given, kw_tensor **placed) {
    for (int64_t i = 0; i < given.n; i++) {
        if (given.at[i].name) place_by_name(s, g, given.at[i], placed);
    }
    bool *is_unnamed_keyword = kw_alloc(s, g->n_inputs, sizeof *is_unnamed_keyword);
    for (int64_t i = 0, next = 0; i < given.n && kw_ok(s); i++) {
        if (given.at[i].name) continue;
        while (next < g->n_inputs && placed[next]) next++;
        if (!KW_CHECK(s, next < g->n_inputs, "%" PRId64 " inputs are too many", given.n)) return;
        is_unnamed_keyword[next] = g->rules[next].keyword != 0;
        placed[next++] = given.at[i].tensor;
    }
    for (int64_t i = 0; i < g->n_inputs; i++) KW_CHECK(s, placed[i], "the input \"%s\" is missing", g->inputs[i].name);
    check_order(s, g, placed, is_unnamed_keyword);
}

/* The values of the symbols, and the input that gave each its own, or NULL. */
typedef struct bindings {
    int64_t *values;
    const char **inputs;
} bindings;

static bool are_bound(const expression *e, const bindings *b) {
    if (!e) return true;
    if (e->kind == VARIABLE) return b->inputs[e->variable] != NULL;
    return are_bound(e->operands[0], b) && are_bound(e->operands[1], b) && are_bound(e->operands[2], b);
}

static void bind_symbol(const size_rule *rule, int64_t size, const char *input, bindings *b) {
    if (rule->symbol < 0 || b->inputs[rule->symbol] || (size - rule->offset) % rule->scale != 0) return;
    b->values[rule->symbol] = (size - rule->offset) / rule->scale;
    b->inputs[rule->symbol] = input;
}

/* What is wrong with a size, or NULL. */
static const char *size_fault(kw_scope *s, const size_rule *rule, int64_t size, const bindings *b) {
    if (size < rule->min) return kw_format(s, "must be at least %" PRId64, rule->min);
    if (size > rule->max) return kw_format(s, "must be at most %" PRId64, rule->max);
    if (rule->symbol >= 0 && !b->inputs[rule->symbol]) return kw_format(s, "must have the form %s", rule->text);
    number wanted = rule->value && are_bound(rule->value, b) ? evaluate(rule->value, b->values) : no_number("");
    if (wanted.kind != NUMBER_INT || wanted.i == size) return NULL;
    if (rule->symbol < 0) return kw_format(s, "must be %" PRId64, (int64_t)wanted.i);
    return kw_format(s, "must be %s, which is %" PRId64 " in \"%s\"", rule->text, (int64_t)wanted.i,
                     b->inputs[rule->symbol]);
}

static void measure_sizes(kw_scope *s, const signature *g, int64_t i, kw_tensor *t, int64_t *measures, bindings *b) {
    const kw_input *input = &g->inputs[i];
    if (!KW_CHECK(s, t->dtype == input->dtype && t->dim == input->sizes.n, "the input \"%s\" is %s, not %s",
                  input->name, kw_tensor_text(s, t), input->text)) {
        return;
    }
    for (int64_t d = 0; d < count_sizes(input); d++) {
        measures[d] = input->is_integer ? kw_item(s, t).i : t->sizes[d];
        bind_symbol(&g->rules[i].sizes[d], measures[d], input->name, b);
    }
}

static void check_sizes(kw_scope *s, const signature *g, int64_t i, kw_tensor *t, const int64_t *measures,
                        const bindings *b) {
    const kw_input *input = &g->inputs[i];
    for (int64_t d = 0; d < count_sizes(input); d++) {
        const char *fault = size_fault(s, &g->rules[i].sizes[d], measures[d], b);
        if (input->is_integer)
            KW_CHECK(s, !fault, "the input \"%s\" is %" PRId64 ", but %s", input->name, measures[d], fault);
        KW_CHECK(s, !fault, "the input \"%s\" is %s, but its dimension %" PRId64 " %s", input->name,
                 kw_tensor_text(s, t), d, fault);
    }
}

/* Whether a guard is to see the caller's own strides, which must then have the form that the sample's had. */
static bool keeps_strides(kw_scope *s, const signature *g, int64_t i, const kw_tensor *t, bindings *b) {
    const size_rule *rules = g->rules[i].strides;
    for (int32_t d = 0; rules && d < t->dim; d++) bind_symbol(&rules[d], t->strides[d], g->inputs[i].name, b);
    for (int32_t d = 0; rules && d < t->dim; d++) {
        if (!rules[d].value || !are_bound(rules[d].value, b) || size_fault(s, &rules[d], t->strides[d], b))
            return false;
    }
    return rules != NULL;
}

/* The graph's views were chosen for the sample's strides, so an input's dimensions must lie in the same order. */
static kw_tensor *in_sample_order(kw_scope *s, kw_tensor *t, const int64_t *order) {
    if (!order) return kw_is_contiguous(t) ? t : kw_contiguous(s, t);
    int64_t inverse[KW_MAX_DIMS];
    for (int32_t d = 0; d < t->dim; d++) inverse[order[d]] = d;
    kw_tensor *permuted = kw_permute(s, t, (kw_ints){order, t->dim});
    if (kw_is_contiguous(permuted)) return t;
    return kw_permute(s, kw_contiguous(s, permuted), (kw_ints){inverse, t->dim});
}

static kw_value lay_out(kw_scope *s, const signature *g, int64_t i, kw_tensor *t, kw_device device, int64_t *measures,
                        bindings *b) {
    if (g->inputs[i].is_integer) return kw_int(measures[0]);
    if (!kw_same_device(t->device, device)) t = kw_to_device(s, t, device, t->dtype);
    if (kw_ok(s) && !keeps_strides(s, g, i, t, b)) t = in_sample_order(s, t, g->rules[i].dim_order);
    if (!kw_ok(s)) return kw_none();
    memcpy(measures + t->dim, t->strides, t->dim * sizeof *measures);
    measures[2 * (int64_t)t->dim] = t->offset;
    return kw_tensor_value(t);
}

/* Ends the scope's error with all that the model takes, so that one message is enough to put a call right. */
static void add_expected_inputs(kw_scope *s, const signature *g) {
    kw_scope fault = kw_scope_open();
    kw_error_move(&fault, s);
    const char **lines = kw_alloc(s, g->n_inputs, sizeof *lines);
    int64_t n = lines ? g->n_inputs : 0;
    for (int64_t i = 0; i < n; i++) lines[i] = kw_format(s, "%s: %s", g->inputs[i].name, g->inputs[i].text);
    const char *expected = n > 0 ? listing(s, (kw_names){lines, n}) : " nothing";
    kw_fail(s, kw_error_kind(&fault), "%s. The model takes%s", kw_error_message(&fault), expected);
    kw_scope_close(&fault);
}

void arrange_inputs(kw_scope *s, const model_signature *head, kw_device device, kw_dict given, kw_tensor **placed,
                    kw_value *values) {
    const signature *g = (const signature *)head;
    int64_t *all = kw_alloc(s, g->n_measures + g->n_symbols, sizeof *all);
    bindings b = {all + g->n_measures, kw_alloc(s, g->n_symbols, sizeof(char *))};
    if (!kw_ok(s)) return;
    place_all(s, g, given, placed);
    for (int64_t i = 0; i < g->n_inputs && kw_ok(s); i++)
        measure_sizes(s, g, i, placed[i], all + g->rules[i].first_measure, &b);
    for (int64_t i = 0; i < g->n_inputs && kw_ok(s); i++)
        check_sizes(s, g, i, placed[i], all + g->rules[i].first_measure, &b);
    for (int64_t i = 0; i < g->n_inputs && kw_ok(s); i++)
        values[i] = lay_out(s, g, i, placed[i], device, all + g->rules[i].first_measure, &b);
    check_guards(s, g, all);
    if (kw_error_kind(s) == KW_INVALID) add_expected_inputs(s, g);
}

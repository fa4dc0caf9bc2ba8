/* Matches a caller's tensors to a model's inputs and checks them, which the graph itself does not. */
#include "listing.h"
#include "model.h"

#include <keyway/keyway.h>

/* Where a symbol got its value. */
typedef struct binding {
    const char *input; /* NULL until it has one. */
    int64_t value;
} binding;

int64_t find_input(const kw_model *m, const char *name) {
    for (int64_t i = 0; i < m->n_inputs; i++) {
        if (strcmp(m->inputs[i].name, name) == 0) return i;
    }
    return -1;
}

static void place_by_name(kw_scope *s, const kw_model *m, kw_named_tensor given, kw_tensor **placed) {
    int64_t i = find_input(m, given.name);
    if (!KW_CHECK(s, i >= 0, "there is no input called \"%s\"", given.name)) return;
    if (KW_CHECK(s, !placed[i], "the input \"%s\" is given twice", given.name)) placed[i] = given.tensor;
}

static void place_all(kw_scope *s, const kw_model *m, kw_dict given, kw_tensor **placed) {
    for (int64_t i = 0; i < given.n; i++) {
        if (given.at[i].name) place_by_name(s, m, given.at[i], placed);
    }
    int64_t next = 0;
    for (int64_t i = 0; i < given.n; i++) {
        if (given.at[i].name) continue;
        while (next < m->n_inputs && placed[next]) next++;
        if (!KW_CHECK(s, next < m->n_inputs, "%" PRId64 " inputs are too many", given.n)) return;
        placed[next++] = given.at[i].tensor;
    }
    for (int64_t i = 0; i < m->n_inputs; i++) KW_CHECK(s, placed[i], "the input \"%s\" is missing", m->inputs[i].name);
}

/* What is wrong with a size, or NULL. */
static const char *size_fault(kw_scope *s, const size_rule *rule, int64_t size, const char *input, binding *symbols) {
    if (rule->symbol == SIZE_FIXED) return size == rule->offset ? NULL : kw_format(s, "must be %s", rule->text);
    if (size < rule->min) return kw_format(s, "must be at least %" PRId64, rule->min);
    if (size > rule->max) return kw_format(s, "must be at most %" PRId64, rule->max);
    if (rule->symbol == SIZE_ANY) return NULL;

    binding *symbol = &symbols[rule->symbol];
    if (!symbol->input) {
        if ((size - rule->offset) % rule->scale != 0) return kw_format(s, "must have the form %s", rule->text);
        *symbol = (binding){input, (size - rule->offset) / rule->scale};
    }
    int64_t wanted = rule->scale * symbol->value + rule->offset;
    if (size == wanted) return NULL;
    return kw_format(s, "must be %s, which is %" PRId64 " in \"%s\"", rule->text, wanted, symbol->input);
}

static void check_input(kw_scope *s, const kw_input *input, const input_rule *rule, kw_tensor *t, binding *symbols) {
    if (!KW_CHECK(s, t->dtype == input->dtype && t->dim == input->sizes.n, "the input \"%s\" is %s, not %s",
                  input->name, kw_tensor_text(s, t), input->text)) {
        return;
    }
    if (input->is_integer) {
        int64_t value = kw_item(s, t).i;
        const char *fault = size_fault(s, rule->sizes, value, input->name, symbols);
        KW_CHECK(s, !fault, "the input \"%s\" is %" PRId64 ", but %s", input->name, value, fault);
    }
    for (int32_t d = 0; d < t->dim; d++) {
        const char *fault = size_fault(s, &rule->sizes[d], t->sizes[d], input->name, symbols);
        KW_CHECK(s, !fault, "the input \"%s\" is %s, but its dimension %d %s", input->name, kw_tensor_text(s, t), d,
                 fault);
    }
}

static void check_guards(kw_scope *s, const model *m, kw_tensor **placed) {
    kw_ints *sizes = kw_alloc(s, m->head.n_inputs, sizeof *sizes);
    int64_t *numbers = kw_alloc(s, m->head.n_inputs, sizeof *numbers);
    for (int64_t i = 0; i < m->head.n_inputs && kw_ok(s); i++) {
        if (m->head.inputs[i].is_integer) numbers[i] = kw_item(s, placed[i]).i;
        sizes[i] = m->head.inputs[i].is_integer ? (kw_ints){&numbers[i], 1} : kw_sizes(placed[i]);
    }
    for (int64_t i = 0; i < m->guards.n && kw_ok(s); i++) {
        KW_CHECK(s, check_guard(m, m->guards.at[i], sizes) != GUARD_FAILS,
                 "the model was exported only for inputs with %.400s", m->guards.at[i]);
    }
}

/* Ends the scope's error with all that the model takes, so that one message is enough to put a call right. */
static void add_expected_inputs(kw_scope *s, const kw_model *m) {
    kw_scope fault = kw_scope_open();
    kw_error_move(&fault, s);
    const char **lines = kw_alloc(s, m->n_inputs, sizeof *lines);
    int64_t n = lines ? m->n_inputs : 0;
    for (int64_t i = 0; i < n; i++) lines[i] = kw_format(s, "%s: %s", m->inputs[i].name, m->inputs[i].text);
    const char *expected = n > 0 ? listing(s, (kw_names){lines, n}) : " nothing";
    kw_fail(s, kw_error_kind(&fault), "%s. The model takes%s", kw_error_message(&fault), expected);
    kw_scope_close(&fault);
}

kw_tensor **match_inputs(kw_scope *s, const model *m, kw_dict given) {
    kw_tensor **placed = kw_alloc(s, m->head.n_inputs, sizeof *placed);
    binding *symbols = kw_alloc(s, m->n_symbols, sizeof *symbols);
    if (!kw_ok(s)) return NULL;
    place_all(s, &m->head, given, placed);
    for (int64_t i = 0; i < m->head.n_inputs && kw_ok(s); i++) {
        check_input(s, &m->head.inputs[i], &m->rules[i], placed[i], symbols);
    }
    if (m->guards.n > 0) check_guards(s, m, placed);
    if (kw_ok(s)) return placed;
    add_expected_inputs(s, &m->head);
    return NULL;
}

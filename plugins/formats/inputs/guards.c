/* An export's guards: Python expressions over the inputs, outside which the graph may be the wrong branch of the model.
 */
#include "signature.h"

#include <stdio.h>

typedef struct guard_reader {
    signature_reader *file;
    const sources *sources;
} guard_reader;

/* Reads what follows an input's path, such as .size()[1]. Gives its place among that input's measures, or -1. */
static int64_t read_measure(const kw_input *input, const char **text) {
    if (input->is_integer) return 0;
    int d = -1, length = 0;
    int64_t first = 0;
    /* NOLINTBEGIN(cert-err34-c): the dimension is checked. */
    if (sscanf(*text, ".stride()[%4d]%n", &d, &length) == 1) first = input->sizes.n;
    if (length == 0) (void)sscanf(*text, ".size()[%4d]%n", &d, &length);
    /* NOLINTEND(cert-err34-c) */
    if (length > 0) {
        *text += length;
        return d >= 0 && d < input->sizes.n ? first + d : -1;
    }
    static const char offset[] = ".storage_offset()";
    if (strncmp(*text, offset, strlen(offset)) != 0) return -1;
    *text += strlen(offset);
    return 2 * input->sizes.n;
}

static int64_t read_variable(kw_scope *s, const char **text, void *data) {
    const guard_reader *reader = data;
    const signature *g = reader->file->signature;
    int64_t input = read_source(s, reader->sources, text);
    int64_t measure = input < 0 ? -1 : read_measure(&g->inputs[input], text);
    if (measure < 0) return -1;
    if (measure >= count_sizes(&g->inputs[input])) read_stride_rules(s, reader->file, input);
    return g->rules[input].first_measure + measure;
}

static void pin_sizes(const signature *g, int64_t input, bool *is_pinned) {
    memset(is_pinned + g->rules[input].first_measure, true, count_sizes(&g->inputs[input]));
}

/* A name that leads to no input may stand for any of them. */
static const bool *find_named_measures(kw_scope *s, const guard_reader *reader, const char *text) {
    signature *g = reader->file->signature;
    bool *is_pinned = arena_alloc(s, &g->memory, g->n_measures, sizeof *is_pinned);
    while (kw_ok(s) && (text = strstr(text, "L["))) {
        text++;
        int64_t input = read_source(s, reader->sources, &text);
        int64_t measure = input < 0 ? -1 : read_measure(&g->inputs[input], &text);
        if (measure >= 0) is_pinned[g->rules[input].first_measure + measure] = true;
        if (measure >= 0 && measure >= count_sizes(&g->inputs[input])) read_stride_rules(s, reader->file, input);
        for (int64_t i = 0; measure < 0 && i < g->n_inputs; i++) {
            if (input < 0 || i == input) pin_sizes(g, i, is_pinned);
        }
    }
    return is_pinned;
}

static guard read_guard(kw_scope *s, guard_reader *reader, const char *text) {
    signature *g = reader->file->signature;
    guard read = {arena_text(s, &g->memory, text)};
    read.condition = parse_expression(s, &g->memory, text, &(vocabulary){read_variable, .data = reader});
    /* One that the sample fails has been misread. */
    if (read.condition && is_truthy(evaluate(read.condition, g->sample))) return read;
    return (guard){read.text, NULL, find_named_measures(s, reader, text)};
}

void read_guards(kw_scope *s, signature_reader *file, const sources *all) {
    signature *g = file->signature;
    json_t *texts = json_object_get(file->program, "guards_code");
    guard *guards = arena_alloc(s, &g->memory, json_array_size(texts), sizeof *guards);
    hash_map *seen = scoped_map(s);
    g->guards = guards;
    for (size_t i = 0; i < json_array_size(texts) && kw_ok(s); i++) {
        const char *text = expect_string(s, json_array_get(texts, i), "guards_code");
        bool *is_repeated = map_add(s, seen, text, strlen(text), sizeof *is_repeated);
        if (!is_repeated || *is_repeated) continue;
        *is_repeated = true;
        guards[g->n_guards++] = read_guard(s, &(guard_reader){file, all}, text);
    }
    if (g->n_guards > 0) find_assumptions(s, file, guards, g->n_guards);
}

static const char *measure_text(kw_scope *s, const signature *g, int64_t measure) {
    int64_t i = g->n_inputs - 1;
    while (g->rules[i].first_measure > measure) i--;
    const kw_input *input = &g->inputs[i];
    int64_t own = measure - g->rules[i].first_measure, dim = input->sizes.n;
    if (own == 2 * dim) return kw_format(s, "%s\"%s\"", input->is_integer ? "" : "the offset of ", input->name);
    return kw_format(s, "%s %" PRId64 " of \"%s\"", own < dim ? "dimension" : "stride", own % dim, input->name);
}

static void check_pinned(kw_scope *s, const signature *g, const guard *unread, const int64_t *measures) {
    for (int64_t i = 0; i < g->n_measures; i++) {
        KW_CHECK(
            s, !unread->is_pinned[i] || measures[i] == g->sample[i],
            "the model was exported only for inputs with %.400s, and since Keyway cannot work that out, %s must be "
            "%" PRId64 " as in the export's sample, not %" PRId64,
            unread->text, measure_text(s, g, i), g->sample[i], measures[i]);
    }
}

void check_guards(kw_scope *s, const signature *g, const int64_t *measures) {
    for (const guard *each = g->guards; each < g->guards + g->n_guards && kw_ok(s); each++) {
        if (!each->condition) {
            check_pinned(s, g, each, measures);
            continue;
        }
        number verdict = evaluate(each->condition, measures);
        KW_CHECK(s, is_truthy(verdict) || is_truthy(evaluate_as_traced(each->condition, measures)),
                 "the model was exported only for inputs with %.400s%s", each->text,
                 verdict.kind == NUMBER_FAULT ? kw_format(s, ", and for these there is no answer: %s", verdict.fault)
                                              : "");
    }
}

/* What a model's inputs must be, from what tracing saw. A dynamic size is a SymPy expression in its long form:
 *     Add(Mul(Integer(2), Symbol('s77', positive=True, integer=True)), Integer(1)) */
#include "pt2.h"

#include <stdlib.h>

/* scale * symbol + offset: the only form that torch.export.Dim lets a size have. Others go unchecked. */
typedef struct affine {
    const char *symbol; /* NULL for a constant. */
    int64_t scale, offset;
} affine;

enum { DEEPEST_EXPRESSION = 4 };

static bool skip(const char **at, const char *word) {
    if (strncmp(*at, word, strlen(word)) != 0) return false;
    *at += strlen(word);
    return true;
}

static bool combine(affine *a, affine b, bool is_product) {
    if (a->symbol && b.symbol) return false;
    const char *symbol = a->symbol ? a->symbol : b.symbol;
    if (is_product) {
        *a = (affine){symbol, a->scale * b.offset + b.scale * a->offset, a->offset * b.offset};
    } else {
        *a = (affine){symbol, a->scale + b.scale, a->offset + b.offset};
    }
    return true;
}

static bool parse_affine(kw_scope *s, const char **at, int depth, affine *result) {
    if (skip(at, "Integer(")) {
        char *end;
        *result = (affine){.offset = strtoll(*at, &end, 10)};
        *at = end;
    } else if (skip(at, "Symbol('")) {
        *result = (affine){kw_format(s, "%.*s", (int)strcspn(*at, "'"), *at), .scale = 1};
        *at = strchrnul(*at, ')');
    } else {
        bool is_product = skip(at, "Mul(");
        if (depth == DEEPEST_EXPRESSION || !(is_product || skip(at, "Add("))) return false;
        *result = (affine){.offset = is_product ? 1 : 0};
        do {
            affine term;
            if (!parse_affine(s, at, depth + 1, &term) || !combine(result, term, is_product)) return false;
        } while (skip(at, ", "));
    }
    return skip(at, ")");
}

/* SymPy's short form, "2*s77 + 1", by which the ranges are keyed. */
static const char *affine_text(kw_scope *s, affine a) {
    const char *text = a.scale == 1 ? a.symbol : kw_format(s, "%" PRId64 "*%s", a.scale, a.symbol);
    if (a.offset == 0) return text;
    return kw_format(s, "%s %c %" PRId64, text, a.offset < 0 ? '-' : '+', a.offset < 0 ? -a.offset : a.offset);
}

typedef struct rule_reader {
    model *model;
    json_t *graph;
    json_t *ranges;
    json_t *symbols; /* The number of each symbol met so far. */
} rule_reader;

static int64_t symbol_number(kw_scope *s, rule_reader *reader, const char *symbol) {
    json_t *known = json_object_get(reader->symbols, symbol);
    if (known) return json_integer_value(known);
    set_member(s, reader->symbols, symbol, json_integer(reader->model->n_symbols));
    return reader->model->n_symbols++;
}

static void read_range(size_rule *rule, json_t *range) {
    /* Tracing assumes that a size is at least 2, but PyTorch runs the graph on 0 and 1 too. */
    int64_t min = json_integer_value(json_object_get(range, "min_val"));
    json_t *max = json_object_get(range, "max_val");
    if (min > 2) rule->min = min;
    if (json_is_integer(max)) rule->max = json_integer_value(max);
}

static size_rule read_size_rule(kw_scope *s, rule_reader *reader, json_t *size) {
    size_rule rule = {SIZE_ANY, .min = INT64_MIN, .max = INT64_MAX, .text = "?"};
    json_t *expression = json_object_get(size, "as_expr");
    affine form = {.offset = expression ? 0 : int_field(s, size, "as_int")};
    if (expression) {
        const char *text = string_field(s, expression, "expr_str");
        if (!parse_affine(s, &text, 0, &form) || (form.symbol && form.scale <= 0)) return rule;
    }
    rule.symbol = form.symbol ? symbol_number(s, reader, form.symbol) : SIZE_FIXED;
    rule.scale = form.scale;
    rule.offset = form.offset;
    rule.text =
        model_text(s, reader->model, form.symbol ? affine_text(s, form) : kw_format(s, "%" PRId64, form.offset));
    read_range(&rule, json_object_get(reader->ranges, rule.text));
    return rule;
}

/* The value that a size or stride had in the sample. */
static int64_t sample_value(json_t *size) {
    json_t *expression = json_object_get(size, "as_expr");
    return json_integer_value(json_object_get(expression ? json_object_get(expression, "hint") : size, "as_int"));
}

/* "s1, 128", and " with s1 <= 16". */
static const char *sizes_text(kw_scope *s, const size_rule *rules, int64_t n) {
    const char *text = "";
    for (int64_t d = 0; d < n; d++) text = kw_format(s, "%s%s%s", text, d ? ", " : "", rules[d].text);
    return text;
}

static const char *ranges_text(kw_scope *s, const size_rule *rules, int64_t n) {
    const char *text = "";
    for (const size_rule *rule = rules; rule < rules + n; rule++) {
        const char *low = rule->min > INT64_MIN ? kw_format(s, "%" PRId64 " <= ", rule->min) : "";
        const char *high = rule->max < INT64_MAX ? kw_format(s, " <= %" PRId64, rule->max) : "";
        if (*low || *high) text = kw_format(s, "%s%s%s%s%s", text, *text ? ", " : " with ", low, rule->text, high);
    }
    return text;
}

/* Sorts the dimensions by falling stride. Those of size 1 and expanded ones say nothing about the order. */
static const int64_t *read_dim_order(kw_scope *s, model *m, kw_ints sizes, json_t *strides) {
    int64_t *order = model_alloc(s, m, sizes.n, sizeof *order);
    int64_t keys[KW_MAX_DIMS];
    bool is_contiguous = true;
    for (int64_t d = 0; order && d < sizes.n; d++) {
        keys[d] = sample_value(json_array_get(strides, d));
        if (sizes.at[d] <= 1 || keys[d] == 0) keys[d] = INT64_MAX;
        int64_t at = d;
        for (; at > 0 && keys[order[at - 1]] < keys[d]; at--) order[at] = order[at - 1];
        order[at] = d;
        if (at < d && keys[d] != INT64_MAX) is_contiguous = false;
    }
    return is_contiguous ? NULL : order;
}

static void read_tensor_input(kw_scope *s, rule_reader *reader, kw_input *input, input_rule *rule) {
    json_t *meta = object_field(s, object_field(s, reader->graph, "tensor_values"), input->name);
    input->dtype = pt2_dtype(s, int_field(s, meta, "dtype"));
    json_t *sizes = array_field(s, meta, "sizes");
    int64_t dim = (int64_t)json_array_size(sizes);
    KW_CHECK(s, dim <= KW_MAX_DIMS, "it has %" PRId64 " dimensions, and the limit is %d", dim, KW_MAX_DIMS);
    int64_t *samples = model_alloc(s, reader->model, dim, sizeof *samples);
    size_rule *rules = model_alloc(s, reader->model, dim, sizeof *rules);
    if (!kw_ok(s)) return;
    for (int64_t d = 0; d < dim; d++) {
        samples[d] = sample_value(json_array_get(sizes, d));
        rules[d] = read_size_rule(s, reader, json_array_get(sizes, d));
        input->is_dynamic |= rules[d].symbol != SIZE_FIXED;
    }
    input->sizes = (kw_ints){samples, dim};
    const char *shape = sizes_text(s, rules, dim);
    input->text = kw_format(s, "%s[%s]%s", kw_dtype_name(input->dtype), shape, ranges_text(s, rules, dim));
    *rule = (input_rule){rules, read_dim_order(s, reader->model, input->sizes, json_object_get(meta, "strides"))};
}

static void read_integer_input(kw_scope *s, rule_reader *reader, kw_input *input, input_rule *rule) {
    json_t *value = object_field(s, object_field(s, reader->graph, "sym_int_values"), input->name);
    size_rule *only = model_alloc(s, reader->model, 1, sizeof *only);
    if (!only) return;
    *only = read_size_rule(s, reader, value);
    *rule = (input_rule){only};
    input->is_integer = true;
    input->number = sample_value(value);
    input->dtype = KW_INT64;
    input->is_dynamic = true;
    input->text = kw_format(s, "int64[], the number %s%s", only->text, ranges_text(s, only, 1));
}

static void read_input(kw_scope *s, rule_reader *reader, json_t *argument, kw_input *input, input_rule *rule) {
    const char *kind = expect_variant(s, argument, "arg").kind;
    *input = (kw_input){model_text(s, reader->model, name_in(argument)), .text = ""};
    if (strcmp(kind, "as_tensor") == 0) {
        read_tensor_input(s, reader, input, rule);
    } else if (strcmp(kind, "as_sym_int") == 0) {
        read_integer_input(s, reader, input, rule);
    } else {
        kw_fail(s, KW_UNSUPPORTED, "it is of the kind \"%s\", and Keyway takes tensors and integers", kind);
    }
    input->text = model_text(s, reader->model, input->text);
    kw_error_context(s, "input \"%s\"", input->name);
}

void read_input_rules(kw_scope *s, model *m, json_t *graph, json_t *ranges, json_t *arguments) {
    rule_reader reader = {m, graph, ranges, adopt_json(s, json_object())};
    int64_t n = (int64_t)json_array_size(arguments);
    kw_input *inputs = model_alloc(s, m, n, sizeof *inputs);
    input_rule *rules = model_alloc(s, m, n, sizeof *rules);
    for (int64_t i = 0; i < n && kw_ok(s); i++) {
        read_input(s, &reader, json_array_get(arguments, i), &inputs[i], &rules[i]);
    }
    m->head.inputs = inputs;
    m->head.n_inputs = n;
    m->rules = rules;
}

/* A guard that the sample does not meet has not been understood. */
void read_guards(kw_scope *s, model *m, json_t *guards) {
    const char **kept = model_alloc(s, m, json_array_size(guards), sizeof *kept);
    kw_ints *sample = kw_alloc(s, m->head.n_inputs, sizeof *sample);
    for (int64_t i = 0; i < m->head.n_inputs && kw_ok(s); i++) {
        const kw_input *input = &m->head.inputs[i];
        sample[i] = input->is_integer ? (kw_ints){&input->number, 1} : input->sizes;
    }
    m->guards.at = kept;
    for (size_t i = 0; i < json_array_size(guards) && kw_ok(s); i++) {
        const char *guard = json_string_value(json_array_get(guards, i));
        if (guard && check_guard(m, guard, sample) == GUARD_HOLDS) kept[m->guards.n++] = model_text(s, m, guard);
    }
}

/* What a model's inputs must be, from what tracing saw. */
#include "pt2/pt2.h"
#include "signature.h"

static int64_t known_symbol(kw_scope *s, const char *name, void *data) {
    (void)s;
    const int64_t *number = map_find(((signature_reader *)data)->symbols, name, strlen(name));
    return number ? *number - 1 : -1;
}

static int64_t any_symbol(kw_scope *s, const char *name, void *data) {
    signature_reader *reader = data;
    int64_t *number = map_add(s, reader->symbols, name, strlen(name), sizeof *number);
    if (number && !*number) *number = ++reader->signature->n_symbols;
    return number ? *number - 1 : -1;
}

static const char *size_text(kw_scope *s, json_t *size) {
    json_t *symbolic = json_object_get(size, "as_expr");
    return symbolic ? string_field(s, symbolic, "expr_str") : kw_format(s, "%" PRId64, int_field(s, size, "as_int"));
}

const expression *read_size(kw_scope *s, signature_reader *reader, json_t *size, bool adds_symbols) {
    vocabulary names = {.symbol = adds_symbols ? any_symbol : known_symbol, reader};
    return parse_expression(s, &reader->signature->memory, size_text(s, size), &names);
}

/* How often it names a symbol, of which `*symbol` becomes the last; or more than once if it does more than add and
 * multiply. */
static int64_t count_symbols(const expression *e, int64_t *symbol) {
    if (!e || e->kind == LITERAL) return 0;
    if (e->kind == VARIABLE) {
        *symbol = e->variable;
        return 1;
    }
    bool is_linear =
        e->kind == OPERATION && (e->op == SYM_ADD || e->op == SYM_MUL || e->op == SYM_NEG || e->op == SYM_POS);
    return is_linear ? count_symbols(e->operands[0], symbol) + count_symbols(e->operands[1], symbol) : 2;
}

/* SymPy's short form, "2*s77 + 1", by which the ranges are keyed. */
static const char *short_text(kw_scope *s, const size_rule *rule, const char *long_text) {
    const char *name = strchrnul(long_text, '\'');
    name += *name != '\0';
    const char *text = kw_format(s, "%.*s", (int)strcspn(name, "'"), name);
    if (rule->scale != 1) text = kw_format(s, "%" PRId64 "*%s", rule->scale, text);
    if (rule->offset == 0) return text;
    return kw_format(s, "%s %c %" PRId64, text, rule->offset < 0 ? '-' : '+',
                     rule->offset < 0 ? -rule->offset : rule->offset);
}

/* scale * symbol + offset is the only form that torch.export.Dim lets a size have. */
static void find_form(kw_scope *s, const signature *g, size_rule *rule, const char *long_text) {
    int64_t symbol = -1, n = count_symbols(rule->value, &symbol);
    int64_t *symbols = n <= 1 ? kw_alloc(s, g->n_symbols, sizeof *symbols) : NULL;
    number at_zero = symbols ? evaluate(rule->value, symbols) : no_number("");
    if (at_zero.kind != NUMBER_INT) return;
    if (n == 0) {
        rule->text = kw_format(s, "%" PRId64, (int64_t)at_zero.i);
        return;
    }
    symbols[symbol] = 1;
    number scale = calculate(SYM_SUB, evaluate(rule->value, symbols), at_zero);
    if (scale.kind != NUMBER_INT || (int64_t)scale.i <= 0) return;
    *rule = (size_rule){rule->value, symbol, (int64_t)scale.i, (int64_t)at_zero.i, rule->min, rule->max};
    rule->text = short_text(s, rule, long_text);
}

static void read_range(size_rule *rule, json_t *range) {
    /* Tracing assumes that a size is at least 2, but PyTorch runs the graph on 0 and 1 too. */
    int64_t min = json_integer_value(json_object_get(range, "min_val"));
    json_t *max = json_object_get(range, "max_val");
    if (min > 2) rule->min = min;
    if (json_is_integer(max)) rule->max = json_integer_value(max);
}

static size_rule read_size_rule(kw_scope *s, signature_reader *reader, json_t *size) {
    size_rule rule = {read_size(s, reader, size, true), -1, .min = INT64_MIN, .max = INT64_MAX, .text = "?"};
    if (rule.value) find_form(s, reader->signature, &rule, size_text(s, size));
    rule.text = arena_text(s, &reader->signature->memory, rule.text);
    read_range(&rule, json_object_get(json_object_get(reader->program, "range_constraints"), rule.text));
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
static const int64_t *read_dim_order(kw_scope *s, signature *g, kw_ints sizes, json_t *strides) {
    int64_t *order = arena_alloc(s, &g->memory, sizes.n, sizeof *order);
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

static json_t *description_of(kw_scope *s, const signature_reader *reader, const kw_input *input) {
    return object_field(s, object_field(s, reader->graph, input->is_integer ? "sym_int_values" : "tensor_values"),
                        input->name);
}

static const size_rule *read_rules(kw_scope *s, signature_reader *reader, json_t *sizes, int64_t n) {
    size_rule *rules = arena_alloc(s, &reader->signature->memory, n, sizeof *rules);
    for (int64_t d = 0; d < n && kw_ok(s); d++) rules[d] = read_size_rule(s, reader, json_array_get(sizes, d));
    return rules;
}

void read_stride_rules(kw_scope *s, signature_reader *reader, int64_t input) {
    signature *g = reader->signature;
    if (g->rules[input].strides) return;
    json_t *strides = array_field(s, description_of(s, reader, &g->inputs[input]), "strides");
    g->rules[input].strides = read_rules(s, reader, strides, g->inputs[input].sizes.n);
}

static void read_tensor_input(kw_scope *s, signature_reader *reader, kw_input *input, input_rule *rule) {
    json_t *meta = description_of(s, reader, input);
    input->dtype = pt2_dtype(s, int_field(s, meta, "dtype"));
    json_t *sizes = array_field(s, meta, "sizes");
    int64_t dim = (int64_t)json_array_size(sizes);
    KW_CHECK(s, dim <= KW_MAX_DIMS, "it has %" PRId64 " dimensions, and the limit is %d", dim, KW_MAX_DIMS);
    int64_t *samples = arena_alloc(s, &reader->signature->memory, dim, sizeof *samples);
    rule->sizes = read_rules(s, reader, sizes, dim);
    if (!kw_ok(s)) return;
    for (int64_t d = 0; d < dim; d++) {
        samples[d] = sample_value(json_array_get(sizes, d));
        input->is_dynamic |= json_object_get(json_array_get(sizes, d), "as_expr") != NULL;
    }
    input->sizes = (kw_ints){samples, dim};
    const char *shape = sizes_text(s, rule->sizes, dim);
    input->text = kw_format(s, "%s[%s]%s", kw_dtype_name(input->dtype), shape, ranges_text(s, rule->sizes, dim));
    rule->dim_order = read_dim_order(s, reader->signature, input->sizes, json_object_get(meta, "strides"));
}

static void read_integer_input(kw_scope *s, signature_reader *reader, kw_input *input, input_rule *rule) {
    input->is_integer = true;
    json_t *value = description_of(s, reader, input);
    size_rule *only = arena_alloc(s, &reader->signature->memory, 1, sizeof *only);
    if (!only) return;
    *only = read_size_rule(s, reader, value);
    rule->sizes = only;
    input->number = sample_value(value);
    input->dtype = KW_INT64;
    input->is_dynamic = true;
    input->text = kw_format(s, "int64[], the number %s%s", only->text, ranges_text(s, only, 1));
}

static void read_input(kw_scope *s, signature_reader *reader, json_t *argument, kw_input *input, input_rule *rule) {
    signature *g = reader->signature;
    const char *kind = expect_variant(s, argument, "arg").kind;
    *input = (kw_input){arena_text(s, &g->memory, name_in(argument)), .text = ""};
    if (strcmp(kind, "as_tensor") == 0) {
        read_tensor_input(s, reader, input, rule);
    } else if (strcmp(kind, "as_sym_int") == 0) {
        read_integer_input(s, reader, input, rule);
    } else {
        kw_fail(s, KW_UNSUPPORTED, "it is of the kind \"%s\", and Keyway takes tensors and integers", kind);
    }
    input->text = arena_text(s, &g->memory, input->text);
    rule->first_measure = g->n_measures;
    g->n_measures += count_measures(input);
    kw_error_context(s, "input \"%s\"", input->name);
}

static void read_sample(kw_scope *s, signature_reader *reader) {
    signature *g = reader->signature;
    int64_t *measure = arena_alloc(s, &g->memory, g->n_measures, sizeof *measure);
    g->sample = measure;
    for (const kw_input *input = g->inputs; input < g->inputs + g->n_inputs && kw_ok(s); input++) {
        json_t *meta = description_of(s, reader, input), *strides = json_object_get(meta, "strides");
        for (int64_t d = 0; d < input->sizes.n; d++) *measure++ = input->sizes.at[d];
        for (int64_t d = 0; d < input->sizes.n; d++) *measure++ = sample_value(json_array_get(strides, d));
        *measure++ = input->is_integer ? input->number : sample_value(json_object_get(meta, "storage_offset"));
    }
}

static void destroy_signature(kw_object *object) {
    arena_free(&((signature *)object)->memory);
}

signature *read_signature(kw_scope *s, json_t *program, json_t *arguments) {
    static const kw_type type = {"Signature", destroy_signature};
    signature *g = kw_object_new(s, &type, sizeof *g);
    json_t *module = json_object_get(program, "graph_module");
    signature_reader reader = {g, program, module, json_object_get(module, "graph"), scoped_map(s)};
    if (!kw_ok(s)) return NULL;
    g->head.arrange = arrange_inputs;
    g->n_inputs = (int64_t)json_array_size(arguments);
    g->inputs = arena_alloc(s, &g->memory, g->n_inputs, sizeof *g->inputs);
    g->rules = arena_alloc(s, &g->memory, g->n_inputs, sizeof *g->rules);
    for (int64_t i = 0; i < g->n_inputs && kw_ok(s); i++) {
        read_input(s, &reader, json_array_get(arguments, i), &g->inputs[i], &g->rules[i]);
    }
    read_sample(s, &reader);
    const sources *all = read_sources(s, &reader);
    if (all) read_guards(s, &reader, all);
    return kw_ok(s) ? g : NULL;
}

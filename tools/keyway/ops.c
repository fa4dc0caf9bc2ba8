/* keyway ops: the operators, and what serves each of them on each key. */
#include "coverage.h"
#include "report.h"

#include <string.h>

/* The keys named; or else the loaded backends' dense keys, and with --all every other key that is served. */
static key_list chosen_keys(kw_scope *s, const invocation *line) {
    if (option_given(line, "keys")) return find_runtime_keys(s, option_list(s, line, "keys"));
    const kw_key *all;
    int64_t n = kw_keys(s, &all);
    kw_key *keys = kw_alloc(s, n, sizeof *keys);
    key_list chosen = {keys, 0};
    for (int64_t i = n - 1; i >= 0 && kw_ok(s); i--) {
        if (!is_served(s, all[i])) continue;
        if (option_given(line, "all") || kw_key_on(kw_host_device().key, all[i]) == all[i]) keys[chosen.n++] = all[i];
    }
    return chosen;
}

static json_t *operator_json(kw_scope *s, const kw_op *op, key_list keys) {
    json_t *coverage = json_object();
    for (int64_t i = 0; i < keys.n; i++) {
        const kw_entry_info *entry = kw_table_entry(s, op, keys.at[i], 0);
        if (entry) json_object_set_new(coverage, kw_key_name(keys.at[i]), json_string(coverage_word(entry)));
    }
    const kw_schema *schema = kw_op_schema(op);
    kw_names tags = split_text(s, schema->tags, " ");
    return json_pack("{ss ss so so}", "name", kw_op_name(op), "schema", schema->text, "tags", names_json(tags),
                     "coverage", coverage);
}

/* "CPU: 310 native, 12 missing" */
static void print_totals(kw_scope *s, const json_t *rows, const char *key) {
    json_t *totals = adopt_json(s, json_object());
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const char *word = field_text(s, json_array_get(rows, i), key);
        json_object_set_new(totals, word, json_integer(json_integer_value(json_object_get(totals, word)) + 1));
    }
    printf("%s", key);
    const char *word, *separator = ":";
    json_t *total;
    json_object_foreach(totals, word, total) {
        printf("%s %lld %s", separator, json_integer_value(total), word);
        separator = ",";
    }
    putchar('\n');
}

static void print_text(kw_scope *s, json_t *report) {
    const json_t *operators = json_object_get(report, "operators");
    json_t *rows = adopt_json(s, json_array());
    for (size_t i = 0; i < json_array_size(operators); i++) {
        json_t *row = json_pack("{sO}", "operator", json_object_get(json_array_get(operators, i), "name"));
        json_object_update(row, json_object_get(json_array_get(operators, i), "coverage"));
        add_item(s, rows, row);
    }
    json_t *first = json_array_get(rows, 0), *cell;
    const char *field, **fields = kw_alloc(s, json_object_size(first), sizeof *fields);
    if (!kw_ok(s)) return;
    int64_t n = 0;
    json_object_foreach(first, field, cell) fields[n++] = field;
    print_table(s, rows, (kw_names){fields, n});
    printf("\n%zu operator%s\n", json_array_size(rows), json_array_size(rows) == 1 ? "" : "s");
    for (int64_t i = 1; i < n; i++) print_totals(s, rows, fields[i]);
}

static void ops(kw_scope *s, const invocation *line) {
    const char *pattern = line->operands.n > 0 ? line->operands.at[0] : "";
    key_list keys = chosen_keys(s, line);
    json_t *rows = json_array();
    const kw_op *const *list;
    int64_t n = kw_ops(s, &list);
    for (int64_t i = 0; i < n; i++) {
        if (name_matches(pattern, kw_op_name(list[i]))) add_item(s, rows, operator_json(s, list[i], keys));
    }
    KW_CHECK(s, !*pattern || json_array_size(rows) > 0, "none of the %" PRId64 " operators matches \"%s\"", n, pattern);
    print_report(s, line, json_pack("{so}", "operators", rows), print_text);
}

static const option_row options[] = {
    {"keys", "K,...", "Show these keys, in place of the loaded backends' dense ones"},
    {"all", NULL, "Show every key that a plugin has claimed"},
    JSON_OPTION,
};

COMMAND(.name = "ops", .operands = "[PATTERN]", .summary = "List the operators, and what serves them on each key",
        .details = "PATTERN is a part of a name, or a whole one with the wildcards *, ? and [].", OPTIONS(options),
        .run = ops);

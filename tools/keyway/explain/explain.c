/* keyway explain: an operator's table, and the kernels that one call of it would visit. */
#include "coverage.h"
#include "key_set.h"

#include <string.h>

/* "the CPU kernel (cpu)" */
static const char *entry_text(kw_scope *s, const kw_entry_info *entry) {
    const char *kind = entry->is_fallback ? "fallback" : "kernel";
    if (entry->outcome == KW_ENTRY_FALLS_THROUGH) kind = "fallthrough";
    return kw_format(s, "the %s %s (%s)", kw_key_name(entry->registered_for), kind,
                     entry->plugin ? entry->plugin : "host");
}

static bool is_registration(const kw_entry_info *entry) {
    return entry->outcome != KW_ENTRY_MISSING && entry->outcome != KW_ENTRY_DISABLED && entry->registered_for;
}

static const char *why_it_wins(kw_scope *s, const kw_entry_info *entry, kw_key key) {
    const char *name = kw_key_name(key);
    if (entry->is_fallback)
        return kw_format(s, "the operator has no kernel for %s, nor for an alias that covers it", name);
    if (entry->registered_for != key)
        return kw_format(s, "%s has no kernel of its own, and this alias covers it", name);
    const kw_entry_info *next = entry->next;
    if (next && is_registration(next) && !next->is_fallback && next->registered_for == key) {
        return kw_format(s, "it overrides %s", entry_text(s, next));
    }
    return kw_format(s, "it is registered for %s itself", name);
}

static const char *why(kw_scope *s, const kw_entry_info *entry, kw_key key) {
    const kw_key_info *info = kw_describe_key(s, key);
    if (!info) return "";
    switch (entry->outcome) {
    case KW_ENTRY_DISABLED: return kw_format(s, "it is disabled by %s", info->disabled_by);
    case KW_ENTRY_CONFLICTS: return kw_format(s, "neither it nor %s overrides the other", entry_text(s, entry->next));
    case KW_ENTRY_AMBIGUOUS:
        return "one of the layouts that share this key has a kernel, which the composite would hide";
    default: break;
    }
    if (is_registration(entry)) return why_it_wins(s, entry, key);
    return is_served(s, key) ? "nothing that is registered covers it" : "no plugin has claimed it";
}

static json_t *slot_json(kw_scope *s, const kw_entry_info *entry, kw_key key) {
    json_t *shadows = json_array();
    for (const kw_entry_info *below = entry->next; below; below = below->next) {
        if (is_registration(below)) add_item(s, shadows, json_string(entry_text(s, below)));
    }
    return json_pack("{ss ss ss? ss so}", "key", kw_key_name(key), "outcome", coverage_word(entry), "winner",
                     is_registration(entry) ? entry_text(s, entry) : NULL, "why", why(s, entry, key), "shadows",
                     shadows);
}

/* The slots that matter: those in the key set, those that a plugin serves, and those with a kernel. */
static json_t *table_json(kw_scope *s, const kw_op *op, kw_keyset set, kw_key backend) {
    json_t *rows = json_array();
    const kw_key *keys;
    int64_t n = kw_keys(s, &keys);
    for (int64_t i = 0; i < n; i++) {
        const kw_entry_info *entry = kw_table_entry(s, op, keys[i], backend);
        if (!entry) break;
        bool has_kernel = entry->registered_for == keys[i] && is_registration(entry) && !entry->is_fallback;
        if (has_kernel || kw_keyset_has(set, keys[i]) || is_served(s, keys[i])) {
            add_item(s, rows, slot_json(s, entry, keys[i]));
        }
    }
    return rows;
}

/* No kernel runs here, so a layer's is taken to redispatch, as nearly all do. */
static const char *sequel(kw_scope *s, const kw_entry_info *entry, kw_key key, bool *goes_on) {
    const kw_key_info *info = kw_describe_key(s, key);
    bool is_layer = info && info->is_layer;
    *goes_on = entry->outcome == KW_ENTRY_FALLS_THROUGH || (entry->outcome == KW_ENTRY_DISABLED && is_layer);
    if (*goes_on) return "skipped";
    if (entry->outcome != KW_ENTRY_RUNS) return "fails";
    if (is_composite(entry)) return "calls other operators";
    *goes_on = is_layer;
    return *goes_on ? "may redispatch" : "computes";
}

static json_t *hops_json(kw_scope *s, const kw_op *op, kw_keyset set, kw_key backend) {
    json_t *rows = json_array();
    bool goes_on = true;
    for (kw_key key; goes_on && (key = kw_keyset_highest(set)); set = kw_keyset_below(set, key)) {
        const kw_entry_info *entry = kw_table_entry(s, op, key, backend);
        if (!entry) break;
        json_t *row = slot_json(s, entry, key);
        json_object_set_new(row, "then", json_string(sequel(s, entry, key, &goes_on)));
        add_item(s, rows, row);
    }
    if (goes_on) add_item(s, rows, json_pack("{sn ss ss}", "key", "then", "fails", "why", "no key is left in the set"));
    return rows;
}

/* The highest backend in the set, whose table the call uses. */
static kw_key backend_of(kw_scope *s, kw_keyset set) {
    const kw_key *keys;
    int64_t n = kw_keys(s, &keys);
    for (int64_t i = 0; i < n; i++) {
        const kw_key_info *info = kw_keyset_has(set, keys[i]) ? kw_describe_key(s, keys[i]) : NULL;
        if (info && info->backend) return info->backend;
    }
    return 0;
}

static json_t *key_set_json(kw_scope *s, kw_keyset set) {
    return names_json(split_text(s, kw_keyset_text(s, set), "{, }"));
}

static void print_hop(kw_scope *s, const json_t *hop, size_t number) {
    const char *key = field_text(s, hop, "key"), *winner = field_text(s, hop, "winner");
    const char *shadows = field_text(s, hop, "shadows");
    printf("%zu. %s%s%s\n", number, key, *key ? ": " : "", field_text(s, hop, "then"));
    if (*winner) printf("   winner:  %s, %s\n", winner, field_text(s, hop, "outcome"));
    printf("   why:     %s\n", field_text(s, hop, "why"));
    if (*shadows) printf("   shadows: %s\n", shadows);
}

static void print_text(kw_scope *s, json_t *report) {
    printf("%s\n\nTable\n", field_text(s, report, "schema"));
    print_table(s, json_object_get(report, "table"), KW_NAMES("key", "outcome", "winner", "shadows"));
    printf("\nKey set {%s}\n", field_text(s, report, "key_set"));
    print_table(s, json_object_get(report, "changes"), KW_NAMES("key", "change", "by"));
    printf("\nHops\n");
    const json_t *hops = json_object_get(report, "hops");
    for (size_t i = 0; i < json_array_size(hops); i++) print_hop(s, json_array_get(hops, i), i + 1);
}

static void explain(kw_scope *s, const invocation *line) {
    const kw_op *op = find_operator(s, line->operands.at[0]);
    json_t *changes = adopt_json(s, json_array());
    if (!kw_ok(s)) return;
    kw_keyset set = derive_key_set(s, line, op, changes);
    kw_key backend = backend_of(s, set);
    json_t *report = json_pack("{ss ss so sO so so}", "operator", kw_op_name(op), "schema", kw_op_schema(op)->text,
                               "key_set", key_set_json(s, set), "changes", changes, "hops",
                               hops_json(s, op, set, backend), "table", table_json(s, op, set, backend));
    print_report(s, line, report, print_text);
}

static const option_row options[] = {
    {"keys", "K,...", "Put exactly these keys in the arguments' set"},
    {"arg", "NAME=K,...", "Describe a tensor (self=CUDA,Conjugate), device (device=cuda) or layout"},
    {"guard", "G", "Enter inference, no-grad, below-autograd or below-inplace-or-view"},
    {"include", "K,...", "Add to the thread's include set"},
    {"exclude", "K,...", "Add to the thread's exclude set"},
    JSON_OPTION,
};

COMMAND(.name = "explain", .operands = "OP", .summary = "Show where a call would go, and why",
        .details = "OP may omit \"aten::\". With no --keys or --arg, the call is on the default device.\n"
                   "A described tensor has the keys of a new one; add \"inference\" if it was made in inference mode.",
        OPTIONS(options), .run = explain);

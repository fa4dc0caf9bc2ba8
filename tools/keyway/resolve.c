/* keyway resolve: which of an operator's registrations serves each runtime key. */
#include "command.h"
#include "json.h"

#include <keyway/inspect.h>
#include <keyway/registry.h>

#define PROBE "resolve::probe"

static void probe_kernel(kw_call *c) {
    (void)c;
}

static void unregister(void *registration) {
    kw_unregister(registration);
}

/* The answer must not depend on the fallbacks that plugins have registered, nor on the disabled keys. */
static json_t *server_json(kw_scope *s, const kw_entry_info *entry) {
    while (entry && (entry->is_fallback || entry->outcome == KW_ENTRY_DISABLED)) entry = entry->next;
    if (!entry) return json_null();
    KW_CHECK(s, entry->outcome != KW_ENTRY_CONFLICTS, "%s is registered twice", kw_key_name(entry->registered_for));
    if (entry->outcome == KW_ENTRY_AMBIGUOUS) return json_string("ambiguous");
    return entry->outcome == KW_ENTRY_RUNS ? json_string(kw_key_name(entry->registered_for)) : json_null();
}

static void register_all(kw_scope *s, const json_t *names) {
    require_array(s, names, "registered");
    for (size_t i = 0; i < json_array_size(names) && kw_ok(s); i++) {
        const json_t *name = json_array_get(names, i);
        if (!KW_CHECK(s, json_is_string(name), "%s is not the name of a key", quote_json(s, name))) return;
        kw_registration *kernel = kw_register_kernel(s, PROBE, kw_find_key(s, json_string_value(name)), probe_kernel);
        if (kernel) kw_defer(s, unregister, kernel);
    }
}

static json_t *answer(kw_scope *s, json_t *request, const void *op) {
    json_t *registered;
    if (!unpack_json(s, request, "{so}", "registered", &registered)) return NULL;
    register_all(s, registered);
    json_t *table = adopt_json(s, json_object());
    const kw_key *keys;
    int64_t n = kw_keys(s, &keys);
    for (int64_t i = 0; i < n && kw_ok(s); i++) {
        json_object_set_new(table, kw_key_name(keys[i]), server_json(s, kw_table_entry(s, op, keys[i], 0)));
    }
    return adopt_json(s, json_pack("{sO}", "table", table));
}

static void resolve(kw_scope *s, const invocation *line) {
    kw_define(s, PROBE "(Tensor self) -> ()", NULL);
    answer_lines(s, line->operands.at[0], answer, kw_find_op(s, PROBE));
}

static const option_row options[] = {
    {"json", NULL, "Reply in JSON, which is the only format"},
};

COMMAND(.name = "resolve", .operands = "FILE|-", .summary = "Show the table that some registrations would give",
        .details = "Reads {\"registered\": [keys and aliases]} a line, and writes {\"table\": {key: what serves it}}.",
        OPTIONS(options), .run = resolve);

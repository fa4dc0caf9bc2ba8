/* keyway keys: the runtime keys in order of priority. */
#include "coverage.h"
#include "report.h"

static json_t *key_json(kw_key key, int64_t priority, const kw_key_info *info) {
    return json_pack("{sI ss ss ss? ss? sb ss?}", "priority", (json_int_t)priority, "name", kw_key_name(key), "kind",
                     info->is_layer ? "layer" : "backend", "plugin", info->plugin, "device", info->device, "starts_on",
                     info->starts_on, "disabled_by", info->disabled_by);
}

/* Most keys are for backends that no plugin has claimed, and would bury the rest. */
static bool is_notable(kw_scope *s, const kw_key_info *info) {
    const kw_key_info *backend = info->backend ? kw_describe_key(s, info->backend) : NULL;
    return !backend || backend->plugin || backend->disabled_by;
}

static void print_text(kw_scope *s, json_t *report) {
    print_table(s, json_object_get(report, "keys"),
                KW_NAMES("priority", "name", "kind", "plugin", "starts_on", "disabled_by"));
}

static void keys(kw_scope *s, const invocation *line) {
    bool all = option_given(line, "all") || option_given(line, "json");
    json_t *rows = json_array();
    const kw_key *list;
    int64_t n = kw_keys(s, &list);
    for (int64_t i = 0; i < n; i++) {
        const kw_key_info *info = kw_describe_key(s, list[i]);
        if (info && (all || is_notable(s, info))) add_item(s, rows, key_json(list[i], i + 1, info));
    }
    print_report(s, line, json_pack("{so}", "keys", rows), print_text);
}

static const option_row options[] = {
    {"all", NULL, "Also list the keys of backends that have no plugin, as --json does"},
    JSON_OPTION,
};

COMMAND(.name = "keys", .summary = "List the dispatch keys, highest priority first", OPTIONS(options), .run = keys);

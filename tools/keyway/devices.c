/* keyway devices: each backend's devices, or its reason for having none. */
#include "report.h"

#include <keyway/inspect.h>
#include <keyway/plugin.h>

static json_t *backend_json(kw_scope *s, kw_key key, const kw_key_info *info) {
    int32_t count = kw_device_count(key);
    bool is_default = kw_resolve_device(s, KW_NO_DEVICE).key == key;
    /* Only an attempt to use a backend makes it say what is wrong. */
    kw_scope attempt = kw_scope_open();
    if (count == 0) kw_storage_new(&attempt, (kw_device){key, 0}, 1);
    const kw_backend *backend = kw_backend_of(key);
    const char *remark = count > 0 && backend->remark ? backend->remark(&attempt) : NULL;
    json_t *row = json_pack("{ss? ss ss si sb ss?}", "name", info->device, "key", kw_key_name(key), "plugin",
                            info->plugin, "count", count, "default", is_default, "reason",
                            kw_ok(&attempt) ? remark : kw_error_message(&attempt));
    kw_scope_close(&attempt);
    return row;
}

static void print_text(kw_scope *s, json_t *report) {
    const json_t *rows = json_object_get(report, "devices");
    if (json_array_size(rows) == 0) printf("No backend is loaded; `keyway plugins` shows where they were sought.\n");
    print_table(s, rows, KW_NAMES("name", "key", "plugin", "count", "default", "reason"));
}

static void devices(kw_scope *s, const invocation *line) {
    json_t *rows = json_array();
    const kw_key *keys;
    for (int64_t i = kw_keys(s, &keys) - 1; i >= 0; i--) {
        const kw_key_info *info = kw_describe_key(s, keys[i]);
        if (info && info->backend == keys[i] && info->plugin) add_item(s, rows, backend_json(s, keys[i], info));
    }
    print_report(s, line, json_pack("{so}", "devices", rows), print_text);
}

static const option_row options[] = {JSON_OPTION};

COMMAND(.name = "devices", .summary = "Count each backend's devices, or say why it has none", OPTIONS(options),
        .run = devices);

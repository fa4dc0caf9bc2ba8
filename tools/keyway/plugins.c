/* keyway plugins: what was loaded, what was refused, and where the loader looked. */
#include "report.h"

#include <keyway/inspect.h>
#include <keyway/private/library.h>

static json_t *plugins_json(kw_scope *s) {
    json_t *rows = json_array();
    const kw_plugin_info *const *list;
    int64_t n = kw_plugins(s, &list);
    for (int64_t i = 0; i < n; i++) {
        add_item(s, rows,
                 json_pack("{ss ss ss? ss?}", "name", list[i]->name, "status", list[i]->refusal ? "refused" : "loaded",
                           "path", list[i]->path, "reason", list[i]->refusal));
    }
    return rows;
}

static void print_lines(kw_scope *s, const char *title, const json_t *lines) {
    if (json_array_size(lines) > 0) printf("%s:\n", title);
    for (size_t i = 0; i < json_array_size(lines); i++) printf("  %s\n", cell_text(s, json_array_get(lines, i)));
}

static void print_text(kw_scope *s, json_t *report) {
    const json_t *rows = json_object_get(report, "plugins");
    if (json_array_size(rows) == 0) printf("No plugin was found.\n");
    print_table(s, rows, KW_NAMES("name", "status", "path", "reason"));
    const char *config = field_text(s, report, "config");
    printf("\nConfiguration file: %s\n", *config ? config : "none");
    print_lines(s, "Directories searched", json_object_get(report, "directories"));
    print_lines(s, "Warnings", json_object_get(report, "warnings"));
}

static void plugins(kw_scope *s, const invocation *line) {
    json_t *report = json_pack("{so ss? so so}", "plugins", plugins_json(s), "config", kw_config_path(), "directories",
                               names_json(kw_plugin_dirs()), "warnings", names_json(kw_warnings(s)));
    print_report(s, line, report, print_text);
}

static const option_row options[] = {JSON_OPTION};

COMMAND(.name = "plugins", .summary = "List the plugins that were loaded, and why others were refused",
        OPTIONS(options), .run = plugins);

/* kw_start: the order of the steps that bring the runtime up. */
#include "../plugin-api/kit/device/fallback.h"
#include "loader.h"

#include <keyway/private/sized.h>
#include <stdio.h>
#include <string.h>

const char *kw_version(void) {
    return KEYWAY_VERSION;
}

static void note_search(kw_scope *s) {
    const char *note = "plugins were looked for in";
    kw_names directories = kw_plugin_dirs();
    for (int64_t i = 0; i < directories.n; i++) note = kw_format(s, "%s%s %s", note, i ? "," : "", directories.at[i]);
    const kw_plugin_info *const *plugins;
    int refused = 0;
    for (int64_t i = kw_plugins(s, &plugins) - 1; i >= 0; i--) refused += plugins[i]->refusal != NULL;
    if (refused) note = kw_format(s, "%s, and %d refused (`keyway plugins` says why)", note, refused);
    note = keep_text(s, kw_format(s, "%s; KEYWAY_PLUGIN_PATH or --plugin-dir adds a directory", note));
    if (kw_ok(s)) plugin_search_note = note;
}

static void apply_default_device(kw_scope *s) {
    for (const setting *line = NULL; (line = next_setting(s, "runtime", "default_device", line));) {
        kw_device device = *line->value ? kw_parse_device(s, line->value) : keys.host;
        if (kw_ok(s)) keys.default_device = device;
        blame_setting(s, line);
    }
}

static bool is_switched_on(const char *variable) {
    const char *value = secure_getenv(variable);
    return value && *value && strcmp(value, "0") != 0;
}

bool kw_shows_dispatch(void) {
    return is_switched_on("KEYWAY_SHOW_DISPATCH_TRACE") || is_switched_on("TORCH_SHOW_DISPATCH_TRACE");
}

static void start(kw_scope *s, const kw_start_options *options) {
    check_single_library(s);
    read_configuration(s, options);
    for (const kw_plugin *const *linked = options->plugins; linked && *linked; linked++) add_linked_plugin(s, *linked);
    discover_plugins(s, options);
    start_plugins(s);
    note_search(s);
    apply_key_settings(s);
    apply_default_device(s);
    general_fallback_policy(s);
    kw_setting(s, "runtime", "threads", NULL); /* Asking makes it valid even if the plugin that reads it is refused. */
    check_settings(s);
    if (kw_shows_dispatch()) kw_observe(s, print_hop, stderr);
    refresh_keys();
    if (kw_ok(s)) STORE(keys.fixed, true);
}

static kw_status outcome;
static char *failure;

/* False if it ran out of memory. Each step then takes up its work again at the next call. */
static bool decide_outcome(kw_scope *s, const kw_start_options *given) {
    kw_start_options options;
    READ_SIZED(options, given, plugins);
    kw_scope starting = kw_scope_open();
    start(&starting, &options);
    bool is_decided = kw_error_kind(&starting) != KW_OUT_OF_MEMORY;
    if (is_decided && !kw_ok(&starting)) {
        outcome = kw_error_kind(&starting);
        failure = strdup(kw_error_message(&starting));
    }
    kw_error_move(s, &starting);
    kw_scope_close(&starting);
    return is_decided;
}

void kw_start(kw_scope *s, const kw_start_options *given) {
    static bool begun;
    if (!kw_ok(s)) return;
    lock_registry();
    if (!begun) {
        begun = true;
        begun = decide_outcome(s, given);
    } else if (given) {
        kw_fail(s, KW_INVALID, "the runtime has already started, so these options come too late");
    } else if (outcome != KW_OK) {
        kw_fail(s, outcome, "%s", failure ?: "the runtime has failed to start");
    }
    unlock_registry();
}

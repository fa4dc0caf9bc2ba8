/* Starts the runtime, runs one command, and turns its outcome into an exit status. */
#include "command.h"
#include "io/printable.h"

#include <errno.h>
#include <keyway/inspect.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

enum { SUCCEEDED, FAILED, MISUSED };

static kw_names settings_of(kw_scope *s, const invocation *line) {
    const char **settings = kw_alloc(s, line->n_options, sizeof *settings);
    kw_names list = {settings, 0};
    for (int64_t i = 0; i < line->n_options && kw_ok(s); i++) {
        const struct given_option *given = &line->options[i];
        if (given->row->setting) settings[list.n++] = kw_format(s, "%s=%s", given->row->setting, given->value);
    }
    return list;
}

static void start_and_run(kw_scope *s, const invocation *line) {
    kw_start_options options = {
        .struct_size = sizeof options,
        .config = option_text(line, "config", NULL),
        .plugin_dirs = option_values(s, line, "plugin-dir"),
        .settings = settings_of(s, line),
        .plugins = line->command->plugins,
    };
    kw_start(s, &options);
    if (kw_ok(s)) line->command->run(s, line);
}

static void obey(kw_scope *s, const invocation *line) {
    if (option_given(line, "help")) {
        print_help(s, line->command);
    } else if (option_given(line, "version")) {
        printf("keyway %s (ABI %d.%d)\n", kw_version(), KW_ABI_MAJOR, KW_ABI_MINOR);
    } else {
        start_and_run(s, line);
    }
}

void flush_output(kw_scope *s) {
    if (fflush(stdout) == 0 && !ferror(stdout)) return;
    kw_fail(s, KW_IO_ERROR, "cannot write to standard output: %s", strerror(errno));
}

/* A missing device or operator is often the work of a plugin that did not load. */
static void hint_at_refused_plugins(kw_scope *s) {
    const kw_plugin_info *const *plugins;
    int64_t n = kw_plugins(s, &plugins);
    for (int64_t i = 0; i < n; i++) {
        if (!plugins[i]->refusal) continue;
        const char *name = printable(s, plugins[i]->name);
        fprintf(stderr, "keyway: note: the plugin \"%s\" was refused; `keyway plugins` says why\n", name);
    }
}

static int report(const kw_scope *s, const command *c) {
    if (kw_ok(s)) return SUCCEEDED;
    kw_scope sound = kw_scope_open();
    fprintf(stderr, "keyway: %s\n", printable_lines(&sound, kw_error_message(s)));
    hint_at_refused_plugins(&sound);
    kw_scope_close(&sound);
    if (!is_usage_error(s)) return FAILED;
    fprintf(stderr, "Try `keyway %s%s--help`.\n", c ? c->name : "", c ? " " : "");
    return MISUSED;
}

int main(int argc, char **argv) {
    signal(SIGXFSZ, SIG_IGN); /* A limit on file sizes is then an error with a message, like a full disk. */
    kw_scope scope = kw_scope_open(), *s = &scope;
    invocation line = parse_command_line(s, argc, argv);
    if (kw_ok(s)) obey(s, &line);
    flush_output(s);
    int status = report(s, line.command);
    kw_scope_close(s);
    return status;
}

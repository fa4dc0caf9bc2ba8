/* Finding and reading keyway.conf, and answering questions about its settings. */
#include "io/ini_file.h"
#include "loader.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static setting *settings;
static setting **settings_end = &settings;
static setting *asked; /* The names that are valid. Only their sections and names are filled in. */
static const char *config_path;
static const char *misfit; /* About the first value that did not fit. */

const char *kw_config_path(void) {
    return config_path;
}

typedef struct kept_text {
    struct kept_text *older;
    char text[];
} kept_text;

static kept_text *newest_text;

const char *keep_text(kw_scope *s, const char *text) {
    kept_text *made = kw_ok(s) ? malloc(sizeof *made + strlen(text) + 1) : NULL;
    if (!made) {
        fail_out_of_memory(s);
        return "";
    }
    made->older = newest_text;
    newest_text = made;
    return memcpy(made->text, text, strlen(text) + 1);
}

static const char *keep_trimmed(kw_scope *s, const char *text) {
    return keep_text(s, ini_trimmed(s, text));
}

static setting *new_setting(kw_scope *s, setting content) {
    setting *made = kw_ok(s) ? malloc(sizeof *made) : NULL;
    if (!made) fail_out_of_memory(s);
    if (made) *made = content;
    return made;
}

static void add_setting(kw_scope *s, const char *section, const char *name, const char *value, const char *place,
                        const char *directory) {
    setting content = {keep_trimmed(s, section), keep_trimmed(s, name), keep_trimmed(s, value), keep_text(s, place)};
    content.description = keep_text(s, kw_format(s, "`%s = %s` at %s", content.name, content.value, place));
    content.directory = directory;
    setting *line = new_setting(s, content);
    if (!line) return;
    *settings_end = line;
    settings_end = &line->next;
}

static void take_line(kw_scope *s, const ini_line *line, void *directory) {
    add_setting(s, line->section, line->name, line->value, line->place, directory);
}

static void read_file(kw_scope *s, const char *path) {
    config_path = keep_text(s, path);
    const char *directory = keep_text(s, dirname((char *)kw_format(s, "%s", path)));
    read_ini_file(s, path, "the configuration", take_line, (void *)directory);
}

static const char *variable(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

/* The first file that exists in the XDG directories or the install prefix; NULL if there is none. */
static const char *find_file(kw_scope *s) {
    const char *home = variable("XDG_CONFIG_HOME")
                           ?: variable("HOME") ? kw_format(s, "%s/.config", variable("HOME"))
                                               : "";
    char *directories = (char *)kw_format(s, "%s:%s:%s/" LIBDIR_TO_PREFIX "/etc", home,
                                          variable("XDG_CONFIG_DIRS") ?: "/etc/xdg", library_directory(s));
    for (const char *directory; kw_ok(s) && (directory = strsep(&directories, ":"));) {
        for (int nested = 1; directory[0] == '/' && nested >= 0; nested--) {
            const char *path = kw_format(s, "%s/%skeyway.conf", directory, nested ? "keyway/" : "");
            if (access(path, F_OK) == 0) return path;
        }
    }
    return NULL;
}

static void read_settings(kw_scope *s, const kw_start_options *options) {
    const char *path = options->config ?: variable("KEYWAY_CONFIG") ?: find_file(s);
    if (path) read_file(s, path);
    for (int64_t i = 0; i < options->settings.n; i++) {
        const char *text = options->settings.at[i];
        char *value = (char *)kw_format(s, "%s", text);
        char *name = kw_ok(s) ? strsep(&value, "=") : NULL;
        const char *section = strsep(&name, ".");
        if (!KW_CHECK(s, name && value, "the setting \"%s\" is not written as section.name=value", text)) return;
        add_setting(s, section, name, value, kw_format(s, "the option %s", text), ".");
    }
}

void read_configuration(kw_scope *s, const kw_start_options *options) {
    static bool is_read;
    if (is_read) return;
    for (setting *partial; (partial = settings); free(partial)) settings = partial->next;
    settings_end = &settings;
    read_settings(s, options);
    is_read = kw_ok(s);
}

static bool is_named(const setting *line, const char *section, const char *name) {
    return strcasecmp(line->section, section) == 0 && strcasecmp(line->name, name) == 0;
}

static void note_asked(kw_scope *s, const char *section, const char *name) {
    for (const setting *known = asked; known; known = known->next) {
        if (is_named(known, section, name)) return;
    }
    asked = new_setting(s, (setting){keep_trimmed(s, section), keep_trimmed(s, name), .next = asked}) ?: asked;
}

const setting *next_setting(kw_scope *s, const char *section, const char *name, const setting *after) {
    note_asked(s, section, name);
    setting *line = after ? after->next : settings;
    while (line && !is_named(line, section, name)) line = line->next;
    if (line) line->used = true;
    return kw_ok(s) ? line : NULL;
}

/* The last one wins. An empty value is no setting. */
static const setting *last_setting(kw_scope *s, const char *section, const char *name) {
    lock_registry();
    const setting *last = NULL;
    for (const setting *line = NULL; (line = next_setting(s, section, name, line));) last = line;
    unlock_registry();
    return last && *last->value ? last : NULL;
}

void blame_setting(kw_scope *s, const setting *line) {
    kw_error_context(s, "%s", line->place);
}

static void refuse_value(kw_scope *s, const setting *line, const char *wanted) {
    const char *message = kw_format(s, "%s: %s must be %s, not \"%s\"", line->place, line->name, wanted, line->value);
    lock_registry();
    const char *kept = misfit ?: keep_text(s, message);
    if (kw_ok(s)) misfit = kept;
    unlock_registry();
    kw_fail(s, KW_INVALID, "%s", message);
}

const char *kw_setting(kw_scope *s, const char *section, const char *name, const char *otherwise) {
    const setting *line = last_setting(s, section, name);
    return line ? line->value : otherwise;
}

int64_t kw_setting_int(kw_scope *s, const char *section, const char *name, int64_t min, int64_t max,
                       int64_t otherwise) {
    const setting *line = last_setting(s, section, name);
    if (!line) return otherwise;
    char *end;
    errno = 0;
    int64_t value = strtoll(line->value, &end, 10);
    if (!*end && !errno && value >= min && value <= max) return value;
    refuse_value(s, line, kw_format(s, "a whole number from %" PRId64 " to %" PRId64, min, max));
    return otherwise;
}

int64_t kw_setting_choice(kw_scope *s, const char *section, const char *name, kw_names choices, int64_t otherwise) {
    const setting *line = last_setting(s, section, name);
    if (!line) return otherwise;
    const char *listed = "one of";
    for (int64_t i = 0; i < choices.n; i++) {
        if (strcasecmp(choices.at[i], line->value) == 0) return i;
        listed = kw_format(s, "%s%s %s", listed, i ? "," : "", choices.at[i]);
    }
    refuse_value(s, line, listed);
    return otherwise;
}

bool kw_setting_bool(kw_scope *s, const char *section, const char *name, bool otherwise) {
    kw_names false_then_true = KW_NAMES("false", "true", "off", "on", "no", "yes", "0", "1");
    return kw_setting_choice(s, section, name, false_then_true, otherwise) % 2;
}

/* A refused plugin had no chance to ask for its settings. */
static bool belongs_to_refused_plugin(kw_scope *s, const setting *line) {
    const kw_plugin_info *const *plugins;
    for (int64_t i = kw_plugins(s, &plugins) - 1; i >= 0; i--) {
        if (plugins[i]->refusal && strcasecmp(plugins[i]->name, line->section) == 0) return true;
    }
    return false;
}

static void refuse_unknown(kw_scope *s, const setting *line) {
    int64_t n = 0;
    for (const setting *known = asked; known; known = known->next) n++;
    const char **sections = kw_alloc(s, 2 * n, sizeof *sections);
    if (!sections) return;
    const char **names = sections + n;
    int64_t n_sections = 0, n_names = 0;
    const char *right_section = NULL;
    for (const setting *known = asked; known; known = known->next) {
        sections[n_sections++] = known->section;
        if (strcasecmp(known->section, line->section) == 0) names[n_names++] = known->name;
        if (strcasecmp(known->name, line->name) == 0) right_section = known->section;
    }
    if (right_section && (n_names > 0 || !*line->section)) {
        kw_fail(s, KW_INVALID, "the setting \"%s\" belongs under [%s]", line->name, right_section);
    } else if (n_names > 0) {
        kw_fail(s, KW_INVALID, "unknown setting \"%s\" in [%s]; the nearest is \"%s\"", line->name, line->section,
                kw_nearest_name(line->name, (kw_names){names, n_names}));
    } else if (!*line->section) {
        kw_fail(s, KW_INVALID, "the setting \"%s\" comes before any [section]", line->name);
    } else {
        kw_fail(s, KW_INVALID, "no loaded plugin has settings under [%s]; the nearest section is [%s]", line->section,
                kw_nearest_name(line->section, (kw_names){sections, n_sections}));
    }
    blame_setting(s, line);
}

void check_settings(kw_scope *s) {
    if (misfit) kw_fail(s, KW_INVALID, "%s", misfit);
    for (const setting *line = settings; line && kw_ok(s); line = line->next) {
        if (!line->used && !belongs_to_refused_plugin(s, line)) refuse_unknown(s, line);
    }
}

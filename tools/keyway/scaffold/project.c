#include "project.h"
#include "output.h"

#include <ctype.h>
#include <errno.h>
#include <keyway/inspect.h>
#include <keyway/private/library.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The files of tools/templates, which the build embeds. */
extern const char backend_c[], layer_c[], meson_build[], meson_options_txt[], wheel_toml[];

enum { MAX_NAME = 31 };

static void check_spelling(kw_scope *s, const char *name) {
    static const char *const meson_keeps[] = {"all",     "benchmark", "clean", "coverage",    "dist", "distcheck",
                                              "install", "phony",     "PHONY", "reconfigure", "test", "uninstall"};
    size_t n = 0;
    while (isalnum((unsigned char)name[n]) || name[n] == '_') n++;
    KW_CHECK(s, isalpha((unsigned char)name[0]) && !name[n] && n <= MAX_NAME,
             "\"%s\" cannot be the name: use a letter, then up to %d letters, digits and underscores", name,
             MAX_NAME - 1);
    for (int64_t i = 0; i < KW_COUNT(meson_keeps); i++) {
        KW_CHECK(s, strcmp(name, meson_keeps[i]) != 0, "Meson keeps the name \"%s\" for itself; choose another", name);
    }
}

static void check_no_plugin_has(kw_scope *s, const char *name) {
    const kw_plugin_info *const *plugins;
    for (int64_t i = kw_plugins(s, &plugins) - 1; i >= 0; i--) {
        KW_CHECK(s, strcasecmp(plugins[i]->name, name) != 0,
                 "there is already a plugin called \"%s\"; choose another name", plugins[i]->name);
    }
}

/* A backend that is named after a free known one, such as HIP, claims that key. Any other key's name is taken. */
static bool names_a_free_backend(kw_scope *s, const char *name, project_kind kind) {
    kw_scope attempt = kw_scope_open();
    kw_key key = kw_find_key(&attempt, name);
    kw_scope_close(&attempt);
    const kw_key_info *info = key ? kw_describe_key(s, key) : NULL;
    return info && KW_CHECK(s, kind == BACKEND_PROJECT && info->backend == key && !info->plugin,
                            "there is already a key called %s; choose another name", kw_key_name(key));
}

static const char *replace_all(kw_scope *s, const char *text, const char *word, const char *by) {
    const char *found = strstr(text, word);
    if (!found) return text;
    const char *rest = replace_all(s, found + strlen(word), word, by);
    return kw_format(s, "%.*s%s%s", (int)(found - text), text, by, rest);
}

static void make_directories(kw_scope *s, const char *path) {
    for (const char *end = path; *end && kw_ok(s);) {
        end = strchrnul(end + 1, '/');
        const char *part = kw_format(s, "%.*s", (int)(end - path), path);
        if (mkdir(part, 0777) != 0 && errno != EEXIST) {
            kw_fail(s, KW_IO_ERROR, "cannot make the directory %s: %s", part, strerror(errno));
        }
    }
}

typedef struct project_file {
    const char *path, *text;
} project_file;

static void put_text(kw_scope *s, FILE *stream, const void *text) {
    (void)s;
    fputs(text, stream);
}

static void write_all_or_none(kw_scope *s, const char *directory, const project_file *files, int64_t n) {
    struct stat status;
    for (int64_t i = 0; i < n; i++) {
        KW_CHECK(s, lstat(files[i].path, &status) != 0,
                 "%s already exists, so nothing was written; give another directory", files[i].path);
    }
    make_directories(s, directory);
    for (int64_t i = 0; i < n && kw_ok(s); i++) {
        write_file(s, files[i].path, put_text, files[i].text);
        for (int64_t written = 0; written < i && !kw_ok(s); written++) remove(files[written].path);
    }
}

/* The default plugin directory is the last one, and lies beside the library, as keyway.pc does. */
static const char *meson_option_to_find_keyway(kw_scope *s) {
    kw_names directories = kw_plugin_dirs();
    const char *plugins = directories.at[directories.n - 1];
    const char *library = kw_format(s, "%.*s", (int)(strrchr(plugins, '/') - plugins), plugins);
    kw_names places = KW_NAMES("pkgconfig", "meson-uninstalled");
    for (int64_t i = 0; i < places.n; i++) {
        const char *place = kw_format(s, "%s/%s", library, places.at[i]);
        if (access(place, R_OK) == 0) return kw_format(s, " --pkg-config-path '%s'", place);
    }
    return "";
}

static void print_next_steps(kw_scope *s, const char *name, const char *directory, project_kind kind) {
    printf("Wrote %s.c and its build files in %s. Next:\n", name, directory);
    printf("  cd '%s'\n  meson setup build%s\n  meson compile -C build\n", directory, meson_option_to_find_keyway(s));
    if (kind == BACKEND_PROJECT) {
        printf("  keyway conform --plugin-dir build --device %s\n", name);
    } else {
        printf("  keyway keys --plugin-dir build\n");
    }
}

void write_project(kw_scope *s, const invocation *line, project_kind kind) {
    const char *name = line->operands.at[0];
    const char *directory = line->operands.n > 1 ? line->operands.at[1] : name;
    check_spelling(s, name);
    KW_CHECK(s, *directory, "the directory's name is empty");
    check_no_plugin_has(s, name);
    const char *source = kind == BACKEND_PROJECT ? backend_c : layer_c;
    if (names_a_free_backend(s, name, kind)) source = replace_all(s, source, ".key = NULL", ".key = \"acme\"");
    blame_usage(s);

    project_file files[] = {
        {kw_format(s, "%s/%s.c", directory, name), replace_all(s, source, "acme", name)},
        {kw_format(s, "%s/meson.build", directory), replace_all(s, meson_build, "acme", name)},
        {kw_format(s, "%s/meson_options.txt", directory), meson_options_txt},
        {kw_format(s, "%s/pyproject.toml", directory), replace_all(s, wheel_toml, "acme", name)},
    };
    write_all_or_none(s, directory, files, KW_COUNT(files) - (kind != BACKEND_PROJECT)); /* A layer has no wheel. */
    if (kw_ok(s)) print_next_steps(s, name, directory, kind);
}

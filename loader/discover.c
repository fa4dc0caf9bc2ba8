/* Where plugins are looked for. */
#include "io/file.h"
#include "loader.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>

enum { MAX_DIRECTORIES = 256 };

static const char *directories[MAX_DIRECTORIES];
static int64_t n_directories;

kw_names kw_plugin_dirs(void) {
    return (kw_names){directories, n_directories};
}

static int is_plugin_file(const struct dirent *entry) {
    size_t n = strlen(entry->d_name);
    return entry->d_name[0] != '.' && n > 3 && strcmp(entry->d_name + n - 3, ".so") == 0;
}

/* By bytes, as alphasort would make the order depend on the locale. */
static int by_name(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

static void search(kw_scope *s, const char *directory, bool must_exist) {
    if (!KW_CHECK(s, n_directories < MAX_DIRECTORIES, "there are over %d plugin directories", MAX_DIRECTORIES)) return;
    directories[n_directories++] = keep_text(s, directory);
    struct dirent **entries = NULL;
    int n = scandir(directory, &entries, is_plugin_file, by_name);
    if (n < 0 && (must_exist || errno != ENOENT)) {
        kw_fail(s, errno_status(), "cannot read the plugin directory %s: %s", directory, strerror(errno));
    }
    for (int i = 0; i < n; i++) {
        open_plugin(s, kw_format(s, "%s/%s", directory, entries[i]->d_name));
        free(entries[i]);
    }
    free(entries);
}

static void search_configured(kw_scope *s, const setting *line) {
    char *list = (char *)kw_format(s, "%s", line->value);
    for (char *path; kw_ok(s) && (path = strsep(&list, ",:"));) {
        path += strspn(path, " \t");
        for (char *end = strchr(path, '\0'); end > path && strchr(" \t", end[-1]);) *--end = '\0';
        if (*path) search(s, *path == '/' ? path : kw_format(s, "%s/%s", line->directory, path), true);
    }
    blame_setting(s, line);
}

/* Of two plugins with one name the first is used, so the places run from the most particular to the default. */
void discover_plugins(kw_scope *s, const kw_start_options *options) {
    n_directories = 0;
    for (int64_t i = 0; i < options->plugin_dirs.n; i++) search(s, options->plugin_dirs.at[i], true);
    char *list = (char *)kw_format(s, "%s", secure_getenv("KEYWAY_PLUGIN_PATH") ?: "");
    for (const char *path; kw_ok(s) && (path = strsep(&list, ":"));) {
        if (*path) search(s, path, false);
    }
    for (const setting *line = NULL; (line = next_setting(s, "plugins", "directories", line));)
        search_configured(s, line);
    search(s, kw_format(s, "%s/keyway", library_directory(s)), false);
}

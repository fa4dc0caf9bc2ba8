/* Starting the runtime: reading the configuration and loading the plugins. */
#pragma once

#include <keyway/scope.h>

struct kw_plugin;

typedef struct kw_options {
    size_t struct_size;
    const char *config;                     /* A file to read in place of the one that would be found. */
    kw_names plugin_dirs;                   /* Searched as well as the default and configured ones. */
    kw_names settings;                      /* "section.name=value"; these win over the file. */
    const struct kw_plugin *const *plugins; /* Linked into the program. The list ends with NULL. */
} kw_options;

/* Call it before any operator. `options` may be NULL. A later call takes no options, and only repeats
 * the first one's outcome. A bad configuration is an error; a bad plugin is skipped (see kw_plugins). */
KW_API void kw_start(kw_scope *s, const kw_options *options);

/* Loads one more plugin. A file that is already loaded, under whatever path, is left as it is. */
KW_API void kw_load_plugin(kw_scope *s, const char *path);

/* The table that the plugin `plugin` provides as `name`, with at least `min_size` bytes. NULL on failure.
 * The headers of the services wrap this. */
KW_API const void *kw_service(kw_scope *s, const char *name, size_t min_size, const char *plugin);

/* The same for a service that has its plugin's name, remembered in `*cache`. NULL once the scope has failed. */
static inline const void *kw_service_cached(kw_scope *s, const void **cache, const char *name, size_t min_size) {
    const void *table = __atomic_load_n(cache, __ATOMIC_ACQUIRE);
    if (__builtin_expect(table == NULL, 0)) {
        table = kw_service(s, name, min_size, name);
        if (table) __atomic_store_n(cache, table, __ATOMIC_RELEASE);
    }
    return kw_ok(s) ? table : NULL;
}

KW_API const char *kw_version(void);

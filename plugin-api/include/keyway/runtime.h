/* Starting the runtime: reading the configuration and loading the plugins. */
#pragma once

#include <keyway/scope.h>

struct kw_plugin;

typedef struct kw_start_options {
    size_t struct_size;
    const char *config;                     /* A file to read in place of the one that would be found. */
    kw_names plugin_dirs;                   /* Searched as well as the default and configured ones. */
    kw_names settings;                      /* "section.name=value"; these win over the file. */
    const struct kw_plugin *const *plugins; /* Linked into the program. The list ends with NULL. */
} kw_start_options;

/* Call it before any operator. `options` may be NULL. A later call takes no options, and only repeats the first one's
 * outcome, unless that ran out of memory. A bad configuration is an error; a bad plugin is skipped (kw_plugins). */
KW_API void kw_start(kw_scope *s, const kw_start_options *options);

/* Loads one more plugin. A file that is already loaded, under whatever path, is left as it is. */
KW_API void kw_load_plugin(kw_scope *s, const char *path);

/* The table that the plugin `plugin` provides as `name`, with at least `min_size` bytes. NULL on failure.
 * The headers of the services wrap this. */
KW_API const void *kw_service(kw_scope *s, const char *name, size_t min_size, const char *plugin);

/* Defines kw_NAME_table(s), which gives the kw_NAME_service that `plugin` provides as "NAME", and remembers it. It
 * gives NULL once the scope has failed. */
#define KW_SERVICE(name, plugin)                                                                                       \
    static inline const kw_##name##_service *kw_##name##_table(kw_scope *s) {                                          \
        static const void *found;                                                                                      \
        const void *table = __atomic_load_n(&found, __ATOMIC_ACQUIRE);                                                 \
        if (__builtin_expect(table == NULL, 0)) {                                                                      \
            table = kw_service(s, #name, sizeof(kw_##name##_service), plugin);                                         \
            if (table) __atomic_store_n(&found, table, __ATOMIC_RELEASE);                                              \
        }                                                                                                              \
        return kw_ok(s) ? (const kw_##name##_service *)table : NULL;                                                   \
    }

/* The library's release, as "major.minor.patch". It needs no kw_start. */
KW_API const char *kw_version(void);

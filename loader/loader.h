/* What the parts of the loader share. All of it runs under the registry's lock. */
#pragma once

#include "../core/registry.h"

/* One line of the configuration, or one setting that the program gave. These live for good. */
typedef struct setting {
    const char *section, *name, *value;
    const char *place;       /* "keyway.conf:3" */
    const char *description; /* The setting and its place, for messages. */
    const char *directory;   /* That relative paths start from. */
    bool used;
    struct setting *next;
} setting;

void read_configuration(kw_scope *s, const kw_start_options *options);

/* The first setting of this name that comes after `after`, or the very first if that is NULL. */
const setting *next_setting(kw_scope *s, const char *section, const char *name, const setting *after);

/* Puts the setting's place before the scope's error, if there is one. */
void blame_setting(kw_scope *s, const setting *line);

/* Once every plugin has had its say: refuses values that did not fit and names that nobody asked for. */
void check_settings(kw_scope *s);

void apply_key_settings(kw_scope *s);

/* The directory that holds this library. */
const char *library_directory(kw_scope *s);

/* Opens every file in the plugin directories, without starting any plugin. */
void discover_plugins(kw_scope *s, const kw_start_options *options);

/* Both record a plugin, refused if need be, and fail only for want of memory. */
void open_plugin(kw_scope *s, const char *path);
void add_linked_plugin(kw_scope *s, const kw_plugin *descriptor);

/* Runs the init of each plugin that has been opened, after those that it needs. */
void start_plugins(kw_scope *s);

/* Whether dlopen can map the file without the process dying of it. */
void check_elf_file(kw_scope *s, const char *path);

/* Fails if the process has another copy of this library, as registrations could go to either. */
void check_single_library(kw_scope *s);

/* A copy of `text` that is never freed, or "" once the scope has failed. */
const char *keep_text(kw_scope *s, const char *text);

/* Opening plugins and running their init, all or nothing. None is ever closed: its tensors, its threads
 * and its exit handlers may outlive any request to. */
#include "loader.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/stat.h>

typedef struct plugin {
    owner owner;
    kw_plugin descriptor;
    dev_t device; /* With the inode, the file's identity under any path. */
    ino_t inode;
    bool starting;
    struct plugin *next;
} plugin;

static plugin *plugins;
static plugin **plugins_end = &plugins;

static plugin *add_plugin(kw_scope *s, const char *path) {
    plugin *added = kw_ok(s) ? calloc(1, sizeof *added) : NULL;
    if (!added) {
        fail_out_of_memory(s);
        return NULL;
    }
    added->owner.info.path = path ? keep_text(s, path) : NULL;
    const char *file = path ? basename(path) : "a linked plugin";
    added->owner.info.name = keep_text(s, kw_format(s, "%.*s", (int)strcspn(file, "."), file));
    *plugins_end = added;
    plugins_end = &added->next;
    return added;
}

/* Closes the scope of one step of loading, and refuses the plugin if the step failed. */
static bool finish_step(kw_scope *step, plugin *p) {
    bool succeeded = kw_ok(step);
    if (!succeeded) refuse_owner(&p->owner, kw_error_message(step));
    kw_scope_close(step);
    return succeeded;
}

/* The plugin of this name that has been accepted so far, if any. */
static plugin *plugin_named(const char *name) {
    plugin *p = plugins;
    while (p && (p->owner.info.refusal || !p->descriptor.name || strcmp(p->descriptor.name, name) != 0)) p = p->next;
    return p;
}

static void take_descriptor(kw_scope *s, plugin *p, const kw_plugin *given) {
    if (!KW_CHECK(s, given->abi_major == KW_ABI_MAJOR && given->abi_minor <= KW_ABI_MINOR,
                  "it needs ABI %" PRIu32 ".%" PRIu32 " but this library has %d.%d; rebuild it against these headers",
                  given->abi_major, given->abi_minor, KW_ABI_MAJOR, KW_ABI_MINOR)) {
        return;
    }
    kw_plugin descriptor;
    read_sized(&descriptor, sizeof descriptor, given, sizeof(kw_plugin));
    if (!KW_CHECK(s, descriptor.name && *descriptor.name && descriptor.init, "its descriptor needs a name and an init"))
        return;
    const plugin *namesake = plugin_named(descriptor.name);
    p->owner.info.name = descriptor.name;
    if (KW_CHECK(s, !namesake, "the plugin of that name in %s comes first",
                 namesake->owner.info.path ?: "the program")) {
        p->descriptor = descriptor;
    }
}

void add_linked_plugin(kw_scope *s, const kw_plugin *descriptor) {
    plugin *p = add_plugin(s, NULL);
    if (!p) return;
    kw_scope step = kw_scope_open();
    take_descriptor(&step, p, descriptor);
    finish_step(&step, p);
}

static void open_file(kw_scope *s, plugin *p) {
    const char *path = p->owner.info.path;
    check_elf_file(s, path);
    /* Without a slash, dlopen would search the system's directories. */
    void *library =
        kw_ok(s) ? dlopen(kw_format(s, "%s%s", strchr(path, '/') ? "" : "./", path), RTLD_NOW | RTLD_LOCAL) : NULL;
    if (!KW_CHECK(s, library, "%s", dlerror())) return;
    const kw_plugin *descriptor = dlsym(library, "kw_plugin_descriptor");
    void *its_library = dlsym(library, "kw_start");
    if (KW_CHECK(s, descriptor, "it is not a Keyway plugin, as it has no kw_plugin_descriptor") &&
        KW_CHECK(s, !its_library || its_library == (void *)kw_start,
                 "it brings a second copy of libkeyway; link it against libkeyway.so.%d", KW_ABI_MAJOR)) {
        take_descriptor(s, p, descriptor);
    }
}

/* Once the runtime has started, a refused file gets another chance: it may have been half copied. */
static plugin *find_or_open(kw_scope *s, const char *path) {
    struct stat status = {0};
    bool exists = stat(path, &status) == 0;
    for (plugin *p = plugins; exists && p; p = p->next) {
        bool same_file = p->owner.info.path && p->device == status.st_dev && p->inode == status.st_ino;
        if (same_file && (!p->owner.info.refusal || !keys.fixed)) return p;
    }
    plugin *p = add_plugin(s, path);
    if (!p) return NULL;
    p->device = status.st_dev;
    p->inode = status.st_ino;
    kw_scope step = kw_scope_open();
    open_file(&step, p);
    finish_step(&step, p);
    return p;
}

void open_plugin(kw_scope *s, const char *path) {
    find_or_open(s, path);
}

static void start_plugin(plugin *p) {
    if (p->starting || p->owner.info.refusal) return;
    p->starting = true;
    kw_scope step = kw_scope_open();
    const char *needs = p->descriptor.needs;
    for (const char *name; (name = next_word(&step, &needs));) {
        plugin *needed = plugin_named(name);
        if (needed) start_plugin(needed);
        if (!needed || !needed->owner.active)
            kw_fail(&step, KW_UNSUPPORTED, "it needs the plugin \"%s\", which is not loaded", name);
    }
    owner *outer = step.thread->loading;
    step.thread->loading = &p->owner;
    if (kw_ok(&step)) p->descriptor.init(&step);
    step.thread->loading = outer;
    if (finish_step(&step, p)) activate_owner(&p->owner);
}

void start_plugins(kw_scope *s) {
    for (plugin *p = plugins; p && kw_ok(s); p = p->next) start_plugin(p);
}

void kw_load_plugin(kw_scope *s, const char *path) {
    if (!check_started(s)) return;
    lock_registry();
    plugin *p = find_or_open(s, path);
    if (p) start_plugin(p);
    if (p && p->owner.info.refusal)
        kw_fail(s, KW_INVALID, "cannot load the plugin %s: %s", path, p->owner.info.refusal);
    unlock_registry();
}

int64_t kw_plugins(kw_scope *s, const kw_plugin_info *const **list) {
    lock_registry();
    int64_t n = 0;
    for (const plugin *p = plugins; p; p = p->next) n++;
    const kw_plugin_info **found = kw_alloc(s, n, sizeof *found);
    n = 0;
    for (const plugin *p = plugins; found && p; p = p->next) found[n++] = &p->owner.info;
    unlock_registry();
    *list = found;
    return n;
}

/* Opening plugins and running their init, all or nothing. None is ever closed: its tensors, its threads
 * and its exit handlers may outlive any request to. */
#include "io/trust.h"
#include "loader.h"

#include <dlfcn.h>
#include <errno.h>
#include <keyway/private/sized.h>
#include <string.h>
#include <sys/stat.h>

typedef struct plugin {
    owner owner;
    kw_plugin descriptor;
    dev_t device; /* With the inode, the file's identity under any path. */
    ino_t inode;
    const kw_plugin *linked;
    bool starting;
    bool ran_out; /* Of memory, which is no fault of its own. */
    struct plugin *next;
} plugin;

static plugin *plugins;
static plugin **plugins_end = &plugins;

static plugin *add_plugin(kw_scope *s, const char *path) {
    const char *file = path ? basename(path) : "a linked plugin";
    const char *name = keep_text(s, kw_format(s, "%.*s", (int)strcspn(file, "."), file));
    if (path) path = keep_text(s, path);
    plugin *added = kw_ok(s) ? calloc(1, sizeof *added) : NULL;
    if (!added) {
        fail_out_of_memory(s);
        return NULL;
    }
    added->owner.info = (kw_plugin_info){.name = name, .path = path};
    *plugins_end = added;
    plugins_end = &added->next;
    return added;
}

/* Closes the scope of one step of loading, and refuses the plugin if the step failed. Running out of memory fails `s`
 * too, or a program would go on with whichever plugins happened to fit. */
static bool finish_step(kw_scope *s, kw_scope *step, plugin *p) {
    bool succeeded = kw_ok(step);
    p->ran_out = kw_error_kind(step) == KW_OUT_OF_MEMORY;
    if (!succeeded) refuse_owner(&p->owner, p->ran_out ? NULL : kw_error_message(step));
    if (p->ran_out) {
        kw_error_context(step, "cannot load the plugin %s", p->owner.info.path ?: p->owner.info.name);
        kw_error_move(s, step);
    }
    kw_scope_close(step);
    return succeeded;
}

/* The plugin of this name that has been accepted so far, if any. */
static plugin *plugin_named(const char *name) {
    plugin *p = plugins;
    while (p && (p->owner.info.refusal || !p->descriptor.name || strcmp(p->descriptor.name, name) != 0)) p = p->next;
    return p;
}

/* A later minor version is no obstacle: whatever it needs and this library lacks fails by its own name. */
static void take_descriptor(kw_scope *s, plugin *p, const kw_plugin *given) {
    if (!KW_CHECK(s, given->abi_major == KW_ABI_MAJOR,
                  "it needs ABI %" PRIu32 ".%" PRIu32 " but this library has %d.%d; rebuild it against these headers",
                  given->abi_major, given->abi_minor, KW_ABI_MAJOR, KW_ABI_MINOR)) {
        return;
    }
    kw_plugin descriptor;
    READ_SIZED(descriptor, given, init);
    if (!KW_CHECK(s, descriptor.name && *descriptor.name && descriptor.init, "its descriptor needs a name and an init"))
        return;
    const plugin *namesake = plugin_named(descriptor.name);
    p->owner.info.name = descriptor.name;
    if (KW_CHECK(s, !namesake, "the plugin of that name in %s comes first",
                 namesake->owner.info.path ?: "the program")) {
        p->descriptor = descriptor;
    }
}

/* When an allocation fails, either errno still says so or dlerror sets it again. */
static void *open_library(kw_scope *s, const char *path) {
    /* Without a slash, dlopen would search the system's directories. */
    path = kw_format(s, "%s%s", strchr(path, '/') ? "" : "./", path);
    if (!kw_ok(s)) return NULL;
    errno = 0;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (library) return library;
    int cause = errno;
    const char *reason = dlerror();
    kw_fail(s, cause == ENOMEM || errno == ENOMEM ? KW_OUT_OF_MEMORY : KW_INVALID, "%s", reason);
    return NULL;
}

/* Whoever can replace this library may write plugins too. If that is everybody, as on a file system without modes, it
 * excuses only the plugins below its own folder. */
static void check_writers(kw_scope *s, const char *path) {
    const char *home = library_directory(s);
    struct stat peer = {0};
    stat(home, &peer);
    const char *shipped = kw_format(s, "%s/", home);
    if (strncmp(path, shipped, strlen(shipped)) != 0) peer.st_mode &= ~S_IWOTH;
    check_trusted_file(s, path, &peer);
}

static void open_file(kw_scope *s, plugin *p) {
    check_writers(s, p->owner.info.path);
    check_elf_file(s, p->owner.info.path);
    void *library = open_library(s, p->owner.info.path);
    if (!library) return;
    const kw_plugin *descriptor = dlsym(library, "kw_plugin_descriptor");
    void *its_library = dlsym(library, "kw_start");
    if (KW_CHECK(s, descriptor, "it is not a Keyway plugin, as it has no kw_plugin_descriptor") &&
        KW_CHECK(s, !its_library || its_library == (void *)kw_start,
                 "it brings a second copy of libkeyway; link it against libkeyway.so.%d", KW_ABI_MAJOR)) {
        take_descriptor(s, p, descriptor);
    }
}

/* A plugin that ran out of memory starts over, in the place that it had. */
static void open_recorded(kw_scope *s, plugin *p) {
    if (!kw_ok(s)) return;
    p->owner.info.refusal = NULL;
    p->descriptor = (kw_plugin){0};
    p->starting = false;
    kw_scope step = kw_scope_open();
    if (p->linked) {
        take_descriptor(&step, p, p->linked);
    } else {
        open_file(&step, p);
    }
    finish_step(s, &step, p);
}

void add_linked_plugin(kw_scope *s, const kw_plugin *descriptor) {
    plugin *p = plugins;
    while (p && p->linked != descriptor) p = p->next;
    if (p && !p->ran_out) return;
    if (!p && !(p = add_plugin(s, NULL))) return;
    p->linked = descriptor;
    open_recorded(s, p);
}

/* Once the runtime has started, a refused file gets another chance: it may have been half copied. */
static plugin *find_file(const struct stat *status) {
    for (plugin *p = plugins; p; p = p->next) {
        bool same_file = !p->linked && p->device == status->st_dev && p->inode == status->st_ino;
        if (same_file && (!p->owner.info.refusal || p->ran_out || !keys.fixed)) return p;
    }
    return NULL;
}

static plugin *find_or_open(kw_scope *s, const char *path) {
    struct stat status = {0};
    plugin *p = stat(path, &status) == 0 ? find_file(&status) : NULL;
    if (p && !p->ran_out) return p;
    if (!p && !(p = add_plugin(s, path))) return NULL;
    p->device = status.st_dev;
    p->inode = status.st_ino;
    open_recorded(s, p);
    return p;
}

void open_plugin(kw_scope *s, const char *path) {
    find_or_open(s, path);
}

static void start_plugin(kw_scope *s, plugin *p) {
    if (p->starting || p->owner.info.refusal) return;
    p->starting = true;
    kw_scope step = kw_scope_open();
    const char *needs = p->descriptor.needs;
    for (const char *name; (name = next_word(&step, &needs));) {
        plugin *needed = plugin_named(name);
        if (needed) start_plugin(&step, needed);
        if (!needed || !needed->owner.active)
            kw_fail(&step, KW_UNSUPPORTED, "it needs the plugin \"%s\", which is not loaded", name);
    }
    owner *outer = step.thread->loading;
    step.thread->loading = &p->owner;
    if (kw_ok(&step)) p->descriptor.init(&step);
    step.thread->loading = outer;
    if (finish_step(s, &step, p)) activate_owner(&p->owner);
}

static bool is_in_default_directory(const plugin *p) {
    kw_names directories = kw_plugin_dirs();
    const char *directory = directories.at[directories.n - 1], *path = p->owner.info.path;
    return path && strncmp(path, directory, strlen(directory)) == 0 && strrchr(path, '/') == path + strlen(directory);
}

/* By name, so that who gets a key does not depend on the order of files, directories or linked plugins. Those of the
 * default directory come last, so that a vendor can take a key from one of Keyway's own. */
static plugin *next_to_start(void) {
    plugin *first = NULL;
    for (plugin *p = plugins; p; p = p->next) {
        if (p->starting || p->owner.info.refusal) continue;
        int place = first ? is_in_default_directory(p) - is_in_default_directory(first) : -1;
        if ((place ?: strcmp(p->descriptor.name, first->descriptor.name)) < 0) first = p;
    }
    return first;
}

void start_plugins(kw_scope *s) {
    for (plugin *p; kw_ok(s) && (p = next_to_start());) start_plugin(s, p);
}

void kw_load_plugin(kw_scope *s, const char *path) {
    if (!check_started(s)) return;
    lock_registry();
    plugin *p = find_or_open(s, path);
    if (p) start_plugin(s, p);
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

/* The libraries that the process has mapped: where this one is, and which ones should not be there twice. */
#include "loader.h"

#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

static const char *find_library_directory(kw_scope *s) {
    /* The loader noted it when it mapped the library, so a change of working directory since does no harm. */
    char *origin = kw_alloc(s, PATH_MAX, 1);
    Dl_info info;
    errno = 0;
    void *library = dladdr((void *)library_directory, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!library && errno == ENOMEM) fail_out_of_memory(s);
    if (!KW_CHECK(s, library && dlinfo(library, RTLD_DI_ORIGIN, origin) == 0, "cannot tell where libkeyway is"))
        return "";
    char *resolved = kw_alloc(s, PATH_MAX, 1);
    return resolved && realpath(origin, resolved) ? resolved : origin;
}

const char *library_directory(kw_scope *s) {
    static const char *known;
    const char *directory = known ?: keep_text(s, find_library_directory(s));
    if (kw_ok(s)) known = directory;
    return directory;
}

typedef struct census {
    kw_scope *s;
    kw_names stems;
    const char *paths;
    int count;
} census;

/* A wheel may rename a library to libgomp-<hash>.so.1. */
static int count_library(struct dl_phdr_info *library, size_t size, void *data) {
    (void)size;
    census *found = data;
    const char *slash = strrchr(library->dlpi_name, '/');
    const char *name = slash ? slash + 1 : library->dlpi_name;
    for (int64_t i = 0; i < found->stems.n; i++) {
        size_t n = strlen(found->stems.at[i]);
        if (strncmp(name, found->stems.at[i], n) != 0 || (name[n] != '.' && name[n] != '-')) continue;
        found->paths = kw_format(found->s, "%s%s%s", found->paths, found->count++ ? " and " : "", library->dlpi_name);
    }
    return 0;
}

/* The paths of the libraries with these stems, if there are several; otherwise NULL. */
static const char *repeated(kw_scope *s, kw_names stems) {
    census found = {s, stems, "", 0};
    dl_iterate_phdr(count_library, &found);
    return found.count > 1 ? found.paths : NULL;
}

void check_single_library(kw_scope *s) {
    const char *paths = repeated(s, KW_NAMES("libkeyway"));
    if (paths) kw_fail(s, KW_INVALID, "the process has two copies of Keyway, %s; use one installation", paths);
}

/* Its schema may yet come, so this is no error; but more often the name is mistyped. */
static const char *unmet_warning(kw_scope *s, const kw_registration *kernel) {
    kw_find_op(s, kernel->op->name);
    char reason[512];
    (void)snprintf(reason, sizeof reason, "%s", kw_error_message(s));
    if (kw_error_kind(s) == KW_UNSUPPORTED) kw_error_clear(s);
    return kw_format(s, "a kernel of \"%s\" cannot run: %s", kernel->owner->info.name ?: "the program", reason);
}

kw_names kw_warnings(kw_scope *s) {
    enum { MOST = 20 };
    const char **warnings = kw_alloc(s, MOST, sizeof *warnings);
    if (!warnings) return (kw_names){0};
    int64_t n = 0;
    const char *paths = repeated(s, KW_NAMES("libgomp", "libomp", "libiomp5"));
    if (paths) {
        warnings[n++] = kw_format(
            s, "the process has more than one OpenMP runtime, whose threads compete for the cores: %s", paths);
    }
    const kw_registration *const *unmet;
    int64_t n_unmet = unmet_kernels(s, &unmet);
    for (int64_t i = 0; i < n_unmet && n < MOST && kw_ok(s); i++) warnings[n++] = unmet_warning(s, unmet[i]);
    return (kw_names){warnings, n};
}

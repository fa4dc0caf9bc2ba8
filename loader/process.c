/* The libraries that the process has mapped: where this one is, and which ones should not be there twice. */
#include "loader.h"

#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <link.h>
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

kw_names kw_warnings(kw_scope *s) {
    const char **warnings = kw_alloc(s, 1, sizeof *warnings);
    const char *paths = repeated(s, KW_NAMES("libgomp", "libomp", "libiomp5"));
    if (!warnings || !paths) return (kw_names){warnings, 0};
    *warnings =
        kw_format(s, "the process has more than one OpenMP runtime, whose threads compete for the cores: %s", paths);
    return (kw_names){warnings, 1};
}

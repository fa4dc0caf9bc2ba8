#include "late_library.h"

#include <dlfcn.h>

bool open_late_library(kw_scope *s, kw_names files, kw_names symbols, void *table) {
    void *library = NULL;
    const char *file = NULL, *reason = NULL;
    for (int64_t i = 0; !library && i < files.n; i++) {
        file = files.at[i];
        library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
        if (!library && !reason) reason = kw_format(s, "%s", dlerror());
    }
    if (!library) kw_fail(s, KW_DEVICE_ERROR, "%s", reason ?: "no library is named");
    void **functions = table;
    for (int64_t i = 0; kw_ok(s) && i < symbols.n; i++) {
        functions[i] = dlsym(library, symbols.at[i]);
        if (!functions[i]) kw_fail(s, KW_DEVICE_ERROR, "%s is too old: it lacks %s", file, symbols.at[i]);
    }
    return kw_ok(s);
}

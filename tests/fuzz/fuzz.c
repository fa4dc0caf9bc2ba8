#include "fuzz.h"

#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

void give_up(const char *message) {
    fprintf(stderr, "%s\n", message);
    abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    kw_scope scope = kw_scope_open();
    try_input(&scope, data, size);
    if (kw_error_kind(&scope) == KW_INTERNAL) give_up(kw_error_message(&scope));
    kw_scope_close(&scope);
    return 0;
}

const char *as_file(const void *data, size_t size) {
    static int file = -1;
    static char path[32];
    if (file < 0) {
        file = memfd_create("input", 0);
        snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    }
    if (pwrite(file, data, size, 0) != (ssize_t)size || ftruncate(file, (off_t)size) != 0)
        give_up("cannot write a file");
    return path;
}

void start_once(const kw_plugin *linked) {
    static bool started;
    if (started) return;
    started = true;
    kw_scope scope = kw_scope_open();
    kw_start(&scope, &(kw_start_options){.settings = KW_NAMES("lazy.device=cpu", "cpu.cache_mib=0"),
                                         .plugins = (const kw_plugin *const[]){linked, NULL}});
    if (!kw_ok(&scope)) give_up(kw_error_message(&scope));
    kw_storage_new(&scope, kw_host_device(), 0);
    if (!kw_ok(&scope)) give_up(kw_error_message(&scope));
    kw_scope_close(&scope);
}

void touch(kw_scope *s, const kw_tensor *t) {
    if (!kw_ok(s) || t->numel == 0) return;
    int64_t last = 0;
    for (int32_t d = 0; d < t->dim; d++) last += (t->sizes[d] - 1) * t->strides[d];
    kw_load_element(s, t->dtype, kw_data(t));
    kw_load_element(s, t->dtype, (const char *)kw_data(t) + last * kw_dtype_size(t->dtype));
}

/* The linker sends the readers' mappings here. The rest of a file's last page is readable, so the sanitizer must be
 * told that it is not the file's. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
void *__real_mmap64(void *at, size_t bytes, int protection, int flags, int file, off_t offset);
int __real_munmap(void *at, size_t bytes);

static size_t rest_of_page(size_t bytes) {
    return -bytes % (size_t)getpagesize();
}

void *__wrap_mmap64(void *at, size_t bytes, int protection, int flags, int file, off_t offset) {
    char *start = __real_mmap64(at, bytes, protection, flags, file, offset);
    if (start != MAP_FAILED) __asan_poison_memory_region(start + bytes, rest_of_page(bytes));
    return start;
}

int __wrap_munmap(void *at, size_t bytes) {
    __asan_unpoison_memory_region((char *)at + bytes, rest_of_page(bytes));
    return __real_munmap(at, bytes);
}
/* NOLINTEND(bugprone-reserved-identifier) */

#include "support.h"

#include <ftw.h>
#include <keyway/random.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

static kw_scope scope;
kw_scope *s = &scope;
static char scratch[256];

/* Text that does not depend on the scope, which may have failed. */
static KW_PRINTF(1) const char *say(const char *format, ...) {
    static char text[4096];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    return text;
}

void open_scope(void) {
    if (!scope.thread) scope = kw_scope_open();
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

void close_scope(void) {
    if (*scratch) nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    if (!scope.thread) return;
    cr_expect(kw_ok(s), "%s", kw_error_message(s));
    kw_scope_close(s);
}

/* Every run of a test sees the same random numbers. */
static void start(const kw_start_options *options) {
    kw_start(s, options);
    kw_scope without_aten = kw_scope_open();
    if (kw_ok(s)) kw_generator_seed(&without_aten, NULL, 67280421310721);
    kw_scope_close(&without_aten);
}

void start_runtime(void) {
    open_scope();
    start(NULL);
    EXPECT_OK();
}

void start_with_config(const char *text) {
    open_scope();
    start(&(kw_start_options){.config = scratch_file("keyway.conf", text, strlen(text))});
}

void start_with_plugin(void (*init)(kw_scope *)) {
    static kw_plugin plugin = {sizeof plugin, KW_ABI_MAJOR, KW_ABI_MINOR, "test"};
    plugin.init = init;
    open_scope();
    start(&(kw_start_options){.plugins = (const kw_plugin *const[]){&plugin, NULL}});
    EXPECT_OK();
}

static int32_t count_two(kw_scope *scope) {
    (void)scope;
    return 2;
}

static void *allocate(kw_scope *scope, int32_t index, size_t bytes) {
    (void)scope, (void)index;
    return malloc(bytes);
}

static void release(int32_t index, void *memory, size_t bytes) {
    (void)index, (void)bytes;
    free(memory);
}

static void copy_bytes(kw_scope *scope, kw_place to, kw_place from, size_t bytes) {
    (void)scope;
    memcpy((char *)to.memory + to.offset, (char *)from.memory + from.offset, bytes);
}

kw_backend heap_backend(const char *name, const char *key) {
    return (kw_backend){sizeof(kw_backend), name, key, .count = count_two, .allocate = allocate, .free = release,
                        .copy = copy_bytes};
}

const char *scratch_path(const char *name) {
    open_scope();
    if (!*scratch) {
        snprintf(scratch, sizeof scratch, "%s/keyway-test-XXXXXX", getenv("TMPDIR") ?: "/tmp");
        cr_assert_not_null(mkdtemp(scratch));
    }
    return kw_format(s, "%s/%s", scratch, name);
}

const char *scratch_file(const char *name, const void *bytes, size_t n) {
    const char *path = scratch_path(name);
    FILE *file = fopen(path, "wb");
    cr_assert(file && fwrite(bytes, 1, n, file) == n && fclose(file) == 0, "cannot write %s", path);
    return path;
}

shell_result shell(const char *format, ...) {
    open_scope();
    va_list values;
    va_start(values, format);
    char *command;
    cr_assert_geq(vasprintf(&command, format, values), 0);
    va_end(values);
    /* A child that inherits Criterion's sandbox variable would take itself for a test. */
    FILE *pipe = popen(kw_format(s, "exec 2>&1; unset BXFI_MAP; %s", command), "r");
    free(command);
    cr_assert_not_null(pipe);
    char *output = NULL;
    size_t capacity = 0;
    bool spoke = getdelim(&output, &capacity, '\0', pipe) > 0;
    shell_result result = {pclose(pipe), spoke ? kw_format(s, "%s", output) : ""};
    free(output);
    result.status = WIFEXITED(result.status) ? WEXITSTATUS(result.status) : 128 + WTERMSIG(result.status);
    return result;
}

static int parts_of(kw_dtype dtype) {
    return kw_dtype_kind(dtype) == KW_KIND_COMPLEX ? 2 : 1;
}

kw_tensor *tensor_of(kw_dtype dtype, kw_ints sizes, kw_floats numbers) {
    kw_tensor *t = kw_tensor_new(s, kw_host_device(), dtype, sizes, NULL);
    EXPECT_OK();
    cr_assert_eq(t->numel * parts_of(dtype), numbers.n, "the sizes do not fit %" PRId64 " numbers", numbers.n);
    for (int64_t i = 0; i < t->numel; i++) {
        kw_value number = parts_of(dtype) == 2 ? kw_complex_value(&numbers.at[2 * i]) : kw_float(numbers.at[i]);
        kw_store_element(dtype, (char *)kw_data(t) + i * kw_dtype_size(dtype), number);
    }
    return t;
}

static kw_floats numbers_of(kw_tensor *t) {
    t = kw_to_host(s, t);
    int parts = parts_of(t->dtype);
    double *numbers = kw_alloc(s, t->numel * parts, sizeof *numbers);
    for (int64_t i = 0; numbers && i < t->numel; i++) {
        kw_value number = kw_load_element(s, t->dtype, (char *)kw_data(t) + i * kw_dtype_size(t->dtype));
        numbers[i * parts] = kw_as_float(number);
        if (number.tag == KW_TAG_COMPLEX) numbers[i * parts + 1] = number.floats[1];
    }
    return (kw_floats){numbers, numbers ? t->numel * parts : 0};
}

const char *numbers_differ(kw_tensor *got, kw_floats want, double tolerance) {
    kw_floats numbers = numbers_of(got);
    if (!kw_ok(s)) return kw_error_message(s);
    if (numbers.n != want.n) return say("%" PRId64 " numbers, expected %" PRId64, numbers.n, want.n);
    for (int64_t i = 0; i < want.n; i++) {
        double x = numbers.at[i];
        double y = want.at[i];
        if (x == y || (isnan(x) && isnan(y)) || (isfinite(y) && fabs(x - y) <= tolerance * (1 + fabs(y)))) continue;
        return say("number %" PRId64 " is %.17g, expected %.17g", i, x, y);
    }
    return NULL;
}

const char *tensors_differ(kw_tensor *got, kw_tensor *want, double tolerance) {
    if (!kw_ok(s)) return kw_error_message(s);
    const char *got_text = kw_tensor_text(s, got);
    const char *want_text = kw_tensor_text(s, want);
    if (strcmp(got_text, want_text) != 0) return say("%s, expected %s", got_text, want_text);
    return numbers_differ(got, numbers_of(want), tolerance);
}

const char *text_lacks(const char *text, kw_names words) {
    for (int64_t i = 0; i < words.n; i++) {
        if (!text || !strstr(text, words.at[i])) return say("\"%s\" is not in: %s", words.at[i], text ?: "NULL");
    }
    return NULL;
}

const char *error_differs(kw_status kind, kw_names words) {
    const char *why = text_lacks(kw_error_message(s), words);
    if (kw_error_kind(s) != kind) {
        why = say("the outcome is \"%s\", expected \"%s\": %s", kw_status_name(kw_error_kind(s)), kw_status_name(kind),
                  kw_error_message(s));
    }
    kw_error_clear(s);
    return why;
}

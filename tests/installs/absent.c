/* In a build with no optional dependency, each feature that needs one fails and says what is missing. */
#include <keyway/keyway.h>
#include <stdio.h>
#include <string.h>

static void multiply_doubles(kw_scope *s, kw_tensor *x) {
    kw_tensor *doubles = kw_to(s, x, KW_FLOAT64);
    kw_mm(s, doubles, doubles);
}

static void use_opencl(kw_scope *s, kw_tensor *x) {
    kw_to_device(s, x, kw_parse_device(s, "opencl"), KW_FLOAT32);
}

static void use_onednn(kw_scope *s, kw_tensor *x) {
    kw_to_mkldnn(s, x);
}

static void use_mpi(kw_scope *s, kw_tensor *x) {
    kw_c10d_functional_all_reduce(s, x, "sum", kw_none());
}

static const struct {
    void (*use)(kw_scope *s, kw_tensor *x);
    const char *says;
} features[] = {{multiply_doubles, "OpenBLAS"},
                {use_opencl, "no loaded plugin"},
                {use_onednn, "no loaded plugin"},
                {use_mpi, "\"mpi\""}};

int main(void) {
    int failures = 0;
    for (int64_t i = 0; i < KW_COUNT(features); i++) {
        kw_scope scope = kw_scope_open(), *s = &scope;
        kw_start(s, NULL);
        features[i].use(s, kw_ones(s, KW_INTS(64, 64)));
        const char *message = kw_ok(s) ? "no error" : kw_error_message(s);
        printf("%s: %s\n", features[i].says, message);
        failures += !strstr(message, features[i].says);
        kw_scope_close(s);
    }
    return failures > 0;
}

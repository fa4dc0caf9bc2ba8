#include "support.h"

#include <keyway/named.h>
#include <stdio.h>

TestSuite(configuration, .fini = close_scope);

static kw_tensor *complex_one(void) {
    return TENSOR(KW_COMPLEX64, KW_INTS(1), 1, 2);
}

static void start_without(const char *key) {
    char config[64];
    snprintf(config, sizeof config, "[keys]\ndisable = %s\n", key);
    start_with_config(config);
    EXPECT_NUMBERS(kw_mul(s, complex_one(), kw_scalar(s, 2)), 2, 4);
}

Test(configuration, conjugate_switched_off) {
    start_without("Conjugate");
    kw_conj(s, complex_one());
    EXPECT_ERROR(KW_UNSUPPORTED, "Conjugate", "disable");
    EXPECT_NUMBERS(kw_conj(s, VECTOR(3)), 3);
    EXPECT_NUMBERS(kw_conj_physical(s, complex_one()), 1, -2);
}

Test(configuration, negative_switched_off) {
    start_without("Negative");
    kw_imag(s, kw_conj(s, complex_one()));
    EXPECT_ERROR(KW_UNSUPPORTED, "Negative", "disable");
    EXPECT_NUMBERS(kw_imag(s, complex_one()), 2);
}

Test(configuration, zerotensor_switched_off) {
    start_without("ZeroTensor");
    kw__efficientzerotensor(s, KW_INTS(2));
    EXPECT_ERROR(KW_UNSUPPORTED, "ZeroTensor", "disable");
}

Test(configuration, named_switched_off) {
    start_without("Named");
    kw_refine_names(s, VECTOR(1), KW_DIMNAMES(s, "N"));
    EXPECT_ERROR(KW_UNSUPPORTED, "Named", "disable");
}

/* The library looks for plugins beside itself, so a copy of it sees only those that are copied with it. */
Test(configuration, absent_plugins, .init = open_scope) {
    static const char request[] = "{\"storages\": [{\"dtype\": \"complex64\", \"data\": [1, 2]}],"
                                  " \"inputs\": [{\"storage\": 0, \"shape\": [1], \"stride\": [1], \"offset\": 0}],"
                                  " \"steps\": [{\"op\": \"aten::%s\", \"args\": [%s]}], \"outputs\": [1]}";
    static const struct {
        const char *op, *args, *named_in_error;
    } calls[] = {{"conj", "{\"value\": 0}", "Conjugate"},
                 {"_neg_view", "{\"value\": 0}", "Negative"},
                 {"_efficientzerotensor", "[2]", "ZeroTensor"},
                 {"rename", "{\"value\": 0}, [\"N\"]", "unknown operator aten::rename"}};
    const char *lib = scratch_path("lib");
    shell("mkdir -p %1$s/keyway && cd " BUILD_DIR
          " && cp libkeyway.so.1 %1$s && cp plugins/aten.so plugins/cpu.so %1$s/keyway",
          lib);
    for (int i = 0; i < KW_COUNT(calls); i++) {
        const char *line = kw_format(s, request, calls[i].op, calls[i].args);
        shell_result reply = shell("echo '%s' | LD_LIBRARY_PATH=%s " BUILD_DIR "/tools/keyway replay -", line, lib);
        EXPECT_TEXT(reply.output, "unsupported", calls[i].named_in_error);
    }
}

Test(configuration, another_priority_order_changes_no_result) {
    start_with_config("[keys]\npriority = reference\n");
    kw_tensor *z = kw_refine_names(s, complex_one(), KW_DIMNAMES(s, "N"));
    kw_tensor *both = kw__neg_view(s, kw_conj(s, z));
    kw_add_(s, both, kw_add(s, z, kw__efficientzerotensor(s, KW_INTS(1))));
    EXPECT_NUMBERS(z, 0, 4);
    kw_values names = kw_named_names(s, kw_mul(s, both, z));
    EXPECT_OK();
    cr_expect_str_eq(names.at[0].string, "N");
}

#include "support.h"

#include <keyway/named.h>
#include <stdio.h>

TestSuite(switched_off, .fini = close_scope);

static kw_tensor *complex_one(void) {
    return TENSOR(KW_COMPLEX64, KW_INTS(1), 1, 2);
}

static void start_without(const char *key) {
    char config[64];
    snprintf(config, sizeof config, "[keys]\ndisable = %s\n", key);
    start_with_config(config);
    EXPECT_NUMBERS(kw_mul(s, complex_one(), kw_scalar(s, 2)), 2, 4);
}

Test(switched_off, conjugate) {
    start_without("Conjugate");
    kw_conj(s, complex_one());
    EXPECT_ERROR(KW_UNSUPPORTED, "Conjugate", "disable");
    EXPECT_NUMBERS(kw_conj(s, VECTOR(3)), 3);
    EXPECT_NUMBERS(kw_conj_physical(s, complex_one()), 1, -2);
}

Test(switched_off, negative) {
    start_without("Negative");
    kw_imag(s, kw_conj(s, complex_one()));
    EXPECT_ERROR(KW_UNSUPPORTED, "Negative", "disable");
    EXPECT_NUMBERS(kw_imag(s, complex_one()), 2);
}

Test(switched_off, zerotensor) {
    start_without("ZeroTensor");
    kw__efficientzerotensor(s, KW_INTS(2));
    EXPECT_ERROR(KW_UNSUPPORTED, "ZeroTensor", "disable");
}

Test(switched_off, named) {
    start_without("Named");
    kw_refine_names(s, VECTOR(1), KW_DIMNAMES(s, "N"));
    EXPECT_ERROR(KW_UNSUPPORTED, "Named", "disable");
}

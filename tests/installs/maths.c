/* The CPU's vectorized loops against libm. It needs no Criterion, which cannot start its workers under QEMU. */
#include <keyway/keyway.h>
#include <math.h>
#include <stdio.h>

enum { N = 256 };

static const struct {
    const char *name;
    kw_tensor *(*ours)(kw_scope *s, kw_tensor *x);
    double (*libm)(double x);
} functions[] = {
    {"acos", kw_acos, acos},    {"atanh", kw_atanh, atanh}, {"erfc", kw_erfc, erfc},
    {"expm1", kw_expm1, expm1}, {"log1p", kw_log1p, log1p}, {"tan", kw_tan, tan},
};

int main(void) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    kw_start(s, NULL);
    kw_tensor *x = kw_linspace(s, kw_float(-0.9), kw_float(0.9), N);
    x = kw_to(s, x, KW_BFLOAT16); /* Its loops keep constants in registers across each call. */
    kw_tensor *inputs = kw_to(s, x, KW_FLOAT64);
    for (int64_t f = 0; f < KW_COUNT(functions); f++) {
        kw_tensor *y = kw_to(s, functions[f].ours(s, x), KW_FLOAT64);
        for (int64_t i = 0; i < N && kw_ok(s); i++) {
            double input = ((const double *)kw_data(inputs))[i], got = ((const double *)kw_data(y))[i];
            double want = functions[f].libm(input);
            KW_CHECK(s, fabs(got - want) <= 0x1p-8 * fabs(want), "%s(%g) is %g, not %g", functions[f].name, input, got,
                     want);
        }
    }
    bool failed = !kw_ok(s);
    if (failed) puts(kw_error_message(s));
    kw_scope_close(s);
    return failed;
}

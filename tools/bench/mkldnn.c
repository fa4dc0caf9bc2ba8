/* Times convolutions and linear layers on dense tensors and on mkldnn ones. Arguments are settings, so
 * `mkldnn.override=false` shows the CPU's own kernels. */
#include "checking.h"

#include <keyway/keyway.h>
#include <keyway/private/clock.h>
#include <math.h>
#include <stdio.h>

static const struct layer {
    const char *name;
    int64_t rank, input[4], weight[4], groups;
    bool transposed;
} layers[] = {
    {"linear 1x768x3072", 2, {1, 768}, {3072, 768}},
    {"linear 128x768x3072", 2, {128, 768}, {3072, 768}},
    {"conv 3x3, 64 at 56x56", 4, {1, 64, 56, 56}, {64, 64, 3, 3}, 1},
    {"conv 3x3, 512 at 7x7", 4, {1, 512, 7, 7}, {512, 512, 3, 3}, 1},
    {"depthwise, 144 at 56x56", 4, {1, 144, 56, 56}, {144, 1, 3, 3}, 144},
    {"transposed, 64 at 28x28", 4, {1, 64, 28, 28}, {64, 64, 3, 3}, 1, true},
};

static kw_tensor *apply(kw_scope *s, const struct layer *l, kw_tensor *x, kw_tensor *weight, kw_tensor *bias) {
    if (l->rank == 2) return kw_linear_ex(s, x, weight, bias);
    return kw_convolution(s, x, weight, bias, KW_INTS(1), KW_INTS(l->weight[2] / 2), KW_INTS(1), l->transposed,
                          KW_INTS(0), l->groups);
}

static double best_microseconds(kw_scope *s, const struct layer *l, kw_dtype dtype, bool opaque) {
    enum { RUNS = 12 };
    kw_ints sizes[] = {{l->input, l->rank}, {l->weight, l->rank}, {l->weight, 1}};
    kw_tensor *t[3], *exact[3];
    for (int i = 0; i < 3; i++) {
        t[i] = kw_to(s, kw_randn(s, sizes[i]), dtype);
        exact[i] = kw_to(s, t[i], KW_FLOAT64);
        if (opaque && i < 2) t[i] = kw_to_mkldnn(s, t[i]);
    }
    kw_tensor *got = kw_to_dense(s, apply(s, l, t[0], t[1], t[2]));
    check_close(s, got, apply(s, l, exact[0], exact[1], exact[2]), dtype == KW_FLOAT32 ? 1e-5 : 1e-2);

    double best = INFINITY;
    for (int i = 0; i < RUNS; i++) {
        double start = milliseconds();
        kw_drop(s, apply(s, l, t[0], t[1], t[2]));
        best = fmin(best, 1e3 * (milliseconds() - start));
    }
    return best;
}

int main(int argc, char **argv) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    kw_start(s, &(kw_start_options){.settings = {(const char *const *)argv + 1, argc - 1}});
    for (const struct layer *l = layers; l < layers + KW_COUNT(layers) && kw_ok(s); l++) {
        for (int i = 0; i < 4; i++) {
            kw_dtype dtype = i < 2 ? KW_FLOAT32 : KW_BFLOAT16;
            double best = best_microseconds(s, l, dtype, i % 2);
            printf("%s, %s%s\t%.2f\n", l->name, kw_dtype_name(dtype), i % 2 ? " mkldnn" : "", best);
        }
        kw_scope_reset(s);
    }
    bool failed = !kw_ok(s);
    if (failed) (void)fprintf(stderr, "%s\n", kw_error_message(s));
    kw_scope_close(s);
    return failed;
}

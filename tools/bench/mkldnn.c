/* Times convolutions and linear layers on dense tensors and on mkldnn ones. Arguments are settings, so
 * `mkldnn.override=false` shows the CPU's own kernels. */
#include <keyway/keyway.h>
#include <stdio.h>
#include <time.h>

static const struct layer {
    const char *name;
    int64_t rank, input[4], weight[4], groups;
    bool transposed;
} layers[] = {
    {"linear 4x32x32", 2, {4, 32}, {32, 32}},
    {"linear 16x128x128", 2, {16, 128}, {128, 128}},
    {"linear 1x768x3072", 2, {1, 768}, {3072, 768}},
    {"linear 16x384x1536", 2, {16, 384}, {1536, 384}},
    {"linear 128x768x3072", 2, {128, 768}, {3072, 768}},
    {"conv 3x3, 8 at 16x16", 4, {1, 8, 16, 16}, {8, 8, 3, 3}, 1},
    {"conv 7x7, 3 at 112x112", 4, {1, 3, 112, 112}, {64, 3, 7, 7}, 1},
    {"conv 3x3, 64 at 56x56", 4, {1, 64, 56, 56}, {64, 64, 3, 3}, 1},
    {"conv 1x1, 256 at 56x56", 4, {1, 256, 56, 56}, {64, 256, 1, 1}, 1},
    {"conv 3x3, 512 at 7x7", 4, {1, 512, 7, 7}, {512, 512, 3, 3}, 1},
    {"depthwise, 144 at 56x56", 4, {1, 144, 56, 56}, {144, 1, 3, 3}, 144},
    {"depthwise, 576 at 14x14", 4, {1, 576, 14, 14}, {576, 1, 3, 3}, 576},
    {"transposed, 64 at 28x28", 4, {1, 64, 28, 28}, {64, 64, 3, 3}, 1, true},
};

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static void run(kw_scope *s, const struct layer *l, kw_tensor *x, kw_tensor *weight, kw_tensor *bias) {
    kw_scope call = kw_scope_within(s);
    if (l->rank == 2) {
        kw_linear_ex(&call, x, weight, bias);
    } else {
        kw_convolution(&call, x, weight, bias, KW_INTS(1), KW_INTS(l->weight[2] / 2), KW_INTS(1), l->transposed,
                       KW_INTS(0), l->groups);
    }
    kw_scope_close(&call);
}

static double best_time(kw_scope *s, const struct layer *l, kw_dtype dtype, bool opaque) {
    enum { RUNS = 12 };
    kw_tensor *x = kw_to(s, kw_randn(s, (kw_ints){l->input, l->rank}), dtype);
    kw_tensor *weight = kw_to(s, kw_randn(s, (kw_ints){l->weight, l->rank}), dtype);
    kw_tensor *bias = kw_to(s, kw_randn(s, KW_INTS(l->weight[0])), dtype);
    if (opaque) {
        x = kw_to_mkldnn(s, x);
        weight = kw_to_mkldnn(s, weight);
    }
    double best = 0;
    for (int i = 0; i < RUNS; i++) {
        double start = microseconds();
        run(s, l, x, weight, bias);
        double elapsed = microseconds() - start;
        if (i == 0 || elapsed < best) best = elapsed;
    }
    return best;
}

int main(int argc, char **argv) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    kw_start(s, &(kw_options){.settings = {(const char *const *)argv + 1, argc - 1}});
    printf("%-24s %10s %10s %10s %10s\n", "microseconds", "float32", "as mkldnn", "bfloat16", "as mkldnn");
    for (const struct layer *l = layers; l < layers + KW_COUNT(layers) && kw_ok(s); l++) {
        printf("%-24s", l->name);
        for (int i = 0; i < 4; i++) printf(" %10.1f", best_time(s, l, i < 2 ? KW_FLOAT32 : KW_BFLOAT16, i % 2));
        printf("\n");
        kw_scope_reset(s);
    }
    bool failed = !kw_ok(s);
    if (failed) (void)fprintf(stderr, "%s\n", kw_error_message(s));
    kw_scope_close(s);
    return failed;
}

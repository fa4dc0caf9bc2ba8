/* keyway bench calls: the cost of one call on one thread, through the public API and the real plugins. */
#include "command.h"

#include <keyway/autograd.h>
#include <keyway/inspect.h>
#include <keyway/plugin.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { ROUNDS = 15 };

typedef struct stopwatch {
    kw_scope *s;   /* Owns the inputs. */
    kw_scope turn; /* Owns the results of one call. */
    int64_t calls; /* In each round. */
    int64_t calls_left;
    int rounds_begun;
    double round_start;
    double best;
} stopwatch;

static double nanoseconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static bool next_round(stopwatch *w) {
    if (w->rounds_begun > 0) {
        kw_scope_close(&w->turn);
        w->best = fmin(w->best, (nanoseconds_now() - w->round_start) / (double)w->calls);
    }
    if (w->rounds_begun++ == ROUNDS || !kw_ok(w->s)) return false;
    w->turn = kw_scope_within(w->s);
    w->calls_left = w->calls - 1;
    w->round_start = nanoseconds_now();
    return true;
}

/* Releases the last call's results. True for as long as another call is to be timed. */
static inline bool timing(stopwatch *w) {
    if (w->calls_left-- == 0) return next_round(w);
    kw_scope_reset(&w->turn);
    return true;
}

static const char *const layers[] = {"BenchOuter", "BenchMiddle", "BenchInner"};

static void identity(kw_call *c) {
    kw_return(c, kw_arg_tensor(c, 0));
}

/* A real kernel, which a call must visit. Like libtorch's peer, it redispatches as its last act. */
static void pass_down(kw_call *c) {
    kw_fallthrough(c);
}

static void define_identity(kw_scope *s, const char *name) {
    kw_define(s, kw_format(s, "%s(Tensor x) -> Tensor", name), NULL);
    kw_register_kernel(s, name, kw_find_key(s, "CPU"), identity);
    kw_register_kernel(s, name, kw_find_key(s, "Autograd"), kw_fallthrough);
}

/* The layers start switched off, so only the row that includes them meets them. */
static void init(kw_scope *s) {
    define_identity(s, "bench::noop");
    define_identity(s, "bench::layered");
    for (int64_t i = 0; i < KW_COUNT(layers); i++) {
        kw_key key = kw_claim_layer(s, layers[i], &(kw_layer){.struct_size = sizeof(kw_layer)});
        kw_register_kernel(s, "bench::layered", key, pass_down);
    }
}

static kw_tensor *one(kw_scope *s) {
    return kw_tensor_from(s, &(float){1}, KW_FLOAT32, KW_INTS(1));
}

static void time_identity(kw_scope *s, stopwatch *w, const char *name) {
    const kw_op *op = kw_find_op(s, name);
    kw_tensor *x = one(s);
    while (timing(w)) {
        kw_value argument = kw_tensor_value(x), result;
        kw_dispatch(&w->turn, op, &argument, 1, &result, 1);
    }
}

static void time_noop(kw_scope *s, stopwatch *w) {
    time_identity(s, w, "bench::noop");
}

static void time_noop_3_layers(kw_scope *s, stopwatch *w) {
    for (int64_t i = 0; i < KW_COUNT(layers); i++) kw_include(s, kw_find_key(s, layers[i]), true);
    time_identity(s, w, "bench::layered");
}

static void time_empty(kw_scope *s, stopwatch *w) {
    (void)s;
    while (timing(w)) kw_empty(&w->turn, KW_INTS(4, 4));
}

static void time_view(kw_scope *s, stopwatch *w) {
    kw_tensor *square = kw_tensor_new(s, kw_host_device(), KW_FLOAT32, KW_INTS(4, 4), NULL);
    while (timing(w)) kw_view(&w->turn, square, KW_INTS(16));
}

static void time_add_1(kw_scope *s, stopwatch *w) {
    kw_tensor *x = one(s);
    while (timing(w)) kw_add(&w->turn, x, x);
}

static void time_add_meta(kw_scope *s, stopwatch *w) {
    kw_tensor *x = kw_tensor_new(s, kw_parse_device(s, "meta"), KW_FLOAT32, KW_INTS(4, 4), NULL);
    while (timing(w)) kw_add(&w->turn, x, x);
}

static void time_add_1_autograd(kw_scope *s, stopwatch *w) {
    kw_tensor *x = kw_set_requires_grad(s, one(s), true);
    while (timing(w)) kw_add(&w->turn, x, x);
}

/* Forward and gradients of a 32-64-10 perceptron on a batch of 8. */
static void time_mlp_step(kw_scope *s, stopwatch *w) {
    kw_tensor *x = kw_randn(s, KW_INTS(8, 32));
    kw_tensor *y = kw_randn(s, KW_INTS(8, 10));
    const kw_ints sizes[] = {KW_INTS(64, 32), KW_INTS(64), KW_INTS(10, 64), KW_INTS(10)};
    kw_tensor *p[KW_COUNT(sizes)];
    for (int64_t i = 0; i < KW_COUNT(p); i++) p[i] = kw_set_requires_grad(s, kw_randn(s, sizes[i]), true);
    while (timing(w)) {
        kw_scope *turn = &w->turn;
        kw_tensor *hidden = kw_relu(turn, kw_linear_ex(turn, x, p[0], p[1]));
        kw_tensor *loss = kw_mse_loss(turn, kw_linear_ex(turn, hidden, p[2], p[3]), y);
        kw_gradients(turn, KW_TENSORS(loss), (kw_tensors){p, KW_COUNT(p)}, NULL);
    }
}

static const struct benchmark {
    const char *name;
    int64_t calls;
    const char *needs; /* Plugins, separated by spaces. */
    void (*time)(kw_scope *s, stopwatch *w);
} benchmarks[] = {
    {"noop", 200000, "cpu", time_noop},
    {"noop_3_layers", 200000, "cpu", time_noop_3_layers},
    {"empty", 50000, "aten cpu", time_empty},
    {"view", 50000, "aten cpu", time_view},
    {"add_1", 50000, "aten cpu", time_add_1},
    {"add_meta", 50000, "aten meta", time_add_meta},
    {"add_1_autograd", 20000, "aten cpu autograd", time_add_1_autograd},
    {"mlp_step", 500, "aten cpu autograd", time_mlp_step},
};

static bool is_loaded(kw_scope *s, const char *name) {
    const kw_plugin_info *const *plugins;
    int64_t n = kw_plugins(s, &plugins);
    for (int64_t i = 0; i < n; i++) {
        if (!plugins[i]->refusal && strcmp(plugins[i]->name, name) == 0) return true;
    }
    return false;
}

static bool can_run(kw_scope *s, const struct benchmark *row) {
    kw_names needs = split_text(s, row->needs, " ");
    for (int64_t i = 0; i < needs.n; i++) {
        if (!is_loaded(s, needs.at[i])) return false;
    }
    return true;
}

static void report(kw_scope *s, const struct benchmark *row) {
    kw_scope scope = kw_scope_within(s);
    stopwatch w = {.s = &scope, .calls = row->calls, .best = INFINITY};
    row->time(&scope, &w);
    if (kw_ok(&scope)) printf("%s\t%.1f\n", row->name, w.best);
    kw_error_context(&scope, "%s", row->name);
    kw_scope_close(&scope);
}

static void bench(kw_scope *s, const invocation *line) {
    choose_name(s, "benchmark", line->operands.at[0], KW_NAMES("calls"));
    kw_set_default_device(s, kw_host_device());
    for (int64_t i = 0; i < KW_COUNT(benchmarks) && kw_ok(s); i++) {
        if (can_run(s, &benchmarks[i])) report(s, &benchmarks[i]);
    }
}

static const kw_plugin plugin = {sizeof(kw_plugin), KW_ABI_MAJOR, KW_ABI_MINOR, .name = "bench", .init = init};
static const kw_plugin *const linked_plugins[] = {&plugin, NULL};

COMMAND(.name = "bench", .operands = "calls", .summary = "Measure the cost of a call",
        .details = "Prints name<TAB>nanoseconds, the best of 15 rounds. A row whose plugin is absent is left out.",
        .plugins = linked_plugins, .run = bench);

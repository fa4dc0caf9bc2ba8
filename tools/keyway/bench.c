/* keyway bench calls: the cost of one call, through the public API and the real plugins. */
#include "command.h"

#include <keyway/autograd.h>
#include <keyway/inspect.h>
#include <keyway/plugin.h>
#include <keyway/private/clock.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum { ROUNDS = 15, MAX_CALLERS = 256 };

/* Shared by the threads that make calls. A round lasts from when all are ready until all are done. */
typedef struct stopwatch {
    const struct benchmark *row;
    _Atomic int64_t n_callers, n_ready, rounds_begun;
    double round_start;
    double best_round;
} stopwatch;

typedef struct caller {
    _Alignas(128) kw_scope turn; /* Owns the results of one call. */
    kw_scope inputs;
    stopwatch *watch;
} caller;

struct benchmark {
    const char *name;
    int64_t calls;     /* In each round. */
    const char *needs; /* Plugins, separated by spaces. */
    kw_tensor *(*time)(kw_scope *s, caller *me);
    const char *result; /* As kw_tensor_text writes it. */
    double sum;         /* Of its elements, or 0 if they are not known. */
};

/* Waits for the other callers. Returns how many calls to make, or 0 after the last round. */
static int64_t next_round(caller *me) {
    stopwatch *w = me->watch;
    int64_t round = w->rounds_begun;
    if (round == 0) me->turn = kw_scope_within(&me->inputs);
    if (++w->n_ready == w->n_callers) {
        double now = 1e6 * milliseconds();
        if (round > 0) w->best_round = fmin(w->best_round, now - w->round_start);
        w->round_start = now;
        w->n_ready = 0;
        w->rounds_begun++;
    }
    while (w->rounds_begun == round) sched_yield();
    return round < ROUNDS ? w->row->calls : 0;
}

/* Runs the statement after it for each call of each round, once the results of the call before are released. */
#define TIMED(me)                                                                                                      \
    for (int64_t left; (left = next_round(me)) != 0;)                                                                  \
        for (; left != 0 && (kw_scope_reset(&(me)->turn), true); left--)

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

static kw_tensor *time_identity(kw_scope *s, caller *me, const char *name) {
    const kw_op *op = kw_find_op(s, name);
    kw_value argument = kw_tensor_value(one(s));
    kw_value result = kw_none();
    TIMED(me) kw_dispatch(&me->turn, op, &argument, 1, &result, 1);
    return result.tensor;
}

static kw_tensor *time_noop(kw_scope *s, caller *me) {
    return time_identity(s, me, "bench::noop");
}

static kw_tensor *time_noop_3_layers(kw_scope *s, caller *me) {
    for (int64_t i = 0; i < KW_COUNT(layers); i++) kw_include(s, kw_find_key(s, layers[i]), true);
    return time_identity(s, me, "bench::layered");
}

static kw_tensor *time_empty(kw_scope *s, caller *me) {
    (void)s;
    kw_tensor *result = NULL;
    TIMED(me) result = kw_empty(&me->turn, KW_INTS(4, 4));
    return result;
}

static kw_tensor *time_view(kw_scope *s, caller *me) {
    kw_tensor *square = kw_ones(s, KW_INTS(4, 4));
    kw_tensor *result = NULL;
    TIMED(me) result = kw_view(&me->turn, square, KW_INTS(16));
    return result;
}

static kw_tensor *time_add(caller *me, kw_tensor *x) {
    kw_tensor *result = NULL;
    TIMED(me) result = kw_add(&me->turn, x, x);
    return result;
}

static kw_tensor *time_add_1(kw_scope *s, caller *me) {
    return time_add(me, one(s));
}

static kw_tensor *time_add_meta(kw_scope *s, caller *me) {
    return time_add(me, kw_tensor_new(s, kw_parse_device(s, "meta"), KW_FLOAT32, KW_INTS(4, 4), NULL));
}

static kw_tensor *time_add_1_autograd(kw_scope *s, caller *me) {
    return time_add(me, kw_set_requires_grad(s, one(s), true));
}

/* Forward and gradients of a 32-64-10 perceptron on a batch of 8. */
static kw_tensor *time_mlp_step(kw_scope *s, caller *me) {
    kw_tensor *x = kw_randn(s, KW_INTS(8, 32));
    kw_tensor *y = kw_randn(s, KW_INTS(8, 10));
    const kw_ints sizes[] = {KW_INTS(64, 32), KW_INTS(64), KW_INTS(10, 64), KW_INTS(10)};
    kw_tensor *p[KW_COUNT(sizes)];
    for (int64_t i = 0; i < KW_COUNT(p); i++) p[i] = kw_set_requires_grad(s, kw_randn(s, sizes[i]), true);
    kw_tensors grads = {0};
    TIMED(me) {
        kw_scope *turn = &me->turn;
        kw_tensor *hidden = kw_relu(turn, kw_linear_ex(turn, x, p[0], p[1]));
        kw_tensor *loss = kw_mse_loss(turn, kw_linear_ex(turn, hidden, p[2], p[3]), y);
        grads = kw_gradients(turn, KW_TENSORS(loss), (kw_tensors){p, KW_COUNT(p)}, NULL);
    }
    return grads.n > 0 ? grads.at[0] : NULL;
}

static const struct benchmark benchmarks[] = {
    {"noop", 200000, "cpu", time_noop, "float32[1]", 1},
    {"noop_3_layers", 200000, "cpu", time_noop_3_layers, "float32[1]", 1},
    {"empty", 50000, "aten cpu", time_empty, "float32[4, 4]"},
    {"view", 50000, "aten cpu", time_view, "float32[16]", 16},
    {"add_1", 50000, "aten cpu", time_add_1, "float32[1]", 2},
    {"add_meta", 50000, "aten meta", time_add_meta, "float32[4, 4]"},
    {"add_1_autograd", 20000, "aten cpu autograd", time_add_1_autograd, "float32[1]", 2},
    {"mlp_step", 500, "aten cpu autograd", time_mlp_step, "float32[64, 32]"},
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

static void check_result(kw_scope *s, const struct benchmark *row, const kw_tensor *result) {
    const char *text = kw_tensor_text(s, result);
    if (!KW_CHECK(s, strcmp(text, row->result) == 0, "it gave %s, not %s", text, row->result) || !row->sum) return;
    double sum = 0;
    for (int64_t i = 0; i < result->numel; i++) sum += ((const float *)kw_data(result))[i];
    if (sum != row->sum) kw_fail(s, KW_INTERNAL, "its elements add up to %g, not %g", sum, row->sum);
}

/* Each caller has tensors of its own. It leaves any error in its `inputs`. */
static void *make_calls(void *data) {
    caller *me = data;
    me->inputs = kw_scope_open();
    kw_set_default_device(&me->inputs, kw_host_device());
    kw_tensor *result = me->watch->row->time(&me->inputs, me);
    check_result(&me->turn, me->watch->row, result);
    kw_scope_close(&me->turn);
    kw_scope_reset(&me->inputs);
    return NULL;
}

static void report(kw_scope *s, const struct benchmark *row, int64_t n_callers) {
    stopwatch w = {row, n_callers, .best_round = INFINITY};
    caller callers[MAX_CALLERS];
    pthread_t threads[MAX_CALLERS];
    for (int64_t i = 0; i < n_callers; i++) callers[i].watch = &w;
    int64_t n = 1;
    while (n < n_callers && pthread_create(&threads[n], NULL, make_calls, &callers[n]) == 0) n++;
    if (n < n_callers) kw_fail(s, KW_OUT_OF_MEMORY, "only %" PRId64 " threads could be started", n);
    w.n_callers = n;
    make_calls(&callers[0]);
    for (int64_t i = 1; i < n; i++) pthread_join(threads[i], NULL);
    for (int64_t i = 0; i < n; i++) kw_error_move(s, &callers[i].inputs);
    if (kw_ok(s)) printf("%s\t%.1f\n", row->name, w.best_round / (double)(row->calls * n));
    kw_error_context(s, "%s", row->name);
}

static void register_operators(kw_scope *s, int64_t n) {
    double start = 1e6 * milliseconds();
    kw_scope each = kw_scope_within(s);
    for (int64_t i = 0; i < n && kw_ok(&each); i++) {
        define_identity(&each, kw_format(&each, "bench::extra_%" PRId64, i));
        kw_scope_reset(&each);
    }
    kw_scope_close(&each);
    if (kw_ok(s)) printf("register\t%.1f\n", (1e6 * milliseconds() - start) / (double)n);
}

static void bench(kw_scope *s, const invocation *line) {
    choose_name(s, "benchmark", line->operands.at[0], KW_NAMES("calls"));
    int64_t n_callers = option_count(line, "callers", 1);
    if (!KW_CHECK(s, n_callers <= MAX_CALLERS, "--callers can be at most %d, not %" PRId64, MAX_CALLERS, n_callers)) {
        return blame_usage(s);
    }
    if (option_given(line, "operators")) register_operators(s, option_count(line, "operators", 0));
    for (int64_t i = 0; i < KW_COUNT(benchmarks) && kw_ok(s); i++) {
        if (can_run(s, &benchmarks[i])) report(s, &benchmarks[i], n_callers);
    }
}

static const option_row options[] = {
    {"callers", "N", "Call from N threads at once, and divide the time by all their calls", .is_count = true},
    {"operators", "N", "First register N more operators, and print the time for one as `register`", .is_count = true},
};

static const kw_plugin plugin = {sizeof(kw_plugin), KW_ABI_MAJOR, KW_ABI_MINOR, .name = "bench", .init = init};
static const kw_plugin *const linked_plugins[] = {&plugin, NULL};

COMMAND(.name = "bench", .operands = "calls", .summary = "Measure the cost of a call",
        .details = "Prints name<TAB>nanoseconds, the best of 15 rounds. A row whose plugin is absent is left out.",
        OPTIONS(options), .plugins = linked_plugins, .run = bench);

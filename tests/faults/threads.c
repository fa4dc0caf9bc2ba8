/* Calls from several threads while kernels come and go and plugins load. It checks the results in any build, and is
 * meant for the thread sanitizer. */
#include "jobs.h"

#include <keyway/inspect.h>
#include <keyway/text.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { N_WORKERS = 6, N_ROUNDS = 6 };

static atomic_bool is_over;
static atomic_int n_turns, n_failures;
static kw_tensor *shared_tensor;
static const kw_tokenizer *shared_tokenizer;
static const kw_op *changing_op;
static const kw_key *first_keys;
static int64_t n_first_keys;

static void give_data(kw_call *c) {
    kw_return_value(c, kw_int(*(const int64_t *)c->data));
}

static kw_registration *register_number(kw_scope *s, const int64_t *number, const char *overrides) {
    return kw_register(s, &(kw_kernel_spec){.op = "race::number",
                                            .key = kw_host_device().key,
                                            .kernel = give_data,
                                            .data = number,
                                            .overrides = overrides});
}

static void call_changing_kernels(kw_scope *s) {
    kw_tensor *view = kw_view(s, shared_tensor, KW_INTS(2, 1));
    kw_values got = kw_invoke(s, changing_op, KW_VALUES(kw_tensor_value(view)), NULL);
    KW_CHECK(s, got.at[0].i == 1 || got.at[0].i == 2, "race::number gave %" PRId64, got.at[0].i);
    double sum = kw_as_float(kw_item(s, kw_sum(s, kw_neg(s, view))));
    KW_CHECK(s, sum == -2, "the sum is %g", sum);
}

/* Until its plugin has loaded, the device is refused. */
static void use_late_device(kw_scope *s) {
    kw_scope trying = kw_scope_open();
    kw_device device = kw_require_device(&trying, kw_parse_device(&trying, "acme"));
    bool is_there = kw_ok(&trying);
    kw_scope_close(&trying);
    if (!is_there) return;
    double sum = kw_as_float(kw_item(s, kw_sum(s, kw_to_device(s, shared_tensor, device, KW_FLOAT32))));
    KW_CHECK(s, sum == 2, "the sum on acme is %g", sum);
}

static void describe_keys(kw_scope *s) {
    for (int64_t i = 0; i < n_first_keys; i++) {
        const kw_key_info *info = kw_describe_key(s, first_keys[i]);
        KW_CHECK(s, !info->device || kw_backend_of(info->backend), "%s has a device but no backend", info->device);
    }
}

static void share_tokenizer(kw_scope *s) {
    static const char text[] = "ab é 11 ab";
    int64_t n_ids;
    const int64_t *ids = kw_encode(s, shared_tokenizer, text, sizeof text - 1, 0, &n_ids);
    const char *again = kw_decode(s, shared_tokenizer, ids, n_ids, false, NULL);
    KW_CHECK(s, strstr(again, "ab"), "the text came back as \"%s\"", again);
}

static void list_registry(kw_scope *s) {
    const kw_op *const *ops;
    const kw_plugin_info *const *plugins;
    KW_CHECK(s, kw_ops(s, &ops) > 0 && kw_plugins(s, &plugins) > 0, "nothing is listed");
}

/* Whichever thread first ends a job sets the result that the others must get. */
static void run_job(kw_scope *s, int i) {
    static _Atomic double usual_results[N_JOBS];
    if (jobs[i].registers) return;
    double result = jobs[i].run(s), usual = 0;
    bool is_first = atomic_compare_exchange_strong_explicit(&usual_results[i], &usual, result, memory_order_relaxed,
                                                            memory_order_relaxed);
    KW_CHECK(s, is_first || same_result(result, usual), "\"%s\" gave %.17g for %.17g", jobs[i].name, result, usual);
}

static void report(kw_scope *s) {
    if (kw_ok(s)) return;
    printf("# %s\n", kw_error_message(s));
    n_failures++;
    kw_error_clear(s);
}

/* The registry's lock orders the threads that take it, and would hide a race, so some workers never ask for it. */
static void *work(void *takes_locks) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    for (int turn = 0; turn < N_JOBS || !is_over; turn++) {
        call_changing_kernels(s);
        describe_keys(s);
        share_tokenizer(s);
        if (takes_locks) {
            use_late_device(s);
            list_registry(s);
            run_job(s, turn % N_JOBS);
        }
        report(s);
        kw_scope_reset(s);
        if (takes_locks) atomic_fetch_add_explicit(&n_turns, 1, memory_order_relaxed);
    }
    kw_scope_close(s);
    return NULL;
}

/* Relaxed, as an ordering of the test's own would hide the library's races. */
static void let_workers_run(void) {
    int target = atomic_load_explicit(&n_turns, memory_order_relaxed) + N_WORKERS;
    while (atomic_load_explicit(&n_turns, memory_order_relaxed) < target) usleep(100);
}

static void observe(kw_call *c, kw_hop hop, const kw_entry_info *entry, void *data) {
    (void)c, (void)hop, (void)entry, (void)data;
}

static void change_registry(kw_scope *s, int round) {
    static const int64_t two = 2;
    kw_registration *added[] = {
        register_number(s, &two, "host"),
        kw_register(s,
                    &(kw_kernel_spec){
                        .op = "aten::neg", .key = kw_host_device().key, .kernel = kw_decline, .overrides = "cpu"}),
        kw_register_fallback(s, kw_find_key(s, "AutogradXLA"), kw_fallthrough),
        kw_observe(s, observe, NULL),
        kw_define(s, kw_format(s, "race::extra%d(Tensor x) -> Tensor", round), NULL),
    };
    let_workers_run();
    for (int i = 0; i < KW_COUNT(added); i++) kw_unregister(added[i]);
    let_workers_run();
}

/* "failing" claims two backends before it is refused. */
static void load_plugin(kw_scope *s, int round) {
    static const char *const paths[N_ROUNDS] = {"loader/definer", "loader/failing", "faults/late",
                                                "loader/plus1",   "loader/failing", "loader/plus2"};
    kw_load_plugin(s, kw_format(s, BUILD_DIR "/tests/%s.so", paths[round]));
    if (round % 3 == 1 && kw_error_kind(s) == KW_INVALID) kw_error_clear(s);
    let_workers_run();
}

int main(void) {
    static const int64_t one = 1;
    kw_scope scope = kw_scope_open(), *s = &scope;
    prepare_model(s);
    shared_tensor = kw_ones(s, KW_INTS(2));
    shared_tokenizer = kw_tokenizer_load(s, SOURCE_DIR "/tests/fuzz/tokenizers/byte_level.json");
    kw_define(s, "race::number(Tensor x) -> int", NULL);
    register_number(s, &one, NULL);
    changing_op = kw_find_op(s, "race::number");
    n_first_keys = kw_keys(s, &first_keys);

    pthread_t workers[N_WORKERS];
    for (int i = 0; i < N_WORKERS; i++) pthread_create(&workers[i], NULL, work, i % 2 ? workers : NULL);
    for (int round = 0; round < N_ROUNDS; round++) {
        change_registry(s, round);
        load_plugin(s, round);
    }
    is_over = true;
    for (int i = 0; i < N_WORKERS; i++) pthread_join(workers[i], NULL);
    report(s);
    kw_scope_close(s);
    printf("%sok - calls while the registry changes\n1..1\n", n_failures ? "not " : "");
    return n_failures > 0;
}

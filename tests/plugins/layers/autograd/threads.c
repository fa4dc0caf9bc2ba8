/* Backward on several threads, and a caller's state on its workers. */
#include "graphs.h"

#include <keyway/autocast.h>
#include <keyway/hooks.h>
#include <pthread.h>
#include <string.h>

TestSuite(threads, .init = start_runtime, .fini = close_scope);

enum { N_WORKERS = 4, N_TURNS = 500 };

typedef struct worker {
    pthread_t thread;
    const kw_object *snapshot;
    bool (*work)(kw_scope *in, kw_tensor *t);
    kw_tensor *tensor;
    bool succeeded;
} worker;

static void *run_worker(void *data) {
    worker *w = data;
    kw_scope in = kw_scope_open();
    kw_thread_restore(&in, w->snapshot);
    w->succeeded = w->work(&in, w->tensor) && kw_ok(&in);
    kw_scope_close(&in);
    return NULL;
}

static void run_workers(int n, bool (*work)(kw_scope *in, kw_tensor *t), kw_tensor *t) {
    worker workers[N_WORKERS];
    for (int i = 0; i < n; i++) {
        workers[i] = (worker){.snapshot = kw_thread_snapshot(s), .work = work, .tensor = t};
        cr_assert_eq(pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]), 0);
    }
    for (int i = 0; i < n; i++) {
        pthread_join(workers[i].thread, NULL);
        cr_expect(workers[i].succeeded, "worker %d", i);
    }
}

static bool train(kw_scope *in, kw_tensor *shared) {
    kw_scope turn = kw_scope_within(in);
    for (int i = 0; i < N_TURNS; i++) {
        kw_backward_ex(&turn, KW_TENSORS(kw_sum(&turn, shared)), (kw_tensors){0}, OPTIONS(.retain_graph = true));
        kw_scope_reset(&turn);
    }
    kw_scope_close(&turn);
    return true;
}

Test(threads, passes_through_shared_nodes_and_leaves_lose_nothing) {
    kw_tensor *x = LEAF(1, 2);
    run_workers(N_WORKERS, train, kw_mul(s, x, x));
    EXPECT_NUMBERS(kw_tensor_grad(s, x), 2 * N_WORKERS * N_TURNS, 4 * N_WORKERS * N_TURNS);
}

static kw_tensor *square_from_worker;

static bool square(kw_scope *in, kw_tensor *t) {
    square_from_worker = kw_retain(kw_mul(in, t, t));
    return true;
}

Test(threads, a_graph_that_goes_to_a_worker_and_back_runs_in_order) {
    kw_tensor *x = LEAF(1, 2);
    run_workers(1, square, x);
    kw_tensor *y = kw_adopt(s, square_from_worker);
    kw_tensor *z = kw_add(s, kw_mul(s, y, y), y);
    EXPECT_NUMBERS(gradient_of(z, x), 6, 36); /* 4 x^3 + 2 x */
}

static bool records_nothing(kw_scope *in, kw_tensor *t) {
    return !kw_requires_grad(in, kw_exp(in, t));
}

Test(threads, workers_record_nothing_while_the_caller_has_gradients_off) {
    kw_tensor *large = kw_set_requires_grad(s, kw_ones(s, KW_INTS(1 << 20)), true);
    kw_set_grad_enabled(s, false);
    run_workers(N_WORKERS, records_nothing, large);
}

static int n_cosines;

static void count_cosines(kw_call *c) {
    n_cosines += strcmp(kw_op_name(c->op), "aten::cos") == 0;
    kw_dispatch(kw_call_scope(c), c->op, c->args, c->n_args, c->results, c->n_results);
    c->n_returned = c->n_results;
}

static bool run_backward(kw_scope *in, kw_tensor *loss) {
    kw_backward(in, loss);
    return kw_autocast_dtype(in, kw_host_device()) == KW_BFLOAT16;
}

Test(threads, backward_on_a_worker_runs_under_the_mode_and_autocast_of_the_caller) {
    static const kw_mode counter = {sizeof counter, "counter", .dispatch = count_cosines};
    kw_tensor *x = LEAF(0);
    kw_tensor *loss = kw_sin(s, x);
    kw_set_autocast(s, kw_host_device(), KW_BFLOAT16);
    kw_push_mode(s, &counter, NULL);
    run_workers(1, run_backward, loss);
    cr_expect_eq(n_cosines, 1);
    EXPECT_NUMBERS(kw_tensor_grad(s, x), 1);
}

/* Models that write to their own tensors, and threads that share a model. */
#include "builder.h"

#include <pthread.h>

TestSuite(sessions, .init = start_runtime, .fini = close_scope);

#define BUFFER_AND_X STATE("buffer", "w") INPUT(T("x"))
#define ADD_X_TO(target, result) BINARY("add_.Tensor", T(target), T("x"), result)

/* Each adds x to w, which starts as [1, 2], and returns the sum. */
static const program accumulators[] = {
    {.inputs = BUFFER_AND_X, .nodes = ADD_X_TO("w", "y")},
    {.nodes = ADD_X_TO("w", "y")},
    {.inputs = BUFFER_AND_X,
     .nodes = BINARY("add.Tensor", T("w"), T("x"), "y"),
     .outputs = MUTATION("buffer", "w", "y") OUTPUT(T("y"))},
    {.inputs = BUFFER_AND_X, .nodes = UNARY("alias.default", T("w"), "v") ADD_X_TO("v", "y")},
    {.inputs = BUFFER_AND_X,
     .nodes = NO_GRAD(GRAPH(T("x") T("b"), ADD_X_TO("b", "c"), T("c")), UNNAMED(T("x")) UNNAMED(T("w")), "y")},
    {.inputs = STATE("parameter", "tied") BUFFER_AND_X,
     .weights = WEIGHT("w", "weight_0", PAIR) WEIGHT("tied", "weight_0", FLOATS(INT(1) INT(2), INT(2) INT(1), 0)),
     .nodes = ADD_X_TO("w", "y"),
     .outputs = OUTPUT(T("tied"))},
};

Test(sessions, carry_their_own_writes_until_reset) {
    kw_dict x = KW_DICT({"x", VECTOR(10, 20)});
    for (int64_t i = 0; i < KW_COUNT(accumulators); i++) {
        kw_model *model = load_program(&accumulators[i]);
        kw_session *session = kw_session_new(s, model);
        kw_session_run(s, session, x);
        EXPECT_NUMBERS(output(kw_session_run(s, session, x), 0), 21, 42);
        EXPECT_NUMBERS(output(kw_model_run(s, model, x), 0), 11, 22);
        kw_session_reset(s, session);
        EXPECT_NUMBERS(output(kw_session_run(s, session, x), 0), 11, 22);
    }
}

Test(sessions, share_what_the_graph_only_reads) {
    kw_model *model = load_program(&(program){.inputs = BUFFER_AND_X});
    kw_session *session = kw_session_new(s, model);
    EXPECT_OK();
    cr_expect_eq(kw_dict_get(s, session->buffers, "w"), kw_dict_get(s, model->buffers, "w"));
}

#define NO_AFFINE ARG("weight", NONE) ARG("bias", NONE)
#define STATISTICS ARG("running_mean", T("mean")) ARG("running_var", T("var")) ARG("momentum", FLOAT(0.5))
#define TRAINING ARG("training", BOOL(true)) ARG("eps", FLOAT(1e-05)) ARG("cudnn_enabled", BOOL(false))

Test(sessions, own_the_statistics_that_batch_norm_updates) {
    kw_model *model = load_program(
        &(program){.inputs = STATE("buffer", "mean") STATE("buffer", "var") INPUT(T("x")),
                   .weights = WEIGHT("mean", "weight_0", PAIR) WEIGHT("var", "empty", PAIR),
                   .values = "'x':" FLOATS(INT(2) INT(2), INT(2) INT(1), 0),
                   .nodes = ATEN("batch_norm.default", ARG("input", T("x")) NO_AFFINE STATISTICS TRAINING, T("y"))});
    kw_session *session = kw_session_new(s, model);
    kw_session_run(s, session, KW_DICT({"x", TENSOR(KW_FLOAT32, KW_INTS(2, 2), 2, 4, 4, 8)}));
    EXPECT_OK();
    EXPECT_NUMBERS(kw_dict_get(s, session->buffers, "mean"), 2, 4);
    EXPECT_NUMBERS(kw_dict_get(s, model->buffers, "mean"), 1, 2);
}

Test(sessions, keep_their_model_alive) {
    const char *path = write_archive(&accumulators[0]);
    kw_scope loading = kw_scope_within(s);
    kw_session *session = kw_object_retain(kw_session_new(&loading, kw_model_load(&loading, path, KW_NO_DEVICE)));
    kw_scope_close(&loading);
    EXPECT_NUMBERS(output(kw_session_run(s, session, KW_DICT({"x", VECTOR(1, 1)})), 0), 2, 3);
    kw_object_release(session);
}

enum { N_THREADS = 4, N_RUNS = 500 };

typedef struct worker {
    pthread_t thread;
    const kw_model *model;
    kw_tensor *x;
    kw_tensor *total;
} worker;

static void *accumulate(void *data) {
    worker *w = data;
    kw_scope scope = kw_scope_open();
    kw_session *session = kw_session_new(&scope, w->model);
    for (int i = 0; i < N_RUNS; i++) kw_session_run(&scope, session, KW_DICT({"x", w->x}));
    w->total = kw_retain(kw_ok(&scope) ? session->buffers.at[0].tensor : kw_placeholder());
    kw_scope_close(&scope);
    return NULL;
}

Test(sessions, let_threads_share_one_model) {
    const kw_model *model = load_program(&accumulators[2]);
    EXPECT_OK();
    worker workers[N_THREADS];
    for (int i = 0; i < N_THREADS; i++) {
        workers[i] = (worker){.model = model, .x = VECTOR(i, -i)};
        cr_assert_eq(pthread_create(&workers[i].thread, NULL, accumulate, &workers[i]), 0);
    }
    for (int i = 0; i < N_THREADS; i++) {
        pthread_join(workers[i].thread, NULL);
        EXPECT_NUMBERS(kw_adopt(s, workers[i].total), 1 + N_RUNS * i, 2 - N_RUNS * i);
    }
    EXPECT_NUMBERS(model->buffers.at[0].tensor, 1, 2);
}

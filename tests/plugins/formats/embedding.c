/* What a program that embeds the library needs: archives in memory, control over a session, and ffi.h. */
#include "builder.h"

#include <keyway/ffi.h>
#include <pthread.h>
#include <unistd.h>

TestSuite(embedding, .init = start_runtime, .fini = close_scope);

Test(embedding, a_model_outlives_the_memory_that_it_came_from) {
    size_t size;
    char *bytes = file_bytes(write_archive(&(program){.edits = {{"extra/note", "hello"}}}), &size);
    kw_scope loading = kw_scope_within(s);
    kw_archive *archive = kw_archive_in_memory(&loading, bytes, size);
    kw_model *model = kw_object_retain(kw_archive_load(&loading, archive, NULL, "cpu"));
    cr_expect_str_eq(kw_archive_extra(&loading, archive, "note", NULL), "hello");
    cr_expect_null(kw_archive_extra(&loading, archive, "other", NULL));
    kw_scope_close(&loading);
    memset(bytes, 0, size);
    EXPECT_NUMBERS(output(kw_model_run(s, model, KW_DICT({"x", VECTOR(3, 4)})), 0), 3, 8);
    kw_object_release(model);
    kw_archive_in_memory(s, bytes, size);
    EXPECT_ERROR(KW_INVALID, "zip");
}

Test(embedding, an_unknown_program_is_named_beside_those_there_are) {
    kw_archive_load(s, kw_archive_open(s, write_archive(&(program){0})), "encoder", NULL);
    EXPECT_ERROR(KW_INVALID, "encoder", "model");
}

static void *cancel_soon(void *session) {
    usleep(20000);
    kw_session_cancel(session);
    return NULL;
}

#define ALWAYS GRAPH(T("a"), BINARY("eq.Tensor", T("a"), T("a"), "same") UNARY("all.default", T("same"), "b"), T("b"))
#define NEGATE GRAPH(T("a"), UNARY("neg.default", T("a"), "b"), T("b"))

Test(embedding, another_thread_cancels_an_endless_run, .timeout = 60) {
    kw_session *session = kw_session_new(
        s, load_program(&(program){.nodes = HIGHER("while_loop",
                                                   UNNAMED(ALWAYS) UNNAMED(NEGATE) UNNAMED(
                                                       "{'as_tensors':[{'name':'x'}]},") UNNAMED("{'as_tensors':[]},"),
                                                   T("y"))}));
    EXPECT_OK();
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, cancel_soon, session), 0);
    kw_session_run(s, session, KW_DICT({"x", VECTOR(1, 2)}));
    pthread_join(thread, NULL);
    EXPECT_ERROR(KW_CANCELLED, "cancelled");
}

Test(embedding, a_cancellation_ends_one_run) {
    kw_session *session = kw_session_new(s, load_program(&(program){0}));
    kw_session_cancel(session);
    kw_session_run(s, session, KW_DICT({"x", VECTOR(1, 2)}));
    EXPECT_ERROR(KW_CANCELLED, "cancelled");
    EXPECT_NUMBERS(output(kw_session_run(s, session, KW_DICT({"x", VECTOR(1, 2)})), 0), 1, 4);
}

static int64_t n_threads(void) {
    return strtol(shell("ls /proc/%d/task | wc -l", getpid()).output, NULL, 10);
}

Test(embedding, a_session_of_one_thread_starts_no_other) {
    enum { N = 1 << 22 };
    kw_session *session = kw_session_new(s, load_program(&(program){.values = "'x':" FLOATS(INT(4194304), INT(1), 0),
                                                                    .nodes = UNARY("exp.default", T("x"), "y")}));
    kw_tensor *x = kw_tensor_from(s, kw_alloc(s, N, sizeof(float)), KW_FLOAT32, KW_INTS(N));
    int64_t n_before = n_threads();
    kw_session_set_threads(s, session, 1);
    kw_session_run(s, session, KW_DICT({"x", x}));
    cr_expect_eq(n_threads(), n_before);
    kw_session_set_threads(s, session, -1);
    EXPECT_ERROR(KW_INVALID, "threads", "-1");
}

Test(embedding, an_operator_is_called_with_pointers_and_numbers) {
    kw_tensor *x = kw_tensor_of(s, (const float[]){1, 5, 4, 2}, "float32", (const int64_t[]){2, 2}, 2), *results[2];
    const kw_value *args[] = {kw_argument(s, "Tensor", x, 0), kw_argument(s, "int", &(int64_t){1}, 0)};
    cr_assert_eq(kw_call_operator(s, "aten::max.dim", args, 2, results, 2), 2);
    EXPECT_NUMBERS(results[0], 5, 4);
    cr_expect_str_eq(kw_tensor_dtype(results[1]), "int64");
    cr_expect_eq(kw_tensor_dim(results[1]), 1);

    args[1] = kw_argument(s, "ScalarType", "float64", 0);
    kw_call_operator(s, "aten::to.dtype", args, 2, results, 1);
    cr_expect_str_eq(kw_tensor_dtype(results[0]), "float64");

    kw_argument(s, "Matrix", x, 0);
    EXPECT_ERROR(KW_INVALID, "Matrix");
    kw_tensor_of(s, "", "float33", NULL, 0);
    EXPECT_ERROR(KW_INVALID, "float33");
}

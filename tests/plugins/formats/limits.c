/* The limits on what a file may ask for, and large graphs within them. */
#include "builder.h"

#include <keyway/autograd.h>
#include <keyway/tracing.h>
#include <pthread.h>
#include <sys/resource.h>

TestSuite(limits, .init = start_runtime, .fini = close_scope);

/* A sanitizer reserves terabytes of addresses. */
#ifdef __SANITIZE_ADDRESS__
#define CAPPED ""
#else
#define CAPPED "ulimit -v 200000; ulimit -t 20; "
#endif

static const char *refusal(const char *format, const char *path) {
    shell_result result = shell(CAPPED BUILD_DIR "/tools/keyway %s", kw_format(s, format, path));
    cr_expect_eq(result.status, 1, "%s", result.output);
    return result.output;
}

/* An archive whose directory says that a deflated member unpacks to `bytes`, as that of a bomb does. */
static const char *claiming(const char *member, uint32_t bytes) {
    enum { SIZE_BEFORE_NAME = 22 };
    size_t n;
    char *file = file_bytes(write_archive(&(program){.deflated = true}), &n);
    char *directory = memmem(file, n, "PK\1\2", 4);
    char *name = memmem(directory, file + n - directory, member, strlen(member));
    memcpy(name - SIZE_BEFORE_NAME, &bytes, sizeof bytes);
    return scratch_file("bomb.pt2", file, n);
}

Test(limits, a_member_is_refused_by_its_size_before_it_is_inflated) {
    EXPECT_TEXT(refusal("run %s", claiming("model/data/weights/weight_0", 1 << 30)), "weight_0", "1073741824 bytes",
                "256 MiB and 100 times", "without compression");
    EXPECT_TEXT(refusal("run %s", claiming("model/models/model.json", 1 << 30)), "model.json", "limit is 268435456");
    EXPECT_TEXT(refusal("run %s", claiming("model/data/weights/weight_0", 16)), "weight_0", "damaged");
}

Test(limits, json_is_refused_by_its_count_of_values_before_it_is_parsed) {
    const char *path = scratch_path("many.jsonl");
    shell("(printf '['; head -c 17000000 /dev/zero | tr '\\0' ,) > %s", path);
    EXPECT_TEXT(shell(CAPPED BUILD_DIR "/tools/keyway replay %s", path).output, "line 1", "limit of 16777216 values");
}

Test(limits, json_that_is_nested_without_end) {
    enum { DEPTH = 100000 };
    char *text = memset(kw_alloc(s, DEPTH + 1, 1), '[', DEPTH);
    load_program(&(program){.edits = {{"models/model.json", text}}});
    EXPECT_ERROR(KW_INVALID, "model.json", "depth");
}

Test(limits, text_files_without_end) {
    EXPECT_TEXT(refusal("replay %s", "/dev/zero"), "not UTF-8");
    static const char *const sources[] = {"yes '; a comment'", "yes | tr -d '\\n'"};
    for (int i = 0; i < KW_COUNT(sources); i++) {
        shell_result result = shell(CAPPED "%s | " BUILD_DIR "/tools/keyway keys --config /dev/stdin", sources[i]);
        EXPECT_TEXT(result.output, "over the limit of 1048576 bytes");
    }
}

Test(limits, tensors_cannot_share_bytes_to_outgrow_their_file) {
    enum { N_TENSORS = 20, BYTES = 1000 };
    const char *header = "";
    for (int i = 0; i < N_TENSORS; i++) {
        header = kw_format(s, "%s%s\"t%d\":{\"dtype\":\"I16\",\"shape\":[500],\"data_offsets\":[0,1000]}", header,
                           i ? "," : "{", i);
    }
    uint64_t length = strlen(header) + 1;
    char *file = (char *)kw_format(s, "12345678%s}%*s", header, BYTES, "");
    kw_read_tensors(s, scratch_file("t", memcpy(file, &length, sizeof length), sizeof length + length + BYTES));
    EXPECT_ERROR(KW_INVALID, "overlaps");
}

Test(limits, a_weight_without_data_costs_no_memory) {
    const char *path = write_archive(&(program){.weights = WEIGHT("w", "empty", FLOATS(INT(2), INT(250000000), 0))});
    struct rusage before, after;
    getrusage(RUSAGE_SELF, &before);
    EXPECT_NUMBERS(output(kw_model_run(s, kw_model_load(s, path, KW_NO_DEVICE), KW_DICT({"x", VECTOR(1, 2)})), 0), 0,
                   0);
    getrusage(RUSAGE_SELF, &after);
    cr_expect_lt(after.ru_maxrss - before.ru_maxrss, 500000, "the gigabyte was filled");
}

static kw_model *nested(int depth) {
    const char *nodes = UNARY("neg.default", T("x"), "y");
    for (int i = 0; i < depth; i++)
        nodes = kw_format(s, NO_GRAD(GRAPH(T("x"), "%s", T("y")), UNNAMED(T("x")), "y"), nodes);
    return load_program(&(program){.nodes = nodes});
}

Test(limits, graphs_within_graphs) {
    EXPECT_NUMBERS(output(kw_model_run(s, nested(32), KW_DICT({"x", VECTOR(1, 2)})), 0), -1, -2);
    nested(33);
    EXPECT_ERROR(KW_INVALID, "limit of 32 deep");
}

/* Each turn is a call, a view, and a write through the view. Together they add 1. */
static kw_values count_up(kw_scope *inner, kw_tensors inputs, void *turns) {
    kw_tensor *t = inputs.at[0];
    for (int i = 0; i < *(int *)turns; i++) t = kw_add_(inner, kw_t(inner, kw_clone(inner, t)), kw_scalar(inner, 1));
    kw_value result = kw_hold(inner, kw_list_value(KW_VALUES(kw_tensor_value(t))));
    return (kw_values){result.list, result.n};
}

/* Gives back a copy of the error's message, or of what the traced graphs computed. */
static void *use_a_long_chain(void *turns) {
    kw_scope scope = kw_scope_open(), *inner = &scope;
    kw_tensor *x = kw_set_requires_grad(inner, kw_zeros(inner, KW_INTS(1)), true);
    const kw_aot *pair = kw_aot_new(inner, (kw_procedure){count_up, turns}, KW_TENSORS(x), NULL);
    kw_values traced = kw_graph_run(inner, pair ? pair->forward : NULL, KW_VALUES(kw_tensor_value(x)));
    kw_tensor *y = traced.n > 0 ? traced.at[0].tensor : x;
    kw_graph_text(inner, pair ? pair->backward : NULL);
    kw_tensors gradient = kw_gradients(inner, KW_TENSORS(y), KW_TENSORS(x), NULL);
    double value = kw_as_float(kw_item(inner, y));
    double slope = gradient.n > 0 ? kw_as_float(kw_item(inner, gradient.at[0])) : 0;
    char *outcome = strdup(kw_ok(inner) ? kw_format(inner, "%g %g", value, slope) : kw_error_message(inner));
    kw_scope_close(inner);
    return outcome;
}

Test(limits, a_long_chain_is_traced_run_printed_differentiated_and_freed_on_a_small_stack) {
    int turns = 10000;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    pthread_t thread;
    void *outcome;
    cr_assert_eq(pthread_create(&thread, &small, use_a_long_chain, &turns), 0);
    pthread_join(thread, &outcome);
    cr_expect_str_eq(outcome, "10000 1");
    free(outcome);
}

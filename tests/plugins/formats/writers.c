/* Every writer keeps the old file when it cannot finish, and prints a model's names as text. */
#include "builder.h"

#include <fcntl.h>
#include <keyway/tracing.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

TestSuite(writers, .init = start_runtime, .fini = close_scope);

#define KEYWAY BUILD_DIR "/tools/keyway "
#define DIGITS SOURCE_DIR "/tools/examples/digits/"
#define RUN_DIGITS "run " DIGITS "model.pt2 --input " DIGITS "samples.safetensors "

static void expect_only_the_old_file(const char *what) {
    const char *found = shell("cd %s && ls -A && cat old", scratch_path(".")).output;
    cr_expect_str_eq(found, "old\nas it was", "%s left %.200s", what, found);
}

/* A limit on the size of files stands in for a full disk. */
Test(writers, commands_that_run_out_of_room) {
    static const char *const commands[] = {
        RUN_DIGITS "--output old",
        RUN_DIGITS "--output new.npy",
        RUN_DIGITS "--profile old",
        "trace " DIGITS "model.pt2 --output old",
        "quantize " DIGITS "model.pt2 --calibrate " DIGITS "samples.safetensors --output old",
        "conform --device cpu --only aten::neg --junit old",
        "new-backend acme .",
        "new-layer acme .",
    };
    scratch_file("old", "as it was", 9);
    for (int i = 0; i < KW_COUNT(commands); i++) {
        shell_result result = shell("cd %s && prlimit --fsize=100 " KEYWAY "%s", scratch_path("."), commands[i]);
        cr_expect_eq(result.status, 1, "%s: %s", commands[i], result.output);
        EXPECT_TEXT(result.output, "cannot write", "File too large");
        expect_only_the_old_file(commands[i]);
    }
}

Test(writers, a_device_that_is_full) {
    static const char *const commands[] = {RUN_DIGITS "--output /dev/full", RUN_DIGITS "--profile /dev/full",
                                           "trace " DIGITS "model.pt2 --output /dev/full",
                                           "trace " DIGITS "model.pt2 > /dev/full"};
    for (int i = 0; i < KW_COUNT(commands); i++) {
        shell_result result = shell("(" KEYWAY "%s)", commands[i]);
        cr_expect_eq(result.status, 1, "%s: %s", commands[i], result.output);
        EXPECT_TEXT(result.output, "No space left");
    }
}

static kw_graph *traced(const kw_model *model) {
    kw_tensor *w = model->parameters.at[0].tensor;
    return kw_make_fx(s, (kw_procedure){kw_call_graph, (void *)model->graph}, KW_TENSORS(w, VECTOR(1, 2)), NULL);
}

static void kill_this_process(int unused) {
    (void)unused;
    raise(SIGKILL);
}

Test(writers, a_process_that_is_killed_halfway_leaves_nothing) {
    int probe = open(scratch_path("."), O_TMPFILE | O_WRONLY, 0);
    if (probe < 0) cr_skip_test("the file system has no files without names");
    close(probe);
    const kw_graph *graph = traced(load_program(&(program){0}));
    kw_tensor *zeros = kw_zeros(s, KW_INTS(1000));
    shell("rm %s", scratch_path("model0.pt2"));
    const char *path = scratch_file("old", "as it was", 9);
    for (int writer = 0; writer < 3; writer++) {
        if (fork() == 0) {
            signal(SIGXFSZ, kill_this_process);
            setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, 100});
            if (writer == 0) kw_graph_save(s, path, graph, NULL);
            kw_write_tensors(s, writer == 1 ? path : scratch_path("new.npy"), KW_DICT({"t", zeros}));
            _exit(0);
        }
        int status;
        wait(&status);
        cr_expect(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
        expect_only_the_old_file("a killed writer");
    }
}

/* As JSON: an escape sequence, a line break, a change of direction, quotes, an entity and an accented letter. */
#define NAME "\\u001b[2J\\n\\u202e\\'\\\\&lt;\\u00e9"
#define SHOWN "\\x1b[2J\\x0a\\xe2\\x80\\xae\"\\&lt;\xc3\xa9"

Test(writers, names_stay_text_in_traces_and_graphviz) {
    const char *path = write_archive(&(program){
        .inputs = INPUT(T(NAME)), .values = "'" NAME "':" PAIR, .nodes = UNARY("neg.default", T(NAME), "y")});
    EXPECT_TEXT(shell(KEYWAY "trace %s", path).output, "input " SHOWN ": float32[2]\n", "aten::neg(" SHOWN ")");
    EXPECT_TEXT(shell(KEYWAY "trace --dot %s", path).output,
                "label=\"\\\\x1b[2J\\\\x0a\\\\xe2\\\\x80\\\\xae\\\"\\\\&amp;lt;\xc3\xa9: float32[2]\"];\n");
    EXPECT_TEXT(shell(KEYWAY "run %s", path).output, "\n  " SHOWN ": float32[2]");
}

Test(writers, names_stay_text_in_errors) {
    const program programs[] = {
        {.nodes = NODE(NAME, "", "")},
        {.nodes = UNARY("neg.default", T(NAME), "y")},
        {.nodes = ATEN("gelu.default", ARG("self", T("x")) ARG("approximate", "{'as_string':'" NAME "'}"), T("y"))},
        {.weights = WEIGHT("w", NAME, PAIR)},
    };
    for (int i = 0; i < KW_COUNT(programs); i++) {
        const char *printed = shell(KEYWAY "run --device meta %s", write_archive(&programs[i])).output;
        EXPECT_TEXT(printed, "\\x1b[2J", "\\xe2\\x80\\xae");
        cr_expect_null(strchr(printed, '\x1b'));
    }
}

Test(writers, bytes_that_are_not_utf8_are_shown_as_numbers) {
    const char *printed =
        shell(KEYWAY "run '%s'", "\xe9 \xc0\x80 \xed\xa0\x80 \xc2\x9b \xf0\x9f\x94\x91 \xf4\x90\x80\x80 \xe2\x82")
            .output;
    EXPECT_TEXT(printed,
                "\\xe9 \\xc0\\x80 \\xed\\xa0\\x80 \\xc2\\x9b \xf0\x9f\x94\x91 \\xf4\\x90\\x80\\x80 \\xe2\\x82:");
}

/* TwoTensor, logging, the FLOP counter, and replay under subclasses. */
#include "fixture.h"

#include <keyway/logging.h>
#include <keyway/two.h>
#include <math.h>

TestSuite(shipped, .init = start_with_priority, .fini = close_scope);

static kw_tensor *two_of(double a, double b) {
    kw_tensor *first = VECTOR(a);
    return kw_two_tensor(s, first, VECTOR(b));
}

Test(shipped, two_runs_each_call_on_both_halves) {
    kw_tensors halves = kw_leaves(s, kw_add(s, VECTOR(10), two_of(1, 2)));
    cr_assert_eq(halves.n, 2);
    EXPECT_NUMBERS(halves.at[0], 11);
    EXPECT_NUMBERS(halves.at[1], 12);
    EXPECT_NUMBERS(kw_two_agreed(s, two_of(NAN, NAN)), NAN);
    EXPECT_NUMBERS(kw_add_(s, VECTOR(10), two_of(1, 1)), 11);
}

Test(shipped, two_notices_halves_that_disagree) {
    kw_two_agreed(s, two_of(1, 2));
    EXPECT_ERROR(KW_INVALID, "different values");
    kw_item(s, two_of(1, 2));
    EXPECT_ERROR(KW_INVALID, "give 1", "and 2");
    kw_nonzero(s, two_of(0, 1));
    EXPECT_ERROR(KW_INVALID, "int64[0, 1]", "int64[1, 1]");
    kw_add_(s, VECTOR(10), two_of(1, 2));
    EXPECT_ERROR(KW_INVALID, "different values to a plain tensor");
    kw_two_tensor(s, VECTOR(1), TENSOR(KW_INT64, KW_INTS(1), 1));
    EXPECT_ERROR(KW_INVALID, "float32[1]", "int64[1]");
}

Test(shipped, a_logging_tensor_logs_what_comes_of_it_and_the_mode_everything) {
    char text[256] = "";
    FILE *stream = fmemopen(text, sizeof text, "w");
    kw_logger *logger = kw_logger_new(s, stream, true);
    kw_sum(s, kw_neg(s, kw_logging_tensor(s, kw_abs(s, VECTOR(1, 2)), logger)));
    kw_scope logged = kw_scope_within(s);
    kw_enter_logging_mode(&logged, logger);
    kw_t(&logged, kw_abs(&logged, VECTOR(1)));
    kw_scope_close(&logged);
    fclose(stream);
    cr_expect_str_eq(text, "aten::neg(float32[2]) -> float32[2]\n"
                           "aten::sum(float32[2], None) -> float32[]\n"
                           "aten::abs(float32[1]) -> float32[1]\n"
                           "aten::t(float32[1]) -> float32[1]\n");
}

Test(shipped, the_call_that_first_makes_a_nan_fails) {
    kw_logger *logger = kw_logger_new(s, NULL, true);
    kw_sqrt(s, kw_neg(s, kw_logging_tensor(s, VECTOR(1), logger)));
    EXPECT_ERROR(KW_INVALID, "aten::sqrt", "made a NaN", "float32[1]");
    kw_enter_logging_mode(s, logger);
    kw_sqrt(s, VECTOR(NAN));
    EXPECT_OK();
    kw_log_(s, two_of(1, -1));
    EXPECT_ERROR(KW_INVALID, "aten::log_", "made a NaN");
}

#define DIGITS SOURCE_DIR "/tools/examples/digits/"

/* 10 samples through layers of 64 x 32 and 32 x 10, at two operations for each weight. */
Test(shipped, the_example_counts_a_models_flops) {
    shell_result result =
        shell(BUILD_DIR "/tools/examples/count_flops " DIGITS "model.pt2 " DIGITS "samples.safetensors");
    cr_expect_str_eq(result.output, "47360 FLOPs\n");
}

/* Negates the second element in place, and reports the whole. */
static const char *replayed_under(const char *layers) {
    static const char text[] = "{\"storages\": [{\"dtype\": \"int64\", \"data\": [1, 2]}], \"inputs\": ["
                               "{\"storage\": 0, \"shape\": [2], \"stride\": [1], \"offset\": 0},"
                               "{\"storage\": 0, \"shape\": [1], \"stride\": [1], \"offset\": 1}],"
                               "\"steps\": [{\"op\": \"aten::neg_\", \"args\": [{\"value\": 1}]}], \"outputs\": [0]}\n";
    const char *path = scratch_file("case.jsonl", text, strlen(text));
    return shell(BUILD_DIR "/tools/keyway replay %s --under %s | tr -d ' '", path, layers).output;
}

Test(shipped, replay_stacks_them_and_inputs_go_on_sharing_storage) {
    EXPECT_TEXT(replayed_under("two,logging"), "\"data\":[1,-2]", "\"storages\":[[1,-2]]", "aten::neg_(int64[1])");
    EXPECT_TEXT(replayed_under("fake,two"), "\"data\":null", "\"alias\":0", "\"storages\":[null]");
}

#include "support.h"

#include <jansson.h>
#include <string.h>

TestSuite(profile, .init = open_scope, .fini = close_scope);

#define DIGITS SOURCE_DIR "/tools/examples/digits/"

static shell_result profile(const char *device, const char *path) {
    return shell(BUILD_DIR "/tools/keyway --plugin-dir " BUILD_DIR "/tests/vendor run " DIGITS
                           "model.pt2 --input " DIGITS "samples.safetensors --device %s --profile %s",
                 device, path);
}

static double time_in(const json_t *events, const char *category) {
    double total = 0;
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        if (strcmp(json_string_value(json_object_get(event, "cat")) ?: "", category) != 0) continue;
        total += json_number_value(json_object_get(event, "dur"));
    }
    return total;
}

Test(profile, shows_where_the_time_goes) {
    static const char *const rows[][3] = {
        {"cpu", "operator", "self ms"}, {"acme", "fallback", "fallbacks"}, {"sim", "device", "device ms"}};
    for (int64_t i = 0; i < KW_COUNT(rows); i++) {
        const char *path = scratch_path(rows[i][0]);
        EXPECT_TEXT(profile(rows[i][0], path).output, rows[i][2], "prim::");
        json_t *trace = json_load_file(path, 0, NULL);
        cr_expect_gt(time_in(json_object_get(trace, "traceEvents"), rows[i][1]), 0, "%s", rows[i][0]);
        json_decref(trace);
    }
}

Test(profile, a_file_that_cannot_be_written_is_named) {
    shell_result result = profile("cpu", scratch_path("no/trace.json"));
    cr_expect_eq(result.status, 1);
    EXPECT_TEXT(result.output, "no/trace.json", "No such file");
}

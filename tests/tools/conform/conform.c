#include "support.h"

#include <jansson.h>
#include <keyway/inspect.h>
#include <string.h>

TestSuite(conform, .init = start_runtime, .fini = close_scope);

#define KEYWAY                                                                                                         \
    BUILD_DIR "/tools/keyway --plugin-dir " BUILD_DIR "/tests/tools/conform --plugin-dir " BUILD_DIR "/tests/vendor"

static shell_result conform(const char *fault, const char *arguments) {
    return shell("FAULT=%s " KEYWAY " conform --failures %s %s", fault, scratch_path("failures"), arguments);
}

static const char *with_waivers(const char *text) {
    return kw_format(s, "--waivers %s", scratch_file("waivers.ini", text, strlen(text)));
}

#define FAULTY "--device faulty --only 'neg*,sum,aten::m[m],runtime::co*,runtime::streams' "

static const struct {
    const char *fault, *failure, *detail;
} faults[] = {
    {"strides", "FAILED aten::neg: float32", "on the CPU"},
    {"offset", "FAILED aten::neg: float32, offset", "on the CPU"},
    {"copy_offset", "FAILED runtime::copies", "to offset 1 of faulty"},
    {"sync", "FAILED runtime::streams", "after its stream was synchronized"},
    {"accumulator", "FAILED aten::sum: float16", "on the CPU"},
    {"last_term", "FAILED aten::mm: float32, large", "on the CPU"},
    {"live_value", "FAILED runtime::compile", "aten::relu"},
    {"twice", "FAILED runtime::collectives", "all_reduce"},
    {"crash", "FAILED aten::neg: float32, empty", "crashed: Killed"},
    {"start", "the driver of faulty", "crashed"},
    {"absent", "keyway:", "the cable is unplugged"},
};

Test(conform, finds_each_planted_fault) {
    shell_result sound = conform("none", FAULTY);
    cr_expect_eq(sound.status, 0, "%s", sound.output);
    for (int64_t i = 0; i < KW_COUNT(faults); i++) {
        shell_result result = conform(faults[i].fault, FAULTY);
        cr_expect_eq(result.status, 1, "%s", faults[i].fault);
        EXPECT_TEXT(result.output, faults[i].failure, faults[i].detail);
    }
}

Test(conform, finds_a_fault_of_layout_on_any_seed) {
    for (int seed = 2; seed <= 6; seed++) {
        const char *arguments = kw_format(s, "--device faulty --only aten::neg --seed %d", seed);
        cr_expect_eq(conform("strides", arguments).status, 1, "seed %d", seed);
    }
}

Test(conform, goes_on_after_a_hang) {
    shell_result result = conform("hang", "--device faulty --only 'neg*,relu6' --timeout 5");
    EXPECT_TEXT(result.output, "FAILED aten::neg: float32, empty", "hung", "aten::relu6");
}

Test(conform, a_failing_case_replays) {
    conform("offset", FAULTY);
    const char *replay = kw_format(s, KEYWAY " replay %s/aten.neg.jsonl --device", scratch_path("failures"));
    const char *right = shell("%s cpu", replay).output;
    EXPECT_TEXT(right, "\"outputs\"");
    cr_expect_str_eq(shell("%s faulty", replay).output, right);
    EXPECT_TEXT(right, "The reply is as the case expects.");
    EXPECT_TEXT(shell("FAULT=offset %s faulty", replay).output, "The reply differs: result 0");
}

Test(conform, junit_escapes_what_a_plugin_says) {
    conform("error", kw_format(s, FAULTY "--junit %s", scratch_path("report.xml")));
    EXPECT_TEXT(shell("cat %s", scratch_path("report.xml")).output, "<failure",
                "a &#60;bad&#62; &#38; &#34;odd&#34;\\x01 launch");
}

static void release_json(void *json) {
    json_decref(json);
}

static json_t *results_of(const char *arguments) {
    shell_result result = conform("none", kw_format(s, "%s --json 2>/dev/null", arguments));
    json_t *report = json_loads(result.output, 0, NULL), *rows = json_object_get(report, "results");
    kw_defer(s, release_json, report);
    cr_assert(json_array_size(rows) > 0, "%s", result.output);
    return rows;
}

static const char *field(const json_t *rows, size_t i, const char *name) {
    return json_string_value(json_object_get(json_array_get(rows, i), name)) ?: "";
}

Test(conform, says_what_serves_an_operator) {
    const char *declined = with_waivers("[neg]\nwaive.float16 = declined\nwaive.int64 = declined");
    const json_t *rows = results_of(kw_format(s, "--device faulty --only 'aten::ne[g]' %s", declined));
    cr_expect_str_eq(field(rows, 0, "status"), "native");
    rows = results_of("--device faulty --only 'aten::ne[g]'");
    cr_expect_str_eq(field(rows, 0, "status"), "native");
    EXPECT_TEXT(field(rows, 0, "detail"), "takes float32;", "on the CPU");
    EXPECT_TEXT(field(results_of("--device faulty --only 'aten::pola[r]'"), 0, "detail"), "does not hold");
    cr_expect_str_eq(field(results_of("--device sim --only 'aten::rel[u]'"), 0, "status"), "decomposed");
    cr_expect_str_eq(field(results_of("--device acme --only 'aten::ab[s]'"), 0, "status"), "fallback");
    cr_expect_str_eq(field(results_of("--device faulty --only _fft_c2c"), 0, "status"), "skipped");
}

/* Other plugins' operators, such as those on sparse tensors, need take no dense call. */
static bool is_dense_operator(const char *name) {
    const char *plugin = kw_table_entry(s, kw_find_op(s, name), kw_host_device().key, 0)->plugin;
    return strcmp(plugin, "aten") == 0 || strcmp(plugin, "cpu") == 0;
}

/* A new operator that fails this needs a row in tools/keyway/conform/hints/. */
Test(conform, every_operator_gets_cases_and_the_scaffold_passes_them) {
    const json_t *rows = results_of("--device acme");
    cr_expect_gt(json_array_size(rows), 600);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const char *name = field(rows, i, "name"), *detail = field(rows, i, "detail");
        cr_expect_str_neq(field(rows, i, "status"), "failed", "%s: %s", name, detail);
        cr_expect_not(strstr(detail, "accepts none") && is_dense_operator(name), "%s: %s", name, detail);
    }
}

Test(conform, waivers_apply_and_are_listed) {
    const char *saved = "\xef\xbb\xbf; ours\r\n[ Neg* ]\r\n  Waive.Float32 = \"erratum 7\"\r\n[sum]\r\ntolerance = 0.5";
    static const char *const waived[] = {"crash", "accumulator"};
    for (int64_t i = 0; i < KW_COUNT(waived); i++) {
        shell_result result = conform(waived[i], kw_format(s, FAULTY "%s", with_waivers(saved)));
        cr_expect_eq(result.status, 0, "%s", result.output);
        EXPECT_TEXT(result.output, "erratum 7", "0.5", "waivers.ini:5");
    }
    cr_expect_eq(conform("crash", kw_format(s, FAULTY "%s", with_waivers("[neg]\nwaive.float16 = no"))).status, 1);
}

Test(conform, bad_waivers_name_the_line) {
    static const char *const files[][2] = {
        {"[sofmax.int]\nwaive = x", "aten::softmax.int"},
        {"[neg]\ntolerence = 1", "\"tolerance\""},
        {"[neg]\nwaive.flaot16 = x", "flaot16"},
        {"[neg]\ntolerance = 0,1", "\"0,1\""},
        {"[neg]\nwaive =", "needs a reason"},
        {"\nwaive = x", "before any"},
    };
    for (int64_t i = 0; i < KW_COUNT(files); i++) {
        shell_result result = conform("none", kw_format(s, FAULTY "%s", with_waivers(files[i][0])));
        cr_expect_eq(result.status, 1);
        EXPECT_TEXT(result.output, "waivers.ini:2", files[i][1]);
    }
}

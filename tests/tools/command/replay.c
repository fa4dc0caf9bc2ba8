#include "program.h"

#include <string.h>

TestSuite(replay, .init = open_scope, .fini = close_scope);

#define SIX "'storages': [{'dtype': 'int32', 'data': [0, 1, 2, 3, 4, 5]}], "
#define VECTOR_INPUT SIX "'inputs': [{'storage': 0, 'shape': [2]}], "
#define NO_INPUTS "'storages': [], 'inputs': [], "
#define ECHO(number) "{" NO_INPUTS "'steps': [{'op': 'gadget::echo.number', 'args': [" number "]}], 'outputs': [0]}"

static const char *const devices[] = {"cpu", "gadget:1"};

static json_t *reply_on(const char *device, const char *request) {
    return parse(output_of(kw_format(s, "replay - --device %s", device), request));
}

Test(replay, data_is_rounded_to_its_dtype_and_written_exactly) {
    static const struct {
        const char *dtype, *given, *want;
    } rows[] = {
        {"bool", "0, 1, true", "0, 1, 1"},
        {"uint8", "0, 255", "0, 255"},
        {"int8", "-128, 127", "-128, 127"},
        {"int16", "-32768", "-32768"},
        {"int64", "9223372036854775807, -9007199254740993", "9223372036854775807, -9007199254740993"},
        {"float16", "2, 0.1, 1e6", "2.0, 0.0999755859375, 'inf'"},
        {"bfloat16", "0.1, '-inf'", "0.10009765625, '-inf'"},
        {"float32", "0.1, 'nan'", "0.10000000149011612, 'nan'"},
        {"float64", "0.30000000000000004, 5e-324", "0.30000000000000004, 5e-324"},
        {"complex64", "1, 'inf', 0.5, -2", "1.0, 'inf', 0.5, -2.0"},
        {"complex128", "", ""},
    };
    for (int64_t i = 0; i < KW_COUNT(rows); i++) {
        const char *request =
            kw_format(s, "{'storages': [{'dtype': '%s', 'data': [%s]}], 'inputs': [], 'steps': [], 'outputs': []}",
                      rows[i].dtype, rows[i].given);
        for (int64_t d = 0; d < KW_COUNT(devices); d++) {
            EXPECT_FIELDS(reply_on(devices[d], request), kw_format(s, "{'storages': [[%s]]}", rows[i].want));
        }
    }
}

Test(replay, results_become_values) {
    static const struct {
        const char *request, *want;
    } rows[] = {
        {"{" SIX "'inputs': [{'storage': 0, 'shape': [2, 2], 'stride': [1, 3], 'offset': 1}],"
         "'steps': [{'op': 'gadget::same', 'args': [{'value': 0}]}], 'outputs': [1]}",
         "{'outputs': [{'dtype': 'int32', 'shape': [2, 2], 'stride': [1, 3], 'data': [1, 4, 2, 5], 'alias': 0}]}"},
        {"{" VECTOR_INPUT "'steps': [{'op': 'gadget::rotate_', 'kwargs': {'self': {'value': 0}}}], 'outputs': [1]}",
         "{'outputs': [null], 'storages': [[3, 4, 5, 0, 1, 2]]}"},
        {"{" VECTOR_INPUT "'steps': [{'op': 'gadget::echo.lists', 'args': [[{'value': 0}, {'value': 0}], [8, 9], "
         "[true]]}], 'outputs': [3, 4, 5]}",
         "{'outputs': [8, 9, true]}"},
        {ECHO(""), "{'outputs': [7]}"},
        {ECHO("2"), "{'outputs': [2]}"},
        {ECHO("2.0"), "{'outputs': [2.0]}"},
        {ECHO("false"), "{'outputs': [false]}"},
        {ECHO("{'float': '-inf'}"), "{'outputs': [{'float': '-inf'}]}"},
        {ECHO("{'complex': [1, 'nan']}"), "{'outputs': [{'complex': [1.0, 'nan']}]}"},
    };
    for (int64_t i = 0; i < KW_COUNT(rows); i++) {
        for (int64_t d = 0; d < KW_COUNT(devices); d++)
            EXPECT_FIELDS(reply_on(devices[d], rows[i].request), rows[i].want);
    }
}

Test(replay, target_is_the_device_that_was_asked_for) {
    json_t *reply = reply_on("gadget:1", "{" NO_INPUTS "'steps': [{'op': 'gadget::echo.options', 'args': [{'dtype': "
                                         "'int8'}], 'kwargs': {'c': {'device': 'target'}, 'b': {'memory_format': "
                                         "'channels_last'}}}], 'outputs': [0, 1, 2]}");
    EXPECT_FIELDS(reply,
                  "{'outputs': [{'dtype': 'int8'}, {'memory_format': 'channels_last'}, {'device': 'gadget:1'}]}");
}

Test(replay, lazy_bits_change_the_values_and_not_the_storage) {
    json_t *reply = reply_on("cpu", "{'storages': [{'dtype': 'complex64', 'data': [1, 2]}], 'inputs': [{'storage': 0, "
                                    "'shape': [], 'conj': true, 'neg': true}], 'steps': [], 'outputs': [0]}");
    EXPECT_FIELDS(reply, "{'storages': [[1.0, 2.0]]}");
    EXPECT_FIELDS(json_array_get(json_object_get(reply, "outputs"), 0), "{'data': [-1.0, 2.0], 'alias': 0}");
}

Test(replay, a_storage_shows_its_growth_only_in_the_outputs) {
    json_t *reply = reply_on("cpu", "{'storages': [{'dtype': 'int8', 'data': [3]}, {'dtype': 'int8', 'data': []}],"
                                    "'inputs': [{'storage': 0, 'shape': [1]}, {'storage': 1, 'shape': [0]}],"
                                    "'steps': [{'op': 'aten::add.out', 'args': [{'value': 0}, 1], 'kwargs': "
                                    "{'out': {'value': 1}}}], 'outputs': [2]}");
    EXPECT_FIELDS(reply, "{'storages': [[3], []]}");
    EXPECT_FIELDS(json_array_get(json_object_get(reply, "outputs"), 0), "{'data': [4], 'alias': 1}");
}

Test(replay, meta_has_no_data) {
    json_t *reply = reply_on("meta", "{" VECTOR_INPUT "'steps': [], 'outputs': [0]}");
    EXPECT_FIELDS(json_array_get(json_object_get(reply, "outputs"), 0), "{'shape': [2], 'data': null, 'alias': 0}");
}

Test(replay, a_bad_case_gets_an_error_that_says_where) {
    static const struct {
        const char *request, *kind, *says;
    } rows[] = {
        {"{'storages': [", "invalid", "line 1 of standard input is not JSON"},
        {"{" NO_INPUTS "'outputs': []}", "invalid", "no \"steps\""},
        {"{" NO_INPUTS "'steps': [], 'outputs': [0]}", "invalid", "outputs[0]: there is no value 0"},
        {"{" NO_INPUTS "'steps': [{'op': 'no::such'}], 'outputs': []}", "unsupported", "no::such"},
        {"{" NO_INPUTS "'steps': [{'op': 'gadget::make'}], 'outputs': []}", "unsupported", "gadget::make"},
        {"{" NO_INPUTS "'steps': [{'op': 'gadget::make', 'arg': []}], 'outputs': []}", "invalid", "arg"},
        {"{" SIX "'inputs': [{'storage': 1, 'shape': []}], 'steps': [], 'outputs': []}", "invalid", "no storage 1"},
        {"{" SIX "'inputs': [{'storage': 0, 'shape': [7]}], 'steps': [], 'outputs': []}", "invalid", "inputs[0]"},
        {"{" SIX "'inputs': [{'storage': 0, 'shape': [2], 'stride': []}], 'steps': [], 'outputs': []}", "invalid",
         "differ in length"},
        {"{'storages': [{'dtype': 'complex64', 'data': [1]}], 'inputs': [], 'steps': [], 'outputs': []}", "invalid",
         "two numbers an element"},
        {"{'storages': [{'dtype': 'float32', 'data': ['one']}], 'inputs': [], 'steps': [], 'outputs': []}", "invalid",
         "storages[0]: \"one\" is not a number"},
        {ECHO("{'value': -1}"), "invalid", "steps[0]: there is no value -1"},
        {ECHO("{'tensor': 1}"), "invalid", "is not an argument"},
        {ECHO("'text'"), "invalid", "Scalar"},
    };
    for (int64_t i = 0; i < KW_COUNT(rows); i++) {
        json_t *reply = reply_on("cpu", rows[i].request);
        EXPECT_FIELDS(reply, kw_format(s, "{'kind': '%s'}", rows[i].kind));
        EXPECT_TEXT(json_string_value(json_object_get(reply, "error")), rows[i].says);
    }
}

Test(replay, each_line_is_answered_however_the_file_was_saved) {
    const char *output = output_of("replay -", "\xef\xbb\xbf" ECHO("1") "\r\n \r\n\xff\n" ECHO("2"));
    cr_expect(strstr(output, "{\"outputs\":[1],\"storages\":[]}\n{\"error\":\"line 3 ") == output, "%s", output);
    EXPECT_TEXT(output, "\"invalid\"}\n{\"outputs\":[2],\"storages\":[]}\n");
}

Test(replay, a_compressed_file_is_refused) {
    shell_result result = shell(KEYWAY " replay %s", scratch_file("cases.gz", "\x1f\x8b\x08", 3));
    cr_expect_eq(result.status, 1);
    EXPECT_TEXT(result.output, "cases.gz is compressed");
}

Test(replay, vmap_runs_under_two) {
    const char *request =
        "{" VECTOR_INPUT "'vmap': [0], 'steps': [{'op': 'aten::neg', 'args': [{'value': 0}]}], 'outputs': [1]}";
    cr_expect(json_equal(parse(output_of("replay - --under two", request)), parse(output_of("replay -", request))));
    EXPECT_TEXT(output_of("replay - --under two", request), "-1");
}

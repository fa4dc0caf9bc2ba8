#include "program.h"

#include <libgen.h>
#include <string.h>

TestSuite(frame, .init = open_scope, .fini = close_scope);

static const struct {
    const char *arguments;
    int status;
    const char *says;
} lines[] = {
    {"--help", 0, "replay"},
    {"help explain", 0, "Usage: keyway explain OP"},
    {"ops -h", 0, "--keys K,..."},
    {"replay --help", 0, "--plugin-dir DIR"},
    {"--version", 0, "(ABI 1."},
    {"ops -- gadget::same", 0, "1 operator"},
    {"explain torch.ops.aten.relu.default", 0, "aten::relu("},
    {"explain aten.add.Tensor", 0, "aten::add.Tensor("},
    {"", 2, "no command"},
    {"replya", 2, "the nearest is \"replay\""},
    {"keys --jsno", 2, "the nearest is \"--json\""},
    {"keys -x", 2, "unknown option \"-x\""},
    {"keys --json=1", 2, "--json takes no value"},
    {"keys --config", 2, "--config needs a value"},
    {"keys extra", 2, "unexpected argument \"extra\""},
    {"explain", 2, "explain needs OP"},
    {"bench cals", 2, "the nearest is \"calls\""},
    {"replay - --under nothing", 2, "unknown layer \"nothing\""},
    {"replay - --device gadjet", 2, "gadjet"},
    {"replay - --device acme", 2, "plugins were looked for in"},
    {"replay - --device absent", 1, "the cable is unplugged"},
    {"replay /no/such/file", 1, "/no/such/file: No such file"},
    {"replay /", 1, "cannot read /: Is a directory"},
    {"keys --config /no/such/file", 1, "/no/such/file"},
    {"--config /no/such/file keys", 1, "/no/such/file"},
    {"ops no_such_operator", 1, "no_such_operator"},
    {"ops --keys Autograd", 2, "is an alias"},
    {"explain gadget::sane", 1, "gadget::same"},
    {"explain gadget::echo", 1, "gadget::echo.lists, gadget::echo.number"},
    {"explain gadget::same --keys CUDO", 2, "CUDA"},
    {"explain gadget::same --arg self", 2, "NAME=DESCRIPTION"},
    {"explain gadget::same --arg slef=CPU", 2, "the nearest is \"self\""},
    {"explain gadget::echo.number --arg x=CPU", 2, "x is of type Scalar"},
    {"explain gadget::same --guard inferrence", 2, "the nearest is \"inference\""},
};

Test(frame, success_goes_to_stdout_and_failure_to_stderr) {
    for (int64_t i = 0; i < KW_COUNT(lines); i++) {
        const char *errors = scratch_path("errors");
        shell_result out = shell("(" KEYWAY " %s < /dev/null 2> %s)", lines[i].arguments, errors);
        const char *err = shell("cat %s", errors).output;
        cr_expect_eq(out.status, lines[i].status, "keyway %s gave %d: %s", lines[i].arguments, out.status, err);
        EXPECT_TEXT(lines[i].status == 0 ? out.output : err, lines[i].says);
        cr_expect_str_empty(lines[i].status == 0 ? err : out.output, "keyway %s", lines[i].arguments);
    }
}

Test(frame, a_failed_write_is_a_failure) {
    shell_result result = shell("(" KEYWAY " keys > /dev/full)");
    cr_expect_eq(result.status, 1);
    EXPECT_TEXT(result.output, "standard output", "No space left");
}

Test(frame, a_refused_plugin_is_listed_and_hinted_at) {
    char *path = strdup(scratch_file("broken.so", "text", 4));
    kw_defer(s, free, path);
    const char *option = kw_format(s, "--plugin-dir %s", dirname(path));
    json_t *row = reported(kw_format(s, "plugins %s", option), "plugins", "status", "refused");
    EXPECT_TEXT(json_string_value(json_object_get(row, "path")), "broken.so");
    EXPECT_TEXT(json_string_value(json_object_get(row, "reason")), "not a shared library");
    EXPECT_TEXT(shell(KEYWAY " ops broken:: %s", option).output, "broken", "`keyway plugins` says why");
}

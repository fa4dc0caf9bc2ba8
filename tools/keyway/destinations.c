/* A slip in the command line must not cost the model or an input. */
#include "run/run.h"

#include <sys/stat.h>

bool is_same_file(const char *a, const char *b) {
    struct stat x, y;
    if (stat(a, &x) != 0) return strcmp(a, b) == 0;
    return stat(b, &y) == 0 && S_ISREG(x.st_mode) && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

void check_destination(kw_scope *s, const invocation *line, const char *path, const char *inputs_option) {
    if (!path || !kw_ok(s)) return;
    KW_CHECK(s, strcmp(path, "-") != 0, "results go to a file, not to standard output; give its name in place of -");
    KW_CHECK(s, !is_same_file(path, line->operands.at[0]), "writing %s would replace the model", path);
    kw_names inputs = inputs_option ? option_values(s, line, inputs_option) : (kw_names){0};
    for (int64_t i = 0; i < inputs.n; i++) {
        KW_CHECK(s, !is_same_file(path, input_path(inputs.at[i])), "writing %s would replace an input", path);
    }
    blame_usage(s);
}

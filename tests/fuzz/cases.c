/* The lines that `keyway replay` reads. The cases run on Meta, where no size takes time. */
#include "cases/case.h"
#include "command.h"
#include "fuzz.h"

void flush_output(kw_scope *s) {
    (void)s;
}

static json_t *answer(kw_scope *s, json_t *request, const void *unused) {
    (void)unused;
    return replay_case(s, request, kw_parse_device(s, "meta"), (kw_names){0});
}

void try_input(kw_scope *s, const uint8_t *data, size_t size) {
    start_once(NULL);
    answer_lines(s, as_file(data, size), answer, NULL);
}

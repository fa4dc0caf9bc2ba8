/* Reads the options of a command line that has been parsed. */
#include "command.h"

#include <stdlib.h>
#include <string.h>

bool option_given(const invocation *line, const char *name) {
    return option_text(line, name, NULL) != NULL;
}

const char *option_text(const invocation *line, const char *name, const char *otherwise) {
    for (int64_t i = line->n_options - 1; i >= 0; i--) {
        if (strcmp(line->options[i].row->name, name) == 0) return line->options[i].value;
    }
    return otherwise;
}

int64_t option_count(const invocation *line, const char *name, int64_t otherwise) {
    const char *text = option_text(line, name, NULL);
    return text ? strtoll(text, NULL, 10) : otherwise;
}

kw_names option_values(kw_scope *s, const invocation *line, const char *name) {
    const char **values = kw_alloc(s, line->n_options, sizeof *values);
    kw_names list = {values, 0};
    for (int64_t i = 0; i < line->n_options && kw_ok(s); i++) {
        if (strcmp(line->options[i].row->name, name) == 0) values[list.n++] = line->options[i].value;
    }
    return list;
}

kw_device option_device(kw_scope *s, const invocation *line, const char *name) {
    if (!kw_ok(s)) return KW_NO_DEVICE;
    const char *text = option_text(line, name, NULL);
    kw_device device = text ? kw_parse_device(s, text) : KW_NO_DEVICE;
    blame_usage(s);
    device = kw_resolve_device(s, device);
    kw_storage_new(s, device, 1);
    return device;
}

kw_names option_list(kw_scope *s, const invocation *line, const char *name) {
    kw_names values = option_values(s, line, name);
    const char *joined = "";
    for (int64_t i = 0; i < values.n; i++) joined = kw_format(s, "%s,%s", joined, values.at[i]);
    return split_text(s, joined, ", ");
}

/* Reads the options of a command line that has been parsed. */
#include "command.h"

#include <keyway/autocast.h>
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

/* Meta stands in for the host here, so that it gives the dtypes of a run on the CPU. */
void apply_autocast_option(kw_scope *s, const invocation *line, kw_device device) {
    static const kw_dtype dtypes[] = {KW_BFLOAT16, KW_BFLOAT16, KW_FLOAT16, KW_FLOAT16};
    const char *name = option_text(line, "autocast", NULL);
    int64_t at = name ? choose_name(s, "autocast dtype", name, KW_NAMES("bf16", "bfloat16", "fp16", "float16")) : -1;
    kw_autocast_preset table = device.key == kw_find_key(s, "Meta") ? KW_AUTOCAST_CPU_PRESET : KW_AUTOCAST_OWN_PRESET;
    if (at >= 0) kw_set_autocast_with(s, device, dtypes[at], table);
}

/* The inputs and outputs of `keyway run`. */
#pragma once

#include "command.h"

#include <keyway/text.h>

/* The FILE of an --input option, which is FILE or NAME=FILE. */
const char *input_path(const char *option);

/* The tensors that the --input options name. */
kw_dict read_inputs(kw_scope *s, kw_names options);

/* Uninitialised inputs on the model's device, or none if their shapes are not fixed. */
kw_dict stand_in_inputs(kw_scope *s, const kw_model *model);

/* Whether two paths are of one regular file, or will be. */
bool is_same_file(const char *a, const char *b);

/* Refuses to write `path` over the model, or over a file of the option `inputs_option`. Either may be NULL. */
void check_destination(kw_scope *s, const invocation *line, const char *path, const char *inputs_option);

void write_outputs(kw_scope *s, const invocation *line, const char *path, kw_dict outputs);

/* A line or two for each output. They are contiguous host tensors, or have no values. */
void print_outputs(kw_scope *s, kw_dict outputs);

/* Prints nothing if no operator has fallen back. */
void print_fallbacks(kw_scope *s, kw_device device);

/* For `generate` and `embed`. */
enum { MAX_TEXT_LINE = 64 << 20 };
#define TEXT_MODEL_OPTIONS                                                                                             \
    {"tokenizer", "FILE", "A tokenizer.json, or its folder, for a model whose file holds none"},                       \
        {"device", "DEVICE", "Where to run, such as cpu or cuda:1"},                                                   \
        {"mmap", NULL, "Map the model instead of reading it"}, {                                                       \
        "threads", "N", "Use N threads on the CPU", .is_count = true, .setting = "runtime.threads"                     \
    }

static inline kw_text_model *load_text_model(kw_scope *s, const invocation *line) {
    if (option_given(line, "mmap")) kw_set_mmap(s, true);
    const char *device = kw_device_text(s, option_device(s, line, "device"));
    return kw_text_model_load(s, line->operands.at[0], option_text(line, "tokenizer", NULL), device);
}

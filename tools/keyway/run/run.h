/* The inputs and outputs of `keyway run`. */
#pragma once

#include "command.h"

#include <keyway/formats.h>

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

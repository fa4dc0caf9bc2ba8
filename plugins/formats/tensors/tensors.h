/* Files of tensors. */
#pragma once

#include "io/file.h"

#include <keyway/formats.h>
#include <keyway/private/values.h>

#define NPY_MAGIC "\x93NUMPY"

kw_dict read_tensors(kw_scope *s, const char *path);
void write_tensors(kw_scope *s, const char *path, kw_dict tensors);

/* The writers take contiguous host tensors. */
kw_dict safetensors_read(kw_scope *s, const open_file *file);
void safetensors_write(kw_scope *s, const char *path, kw_dict tensors);
kw_tensor *npy_read(kw_scope *s, const open_file *file);
void npy_write(kw_scope *s, const char *path, const kw_tensor *t);

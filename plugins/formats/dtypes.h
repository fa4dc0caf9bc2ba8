/* How each file format writes a dtype. */
#pragma once

#include <keyway/tensor.h>

typedef enum file_format { FORMAT_PT2, FORMAT_SAFETENSORS, FORMAT_NPY, N_FORMATS } file_format;

/* Both fail where there is no counterpart, and then give a valid dtype or text all the same. */
kw_dtype dtype_of_code(kw_scope *s, file_format format, const char *code);
const char *code_of_dtype(kw_scope *s, file_format format, kw_dtype dtype);

/* The size of a contiguous tensor. Sizes that are negative, too many or too large are an error. */
size_t contiguous_bytes(kw_scope *s, kw_dtype dtype, kw_ints sizes);

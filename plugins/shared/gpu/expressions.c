/* expressions.def as text, for the compiler of the device. */
#include "programs.h"

#include <string.h>

static const struct {
    int n_operands;
    const char *integer, *real, *complex;
} rows[] = {
#define KW_EXPRESSION(NAME, operators, dtypes, inputs, parameters, integer, real, complex)                             \
    {(inputs) + (parameters), #integer, #real, #complex},
#include <keyway/expressions.def>
#undef KW_EXPRESSION
};

const int gpu_n_expressions = KW_COUNT(rows);

const char *gpu_expression_text(int64_t expression, kw_dtype type) {
    if (expression < 0 || expression >= KW_COUNT(rows)) return NULL;
    const char *text = rows[expression].integer;
    if (kw_dtype_kind(type) == KW_KIND_FLOAT) text = rows[expression].real;
    if (kw_dtype_kind(type) == KW_KIND_COMPLEX) text = rows[expression].complex;
    return strcmp(text, "NONE") == 0 ? NULL : text;
}

int gpu_expression_operands(kw_expression expression) {
    return rows[expression].n_operands;
}

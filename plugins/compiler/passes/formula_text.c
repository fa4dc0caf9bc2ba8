/* Shows the `steps` of a formula in a plan, such as "mul(x0, x1); add(%0, 2); relu(%1)". */
#include "io/text_stream.h"
#include "passes.h"

#include <ctype.h>
#include <keyway/fused.h>

static const char *const expression_names[] = {
#define KW_EXPRESSION(NAME, ...) #NAME,
#include <keyway/expressions.def>
#undef KW_EXPRESSION
};

static void print_step(FILE *out, const kw_formula *f, const kw_step *step) {
    for (const char *letter = expression_names[step->expression]; *letter; letter++) fputc(tolower(*letter), out);
    for (int k = 0; k < KW_MAX_OPERANDS && step->sources[k] >= 0; k++) {
        int64_t number = step->sources[k] - f->n_tensors;
        fputs(k == 0 ? "(" : ", ", out);
        if (number < 0) fprintf(out, "x%" PRId64, step->sources[k]);
        if (number >= 0 && number < f->numbers.n) fprintf(out, "%g", f->numbers.at[number]);
        if (number >= f->numbers.n) fprintf(out, "%%%" PRId64, number - f->numbers.n);
    }
    fputc(')', out);
    if (step->dtype != KW_FLOAT32) fprintf(out, " as %s", kw_dtype_name((kw_dtype)step->dtype));
}

const char *formula_text(kw_scope *s, const kw_op *op, const kw_value *args) {
    int32_t at = kw_op_arg_index(op, "operands");
    kw_formula f = kw_formula_at(args + at, at > 0);
    text_stream text;
    open_text_stream(s, &text);
    for (int64_t i = 0; text.file && i < f.n_steps; i++) {
        fputs(i > 0 ? "; " : "", text.file);
        print_step(text.file, &f, &f.steps[i]);
    }
    return close_text_stream(s, &text);
}

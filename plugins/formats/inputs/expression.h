/* Expressions over the sizes of a model's inputs. An export has them in two spellings, which one parser reads:
 *     (L['x'].size()[0] % 4) != 0                                                    a guard, in Python
 *     Add(Mul(Integer(2), Symbol('s77', positive=True, integer=True)), Integer(1))   a size, in SymPy's long form */
#pragma once

#include "arena.h"
#include "shared/sizes/arithmetic.h"

typedef enum expression_kind {
    LITERAL,
    VARIABLE,
    OPERATION,
    MATH_CALL,
    ROUNDING, /* To some decimal places. */
    CHOICE /* The second operand if the first is true, and else the third. Where that is NULL, the first, as for `and`
              and `or`. */
} expression_kind;

typedef struct expression {
    expression_kind kind;
    size_operator op;
    number literal;
    int64_t variable;
    double (*function)(double);
    struct expression *operands[3];
    int height;
    const struct assumption *assumption; /* For a comparison that only repeats what tracing assumes. */
} expression;

/* What the names in an expression stand for. Each gives the number of a variable, or -1. */
typedef struct vocabulary {
    /* `*text` is just past the L of a guard, and moves past what is read. */
    int64_t (*source)(kw_scope *s, const char **text, void *data);
    int64_t (*symbol)(kw_scope *s, const char *name, void *data);
    void *data;
} vocabulary;

/* NULL if the text is not understood, or the scope has failed. */
expression *parse_expression(kw_scope *s, arena *memory, const char *text, const vocabulary *names);

number evaluate(const expression *e, const int64_t *variables);

/* The same, but a comparison has the result that tracing assumed, where a size of 0 or 1 is all that stands against it.
 */
number evaluate_as_traced(const expression *e, const int64_t *variables);

/* A size of some tensor, of which tracing assumed that it is not 1. Of an input's, also that it is not 0. */
typedef struct factor {
    const expression *size;
    bool is_of_input;
} factor;

/* `product` is that of the factors, and the comparison gives `result` whenever each of them is 2 or more. */
typedef struct assumption {
    const expression *product;
    bool result;
    int64_t n_factors;
    factor factors[];
} assumption;

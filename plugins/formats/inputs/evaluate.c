/* Working out an expression. */
#include "expression.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* As in Python, it is the decimal digits that are rounded, and ties go to the even one. */
static number round_to_places(number x, number places) {
    enum { MOST_PLACES = 330, LONGEST_TEXT = 700 };
    if (x.kind == NUMBER_FAULT || places.kind != NUMBER_INT)
        return x.kind == NUMBER_FAULT ? x : no_number("places must be an int");
    if (places.i < 0) {
        number unit = calculate(SYM_POW, int_number(10), int_number(-places.i));
        number units = calculate(SYM_TRUEDIV, x, unit);
        return calculate(SYM_MUL, calculate(SYM_ROUND, units, units), unit);
    }
    if (x.kind != NUMBER_FLOAT || places.i > MOST_PLACES) return x;
    char text[LONGEST_TEXT];
    (void)snprintf(text, sizeof text, "%.*f", (int)places.i, x.f);
    return float_number(strtod(text, NULL));
}

static bool is_only_a_unit(const assumption *a, const int64_t *variables) {
    number product = int_number(1);
    for (const factor *f = a->factors; f < a->factors + a->n_factors; f++) {
        number size = evaluate(f->size, variables);
        if (size.kind != NUMBER_INT || size.i < (f->is_of_input ? 0 : 1)) return false;
        product = calculate(SYM_MUL, product, size);
    }
    return is_truthy(calculate(SYM_EQ, product, evaluate(a->product, variables)));
}

static number work_out(const expression *e, const int64_t *variables, bool as_traced) {
    if (e->kind == LITERAL) return e->literal;
    if (e->kind == VARIABLE) return int_number(variables[e->variable]);
    if (as_traced && e->assumption && is_only_a_unit(e->assumption, variables))
        return bool_number(e->assumption->result);
    number a = work_out(e->operands[0], variables, as_traced);
    if (e->kind == CHOICE) {
        const expression *chosen = e->operands[is_truthy(a) ? 1 : 2];
        return a.kind == NUMBER_FAULT || !chosen ? a : work_out(chosen, variables, as_traced);
    }
    if (e->kind == MATH_CALL) return call_math(e->function, a);
    number b = e->operands[1] ? work_out(e->operands[1], variables, as_traced) : a;
    return e->kind == ROUNDING ? round_to_places(a, b) : calculate(e->op, a, b);
}

number evaluate(const expression *e, const int64_t *variables) {
    return work_out(e, variables, false);
}

number evaluate_as_traced(const expression *e, const int64_t *variables) {
    return work_out(e, variables, true);
}

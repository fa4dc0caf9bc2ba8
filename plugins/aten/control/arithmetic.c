/* The `sym` operators, with which a graph computes its sizes. A value has 64 bits, so a longer int is an error. */
#include "shared/sizes/arithmetic.h"
#include "aten.h"

static number number_of(kw_value v) {
    if (v.tag == KW_TAG_COMPLEX) return no_number("complex numbers are not supported");
    return v.tag == KW_TAG_FLOAT ? float_number(v.f) : v.tag == KW_TAG_BOOL ? bool_number(v.i) : int_number(v.i);
}

static void return_number(kw_call *c, number x) {
    kw_scope *s = kw_call_scope(c);
    if (x.kind == NUMBER_INT && x.i != (int64_t)x.i) x = no_number("the result overflows 64 bits");
    if (!KW_CHECK(s, x.kind != NUMBER_FAULT, "%s, for %s", x.fault,
                  kw_value_text(s, kw_list_value((kw_values){c->args, c->n_args})))) {
        return;
    }
    kw_return_value(c, x.kind == NUMBER_FLOAT  ? kw_float(x.f)
                       : x.kind == NUMBER_BOOL ? kw_bool(x.i)
                                               : kw_int((int64_t)x.i));
}

static void apply(kw_call *c) {
    return_number(c,
                  calculate(*(const size_operator *)c->data, number_of(c->args[0]), number_of(c->args[c->n_args - 1])));
}

static void if_then_else(kw_call *c) {
    return_number(c, number_of(c->args[is_truthy(number_of(c->args[0])) ? 1 : 2]));
}

#define SYM(NAME, name) ROW("sym::" name, .decomposition = apply, .data = &(const size_operator){SYM_##NAME}),

ATEN_RULES(SYM_OPERATORS(SYM) SYM(TRUNC, "sym_int") ROW("sym::sym_ite", .decomposition = if_then_else));

/* Python's arithmetic on bools, ints and floats, with which a model computes its sizes and states its guards. */
#pragma once

#include <keyway/value.h>

/* X(NAME, its operator in the namespace `sym`) */
/* clang-format off */
#define SYM_OPERATORS(X) \
    X(ADD, "add") X(SUB, "sub") X(MUL, "mul") X(TRUEDIV, "truediv") X(FLOORDIV, "floordiv") X(MOD, "mod") \
    X(POW, "pow") X(NEG, "neg") X(POS, "pos") X(ABS, "abs") X(MAX, "sym_max") X(MIN, "sym_min") X(SQRT, "_sym_sqrt") \
    X(TRUNC, "trunc") X(FLOOR, "floor") X(CEIL, "ceil") X(ROUND, "round") X(TO_FLOAT, "sym_float") \
    X(AND, "and_") X(OR, "or_") X(XOR, "xor") X(LSHIFT, "lshift") X(RSHIFT, "rshift") \
    X(EQ, "eq") X(NE, "ne") X(LT, "lt") X(LE, "le") X(GT, "gt") X(GE, "ge") X(NOT, "sym_not")
/* clang-format on */

typedef enum size_operator {
#define SYM_ENUMERATOR(NAME, name) SYM_##NAME,
    SYM_OPERATORS(SYM_ENUMERATOR)
#undef SYM_ENUMERATOR
} size_operator;

/* Python's ints have no end. These have room for any product of two int64s. */
typedef __int128 wide_int;

typedef enum number_kind { NUMBER_BOOL, NUMBER_INT, NUMBER_FLOAT, NUMBER_FAULT } number_kind;

typedef struct number {
    number_kind kind;
    union {
        wide_int i;
        double f;
        const char *fault; /* Why there is no number, as where Python raises an exception. */
    };
} number;

static inline number int_number(wide_int i) {
    return (number){NUMBER_INT, .i = i};
}

static inline number float_number(double f) {
    return (number){NUMBER_FLOAT, .f = f};
}

static inline number bool_number(bool b) {
    return (number){NUMBER_BOOL, .i = b};
}

static inline number no_number(const char *fault) {
    return (number){NUMBER_FAULT, .fault = fault};
}

static inline double as_double(number x) {
    return x.kind == NUMBER_FLOAT ? x.f : (double)x.i;
}

static inline bool is_truthy(number x) {
    return x.kind != NUMBER_FAULT && as_double(x) != 0;
}

/* An operator of one operand gets it as both. A fault in an operand is the result. */
number calculate(size_operator op, number a, number b);

/* A function of <math.h>, with the checks of Python's `math`. */
number call_math(double (*function)(double), number x);

/* Python's arithmetic on bools, ints and floats, with which a graph computes its sizes. Ints have 64 bits
 * here, so overflow is an error. */
#include "aten.h"
#include <math.h>

typedef enum operation {
    ADD,
    SUB,
    MUL,
    TRUEDIV,
    FLOORDIV,
    MOD,
    POW,
    NEG,
    POS,
    MAX,
    MIN,
    SQRT,
    TO_INT,
    TO_FLOAT,
    AND,
    OR,
    LSHIFT,
    RSHIFT,
    EQ,
    NE,
    LT,
    LE,
    GT,
    GE,
    NOT,
    IF_THEN_ELSE
} operation;

/* In place of a number, a string says why there is none. */
static kw_value refuse(const char *why) {
    return kw_string_value(why);
}

/* Wide enough for any sum, product or short shift of two int64s. */
typedef __int128 wide;

static kw_value narrowed(wide x) {
    return x == (int64_t)x ? kw_int((int64_t)x) : refuse("the result overflows 64 bits");
}

/* The remainder has the divisor's sign, and the quotient rounds down to match. */
static kw_value divide_floats(operation op, double a, double b) {
    if (b == 0) return refuse("division by zero");
    if (op == TRUEDIV) return kw_float(a / b);
    double remainder = fmod(a, b);
    bool rounds_down = remainder != 0 && (remainder < 0) != (b < 0);
    if (op == MOD) return kw_float(rounds_down ? remainder + b : copysign(remainder, b));
    return kw_float(rint((a - remainder) / b) - rounds_down);
}

static kw_value divide_ints(operation op, wide a, wide b) {
    if (b == 0) return refuse("division by zero");
    wide quotient = a / b - (a % b != 0 && (a < 0) != (b < 0));
    return narrowed(op == MOD ? a - quotient * b : quotient);
}

static kw_value float_power(double a, double b) {
    double power = pow(a, b);
    if (isfinite(power) || !isfinite(a) || !isfinite(b)) return kw_float(power);
    if (a == 0) return refuse("division by zero");
    return refuse(isnan(power) ? "the result is not real" : "the result overflows a float");
}

static kw_value int_power(wide a, int64_t b) {
    if (b < 0) return float_power((double)a, (double)b);
    /* Past 64 factors a power has overflowed, or depends only on whether they are odd or even. */
    int64_t factors = b > 64 ? 64 + b % 2 : b;
    kw_value power = kw_int(1);
    for (int64_t i = 0; i < factors && power.tag == KW_TAG_INT; i++) power = narrowed(power.i * a);
    return power;
}

static kw_value shift(operation op, wide a, int64_t by) {
    if (by < 0) return refuse("the shift is negative");
    wide factor = (wide)1 << (by < 64 ? by : 64);
    return op == LSHIFT ? narrowed(a * factor) : divide_ints(FLOORDIV, a, factor);
}

static kw_value on_floats(operation op, double a, double b) {
    switch (op) {
    case ADD: return kw_float(a + b);
    case SUB: return kw_float(a - b);
    case MUL: return kw_float(a * b);
    case TRUEDIV:
    case FLOORDIV:
    case MOD: return divide_floats(op, a, b);
    case POW: return float_power(a, b);
    case NEG: return kw_float(-a);
    case POS:
    case TO_FLOAT: return kw_float(a);
    case MAX: return kw_float(b > a ? b : a);
    case MIN: return kw_float(b < a ? b : a);
    case SQRT: return a < 0 ? refuse("the result is not real") : kw_float(sqrt(a));
    case TO_INT: return fabs(a) <= 0x1p63 ? narrowed((wide)a) : refuse("no 64-bit int has this value");
    default: return refuse("bits are only defined for ints and bools");
    }
}

static kw_value on_ints(operation op, int64_t a, int64_t b) {
    switch (op) {
    case ADD: return narrowed((wide)a + b);
    case SUB: return narrowed((wide)a - b);
    case MUL: return narrowed((wide)a * b);
    case FLOORDIV:
    case MOD: return divide_ints(op, a, b);
    case POW: return int_power(a, b);
    case NEG: return narrowed(-(wide)a);
    case POS:
    case TO_INT: return kw_int(a);
    case MAX: return kw_int(b > a ? b : a);
    case MIN: return kw_int(b < a ? b : a);
    case AND: return kw_int(a & b);
    case OR: return kw_int(a | b);
    case LSHIFT:
    case RSHIFT: return shift(op, a, b);
    default: return on_floats(op, (double)a, (double)b);
    }
}

/* A long double holds every int64 and every double, so an int compares exactly with a float. */
static long double exactly(kw_value number) {
    return number.tag == KW_TAG_FLOAT ? (long double)number.f : (long double)number.i;
}

static kw_value apply(operation op, kw_values operands) {
    kw_value a = operands.at[0];
    kw_value b = operands.at[operands.n > 1];
    if (a.tag == KW_TAG_COMPLEX || b.tag == KW_TAG_COMPLEX) return refuse("complex numbers are not supported");
    switch (op) {
    case EQ: return kw_bool(exactly(a) == exactly(b));
    case NE: return kw_bool(exactly(a) != exactly(b));
    case LT: return kw_bool(exactly(a) < exactly(b));
    case LE: return kw_bool(exactly(a) <= exactly(b));
    case GT: return kw_bool(exactly(a) > exactly(b));
    case GE: return kw_bool(exactly(a) >= exactly(b));
    case NOT: return kw_bool(exactly(a) == 0);
    case IF_THEN_ELSE: return exactly(a) != 0 ? b : operands.at[2];
    default: break;
    }
    if (a.tag == KW_TAG_FLOAT || b.tag == KW_TAG_FLOAT) return on_floats(op, kw_as_float(a), kw_as_float(b));
    kw_value result = on_ints(op, a.i, b.i);
    bool stays_bool = a.tag == KW_TAG_BOOL && b.tag == KW_TAG_BOOL && (op == AND || op == OR);
    return stays_bool ? kw_bool(result.i) : result;
}

static void calculate(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_values operands = {c->args, c->n_args};
    kw_value result = apply(*(const operation *)c->data, operands);
    if (KW_CHECK(s, result.tag != KW_TAG_STRING, "%s, for %s", result.string,
                 kw_value_text(s, kw_list_value(operands)))) {
        kw_return_value(c, result);
    }
}

#define SYM(name, op) ROW("sym::" name, .decomposition = calculate, .data = &(const operation){op})

ATEN_RULES(SYM("add", ADD), SYM("sub", SUB), SYM("mul", MUL), SYM("truediv", TRUEDIV), SYM("floordiv", FLOORDIV),
           SYM("mod", MOD), SYM("pow", POW), SYM("neg", NEG), SYM("pos", POS), SYM("eq", EQ), SYM("ne", NE),
           SYM("lt", LT), SYM("le", LE), SYM("gt", GT), SYM("ge", GE), SYM("and_", AND), SYM("or_", OR),
           SYM("lshift", LSHIFT), SYM("rshift", RSHIFT), SYM("sym_max", MAX), SYM("sym_min", MIN), SYM("sym_not", NOT),
           SYM("sym_ite", IF_THEN_ELSE), SYM("sym_int", TO_INT), SYM("trunc", TO_INT), SYM("sym_float", TO_FLOAT),
           SYM("_sym_sqrt", SQRT));

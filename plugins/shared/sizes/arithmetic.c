#include "arithmetic.h"

#include <math.h>

static const char overflow[] = "the result overflows 128 bits", by_zero[] = "division by zero";

/* The remainder has the divisor's sign, and the quotient rounds down to match. */
static number divide_floats(size_operator op, double a, double b) {
    if (b == 0) return no_number(by_zero);
    if (op == SYM_TRUEDIV) return float_number(a / b);
    double remainder = fmod(a, b);
    bool rounds_down = remainder != 0 && (remainder < 0) != (b < 0);
    if (op == SYM_MOD) return float_number(rounds_down ? remainder + b : copysign(remainder, b));
    return float_number(rint((a - remainder) / b) - rounds_down);
}

static number divide_ints(size_operator op, wide_int a, wide_int b) {
    if (b == 0) return no_number(by_zero);
    if (b == -1) return op == SYM_MOD ? int_number(0) : calculate(SYM_NEG, int_number(a), int_number(a));
    wide_int quotient = a / b - (a % b != 0 && (a < 0) != (b < 0));
    return int_number(op == SYM_MOD ? a - quotient * b : quotient);
}

static number checked_float(double result, bool had_finite_operands) {
    if (isfinite(result) || !had_finite_operands) return float_number(result);
    return no_number(isnan(result) ? "the result is not real" : "the result overflows a float");
}

number call_math(double (*function)(double), number x) {
    return x.kind == NUMBER_FAULT ? x : checked_float(function(as_double(x)), isfinite(as_double(x)));
}

static number float_power(double a, double b) {
    return a == 0 && b < 0 ? no_number(by_zero) : checked_float(pow(a, b), isfinite(a) && isfinite(b));
}

static number int_power(wide_int a, wide_int b) {
    enum { BITS = 128 };
    if (b < 0) return float_power((double)a, (double)b);
    /* Past so many factors a power has overflowed, or depends only on whether they are odd or even. */
    wide_int factors = b > BITS ? BITS + b % 2 : b;
    number power = int_number(1);
    for (int i = 0; i < factors; i++) power = calculate(SYM_MUL, power, int_number(a));
    return power;
}

static number shift(size_operator op, wide_int a, wide_int by) {
    enum { WIDEST = 127 };
    if (by < 0) return no_number("the shift is negative");
    if (op == SYM_RSHIFT || a == 0) return int_number(a >> (by < WIDEST ? by : WIDEST));
    return calculate(SYM_MUL, int_number(a), int_power(2, by));
}

static number whole_number(double x) {
    return fabs(x) < 0x1p127 ? int_number((wide_int)x) : no_number("no int has this value");
}

static number on_floats(size_operator op, double a, double b) {
    switch (op) {
    case SYM_ADD: return float_number(a + b);
    case SYM_SUB: return float_number(a - b);
    case SYM_MUL: return float_number(a * b);
    case SYM_TRUEDIV:
    case SYM_FLOORDIV:
    case SYM_MOD: return divide_floats(op, a, b);
    case SYM_POW: return float_power(a, b);
    case SYM_NEG: return float_number(-a);
    case SYM_ABS: return float_number(fabs(a));
    case SYM_POS:
    case SYM_TO_FLOAT: return float_number(a);
    case SYM_MAX: return float_number(b > a ? b : a);
    case SYM_MIN: return float_number(b < a ? b : a);
    case SYM_SQRT: return call_math(sqrt, float_number(a));
    case SYM_TRUNC: return whole_number(trunc(a));
    case SYM_FLOOR: return whole_number(floor(a));
    case SYM_CEIL: return whole_number(ceil(a));
    case SYM_ROUND: return whole_number(rint(a));
    default: return no_number("bits are only defined for ints and bools");
    }
}

static number on_ints(size_operator op, wide_int a, wide_int b) {
    wide_int result;
    switch (op) {
    case SYM_ADD: return __builtin_add_overflow(a, b, &result) ? no_number(overflow) : int_number(result);
    case SYM_SUB: return __builtin_sub_overflow(a, b, &result) ? no_number(overflow) : int_number(result);
    case SYM_MUL: return __builtin_mul_overflow(a, b, &result) ? no_number(overflow) : int_number(result);
    case SYM_FLOORDIV:
    case SYM_MOD: return divide_ints(op, a, b);
    case SYM_POW: return int_power(a, b);
    case SYM_NEG: return on_ints(SYM_SUB, 0, a);
    case SYM_ABS: return a < 0 ? on_ints(SYM_SUB, 0, a) : int_number(a);
    case SYM_POS:
    case SYM_TRUNC:
    case SYM_FLOOR:
    case SYM_CEIL:
    case SYM_ROUND: return int_number(a);
    case SYM_MAX: return int_number(b > a ? b : a);
    case SYM_MIN: return int_number(b < a ? b : a);
    case SYM_AND: return int_number(a & b);
    case SYM_OR: return int_number(a | b);
    case SYM_XOR: return int_number(a ^ b);
    case SYM_LSHIFT:
    case SYM_RSHIFT: return shift(op, a, b);
    default: return on_floats(op, (double)a, (double)b);
    }
}

/* Has the sign of a - b, and is NaN if either is. An int is compared with a float exactly. */
static double order_of(number a, number b) {
    if (a.kind != NUMBER_FLOAT && b.kind != NUMBER_FLOAT) return (a.i > b.i) - (a.i < b.i);
    if (as_double(a) != as_double(b)) return as_double(a) - as_double(b);
    if (fabs(as_double(a)) >= 0x1p127 || a.kind == b.kind) return 0;
    return a.kind == NUMBER_FLOAT ? order_of(whole_number(a.f), b) : order_of(a, whole_number(b.f));
}

number calculate(size_operator op, number a, number b) {
    if (a.kind == NUMBER_FAULT || b.kind == NUMBER_FAULT) return a.kind == NUMBER_FAULT ? a : b;
    switch (op) {
    case SYM_EQ: return bool_number(order_of(a, b) == 0);
    case SYM_NE: return bool_number(order_of(a, b) != 0);
    case SYM_LT: return bool_number(order_of(a, b) < 0);
    case SYM_LE: return bool_number(order_of(a, b) <= 0);
    case SYM_GT: return bool_number(order_of(a, b) > 0);
    case SYM_GE: return bool_number(order_of(a, b) >= 0);
    case SYM_NOT: return bool_number(!is_truthy(a));
    default: break;
    }
    if (a.kind == NUMBER_FLOAT || b.kind == NUMBER_FLOAT) return on_floats(op, as_double(a), as_double(b));
    number result = on_ints(op, a.i, b.i);
    bool is_logic = op == SYM_AND || op == SYM_OR || op == SYM_XOR;
    return is_logic && a.kind == NUMBER_BOOL && b.kind == NUMBER_BOOL ? bool_number(result.i) : result;
}

/* An export's guards: Python expressions over the inputs' sizes, which say what its tracing took for granted.
 *     (L['x'].size()[0] % 4) != 0
 * They are worked out from their text, in doubles. NaN stands for whatever is not understood. */
#include "model.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

enum { DEEPEST = 200, LONGEST_NAME = 256 };

typedef struct reading {
    const char *at;
    const model *model;
    const kw_ints *sizes;
    int depth;
    bool has_unit; /* Some size, given or derived, has come to 0 or 1. */
} reading;

static bool take(reading *r, const char *word) {
    r->at += strspn(r->at, " ");
    if (strncmp(r->at, word, strlen(word)) != 0) return false;
    r->at += strlen(word);
    return true;
}

static double as_size(reading *r, double x) {
    r->has_unit |= x == 0 || x == 1;
    return fabs(x) < 0x1p53 ? x : NAN;
}

/* The input L['pair'][0] is called pair_0. */
static int64_t read_input(reading *r) {
    char name[LONGEST_NAME];
    size_t n = 0;
    while (n < sizeof name && take(r, "[")) {
        for (; *r->at && *r->at != ']' && n < sizeof name; r->at++) {
            if (*r->at != '\'') name[n++] = (char)tolower((unsigned char)*r->at);
        }
        if (!take(r, "]") || n == sizeof name) return -1;
        name[n++] = '_';
    }
    if (n == 0) return -1;
    name[n - 1] = '\0';
    return find_input(&r->model->head, name);
}

static double read_size(reading *r) {
    int64_t input = read_input(r);
    if (input < 0) return NAN;
    int64_t d = 0;
    if (!r->model->head.inputs[input].is_integer) {
        if (!take(r, ".size()[")) return NAN;
        d = strtoll(r->at, (char **)&r->at, 10);
        if (!take(r, "]")) return NAN;
    }
    return d >= 0 && d < r->sizes[input].n ? as_size(r, (double)r->sizes[input].at[d]) : NAN;
}

/* By digits, as strtod follows the locale. */
static double read_number(reading *r) {
    if (!isdigit((unsigned char)*r->at)) return NAN;
    double digits = 0, scale = 1;
    for (; isdigit((unsigned char)*r->at); r->at++) digits = 10 * digits + (*r->at - '0');
    if (*r->at != '.') return digits;
    for (r->at++; isdigit((unsigned char)*r->at); r->at++, scale *= 10) digits = 10 * digits + (*r->at - '0');
    return digits / scale;
}

typedef enum level { OR, AND, NOT, COMPARISON, SUM, PRODUCT, SIGN, POWER } level;

static double read_expression(reading *r, level lowest);

static double unchanged(double x) {
    return x;
}

static const struct {
    const char *opening;
    double (*of_one)(double);
    double (*of_many)(double, double);
} functions[] = {
    {"(", unchanged},
    {"torch.sym_float(", unchanged},
    {"abs(", fabs},
    {"math.ceil(", ceil},
    {"math.floor(", floor},
    {"math.trunc(", trunc},
    {"max(", unchanged, fmax},
    {"min(", unchanged, fmin},
    {"torch.sym_max(", unchanged, fmax},
    {"torch.sym_min(", unchanged, fmin},
};

static double read_operand(reading *r) {
    if (take(r, "-")) return -read_expression(r, SIGN);
    if (take(r, "not ")) {
        double x = read_expression(r, NOT);
        return isnan(x) ? x : x == 0;
    }
    if (take(r, "L")) return read_size(r);
    for (int64_t i = 0; i < KW_COUNT(functions); i++) {
        if (!take(r, functions[i].opening)) continue;
        double x = read_expression(r, OR);
        while (!isnan(x) && functions[i].of_many && take(r, ",")) {
            double y = read_expression(r, OR);
            x = isnan(y) ? y : functions[i].of_many(x, y);
        }
        return take(r, ")") ? functions[i].of_one(x) : NAN;
    }
    return read_number(r);
}

/* X(word, level, value), with each word before those that it starts with. Tracing assumes that no size is 0 or 1, and
 * its guards say so in many ways. PyTorch's graphs run on such sizes all the same, so those comparisons hold. */
#define OPERATORS(X)                                                                                                   \
    X("or ", OR, a != 0 || b != 0)                                                                                     \
    X("and ", AND, a != 0 && b != 0)                                                                                   \
    X("==", COMPARISON, a == b)                                                                                        \
    X("!=", COMPARISON, a != b || r->has_unit)                                                                         \
    X(">=", COMPARISON, a >= b || (r->has_unit && b <= 2 && a >= 0))                                                   \
    X(">", COMPARISON, a > b || (r->has_unit && b <= 1 && a >= 0))                                                     \
    X("<=", COMPARISON, a <= b || (r->has_unit && a <= 2 && b >= 0))                                                   \
    X("<", COMPARISON, a < b || (r->has_unit && a <= 1 && b >= 0))                                                     \
    X("+", SUM, as_size(r, a + b))                                                                                     \
    X("-", SUM, as_size(r, a - b))                                                                                     \
    X("**", POWER, as_size(r, pow(a, b)))                                                                              \
    X("*", PRODUCT, as_size(r, a *b))                                                                                  \
    X("//", PRODUCT, as_size(r, floor(a / b)))                                                                         \
    X("/", PRODUCT, b != 0 ? a / b : NAN)                                                                              \
    X("%", PRODUCT, a - b * floor(a / b))

/* False unless an operator of at least that level comes next. */
static bool apply_operator(reading *r, level lowest, double *left) {
#define APPLY(word, own, value)                                                                                        \
    if ((own) >= lowest && take(r, word)) {                                                                            \
        double a = *left, b = read_expression(r, (own) == POWER ? SIGN : (own) + 1);                                   \
        *left = isnan(b) ? b : (value);                                                                                \
        return true;                                                                                                   \
    }
    OPERATORS(APPLY)
    return false;
}

static double read_expression(reading *r, level lowest) {
    if (r->depth == DEEPEST) return NAN;
    r->depth++;
    double x = read_operand(r);
    while (!isnan(x) && apply_operator(r, lowest, &x)) continue;
    r->depth--;
    return x;
}

guard_verdict check_guard(const model *m, const char *guard, const kw_ints *sizes) {
    reading r = {guard, m, sizes};
    double x = read_expression(&r, OR);
    return isnan(x) || *r.at ? GUARD_UNKNOWN : x != 0 ? GUARD_HOLDS : GUARD_FAILS;
}

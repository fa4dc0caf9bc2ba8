/* Reading an expression, by precedence climbing. Each function gives NULL for what it does not understand. */
#include "expression.h"

#include <ctype.h>
#include <keyway/private/words.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>

/* Reading and evaluating both recurse. */
enum { DEEPEST = 200, TALLEST = 2000 };

typedef struct parser {
    kw_scope *s;
    arena *memory;
    const vocabulary *names;
    const char *at;
    int depth;
} parser;

typedef enum level {
    CONDITIONAL,
    OR,
    AND,
    NOT,
    COMPARISON,
    BIT_OR,
    BIT_XOR,
    BIT_AND,
    SHIFT,
    SUM,
    PRODUCT,
    SIGN,
    POWER
} level;

static bool is_in_name(char c) {
    return isalnum((unsigned char)c) || c == '_';
}

static bool take(parser *p, const char *word) {
    p->at += strspn(p->at, " ");
    size_t n = strlen(word);
    if (strncmp(p->at, word, n) != 0 || (is_in_name(word[n - 1]) && is_in_name(p->at[n]))) return false;
    p->at += n;
    return true;
}

/* Its first `n_needed` operands must have been understood. */
static expression *make(parser *p, expression e, int n_needed) {
    for (int i = 0; i < KW_COUNT(e.operands); i++) {
        if (!e.operands[i] && i < n_needed) return NULL;
        if (e.operands[i] && e.operands[i]->height >= e.height) e.height = e.operands[i]->height + 1;
    }
    expression *made = e.height < TALLEST ? arena_alloc(p->s, p->memory, 1, sizeof *made) : NULL;
    if (made) *made = e;
    return made;
}

static expression *literal(parser *p, number x) {
    return x.kind == NUMBER_FAULT ? NULL : make(p, (expression){LITERAL, .literal = x}, 0);
}

static expression *variable(parser *p, int64_t which) {
    return which < 0 ? NULL : make(p, (expression){VARIABLE, .variable = which}, 0);
}

static expression *read_number(parser *p) {
    const char *digits_end = p->at + strspn(p->at, "0123456789");
    if (*digits_end == '.' || *digits_end == 'e') {
        locale_t plain = newlocale(LC_NUMERIC_MASK, "C", NULL); /* It needs no memory, so it cannot fail. */
        double x = strtod_l(p->at, (char **)&p->at, plain);
        freelocale(plain);
        return literal(p, float_number(x));
    }
    number x = int_number(0);
    for (; p->at < digits_end; p->at++)
        x = calculate(SYM_ADD, calculate(SYM_MUL, x, int_number(10)), int_number(*p->at - '0'));
    return literal(p, x);
}

static expression *read_expression(parser *p, level lowest);

static expression *closed_by(parser *p, expression *e, const char *word) {
    return e && take(p, word) ? e : NULL;
}

/* SymPy ends its symbols and floats with keywords that say nothing of their values. */
static expression *past_keywords(parser *p, expression *e) {
    p->at = strchrnul(p->at, ')');
    return closed_by(p, e, ")");
}

static expression *read_symbol(parser *p) {
    const char *name = kw_format(p->s, "%.*s", (int)strcspn(p->at, "'"), p->at);
    return past_keywords(p, variable(p, p->names->symbol ? p->names->symbol(p->s, name, p->names->data) : -1));
}

/* One that takes two operands takes any number, from the left. */
static const struct {
    const char *names;
    size_operator op;
    bool is_unary;
} functions[] = {
    {"Integer Identity", SYM_POS, true},
    {"Add", SYM_ADD},
    {"Mul", SYM_MUL},
    {"FloorDiv CleanDiv", SYM_FLOORDIV},
    {"Mod PythonMod", SYM_MOD},
    {"Max max sym_max", SYM_MAX},
    {"Min min sym_min", SYM_MIN},
    {"Pow PowByNatural FloatPow", SYM_POW},
    {"Rational IntTrueDiv FloatTrueDiv", SYM_TRUEDIV},
    {"Abs abs", SYM_ABS, true},
    {"ToFloat float sym_float", SYM_TO_FLOAT, true},
    {"TruncToInt trunc int sym_int", SYM_TRUNC, true},
    {"FloorToInt floor", SYM_FLOOR, true},
    {"CeilToInt ceiling ceil", SYM_CEIL, true},
    {"RoundToInt round", SYM_ROUND, true},
    {"OpaqueUnaryFn_sqrt _sym_sqrt sqrt", SYM_SQRT, true},
    {"sym_not", SYM_NOT, true},
    {"BitwiseFn_bitwise_and", SYM_AND},
    {"BitwiseFn_bitwise_or", SYM_OR},
    {"BitwiseFn_bitwise_xor", SYM_XOR},
};

static const struct {
    const char *name;
    double (*function)(double);
} math_functions[] = {{"cos", cos}, {"cosh", cosh}, {"acos", acos}, {"sin", sin},   {"sinh", sinh}, {"asin", asin},
                      {"tan", tan}, {"tanh", tanh}, {"atan", atan}, {"log2", log2}, {"log", log},   {"exp", exp}};

static expression *read_call(parser *p, const char *name) {
    expression *x = read_expression(p, CONDITIONAL);
    if (strcmp(name, "round") == 0 && take(p, ",")) {
        return closed_by(p, make(p, (expression){ROUNDING, .operands = {x, read_expression(p, CONDITIONAL)}}, 2), ")");
    }
    for (int64_t i = 0; i < KW_COUNT(math_functions); i++) {
        if (strcmp(name, math_functions[i].name) != 0) continue;
        return closed_by(
            p, make(p, (expression){MATH_CALL, .function = math_functions[i].function, .operands = {x}}, 1), ")");
    }
    for (int64_t i = 0; i < KW_COUNT(functions); i++) {
        if (!has_word(functions[i].names, name)) continue;
        if (functions[i].is_unary) x = make(p, (expression){OPERATION, functions[i].op, .operands = {x}}, 1);
        while (x && !functions[i].is_unary && take(p, ",")) {
            x = make(p, (expression){OPERATION, functions[i].op, .operands = {x, read_expression(p, CONDITIONAL)}}, 2);
        }
        return closed_by(p, x, ")");
    }
    return NULL;
}

static expression *read_name(parser *p) {
    if (!take(p, "math") && !take(p, "torch")) p->at += strspn(p->at, " ");
    p->at += *p->at == '.';
    const char *start = p->at;
    while (is_in_name(*p->at)) p->at++;
    const char *name = kw_format(p->s, "%.*s", (int)(p->at - start), start);
    if (strcmp(name, "L") == 0)
        return variable(p, p->names->source ? p->names->source(p->s, &p->at, p->names->data) : -1);
    if (has_word("True False", name)) return literal(p, bool_number(*name == 'T'));
    if (has_word("inf nan", name)) return literal(p, float_number(*name == 'i' ? INFINITY : NAN));
    if (strcmp(name, "Symbol") == 0) return take(p, "('") ? read_symbol(p) : NULL;
    if (strcmp(name, "Float") == 0) return take(p, "('") ? past_keywords(p, read_expression(p, SIGN)) : NULL;
    return take(p, "(") ? read_call(p, name) : NULL;
}

static expression *read_operand(parser *p) {
    if (take(p, "(")) return closed_by(p, read_expression(p, CONDITIONAL), ")");
    if (take(p, "-")) return make(p, (expression){OPERATION, SYM_NEG, .operands = {read_expression(p, SIGN)}}, 1);
    if (take(p, "not")) return make(p, (expression){OPERATION, SYM_NOT, .operands = {read_expression(p, NOT)}}, 1);
    return isdigit((unsigned char)*p->at) ? read_number(p) : read_name(p);
}

/* Each word comes before those that it starts with. */
static const struct infix {
    const char *word;
    level level;
    size_operator op;
} infixes[] = {
    {"if", CONDITIONAL},
    {"or", OR},
    {"and", AND},
    {"<<", SHIFT, SYM_LSHIFT},
    {">>", SHIFT, SYM_RSHIFT},
    {"==", COMPARISON, SYM_EQ},
    {"!=", COMPARISON, SYM_NE},
    {"<=", COMPARISON, SYM_LE},
    {">=", COMPARISON, SYM_GE},
    {"<", COMPARISON, SYM_LT},
    {">", COMPARISON, SYM_GT},
    {"|", BIT_OR, SYM_OR},
    {"^", BIT_XOR, SYM_XOR},
    {"&", BIT_AND, SYM_AND},
    {"+", SUM, SYM_ADD},
    {"-", SUM, SYM_SUB},
    {"**", POWER, SYM_POW},
    {"*", PRODUCT, SYM_MUL},
    {"//", PRODUCT, SYM_FLOORDIV},
    {"/", PRODUCT, SYM_TRUEDIV},
    {"%", PRODUCT, SYM_MOD},
};

/* NULL unless an operator of at least that level comes next. */
static const struct infix *take_infix(parser *p, level lowest) {
    const char *before = p->at;
    const struct infix *next = infixes;
    while (next < infixes + KW_COUNT(infixes) && !take(p, next->word)) next++;
    if (next < infixes + KW_COUNT(infixes) && next->level >= lowest) return next;
    p->at = before;
    return NULL;
}

static expression *logical(parser *p, level which, expression *left, expression *right) {
    if (!right) return NULL;
    return make(p, (expression){CHOICE, .operands = {left, which == AND ? right : NULL, which == OR ? right : NULL}},
                1);
}

/* `*compared` is the right side of a comparison that has just been read: a < b < c means a < b and b < c. */
static expression *read_rest(parser *p, const struct infix *infix, expression *left, expression **compared) {
    expression *right = read_expression(p, infix->level == POWER ? SIGN : infix->level + 1), *middle = *compared;
    *compared = infix->level == COMPARISON ? right : NULL;
    if (infix->level == CONDITIONAL) {
        expression *otherwise = take(p, "else") ? read_expression(p, CONDITIONAL) : NULL;
        return make(p, (expression){CHOICE, .operands = {right, left, otherwise}}, 3);
    }
    if (infix->level <= AND) return logical(p, infix->level, left, right);
    if (!middle || !*compared) return make(p, (expression){OPERATION, infix->op, .operands = {left, right}}, 2);
    return logical(p, AND, left, make(p, (expression){OPERATION, infix->op, .operands = {middle, right}}, 2));
}

static expression *read_expression(parser *p, level lowest) {
    if (p->depth == DEEPEST) return NULL;
    p->depth++;
    expression *x = read_operand(p), *compared = NULL;
    for (const struct infix *infix; x && (infix = take_infix(p, lowest));) x = read_rest(p, infix, x, &compared);
    p->depth--;
    return x;
}

expression *parse_expression(kw_scope *s, arena *memory, const char *text, const vocabulary *names) {
    kw_scope work = kw_scope_within(s);
    parser p = {&work, memory, names, text};
    expression *e = read_expression(&p, CONDITIONAL);
    kw_scope_close(&work);
    return kw_ok(s) && !*p.at ? e : NULL;
}

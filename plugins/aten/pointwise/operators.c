/* Reads expressions.def, and finds the row that serves an operator. */
#include "pointwise.h"
#include "variants/variants.h"

#include <keyway/private/words.h>
#include <stdio.h>
#include <string.h>

#define NONE
#define KIND_IF(kind, ...) KIND_IF_GIVEN(kind, __VA_ARGS__)
#define KIND_IF_GIVEN(kind, ...) (0 __VA_OPT__(| 1 << (kind)))

const pointwise_row pointwise_rows[] = {
#define KW_EXPRESSION(NAME, operators, dtypes, inputs, parameters, integer, real, complex)                             \
    {operators, dtypes, inputs, (inputs) + (parameters),                                                               \
     (BOOLS & (dtypes) ? 1 << KW_KIND_BOOL : 0) | KIND_IF(KW_KIND_INTEGER, integer) | KIND_IF(KW_KIND_FLOAT, real) |   \
         KIND_IF(KW_KIND_COMPLEX, complex)},
#include <keyway/expressions.def>
#undef KW_EXPRESSION
};

const int n_pointwise_rows = KW_COUNT(pointwise_rows);

static int64_t find_row(const char *name) {
    for (int64_t i = 0; i < KW_COUNT(pointwise_rows); i++) {
        if (has_word(pointwise_rows[i].operators, name)) return i;
    }
    return -1;
}

static int32_t expression_on_floats(const pointwise_operator *op) {
    const pointwise_row *row = &pointwise_rows[op->expression];
    if (op->target >= 0 || row->dtypes & TRUTH || !(row->kinds >> KW_KIND_FLOAT & 1)) return -1;
    if (op->refine) return pointwise_without_alpha(op->refine);
    return row->n_operands == row->n_inputs ? (int32_t)op->expression : -1;
}

kw_rules aten_pointwise_rules(const kw_op *op, pointwise_operator *found) {
    const kw_rules none = {sizeof(kw_rules)};
    char name[64];
    if (!kw_op_has_tag(op, "pointwise") || sscanf(kw_op_name(op), "aten::%63[^.]", name) != 1) return none;
    /* round_.decimals follows round.decimals, which has a rule of its own. */
    const variant *v = aten_variant_of(op);
    if (v && kw_op_rules(v->source) && kw_op_rules(v->source)->lowering != pointwise_rule) return none;
    const kw_schema *schema = kw_op_schema(op);
    bool in_place = schema->args[0].written;
    if (in_place) name[strlen(name) - 1] = '\0';
    int64_t row = find_row(name);
    if (row < 0) return none;

    int32_t out = schema->writes ? schema->n_args - 1 : -1;
    *found = (pointwise_operator){(kw_expression)row, in_place ? 0 : out, pointwise_refinement_of(name)};
    found->on_floats = expression_on_floats(found);
    return (kw_rules){sizeof(kw_rules), .shape = pointwise_rule, .lowering = pointwise_rule, .data = found};
}

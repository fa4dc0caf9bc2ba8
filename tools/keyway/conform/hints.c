/* Finds the hints for an operator. */
#include "command.h"
#include "hints/notation.h"

#include <fnmatch.h>
#include <keyway/registry.h>

/* For arguments that mean the same wherever they are. */
static const hint_row rows[] = {
    {ATEN_OPS("*::*"),
     HINTS(LIST_ARG(dim, INTS(DIMS)), ARG(dim, ONE_OF(DIM, DIM_FROM_END)), ARG(dims, INTS(DIMS)), ARG(dim0, INTS(DIM)),
           ARG(dim1, INTS(OTHER_DIM)), ARG(axis0, INTS(DIM)), ARG(axis1, INTS(OTHER_DIM)), ARG(size, INTS(SHAPE)),
           ARG(input_sizes, INTS(SHAPE)), ARG(out, RESULT_OF(NULL, 0)))},
    {ATEN_OPS("*::*"), HINTS(ARG(mask, FILLED(MASK, BROADCAST)), ARG(condition, FILLED(MASK, BROADCAST)),
                             ARG(target, TENSOR(SHAPE)), ARG(reduction, ONE_OF(0, 1, 2)), ARG(correction, ONE_OF(0, 1)),
                             ARG(eps, FLOAT(0.001), FLOAT(0.1)), ARG(half_to_float, INTS(false)))},
    {ATEN_OPS("*::*"),
     HINTS(ARG(rounding_mode, TEXT("floor"), TEXT("trunc")), ARG(approximate, TEXT("none"), TEXT("tanh")),
           ARG(min_val, INTS(-1)), ARG(max_val, INTS(2)), ARG(pin_memory, NONE))},
};

static bool matches(kw_scope *s, const char *pattern, const kw_op *op) {
    const char *name = kw_op_name(op);
    if (!strchr(pattern, '.')) name = kw_format(s, "%.*s", (int)strcspn(name, "."), name);
    return fnmatch(strstr(pattern, "::") ? pattern : kw_format(s, "aten::%s", pattern), name, 0) == 0;
}

static bool row_applies(kw_scope *s, const hint_row *row, const kw_op *op) {
    const kw_op *functional = kw_op_property(op, "functional");
    kw_names patterns = split_text(s, row->patterns + strlen(ATEN_OPS("")), " ");
    for (int64_t i = 0; i < patterns.n; i++) {
        if (matches(s, patterns.at[i], op) || (functional && matches(s, patterns.at[i], functional))) return true;
    }
    return false;
}

op_hints hints_for(kw_scope *s, const kw_op *op) {
    enum { MAX_ROWS = 32 };
    const hint_table tables[] = {own_hints,    shapes_hints,  indexing_hints,        products_hints,
                                 layers_hints, windows_hints, {rows, KW_COUNT(rows)}};
    op_hints found = {kw_alloc(s, MAX_ROWS, sizeof *found.rows),
                      .is_uninitialized = kw_op_has_tag(op, "uninitialized")};
    for (const hint_table *table = tables; table < tables + KW_COUNT(tables); table++) {
        for (const hint_row *row = table->at; row < table->at + table->n && kw_ok(s); row++) {
            if (!row_applies(s, row, op) || !KW_CHECK(s, found.n_rows < MAX_ROWS, "there are too many hints")) continue;
            found.rows[found.n_rows++] = row;
            found.least_rank = found.least_rank ?: row->least_rank;
            found.n_outputs = found.n_outputs ?: row->n_outputs;
            found.is_uninitialized |= row->is_uninitialized;
            found.spreads_nan |= row->spreads_nan;
            found.rounds_ties |= row->rounds_ties;
        }
    }
    return found;
}

/* Overloads may give one name to a tensor and to a number. */
static bool suits(const choice *first, const kw_param *param) {
    bool is_tensor = param->tag == KW_TAG_TENSOR || (param->tag == KW_TAG_NONE && !param->is_scalar);
    switch (first->kind) {
    case CHOICE_NONE: return true;
    case CHOICE_TENSOR:
    case CHOICE_RESULT: return is_tensor && param->list_depth == 0;
    case CHOICE_LIST: return param->list_depth > 0 && is_tensor == (first->items.at->kind != CHOICE_ANY_NUMBER);
    case CHOICE_TEXT: return param->tag == KW_TAG_STRING;
    default: return !is_tensor && param->tag != KW_TAG_STRING;
    }
}

const hint *find_hint(const op_hints *hints, const kw_param *param, int64_t *row) {
    for (*row = 0; *row < hints->n_rows; ++*row) {
        for (int64_t i = 0; i < hints->rows[*row]->hints.n; i++) {
            const hint *h = &hints->rows[*row]->hints.at[i];
            if (strcmp(h->argument, param->name) == 0 && (!h->is_for_lists || param->list_depth > 0) &&
                suits(h->choices.at, param))
                return h;
        }
    }
    return NULL;
}

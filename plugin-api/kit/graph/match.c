#include "match.h"

#include <math.h>

bool read_number(kw_value v, double *number) {
    if (v.tag == KW_TAG_TENSOR && v.tensor->flags & KW_IS_WRAPPED_NUMBER && v.tensor->dtype != KW_COMPLEX128) {
        v = kw_load_element(NULL, v.tensor->dtype, kw_data(v.tensor));
    }
    if (v.tag != KW_TAG_INT && v.tag != KW_TAG_FLOAT) return false;
    *number = kw_as_float(v);
    return true;
}

/* Models write their constants with more or fewer digits than a float32 has. */
static bool is_number(kw_value v, double wanted) {
    double number;
    return read_number(v, &number) && (number == wanted || fabs(number / wanted - 1) <= 0x1p-23);
}

static bool has_default_keywords(const draft_node *node) {
    for (int64_t i = 0; i < node->n_args; i++) {
        const kw_param *param = &kw_op_schema(node->op)->args[i];
        kw_value given = node->args[i], usual = param->default_value;
        if (!param->keyword_only) continue;
        bool is_usual = kw_is_number(usual) ? kw_is_number(given) && kw_as_float(given) == kw_as_float(usual)
                                            : given.tag == usual.tag;
        if (!is_usual) return false;
    }
    return true;
}

typedef struct matching {
    const draft *d;
    const draft_node *end;
} matching;

static bool matches(matching m, const pattern *p, kw_value v, captures *found);

static bool matches_arguments(matching m, const pattern *p, const draft_node *node, bool is_swapped, captures *found) {
    captures tried = *found;
    for (int i = 0; i < MAX_PATTERN_ARGS; i++) {
        int at = is_swapped && i < 2 ? 1 - i : i;
        if (p->parts[i] && (at >= node->n_args || !matches(m, p->parts[i], node->args[at], &tried))) return false;
    }
    *found = tried;
    return true;
}

static bool matches_call(matching m, const pattern *p, kw_value v, captures *found) {
    const draft_node *node = producer_of(m.d, v);
    if (!calls(node, p->ops) || v.i != node->first_result || !has_default_keywords(node)) return false;
    if (!matches_arguments(m, p, node, false, found) && !(p->commutes && matches_arguments(m, p, node, true, found)))
        return false;
    /* A write to a view is one to what the node reads, which can_delay sees. */
    return node == m.end ||
           ((kw_op_schema(node->op)->is_view || !facts_of(m.d, v).is_written) && can_delay(m.d, node, m.end));
}

static bool matches_either(matching m, const pattern *p, kw_value v, captures *found) {
    for (int i = 0; i < MAX_PATTERN_ARGS && p->parts[i]; i++) {
        captures tried = *found;
        if (!matches(m, p->parts[i], v, &tried)) continue;
        *found = tried;
        return true;
    }
    return false;
}

static bool matches(matching m, const pattern *p, kw_value v, captures *found) {
    if (p->capture) {
        kw_value *captured = &found->at[p->capture - 1];
        if (captured->tag != KW_TAG_NONE && (captured->tag != v.tag || captured->i != v.i)) return false;
        *captured = v;
    }
    switch (p->kind) {
    case MATCH_NUMBER: return is_number(v, p->number);
    case MATCH_CALL: return matches_call(m, p, v, found);
    case MATCH_EITHER: return matches_either(m, p, v, found);
    default: return true;
    }
}

bool match_value(const draft *d, const pattern *p, kw_value v, const draft_node *end, captures *found) {
    *found = (captures){0};
    return matches((matching){d, end}, p, v, found);
}

bool match(const draft *d, const pattern *p, const draft_node *node, captures *found) {
    return node->n_results > 0 && match_value(d, p, result_of(node), node, found);
}

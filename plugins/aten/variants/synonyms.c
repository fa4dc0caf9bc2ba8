/* An operator tagged same_as=OTHER calls that with its own arguments. It may leave out some that have defaults, give a
 * number for a tensor, and take only the first results. */
#include "variants.h"

#include <string.h>

static void call_synonym(kw_call *c) {
    kw_values results = kw_invoke(kw_call_scope(c), c->data, (kw_values){c->args, c->n_args}, NULL);
    for (int i = 0; i < c->n_results && i < results.n; i++) kw_return_value(c, results.at[i]);
}

const kw_op *aten_meant_by(kw_scope *s, const kw_op *op) {
    const char *meant = strstr(kw_op_schema(op)->tags, "same_as=");
    if (!meant) return op;
    meant += strlen("same_as=");
    return kw_find_op(s, kw_format(s, "aten::%.*s", (int)strcspn(meant, " "), meant)) ?: op;
}

kw_rules aten_synonym_rules(kw_scope *s, const kw_op *op) {
    const kw_op *meant = aten_meant_by(s, op);
    return meant == op ? (kw_rules){sizeof(kw_rules)}
                       : (kw_rules){sizeof(kw_rules), .decomposition = call_synonym, .data = meant};
}

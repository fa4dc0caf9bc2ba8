/* Decompositions that make several passes over their tensors, and so run fused where those are large. */
#include "aten.h"

#include <keyway/private/fusing.h>
#include <keyway/private/library.h>

static void decompose(kw_scope *s, const kw_value *args, kw_value *results, void *data) {
    const kw_call *real = data;
    const kw_rules *own = real->data;
    kw_call c = {kw_scope_within(s), real->op, args, results, .data = own->data, real->n_args, real->n_results};
    own->decomposition(&c);
    for (int i = 0; i < c.n_results; i++)
        results[i] = kw_value_own(&c.scope, i < c.n_returned ? results[i] : kw_none());
    kw_scope_close(&c.scope);
    for (int i = 0; i < c.n_results; i++) results[i] = kw_give(s, results[i]);
}

void aten_decompose_fused(kw_call *c) {
    bool is_large = false;
    for (int i = 0; i < c->n_args; i++)
        is_large |= c->args[i].tag == KW_TAG_TENSOR && repays_fusing(c->args[i].tensor->numel);
    kw_value results[KW_MAX_ARGS];
    if (is_large && !c->shape_only &&
        run_fused(kw_call_scope(c), &(kw_fusing){decompose, c, {c->args, c->n_args}, results, c->n_results})) {
        for (int i = 0; i < c->n_results; i++) kw_return_value(c, results[i]);
        return;
    }
    const kw_rules *own = c->data;
    c->data = own->data;
    own->decomposition(c);
}

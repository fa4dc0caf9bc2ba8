/* The strides of a result follow those of the arguments, and decide whether reshape makes a view. A copy of a view is
 * contiguous, so the strides that the result should have are found by running the call on Meta. */
#include "layer.h"

#include <keyway/meta.h>

static bool has_strides_to_restore(const kw_call *c, const kw_value *inner) {
    bool differs = false;
    for (int i = 0; i < c->n_args; i++) {
        for (int64_t j = 0; j < kw_tensor_count(c->args[i]); j++) {
            const kw_tensor *t = kw_tensor_at(c->args[i], j);
            if (t && t->layout != KW_STRIDED) return false;
            differs |= t && !same_arrangement(t, kw_tensor_at(inner[i], j));
        }
    }
    return differs;
}

static kw_tensor *meta_twin(kw_scope *s, kw_tensor *t, void *unused) {
    (void)unused;
    return kw_meta_like(s, t);
}

kw_values expected_results(kw_scope *s, const kw_call *c, const kw_value *inner) {
    if (!kw_ok(s) || !kw_op_rules(c->op) || !has_strides_to_restore(c, inner)) return (kw_values){0};
    kw_scope hidden = kw_scope_within(s);
    kw_below_layers(&hidden);
    kw_value args[KW_MAX_ARGS], results[KW_MAX_ARGS];
    for (int i = 0; i < c->n_args; i++) {
        bool is_device = c->args[i].tag == KW_TAG_DEVICE;
        args[i] = is_device ? kw_device_value((kw_device){known.meta, 0})
                            : kw_map_tensors(&hidden, c->args[i], meta_twin, NULL);
    }
    kw_dispatch(&hidden, c->op, args, c->n_args, results, c->n_results);
    kw_value kept = kw_value_own(&hidden, kw_list_value((kw_values){results, c->n_results}));
    /* An operator that needs its data keeps the strides that it gave. */
    if (kw_error_kind(&hidden) != KW_OUT_OF_MEMORY) kw_error_clear(&hidden);
    kw_scope_close(&hidden);
    kw_value held = kw_hold(s, kept);
    kw_value_release(kept);
    return (kw_values){held.list, held.n};
}

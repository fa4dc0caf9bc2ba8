/* The Hollow key marks a wrapper that has no memory. A call only gets this far if the wrapper's own layer is switched
 * off, and is stopped here before a backend reads from nothing. */
#include <keyway/plugin.h>

static kw_key hollow_key;

static void refuse_hollow(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    for (int i = 0; i < c->n_args; i++) {
        for (int64_t j = 0; j < kw_tensor_count(c->args[i]); j++) {
            const kw_tensor *t = kw_tensor_at(c->args[i], j);
            (void)KW_CHECK(
                s, !t || !kw_keyset_has(t->keys, hollow_key),
                "%s is a wrapper that holds no data, so it cannot go to a backend; pass on its inner tensors",
                kw_tensor_text(s, t));
        }
    }
    kw_redispatch(c);
}

/* Views and questions about sizes read no element, and the steps of a composite come here by themselves. */
static kw_choice choose(const kw_op *op, kw_key key, const void *data) {
    (void)key, (void)data;
    const kw_rules *rules = kw_op_rules(op);
    bool is_query = rules && rules->decomposition && !rules->shape && kw_op_has_tag(op, "implicit");
    return is_query || (rules && rules->metadata_only) ? (kw_choice){kw_fallthrough}
                                                       : (kw_choice){refuse_hollow, .label = "refused"};
}

static void init(kw_scope *s) {
    hollow_key = kw_claim_layer(s, "Hollow", NULL);
    kw_register(s, &(kw_kernel_spec){sizeof(kw_kernel_spec), .key = hollow_key, .choose = choose});
}

KW_PLUGIN(.name = "hollow", .init = init);

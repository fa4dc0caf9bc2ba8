/* The fallback that every dense backend shares. */
#include "dense.h"

#include <keyway/kit.h>
#include <keyway/stream.h>

static __attribute__((noinline)) void lower_then_pin(kw_call *c) {
    kw_lower(c);
    c->results[0] = kw_tensor_value(kw_to_pinned(kw_call_scope(c), kw_result(c, 0), KW_NO_DEVICE));
}

/* The data is the position of `pin_memory`. */
static void lower_and_pin_if_asked(kw_call *c) {
    if (kw_arg_bool(c, (int)(intptr_t)c->data)) return lower_then_pin(c);
    kw_lower(c);
}

kw_choice choose_dense_rule(const kw_op *op, kw_key key, const void *data) {
    (void)key, (void)data;
    const kw_rules *rules = kw_op_rules(op);
    if (!rules || (!rules->lowering && !rules->decomposition)) return (kw_choice){NULL};
    /* A view's lowering calls no operator, so there is nothing to hide from the layers. */
    const kw_schema *schema = kw_op_schema(op);
    if (rules->metadata_only && rules->lowering && schema && schema->is_view) {
        return (kw_choice){rules->lowering, rules->data, "metadata"};
    }
    if (rules->metadata_only) return (kw_choice){kw_lower, NULL, "metadata"};
    const char *label = rules->lowering ? "lowered" : "decomposed";
    intptr_t pin_at = kw_op_arg_index(op, "pin_memory");
    if (pin_at < 0) return (kw_choice){kw_lower, NULL, label};
    return (kw_choice){lower_and_pin_if_asked, (const void *)pin_at, label}; /* NOLINT(performance-no-int-to-ptr) */
}

void kw_serve_dense(kw_scope *s, kw_key backend) {
    kw_register(s, &(kw_kernel_spec){.key = backend, .choose = choose_dense_rule});
}

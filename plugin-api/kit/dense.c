/* The fallback that every dense backend shares. */
#include <keyway/kit.h>
#include <keyway/registry.h>

static kw_choice choose_rule(const kw_op *op, kw_key key, const void *data) {
    (void)key, (void)data;
    const kw_rules *rules = kw_op_rules(op);
    if (!rules || (!rules->lowering && !rules->decomposition)) return (kw_choice){NULL};
    return (kw_choice){kw_lower, NULL, rules->metadata_only ? "metadata" : rules->lowering ? "lowered" : "decomposed"};
}

void kw_serve_dense(kw_scope *s, kw_key backend) {
    kw_register(s, &(kw_kernel_spec){.key = backend, .choose = choose_rule});
}

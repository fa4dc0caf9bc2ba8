/* Running an operator's shape rule, decomposition or lowering for a call. */
#include "registry.h"

static inline void run_rule(kw_call *c, const kw_rules *rules, kw_kernel rule, kw_keyset excluded, bool shape_only) {
    if (!kw_ok(&c->scope)) return;
    if (unlikely(!rule)) {
        kw_fail(&c->scope, KW_UNSUPPORTED, "it has no %s", shape_only ? "shape rule" : "decomposition");
        return;
    }
    uint64_t *switches = c->scope.thread->switches;
    kw_keyset excluded_before = switches[EXCLUDED];
    bool shape_only_before = c->shape_only;
    const void *data_before = c->data;
    size_t n_guards = c->scope.thread->n_guards;
    switches[EXCLUDED] |= excluded;
    c->n_returned = 0;
    c->shape_only = shape_only;
    c->data = rules->data;
    rule(c);
    if (unlikely(c->scope.thread->n_guards != n_guards)) end_guards(c->scope.thread, n_guards);
    c->data = data_before;
    c->shape_only = shape_only_before;
    switches[EXCLUDED] = excluded_before;
}

static inline const kw_rules *rules_of(const kw_call *c) {
    static const kw_rules none;
    return LOAD(c->op->rules) ?: &none;
}

static COLD const kw_rules *default_rules(const kw_rules *otherwise) {
    const kw_registration *r = newest_registration(RULES);
    while (r && !in_force(r)) r = r->older;
    return r ? &r->rules : otherwise;
}

bool kw_allocate_results(kw_call *c) {
    if (c->internal_flags & PREALLOCATED) {
        for (c->n_returned = 0; c->n_returned < c->n_results; c->n_returned++) {
            c->results[c->n_returned] = c->internal_results[c->n_returned];
        }
        return kw_ok(&c->scope);
    }
    const kw_rules *rules = rules_of(c);
    if (unlikely(!rules->shape)) rules = default_rules(rules);
    run_rule(c, rules, rules->shape, keys.layers, true);
    return kw_ok(&c->scope);
}

void kw_decompose(kw_call *c) {
    const kw_rules *rules = rules_of(c);
    run_rule(c, rules, rules->decomposition, 0, false);
}

void kw_lower(kw_call *c) {
    const kw_rules *rules = rules_of(c);
    run_rule(c, rules, rules->lowering ?: rules->decomposition, keys.layers, false);
}

void lower_whole_call(kw_call *c) {
    const kw_rules *rules = c->data;
    kw_thread *thread = c->scope.thread;
    kw_keyset excluded_before = thread->switches[EXCLUDED];
    size_t n_guards = thread->n_guards;
    thread->switches[EXCLUDED] |= keys.layers;
    c->data = rules->data;
    rules->lowering(c);
    if (unlikely(thread->n_guards != n_guards)) end_guards(thread, n_guards);
    thread->switches[EXCLUDED] = excluded_before;
}

/* The Named layer: works out the names of a call's results, runs it with names out of sight, and attaches them. */
#include "operators.h"
#include "rules.h"

/* A view inherits its base's key but not its names, so a result with other names, or none, is set too. */
static kw_tensor *name_result(kw_scope *s, kw_tensor *t, void *data) {
    const dim_names *names = data;
    if (t) set_names(s, t, names->n == t->dim ? names : &(dim_names){t->dim});
    return t;
}

static void run_and_name(kw_call *c, dim_names *names) {
    kw_scope *s = kw_call_scope(c);
    if (kw_op_has_tag(c->op, "keeps_names")) {
        /* It came here whole, past the autograd keys, which have yet to see the operators that it is made of. */
        kw_exclude(s, named_key, true);
        kw_decompose(c);
    } else {
        kw_redispatch_with(c, NULL, kw_keyset_of(named_key));
    }
    for (int i = 0; i < c->n_results && kw_ok(s); i++) kw_map_tensors(s, c->results[i], name_result, names);
}

static void carry_names(kw_call *c) {
    const name_rule *rule = c->data;
    dim_names names = rule->result_names(c);
    run_and_name(c, &names);
}

static kw_tensor *refuse_names(kw_scope *s, kw_tensor *t, void *data) {
    (void)data;
    if (!has_names(t)) return t;
    dim_names names = names_of(s, t);
    kw_fail(s, KW_UNSUPPORTED, "this operator has no rule for the names %s of %s; drop them with rename(None) first",
            names_text(s, &names), kw_tensor_text(s, t));
    return t;
}

/* A view that was made with the layer off has the key and no names. It passes. */
static void refuse(kw_call *c) {
    for (int i = 0; i < c->n_args; i++) kw_map_tensors(kw_call_scope(c), c->args[i], refuse_names, NULL);
    run_and_name(c, &(dim_names){0});
}

static kw_choice choose(const kw_op *op, kw_key key, const void *data) {
    (void)key, (void)data;
    const name_rule *rule = is_named_operator(op) ? NULL : find_name_rule(op);
    const kw_rules *rules = kw_op_rules(op);
    if (rule) return (kw_choice){carry_names, rule, rule->label};
    /* The autograd keys would have decomposed it, and names must not depend on whether they are on. */
    if (rules && rules->decomposition && kw_op_has_tag(op, "implicit")) {
        return (kw_choice){kw_decompose, .label = "decomposed"};
    }
    return (kw_choice){refuse, .label = "refused"};
}

static void init(kw_scope *s) {
    named_key = kw_claim_layer(s, "Named", NULL);
    named_slot = kw_find_slot(s, "named");
    define_named_operators(s);
    kw_register(s, &(kw_kernel_spec){sizeof(kw_kernel_spec), .key = named_key, .choose = choose});
}

KW_PLUGIN(.name = "named", .needs = "aten", .init = init);

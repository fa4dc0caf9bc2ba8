/* Defines the operators and registers their rules. */
#include "aten.h"
#include "pointwise/pointwise.h"
#include "random/generator.h"
#include "variants/variants.h"
#include <keyway/private/rehearsal.h>
#include <string.h>

static const struct {
    const char *schema, *tags;
} definitions[] = {
#include "schemas.inc"
};

extern const aten_family families_begin[] __asm__("__start_aten_families") __attribute__((weak, visibility("hidden")));
extern const aten_family families_end[] __asm__("__stop_aten_families") __attribute__((weak, visibility("hidden")));

struct aten_keys aten_keys;

static const kw_op *define(kw_scope *s, const char *schema, const char *tags) {
    kw_define(s, schema, tags);
    return kw_find_op(s, strndupa(schema, strcspn(schema, "(")));
}

/* The operators that a `keeps_names` one is made of cannot carry names, so the Named layer must see it whole,
 * even where an autograd key above would take it apart. */
static void decompose_unless_named(kw_call *c) {
    if (kw_keyset_has(c->keys, aten_keys.named)) {
        kw_redispatch(c);
    } else {
        kw_op_rules(c->op)->decomposition(c);
    }
}

static kw_kernel composite_kernel(const kw_op *op) {
    return kw_op_has_tag(op, "keeps_names") ? decompose_unless_named : kw_op_rules(op)->decomposition;
}

static bool any_requires_grad(const kw_call *c) {
    for (int i = 0; i < c->n_args; i++) {
        for (int64_t j = 0; j < kw_tensor_count(c->args[i]); j++) {
            const kw_tensor *t = kw_tensor_at(c->args[i], j);
            if (t && t->flags & KW_REQUIRES_GRAD) return true;
        }
    }
    return false;
}

/* Autocast's policies are for whole operators too. Passing one down would drop its history, so that is refused. */
static void decompose_unless_cast(kw_call *c) {
    if (!kw_keyset_has(c->keys, aten_keys.autocast)) {
        composite_kernel(c->op)(c);
    } else if (!kw_grad_enabled(kw_call_scope(c)) || !any_requires_grad(c) || kw_check_order(c)) {
        kw_redispatch(c);
    }
}

static kw_key implicit_key;
static kw_slot watcher_slot;

static void decompose_on_meta(kw_call *c) {
    run_on_meta(c, composite_kernel(c->op), watcher_slot);
}

static kw_choice choose_composite(const kw_op *op, kw_key key, const void *data) {
    if (key == aten_keys.meta) return (kw_choice){decompose_on_meta, data};
    bool autocast_is_below = kw_keyset_below(kw_keyset_of(aten_keys.autocast), key) != 0;
    return (kw_choice){autocast_is_below ? decompose_unless_cast : composite_kernel(op), data};
}

static void register_rules(kw_scope *s, const kw_op *op, kw_rules rules) {
    if (!kw_ok(s)) return;
    aten_derive_rules(op, &rules);
    if (!rules.shape && !rules.lowering && !rules.decomposition) return;
    kw_register_rules(s, kw_op_name(op), &rules);
    if (!kw_op_has_tag(op, "implicit")) return;
    kw_register(s, &(kw_kernel_spec){sizeof(kw_kernel_spec), .op = kw_op_name(op), .key = implicit_key,
                                     .choose = choose_composite, .data = rules.data});
}

static void init(kw_scope *s) {
    aten_keys = (struct aten_keys){.meta = kw_find_key(s, "Meta"),
                                   .conjugate = kw_find_key(s, "Conjugate"),
                                   .negative = kw_find_key(s, "Negative"),
                                   .zero_tensor = kw_find_key(s, "ZeroTensor"),
                                   .named = kw_find_key(s, "Named"),
                                   .autocast = kw_find_key(s, "Autocast")};
    implicit_key = kw_find_key(s, "CompositeImplicitAutograd");
    watcher_slot = kw_find_slot(s, META_WATCHER_SLOT);
    aten_provide_generators(s);
    const kw_op *ops[KW_COUNT(definitions)];
    for (int64_t i = 0; i < KW_COUNT(ops); i++) ops[i] = define(s, definitions[i].schema, definitions[i].tags);
    aten_find_variants(s, ops, KW_COUNT(ops));
    for (const aten_family *family = families_begin; family < families_end; family++) {
        for (int64_t i = 0; i < family->n_rows; i++) {
            register_rules(s, kw_find_op(s, family->rows[i].op), family->rows[i].rules);
        }
    }
    for (int64_t i = 0; i < KW_COUNT(ops) && kw_ok(s); i++) {
        static pointwise_operator pointwise[KW_COUNT(definitions)];
        if (kw_op_rules(ops[i])) continue;
        kw_rules rules = aten_synonym_rules(s, ops[i]);
        register_rules(s, ops[i], rules.decomposition ? rules : aten_pointwise_rules(ops[i], &pointwise[i]));
    }
}

KW_PLUGIN(.name = "aten", .init = init);

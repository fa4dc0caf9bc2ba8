/* The Meta backend: the rules that every dense backend follows, with nothing computed. */
#include "memory.h"

#include <keyway/private/rehearsal.h>
#include <keyway/shapes.h>

static kw_key meta_key;
static kw_slot watcher_slot;

static void do_nothing(kw_call *c) {
    (void)c;
}

static void allocate_results(kw_call *c) {
    kw_allocate_results(c);
}

static void compute_nothing(kw_call *c) {
    run_on_meta(c, do_nothing, watcher_slot);
}

static void run_shape_rule(kw_call *c) {
    run_on_meta(c, allocate_results, watcher_slot);
}

static void lower(kw_call *c) {
    run_on_meta(c, kw_lower, watcher_slot);
}

static kw_choice choose(const kw_op *op, kw_key key, const void *data) {
    (void)key, (void)data;
    const kw_rules *rules = kw_op_rules(op);
    if (kw_op_has_tag(op, "primitive")) return (kw_choice){compute_nothing, .label = "primitive"};
    if (!rules) return (kw_choice){NULL};
    if (rules->metadata_only) return (kw_choice){rules->lowering, rules->data, "metadata"};
    /* Some calls of these need no values, such as indexing by integers or a copy to Meta. The rest must fail
     * where they read one, which a shape rule would not do. */
    if (kw_op_has_tag(op, "data_dependent")) return (kw_choice){lower, .label = "data-dependent"};
    if (kw_op_has_tag(op, "copy")) return (kw_choice){lower, .label = "lowered"};
    if (!rules->shape) return (kw_choice){lower, .label = "decomposed"};
    return (kw_choice){run_shape_rule, .label = "shape rule"};
}

static kw_tensor *to_meta(kw_scope *s, kw_tensor *t, void *data) {
    (void)data;
    return t ? kw_meta_like(s, t) : NULL;
}

/* A decomposition may end in a view with gaps or repeats, which is nothing for a kernel to fill. */
static kw_tensor *to_device(kw_scope *s, kw_tensor *t, void *device) {
    return t ? kw_tensor_new(s, *(kw_device *)device, t->dtype, kw_sizes(t), kw_is_dense(t) ? t->strides : NULL) : NULL;
}

/* The shape rule of any operator that has none: its results on Meta, made again on the call's device. */
static void infer_shapes(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_schema *schema = kw_op_schema(c->op);
    if (kw_call_key(c) == meta_key) {
        kw_lower(c);
        return;
    }
    if (schema->writes || schema->is_view) {
        kw_fail(s, KW_UNSUPPORTED, "it has no shape rule, and one can be inferred only if its results are new tensors");
        return;
    }
    kw_device device = kw_call_device(c);
    kw_value args[KW_MAX_ARGS], results[KW_MAX_ARGS];
    for (int i = 0; i < c->n_args; i++) {
        bool is_device = schema->args[i].tag == KW_TAG_DEVICE;
        args[i] = is_device ? kw_device_value((kw_device){meta_key, 0}) : kw_map_tensors(s, c->args[i], to_meta, NULL);
    }
    kw_dispatch(s, c->op, args, c->n_args, results, c->n_results);
    for (int i = 0; i < c->n_results; i++) kw_return_value(c, kw_map_tensors(s, results[i], to_device, &device));
}

static void init(kw_scope *s) {
    meta_key = kw_claim_backend(s, &meta_runtime);
    watcher_slot = kw_find_slot(s, META_WATCHER_SLOT);
    kw_register(s, &(kw_kernel_spec){sizeof(kw_kernel_spec), .key = meta_key, .choose = choose});
    kw_register_rules(s, NULL, &(kw_rules){sizeof(kw_rules), .shape = infer_shapes});
    kw_provide(s, "meta", &meta_service);
}

KW_PLUGIN(.name = "meta", .init = init);

/* The Autocast layer: casts an operator's arguments as its policy says, and passes the call on. */
#include "policies.h"
#include "regions.h"

#include <keyway/plugin.h>
#include <string.h>

static kw_key autocast_key, meta_key;

static bool is_eligible(const kw_tensor *t, const region *r) {
    return t && t->device.key == r->backend && is_castable(t->dtype);
}

typedef struct casting {
    const region *region;
    kw_dtype dtype;
} casting;

static kw_tensor *cast_tensor(kw_scope *s, kw_tensor *t, void *data) {
    const casting *to = data;
    if (!is_eligible(t, to->region) || t->dtype == to->dtype) return t;
    return to->dtype == KW_FLOAT32 ? kw_to(s, t, KW_FLOAT32) : cached_cast(s, to->region->cache, t, to->dtype);
}

/* As in PyTorch, the other 16-bit dtype than the region's is refused unless a float32 tensor comes before it. */
static kw_tensor *widen_to_fit(kw_scope *s, kw_tensor *t, void *data) {
    casting *to = data;
    if (!is_eligible(t, to->region) || to->dtype == KW_FLOAT32 || t->dtype == to->dtype) return t;
    (void)KW_CHECK(s, t->dtype == KW_FLOAT32, "autocast to %s cannot promote %s; convert it to that or to float32",
                   kw_dtype_name(to->dtype), kw_tensor_text(s, t));
    to->dtype = KW_FLOAT32;
    return t;
}

/* A write to a cast would be lost, so written arguments stay as they are. */
static void map_inputs(kw_call *c, kw_value *args, kw_tensor *(*map)(kw_scope *, kw_tensor *, void *), casting *to) {
    const kw_param *params = kw_op_schema(c->op)->args;
    for (int i = 0; i < c->n_args; i++) {
        if (!params[i].written) args[i] = kw_map_tensors(kw_call_scope(c), args[i], map, to);
    }
}

static void default_to_float32(kw_call *c, kw_value *args, const region *r) {
    int32_t at = kw_op_arg_index(c->op, "dtype");
    if (!KW_CHECK(kw_call_scope(c), at >= 0, "its autocast policy needs an argument called dtype")) return;
    if (!kw_arg_given(c, at) && is_eligible(kw_tensor_at(args[0], 0), r)) args[at] = kw_dtype_value(KW_FLOAT32);
}

/* The operators that this one is made of are not cast again. */
static void apply(kw_call *c, const region *r, kw_autocast_policy policy) {
    if (policy == KW_AUTOCAST_KEEP) {
        kw_redispatch(c);
        return;
    }
    if (!kw_check_order(c)) return;
    kw_value args[KW_MAX_ARGS];
    memcpy(args, c->args, c->n_args * sizeof *args);
    casting to = {r, policy == KW_AUTOCAST_FLOAT32 ? KW_FLOAT32 : r->dtype};
    if (policy == KW_AUTOCAST_PROMOTE) map_inputs(c, args, widen_to_fit, &to);
    if (policy == KW_AUTOCAST_DTYPE_ARGUMENT) {
        default_to_float32(c, args, r);
    } else {
        map_inputs(c, args, cast_tensor, &to);
    }
    kw_redispatch_with(c, args, kw_keyset_of(autocast_key));
}

/* The device is the one that the tensors report, which for fake ones is not the key's. */
static const region *region_of(kw_call *c) {
    return active_region(kw_call_scope(c), kw_call_device(c).key);
}

static kw_autocast_policy tabled_policy(const policies *known, const region *r) {
    return known && r ? known->in_table[r->table] : KW_AUTOCAST_KEEP;
}

static void cast_by_table(kw_call *c) {
    const region *r = region_of(c);
    apply(c, r, tabled_policy(c->data, r));
}

/* From kw_register_autocast, for the backend of `key` or else for all. NULL if there is none. */
static const kw_autocast_policy *amendment(const kw_op *op, kw_key key) {
    const kw_autocast_policy *own = kw_op_property(op, kw_key_name(kw_key_on(autocast_key, key)));
    return own ? own : kw_op_property(op, kw_key_name(autocast_key));
}

static void cast_as_amended(kw_call *c) {
    const region *r = region_of(c);
    const kw_autocast_policy *amended = r ? amendment(c->op, r->amended_by) : NULL;
    apply(c, r, amended ? *amended : tabled_policy(c->data, r));
}

/* An export asserts the dtypes that it saw, which autocast is there to change. Its other assertions stand. */
static void assert_all_but_precision(kw_call *c) {
    const region *r = region_of(c);
    int32_t at = kw_op_arg_index(c->op, "dtype");
    kw_value args[KW_MAX_ARGS];
    memcpy(args, c->args, c->n_args * sizeof *args);
    if (r && is_eligible(kw_arg_tensor(c, 0), r) && is_castable(kw_arg_dtype(c, at))) args[at] = kw_none();
    kw_redispatch_with(c, args, 0);
}

static kw_choice choose(const kw_op *op, kw_key key, const void *data) {
    (void)data;
    static const char *const labels[] = {"kept", "lower precision", "float32", "promoted", "float32 by dtype"};
    const policies *known = policies_of(op);
    const kw_autocast_policy *amended = amendment(op, key);
    if (amended) return (kw_choice){cast_as_amended, known, labels[*amended]};
    /* Meta may be standing in for any backend. */
    bool is_meta = kw_key_on(meta_key, key) == meta_key;
    if (known)
        return (kw_choice){is_meta ? cast_as_amended : cast_by_table, known, labels[known->in_table[table_of(key)]]};
    if (is_meta) return (kw_choice){cast_as_amended, NULL, labels[KW_AUTOCAST_KEEP]};
    return (kw_choice){kw_fallthrough};
}

static void init(kw_scope *s) {
    autocast_key = kw_claim_layer(s, "Autocast", &(kw_layer){sizeof(kw_layer), .must_be_above = "Autograd"});
    meta_key = kw_find_key(s, "Meta");
    policies_init(s);
    cache_init(s);
    regions_init(s, autocast_key);
    kw_register(s, &(kw_kernel_spec){sizeof(kw_kernel_spec), .key = autocast_key, .choose = choose});
    kw_register_kernel(s, "aten::_assert_tensor_metadata", autocast_key, assert_all_but_precision);
}

KW_PLUGIN(.name = "autocast", .needs = "aten", .init = init);

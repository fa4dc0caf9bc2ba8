/* What the Functionalize key does with each kind of operator. Every write comes down to copy_, through the
 * decompositions of the in-place, out= and _foreach_ variants, so those make their usual checks on the wrappers. */
#include "layer.h"

#include <string.h>

typedef struct census {
    const kw_tensor *plain_target; /* A written argument that is no wrapper. */
    bool has_wrapper;
    bool needs_history;
    bool hides_wrapper; /* A subclass has one among its inner tensors. */
} census;

static census take_census(kw_call *c) {
    const kw_param *params = kw_op_schema(c->op)->args;
    census found = {0};
    for (int i = 0; i < c->n_args; i++) {
        for (int64_t j = 0; j < kw_tensor_count(c->args[i]); j++) {
            const kw_tensor *t = kw_tensor_at(c->args[i], j);
            if (contents_of(&c->scope, t)) {
                found.has_wrapper = true;
                found.needs_history |= (t->flags & KW_REQUIRES_GRAD) != 0;
            } else if (t) {
                found.hides_wrapper |= !has_key(t, known.functionalize) && kw_storage_slot(t->storage, known.state);
                if (params[i].written) found.plain_target = t;
            }
        }
    }
    return found;
}

/* Redispatches a call that has no wrappers of this level. */
static void pass_on(kw_call *c) {
    step_outside(&c->scope, c->keys);
    kw_hook_call(c, c->args);
}

/* False if the call has been dealt with. */
static bool admit(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    census found = take_census(c);
    if (found.hides_wrapper) {
        kw_include(s, known.functionalize, false);
        kw_redispatch(c);
    } else if (found.plain_target && found.has_wrapper) {
        kw_fail(s, KW_INVALID, "cannot write to %s, which is from outside the functionalized code; make it an input",
                kw_tensor_text(s, found.plain_target));
    } else if (found.plain_target) {
        pass_on(c);
    } else {
        return !found.needs_history || kw_check_order(c);
    }
    return false;
}

/* The arguments' inner tensors are found outside the level, but only inside it is it known which are its wrappers. */
typedef struct unwrapping {
    contents **found;
    int64_t n;
} unwrapping;

static kw_tensor *note_contents(kw_scope *s, kw_tensor *t, void *data) {
    unwrapping *u = data;
    if (u->found) u->found[u->n] = contents_of(s, t);
    u->n++;
    return t;
}

static kw_tensor *unwrap_next(kw_scope *s, kw_tensor *t, void *data) {
    unwrapping *u = data;
    contents *all = u->found[u->n++];
    return all ? present_value(s, t, all) : t;
}

/* It also steps outside the level, until `s` closes. */
static const kw_value *unwrap_arguments(kw_scope *s, const kw_call *c) {
    kw_value args = kw_list_value((kw_values){c->args, c->n_args});
    unwrapping u = {0};
    kw_map_tensors(s, args, note_contents, &u);
    u = (unwrapping){kw_alloc(s, u.n, sizeof(contents *))};
    kw_map_tensors(s, args, note_contents, &u);
    step_outside(s, c->keys);
    u.n = 0;
    return kw_ok(s) ? kw_map_tensors(s, args, unwrap_next, &u).list : c->args;
}

/* `expected`, unless NULL, has the strides that the wrapper should have. */
static kw_tensor *wrap_result(kw_scope *s, kw_tensor *t, void *expected) {
    if (!needs_wrapper(t)) return t;
    const kw_tensor *like = expected;
    contents *all = contents_new(s, KW_TENSORS(t), false);
    bool fits = like && like->dtype == t->dtype && kw_same_ints(kw_sizes(like), kw_sizes(t)) && kw_is_dense(like);
    if (all && fits && t->offset == 0 && !same_arrangement(like, t)) all->like = kw_retain(like);
    return wrap_on(s, t, all, NULL);
}

/* as_strided_scatter and its like read the storage around their first argument, which a copy of a view lacks. */
static const kw_value *unwrap_with_storage(kw_scope *s, const kw_call *c) {
    const kw_tensor *self = kw_arg_tensor(c, 0);
    contents *all = contents_of(s, self);
    const kw_value *inner = unwrap_arguments(s, c);
    kw_value *args = all && copies_views(all) ? kw_alloc(s, c->n_args, sizeof *args) : NULL;
    if (!args) return inner;
    memcpy(args, inner, c->n_args * sizeof *args);
    args[0] = kw_tensor_value(contents_view(s, all, self));
    return args;
}

static void compute_with(kw_call *c, const kw_value *(*unwrap)(kw_scope *s, const kw_call *c)) {
    if (!admit(c)) return;
    kw_scope *s = kw_call_scope(c);
    kw_scope outside = kw_scope_within(s);
    kw_value results[KW_MAX_ARGS];
    const kw_value *inner = unwrap(&outside, c);
    kw_dispatch(&outside, c->op, inner, c->n_args, results, c->n_results);
    kw_value kept = kw_value_own(&outside, kw_list_value((kw_values){results, c->n_results}));
    kw_value expected = kw_value_own(&outside, kw_list_value(expected_results(&outside, c, inner)));
    kw_scope_close(&outside);
    for (uint32_t i = 0; i < kept.n; i++) {
        kw_tensor *like = i < expected.n && expected.list[i].tag == KW_TAG_TENSOR ? expected.list[i].tensor : NULL;
        kw_return_value(c, kw_map_tensors(s, kept.list[i], wrap_result, like));
    }
    kw_value_release(expected);
    kw_value_release(kept);
}

static void compute(kw_call *c) {
    compute_with(c, unwrap_arguments);
}

static void compute_on_storage(kw_call *c) {
    compute_with(c, unwrap_with_storage);
}

static void take_view(kw_call *c) {
    if (!admit(c)) return;
    if (contents_of(&c->scope, kw_tensor_at(c->args[0], 0))) {
        record_view(c);
    } else {
        pass_on(c);
    }
}

static void copy_in_place(kw_call *c) {
    if (!admit(c) || !kw_allocate_results(c)) return;
    kw_scope *s = kw_call_scope(c);
    kw_tensor *target = kw_arg_tensor(c, 0);
    kw_tensor *value = kw_arg_tensor(c, 1);
    contents *written = contents_of(s, target);
    contents *read = contents_of(s, value);
    bool is_spare = read && read != written && read->maker && read->maker == kw_thread_slot(s, known.maker);
    step_outside(s, c->keys);
    contents_write(s, written, target, read ? present_value(s, value, read) : value, is_spare);
}

/* What is made from here on is a temporary of the call, which copy_ may take over. Autograd has seen the call. */
static void begin_variant(kw_scope *s) {
    static const kw_type type = {"FunctionalizedWrite"};
    kw_below_inplace_or_view(s);
    kw_thread_set_slot(s, known.maker, kw_object_new(s, &type, sizeof(kw_object)));
}

/* What lies inside another layer's wrapper is not known here. */
static bool may_have_history(const kw_tensor *t) {
    return t->flags & KW_REQUIRES_GRAD || has_key(t, known.functionalize) || has_key(t, known.batched) ||
           has_key(t, known.grad_wrapper);
}

static bool may_be_recorded_outside(const kw_call *c) {
    for (int i = 0; i < c->n_args; i++) {
        for (int64_t j = 0; j < kw_tensor_count(c->args[i]); j++) {
            const kw_tensor *t = kw_tensor_at(c->args[i], j);
            const contents *all = contents_of(&c->scope, t);
            if (t && may_have_history(all ? all->base : t)) return kw_grad_enabled(&c->scope);
        }
    }
    return false;
}

/* Autograd outside may save the old value of a target, and an input is overwritten at the end. So its contents move to
 * a copy first. */
static kw_tensor *move_off_input(kw_scope *s, kw_tensor *target, void *call) {
    contents *all = contents_of(s, target);
    if (!all || all->n_sources == 0 || all->n_writes > 0 || !may_be_recorded_outside(call)) return target;
    kw_check_writable(s, target, (kw_values){NULL, 0}, true);
    kw_scope outside = kw_scope_within(s);
    step_outside(&outside, 0);
    contents_write(&outside, all, target, present_value(&outside, target, all), false);
    kw_scope_close(&outside);
    return target;
}

static void write_by_decomposition(kw_call *c) {
    if (!admit(c)) return;
    for (int i = 0; i < c->n_args; i++) {
        if (kw_op_schema(c->op)->args[i].written) kw_map_tensors(&c->scope, c->args[i], move_off_input, c);
    }
    begin_variant(&c->scope);
    kw_decompose(c);
}

/* In training it writes the running statistics, whether or not its schema says so. */
static void batch_norm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *mean = kw_arg_tensor(c, 3);
    kw_tensor *variance = kw_arg_tensor(c, 4);
    bool training = kw_arg_bool(c, 5);
    if (!mean || !variance || (!training && !kw_op_schema(c->op)->writes)) return compute(c);
    if (!admit(c)) return;
    begin_variant(s);
    kw_values results =
        kw_invoke(s, kw_find_op(s, "aten::_native_batch_norm_legit_functional"), (kw_values){c->args, c->n_args}, NULL);
    if (!kw_ok(s)) return;
    for (int i = 0; i < c->n_results; i++) kw_return_value(c, results.at[i]);
    if (!training) return;
    kw_copy_(s, mean, results.at[3].tensor);
    kw_copy_(s, variance, results.at[4].tensor);
}

static kw_tensor *private_copy(kw_scope *s, kw_tensor *t, void *unused) {
    (void)unused;
    return kw_clone(s, t);
}

static kw_value call_on_copies(kw_scope *s, const kw_call *c) {
    const kw_schema *schema = kw_op_schema(c->op);
    kw_value both[2 * KW_MAX_ARGS];
    const kw_value *inner = unwrap_arguments(s, c);
    for (int i = 0; i < c->n_args; i++) {
        both[i] = schema->args[i].written ? kw_map_tensors(s, inner[i], private_copy, NULL) : inner[i];
    }
    kw_dispatch(s, c->op, both, c->n_args, both + c->n_args, c->n_results);
    return kw_value_own(s, kw_list_value((kw_values){both, c->n_args + c->n_results}));
}

static kw_tensor *resized_like(kw_scope *s, kw_tensor *t, const kw_tensor *like) {
    return kw_same_ints(kw_sizes(t), kw_sizes(like)) ? t : kw_resize_(s, t, kw_sizes(like));
}

static const kw_value *aliased_argument(const kw_call *c, int result) {
    const kw_schema *schema = kw_op_schema(c->op);
    for (int i = 0; i < c->n_args; i++) {
        if (schema->args[i].alias & schema->results[result].alias) return &c->args[i];
    }
    return NULL;
}

/* An operator that writes and has no functional form, such as a plugin's own, gets copies that nothing else sees. */
static void write_to_copies(kw_call *c) {
    if (!admit(c)) return;
    kw_scope *s = kw_call_scope(c);
    const kw_schema *schema = kw_op_schema(c->op);
    kw_scope outside = kw_scope_within(s);
    kw_value kept = call_on_copies(&outside, c);
    kw_scope_close(&outside);
    kw_value args_and_results = kw_hold(s, kept);
    kw_value_release(kept);
    if (!kw_ok(s)) return;

    begin_variant(s);
    const kw_value *made = kw_map_tensors(s, args_and_results, wrap_result, NULL).list;
    for (int i = 0; i < c->n_results; i++) kw_return_value(c, *(aliased_argument(c, i) ?: &made[c->n_args + i]));
    for (int i = 0; i < c->n_args && kw_ok(s); i++) {
        for (int64_t j = 0; schema->args[i].written && j < kw_tensor_count(c->args[i]); j++) {
            kw_tensor *target = kw_tensor_at(c->args[i], j);
            kw_tensor *value = kw_tensor_at(made[i], j);
            if (target) kw_copy_(s, resized_like(s, target, value), value);
        }
    }
}

static void refuse_view(kw_call *c) {
    kw_fail(&c->scope, KW_UNSUPPORTED, "a view with neither a metadata rule nor a decomposition cannot be replayed");
}

static const struct {
    const char *op;
    kw_kernel kernel;
} own_kernels[] = {
    {"aten::as_strided_copy", compute_on_storage},
    {"aten::as_strided_scatter", compute_on_storage},
    {"aten::copy_", copy_in_place},
    {"aten::native_batch_norm", batch_norm},
    {"aten::_native_batch_norm_legit", batch_norm},
};

kw_choice choose_kernel(const kw_op *op, kw_key key, const void *data) {
    (void)key, (void)data;
    for (int64_t i = 0; i < KW_COUNT(own_kernels); i++) {
        if (strcmp(kw_op_name(op), own_kernels[i].op) == 0) return (kw_choice){own_kernels[i].kernel};
    }
    const kw_schema *schema = kw_op_schema(op);
    const kw_rules *rules = kw_op_rules(op);
    bool decomposes = rules && rules->decomposition;
    if (decomposes && (schema->is_view || kw_op_has_tag(op, "implicit"))) {
        return (kw_choice){kw_decompose, .label = "decomposed"};
    }
    if (!schema->writes && !schema->is_view) return (kw_choice){compute, .label = "unwrapped"};
    if (rules && rules->metadata_only) return (kw_choice){take_view, kw_op_property(op, "functional"), "replayed"};
    if (schema->is_view) return (kw_choice){refuse_view};
    return decomposes ? (kw_choice){write_by_decomposition, .label = "decomposed"}
                      : (kw_choice){write_to_copies, .label = "on copies"};
}

#include "examples.h"

#include <keyway/meta.h>
#include <keyway/private/rehearsal.h>
#include <keyway/private/values.h>

void begin_rehearsal(kw_scope *s, const target *on) {
    kw_below_inplace_or_view(s);
    kw_set_default_device(s, (kw_device){compiler_keys.meta, 0});
    if (on->autocast_state && kw_casting_table(s)) kw_casting_table(s)->mirror(s, on->device.key, compiler_keys.meta);
}

void begin_real_calls(kw_scope *s) {
    kw_below_layers(s);
}

static kw_tensor *on_meta(kw_scope *s, kw_tensor *t, void *data) {
    const target *on = data;
    if (!t || t->flags & KW_IS_WRAPPED_NUMBER) return t;
    if (kw_same_device(t->device, on->device)) return kw_meta_like(s, t);
    KW_CHECK(s, t->dim == 0 && t->flags & KW_IS_HOST, "%s is on %s", kw_tensor_text(s, t),
             kw_device_text(s, t->device));
    return t;
}

kw_value example_for(kw_scope *s, const target *on, kw_value v) {
    return kw_map_tensors(s, v, on_meta, (void *)on);
}

kw_values rehearse_node(kw_scope *s, const target *on, const draft_node *node,
                        kw_value (*map)(kw_scope *s, int64_t value, void *data), void *data) {
    kw_value args[KW_MAX_ARGS];
    draft_node moved = *node;
    moved.args = memcpy(args, node->args, node->n_args * sizeof *args);
    for (int64_t i = 0; i < node->n_args; i++) {
        if (args[i].tag == KW_TAG_DEVICE && kw_same_device(kw_resolve_device(s, args[i].device), on->device)) {
            args[i] = kw_device_value((kw_device){compiler_keys.meta, 0});
        }
    }
    return draft_evaluate(s, &moved, map, data);
}

static bool is_example(kw_scope *s, kw_value v) {
    return kw_is_number(v) || (v.tag == KW_TAG_TENSOR && v.tensor->device.key == compiler_keys.meta && is_plain(s, v));
}

void set_input_examples(kw_scope *s, draft *d, const target *on, kw_values inputs) {
    for (int64_t i = 0; i < d->values.n; i++) draft_set_example(s, d, i, kw_none());
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) {
        const kw_tensor *t = kw_tensor_at(inputs.at[i], 0);
        if (d->values.at[d->inputs.at[i]].held || (t && !kw_same_device(t->device, on->device))) continue;
        kw_value example = example_for(s, on, inputs.at[i]);
        if (is_example(s, example)) draft_set_example(s, d, d->inputs.at[i], example);
    }
}

static bool is_known(const draft *d, kw_value v) {
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) {
        if (!is_known(d, v.list[i])) return false;
    }
    return v.tag != KW_TAG_REF || d->values.at[v.i].held || d->values.at[v.i].example.tag != KW_TAG_NONE;
}

bool has_known_arguments(const draft *d, const draft_node *node) {
    return is_known(d, kw_list_value(args_of(node)));
}

typedef struct inference {
    draft *d;
    const target *on;
} inference;

static kw_value example_at(kw_scope *s, int64_t number, void *data) {
    const inference *at = data;
    const draft_value *value = &at->d->values.at[number];
    if (value->held && !value->example.tag) {
        draft_set_example(s, at->d, number, example_for(s, at->on, kw_tensor_value(value->held)));
    }
    return value->example;
}

kw_values rehearse_on_examples(kw_scope *s, draft *d, const target *on, const draft_node *node) {
    return rehearse_node(s, on, node, example_at, &(inference){d, on});
}

void infer_examples(kw_scope *s, draft *d, const target *on, const draft_node *node) {
    kw_scope work = kw_scope_within(s);
    kw_values results = rehearse_on_examples(&work, d, on, node);
    for (int64_t i = 0; i < results.n; i++) {
        kw_value v = results.at[i];
        KW_CHECK(&work, v.tag == KW_TAG_NONE || is_example(&work, v), "%s gives a tensor that is not plain and dense",
                 kw_op_name(node->op));
        draft_set_example(&work, d, node->first_result + i, v);
    }
    kw_scope_close(&work);
}

/* Turning calls into the nodes of a graph. */
#include "tracer.h"

#include <keyway/ops.h>
#include <keyway/private/op_lists.h>
#include <keyway/private/values.h>
#include <keyway/shapes.h>
#include <keyway/thread.h>
#include <string.h>

enum { CONSTANT = -1 };

typedef struct traced {
    kw_tensor *tensor;
    int64_t value;        /* Or CONSTANT. */
    struct traced *alias; /* The next one on the storage. */
} traced;

static void forget(void *ended) {
    kw_release(((traced *)ended)->tensor);
}

static void destroy_recorder(kw_object *object) {
    recorder *r = (recorder *)object;
    map_clear(&r->by_storage, NULL);
    map_clear(&r->by_tensor, forget);
    kw_value_release(r->decompose);
    kw_object_release(r->outer);
    kw_object_release(r->graph);
}

recorder *recorder_new(kw_scope *s, kw_names decompose) {
    static const kw_type type = {"Recorder", destroy_recorder};
    kw_value *names = kw_alloc(s, decompose.n, sizeof *names);
    for (int64_t i = 0; i < decompose.n && kw_find_op(s, decompose.at[i]); i++) {
        names[i] = kw_string_value(decompose.at[i]);
    }
    recorder *r = kw_object_new(s, &type, sizeof *r);
    if (!r) return NULL;
    r->graph = kw_object_retain(kw_graph_new(s));
    r->decompose = kw_value_own(s, kw_list_value((kw_values){names, decompose.n}));
    return kw_ok(s) ? r : NULL;
}

bool recorder_decomposes(const recorder *r, const kw_op *op) {
    for (uint32_t i = 0; i < r->decompose.n; i++) {
        if (strcmp(r->decompose.list[i].string, kw_op_name(op)) == 0) return true;
    }
    return false;
}

static traced *find_traced(const recorder *r, const kw_tensor *t) {
    return map_find_address(&r->by_tensor, t);
}

static const traced *first_on(const recorder *r, const kw_storage *storage) {
    traced *const *first = map_find_address(&r->by_storage, storage);
    return first ? *first : NULL;
}

bool recorder_knows(const recorder *r, const kw_tensor *t) {
    return find_traced(r, t) != NULL;
}

static void remember(kw_scope *s, recorder *r, kw_tensor *t, int64_t value) {
    traced *known = find_traced(r, t);
    if (known) known->value = value;
    if (known) return;
    traced **first = map_add_address(s, &r->by_storage, t->storage, sizeof(traced *));
    traced *made = map_add_address(s, &r->by_tensor, t, sizeof *made);
    if (!made) return;
    traced **place = *first ? &(*first)->alias : first;
    *made = (traced){kw_retain(t), value, *place};
    *place = made;
}

static kw_value example_of(kw_scope *s, kw_value v) {
    if (v.tag != KW_TAG_TENSOR) return v;
    const kw_tensor *t = v.tensor;
    kw_shell shell = {sizeof shell, tracer_keys.meta, t->device,  t->dtype,
                      t->layout,    kw_sizes(t),      t->strides, t->offset};
    return kw_tensor_value(kw_tensor_shell(s, &shell));
}

/* The results of aten::add.Tensor are called add_7 and so on, after their numbers. */
static void define(kw_scope *s, recorder *r, const kw_op *op, int64_t value, kw_value v) {
    const char *name = strrchr(kw_op_name(op), ':') + 1;
    name = kw_format(s, "%.*s_%" PRId64, (int)strcspn(name, "."), name, value);
    kw_graph_label(s, r->graph, value, name, example_of(s, v));
    if (v.tag == KW_TAG_TENSOR) remember(s, r, v.tensor, value);
}

void record_input(kw_scope *s, recorder *r, kw_tensor *t, const char *name) {
    int64_t value = kw_graph_add_input(s, r->graph);
    name = name ?: kw_format(s, "input_%" PRId64, value);
    kw_graph_label(s, r->graph, value, name, example_of(s, kw_tensor_value(t)));
    if (t) remember(s, r, t, value);
}

/* A layer may make an alias of a known tensor without calling an operator. Otherwise it is a constant. */
static int64_t value_of_stranger(kw_scope *s, recorder *r, kw_tensor *t) {
    const traced *base = NULL;
    for (const traced *e = first_on(r, t->storage); e; e = e->alias) {
        const kw_tensor *alias = e->tensor;
        if (e->value == CONSTANT || alias->dtype != t->dtype || !has_same_bits(alias, t)) continue;
        if (alias->offset == t->offset && kw_same_ints(kw_sizes(alias), kw_sizes(t)) &&
            kw_same_ints(kw_strides(alias), kw_strides(t))) {
            return e->value;
        }
        base = base ?: e;
    }
    if (!base) return CONSTANT;
    const kw_op *op = kw_find_op(s, "aten::as_strided");
    kw_values args =
        KW_VALUES(kw_ref(base->value), kw_ints_value(kw_sizes(t)), kw_ints_value(kw_strides(t)), kw_int(t->offset));
    int64_t value = kw_graph_add_node(s, r->graph, op, args, NULL, 1);
    if (kw_ok(s)) define(s, r, op, value, kw_tensor_value(t));
    return value;
}

/* No node could put such a wrapper together again. */
static void refuse_wrapped_values(kw_scope *s, const recorder *r, kw_tensor *t) {
    kw_tensors inner = kw_leaves(s, t);
    for (int64_t i = 0; i < inner.n; i++) {
        const traced *alias = first_on(r, inner.at[i]->storage);
        while (alias && alias->value == CONSTANT) alias = alias->alias;
        if (!alias) continue;
        kw_fail(s, KW_UNSUPPORTED, "the subclass %s was made of traced tensors, so the graph cannot take or give it",
                kw_tensor_text(s, t));
    }
}

static kw_value tensor_operand(kw_scope *s, recorder *r, kw_tensor *t) {
    if (!t) return kw_none();
    if (t->flags & KW_IS_WRAPPED_NUMBER) return kw_tensor_value(t);
    const traced *known = find_traced(r, t);
    if (!known && is_wrapper_subclass(s, t)) refuse_wrapped_values(s, r, t);
    int64_t value = known ? known->value : value_of_stranger(s, r, t);
    if (!known) remember(s, r, t, value);
    if (value != CONSTANT) return kw_ref(value);
    if (r->is_for_aot && t->flags & KW_REQUIRES_GRAD) {
        kw_fail(s, KW_INVALID, "%s requires a gradient, but would be a constant of the graph; make it an input",
                kw_tensor_text(s, t));
    }
    return kw_tensor_value(t);
}

/* `v` with references in place of the graph's own tensors. */
static kw_value operand(kw_scope *s, recorder *r, kw_value v) {
    if (v.tag == KW_TAG_TENSOR) return tensor_operand(s, r, v.tensor);
    if (v.tag != KW_TAG_TENSORS && v.tag != KW_TAG_LIST) return v;
    kw_value *items = kw_alloc(s, v.n, sizeof *items);
    for (uint32_t i = 0; i < v.n && kw_ok(s); i++) {
        items[i] = v.tag == KW_TAG_LIST ? operand(s, r, v.list[i]) : tensor_operand(s, r, v.tensors[i]);
    }
    return kw_list_value((kw_values){items, kw_ok(s) ? v.n : 0});
}

static void add_node(kw_call *c, recorder *r, kw_values args) {
    kw_scope *s = kw_call_scope(c);
    int64_t n = 0;
    for (int i = 0; i < c->n_results; i++) n += can_list_tensors(c->results[i]) ? c->results[i].n : 1;
    int64_t value = kw_graph_add_node(s, r->graph, c->op, args, NULL, n);
    for (int i = 0; i < c->n_results && kw_ok(s); i++) {
        kw_value v = c->results[i];
        if (!can_list_tensors(v)) define(s, r, c->op, value++, v);
        for (uint32_t j = 0; can_list_tensors(v) && j < v.n; j++) {
            define(s, r, c->op, value++, v.tag == KW_TAG_LIST ? v.list[j] : kw_tensor_value(v.tensors[j]));
        }
    }
}

static bool gives_only_numbers(const kw_schema *schema) {
    for (int i = 0; i < schema->n_results; i++) {
        const kw_param *result = &schema->results[i];
        if (result->tag == KW_TAG_TENSOR || (result->tag == KW_TAG_NONE && !result->is_scalar)) return false;
    }
    return schema->n_results > 0;
}

static bool refers(kw_value v) {
    bool found = v.tag == KW_TAG_REF;
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) found |= refers(v.list[i]);
    return found;
}

/* A literal such as tensor([0.0]) may be written to, so the graph keeps one that nothing else sees, and copies it. */
static void record_literal(kw_call *c, recorder *r, kw_kernel proceed) {
    kw_scope *s = kw_call_scope(c), hidden = kw_scope_within(s);
    kw_below_layers(&hidden);
    kw_tensor *literal = kw_clone(&hidden, kw_arg_tensor(c, 0));
    kw_scope_close_keeping(&hidden, KW_TENSORS(literal));
    record_call(c, r->outer, proceed);
    const kw_op *copy = kw_find_op(s, "aten::lift_fresh_copy");
    int64_t value = kw_graph_add_node(s, r->graph, copy, KW_VALUES(kw_tensor_value(literal)), NULL, 1);
    if (kw_ok(s)) define(s, r, copy, value, c->results[0]);
}

/* Sizes are fixed in a graph, so a number that follows from them needs no node. One that follows from data would be
 * just as fixed, and wrong for the next input. */
void record_call(kw_call *c, recorder *r, kw_kernel proceed) {
    if (!r) return proceed(c);
    kw_scope *s = kw_call_scope(c);
    if (is_listed(c->op, ATEN_OPS("lift_fresh")) && kw_arg_tensor(c, 0)->flags & KW_IS_HOST &&
        !recorder_knows(r, kw_arg_tensor(c, 0)))
        return record_literal(c, r, proceed);
    kw_value args = operand(s, r, kw_list_value((kw_values){c->args, c->n_args}));
    bool needs_node = !gives_only_numbers(kw_op_schema(c->op));
    if (!needs_node && kw_op_has_tag(c->op, "data_dependent") && refers(args)) {
        kw_fail(s, KW_UNSUPPORTED, "it reads a number out of a tensor, which a traced graph could only repeat");
    }
    if (kw_ok(s)) record_call(c, r->outer, proceed);
    if (kw_ok(s) && needs_node) add_node(c, r, (kw_values){args.list, args.n});
}

void record_outputs(kw_scope *s, recorder *r, kw_values outputs) {
    kw_value list = operand(s, r, kw_list_value(outputs));
    kw_graph_finish(s, r->graph, (kw_values){list.list, list.n});
}

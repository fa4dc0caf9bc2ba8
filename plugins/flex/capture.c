/* A tracing subclass, which turns a score_mod or mask_mod into a graph. */
#include "flex.h"

#include <keyway/hooks.h>
#include <keyway/meta.h>
#include <string.h>

/* The context of a symbol: a tensor that stands for a value of the graph, and wraps a Meta example of it. */
typedef struct symbol {
    kw_object object;
    struct recording *recording;
    int64_t value;
} symbol;

typedef struct recording {
    kw_object object;
    captured *into; /* NULL once the function has returned. */
    kw_device device;
    int64_t other_values[MAX_CAPTURED];
} recording;

static void record_call(kw_call *c);

static const kw_subclass symbol_subclass = {sizeof(kw_subclass), "FlexSymbol", .dispatch = record_call};

static void destroy_symbol(kw_object *object) {
    kw_object_release(((symbol *)object)->recording);
}

static kw_tensor *new_symbol(kw_scope *s, recording *r, int64_t value, kw_tensor *example) {
    static const kw_type type = {"FlexSymbol", destroy_symbol};
    symbol *made = kw_object_new(s, &type, sizeof *made);
    if (!made) return kw_placeholder();
    made->recording = kw_object_retain(r);
    made->value = value;
    return kw_wrap(s, (kw_parts){&symbol_subclass, KW_TENSORS(example), made, r->device});
}

/* Any other tensor becomes an input, so that it can have a gradient. Its reference passes to the caller of capture. */
static kw_value reference_to(kw_scope *s, recording *r, kw_tensor *t) {
    if (!t || t->flags & KW_IS_WRAPPED_NUMBER) return kw_tensor_value(t);
    if (kw_is_instance(s, t, &symbol_subclass)) return kw_ref(((symbol *)kw_parts_of(s, t)->context)->value);
    captured *into = r->into;
    int64_t i = 0;
    while (i < into->n_others && into->others[i] != t) i++;
    if (!KW_CHECK(s, i < MAX_CAPTURED, "the function uses more than %d other tensors", MAX_CAPTURED)) return kw_none();
    if (i == into->n_others) {
        into->others[into->n_others++] = kw_retain(t);
        r->other_values[i] = kw_graph_add_input(s, into->graph);
    }
    return kw_ref(r->other_values[i]);
}

static kw_value references_in(kw_scope *s, recording *r, kw_value v) {
    if (v.tag == KW_TAG_TENSOR) return reference_to(s, r, v.tensor);
    kw_value *items = v.tag == KW_TAG_TENSORS ? kw_alloc(s, v.n, sizeof *items) : NULL;
    for (uint32_t i = 0; items && i < v.n; i++) items[i] = reference_to(s, r, v.tensors[i]);
    return items ? kw_list_value((kw_values){items, v.n}) : v;
}

static kw_tensor *example_of(kw_scope *s, kw_tensor *t, void *data) {
    (void)data;
    return kw_is_instance(s, t, &symbol_subclass) ? kw_parts_of(s, t)->inner.at[0] : kw_meta_like(s, t);
}

/* These work element by element, so what was recorded for one number holds for a tile of them. */
static bool is_elementwise(const kw_op *op) {
    static const char *const others[] = {"aten::_to_copy",  "aten::alias",     "aten::clone",
                                         "aten::detach",    "aten::full_like", "aten::index.Tensor",
                                         "aten::ones_like", "aten::zeros_like"};
    for (int64_t i = 0; i < KW_COUNT(others); i++) {
        if (strcmp(kw_op_name(op), others[i]) == 0) return true;
    }
    return kw_op_has_tag(op, "pointwise") && !kw_op_schema(op)->writes;
}

static void record_call(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    recording *r = ((symbol *)kw_this_hook(c)->state)->recording;
    if (!KW_CHECK(s, r->into, "a tensor of a score_mod or mask_mod was used after the function had returned")) return;
    if (kw_op_has_tag(c->op, "implicit")) return kw_hook_decompose(c);
    if (!is_elementwise(c->op)) {
        return kw_fail(s, KW_UNSUPPORTED,
                       "a score_mod or mask_mod can only use pointwise operators, conversions and indexing");
    }
    kw_value references[KW_MAX_ARGS], examples[KW_MAX_ARGS], example;
    for (int i = 0; i < c->n_args; i++) {
        references[i] = references_in(s, r, c->args[i]);
        examples[i] = c->args[i].tag == KW_TAG_DEVICE ? kw_none() : kw_map_tensors(s, c->args[i], example_of, NULL);
    }
    kw_dispatch(s, c->op, examples, c->n_args, &example, 1);
    if (!KW_CHECK(s, example.tensor->dim == 0, "a score_mod or mask_mod works on single numbers, but this gives %s",
                  kw_tensor_text(s, example.tensor))) {
        return;
    }
    int64_t value = kw_graph_add_node(s, r->into->graph, c->op, (kw_values){references, c->n_args}, NULL, 1);
    kw_return(c, new_symbol(s, r, value, example.tensor));
}

void capture(kw_scope *s, const kw_flex_options *options, bool is_mask, const kw_tensor *query, captured *into) {
    static const kw_type type = {"FlexRecording"};
    *into = (captured){0};
    recording *r = (is_mask ? !options->mask_mod : !options->score_mod) ? NULL : kw_object_new(s, &type, sizeof *r);
    if (!r) return;
    r->into = into;
    r->device = query->device;
    into->graph = kw_graph_new(s);
    kw_tensor *inputs[N_POSITION_INPUTS];
    for (int i = 0; i < N_POSITION_INPUTS; i++) {
        kw_dtype dtype = i == 0 ? kw_compute_dtype(query->dtype) : KW_INT32;
        kw_tensor *example = kw_tensor_new(s, kw_parse_device(s, "meta"), dtype, KW_NO_INTS, NULL);
        inputs[i] = new_symbol(s, r, kw_graph_add_input(s, into->graph), example);
    }
    kw_flex_position at = {inputs[1], inputs[2], inputs[3], inputs[4]};
    kw_tensor *result = NULL;
    if (kw_ok(s))
        result =
            is_mask ? options->mask_mod(s, at, options->data) : options->score_mod(s, inputs[0], at, options->data);
    if (KW_CHECK(s, result && result->dim == 0 && (!is_mask || result->dtype == KW_BOOL),
                 "it must return one %s, not %s", is_mask ? "bool" : "number", kw_tensor_text(s, result))) {
        kw_graph_finish(s, into->graph, KW_VALUES(reference_to(s, r, result)));
    }
    kw_error_context(s, "in the %s", is_mask ? "mask_mod" : "score_mod");
    r->into = NULL;
    for (int64_t i = 0; i < into->n_others; i++) kw_adopt(s, into->others[i]);
}

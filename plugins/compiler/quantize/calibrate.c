/* Inserts observers, and later turns what they saw into quantize and dequantize pairs. */
#include "flow.h"

#include <float.h>
#include <math.h>

/* The operators whose weight can be int8, with a scale for each row. */
static const struct annotation {
    const char *op;
    kw_activations int8_input; /* The least choice under which the input is quantized too. 0 is never. */
} annotations[] = {
    {CONVOLUTIONS, KW_INT8_CONVOLUTIONS},
    {"aten::linear", KW_INT8_PRODUCTS},
    {"aten::embedding"},
};

static const struct annotation *annotation_of(const draft *d, const draft_node *node) {
    for (int64_t i = 0; i < KW_COUNT(annotations); i++) {
        const kw_tensor *weight = calls(node, annotations[i].op) ? held_tensor(d, node_arg(node, "weight")) : NULL;
        if (weight && weight->dtype == KW_FLOAT32 && weight->dim >= 2 && weight->numel > 0) return &annotations[i];
    }
    return NULL;
}

/* Symmetric, with a scale for each row. */
static kw_value add_int8_weight(kw_scope *s, draft *d, draft_node *before, kw_tensor *weight) {
    kw_scope step = kw_scope_within(s);
    kw_tensor *rows = kw_reshape(&step, weight, KW_INTS(weight->sizes[0], -1));
    kw_tensor *reach = kw_amax_ex(&step, kw_abs(&step, rows), KW_INTS(1), false);
    kw_tensor *scales = kw_clamp_min(&step, kw_div_scalar(&step, reach, kw_int(INT8_MAX)), kw_float(FLT_MIN));
    double largest = kw_as_float(kw_item(&step, kw_max(&step, scales)));
    (void)KW_CHECK(&step, isfinite(largest), "the weight %s has values that are not finite",
                   kw_tensor_text(&step, weight));
    kw_value args[] = {kw_tensor_value(weight),
                       kw_tensor_value(scales),
                       kw_tensor_value(kw_zeros_like(&step, kw_to(&step, scales, KW_INT64))),
                       kw_int(0),
                       kw_int(-INT8_MAX),
                       kw_int(INT8_MAX),
                       kw_dtype_value(KW_INT8)};
    kw_values integers = kw_invoke(&step, kw_find_op(&step, "quantized_decomposed::quantize_per_channel"),
                                   (kw_values){args, KW_COUNT(args)}, NULL);
    if (integers.n > 0) args[0] = kw_tensor_value(kw_contiguous(&step, integers.at[0].tensor));
    args[2] = kw_none();
    kw_value dequantized = draft_call(&step, d, before, DEQUANTIZE_ROWS, (kw_values){args, KW_COUNT(args)});
    kw_scope_close(&step);
    return dequantized;
}

static void add_observer(kw_scope *s, draft *d, draft_node *node, kw_device device) {
    kw_tensor *empty_range = kw_tensor_from(s, (float[]){INFINITY, -INFINITY}, KW_FLOAT32, KW_INTS(2));
    kw_tensor *range = kw_to_device(s, empty_range, device, KW_FLOAT32);
    draft_call(s, d, node, "int8::observe", KW_VALUES(node->args[0], kw_tensor_value(range)));
}

/* Any other later use of a weight reads the integers too, so that the floats are not stored beside them. */
static void share_int8_weights(kw_scope *s, draft *d, draft_node *node, const hash_map *dequantized) {
    for (int64_t i = 0; i < node->n_args; i++) {
        const kw_value *done =
            held_tensor(d, node->args[i]) ? map_find_address(dequantized, held_tensor(d, node->args[i])) : NULL;
        if (done && producer_of(d, *done) && producer_of(d, *done)->position < node->position)
            draft_set_arg(s, d, node, i, *done);
    }
}

kw_graph *prepare_model(kw_scope *s, const kw_model *model, kw_values sample, kw_activations activations) {
    draft *d = freeze_model(s, model, sample);
    hash_map *dequantized = scoped_map(s); /* By weight, so that tied ones stay tied. */
    if (!dequantized) return NULL;
    FOR_EACH_NODE(node, d) {
        const struct annotation *note = annotation_of(d, node);
        kw_tensor *weight = note ? held_tensor(d, node_arg(node, "weight")) : NULL;
        kw_value *done = note ? map_add_address(s, dequantized, weight, sizeof *done) : NULL;
        if (!done) continue;
        if (!done->tag) *done = add_int8_weight(s, d, node, weight);
        draft_set_arg(s, d, node, kw_op_arg_index(node->op, "weight"), *done);
        if (note->int8_input && activations >= note->int8_input && !held_tensor(d, node->args[0]))
            add_observer(s, d, node, model->device);
    }
    FOR_EACH_NODE(node, d) share_int8_weights(s, d, node, dequantized);
    (void)KW_CHECK(
        s, dequantized->n_entries > 0,
        "there is nothing to quantize: no convolution, linear layer or embedding has a constant float32 weight");
    return draft_finish(s, d);
}

/* Unsigned and asymmetric, with 0 exact, so that padding and relu lose nothing. */
static kw_value add_pair(kw_scope *s, draft *d, draft_node *observer) {
    kw_tensor *range = kw_to_host(s, held_tensor(d, observer->args[1]));
    if (!kw_ok(s)) return kw_none();
    const float *ends = kw_data(range);
    if (!KW_CHECK(s, !(ends[0] > ends[1]),
                  "an observer has seen nothing; run the prepared graph before converting it") ||
        !KW_CHECK(s, isfinite(ends[0]) && isfinite(ends[1]), "calibration gave \"%s\" values that are NaN or infinite",
                  d->values.at[observer->args[0].i].name ?: "")) {
        return kw_none();
    }
    double min = fminf(ends[0], 0), max = fmaxf(ends[1], 0);
    double scale = (float)fmax((max - min) / UINT8_MAX, FLT_EPSILON);
    kw_value args[] = {observer->args[0], kw_float(scale),   kw_int(llrint(-min / scale)),
                       kw_int(0),         kw_int(UINT8_MAX), kw_dtype_value(KW_UINT8)};
    args[0] = draft_call(s, d, observer, QUANTIZE, (kw_values){args, KW_COUNT(args)});
    return draft_call(s, d, observer, DEQUANTIZE, (kw_values){args, KW_COUNT(args)});
}

/* The dequantized counterpart of a value. A write may change the value, so it holds only until the next one. */
typedef struct pair {
    kw_value dequantized;
    int64_t n_writes_before;
    bool serves_adds; /* A residual connection around convolutions takes it too, and so needs no float copy. */
} pair;

static void replace_observer(kw_scope *s, draft *d, draft_node *observer, pair *observed, int64_t n_writes) {
    draft_node *product = observer->next;
    if (observed->n_writes_before != n_writes) *observed = (pair){add_pair(s, d, observer), n_writes};
    observed->serves_adds = !calls(product, "aten::linear");
    draft_set_arg(s, d, product, 0, observed->dequantized);
    draft_remove(d, observer);
}

kw_graph *convert_graph(kw_scope *s, const kw_graph *prepared) {
    draft *d = draft_of(s, prepared);
    int64_t n_values = d ? d->values.n : 0, n_writes = 1;
    pair *pairs = kw_alloc(s, n_values, sizeof *pairs);
    if (!d || !pairs) return NULL;
    FOR_EACH_NODE(node, d) {
        if (calls(node, "int8::observe") && node->args[0].tag == KW_TAG_REF && held_tensor(d, node->args[1]) &&
            node->next->op) {
            replace_observer(s, d, node, &pairs[node->args[0].i], n_writes);
            continue;
        }
        for (int j = 0; j < 2 && calls(node, "aten::add.Tensor"); j++) {
            const pair *p =
                node->args[j].tag == KW_TAG_REF && node->args[j].i < n_values ? &pairs[node->args[j].i] : NULL;
            if (p && p->serves_adds && p->n_writes_before == n_writes) draft_set_arg(s, d, node, j, p->dequantized);
        }
        n_writes += node->effects.written != 0;
    }
    return draft_finish(s, d);
}

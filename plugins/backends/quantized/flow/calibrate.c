/* Inserts observers, and later turns what they saw into quantize and dequantize pairs. */
#include "flow.h"

#include <float.h>
#include <math.h>

typedef struct quantized_weight {
    const kw_tensor *original;
    kw_value dequantized;
    const struct quantized_weight *next;
} quantized_weight;

/* Symmetric, with a scale for each row. Tied weights stay tied. */
static kw_value add_int8_weight(kw_scope *s, rewrite *r, kw_tensor *weight, const quantized_weight **done) {
    for (const quantized_weight *w = *done; w; w = w->next) {
        if (w->original == weight) return w->dequantized;
    }
    quantized_weight *added = kw_alloc(s, 1, sizeof *added);
    if (!added) return kw_none();
    kw_scope step = kw_scope_within(s);
    kw_tensor *rows = kw_reshape(&step, weight, KW_INTS(weight->sizes[0], -1));
    kw_tensor *reach = kw_amax_ex(&step, kw_abs(&step, rows), KW_INTS(1), false);
    kw_tensor *scales = kw_clamp_min(&step, kw_div_scalar(&step, reach, kw_int(INT8_MAX)), kw_float(FLT_MIN));
    double largest = kw_as_float(kw_item(&step, kw_max(&step, scales)));
    (void)KW_CHECK(&step, isfinite(largest), "the weight %s has values that are not finite",
                   kw_tensor_text(&step, weight));
    affine map = {along_axis(&step, scales, weight, 0)};
    kw_tensor *integers = to_integers(&step, weight, map, (interval){-INT8_MAX, INT8_MAX}, KW_INT8);
    integers = kw_contiguous(&step, integers);
    kw_scope_close_keeping(&step, KW_TENSORS(integers, scales));
    kw_value dequantized = add_call(s, r, DEQUANTIZE_ROWS,
                                    KW_VALUES(kw_tensor_value(integers), kw_tensor_value(scales), kw_none(), kw_int(0),
                                              kw_int(-INT8_MAX), kw_int(INT8_MAX), kw_dtype_value(KW_INT8)));
    *added = (quantized_weight){weight, dequantized, *done};
    *done = added;
    return dequantized;
}

static void add_observer(kw_scope *s, rewrite *r, kw_value input, kw_device device) {
    kw_tensor *empty_range = kw_tensor_from(s, (float[]){INFINITY, -INFINITY}, KW_FLOAT32, KW_INTS(2));
    kw_tensor *range = kw_to_device(s, empty_range, device, KW_FLOAT32);
    add_call(s, r, "int8::observe", KW_VALUES(input, kw_tensor_value(range)));
}

kw_graph *prepare_model(kw_scope *s, const kw_model *model, kw_values sample, kw_activations activations) {
    rewrite r = begin_rewrite(s, freeze_model(s, model, sample), (kw_values){0});
    survey seen = survey_graph(s, r.from, sample);
    const quantized_weight *weights = NULL;
    for (int64_t i = 0; i < r.n_nodes && kw_ok(s); i++) {
        const kw_node *node = kw_graph_node(r.from, i);
        const annotation *note = seen.annotations[i];
        kw_value args[KW_MAX_ARGS];
        translate_args(s, &r, node, args);
        if (note) args[note->weight] = add_int8_weight(s, &r, node->args.at[note->weight].tensor, &weights);
        if (note && note->int8_input && activations >= note->int8_input && args[0].tag == KW_TAG_REF) {
            add_observer(s, &r, args[0], model->device);
        }
        replace_node(s, &r, node, node->op, (kw_values){args, node->args.n});
    }
    (void)KW_CHECK(
        s, weights,
        "there is nothing to quantize: no convolution, linear layer or embedding has a constant float32 weight");
    return end_rewrite(s, &r);
}

/* Unsigned and asymmetric, with 0 exact, so that padding and relu lose nothing. */
static kw_value add_pair(kw_scope *s, rewrite *r, const kw_node *observer) {
    kw_tensor *range = kw_to_host(s, observer->args.at[1].tensor);
    if (!kw_ok(s)) return kw_none();
    const float *ends = kw_data(range);
    if (!KW_CHECK(s, !(ends[0] > ends[1]),
                  "an observer has seen nothing; run the prepared graph before converting it") ||
        !KW_CHECK(s, isfinite(ends[0]) && isfinite(ends[1]), "calibration gave \"%s\" values that are NaN or infinite",
                  kw_graph_value_name(r->from, observer->args.at[0].i) ?: "")) {
        return kw_none();
    }
    double min = fminf(ends[0], 0), max = fmaxf(ends[1], 0);
    double scale = (float)fmax((max - min) / UINT8_MAX, FLT_EPSILON);
    kw_value args[] = {translated(s, r, observer->args.at[0]),
                       kw_float(scale),
                       kw_int(llrint(-min / scale)),
                       kw_int(0),
                       kw_int(UINT8_MAX),
                       kw_dtype_value(KW_UINT8)};
    args[0] = add_call(s, r, QUANTIZE, (kw_values){args, KW_COUNT(args)});
    return add_call(s, r, DEQUANTIZE, (kw_values){args, KW_COUNT(args)});
}

/* The dequantized counterpart of a value. A write may change the value, so it holds only until the next one. */
typedef struct pair {
    kw_value dequantized;
    int64_t n_writes_before;
    bool serves_adds; /* A residual connection around convolutions takes it too, and so needs no float copy. */
} pair;

kw_graph *convert_graph(kw_scope *s, const kw_graph *prepared) {
    rewrite r = begin_rewrite(s, prepared, (kw_values){0});
    pair *pairs = kw_ok(s) ? kw_alloc(s, kw_graph_value_count(prepared) + 1, sizeof *pairs) : NULL;
    if (!pairs) return NULL;
    int64_t n_writes = 1;
    for (int64_t i = 0; i < r.n_nodes && kw_ok(s); i++) {
        const kw_node *node = kw_graph_node(prepared, i);
        pair *observed = NULL;
        if (calls(node, "int8::observe") && node->args.at[0].tag == KW_TAG_REF && i + 1 < r.n_nodes) {
            observed = &pairs[node->args.at[0].i];
            if (observed->n_writes_before != n_writes) *observed = (pair){add_pair(s, &r, node), n_writes};
            node = kw_graph_node(prepared, ++i);
            observed->serves_adds = !calls(node, "aten::linear");
        }
        kw_value args[KW_MAX_ARGS];
        translate_args(s, &r, node, args);
        if (observed) args[0] = observed->dequantized;
        for (int j = 0; j < 2 && calls(node, "aten::add.Tensor"); j++) {
            const pair *p = node->args.at[j].tag == KW_TAG_REF ? &pairs[node->args.at[j].i] : NULL;
            if (p && p->serves_adds && p->n_writes_before == n_writes) args[j] = p->dequantized;
        }
        replace_node(s, &r, node, node->op, (kw_values){args, node->args.n});
        n_writes += kw_op_schema(node->op)->writes;
    }
    return end_rewrite(s, &r);
}

/* Post-training quantization of a model's graph, in the steps of PyTorch's PT2E flow, from the plugins "compiler" and
 * "quantized": prepare, run the prepared graph on typical inputs, convert, fuse. These graphs take only the model's
 * inputs, and have its weights as constants. The scope owns them, and they are NULL after a failure. */
#pragma once

#include <keyway/formats.h>

/* Which operators take 8-bit inputs. The weights of convolutions, linear layers and embeddings are always int8. */
typedef enum kw_activations { KW_FLOAT_ACTIVATIONS, KW_INT8_CONVOLUTIONS, KW_INT8_PRODUCTS } kw_activations;

/* The functions below wrap this table. */
typedef struct kw_quantize_service {
    size_t struct_size;
    kw_graph *(*prepare)(kw_scope *s, const kw_model *model, kw_values sample, kw_activations activations);
    kw_graph *(*convert)(kw_scope *s, const kw_graph *prepared);
    kw_graph *(*fuse)(kw_scope *s, const kw_graph *graph);
    kw_graph *(*describe)(kw_scope *s, const kw_graph *graph, kw_values sample);
} kw_quantize_service;

KW_SERVICE(quantize, "compiler")

/* Folds batch norms into convolutions, quantizes the weights, and puts observers before the operators that will take
 * integers. Each run of the result calibrates them, so only one thread may run it. It is for the sizes of `sample`. */
static inline kw_graph *kw_quantize_prepare(kw_scope *s, const kw_model *model, kw_values sample,
                                            kw_activations activations) {
    return kw_quantize_table(s) ? kw_quantize_table(s)->prepare(s, model, sample, activations) : NULL;
}

/* Replaces each observer by a quantize and dequantize pair that covers what it has seen. */
static inline kw_graph *kw_quantize_convert(kw_scope *s, const kw_graph *prepared) {
    return kw_quantize_table(s) ? kw_quantize_table(s)->convert(s, prepared) : NULL;
}

/* Replaces float operators on dequantized values, and an add, relu and quantize after them, by integer operators. */
static inline kw_graph *kw_quantize_fuse(kw_scope *s, const kw_graph *graph) {
    return kw_quantize_table(s) ? kw_quantize_table(s)->fuse(s, graph) : NULL;
}

/* Runs the graph once, and gives a copy whose values have the names and examples that kw_graph_save needs. */
static inline kw_graph *kw_quantize_describe(kw_scope *s, const kw_graph *graph, kw_values sample) {
    return kw_quantize_table(s) ? kw_quantize_table(s)->describe(s, graph, sample) : NULL;
}

/* Post-training quantization, from the plugins "compiler" and "quantized".
 *
 * kw_quantize_file is `keyway quantize --weights`. The others are the steps of PyTorch's PT2E flow, which fixes the
 * scales of activations too: prepare, run the prepared graph on typical inputs, convert, fuse. Their graphs take only
 * the model's inputs, and have its weights as constants. The scope owns them, and they are NULL after a failure. */
#pragma once

#include <keyway/formats.h>

/* Which operators take their inputs as integers too. */
typedef enum kw_activations { KW_FLOAT_ACTIVATIONS, KW_INT8_CONVOLUTIONS, KW_INT8_PRODUCTS } kw_activations;

typedef enum kw_weight_format { KW_FLOAT_WEIGHTS, KW_BF16_WEIGHTS, KW_INT8_WEIGHTS, KW_INT4_WEIGHTS } kw_weight_format;

/* An operator of the model that multiplies by a weight, or looks up its rows. */
typedef struct kw_annotation {
    const char *op, *node; /* "aten::linear", and the name of its result in the graph. */
    const char *weight;    /* The name of the parameter. */
    kw_ints sizes;

    /* These two start as Keyway would choose. Operators that share a weight get the most exact of their choices. */
    kw_weight_format format;
    bool rounds_input;
} kw_annotation;

typedef struct kw_quantize_options {
    size_t struct_size;
    kw_weight_format weights;
    kw_activations activations;
    kw_dict calibration; /* It may be empty. Otherwise it is as for the command's --calibrate. */
    double max_error;    /* Or 0. It needs calibration, and widens the formats that `annotate` has left as they were. */

    /* Either may be NULL. Failing the scope cancels the file. */
    void (*annotate)(kw_scope *s, kw_annotation *annotation, void *data);
    void (*progress)(kw_scope *s, const char *stage, int64_t done, int64_t total, void *data);
    void *data;
} kw_quantize_options;

/* The functions below wrap this table. */
typedef struct kw_quantize_service {
    size_t struct_size;
    kw_graph *(*prepare)(kw_scope *s, const kw_model *model, kw_values sample, kw_activations activations);
    kw_graph *(*convert)(kw_scope *s, const kw_graph *prepared);
    kw_graph *(*fuse)(kw_scope *s, const kw_graph *graph);
    kw_graph *(*describe)(kw_scope *s, const kw_graph *graph, kw_values sample);
    const char *(*file)(kw_scope *s, const char *source, const char *destination, const kw_quantize_options *options);
} kw_quantize_service;

KW_SERVICE(quantize, "compiler")

/* Writes a copy of a .pt2 file with narrower weights, and gives the report, which the scope owns. After a failure the
 * report is "", and a file that was there is as it was. */
static inline const char *kw_quantize_file(kw_scope *s, const char *source, const char *destination,
                                           const kw_quantize_options *options) {
    return kw_quantize_table(s) ? kw_quantize_table(s)->file(s, source, destination, options) : "";
}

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

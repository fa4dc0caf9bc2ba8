/* The steps of keyway/quantize.h. The plugin "quantized" defines the operators that they put in a graph. */
#pragma once

#include "passes/rewriter.h"

#include <keyway/quantize.h>

#define QUANTIZE "quantized_decomposed::quantize_per_tensor"
#define DEQUANTIZE "quantized_decomposed::dequantize_per_tensor"
#define DEQUANTIZE_ROWS "quantized_decomposed::dequantize_per_channel"

/* The values of a run of a draft. The scope owns it. NULL on failure. */
typedef struct stepper stepper;
stepper *stepper_new(kw_scope *s, const draft *d);
kw_value stepper_value(kw_scope *s, int64_t number, void *data);
void stepper_set(kw_scope *s, stepper *r, int64_t number, kw_value v);

/* Calls the node, and lets go of what no later one needs. The scope owns the results. */
kw_values stepper_step(kw_scope *s, stepper *r, const draft_node *node);

/* Runs the draft on its inputs that are not held, and gives every value its example. Shapes may depend on the data. */
void survey(kw_scope *s, draft *d, kw_values sample);

/* The model's graph with its state as constants, and in the form that the later steps match. NULL on failure. */
draft *freeze_model(kw_scope *s, const kw_model *model, kw_values sample);

kw_graph *prepare_model(kw_scope *s, const kw_model *model, kw_values sample, kw_activations activations);
kw_graph *convert_graph(kw_scope *s, const kw_graph *prepared);
kw_graph *fuse_graph(kw_scope *s, const kw_graph *graph);
kw_graph *describe_graph(kw_scope *s, const kw_graph *graph, kw_values sample);

const char *quantize_file(kw_scope *outer, const char *source, const char *destination,
                          const kw_quantize_options *options);
const char *quantize_with_fixed_scales(kw_scope *outer, const char *source, const char *destination,
                                       const kw_quantize_options *options, bool fuses);

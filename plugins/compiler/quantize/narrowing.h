/* The parts of kw_quantize_file: which weights to narrow, what calibration says of them, and what that costs. */
#pragma once

#include "flow.h"

/* samples.c */

/* The calibration data, as batches that each start a session. A decoder's batch is a text, which it takes in steps. */
typedef struct samples {
    const kw_model *model;
    kw_tensor **tensors; /* In the model's order. */
    int64_t n_batches;
    bool is_decoder;
    int64_t length;         /* Of a text; otherwise 1. */
    bool holds_some_out;    /* Those that measure the error are then kept apart from those that fit the weights. */
    bool has_equal_batches; /* A last batch that would be short overlaps the one before. */
} samples;

samples read_samples(kw_scope *s, const kw_model *model, kw_dict given);

/* Copies, as a model may write to its inputs. A decoder gets `n` tokens from `first` on, to put at `position`. */
kw_dict sample_inputs(kw_scope *s, const samples *all, int64_t batch, int64_t first, int64_t n, int64_t position);

/* How many tokens the model takes in a step, for a caller that would like so many. */
int64_t tokens_a_step(const samples *all, int64_t wanted);

static inline bool is_held_out(const samples *all, int64_t batch) {
    return all->holds_some_out && batch % 4 == 3;
}

/* weights.c */

/* The mean of x x^T, for the directions x of a layer's inputs. Only blocks along its diagonal are kept. */
typedef struct moments {
    kw_tensor **blocks; /* Sums, until they are divided by `n_rows`. */
    int64_t n_blocks, block_size, n_rows;
    const draft_node *observer;
} moments;

typedef struct stored_weight {
    const char *name;
    const kw_tensor *tensor;
    kw_weight_format format;
    bool rounds_inputs, is_looked_up, is_annotated;
    const draft_node *first_user;
    const char *why_float;
    int64_t order[KW_MAX_DIMS], rows, depth; /* As for lowbit::weight. */

    moments *moments;   /* Or NULL. */
    double sensitivity; /* The model's loss, for each unit of: */
    double error; /* the mean square of the error in all its features, on an input of norm 1, at its last encoding. */
    double squared_difference, squared_norm;
} stored_weight;

typedef struct weight_use {
    stored_weight *weight;
    kw_value input; /* Its rows are the vectors that are multiplied. None for a lookup. */
    bool has_rows;  /* Not so for a convolution. */
} weight_use;

typedef struct narrowing {
    const kw_model *model;
    const kw_quantize_options *options;
    draft *d;
    stored_weight *weights;
    int64_t n_weights;
    hash_map *uses;     /* By node. */
    int64_t vocabulary; /* An output with this last size is logits. Or 0. */
} narrowing;

narrowing find_weights(kw_scope *s, const kw_model *model, const kw_quantize_options *options);

static inline void show_progress(kw_scope *s, const kw_quantize_options *options, const char *stage, int64_t done,
                                 int64_t total) {
    if (options->progress && kw_ok(s)) options->progress(s, stage, done, total, options->data);
}

/* observe.c */

void find_moments(kw_scope *s, const narrowing *n, const samples *all);
void find_sensitivities(kw_scope *s, const narrowing *n, const samples *all);

/* encode.c */

static inline kw_dtype codes_dtype(kw_weight_format format) {
    return format == KW_INT4_WEIGHTS ? KW_UINT8 : format == KW_INT8_WEIGHTS ? KW_INT8 : KW_BFLOAT16;
}

/* The codes and the scales, in the weight's format. It notes the errors. */
kw_tuple encode_weight(kw_scope *s, stored_weight *w, kw_tensor *values);

/* errors.c */

/* What the float model gives. */
typedef struct reference {
    const samples *samples;
    const kw_quantize_options *options;
    int64_t vocabulary, tokens_a_step;
    const kw_value *outputs; /* A list for each step. */
} reference;

typedef struct comparison {
    double error;         /* The largest of the outputs': the KL divergence of logits, or else the relative error. */
    double loss;          /* The same as something that adds up over the layers: a relative error is squared. */
    double lowest_cosine; /* Of what is not logits. */
    double divergence;
    const char *text;
} comparison;

static inline bool are_logits(const kw_tensor *output, int64_t vocabulary) {
    return vocabulary > 0 && output->dim > 0 && output->sizes[output->dim - 1] == vocabulary;
}

reference take_reference(kw_scope *s, const samples *all, const kw_quantize_options *options, int64_t vocabulary);
comparison compare_with(kw_scope *s, const reference *r, const kw_model *model);

/* budget.c */

/* Writes a file with the weights' present formats, and measures it. It is kept if it is under the limit. */
typedef comparison format_trial(kw_scope *s, void *data);

/* Tries wider formats for the weights that repay them most, until little more than is needed meets the limit. The
 * weights end with the formats of the last trial that did, which it returns. */
comparison meet_limit(kw_scope *s, const narrowing *n, double limit, format_trial *trial, void *data);

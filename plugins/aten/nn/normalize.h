/* The one formula of batch, instance, layer, group and RMS normalization,
 *     y = (x - mean) rstd weight + bias,   rstd = 1 / sqrt(variance + eps).
 * They differ in the dimensions that the statistics and the parameters span. */
#pragma once

#include "extents.h"
#include <keyway/call.h>

/* All tensors have the compute dtype, and broadcast against x. */
typedef struct aten_norm {
    kw_tensor *x;
    kw_tensor *weight, *bias; /* Either may be NULL. */
    aten_extents dims;        /* What the statistics are taken over. None where they are given. */
    kw_tensor *mean, *variance, *rstd;
    kw_tensor *centred; /* x - mean */
} aten_norm;

/* Checks that the input is floating-point, and that the parameters that are there have its dtype, or for a 16-bit
 * input, that all are float32. Gives their dtype, which the statistics have too. */
kw_dtype aten_parameter_dtype(kw_scope *s, const kw_tensor *input, kw_tensors parameters);

/* `t`, which may be NULL, widened and reshaped. */
kw_tensor *aten_norm_operand(kw_scope *s, kw_tensor *t, kw_ints sizes);

/* Finds the mean, variance and rstd of n->x over n->dims. */
void aten_measure(kw_scope *s, aten_norm *n, double eps);

kw_tensor *aten_rstd(kw_scope *s, kw_tensor *variance, double eps);

/* y, from the mean and rstd. */
kw_tensor *aten_normalize(kw_scope *s, const aten_norm *n);

/* What a backward operator returns: the gradients of `input`, the weight and the bias. */
typedef struct aten_norm_gradients {
    kw_ints wanted; /* The operator's output_mask. */
    const kw_tensor *input;
    kw_memory_format format;
    kw_dtype parameter_dtype;
    kw_ints parameter_sizes;
    kw_ints shared_dims; /* Those of n->x that one parameter serves. */
} aten_norm_gradients;

/* Returns them, given the mean, rstd and the gradient of y. For c->shape_only, it reads neither `n` nor `grad`. */
void aten_return_norm_gradients(kw_call *c, const aten_norm *n, kw_tensor *grad, const aten_norm_gradients *results);

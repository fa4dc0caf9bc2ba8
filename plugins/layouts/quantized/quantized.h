/* Quantized tensors as a dense tensor of integers and the map that gives them their values:
 *     value = (integer - zero point) * scale
 * Every kernel outside cpu/ is made of dense operators, so it serves any device. */
#pragma once

#include <keyway/plugin.h>
#include <keyway/shapes.h>

typedef struct interval {
    int64_t min, max;
} interval;

/* What an integer or quantized dtype holds. Any other is an error. */
interval interval_of(kw_scope *s, kw_dtype dtype);

/* Each is a wrapped number, or a tensor that broadcasts against the integers. NULL zero points are 0. */
typedef struct affine {
    kw_tensor *scales, *zero_points;
} affine;

affine uniform_map(kw_scope *s, double scale, int64_t zero_point);

/* A vector with an item for each position of `t` along `axis`, shaped to broadcast against `t`. NULL stays NULL. */
kw_tensor *along_axis(kw_scope *s, kw_tensor *vector, const kw_tensor *t, int64_t axis);

/* Ties round to even, values beyond `limits` saturate, and NaN becomes the zero point. */
kw_tensor *to_integers(kw_scope *s, kw_tensor *x, affine map, interval limits, kw_dtype dtype);
kw_tensor *to_floats(kw_scope *s, kw_tensor *integers, affine map);

bool check_scale(kw_scope *s, double scale);
bool check_zero_point(kw_scope *s, double zero_point, kw_dtype dtype);

/* What a quantized tensor holds. It has the geometry and the storage of `integers`. */
typedef struct quantized_parts {
    kw_object object;
    kw_tensor *integers;
    kw_tensor *scales, *zero_points; /* Vectors along `axis`, or NULL if one pair serves the whole tensor: */
    int64_t axis;
    double scale;
    int64_t zero_point;
} quantized_parts;

void find_quantized_key(kw_scope *s);
bool is_quantized(const kw_tensor *t);
bool has_values(const kw_tensor *t); /* Of a dense tensor: it is neither empty nor on Meta. */

/* The dtype of a quantized dtype's integers. Any other is an error. */
kw_dtype integer_dtype(kw_scope *s, kw_dtype quantized);

/* A placeholder, and an error, for a tensor that is not quantized, or not in the way asked for. */
quantized_parts parts_of(kw_scope *s, const kw_tensor *t);
quantized_parts per_tensor_parts(kw_scope *s, const kw_tensor *t);
affine map_of(kw_scope *s, quantized_parts parts);

/* These share the inner tensors that they are given, unchecked. */
kw_tensor *from_parts(kw_scope *s, quantized_parts parts);
void replace_parts(kw_scope *s, kw_tensor *t, quantized_parts parts);

/* `x` under one scale and zero point, which are checked. `dtype` is a quantized one. */
kw_tensor *quantize_uniformly(kw_scope *s, kw_tensor *x, double scale, int64_t zero_point, kw_dtype dtype);

/* Fails with the conversion to use. */
void refuse_quantized(kw_call *c, const char *why);

/* The arguments of int8::conv2d. Those of int8::linear end before the stride. */
enum {
    ARG_INPUT,
    ARG_INPUT_SCALE,
    ARG_INPUT_ZERO_POINT,
    ARG_WEIGHT,
    ARG_WEIGHT_SCALES,
    ARG_WEIGHT_ZERO_POINTS,
    ARG_BIAS,
    ARG_ADDEND,
    ARG_ADDEND_SCALE,
    ARG_ADDEND_ZERO_POINT,
    ARG_RELU,
    ARG_OUTPUT_SCALE,
    ARG_OUTPUT_ZERO_POINT,
    ARG_STRIDE,
    ARG_PADDING,
    ARG_DILATION,
    ARG_GROUPS,
    N_CONV_ARGS
};

/* The checks that int8::conv2d and int8::linear share. */
bool check_product(kw_call *c);
bool check_row_scaled(kw_scope *s, const kw_tensor *weight, const kw_tensor *scales);

typedef struct quantized_row {
    const char *op;
    kw_kernel kernel;
    const char *key; /* NULL is Quantized, on every backend. */
} quantized_row;

/* For an operator that takes dense tensors and gives a quantized one; and for a decomposition of a dense operator. */
#define ANY_LAYOUT "CompositeExplicitAutograd"
#define AS_RULE ""

/* Each ends with a row of NULLs. */
extern const quantized_row construct_rows[], cpu_rows[], decomposed_rows[], product_rows[], rearrange_rows[];

/* The kernel of an operator that only moves or picks elements, or NULL for any other. */
kw_kernel rearranging_kernel(const kw_op *op);

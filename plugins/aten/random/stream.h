/* Raw random numbers, from which the distributions are made with ordinary operators. Each function returns a
 * contiguous tensor whose elements, in row-major order, depend on the generator's state alone. */
#pragma once

#include "aten.h"

typedef struct aten_stream {
    kw_object *generator;
    kw_device device;
} aten_stream;

/* The stream of a call: its `generator` argument, if it has one, on the device of `like`. */
aten_stream aten_stream_of(const kw_call *c, const kw_tensor *like);

/* Every bit is random. `dtype` is int32 or int64. */
kw_tensor *aten_random_bits(kw_scope *s, aten_stream stream, kw_dtype dtype, kw_ints sizes);

/* How many binary digits a real dtype holds exactly. */
int aten_digits(kw_dtype dtype);

/* Uniform on [0, 1) and exact in the floating `dtype`, but held in its compute dtype. */
kw_tensor *aten_random_unit(kw_scope *s, aten_stream stream, kw_dtype dtype, kw_ints sizes);

/* Uniform on (0, 1), so that its logarithm is finite and not zero. In the compute dtype of `dtype`. */
kw_tensor *aten_random_open_unit(kw_scope *s, aten_stream stream, kw_dtype dtype, kw_ints sizes);

/* The fused kernels decline float64, so the same call in float64 is the decomposition's answer. */
#pragma once

#include "samples.h"

/* Calls the operator in several dtypes and memory orders. */
void expect_as_decomposed(const char *name, kw_values given);

#define EXPECT_AS_DECOMPOSED(name, ...) expect_as_decomposed("aten::" name, KW_VALUES(__VA_ARGS__))
#define NOISE(...) kw_tensor_value(noise(KW_FLOAT32, KW_INTS(__VA_ARGS__)))
#define INTS(...) kw_ints_value(KW_INTS(__VA_ARGS__))
#define NO_NUMBERS kw_floats_value((kw_floats){0})
#define NO_FORMULA kw_tensors_value((kw_tensors){0}), NO_NUMBERS, kw_ints_value(KW_NO_INTS)

static inline kw_value channels_last(kw_value image) {
    return kw_tensor_value(kw_contiguous_ex(s, image.tensor, KW_CHANNELS_LAST));
}

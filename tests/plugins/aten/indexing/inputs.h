/* Short ways to write the inputs of these tests. */
#pragma once

#include "support.h"
#include <keyway/ops.h>
#include <keyway/shapes.h>
#include <math.h>

#define INDICES(...) TENSOR(KW_INT64, KW_INTS(NUMBERS(__VA_ARGS__).n), __VA_ARGS__)
#define MASK(...) TENSOR(KW_BOOL, KW_INTS(NUMBERS(__VA_ARGS__).n), __VA_ARGS__)
#define EXPECT_INTS(got, ...) cr_expect(kw_same_ints(got, KW_INTS(__VA_ARGS__)), "got %s", kw_ints_text(s, got))

/* 0, 1, 2... as float32, in row-major order. */
static inline kw_tensor *counting(kw_ints sizes) {
    int64_t n = kw_empty(s, sizes)->numel;
    return kw_view(s, kw_arange(s, kw_float((double)n)), sizes);
}
#define COUNTING(...) counting(KW_INTS(__VA_ARGS__))

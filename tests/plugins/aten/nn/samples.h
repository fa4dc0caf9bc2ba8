/* Inputs and measures that the tests of this suite share. */
#pragma once

#include "support.h"
#include <keyway/ops.h>
#include <math.h>

/* A float64 tensor of numbers in [-1, 1] with no pattern that a wrong index would keep. */
static inline kw_tensor *sample(kw_ints sizes) {
    static double seed;
    kw_tensor *t = kw_empty_ex(s, sizes, KW_FLOAT64, KW_NO_LAYOUT, KW_NO_DEVICE, kw_none(), KW_NO_FORMAT);
    EXPECT_OK();
    for (int64_t i = 0; i < t->numel; i++) {
        seed++;
        ((double *)kw_data(t))[i] = sin(seed * seed);
    }
    return t;
}

#define SAMPLE(...) sample(KW_INTS(__VA_ARGS__))

static inline kw_tensor *inner_product(kw_tensor *a, kw_tensor *b) {
    return kw_sum(s, kw_mul(s, a, b));
}

/* Where y is linear in x, its backward maps g to the dx for which <g, y> = <dx, x>. */
#define EXPECT_ADJOINT(g, y, dx, x) EXPECT_TENSOR(inner_product(dx, x), inner_product(g, y), 1e-11)

/* What the autograd tests share. */
#pragma once

#include "support.h"

#include <keyway/autograd.h>

#define LEAF(...) kw_set_requires_grad(s, VECTOR(__VA_ARGS__), true)
#define OPTIONS(...) (&(kw_backward_options){sizeof(kw_backward_options), __VA_ARGS__})

/* The gradient of the sum of `y`. The graph stays. */
static inline kw_tensor *gradient_of(kw_tensor *y, kw_tensor *x) {
    kw_tensors found = kw_gradients(s, KW_TENSORS(kw_sum(s, y)), KW_TENSORS(x), OPTIONS(.retain_graph = true));
    return found.n > 0 ? found.at[0] : kw_placeholder();
}

static inline kw_tensor *scale(kw_tensor *t, double factor) {
    return kw_mul_scalar(s, t, kw_float(factor));
}

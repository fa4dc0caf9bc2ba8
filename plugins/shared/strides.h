/* What several layers ask about strides. */
#pragma once

#include <keyway/tensor.h>

/* Whether a dimension of several elements has stride 0, so that the tensor cannot be written to. */
static inline bool repeats_elements(const kw_tensor *t) {
    for (int64_t d = 0; d < t->dim; d++) {
        if (t->strides[d] == 0 && t->sizes[d] > 1) return true;
    }
    return false;
}

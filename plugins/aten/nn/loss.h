/* How a loss brings its terms together: PyTorch's `reduction` argument. */
#pragma once

#include "formula.h"

enum { LOSS_EACH, LOSS_MEAN, LOSS_SUM };

static inline bool aten_expect_loss_reduction(kw_scope *s, int64_t reduction) {
    return KW_CHECK(s, reduction >= LOSS_EACH && reduction <= LOSS_SUM,
                    "reduction must be 0 (none), 1 (mean) or 2 (sum), not %" PRId64, reduction);
}

/* A mean divides by `total_weight`, or without one, by the number of terms. */
static inline kw_tensor *aten_reduce_loss(kw_scope *s, kw_tensor *terms, int64_t reduction, kw_tensor *total_weight) {
    if (!aten_expect_loss_reduction(s, reduction) || reduction == LOSS_EACH) return terms;
    if (reduction == LOSS_SUM) return kw_sum(s, terms);
    return total_weight ? kw_div(s, kw_sum(s, terms), total_weight) : kw_mean(s, terms);
}

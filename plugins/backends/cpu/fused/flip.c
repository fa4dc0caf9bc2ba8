/* flip, as a copy that reads backwards. */
#include "stage.h"

static void flip(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (!kw_allocate_results(c)) return;
    /* No tensor has negative strides, but a walk may. */
    kw_tensor backwards = *kw_arg_tensor(c, 0);
    int64_t strides[KW_MAX_DIMS];
    uint64_t flipped = kw_dim_mask(s, kw_arg_ints(c, 1), backwards.dim);
    for (int32_t d = 0; d < backwards.dim; d++) {
        strides[d] = backwards.strides[d];
        if (!(flipped >> d & 1)) continue;
        backwards.offset += (backwards.sizes[d] - 1) * strides[d];
        strides[d] = -strides[d];
    }
    backwards.strides = strides;
    cpu_assign(s, kw_result(c, 0), &backwards);
}

CPU_KERNELS({"aten::flip", flip});

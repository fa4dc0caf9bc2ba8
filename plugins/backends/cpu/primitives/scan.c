/* prim::scan and prim::arg_reduce, which go along each lane a block at a time. */
#include "folds.h"
#include "lanes.h"

#include <string.h>

static void scan_lane(const void *context, const cpu_lane *lanes, void *scratch) {
    (void)scratch;
    const cpu_folds *folds = context;
    cpu_lane input = lanes[0], out = lanes[1];
    cpu_any_element buffer[CPU_FOLD_BLOCK], carry;
    folds->fold(&carry, NULL, 0);
    for (int64_t i = 0; i < input.n; i += CPU_FOLD_BLOCK) {
        int64_t n = cpu_min(CPU_FOLD_BLOCK, input.n - i);
        const char *from = input.at + i * input.stride;
        folds->scan(buffer, &carry, cpu_load_via(buffer, folds->dtype, out.dtype, from, input.dtype, input.stride, n),
                    n);
        cpu_store(out.at + i * out.stride, out.dtype, out.stride, buffer, folds->dtype, n);
    }
}

/* A running total cannot be summed pairwise, so, as in PyTorch, it is kept in double precision. */
static kw_dtype running_dtype(kw_dtype dtype) {
    if (dtype == KW_COMPLEX64) return KW_COMPLEX128;
    return dtype == KW_FLOAT32 ? KW_FLOAT64 : dtype;
}

static void scan(kw_call *c) {
    kw_tensor *out = kw_arg_tensor(c, 0), *input = kw_arg_tensor(c, 2);
    const cpu_folds *folds = cpu_folds_for(running_dtype(out->dtype), kw_arg_int(c, 1));
    if (!folds || kw_dtype_kind(input->dtype) == KW_KIND_OPAQUE) {
        kw_decline(c);
        return;
    }
    cpu_for_each_lane(kw_call_scope(c), KW_TENSORS(input, out), kw_arg_int(c, 3), 0, scan_lane, folds);
}

/* A block is searched only if its extreme beats the best so far, which wins a tie. */
static void arg_reduce_lane(const void *context, const cpu_lane *lanes, void *scratch) {
    (void)scratch;
    const cpu_folds *folds = context;
    cpu_lane input = lanes[0], value = lanes[1], index = lanes[2];
    size_t size = kw_dtype_size(folds->dtype);
    int64_t buffer[CPU_FOLD_BLOCK], rivals[2], winner, best = 0;
    for (int64_t i = 0; i < input.n; i += CPU_FOLD_BLOCK) {
        int64_t n = cpu_min(CPU_FOLD_BLOCK, input.n - i);
        const void *block = cpu_load(buffer, folds->dtype, input.at + i * input.stride, input.dtype, input.stride, n);
        char *newcomer = (char *)rivals + size;
        folds->fold(newcomer, block, n);
        if (i > 0) {
            folds->fold(&winner, rivals, 2);
            if (folds->find(rivals, &winner) == 0) continue;
        }
        memcpy(rivals, newcomer, size);
        best = i + folds->find(block, newcomer);
    }
    cpu_convert(value.at, value.dtype, input.at + best * input.stride, input.dtype, 1);
    memcpy(index.at, &best, sizeof best);
}

static void arg_reduce(kw_call *c) {
    kw_tensor *values = kw_arg_tensor(c, 0), *indices = kw_arg_tensor(c, 1), *input = kw_arg_tensor(c, 3);
    const cpu_folds *folds = cpu_folds_for(input->dtype, kw_arg_int(c, 2));
    if (!folds || !folds->find) {
        kw_decline(c);
        return;
    }
    cpu_for_each_lane(kw_call_scope(c), KW_TENSORS(input, values, indices), kw_arg_int(c, 4), 0, arg_reduce_lane,
                      folds);
}

CPU_KERNELS({"prim::scan", scan}, {"prim::arg_reduce", arg_reduce});

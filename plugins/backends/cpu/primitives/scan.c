/* prim::scan and prim::arg_reduce, which go along each lane a block at a time. */
#include "float_folds.h"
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

/* Each step waits for the one before, which leaves time to convert for nothing. */
static void scan_float32_lane(const void *context, const cpu_lane *lanes, void *scratch) {
    (void)scratch;
    bool is_sum = *(const int64_t *)context == KW_REDUCE_SUM;
    cpu_lane input = lanes[0], out = lanes[1];
    double total = is_sum ? 0 : 1;
    for (int64_t i = 0; i < input.n; i++, input.at += input.stride, out.at += out.stride) {
        float x = *(const float *)input.at;
        total = is_sum ? total + x : total * x;
        *(float *)out.at = (float)total;
    }
}

/* The scratch memory holds the running totals. */
static void scan_panel(const void *context, const cpu_lane *lanes, int64_t width, void *totals) {
    const cpu_folds *folds = context;
    cpu_lane input = lanes[0], out = lanes[1];
    int64_t input_size = (int64_t)kw_dtype_size(input.dtype), size = (int64_t)kw_dtype_size(folds->dtype);
    cpu_any_element buffer[CPU_FOLD_BLOCK];
    folds->fold(buffer, NULL, 0);
    cpu_move(&(cpu_plane){totals, size}, &(cpu_plane){(char *)buffer}, size, 1, width);
    for (int64_t i = 0; i < input.n; i++) {
        const char *row = input.at + i * input.stride;
        folds->combine(totals, cpu_load_via(buffer, folds->dtype, out.dtype, row, input.dtype, input_size, width),
                       width);
        cpu_convert(out.at + i * out.stride, out.dtype, totals, folds->dtype, width);
    }
}

/* A running total cannot be summed pairwise, so, as in PyTorch, it is kept in double precision. */
static kw_dtype running_dtype(kw_dtype dtype) {
    if (dtype == KW_COMPLEX64) return KW_COMPLEX128;
    return dtype == KW_FLOAT32 ? KW_FLOAT64 : dtype;
}

static void scan(kw_call *c) {
    kw_tensor *out = kw_arg_tensor(c, 0), *input = kw_arg_tensor(c, 2);
    int64_t reduction = kw_arg_int(c, 1);
    const cpu_folds *folds = cpu_folds_for(running_dtype(out->dtype), reduction);
    if (!folds || kw_dtype_kind(input->dtype) == KW_KIND_OPAQUE) {
        kw_decline(c);
        return;
    }
    kw_scope *s = kw_call_scope(c);
    kw_tensors tensors = KW_TENSORS(input, out);
    int64_t dim = kw_arg_int(c, 3);
    if (cpu_for_each_panel(s, tensors, dim, CPU_FOLD_BLOCK, kw_dtype_size(folds->dtype), scan_panel, folds)) return;
    if (input->dtype == KW_FLOAT32 && out->dtype == KW_FLOAT32 && reduction <= KW_REDUCE_PRODUCT) {
        cpu_for_each_lane(s, tensors, dim, 0, scan_float32_lane, &reduction);
    } else {
        cpu_for_each_lane(s, tensors, dim, 0, scan_lane, folds);
    }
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

static void arg_reduce_panel(const void *context, const cpu_lane *lanes, int64_t width, void *scratch) {
    (void)scratch;
    const cpu_float_folds *folds = context;
    cpu_lane input = lanes[0], values = lanes[1], indices = lanes[2];
    cpu_extremes found;
    folds->find_across(&found, width, input.at, (int32_t)input.n, input.stride);
    cpu_convert(values.at, values.dtype, found.values, KW_FLOAT32, width);
    cpu_convert(indices.at, KW_INT64, found.places, KW_INT32, width);
}

static void arg_reduce(kw_call *c) {
    kw_tensor *values = kw_arg_tensor(c, 0), *indices = kw_arg_tensor(c, 1), *input = kw_arg_tensor(c, 3);
    const cpu_folds *folds = cpu_folds_for(input->dtype, kw_arg_int(c, 2));
    if (!folds || !folds->find) {
        kw_decline(c);
        return;
    }
    kw_scope *s = kw_call_scope(c);
    kw_tensors tensors = KW_TENSORS(input, values, indices);
    int64_t dim = kw_arg_int(c, 4);
    const cpu_float_folds *floats = cpu_float_folds_for(input->dtype, kw_arg_int(c, 2));
    bool suits_panels = floats && input->sizes[dim] <= INT32_MAX;
    if (suits_panels && cpu_for_each_panel(s, tensors, dim, CPU_MOST_EXTREMES, 0, arg_reduce_panel, floats)) return;
    cpu_for_each_lane(s, tensors, dim, 0, arg_reduce_lane, folds);
}

CPU_KERNELS({"prim::scan", scan}, {"prim::arg_reduce", arg_reduce});

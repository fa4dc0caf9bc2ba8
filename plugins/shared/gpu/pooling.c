/* max_pool2d_with_indices. The other poolings decompose into a few launches. */
#include "job.h"

enum { INPUT, KERNEL, STRIDE, PADDING, DILATION };
enum { IMAGE_OPERAND = 1, FIRST_CORNER_OPERAND = 3 };

static int64_t along(kw_ints given, int axis) {
    return given.at[given.n > 1 ? axis : 0];
}

static void max_pool(kw_call *c) {
    kw_tensor *x = kw_arg_tensor(c, INPUT);
    gpu_stream *stream = gpu_accept(c, GPU_MAX_POOL, x->dtype);
    if (!stream || !kw_allocate_results(c) || kw_result(c, 0)->numel == 0) return;
    gpu_job job;
    gpu_job_init(&job, kw_call_scope(c), stream, GPU_MAX_POOL, x->dtype, kw_sizes(kw_result(c, 0)));
    gpu_bind_all(&job, KW_TENSORS(kw_result(c, 0), x, kw_result(c, 1)));
    kw_ints kernel = kw_arg_ints(c, KERNEL), stride = kw_arg_ints(c, STRIDE);
    gpu_window *w = &job.plan.with.window;
    for (int axis = 0, d = x->dim - 2; axis < 2; axis++, d++) {
        w->dilation[axis] = along(kw_arg_ints(c, DILATION), axis);
        w->span[axis] = (along(kernel, axis) - 1) * w->dilation[axis] + 1;
        w->image[axis] = x->sizes[d];
        w->image_strides[axis] = x->strides[d];
        job.strides[d][IMAGE_OPERAND] = 0;
        job.strides[d][FIRST_CORNER_OPERAND + axis] = along(stride.n > 0 ? stride : kernel, axis);
        job.plan.offsets[FIRST_CORNER_OPERAND + axis] = -along(kw_arg_ints(c, PADDING), axis);
    }
    gpu_launch_elementwise(&job);
}

const gpu_row gpu_pooling_rows[] = {{"aten::max_pool2d_with_indices", max_pool}, {NULL}};

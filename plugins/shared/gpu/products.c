/* prim::matmul, in a library if there is one. */
#include "job.h"

static kw_tensor *as_batch(kw_scope *s, kw_tensor *t) {
    if (t->dim == 3) return t;
    return kw_tensor_view(s, t, t->dtype, KW_INTS(1, t->sizes[0], t->sizes[1]),
                          KW_INTS(0, t->strides[0], t->strides[1]).at, t->offset);
}

static bool multiply_in_library(kw_scope *s, gpu_stream *stream, kw_tensor *out, kw_tensor *a, kw_tensor *b,
                                kw_tensor *addend) {
    const gpu_driver *driver = stream->device->driver;
    if (!driver->multiply || a->numel == 0) return false;
    gpu_product product = {as_batch(s, out), as_batch(s, a), as_batch(s, b), addend != NULL};
    if (!kw_ok(s) || !driver->multiplies(stream, &product)) return false;
    if (addend && addend != out) gpu_assign(s, out, kw_tensor_value(addend));
    if (kw_ok(s)) driver->multiply(s, stream, &product);
    return true;
}

void gpu_multiply(kw_scope *s, gpu_stream *stream, kw_tensor *out, kw_tensor *a, kw_tensor *b, kw_tensor *addend) {
    if (out->numel == 0 || multiply_in_library(s, stream, out, a, b, addend)) return;
    gpu_job job;
    gpu_job_init(&job, s, stream, GPU_MATMUL, out->dtype, kw_sizes(out));
    gpu_share_matrices(&job, KW_TENSORS(out, a, b, addend), gpu_size_back(a, 1));
    gpu_launch(&job);
}

static void matmul(kw_call *c) {
    kw_tensor *out = kw_arg_tensor(c, 0), *addend = kw_arg_bool(c, 3) ? out : NULL;
    gpu_stream *stream = gpu_accept(c, GPU_MATMUL, out->dtype);
    if (stream) gpu_multiply(kw_call_scope(c), stream, out, kw_arg_tensor(c, 1), kw_arg_tensor(c, 2), addend);
}

const gpu_row gpu_product_rows[] = {{"prim::matmul", matmul}, {NULL}};

/* The faults that kernels leave on a stream, and their report at its next synchronization. */
#include "driver.h"

static kw_place fault_of(gpu_stream *stream) {
    return (kw_place){stream->device->index, stream->fault, 0, stream};
}

static void clear_fault(kw_scope *s, gpu_stream *stream) {
    static gpu_fault none; /* The copy may outlast this call. */
    stream->device->driver->backend->copy(s, fault_of(stream), (kw_place){-1, &none}, sizeof none);
}

void gpu_stream_init(kw_scope *s, gpu_stream *stream, const gpu_device *device) {
    if (!kw_ok(s)) return;
    *stream = (gpu_stream){device, device->driver->backend->allocate(s, device->index, sizeof(gpu_fault))};
    if (kw_ok(s)) clear_fault(s, stream);
}

static void report(kw_scope *s, const gpu_fault *fault) {
    if (fault->kind == GPU_ZERO_DIVISOR) {
        kw_fail(s, KW_INVALID, "integer division by zero in %s", kw_dtype_name((kw_dtype)fault->value));
    } else {
        kw_fail(s, KW_INVALID, "index %" PRId64 " is out of range for dimension %" PRId64 " of size %" PRId64,
                fault->value, fault->dim, fault->size);
    }
}

void gpu_synchronize(kw_scope *s, void *handle) {
    gpu_stream *stream = handle;
    const gpu_driver *driver = stream->device->driver;
    gpu_fault fault = {GPU_NO_FAULT};
    if (__atomic_exchange_n(&stream->may_fault, false, __ATOMIC_ACQ_REL)) {
        driver->backend->copy(s, (kw_place){-1, &fault}, fault_of(stream), sizeof fault);
    }
    driver->wait(s, stream);
    if (fault.kind == GPU_NO_FAULT) return;
    clear_fault(s, stream);
    report(s, &fault);
}

/* Starting the driver, finding its devices, and entering their contexts. */
#include "backend.h"
#include "io/late_library.h"

#include <stdlib.h>
#include <string.h>

struct cuda_functions cu;
int cuda_major;

static cuda_device *devices;

bool cuda_check(kw_scope *s, int status, const char *action) {
    if (status == 0) return true;
    const char *reason = NULL;
    cu.GetErrorString(status, &reason);
    kw_fail(s, status == CUDA_OUT_OF_MEMORY ? KW_OUT_OF_MEMORY : KW_DEVICE_ERROR, "CUDA could not %s: %s (error %d)",
            action, reason ?: "no reason is known", status);
    return false;
}

static bool start_driver(kw_scope *s) {
    enum { PER_MAJOR = 1000 };
    int version = 0;
    open_late_library(s, KW_NAMES("libcuda.so.1"), KW_NAMES(CUDA_FUNCTIONS(CUDA_SYMBOL)), &cu);
    kw_error_context(s, "no NVIDIA driver");
    if (!kw_ok(s) || !cuda_check(s, cu.Init(0), "start")) return false;
    cuda_check(s, cu.DriverGetVersion(&version), "tell its version");
    cuda_major = version / PER_MAJOR;
    if (cuda_major < CUDA_OLDEST_MAJOR) {
        kw_fail(s, KW_DEVICE_ERROR, "the NVIDIA driver is for CUDA %d; install one for %d or later", cuda_major,
                CUDA_OLDEST_MAJOR);
    }
    return kw_ok(s);
}

static void describe(kw_scope *s, int32_t index) {
    cuda_device *device = &devices[index];
    int major = 0, minor = 0;
    int status = cu.DeviceGet(&device->handle, index);
    status = status ?: cu.DeviceGetAttribute(&major, CUDA_CAPABILITY_MAJOR, device->handle);
    status = status ?: cu.DeviceGetAttribute(&minor, CUDA_CAPABILITY_MINOR, device->handle);
    status = status ?: cu.DeviceTotalMem(&device->memory, device->handle);
    if (cuda_check(s, status, "describe a device")) device->capability = 10 * major + minor;
}

static void identify(kw_scope *s, int32_t index, const char *compiler) {
    cuda_device *device = &devices[index];
    const char *identity = strdup(kw_format(s, "CUDA %d; %s; sm_%d", cuda_major, compiler, device->capability));
    if (!identity) kw_fail(s, KW_OUT_OF_MEMORY, "no memory to describe a device");
    device->shared = (gpu_device){&cuda_driver, index, identity, GPU_LARGEST_GROUP, INT32_MAX, .has_float64 = true};
}

int32_t cuda_count(kw_scope *s) {
    int n = 0;
    if (!start_driver(s) || !cuda_check(s, cu.DeviceGetCount(&n), "count its devices") || n == 0) return 0;
    devices = calloc(n, sizeof *devices);
    if (!devices) kw_fail(s, KW_OUT_OF_MEMORY, "no memory to describe %d devices", n);
    for (int32_t i = 0; devices && i < n && kw_ok(s); i++) describe(s, i);
    if (!devices || !kw_ok(s)) return 0;
    const char *compiler = cuda_open_compiler(s, cuda_major, devices->capability);
    kw_error_context(
        s, "kernels need NVRTC, from the CUDA toolkit or PyTorch's wheels; `libraries` under [cuda] names its folder");
    for (int32_t i = 0; i < n && kw_ok(s); i++) identify(s, i, compiler);
    return n;
}

const gpu_device *cuda_device_at(int32_t index) {
    return &devices[index].shared;
}

/* Threads that race here retain the same context twice, which is harmless, as it is never released. */
int cuda_context(int32_t index, void **context) {
    *context = __atomic_load_n(&devices[index].context, __ATOMIC_ACQUIRE);
    if (*context) return 0;
    int status = cu.DevicePrimaryCtxRetain(context, devices[index].handle);
    if (status == 0) __atomic_store_n(&devices[index].context, *context, __ATOMIC_RELEASE);
    return status;
}

int cuda_enter(int32_t index) {
    void *context;
    int status = cuda_context(index, &context);
    return status ?: cu.CtxPushCurrent(context);
}

void cuda_leave(void) {
    void *left;
    cu.CtxPopCurrent(&left);
}

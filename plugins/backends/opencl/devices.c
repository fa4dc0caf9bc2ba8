/* Finding the devices and what each can do. */
#include "io/late_library.h"
#include "opencl.h"

#include <stdlib.h>
#include <string.h>

struct opencl_functions cl;

enum { MAX_DEVICES = 64, LONGEST = 1024 /* Of a property that is text. */ };
static opencl_device devices[MAX_DEVICES];
static int32_t n_devices;

enum { AUTO, FOR_CPU, FOR_GPU };
static int64_t tuning;
static bool allows_float64;

void opencl_read_settings(kw_scope *s) {
    tuning = kw_setting_choice(s, "opencl", "tuning", KW_NAMES("auto", "cpu", "gpu"), AUTO);
    allows_float64 = kw_setting_choice(s, "opencl", "float64", KW_NAMES("auto", "off"), AUTO) == AUTO;
}

bool opencl_check(kw_scope *s, cl_int status, const char *action) {
    if (status == CL_SUCCESS) return true;
    bool is_memory = status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY ||
                     status == CL_INVALID_BUFFER_SIZE;
    kw_fail(s, is_memory ? KW_OUT_OF_MEMORY : KW_DEVICE_ERROR, "OpenCL could not %s: %s %d", action,
            is_memory ? "out of memory, error" : "error", status);
    return false;
}

/* A property of a fixed size, which is 0 if the device does not know it. */
#define PROPERTY(type, id, name)                                                                                       \
    __extension__({                                                                                                    \
        type value = 0;                                                                                                \
        cl.GetDeviceInfo(id, name, sizeof value, &value, NULL);                                                        \
        value;                                                                                                         \
    })

static const char *identify(kw_scope *s, const opencl_device *device) {
    char platform[LONGEST] = "", name[LONGEST] = "", version[LONGEST] = "", driver[LONGEST] = "";
    cl.GetPlatformInfo(device->platform, CL_PLATFORM_VERSION, LONGEST, platform, NULL);
    cl.GetDeviceInfo(device->id, CL_DEVICE_NAME, LONGEST, name, NULL);
    cl.GetDeviceInfo(device->id, CL_DEVICE_VERSION, LONGEST, version, NULL);
    cl.GetDeviceInfo(device->id, CL_DRIVER_VERSION, LONGEST, driver, NULL);
    const char *identity = strdup(kw_format(s, "%s; %s; %s; %s; %s", platform, name, version, driver, device->options));
    if (!identity) kw_fail(s, KW_OUT_OF_MEMORY, "no memory to describe the device %s", name);
    return identity;
}

static int32_t group_size(const opencl_device *device) {
    enum { MAX_DIMENSIONS = 16 };
    if (tuning == FOR_CPU || (tuning == AUTO && device->is_cpu)) return 1;
    size_t most = PROPERTY(size_t, device->id, CL_DEVICE_MAX_WORK_GROUP_SIZE), size = GPU_LARGEST_GROUP;
    size_t extents[MAX_DIMENSIONS] = {most};
    cl.GetDeviceInfo(device->id, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof extents, extents, NULL);
    while ((size > most || size > extents[0]) && size > 1) size /= 2;
    return (int32_t)size;
}

/* The kernels need a compiler, the host's byte order, and the 64-bit integers and the local memory that the full
 * profile promises. The loader would call a function that an older driver lacks through a null pointer. */
static bool is_usable(cl_device_id id) {
    char profile[sizeof "EMBEDDED_PROFILE"] = "", version[LONGEST] = "";
    cl.GetDeviceInfo(id, CL_DEVICE_VERSION, sizeof version, version, NULL);
    bool is_little_endian = PROPERTY(cl_bool, id, CL_DEVICE_ENDIAN_LITTLE);
    if (strverscmp(version, "OpenCL 1.2") < 0 || is_little_endian != (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__))
        return false;
    cl.GetDeviceInfo(id, CL_DEVICE_PROFILE, sizeof profile, profile, NULL);
    return strcmp(profile, "FULL_PROFILE") == 0 && PROPERTY(cl_bool, id, CL_DEVICE_AVAILABLE) &&
           PROPERTY(cl_bool, id, CL_DEVICE_COMPILER_AVAILABLE);
}

static void add_device(kw_scope *s, cl_platform_id platform, cl_device_id id, bool is_cpu) {
    /* PoCL builds a kernel again for a launch of 65,535 groups or more. Elsewhere a launch stays within 32 bits. */
    enum { MAX_CPU_GROUPS = 65534, MAX_GROUPS = INT32_MAX / GPU_LARGEST_GROUP };
    opencl_device *device = &devices[n_devices];
    *device = (opencl_device){{&opencl_driver, n_devices}, platform, id, .is_cpu = is_cpu};
    bool rounds_exactly =
        PROPERTY(cl_device_fp_config, id, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    device->options = rounds_exactly ? "-w -cl-std=CL1.2 -cl-fp32-correctly-rounded-divide-sqrt" : "-w -cl-std=CL1.2";
    device->memory = PROPERTY(cl_ulong, id, CL_DEVICE_GLOBAL_MEM_SIZE);
    device->largest_block = PROPERTY(cl_ulong, id, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    device->shared.identity = identify(s, device);
    device->shared.group_size = group_size(device);
    device->shared.max_groups = is_cpu ? MAX_CPU_GROUPS : MAX_GROUPS;
    device->shared.has_float64 = allows_float64 && PROPERTY(cl_device_fp_config, id, CL_DEVICE_DOUBLE_FP_CONFIG) != 0;
    n_devices++;
}

static void add_devices(kw_scope *s, cl_platform_id platform, bool cpus) {
    cl_device_id ids[MAX_DEVICES];
    cl_uint n = 0;
    if (cl.GetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MAX_DEVICES, ids, &n) != CL_SUCCESS) return;
    for (cl_uint i = 0; i < n && i < MAX_DEVICES && n_devices < MAX_DEVICES; i++) {
        bool is_cpu = PROPERTY(cl_device_type, ids[i], CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU;
        if (is_cpu == cpus && is_usable(ids[i])) add_device(s, platform, ids[i], is_cpu);
    }
}

/* CPUs come last, so that device 0 is a GPU where there is one. */
int32_t opencl_count(kw_scope *s) {
#define SYMBOL(name) "cl" #name,
    if (!open_late_library(s, KW_NAMES("libOpenCL.so.1"), KW_NAMES(OPENCL_FUNCTIONS(SYMBOL)), &cl)) return 0;
#undef SYMBOL
    cl_platform_id platforms[MAX_DEVICES];
    cl_uint n = 0;
    if (cl.GetPlatformIDs(MAX_DEVICES, platforms, &n) != CL_SUCCESS || n == 0) {
        kw_fail(s, KW_DEVICE_ERROR, "the ICD loader knows no OpenCL platform; install a driver, such as PoCL");
        return 0;
    }
    for (int cpus = 0; cpus <= 1; cpus++) {
        for (cl_uint i = 0; i < n && i < MAX_DEVICES; i++) add_devices(s, platforms[i], cpus);
    }
    if (n_devices == 0)
        kw_fail(s, KW_DEVICE_ERROR,
                "no OpenCL platform has a device of version 1.2 or later with a compiler and the full profile");
    return n_devices;
}

const opencl_device *opencl_open_device(kw_scope *s, int32_t index) {
    static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
    opencl_device *device = &devices[index];
    cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)device->platform, 0};
    cl_int status = CL_SUCCESS;
    pthread_mutex_lock(&opening);
    if (!device->context) device->context = cl.CreateContext(properties, 1, &device->id, NULL, NULL, &status);
    pthread_mutex_unlock(&opening);
    return opencl_check(s, status, "make a context") ? device : NULL;
}

/* The OpenCL backend: the shared kernels on any device that the ICD loader knows. */
#include "opencl.h"

const gpu_driver opencl_driver = {GPU_OPENCL_C, &opencl_backend, opencl_build, opencl_load, opencl_launch, opencl_wait};

static void init(kw_scope *s) {
    kw_names keys = KW_NAMES("XPU", "PrivateUse1", "PrivateUse2", "PrivateUse3");
    kw_backend backend = opencl_backend;
    backend.key = keys.at[kw_setting_choice(s, "opencl", "key", keys, 0)];
    opencl_read_settings(s);
    gpu_serve(s, &backend);
}

KW_PLUGIN(.name = "opencl", .init = init);

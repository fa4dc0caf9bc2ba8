/* The CUDA backend: the shared kernels through the Driver API and NVRTC, and matrix products through cuBLAS. */
#include "backend.h"

const gpu_driver cuda_driver = {
    .language = GPU_CUDA_C,
    .backend = &cuda_backend,
    .build = cuda_build,
    .load = cuda_load,
    .launch = cuda_launch,
    .wait = cuda_wait,
    .multiplies = cuda_blas_multiplies,
    .multiply = cuda_blas_multiply,
    .apply_linear = cuda_apply_linear,
};

static void init(kw_scope *s) {
    cuda_batches_read_settings(s);
    cuda_blas_read_settings(s);
    cuda_library_folder = kw_setting(s, "cuda", "libraries", NULL);
    gpu_serve(s, &cuda_backend);
}

KW_PLUGIN(.name = "cuda", .init = init);

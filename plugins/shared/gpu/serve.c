/* Adds a backend that runs the shared kernels. */
#include "job.h"

static const gpu_row *const families[] = {gpu_attention_rows, gpu_indexing_rows, gpu_linear_rows,  gpu_map_rows,
                                          gpu_norm_rows,      gpu_pooling_rows,  gpu_product_rows, gpu_reduction_rows};

void gpu_serve(kw_scope *s, const kw_backend *backend) {
    gpu_programs_init(backend->name);
    gpu_jobs_init(s, backend->name);
    kw_key key = kw_add_backend(s, backend);
    for (int i = 0; i < KW_COUNT(families); i++) {
        for (const gpu_row *row = families[i]; row->op; row++) kw_register_kernel(s, row->op, key, row->kernel);
    }
}

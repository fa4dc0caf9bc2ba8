/* Matrix products by OpenBLAS, which is opened at the first one. */
#pragma once

#include "cpu.h"

void cpu_blas_init(kw_scope *s);

/* out = a b, or out += a b. The tensors are 2-D or 3-D and not empty, and `out` is contiguous. They are all float32,
 * all float64, or all of one complex dtype. */
void cpu_blas_multiply(kw_scope *s, const kw_tensor *out, const kw_tensor *a, const kw_tensor *b, bool accumulate);

/* A Fortran entry point of that library, such as "dgetrf_". NULL on failure. */
void *cpu_blas_routine(kw_scope *s, const char *name);

/* Between these two, the library works only on the thread that calls it. */
typedef struct cpu_blas_threads {
    int ours, its;
} cpu_blas_threads;

cpu_blas_threads cpu_blas_keep_to_thread(void);
void cpu_blas_restore(cpu_blas_threads before);

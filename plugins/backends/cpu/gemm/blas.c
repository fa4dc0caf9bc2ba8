/* BLAS only ever computes one block on the calling thread. The blocks are shared out here, so that the thread limit
 * holds, results do not depend on it, and no size outgrows BLAS's int.
 *
 * The Fortran entry points are used as they have one signature for every dtype. Their matrices are column-major,
 * so they see each of ours transposed, and are asked for out^T = b^T a^T. */
#include "blas.h"

#include "gemm.h"
#include "stage.h"

#include <dlfcn.h>
#include <keyway/plugin.h>
#include <limits.h>
#include <omp.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

typedef void gemm_function(const char *op_a, const char *op_b, const int *m, const int *n, const int *k,
                           const void *alpha, const void *a, const int *lda, const void *b, const int *ldb,
                           const void *beta, void *c, const int *ldc, size_t op_a_length, size_t op_b_length);
typedef void gemv_function(const char *op_a, const int *m, const int *n, const void *alpha, const void *a,
                           const int *lda, const void *x, const int *incx, const void *beta, void *y, const int *incy,
                           size_t op_a_length);

static const float float_one[2] = {1};
static const double double_one[2] = {1}, zero[2];

static struct routines {
    const char *gemm_name, *gemv_name;
    const void *one;
    gemm_function *gemm;
    gemv_function *gemv;
} routines[] = {
    [KW_FLOAT32] = {"sgemm_", "sgemv_", float_one},
    [KW_FLOAT64] = {"dgemm_", "dgemv_", double_one},
    [KW_COMPLEX64] = {"cgemm_", "cgemv_", float_one},
    [KW_COMPLEX128] = {"zgemm_", "zgemv_", double_one},
};

static char library_name[PATH_MAX], failure[PATH_MAX];
static pthread_once_t opened = PTHREAD_ONCE_INIT;

void cpu_blas_init(kw_scope *s) {
    snprintf(library_name, sizeof library_name, "%s", kw_setting(s, "cpu", "blas", "libopenblas.so.0"));
}

/* OpenBLAS's pthread build has a pool of its own, which must stay idle. */
static void stop_second_pool(void *library) {
    enum { USES_PTHREADS = 1 };
    int (*get_parallel)(void) = dlsym(library, "openblas_get_parallel");
    void (*set_threads)(int) = dlsym(library, "openblas_set_num_threads");
    if (get_parallel && set_threads && get_parallel() == USES_PTHREADS) set_threads(1);
}

static bool find_routines(void *library) {
    for (struct routines *r = routines; r < routines + KW_COUNT(routines); r++) {
        if (!r->gemm_name) continue;
        r->gemm = dlsym(library, r->gemm_name);
        if (r->gemm) r->gemv = dlsym(library, r->gemv_name);
        if (!r->gemv) return false;
    }
    return true;
}

/* The OpenMP runtime that BLAS links, if any. In a build by clang, it is not Keyway's. */
static void (*set_its_threads)(int n);
static int (*its_threads)(void);

static void *blas;

static void open_library(void) {
    void *library = blas = dlopen(library_name, RTLD_LAZY | RTLD_LOCAL);
    if (library && find_routines(library)) {
        stop_second_pool(library);
        set_its_threads = dlsym(library, "omp_set_num_threads");
        its_threads = set_its_threads ? dlsym(library, "omp_get_max_threads") : NULL;
    } else {
        snprintf(failure, sizeof failure, "%s", dlerror());
    }
}

static bool open_once(kw_scope *s, const char *purpose) {
    pthread_once(&opened, open_library);
    if (failure[0])
        kw_fail(s, KW_UNSUPPORTED, "%s needs BLAS: %s; install OpenBLAS, or set blas in [cpu]", purpose, failure);
    return kw_ok(s);
}

void *cpu_blas_routine(kw_scope *s, const char *name) {
    void *routine = open_once(s, "linear algebra") ? dlsym(blas, name) : NULL;
    if (!routine)
        kw_fail(s, KW_UNSUPPORTED, "%s lacks LAPACK's %s; install OpenBLAS, or set blas in [cpu]", library_name, name);
    return routine;
}

cpu_blas_threads cpu_blas_keep_to_thread(void) {
    cpu_blas_threads before = {omp_get_max_threads(), its_threads ? its_threads() : 0};
    omp_set_num_threads(1); /* OpenBLAS's OpenMP build starts this many. */
    if (before.its > 0) set_its_threads(1);
    return before;
}

void cpu_blas_restore(cpu_blas_threads before) {
    if (before.its > 0) set_its_threads(before.its);
    omp_set_num_threads(before.ours);
}

/* A block of a matrix, as BLAS takes it. */
typedef struct block {
    void *at;
    int rows, columns;
    bool is_row_major;
    int leading; /* The stride that is not 1. */
} block;

static bool is_row_major(const kw_tensor *t) {
    int64_t rows = cpu_size_back(t, 2), columns = cpu_size_back(t, 1);
    return (columns == 1 || cpu_stride_back(t, 1) == 1) && (rows == 1 || cpu_stride_back(t, 2) >= columns);
}

static bool is_column_major(const kw_tensor *t) {
    int64_t rows = cpu_size_back(t, 2), columns = cpu_size_back(t, 1);
    return (rows == 1 || cpu_stride_back(t, 2) == 1) && (columns == 1 || cpu_stride_back(t, 1) >= rows);
}

static block block_of(const kw_tensor *t, int64_t batch, int64_t row, int64_t column, int64_t rows, int64_t columns) {
    int64_t offset = batch * cpu_stride_back(t, 3) + row * cpu_stride_back(t, 2) + column * cpu_stride_back(t, 1);
    block b = {(char *)kw_data(t) + offset * kw_dtype_size(t->dtype), (int)cpu_min(rows, cpu_size_back(t, 2) - row),
               (int)cpu_min(columns, cpu_size_back(t, 1) - column), is_row_major(t)};
    if (b.is_row_major) {
        b.leading = b.rows == 1 ? b.columns : (int)cpu_stride_back(t, 2);
    } else {
        b.leading = b.columns == 1 ? b.rows : (int)cpu_stride_back(t, 1);
    }
    return b;
}

static block transposed(block b) {
    return (block){b.at, b.columns, b.rows, !b.is_row_major, b.leading};
}

static int step_down(block column) {
    return column.is_row_major ? column.leading : 1;
}

/* y += a x, for columns x and y. */
static void multiply_column(const struct routines *r, block y, block a, block x) {
    block stored = a.is_row_major ? transposed(a) : a;
    int x_step = step_down(x), y_step = step_down(y);
    r->gemv(a.is_row_major ? "T" : "N", &stored.rows, &stored.columns, r->one, a.at, &a.leading, x.at, &x_step, r->one,
            y.at, &y_step, 1);
}

static void multiply_blocks(const struct routines *r, block out, block a, block b, bool accumulate) {
    if (out.columns == 1) {
        multiply_column(r, out, a, b);
    } else if (out.rows == 1) {
        multiply_column(r, transposed(out), transposed(b), transposed(a));
    } else {
        r->gemm(b.is_row_major ? "N" : "T", a.is_row_major ? "N" : "T", &out.columns, &out.rows, &a.columns, r->one,
                b.at, &b.leading, a.at, &a.leading, accumulate ? r->one : zero, out.at, &out.leading, 1, 1);
    }
}

typedef struct job {
    const kw_tensor *out, *a, *b;
    bool accumulate;
    int64_t rows, columns, depth; /* Of a block. */
    int64_t down, across;         /* How many blocks a matrix has. */
} job;

/* gemv is only ever asked to add: told to scale its result by 0, it might keep a NaN. */
static void clear_vector(block v, size_t element_size) {
    for (int64_t i = 0; i < v.rows; i++) {
        memset((char *)v.at + i * v.leading * element_size, 0, v.columns * element_size);
    }
}

static void multiply_some_blocks(void *context, int64_t begin, int64_t end) {
    const job *j = context;
    cpu_blas_threads before = cpu_blas_keep_to_thread();
    for (int64_t i = begin; i < end; i++) {
        int64_t batch = i / j->across / j->down, row = i / j->across % j->down * j->rows;
        int64_t column = i % j->across * j->columns;
        block out = block_of(j->out, batch, row, column, j->rows, j->columns);
        if ((out.rows == 1 || out.columns == 1) && !j->accumulate) clear_vector(out, kw_dtype_size(j->out->dtype));
        for (int64_t k = 0; k < cpu_size_back(j->a, 1); k += j->depth) {
            block a = block_of(j->a, batch, row, k, j->rows, j->depth);
            block b = block_of(j->b, batch, k, column, j->depth, j->columns);
            multiply_blocks(&routines[j->out->dtype], out, a, b, j->accumulate || k > 0);
        }
    }
    cpu_blas_restore(before);
}

/* A stride that does not fit an int is never taken if blocks have size 1 along it. */
static int64_t block_size(int64_t most, int64_t stride, int64_t other_stride) {
    return cpu_max(stride, other_stride) > INT_MAX ? 1 : most;
}

void cpu_blas_multiply(kw_scope *s, const kw_tensor *out, const kw_tensor *a, const kw_tensor *b, bool accumulate) {
    enum { BLOCK_SIDE = 256, BLOCK_DEPTH = 1 << 20 };
    static const char *const products[] = {[KW_FLOAT32] = "a float32 product",
                                           [KW_FLOAT64] = "a float64 product",
                                           [KW_COMPLEX64] = "a complex64 product",
                                           [KW_COMPLEX128] = "a complex128 product"};
    open_once(s, products[out->dtype]);
    if (!is_row_major(a) && !is_column_major(a)) a = cpu_contiguous(s, a, a->dtype);
    if (!is_row_major(b) && !is_column_major(b)) b = cpu_contiguous(s, b, b->dtype);
    if (!kw_ok(s)) return;

    int64_t m = cpu_size_back(out, 2), n = cpu_size_back(out, 1), k = cpu_size_back(a, 1);
    job j = {out, a, b, accumulate};
    j.rows = cpu_min(m, block_size(BLOCK_SIDE, cpu_stride_back(a, 2), cpu_stride_back(out, 2)));
    j.columns = cpu_min(n, block_size(BLOCK_SIDE, cpu_stride_back(b, 1), 1));
    j.depth = block_size(BLOCK_DEPTH, cpu_stride_back(a, 1), cpu_stride_back(b, 2));
    j.down = cpu_ceil_div(m, j.rows);
    j.across = cpu_ceil_div(n, j.columns);
    int64_t grain = cpu_ceil_div(CPU_PRODUCT_GRAIN, j.rows * j.columns * k);
    cpu_parallel_for(cpu_size_back(out, 3) * j.down * j.across, grain, multiply_some_blocks, &j);
}

#include "batch.h"
#include "gemm/blas.h"
#include "gemm/gemm.h"

#include <limits.h>

/* No routine takes more, and the caller of a function may pass it more than it takes. */
enum { MOST_ARGUMENTS = 18 };

#define SIX(type) type, type, type, type, type, type
#define SIX_FROM(a, i) (a)[i], (a)[(i) + 1], (a)[(i) + 2], (a)[(i) + 3], (a)[(i) + 4], (a)[(i) + 5]

void lapack_invoke(const lapack_call *call, const void *const *addresses, int n) {
    uintptr_t words[MOST_ARGUMENTS];
    for (int i = 0; i < MOST_ARGUMENTS; i++) words[i] = i < n ? (uintptr_t)addresses[i] : 1;
    void (*routine)(SIX(uintptr_t), SIX(uintptr_t), SIX(uintptr_t)) = call->routine;
    routine(SIX_FROM(words, 0), SIX_FROM(words, 6), SIX_FROM(words, 12));
}

typedef struct batch {
    const lapack_job *job;
    lapack_call model;
    int64_t n_matrices;
    int *infos;
} batch;

static void serve_some(void *context, int64_t begin, int64_t end, void *scratch) {
    const batch *all = context;
    lapack_call call = all->model;
    size_t work_bytes = call.n_work * kw_dtype_size(call.dtype);
    call.work = scratch;
    call.real_work = (char *)scratch + work_bytes;
    call.integer_work = (char *)scratch + 2 * work_bytes;
    cpu_blas_threads before = cpu_blas_keep_to_thread();
    for (int64_t i = begin; i < end; i++) {
        for (int k = 0; k < LAPACK_OPERANDS; k++) {
            const kw_tensor *t = all->job->operands[k];
            call.at[k] = t && t->numel > 0
                             ? (char *)kw_data(t) + t->numel / all->n_matrices * i * kw_dtype_size(t->dtype)
                             : NULL;
        }
        all->job->serve(&call);
        all->infos[i] = call.info;
    }
    cpu_blas_restore(before);
}

static const char *routine_name(kw_scope *s, const lapack_job *job, kw_dtype dtype) {
    static const char letters[] = {[KW_FLOAT32] = 's', [KW_FLOAT64] = 'd', [KW_COMPLEX64] = 'c', [KW_COMPLEX128] = 'z'};
    bool is_complex = kw_dtype_kind(dtype) == KW_KIND_COMPLEX;
    return kw_format(s, "%c%s_", letters[dtype], is_complex && job->complex_name ? job->complex_name : job->real_name);
}

void lapack_run(kw_call *c, const lapack_job *job) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *a = job->operands[0];
    if (!kw_ok(s)) return;
    if (job->info) cpu_assign(s, job->info, kw_number(s, kw_int(0)));
    if (a->numel == 0) return;
    int64_t m = cpu_size_back(a, 2), n = cpu_size_back(a, 1), k = cpu_min(m, n);
    double n_work = job->needs_work ? 7.0 * (double)m * (double)n + 136.0 * (double)(m + n) + 4200 : 0;
    if (!KW_CHECK(s, n_work < INT_MAX && m + n < INT_MAX, "%s is too large for LAPACK", kw_tensor_text(s, a))) return;
    batch all = {job,
                 {c, cpu_blas_routine(s, routine_name(s, job, a->dtype)), a->dtype, .m = (int)m, (int)n, (int)k,
                  .n_work = (int)n_work},
                 a->numel / (m * n)};
    all.infos = job->info ? kw_data(job->info) : kw_alloc(s, all.n_matrices, sizeof(int));
    if (!kw_ok(s)) return;
    cpu_parallel_items(s, all.n_matrices, cpu_team_size(a->numel * k, CPU_PRODUCT_GRAIN / 16),
                       3 * kw_dtype_size(a->dtype) * all.model.n_work, serve_some, &all);
    for (int64_t i = 0; i < all.n_matrices && kw_ok(s); i++) {
        if (all.infos[i] < 0 || (all.infos[i] > 0 && job->failure))
            kw_fail(s, KW_INVALID, "matrix %" PRId64 " %s (LAPACK's info is %d)", i,
                    all.infos[i] < 0 ? "is not finite" : job->failure, all.infos[i]);
    }
}

const kw_tensor *lapack_copy(kw_scope *s, const kw_tensor *matrices, const kw_tensor *like) {
    if (!kw_ok(s)) return matrices;
    int64_t sizes[KW_MAX_DIMS], strides[KW_MAX_DIMS];
    for (int d = 0; d < like->dim; d++)
        sizes[d] = d < like->dim - 2 ? like->sizes[d] : cpu_size_back(matrices, like->dim - d);
    cpu_strides_around((kw_ints){sizes, like->dim}, like->dim - 2, strides);
    kw_tensor *copy = kw_tensor_new(s, matrices->device, matrices->dtype, (kw_ints){sizes, like->dim}, strides);
    cpu_assign(s, copy, matrices);
    return copy;
}

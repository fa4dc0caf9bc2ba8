/* prim::matmul and aten::addmm: which code multiplies which dtype, and how threads share the work. */
#include "blas.h"
#include "sgemm.h"
#include "stage.h"

typedef struct batch_job {
    cpu_product_source *describe;
    const void *context;
    int n_parts; /* Of each product. */
} batch_job;

static void compute_parts(void *context, int64_t begin, int64_t end, void *scratch) {
    const batch_job *job = context;
    for (int64_t i = begin; i < end; i++) {
        cpu_product product = job->describe(job->context, i / job->n_parts);
        CPU_CHOOSE(cpu_sgemm)(&product, (int)(i % job->n_parts), job->n_parts, scratch);
    }
}

void cpu_sgemm_batch(kw_scope *s, int64_t count, cpu_product_source *describe, const void *context) {
    enum { MIN_ROWS = 8, PRODUCTS_FOR_BALANCE = 8 };
    cpu_product first = describe(context, 0);
    /* With few rows, reading b takes longer than the arithmetic. */
    int64_t work = cpu_max(first.m, MIN_ROWS) * first.n * first.k;
    int team = cpu_team_size(count * work, CPU_PRODUCT_GRAIN);
    bool whole_products_will_do = count % team == 0 || count >= (int64_t)team * PRODUCTS_FOR_BALANCE;
    batch_job job = {describe, context, whole_products_will_do ? 1 : team};
    int64_t n = count * job.n_parts;
    cpu_parallel_with_scratch(s, n, n / team, CPU_SGEMM_SCRATCH_BYTES, compute_parts, &job);
}

/* out = addend + a b. The addend broadcasts to `out`, and may be `out` or NULL. */
typedef struct operands {
    const kw_tensor *out, *a, *b, *addend;
} operands;

static cpu_matrix matrix_of(const kw_tensor *t, int64_t batch) {
    if (!t) return (cpu_matrix){0};
    float *at = (float *)kw_data(t) + batch * cpu_stride_back(t, 3);
    return (cpu_matrix){at, cpu_stride_back(t, 2), cpu_stride_back(t, 1)};
}

/* Any stride describes a dimension of size 1, and a stride of 1 opens the fastest ways. */
static cpu_matrix unbroadcast_matrix_of(const kw_tensor *t, int64_t batch) {
    cpu_matrix m = matrix_of(t, batch);
    if (cpu_size_back(t, 2) == 1) m.row = 1;
    if (cpu_size_back(t, 1) == 1) m.column = 1;
    return m;
}

static cpu_product describe_product(const void *context, int64_t batch) {
    const operands *o = context;
    return (cpu_product){.m = cpu_size_back(o->out, 2),
                         .n = cpu_size_back(o->out, 1),
                         .k = cpu_size_back(o->a, 1),
                         .out = unbroadcast_matrix_of(o->out, batch),
                         .a = unbroadcast_matrix_of(o->a, batch),
                         .b = unbroadcast_matrix_of(o->b, batch),
                         .addend = matrix_of(o->addend, batch)};
}

static void multiply_floats(kw_scope *s, operands o) {
    if (o.addend && (o.addend->dtype != KW_FLOAT32 || !kw_is_contiguous(o.addend))) {
        cpu_assign(s, o.out, o.addend);
        o.addend = o.out;
    }
    if (kw_ok(s)) cpu_sgemm_batch(s, cpu_size_back(o.out, 3), describe_product, &o);
}

/* All three are contiguous int64 tensors. An item is a row of `out`. */
static void multiply_integer_rows(void *context, int64_t begin, int64_t end) {
    const operands *o = context;
    int64_t m = cpu_size_back(o->out, 2), n = cpu_size_back(o->out, 1), depth = cpu_size_back(o->a, 1);
    for (int64_t i = begin; i < end; i++) {
        int64_t *out = (int64_t *)kw_data(o->out) + i * n;
        const int64_t *a = (const int64_t *)kw_data(o->a) + i * depth;
        const int64_t *b = (const int64_t *)kw_data(o->b) + i / m * depth * n;
        for (int64_t k = 0; k < depth; k++) {
            for (int64_t j = 0; j < n; j++) out[j] += a[k] * b[k * n + j];
        }
    }
}

static void start_with_addend(kw_scope *s, const kw_tensor *out, const kw_tensor *addend) {
    cpu_assign(s, out, addend ? addend : kw_tensor_from(s, &(bool){false}, KW_BOOL, KW_NO_INTS));
}

static void multiply_integers(kw_scope *s, operands o) {
    o.a = cpu_contiguous(s, o.a, KW_INT64);
    o.b = cpu_contiguous(s, o.b, KW_INT64);
    start_with_addend(s, o.out, o.addend);
    int64_t n = cpu_size_back(o.out, 1);
    if (kw_ok(s))
        cpu_parallel_for(o.out->numel / n, cpu_grain_for(n * cpu_size_back(o.a, 1)), multiply_integer_rows, &o);
}

static void multiply(kw_scope *s, operands given) {
    if (given.out->numel == 0) return;
    if (given.a->numel == 0) {
        start_with_addend(s, given.out, given.addend);
        return;
    }
    kw_dtype dtype = kw_is_inexact(given.out->dtype) ? kw_compute_dtype(given.out->dtype) : KW_INT64;
    operands o = {.addend = given.addend};
    o.out = cpu_target(s, given.out, dtype, kw_is_contiguous(given.out));
    o.a = cpu_with_dtype(s, given.a, dtype);
    o.b = cpu_with_dtype(s, given.b, dtype);
    if (!kw_ok(s)) return;

    if (dtype == KW_INT64) {
        multiply_integers(s, o);
    } else if (dtype == KW_FLOAT32 && cpu_isa != CPU_BASELINE) {
        multiply_floats(s, o);
    } else {
        if (o.addend) cpu_assign(s, o.out, o.addend);
        cpu_blas_multiply(s, o.out, o.a, o.b, o.addend != NULL);
    }
    cpu_assign(s, given.out, o.out);
}

static void matmul(kw_call *c) {
    kw_tensor *out = kw_arg_tensor(c, 0), *addend = kw_arg_bool(c, 3) ? out : NULL;
    multiply(kw_call_scope(c), (operands){out, kw_arg_tensor(c, 1), kw_arg_tensor(c, 2), addend});
}

static bool is_one(kw_value number) {
    return number.tag != KW_TAG_COMPLEX && kw_as_float(number) == 1;
}

static void addmm(kw_call *c) {
    if (!cpu_accept(c, is_one(c->args[3]) && is_one(c->args[4]))) return;
    multiply(kw_call_scope(c),
             (operands){kw_result(c, 0), kw_arg_tensor(c, 1), kw_arg_tensor(c, 2), kw_arg_tensor(c, 0)});
}

CPU_KERNELS({"prim::matmul", matmul}, {"aten::addmm", addmm});

/* prim::matmul and aten::addmm: which code multiplies which dtype. */
#include "blas.h"
#include "gemm.h"
#include "primitives/float_folds.h"
#include "stage.h"

/* out = addend + a b. The addend broadcasts to `out`, and may be `out` or NULL. */
typedef struct operands {
    const kw_tensor *out, *a, *b, *addend;
} operands;

/* Any stride describes a dimension of size 1, and a stride of 1 opens the fastest ways. */
static cpu_matrix matrix_of(const kw_tensor *t, int64_t batch, bool is_transposed) {
    char *at = (char *)kw_data(t) + batch * cpu_stride_back(t, 3) * kw_dtype_size(t->dtype);
    int64_t row = cpu_size_back(t, 2) == 1 ? 1 : cpu_stride_back(t, 2);
    int64_t column = cpu_size_back(t, 1) == 1 ? 1 : cpu_stride_back(t, 1);
    return (cpu_matrix){(float *)at, is_transposed ? column : row, is_transposed ? row : column};
}

typedef struct batch {
    operands of;
    bool is_swapped; /* It computes out^T = b^T a^T. */
    cpu_epilogue epilogue;
} batch;

static cpu_product describe_product(const void *context, int64_t index) {
    const batch *all = context;
    const operands *o = &all->of;
    const kw_tensor *left = all->is_swapped ? o->b : o->a, *right = all->is_swapped ? o->a : o->b;
    cpu_matrix b = matrix_of(right, index, all->is_swapped);
    return (cpu_product){.m = cpu_size_back(o->out, 2 - all->is_swapped),
                         .n = cpu_size_back(o->out, 1 + all->is_swapped),
                         .k = cpu_size_back(o->a, 1),
                         .out = matrix_of(o->out, index, all->is_swapped),
                         .a = matrix_of(left, index, all->is_swapped),
                         .b = {(char *)b.at, right->dtype, b.row, b.column},
                         .accumulates = o->addend == o->out,
                         .epilogue = all->epilogue.ending.addend.at ? &all->epilogue : NULL};
}

/* A matrix times a vector is a row times a matrix, for which the engine has ways of its own. */
static void multiply_floats(kw_scope *s, operands o) {
    batch all;
    all.is_swapped = cpu_size_back(o.out, 1) == 1;
    all.epilogue.rest.n_steps = 0;
    all.epilogue.ending = (cpu_ending){0};
    const kw_tensor **left = all.is_swapped ? &o.b : &o.a;
    *left = cpu_with_dtype(s, *left, KW_FLOAT32);
    if (o.addend && o.addend != o.out && o.addend->dtype == KW_FLOAT32 && o.out->dim == 2 &&
        cpu_stride_back(o.addend, 1) == 1) {
        all.epilogue.ending.addend = (cpu_matrix){kw_data(o.addend), cpu_stride_back(o.addend, 2), 1};
    } else if (o.addend) {
        cpu_assign(s, o.out, o.addend);
        o.addend = o.out;
    }
    all.of = o;
    cpu_multiply(s, cpu_size_back(o.out, 3), describe_product, &all);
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

static void multiply(kw_scope *s, operands given);

/* One long sum is no work for a second thread, so it is cut into a batch of shorter ones. Returns what is left of it.
 */
static operands without_long_sum(kw_scope *s, operands o) {
    enum { PIECE = 16384, FEWEST = 8 };
    int64_t n_pieces = o.a->numel / PIECE, done = n_pieces * PIECE;
    if (o.out->numel > 1 || n_pieces < FEWEST || o.addend || o.a->dtype != KW_FLOAT32) return o;
    int64_t a_step = cpu_stride_back(o.a, 1), b_step = cpu_stride_back(o.b, 2), rest = o.a->numel - done;
    kw_tensor *sums = kw_tensor_new(s, o.out->device, KW_FLOAT32, KW_INTS(n_pieces, 1, 1), NULL);
    const kw_tensor *a = kw_tensor_view(s, o.a, KW_FLOAT32, KW_INTS(n_pieces, 1, PIECE),
                                        (int64_t[]){PIECE * a_step, 0, a_step}, o.a->offset);
    const kw_tensor *b = kw_tensor_view(s, o.b, KW_FLOAT32, KW_INTS(n_pieces, PIECE, 1),
                                        (int64_t[]){PIECE * b_step, b_step, 0}, o.b->offset);
    if (kw_ok(s)) multiply(s, (operands){sums, a, b});
    o.a = kw_tensor_view(s, o.a, KW_FLOAT32, KW_INTS(1, rest), (int64_t[]){0, a_step},
                         o.a->offset + (rest ? done * a_step : 0));
    o.b = kw_tensor_view(s, o.b, KW_FLOAT32, KW_INTS(rest, 1), (int64_t[]){b_step, 0},
                         o.b->offset + (rest ? done * b_step : 0));
    cpu_reduce(s, kw_tensor_view(s, o.out, KW_FLOAT32, KW_INTS(1, 1, 1), NULL, o.out->offset), KW_REDUCE_SUM, sums);
    o.addend = o.out;
    return o;
}

static void multiply(kw_scope *s, operands given) {
    given = without_long_sum(s, given);
    if (!kw_ok(s)) return;
    if (given.out->numel == 0) return;
    if (given.a->numel == 0) {
        start_with_addend(s, given.out, given.addend);
        return;
    }
    kw_dtype dtype = kw_is_inexact(given.out->dtype) ? kw_compute_dtype(given.out->dtype) : KW_INT64;
    operands o = given;
    o.out = cpu_target(s, given.out, dtype, kw_is_contiguous(given.out));
    if (dtype == KW_INT64) {
        multiply_integers(s, o);
    } else if (dtype == KW_FLOAT32 && cpu_isa != CPU_BASELINE) {
        multiply_floats(s, o);
    } else {
        o.a = cpu_with_dtype(s, o.a, dtype);
        o.b = cpu_with_dtype(s, o.b, dtype);
        if (o.addend) cpu_assign(s, o.out, o.addend);
        if (kw_ok(s)) cpu_blas_multiply(s, o.out, o.a, o.b, o.addend != NULL);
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

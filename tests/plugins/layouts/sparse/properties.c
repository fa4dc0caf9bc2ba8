/* Each operator on a sparse tensor gives what it gives on the dense equivalent. */
#include "samples.h"

#include <math.h>

TestSuite(properties, .init = start_runtime, .fini = close_scope);

/* `a` and `b` are both sparse or both dense; `d`, and its transpose `dt`, are always dense. */
typedef struct operands {
    kw_tensor *a, *b, *d, *dt;
} operands;

enum { ANY_FORM = (1 << N_FORMS) - 1, MATRICES = ANY_FORM & ~(1 << HYBRID) };

#define PROGRAMS(X)                                                                                                    \
    X(round_trip, ANY_FORM, kw_clone(s, x.a))                                                                          \
    X(sine, ANY_FORM, kw_sin(s, x.a))                                                                                  \
    X(cube, ANY_FORM, kw_pow_tensor_scalar(s, x.a, kw_int(3)))                                                         \
    X(positive, ANY_FORM, kw_gt_scalar(s, x.a, kw_int(0)))                                                             \
    X(relu_in_place, ANY_FORM, kw_relu_(s, kw_clone(s, x.a)))                                                          \
    X(truncated, ANY_FORM, kw_to(s, x.a, KW_INT32))                                                                    \
    X(halved, ANY_FORM, kw_div(s, x.a, kw_scalar(s, 2)))                                                               \
    X(sum_of_two, ANY_FORM, kw_add_ex(s, x.a, x.b, kw_float(0.5)))                                                     \
    X(difference_in_place, ANY_FORM, kw_sub_(s, kw_clone(s, x.a), x.b))                                                \
    X(added_to_dense, ANY_FORM, kw_add__ex(s, kw_clone(s, x.d), x.a, kw_int(-2)))                                      \
    X(minus_dense, ANY_FORM, kw_sub(s, x.a, x.d))                                                                      \
    X(product_of_two, ANY_FORM, kw_mul(s, x.a, x.b))                                                                   \
    X(times_a_column, ANY_FORM, kw_mul(s, kw_sum_dim_intlist_ex(s, x.d, KW_INTS(1), true, KW_NO_DTYPE), x.a))          \
    X(total, ANY_FORM, kw_sum(s, x.a))                                                                                 \
    X(column_sums, ANY_FORM, kw_sum_dim_intlist(s, x.a, KW_INTS(0)))                                                   \
    X(row_sums_kept, ANY_FORM, kw_sum_dim_intlist_ex(s, x.a, KW_INTS(-1), true, KW_NO_DTYPE))                          \
    X(zeroed, ANY_FORM, kw_zero_(s, kw_clone(s, x.a)))                                                                 \
    X(transposed, MATRICES, kw_t(s, x.a))                                                                              \
    X(sparse_by_dense, MATRICES, kw_mm(s, x.a, x.dt))                                                                  \
    X(dense_by_sparse, MATRICES, kw_matmul(s, x.dt, x.a))                                                              \
    X(sparse_by_sparse, MATRICES, kw_mm(s, x.a, kw_t(s, x.b)))                                                         \
    X(by_a_vector, MATRICES, kw_mv(s, x.a, kw_sum_dim_intlist(s, x.d, KW_INTS(0))))                                    \
    X(scaled_product, MATRICES, kw_addmm_ex(s, kw_mm(s, x.d, x.dt), x.a, x.dt, kw_int(2), kw_float(-0.5)))

#define DEFINE(name, forms, expression)                                                                                \
    static kw_tensor *name(operands x) {                                                                               \
        return expression;                                                                                             \
    }
PROGRAMS(DEFINE)

#define ROW(name, forms, expression) {#name, forms, name},
static const struct {
    const char *name;
    int forms;
    kw_tensor *(*run)(operands x);
} programs[] = {PROGRAMS(ROW)};

Test(properties, every_form_agrees_with_dense) {
    static const int64_t shapes[][2] = {{5, 7}, {1, 1}, {9, 2}, {0, 3}, {3, 0}, {20, 20}};
    kw_generator_seed(s, NULL, 7);
    for (int i = 0; i < KW_COUNT(shapes) * N_FORMS; i++) {
        form shape = i % N_FORMS;
        kw_ints sizes = {shapes[i / N_FORMS], 2};
        operands dense = {mostly_zeros(sizes), .d = kw_to(s, kw_randn(s, sizes), KW_FLOAT64)};
        dense.b = mostly_zeros(sizes);
        dense.dt = kw_t(s, dense.d);
        operands sparse = dense;
        sparse.a = in_form(dense.a, shape);
        sparse.b = in_form(dense.b, shape);
        EXPECT_OK();
        for (int p = 0; p < KW_COUNT(programs); p++) {
            if (!(programs[p].forms >> shape & 1)) continue;
            kw_tensor *want = programs[p].run(dense);
            const char *why = tensors_differ(kw_to_dense(s, programs[p].run(sparse)), want, 1e-12);
            cr_assert_null(why, "%s, form %d, shape %d: %s", programs[p].name, shape, i / N_FORMS, why);
        }
        EXPECT_TENSOR(kw_to_dense(s, sparse.a), dense.a, 1e-12);
    }
}

Test(properties, softmax_takes_what_is_not_stored_as_minus_infinity) {
    kw_generator_seed(s, NULL, 8);
    for (int i = 0; i < 2 * N_FORMS; i++) {
        int64_t dim = i % 2;
        kw_tensor *dense = kw_mul_scalar(s, mostly_zeros(KW_INTS(6, 5)), kw_int(400));
        kw_tensor *absent = kw_eq_scalar(s, dense, kw_int(0));
        if (i / 2 == HYBRID) absent = kw_all_dim_ex(s, absent, 1, true);
        kw_tensor *want = kw_softmax(s, kw_masked_fill(s, dense, absent, kw_float(-INFINITY)), dim);
        kw_tensor *got = kw_sparse_softmax(s, in_form(dense, i / 2), dim);
        EXPECT_TENSOR(kw_to_dense(s, got), kw_masked_fill(s, want, absent, kw_int(0)), 1e-9);
    }
}

Test(properties, a_sampled_product_is_the_masked_dense_one) {
    kw_generator_seed(s, NULL, 9);
    kw_tensor *pattern = mostly_zeros(KW_INTS(6, 5));
    kw_tensor *a = mostly_zeros(KW_INTS(6, 40));
    kw_tensor *b = mostly_zeros(KW_INTS(40, 5));
    kw_tensor *whole = kw_addmm_ex(s, pattern, a, b, kw_int(2), kw_int(3));
    kw_tensor *got = kw_sparse_sampled_addmm_ex(s, in_form(pattern, CSR), a, b, kw_int(2), kw_int(3));
    cr_expect_eq(got->layout, KW_SPARSE_CSR);
    EXPECT_TENSOR(kw_to_dense(s, got), kw_mul(s, whole, kw_ne_scalar(s, pattern, kw_int(0))), 1e-12);
}

Test(properties, large_products_agree_across_batches_threads_and_index_types) {
    kw_generator_seed(s, NULL, 10);
    kw_tensor *dense = kw_to(s, mostly_zeros(KW_INTS(300, 200)), KW_FLOAT32);
    kw_tensor *other = kw_randn(s, KW_INTS(200, 130));
    kw_tensor *csr = in_form(dense, CSR);
    kw_tensor *starts = kw_to(s, kw_crow_indices(s, csr), KW_INT32);
    kw_tensor *columns = kw_to(s, kw_col_indices(s, csr), KW_INT32);
    kw_tensor *narrow = kw_sparse_csr_tensor(s, starts, columns, kw_values_of(s, csr), kw_sizes(csr));
    kw_tensor *forms[] = {csr, narrow, kw_to_sparse(s, narrow)};
    kw_tensor *want = kw_mm(s, dense, other);
    for (int i = 0; i < KW_COUNT(forms); i++) EXPECT_TENSOR(kw_mm(s, forms[i], other), want, 1e-4);
}

/* Distances between rows in the 1, 2 and infinity norms, and their gradients, with no tensor of differences. */
#include "simd.h"
#include "stage.h"

typedef enum order { MANHATTAN, EUCLIDEAN, CHEBYSHEV, OTHER } order;

typedef struct pairing {
    order order;
    const float *points, *others, *grad, *distances;
    int64_t n, n_others, m; /* The rows of each matrix, and their length. */
    bool is_triangle;       /* Each point meets only the later ones. */
    float *out;
} pairing;

enum { ABREAST = 4 };

static order order_of(double p) {
    return p == 1 ? MANHATTAN : p == 2 ? EUCLIDEAN : isinf(p) ? CHEBYSHEV : OTHER;
}

ALWAYS_INLINE vec magnitude(vec d) {
    return (vec)((vec_bits)d & INT32_MAX);
}

/* From one point to several others at once. The bits of magnitudes are in their order, and NaN's are the largest. */
ALWAYS_INLINE void measure(order o, float *out, const float *point, const float *others, int64_t m, int count) {
    vec totals[ABREAST] = {0};
    for (int64_t k = 0; k < m; k += LANES) {
        vec own = vec_load_first(point + k, m - k, 0);
        UNROLLED for (int v = 0; v < count; v++) {
            vec d = own - vec_load_first(others + v * m + k, m - k, 0), size = magnitude(d);
            if (o == CHEBYSHEV) totals[v] = vec_select((vec_mask)size > (vec_mask)totals[v], size, totals[v]);
            if (o != CHEBYSHEV) totals[v] += o == EUCLIDEAN ? d * d : size;
        }
    }
    UNROLLED for (int v = 0; v < count; v++) {
        float sum = vec_sum_lanes(totals[v])[0];
        out[v] = o == EUCLIDEAN ? sqrtf(sum) : o == MANHATTAN || isnan(sum) ? sum : vec_max_lanes(totals[v])[0];
    }
}

ALWAYS_INLINE void measure_row(order o, const pairing *p, int64_t row) {
    const float *point = p->points + row * p->m, *others = p->others + row / p->n * p->n_others * p->m;
    float *out = p->out + (p->is_triangle ? row * p->n - (row + 1) * (row + 2) / 2 : row * p->n_others);
    int64_t j = p->is_triangle ? row + 1 : 0;
    for (; j + ABREAST <= p->n_others; j += ABREAST) measure(o, out + j, point, others + j * p->m, p->m, ABREAST);
    for (; j < p->n_others; j++) measure(o, out + j, point, others + j * p->m, p->m, 1);
}

/* For `count` vectors of a point's gradient, which hold `n` columns. */
ALWAYS_INLINE void pull(order o, const pairing *p, int64_t row, const float *factors, int64_t column, int count,
                        int64_t n) {
    const float *other = p->others + row / p->n * p->n_others * p->m + column;
    vec own[ABREAST], sums[ABREAST] = {0};
    UNROLLED for (int v = 0; v < count; v++) own[v] =
        vec_load_first(p->points + row * p->m + column + v * LANES, n - v * LANES, 0);
    for (int64_t j = 0; j < p->n_others; j++, other += p->m) {
        vec factor = vec_splat(factors[j]);
        UNROLLED for (int v = 0; v < count; v++) {
            vec d = own[v] - vec_load_first(other + v * LANES, n - v * LANES, 0);
            vec_mask counts = magnitude(d) > 0;
            if (o == CHEBYSHEV) counts &= magnitude(d) >= p->distances[row * p->n_others + j];
            sums[v] += o == EUCLIDEAN ? d * factor : (vec)(((vec_mask)factor ^ ((vec_mask)d & INT32_MIN)) & counts);
        }
    }
    UNROLLED for (int v = 0; v < count; v++)
        vec_store_first(p->out + row * p->m + column + v * LANES, n - v * LANES, sums[v]);
}

ALWAYS_INLINE void serve_row(order o, const pairing *p, int64_t row, float *factors) {
    if (!p->grad) return measure_row(o, p, row);
    for (int64_t j = 0, at = row * p->n_others; j < p->n_others; j++, at++)
        factors[j] = o != EUCLIDEAN ? p->grad[at] : p->distances[at] == 0 ? 0 : p->grad[at] / p->distances[at];
    int64_t column = 0;
    for (; column + ABREAST * LANES <= p->m; column += ABREAST * LANES)
        pull(o, p, row, factors, column, ABREAST, ABREAST * LANES);
    for (; column < p->m; column += LANES) pull(o, p, row, factors, column, 1, p->m - column);
}

/* The rows of a triangle are taken from both ends in turn, so that threads get equal work. */
static void serve_rows(void *context, int64_t begin, int64_t end, void *scratch) {
    const pairing p = *(const pairing *)context;
    for (int64_t i = begin; i < end; i++) {
        int64_t row = !p.is_triangle ? i : i % 2 ? p.n - 1 - i / 2 : i / 2;
        if (p.order == MANHATTAN) serve_row(MANHATTAN, &p, row, scratch);
        if (p.order == EUCLIDEAN) serve_row(EUCLIDEAN, &p, row, scratch);
        if (p.order == CHEBYSHEV) serve_row(CHEBYSHEV, &p, row, scratch);
    }
}

static void serve(kw_call *c, const kw_tensor *points, const kw_tensor *others, pairing p) {
    kw_scope *s = kw_call_scope(c);
    bool suits = p.order != OTHER && cpu_is_fusable(points) && cpu_is_fusable(others) && points->dim >= 2 &&
                 others->dim == points->dim &&
                 kw_same_ints((kw_ints){points->sizes, points->dim - 2}, (kw_ints){others->sizes, points->dim - 2});
    if (!cpu_accept(c, suits)) return;
    const kw_tensor *out = cpu_target(s, kw_result(c, 0), KW_FLOAT32, true);
    p.points = cpu_floats(s, points), p.others = cpu_floats(s, others), p.out = kw_data(out);
    p.n = cpu_size_back(points, 2), p.n_others = cpu_size_back(others, 2), p.m = cpu_size_back(points, 1);
    cpu_parallel_with_scratch(s, points->numel / p.m, cpu_grain_for(p.n_others * (p.m / 2 + LANES)),
                              p.grad ? p.n_others * sizeof(float) : 0, serve_rows, &p);
    cpu_assign(s, kw_result(c, 0), out);
}

/* The decomposition has the way by a product. */
static void cdist(kw_call *c) {
    enum { PRODUCT_NEVER = 2 };
    order o = order_of(kw_arg_float(c, 2));
    serve(c, kw_arg_tensor(c, 0), kw_arg_tensor(c, 1),
          (pairing){o == EUCLIDEAN && kw_arg_int(c, 3) != PRODUCT_NEVER ? OTHER : o});
}

static void pdist(kw_call *c) {
    serve(c, kw_arg_tensor(c, 0), kw_arg_tensor(c, 0), (pairing){order_of(kw_arg_float(c, 1)), .is_triangle = true});
}

/* (grad, x1, x2, p, cdist) */
static void cdist_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    bool suits = cpu_is_fusable(kw_arg_tensor(c, 0)) && cpu_is_fusable(kw_arg_tensor(c, 4));
    if (!suits) return kw_decline(c);
    serve(c, kw_arg_tensor(c, 1), kw_arg_tensor(c, 2),
          (pairing){order_of(kw_arg_float(c, 3)), .grad = cpu_floats(s, kw_arg_tensor(c, 0)),
                    cpu_floats(s, kw_arg_tensor(c, 4))});
}

CPU_KERNELS({"aten::_cdist_forward", cdist}, {"aten::_pdist_forward", pdist},
            {"aten::_cdist_backward", cdist_backward});

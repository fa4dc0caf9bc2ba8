/* A rotary embedding, in one pass. */
#include "stage.h"
#include "walk.h"

enum { OUT, INPUT, COS, SIN, N_TENSORS };

typedef struct rotation {
    cpu_walk rows; /* Of the first element of each. */
    int64_t n, middle;
} rotation;

static void turn(float *restrict out, const float *x, const float *cos, const float *other, const float *sin,
                 float sign, int64_t n) {
    for (int64_t k = 0; k < n; k++) out[k] = x[k] * cos[k] + sign * other[k] * sin[k];
}

static void rotate_rows(void *context, int64_t begin, int64_t end) {
    const rotation *r = context;
    const int64_t rest = r->n - r->middle;
    cpu_cursor row;
    cpu_walk_seek(&r->rows, 0, &row, begin);
    for (int64_t i = begin; i < end; i++, cpu_walk_next(&r->rows, 0, &row)) {
        float *out = (float *)row.at[OUT];
        const float *x = (float *)row.at[INPUT], *cos = (float *)row.at[COS], *sin = (float *)row.at[SIN];
        turn(out, x, cos, x + r->middle, sin, -1, rest);
        turn(out + rest, x + rest, cos + rest, x, sin + rest, 1, r->middle);
    }
}

static void rotate(kw_call *c) {
    const kw_tensor *x = kw_arg_tensor(c, 0);
    bool fits = x->dtype == KW_FLOAT32 && x->numel > 0 && cpu_size_back(x, 1) > 1;
    for (int i = 0; i < N_TENSORS - 1; i++) fits &= cpu_stride_back(kw_arg_tensor(c, i), 1) == 1;
    if (!cpu_accept(c, fits)) return;
    kw_tensor firsts[N_TENSORS], *each[N_TENSORS];
    for (int i = 0; i < N_TENSORS; i++) {
        firsts[i] = *(i == OUT ? kw_result(c, 0) : kw_arg_tensor(c, i - 1));
        firsts[i].dim--;
        each[i] = &firsts[i];
    }
    if (cpu_stride_back(kw_result(c, 0), 1) != 1) return kw_decline(c);
    rotation r = {.n = cpu_size_back(x, 1), .middle = kw_arg_int(c, 3)};
    cpu_walk_init(&r.rows, kw_sizes(&firsts[OUT]), (kw_tensors){each, N_TENSORS});
    cpu_parallel_for(x->numel / r.n, cpu_grain_for(r.n), rotate_rows, &r);
}

CPU_KERNELS({"fused::rotate", rotate});

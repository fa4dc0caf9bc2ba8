/* _softmax, _safe_softmax and _log_softmax, and their gradients. */
#include "softmax.h"

#include "convert.h"
#include "lanes.h"
#include "stage.h"

typedef enum variant { PLAIN, SAFE, LOGARITHM } variant;
static const variant variants[] = {PLAIN, SAFE, LOGARITHM};

/* For adjacent elements of float32 or bfloat16. `floats` has room for the row, and may be a `y` of float32. */
ALWAYS_INLINE void softmax_adjacent(void *y, const void *x, kw_dtype dtype, int64_t n, variant kind, float *floats) {
    const float *wide = dtype == KW_FLOAT32 ? x : floats;
    for (int64_t i = 0; dtype != KW_FLOAT32 && i < n; i += LANES) {
        vec_store_first(floats + i, n - i, vec_read(x, dtype, i, n - i, 0));
    }
    float peak = row_peak(wide, n);
    if (kind == SAFE && peak == -INFINITY) peak = 0;
    float sum = exponentiate_row(floats, wide, n, peak);
    if (kind == LOGARITHM) {
        float log_sum = logf(sum);
        for (int64_t i = 0; i < n; i += LANES)
            vec_write(y, dtype, i, n - i, vec_read(x, dtype, i, n - i, 0) - peak - log_sum);
    } else {
        float scale = sum == 0 ? 0 : 1 / sum;
        for (int64_t i = 0; i < n; i += LANES)
            vec_write(y, dtype, i, n - i, vec_load_first(floats + i, n - i, 0) * scale);
    }
}

/* The scratch memory holds two rows of floats. */
static void softmax_lane(const void *context, const cpu_lane *lanes, void *scratch) {
    variant kind = *(const variant *)context;
    cpu_lane input = lanes[0], out = lanes[1];
    if (input.dtype == KW_BFLOAT16 && input.stride == sizeof(uint16_t) && out.stride == sizeof(uint16_t)) {
        softmax_adjacent(out.at, input.at, KW_BFLOAT16, input.n, kind, scratch);
        return;
    }
    const float *x = cpu_load(scratch, KW_FLOAT32, input.at, input.dtype, input.stride, input.n);
    bool is_direct = out.dtype == KW_FLOAT32 && out.stride == sizeof(float);
    float *y = is_direct ? (float *)out.at : (float *)scratch + input.n;
    softmax_adjacent(y, x, KW_FLOAT32, input.n, kind, y);
    cpu_store(out.at, out.dtype, out.stride, y, KW_FLOAT32, out.n);
}

/* A panel as rows of whole vectors, and a vector of each statistic for each column. */
typedef struct panel {
    vec *rows, *peaks, *sums, *partial_sums;
    int64_t n_rows, n_columns;
} panel;

enum { N_STATISTICS = 3, ROWS_AHEAD = 8 };

static void prefetch_ahead(const cpu_lane *lane, int64_t row, int64_t bytes) {
    if (row + ROWS_AHEAD < lane->n) cpu_prefetch(lane->at + (row + ROWS_AHEAD) * lane->stride, bytes);
}

static void load_panel(const panel *p, const cpu_lane *input, int64_t width) {
    for (int64_t j = 0; j < p->n_columns; j++) p->peaks[j] = vec_splat(-INFINITY);
    int64_t size = (int64_t)kw_dtype_size(input->dtype);
    for (int64_t i = 0; i < p->n_rows; i++) {
        prefetch_ahead(input, i, width * size);
        vec *row = p->rows + i * p->n_columns;
        const char *at = input->at + i * input->stride;
        const float *x =
            input->dtype == KW_FLOAT32 ? (const float *)at : cpu_load(row, KW_FLOAT32, at, input->dtype, size, width);
        for (int64_t j = 0; j < p->n_columns; j++) {
            row[j] = vec_load_first(x + j * LANES, width - j * LANES, 0);
            p->peaks[j] = vec_max(row[j], p->peaks[j]);
        }
    }
}

ALWAYS_INLINE void exponentiate_rows(const panel *p, int64_t first, int count, bool keeps_exponents) {
    for (int64_t j = 0; j < p->n_columns; j++) {
        vec *column = p->rows + first * p->n_columns + j;
        vec peak = p->peaks[j], sum = p->partial_sums[j], powers[ABREAST];
        UNROLLED for (int i = 0; i < count; i++) powers[i] = column[i * p->n_columns] - peak;
        decay(powers, count);
        UNROLLED for (int i = 0; i < count; i++) {
            column[i * p->n_columns] = keeps_exponents ? column[i * p->n_columns] - peak : powers[i];
            sum += powers[i];
        }
        p->partial_sums[j] = sum;
    }
}

/* Sums exp(x - peak), in blocks to keep a long sum accurate. The rows become those powers, or their exponents. */
static void exponentiate_panel(const panel *p, bool keeps_exponents) {
    enum { BLOCK = 64 };
    for (int64_t j = 0; j < p->n_columns; j++) p->sums[j] = vec_splat(0);
    for (int64_t start = 0; start < p->n_rows; start += BLOCK) {
        for (int64_t j = 0; j < p->n_columns; j++) p->partial_sums[j] = vec_splat(0);
        int64_t i = start, end = cpu_min(p->n_rows, start + BLOCK);
        for (; i + ABREAST <= end; i += ABREAST) exponentiate_rows(p, i, ABREAST, keeps_exponents);
        for (; i < end; i++) exponentiate_rows(p, i, 1, keeps_exponents);
        for (int64_t j = 0; j < p->n_columns; j++) p->sums[j] += p->partial_sums[j];
    }
}

static void store_panel(const panel *p, const cpu_lane *out, int64_t width, bool is_logarithm) {
    float *sums = (float *)p->sums;
#pragma omp simd
    for (int64_t j = 0; j < p->n_columns * LANES; j++) {
        sums[j] = is_logarithm ? float32_log(sums[j]) : sums[j] == 0 ? 0 : 1 / sums[j];
    }
    for (int64_t i = 0; i < p->n_rows; i++) {
        prefetch_ahead(out, i, width * (int64_t)kw_dtype_size(out->dtype));
        vec *row = p->rows + i * p->n_columns;
        char *at = out->at + i * out->stride;
        float *y = out->dtype == KW_FLOAT32 ? (float *)at : (float *)row;
        for (int64_t j = 0; j < p->n_columns; j++) {
            vec_store_first(y + j * LANES, width - j * LANES, is_logarithm ? row[j] - p->sums[j] : row[j] * p->sums[j]);
        }
        if (out->dtype != KW_FLOAT32) cpu_convert(at, out->dtype, y, KW_FLOAT32, width);
    }
}

static void softmax_panel(const void *context, const cpu_lane *lanes, int64_t width, void *scratch) {
    variant kind = *(const variant *)context;
    int64_t n = cpu_ceil_div(width, LANES);
    vec *room = scratch;
    panel p = {room + N_STATISTICS * n, room, room + n, room + 2 * n, lanes[0].n, n};
    load_panel(&p, &lanes[0], width);
    for (int64_t j = 0; kind == SAFE && j < n; j++) {
        p.peaks[j] = vec_select(p.peaks[j] == -INFINITY, vec_splat(0), p.peaks[j]);
    }
    exponentiate_panel(&p, kind == LOGARITHM);
    store_panel(&p, &lanes[1], width, kind == LOGARITHM);
}

/* False unless the lanes lie side by side. A panel is narrow enough for the second-level cache, where it can be. */
static bool softmax_by_panels(kw_call *c, kw_tensors tensors, int64_t dim) {
    enum { CACHED_BYTES = 256 << 10, NARROWEST = 2, WIDEST = 16 };
    int64_t lane_bytes = (tensors.at[0]->sizes[dim] + N_STATISTICS) * (int64_t)sizeof(float);
    int64_t steps = cpu_max(NARROWEST, cpu_min(WIDEST, CACHED_BYTES / CPU_PANEL_STEP / lane_bytes));
    return cpu_for_each_panel(kw_call_scope(c), tensors, dim, steps * CPU_PANEL_STEP, lane_bytes, softmax_panel,
                              c->data);
}

/* The third argument is half_to_float, or a dtype to convert to. */
static void softmax(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 1), x->dim);
    if (!kw_ok(s)) return;
    bool converts = c->args[2].tag == KW_TAG_DTYPE && kw_arg_dtype(c, 2) != x->dtype;
    if (!cpu_accept(c, cpu_is_fusable(x) && !converts && x->dim > 0)) return;
    kw_tensors tensors = KW_TENSORS(x, kw_result(c, 0));
    if (softmax_by_panels(c, tensors, dim)) return;
    cpu_for_each_lane(s, tensors, dim, 2 * x->sizes[dim] * sizeof(float), softmax_lane, c->data);
}

/* The sum of g y, or of g where `y` is NULL. Blocks keep a long one accurate. */
ALWAYS_INLINE float weighted_sum(const float *g, const float *y, int64_t n) {
    enum { BLOCK = 2048 };
    vec total = vec_splat(0);
    for (int64_t start = 0; start < n; start += BLOCK) {
        vec sum = vec_splat(0);
        for (int64_t i = start; i < cpu_min(n, start + BLOCK); i += LANES) {
            sum += vec_load_first(g + i, n - i, 0) * (y ? vec_load_first(y + i, n - i, 0) : vec_splat(1));
        }
        total += sum;
    }
    return vec_sum_lanes(total)[0];
}

/* dx = y (g - sum g y), or for the logarithm g - exp(y) sum g. The scratch memory holds two rows of floats. */
static void gradient_lane(const void *context, const cpu_lane *lanes, void *scratch) {
    cpu_lane grad = lanes[0], output = lanes[1], out = lanes[2];
    int64_t n = grad.n;
    const float *g = cpu_load(scratch, KW_FLOAT32, grad.at, grad.dtype, grad.stride, n);
    const float *y = cpu_load((float *)scratch + n, KW_FLOAT32, output.at, output.dtype, output.stride, n);
    float *dx = out.dtype == KW_FLOAT32 && out.stride == sizeof(float) ? (float *)out.at : scratch;
    if (*(const variant *)context == LOGARITHM) {
        float total = weighted_sum(g, NULL, n);
#pragma omp simd
        for (int64_t i = 0; i < n; i++) dx[i] = g[i] - (y[i] < -87 ? 0 : float32_exp(y[i])) * total;
    } else {
        float expected = weighted_sum(g, y, n);
#pragma omp simd
        for (int64_t i = 0; i < n; i++) dx[i] = y[i] * (g[i] - expected);
    }
    cpu_store(out.at, out.dtype, out.stride, dx, KW_FLOAT32, n);
}

/* Where many lanes lie side by side, the decomposition's vectors run across them, which is faster. */
static bool suits_lanes(const kw_tensor *x, int64_t dim) {
    return x->dim > 0 && (x->strides[dim] == 1 || x->numel < CPU_GRAIN / LANES);
}

static void softmax_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *grad = kw_arg_tensor(c, 0);
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 2), grad->dim);
    if (!kw_ok(s) || !cpu_accept(c, cpu_is_fusable(grad) && suits_lanes(grad, dim))) return;
    kw_tensors tensors = KW_TENSORS(grad, kw_arg_tensor(c, 1), kw_result(c, 0));
    cpu_for_each_lane(s, tensors, dim, 2 * grad->sizes[dim] * sizeof(float), gradient_lane, c->data);
}

CPU_KERNELS({"aten::_softmax_backward_data", softmax_backward, &variants[PLAIN]},
            {"aten::_log_softmax_backward_data", softmax_backward, &variants[LOGARITHM]},
            {"aten::_softmax", softmax, &variants[PLAIN]}, {"aten::_safe_softmax", softmax, &variants[SAFE]},
            {"aten::_log_softmax", softmax, &variants[LOGARITHM]});

/* _softmax, _safe_softmax and _log_softmax, and their gradients. */
#include "softmax.h"

#include "convert.h"
#include "lanes.h"
#include "stage.h"

typedef enum variant { PLAIN, SAFE, LOGARITHM } variant;
static const variant variants[] = {PLAIN, SAFE, LOGARITHM};

static void log_softmax_row(float *y, const float *x, int64_t n) {
    float peak = row_peak(x, n);
    float log_sum = logf(exponentiate_row(y, x, n, peak));
    for (int64_t i = 0; i < n; i++) y[i] = x[i] - peak - log_sum;
}

/* The scratch memory holds two rows of floats. */
static void softmax_lane(const void *context, const cpu_lane *lanes, void *scratch) {
    variant kind = *(const variant *)context;
    cpu_lane input = lanes[0], out = lanes[1];
    const float *x = cpu_load(scratch, KW_FLOAT32, input.at, input.dtype, input.stride, input.n);
    bool is_direct = out.dtype == KW_FLOAT32 && out.stride == sizeof(float);
    float *y = is_direct ? (float *)out.at : (float *)scratch + input.n;
    if (kind == LOGARITHM) {
        log_softmax_row(y, x, input.n);
    } else {
        softmax_row(y, x, input.n, kind == SAFE);
    }
    cpu_store(out.at, out.dtype, out.stride, y, KW_FLOAT32, out.n);
}

/* Where many lanes lie side by side, the decomposition's vectors run across them, which is faster. */
static bool suits_lanes(const kw_tensor *x, int64_t dim) {
    return x->dim > 0 && (x->strides[dim] == 1 || x->numel < CPU_GRAIN / LANES);
}

/* The third argument is half_to_float, or a dtype to convert to. */
static void softmax(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 1), x->dim);
    if (!kw_ok(s)) return;
    bool converts = c->args[2].tag == KW_TAG_DTYPE && kw_arg_dtype(c, 2) != x->dtype;
    if (!cpu_accept(c, cpu_is_fusable(x) && !converts && suits_lanes(x, dim))) return;
    size_t scratch_bytes = 2 * x->sizes[dim] * sizeof(float);
    cpu_for_each_lane(s, KW_TENSORS(x, kw_result(c, 0)), dim, scratch_bytes, softmax_lane, c->data);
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

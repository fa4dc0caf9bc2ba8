/* aten::convolution and fused::convolution: their arguments, and the choice of a way. */
#include "convolution.h"

#include <keyway/ops.h>
#include <keyway/thread.h>
#include <math.h>

enum {
    INPUT,
    WEIGHT,
    BIAS,
    STRIDE,
    PADDING,
    DILATION,
    TRANSPOSED,
    OUTPUT_PADDING,
    GROUPS,
    MARGINS,
    FORMULA,
    CACHE = FORMULA + 3
};

/* Those of the product, which a formula's operands may broadcast further. */
static kw_ints product_sizes(const kw_call *c, const kw_tensor *weight, const cpu_convolution *v, kw_ints margins,
                             int64_t *sizes) {
    const kw_tensor *x = kw_arg_tensor(c, INPUT);
    sizes[0] = x->sizes[0];
    sizes[1] = v->matrices.n_groups * v->matrices.n_features;
    for (int back = 1; back <= x->dim - 2; back++) {
        int64_t n = cpu_size_back(x, back), stride = list_entry(kw_arg_ints(c, STRIDE), back);
        int64_t span = list_entry(kw_arg_ints(c, DILATION), back) * (cpu_size_back(weight, back) - 1) + 1;
        int64_t padding = 2 * list_entry(kw_arg_ints(c, PADDING), back);
        if (2 * back <= margins.n) padding += margins.at[2 * back - 2] + margins.at[2 * back - 1];
        sizes[x->dim - back] = v->matrices.is_transposed ? (n - 1) * stride + span - padding +
                                                               list_entry(kw_arg_ints(c, OUTPUT_PADDING), back)
                                                         : (n + padding - span) / stride + 1;
    }
    return (kw_ints){sizes, x->dim};
}

/* Whether each group keeps its few channels, a power of two, so that a product for each would be too thin. */
static bool is_depthwise(const kw_call *c) {
    enum { WIDEST_GROUP = 16 };
    const kw_tensor *weight = kw_arg_tensor(c, WEIGHT);
    int64_t groups = kw_arg_int(c, GROUPS), size = weight->sizes[1];
    bool is_thin = size == 1 || (groups > 1 && size <= WIDEST_GROUP && (size & (size - 1)) == 0);
    return !cpu_has_codes(c) && is_thin && weight->sizes[0] == groups * size && !kw_arg_bool(c, TRANSPOSED);
}

static cpu_matrices matrices_of(const kw_call *c, const kw_tensor *weight) {
    int64_t groups = kw_arg_int(c, GROUPS), outer = weight->sizes[0] / groups, inner = weight->sizes[1];
    int64_t n_taps = weight->numel / (weight->sizes[0] * inner);
    if (kw_arg_bool(c, TRANSPOSED)) return (cpu_matrices){groups, inner, outer, n_taps, true};
    return is_depthwise(c) ? (cpu_matrices){1, groups * outer, inner, n_taps}
                           : (cpu_matrices){groups, outer, inner, n_taps};
}

/* The transposed kernel keeps a product for each input and tap. Where many fall on each output, the decomposition needs
 * far less. */
static bool needs_much_memory(const kw_call *c) {
    enum { MOST_AN_OUTPUT = 16, ALWAYS_ALLOWED = 1 << 24 };
    const kw_tensor *x = kw_arg_tensor(c, INPUT), *weight = kw_arg_tensor(c, WEIGHT);
    if (!kw_arg_bool(c, TRANSPOSED) || weight->dim < 3 || x->dim < 3) return false;
    if (kw_arg_ints(c, STRIDE).n != 1 && kw_arg_ints(c, STRIDE).n != weight->dim - 2) return false;
    double overlap = 1, n_products = (double)x->numel / (double)x->sizes[1] * (double)weight->sizes[1] *
                                     (double)kw_arg_int(c, GROUPS);
    for (int back = 1; back <= weight->dim - 2; back++) {
        n_products *= (double)cpu_size_back(weight, back);
        overlap *= (double)cpu_size_back(weight, back) / (double)list_entry(kw_arg_ints(c, STRIDE), back);
    }
    return overlap > MOST_AN_OUTPUT && n_products > ALWAYS_ALLOWED;
}

/* With a stride of 1, a transposed convolution is a plain one by the mirrored weight, which is faster. But that pads
 * the input with zeros, so the weight must be finite. */
static bool convolve_by_mirror(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, INPUT), *weight = kw_arg_tensor(c, WEIGHT);
    if (!kw_arg_bool(c, TRANSPOSED) || c->n_args > MARGINS || !cpu_is_fusable(x) || x->numel < CPU_GRAIN ||
        !kw_allocate_results(c))
        return !kw_ok(s);
    int64_t rank = x->dim - 2, groups = kw_arg_int(c, GROUPS), padding[WINDOW_RANK];
    for (int back = 1; back <= rank; back++) {
        padding[rank - back] = list_entry(kw_arg_ints(c, DILATION), back) * (cpu_size_back(weight, back) - 1) -
                               list_entry(kw_arg_ints(c, PADDING), back);
        if (padding[rank - back] < 0 || list_entry(kw_arg_ints(c, STRIDE), back) > 1 ||
            list_entry(kw_arg_ints(c, OUTPUT_PADDING), back) > 0)
            return false;
    }
    kw_below_layers(s);
    if (weight->numel == 0 || !isfinite(kw_as_float(kw_item(s, kw_sum_ex(s, weight, KW_FLOAT32))))) return false;
    weight = kw_flatten_ex(s, kw_transpose(s, kw_unflatten(s, weight, 0, KW_INTS(groups, -1)), 1, 2), 0, 1);
    weight = kw_flip(s, weight, (kw_ints){(int64_t[]){2, 3, 4}, rank});
    cpu_assign(s, kw_result(c, 0),
               kw_convolution(s, x, weight, kw_arg_tensor(c, BIAS), KW_INTS(1), (kw_ints){padding, rank},
                              kw_arg_ints(c, DILATION), false, KW_INTS(0), groups));
    return true;
}

static void read_weight(kw_call *c, const kw_tensor *weight, weight_cache *cache, cpu_convolution *v) {
    v->packed = NULL;
    v->codes = cpu_has_codes(c) ? cpu_codes_of(c) : (cpu_codes){0};
    if (cpu_has_codes(c)) return;
    cpu_matrices *m = &v->matrices;
    m->is_coded = cache && !is_depthwise(c) && cpu_suits_codes(weight, m);
    const kw_tensor *packed = cpu_packed_weight(kw_call_scope(c), weight, m, cache);
    if (!m->is_coded) {
        v->packed = packed;
    } else if (packed) {
        v->codes = (cpu_codes){kw_data(packed), .format = KW_BFLOAT16,
                               .n_groups = lowbit_groups(m->n_channels * m->n_taps), .rounds_input = true};
    }
}

static void convolve(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, INPUT), *weight = cpu_weight_of(c);
    if (convolve_by_mirror(c)) return;
    bool suits = cpu_has_codes(c) ? kw_arg_int(c, GROUPS) == 1 && !kw_arg_bool(c, TRANSPOSED) : !needs_much_memory(c);
    if (!cpu_accept(c, cpu_is_fusable(x) && cpu_is_fusable(weight) && suits)) return;
    bool is_fused = c->n_args > MARGINS, is_transposed = kw_arg_bool(c, TRANSPOSED);
    kw_ints margins = is_fused ? kw_arg_ints(c, MARGINS) : KW_NO_INTS;
    cpu_convolution v;
    v.matrices = matrices_of(c, weight);
    int64_t room[2 + WINDOW_RANK];
    kw_ints sizes = product_sizes(c, weight, &v, margins, room);
    read_weight(c, weight, is_fused ? weight_cache_in(c->args[CACHE]) : NULL, &v);
    v.is_rounded = cpu_is_rounded(x, x->sizes[1], &v.codes) && cpu_is_dense_around(x, 1);
    if (!v.is_rounded) x = cpu_channels_last(s, x, is_transposed);
    cpu_result_init(&v.result, c, is_fused ? FORMULA : 0, sizes, 1);
    if (!kw_ok(s)) return;
    window_lists lists = {kw_sizes(weight), kw_arg_ints(c, STRIDE), kw_arg_ints(c, PADDING), kw_arg_ints(c, DILATION)};
    read_window(v.axes, x->dim - 2, x, sizes, lists);
    for (int64_t i = 0; i < margins.n; i += 2) v.axes[WINDOW_RANK - 1 - i / 2].padding += margins.at[i];
    v.image = kw_data(x);
    v.batch = x->sizes[0];
    v.sample_step = x->strides[0];
    if (is_transposed) {
        CPU_CHOOSE(cpu_convolve_transposed)(s, &v);
    } else if (is_depthwise(c)) {
        CPU_CHOOSE(cpu_convolve_depthwise)(s, &v);
    } else if (!is_fused || v.is_rounded || !CPU_CHOOSE(cpu_convolve_by_winograd)(s, &v)) {
        CPU_CHOOSE(cpu_convolve_windows)(s, &v);
    }
    cpu_result_deliver(&v.result);
}

CPU_KERNELS({"aten::convolution", convolve}, {"fused::convolution", convolve},
            {"lowbit::convolution", convolve, &(const int){WEIGHT}});

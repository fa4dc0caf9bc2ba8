#include "functions.h"

#include <keyway/random.h>

static kw_tensors call_binary(kw_scope *s, kw_tensors inputs, void *f) {
    kw_tensor *result = ((binary *)f)(s, inputs.at[0], inputs.at[1]);
    return kw_outputs(s, KW_TENSORS(result));
}

kw_closure closure_of(binary *f) {
    return (kw_closure){call_binary, f};
}

kw_tensor *call_with(kw_closure f, kw_tensor *x, kw_tensor *y) {
    return kw_output(s, kw_apply(s, f, KW_TENSORS(x, y)), 0);
}

kw_closure mapped(kw_closure f, int64_t x_dim, int64_t y_dim) {
    return kw_func_vmap(s, f, &(kw_vmap_options){sizeof(kw_vmap_options), KW_INTS(x_dim, y_dim)});
}

typedef struct inner {
    kw_closure f;
    bool maps_x, maps_y;
} inner;

static kw_closure around(kw_tensors (*call)(kw_scope *, kw_tensors, void *), inner given) {
    inner *kept = kw_alloc(s, 1, sizeof *kept);
    EXPECT_OK();
    *kept = given;
    return (kw_closure){call, kept};
}

static kw_tensors run_loop(kw_scope *s, kw_tensors inputs, void *data) {
    const inner *loop = data;
    int64_t n = inputs.at[loop->maps_x ? 0 : 1]->sizes[0];
    kw_tensor **results = kw_alloc(s, n, sizeof *results);
    for (int64_t i = 0; i < n && kw_ok(s); i++) {
        kw_tensor *x = loop->maps_x ? kw_select(s, inputs.at[0], 0, i) : inputs.at[0];
        kw_tensor *y = loop->maps_y ? kw_select(s, inputs.at[1], 0, i) : inputs.at[1];
        results[i] = kw_output(s, kw_apply(s, loop->f, KW_TENSORS(x, y)), 0);
    }
    return kw_outputs(s, KW_TENSORS(kw_stack(s, (kw_tensors){results, n})));
}

kw_closure looped(kw_closure f, bool maps_x, bool maps_y) {
    return around(run_loop, (inner){f, maps_x, maps_y});
}

static kw_tensors run_differences(kw_scope *s, kw_tensors inputs, void *data) {
    const double h = 1e-5;
    const inner *of = data;
    kw_tensor *x = inputs.at[0];
    kw_tensor *steps = kw_mul_scalar(s, kw_to(s, kw_eye(s, x->numel), KW_FLOAT64), kw_float(h));
    kw_tensor **columns = kw_alloc(s, x->numel, sizeof *columns);
    for (int64_t i = 0; i < x->numel && kw_ok(s); i++) {
        kw_tensor *step = kw_view_as(s, kw_select(s, steps, 0, i), x);
        kw_tensor *above = kw_output(s, kw_apply(s, of->f, KW_TENSORS(kw_add(s, x, step), inputs.at[1])), 0);
        kw_tensor *below = kw_output(s, kw_apply(s, of->f, KW_TENSORS(kw_sub(s, x, step), inputs.at[1])), 0);
        columns[i] = kw_div_scalar(s, kw_sub(s, above, below), kw_float(2 * h));
    }
    kw_tensor *jacobian = kw_stack_ex(s, (kw_tensors){columns, x->numel}, -1);
    return kw_outputs(s, KW_TENSORS(kw_unflatten(s, jacobian, -1, kw_sizes(x))));
}

kw_closure differenced(kw_closure f) {
    return around(run_differences, (inner){f});
}

kw_tensor *numbers(kw_ints sizes) {
    static uint64_t seed;
    return kw_uniform_ex(s, kw_to(s, kw_zeros(s, sizes), KW_FLOAT64), 0.5, 1.5, kw_generator_new(s, ++seed));
}

FUNCTION(pointwise) {
    kw_tensor *wave = kw_sin(s, kw_mul(s, x, kw_select(s, y, 0, 1)));
    return kw_div(s, wave, kw_exp(s, kw_select(s, x, 0, 0)));
}

FUNCTION(reductions) {
    kw_tensor *running = kw_cumprod(s, kw_mul(s, x, y), -1);
    kw_tensor *spread = kw_logsumexp(s, running, KW_INTS(0));
    return kw_mul(s, spread, kw_amax(s, x));
}

FUNCTION(products) {
    kw_tensor *square = kw_mm(s, kw_t(s, x), y);
    return kw_addmm(s, kw_select(s, y, 0, 0), x, square);
}

FUNCTION(batched_products) {
    kw_tensor *rows = kw_unsqueeze(s, x, 1);
    kw_tensor *columns = kw_unsqueeze(s, kw_mul(s, x, y), 2);
    return kw_baddbmm(s, kw_sum(s, y), rows, columns);
}

FUNCTION(indexing) {
    kw_tensor *order = kw_argsort(s, y);
    kw_tensor *picked = kw_gather(s, kw_square(s, x), 1, order);
    kw_tensor *added = kw_scatter_add(s, y, 1, order, kw_mul(s, picked, x));
    return kw_index(s, added, KW_TENSORS(NULL, kw_select(s, order, 0, 0)));
}

FUNCTION(movement) {
    kw_tensor *both = kw_cat(s, KW_TENSORS(kw_flip(s, x, KW_INTS(1)), y));
    kw_tensor *windows = kw_unfold(s, kw_constant_pad_nd_ex(s, both, KW_INTS(1, 0), kw_int(2)), 1, 2, 2);
    return kw_square(s, kw_permute(s, windows, KW_INTS(2, 0, 1)));
}

FUNCTION(network) {
    kw_tensor *normal = kw_layer_norm_ex(s, x, KW_INTS(3), kw_select(s, y, 0, 0), NULL, 0.1, false);
    return kw_softmax(s, kw_gelu(s, normal), 0);
}

FUNCTION(windows) {
    kw_tensor *image = kw_constant_pad_nd(s, kw_view(s, x, KW_INTS(1, 1, 2, 3)), KW_INTS(1, 1, 1, 1));
    kw_tensor *filters = kw_view(s, kw_mul(s, x, y), KW_INTS(3, 1, 2, 1));
    kw_tensor *pooled = kw_avg_pool2d(s, kw_conv2d(s, image, filters), KW_INTS(2, 2));
    return kw_tanh(s, pooled);
}

FUNCTION(complex_inside) {
    kw_tensor *z = kw_complex(s, x, y);
    return kw_imag(s, kw_mul(s, kw_exp(s, z), kw_conj(s, z)));
}

FUNCTION(in_place) {
    kw_tensor *z = kw_mul(s, x, y);
    kw_mul_(s, z, z);
    kw_add_(s, z, x);
    return kw_sin_(s, z);
}

FUNCTION(write_through_views) {
    kw_tensor *z = kw_mul(s, x, y);
    kw_tensor *earlier = kw_t(s, z);
    kw_mul_(s, kw_select(s, z, 0, 1), kw_cos(s, kw_select(s, x, 0, 0)));
    kw_zero_(s, kw_select(s, earlier, 0, 2));
    return kw_square(s, earlier);
}

FUNCTION(write_to_a_constant) {
    kw_tensor *z = kw_ones_like(s, kw_mul(s, x, y));
    kw_tensor *flat = kw_view(s, z, KW_INTS(-1));
    kw_tensor *column = kw_select(s, z, 1, 1);
    kw_copy_(s, column, kw_exp(s, kw_select(s, x, 1, 0)));
    return kw_square(s, flat);
}

FUNCTION(view_in_place) {
    kw_tensor *z = kw_unsqueeze_(s, kw_t_(s, kw_mul(s, x, y)), 0);
    return kw_square(s, kw_add_(s, z, kw_select(s, x, 1, 0)));
}

FUNCTION(strided) {
    kw_tensor *z = kw_mul(s, x, y);
    return kw_square(s, kw_as_strided_ex(s, z, KW_INTS(2, 2), KW_INTS(1, 2), kw_int(1)));
}

const program programs[] = {
    {"pointwise", pointwise},
    {"reductions", reductions},
    {"products", products},
    {"batched products", batched_products},
    {"indexing", indexing},
    {"movement", movement},
    {"network", network},
    {"windows", windows},
    {"complex inside", complex_inside},
    {"in place", in_place},
    {"write through views", write_through_views},
    {"write to a constant", write_to_a_constant},
    {"view in place", view_in_place},
    {"as_strided", strided},
};
const int64_t n_programs = KW_COUNT(programs);

/* Seeded graphs that tempt the compiler: patterns that nearly match, shared intermediates, aliases and writes.
 * Every value is [batch, SIDE, SIDE, SIDE], so that any move can follow any other. */
#include "fixture.h"

#include <keyway/shapes.h>
#include <math.h>

TestSuite(tempting, .init = start_runtime, .fini = close_scope);

enum { SIDE = 4, N_MOVES = 14, MAX_VALUES = 8 * N_MOVES };
#define SHAPE(batch) KW_INTS(batch, SIDE, SIDE, SIDE)

typedef struct pool {
    kw_scope *s;
    kw_tensor *at[MAX_VALUES];
    int64_t n;
    bool has_fixed_batch;
} pool;

static kw_tensor *any(const pool *p) {
    return p->at[draw_below(p->n)];
}

/* Puts an intermediate within the reach of later moves. */
static kw_tensor *share(pool *p, kw_tensor *t) {
    return p->at[p->n++] = t;
}

static kw_tensor *weights(const pool *p, kw_ints sizes, float scale) {
    kw_tensor *t = draw_tensor(p->s, sizes);
    for (int64_t i = 0; i < t->numel; i++) ((float *)kw_data(t))[i] *= scale;
    return kw_same_device(t->device, p->at[0]->device) ? t : kw_to_device(p->s, t, p->at[0]->device, t->dtype);
}

static kw_tensor *drawn(const pool *p, kw_ints sizes) {
    return weights(p, sizes, 1);
}

static kw_tensor *maybe_vector(const pool *p) {
    return draw_below(3) ? drawn(p, KW_INTS(SIDE)) : NULL;
}

static kw_tensor *convolve(pool *p, kw_tensor *x) {
    int64_t reach = draw_below(2), dilation = 1 + draw_below(2), groups = draw_below(5) ? 1 : 2;
    kw_tensor *w = weights(p, KW_INTS(SIDE, SIDE / groups, 2 * reach + 1, 2 * reach + 1), 0.25F);
    return kw_conv2d_ex(p->s, x, w, maybe_vector(p), KW_INTS(1), KW_INTS(reach * dilation), KW_INTS(dilation), groups);
}

static kw_tensor *multiply(pool *p, kw_tensor *x) {
    kw_tensor *w = weights(p, KW_INTS(SIDE, SIDE), 0.5F);
    switch (draw_below(4)) {
    case 0: return kw_matmul(p->s, x, kw_t(p->s, w));
    case 1: return kw_linear(p->s, x, kw_select(p->s, kw_select(p->s, kw_tanh(p->s, any(p)), 0, 0), 0, 1));
    default: return kw_linear_ex(p->s, x, w, maybe_vector(p));
    }
}

static kw_tensor *add_product(pool *p, kw_tensor *x) {
    kw_tensor *rows = kw_reshape(p->s, x, KW_INTS(-1, SIDE)), *w = weights(p, KW_INTS(SIDE, SIDE), 0.5F);
    kw_tensor *bias = drawn(p, draw_below(3) ? KW_INTS(SIDE) : KW_INTS(p->has_fixed_batch ? rows->sizes[0] : 1, 1));
    kw_tensor *y = kw_addmm_ex(p->s, bias, rows, w, kw_int(draw_below(4) ? 1 : 2), kw_int(1));
    return kw_view(p->s, y, SHAPE(-1));
}

static kw_tensor *normalize(pool *p, kw_tensor *x) {
    kw_tensor *weight = maybe_vector(p), *bias = maybe_vector(p);
    if (draw_below(6) == 0) return kw_batch_norm(p->s, x, weight, bias, NULL, NULL, true, 0.1, 0.5, false);
    kw_tensor *mean = drawn(p, KW_INTS(SIDE)), *variance = weights(p, KW_INTS(SIDE), 0.5F);
    return kw_batch_norm(p->s, x, weight, bias, mean, variance, false, 0.1, 1.5, false);
}

static kw_tensor *add_residual(pool *p, kw_tensor *x) {
    kw_tensor *other = any(p);
    switch (draw_below(8)) {
    case 0: return kw_add(p->s, x, kw_narrow(p->s, other, draw_below(4), 0, 1));
    case 1: return kw_add_ex(p->s, x, other, kw_float(0.5));
    case 2: return kw_add(p->s, other, x);
    case 3: return kw_to(p->s, kw_add(p->s, x, kw_to(p->s, other, KW_FLOAT64)), KW_FLOAT32);
    case 4: return kw_may_overlap(x, other) ? x : kw_add_(p->s, other, x);
    case 5: return kw_may_overlap(x, other) ? x : kw_add_(p->s, x, other);
    default: return kw_add(p->s, x, other);
    }
}

static kw_tensor *activate(pool *p, kw_tensor *x) {
    switch (draw_below(6)) {
    case 0: return kw_relu_(p->s, x);
    case 1: return kw_hardtanh_ex(p->s, x, kw_float(-0.25), kw_float(0.5));
    case 2: return kw_sigmoid_(p->s, x);
    case 3: return kw_relu6(p->s, x);
    default: return kw_relu(p->s, x);
    }
}

static kw_tensor *spell_gelu(pool *p, kw_tensor *x) {
    kw_scope *scope = p->s;
    kw_tensor *half = kw_mul(scope, x, kw_scalar(scope, draw_below(5) ? 0.5 : 0.25));
    if (draw_below(5) == 0) kw_neg_(scope, kw_narrow(scope, x, 0, 1, 1));
    kw_tensor *cube = kw_pow_tensor_scalar(scope, draw_below(5) ? x : any(p), kw_int(3));
    kw_tensor *sum = kw_add(scope, x, kw_mul(scope, cube, kw_scalar(scope, 0.044715)));
    kw_tensor *curve = kw_tanh(scope, kw_mul(scope, sum, kw_scalar(scope, sqrt(2 / M_PI))));
    if (draw_below(4) == 0) share(p, curve);
    return kw_mul(scope, half, kw_add(scope, curve, kw_scalar(scope, 1)));
}

static kw_tensor *max_pool(pool *p, kw_tensor *x) {
    return kw_max_pool2d_ex(p->s, x, KW_INTS(3), KW_INTS(1), KW_INTS(1), KW_INTS(1), false);
}

static kw_tensor *alias(pool *p, kw_tensor *x) {
    switch (draw_below(4)) {
    case 0: return kw_transpose(p->s, x, 1, 3);
    case 1: return kw_dropout(p->s, x, 0.5, false);
    case 2: return kw_contiguous(p->s, x);
    default: return kw_view(p->s, kw_reshape(p->s, x, KW_INTS(2, -1)), SHAPE(-1));
    }
}

static kw_tensor *write_elsewhere(pool *p, kw_tensor *x) {
    kw_tensor *target = any(p);
    kw_neg_(p->s, kw_narrow(p->s, target, draw_below(4), 1, 1));
    return x;
}

static kw_tensor *make_constant(pool *p, kw_tensor *x) {
    return kw_cos(p->s, p->has_fixed_batch ? drawn(p, SHAPE(2)) : kw_ones_like(p->s, x));
}

/* A layer's result has two names by the time that one of them is written to through a view. */
static kw_tensor *write_under_another_name(pool *p, kw_tensor *x) {
    kw_tensor *y = convolve(p, x), *same = draw_below(2) ? kw_sigmoid_(p->s, y) : kw_transpose(p->s, y, 2, 3);
    kw_neg_(p->s, kw_narrow(p->s, share(p, same), 1, 0, 2));
    return y;
}

static kw_tensor *spell_norm(pool *p, kw_tensor *x) {
    kw_ints dim = KW_INTS(draw_below(2) ? -1 : 1);
    if (draw_below(2)) x = kw_sub(p->s, x, kw_mean_dim_ex(p->s, x, dim, true, KW_NO_DTYPE));
    kw_tensor *square = kw_mul(p->s, x, x);
    if (draw_below(6) == 0) write_elsewhere(p, share(p, x));
    kw_tensor *spread = kw_add(p->s, kw_mean_dim_ex(p->s, square, dim, true, KW_NO_DTYPE), kw_scalar(p->s, 0.25));
    return kw_mul(p->s, kw_mul(p->s, x, kw_rsqrt(p->s, spread)), drawn(p, KW_INTS(SIDE)));
}

static kw_tensor *spell_attention(pool *p, kw_tensor *x) {
    kw_tensor *scores = kw_matmul(p->s, kw_tanh(p->s, x), kw_transpose(p->s, any(p), 2, 3));
    if (draw_below(5) == 0) share(p, scores);
    if (draw_below(2)) scores = kw_add(p->s, kw_mul(p->s, scores, kw_scalar(p->s, 0.5)), any(p));
    kw_tensor *shares = kw_softmax(p->s, scores, draw_below(6) ? -1 : 2);
    if (draw_below(4) == 0) write_elsewhere(p, x);
    return kw_matmul(p->s, shares, any(p));
}

/* The likely run of a network, with something else slipped in now and then. */
static kw_tensor *block(pool *p, kw_tensor *x) {
    kw_tensor *(*const parts[])(pool *, kw_tensor *) = {draw_below(3) ? convolve : multiply, normalize, add_residual,
                                                        activate};
    for (int i = 0; i < KW_COUNT(parts); i++) {
        if (i > 0 && draw_below(4) == 0) continue;
        x = parts[i](p, x);
        if (draw_below(5) == 0) share(p, x);
        if (draw_below(8) == 0) write_elsewhere(p, x);
    }
    return x;
}

static kw_values play(kw_scope *scope, kw_tensors inputs, void *has_fixed_batch) {
    static kw_tensor *(*const moves[])(pool *, kw_tensor *) = {
        block,      block,          block,        add_product,     activate,      spell_gelu,
        max_pool,   alias,          add_residual, write_elsewhere, make_constant, write_under_another_name,
        spell_norm, spell_attention};
    pool p = {scope, {inputs.at[0]}, 1, *(bool *)has_fixed_batch};
    for (int i = 0; i < N_MOVES; i++) {
        kw_tensor *x = draw_below(4) ? p.at[p.n - 1] : any(&p);
        share(&p, moves[draw_below(KW_COUNT(moves))](&p, x));
    }
    kw_tensor *outputs[] = {p.at[p.n - 1], NULL, NULL, NULL};
    for (int i = 1; i < KW_COUNT(outputs); i++) outputs[i] = any(&p);
    return outputs_of(scope, (kw_tensors){outputs, KW_COUNT(outputs)});
}

Test(tempting, optimized_runs_agree_with_plain_ones) {
    enum { N_SEEDS = 400 };
    scratch_path(""); /* The folder must outlive the turns. */
    kw_scope *outer = s, turn = kw_scope_within(outer);
    s = &turn;
    for (int seed = 0; seed < N_SEEDS; seed++) {
        seed_draws(seed);
        kw_tensor *x = draw_tensor(s, SHAPE(2));
        if (seed % 4 == 0) x = kw_contiguous_ex(s, x, KW_CHANNELS_LAST);
        const kw_model *model =
            kw_model_load(s, save_model((kw_procedure){play, &(bool){true}}, KW_TENSORS(x)), KW_NO_DEVICE);
        kw_set_inference_mode(s, seed % 2);
        const char *why = optimized_runs_differ(model, x);
        cr_expect_null(why, "seed %d: %s", seed, why);
        EXPECT_OK();
        kw_scope_reset(s);
    }
    kw_scope_close(&turn);
    s = outer;
}

/* One program meets each batch twice, in both memory formats. */
static void expect_agreement_as_shapes_change(kw_device device, int n_seeds) {
    static const int64_t batches[] = {2, 5, 3, 2, 5, 3};
    kw_scope *outer = s, turn = kw_scope_within(outer);
    s = &turn;
    for (int seed = 0; seed < n_seeds; seed++, kw_scope_reset(s)) {
        seed_draws(1000 + seed);
        kw_tensor *sample = kw_to_device(s, draw_tensor(s, SHAPE(2)), device, KW_FLOAT32);
        kw_program *program =
            kw_compile(s, kw_jit_trace(s, (kw_procedure){play, &(bool){false}}, KW_TENSORS(sample), NULL), 0);
        for (int i = 0; i < KW_COUNT(batches); i++) {
            kw_tensor *x = kw_to_device(s, draw_tensor(s, SHAPE(batches[i])), device, KW_FLOAT32);
            const char *why = program_run_differs(program, i % 3 == 2 ? kw_contiguous_ex(s, x, KW_CHANNELS_LAST) : x);
            cr_assert_null(why, "seed %d, run %d: %s", seed, i, why);
        }
    }
    kw_scope_close(&turn);
    s = outer;
}

Test(tempting, a_program_follows_changing_shapes) {
    expect_agreement_as_shapes_change(kw_host_device(), 400);
}

Test(tempting, a_program_follows_changing_shapes_on_opencl) {
    kw_device device = kw_parse_device(s, "opencl");
    if (kw_device_count(device.key) == 0) cr_skip_test("there is no opencl device");
    expect_agreement_as_shapes_change(device, 8);
}

static kw_values add_across(kw_scope *scope, kw_tensors inputs, void *unused) {
    (void)unused;
    pool p = {scope, {inputs.at[0]}, 1};
    kw_tensor *across = kw_transpose(scope, convolve(&p, inputs.at[0]), 1, 3);
    return outputs_of(scope, KW_TENSORS(kw_add(scope, across, convolve(&p, inputs.at[0]))));
}

Test(tempting, a_sum_of_two_products_settles_on_one_side_of_a_transpose, .timeout = 20) {
    kw_tensor *x = draw_tensor(s, SHAPE(2));
    kw_program *program = kw_compile(s, kw_jit_trace(s, (kw_procedure){add_across}, KW_TENSORS(x), NULL), 0);
    EXPECT_NO_DIFFERENCE(program_run_differs(program, x));
}

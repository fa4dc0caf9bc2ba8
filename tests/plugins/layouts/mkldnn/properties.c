/* Each operator gives on mkldnn tensors, and through the overrides, what it gives on dense ones in float64. */
#include <keyway/autograd.h>
#include <keyway/random.h>
#include <stdlib.h>
#include <support.h>

TestSuite(properties, .init = start_runtime, .fini = close_scope);

enum { N_SEEDS = 12 };

/* How a run holds its operands. The same seed gives the same sizes and numbers in every form. */
static struct {
    kw_dtype dtype;
    bool opaque, differentiated;
    unsigned state;
    kw_tensor *leaves[8];
    int n_leaves;
} run;

static int64_t pick(int low, int high) {
    return low + rand_r(&run.state) % (high - low + 1);
}

/* The numbers are exact in bfloat16. */
static kw_tensor *dense(kw_ints sizes) {
    kw_tensor *t = kw_to(s, kw_to(s, kw_randn(s, sizes), KW_BFLOAT16), run.dtype);
    if (run.differentiated) run.leaves[run.n_leaves++] = kw_set_requires_grad(s, t, true);
    return t;
}

static kw_tensor *operand(kw_ints sizes) {
    return run.opaque ? kw_to_mkldnn(s, dense(sizes)) : dense(sizes);
}

static kw_tensor *images(int64_t rank, int64_t channels) {
    int64_t sizes[5] = {pick(1, 2), channels};
    for (int d = 0; d < rank; d++) sizes[2 + d] = pick(5, 8);
    return operand((kw_ints){sizes, 2 + rank});
}

static kw_tensor *any_convolution(bool transposed) {
    int64_t rank = pick(1, 3), groups = pick(1, 3), inputs = pick(1, 5), outputs = pick(1, 18);
    int64_t sizes[5] = {groups * (transposed ? inputs : outputs), transposed ? outputs : inputs};
    int64_t stride[3], padding[3], dilation[3], extra[3];
    for (int d = 0; d < rank; d++) {
        sizes[2 + d] = pick(1, 3);
        stride[d] = pick(1, 2);
        padding[d] = pick(0, 2);
        dilation[d] = pick(1, 2);
        extra[d] = transposed ? pick(0, (int)stride[d] - 1) : 0;
    }
    kw_tensor *x = images(rank, groups * inputs);
    kw_tensor *weight = (pick(0, 1) ? operand : dense)((kw_ints){sizes, 2 + rank});
    kw_tensor *bias = pick(0, 1) ? operand(KW_INTS(groups * outputs)) : NULL;
    return kw_convolution(s, x, weight, bias, (kw_ints){stride, rank}, (kw_ints){padding, rank},
                          (kw_ints){dilation, rank}, transposed, (kw_ints){extra, rank}, groups);
}

static kw_tensor *convolution(void) {
    return any_convolution(false);
}

static kw_tensor *transposed_convolution(void) {
    return any_convolution(true);
}

static kw_tensor *linear(void) {
    int64_t rank = pick(1, 4), inputs = pick(1, 40), outputs = pick(1, 70);
    int64_t sizes[] = {2, 3, pick(1, 5), inputs};
    kw_tensor *x = operand((kw_ints){sizes + 4 - rank, rank});
    kw_tensor *weight = (pick(0, 1) ? operand : dense)(KW_INTS(outputs, inputs));
    return kw_linear_ex(s, x, weight, pick(0, 1) ? operand(KW_INTS(outputs)) : NULL);
}

static kw_tensor *max_pool(void) {
    kw_tensor *x = images(2, pick(1, 20));
    int64_t stride = pick(1, 3), padding = pick(0, 1);
    return kw_max_pool2d_ex(s, x, KW_INTS(3, 2), KW_INTS(stride), KW_INTS(padding), KW_INTS(1), pick(0, 1));
}

static kw_tensor *average_pool(void) {
    int64_t rank = pick(2, 3), kernel = pick(2, 3), stride = pick(1, 3), padding = pick(0, 1);
    bool ceil_mode = pick(0, 3) == 0, counts_padding = pick(0, 1);
    kw_tensor *x = images(rank, pick(1, 20));
    return (rank == 2 ? kw_avg_pool2d_ex : kw_avg_pool3d_ex)(s, x, KW_INTS(kernel), KW_INTS(stride), KW_INTS(padding),
                                                             ceil_mode, counts_padding, kw_none());
}

static kw_tensor *adaptive_pool(void) {
    int64_t side = pick(1, 3);
    return kw_flatten_ex(s, kw_adaptive_avg_pool2d(s, images(2, 3), KW_INTS(side, side)), 1, -1);
}

static kw_tensor *batch_norm(void) {
    int64_t channels = pick(1, 20);
    kw_tensor *x = images(pick(1, 3), channels);
    kw_tensor *weight = pick(0, 2) ? operand(KW_INTS(channels)) : NULL;
    kw_tensor *bias = pick(0, 2) ? operand(KW_INTS(channels)) : NULL;
    kw_tensor *mean = kw_detach(s, operand(KW_INTS(channels)));
    kw_tensor *variance = kw_abs(s, kw_detach(s, operand(KW_INTS(channels))));
    return kw_batch_norm(s, x, weight, bias, mean, variance, pick(0, 2) == 0, 0.1, 0.5, false);
}

static kw_tensor *residual(void) {
    kw_tensor *x = images(pick(0, 3), 4);
    kw_tensor *sum = kw_add_ex(s, kw_relu(s, x), operand(kw_sizes(x)), kw_int(-2));
    return kw_relu_(s, kw_add_(s, sum, x));
}

/* These are large enough for the overrides. */
static kw_tensor *large_linear(void) {
    kw_tensor *x = operand(KW_INTS(pick(33, 40), 128));
    kw_tensor *weight = operand(KW_INTS(257, 128));
    return kw_linear_ex(s, x, weight, pick(0, 1) ? operand(KW_INTS(257)) : NULL);
}

static kw_tensor *large_batched_product(void) {
    kw_tensor *a = kw_transpose(s, operand(KW_INTS(2, 128, 65)), 1, 2);
    kw_tensor *b = kw_expand(s, operand(KW_INTS(pick(1, 2), 128, 130)), KW_INTS(2, -1, -1));
    return kw_bmm(s, a, b);
}

static kw_tensor *large_convolution(void) {
    int64_t groups = pick(0, 1) ? 33 : 1;
    kw_tensor *x = operand(KW_INTS(1, 33, 32, 33));
    kw_tensor *weight = operand(KW_INTS(33, 33 / groups, 3, 1));
    return kw_conv2d_ex(s, x, weight, NULL, KW_INTS(1), KW_INTS(1), KW_INTS(1), groups);
}

typedef kw_tensor *program(void);

/* The result, then any gradients, as one vector of float64. */
static kw_tensor *outcome(program *p, unsigned seed, kw_dtype dtype, bool opaque, bool differentiated) {
    run = (__typeof__(run)){dtype, opaque, differentiated, seed};
    kw_generator_seed(s, NULL, seed);
    kw_tensor *y = p();
    EXPECT_OK();
    cr_expect_eq(y->layout, opaque ? KW_MKLDNN : KW_STRIDED);
    if (opaque) y = kw_to_dense(s, y);
    kw_tensor *all = kw_flatten(s, kw_detach(s, y));
    if (differentiated) kw_backward(s, kw_sum(s, kw_sin(s, y)));
    for (int i = 0; i < run.n_leaves; i++) {
        kw_tensor *grad = kw_tensor_grad(s, run.leaves[i]);
        if (grad) all = kw_cat(s, KW_TENSORS(all, kw_flatten(s, grad)));
    }
    EXPECT_OK();
    return kw_to(s, all, KW_FLOAT64);
}

static void compare(program *p, int n_seeds, kw_dtype dtype, bool opaque, bool differentiated, double tolerance) {
    for (int seed = 0; seed < n_seeds; seed++) {
        kw_tensor *want = outcome(p, seed, KW_FLOAT64, false, differentiated);
        const char *difference = tensors_differ(outcome(p, seed, dtype, opaque, differentiated), want, tolerance);
        cr_expect_null(difference, "seed %d in %s: %s", seed, kw_dtype_name(dtype), difference);
    }
}

#define LAYOUT_TEST(p)                                                                                                 \
    Test(properties, p) {                                                                                              \
        compare(p, N_SEEDS, KW_FLOAT32, true, true, 2e-4);                                                             \
        compare(p, N_SEEDS, KW_BFLOAT16, true, false, 3e-2);                                                           \
    }

LAYOUT_TEST(convolution)
LAYOUT_TEST(transposed_convolution)
LAYOUT_TEST(linear)
LAYOUT_TEST(max_pool)
LAYOUT_TEST(average_pool)
LAYOUT_TEST(adaptive_pool)
LAYOUT_TEST(batch_norm)
LAYOUT_TEST(residual)

#define OVERRIDE_TEST(p)                                                                                               \
    Test(properties, p) {                                                                                              \
        for (int opaque = 0; opaque < 2; opaque++) {                                                                   \
            compare(p, 4, KW_FLOAT32, opaque, false, 1e-4);                                                            \
            compare(p, 4, KW_BFLOAT16, opaque, false, 1e-2);                                                           \
        }                                                                                                              \
    }

OVERRIDE_TEST(large_linear)
OVERRIDE_TEST(large_batched_product)
OVERRIDE_TEST(large_convolution)

/* First and second derivatives against central differences, in random directions from a fixed seed. */
#include "graphs.h"

#include <ctype.h>
#include <keyway/inspect.h>
#include <keyway/random.h>
#include <keyway/shapes.h>
#include <math.h>
#include <string.h>

TestSuite(formulas, .init = start_runtime, .fini = close_scope);

typedef struct sample {
    const char *call;
    bool is_complex;
} sample;

static const sample samples[] = {
#define REAL(call) {call, false},
#define COMPLEX(call) {call, true},
#define ANY(call) REAL(call) COMPLEX(call)
#include "samples.def"
};

/* The arguments of a sample, of which `points` are the tensors to differentiate against. */
typedef struct problem {
    const kw_op *op;
    kw_value args[KW_MAX_ARGS];
    kw_tensor *points[KW_MAX_ARGS];
    int64_t n_args, n_points;
    kw_dtype dtype;
    char form; /* The first argument X stands for I + X X^H if this is S, and for its log_softmax if L. */
} problem;

static void seed(uint64_t number) {
    kw_generator_seed(s, kw_default_generator(s, kw_host_device()), number);
}

static kw_tensor *uniform(kw_dtype dtype, kw_ints sizes, double low, double high) {
    kw_tensor *real = kw_uniform__ex(s, kw_tensor_new(s, kw_host_device(), KW_FLOAT64, sizes, NULL), low, high, NULL);
    return dtype == KW_FLOAT64 ? real : kw_complex(s, real, uniform(KW_FLOAT64, sizes, -0.9, 0.9));
}

static kw_ints read_ints(const char *text) {
    int64_t *ints = kw_alloc(s, strlen(text), sizeof *ints), n = 0;
    for (char *end; isdigit(*text) || *text == '-'; text = end + (*end != '\0')) ints[n++] = strtol(text, &end, 10);
    return (kw_ints){ints, n};
}

static kw_tensor *read_tensor(problem *p, const char *word) {
    kw_ints sizes = read_ints(word + 1);
    kw_tensor *plain = uniform(KW_FLOAT64, sizes, 0.1, 0.9);
    kw_tensor *counting = kw_view(s, kw_arange(s, kw_int(plain->numel)), sizes);
    if (p->n_points == 0) p->form = word[0];
    switch (word[0]) {
    case 'N': return NULL;
    case 'D': return uniform(KW_FLOAT64, sizes, 1.1, 2.9);
    case 'C': return plain;
    case 'I': return kw_remainder_scalar(s, counting, kw_int(3));
    case 'B': return kw_to(s, kw_remainder_scalar(s, counting, kw_int(3)), KW_BOOL);
    case 'U': return p->points[p->n_points++] = plain;
    case 'P': return p->points[p->n_points++] = uniform(p->dtype, sizes, 1.1, 2.9);
    default: return p->points[p->n_points++] = uniform(word[0] == 'R' ? KW_FLOAT64 : p->dtype, sizes, -0.9, 0.9);
    }
}

static kw_value read_tensors(problem *p, char *text) {
    kw_tensor **items = kw_alloc(s, strlen(text), sizeof *items);
    int64_t n = 0;
    for (char *word; (word = strsep(&text, ",}")) && *word;) items[n++] = read_tensor(p, word);
    return kw_tensors_value((kw_tensors){items, n});
}

static kw_value read_argument(problem *p, char *word) {
    if (strcmp(word, "True") == 0 || strcmp(word, "False") == 0) return kw_bool(word[0] == 'T');
    if (isupper(word[0])) return kw_tensor_value(read_tensor(p, word));
    if (word[0] == '[') return kw_ints_value(read_ints(word + 1));
    if (word[0] == '{') return read_tensors(p, word + 1);
    if (word[0] == '\'') return kw_string_value(word + 1);
    return strpbrk(word, ".i") ? kw_float(strtod(word, NULL)) : kw_int(strtol(word, NULL, 10));
}

static void read_problem(problem *p, sample row) {
    char *text = (char *)kw_format(s, "aten::%s", row.call);
    *p = (problem){kw_find_op(s, strsep(&text, " ")), .dtype = row.is_complex ? KW_COMPLEX128 : KW_FLOAT64};
    while (text) p->args[p->n_args++] = read_argument(p, strsep(&text, " "));
    for (int64_t i = 0; i < p->n_points; i++) kw_set_requires_grad(s, p->points[i], true);
}

/* A real number that depends on every element, and not linearly, so that the gradients have gradients. */
static kw_tensor *add_to_loss(kw_tensor *loss, kw_tensor *t) {
    kw_tensor *weights = uniform(t->dtype, kw_sizes(t), 0.5, 1.5);
    return kw_add(s, loss, kw_sum(s, kw_sin(s, kw_real(s, kw_mul(s, t, weights)))));
}

static kw_tensors gradients_at(const problem *p, kw_tensor *loss) {
    kw_tensors points = {p->points, p->n_points};
    return kw_gradients(s, KW_TENSORS(loss), points, OPTIONS(.create_graph = true, .allow_unused = true));
}

/* Of the results for order 1, and of the gradients of that for order 2. It is the same function every time. */
static kw_tensor *loss_of(const problem *p, int order) {
    kw_tensor *loss = scale(kw_real(s, kw_sum(s, p->points[0])), 0);
    if (order == 2) {
        kw_tensors grads = gradients_at(p, loss_of(p, 1));
        for (int64_t i = 0; i < grads.n; i++) loss = grads.at[i] ? add_to_loss(loss, grads.at[i]) : loss;
        return loss;
    }
    seed(1);
    problem call = *p;
    kw_tensor *x = p->points[0];
    if (p->form == 'L') call.args[0] = kw_tensor_value(kw_log_softmax(s, x, -1));
    if (p->form == 'S')
        call.args[0] = kw_tensor_value(kw_add(s, kw_eye(s, x->sizes[0]), kw_mm(s, x, kw_conj(s, kw_t(s, x)))));
    kw_values results = kw_invoke(s, p->op, (kw_values){call.args, p->n_args}, NULL);
    for (int64_t i = 0; i < results.n; i++) {
        for (int64_t j = 0; j < kw_tensor_count(results.at[i]); j++) {
            kw_tensor *t = kw_tensor_at(results.at[i], j);
            if (i == 0 || kw_requires_grad(s, t)) loss = add_to_loss(loss, t);
        }
    }
    return loss;
}

static void move(kw_tensor *point, kw_tensor *direction, double distance) {
    kw_add__ex(s, kw_detach(s, point), direction, kw_float(distance));
}

static double central_difference(const problem *p, int order, kw_tensor *point, kw_tensor *direction) {
    const double step = 1e-6;
    move(point, direction, step);
    double ahead = kw_item(s, loss_of(p, order)).f;
    move(point, direction, -2 * step);
    double behind = kw_item(s, loss_of(p, order)).f;
    move(point, direction, step);
    return (ahead - behind) / (2 * step);
}

static void check_sample(sample row, int order) {
    problem p;
    seed(7);
    read_problem(&p, row);
    for (int64_t i = 0; i < p.n_points; i++) {
        kw_tensors grads = gradients_at(&p, loss_of(&p, order));
        if (order == 2 && p.form == 'L') {
            EXPECT_ERROR(KW_UNSUPPORTED, "no second derivative");
            return;
        }
        cr_assert(kw_ok(s), "%s: %s", row.call, kw_error_message(s));
        kw_tensor *direction = uniform(p.points[i]->dtype, kw_sizes(p.points[i]), 0.5, 1.5);
        kw_tensor *grad = grads.at[i] ?: kw_zeros_like(s, direction);
        double got = kw_item(s, kw_real(s, kw_sum(s, kw_mul(s, grad, kw_conj(s, direction))))).f;
        double want = central_difference(&p, order, p.points[i], direction);
        cr_expect(fabs(got - want) <= 1e-6 * (1 + fabs(want)), "%s%s, tensor %d: %.9g, but differences give %.9g",
                  row.call, row.is_complex ? " (complex)" : "", (int)i, got, want);
    }
}

static void check_samples(int order) {
    for (int64_t i = 0; i < KW_COUNT(samples); i++) {
        check_sample(samples[i], order);
        kw_scope_reset(s);
    }
}

Test(formulas, first_derivatives_match_differences) {
    check_samples(1);
}

Test(formulas, second_derivatives_match_differences) {
    check_samples(2);
}

static bool has_sample(const char *name) {
    size_t length = strcspn(name, ".");
    for (int64_t i = 0; i < KW_COUNT(samples); i++) {
        if (strncmp(samples[i].call, name, length) == 0 && strchr(". ", samples[i].call[length])) return true;
    }
    return false;
}

Test(formulas, every_formula_has_a_sample) {
    const kw_op *const *ops;
    int64_t n_ops = kw_ops(s, &ops), n_formulas = 0;
    for (int64_t i = 0; i < n_ops; i++) {
        const char *name = kw_op_name(ops[i]);
        const char *label = kw_table_entry(s, ops[i], kw_find_key(s, "AutogradCPU"), 0)->label;
        bool is_own = !kw_op_schema(ops[i])->writes && !kw_op_property(ops[i], "functional") &&
                      !kw_op_property(ops[i], "derivative");
        if (!label || strcmp(label, "formula") != 0 || !is_own) continue;
        n_formulas++;
        bool is_tested_apart = strstr(name, "::normal.") || strstr(name, "::_ctc_loss_backward") ||
                               strstr(name, "::_standard_gamma") || strstr(name, "fake_quantize");
        cr_expect(is_tested_apart || has_sample(name + strlen("aten::")), "%s has no sample", name);
    }
    cr_expect_gt(n_formulas, 0);
}

Test(formulas, a_normal_draw_does_not_depend_on_its_mean_as_in_pytorch) {
    kw_tensor *mean = VECTOR(1, 2);
    kw_set_requires_grad(s, mean, true);
    kw_value drawn =
        kw_invoke(s, kw_find_op(s, "aten::normal.Tensor_float"), KW_VALUES(kw_tensor_value(mean)), NULL).at[0];
    EXPECT_NUMBERS(kw_gradients(s, KW_TENSORS(kw_sum(s, drawn.tensor)), KW_TENSORS(mean), NULL).at[0], 0, 0);
}

Test(formulas, a_singular_matrix_has_its_cofactors_for_the_gradient_of_its_determinant) {
    kw_tensor *a = TENSOR(KW_FLOAT32, KW_INTS(2, 2, 2), 1, 2, 2, 4, 0, 0, 0, 0);
    kw_set_requires_grad(s, a, true);
    kw_tensor *sum = kw_sum(s, kw__linalg_det(s, a).at[0]);
    EXPECT_NEAR(kw_gradients(s, KW_TENSORS(sum), KW_TENSORS(a), NULL).at[0], 1e-6, 4, -2, -2, 1, 0, 0, 0, 0);
}

Test(formulas, kinks_and_zeros_follow_pytorch) {
    kw_tensor *x = LEAF(0, 1, 1.5, 2, 3), *zeros = LEAF(0, 0), *factors = LEAF(2, 0, 3), *tied = LEAF(4, 1, 4);
    EXPECT_NUMBERS(gradient_of(kw_clamp_ex(s, x, kw_int(1), kw_int(2)), x), 0, 0, 1, 0, 0);
    EXPECT_NUMBERS(gradient_of(kw_clamp_tensor_ex(s, x, VECTOR(1), VECTOR(2)), x), 0, 0.5, 1, 0.5, 0);
    EXPECT_NUMBERS(gradient_of(kw_fmax(s, x, VECTOR(1)), x), 0, 0.5, 1, 1, 1);
    EXPECT_NUMBERS(gradient_of(kw_max(s, tied), tied), 0.5, 0, 0.5);
    EXPECT_NUMBERS(gradient_of(kw_linalg_vector_norm(s, zeros), zeros), 0, 0);
    EXPECT_NUMBERS(gradient_of(kw_std(s, zeros), zeros), 0, 0);
    EXPECT_NUMBERS(gradient_of(kw_pow(s, zeros, VECTOR(0, 2)), zeros), 0, 0);
    EXPECT_NUMBERS(gradient_of(kw_prod(s, factors), factors), 0, 6, 0);
    EXPECT_NUMBERS(gradient_of(kw_cumprod(s, factors, 0), factors), 1, 8, 0);
}

Test(formulas, bags_scale_gradients_by_frequency) {
    kw_tensor *weight = kw_set_requires_grad(s, kw_ones(s, KW_INTS(2, 1)), true);
    kw_tensor *indices = TENSOR(KW_INT64, KW_INTS(3), 0, 0, 1), *offsets = TENSOR(KW_INT64, KW_INTS(1), 0);
    kw_tuple bags = kw__embedding_bag_ex(s, weight, indices, offsets, true, 0, false, NULL, false, -1);
    EXPECT_NUMBERS(gradient_of(bags.at[0], weight), 1, 1);
}

Test(formulas, backward_neither_draws_nor_updates_again) {
    kw_tensor *x = kw_set_requires_grad(s, kw_ones(s, KW_INTS(64)), true);
    kw_tensor *dropped = kw_dropout(s, x, 0.5, true);
    EXPECT_TENSOR(gradient_of(dropped, x), dropped, 0);

    kw_tensor *batch = LEAF(2, 6), *mean = VECTOR(0), *variance = VECTOR(1);
    kw_tensor *column = kw_view(s, batch, KW_INTS(2, 1));
    kw_tensor *first = kw__native_batch_norm_legit(s, column, NULL, NULL, mean, variance, true, 0.5, 1).at[0];
    kw__native_batch_norm_legit(s, column, NULL, NULL, mean, variance, true, 0.5, 1);
    kw_backward(s, kw_sum(s, first));
    EXPECT_NUMBERS(mean, 3);
}

Test(formulas, backward_looks_at_no_data) {
    kw_set_default_device(s, kw_parse_device(s, "meta"));
    kw_tensor *x = kw_set_requires_grad(s, kw_empty(s, KW_INTS(4, 6)), true);
    kw_backward(s, kw_prod(s, kw_cumprod(s, kw_glu(s, kw_softmax(s, x, 1)), 0)));
    EXPECT_OK();
    cr_expect(kw_same_ints(kw_sizes(kw_tensor_grad(s, x)), KW_INTS(4, 6)));
}

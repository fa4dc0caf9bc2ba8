/* The Lazy backend, over the example device that only runs graphs. */
#include "support.h"

#include <keyway/autograd.h>
#include <keyway/kit.h>
#include <keyway/random.h>
#include <keyway/training.h>

typedef struct lazy_counts {
    size_t struct_size;
    int64_t n_compiled, n_runs;
} lazy_counts;

typedef struct npu_counts {
    size_t struct_size;
    long n_assembled, n_loaded, n_runs;
} npu_counts;

static const lazy_counts *counts;
static const npu_counts *npu;
static kw_device lazy;

static void start(void) {
    open_scope();
    kw_start(s, &(kw_start_options){.plugin_dirs = KW_NAMES(BUILD_DIR "/tests/plugins/compiler"),
                                    .settings = KW_NAMES("lazy.device=npu", "npu.cache=off")});
    counts = kw_service(s, "lazy", sizeof *counts, "lazy");
    npu = kw_service(s, "npu", sizeof *npu, "npu");
    lazy = kw_parse_device(s, "lazy");
    EXPECT_OK();
}

TestSuite(lazy, .init = start, .fini = close_scope);

static kw_tensor *on(kw_device device, kw_tensor *t) {
    return kw_to_device(s, t, device, t->dtype);
}

Test(lazy, nothing_runs_until_a_value_is_needed) {
    kw_tensor *x = on(lazy, VECTOR(1, -2, 3)), *y = kw_relu(s, kw_add(s, x, x));
    kw_tensor *other = on(lazy, VECTOR(7));
    EXPECT_NUMBERS(kw_to_host(s, other), 7);
    cr_expect_eq(counts->n_runs, 0);
    EXPECT_NUMBERS(kw_to_host(s, y), 2, 0, 6);
    cr_expect(counts->n_runs == 1 && npu->n_runs == 1);
    kw_neg(s, y);
    kw_synchronize(s, lazy);
    cr_expect_eq(counts->n_runs, 2);
}

Test(lazy, writes_reach_views_in_their_order) {
    kw_tensor *source = on(lazy, TENSOR(KW_FLOAT32, KW_INTS(2, 3), 0, 1, 2, 3, 4, 5));
    kw_tensor *made = kw_neg(s, kw_t(s, source)), *before = kw_clone(s, made);
    kw_mul__scalar(s, kw_select(s, made, 0, 1), kw_int(10));
    kw_copy_(s, source, kw_ones(s, KW_INTS(2, 3)));
    EXPECT_NUMBERS(kw_to_host(s, made), 0, -3, -10, -40, -2, -5);
    EXPECT_NUMBERS(kw_to_host(s, before), 0, -3, -1, -4, -2, -5);
}

Test(lazy, a_late_error_spoils_only_what_was_pending) {
    kw_tensor *x = on(lazy, VECTOR(1, 2)), *bad = kw_gather(s, x, 0, on(lazy, TENSOR(KW_INT64, KW_INTS(1), 9)));
    EXPECT_OK();
    kw_synchronize(s, lazy);
    EXPECT_ERROR(KW_INVALID, "put off", "out of range");
    kw_to_host(s, bad);
    EXPECT_ERROR(KW_INVALID, "an earlier call failed");
    EXPECT_NUMBERS(kw_to_host(s, kw_neg(s, x)), -1, -2);
    kw_add(s, x, on(lazy, VECTOR(1, 2, 3)));
    EXPECT_ERROR(KW_INVALID, "3");
}

static kw_tensor *train(kw_device device, bool reads_loss) {
    kw_generator_seed(s, NULL, 1);
    kw_tensor *x = on(device, kw_randn(s, KW_INTS(8, 4))), *y = on(device, kw_randn(s, KW_INTS(8, 2)));
    const kw_ints sizes[] = {KW_INTS(6, 4), KW_INTS(6), KW_INTS(2, 6)};
    kw_tensor *weights[3];
    for (int i = 0; i < 3; i++) weights[i] = kw_set_requires_grad(s, on(device, kw_randn(s, sizes[i])), true);
    kw_adamw_options options = kw_adamw_defaults(0.01);
    kw_optimizer *optimizer = kw_adamw_new(s, (kw_tensors){weights, 3}, &options);
    for (int step = 0; step < 100; step++) {
        kw_scope turn = kw_scope_within(s);
        kw_tensor *hidden = kw_relu(&turn, kw_linear_ex(&turn, x, weights[0], weights[1]));
        kw_tensor *loss = kw_mse_loss(&turn, kw_linear(&turn, hidden, weights[2]), y);
        kw_backward(&turn, loss);
        kw_optimizer_step(&turn, optimizer);
        for (int i = 0; i < 3; i++) kw_set_tensor_grad(&turn, weights[i], NULL);
        if (reads_loss) kw_item(&turn, loss);
        kw_scope_close(&turn);
    }
    return kw_to_host(s, kw_detach(s, weights[0]));
}

static void expect_few_programs(bool reads_loss) {
    kw_tensor *got = train(lazy, reads_loss);
    EXPECT_TENSOR(got, train(kw_host_device(), false), 1e-4);
    cr_expect_leq(counts->n_compiled, 3);
    cr_expect_eq(counts->n_runs, 100);
    cr_expect(npu->n_runs >= 100 && npu->n_assembled < 20, "%ld runs of %ld programs", npu->n_runs, npu->n_assembled);
}

Test(lazy, a_hundred_steps_compile_at_most_three_times) {
    expect_few_programs(true);
}

Test(lazy, a_loop_that_reads_nothing_is_cut_at_each_step) {
    expect_few_programs(false);
}

Test(lazy, random_numbers_change_without_a_new_program) {
    double last = 0;
    for (int i = 0; i < 10; i++) {
        kw_scope turn = kw_scope_within(s);
        kw_set_default_device(&turn, lazy);
        double drawn = kw_item(&turn, kw_sum(&turn, kw_rand(&turn, KW_INTS(5)))).f;
        cr_expect_neq(drawn, last);
        last = drawn;
        kw_scope_close(&turn);
    }
    cr_expect_leq(counts->n_compiled, 2);
}

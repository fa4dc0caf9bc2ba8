/* The CPU's packed layers over their shapes, and their packed weights over time. */
#include "fixture.h"

#include <dlpack/dlpack.h>
#include <math.h>
#include <pthread.h>

TestSuite(layers, .fini = close_scope);

typedef struct shape {
    const char *what;
    kw_ints x, weight;
    int64_t stride, padding, dilation;
} shape;

static kw_values layer_and_relu(kw_scope *scope, kw_tensors inputs, void *data) {
    const shape *row = data;
    kw_tensor *x = inputs.at[0], *w = draw_tensor(scope, row->weight);
    kw_tensor *bias = draw_tensor(scope, KW_INTS(row->weight.at[0]));
    if (w->dim == 2) return outputs_of(scope, KW_TENSORS(kw_relu(scope, kw_linear_ex(scope, x, w, bias))));
    kw_ints stride = KW_INTS(row->stride), padding = KW_INTS(row->padding), dilation = KW_INTS(row->dilation);
    __typeof__(kw_conv2d_ex) *convolve = w->dim == 3 ? kw_conv1d_ex : w->dim == 4 ? kw_conv2d_ex : kw_conv3d_ex;
    kw_tensor *y = kw_relu(scope, convolve(scope, x, w, bias, stride, padding, dilation, 1));
    if (w->dim != 4) return outputs_of(scope, KW_TENSORS(y));
    return outputs_of(
        scope, KW_TENSORS(y, kw_max_pool2d_ex(scope, y, KW_INTS(3, 2), KW_INTS(2), KW_INTS(1), KW_INTS(1, 2), true)));
}

static kw_values int8_layer_and_residual(kw_scope *scope, kw_tensors inputs, void *unused) {
    (void)unused;
    kw_tensor *x = inputs.at[0];
    int64_t n = x->sizes[1];
    kw_tensor *w = kw_tensor_new(scope, x->device, KW_INT8, KW_INTS(n, n), NULL);
    for (int64_t i = 0; i < w->numel; i++) ((int8_t *)kw_data(w))[i] = (int8_t)(draw_below(255) - 127);
    kw_tensor *scales = draw_tensor(scope, KW_INTS(n)), *bias = draw_tensor(scope, KW_INTS(n));
    for (int64_t i = 0; i < n; i++) ((float *)kw_data(scales))[i] /= 127;
    return outputs_of(scope, KW_TENSORS(kw_add(scope, kw_int8_weight_only_linear(scope, x, w, scales, bias), x)));
}

static void try_int8_weights(void) {
    kw_tensor *x = draw_tensor(s, KW_INTS(13, 531));
    const char *path = save_model((kw_procedure){int8_layer_and_residual}, KW_TENSORS(x));
    const char *why = optimized_runs_differ(kw_model_load(s, path, KW_NO_DEVICE), x);
    cr_expect_null(why, "int8 weights: %s", why);
}

static void try_shapes(const char *isa) {
    start_with_config(isa);
    const shape shapes[] = {
        {"two rows", KW_INTS(2, 40), KW_INTS(3, 40)},
        {"rows that leave a short tile, and features that end in each vector", KW_INTS(13, 9), KW_INTS(83, 9)},
        {"a depth of several runs", KW_INTS(2, 4, 1100), KW_INTS(97, 1100)},
        {"several blocks of rows", KW_INTS(801, 33), KW_INTS(114, 33)},
        {"no rows", KW_INTS(0, 5), KW_INTS(3, 5)},
        {"one dimension, strided", KW_INTS(2, 5, 31), KW_INTS(17, 5, 3), 2, 1, 1},
        {"an image's first layer", KW_INTS(1, 3, 21, 18), KW_INTS(64, 3, 7, 7), 2, 3, 1},
        {"patches", KW_INTS(2, 3, 16, 16), KW_INTS(20, 3, 4, 4), 4, 0, 1},
        {"one place, strided", KW_INTS(2, 70, 7, 9), KW_INTS(130, 70, 1, 1), 2, 0, 1},
        {"dilated, with long runs", KW_INTS(1, 520, 6, 5), KW_INTS(8, 520, 2, 3), 1, 2, 2},
        {"three by three", KW_INTS(2, 64, 17, 14), KW_INTS(80, 64, 3, 3), 1, 1, 1},
        {"three by three, unpadded", KW_INTS(1, 70, 23, 20), KW_INTS(67, 70, 3, 3), 1, 0, 1},
        {"no batch", KW_INTS(3, 6, 6), KW_INTS(4, 3, 3, 3), 1, 1, 1},
        {"three dimensions", KW_INTS(2, 3, 4, 5, 6), KW_INTS(5, 3, 2, 3, 1), 1, 1, 1},
    };
    for (const shape *row = shapes; row < shapes + KW_COUNT(shapes); row++) {
        kw_tensor *x = draw_tensor(s, row->x);
        const char *path = save_model((kw_procedure){layer_and_relu, (void *)row}, KW_TENSORS(x));
        const kw_model *model = kw_model_load(s, path, KW_NO_DEVICE);
        const char *why = optimized_runs_differ(model, x);
        if (!why && x->numel > 0) {
            ((float *)kw_data(x))[0] = NAN;
            ((float *)kw_data(x))[x->numel - 1] = INFINITY;
            why = optimized_runs_differ(model, x);
        }
        cr_expect_null(why, "%s: %s", row->what, why);
    }
    try_int8_weights();
}

Test(layers, agree_with_plain_runs) {
    try_shapes("[runtime]\nthreads = 3\n");
}

Test(layers, agree_with_plain_runs_on_avx2) {
    try_shapes("[cpu]\nisa = avx2\n");
}

static kw_values double_twice(kw_scope *scope, kw_tensors inputs, void *unused) {
    (void)unused;
    kw_tensor *w = kw_tensor_from(scope, (float[]){2, 0, 0, 2}, KW_FLOAT32, KW_INTS(2, 2));
    return outputs_of(scope, KW_TENSORS(kw_linear(scope, kw_linear(scope, inputs.at[0], w), w)));
}

static kw_tensor *ones(void) {
    return TENSOR(KW_FLOAT32, KW_INTS(2, 2), 1, 1, 1, 1);
}

static const kw_model *doubler(void) {
    start_runtime();
    return kw_model_load(s, save_model((kw_procedure){double_twice}, KW_TENSORS(ones())), KW_NO_DEVICE);
}

static void expect_runs_to_give(const kw_model *model, double first, double second) {
    for (int run = 0; run < 3; run++) EXPECT_NUMBERS(run_on(model, ones()).at[0].tensor, first, second, first, second);
}

Test(layers, follow_changes_to_their_weights) {
    const kw_model *model = doubler();
    kw_tensor *w = model->constants.at[0].tensor;
    expect_runs_to_give(model, 4, 4);
    kw_add_(s, kw_select(s, w, 0, 0), VECTOR(1, 0));
    expect_runs_to_give(model, 9, 4);

    ((float *)kw_data(w))[0] = 1;
    kw_storage_changed(w->storage);
    expect_runs_to_give(model, 1, 4);

    kw_tensor_rebind(s, w, TENSOR(KW_FLOAT32, KW_INTS(2, 2), 1, 1, 0, 1));
    expect_runs_to_give(model, 3, 1);
    kw_t_(s, w);
    expect_runs_to_give(model, 1, 3);

    /* Writes through NumPy or another library go uncounted. */
    DLManagedTensor *lent = kw_to_dlpack(s, w);
    expect_runs_to_give(model, 1, 3);
    ((float *)kw_data(w))[1] = 0;
    expect_runs_to_give(model, 1, 1);
    lent->deleter(lent);
}

Test(layers, run_plainly_without_meta) {
    start_runtime();
    const char *path = save_model((kw_procedure){double_twice}, KW_TENSORS(ones()));
    const char *config = "[keys]\ndisable = Meta\n", *input = scratch_path("ones.npy");
    kw_write_tensors(s, input, KW_DICT({NULL, ones()}));
    shell_result run = shell(BUILD_DIR "/tools/keyway run %s --input %s --repeat 3 --config %s", path, input,
                             scratch_file("no_meta.conf", config, strlen(config)));
    EXPECT_TEXT(run.output, "4 4 4 4", "3 runs");
}

static void give_sevens(kw_call *c) {
    if (kw_allocate_results(c)) kw_fill_(kw_call_scope(c), kw_result(c, 0), kw_int(7));
}

Test(layers, give_way_to_a_kernel_that_is_registered_later) {
    const kw_model *model = doubler();
    expect_runs_to_give(model, 4, 4);
    kw_registration *mine = kw_register_kernel(s, "aten::mm", kw_find_key(s, "CPU"), give_sevens);
    expect_runs_to_give(model, 7, 7);
    kw_unregister(mine);
    expect_runs_to_give(model, 4, 4);
}

static void *count_wrong_runs(void *model) {
    kw_scope scope = kw_scope_open();
    intptr_t n_wrong = 0;
    for (int i = 0; i < 200; i++) {
        kw_tensor *x = kw_full(&scope, KW_INTS(2, 2), kw_float(i));
        kw_tensor *y = kw_dict_get(&scope, kw_model_run(&scope, model, KW_DICT({NULL, x})), "output_0");
        n_wrong += kw_as_float(kw_item(&scope, kw_sum(&scope, y))) != 16 * i;
        kw_scope_reset(&scope);
    }
    n_wrong += !kw_ok(&scope);
    kw_scope_close(&scope);
    return (void *)n_wrong; /* NOLINT(performance-no-int-to-ptr) */
}

Test(layers, serve_several_threads_from_the_first_run_on) {
    const kw_model *model = doubler();
    pthread_t team[4];
    for (int i = 0; i < KW_COUNT(team); i++) pthread_create(&team[i], NULL, count_wrong_runs, (void *)model);
    for (int i = 0; i < KW_COUNT(team); i++) {
        void *n_wrong;
        pthread_join(team[i], &n_wrong);
        cr_expect_null(n_wrong);
    }
}

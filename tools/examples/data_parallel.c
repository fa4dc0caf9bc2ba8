/* Trains the digits model from scratch on several processes, which reach the weights that one would.
 *     mpirun -n 4 data_parallel digits/model.pt2 digits/train.safetensors weights.safetensors */
#include <keyway/autograd.h>
#include <keyway/formats.h>
#include <keyway/keyway.h>
#include <keyway/random.h>
#include <stdio.h>

enum { STEPS = 100, BATCH = 120 };
static const double learning_rate = 0.5;

/* Every rank takes rank 0's random numbers. */
static void initialize(kw_scope *s, kw_tensor *parameter) {
    kw_tensor *drawn = kw_mul_scalar(s, kw_randn_like(s, parameter), kw_float(0.1));
    kw_tensor *shared = kw_c10d_functional_broadcast(s, drawn, 0, kw_none());
    kw_copy_(s, parameter, kw_c10d_functional_wait_tensor(s, shared));
    kw_set_requires_grad(s, parameter, true);
}

/* All the averages are under way before the first is needed. Returns the loss over the whole batch. */
static double train_step(kw_scope *s, const kw_model *model, kw_tensors parameters, kw_tensor *images,
                         kw_tensor *labels) {
    kw_dict outputs = kw_model_run(s, model, KW_DICT({"images", images}));
    kw_tensor *loss = kw_cross_entropy_loss(s, kw_dict_get(s, outputs, "output_0"), labels);
    kw_tensors grads = kw_gradients(s, KW_TENSORS(loss), parameters, NULL);
    kw_set_grad_enabled(s, false);
    kw_tensor **means = kw_alloc(s, grads.n, sizeof *means);
    for (int64_t i = 0; means && i < grads.n; i++) {
        means[i] = kw_group_wait_later(s, kw_c10d_functional_all_reduce(s, grads.at[i], "avg", kw_none()));
    }
    for (int64_t i = 0; means && i < grads.n; i++) kw_sub__ex(s, parameters.at[i], means[i], kw_float(learning_rate));
    kw_tensor *mean_loss = kw_group_wait_later(s, kw_c10d_functional_all_reduce(s, loss, "avg", kw_none()));
    return kw_as_float(kw_item(s, mean_loss));
}

static void train(kw_scope *s, const kw_model *model, kw_dict data, const char *output) {
    int64_t rank = kw_group_rank(s, kw_none()), size = kw_group_size(s, kw_none());
    kw_tensor *images = kw_dict_get(s, data, "images"), *labels = kw_dict_get(s, data, "labels");
    int64_t n = model->parameters.n, n_batches = kw_size(s, labels, 0) / BATCH;
    kw_tensor **parameters = kw_alloc(s, n, sizeof *parameters);
    if (!KW_CHECK(s, BATCH % size == 0 && n_batches > 0, "batches of %d do not divide among %" PRId64 " ranks", BATCH,
                  size))
        return;
    for (int64_t i = 0; i < n; i++) {
        parameters[i] = model->parameters.at[i].tensor;
        initialize(s, parameters[i]);
    }
    kw_scope step = kw_scope_within(s);
    for (int i = 0; i < STEPS && kw_ok(&step); i++) {
        int64_t share = BATCH / size, first = i % n_batches * BATCH + rank * share;
        kw_tensor *own_images = kw_narrow(&step, images, 0, first, share);
        kw_tensor *own_labels = kw_narrow(&step, labels, 0, first, share);
        double loss = train_step(&step, model, (kw_tensors){parameters, n}, own_images, own_labels);
        if (rank == 0 && (i + 1) % 20 == 0 && kw_ok(&step)) printf("step %d: loss %.4f\n", i + 1, loss);
        kw_scope_reset(&step);
    }
    kw_scope_close(&step);
    if (rank == 0) kw_write_tensors(s, output, model->parameters);
}

int main(int argc, char **argv) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    kw_start(s, NULL);
    kw_generator_seed(s, NULL, 0);
    if (KW_CHECK(s, argc == 4, "usage: data_parallel MODEL.pt2 DATA.safetensors WEIGHTS.safetensors")) {
        kw_model *model = kw_model_load(s, argv[1], KW_NO_DEVICE);
        kw_dict data = kw_read_tensors(s, argv[2]);
        if (model && kw_ok(s)) train(s, model, data, argv[3]);
    }
    bool failed = !kw_ok(s);
    if (failed) fprintf(stderr, "%s\n", kw_error_message(s));
    kw_scope_close(s);
    return failed; /* A rank that exits with an error ends the job. */
}

/* Prints the length of the loss's gradient for each image on its own: vmap of grad of a model.
 * cc per_sample_gradients.c $(pkg-config --cflags --libs keyway) */
#include <keyway/formats.h>
#include <keyway/func.h>
#include <keyway/keyway.h>
#include <stdio.h>

enum { N_SHOWN = 8, N_WEIGHTS = 4, IMAGE = N_WEIGHTS, LABEL, N_INPUTS };

/* The model's graph takes its parameters, and then a batch of images. Here that is a batch of one. */
static kw_tensors loss_of_one_image(kw_scope *s, kw_tensors inputs, void *data) {
    const kw_model *model = data;
    kw_value arguments[N_WEIGHTS + 1];
    for (int i = 0; i < N_WEIGHTS; i++) arguments[i] = kw_tensor_value(inputs.at[i]);
    arguments[IMAGE] = kw_tensor_value(kw_unsqueeze(s, inputs.at[IMAGE], 0));
    kw_values results = kw_graph_run(s, model->graph, (kw_values){arguments, KW_COUNT(arguments)});
    kw_tensor *scores = kw_ok(s) ? results.at[0].tensor : kw_placeholder();
    kw_tensor *loss = kw_cross_entropy_loss(s, scores, kw_unsqueeze(s, inputs.at[LABEL], 0));
    return kw_outputs(s, KW_TENSORS(loss));
}

/* A gradient for each weight, with one slice for each image. */
static kw_tensors per_sample_gradients(kw_scope *s, kw_model *model, kw_tensor *images, kw_tensor *labels) {
    if (!KW_CHECK(s, model->parameters.n == N_WEIGHTS, "expected the digits model")) return (kw_tensors){NULL, 0};
    kw_tensor *inputs[N_INPUTS] = {[IMAGE] = images, [LABEL] = labels};
    int64_t weights[N_WEIGHTS], in_dims[N_INPUTS] = {[IMAGE] = 0, [LABEL] = 0};
    for (int i = 0; i < N_WEIGHTS; i++) {
        inputs[i] = model->parameters.at[i].tensor;
        weights[i] = i;
        in_dims[i] = KW_UNMAPPED;
    }
    kw_closure loss = {loss_of_one_image, model};
    kw_func_options by_weights = {sizeof by_weights, .argnums = {weights, N_WEIGHTS}};
    kw_vmap_options over_images = {sizeof over_images, .in_dims = {in_dims, N_INPUTS}};
    kw_closure gradients = kw_func_vmap(s, kw_func_grad(s, loss, &by_weights), &over_images);
    return kw_apply(s, gradients, (kw_tensors){inputs, N_INPUTS});
}

static void print_lengths(kw_scope *s, kw_tensors gradients) {
    kw_tensor *rows[N_WEIGHTS];
    for (int i = 0; i < N_WEIGHTS; i++) rows[i] = kw_flatten_ex(s, kw_output(s, gradients, i), 1, -1);
    kw_tensor *all = kw_cat_ex(s, (kw_tensors){rows, N_WEIGHTS}, 1);
    for (int i = 0; i < N_SHOWN; i++) {
        kw_value length = kw_item(s, kw_linalg_vector_norm(s, kw_select(s, all, 0, i)));
        if (kw_ok(s)) printf("image %d: %.4g\n", i, kw_as_float(length));
    }
}

int main(int argc, char **argv) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    if (KW_CHECK(s, argc == 3, "usage: per_sample_gradients digits/model.pt2 digits/test.safetensors")) {
        kw_start(s, NULL);
        kw_model *model = kw_model_load(s, argv[1], KW_NO_DEVICE);
        kw_dict data = kw_read_tensors(s, argv[2]);
        kw_tensor *images = kw_narrow(s, kw_dict_get(s, data, "images"), 0, 0, N_SHOWN);
        kw_tensor *labels = kw_narrow(s, kw_dict_get(s, data, "labels"), 0, 0, N_SHOWN);
        print_lengths(s, per_sample_gradients(s, model, images, labels));
    }
    bool failed = !kw_ok(s);
    if (failed) fprintf(stderr, "%s\n", kw_error_message(s));
    kw_scope_close(s);
    return failed;
}

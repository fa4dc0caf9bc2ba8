/* Trains the digits model from scratch, and saves its weights.
 *     train_digits tools/examples/digits sgd|adamw weights.safetensors */
#include <keyway/autograd.h>
#include <keyway/keyway.h>
#include <keyway/random.h>
#include <keyway/training.h>
#include <stdio.h>

enum { EPOCHS = 30, BATCH = 50 };

typedef struct samples {
    kw_tensor *images, *labels;
} samples;

static samples read_samples(kw_scope *s, const char *folder, const char *name) {
    kw_dict file = kw_read_tensors(s, kw_format(s, "%s/%s.safetensors", folder, name));
    return (samples){kw_dict_get(s, file, "images"), kw_dict_get(s, file, "labels")};
}

static kw_tensor *scores_of(kw_scope *s, kw_session *session, kw_tensor *images) {
    return kw_dict_get(s, kw_session_run(s, session, KW_DICT({"images", images})), "output_0");
}

static void print_accuracy(kw_scope *s, const char *when, kw_session *session, samples test) {
    kw_tensor *read = kw_argmax_ex(s, scores_of(s, session, test.images), kw_int(1), false);
    kw_value right = kw_item(s, kw_sum(s, kw_eq(s, read, test.labels)));
    if (kw_ok(s)) printf("%s: %" PRId64 " of %" PRId64 " right\n", when, right.i, test.labels->numel);
}

static kw_optimizer *optimizer_named(kw_scope *s, const char *name, kw_tensors parameters) {
    if (strcmp(name, "sgd") == 0) {
        return kw_sgd_new(s, parameters, &(kw_sgd_options){sizeof(kw_sgd_options), .lr = 0.1, .momentum = 0.9});
    }
    (void)KW_CHECK(s, strcmp(name, "adamw") == 0, "the optimizer must be sgd or adamw, not \"%s\"", name);
    kw_adamw_options options = kw_adamw_defaults(0.01);
    return kw_adamw_new(s, parameters, &options);
}

static void train_epoch(kw_scope *parent, kw_session *session, kw_optimizer *optimizer, samples all) {
    kw_tensors batches = kw_split(parent, kw_randperm(parent, all.labels->numel), BATCH);
    kw_scope step = kw_scope_within(parent), *s = &step;
    for (int64_t i = 0; i < batches.n && kw_ok(s); i++) {
        kw_tensor *images = kw_index_select(s, all.images, 0, batches.at[i]);
        kw_tensor *labels = kw_index_select(s, all.labels, 0, batches.at[i]);
        kw_backward(s, kw_cross_entropy_loss(s, scores_of(s, session, images), labels));
        kw_optimizer_step(s, optimizer);
        kw_scope_reset(s);
    }
    kw_scope_close(s);
}

static void train(kw_scope *s, const char *folder, const char *method, const char *output) {
    samples training = read_samples(s, folder, "train"), test = read_samples(s, folder, "test");
    kw_session *session = kw_session_new(s, kw_model_load(s, kw_format(s, "%s/model.pt2", folder), KW_NO_DEVICE));
    if (!session) return;

    kw_generator_seed(s, NULL, 0);
    for (int64_t i = 0; i < session->parameters.n; i++) {
        kw_uniform__ex(s, session->parameters.at[i].tensor, -0.125, 0.125, NULL);
    }
    kw_optimizer *optimizer = optimizer_named(s, method, kw_trainable(s, session->parameters));
    print_accuracy(s, "before", session, test);
    for (int epoch = 0; epoch < EPOCHS; epoch++) train_epoch(s, session, optimizer, training);
    print_accuracy(s, "after", session, test);
    kw_write_tensors(s, output, kw_state_dict(s, session));
}

int main(int argc, char **argv) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    if (KW_CHECK(s, argc == 4, "usage: train_digits FOLDER sgd|adamw WEIGHTS.safetensors")) {
        kw_start(s, NULL);
        train(s, argv[1], argv[2], argv[3]);
    }
    bool failed = !kw_ok(s);
    if (failed) fprintf(stderr, "%s\n", kw_error_message(s));
    kw_scope_close(s);
    return failed;
}

#include "support.h"

#include <keyway/autograd.h>
#include <keyway/training.h>

TestSuite(training, .init = start_runtime, .fini = close_scope);

#define DIGITS SOURCE_DIR "/tools/examples/digits"

static kw_tensor *leaf(kw_tensor *t) {
    return kw_set_requires_grad(s, t, true);
}

static void descend_squares(kw_optimizer *optimizer, kw_tensor *w, int n_steps) {
    for (int i = 0; i < n_steps; i++) {
        kw_backward(s, kw_sum(s, kw_square(s, w)));
        kw_optimizer_step(s, optimizer);
    }
}

/* With g = 2 w: v is 2.5 and then 3.125, so w is 0.75 and then 0.4375. */
Test(training, sgd_follows_its_formula) {
    kw_tensor *w = leaf(VECTOR(1, -2)), *unused = leaf(VECTOR(5));
    kw_sgd_options options = {sizeof options, .lr = 0.1, .momentum = 0.5, .weight_decay = 0.5};
    kw_optimizer *optimizer = kw_sgd_new(s, KW_TENSORS(w, unused), &options);
    descend_squares(optimizer, w, 2);
    EXPECT_NEAR(w, 1e-6, 0.4375, -0.875);
    EXPECT_NUMBERS(unused, 5);
    cr_expect_null(kw_tensor_grad(s, w));
    kw_optimizer_set_lr(s, optimizer, 0);
    descend_squares(optimizer, w, 1);
    EXPECT_NEAR(w, 1e-6, 0.4375, -0.875);
}

Test(training, adamw_gives_pytorchs_values) {
    kw_tensor *w = leaf(TENSOR(KW_FLOAT64, KW_INTS(2), 1, -2));
    kw_adamw_options options = {sizeof options, .lr = 0.1, .beta1 = 0.8, .beta2 = 0.9, .eps = 0.1, .weight_decay = 0.5};
    descend_squares(kw_adamw_new(s, KW_TENSORS(w), &options), w, 3);
    EXPECT_NEAR(w, 1e-9, 0.589558193852, -1.438422172746);
}

/* The contiguous parameter is updated a piece at a time, with a short piece at its end, and the other one whole. */
Test(training, adamw_gives_a_large_parameter_the_same_values_in_any_memory_order) {
    kw_tensor *start = kw_randn(s, KW_INTS(601, 1001));
    kw_tensor *by_rows = leaf(kw_clone(s, start));
    kw_tensor *transposed = kw_contiguous(s, kw_t(s, start));
    kw_tensor *by_columns = leaf(kw_clone(s, kw_t(s, transposed)));
    cr_assert(kw_is_contiguous(by_rows) && !kw_is_contiguous(by_columns));
    kw_adamw_options options = kw_adamw_defaults(0.1);
    descend_squares(kw_adamw_new(s, KW_TENSORS(by_rows), &options), by_rows, 3);
    descend_squares(kw_adamw_new(s, KW_TENSORS(by_columns), &options), by_columns, 3);
    EXPECT_TENSOR(by_rows, by_columns, 1e-6);
}

Test(training, bad_optimizers_are_refused) {
    kw_tensor *w = leaf(VECTOR(1));
    kw_adamw_options options = kw_adamw_defaults(-1);
    kw_adamw_new(s, KW_TENSORS(w), &options);
    EXPECT_ERROR(KW_INVALID, "lr", "-1");
    options.lr = 1;
    kw_adamw_new(s, KW_TENSORS(w, kw_neg(s, w)), &options);
    EXPECT_ERROR(KW_INVALID, "parameter 1", "leaf");
    options.beta2 = 1;
    kw_adamw_new(s, KW_TENSORS(w), &options);
    EXPECT_ERROR(KW_INVALID, "beta2");
    kw_adamw_new(s, KW_TENSORS(w), &(kw_adamw_options){.lr = 1});
    EXPECT_ERROR(KW_INVALID, "kw_adamw_defaults");
}

Test(training, tied_parameters_count_once_and_integers_never) {
    kw_tensor *tied = VECTOR(1), *steps = TENSOR(KW_INT64, KW_INTS(1), 3);
    kw_tensors trained = kw_trainable(s, KW_DICT({"embedding", tied}, {"steps", steps}, {"head", tied}));
    cr_assert_eq(trained.n, 1);
    cr_expect(trained.at[0] == tied && kw_requires_grad(s, tied));
    kw_set_inference_mode(s, true);
    kw_trainable(s, KW_DICT({"late", VECTOR(1)}));
    EXPECT_ERROR(KW_INVALID, "\"late\"", "inference mode");
}

Test(training, a_checkpoint_loads_whole_or_not_at_all) {
    kw_tensor *tied = leaf(VECTOR(1, 2)), *ids = kw_expand(s, VECTOR(3), KW_INTS(2)), *pair = VECTOR(7, 7);
    kw_dict state = KW_DICT({"embedding", tied}, {"head", tied}, {"ids", ids});
    kw_load_state_dict(s, state, KW_DICT({"head", pair}));
    EXPECT_ERROR(KW_INVALID, "\"ids\" is missing");
    kw_load_state_dict(s, state, KW_DICT({"head", pair}, {"ids", VECTOR(1)}));
    EXPECT_ERROR(KW_INVALID, "\"ids\"", "float32[1]", "float32[2]");
    kw_load_state_dict(s, state, KW_DICT({"head", pair}, {"ids", pair}, {"tail", pair}));
    EXPECT_ERROR(KW_INVALID, "\"tail\"");
    EXPECT_NUMBERS(tied, 1, 2);
    kw_load_state_dict(s, state, KW_DICT({"head", kw_to(s, VECTOR(5, 6), KW_BFLOAT16)}, {"ids", pair}));
    EXPECT_NUMBERS(tied, 5, 6);
    EXPECT_NUMBERS(ids, 7, 7);
}

typedef struct trainer {
    kw_session *session;
    kw_optimizer *optimizer;
} trainer;

static trainer new_trainer(bool is_adamw) {
    kw_session *session = kw_session_new(s, kw_model_load(s, DIGITS "/model.pt2", KW_NO_DEVICE));
    kw_tensors trained = kw_trainable(s, session->parameters);
    kw_adamw_options adamw = kw_adamw_defaults(0.01);
    kw_sgd_options sgd = {sizeof sgd, .lr = 0.01, .momentum = 0.9};
    return (trainer){session, is_adamw ? kw_adamw_new(s, trained, &adamw) : kw_sgd_new(s, trained, &sgd)};
}

/* On noisy images, so that the random state counts too. Gives the last scores. */
static kw_tensor *train_twice(trainer t) {
    kw_tensor *images = kw_dict_get(s, kw_read_tensors(s, DIGITS "/samples.safetensors"), "images"), *scores = NULL;
    for (int i = 0; i < 2; i++) {
        kw_tensor *noisy = kw_add(s, images, kw_randint_like(s, images, 2));
        scores = kw_dict_get(s, kw_session_run(s, t.session, KW_DICT({"images", noisy})), "output_0");
        kw_backward(s, kw_mean(s, kw_square(s, scores)));
        kw_optimizer_step(s, t.optimizer);
    }
    return scores;
}

Test(training, resumed_training_repeats_the_unbroken_run) {
    const char *path = scratch_path("checkpoint.safetensors");
    for (int is_adamw = 0; is_adamw < 2; is_adamw++) {
        trainer unbroken = new_trainer(is_adamw), resumed = new_trainer(is_adamw), other = new_trainer(!is_adamw);
        train_twice(unbroken);
        kw_optimizer_set_lr(s, unbroken.optimizer, 0.02);
        kw_save_checkpoint(s, path, unbroken.session, unbroken.optimizer);
        kw_tensor *want = train_twice(unbroken);
        kw_load_checkpoint(s, path, resumed.session, resumed.optimizer);
        EXPECT_TENSOR(train_twice(resumed), want, 0);

        kw_load_state_dict(s, kw_state_dict(s, other.session), kw_read_tensors(s, path));
        EXPECT_OK();
        kw_load_checkpoint(s, path, other.session, other.optimizer);
        EXPECT_ERROR(KW_INVALID, "checkpoint.safetensors", "optimizer");
    }
}

static int64_t read_rightly(kw_session *session) {
    kw_dict test = kw_read_tensors(s, DIGITS "/test.safetensors");
    kw_dict outputs = kw_session_run(s, session, KW_DICT({"images", kw_dict_get(s, test, "images")}));
    kw_tensor *read = kw_dict_get(s, outputs, "output_1");
    return kw_item(s, kw_sum(s, kw_eq(s, read, kw_dict_get(s, test, "labels")))).i;
}

Test(training, the_example_learns_the_digits_and_its_weights_load_again) {
    kw_names methods = KW_NAMES("sgd", "adamw");
    for (int64_t i = 0; i < methods.n; i++) {
        const char *weights = scratch_path(methods.at[i]);
        shell_result run = shell(BUILD_DIR "/tools/examples/train_digits " DIGITS " %s %s", methods.at[i], weights);
        cr_assert_eq(run.status, 0, "%s", run.output);
        int64_t before = strtol(run.output + strlen("before:"), NULL, 10);
        int64_t after = strtol(strstr(run.output, "after:") + strlen("after:"), NULL, 10);
        cr_expect(before < 60 && after >= 280, "%s", run.output);

        kw_session *session = kw_session_new(s, kw_model_load(s, DIGITS "/model.pt2", KW_NO_DEVICE));
        kw_dict state = kw_state_dict(s, session);
        for (int64_t j = 0; j < state.n; j++) kw_zero_(s, state.at[j].tensor);
        kw_load_state_dict(s, state, kw_read_tensors(s, weights));
        cr_expect_eq(read_rightly(session), after);
    }
}

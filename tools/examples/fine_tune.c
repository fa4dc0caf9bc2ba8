/* Fine-tunes a causal language model with AdamW, and prints each step's loss and seconds.
 *     fine_tune model.pt2 tokens.safetensors
 * The file's `input_ids` are int64[steps, batch, tokens]. */
#include <keyway/autograd.h>
#include <keyway/keyway.h>
#include <keyway/training.h>
#include <stdio.h>
#include <time.h>

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Each position predicts the next token. The last has none, so it gets the label that the loss ignores. */
static kw_tensor *next_token_loss(kw_scope *parent, kw_session *session, kw_tensor *ids) {
    enum { IGNORED = -100 };
    kw_scope forward = kw_scope_within(parent), *s = &forward;
    kw_tensor *labels = kw_flatten(s, kw_constant_pad_nd_ex(s, ids, KW_INTS(-1, 1), kw_int(IGNORED)));
    kw_dict outputs = kw_session_run(s, session, KW_DICT({"input_ids", ids}, {"attention_mask", kw_ones_like(s, ids)}));
    kw_tensor *logits = kw_flatten_ex(s, kw_dict_get(s, outputs, "output_0"), 0, 1);
    kw_tensor *loss = kw_cross_entropy_loss(s, logits, labels);
    kw_scope_close_keeping(s, KW_TENSORS(loss));
    return loss;
}

static void fine_tune(kw_scope *s, const char *model, const char *tokens) {
    kw_tensors batches = kw_unbind(s, kw_dict_get(s, kw_read_tensors(s, tokens), "input_ids"));
    kw_session *session = kw_session_new(s, kw_model_load(s, model, KW_NO_DEVICE));
    if (!session) return;
    kw_adamw_options options = kw_adamw_defaults(5e-5);
    kw_optimizer *optimizer = kw_adamw_new(s, kw_trainable(s, session->parameters), &options);

    kw_scope step = kw_scope_within(s);
    for (int64_t i = 0; i < batches.n && kw_ok(&step); i++) {
        double start = seconds();
        kw_tensor *loss = next_token_loss(&step, session, batches.at[i]);
        kw_backward(&step, loss);
        kw_optimizer_step(&step, optimizer);
        double value = kw_as_float(kw_item(&step, loss));
        if (kw_ok(&step)) printf("%.6f\t%.4f\n", value, seconds() - start);
        kw_scope_reset(&step);
    }
    kw_scope_close(&step);
}

int main(int argc, char **argv) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    if (KW_CHECK(s, argc == 3, "usage: fine_tune MODEL.pt2 TOKENS.safetensors")) {
        kw_start(s, NULL);
        fine_tune(s, argv[1], argv[2]);
    }
    bool failed = !kw_ok(s);
    if (failed) fprintf(stderr, "%s\n", kw_error_message(s));
    kw_scope_close(s);
    return failed;
}

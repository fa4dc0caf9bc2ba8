/* Continues a text greedily, and prints each new token's id and seconds.
 *     generate model.pt2 MOST_NEW_TOKENS ID...
 * The model comes from `keyway-export --cache`. Its buffers hold the keys and values of the tokens so far, so one
 * session carries them from step to step. */
#include <keyway/formats.h>
#include <keyway/keyway.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static int64_t whole_number(kw_scope *s, const char *text) {
    char *end = NULL;
    int64_t number = strtoll(text, &end, 10);
    KW_CHECK(s, end != text && *end == '\0' && number >= 0, "\"%s\" is not a whole number", text);
    return number;
}

static int64_t next_token(kw_scope *s, kw_session *session, kw_ints tokens, int64_t position) {
    kw_tensor *ids = kw_tensor_from(s, tokens.at, KW_INT64, KW_INTS(1, tokens.n));
    kw_tensor *start = kw_tensor_from(s, &position, KW_INT64, KW_NO_INTS);
    kw_dict outputs = kw_session_run(s, session, KW_DICT({"input_ids", ids}, {"position", start}));
    kw_tensor *best = kw_argmax(s, kw_dict_get(s, outputs, "output_0"));
    return kw_item(s, best).i;
}

static bool is_among(kw_scope *s, int64_t token, kw_tensor *tokens) {
    kw_tensor *found = kw_any(s, kw_eq_scalar(s, tokens, kw_int(token)));
    return kw_is_nonzero(s, found);
}

static void generate(kw_scope *s, const char *model, int64_t most, kw_ints prompt) {
    kw_session *session = kw_session_new(s, kw_model_load(s, model, KW_NO_DEVICE));
    if (!session) return;
    kw_tensor *end_tokens = kw_dict_get(s, session->buffers, "end_tokens");
    int64_t room = kw_size(s, kw_dict_get(s, session->buffers, "keys_0"), 2);
    if (!kw_ok(s)) kw_error_context(s, "export %s with --cache", model);
    KW_CHECK(s, most <= room - prompt.n, "%" PRId64 " tokens and %" PRId64 " more do not fit a cache of %" PRId64,
             prompt.n, most, room);

    kw_scope step = kw_scope_within(s);
    int64_t token = 0;
    for (int64_t i = 0; i < most && kw_ok(&step); i++) {
        double start = seconds();
        token = i == 0 ? next_token(&step, session, prompt, 0)
                       : next_token(&step, session, KW_INTS(token), prompt.n + i - 1);
        if (kw_ok(&step)) printf("%" PRId64 "\t%.5f\n", token, seconds() - start);
        if (is_among(&step, token, end_tokens)) break;
        kw_scope_reset(&step);
    }
    kw_scope_close(&step);
}

int main(int argc, char **argv) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    if (KW_CHECK(s, argc > 3, "usage: generate MODEL.pt2 MOST_NEW_TOKENS ID...")) {
        kw_start(s, NULL);
        kw_set_inference_mode(s, true);
        int64_t *ids = kw_alloc(s, argc - 3, sizeof *ids);
        for (int i = 3; i < argc && kw_ok(s); i++) ids[i - 3] = whole_number(s, argv[i]);
        generate(s, argv[1], whole_number(s, argv[2]), (kw_ints){ids, argc - 3});
    }
    bool failed = !kw_ok(s);
    if (failed) fprintf(stderr, "%s\n", kw_error_message(s));
    kw_scope_close(s);
    return failed;
}

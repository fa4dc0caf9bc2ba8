/* Times a decoder as llama-bench does, on arbitrary tokens and with no sampling, and then a loop that only reads
 * memory. decode MODEL.pt2 BYTES... */
#include <keyway/cpu.h>
#include <keyway/formats.h>
#include <keyway/keyway.h>
#include <keyway/private/clock.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum { PROMPT = 512, NEW_TOKENS = 32, CONTEXT = 1024, VOCABULARY = 1000 };

/* In tokens a second. */
static double feed(kw_scope *s, kw_session *session, int64_t position, int64_t n_steps, int64_t n_tokens) {
    int64_t ids[PROMPT];
    double start = milliseconds();
    kw_scope step = kw_scope_within(s);
    for (int64_t i = 0; i < n_steps; i++, position += n_tokens, kw_scope_reset(&step)) {
        for (int64_t k = 0; k < n_tokens; k++) ids[k] = (position + k) * 389 % VOCABULARY;
        kw_session_run(&step, session,
                       KW_DICT({"input_ids", kw_tensor_from(&step, ids, KW_INT64, KW_INTS(1, n_tokens))},
                               {"position", kw_tensor_from(&step, &position, KW_INT64, KW_NO_INTS)}));
    }
    kw_scope_close(&step);
    return 1e3 * (double)(n_steps * n_tokens) / (milliseconds() - start);
}

static void time_model(kw_scope *outer, const char *path) {
    kw_scope work = kw_scope_within(outer), *s = &work;
    kw_set_inference_mode(s, true);
    kw_session *session = kw_session_new(s, kw_model_load(s, path, KW_NO_DEVICE));
    int64_t room = session ? kw_size(s, kw_dict_get(s, session->buffers, "keys_0"), 2) : 0;
    int64_t context = room <= CONTEXT + NEW_TOKENS ? room - NEW_TOKENS - 1 : CONTEXT; /* A last token is never fed. */
    feed(s, session, 0, 3, 1);
    double early = feed(s, session, 0, NEW_TOKENS, 1);
    feed(s, session, 0, 1, PROMPT);
    feed(s, session, PROMPT, 1, context - PROMPT);
    double late = feed(s, session, context, NEW_TOKENS, 1), prompt = feed(s, session, 0, 1, PROMPT);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    if (kw_ok(s))
        printf("prompt\t%f\nearly\t%f\nlate\t%f\npeak_mib\t%ld\n", prompt, early, late, usage.ru_maxrss / 1024);
    kw_scope_close(s);
}

static void read_bytes(void *bytes, int64_t begin, int64_t end) {
    if (memchr((char *)bytes + begin, 0, end - begin)) abort();
}

static double passes_a_second(kw_scope *s, int64_t bytes) {
    enum { PASSES = 8 };
    kw_tensor *ones = kw_full_ex(s, KW_INTS(bytes), kw_int(1), KW_UINT8, KW_STRIDED, KW_NO_DEVICE, kw_none());
    double best = INFINITY;
    for (int turn = 0; turn < 2 && kw_ok(s); turn++) {
        double start = milliseconds();
        for (int i = 0; i < PASSES; i++) kw_parallel_for(s, bytes, 1, read_bytes, kw_data(ones));
        best = fmin(best, milliseconds() - start);
    }
    return 1e3 * PASSES / best;
}

int main(int argc, char **argv) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    kw_start(s, NULL);
    if (KW_CHECK(s, argc > 1, "usage: decode MODEL.pt2 BYTES...")) time_model(s, argv[1]);
    for (int i = 2; i < argc && kw_ok(s); i++, kw_scope_reset(s))
        printf("reads_%d\t%f\n", i - 2, passes_a_second(s, strtoll(argv[i], NULL, 10)));
    bool failed = !kw_ok(s);
    if (failed) fprintf(stderr, "%s\n", kw_error_message(s));
    kw_scope_close(s);
    return failed;
}

/* The loop that feeds a decoder its own tokens. */
#include "text.h"

#include <keyway/keyway.h>
#include <keyway/private/clock.h>
#include <keyway/random.h>

typedef struct generation {
    kw_text_model *model;
    const kw_generate_options *options;
    kw_dict memory; /* The encoder's outputs. */
    kw_object *generator;
} generation;

/* It takes tokens, then the position of the first or of each, and then whatever the encoder gives. */
static bool check_decoder(kw_scope *s, const kw_text_model *m) {
    const kw_model *decoder = m->session->model;
    const kw_input *ids = decoder->inputs, *position = ids + 1;
    int64_t n_inputs = 2 + (m->encoder ? kw_graph_outputs(m->encoder->graph).n : 0);
    return KW_CHECK(
        s,
        decoder->n_inputs == n_inputs && ids->sizes.n == 2 && ids->dtype == KW_INT64 &&
            (ids->is_dynamic || ids->sizes.at[1] == 1) && position->sizes.n <= 1 && position->dtype == KW_INT64,
        "the model is no decoder, which takes input_ids and their position; export it with `keyway-export --cache`");
}

static kw_tensor *run_step(kw_scope *s, const generation *g, int64_t n) {
    kw_text_model *m = g->model;
    const kw_model *decoder = m->session->model;
    kw_named_tensor *inputs = kw_alloc(s, decoder->n_inputs, sizeof *inputs);
    int64_t *positions = kw_alloc(s, n, sizeof *positions);
    if (!kw_ok(s)) return kw_placeholder();
    for (int64_t i = 0; i < n; i++) positions[i] = m->n_fed + i;
    inputs[0].tensor = kw_tensor_from(s, m->history.at + m->n_fed, KW_INT64, KW_INTS(1, n));
    inputs[1].tensor = kw_tensor_from(s, positions, KW_INT64, decoder->inputs[1].sizes.n ? KW_INTS(n) : KW_NO_INTS);
    for (int64_t i = 0; i < decoder->n_inputs; i++)
        inputs[i] = (kw_named_tensor){decoder->inputs[i].name, i < 2 ? inputs[i].tensor : g->memory.at[i - 2].tensor};
    m->n_fed += n;
    return kw_dict_get(s, kw_session_run(s, m->session, (kw_dict){inputs, decoder->n_inputs}), "output_0");
}

/* Feeds the rest of the history. A long prompt goes in pieces, which bounds its memory. */
static kw_tensor *next_logits(kw_scope *s, const generation *g) {
    enum { MOST_TOKENS = 512 };
    kw_text_model *m = g->model;
    int64_t most = m->session->model->inputs[0].is_dynamic ? MOST_TOKENS : 1;
    kw_scope piece = kw_scope_within(s);
    for (; m->history.n - m->n_fed > most && kw_ok(&piece); kw_scope_reset(&piece)) run_step(&piece, g, most);
    kw_scope_close(&piece);
    kw_tensor *all = run_step(s, g, m->history.n - m->n_fed);
    kw_tensor *last = kw_select(s, kw_reshape(s, all, KW_INTS(-1, kw_size(s, all, -1))), 0, -1);
    return kw_to_host(s, kw_to_ex(s, last, KW_FLOAT32, false, true, KW_CONTIGUOUS_FORMAT));
}

/* Each of the tokens that a decoder starts with is given, or is the model's choice among several, as Whisper's language
 * is. */
static void add_start(kw_scope *s, const generation *g) {
    json_t *start = array_field(s, g->model->settings, "start");
    for (size_t i = 0; i < json_array_size(start) && kw_ok(s); i++) {
        json_t *choices = json_array_get(start, i), *best = choices;
        const kw_tensor *logits = json_is_array(choices) && g->model->history.n > 0 ? next_logits(s, g) : NULL;
        for (size_t k = 0; logits && k < json_array_size(choices) && kw_ok(s); k++) {
            int64_t id = json_integer_value(json_array_get(choices, k));
            const float *all = kw_data(logits);
            if (id >= 0 && id < logits->numel && (best == choices || all[id] > all[json_integer_value(best)]))
                best = json_array_get(choices, k);
        }
        APPEND(s, g->model->history, expect_int(s, best, "start"));
    }
}

static bool is_end(const kw_text_model *m, int64_t id) {
    for (int64_t i = 0; i < m->end_tokens.n; i++) {
        if (m->end_tokens.at[i] == id) return true;
    }
    return false;
}

/* An end token does not stay in the history: a chat's template has its own. */
static void add_tokens(kw_scope *outer, const generation *g, new_text *stream, id_list *made, kw_generated *result) {
    kw_text_model *m = g->model;
    kw_scope step = kw_scope_within(outer), *s = &step;
    for (double start = milliseconds(); kw_ok(s); kw_scope_reset(s)) {
        kw_tensor *logits = next_logits(s, g);
        int64_t id = kw_ok(s) ? sample(s, m, g->options, g->generator, logits, made->n) : 0;
        if (!APPEND(s, *made, id) || (!is_end(m, id) && !APPEND(s, m->history, id))) break;
        result->finish = is_end(m, id)                       ? KW_END_TOKEN
                         : made->n == g->options->max_tokens ? KW_MAX_TOKENS
                                                             : KW_FULL_CONTEXT;
        bool is_last = result->finish != KW_FULL_CONTEXT || m->history.n >= m->context;
        if (!show_new_text(s, stream, is_last)) result->finish = KW_STOP_STRING, is_last = true;
        double seconds = (milliseconds() - start) / 1e3;
        if (made->n == 1) result->prompt_seconds += seconds, start = milliseconds();
        if (made->n > 1) result->seconds = seconds;
        if (is_last) break;
    }
    kw_scope_close(s);
}

static void respond(kw_scope *s, generation *g, const char *prompt, new_text *stream, id_list *made,
                    kw_generated *result) {
    enum { CONTEXT_TOKENS = 4 };
    kw_text_model *m = g->model;
    double start = milliseconds();
    if (!g->options->is_chat || !m->is_chatting) text_model_reset(s, m);
    int64_t n_before = m->history.n;
    kw_dict source = add_prompt(s, m, prompt, g->options);
    result->n_prompt_tokens =
        prompt && m->encoder && source.n > 0 ? source.at[0].tensor->numel : m->history.n - n_before;
    (void)KW_CHECK(s, m->history.n < m->context,
                   "the context of %" PRId64 " tokens is full: the %s would have %" PRId64, m->context,
                   g->options->is_chat ? "conversation" : "prompt", m->history.n);
    if (!kw_ok(s)) return (void)(m->history.n = n_before);
    m->is_chatting = false;
    if (m->encoder) g->memory = kw_model_run(s, m->encoder, source), add_start(s, g);
    (void)KW_CHECK(s, m->history.n > 0, "the prompt is empty, and the model has no token to start with");
    result->prompt_seconds = (milliseconds() - start) / 1e3;
    stream->n_read = stream->context = m->history.n;
    if (!g->options->is_chat && !m->encoder)
        stream->context = m->history.n > CONTEXT_TOKENS ? m->history.n - CONTEXT_TOKENS : 0;
    add_tokens(s, g, stream, made, result);
    m->is_chatting = g->options->is_chat && kw_ok(s);
}

const kw_generated *generate(kw_scope *s, kw_text_model *m, const char *prompt, const kw_generate_options *given) {
    const kw_generate_options *options = given ?: generate_defaults(s, m);
    kw_generated *result = kw_alloc(s, 1, sizeof *result);
    if (!KW_CHECK(s, m, "there is no text model") ||
        !KW_CHECK(s, options->struct_size >= sizeof *options,
                  "the options need their struct_size; start from kw_generate_defaults") ||
        !check_decoder(s, m) || !check_sampling(s, options))
        return NULL;
    new_text stream = {m, options};
    id_list made = {0};
    kw_scope work = kw_scope_within(s);
    kw_set_inference_mode(&work, true);
    respond(&work, &(generation){m, options, .generator = kw_generator_new(&work, options->seed)}, prompt, &stream,
            &made, result);
    kw_scope_close(&work);
    result->text = kw_format(s, "%.*s", (int)stream.text.n, text_in(&stream.text).at);
    result->tokens = (kw_ints){made.at, made.n};
    kw_defer(s, free, made.at);
    free(stream.text.at);
    return kw_ok(s) ? result : NULL;
}

/* Chooses a token, with transformers' rules in transformers' order. */
#include "text.h"

#include <keyway/keyway.h>
#include <math.h>
#include <sys/random.h>

static double setting(const kw_text_model *m, const char *name, double otherwise) {
    json_t *number = json_object_get(m->generation, name);
    return json_is_number(number) ? json_number_value(number) : otherwise;
}

kw_generate_options *generate_defaults(kw_scope *s, const kw_text_model *m) {
    kw_generate_options *options = KW_CHECK(s, m, "there is no text model") ? kw_alloc(s, 1, sizeof *options) : NULL;
    if (!options) return NULL;
    *options = (kw_generate_options){
        sizeof *options, .temperature = flag_of(m->generation, "do_sample", false) ? setting(m, "temperature", 1) : 0,
        (int64_t)setting(m, "top_k", 50), setting(m, "top_p", 1), setting(m, "repetition_penalty", 1)};
    (void)KW_CHECK(s, getentropy(&options->seed, sizeof options->seed) == 0, "the system gives no random seed");
    return options;
}

bool check_sampling(kw_scope *s, const kw_generate_options *o) {
    return KW_CHECK(s, o->temperature >= 0 && isfinite(o->temperature), "the temperature must be 0 or more, not %g",
                    o->temperature) &&
           KW_CHECK(s, o->top_k >= 0 && o->max_tokens >= 0, "top_k and max_tokens cannot be negative") &&
           KW_CHECK(s, o->top_p >= 0 && o->top_p <= 1, "top_p must be between 0 and 1, not %g", o->top_p) &&
           KW_CHECK(s, o->repetition_penalty >= 0 && isfinite(o->repetition_penalty),
                    "the repetition penalty cannot be %g", o->repetition_penalty);
}

static void forbid(const kw_tensor *logits, int64_t id) {
    if (id >= 0 && id < logits->numel) ((float *)kw_data(logits))[id] = -INFINITY;
}

static void forbid_listed(const kw_tensor *logits, json_t *ids) {
    for (size_t i = 0; i < json_array_size(ids); i++) forbid(logits, json_integer_value(json_array_get(ids, i)));
}

/* Each token once, however often it has come. */
static void penalize(kw_scope *s, const kw_tensor *logits, const id_list *history, float penalty) {
    float *all = kw_data(logits);
    bool *is_done = kw_alloc(s, logits->numel, sizeof *is_done);
    for (const int64_t *id = history->at; is_done && id < history->at + history->n; id++) {
        if (*id < 0 || *id >= logits->numel || is_done[*id]) continue;
        all[*id] = all[*id] < 0 ? all[*id] * penalty : all[*id] / penalty;
        is_done[*id] = true;
    }
}

static void apply_settings(const kw_text_model *m, const kw_tensor *logits, int64_t n_new) {
    const id_list *history = &m->history;
    int64_t n_before = (int64_t)setting(m, "no_repeat_ngram_size", 0) - 1;
    for (int64_t i = 0; n_before >= 0 && i + n_before < history->n; i++) {
        if (memcmp(history->at + i, history->at + history->n - n_before, n_before * sizeof *history->at) == 0)
            forbid(logits, history->at[i + n_before]);
    }
    bool is_early = (double)history->n < setting(m, "min_length", 0) || (double)n_new < setting(m, "min_new_tokens", 0);
    for (int64_t i = 0; is_early && i < m->end_tokens.n; i++) forbid(logits, m->end_tokens.at[i]);
    forbid_listed(logits, json_object_get(m->generation, "suppress_tokens"));
    if (n_new == 0) forbid_listed(logits, json_object_get(m->generation, "begin_suppress_tokens"));
}

/* A place among chances that fall, if `top_p` is to leave out the last of them. */
static int64_t draw(const double *chances, int64_t n, double top_p, double uniform) {
    double total = 0;
    int64_t n_kept = 0, at = 0;
    while (n_kept < n && total < top_p) total += chances[n_kept++];
    for (double left = uniform * total; at + 1 < n_kept && (left -= chances[at]) >= 0;) at++;
    return at;
}

int64_t sample(kw_scope *s, const kw_text_model *m, const kw_generate_options *options, kw_object *generator,
               kw_tensor *logits, int64_t n_new) {
    if (options->repetition_penalty > 0 && options->repetition_penalty != 1)
        penalize(s, logits, &m->history, (float)options->repetition_penalty);
    apply_settings(m, logits, n_new);
    int64_t best = kw_item(s, kw_argmax(s, logits)).i;
    (void)KW_CHECK(s, isfinite(((const float *)kw_data(logits))[best]), "the model's logits are not finite");
    if (options->temperature == 0 || !kw_ok(s)) return best;
    double top_p = options->top_p ?: 1;
    int64_t n = options->top_k > 0 && options->top_k < logits->numel ? options->top_k : logits->numel;
    kw_tuple top = n < logits->numel || top_p < 1 ? kw_topk(s, logits, n) : (kw_tuple){{logits}};
    kw_tensor *gaps = kw_sub(s, kw_to(s, top.at[0], KW_FLOAT64), kw_select(s, logits, 0, best));
    kw_tensor *chances = kw_softmax(s, kw_div(s, gaps, kw_scalar(s, options->temperature)), 0);
    double uniform = kw_item(s, kw_uniform__ex(s, kw_new_empty(s, chances, KW_NO_INTS), 0, 1, generator)).f;
    int64_t at = kw_ok(s) ? draw(kw_data(chances), n, top_p, uniform) : 0;
    return top.at[1] && kw_ok(s) ? ((const int64_t *)kw_data(top.at[1]))[at] : at;
}

/* A vector for each text. Texts of like length share a batch, so that little of it is padding. */
#include "shared/algebra.h"
#include "text.h"

#include <keyway/keyway.h>
#include <keyway/private/words.h>
#include <math.h>

typedef struct sample_text {
    int64_t number, first, n; /* Its place among the texts, and that of its ids. */
} sample_text;

static int by_falling_length(const void *left, const void *right) {
    const sample_text *a = left, *b = right;
    return a->n != b->n ? (a->n < b->n) - (a->n > b->n) : (a->number > b->number) - (a->number < b->number);
}

static bool check_encoder(kw_scope *s, const kw_model *model) {
    bool has_ids = false, fits = true;
    for (const kw_input *input = model->inputs; input < model->inputs + model->n_inputs; input++) {
        has_ids |= strcmp(input->name, "input_ids") == 0;
        fits &= input->sizes.n == 2 && has_word("input_ids attention_mask token_type_ids", input->name);
    }
    return KW_CHECK(
        s, has_ids && fits,
        "the model is no text encoder, which takes input_ids and perhaps attention_mask and token_type_ids");
}

static bool takes_mask(const kw_model *model) {
    for (int64_t i = 0; i < model->n_inputs; i++) {
        if (strcmp(model->inputs[i].name, "attention_mask") == 0) return true;
    }
    return false;
}

/* A long text loses its end, but not the special tokens after it. */
static sample_text add_sample(kw_scope *s, const kw_text_model *m, const char *text, int64_t number, id_list *ids) {
    const kw_input *input = m->session->model->inputs;
    const id_list *after = &m->tokenizer->after;
    sample_text made = {number, ids->n};
    int64_t longest = json_integer_value(json_object_get(m->settings, "longest"))
                          ?: input->is_dynamic ? INT64_MAX
                                               : input->sizes.at[1];
    encode_text(s, m->tokenizer, span_of(text ?: ""), KW_ADD_SPECIAL_TOKENS, ids);
    if (ids->n - made.first > longest && longest > after->n && kw_ok(s)) {
        ids->n = made.first + longest;
        for (int64_t i = 0; i < after->n; i++) ids->at[ids->n - after->n + i] = after->at[i];
    }
    made.n = ids->n - made.first;
    (void)KW_CHECK(s, made.n > 0, "it has no tokens");
    (void)KW_CHECK(s,
                   input->is_dynamic || made.n == input->sizes.at[1] ||
                       (made.n < input->sizes.at[1] && takes_mask(m->session->model)),
                   "it has %" PRId64 " tokens, but the model was exported for %" PRId64 "; export it with --dynamic",
                   made.n, input->sizes.at[1]);
    kw_error_context(s, "text %" PRId64, number + 1);
    return made;
}

/* `mask` is [batch, tokens, 1]. */
static kw_tensor *pooled(kw_scope *s, const kw_text_model *m, kw_tensor *hidden, kw_tensor *mask) {
    enum { MEAN, FIRST, LARGEST, LAST, MEAN_BY_ROOT };
    json_t *name = json_object_get(m->settings, "pooling");
    int how = name ? type_among(s, name, "pooling", "mean cls max lasttoken mean_sqrt_len_tokens") : MEAN;
    if (hidden->dim == 2) return hidden;
    if (how == FIRST) return kw_select(s, hidden, 1, 0);
    if (how == LARGEST)
        return kw_amax_ex(s, kw_masked_fill(s, hidden, kw_logical_not(s, mask), kw_float(-INFINITY)), KW_INTS(1),
                          false);
    kw_tensor *counts = sum_over(s, mask, 1);
    if (how == LAST) mask = kw_eq(s, kw_mul(s, kw_cumsum(s, mask, 1), mask), kw_unsqueeze(s, counts, 1));
    kw_tensor *sums = sum_over(s, only_where(s, mask, hidden), 1);
    return how == LAST ? sums : kw_div(s, sums, how == MEAN ? counts : kw_sqrt(s, counts));
}

/* Rows past the last text repeat it. */
static kw_tensor *run_batch(kw_scope *s, kw_text_model *m, const id_list *all, const sample_text *texts, int64_t n,
                            int64_t rows) {
    const kw_model *model = m->session->model;
    int64_t length = model->inputs->is_dynamic ? texts->n : model->inputs->sizes.at[1];
    kw_tensor *ids = kw_tensor_new(s, kw_host_device(), KW_INT64, KW_INTS(rows, length), NULL),
              *mask = kw_empty_like(s, ids);
    kw_named_tensor *inputs = kw_alloc(s, model->n_inputs, sizeof *inputs);
    for (int64_t i = 0; i < rows * length && kw_ok(s); i++) {
        const sample_text *text = &texts[i / length < n ? i / length : n - 1];
        bool is_token = i % length < text->n;
        ((int64_t *)kw_data(mask))[i] = is_token;
        ((int64_t *)kw_data(ids))[i] =
            is_token ? all->at[text->first + i % length] : json_integer_value(json_object_get(m->settings, "padding"));
    }
    for (int64_t i = 0; i < model->n_inputs && kw_ok(s); i++) {
        const char *name = model->inputs[i].name;
        kw_tensor *t = strcmp(name, "input_ids") == 0        ? ids
                       : strcmp(name, "attention_mask") == 0 ? mask
                                                             : kw_zeros_like(s, ids);
        inputs[i] = (kw_named_tensor){name, kw_to(s, t, model->inputs[i].dtype)};
    }
    kw_tensor *hidden = kw_to(
        s, kw_dict_get(s, kw_session_run(s, m->session, (kw_dict){inputs, model->n_inputs}), "output_0"), KW_FLOAT32);
    kw_tensor *vectors = pooled(s, m, hidden, kw_to_device(s, kw_unsqueeze(s, mask, 2), hidden->device, KW_BOOL));
    if (flag_of(m->settings, "normalizes", false))
        vectors = quotient_or_zero(s, vectors,
                                   kw_linalg_vector_norm_ex(s, vectors, kw_int(2), KW_INTS(1), true, KW_NO_DTYPE));
    return kw_to_host(s, vectors);
}

/* How many of the texts go in the next batch. */
static int64_t batch_of(const kw_text_model *m, const sample_text *texts, int64_t n_left, int64_t *rows) {
    enum { TOKENS = 1024 };
    bool is_free = flag_of(m->settings, "any_batch", false), pads = takes_mask(m->session->model);
    int64_t most = is_free ? TOKENS / texts->n : m->session->model->inputs->sizes.at[0], n = 1;
    while (n < most && n < n_left && (texts[n].n == texts->n || (pads && (!is_free || 4 * texts[n].n >= 3 * texts->n))))
        n++;
    *rows = is_free ? n : most;
    return n;
}

static kw_tensor *embed_all(kw_scope *s, kw_text_model *m, const id_list *ids, const sample_text *texts,
                            int64_t n_texts) {
    kw_tensor *result = NULL;
    kw_scope turn = kw_scope_within(s), *t = &turn;
    for (int64_t first = 0, n, rows; first < n_texts && kw_ok(t);
         first += n, kw_scope_reset_keeping(t, KW_TENSORS(result))) {
        n = batch_of(m, texts + first, n_texts - first, &rows);
        kw_tensor *vectors = run_batch(t, m, ids, texts + first, n, rows);
        result = result ?: kw_new_empty(t, vectors, KW_INTS(n_texts, kw_size(t, vectors, -1)));
        for (int64_t i = 0; i < n; i++)
            kw_copy_(t, kw_select(t, result, 0, texts[first + i].number), kw_select(t, vectors, 0, i));
    }
    kw_scope_close_keeping(t, KW_TENSORS(result));
    return result ?: kw_tensor_new(s, kw_host_device(), KW_FLOAT32, KW_INTS(0, 0), NULL);
}

kw_tensor *embed(kw_scope *outer, kw_text_model *m, const char *const *texts, int64_t n_texts) {
    if (!KW_CHECK(outer, m && n_texts >= 0, "embedding needs a text model and texts") ||
        !check_encoder(outer, m->session->model) || !require_tokenizer(outer, m))
        return kw_placeholder();
    kw_scope work = kw_scope_within(outer), *s = &work;
    kw_set_inference_mode(s, true);
    id_list ids = {0};
    sample_text *samples = kw_alloc(s, n_texts + 1, sizeof *samples);
    for (int64_t i = 0; i < n_texts && kw_ok(s); i++) samples[i] = add_sample(s, m, texts[i], i, &ids);
    if (kw_ok(s)) qsort(samples, n_texts, sizeof *samples, by_falling_length);
    kw_tensor *result = embed_all(s, m, &ids, samples, n_texts);
    free(ids.at);
    kw_scope_close_keeping(s, KW_TENSORS(result));
    return kw_ok(outer) ? result : kw_placeholder();
}

/* How far a quantized model's outputs are from the float one's. */
#include "narrowing.h"
#include "shared/algebra.h"

#include <math.h>

static bool is_measured(const samples *all, int64_t batch) {
    return !all->holds_some_out || is_held_out(all, batch);
}

static int64_t count_batches(const samples *all) {
    return all->holds_some_out ? all->n_batches / 4 : all->n_batches;
}

static int64_t count_steps(const reference *r) {
    return count_batches(r->samples) * ((r->samples->length - 1) / r->tokens_a_step + 1);
}

typedef void step_visitor(kw_scope *s, int64_t step, kw_dict outputs, void *data);

/* Each visit has a scope of its own. */
static void run_steps(kw_scope *s, const reference *r, const kw_model *model, const char *stage, step_visitor *visit,
                      void *data) {
    const samples *all = r->samples;
    kw_scope work = kw_scope_within(s);
    kw_session *session = kw_session_new(&work, model);
    kw_scope turn = kw_scope_within(&work), *t = &turn;
    for (int64_t batch = 0, step = 0; batch < all->n_batches && kw_ok(t); batch++) {
        if (!is_measured(all, batch)) continue;
        kw_session_reset(t, session);
        for (int64_t first = 0; first < all->length && kw_ok(t); first += r->tokens_a_step, kw_scope_reset(t)) {
            visit(t, step, kw_session_run(t, session, sample_inputs(t, all, batch, first, r->tokens_a_step, first)),
                  data);
            show_progress(t, r->options, stage, ++step, count_steps(r));
        }
        kw_error_context(t, "calibration batch %" PRId64, batch);
    }
    kw_scope_close(t);
    kw_scope_close(&work);
}

typedef struct kept_outputs {
    kw_object object;
    int64_t n;
    kw_value steps[]; /* Owned. */
} kept_outputs;

static void destroy_outputs(kw_object *object) {
    kept_outputs *kept = (kept_outputs *)object;
    for (int64_t i = 0; i < kept->n; i++) kw_value_release(kept->steps[i]);
}

/* Copies, as an output may be a view of the session's state. */
static void keep_outputs(kw_scope *s, int64_t step, kw_dict outputs, void *data) {
    kw_value *copies = kw_alloc(s, outputs.n, sizeof *copies);
    for (int64_t i = 0; copies && i < outputs.n; i++)
        copies[i] = kw_tensor_value(outputs.at[i].tensor ? kw_clone(s, outputs.at[i].tensor) : NULL);
    ((kept_outputs *)data)->steps[step] = kw_value_own(s, kw_list_value((kw_values){copies, copies ? outputs.n : 0}));
}

/* Node by node, the float model's weights are read where they lie, and never copied. */
reference take_reference(kw_scope *s, const samples *all, const kw_quantize_options *options, int64_t vocabulary) {
    static const kw_type type = {"KeptOutputs", destroy_outputs};
    enum { MOST_DECODER_STEPS = 768 };
    reference r = {all, options, vocabulary,
                   tokens_a_step(all, (count_batches(all) * all->length - 1) / MOST_DECODER_STEPS + 1)};
    kept_outputs *kept =
        kw_ok(s) ? kw_object_new(s, &type, sizeof *kept + count_steps(&r) * sizeof *kept->steps) : NULL;
    if (!kept) return r;
    kept->n = count_steps(&r);
    r.outputs = kept->steps;
    kw_scope plain = kw_scope_within(s);
    kw_set_optimize(&plain, false);
    run_steps(&plain, &r, all->model, "running the float model", keep_outputs, kept);
    kw_scope_close(&plain);
    return r;
}

typedef struct totals {
    double squared_difference, squared_norm, lowest_cosine, divergence;
    int64_t n_distributions;
} totals;

static double dot(kw_scope *s, kw_tensor *a, kw_tensor *b) {
    return kw_as_float(kw_item(s, kw_sum(s, kw_mul(s, a, b))));
}

/* What both have as the same infinity or NaN counts as 0. */
static void add_output(kw_scope *s, totals *t, kw_tensor *got, kw_tensor *want, int64_t vocabulary) {
    if (!kw_same_ints(kw_sizes(got), kw_sizes(want))) return;
    if (are_logits(want, vocabulary)) {
        kw_tensor *logs = kw_log_softmax_ex(s, want, -1, KW_FLOAT32), *chances = kw_exp(s, logs);
        t->divergence +=
            dot(s, chances,
                only_where(s, is_above(s, chances, 0), kw_sub(s, logs, kw_log_softmax_ex(s, got, -1, KW_FLOAT32))));
        t->n_distributions += want->numel / vocabulary;
        return;
    }
    kw_tensor *is_finite = kw_isfinite(s, want);
    got = only_where(s, is_finite, kw_to(s, got, KW_FLOAT64));
    want = only_where(s, is_finite, kw_to(s, want, KW_FLOAT64));
    kw_tensor *difference = kw_sub(s, got, want);
    double squared_norm = dot(s, want, want), squared_difference = dot(s, difference, difference);
    double cosine = squared_difference == 0 ? 1 : dot(s, got, want) / sqrt(dot(s, got, got) * squared_norm);
    if (!(cosine >= t->lowest_cosine)) t->lowest_cosine = isnan(cosine) ? 0 : cosine;
    t->squared_difference += squared_difference;
    t->squared_norm += squared_norm;
}

typedef struct measuring {
    const reference *reference;
    totals *totals;
} measuring;

static void add_step(kw_scope *s, int64_t step, kw_dict outputs, void *data) {
    const measuring *m = data;
    for (int64_t i = 0; i < outputs.n; i++) {
        kw_tensor *want = kw_tensor_at(m->reference->outputs[step], i);
        if (want && kw_dtype_kind(want->dtype) == KW_KIND_FLOAT)
            add_output(s, &m->totals[i], outputs.at[i].tensor, want, m->reference->vocabulary);
    }
}

comparison compare_with(kw_scope *s, const reference *r, const kw_model *model) {
    int64_t n = model ? kw_graph_outputs(model->graph).n : 0;
    measuring m = {r, kw_alloc(s, n + 1, sizeof *m.totals)};
    comparison all = {.lowest_cosine = 1, .text = ""};
    if (!m.totals) return all;
    for (int64_t i = 0; i < n; i++) m.totals[i].lowest_cosine = 1;
    run_steps(s, r, model, "measuring the error", add_step, &m);
    const char *over = kw_format(s, "over %" PRId64 " calibration batches%s", count_batches(r->samples),
                                 r->samples->holds_some_out ? " that were kept apart" : "");
    for (int64_t i = 0; i < n && kw_ok(s); i++) {
        const totals *t = &m.totals[i];
        bool is_logits = t->n_distributions > 0;
        double loss = is_logits                    ? fmax(t->divergence, 0) / (double)t->n_distributions
                      : t->squared_difference == 0 ? 0
                                                   : t->squared_difference / t->squared_norm;
        if (isnan(loss) || isnan(t->divergence)) loss = INFINITY;
        double error = is_logits ? loss : sqrt(loss);
        if (error > all.error) all.error = error, all.loss = loss;
        all.divergence = fmax(all.divergence, is_logits ? error : 0);
        all.lowest_cosine = fmin(all.lowest_cosine, t->lowest_cosine);
        all.text = is_logits ? kw_format(s, "%soutput_%" PRId64 ": KL divergence %.3g, %s\n", all.text, i, error, over)
                             : kw_format(s, "%soutput_%" PRId64 ": relative error %.3g, lowest cosine %.5f, %s\n",
                                         all.text, i, error, t->lowest_cosine, over);
    }
    return all;
}

/* Runs the float model node by node, to see what its products are given and how much their results matter. */
#include "model/model.h"
#include "narrowing.h"
#include "shared/algebra.h"

#include <keyway/autograd.h>
#include <keyway/random.h>

/* Sees a product's input, or NULL for a lookup, and its result. It gives what is to stand for the result. */
typedef kw_tensor *watcher(kw_scope *s, const draft_node *node, const weight_use *use, kw_tensor *x, kw_tensor *y,
                           void *data);

static kw_values watch_run(kw_scope *s, const narrowing *n, kw_session *session, kw_dict given, watcher *watch,
                           void *data) {
    const model *m = (const model *)n->model;
    kw_value *inputs = kw_alloc(s, m->n_state + m->head.n_inputs, sizeof *inputs);
    kw_tensor **placed = kw_alloc(s, m->head.n_inputs, sizeof *placed);
    stepper *run = stepper_new(s, n->d);
    if (!run || !session) return (kw_values){0};
    for (int64_t i = 0; i < m->n_state; i++) inputs[i] = kw_tensor_value(session->parameters.at[i].tensor);
    m->signature->arrange(s, m->signature, m->head.device, given, placed, inputs + m->n_state);
    for (int64_t i = 0; i < n->d->inputs.n; i++) stepper_set(s, run, n->d->inputs.at[i], inputs[i]);
    kw_scope turn = kw_scope_within(s), *t = &turn;
    for (const draft_node *node = n->d->first; node->op && kw_ok(t); node = node->next, kw_scope_reset(t)) {
        const weight_use *use = map_find_address(n->uses, node);
        kw_tensor *x = use ? kw_tensor_at(kw_hold(t, map_refs(t, use->input, stepper_value, run)), 0) : NULL;
        kw_values results = stepper_step(t, run, node);
        if (use && kw_ok(t) && use->weight->format != KW_FLOAT_WEIGHTS)
            stepper_set(t, run, node->first_result,
                        kw_tensor_value(watch(t, node, use, x, results.at[0].tensor, data)));
    }
    kw_scope_close(t);
    kw_value outputs = map_refs(s, kw_list_value(args_of(n->d->outputs)), stepper_value, run);
    return (kw_values){outputs.list, kw_ok(s) ? outputs.n : 0};
}

static kw_tensor *as_rows(kw_scope *s, kw_tensor *t) {
    return kw_reshape(s, kw_to(s, kw_detach(s, t), KW_FLOAT32), KW_INTS(-1, kw_size(s, t, -1)));
}

/* Moments */

/* Products of one input share its moments. */
static void attach_moments(kw_scope *s, const narrowing *n) {
    enum { LARGEST_BLOCK = 640, UNIT = 32 };
    moments **by_input = kw_alloc(s, n->d->values.n, sizeof(moments *));
    FOR_EACH_NODE(node, n->d) {
        const weight_use *use = by_input ? map_find_address(n->uses, node) : NULL;
        stored_weight *w = use && use->has_rows && use->input.tag == KW_TAG_REF ? use->weight : NULL;
        if (!w || w->moments || w->is_looked_up || w->format < KW_INT8_WEIGHTS) continue;
        if ((w->moments = by_input[use->input.i]) ||
            !(w->moments = by_input[use->input.i] = kw_alloc(s, 1, sizeof(moments))))
            continue;
        int64_t n_blocks = (w->depth - 1) / LARGEST_BLOCK + 1, size = ((w->depth - 1) / (n_blocks * UNIT) + 1) * UNIT;
        *w->moments =
            (moments){kw_alloc(s, n_blocks, sizeof(kw_tensor *)), (w->depth - 1) / size + 1, size, .observer = node};
        for (int64_t i = 0; i < w->moments->n_blocks && kw_ok(s); i++)
            w->moments->blocks[i] = kw_zeros(s, KW_INTS(size, size));
    }
}

static kw_tensor *add_moments(kw_scope *s, const draft_node *node, const weight_use *use, kw_tensor *x, kw_tensor *y,
                              void *unused) {
    (void)unused;
    moments *m = use->weight->moments;
    if (!m || m->observer != node || x->numel == 0) return y;
    kw_tensor *rows = as_rows(s, x);
    rows = quotient_or_zero(s, rows, kw_linalg_vector_norm_ex(s, rows, kw_int(2), KW_INTS(1), true, KW_NO_DTYPE));
    kw_tensors parts =
        kw_split_ex(s, kw_nan_to_num_ex(s, rows, kw_float(0), kw_float(0), kw_float(0)), m->block_size, 1);
    for (int64_t i = 0; i < parts.n && i < m->n_blocks; i++) {
        int64_t n = parts.at[i]->sizes[1];
        kw_add_(s, kw_narrow(s, kw_narrow(s, m->blocks[i], 0, 0, n), 1, 0, n),
                kw_mm(s, kw_t(s, parts.at[i]), parts.at[i]));
    }
    m->n_rows += kw_size(s, rows, 0);
    return y;
}

void find_moments(kw_scope *s, const narrowing *n, const samples *all) {
    attach_moments(s, n);
    int64_t step = tokens_a_step(all, 512);
    kw_scope turn = kw_scope_within(s), *t = &turn;
    for (int64_t batch = 0; batch < all->n_batches && kw_ok(t); batch++, kw_scope_reset(t)) {
        kw_session *session = is_held_out(all, batch) ? NULL : kw_session_new(t, n->model);
        for (int64_t first = 0; session && first < all->length; first += step)
            watch_run(t, n, session, sample_inputs(t, all, batch, first, step, first), add_moments, NULL);
        kw_error_context(t, "calibration batch %" PRId64, batch);
        show_progress(t, n->options, "calibrating", batch + 1, all->n_batches);
    }
    kw_scope_close(t);
}

/* Sensitivities. An error in a product's result costs half its square, weighed by the square of the gradient that a
 * random direction of the loss has there. Zeros are added to each result, to catch that gradient. */

typedef struct probes {
    kw_object object;
    ARRAY(kw_tensor *) zeros, energies; /* Retained. The latter are the squared norms of the inputs. */
    ARRAY(stored_weight *) weights;
} probes;

static void destroy_probes(kw_object *object) {
    probes *p = (probes *)object;
    for (int64_t i = 0; i < p->zeros.n; i++) kw_release(p->zeros.at[i]);
    for (int64_t i = 0; i < p->energies.n; i++) kw_release(p->energies.at[i]);
    free(p->zeros.at), free(p->energies.at), free(p->weights.at);
}

static kw_tensor *add_probe(kw_scope *s, const draft_node *node, const weight_use *use, kw_tensor *x, kw_tensor *y,
                            void *data) {
    (void)node;
    probes *p = data;
    kw_tensor *zeros = kw_zeros_like(s, y), *squares = x ? squared(s, as_rows(s, x)) : NULL;
    kw_tensor *energy = !x              ? kw_scalar(s, 1)
                        : use->has_rows ? sum_keeping(s, squares, 1)
                                        : scaled(s, kw_mean(s, squares), (double)use->weight->depth);
    kw_set_requires_grad(s, zeros, true);
    if (y->numel == 0 || !RESERVE(s, p->zeros, 1) || !RESERVE(s, p->energies, 1) || !APPEND(s, p->weights, use->weight))
        return y;
    APPEND(s, p->zeros, kw_retain(zeros));
    APPEND(s, p->energies, kw_retain(energy));
    return kw_add(s, y, zeros);
}

/* Its square has the expectation of the loss: for logits, that of a draw with the covariance of the log-likelihood's
 * gradient. */
static kw_tensor *random_direction(kw_scope *s, kw_tensor *output, int64_t vocabulary, kw_object *generator) {
    kw_tensor *y = kw_to(s, output, KW_FLOAT32), *values = kw_detach(s, y);
    kw_tensor *noise = kw_normal__ex(s, kw_empty_like(s, values), 0, 1, generator);
    if (!are_logits(y, vocabulary))
        return quotient_or_zero(s, kw_sum(s, kw_mul(s, y, noise)), kw_linalg_vector_norm(s, values));
    kw_tensor *chances = kw_softmax(s, values, -1), *spread = kw_mul(s, kw_sqrt(s, chances), noise);
    return kw_sum(s, kw_mul(s, kw_nan_to_num(s, y), kw_sub(s, spread, kw_mul(s, chances, sum_keeping(s, spread, -1)))));
}

static void add_sensitivities(kw_scope *s, const narrowing *n, kw_dict inputs, kw_object *generator) {
    static const kw_type type = {"Probes", destroy_probes};
    probes *p = kw_object_new(s, &type, sizeof *p);
    kw_values outputs = watch_run(s, n, kw_session_new(s, n->model), inputs, add_probe, p);
    kw_tensor *loss = NULL;
    for (int64_t i = 0; i < outputs.n; i++) {
        kw_tensor *y = kw_tensor_at(outputs.at[i], 0);
        kw_tensor *own = y && kw_requires_grad(s, y) ? random_direction(s, y, n->vocabulary, generator) : NULL;
        loss = loss && own ? kw_add(s, loss, own) : loss ?: own;
    }
    if (!loss) return;
    kw_tensors grads = kw_gradients(s, KW_TENSORS(loss), (kw_tensors){p->zeros.at, p->zeros.n},
                                    &(kw_backward_options){sizeof(kw_backward_options), .allow_unused = true});
    for (int64_t i = 0; i < grads.n && kw_ok(s); i++) {
        if (!grads.at[i]) continue;
        kw_tensor *squares =
            squared(s, kw_reshape(s, kw_to(s, grads.at[i], KW_FLOAT32), KW_INTS(p->energies.at[i]->numel, -1)));
        double cost = kw_item(s, kw_nansum(s, kw_mul(s, squares, p->energies.at[i]))).f;
        p->weights.at[i]->sensitivity += cost / (double)p->weights.at[i]->rows;
    }
}

/* A decoder gives the logits of one token a run, so it takes many short stretches of its texts. */
void find_sensitivities(kw_scope *s, const narrowing *n, const samples *all) {
    enum { RUNS = 8, DECODER_RUNS = 48, TOKENS = 40 };
    int64_t n_runs = all->is_decoder ? DECODER_RUNS : RUNS,
            length = tokens_a_step(all, all->length < TOKENS ? all->length : TOKENS);
    kw_object *generator = kw_generator_new(s, 1);
    kw_scope turn = kw_scope_within(s), *t = &turn;
    for (int64_t i = 0; i < n_runs && kw_ok(t); i++, kw_scope_reset(t)) {
        kw_set_grad_enabled(t, true);
        add_sensitivities(
            t, n, sample_inputs(t, all, i % all->n_batches, (all->length - length) * i / n_runs, length, 0), generator);
        kw_error_context(t, "weighing the layers for max_error");
        show_progress(t, n->options, "weighing the layers", i + 1, n_runs);
    }
    kw_scope_close(t);
}

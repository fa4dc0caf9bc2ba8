/* Sessions: the tensors that a model's runs write to, and the runs themselves. */
#include "dtypes.h"
#include "optimize/optimizer.h"

#include <keyway/keyway.h>
#include <stdlib.h>

typedef struct session {
    kw_session head;
    kw_named_tensor state[]; /* As the model's, and retained. */
} session;

static const model *model_of(const session *self) {
    return (const model *)self->head.model;
}

static void destroy_session(kw_object *object) {
    session *self = (session *)object;
    for (int64_t i = 0; i < model_of(self)->n_state; i++) kw_release(self->state[i].tensor);
    kw_object_release((kw_model *)self->head.model);
}

static const kw_type session_type = {"Session", destroy_session};

typedef struct move {
    const kw_storage *from;
    kw_dtype dtype;
    kw_storage *to; /* NULL until it is needed. */
} move;

static int by_origin(const void *left, const void *right) {
    uintptr_t a = (uintptr_t)((const move *)left)->from, b = (uintptr_t)((const move *)right)->from;
    return (a > b) - (a < b);
}

/* Gives the session a storage of its own for each that the graph writes to. The tensors that share one move together,
 * so that they still alias each other: the search finds the same move for all of them. */
static void detach_written(kw_scope *s, session *self) {
    const model *m = model_of(self);
    move *moves = kw_alloc(s, m->n_state, sizeof *moves);
    if (!moves) return;
    int64_t n = 0;
    for (int64_t i = 0; i < m->n_state; i++) {
        if (m->written[i]) moves[n++] = (move){m->state[i].tensor->storage, m->state[i].tensor->dtype};
    }
    qsort(moves, n, sizeof *moves, by_origin);
    for (int64_t i = 0; i < m->n_state && kw_ok(s); i++) {
        kw_tensor *t = self->state[i].tensor;
        move *own = bsearch(&(move){t->storage}, moves, n, sizeof *moves, by_origin);
        if (!own) continue;
        if (!own->to) own->to = storage_for(s, own->from->device, own->dtype, own->from->bytes);
        self->state[i].tensor = kw_retain(kw_tensor_on(s, own->to, t->dtype, kw_sizes(t), t->strides, t->offset));
        kw_release(t);
    }
}

kw_session *session_new(kw_scope *s, const kw_model *head) {
    if (!KW_CHECK(s, head, "a session needs a model")) return NULL;
    const model *m = (const model *)head;
    session *self = kw_object_new(s, &session_type, sizeof *self + m->n_state * sizeof *self->state);
    if (!self) return NULL;
    self->head.model = kw_object_retain((kw_model *)head);
    self->head.parameters = (kw_dict){self->state, head->parameters.n};
    self->head.buffers = (kw_dict){self->state + head->parameters.n, head->buffers.n};
    for (int64_t i = 0; i < m->n_state; i++) {
        self->state[i] = (kw_named_tensor){m->state[i].name, kw_retain(m->state[i].tensor)};
    }
    detach_written(s, self);
    session_reset(s, &self->head);
    return kw_ok(s) ? &self->head : NULL;
}

void session_reset(kw_scope *s, kw_session *head) {
    if (!KW_CHECK(s, head, "there is no session to reset")) return;
    session *self = (session *)head;
    const model *m = model_of(self);
    for (int64_t i = 0; i < m->n_state; i++) {
        if (!m->written[i]) continue;
        const kw_storage *saved = m->state[i].tensor->storage;
        kw_storage *own = self->state[i].tensor->storage;
        kw_storage_copy(s, own, 0, saved, 0, saved->bytes);
        kw_storage_changed(own);
    }
}

/* The graph's views were chosen for the sample's strides, so an input's dimensions must lie in the same order. */
static kw_tensor *in_sample_order(kw_scope *s, kw_tensor *t, const int64_t *order) {
    if (!order) return kw_is_contiguous(t) ? t : kw_contiguous(s, t);
    int64_t inverse[KW_MAX_DIMS];
    for (int32_t d = 0; d < t->dim; d++) inverse[order[d]] = d;
    kw_tensor *permuted = kw_permute(s, t, (kw_ints){order, t->dim});
    if (kw_is_contiguous(permuted)) return t;
    return kw_permute(s, kw_contiguous(s, permuted), (kw_ints){inverse, t->dim});
}

static kw_value input_value(kw_scope *s, const model *m, int64_t i, kw_tensor *t) {
    if (m->head.inputs[i].is_integer) return kw_item(s, t);
    if (!kw_same_device(t->device, m->head.device)) t = kw_to_device(s, t, m->head.device, t->dtype);
    return kw_tensor_value(kw_ok(s) ? in_sample_order(s, t, m->rules[i].dim_order) : t);
}

static kw_tensor *output_tensor(kw_scope *s, kw_value v) {
    static const kw_dtype dtypes[] = {[KW_TAG_BOOL] = KW_BOOL,
                                      [KW_TAG_INT] = KW_INT64,
                                      [KW_TAG_FLOAT] = KW_FLOAT64,
                                      [KW_TAG_COMPLEX] = KW_COMPLEX128};
    if (!kw_is_number(v)) return v.tag == KW_TAG_TENSOR ? v.tensor : NULL;
    double element[2];
    kw_store_element(dtypes[v.tag], element, v);
    return kw_tensor_from(s, element, dtypes[v.tag], KW_NO_INTS);
}

static kw_values run_graph(kw_scope *s, const session *self, kw_dict given) {
    const model *m = model_of(self);
    kw_tensor **inputs = match_inputs(s, m, given);
    kw_value *args = kw_alloc(s, m->n_state + m->head.n_inputs, sizeof *args);
    if (!args) return (kw_values){0};
    kw_value *input_args = args + m->n_state;
    for (int64_t i = 0; i < m->n_state; i++) args[i] = kw_tensor_value(self->state[i].tensor);
    for (int64_t i = 0; i < m->head.n_inputs; i++) input_args[i] = input_value(s, m, i, inputs[i]);

    kw_set_default_device(s, m->head.device);
    kw_values outputs = run_model(s, m, (kw_values){args, m->n_state + m->head.n_inputs});

    /* A write to an input reaches the caller's tensor even if the graph had a copy. */
    for (int64_t i = 0; i < m->head.n_inputs && kw_ok(s); i++) {
        kw_tensor *used = kw_tensor_at(input_args[i], 0);
        bool wrote_copy = m->written[m->n_state + i] && used && used != inputs[i];
        if (wrote_copy && m->has_values) kw_copy_(s, inputs[i], used);
    }
    return outputs;
}

kw_dict session_run(kw_scope *s, kw_session *head, kw_dict inputs) {
    if (!KW_CHECK(s, head, "there is no session to run")) return (kw_dict){0};
    int64_t n = kw_graph_outputs(head->model->graph).n;
    kw_named_tensor *outputs = kw_alloc(s, n, sizeof *outputs);

    kw_scope run = kw_scope_within(s);
    kw_values values = run_graph(&run, (session *)head, inputs);
    for (int64_t i = 0; i < values.n; i++) outputs[i].tensor = kw_retain(output_tensor(&run, values.at[i]));
    kw_scope_close(&run);

    for (int64_t i = 0; i < values.n; i++) {
        outputs[i].name = kw_format(s, "output_%" PRId64, i);
        if (outputs[i].tensor) kw_adopt(s, outputs[i].tensor);
    }
    return kw_ok(s) ? (kw_dict){outputs, n} : (kw_dict){0};
}

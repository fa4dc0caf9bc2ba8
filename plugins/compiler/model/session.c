/* Sessions: the tensors that a model's runs write to, and the runs themselves. */
#include "io/file.h"
#include "model.h"
#include "target.h"

#include <keyway/keyway.h>
#include <sys/mman.h>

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

/* Such as an empty cache, whose pages then cost nothing until they are written. */
static bool is_still_blank(const model *m, int64_t i) {
    const kw_storage *saved = m->state[i].tensor->storage;
    return m->is_blank[i] && saved->version == 0 && !saved->is_lent;
}

/* Gives the session a storage of its own for each that the graph writes to. The tensors that share one move together,
 * so that they still alias each other. */
static void detach_written(kw_scope *s, session *self) {
    const model *m = model_of(self);
    hash_map *moves = scoped_map(s);
    for (int64_t i = 0; i < m->n_state && kw_ok(s); i++) {
        const kw_tensor *t = m->state[i].tensor;
        kw_storage **own =
            program_writes(m->program, i) ? map_add_address(s, moves, t->storage, sizeof(kw_storage *)) : NULL;
        if (own && !*own)
            *own = m->is_blank[i] ? file_of_zeros(s, t->storage->bytes)
                                  : storage_for(s, t->storage->device, t->dtype, t->storage->bytes);
    }
    for (int64_t i = 0; i < m->n_state && kw_ok(s) && moves->n_entries > 0; i++) {
        kw_tensor *t = self->state[i].tensor;
        kw_storage **own = map_find_address(moves, t->storage);
        if (!own) continue;
        self->state[i].tensor = kw_retain(kw_tensor_on(s, *own, t->dtype, kw_sizes(t), t->strides, t->offset));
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
        if (!program_writes(m->program, i)) continue;
        const kw_storage *saved = m->state[i].tensor->storage;
        kw_storage *own = self->state[i].tensor->storage;
        bool is_cleared =
            is_still_blank(m, i) && own->bytes == saved->bytes && madvise(own->memory, own->bytes, MADV_DONTNEED) == 0;
        is_cleared ? kw_storage_changed(own) : kw_storage_copy(s, own, 0, saved, 0, saved->bytes);
    }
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
    kw_tensor **inputs = kw_alloc(s, m->head.n_inputs, sizeof *inputs);
    kw_value *args = kw_alloc(s, m->n_state + m->head.n_inputs, sizeof *args);
    if (!args) return (kw_values){0};
    kw_value *input_args = args + m->n_state;
    for (int64_t i = 0; i < m->n_state; i++) args[i] = kw_tensor_value(self->state[i].tensor);
    m->signature->arrange(s, m->signature, m->head.device, given, inputs, input_args);

    kw_set_default_device(s, m->head.device);
    kw_values outputs = program_run(s, m->program, (kw_values){args, m->n_state + m->head.n_inputs});

    /* A write to an input reaches the caller's tensor even if the graph had a copy. */
    for (int64_t i = 0; i < m->head.n_inputs && kw_ok(s); i++) {
        kw_tensor *used = kw_tensor_at(input_args[i], 0);
        bool wrote_copy = program_writes(m->program, m->n_state + i) && used && used != inputs[i];
        if (wrote_copy && m->head.device.key != compiler_keys.meta) kw_copy_(s, inputs[i], used);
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

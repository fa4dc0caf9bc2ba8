/* A model's lifetime. */
#include "model.h"

static void destroy_model(kw_object *object) {
    model *m = (model *)object;
    for (int64_t i = 0; i < m->n_state; i++) kw_release(m->state[i].tensor);
    kw_object_release(m->program);
    kw_object_release((kw_graph *)m->head.graph);
    kw_object_release((model_signature *)m->signature);
}

static kw_dict add_state(model *m, kw_dict tensors) {
    kw_dict added = {m->state + m->n_state, tensors.n};
    for (int64_t i = 0; i < tensors.n; i++)
        m->state[m->n_state++] = (kw_named_tensor){tensors.at[i].name, kw_retain(tensors.at[i].tensor)};
    return added;
}

static bool is_many_zeros(const kw_tensor *t) {
    enum { MANY_BYTES = 256 << 10 };
    const char *bytes = t->storage->memory;
    return kw_same_device(t->device, kw_host_device()) && t->storage->bytes >= MANY_BYTES && bytes[0] == 0 &&
           memcmp(bytes, bytes + 1, t->storage->bytes - 1) == 0;
}

kw_model *model_new(kw_scope *s, const kw_model *parts, const model_signature *signature) {
    static const kw_type type = {"Model", destroy_model};
    int64_t n_state = parts->parameters.n + parts->buffers.n + parts->constants.n;
    kw_program *program = program_new(s, parts->graph, n_state);
    model *m = kw_object_new(s, &type, sizeof *m + n_state * (sizeof *m->state + sizeof *m->is_blank));
    if (!m) return NULL;
    m->head = (kw_model){m->head.object, parts->device, .inputs = parts->inputs, parts->n_inputs,
                         kw_object_retain((kw_graph *)parts->graph)};
    m->head.parameters = add_state(m, parts->parameters);
    m->head.buffers = add_state(m, parts->buffers);
    m->head.constants = add_state(m, parts->constants);
    m->signature = kw_object_retain((model_signature *)signature);
    m->program = kw_object_retain(program);
    m->is_blank = (bool *)(m->state + n_state);
    for (int64_t i = 0; i < n_state; i++)
        m->is_blank[i] = program_writes(program, i) && is_many_zeros(m->state[i].tensor);
    return &m->head;
}

void give_up_weights(kw_scope *s, const kw_model *head) {
    if (kw_ok(s)) program_give_up_weights(((const model *)head)->program);
}

const char *model_plan_text(kw_scope *s, const kw_model *head) {
    return kw_ok(s) ? program_text(s, ((const model *)head)->program) : "";
}

const model_signature *signature_of(kw_scope *s, const kw_model *head) {
    (void)s;
    return ((const model *)head)->signature;
}

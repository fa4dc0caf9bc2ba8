/* Sessions: the tensors that a model's runs write to, and the runs themselves. */
#include "io/file.h"
#include "model.h"
#include "target.h"

#include <keyway/keyway.h>
#include <keyway/private/cpu_state.h>
#include <keyway/private/interrupts.h>
#include <keyway/private/values.h>
#include <keyway/shapes.h>
#include <sys/mman.h>

typedef struct session {
    session_head head;
    kw_named_tensor state[]; /* As the model's, and retained. */
} session;

static const model *model_of(const session *self) {
    return (const model *)self->head.shown.model;
}

static void destroy_session(kw_object *object) {
    session *self = (session *)object;
    for (int64_t i = 0; i < model_of(self)->n_state; i++) kw_release(self->state[i].tensor);
    kw_object_release((kw_model *)self->head.shown.model);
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
    self->head.shown.model = kw_object_retain((kw_model *)head);
    self->head.shown.parameters = (kw_dict){self->state, head->parameters.n};
    self->head.shown.buffers = (kw_dict){self->state + head->parameters.n, head->buffers.n};
    for (int64_t i = 0; i < m->n_state; i++) {
        self->state[i] = (kw_named_tensor){m->state[i].name, kw_retain(m->state[i].tensor)};
    }
    detach_written(s, self);
    session_reset(s, &self->head.shown);
    return kw_ok(s) ? &self->head.shown : NULL;
}

void session_reset(kw_scope *s, kw_session *head) {
    if (!KW_CHECK(s, head, "there is no session to reset")) return;
    session *self = (session *)head;
    const model *m = model_of(self);
    __atomic_store_n(&self->head.is_cancelled, false, __ATOMIC_RELAXED);
    for (int64_t i = 0; i < m->n_state; i++) {
        if (!program_writes(m->program, i)) continue;
        const kw_storage *saved = m->state[i].tensor->storage;
        kw_storage *own = self->state[i].tensor->storage;
        bool is_cleared = is_still_blank(m, i) && !own->is_lent && own->bytes == saved->bytes &&
                          madvise(own->memory, own->bytes, MADV_DONTNEED) == 0;
        is_cleared ? kw_storage_changed(own) : kw_storage_copy(s, own, 0, saved, 0, saved->bytes);
    }
}

static int64_t position_of(const session *self, const char *name) {
    for (int64_t i = 0; i < model_of(self)->n_state; i++) {
        if (strcmp(self->state[i].name, name) == 0) return i;
    }
    return -1;
}

static bool lie_alike(const kw_tensor *a, const kw_tensor *b) {
    return kw_same_device(a->device, b->device) && a->dtype == b->dtype && a->offset == b->offset &&
           a->storage->bytes == b->storage->bytes && kw_same_ints(kw_sizes(a), kw_sizes(b)) &&
           kw_same_ints(kw_strides(a), kw_strides(b));
}

/* The first round only checks. What is shared counts as lent, so that neither program takes it for a constant. */
void session_share(kw_scope *s, kw_session *first, kw_session *second) {
    session *a = (session *)first, *b = (session *)second;
    for (int round = 0; round < 2 && KW_CHECK(s, a && b, "sharing needs two sessions"); round++) {
        for (int64_t i = 0; i < model_of(a)->n_state; i++) {
            int64_t j = position_of(b, a->state[i].name);
            bool first_writes = program_writes(model_of(a)->program, i);
            if (j < 0 || (!first_writes && !program_writes(model_of(b)->program, j))) continue;
            kw_tensor **kept = first_writes ? &a->state[i].tensor : &b->state[j].tensor,
                      **lost = first_writes ? &b->state[j].tensor : &a->state[i].tensor;
            (void)KW_CHECK(s, lie_alike(*kept, *lost),
                           "\"%s\" is %s in one model and %s in the other, or is laid out otherwise", a->state[i].name,
                           kw_tensor_text(s, *kept), kw_tensor_text(s, *lost));
            if (round == 0) continue;
            kw_tensor *old = *lost;
            *lost = kw_retain(*kept);
            kw_release(old);
            (*kept)->storage->is_lent = true;
        }
    }
}

typedef struct watch {
    interrupt_source head;
    session_head *session;
    interrupt_source *outer; /* Or NULL. */
} watch;

static void poll_session(kw_scope *s, interrupt_source *self) {
    const watch *w = (const watch *)self;
    if (__atomic_load_n(&w->session->is_cancelled, __ATOMIC_RELAXED)) kw_fail(s, KW_CANCELLED, "the run was cancelled");
    if (w->outer && kw_ok(s)) w->outer->poll(s, w->outer);
}

static void restore_thread_limit(void *before) {
    kw_scope s = kw_scope_open();
    kw_cpu_state_table(&s)->swap_thread_limit((int)(intptr_t)before);
    kw_scope_close(&s);
}

/* A guard. */
static void enter_session(kw_scope *s, session_head *own) {
    static const kw_type type = {"SessionWatch"};
    watch *w = kw_object_new(s, &type, sizeof *w);
    if (!w) return;
    *w = (watch){{w->head.object, poll_session}, own, find_interrupt_source(s)};
    kw_thread_set_slot(s, compiler_keys.interrupt, w);
    poll_session(s, &w->head);
    if (own->threads && kw_cpu_state_table(s)) /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        kw_defer(s, restore_thread_limit, (void *)(intptr_t)kw_cpu_state_table(s)->swap_thread_limit(own->threads));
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
    enter_session(&run, (session_head *)head);
    kw_values values = run_graph(&run, (session *)head, inputs);
    for (int64_t i = 0; i < values.n; i++) outputs[i].tensor = kw_retain(tensor_for_caller(&run, values.at[i]));
    kw_scope_close(&run);
    if (kw_error_kind(s) == KW_CANCELLED)
        __atomic_store_n(&((session_head *)head)->is_cancelled, false, __ATOMIC_RELAXED);

    for (int64_t i = 0; i < values.n; i++) {
        outputs[i].name = kw_format(s, "output_%" PRId64, i);
        if (outputs[i].tensor) kw_adopt(s, outputs[i].tensor);
    }
    return kw_ok(s) ? (kw_dict){outputs, n} : (kw_dict){0};
}

/* Making and releasing nodes, and the history slot of a tensor. */
#include "node.h"

#include <pthread.h>

/* The first use of a thread-local variable would allocate, and abort the process if it could not. */
static pthread_key_t running_queue; /* Points to the queue of a thread that is releasing. */
static pthread_key_t last_sequence; /* The number itself. */

static void create_keys(void) {
    pthread_key_create(&running_queue, NULL);
    pthread_key_create(&last_sequence, NULL);
}

void prepare_nodes(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_keys);
}

/* Whoever holds the last reference queues the object, and the outermost release works through the queue. */
void release_chained(chained *link) {
    if (!link) return;
    if (__atomic_load_n(&link->object.refs, __ATOMIC_ACQUIRE) > 1) return kw_object_release(link);
    chained **outer = pthread_getspecific(running_queue);
    link->next_doomed = outer ? *outer : NULL;
    if (outer) {
        *outer = link;
        return;
    }
    chained *doomed = link;
    pthread_setspecific(running_queue, &doomed);
    while ((link = doomed)) {
        doomed = link->next_doomed;
        kw_object_release(link);
    }
    pthread_setspecific(running_queue, NULL);
}

size_t packed_bytes(kw_values values) {
    size_t bytes = values.n * sizeof(kw_value);
    for (int64_t i = 0; i < values.n; i++) {
        if (values.at[i].tag == KW_TAG_INTS) bytes += values.at[i].n * sizeof(int64_t);
    }
    return bytes;
}

static bool needs_owning(kw_value v) {
    return v.tag == KW_TAG_COMPLEX || (v.tag >= KW_TAG_STRING && v.tag != KW_TAG_INTS);
}

void pack_values(kw_scope *s, kw_value *to, kw_values values) {
    int64_t *ints = (int64_t *)(to + values.n);
    for (int64_t i = 0; i < values.n; i++) {
        kw_value v = values.at[i];
        to[i] = needs_owning(v) ? kw_value_own(s, v) : v;
        if (v.tag != KW_TAG_INTS) continue;
        to[i].ints = ints;
        for (uint32_t j = 0; j < v.n; j++) *ints++ = v.ints[j];
    }
}

void release_packed(kw_values packed) {
    for (int64_t i = 0; i < packed.n; i++) {
        if (needs_owning(packed.at[i])) kw_value_release(packed.at[i]);
    }
}

/* The sources go last, so that what else refers to them never holds their last reference. */
static void destroy_node(kw_object *object) {
    node *n = (node *)object;
    release_packed((kw_values){node_values(n), n->n_values});
    if (n->state) kw_object_release(n->state);
    if (n->listeners) release_listeners(n->listeners);
    for (uint32_t i = 0; i < n->n_operands; i++) {
        if (n->operands[i].saved) release_saved(&n->operands[i]);
    }
    for (uint32_t i = 0; i < n->n_operands; i++) {
        if (n->operands[i].source) release_chained(&n->operands[i].source->head);
    }
}

static const kw_type node_type = {"AutogradNode", destroy_node};

/* The history slot holds the node itself for its first output, and a port for any other. */
typedef struct port {
    kw_object object;
    edge history;
} port;

static void destroy_port(kw_object *object) {
    release_chained(&((port *)object)->history.from->head);
}

static const kw_type port_type = {"AutogradPort", destroy_port};

edge history_of(const kw_tensor *t) {
    kw_object *held = t->flags & KW_REQUIRES_GRAD ? kw_tensor_slot(t, layer.history) : NULL;
    return held && held->type == &port_type ? ((port *)held)->history : (edge){(node *)held, 0};
}

void set_history(kw_scope *s, kw_tensor *t, edge history) {
    void *held = history.from;
    if (history.output > 0) {
        port *made = held = kw_object_new(s, &port_type, sizeof *made);
        if (made) made->history = (edge){kw_object_retain(history.from), history.output};
    }
    kw_tensor_set_slot(s, t, layer.history, held);
    if (kw_ok(s)) kw_tensor_set_flag(t, KW_REQUIRES_GRAD, held != NULL);
}

static size_t extent_words(kw_tensors tensors, bool with_strides) {
    size_t words = 0;
    for (int64_t i = 0; i < tensors.n; i++) {
        if (tensors.at[i]) words += with_strides ? 2 * tensors.at[i]->dim + 1 : tensors.at[i]->dim;
    }
    return words;
}

/* Writes the extents at word `at` of the node, and returns the next free word. */
static inline uint32_t keep_shape(node *n, operand *to, const kw_tensor *t, uint32_t at, bool with_strides) {
    if (!t) {
        to->dtype = KW_NO_DTYPE;
        return at;
    }
    int64_t *words = (int64_t *)n;
    to->device = t->device;
    to->dtype = (int8_t)t->dtype;
    to->dim = (uint8_t)t->dim;
    to->extents_at = at;
    for (int32_t d = 0; d < t->dim; d++) words[at++] = t->sizes[d];
    if (!with_strides) return at;
    to->has_strides = true;
    for (int32_t d = 0; d < t->dim; d++) words[at++] = t->strides[d];
    words[at++] = t->offset;
    return at;
}

/* A number that no other node has, above `floor`, which some node has. A thread takes them in batches, so that
 * threads seldom write to one counter. */
static uint64_t next_sequence(uint64_t floor) {
    enum { BATCH = 1024 };
    static uint64_t n_batches;
    uint64_t last = (uintptr_t)pthread_getspecific(last_sequence);
    if (last % BATCH == 0 || last < floor) last = __atomic_fetch_add(&n_batches, 1, __ATOMIC_RELAXED) * BATCH;
    pthread_setspecific(last_sequence, (void *)++last); /* NOLINT(performance-no-int-to-ptr) */
    return last;
}

node *new_node(kw_scope *s, const node_spec *spec) {
    int64_t n_operands = spec->inputs.n + spec->outputs.n + spec->n_others;
    size_t before_extents = sizeof(node) + n_operands * sizeof(operand) + packed_bytes(spec->values);
    size_t words = extent_words(spec->inputs, spec->keeps_strides) + extent_words(spec->outputs, false);
    node *n = kw_object_new(s, &node_type, before_extents + words * sizeof(int64_t));
    if (!n) return NULL;
    n->kind = spec->kind;
    n->n_inputs = spec->inputs.n;
    n->n_outputs = spec->outputs.n;
    n->n_operands = n_operands;
    n->n_values = spec->values.n;
    pack_values(s, (kw_value *)node_values(n), spec->values);

    uint32_t at = before_extents / sizeof(int64_t);
    operand *next = n->operands;
    uint64_t newest_source = 0;
    for (int64_t i = 0; i < spec->inputs.n; i++, next++) {
        const kw_tensor *t = spec->inputs.at[i];
        at = keep_shape(n, next, t, at, spec->keeps_strides);
        if (!t || !(t->flags & KW_REQUIRES_GRAD)) continue;
        edge history = history_of(t);
        next->source = kw_object_retain(history.from);
        next->output = history.output;
        if (history.from && history.from->sequence > newest_source) newest_source = history.from->sequence;
    }
    n->sequence = next_sequence(newest_source);
    for (int64_t i = 0; i < spec->outputs.n; i++) at = keep_shape(n, next++, spec->outputs.at[i], at, false);
    return n;
}

void describe_operands(const node *n, kw_operand *operands) {
    for (uint32_t i = 0; i < n->n_operands; i++) {
        const operand *kept = &n->operands[i];
        const int64_t *extents = (const int64_t *)n + kept->extents_at;
        operands[i] = (kw_operand){.sizes = {extents, kept->dim}, .device = kept->device, .dtype = kept->dtype};
        if (!kept->has_strides) continue;
        operands[i].strides = extents + kept->dim;
        operands[i].offset = extents[2 * kept->dim];
    }
}

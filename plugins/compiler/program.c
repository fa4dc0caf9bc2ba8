#include "program.h"

#include "io/text_stream.h"
#include "passes/passes.h"

#include <keyway/private/library.h>
#include <keyway/private/values.h>
#include <keyway/stream.h>
#include <pthread.h>

/* A weight, or a tensor among the graph's arguments, as it was when the graph was compiled. */
typedef struct constant {
    kw_tensor *tensor; /* Retained. NULL for one that is not constant after all. */
    kw_tensor *view;   /* Retained. It keeps the storage and the geometry. */
    uint64_t version;
} constant;

typedef struct compilation {
    kw_object object;
    target target;
    uint64_t tables_version;
    compiled *body; /* Retained, or NULL. It takes the sources that are not constant. */
    bool has_failed;
    int64_t n_sources;
    constant constants[]; /* For each source. */
} compilation;

/* Its sources are the graph's inputs, and then the tensors among the graph's arguments. */
struct kw_program {
    compiled head;
    kw_graph *graph; /* Retained. */
    int64_t n_inputs, n_weights;
    ARRAY(kw_value) embedded; /* The graph owns these tensors. */
    ARRAY(bool) is_written;   /* For each source. */
    bool gives_up_weights;

    pthread_mutex_t lock;
    compilation *latest; /* Retained. */
};

/* The thread's slot holds an object while optimizing is off. */
static kw_slot off_slot;

/* Whoever prints the dispatches wants those of the graph, not those of the compiler. */
static bool is_always_off;

void init_programs(kw_scope *s) {
    off_slot = kw_find_slot(s, "compiler.off");
    is_always_off = kw_shows_dispatch();
}

void set_optimize(kw_scope *s, bool on) {
    static const kw_type type = {"NoOptimize"};
    kw_thread_set_slot(s, off_slot, on ? NULL : kw_object_new(s, &type, sizeof(kw_object)));
}

/* Watching the constants */

static uint64_t version_of(const kw_tensor *t) {
    return __atomic_load_n(&t->storage->version, __ATOMIC_RELAXED);
}

static bool is_lent(const kw_tensor *t) {
    return __atomic_load_n(&t->storage->is_lent, __ATOMIC_RELAXED);
}

static bool is_unchanged(const constant *c, kw_value now) {
    const kw_tensor *t = c->tensor, *then = c->view;
    return now.tensor == t && t->storage == then->storage && version_of(t) == c->version && !is_lent(t) &&
           t->offset == then->offset && t->dtype == then->dtype && t->dim == then->dim &&
           memcmp(t->sizes, then->sizes, t->dim * sizeof *t->sizes) == 0 &&
           memcmp(t->strides, then->strides, t->dim * sizeof *t->strides) == 0;
}

static bool is_current(const compilation *c, const target *on, kw_values sources) {
    bool holds = same_target(&c->target, on) && c->tables_version == kw_tables_version();
    for (int64_t i = 0; holds && i < sources.n; i++)
        holds = !c->constants[i].tensor || is_unchanged(&c->constants[i], sources.at[i]);
    return holds;
}

/* The set of the storages that the run may write to. */
static hash_map *overwritten_storages(kw_scope *s, const kw_program *p, kw_values sources) {
    hash_map *storages = scoped_map(s);
    for (int64_t i = 0; i < sources.n && kw_ok(s); i++) {
        const kw_tensor *written = p->is_written.at[i] ? kw_tensor_at(sources.at[i], 0) : NULL;
        if (written && written->storage) map_add_address(s, storages, written->storage, 0);
    }
    return storages;
}

static void destroy_compilation(kw_object *object) {
    compilation *c = (compilation *)object;
    kw_object_release(c->body);
    for (int64_t i = 0; i < c->n_sources; i++) {
        kw_release(c->constants[i].tensor);
        kw_release(c->constants[i].view);
    }
}

static compilation *note_constants(kw_scope *s, const kw_program *p, const target *on, kw_values sources) {
    static const kw_type type = {"Compilation", destroy_compilation};
    compilation *c = kw_object_new(s, &type, sizeof *c + sources.n * sizeof *c->constants);
    if (!c) return NULL;
    c->target = *on;
    c->tables_version = kw_tables_version();
    c->n_sources = sources.n;
    const hash_map *overwritten = overwritten_storages(s, p, sources);
    for (int64_t i = 0; i < sources.n && kw_ok(s); i++) {
        kw_tensor *t =
            sources.at[i].tag == KW_TAG_TENSOR && (i < p->n_weights || i >= p->n_inputs) ? sources.at[i].tensor : NULL;
        if (!t || is_lent(t) || map_find_address(overwritten, t->storage)) continue;
        c->constants[i] = (constant){kw_retain(t), kw_retain(plain_alias(s, t)), version_of(t)};
    }
    return kw_ok(s) ? c : NULL;
}

/* Compiling */

static kw_values variable_sources(kw_scope *s, const compilation *c, kw_values sources) {
    kw_value *variables = kw_alloc(s, sources.n, sizeof *variables);
    int64_t n = 0;
    for (int64_t i = 0; variables && i < sources.n; i++) {
        if (!c->constants[i].tensor) variables[n++] = sources.at[i];
    }
    return (kw_values){variables, n};
}

/* From here on, a value that a draft holds is a constant. */
static draft *draft_with_constants(kw_scope *s, const kw_program *p, const compilation *c, kw_values sources) {
    draft *d = draft_of(s, p->graph);
    for (int64_t i = 0; i < sources.n && kw_ok(s); i++) {
        if (i < p->n_inputs && c->constants[i].tensor) draft_hold_input(s, d, i, c->constants[i].tensor);
        if (i >= p->n_inputs && !c->constants[i].tensor) draft_add_input(s, d, draft_hold(s, d, sources.at[i].tensor));
    }
    if (d) find_aliases(s, d);
    return kw_ok(s) ? d : NULL;
}

static kw_values draft_inputs(kw_scope *s, const kw_program *p, const compilation *c, kw_values sources) {
    kw_value *inputs = kw_alloc(s, sources.n, sizeof *inputs);
    int64_t n = 0;
    for (int64_t i = 0; inputs && i < sources.n; i++) {
        if (i < p->n_inputs || !c->constants[i].tensor) inputs[n++] = sources.at[i];
    }
    return (kw_values){inputs, n};
}

/* Compiling is only an optimization, so its failure does not fail the run. */
static void compile(kw_scope *s, const kw_program *p, compilation *c, kw_values sources) {
    kw_scope work = kw_scope_within(s);
    draft *d = draft_with_constants(&work, p, c, sources);
    if (d) {
        simplify(&work, d);
        split_into_segments(&work, d, &c->target, draft_inputs(&work, p, c, sources), p->gives_up_weights);
        c->body = kw_object_retain(interpreted(&work, draft_finish(&work, d)));
    }
    c->has_failed = !c->body && kw_error_kind(&work) != KW_OUT_OF_MEMORY;
    kw_error_clear(&work);
    kw_scope_close(&work);
}

/* NULL if this run goes node by node. After a weight has changed, it compiles again only once a run finds no further
 * change. */
static compilation *compilation_for(kw_scope *s, kw_program *p, const target *on, kw_values sources) {
    pthread_mutex_lock(&p->lock);
    bool has_changed = p->latest && !p->gives_up_weights && !is_current(p->latest, on, sources);
    if (has_changed || !p->latest) {
        kw_scope noting = kw_scope_within(s);
        kw_object_release(p->latest);
        p->latest = kw_object_retain(note_constants(&noting, p, on, sources));
        kw_scope_close(&noting);
    }
    compilation *c = has_changed ? NULL : p->latest;
    if (c && !c->body && !c->has_failed) compile(s, p, c, sources);
    c = c && c->body ? (compilation *)kw_hold(s, kw_object_value(c)).object : NULL;
    pthread_mutex_unlock(&p->lock);
    return c;
}

/* Running */

static kw_values sources_of(kw_scope *s, const kw_program *p, kw_values inputs) {
    kw_value *all = p->embedded.n > 0 ? kw_alloc(s, inputs.n + p->embedded.n, sizeof *all) : NULL;
    if (!all) return inputs;
    for (int64_t i = 0; i < inputs.n + p->embedded.n; i++)
        all[i] = i < inputs.n ? inputs.at[i] : p->embedded.at[i - inputs.n];
    return (kw_values){all, inputs.n + p->embedded.n};
}

static kw_values run_in(kw_scope *s, kw_program *p, kw_values inputs) {
    if (inputs.n != p->n_inputs || is_always_off || kw_thread_slot(s, off_slot))
        return kw_graph_run(s, p->graph, inputs);
    kw_values sources = sources_of(s, p, inputs);
    target on;
    bool can_compile = find_target(s, sources, &on) && is_plain(s, kw_list_value(sources));
    const compilation *c = can_compile ? compilation_for(s, p, &on, sources) : NULL;
    if (!c) return kw_graph_run(s, p->graph, inputs);
    void *stream = on.backend->batch ? kw_current_stream(s, on.device)->handle : NULL;
    if (stream) on.backend->batch(s, stream, true);
    kw_values outputs = c->body->run(s, c->body, variable_sources(s, c, sources));
    if (stream) on.backend->batch(s, stream, false);
    return outputs;
}

kw_values program_run(kw_scope *s, kw_program *p, kw_values inputs) {
    if (!KW_CHECK(s, p, "there is no program to run")) return (kw_values){0};
    kw_scope run = kw_scope_within(s);
    kw_value outputs = kw_value_own(&run, kw_list_value(run_in(&run, p, inputs)));
    kw_scope_close(&run);
    return as_values(kw_give(s, outputs));
}

static kw_values run_as_compiled(kw_scope *s, compiled *self, kw_values inputs) {
    return program_run(s, (kw_program *)self, inputs);
}

static void print_program(kw_scope *s, compiled *self, FILE *out, int indent) {
    kw_program *p = (kw_program *)self;
    pthread_mutex_lock(&p->lock);
    compiled *body = p->latest ? (compiled *)kw_hold(s, kw_object_value(p->latest->body)).object : NULL;
    pthread_mutex_unlock(&p->lock);
    if (!body) fprintf(out, "%*s# not compiled\n", indent, "");
    body = body ?: interpreted(s, p->graph);
    if (body) body->print(s, body, out, indent);
}

const char *program_text(kw_scope *s, kw_program *p) {
    text_stream text;
    open_text_stream(s, &text);
    if (text.file) print_program(s, &p->head, text.file, 0);
    return close_text_stream(s, &text);
}

/* Lifetime */

static void destroy_program(kw_object *object) {
    kw_program *p = (kw_program *)object;
    kw_object_release(p->latest);
    kw_object_release(p->graph);
    free(p->embedded.at);
    free(p->is_written.at);
    pthread_mutex_destroy(&p->lock);
}

static void find_sources(kw_scope *s, kw_program *p) {
    const draft *d = draft_of(s, p->graph);
    if (!d || !RESERVE(s, p->is_written, 1)) return;
    for (int64_t i = 0; i < d->inputs.n; i++) APPEND(s, p->is_written, facts_of(d, kw_ref(d->inputs.at[i])).is_written);
    for (int64_t i = 0; i < d->values.n; i++) {
        if (!d->values.at[i].held) continue;
        APPEND(s, p->embedded, kw_tensor_value(d->values.at[i].held));
        APPEND(s, p->is_written, facts_of(d, kw_ref(i)).is_written);
    }
}

kw_program *program_new(kw_scope *s, const kw_graph *graph, int64_t n_weights) {
    static const kw_type type = {"Compiled", destroy_program};
    if (!KW_CHECK(s, graph && kw_graph_outputs(graph).at, "the graph is not finished")) return NULL;
    int64_t n_inputs = kw_graph_inputs(graph).n;
    KW_CHECK(s, n_weights >= 0 && n_weights <= n_inputs,
             "a graph of %" PRId64 " inputs cannot have %" PRId64 " weights", n_inputs, n_weights);
    kw_program *p = kw_object_new(s, &type, sizeof *p);
    if (!p) return NULL;
    *p = (kw_program){
        {p->head.object, run_as_compiled, print_program}, kw_object_retain((kw_graph *)graph), n_inputs, n_weights};
    pthread_mutex_init(&p->lock, NULL);
    kw_scope work = kw_scope_within(s);
    find_sources(&work, p);
    kw_scope_close(&work);
    return kw_ok(s) ? p : NULL;
}

bool program_writes(const kw_program *p, int64_t position) {
    return p->is_written.at[position];
}

void program_give_up_weights(kw_program *p) {
    p->gives_up_weights = true;
}

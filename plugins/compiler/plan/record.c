/* Makes a plan by running the graph on Meta. A call that the target has a kernel for becomes a step. Any other goes on
 * to its rules, as it would on the target, until only steps and views are left; and the views need no call at all. */
#include "examples.h"
#include "steps.h"

#include <keyway/inspect.h>
#include <keyway/meta.h>
#include <keyway/private/rehearsal.h>
#include <keyway/private/values.h>
#include <keyway/shapes.h>

/* Which input, constant or temporary a storage on Meta represents. */
typedef struct origin {
    kw_storage *storage;    /* Retained, so that no other takes its address. */
    const kw_tensor *whole; /* The example of an input or constant. */
    kw_tensor *constant;
    buffer *buffer;
    kw_storage *marker; /* Retained. The storage of the buffer's stand-ins. */
} origin;

typedef struct recorder {
    meta_watcher head;
    plan *plan;
    const target *on;
    const draft *d;
    const draft_node *node;
    kw_value *values; /* Owned. */
    hash_map origins; /* By storage. */
    ARRAY(origin *) temporaries;
    hash_map recordings; /* By operator. */
    bool is_paused;
} recorder;

static bool is_on_meta(const kw_tensor *t) {
    return t && t->device.key == compiler_keys.meta;
}

/* Buffers */

static origin *origin_of(kw_scope *s, recorder *r, const kw_tensor *t) {
    origin *o = map_add_address(s, &r->origins, t->storage, sizeof *o);
    if (o && !o->storage) o->storage = kw_object_retain(t->storage);
    return o;
}

static void release_origin(void *value) {
    kw_object_release(((origin *)value)->storage);
    kw_object_release(((origin *)value)->marker);
}

static void add_buffer(kw_scope *s, recorder *r, origin *o, const kw_tensor *t, int32_t input) {
    plan *p = r->plan;
    buffer *b = arena_alloc(s, &p->memory, 1, sizeof *b);
    o->marker = kw_object_retain(kw_storage_wrap(s, t->device, b, INT64_MAX, NULL));
    if (!kw_ok(s)) return;
    *b = (buffer){(int32_t)p->buffers.n, input, -1, -1, .dtype = t->dtype, .is_in_arena = input < 0};
    o->buffer = b;
    APPEND(s, p->buffers, b);
    if (input < 0) APPEND(s, r->temporaries, o);
}

static kw_tensor *stand_in(kw_scope *s, kw_tensor *t, void *data) {
    recorder *r = data;
    if (!is_on_meta(t)) return t;
    KW_CHECK(s, is_plain(s, kw_tensor_value(t)), "%s is not a plain dense tensor", kw_tensor_text(s, t));
    origin *o = origin_of(s, r, t);
    if (o && o->constant)
        return t == o->whole ? o->constant
                             : kw_tensor_view(s, o->constant, t->dtype, kw_sizes(t), t->strides, t->offset);
    if (o && !o->buffer) add_buffer(s, r, o, t, -1);
    if (!o || !kw_ok(s)) return t;
    buffer *b = o->buffer;
    if (t == o->whole && b->whole) return (kw_tensor *)b->whole;
    kw_tensor *made = kw_tensor_on(s, o->marker, t->dtype, kw_sizes(t), t->strides, t->offset);
    if (t == o->whole) b->whole = made;
    return made;
}

/* Steps */

/* A result is new memory for the kernel to fill, or an argument that it wrote to. */
static kw_tensor *result_stand_in(kw_scope *s, kw_tensor *t, void *data) {
    recorder *r = data;
    bool is_new = is_on_meta(t) && !map_find_address(&r->origins, t->storage);
    KW_CHECK(s, !is_new || kw_is_dense(t), "a kernel would have to fill %s, which has gaps or repeats",
             kw_tensor_text(s, t));
    return stand_in(s, t, r);
}

static void check_results_are_new(kw_call *c, const recorder *r) {
    for (int i = 0; i < c->n_results && !kw_op_schema(c->op)->writes; i++) {
        for (int64_t j = 0; j < kw_tensor_count(c->results[i]); j++) {
            const kw_tensor *t = kw_tensor_at(c->results[i], j);
            KW_CHECK(kw_call_scope(c), !t || (is_on_meta(t) && !map_find_address(&r->origins, t->storage)),
                     "its kernel may or may not give a view");
        }
    }
}

static void add_step(kw_call *c, recorder *r) {
    kw_scope *s = kw_call_scope(c);
    kw_value args[KW_MAX_ARGS], results[KW_MAX_ARGS];
    for (int i = 0; i < c->n_args; i++) {
        bool is_meta = c->args[i].tag == KW_TAG_DEVICE && c->args[i].device.key == compiler_keys.meta;
        args[i] = is_meta ? kw_device_value(r->on->device) : kw_map_tensors(s, c->args[i], stand_in, r);
    }
    check_results_are_new(c, r);
    for (int i = 0; i < c->n_results; i++) results[i] = kw_map_tensors(s, c->results[i], result_stand_in, r);
    const char *name = r->node && r->node->n_results > 0 ? r->d->values.at[r->node->first_result].name : NULL;
    if (!APPEND(s, r->plan->steps,
                (step){c->op, .written = effects_of(c->op, c->args).written, .node_op = r->node ? r->node->op : c->op,
                       name}))
        return;
    step *added = &r->plan->steps.at[r->plan->steps.n - 1];
    added->args = kw_value_own(s, kw_list_value((kw_values){args, c->n_args}));
    added->results = kw_value_own(s, kw_list_value((kw_values){results, c->n_results}));
}

/* How a call is recorded. */
typedef enum recording { UNKNOWN, ONE_STEP, FOLLOW_RULES, FOLLOW_COMPOSITE } recording;

/* The rules of a copy, a random operator and one that depends on data leave out work on Meta. */
static recording choose_recording(kw_scope *s, const target *on, const kw_op *op) {
    const kw_entry_info *entry = kw_table_entry(s, op, on->device.key, 0);
    if (!entry || entry->outcome != KW_ENTRY_RUNS) return ONE_STEP;
    if (entry->registered_for == kw_find_key(s, "CompositeImplicitAutograd")) return FOLLOW_COMPOSITE;
    bool follows_rules = entry->is_fallback && entry->label && has_word("lowered decomposed", entry->label);
    bool is_whole = kw_op_has_tag(op, "random") || kw_op_has_tag(op, "data_dependent") ||
                    (kw_op_has_tag(op, "copy") && kw_op_schema(op)->writes);
    return follows_rules && !is_whole ? FOLLOW_RULES : ONE_STEP;
}

/* What a mask selects depends on data too. */
static bool indexes_by_mask(const kw_call *c) {
    for (int i = 0; i < c->n_args; i++) {
        for (uint32_t j = 0; kw_op_schema(c->op)->args[i].optional_items && j < c->args[i].n; j++) {
            const kw_tensor *index = kw_tensor_at(c->args[i], j);
            if (index && (index->dtype == KW_BOOL || index->dtype == KW_UINT8)) return true;
        }
    }
    return false;
}

static void watch_call(kw_call *c, kw_kernel kernel, meta_watcher *self) {
    recorder *r = (recorder *)self;
    kw_scope *s = kw_call_scope(c);
    if (r->is_paused) return kernel(c);
    recording *known = map_add_address(s, &r->recordings, c->op, sizeof *known);
    if (!known) return;
    if (*known == UNKNOWN) *known = choose_recording(s, r->on, c->op);
    if (*known == FOLLOW_COMPOSITE) return kernel(c);
    if (*known == FOLLOW_RULES && !indexes_by_mask(c)) return kw_lower(c);
    r->is_paused = true;
    kernel(c);
    r->is_paused = false;
    if (kw_ok(s)) add_step(c, r);
}

/* Running on Meta */

static kw_value value_at(kw_scope *s, int64_t number, void *data) {
    recorder *r = data;
    kw_tensor *constant = r->d->values.at[number].held;
    if (!constant || r->values[number].tag) return r->values[number];
    r->values[number] = kw_value_own(s, example_for(s, r->on, kw_tensor_value(constant)));
    const kw_tensor *example = r->values[number].tensor;
    origin *o = r->plan && is_on_meta(example) ? origin_of(s, r, example) : NULL;
    if (o) *o = (origin){o->storage, example, constant};
    return r->values[number];
}

static void run_nodes(kw_scope *s, recorder *r) {
    kw_scope turn = kw_scope_within(s);
    for (r->node = r->d->first; r->node->op && kw_ok(&turn); r->node = r->node->next) {
        kw_values results = rehearse_node(&turn, r->on, r->node, value_at, r);
        for (int64_t i = 0; i < results.n; i++)
            r->values[r->node->first_result + i] = kw_value_own(&turn, results.at[i]);
        kw_scope_reset(&turn);
    }
    kw_scope_close(&turn);
}

static void destroy_recorder(kw_object *object) {
    recorder *r = (recorder *)object;
    for (int64_t i = 0; r->values && i < r->d->values.n; i++) kw_value_release(r->values[i]);
    free(r->values);
    free(r->temporaries.at);
    map_clear(&r->origins, release_origin);
    map_clear(&r->recordings, NULL);
}

/* Without a plan, it only finds the values. The draft, if there is one, must outlive it. */
static recorder *recorder_new(kw_scope *s, const target *on, const draft *d, plan *p, kw_values examples) {
    static const kw_type type = {"Recorder", destroy_recorder};
    recorder *r = kw_object_new(s, &type, sizeof *r);
    if (!r) return NULL;
    *r = (recorder){{r->head.object, watch_call}, p, on, d};
    if (!d) return r;
    r->values = calloc(d->values.n + 1, sizeof *r->values);
    if (!r->values) kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for %" PRId64 " values", d->values.n);
    for (int64_t i = 0; r->values && i < examples.n; i++) r->values[d->inputs.at[i]] = kw_value_own(s, examples.at[i]);
    return kw_ok(s) ? r : NULL;
}

static kw_value input_example(kw_scope *s, kw_value v, bool keeps_offset) {
    if (v.tag != KW_TAG_TENSOR) return v;
    kw_tensor shape = *v.tensor;
    shape.offset = keeps_offset ? shape.offset : 0;
    return kw_tensor_value(kw_meta_like(s, &shape));
}

static kw_values input_examples(kw_scope *s, const target *on, const kw_graph *original, kw_ints anchors,
                                kw_values inputs, bool keeps_offsets) {
    kw_value *examples = kw_alloc(s, inputs.n + anchors.n, sizeof *examples);
    for (int64_t i = 0; examples && i < inputs.n; i++) examples[i] = input_example(s, inputs.at[i], keeps_offsets);
    const draft *d = examples && anchors.n > 0 ? draft_of(s, original) : NULL;
    recorder *r = d ? recorder_new(s, on, d, NULL, (kw_values){examples, inputs.n}) : NULL;
    if (r) run_nodes(s, r);
    for (int64_t i = 0; r && i < anchors.n; i++) examples[inputs.n + i] = r->values[anchors.at[i]];
    return (kw_values){examples, kw_ok(s) ? inputs.n + anchors.n : 0};
}

static void add_inputs(kw_scope *s, recorder *r, kw_values examples) {
    for (int64_t i = 0; i < examples.n; i++) {
        const kw_tensor *t = kw_tensor_at(examples.at[i], 0);
        origin *o = is_on_meta(t) ? origin_of(s, r, t) : NULL;
        if (o) add_buffer(s, r, o, t, (int32_t)i);
        if (!o || !kw_ok(s)) continue;
        o->whole = t;
        o->buffer->offset = kw_byte_offset(t);
    }
}

static kw_tensor *output_stand_in(kw_scope *s, kw_tensor *t, void *data) {
    kw_tensor *made = stand_in(s, t, data);
    if (kw_ok(s) && buffer_of(made)) buffer_of(made)->is_in_arena = false;
    return made;
}

/* An out= call may resize its target. */
static void check_inputs_kept_shapes(kw_scope *s, kw_values examples, kw_values inputs) {
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) {
        const kw_tensor *t = kw_tensor_at(inputs.at[i], 0);
        KW_CHECK(s, !t || kw_same_ints(kw_sizes(t), kw_sizes(examples.at[i].tensor)), "the graph resizes its input %s",
                 kw_tensor_text(s, t));
    }
}

static void set_outputs(kw_scope *s, recorder *r, kw_value outputs) {
    r->plan->outputs = kw_value_own(s, kw_map_tensors(s, outputs, output_stand_in, r));
    for (int64_t i = 0; i < r->temporaries.n; i++)
        r->temporaries.at[i]->buffer->bytes = r->temporaries.at[i]->storage->bytes;
}

static void record(kw_scope *s, plan *p, const kw_graph *original, const optimized *graph, kw_values inputs,
                   bool reads_offsets) {
    const target *on = &p->workspace->target;
    begin_rehearsal(s, on);
    kw_values examples = input_examples(s, on, original, graph->anchors, inputs, reads_offsets);
    recorder *r = recorder_new(s, on, graph->draft, p, examples);
    if (!r) return;
    add_inputs(s, r, (kw_values){examples.at, inputs.n});
    kw_thread_set_slot(s, compiler_keys.watcher, r);
    run_nodes(s, r);
    check_inputs_kept_shapes(s, examples, inputs);
    if (kw_ok(s)) set_outputs(s, r, map_refs(s, kw_list_value(args_of(r->d->outputs)), value_at, r));
}

static void record_function(kw_scope *s, plan *p, const kw_fusing *job) {
    const target *on = &p->workspace->target;
    begin_rehearsal(s, on);
    kw_values examples = as_values(example_for(s, on, kw_list_value(job->inputs)));
    recorder *r = recorder_new(s, on, NULL, p, examples);
    if (!r) return;
    add_inputs(s, r, examples);
    kw_thread_set_slot(s, compiler_keys.watcher, r);
    job->function(s, examples.at, job->outputs, job->data);
    if (kw_ok(s)) set_outputs(s, r, kw_list_value((kw_values){job->outputs, job->n_outputs}));
}

/* The plan */

static void destroy_plan(kw_object *object) {
    plan *p = (plan *)object;
    for (int64_t i = 0; i < p->steps.n; i++) {
        kw_value_release(p->steps.at[i].args);
        kw_value_release(p->steps.at[i].results);
    }
    kw_value_release(p->outputs);
    release_fixed_buffers(p, p->kept);
    kw_object_release(p->workspace);
    free(p->steps.at);
    free(p->buffers.at);
    free(p->notes.at);
    arena_free(&p->memory);
}

static void print_steps(kw_scope *s, const plan *p, bool fixed_ones, FILE *out, int indent) {
    for (const step *each = p->steps.at; each < p->steps.at + p->steps.n; each++) {
        if (each->is_fixed == fixed_ones)
            print_call(s, out, indent, each->op, as_values(each->args), as_values(each->results));
    }
}

static void print_plan(kw_scope *s, compiled *self, FILE *out, int indent) {
    const plan *p = (const plan *)self;
    if (p->n_fixed_steps > 0)
        fprintf(out, "%*s# %" PRId64 " steps in the first run alone\n", indent, "", p->n_fixed_steps);
    print_steps(s, p, true, out, indent);
    if (p->steps.n > p->n_fixed_steps)
        fprintf(out, "%*s# %" PRId64 " steps, with %zu bytes of temporaries\n", indent, "",
                p->steps.n - p->n_fixed_steps, p->arena_bytes);
    print_steps(s, p, false, out, indent);
}

static plan *empty_plan(kw_scope *s, workspace *w) {
    static const kw_type type = {"Compiled", destroy_plan};
    plan *p = kw_object_new(s, &type, sizeof *p);
    if (p) *p = (plan){{p->head.object, run_plan, print_plan}, kw_object_retain(w)};
    return p;
}

compiled *plan_new(kw_scope *s, workspace *w, const kw_graph *original, const optimized *graph, kw_values inputs,
                   bool reads_offsets, size_t *bytes) {
    enum { BYTES_OF_A_STEP = 1500 }; /* With its tensors. */
    plan *p = empty_plan(s, w);
    if (!p) return NULL;
    kw_scope rehearsal = kw_scope_within(s);
    record(&rehearsal, p, original, graph, inputs, reads_offsets);
    kw_scope_close(&rehearsal);
    shorten_plan(s, p, false);
    find_fixed_steps(s, p);
    place_buffers(s, p);
    *bytes = p->steps.n * BYTES_OF_A_STEP + p->fixed_bytes;
    if (kw_ok(s)) list_notes(s, p);
    return kw_ok(s) ? &p->head : NULL;
}

bool plan_and_run(kw_scope *s, const kw_fusing *job) {
    target on;
    if (!find_target(s, job->inputs, &on) || !is_plain(s, kw_list_value(job->inputs)) || on.autocast_state ||
        !has_own_kernel(&on, kw_op_named(s, "fused::map")))
        return false;
    kw_scope attempt = kw_scope_within(s);
    plan *p = empty_plan(&attempt, workspace_new(&attempt, &on));
    kw_scope rehearsal = kw_scope_within(&attempt);
    if (p) record_function(&rehearsal, p, job);
    kw_scope_close(&rehearsal);
    if (p) shorten_plan(&attempt, p, job->skips_checks);
    if (p) place_buffers(&attempt, p);
    compiled *made = p && kw_ok(&attempt) ? kw_object_retain(&p->head) : NULL;
    kw_error_clear(&attempt);
    kw_scope_close(&attempt);
    if (!made) return false;
    kw_values outputs = run_plan(s, made, job->inputs);
    for (int64_t i = 0; i < job->n_outputs; i++) job->outputs[i] = i < outputs.n ? outputs.at[i] : kw_none();
    kw_object_release(made);
    return true;
}

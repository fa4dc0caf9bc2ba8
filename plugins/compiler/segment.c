#include "segment.h"

#include "passes/passes.h"
#include "plan/plan.h"

#include <keyway/private/values.h>
#include <keyway/shapes.h>

/* The bindings of a segment take at most this much, beyond the few that are always kept. */
enum { MOST_BYTES = 8 << 20, FEWEST_BINDINGS = 4, BYTES_OF_A_BACKENDS_PROGRAMS = MOST_BYTES / 32 };

/* The runs whose inputs had the same shapes. */
typedef struct binding {
    struct binding *next; /* It was used less recently. */
    compiled *bound;      /* Retained. NULL while they go node by node. */
    kw_value refusal;     /* A string, once they are known to do so for good. */
    int64_t n_runs;
    size_t bytes;
    int64_t n_words;
    int64_t shapes[];
} binding;

typedef struct segment {
    compiled head;
    kw_graph *graph;      /* Retained. */
    workspace *workspace; /* Retained. */
    ARRAY(int64_t) written_inputs;
    bool reads_offsets, is_final;

    pthread_mutex_t lock;
    bool was_optimized, has_spent_weights;
    optimized optimized; /* Its draft is retained, and its anchors are those of `anchors`. */
    kw_value anchors;
    kw_value kinds;   /* Of the inputs that it was optimized for. */
    compiled *pieces; /* Retained, or NULL. They serve inputs of those kinds, in place of any binding. */

    /* Retained, or NULL. Numbers such as the sizes of a split may be new in nearly every run, and planning costs more
     * than it saves in one. So after a few plans, the first run with new numbers takes the optimized graph as it is. */
    compiled *unplanned;
    int64_t n_plans;
    binding *bindings;
} segment;

/* Describing inputs */

/* What the passes may rely on in an input. */
static int64_t kind_of(kw_value v) {
    const kw_tensor *t = kw_tensor_at(v, 0);
    return t ? v.tag | t->dtype << 8 | t->dim << 16 | (int64_t)t->device.key << 24 : v.tag;
}

static kw_ints kinds_of(kw_scope *s, kw_values inputs) {
    int64_t *kinds = kw_alloc(s, inputs.n, sizeof *kinds);
    for (int64_t i = 0; kinds && i < inputs.n; i++) kinds[i] = kind_of(inputs.at[i]);
    return (kw_ints){kinds, kinds ? inputs.n : 0};
}

/* All that a binding relies on. */
static kw_ints shapes_of(kw_scope *s, const segment *g, kw_values inputs) {
    int64_t n = 0;
    for (int64_t i = 0; i < inputs.n; i++)
        n += 2 + (inputs.at[i].tag == KW_TAG_TENSOR ? 2 * inputs.at[i].tensor->dim : 0);
    int64_t *words = kw_alloc(s, n, sizeof *words), *next = words;
    for (int64_t i = 0; words && i < inputs.n; i++) {
        const kw_tensor *t = kw_tensor_at(inputs.at[i], 0);
        *next++ = kind_of(inputs.at[i]);
        *next++ = !t ? inputs.at[i].i : g->reads_offsets ? t->offset : 0;
        for (int32_t d = 0; t && d < t->dim; d++) {
            *next++ = t->sizes[d];
            *next++ = t->strides[d];
        }
    }
    return (kw_ints){words, words ? n : 0};
}

static bool is_bindable(kw_scope *s, const target *on, kw_value v) {
    if (v.tag != KW_TAG_TENSOR) return v.tag <= KW_TAG_FLOAT;
    return kw_same_device(v.tensor->device, on->device) && !(v.tensor->flags & KW_IS_WRAPPED_NUMBER) && is_plain(s, v);
}

/* A plan takes each input for memory of its own, and leaves out the layer that protects inference tensors. */
static bool can_write(kw_scope *s, const segment *g, kw_values inputs) {
    kw_scope work = kw_scope_within(s);
    hash_map *writers = scoped_map(&work); /* By storage: the position of an input that is written. */
    bool can = true;
    for (int64_t i = 0; i < g->written_inputs.n && kw_ok(&work); i++) {
        const kw_tensor *t = kw_tensor_at(inputs.at[g->written_inputs.at[i]], 0);
        int64_t *position = t ? map_add_address(&work, writers, t->storage, sizeof *position) : NULL;
        if (position) *position = g->written_inputs.at[i];
        can &= !t || !(t->flags & KW_IS_INFERENCE) || kw_inference_mode(s);
    }
    for (int64_t i = 0; can && i < inputs.n && kw_ok(&work); i++) {
        const int64_t *position =
            inputs.at[i].tag == KW_TAG_TENSOR ? map_find_address(writers, inputs.at[i].tensor->storage) : NULL;
        can = !position || *position == i;
    }
    kw_scope_close(&work);
    return can && kw_ok(s);
}

static bool can_bind(kw_scope *s, const segment *g, kw_values inputs) {
    bool can = true;
    for (int64_t i = 0; can && i < inputs.n; i++) can = is_bindable(s, &g->workspace->target, inputs.at[i]);
    return can && (g->written_inputs.n == 0 || can_write(s, g, inputs));
}

/* Binding */

static bool takes_number(kw_values inputs) {
    bool takes = false;
    for (int64_t i = 0; i < inputs.n; i++) takes |= inputs.at[i].tag == KW_TAG_INT;
    return takes;
}

static void optimize_once(kw_scope *s, segment *g, kw_values inputs) {
    if (g->was_optimized || g->is_final) return;
    kw_scope work = kw_scope_within(s);
    optimized made = optimize_segment(&work, g->graph, g->workspace, inputs);
    g->anchors = kw_value_own(&work, kw_ints_value(made.anchors));
    g->kinds = kw_value_own(&work, kw_ints_value(kinds_of(&work, inputs)));
    g->was_optimized = kw_ok(&work);
    if (g->was_optimized)
        g->optimized =
            (optimized){kw_object_retain(made.draft), as_ints(g->anchors), .spends_weights = made.spends_weights};
    bool may_vary = g->was_optimized && takes_number(inputs) && (made.anchors.n == 0 || !g->reads_offsets);
    const kw_graph *graph = may_vary ? without_anchors(&work, &made) : NULL;
    if (graph) {
        g->pieces = kw_object_retain(cut_at_numbers(&work, graph, g->workspace, inputs));
        g->unplanned = g->pieces ? NULL : kw_object_retain(interpreted(&work, graph));
    }
    if (!g->was_optimized) kw_value_release(g->anchors);
    if (!g->was_optimized) g->anchors = kw_none();
    kw_error_clear(&work);
    kw_scope_close(&work);
}

static bool needs_no_anchor(const segment *g, kw_values inputs) {
    bool holds = true;
    for (int64_t i = 0; g->optimized.anchors.n > 0 && i < inputs.n; i++)
        holds &= inputs.at[i].tag != KW_TAG_TENSOR || kw_is_contiguous(inputs.at[i].tensor);
    return holds;
}

/* What the optimized graph does not suit is planned as it is. */
static compiled *plan_for(kw_scope *s, segment *g, const binding *b, kw_values inputs, size_t *bytes) {
    optimize_once(s, g, inputs);
    if (g->was_optimized && kw_same_ints(kinds_of(s, inputs), as_ints(g->kinds))) {
        g->has_spent_weights |= g->pieces && g->optimized.spends_weights;
        compiled *ready = g->pieces ?: b->n_runs == 1 && g->n_plans >= FEWEST_BINDINGS ? g->unplanned : NULL;
        *bytes = 0;
        if (ready && needs_no_anchor(g, inputs)) return ready;
        compiled *plan = plan_new(s, g->workspace, g->graph, &g->optimized, inputs, g->reads_offsets, bytes);
        g->n_plans += plan != NULL;
        g->has_spent_weights |= plan && g->optimized.spends_weights;
        if (plan || g->has_spent_weights) return plan;
        kw_error_clear(s);
        /* The graph as it is reads the weights, so the optimized one may then never run. */
        if (g->optimized.spends_weights) g->was_optimized = false, g->is_final = true;
    }
    return plan_new(s, g->workspace, g->graph, &(optimized){draft_of(s, g->graph)}, inputs, g->reads_offsets, bytes);
}

/* If planning fails, the run goes node by node, and reports any error that is the model's. But an error of a backend's
 * own compiler fails the run. */
static void bind(kw_scope *s, segment *g, binding *b, kw_values inputs) {
    const target *on = &g->workspace->target;
    kw_scope work = kw_scope_within(s);
    size_t bytes = BYTES_OF_A_BACKENDS_PROGRAMS;
    compiled *bound =
        on->backend->compile ? compile_on_backend(&work, on, g->graph, inputs) : plan_for(&work, g, b, inputs, &bytes);
    kw_object_release(b->bound);
    b->bound = kw_ok(&work) ? kw_object_retain(bound) : NULL;
    b->bytes += b->bound ? bytes : 0;
    if (!b->bound && !on->backend->compile && !g->has_spent_weights) {
        kw_scope fault = kw_scope_open();
        kw_error_move(&fault, &work);
        if (kw_error_kind(&fault) != KW_OUT_OF_MEMORY)
            b->refusal = kw_value_own(&work, kw_string_value(kw_error_message(&fault)));
        kw_scope_close(&fault);
    }
    kw_scope_close(&work);
}

static void free_bindings(binding *b) {
    for (binding *next; b; b = next) {
        next = b->next;
        kw_object_release(b->bound);
        kw_value_release(b->refusal);
        free(b);
    }
}

static void drop_least_recent(segment *g) {
    binding **link = &g->bindings;
    size_t bytes = 0;
    for (int n = 0; *link && ((bytes += (*link)->bytes) <= MOST_BYTES || n < FEWEST_BINDINGS); n++)
        link = &(*link)->next;
    free_bindings(*link);
    *link = NULL;
}

/* It becomes the first. NULL if there is no memory for a new one. */
static binding *binding_for(segment *g, kw_ints shapes) {
    size_t key_bytes = shapes.n * sizeof *shapes.at;
    binding **link = &g->bindings;
    while (*link && ((*link)->n_words != shapes.n || memcmp((*link)->shapes, shapes.at, key_bytes) != 0))
        link = &(*link)->next;
    binding *b = *link;
    if (b) {
        *link = b->next;
    } else {
        enum { LEAST_BYTES = MOST_BYTES / 512 }; /* Keeps the list short. */
        drop_least_recent(g);
        b = malloc(sizeof *b + key_bytes);
        if (!b) return NULL;
        *b = (binding){.bytes = LEAST_BYTES, .n_words = shapes.n};
        memcpy(b->shapes, shapes.at, key_bytes);
    }
    b->next = g->bindings;
    return g->bindings = b;
}

/* The scope owns it. NULL for a run that goes node by node. */
static compiled *bound_for(kw_scope *s, segment *g, kw_values inputs) {
    kw_ints shapes = shapes_of(s, g, inputs);
    if (!kw_ok(s)) return NULL;
    pthread_mutex_lock(&g->lock);
    bool has_pieces = g->pieces && g->bindings && g->bindings->bound == g->pieces && needs_no_anchor(g, inputs) &&
                      kw_same_ints(kinds_of(s, inputs), as_ints(g->kinds));
    binding *b = has_pieces ? g->bindings : binding_for(g, shapes);
    const kw_backend *backend = g->workspace->target.backend;
    bool is_due = b && (!b->bound || b->bound == g->unplanned) && !b->refusal.tag &&
                  b->n_runs++ >= (backend->compile ? backend->plain_runs : 0);
    if (is_due) bind(s, g, b, inputs);
    compiled *bound = b ? (compiled *)kw_hold(s, kw_object_value(b->bound)).object : NULL;
    pthread_mutex_unlock(&g->lock);
    return bound;
}

static kw_values run_segment(kw_scope *s, compiled *self, kw_values inputs) {
    segment *g = (segment *)self;
    compiled *bound = can_bind(s, g, inputs) ? bound_for(s, g, inputs) : NULL;
    if (!bound) {
        if (g->has_spent_weights) kw_fail(s, KW_INTERNAL, "the weights were given up for other inputs than these");
        return kw_graph_run(s, g->graph, inputs);
    }
    /* What is bound need not go through the layer that counts writes. */
    for (int64_t i = 0; i < g->written_inputs.n; i++) {
        const kw_tensor *t = kw_tensor_at(inputs.at[g->written_inputs.at[i]], 0);
        if (t) kw_storage_changed(t->storage);
    }
    return bound->run(s, bound, inputs);
}

static void print_segment(kw_scope *s, compiled *self, FILE *out, int indent) {
    segment *g = (segment *)self;
    pthread_mutex_lock(&g->lock);
    const binding *b = g->bindings;
    compiled *bound = b ? (compiled *)kw_hold(s, kw_object_value(b->bound)).object : NULL;
    if (!bound)
        fprintf(out, "%*s# node by node%s%s\n", indent, "", b && b->refusal.tag ? ": " : "",
                b && b->refusal.tag ? b->refusal.string : "");
    pthread_mutex_unlock(&g->lock);
    bound = bound ?: interpreted(s, g->graph);
    if (bound) bound->print(s, bound, out, indent);
}

/* Lifetime */

static void destroy_segment(kw_object *object) {
    segment *g = (segment *)object;
    free_bindings(g->bindings);
    kw_object_release(g->pieces);
    kw_object_release(g->unplanned);
    kw_object_release(g->optimized.draft);
    kw_value_release(g->anchors);
    kw_value_release(g->kinds);
    kw_object_release(g->workspace);
    kw_object_release(g->graph);
    free(g->written_inputs.at);
    pthread_mutex_destroy(&g->lock);
}

compiled *segment_new(kw_scope *s, const kw_graph *graph, workspace *w, bool is_final) {
    static const kw_type type = {"Compiled", destroy_segment};
    segment *g = kw_object_new(s, &type, sizeof *g);
    if (!g) return NULL;
    *g = (segment){{g->head.object, run_segment, print_segment},
                   kw_object_retain((kw_graph *)graph),
                   kw_object_retain(w),
                   .is_final = is_final};
    pthread_mutex_init(&g->lock, NULL);
    const draft *d = draft_of(s, graph);
    if (!d) return NULL;
    for (int64_t i = 0; i < d->inputs.n; i++) {
        if (facts_of(d, kw_ref(d->inputs.at[i])).is_written) APPEND(s, g->written_inputs, i);
    }
    FOR_EACH_NODE(node, d) g->reads_offsets |= node->effects.reads_layout;
    return kw_ok(s) ? &g->head : NULL;
}

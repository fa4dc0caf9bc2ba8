/* From the trace to a program. Traces that differ only in some numbers, such as a learning rate, share one: a number is
 * a constant of the program until it is seen to change, and an input from then on. */
#include "lazy.h"

#include <keyway/compiler.h>
#include <keyway/private/values.h>
#include <keyway/shapes.h>
#include <string.h>

enum { MOST_PROGRAMS = 64 };

typedef struct number {
    kw_value value;
    bool varies;
} number;

/* All that a program depends on. */
typedef struct structure {
    ARRAY(int64_t) words;
    ARRAY(number) numbers;
    kw_program *program; /* Retained. */
} structure;

static structure cache[MOST_PROGRAMS]; /* The most recently used first. */

static void free_structure(void *data) {
    structure *freed = data;
    free(freed->words.at);
    free(freed->numbers.at);
    kw_object_release(freed->program);
}

/* The integers of prim::random are its place in the generator's stream. */
static bool may_vary(const kw_op *op, kw_value v) {
    return v.tag == KW_TAG_FLOAT || (v.tag == KW_TAG_INT && strcmp(kw_op_name(op), "prim::random") == 0);
}

static void describe_bytes(kw_scope *s, structure *d, const void *bytes, size_t size) {
    int64_t n = (int64_t)(size / sizeof(int64_t)) + 1;
    if (!RESERVE(s, d->words, n)) return;
    d->words.at[d->words.n + n - 1] = 0;
    if (size > 0) memcpy(d->words.at + d->words.n, bytes, size);
    d->words.n += n;
}

static void describe_value(kw_scope *s, structure *d, const kw_op *op, kw_value v) {
    APPEND(s, d->words, (int64_t)v.tag << 32 | v.n);
    if (may_vary(op, v)) return (void)APPEND(s, d->numbers, (number){v});
    switch (v.tag) {
    case KW_TAG_COMPLEX:
    case KW_TAG_FLOATS:
    case KW_TAG_INTS: return describe_bytes(s, d, v.pointer, v.n * sizeof(int64_t));
    case KW_TAG_STRING: return describe_bytes(s, d, v.string, strlen(v.string));
    case KW_TAG_LIST:
        for (uint32_t i = 0; i < v.n; i++) describe_value(s, d, op, v.list[i]);
        return;
    default: APPEND(s, d->words, v.i);
    }
}

/* The shapes of the inputs are no part of it, as a program binds to each. */
static void describe_trace(kw_scope *s, structure *d, kw_values outputs) {
    APPEND(s, d->words, pending.default_dtype);
    for (int64_t i = 0; i < pending.inputs.n; i++) APPEND(s, d->words, pending.inputs.at[i].value);
    for (const traced_call *call = pending.calls.at; call < pending.calls.at + pending.calls.n; call++) {
        APPEND(s, d->words, (intptr_t)call->op);
        APPEND(s, d->words, call->n_results);
        describe_value(s, d, call->op, call->args);
    }
    describe_value(s, d, NULL, kw_list_value(outputs));
}

typedef struct builder {
    kw_graph *graph;
    int64_t *renumbered;
    const number *next_number;
    int64_t next_unboxed;
} builder;

static kw_value graph_value(kw_scope *s, builder *b, const kw_op *op, kw_value v) {
    if (v.tag == KW_TAG_REF) return kw_ref(b->renumbered[v.i]);
    if (may_vary(op, v) && b->next_number++->varies) return kw_ref(b->next_unboxed++);
    if (v.tag != KW_TAG_LIST) return v;
    kw_value *items = kw_alloc(s, v.n, sizeof *items);
    for (uint32_t i = 0; i < v.n && items; i++) items[i] = graph_value(s, b, op, v.list[i]);
    return kw_list_value((kw_values){items, items ? v.n : 0});
}

/* Numbers come as tensors, as a program is bound anew for each value of a number among its inputs. The compiler cuts
 * the graph where they are read, so that comes first. */
static void add_varying_numbers(kw_scope *s, builder *b, const structure *d) {
    int64_t first = kw_graph_value_count(b->graph);
    for (int64_t i = 0; i < d->numbers.n; i++) {
        if (d->numbers.at[i].varies) kw_graph_add_input(s, b->graph);
    }
    b->next_unboxed = kw_graph_value_count(b->graph);
    for (int64_t boxed = first; boxed < b->next_unboxed; boxed++)
        kw_graph_add_node(s, b->graph, kw_find_op(s, "aten::_local_scalar_dense"), KW_VALUES(kw_ref(boxed)), NULL, 1);
}

/* Its inputs are a tensor that tells the compiler the device, those of the trace, and the numbers that vary. */
static kw_program *compile_trace(kw_scope *s, const structure *d, kw_values outputs) {
    builder b = {kw_graph_new(s), kw_alloc(s, pending.n_values, sizeof(int64_t)), d->numbers.at};
    kw_graph_add_input(s, b.graph);
    for (int64_t i = 0; i < pending.inputs.n && kw_ok(s); i++)
        b.renumbered[pending.inputs.at[i].value] = kw_graph_add_input(s, b.graph);
    if (kw_ok(s)) add_varying_numbers(s, &b, d);
    for (const traced_call *call = pending.calls.at; call < pending.calls.at + pending.calls.n && kw_ok(s); call++) {
        kw_values args = as_values(graph_value(s, &b, call->op, call->args));
        int64_t first = kw_graph_add_node(s, b.graph, call->op, args, NULL, call->n_results);
        for (int64_t i = 0; i < call->n_results; i++) b.renumbered[call->first_result + i] = first + i;
    }
    if (!kw_ok(s)) return NULL;
    kw_graph_finish(s, b.graph, as_values(graph_value(s, &b, NULL, kw_list_value(outputs))));
    counts.n_compiled++;
    return kw_compile(s, b.graph, 0);
}

static bool has_same_words(const structure *a, const structure *b) {
    return a->words.n == b->words.n && memcmp(a->words.at, b->words.at, a->words.n * sizeof(int64_t)) == 0;
}

/* Puts the trace's structure, with its program, at the front of the cache. `d` gets the entry that this replaces. */
static void find_program(kw_scope *s, structure *d, kw_values outputs) {
    int at = 0;
    while (at < MOST_PROGRAMS - 1 && !has_same_words(&cache[at], d)) at++;
    bool is_known = has_same_words(&cache[at], d), is_current = is_known;
    for (int64_t i = 0; i < d->numbers.n && is_known; i++) {
        const number *before = &cache[at].numbers.at[i];
        d->numbers.at[i].varies = before->varies || before->value.i != d->numbers.at[i].value.i;
        is_current &= d->numbers.at[i].varies == before->varies;
    }
    d->program = kw_object_retain(is_current ? cache[at].program : compile_trace(s, d, outputs));
    if (!kw_ok(s)) return;
    structure replaced = cache[at];
    memmove(cache + 1, cache, at * sizeof *cache);
    *cache = *d;
    *d = replaced;
}

static kw_values program_inputs(kw_scope *s, const structure *d) {
    kw_value *inputs = kw_alloc(s, 1 + pending.inputs.n + d->numbers.n, sizeof *inputs), *end = inputs;
    if (!inputs) return (kw_values){0};
    *end++ = kw_tensor_value(kw_tensor_new(s, target_device(s), KW_FLOAT32, KW_INTS(0), NULL));
    for (int64_t i = 0; i < pending.inputs.n; i++) *end++ = kw_tensor_value(pending.inputs.at[i].tensor);
    for (int64_t i = 0; i < d->numbers.n; i++) {
        if (d->numbers.at[i].varies) *end++ = kw_tensor_value(tensor_for_caller(s, d->numbers.at[i].value));
    }
    return (kw_values){inputs, end - inputs};
}

/* The cell takes over the result's storage, if that is laid out as Meta foretold and nothing else has it. */
static void fill(kw_scope *s, cell *c, kw_tensor *result) {
    const kw_tensor *layout = c->layout;
    if (!KW_CHECK(s, result && result->dtype == layout->dtype && kw_same_ints(kw_sizes(result), kw_sizes(layout)),
                  "the target gave %s where Meta gave %s", kw_value_text(s, kw_tensor_value(result)),
                  kw_tensor_text(s, layout))) {
        return;
    }
    if (result->offset == 0 && kw_same_ints(kw_strides(result), kw_strides(layout)) &&
        result->storage->object.refs == 1) {
        c->real = kw_object_retain(result->storage);
        return;
    }
    kw_storage *real = real_storage(s, c);
    kw_copy_(s, kw_tensor_on(s, real, layout->dtype, kw_sizes(layout), layout->strides, 0), result);
}

static void run_calls(kw_scope *s) {
    cell **wanted = kw_alloc(s, pending.cells.n, sizeof(cell *));
    kw_value *outputs = kw_alloc(s, pending.cells.n, sizeof *outputs);
    structure *d = kw_alloc(s, 1, sizeof *d);
    if (!kw_ok(s)) return;
    kw_defer(s, free_structure, d);
    int64_t n = 0;
    for (int64_t i = 0; i < pending.cells.n; i++) {
        wanted[n] = pending.cells.at[i];
        if (wanted[n]->is_made && !wanted[n]->is_freed) outputs[n] = kw_ref(wanted[n]->value), n++;
    }
    describe_trace(s, d, (kw_values){outputs, n});
    if (kw_ok(s)) find_program(s, d, (kw_values){outputs, n});
    if (!kw_ok(s)) return;
    kw_values results = kw_program_run(s, cache->program, program_inputs(s, cache));
    for (int64_t i = 0; i < results.n; i++) fill(s, wanted[i], results.at[i].tensor);
    counts.n_runs++;
}

static void leave_trace(kw_scope *s, cell *c) {
    if (!kw_ok(s) && (c->is_made || c->is_written) && !c->failure) c->failure = strdup(kw_error_message(s));
    if (c->is_written && c->real) kw_storage_changed(c->real);
    kw_release(c->layout);
    c->layout = NULL;
    c->first_reader = NULL;
    c->is_traced = c->is_written = c->is_made = false;
    kw_object_release(c);
}

void run_trace(kw_scope *outer) {
    if (!kw_ok(outer)) return;
    kw_scope scope = kw_scope_within(outer), *s = &scope;
    kw_below_layers(s);
    if (pending.calls.n > 0) {
        kw_set_default_dtype(s, pending.default_dtype);
        run_calls(s);
    }
    kw_error_context(s, "in the calls that the lazy device had put off");
    for (int64_t i = 0; i < pending.cells.n; i++) leave_trace(s, pending.cells.at[i]);
    for (int64_t i = 0; i < pending.inputs.n; i++) kw_release(pending.inputs.at[i].tensor);
    for (int64_t i = 0; i < pending.calls.n; i++) kw_value_release(pending.calls.at[i].args);
    pending.cells.n = pending.inputs.n = pending.calls.n = pending.n_values = 0;
    kw_scope_close(s);
}

static void empty_cache(kw_scope *outer) {
    kw_scope scope = kw_scope_within(outer), *s = &scope;
    lock_trace(s);
    run_trace(s);
    for (int i = 0; i < MOST_PROGRAMS && kw_ok(s); i++) {
        free_structure(&cache[i]);
        cache[i] = (structure){0};
    }
    if (kw_ok(s)) {
        free(pending.calls.at);
        free(pending.inputs.at);
        free(pending.cells.at);
        pending = (trace){0};
    }
    kw_scope_close(s);
}

lazy_counts counts = {sizeof counts, .empty_cache = empty_cache};

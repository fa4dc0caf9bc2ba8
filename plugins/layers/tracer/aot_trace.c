/* Tracing a function and its gradient into one graph. From the top down a call meets autograd, functionalization, any
 * wrapper subclasses, the recorder and fake tensors, so the graph has neither writes nor subclasses. */
#include "aot.h"
#include "shared/places.h"

#include <keyway/autograd.h>
#include <keyway/keyway.h>
#include <keyway/private/values.h>
#include <stdlib.h>

/* Each list has an item for each input. */
typedef struct tracing {
    aot *made;
    recorder *recorder;
    kw_tensor **fakes;
    kw_tensor **wrappers; /* What the function is given. */
    kw_tensor **anchors;  /* Leaves for autograd, whose gradients are the inputs'; or NULL. */
    list_places inputs;
} tracing;

static void destroy_aot(kw_object *object) {
    aot *ended = (aot *)object;
    kw_object_release((kw_graph *)ended->pair.forward);
    kw_object_release((kw_graph *)ended->pair.backward);
    kw_object_release(ended->forward);
    kw_object_release(ended->backward);
    for (int64_t i = 0; i < ended->n_inputs; i++) {
        kw_release(ended->inputs[i].like);
        kw_release(ended->inputs[i].grad_like);
    }
    for (int64_t i = 0; i < ended->n_outputs; i++) kw_value_release(ended->outputs[i].like);
    free(ended->outputs);
}

kw_values all_leaves(kw_scope *s, kw_tensors tensors) {
    int64_t n = 0;
    for (int64_t i = 0; i < tensors.n; i++) n += kw_leaves(s, tensors.at[i]).n;
    kw_value *leaves = kw_alloc(s, n, sizeof *leaves);
    n = 0;
    for (int64_t i = 0; i < tensors.n && kw_ok(s); i++) {
        kw_tensors own = kw_leaves(s, tensors.at[i]);
        for (int64_t j = 0; j < own.n; j++) leaves[n++] = kw_tensor_value(own.at[j]);
    }
    return (kw_values){leaves, n};
}

static void record_leaves(kw_scope *s, recorder *r, kw_tensor *t, const char *name) {
    kw_tensors leaves = kw_leaves(s, t);
    for (int64_t i = 0; i < leaves.n; i++) {
        record_input(s, r, leaves.at[i], name && leaves.n > 1 ? kw_format(s, "%s_%" PRId64, name, i) : name);
    }
}

/* The history is kept on the wrappers, so the fakes under them have none. */
static void declare_inputs(kw_scope *s, tracing *t, kw_tensors inputs, const kw_trace_options *options) {
    kw_tensors converted = enter_fake(s, inputs, options->device);
    for (int64_t i = 0; i < converted.n && kw_ok(s); i++) {
        int64_t first = first_place(t->inputs, inputs.at[i]);
        if (first != NO_INPUT) {
            t->fakes[i] = first < i ? t->fakes[first] : kw_detach(s, converted.at[i]);
            bool needs_grad = kw_grad_enabled(s) && kw_requires_grad(s, inputs.at[i]);
            t->made->inputs[i] = (aot_input){kw_retain(kw_detach(s, converted.at[i])), needs_grad};
        }
        record_leaves(s, t->recorder, t->fakes[i], i < options->input_names.n ? options->input_names.at[i] : NULL);
    }
}

typedef struct borrowed {
    kw_object object;
    kw_tensor *tensor;
} borrowed;

static kw_tensors give_borrowed(kw_scope *s, kw_function_context *context, kw_tensors anchor) {
    (void)s, (void)anchor;
    return (kw_tensors){&((borrowed *)context->state)->tensor, 1};
}

static kw_tensors pass_gradient(kw_scope *s, kw_function_context *context, kw_tensors gradient) {
    (void)s, (void)context;
    return gradient;
}

static const kw_function input_history = {sizeof input_history, "AOTInput", give_borrowed, pass_gradient};

/* An input that is no leaf may be written to, so its wrapper must be no leaf either. */
static void start_history(kw_scope *s, tracing *t, kw_tensors inputs, int64_t i) {
    static const kw_type type = {"BorrowedTensor"};
    int64_t first = first_place(t->inputs, inputs.at[i]);
    if (!t->made->inputs[i].needs_grad) return;
    if (first < i) {
        t->wrappers[i] = t->wrappers[first];
    } else if (!kw_grad_fn_name(s, inputs.at[i])) {
        t->anchors[i] = kw_set_requires_grad(s, t->wrappers[i], true);
    } else {
        t->anchors[i] = kw_set_requires_grad(s, kw_empty_like(s, t->wrappers[i]), true);
        borrowed *state = kw_object_new(s, &type, sizeof *state);
        if (state) state->tensor = t->wrappers[i];
        kw_tensors given = kw_apply_function(s, &input_history, (kw_object *)state, KW_TENSORS(t->anchors[i]));
        if (given.n > 0) t->wrappers[i] = given.at[0];
    }
}

/* The wrappers of inputs that share a storage are not views of each other to autograd. */
static bool find_dirty(kw_scope *s, const tracing *t, list_places storages, int64_t i) {
    kw_tensor *wrapper = t->wrappers[i];
    const char *history = wrapper ? kw_grad_fn_name(s, wrapper) : NULL;
    if (!history || strcmp(history, input_history.name) == 0) return false;
    for (int64_t other = first_place(storages, wrapper->storage); other >= 0; other = storages.next[other]) {
        if (t->wrappers[other] == wrapper) continue;
        kw_fail(s, KW_UNSUPPORTED,
                "a differentiable write to input %" PRId64 " cannot be traced, as input %" PRId64 " shares its storage",
                i, other);
    }
    return true;
}

/* The function's own outputs and the dirty inputs, as wrappers. */
static kw_values gather_outputs(kw_scope *s, tracing *t, kw_values own) {
    aot *made = t->made;
    kw_value *all = kw_alloc(s, own.n + made->n_inputs, sizeof *all);
    kw_tensor **returned = kw_alloc(s, own.n, sizeof *returned);
    if (!kw_ok(s)) return (kw_values){0};
    int64_t n = made->n_own_outputs = own.n;
    for (int64_t i = 0; i < own.n; i++) {
        all[i] = own.at[i];
        if (all[i].tag == KW_TAG_TENSOR) returned[i] = all[i].tensor;
        if (can_list_tensors(all[i])) {
            kw_fail(s, KW_UNSUPPORTED, "output %" PRId64 " is a list; return its items instead", i);
        }
    }
    kw_tensors wrappers = {t->wrappers, made->n_inputs};
    list_places outputs = index_places(s, (kw_tensors){returned, own.n}, BY_TENSOR);
    list_places inputs = index_places(s, wrappers, BY_TENSOR);
    list_places storages = index_places(s, wrappers, BY_STORAGE);
    for (int64_t i = 0; i < made->n_inputs; i++) {
        made->inputs[i].is_dirty = find_dirty(s, t, storages, i);
        bool is_listed = first_place(outputs, t->wrappers[i]) >= 0 || first_place(inputs, t->wrappers[i]) < i;
        if (made->inputs[i].is_dirty && !is_listed) all[n++] = kw_tensor_value(t->wrappers[i]);
    }
    return (kw_values){all, n};
}

/* Ends the forward half with the writes to inputs. Returns the fake tensor, or NULL, of each output. */
static kw_tensors end_forward(kw_scope *s, tracing *t, kw_values outputs) {
    aot *made = t->made;
    kw_tensors wrappers = {t->wrappers, made->n_inputs};
    kw_values inner = kw_finish_functional(s, (kw_tensors){t->fakes, made->n_inputs}, wrappers, outputs);
    made->outputs = calloc(inner.n + 1, sizeof *made->outputs);
    if (!made->outputs) {
        kw_fail(s, KW_OUT_OF_MEMORY, "no memory for the outputs of a trace");
        return (kw_tensors){0};
    }
    kw_tensor **fakes = kw_alloc(s, inner.n, sizeof *fakes);
    list_places inputs = index_places(s, wrappers, BY_TENSOR);
    for (int64_t i = 0; i < inner.n && kw_ok(s); i++) {
        kw_tensor *wrapper = kw_tensor_at(outputs.at[i], 0);
        made->outputs[made->n_outputs++] = (aot_output){kw_value_own(s, inner.at[i]), first_place(inputs, wrapper),
                                                        wrapper && kw_requires_grad(s, wrapper)};
        fakes[i] = kw_tensor_at(inner.at[i], 0);
    }
    return (kw_tensors){fakes, made->n_outputs};
}

/* The call that makes it is left dead in the graph, as its result becomes an input. */
static kw_tensor *declare_tangent(kw_scope *s, recorder *r, kw_tensor *output, int64_t number) {
    kw_tensor *tangent =
        kw_empty_like_ex(s, output, KW_NO_DTYPE, KW_NO_LAYOUT, KW_NO_DEVICE, kw_none(), KW_CONTIGUOUS_FORMAT);
    kw_tensor *fake = kw_from_functional(s, tangent);
    record_leaves(s, r, fake, kw_format(s, "tangent_%" PRId64, number));
    return tangent;
}

/* Returns a fake gradient, or NULL, for each input. */
static kw_tensors trace_backward(kw_scope *s, const tracing *t, kw_values outputs) {
    const aot *made = t->made;
    kw_tensor **roots = kw_alloc(s, outputs.n, sizeof *roots);
    kw_tensor **tangents = kw_alloc(s, outputs.n, sizeof *tangents);
    kw_tensor **anchors = kw_alloc(s, made->n_inputs, sizeof *anchors);
    kw_tensor **gradients = kw_alloc(s, made->n_inputs, sizeof *gradients);
    int64_t n_roots = 0, n_anchors = 0;
    for (int64_t i = 0; i < made->n_outputs && kw_ok(s); i++) {
        if (!made->outputs[i].is_differentiable) continue;
        roots[n_roots] = outputs.at[i].tensor;
        tangents[n_roots++] = declare_tangent(s, t->recorder, outputs.at[i].tensor, i);
    }
    for (int64_t i = 0; i < made->n_inputs && kw_ok(s); i++) {
        if (t->anchors[i]) anchors[n_anchors++] = t->anchors[i];
    }
    kw_backward_options options = {sizeof options, {tangents, n_roots}, .allow_unused = true};
    kw_tensors found = {0};
    if (n_roots > 0) found = kw_gradients(s, (kw_tensors){roots, n_roots}, (kw_tensors){anchors, n_anchors}, &options);
    for (int64_t i = 0, next = 0; i < made->n_inputs && next < found.n; i++) {
        if (t->anchors[i]) gradients[i] = kw_from_functional(s, found.at[next++]);
    }
    return (kw_tensors){gradients, kw_ok(s) ? made->n_inputs : 0};
}

static void note_traits(aot *made, const kw_graph *graph) {
    for (int64_t i = 0; i < kw_graph_node_count(graph); i++) {
        const kw_node *node = kw_graph_node(graph, i);
        effects e = effects_of(node->op, node->args.at);
        made->writes |= e.written != 0;
        made->reads_offsets |= e.reads_layout;
    }
}

/* The graph gives the leaves of the outputs that are tensors, and then those of the gradients. */
static void finish_joint(kw_scope *s, const tracing *t, joint *whole, kw_tensors outputs, kw_tensors gradients) {
    kw_tensor **all = kw_alloc(s, outputs.n + gradients.n, sizeof *all);
    if (!all) return;
    int64_t n = 0;
    for (int64_t i = 0; i < outputs.n; i++) {
        if (outputs.at[i]) all[n++] = outputs.at[i];
    }
    whole->n_outputs = all_leaves(s, (kw_tensors){all, n}).n;
    for (int64_t i = 0; i < gradients.n; i++) {
        all[n++] = gradients.at[i];
        t->made->inputs[i].grad_like = kw_retain(gradients.at[i]);
    }
    record_outputs(s, t->recorder, all_leaves(s, (kw_tensors){all, n}));
}

static void trace_joint(kw_scope *s, aot *made, kw_procedure f, kw_tensors inputs, const kw_trace_options *options) {
    kw_tensor **lists = kw_alloc(s, 3 * inputs.n, sizeof *lists);
    recorder *r = recorder_new(s, options->decompose);
    if (!r) return;
    r->is_for_aot = true;
    tracing t = {made, r, lists, lists + inputs.n, lists + 2 * inputs.n, index_places(s, inputs, BY_TENSOR)};
    declare_inputs(s, &t, inputs, options);
    push_recorder(s, r);
    kw_enter_functionalize(s, KW_REPLAY_VIEWS);
    kw_tensors wrappers = kw_to_functional(s, (kw_tensors){t.fakes, inputs.n});
    for (int64_t i = 0; i < wrappers.n; i++) t.wrappers[i] = wrappers.at[i];
    for (int64_t i = 0; i < wrappers.n; i++) start_history(s, &t, inputs, i);
    if (!kw_ok(s)) return;

    kw_values outputs = gather_outputs(s, &t, f.call(s, (kw_tensors){t.wrappers, inputs.n}, f.data));
    kw_tensors fake_outputs = end_forward(s, &t, outputs);
    const kw_graph *graph = r->graph;
    joint whole = {graph, kw_graph_node_count(graph), kw_graph_value_count(graph), kw_graph_inputs(graph).n};
    finish_joint(s, &t, &whole, fake_outputs, trace_backward(s, &t, outputs));
    if (kw_ok(s)) partition(s, &whole, &made->pair);
    note_traits(made, graph);
}

static void compile_graphs(kw_scope *s, aot *made) {
    if (!kw_ok(s)) return;
    made->forward = kw_object_retain(kw_compile(s, made->pair.forward, 0));
    made->backward = made->pair.backward ? kw_object_retain(kw_compile(s, made->pair.backward, 0)) : NULL;
    if (kw_error_kind(s) == KW_UNSUPPORTED) kw_error_clear(s);
}

kw_aot *aot_new(kw_scope *s, kw_procedure f, kw_tensors inputs, const kw_trace_options *given) {
    static const kw_type type = {"AOTFunction", destroy_aot};
    if (!KW_CHECK(s, f.call, "no function was given")) return NULL;
    aot *made = kw_object_new(s, &type, sizeof *made + inputs.n * sizeof(aot_input));
    if (!made) return NULL;
    made->n_inputs = inputs.n;
    kw_trace_options options = read_options(given);
    kw_scope inner = kw_scope_within(s);
    trace_joint(&inner, made, f, inputs, &options);
    compile_graphs(&inner, made);
    kw_scope_close(&inner);
    return kw_ok(s) ? &made->pair : NULL;
}

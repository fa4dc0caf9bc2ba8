/* Running a pair of graphs as one differentiable function. */
#include "aot.h"

#include <keyway/autograd.h>
#include <keyway/keyway.h>
#include <keyway/shapes.h>

static const char *description(kw_scope *s, const kw_tensor *t) {
    if (!t) return "None";
    const char *type = kw_tensor_text(s, t);
    const char *strides = kw_ints_text(s, kw_strides(t));
    const char *keys =
        kw_keyset_text(s, t->keys & (kw_keyset_of(tracer_keys.conjugate) | kw_keyset_of(tracer_keys.negative)));
    return kw_format(s, "%s on %s with strides %s, offset %" PRId64 " and lazy bits %s", type,
                     kw_device_text(s, t->device), strides, t->offset, keys);
}

static bool is_like(const aot *traced, const kw_tensor *t, const kw_tensor *like) {
    if (!t || !like) return t == like;
    bool same = t->dtype == like->dtype && t->layout == like->layout && t->device.key == like->device.key &&
                has_same_bits(t, like) && kw_same_ints(kw_sizes(t), kw_sizes(like)) &&
                (t->offset == like->offset || !traced->reads_offsets);
    for (int32_t d = 0; same && d < t->dim; d++) same = t->sizes[d] <= 1 || t->strides[d] == like->strides[d];
    return same;
}

static const kw_subclass *wrapper_subclass(kw_scope *s, kw_tensor *t) {
    return is_wrapper_subclass(s, t) ? kw_parts_of(s, t)->subclass : NULL;
}

static void check_input(kw_scope *s, const aot *traced, kw_tensor *t, int64_t i) {
    const aot_input *input = &traced->inputs[i];
    if (!is_like(traced, t, input->like)) {
        const char *given = description(s, t);
        kw_fail(s, KW_INVALID, "input %" PRId64 " is %s, but was traced as %s", i, given, description(s, input->like));
    } else if (t && wrapper_subclass(s, t) != wrapper_subclass(s, input->like)) {
        kw_fail(s, KW_INVALID, "input %" PRId64 " is not of the subclass that it was traced with", i);
    } else if (t && !input->needs_grad && kw_grad_enabled(s) && kw_requires_grad(s, t)) {
        kw_fail(s, KW_INVALID, "input %" PRId64 " requires a gradient, but was traced without one", i);
    }
}

/* Inputs that were one storage may have become one value. Those that were not may be written apart. */
static void check_aliasing(kw_scope *s, const aot *traced, kw_tensors inputs) {
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) {
        for (int64_t j = 0; inputs.at[i] && j < i; j++) {
            if (!inputs.at[j]) continue;
            bool shared = traced->inputs[i].like->storage == traced->inputs[j].like->storage;
            bool shares = inputs.at[i]->storage == inputs.at[j]->storage;
            if (shared == shares || (shares && !traced->writes)) continue;
            kw_fail(s, KW_INVALID, "inputs %" PRId64 " and %" PRId64 " %s a storage, unlike those that were traced", j,
                    i, shares ? "share" : "do not share");
        }
    }
}

/* Takes the leaves of a tensor like `like` off the front of `values`. */
static kw_tensor *take_tensor(kw_scope *s, kw_tensor *like, const kw_value **values) {
    int64_t n = kw_leaves(s, like).n;
    kw_tensor **leaves = kw_alloc(s, n, sizeof *leaves);
    for (int64_t i = 0; i < n && leaves; i++) leaves[i] = (*values)++->tensor;
    return kw_with_leaves(s, like, (kw_tensors){leaves, n});
}

static kw_values run_graph(kw_scope *s, const kw_graph *graph, kw_program *program, kw_values inputs) {
    return program ? kw_program_run(s, program, inputs) : kw_graph_run(s, graph, inputs);
}

static kw_tensors run_forward(kw_scope *s, kw_function_context *context, kw_tensors inputs) {
    const aot *traced = (const aot *)context->state;
    kw_exclude(s, tracer_keys.autocast, true); /* Its casts are in the graphs. */
    const kw_value *next = run_graph(s, traced->pair.forward, traced->forward, all_leaves(s, inputs)).at;
    kw_tensor **outputs = kw_alloc(s, traced->n_outputs, sizeof *outputs);
    kw_tensor **constant = kw_alloc(s, traced->n_outputs, sizeof *constant);
    kw_tensor **saved = kw_alloc(s, traced->pair.n_saved, sizeof *saved);
    kw_tensor **dirty = kw_alloc(s, inputs.n, sizeof *dirty);
    if (!kw_ok(s)) return (kw_tensors){0};
    int64_t n_constant = 0, n_dirty = 0;
    for (int64_t i = 0; i < traced->n_outputs; i++) {
        const aot_output *output = &traced->outputs[i];
        if (output->like.tag != KW_TAG_TENSOR) continue;
        outputs[i] = take_tensor(s, output->like.tensor, &next);
        if (output->input != NO_INPUT) outputs[i] = inputs.at[output->input];
        if (!output->is_differentiable) constant[n_constant++] = outputs[i];
    }
    for (int64_t i = 0; i < traced->pair.n_saved; i++) saved[i] = next++->tensor;
    for (int64_t i = 0; i < inputs.n; i++) {
        if (traced->inputs[i].is_dirty) dirty[n_dirty++] = inputs.at[i];
    }
    context->saved = (kw_tensors){saved, traced->pair.n_saved};
    context->dirty = (kw_tensors){dirty, n_dirty};
    context->non_differentiable = (kw_tensors){constant, n_constant};
    context->keeps_null_grads = true;
    return (kw_tensors){outputs, traced->n_outputs};
}

/* The backward graph chose its views for tangents that are contiguous from the start of a storage. */
static kw_tensor *as_traced(kw_scope *s, kw_tensor *tangent, const kw_tensor *like) {
    if (!tangent) return kw_zeros_ex(s, kw_sizes(like), like->dtype, KW_NO_LAYOUT, like->device, kw_none());
    bool is_plain = kw_is_contiguous(tangent) && tangent->offset == 0 && has_same_bits(tangent, like);
    return is_plain ? tangent : kw_clone_ex(s, tangent, KW_CONTIGUOUS_FORMAT);
}

static kw_values backward_inputs(kw_scope *s, const aot *traced, kw_tensors saved, kw_tensors grad_outputs) {
    const kw_graph *graph = traced->pair.backward;
    kw_ints inputs = kw_graph_inputs(graph);
    kw_value *values = kw_alloc(s, inputs.n, sizeof *values);
    if (!values) return (kw_values){0};
    int64_t n = 0;
    for (; n < saved.n; n++) values[n] = kw_tensor_value(saved.at[n]);
    for (int64_t i = 0; i < traced->n_outputs && kw_ok(s); i++) {
        if (!traced->outputs[i].is_differentiable) continue;
        kw_tensor *given = grad_outputs.at[i];
        kw_tensors leaves = kw_leaves(s, given);
        int64_t n_leaves = kw_leaves(s, traced->outputs[i].like.tensor).n;
        if (!KW_CHECK(s, !given || leaves.n == n_leaves, "the gradient of output %" PRId64 " must be of its subclass",
                      i)) {
            break;
        }
        for (int64_t j = 0; j < n_leaves; j++, n++) {
            const kw_tensor *like = kw_graph_value_example(graph, inputs.at[n]).tensor;
            values[n] = kw_tensor_value(as_traced(s, given ? leaves.at[j] : NULL, like));
        }
    }
    return (kw_values){values, n};
}

static kw_tensors run_backward(kw_scope *s, kw_function_context *context, kw_tensors grad_outputs) {
    const aot *traced = (const aot *)context->state;
    if (kw_grad_enabled(s)) {
        kw_fail(s, KW_UNSUPPORTED, "a traced backward graph cannot be differentiated again; leave create_graph off");
    }
    kw_values inputs = backward_inputs(s, traced, context->saved, grad_outputs);
    kw_exclude(s, tracer_keys.autocast, true);
    const kw_value *next = run_graph(s, traced->pair.backward, traced->backward, inputs).at;
    kw_tensor **gradients = kw_alloc(s, traced->n_inputs, sizeof *gradients);
    for (int64_t i = 0; i < traced->n_inputs && kw_ok(s); i++) {
        gradients[i] = take_tensor(s, traced->inputs[i].grad_like, &next);
    }
    return (kw_tensors){gradients, kw_ok(s) ? traced->n_inputs : 0};
}

kw_values aot_run(kw_scope *s, const kw_aot *pair, kw_tensors inputs) {
    static const kw_function function = {sizeof function, "AOTFunction", run_forward, run_backward};
    const aot *traced = (const aot *)pair;
    if (!KW_CHECK(s, traced, "no traced function was given") ||
        !KW_CHECK(s, inputs.n == traced->n_inputs, "the function takes %" PRId64 " inputs, not %" PRId64,
                  traced->n_inputs, inputs.n)) {
        return (kw_values){0};
    }
    for (int64_t i = 0; i < inputs.n; i++) check_input(s, traced, inputs.at[i], i);
    check_aliasing(s, traced, inputs);
    kw_tensors results = kw_apply_function(s, &function, (kw_object *)&pair->object, inputs);
    kw_value *outputs = kw_alloc(s, traced->n_own_outputs, sizeof *outputs);
    for (int64_t i = 0; i < traced->n_own_outputs && kw_ok(s); i++) {
        kw_value like = traced->outputs[i].like;
        outputs[i] = like.tag == KW_TAG_TENSOR ? kw_tensor_value(results.at[i]) : kw_hold(s, like);
    }
    return (kw_values){outputs, kw_ok(s) ? traced->n_own_outputs : 0};
}

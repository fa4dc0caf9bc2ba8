#include "stack.h"

#include <keyway/autograd.h>
#include <keyway/logging.h>
#include <keyway/tracing.h>
#include <keyway/two.h>

typedef kw_tensor *(*converter)(kw_scope *scope, kw_tensor *t);

static kw_tensors each(kw_scope *scope, converter convert, kw_tensors tensors) {
    kw_tensor **converted = kw_alloc(scope, tensors.n, sizeof(kw_tensor *));
    for (int64_t i = 0; i < tensors.n && kw_ok(scope); i++) converted[i] = convert(scope, tensors.at[i]);
    return (kw_tensors){converted, kw_ok(scope) ? tensors.n : 0};
}

static kw_tensors joined(kw_scope *scope, kw_tensors a, kw_tensors b) {
    kw_tensor **both = kw_alloc(scope, a.n + b.n, sizeof(kw_tensor *));
    for (int64_t i = 0; both && i < a.n + b.n; i++) both[i] = i < a.n ? a.at[i] : b.at[i - a.n];
    return (kw_tensors){both, both ? a.n + b.n : 0};
}

/* For a layer that ran the function on copies. The first outputs are the inputs as the function left them. */
static kw_tensors write_back(kw_scope *scope, kw_tensors inputs, kw_tensors outputs) {
    for (int64_t i = 0; i < inputs.n && kw_ok(scope); i++) kw_copy_(scope, inputs.at[i], outputs.at[i]);
    return outputs;
}

/* Gradients. */

static kw_tensor *as_leaf(kw_scope *scope, kw_tensor *t) {
    return kw_set_requires_grad(scope, kw_detach(scope, t), true);
}

/* Half the sum of |y + 1|^2 over the outputs, so that each element gets a gradient of its own. */
static kw_tensors with_loss_first(kw_scope *scope, kw_tensors leaves, void *f) {
    kw_tensors outputs = kw_apply(scope, *(kw_closure *)f, each(scope, kw_clone, leaves));
    kw_tensor *loss = kw_scalar(scope, 0);
    /* An input that is overwritten then has a gradient of zero, and not none. */
    for (int64_t i = 0; i < leaves.n; i++) {
        loss = kw_add_ex(scope, loss, kw_sum(scope, kw_real(scope, leaves.at[i])), kw_int(0));
    }
    for (int64_t i = 0; i < outputs.n; i++) {
        if (!kw_is_inexact(outputs.at[i]->dtype)) continue;
        kw_tensor *shifted = kw_add(scope, outputs.at[i], kw_scalar(scope, 1));
        kw_tensor *squares = kw_real(scope, kw_mul(scope, shifted, kw_conj(scope, shifted)));
        loss = kw_add_ex(scope, loss, kw_sum(scope, squares), kw_float(0.5));
    }
    return joined(scope, KW_TENSORS(loss), outputs);
}

static kw_tensors by_autograd(kw_scope *scope, kw_closure f, kw_tensors inputs) {
    kw_tensors leaves = each(scope, as_leaf, inputs);
    kw_tensors all = kw_apply(scope, (kw_closure){with_loss_first, &f}, leaves);
    if (!kw_ok(scope)) return all;
    kw_tensors gradients = kw_gradients(scope, KW_TENSORS(all.at[0]), leaves, NULL);
    kw_tensors outputs = each(scope, kw_detach, (kw_tensors){all.at + 1, all.n - 1});
    return write_back(scope, inputs, joined(scope, outputs, gradients));
}

static kw_tensors by_vjp(kw_scope *scope, kw_closure f, kw_tensors inputs) {
    kw_closure pullback;
    kw_tensors all = kw_func_vjp(scope, (kw_closure){with_loss_first, &f}, inputs, &pullback);
    if (!kw_ok(scope)) return all;
    kw_tensor *cotangents[1 + N_INPUTS + MAX_STEPS] = {kw_ones_like(scope, all.at[0])};
    kw_tensors gradients = kw_apply(scope, pullback, (kw_tensors){cotangents, all.n});
    return write_back(scope, inputs, joined(scope, (kw_tensors){all.at + 1, all.n - 1}, gradients));
}

/* The other transforms. */

static kw_tensor *as_second_sample(kw_scope *scope, kw_tensor *t) {
    kw_tensor *batch = kw_new_ones(scope, t, KW_INTS(2 * t->numel));
    int64_t sizes[MAX_RANK] = {2}, strides[MAX_RANK] = {t->numel};
    kw_tensor *dense = kw_clone(scope, t);
    for (int64_t d = 0; d < dense->dim; d++) sizes[d + 1] = dense->sizes[d], strides[d + 1] = dense->strides[d];
    batch = kw_as_strided(scope, batch, (kw_ints){sizes, t->dim + 1}, (kw_ints){strides, t->dim + 1});
    kw_copy_(scope, kw_select(scope, batch, 0, 1), t);
    return batch;
}

static kw_tensor *second_sample(kw_scope *scope, kw_tensor *batch) {
    return kw_select(scope, batch, 0, 1);
}

static kw_tensors by_vmap(kw_scope *scope, kw_closure f, kw_tensors inputs) {
    kw_closure mapped = kw_func_vmap(scope, f, NULL);
    kw_tensors batches = kw_apply(scope, mapped, each(scope, as_second_sample, inputs));
    return write_back(scope, inputs, each(scope, second_sample, batches));
}

static kw_tensors by_jvp(kw_scope *scope, kw_closure f, kw_tensors inputs) {
    kw_tensors tangents;
    return kw_func_jvp(scope, f, inputs, each(scope, kw_ones_like, inputs), &tangents);
}

/* Functionalization and tracing. */

static kw_values call_as_procedure(kw_scope *scope, kw_tensors inputs, void *f) {
    kw_tensors outputs = kw_apply(scope, *(kw_closure *)f, inputs);
    kw_value *values = kw_alloc(scope, outputs.n, sizeof *values);
    for (int64_t i = 0; values && i < outputs.n; i++) values[i] = kw_tensor_value(outputs.at[i]);
    return (kw_values){values, values ? outputs.n : 0};
}

static kw_tensors tensors_of(kw_scope *scope, kw_values values) {
    kw_tensor **tensors = kw_alloc(scope, values.n, sizeof(kw_tensor *));
    for (int64_t i = 0; tensors && i < values.n; i++) tensors[i] = values.at[i].tensor;
    return (kw_tensors){tensors, tensors ? values.n : 0};
}

static kw_tensors by_replaying_views(kw_scope *scope, kw_closure f, kw_tensors inputs) {
    return tensors_of(scope, kw_functionalize(scope, (kw_procedure){call_as_procedure, &f}, inputs, KW_REPLAY_VIEWS));
}

static kw_tensors by_copying_views(kw_scope *scope, kw_closure f, kw_tensors inputs) {
    return tensors_of(scope, kw_functionalize(scope, (kw_procedure){call_as_procedure, &f}, inputs, KW_COPY_VIEWS));
}

/* A trace is made on other numbers than it is run on. */
static kw_tensor *doubled(kw_scope *scope, kw_tensor *t) {
    return kw_add(scope, t, t);
}

static kw_tensors by_jit_trace(kw_scope *scope, kw_closure f, kw_tensors inputs) {
    kw_graph *graph = kw_jit_trace(scope, (kw_procedure){call_as_procedure, &f}, each(scope, doubled, inputs), NULL);
    return tensors_of(scope, kw_call_graph(scope, inputs, graph));
}

static kw_tensors by_make_fx(kw_scope *scope, kw_closure f, kw_tensors inputs) {
    kw_graph *graph = kw_make_fx(scope, (kw_procedure){call_as_procedure, &f}, each(scope, doubled, inputs), NULL);
    return tensors_of(scope, kw_call_graph(scope, inputs, graph));
}

static kw_tensors by_fake_make_fx(kw_scope *scope, kw_closure f, kw_tensors inputs) {
    const kw_trace_options options = {sizeof options, .fake = true};
    kw_graph *graph = kw_make_fx(scope, (kw_procedure){call_as_procedure, &f}, inputs, &options);
    return tensors_of(scope, kw_call_graph(scope, inputs, graph));
}

static kw_tensors by_aot(kw_scope *scope, kw_closure f, kw_tensors inputs) {
    kw_aot *aot = kw_aot_new(scope, (kw_procedure){call_as_procedure, &f}, inputs, NULL);
    return tensors_of(scope, kw_aot_run(scope, aot, inputs));
}

/* Modes and subclasses. */

static kw_tensors in_mode(kw_scope *scope, const kw_mode *mode, void *state, kw_closure f, kw_tensors inputs) {
    kw_scope inside = kw_scope_within(scope);
    kw_push_mode(&inside, mode, state);
    kw_tensors outputs = kw_apply(&inside, f, inputs);
    kw_value kept = kw_value_own(&inside, kw_tensors_value(outputs));
    kw_scope_close(&inside);
    outputs = kw_outputs(scope, (kw_tensors){kept.tensors, kept.n});
    kw_value_release(kept);
    return outputs;
}

static void call_again(kw_call *c) {
    kw_hook_call(c, c->args);
}

static kw_tensors in_dispatch_mode(kw_scope *scope, kw_closure f, kw_tensors inputs) {
    static const kw_mode mode = {sizeof mode, "calling again", .dispatch = call_again};
    return in_mode(scope, &mode, NULL, f, inputs);
}

static kw_tensors in_function_mode(kw_scope *scope, kw_closure f, kw_tensors inputs) {
    static const kw_mode mode = {sizeof mode, "calling again", .function = call_again};
    return in_mode(scope, &mode, NULL, f, inputs);
}

static kw_tensors in_logging_mode(kw_scope *scope, kw_closure f, kw_tensors inputs) {
    kw_logger *logger = kw_logger_new(scope, NULL, false);
    return logger ? in_mode(scope, kw_logging_table(scope)->mode, logger, f, inputs) : inputs;
}

static kw_tensor *as_two(kw_scope *scope, kw_tensor *t) {
    return kw_two_tensor(scope, t, kw_clone(scope, t));
}

static kw_tensors in_two(kw_scope *scope, kw_closure f, kw_tensors inputs) {
    return each(scope, kw_two_agreed, kw_apply(scope, f, each(scope, as_two, inputs)));
}

static kw_tensor *as_logged(kw_scope *scope, kw_tensor *t) {
    return kw_logging_tensor(scope, t, kw_logger_new(scope, NULL, false));
}

static kw_tensor *as_unlogged(kw_scope *scope, kw_tensor *t) {
    const kw_parts *parts = kw_parts_of(scope, t);
    return parts && parts->subclass == kw_logging_table(scope)->subclass ? parts->inner.at[0] : t;
}

static kw_tensors in_logging_tensor(kw_scope *scope, kw_closure f, kw_tensors inputs) {
    return each(scope, as_unlogged, kw_apply(scope, f, each(scope, as_logged, inputs)));
}

const layer autograd_layer = {"autograd", by_autograd, DIFFERENTIATES | KEEPS_STRIDES, IS_LEVEL | TRACES_FORWARD};
static const layer vjp_layer = {"vjp", by_vjp, DIFFERENTIATES | IS_LEVEL};

static const layer others[] = {
    {"vmap", by_vmap, IS_LEVEL},
    {"jvp", by_jvp, IS_LEVEL | HAS_TANGENTS | KEEPS_STRIDES},
    {"functionalize", by_replaying_views, FUNCTIONALIZES},
    {"functionalize with copies", by_copying_views, FUNCTIONALIZES},
    {"jit_trace", by_jit_trace, REPLAYS | TRACES_FORWARD | KEEPS_STRIDES, IS_LEVEL},
    {"make_fx", by_make_fx, REPLAYS | KEEPS_STRIDES, IS_LEVEL | FUNCTIONALIZES},
    {"fake make_fx", by_fake_make_fx, REPLAYS | KEEPS_STRIDES, IS_LEVEL},
    {"aot", by_aot, TRACES_FORWARD | FUNCTIONALIZES, IS_LEVEL},
    {"dispatch mode", in_dispatch_mode, KEEPS_STRIDES},
    {"function mode", in_function_mode, KEEPS_STRIDES},
    {"logging mode", in_logging_mode, KEEPS_STRIDES},
    {"TwoTensor", in_two, KEEPS_STRIDES, DIFFERENTIATES | HAS_TANGENTS},
    {"LoggingTensor", in_logging_tensor, KEEPS_STRIDES, DIFFERENTIATES | HAS_TANGENTS},
};

static const layer *draw_layer(bool differentiates) {
    if (differentiates) return draw_below(4) ? &autograd_layer : &vjp_layer;
    return &others[draw_below(KW_COUNT(others))];
}

/* An AOT graph stores its inputs last, over what autograd saved of them when another graph replays its calls. */
static bool may_go_inside(const layer *l, unsigned outside) {
    bool is_replayed_for_autograd = l->run == by_aot && (outside & DIFFERENTIATES) && (outside & REPLAYS);
    return !(l->not_inside & outside) && !is_replayed_for_autograd;
}

stack draw_stack(bool differentiates) {
    stack drawn = {1 + (int)draw_below(MAX_LAYERS - 1) + differentiates};
    int64_t differentiator = differentiates ? draw_below(drawn.n) : -1;
    unsigned outside = 0;
    for (int i = 0; i < drawn.n; i++) {
        do drawn.at[i] = draw_layer(i == differentiator);
        while (!may_go_inside(drawn.at[i], outside));
        outside |= drawn.at[i]->traits;
    }
    return drawn;
}

typedef struct descent {
    const stack *layers;
    const program *program;
    int depth;
} descent;

static kw_tensors descend(kw_scope *scope, kw_tensors inputs, void *data) {
    const descent *here = data;
    if (here->depth == here->layers->n) return run_program(scope, inputs, (void *)here->program);
    descent below = {here->layers, here->program, here->depth + 1};
    return here->layers->at[here->depth]->run(scope, (kw_closure){descend, &below}, inputs);
}

kw_tensors run_stack(kw_scope *scope, const stack *layers, const program *p, kw_tensors inputs) {
    return kw_apply(scope, (kw_closure){descend, &(descent){layers, p}}, inputs);
}

/* A custom autograd function under the transforms. Each level unwraps the inputs, applies the function again outside
 * itself, and then does its own part: grad records it, jvp asks for tangents, and vmap applies it to whole batches. */
#include "jvp/dual.h"
#include "transforms.h"
#include "vmap/batch.h"

static kw_tensors unwrap_list(kw_scope *s, level *l, kw_tensors tensors) {
    return as_tensors(unwrap_all(s, l, kw_tensors_value(tensors)));
}

/* An output that is inside one of the inputs is that input. */
static kw_tensors wrap_outputs(kw_scope *s, level *l, kw_tensors outputs, kw_tensors inputs) {
    kw_tensor **wrapped = kw_alloc(s, outputs.n, sizeof *wrapped);
    for (int64_t i = 0; i < outputs.n && kw_ok(s); i++) {
        for (int64_t j = 0; j < inputs.n; j++) {
            if (wrapper_at(l, inputs.at[j]) && unwrap(l, inputs.at[j]) == outputs.at[i]) wrapped[i] = inputs.at[j];
        }
        wrapped[i] = wrapped[i] ?: wrap(s, l, outputs.at[i]);
    }
    return (kw_tensors){wrapped, kw_ok(s) ? outputs.n : 0};
}

static kw_tensors apply_outside(kw_scope *s, const frame *f, const kw_function *function, kw_object *state,
                                kw_tensors inputs) {
    kw_scope outside = kw_scope_within(s);
    leave_frame(&outside, f);
    return close_keeping(&outside,
                         kw_apply_function(&outside, function, state, unwrap_list(&outside, f->level, inputs)));
}

static kw_tensors apply_under_grad(kw_scope *s, const frame *f, const kw_function *function, kw_object *state,
                                   kw_tensors given) {
    kw_tensors inputs = as_tensors(kw_map_tensors(s, kw_tensors_value(given), lift, f->level));
    kw_tensors outputs = wrap_outputs(s, f->level, apply_outside(s, f, function, state, inputs), inputs);
    return kw_formulas_table(s) ? kw_formulas_table(s)->record_function(s, function, state, inputs, outputs) : outputs;
}

static bool is_among(kw_tensors list, const kw_tensor *t) {
    for (int64_t i = 0; i < list.n; i++) {
        if (list.at[i] == t) return true;
    }
    return false;
}

static kw_tensors apply_under_jvp(kw_scope *s, const frame *f, const kw_function *function, kw_object *state,
                                  kw_tensors inputs) {
    level *l = f->level;
    leave_frame(s, f);
    kw_tensors values = unwrap_list(s, l, inputs);
    kw_tensor **tangents = kw_alloc(s, inputs.n, sizeof *tangents);
    bool has_any = false;
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++)
        has_any |= (tangents[i] = tangent_of(s, l, inputs.at[i])) != NULL;
    kw_tensors results = kw_apply_function(s, function, state, values);
    if (!has_any || !kw_ok(s)) return wrap_outputs(s, l, results, inputs);
    if (!function->jvp) kw_fail(s, KW_UNSUPPORTED, "it has no jvp, which forward-mode differentiation needs");

    kw_function_context context = {state};
    if (function->setup && kw_ok(s)) function->setup(s, &context, values, results);
    for (int64_t i = 0; i < inputs.n && !context.keeps_null_grads; i++) {
        if (!tangents[i] && values.at[i]) tangents[i] = kw_zeros_like(s, values.at[i]);
    }
    kw_tensors found =
        function->jvp && kw_ok(s) ? function->jvp(s, &context, (kw_tensors){tangents, inputs.n}) : (kw_tensors){0};
    (void)KW_CHECK(s, found.n == results.n, "its jvp gave %" PRId64 " tangents for %" PRId64 " outputs", found.n,
                   results.n);
    kw_tensor **outputs = kw_alloc(s, results.n, sizeof *outputs);
    kw_tensors written = wrap_outputs(s, l, results, inputs);
    for (int64_t i = 0; i < found.n && kw_ok(s); i++) {
        outputs[i] = is_among(context.dirty, results.at[i]) ? written.at[i] : wrap(s, l, results.at[i]);
        if (!is_among(context.non_differentiable, results.at[i])) set_tangent(s, l, outputs[i], found.at[i]);
    }
    return (kw_tensors){outputs, results.n};
}

/* The state of a function of samples that has been made one of batches. All its outputs are mapped. */
typedef struct mapped {
    kw_object object;
    kw_function function;
    kw_object *state;
    level *level;
    int64_t n_inputs;
    bool is_mapped[]; /* For each input, and then for each saved tensor. */
} mapped;

static void destroy_mapped(kw_object *object) {
    kw_object_release(((mapped *)object)->state);
    kw_object_release(((mapped *)object)->level);
}

static kw_object *mapped_new(kw_scope *s, level *l, const kw_function *function, kw_object *state, kw_tensors inputs,
                             kw_tensors saved) {
    static const kw_type type = {"MappedFunction", destroy_mapped};
    mapped *m = kw_object_new(s, &type, sizeof *m + inputs.n + saved.n);
    if (!m) return NULL;
    *m = (mapped){m->object, *function, kw_object_retain(state), kw_object_retain(l), inputs.n};
    for (int64_t i = 0; i < inputs.n + saved.n; i++)
        m->is_mapped[i] = wrapper_at(l, i < inputs.n ? inputs.at[i] : saved.at[i - inputs.n]);
    return &m->object;
}

/* NULL for `is_mapped` says that all are. */
static kw_tensors samples_of(kw_scope *s, const mapped *m, kw_tensors batches, const bool *is_mapped) {
    kw_tensor **samples = kw_alloc(s, batches.n, sizeof *samples);
    for (int64_t i = 0; i < batches.n && kw_ok(s); i++)
        samples[i] = !is_mapped || is_mapped[i] ? wrap(s, m->level, batches.at[i]) : batches.at[i];
    return (kw_tensors){samples, kw_ok(s) ? batches.n : 0};
}

static kw_tensor *whole_batch(kw_scope *s, kw_tensor *sample, void *l) {
    return sample ? batch_of(&(level_call){.s = s, .level = l}, sample) : NULL;
}

typedef kw_tensors (*function_part)(kw_scope *s, kw_function_context *context, kw_tensors tensors);

/* The gradient of an input that is not mapped comes back as a batch, which autograd sums. */
static kw_tensors run_mapped_part(kw_scope *s, const kw_function_context *context, function_part part,
                                  kw_tensors batches, bool are_inputs) {
    const mapped *m = (mapped *)context->state;
    kw_scope inside = kw_scope_within(s);
    enter_level(&inside, m->level);
    kw_function_context own = *context;
    own.state = m->state;
    own.saved = samples_of(&inside, m, context->saved, m->is_mapped + m->n_inputs);
    kw_tensors samples = samples_of(&inside, m, batches, are_inputs ? m->is_mapped : NULL);
    samples = close_keeping(&inside, kw_ok(&inside) ? part(&inside, &own, samples) : samples);
    return as_tensors(kw_map_tensors(s, kw_tensors_value(samples), whole_batch, m->level));
}

static kw_tensors mapped_forward(kw_scope *s, kw_function_context *context, kw_tensors inputs) {
    return run_mapped_part(s, context, ((mapped *)context->state)->function.forward, inputs, true);
}

static kw_tensors mapped_backward(kw_scope *s, kw_function_context *context, kw_tensors grads) {
    return run_mapped_part(s, context, ((mapped *)context->state)->function.backward, grads, false);
}

static kw_tensors mapped_jvp(kw_scope *s, kw_function_context *context, kw_tensors tangents) {
    return run_mapped_part(s, context, ((mapped *)context->state)->function.jvp, tangents, true);
}

static void mapped_setup(kw_scope *s, kw_function_context *context, kw_tensors inputs, kw_tensors outputs) {
    const mapped *m = (mapped *)context->state;
    level *l = m->level;
    void *outer = kw_thread_slot(s, func_keys.slot);
    enter_level(s, l);
    kw_tensors samples = samples_of(s, m, inputs, m->is_mapped);
    kw_tensors results = wrap_outputs(s, l, outputs, samples);
    context->state = m->state;
    if (kw_ok(s)) m->function.setup(s, context, samples, results);
    kw_thread_set_slot(s, func_keys.slot, outer);
    context->state = mapped_new(s, l, &m->function, context->state, samples, context->saved);
    context->saved = unwrap_list(s, l, context->saved);
    context->dirty = unwrap_list(s, l, context->dirty);
    context->non_differentiable = unwrap_list(s, l, context->non_differentiable);
}

static kw_tensors apply_own_rule(kw_scope *s, const frame *f, const kw_function *function, kw_object *state,
                                 kw_tensors inputs) {
    level *l = f->level;
    int64_t *in_dims = kw_alloc(s, inputs.n, sizeof *in_dims);
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) in_dims[i] = wrapper_at(l, inputs.at[i]) ? 0 : KW_UNMAPPED;
    kw_function_batch batch = {l->batch_size, l->randomness, {in_dims, inputs.n}};
    kw_tensors batches = unwrap_list(s, l, inputs);
    leave_frame(s, f);
    if (kw_ok(s)) batches = function->vmap(s, &(kw_function_context){state}, &batch, batches);
    (void)KW_CHECK(s, batch.out_dims.n == batches.n, "its vmap rule gave %" PRId64 " out_dims for %" PRId64 " outputs",
                   batch.out_dims.n, batches.n);
    kw_tensor **samples = kw_alloc(s, batches.n, sizeof *samples);
    for (int64_t i = 0; i < batch.out_dims.n && kw_ok(s); i++)
        samples[i] = map_input(s, l, batches.at[i], batch.out_dims.at[i]);
    return (kw_tensors){samples, batches.n};
}

static kw_tensors apply_under_vmap(kw_scope *s, const frame *f, const kw_function *function, kw_object *state,
                                   kw_tensors inputs) {
    bool any_mapped = false;
    for (int64_t i = 0; i < inputs.n; i++) any_mapped |= wrapper_at(f->level, inputs.at[i]) != NULL;
    if (!any_mapped) return apply_outside(s, f, function, state, inputs);
    if (function->vmap) return apply_own_rule(s, f, function, state, inputs);
    kw_function on_batches = {sizeof on_batches, "its mapped form", mapped_forward,
                              mapped_backward,   mapped_setup,      function->jvp ? mapped_jvp : NULL};
    kw_object *m = mapped_new(s, f->level, function, state, inputs, (kw_tensors){0});
    return wrap_outputs(s, f->level, apply_outside(s, f, &on_batches, m, inputs), inputs);
}

bool apply_at_level(kw_scope *s, const kw_function *function, kw_object *state, kw_tensors inputs,
                    kw_tensors *outputs) {
    static kw_tensors (*const by_kind[])(kw_scope *, const frame *, const kw_function *, kw_object *, kw_tensors) = {
        [LEVEL_VMAP] = apply_under_vmap, [LEVEL_GRAD] = apply_under_grad, [LEVEL_JVP] = apply_under_jvp};
    const frame *f = kw_thread_slot(s, func_keys.slot);
    if (!f || kw_thread_slot(s, func_keys.functionalize_slot) != f->functionalization) return false;
    level_kind kind = f->level->kind;
    if (!function->setup && kind != LEVEL_JVP && !(kind == LEVEL_VMAP && function->vmap)) return false;
    inputs = as_tensors(kw_map_tensors(s, kw_tensors_value(inputs), without_ended, NULL));
    *outputs = by_kind[kind](s, f, function, state, inputs);
    return true;
}

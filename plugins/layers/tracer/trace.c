/* The two places where calls are recorded: the Tracer key, and the dispatch mode of make_fx. */
#include "shared/strides.h"
#include "tracer.h"

#include <keyway/autograd.h>
#include <keyway/fake.h>
#include <keyway/plugin.h>
#include <keyway/private/sized.h>
#include <string.h>

struct tracer_keys tracer_keys;
static kw_slot recorder_slot;

static void go_below_tracer(kw_call *c) {
    kw_redispatch_with(c, NULL, kw_keyset_of(tracer_keys.tracer));
}

static void trace_at_key(kw_call *c) {
    recorder *r = kw_thread_slot(&c->scope, recorder_slot);
    if (r && recorder_decomposes(r, c->op)) {
        kw_decompose(c);
    } else {
        record_call(c, r, go_below_tracer);
    }
}

/* Wrapper subclasses that are values of the graph stay whole. Others must take themselves apart first, since their
 * inner tensors may be. */
static bool leaves_to_subclass(kw_call *c, const recorder *r) {
    bool has_stranger = false;
    for (int i = 0; i < c->n_args; i++) {
        for (int64_t j = 0; j < kw_tensor_count(c->args[i]); j++) {
            kw_tensor *t = kw_tensor_at(c->args[i], j);
            if (!is_wrapper_subclass(&c->scope, t)) continue;
            if (recorder_knows(r, t)) return false;
            has_stranger = true;
        }
    }
    return has_stranger;
}

static void trace_in_mode(kw_call *c) {
    recorder *r = kw_this_hook(c)->state;
    if (leaves_to_subclass(c, r)) {
        kw_hook_decline(c);
    } else if (recorder_decomposes(r, c->op)) {
        kw_hook_decompose(c);
    } else {
        record_call(c, r, kw_hook_forward);
    }
}

void push_recorder(kw_scope *s, recorder *r) {
    static const kw_mode mode = {sizeof mode, "make_fx", .dispatch = trace_in_mode, .depth = KW_TRACING_DEPTH};
    kw_push_mode(s, &mode, r);
}

static void switch_tracer_on(kw_scope *s, recorder *r) {
    if (kw_keyset_has(kw_included(s) & ~kw_excluded(s), tracer_keys.tracer)) {
        r->outer = kw_object_retain(kw_thread_slot(s, recorder_slot));
    }
    kw_thread_set_slot(s, recorder_slot, r);
    kw_include(s, tracer_keys.tracer, true);
    kw_exclude(s, tracer_keys.tracer, false);
}

kw_trace_options read_options(const kw_trace_options *given) {
    kw_trace_options options;
    READ_SIZED(options, given, input_names);
    return options;
}

/* Calls on fake tensors are no part of whatever is being traced, logged or functionalized around them. */
kw_tensors enter_fake(kw_scope *s, kw_tensors inputs, kw_device device) {
    kw_set_modes(s, KW_DISPATCH_STAGE, NULL);
    kw_include(s, tracer_keys.tracer, false);
    kw_include(s, tracer_keys.functionalize, false);
    kw_fake_mode *mode = kw_fake_mode_new(s);
    kw_tensor **fakes = kw_alloc(s, inputs.n, sizeof *fakes);
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) {
        fakes[i] = inputs.at[i] ? kw_to_fake(s, mode, inputs.at[i], device) : NULL;
    }
    kw_enter_fake_mode(s, mode);
    if (device.key) kw_set_default_device(s, device);
    return (kw_tensors){fakes, kw_ok(s) ? inputs.n : 0};
}

/* An input that was fake already must keep its history and shape, so an alias stands in. One that has a history may be
 * written to, unlike a leaf, so its stand-in is given one too. */
static kw_tensor *stand_in(kw_scope *s, kw_tensor *fake, kw_tensor *given) {
    if (!fake || fake->layout != KW_STRIDED || fake->flags & KW_IS_WRAPPED_NUMBER) return fake;
    bool requires_grad = kw_requires_grad(s, given);
    if (fake == given) fake = kw_detach(s, fake);
    if (!requires_grad) return fake;
    kw_set_requires_grad(s, fake, true);
    if (!kw_grad_enabled(s) || !kw_grad_fn_name(s, given) || repeats_elements(fake)) return fake;
    return kw_copy_(s, kw_detach(s, fake), fake);
}

static kw_tensors stand_ins(kw_scope *s, kw_tensors inputs, kw_device device) {
    kw_tensors fakes = enter_fake(s, inputs, device);
    kw_tensor **made = kw_alloc(s, fakes.n, sizeof *made);
    for (int64_t i = 0; i < fakes.n && kw_ok(s); i++) made[i] = stand_in(s, fakes.at[i], inputs.at[i]);
    return (kw_tensors){made, kw_ok(s) ? fakes.n : 0};
}

/* A layer above the recorder unwraps its tensors first, so the graph would take them for constants. */
static void check_inputs_reach(kw_scope *s, kw_tensors inputs, kw_key recorder_key) {
    kw_keyset keys = kw_included(s) & ~kw_excluded(s) & kw_keyset_of(tracer_keys.functionalize);
    for (int64_t i = 0; i < inputs.n; i++) keys |= inputs.at[i] ? inputs.at[i]->keys : 0;
    if (kw_keyset_has(keys, tracer_keys.batched) || kw_keyset_has(keys, tracer_keys.grad_wrapper)) {
        kw_fail(s, KW_UNSUPPORTED, "the inputs belong to vmap, grad or jvp; start the trace outside them");
    } else if (kw_keyset_has(keys & ~kw_keyset_below(keys, recorder_key), tracer_keys.functionalize)) {
        kw_fail(s, KW_UNSUPPORTED,
                "this trace cannot start inside functionalization, as Functionalize is above %s in the priority; "
                "start it outside, or trace fake tensors",
                kw_key_name(recorder_key));
    }
}

/* A tensor that is given twice must still be two inputs, for the runs where they differ. */
static kw_tensors declare_inputs(kw_scope *s, recorder *r, kw_tensors inputs, kw_names names) {
    kw_tensor **distinct = kw_alloc(s, inputs.n, sizeof *distinct);
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) {
        distinct[i] = recorder_knows(r, inputs.at[i]) ? kw_alias(s, inputs.at[i]) : inputs.at[i];
        record_input(s, r, distinct[i], i < names.n ? names.at[i] : NULL);
    }
    return (kw_tensors){distinct, kw_ok(s) ? inputs.n : 0};
}

static kw_graph *record(kw_scope *s, kw_procedure f, kw_tensors inputs, const kw_trace_options *given, kw_key at) {
    kw_trace_options options = read_options(given);
    if (!KW_CHECK(s, f.call, "no function was given") ||
        !KW_CHECK(s, options.fake || !options.device.key, "only fake tensors can be traced for another device")) {
        return NULL;
    }
    kw_scope tracing = kw_scope_within(s);
    recorder *r = recorder_new(&tracing, options.decompose);
    if (options.fake) inputs = stand_ins(&tracing, inputs, options.device);
    check_inputs_reach(&tracing, inputs, at);
    inputs = declare_inputs(&tracing, r, inputs, options.input_names);
    if (kw_ok(&tracing)) (at == tracer_keys.tracer ? switch_tracer_on : push_recorder)(&tracing, r);
    if (kw_ok(&tracing)) record_outputs(&tracing, r, f.call(&tracing, inputs, f.data));
    kw_graph *graph = kw_ok(&tracing) ? kw_object_retain(r->graph) : NULL;
    kw_scope_close(&tracing);
    kw_defer(s, kw_object_release, graph);
    return kw_ok(s) ? graph : NULL;
}

static kw_graph *trace(kw_scope *s, kw_procedure f, kw_tensors inputs, const kw_trace_options *options) {
    return record(s, f, inputs, options, tracer_keys.tracer);
}

static kw_graph *make_fx(kw_scope *s, kw_procedure f, kw_tensors inputs, const kw_trace_options *options) {
    return record(s, f, inputs, options, tracer_keys.python);
}

static const kw_tracing_service service = {sizeof service, trace,           make_fx,    aot_new,
                                           aot_run,        graph_to_device, graph_text, graph_dot};

static void init(kw_scope *s) {
    tracer_keys.tracer = kw_claim_layer(s, "Tracer", NULL);
    tracer_keys.functionalize = kw_find_key(s, "Functionalize");
    tracer_keys.autocast = kw_find_key(s, "Autocast");
    tracer_keys.python = kw_find_key(s, "Python");
    tracer_keys.meta = kw_find_key(s, "Meta");
    tracer_keys.conjugate = kw_find_key(s, "Conjugate");
    tracer_keys.negative = kw_find_key(s, "Negative");
    tracer_keys.batched = kw_find_key(s, "FuncTorchBatched");
    tracer_keys.grad_wrapper = kw_find_key(s, "FuncTorchGradWrapper");
    recorder_slot = kw_find_slot(s, "tracer");
    kw_register_fallback(s, tracer_keys.tracer, trace_at_key);
    kw_provide(s, "tracing", &service);
}

KW_PLUGIN(.name = "tracer", .needs = "aten meta", .init = init);

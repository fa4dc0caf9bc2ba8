/* Operators that run graphs. Each graph's calls start from the top, so every layer sees them. */
#include "aten.h"
#include <keyway/autocast.h>
#include <keyway/graph.h>
#include <keyway/hooks.h>
#include <keyway/ops.h>
#include <string.h>

static const kw_graph *graph_at(const kw_call *c, int i) {
    return (const kw_graph *)kw_arg_object(c, i);
}

static bool is_true(kw_scope *s, kw_value predicate) {
    if (predicate.tag == KW_TAG_TENSOR) return kw_is_nonzero(s, predicate.tensor);
    return KW_CHECK(s, kw_is_number(predicate), "a predicate must be a bool or a tensor of one element, but is %s",
                    kw_value_text(s, predicate)) &&
           kw_as_float(predicate) != 0;
}

/* It is asked for all the same, so that a trace, which must not record a guess, can refuse it as unsupported. */
static bool is_unknown(kw_scope *s, kw_value predicate) {
    if (!kw_ok(s) || predicate.tag != KW_TAG_TENSOR) return false;
    if (!kw_keyset_has(predicate.tensor->keys, aten_keys.meta) || predicate.tensor->numel != 1) return false;
    kw_is_nonzero(s, predicate.tensor);
    if (kw_error_kind(s) == KW_INVALID) kw_error_clear(s);
    return kw_ok(s);
}

static bool are_alike(kw_value a, kw_value b) {
    if (a.tag != KW_TAG_TENSOR || b.tag != KW_TAG_TENSOR) return a.tag == b.tag && a.i == b.i;
    return a.tensor->dtype == b.tensor->dtype && kw_same_ints(kw_sizes(a.tensor), kw_sizes(b.tensor));
}

/* On Meta the path is unknown, so both must give the same dtypes and sizes. */
static void check_alike(kw_scope *s, kw_values a, kw_values b) {
    bool alike = a.n == b.n;
    for (int64_t i = 0; alike && i < a.n; i++) alike = are_alike(a.at[i], b.at[i]);
    if (alike) return;
    kw_fail(
        s, KW_INVALID,
        "the result is %s or %s, depending on a predicate that has no one value here, as it holds no data or is mapped",
        kw_value_text(s, kw_list_value(a)), kw_value_text(s, kw_list_value(b)));
}

static void return_outputs(kw_call *c, const kw_graph *graph, kw_values inputs) {
    kw_return_value(c, kw_list_value(kw_graph_run(kw_call_scope(c), graph, inputs)));
}

static bool any_requires_grad(const kw_call *c) {
    for (int i = 0; i < c->n_args; i++) {
        for (int64_t j = 0; j < kw_tensor_count(c->args[i]); j++) {
            const kw_tensor *t = kw_tensor_at(c->args[i], j);
            if (t && t->flags & KW_REQUIRES_GRAD) return kw_grad_enabled(&c->scope);
        }
    }
    return false;
}

/* make_fx cannot read a predicate, so it must get the whole call. That has no derivative of its own. */
static bool show_whole_to_modes(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_key autograd = kw_find_key(s, "Autograd");
    bool is_traced = false;
    if (kw_keyset_has(kw_included(s) & ~kw_excluded(s), kw_find_key(s, "Python"))) {
        for (const kw_mode_stack *at = kw_modes(s, KW_DISPATCH_STAGE); at; at = at->rest)
            is_traced |= at->mode->depth == KW_TRACING_DEPTH;
    }
    if (!is_traced || kw_keyset_has(kw_excluded(s), autograd) || any_requires_grad(c)) return false;
    kw_below_autograd(s);
    kw_hook_call(c, c->args);
    return true;
}

/* Each sample of a vmap has its own branch, so both run. */
static void choose_for_each_sample(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_values if_true = kw_graph_run(s, graph_at(c, 1), kw_arg_list(c, 3));
    kw_values if_false = kw_graph_run(s, graph_at(c, 2), kw_arg_list(c, 3));
    check_alike(s, if_true, if_false);
    kw_tensor *holds = kw_to(s, kw_reshape(s, kw_arg_tensor(c, 0), KW_NO_INTS), KW_BOOL);
    kw_value *chosen = kw_alloc(s, if_true.n, sizeof *chosen);
    for (int64_t i = 0; i < if_true.n && kw_ok(s); i++) {
        chosen[i] = if_true.at[i];
        if (chosen[i].tag == KW_TAG_TENSOR)
            chosen[i].tensor = kw_where(s, holds, chosen[i].tensor, if_false.at[i].tensor);
    }
    kw_return_value(c, kw_list_value((kw_values){chosen, if_true.n}));
}

static void cond(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (c->args[0].tag == KW_TAG_TENSOR && kw_keyset_has(c->args[0].tensor->keys, kw_find_key(s, "FuncTorchBatched")))
        return choose_for_each_sample(c);
    if (c->args[0].tag == KW_TAG_TENSOR && show_whole_to_modes(c)) return;
    if (is_unknown(s, c->args[0])) {
        kw_values if_true = kw_graph_run(s, graph_at(c, 1), kw_arg_list(c, 3));
        check_alike(s, if_true, kw_graph_run(s, graph_at(c, 2), kw_arg_list(c, 3)));
        kw_return_value(c, kw_list_value(if_true));
        return;
    }
    bool holds = is_true(s, c->args[0]);
    return_outputs(c, graph_at(c, holds ? 1 : 2), kw_arg_list(c, 3));
}

static void wrap_with_set_grad_enabled(kw_call *c) {
    kw_set_grad_enabled(kw_call_scope(c), kw_arg_bool(c, 0));
    return_outputs(c, graph_at(c, 1), kw_arg_list(c, 2));
}

static kw_autocast_preset table_for(const char *device_type) {
    if (strcmp(device_type, "cpu") == 0) return KW_AUTOCAST_CPU_PRESET;
    return strcmp(device_type, "mps") == 0 ? KW_AUTOCAST_MPS_PRESET : KW_AUTOCAST_CUDA_PRESET;
}

/* The region is for the default device, where a model runs. It keeps the policies of the device that it was exported
 * on, as the rest of the graph was traced with the dtypes that those gave. */
static void wrap_with_autocast(kw_call *c) {
    kw_autocast_preset table = table_for(kw_arg_string(c, 0));
    kw_dtype usual = table == KW_AUTOCAST_CPU_PRESET ? KW_BFLOAT16 : KW_FLOAT16;
    kw_dtype dtype = kw_arg_given(c, 1) ? kw_arg_dtype(c, 1) : usual;
    kw_set_autocast_with(kw_call_scope(c), KW_NO_DEVICE, kw_arg_bool(c, 2) ? dtype : KW_NO_DTYPE, table);
    return_outputs(c, graph_at(c, 4), kw_arg_list(c, 5));
}

/* Where the answer is unknown, the loop takes one more turn to stand for all the rest. */
static bool goes_on(kw_scope *s, const kw_graph *test, kw_values inputs, bool *unknown) {
    kw_values outputs = kw_graph_run(s, test, inputs);
    if (!KW_CHECK(s, outputs.n == 1, "the test must give one value, but gave %" PRId64, outputs.n)) return false;
    *unknown = is_unknown(s, outputs.at[0]);
    return *unknown || is_true(s, outputs.at[0]);
}

static kw_tensor *cloned(kw_scope *s, kw_tensor *t, void *unused) {
    (void)unused;
    return kw_clone(s, t);
}

/* Only the latest carried values outlive a turn, so a long loop needs no more memory than a short one. */
static void while_loop(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (show_whole_to_modes(c)) return;
    kw_values first = kw_arg_list(c, 2);
    kw_values extra = kw_arg_list(c, 3);
    kw_value *inputs = kw_alloc(s, first.n + extra.n, sizeof *inputs);
    if (!kw_ok(s)) return;
    for (int64_t i = 0; i < first.n + extra.n; i++) inputs[i] = i < first.n ? first.at[i] : extra.at[i - first.n];
    kw_values all = {inputs, first.n + extra.n};

    kw_value carried = kw_none();
    kw_scope turn = kw_scope_within(s);
    bool unknown = false;
    while (!unknown && goes_on(&turn, graph_at(c, 0), all, &unknown)) {
        kw_values next = kw_graph_run(&turn, graph_at(c, 1), all);
        if (unknown) check_alike(&turn, (kw_values){inputs, first.n}, next);
        kw_value kept = kw_value_own(&turn, kw_list_value(next));
        kw_value_release(carried);
        carried = kept;
        if (!KW_CHECK(&turn, next.n == first.n, "the body gave %" PRId64 " values, but %" PRId64 " are carried", next.n,
                      first.n)) {
            break;
        }
        for (int64_t i = 0; i < first.n; i++) inputs[i] = carried.list[i];
        kw_scope_reset(&turn);
    }
    kw_scope_close(&turn);
    /* The results alias no argument, even after no turns. */
    kw_return_value(c, carried.tag == KW_TAG_NONE ? kw_map_tensors(s, c->args[2], cloned, NULL) : carried);
    kw_value_release(carried);
}

ATEN_RULES(ROW("higher_order::cond", .decomposition = cond),
           ROW("higher_order::while_loop", .decomposition = while_loop),
           ROW("higher_order::wrap_with_autocast", .decomposition = wrap_with_autocast),
           ROW("higher_order::wrap_with_set_grad_enabled", .decomposition = wrap_with_set_grad_enabled));

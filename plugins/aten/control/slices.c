/* Operators that run a graph on each slice of some tensors, and stack what it gives. The graph takes what is carried,
 * then the slices, and then the operator's last list as it is. */
#include "brief.h"

#include <keyway/func.h>
#include <keyway/graph.h>
#include <keyway/private/library.h>

static kw_value *graph_inputs(const kw_call *c, kw_scope *s, int64_t n_leading, int64_t *n_all) {
    kw_values extra = kw_arg_list(c, c->n_args - 1);
    *n_all = n_leading + extra.n;
    kw_value *inputs = kw_alloc(s, *n_all, sizeof *inputs);
    for (int64_t i = 0; inputs && i < extra.n; i++) inputs[n_leading + i] = extra.at[i];
    return inputs;
}

static kw_tensors only_tensors(kw_scope *s, kw_values values) {
    kw_tensor **tensors = kw_alloc(s, values.n, sizeof *tensors);
    for (int64_t i = 0; i < values.n && kw_ok(s); i++) {
        if (KW_CHECK(s, values.at[i].tag == KW_TAG_TENSOR, "a tensor is needed in place of %s",
                     kw_value_text(s, values.at[i])))
            tensors[i] = values.at[i].tensor;
    }
    return (kw_tensors){tensors, kw_ok(s) ? values.n : 0};
}

static int64_t count_slices(kw_scope *s, kw_tensors xs) {
    int64_t n = xs.n > 0 && xs.at[0]->dim > 0 ? xs.at[0]->sizes[0] : 0;
    for (int64_t i = 0; i < xs.n; i++) n = xs.at[i]->dim > 0 && xs.at[i]->sizes[0] == n ? n : 0;
    return KW_CHECK(s, n > 0, "the tensors to slice must all have one first size, and that not 0") ? n : 0;
}

static kw_value slice_of(kw_scope *s, kw_tensor *x, int64_t i) {
    return kw_tensor_value(kw_select(s, x, 0, i));
}

/* One with no first values takes the first slices for them, and stacks all that it carries. */
static void scan_slices(kw_call *c, kw_values first, bool stacks_carried) {
    kw_scope *s = kw_call_scope(c);
    const kw_graph *body = (const kw_graph *)kw_arg_object(c, 0);
    kw_tensors xs = only_tensors(s, kw_arg_list(c, c->n_args - 2));
    int64_t n = count_slices(s, xs), n_carried = stacks_carried ? xs.n : first.n, n_inputs;
    int64_t n_outputs = kw_graph_outputs(body).n, n_unstacked = stacks_carried ? 0 : n_carried;
    (void)KW_CHECK(s, stacks_carried ? n_outputs == n_carried : n_outputs >= n_carried,
                   "the body gives %" PRId64 " values, but %" PRId64 " are carried", n_outputs, n_carried);
    kw_value *inputs = graph_inputs(c, s, n_carried + xs.n, &n_inputs),
             *results = kw_alloc(s, n_outputs, sizeof *results);
    kw_value *rows = kw_alloc(s, n, sizeof *rows), carried = kw_none();
    if (!kw_ok(s)) return;
    for (int64_t i = 0; i < n_carried; i++) inputs[i] = stacks_carried ? slice_of(s, xs.at[i], 0) : first.at[i];
    if (stacks_carried) rows[0] = kw_hold(s, kw_list_value((kw_values){inputs, n_carried}));
    for (int64_t t = stacks_carried; t < n && kw_ok(s); t++) {
        kw_scope turn = kw_scope_within(s);
        for (int64_t i = 0; i < xs.n; i++) inputs[n_carried + i] = slice_of(&turn, xs.at[i], t);
        kw_values given = kw_graph_run(&turn, body, (kw_values){inputs, n_inputs});
        if (kw_ok(&turn)) {
            kw_value next = kw_value_own(&turn, kw_list_value((kw_values){given.at, n_carried}));
            rows[t] = kw_value_own(&turn, kw_list_value((kw_values){given.at + n_unstacked, n_outputs - n_unstacked}));
            kw_value_release(carried);
            carried = next;
        }
        kw_scope_close(&turn);
        rows[t] = kw_give(s, rows[t]);
        for (int64_t i = 0; i < n_carried && kw_ok(s); i++) inputs[i] = flat_item(carried, i);
    }
    kw_give(s, carried);
    kw_value *column = kw_alloc(s, n, sizeof *column);
    for (int64_t i = 0; i < n_outputs && kw_ok(s); i++) {
        for (int64_t t = 0; i >= n_unstacked && t < n; t++) column[t] = flat_item(rows[t], i - n_unstacked);
        results[i] =
            i < n_unstacked ? inputs[i] : kw_tensor_value(kw_stack(s, only_tensors(s, (kw_values){column, n})));
    }
    kw_return_value(c, kw_list_value((kw_values){results, n_outputs}));
}

static void scan(kw_call *c) {
    scan_slices(c, kw_arg_list(c, 1), false);
}

static void associative_scan(kw_call *c) {
    scan_slices(c, (kw_values){0}, true);
}

static void map(kw_call *c) {
    scan_slices(c, (kw_values){0}, false);
}

static kw_tensors run_mapped(kw_scope *s, kw_tensors samples, void *call) {
    int64_t n_inputs;
    kw_value *inputs = graph_inputs(call, s, samples.n, &n_inputs);
    for (int64_t i = 0; inputs && i < samples.n; i++) inputs[i] = kw_tensor_value(samples.at[i]);
    return only_tensors(s, kw_graph_run(s, (const kw_graph *)kw_arg_object(call, 0), (kw_values){inputs, n_inputs}));
}

static void vmap(kw_call *c) {
    static const char *const kinds[] = {
        [KW_RANDOMNESS_ERROR] = "error", [KW_RANDOMNESS_SAME] = "same", [KW_RANDOMNESS_DIFFERENT] = "different"};
    kw_scope *s = kw_call_scope(c);
    kw_vmap_options options = {sizeof options, kw_arg_ints(c, 1), kw_arg_ints(c, 2),
                               aten_choice(s, "randomness", kw_arg_string(c, 3), (kw_names){kinds, KW_COUNT(kinds)})};
    kw_closure mapped = kw_func_vmap(s, (kw_closure){run_mapped, c}, &options);
    kw_tensors outputs = kw_apply(s, mapped, only_tensors(s, kw_arg_list(c, 4)));
    kw_value *results = kw_alloc(s, outputs.n, sizeof *results);
    for (int64_t i = 0; results && i < outputs.n; i++) results[i] = kw_tensor_value(outputs.at[i]);
    kw_return_value(c, kw_list_value((kw_values){results, outputs.n}));
}

ATEN_RULES(ROW("higher_order::scan", .decomposition = scan),
           ROW("higher_order::associative_scan", .decomposition = associative_scan),
           ROW("higher_order::map_impl", .decomposition = map), ROW("higher_order::vmap", .decomposition = vmap));

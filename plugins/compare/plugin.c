/* The operators that begin and end a comparison, and the observers that it runs on. */
#include "compare.h"
#include "graph/effects.h"

#include <keyway/inspect.h>
#include <keyway/private/services.h>
#include <keyway/private/values.h>
#include <stdlib.h>
#include <string.h>

static struct {
    suspect blank;
    char *path;
    kw_registration *observer;
    _Atomic int64_t n_compared;
} comparison;

/* The call or graph that a thread is running on the device. Those that it makes are part of it. */
static _Thread_local struct {
    const void *what;
    int depth; /* A kernel that declines passes the same call on. */
    suspect taken;
    kw_tensors originals;
} running;

static void compare_results(kw_scope *s, kw_values results) {
    int64_t n = 0;
    kw_value *got = kw_alloc(s, running.taken.outputs.n + running.originals.n, sizeof *got);
    for (int64_t i = 0; i < results.n && got; i++) {
        for (int64_t j = 0; j < flat_count(results.at[i]) && n < running.taken.outputs.n; j++)
            got[n++] = flat_item(results.at[i], j);
    }
    for (int64_t i = 0; i < running.originals.n && got; i++) got[n++] = kw_tensor_value(running.originals.at[i]);
    const char *difference = got ? difference_from(s, &running.taken, (kw_values){got, n}) : NULL;
    comparison.n_compared++;
    if (difference) report_difference(s, &running.taken, difference, comparison.path);
}

static bool is_comparable(const kw_call *c) {
    const kw_schema *schema = kw_op_schema(c->op);
    const kw_rules *rules = kw_op_rules(c->op);
    for (int i = 0; i < c->n_args; i++) {
        if (c->args[i].tag == KW_TAG_OBJECT && !schema->args[i].optional) return false;
        for (int64_t j = 0; j < kw_tensor_count(c->args[i]); j++) {
            const kw_tensor *t = kw_tensor_at(c->args[i], j);
            if (t && (t->layout != KW_STRIDED || kw_dtype_kind(t->dtype) == KW_KIND_OPAQUE)) return false;
        }
    }
    for (int i = 0; i < c->n_results; i++) {
        if (schema->results[i].list_depth > 0) return false;
    }
    return rules && !rules->metadata_only && !schema->is_view && !effects_of(c->op, c->args).is_random &&
           !kw_op_has_tag(c->op, "uninitialized") && !kw_op_has_tag(c->op, "copy") &&
           !kw_op_has_tag(c->op, "collective");
}

static void observe_call(kw_call *c, kw_hop hop, const kw_entry_info *entry, void *data) {
    (void)entry, (void)data;
    kw_scope *s = kw_call_scope(c);
    if (running.what == c) running.depth += hop == KW_HOP_RETURN ? -1 : 1;
    if (running.what == c && running.depth == 0) {
        running.what = &running;
        if (kw_ok(s)) compare_results(s, (kw_values){c->results, c->n_results});
        running.what = NULL;
    } else if (!running.what && hop != KW_HOP_RETURN && kw_call_key(c) == comparison.blank.device.key &&
               is_comparable(c)) {
        running.what = c;
        running.depth = 1;
        running.taken = suspect_of_call(s, comparison.blank, c, &running.originals);
    }
}

static void observe_subgraph(kw_scope *s, const kw_graph *graph, kw_device device, kw_values inputs,
                             const kw_values *outputs) {
    if (!outputs && !running.what && device.key == comparison.blank.device.key) {
        running.what = graph;
        running.taken = suspect_of_graph(s, comparison.blank, graph, inputs, &running.originals);
    } else if (outputs && running.what == graph) {
        running.what = &running;
        if (kw_ok(s)) compare_results(s, *outputs);
        running.what = NULL;
    }
}

static void begin(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_device device = kw_require_device(s, kw_parse_device(s, kw_arg_string(c, 0)));
    kw_device reference = kw_require_device(s, kw_parse_device(s, kw_arg_string(c, 1)));
    if (!KW_CHECK(s, !comparison.observer, "a comparison has already begun") ||
        !KW_CHECK(s, device.key != reference.key, "%s cannot be compared with its own backend", kw_arg_string(c, 0)) ||
        !KW_CHECK(s, reference.key != kw_find_key(s, "Meta"), "the meta device computes no values to compare") ||
        !kw_compiler_table(s)) {
        return;
    }
    free(comparison.path);
    comparison.path = strdup(kw_arg_string(c, 2));
    if (!comparison.path) return kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for a path");
    comparison.blank = (suspect){device, reference};
    comparison.n_compared = 0;
    comparison.observer = kw_observe(s, observe_call, NULL);
    if (kw_ok(s)) kw_compiler_table(s)->observe_subgraphs(observe_subgraph);
}

static void end(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (!KW_CHECK(s, comparison.observer, "no comparison has begun")) return;
    kw_compiler_table(s)->observe_subgraphs(NULL);
    kw_unregister(comparison.observer);
    comparison.observer = NULL;
    kw_return_value(c, kw_int(comparison.n_compared));
}

/* They are operators so that the command and the bridge to PyTorch can both reach them. `end` gives how many calls and
 * graphs were compared. */
static void init(kw_scope *s) {
    kw_key everywhere = kw_find_key(s, "CompositeExplicitAutograd");
    kw_define(s, "_compare::begin(str device, str reference, str path) -> ()", NULL);
    kw_define(s, "_compare::end() -> int", NULL);
    kw_register_kernel(s, "_compare::begin", everywhere, begin);
    kw_register_kernel(s, "_compare::end", everywhere, end);
}

KW_PLUGIN(.name = "compare", .needs = "aten", .init = init);

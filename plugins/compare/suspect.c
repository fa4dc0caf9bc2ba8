/* Taking a call or a graph off a device, running it again, and comparing. */
#include "compare.h"
#include "io/case_json.h"

#include <keyway/compiler.h>
#include <keyway/private/library.h>
#include <keyway/private/values.h>
#include <keyway/shapes.h>
#include <math.h>
#include <stdio.h>

/* Masks are filled with huge numbers, which say nothing of the others. */
static const double LARGEST_TYPICAL = 1e30;

/* With its strides, and no call of a kernel that may be the faulty one. */
static kw_tensor *moved(kw_scope *s, const kw_tensor *t, kw_device device) {
    size_t first = t->numel > 0 ? kw_byte_offset(t) : 0, end = t->numel > 0 ? kw_byte_end(t) : 0;
    int64_t offset = t->numel > 0 && t->offset > 0; /* Enough to show a kernel that overlooks it. */
    size_t lead = offset * kw_dtype_size(t->dtype);
    kw_storage *storage = kw_storage_new(s, device, lead + end - first);
    kw_tensor *copy = kw_tensor_on(s, storage, t->dtype, kw_sizes(t), t->strides, offset);
    if (kw_ok(s) && end > 0) kw_storage_copy(s, storage, 0, t->storage, first - lead, lead + end - first);
    return copy;
}

typedef struct taking {
    kw_tensor **originals;
    int64_t n;
    const int64_t *renumbered;
} taking;

static int64_t count_tensors(kw_values values) {
    int64_t n = 0;
    for (int64_t i = 0; i < values.n; i++) n += kw_tensor_count(values.at[i]);
    return n;
}

static kw_value taken_value(kw_scope *s, taking *k, kw_value v) {
    if (v.tag == KW_TAG_OBJECT) return kw_none();
    if (v.tag == KW_TAG_REF) return kw_ref(k->renumbered[v.i]);
    if (v.tag == KW_TAG_TENSOR && (v.tensor->flags & KW_IS_WRAPPED_NUMBER))
        return kw_load_element(s, v.tensor->dtype, kw_data(v.tensor));
    if (v.tag == KW_TAG_TENSOR) {
        int64_t i = 0;
        while (i < k->n && k->originals[i] != v.tensor) i++;
        if (i == k->n) k->originals[k->n++] = v.tensor;
        return kw_ref(i);
    }
    if (!can_list_tensors(v)) return v;
    kw_value *items = kw_alloc(s, v.n, sizeof *items);
    for (int64_t i = 0; i < v.n && items; i++) items[i] = taken_value(s, k, flat_item(v, i));
    return kw_list_value((kw_values){items, items ? v.n : 0});
}

static kw_values taken_list(kw_scope *s, taking *k, kw_values values) {
    return as_values(taken_value(s, k, kw_list_value(values)));
}

static kw_tensors host_copies(kw_scope *s, const taking *k, kw_tensors *originals) {
    kw_tensor **copies = kw_alloc(s, k->n, sizeof(kw_tensor *));
    for (int64_t i = 0; i < k->n && copies; i++) copies[i] = moved(s, k->originals[i], kw_host_device());
    *originals = (kw_tensors){k->originals, k->n};
    return (kw_tensors){copies, kw_ok(s) ? k->n : 0};
}

suspect suspect_of_call(kw_scope *s, suspect blank, const kw_call *c, kw_tensors *originals) {
    kw_values args = {c->args, c->n_args};
    taking k = {kw_alloc(s, count_tensors(args), sizeof(kw_tensor *))};
    kw_node *step = kw_alloc(s, 1, sizeof *step);
    kw_value *outputs = kw_alloc(s, c->n_results, sizeof *outputs);
    if (!kw_ok(s)) return blank;
    args = taken_list(s, &k, args);
    *step = (kw_node){c->op, args, k.n, c->n_results};
    for (int i = 0; i < c->n_results; i++) outputs[i] = kw_ref(k.n + i);
    if (k.n > 0 && k.originals[0]->device.key == blank.device.key) blank.device = k.originals[0]->device;
    return (suspect){blank.device,           blank.reference, false, host_copies(s, &k, originals), step, 1,
                     {outputs, c->n_results}};
}

suspect suspect_of_graph(kw_scope *s, suspect blank, const kw_graph *graph, kw_values inputs, kw_tensors *originals) {
    int64_t n_steps = kw_graph_node_count(graph), most = inputs.n;
    for (int64_t i = 0; i < n_steps; i++) most += count_tensors(kw_graph_node(graph, i)->args);
    int64_t *renumbered = kw_alloc(s, kw_graph_value_count(graph), sizeof *renumbered);
    taking k = {kw_alloc(s, most, sizeof(kw_tensor *)), 0, renumbered};
    kw_node *steps = kw_alloc(s, n_steps, sizeof *steps);
    if (!kw_ok(s)) return blank;
    for (int64_t i = 0; i < inputs.n; i++)
        renumbered[kw_graph_inputs(graph).at[i]] = taken_value(s, &k, inputs.at[i]).i;
    for (int64_t i = 0; i < n_steps; i++) taken_list(s, &k, kw_graph_node(graph, i)->args); /* For the constants. */
    for (int64_t i = 0, next = k.n; i < n_steps; i++) {
        const kw_node *node = kw_graph_node(graph, i);
        steps[i] = (kw_node){node->op, taken_list(s, &k, node->args), next, node->n_results};
        for (int64_t j = 0; j < node->n_results; j++) renumbered[node->first_result + j] = next++;
    }
    kw_values outputs = taken_list(s, &k, kw_graph_outputs(graph));
    return (suspect){blank.device, blank.reference, true, host_copies(s, &k, originals), steps, n_steps, outputs};
}

int64_t value_count(const suspect *t) {
    return t->n_steps > 0 ? t->steps[t->n_steps - 1].first_result + t->steps[t->n_steps - 1].n_results : t->inputs.n;
}

static kw_graph *graph_on(kw_scope *s, const suspect *t, kw_device device) {
    kw_graph *graph = kw_graph_new(s);
    for (int64_t i = 0; i < t->inputs.n; i++) kw_graph_add_input(s, graph);
    for (const kw_node *step = t->steps; step < t->steps + t->n_steps; step++) {
        kw_value args[KW_MAX_ARGS];
        for (int64_t i = 0; i < step->args.n; i++)
            args[i] = kw_op_schema(step->op)->args[i].tag == KW_TAG_DEVICE ? kw_device_value(device) : step->args.at[i];
        kw_graph_add_node(s, graph, step->op, (kw_values){args, step->args.n}, NULL, step->n_results);
    }
    kw_graph_finish(s, graph, t->outputs);
    return graph;
}

kw_values run_suspect(kw_scope *s, const suspect *t, kw_device device, bool compiles) {
    kw_below_layers(s);
    kw_graph *graph = graph_on(s, t, device);
    kw_program *program = compiles ? kw_compile(s, graph, 0) : NULL;
    kw_value *all = kw_alloc(s, t->outputs.n + t->inputs.n, sizeof *all);
    for (int64_t n_left = compiles ? kw_backend_of(device.key)->plain_runs : 0; n_left >= 0 && kw_ok(s); n_left--) {
        kw_values inputs = {all + t->outputs.n, t->inputs.n};
        for (int64_t i = 0; i < inputs.n; i++)
            all[t->outputs.n + i] = kw_tensor_value(moved(s, t->inputs.at[i], device));
        kw_values outputs = program ? kw_program_run(s, program, inputs) : kw_graph_run(s, graph, inputs);
        for (int64_t i = 0; i < outputs.n; i++) all[i] = outputs.at[i];
    }
    return (kw_values){all, kw_ok(s) ? t->outputs.n + t->inputs.n : 0};
}

static kw_tensor *as_doubles(kw_scope *s, kw_tensor *t) {
    kw_tensor *host = moved(s, t, kw_host_device());
    if (kw_dtype_kind(t->dtype) == KW_KIND_COMPLEX) host = kw_view_as_real(s, host);
    return kw_contiguous(s, kw_to(s, host, KW_FLOAT64));
}

/* A sum that cancels is as far off as its terms allow, so an element is judged by the typical one as well. */
static const char *tensor_difference(kw_scope *s, kw_tensor *got, kw_tensor *want, double tolerance) {
    if (!got || !want) return NULL;
    if (got->dtype != want->dtype || !kw_same_ints(kw_sizes(got), kw_sizes(want)))
        return kw_format(s, "it is %s, not %s", kw_tensor_text(s, got), kw_tensor_text(s, want));
    if (!kw_is_inexact(got->dtype)) tolerance = 0;
    const kw_tensor *a = as_doubles(s, got), *b = as_doubles(s, want);
    if (!kw_ok(s) || a->numel == 0) return NULL;
    const double *x = kw_data(a), *y = kw_data(b);
    double squares = 0;
    for (int64_t i = 0; i < b->numel; i++) squares += fabs(y[i]) < LARGEST_TYPICAL ? y[i] * y[i] : 0;
    double typical = fmax(sqrt(squares / (double)b->numel), tolerance);
    for (int64_t i = 0; i < b->numel; i++) {
        bool agree = x[i] == y[i] || (isnan(x[i]) && isnan(y[i])) ||
                     (isfinite(y[i]) && fabs(x[i] - y[i]) <= tolerance * (typical + fabs(y[i])));
        if (!agree) return kw_format(s, "number %" PRId64 " is %.7g, not %.7g", i, x[i], y[i]);
    }
    return NULL;
}

static const char *first_difference(kw_scope *s, const suspect *t, kw_values got, kw_values want) {
    double tolerance = 0;
    for (int64_t i = 0; i < want.n; i++) {
        if (want.at[i].tag == KW_TAG_TENSOR) tolerance = fmax(tolerance, usual_tolerance(want.at[i].tensor->dtype));
    }
    for (int64_t i = 0; i < want.n && i < got.n; i++) {
        const char *found =
            tensor_difference(s, tensor_for_caller(s, got.at[i]), tensor_for_caller(s, want.at[i]), tolerance);
        bool is_result = i < t->outputs.n;
        if (found)
            return kw_format(s, "in %s %" PRId64 ", %s", is_result ? "result" : "input",
                             is_result ? i : i - t->outputs.n, found);
    }
    return NULL;
}

/* Only the text outlives the work. */
static const char *compare(kw_scope *s, const suspect *t, const kw_values *got) {
    char text[256];
    kw_scope work = kw_scope_open();
    kw_values want = run_suspect(&work, t, t->reference, false);
    const char *found = first_difference(&work, t, got ? *got : run_suspect(&work, t, t->device, t->is_compiled), want);
    snprintf(text, sizeof text, "%s", kw_ok(&work) && found ? found : "");
    kw_scope_close(&work);
    return *text ? kw_format(s, "%s", text) : NULL;
}

const char *difference_from(kw_scope *s, const suspect *t, kw_values got) {
    return compare(s, t, &got);
}

const char *difference_of(kw_scope *s, const suspect *t) {
    return compare(s, t, NULL);
}

#include "fixture.h"

#include <keyway/shapes.h>

static uint64_t state;

void seed_draws(uint64_t seed) {
    state = (seed + 1) * 0x9e3779b97f4a7c15;
}

int64_t draw_below(int64_t n) {
    state = state * 6364136223846793005 + 1442695040888963407;
    return (int64_t)(state >> 33) % n;
}

kw_tensor *draw_tensor(kw_scope *scope, kw_ints sizes) {
    kw_tensor *t = kw_tensor_new(scope, kw_host_device(), KW_FLOAT32, sizes, NULL);
    for (int64_t i = 0; i < t->numel && kw_ok(scope); i++)
        ((float *)kw_data(t))[i] = (float)draw_below(2001) / 1000 - 1;
    return t;
}

const char *save_model(kw_procedure f, kw_tensors inputs) {
    kw_tensor **copies = kw_alloc(s, inputs.n, sizeof *copies);
    for (int64_t i = 0; i < inputs.n; i++) copies[i] = kw_clone(s, inputs.at[i]);
    const char *path = scratch_path("model.pt2");
    kw_graph_save(s, path, kw_jit_trace(s, f, (kw_tensors){copies, inputs.n}, NULL), NULL);
    return path;
}

kw_dict run_on(const kw_model *model, kw_tensor *x) {
    return kw_model_run(s, model, KW_DICT({NULL, x}));
}

kw_values outputs_of(kw_scope *scope, kw_tensors tensors) {
    kw_value *values = kw_alloc(scope, tensors.n, sizeof *values);
    for (int64_t i = 0; values && i < tensors.n; i++) values[i] = kw_tensor_value(tensors.at[i]);
    return (kw_values){values, values ? tensors.n : 0};
}

enum { MAX_SEEN = 8 };

/* All that a caller sees of a run: its input afterwards, and then its outputs. */
typedef struct seen {
    kw_tensor *at[MAX_SEEN];
    int64_t n;
} seen;

static seen observe_run(const kw_model *model, kw_tensor *x, bool optimize) {
    seen all = {{kw_clone(s, x)}, 1};
    kw_set_optimize(s, optimize);
    kw_dict outputs = run_on(model, all.at[0]);
    for (int64_t i = 0; i < outputs.n; i++) all.at[all.n++] = outputs.at[i].tensor;
    return all;
}

static bool have_same_strides(const kw_tensor *a, const kw_tensor *b) {
    for (int d = 0; d < a->dim; d++) {
        if (a->sizes[d] > 1 && a->strides[d] != b->strides[d]) return false;
    }
    return true;
}

static const char *runs_differ(const seen *got, const seen *want) {
    if (!kw_ok(s)) return kw_error_message(s);
    for (int64_t i = 0; i < want->n; i++) {
        const char *why = tensors_differ(got->at[i], want->at[i], 2e-4);
        if (!why && !have_same_strides(got->at[i], want->at[i])) why = "the strides differ";
        for (int64_t j = 0; !why && j < i; j++) {
            bool aliases = got->at[i]->storage == got->at[j]->storage;
            if (aliases != (want->at[i]->storage == want->at[j]->storage)) why = "the aliasing differs";
        }
        if (why) return kw_format(s, "tensor %" PRId64 ": %s", i, why);
    }
    return NULL;
}

/* The first run compiles, and the second packs weights. Later ones show whether writes to the outputs have stuck. */
const char *optimized_runs_differ(const kw_model *model, kw_tensor *x) {
    seen want = observe_run(model, x, false);
    for (int run = 0; run < 4; run++) {
        seen got = observe_run(model, x, true);
        const char *why = runs_differ(&got, &want);
        if (why) return kw_format(s, "run %d: %s", run, why);
        for (int64_t i = 0; i < got.n; i++) kw_zero_(s, got.at[i]);
    }
    return NULL;
}

static seen observe_program(kw_program *program, kw_tensor *x, bool optimize) {
    seen all = {{kw_clone(s, x)}, 1};
    kw_set_optimize(s, optimize);
    kw_values outputs = kw_program_run(s, program, KW_VALUES(kw_tensor_value(all.at[0])));
    for (int64_t i = 0; i < outputs.n; i++) all.at[all.n++] = outputs.at[i].tensor;
    return all;
}

const char *program_run_differs(kw_program *program, kw_tensor *x) {
    seen want = observe_program(program, x, false), got = observe_program(program, x, true);
    return runs_differ(&got, &want);
}

kw_value add_input(kw_graph *graph) {
    return kw_ref(kw_graph_add_input(s, graph));
}

kw_value add_call(kw_graph *graph, const char *op, kw_values args) {
    return kw_ref(kw_graph_add_node(s, graph, kw_find_op(s, op), args, NULL, 1));
}

kw_tensor *run_program(kw_program *program, kw_tensor *x) {
    kw_values outputs = kw_program_run(s, program, KW_VALUES(kw_tensor_value(x)));
    return outputs.n > 0 ? outputs.at[0].tensor : kw_placeholder();
}

/* The check of a backend's `compile`: seeded graphs of the operators that it claims, in which values stay in use for
 * long, as they must for a mistake in planning memory to show. */
#include "conform.h"

#include <keyway/compiler.h>
#include <keyway/meta.h>
#include <keyway/plugin.h>
#include <math.h>

enum { N_GRAPHS = 24, N_INPUTS = 3, MOST_NODES = 14, N_OUTPUTS = 3, N_COMPILED_RUNS = 2 };

/* Each takes square matrices, and gives one. */
static const struct candidate {
    const char *name;
    int n_operands;
} candidates[] = {
    {"aten::abs", 1},        {"aten::neg", 1},        {"aten::relu", 1},    {"aten::gelu", 1},
    {"aten::sigmoid", 1},    {"aten::silu", 1},       {"aten::tanh", 1},    {"aten::add.Tensor", 2},
    {"aten::sub.Tensor", 2}, {"aten::mul.Tensor", 2}, {"aten::maximum", 2}, {"aten::linear", 2},
    {"aten::matmul", 2},     {"aten::mm", 2},         {"aten::addmm", 3},
};

typedef struct choices {
    const struct candidate *at[KW_COUNT(candidates)];
    int64_t n;
} choices;

static choices claimed_by(kw_scope *s, const kw_backend *backend) {
    choices found = {0};
    kw_value example =
        kw_tensor_value(kw_meta_like(s, kw_tensor_new(s, kw_host_device(), KW_FLOAT32, KW_INTS(8, 8), NULL)));
    for (const struct candidate *each = candidates; each < candidates + KW_COUNT(candidates); each++) {
        const kw_op *op = kw_find_op(s, each->name);
        kw_values args = kw_bind(s, op, (kw_values){KW_VALUES(example, example, example).at, each->n_operands}, NULL);
        if (kw_ok(s) && (!backend->claims || backend->claims(s, op, args))) found.at[found.n++] = each;
    }
    return found;
}

/* Each node reads the one before it, so that none is dead. */
static kw_graph *draw_graph(kw_scope *s, const choices *claimed, int64_t n_nodes, uint64_t *state) {
    kw_graph *graph = kw_graph_new(s);
    int64_t n_values = N_INPUTS;
    for (int i = 0; i < N_INPUTS; i++) kw_graph_add_input(s, graph);
    for (; n_values < N_INPUTS + n_nodes; n_values++) {
        const struct candidate *chosen = claimed->at[next_bits(state) % claimed->n];
        kw_value operands[3];
        for (int i = 0; i < chosen->n_operands; i++) operands[i] = kw_ref((int64_t)(next_bits(state) % n_values));
        operands[next_bits(state) % chosen->n_operands] = kw_ref(n_values - 1);
        kw_graph_add_node(s, graph, kw_find_op(s, chosen->name), (kw_values){operands, chosen->n_operands}, NULL, 1);
    }
    kw_value outputs[N_OUTPUTS] = {kw_ref(n_values - 1)};
    int64_t n_outputs = 1 + (int64_t)(next_bits(state) % N_OUTPUTS);
    for (int i = 1; i < n_outputs; i++) outputs[i] = kw_ref(N_INPUTS + (int64_t)(next_bits(state) % n_nodes));
    kw_graph_finish(s, graph, (kw_values){outputs, n_outputs});
    return graph;
}

/* Small enough that a chain of products stays near 1. */
static kw_tensor *draw_matrix(kw_scope *s, int64_t size, uint64_t *state) {
    kw_tensor *made = kw_tensor_new(s, kw_host_device(), KW_FLOAT32, KW_INTS(size, size), NULL);
    for (int64_t i = 0; i < made->numel && kw_ok(s); i++)
        ((float *)kw_data(made))[i] = (float)((double)(next_bits(state) % 2001) / 1000 - 1) / sqrtf((float)size);
    return made;
}

typedef struct trial {
    kw_value on_host[N_INPUTS], on_device[N_INPUTS];
    kw_values got, want;
} trial;

static void expect_each(kw_scope *s, kw_values got, kw_values want, const char *what) {
    for (int64_t i = 0; i < want.n && kw_ok(s); i++) {
        expect_close(s, got.at[i].tensor, want.at[i].tensor);
        kw_error_context(s, "%s %" PRId64, what, i);
    }
}

/* All runs are made before any is read, so a run that overwrites the outputs of the one before it shows too. */
static void try_graph(kw_scope *s, kw_device device, const kw_graph *graph, int64_t size, uint64_t *state) {
    kw_program *program = kw_compile(s, graph, 0);
    int64_t n_runs = kw_backend_of(device.key)->plain_runs + N_COMPILED_RUNS;
    trial *trials = kw_alloc(s, n_runs, sizeof *trials);
    for (int64_t run = 0; run < n_runs && kw_ok(s); run++) {
        trial *t = &trials[run];
        for (int i = 0; i < N_INPUTS; i++) {
            t->on_host[i] = kw_tensor_value(draw_matrix(s, size, state));
            t->on_device[i] = kw_tensor_value(kw_to_device(s, t->on_host[i].tensor, device, KW_FLOAT32));
        }
        t->want = kw_graph_run(s, graph, (kw_values){t->on_host, N_INPUTS});
        t->got = kw_program_run(s, program, (kw_values){t->on_device, N_INPUTS});
    }
    for (int64_t run = 0; run < n_runs && kw_ok(s); run++) {
        const trial *t = &trials[run];
        expect_each(s, t->got, t->want, "output");
        expect_each(s, (kw_values){t->on_device, N_INPUTS}, (kw_values){t->on_host, N_INPUTS}, "input");
    }
}

static const char *graph_text(kw_scope *s, const kw_graph *graph) {
    const char *text = "";
    for (int64_t i = 0; i < kw_graph_node_count(graph); i++) {
        const kw_node *node = kw_graph_node(graph, i);
        text = kw_format(s, "%s%s = %s %s; ", text, kw_value_text(s, kw_ref(node->first_result)), kw_op_name(node->op),
                         kw_value_text(s, kw_list_value(node->args)));
    }
    return kw_format(s, "%soutputs %s", text, kw_value_text(s, kw_list_value(kw_graph_outputs(graph))));
}

void check_compiler(kw_scope *s, kw_device device) {
    static const int64_t sizes[] = {8, 8, 5, 131};
    choices claimed = claimed_by(s, kw_backend_of(device.key));
    uint64_t state = 0;
    for (int64_t i = 0; i < N_GRAPHS && kw_ok(s); i++) {
        kw_scope turn = kw_scope_within(s);
        int64_t size = sizes[i % KW_COUNT(sizes)];
        kw_graph *graph = draw_graph(&turn, &claimed, 2 + i * (MOST_NODES - 1) / N_GRAPHS, &state);
        const char *text = kw_ok(&turn) ? graph_text(&turn, graph) : "";
        try_graph(&turn, device, graph, size, &state);
        kw_error_context(&turn, "on three matrices of size %" PRId64 ", %s", size, text);
        kw_scope_close(&turn);
    }
}

const char *lacks_compiler(kw_device device) {
    const kw_backend *backend = kw_backend_of(device.key);
    if (!backend->compile) return "the backend compiles no graphs";
    kw_scope scope = kw_scope_open();
    bool claims_some = claimed_by(&scope, backend).n > 0;
    kw_scope_close(&scope);
    return claims_some ? NULL : "the backend claims none of the float32 operators that these graphs are made of";
}

/* Writes a graph again with the fusions in place. Their results have the channels innermost, whatever the graph
 * expects, and stay so until they meet a node that can tell the difference. */
#include "compile.h"
#include "survey.h"

#include <keyway/inspect.h>
#include <keyway/registry.h>
#include <string.h>

static const kw_op *step_op;

static void run_step(kw_call *c) {
    const cpu_step *step = (const cpu_step *)kw_arg_object(c, 2);
    bool is_step = c->args[2].tag == KW_TAG_OBJECT && strcmp(step->object.type->name, CPU_STEP_TYPE) == 0;
    if (!KW_CHECK(kw_call_scope(c), is_step, "only a graph that the CPU has compiled can call it")) return;
    kw_return(c, step->run(kw_call_scope(c), step, kw_arg_tensor(c, 0), kw_arg_tensor(c, 1)));
}

void cpu_compile_init(kw_scope *s, kw_key key) {
    kw_define(s, "cpu::_step(Tensor self, Tensor? other, Any step) -> Tensor", "internal");
    kw_register_kernel(s, "cpu::_step", key, run_step);
    step_op = kw_op_named(s, "cpu::_step");
}

verdict step_call(kw_scope *s, const cpu_step *step, kw_value x, kw_value other) {
    return (verdict){true, kw_ok(s) ? step_op : NULL, {x, other, kw_object_value(step)}, 3};
}

/* What stands for a value of the old graph. */
typedef struct stand_in {
    int64_t number;
    bool is_loose; /* Its strides may not be its example's. No other value that is still needed shares its memory. */
} stand_in;

typedef struct rewrite {
    const survey *from;
    kw_graph *to;
    stand_in *values;
    bool met_loose; /* Among the arguments that were last translated. */
} rewrite;

/* From here on the copy is the value, so that whatever is written to it, or to a view of it, is seen. */
static void tighten(kw_scope *s, rewrite *r, int64_t value) {
    cpu_step *step = cpu_restride_step(s, tensor_in(r->from, kw_ref(value)));
    verdict call = step_call(s, step, kw_ref(r->values[value].number), kw_none());
    r->values[value] = (stand_in){kw_graph_add_node(s, r->to, step_op, (kw_values){call.args, call.n_args}, NULL, 1)};
}

static kw_values translate(kw_scope *s, rewrite *r, kw_values args, bool may_be_loose) {
    kw_value *items = kw_alloc(s, args.n, sizeof *items);
    for (int64_t i = 0; items && i < args.n; i++) {
        kw_value v = items[i] = args.at[i];
        if (v.tag == KW_TAG_LIST) items[i] = kw_list_value(translate(s, r, (kw_values){v.list, v.n}, may_be_loose));
        if (v.tag != KW_TAG_REF) continue;
        if (r->values[v.i].is_loose && !may_be_loose) tighten(s, r, v.i);
        r->met_loose |= r->values[v.i].is_loose;
        items[i] = kw_ref(r->values[v.i].number);
    }
    return (kw_values){items, items ? args.n : 0};
}

static bool has_new_results(const survey *v, const kw_node *node) {
    for (int64_t r = 0; r < node->n_results; r++) {
        const kw_tensor *result = tensor_in(v, kw_ref(node->first_result + r));
        for (int64_t i = 0; i < node->args.n; i++) {
            const kw_tensor *t = tensor_in(v, node->args.at[i]);
            if (t && t->storage == result->storage) return false;
        }
        if (!kw_is_dense(result)) return false;
    }
    return !kw_op_schema(node->op)->is_view;
}

/* Whether the node gives the same numbers, about as fast, whatever the strides. One whose result may share memory with
 * a loose value must be the last to know that value by its old name. */
static bool takes_any_strides(const rewrite *r, const kw_node *node, int64_t at) {
    const kw_schema *schema = kw_op_schema(node->op);
    bool is_pointwise = kw_op_has_tag(node->op, "pointwise");
    bool is_in_place = is_pointwise && schema->args[0].written;
    bool is_identity = calls_one_of(node, KW_NAMES("dropout")) && !named_argument(node, "train").i;
    if (is_in_place || is_identity || calls_one_of(node, KW_NAMES("permute", "transpose.int"))) {
        kw_value self = node->args.at[0];
        return self.tag == KW_TAG_REF && r->values[self.i].is_loose && r->from->uses[self.i].last_user == at;
    }
    kw_names others = KW_NAMES("conv2d", "convolution", "batch_norm", "_native_batch_norm_legit_no_training",
                               "layer_norm", "native_layer_norm", "adaptive_avg_pool2d", "mean.dim", "cat");
    return (is_pointwise || calls_one_of(node, others)) && !schema->writes && has_new_results(r->from, node);
}

static void write_node(kw_scope *s, rewrite *r, int64_t at) {
    const kw_node *node = kw_graph_node(r->from->graph, at);
    const verdict *fusion = &r->from->verdicts[at];
    if (fusion->is_absorbed && !fusion->op) return;
    r->met_loose = fusion->op != NULL;
    kw_values args = fusion->op ? (kw_values){fusion->args, fusion->n_args} : node->args;
    args = translate(s, r, args, fusion->op || takes_any_strides(r, node, at));
    int64_t n_results = fusion->op ? 1 : node->n_results;
    int64_t first = kw_graph_add_node(s, r->to, fusion->op ?: node->op, args, NULL, n_results);
    for (int64_t i = 0; i < n_results; i++) {
        r->values[node->first_result + i] = (stand_in){first + i, r->met_loose};
        kw_graph_label(s, r->to, first + i, kw_graph_value_name(r->from->graph, node->first_result + i), kw_none());
    }
}

static kw_graph *write_graph(kw_scope *s, const survey *v) {
    rewrite r = {v, kw_graph_new(s)};
    r.values = kw_alloc(s, kw_graph_value_count(v->graph), sizeof *r.values);
    kw_ints inputs = kw_graph_inputs(v->graph);
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) r.values[inputs.at[i]].number = kw_graph_add_input(s, r.to);
    for (int64_t i = 0; i < v->n_nodes && kw_ok(s); i++) write_node(s, &r, i);
    kw_values outputs = translate(s, &r, kw_graph_outputs(v->graph), false);
    kw_graph_finish(s, r.to, outputs);
    return r.to;
}

static bool is_stock_kernel(kw_scope *s, const kw_op *op, kw_device device) {
    const kw_entry_info *entry = op ? kw_table_entry(s, op, device.key, 0) : NULL;
    const char *plugin = entry && entry->plugin ? entry->plugin : "";
    return strcmp(plugin, "cpu") == 0 || strcmp(plugin, "aten") == 0 || strcmp(plugin, "mkldnn") == 0;
}

/* A fusion would pass over a kernel that somebody has registered for one of its nodes, or for what they come down to.
 */
static bool bypasses_a_kernel(kw_scope *s, const survey *v, kw_device device) {
    kw_names parts = KW_NAMES("aten::addmm", "aten::mm", "aten::convolution", "prim::matmul", "prim::map");
    for (int64_t i = 0; i < parts.n; i++) {
        if (!is_stock_kernel(s, kw_find_op(s, parts.at[i]), device)) return true;
    }
    for (int64_t i = 0; i < v->n_nodes; i++) {
        if (v->verdicts[i].is_absorbed && !is_stock_kernel(s, kw_graph_node(v->graph, i)->op, device)) return true;
    }
    return false;
}

/* Without AVX2, products go to the BLAS, which knows the processor better. */
kw_object *cpu_compile(kw_scope *s, const kw_graph *graph, kw_device device) {
    if (cpu_isa == CPU_BASELINE) return NULL;
    survey v = survey_graph(s, graph);
    for (int64_t i = 0; i < v.n_nodes && kw_ok(s); i++) {
        fuse_layer(s, &v, i);
        fuse_pool(s, &v, i);
        fuse_gelu(s, &v, i);
    }
    return kw_ok(s) && !bypasses_a_kernel(s, &v, device) ? (kw_object *)write_graph(s, &v) : NULL;
}

kw_values cpu_run_program(kw_scope *s, kw_object *program, kw_values inputs) {
    return kw_graph_run(s, (const kw_graph *)program, inputs);
}

/* Reading the graph, as PyTorch's `grad_fn` does. */
#include "plan.h"

#include <keyway/private/services.h>
#include <string.h>

static kw_value edge_value(kw_scope *s, edge at) {
    return kw_hold(s, kw_list_value(KW_VALUES(kw_object_value(at.from), kw_int(at.output))));
}

static kw_value edge_of(kw_scope *s, kw_tensor *t) {
    return edge_value(s, requires_grad(s, t) ? history_of(t) : (edge){0});
}

static kw_value next_edges(kw_scope *s, const kw_object *object) {
    const node *n = (const node *)object;
    kw_value *edges = kw_alloc(s, n->n_inputs, sizeof *edges);
    int64_t count = 0;
    for (const operand *input = n->operands; edges && input < n->operands + n->n_inputs; input++) {
        if (input->dtype != KW_NO_DTYPE) edges[count++] = edge_value(s, (edge){input->source, input->output});
    }
    return kw_list_value((kw_values){edges, count});
}

static const char *node_name(const kw_object *object) {
    const node_kind *kind = ((const node *)object)->kind;
    return kind->differentiate ? kind->name : NULL;
}

static kw_object *node_state(const kw_object *object) {
    return function_state_of((const node *)object);
}

static kw_value saved(kw_scope *s, kw_object *object, const char *name) {
    node *n = (node *)object;
    kw_operand *operands = kw_alloc(s, n->n_operands, sizeof *operands);
    kw_tensor **others = kw_alloc(s, n->n_operands, sizeof *others);
    if (!kw_ok(s)) return kw_none();
    describe_operands(n, operands);
    unpack_saved(s, n, operands, true);
    if (!name) {
        int64_t first = n->n_inputs + n->n_outputs;
        for (int64_t i = first; i < n->n_operands; i++) others[i - first] = operands[i].value;
        return kw_tensors_value((kw_tensors){others, n->n_operands - first});
    }
    if (!kw_ok(s) || n->kind->differentiate != differentiate_call) return kw_none();
    int32_t position = kw_op_arg_index(((const plan *)n->kind)->op, name);
    if (position >= 0) return saved_argument(s, n, operands, position);
    return strcmp(name, "result") == 0 ? kw_tensor_value(operands[n->n_inputs].value) : kw_none();
}

void provide_history(kw_scope *s) {
    static const kw_history_service service = {sizeof service, visit_own_hooks, tensor_version, tensor_data, edge_of,
                                               next_edges,     node_name,       node_state,     saved};
    kw_provide(s, "history", &service);
}

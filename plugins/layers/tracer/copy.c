/* A graph for another device. */
#include "graph/draft.h"
#include "tracer.h"

kw_graph *graph_to_device(kw_scope *s, const kw_graph *graph, kw_device device) {
    draft *d = draft_of(s, graph);
    if (!d) return NULL;
    FOR_EACH_NODE(node, d) {
        for (int64_t i = 0; i < node->n_args; i++) {
            kw_value arg = node->args[i];
            if (arg.tag == KW_TAG_DEVICE) draft_set_arg(s, d, node, i, kw_device_value(kw_resolve_device(s, device)));
            if (graph_in(arg)) draft_set_arg(s, d, node, i, kw_object_value(graph_to_device(s, graph_in(arg), device)));
        }
    }
    return draft_extract(s, d, d->first, d->outputs, kw_graph_inputs(graph), args_of(d->outputs));
}

/* What an export spells with nodes that are no operators: the tokens that order effects, and the bounds of a vmap. */
#include "pt2.h"

static bool has_target(json_t *node, const char *target) {
    return strcmp(json_string_value(json_object_get(node, "target")) ?: "", target) == 0;
}

static json_t *argument_of(json_t *node, size_t i) {
    return json_object_get(json_array_get(json_object_get(node, "inputs"), i), "arg");
}

static void drop_token_specs(json_t *arguments, json_t *specs) {
    for (size_t i = json_array_size(specs); i-- > 0;) {
        if (!json_object_get(json_array_get(specs, i), "token")) continue;
        json_array_remove(specs, i);
        json_array_remove(arguments, i);
    }
}

void drop_effect_tokens(json_t *graph, json_t *signature) {
    drop_token_specs(json_object_get(graph, "inputs"), json_object_get(signature, "input_specs"));
    drop_token_specs(json_object_get(graph, "outputs"), json_object_get(signature, "output_specs"));
    size_t i;
    json_t *node;
    json_array_foreach(json_object_get(graph, "nodes"), i, node) {
        if (!has_target(node, "torch.ops.higher_order.with_effects")) continue;
        json_t *called = json_object_get(argument_of(node, 1), "as_operator");
        if (!called || json_object_set(node, "target", called) != 0) continue;
        json_array_remove(json_object_get(node, "inputs"), 1);
        json_array_remove(json_object_get(node, "inputs"), 0);
        json_array_remove(json_object_get(node, "outputs"), 0);
    }
}

#define FUNCTORCH "torch._functorch.predispatch."

bool marks_region(const char *target) {
    static const char *const marks[] = {FUNCTORCH "lazy_load_decompositions", FUNCTORCH "_vmap_increment_nesting",
                                        FUNCTORCH "_add_batch_dim", FUNCTORCH "_remove_batch_dim",
                                        FUNCTORCH "_vmap_decrement_nesting"};
    for (int64_t i = 0; i < KW_COUNT(marks); i++) {
        if (strcmp(target, marks[i]) == 0) return true;
    }
    return false;
}

/* The nodes in a row that take a tensor across a vmap's bound. */
typedef struct crossing {
    size_t first;
    int64_t n, *dims;
    kw_value *tensors;
} crossing;

static crossing read_crossing(kw_scope *s, const graph_reader *from, json_t *nodes, size_t *at, const char *target,
                              size_t dim_at) {
    crossing found = {*at};
    for (; has_target(json_array_get(nodes, *at), target); ++*at) found.n++;
    found.dims = kw_alloc(s, found.n, sizeof *found.dims);
    found.tensors = kw_alloc(s, found.n, sizeof *found.tensors);
    for (int64_t i = 0; i < found.n && kw_ok(s); i++) {
        json_t *node = json_array_get(nodes, found.first + i);
        found.tensors[i] = read_argument(s, from, argument_of(node, 0));
        found.dims[i] = int_field(s, argument_of(node, dim_at), "as_int");
    }
    return found;
}

static const char *crossed_name(json_t *nodes, crossing crossed, int64_t i) {
    return name_in(json_array_get(json_object_get(json_array_get(nodes, crossed.first + i), "outputs"), 0));
}

/* The region becomes the graph of one higher_order::vmap. */
void add_region(kw_scope *s, const graph_reader *reader, json_t *nodes, size_t *at) {
    json_t *opening = json_array_get(nodes, (*at)++);
    if (has_target(opening, FUNCTORCH "lazy_load_decompositions")) return;
    (void)KW_CHECK(s, has_target(opening, FUNCTORCH "_vmap_increment_nesting"),
                   "it is not at the start or the end of a vmap");
    graph_reader inner = graph_begin_within(s, reader);
    inner.around = reader;
    inner.captured = adopt_json(s, json_array());
    crossing in = read_crossing(s, reader, nodes, at, FUNCTORCH "_add_batch_dim", 1);
    for (int64_t i = 0; i < in.n && kw_ok(s); i++) graph_add_input(s, &inner, crossed_name(nodes, in, i));
    while (kw_ok(s) && *at < json_array_size(nodes) &&
           !has_target(json_array_get(nodes, *at), FUNCTORCH "_remove_batch_dim"))
        graph_add_next(s, &inner, nodes, at);
    crossing out = read_crossing(s, &inner, nodes, at, FUNCTORCH "_remove_batch_dim", 3);
    (void)KW_CHECK(s, has_target(json_array_get(nodes, (*at)++), FUNCTORCH "_vmap_decrement_nesting"),
                   "the vmap has no end");
    int64_t n_captured = (int64_t)json_array_size(inner.captured);
    kw_value *captured = kw_alloc(s, n_captured, sizeof *captured),
             randomness = read_argument(s, reader, argument_of(opening, 1));
    if (!kw_ok(s)) return;
    for (int64_t i = 0; i < n_captured; i++)
        captured[i] = kw_ref(json_integer_value(json_array_get(inner.captured, i)));
    kw_graph_finish(s, inner.graph, (kw_values){out.tensors, out.n});
    kw_values args =
        KW_VALUES(kw_object_value(inner.graph), kw_ints_value((kw_ints){in.dims, in.n}),
                  kw_ints_value((kw_ints){out.dims, out.n}), randomness, kw_list_value((kw_values){in.tensors, in.n}),
                  kw_list_value((kw_values){captured, n_captured}));
    int64_t first = kw_graph_add_node(s, reader->graph, kw_find_op(s, "higher_order::vmap"), args, NULL, out.n);
    for (int64_t i = 0; i < out.n; i++) graph_define(s, reader, crossed_name(nodes, out, i), first + i);
}

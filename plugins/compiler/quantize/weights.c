/* Finds the weights that products and lookups read, how each lies as a matrix, and the format that it is to have. */
#include "model/model.h"
#include "narrowing.h"
#include "shared/lowbit.h"

#include <keyway/private/values.h>
#include <keyway/shapes.h>

static bool is_whole_float_storage(const kw_tensor *t) {
    return is_float32_or_half(t->dtype) && t->dim >= 2 && t->numel > 0 && kw_is_dense(t) &&
           t->numel * kw_dtype_size(t->dtype) == t->storage->bytes;
}

/* Returns them by storage. One that the graph writes to, or that is part of another, has no entry. */
static hash_map *hold_state(kw_scope *s, narrowing *n) {
    const model *m = (const model *)n->model;
    hash_map *by_storage = scoped_map(s), *written = scoped_map(s);
    n->weights = kw_alloc(s, m->n_state, sizeof *n->weights);
    for (int64_t i = 0; i < m->n_state && kw_ok(s); i++) {
        if (program_writes(m->program, i)) map_add_address(s, written, m->state[i].tensor->storage, 0);
    }
    for (int64_t i = 0; i < m->n_state && kw_ok(s); i++) {
        kw_tensor *t = m->state[i].tensor;
        if (map_find_address(written, t->storage)) continue;
        draft_hold_input(s, n->d, i, t);
        bool is_new = !map_find_address(by_storage, t->storage);
        stored_weight **w = map_add_address(s, by_storage, t->storage, sizeof(stored_weight *));
        if (w && *w && (*w)->tensor != t) (*w)->why_float = "it shares its memory with another";
        if (w && is_new && is_whole_float_storage(t))
            *(*w = &n->weights[n->n_weights++]) = (stored_weight){m->state[i].name, t};
    }
    find_aliases(s, n->d);
    return by_storage;
}

/* Where a node has its weight and its input, and the dimension of the weight that it sums over. */
typedef struct roles {
    kw_value weight, input;
    int depth_back; /* Counted from the end, where 1 is the last. 0 is all but the first, for a convolution. */
} roles;

static roles roles_in(const draft *d, const draft_node *node) {
    const kw_value *args = node->args;
    if (calls(node, "aten::linear")) return (roles){args[1], args[0], 1};
    if (calls(node, "aten::embedding")) return (roles){args[0], kw_none(), 1};
    if (calls(node, "aten::addmm")) return (roles){args[2], args[1], 2};
    if (calls(node, CONVOLUTIONS)) return (roles){args[1], args[0], 0};
    if (!calls(node, "aten::mm aten::matmul aten::bmm " GROUPED_PRODUCTS)) return (roles){kw_none()};
    for (int side = 0; side < 2; side++) {
        const draft_node *gather = producer_of(d, args[side]), *vector = producer_of(d, args[!side]);
        if (calls(gather, "aten::index.Tensor") && calls(vector, "aten::unsqueeze"))
            return (roles){gather->args[0], vector->args[0], 1 + side};
    }
    kw_value matrix = args[1];
    while (calls(producer_of(d, matrix), RESHAPE " aten::expand")) matrix = producer_of(d, matrix)->args[0];
    return (roles){matrix, args[0], 2};
}

/* False if the dimension that is summed over is not one of those that it is stored with. */
static bool lay_out(stored_weight *w, const kw_tensor *view, int depth_back) {
    const kw_tensor *t = w->tensor;
    int64_t last = depth_back == 0 && kw_same_ints(kw_sizes(view), kw_sizes(t)) ? 1 : -1, n = 0;
    for (int64_t d = 0, at = view->dim - depth_back; depth_back > 0 && at >= 0 && d < t->dim; d++) {
        if (t->sizes[d] == view->sizes[at] && t->strides[d] == view->strides[at]) last = d;
    }
    if (last < 0) return false;
    for (int64_t d = 0; d < t->dim; d++) w->order[d == last ? t->dim - 1 : n++] = d;
    w->depth = depth_back == 0 ? t->numel / t->sizes[0] : t->sizes[last];
    w->rows = t->numel / w->depth;
    return true;
}

/* Whether a few light steps lead from the value to one of these operators, or for NULL to an output. */
static bool leads_to(kw_scope *s, const draft *d, int64_t value, const char *ops, int farthest) {
    draft_node **users = farthest > 0 ? users_of(s, d, value) : NULL;
    for (; users && *users; users++) {
        const draft_node *user = *users;
        if (ops ? calls(user, ops) : !user->op) return true;
        bool is_light = user->op && user->n_results == 1 &&
                        (kw_op_schema(user->op)->is_view || kw_op_has_tag(user->op, "pointwise") ||
                         calls(user, "aten::softmax.int aten::_softmax aten::_to_copy aten::_unsafe_view"));
        if (is_light && leads_to(s, d, user->first_result, ops, farthest - 1)) return true;
    }
    return false;
}

/* A table, and the layer that gives the outputs, hurt most in 4 bits. */
static kw_weight_format usual_format(kw_scope *s, const narrowing *n, const draft_node *node, stored_weight *w,
                                     const char **why_float) {
    enum { FEWEST_ELEMENTS = 512, NEAR = 4 };
    kw_weight_format format = n->options->weights;
    bool is_delicate = calls(node, "aten::embedding") || leads_to(s, n->d, node->first_result, NULL, NEAR);
    int64_t padded = lowbit_panels(w->rows) * LOWBIT_PANEL * lowbit_groups(w->depth) * LOWBIT_GROUP;
    if (w->tensor->numel < FEWEST_ELEMENTS || 2 * padded > 3 * w->tensor->numel)
        *why_float = "it has under 512 elements, or blocks of 16 x 32 would pad it by half";
    if (leads_to(s, n->d, node->first_result, "aten::topk", NEAR)) *why_float = "it chooses among experts";
    if (format == KW_BF16_WEIGHTS && w->tensor->dtype == KW_FLOAT16) *why_float = "it has 16 bits already";
    return *why_float ? KW_FLOAT_WEIGHTS : format == KW_INT4_WEIGHTS && is_delicate ? KW_INT8_WEIGHTS : format;
}

static void annotate(kw_scope *s, const narrowing *n, const draft_node *node, stored_weight *w, bool is_filter) {
    const char *why_float = NULL;
    kw_weight_format usual = usual_format(s, n, node, w, &why_float);
    kw_annotation note = {kw_op_name(node->op),
                          n->d->values.at[node->first_result].name ?: "",
                          w->name,
                          kw_sizes(w->tensor),
                          usual,
                          n->options->activations >= (is_filter ? KW_INT8_CONVOLUTIONS : KW_INT8_PRODUCTS)};
    if (n->options->annotate && kw_ok(s)) n->options->annotate(s, &note, n->options->data);
    (void)KW_CHECK(s, (unsigned)note.format <= KW_INT4_WEIGHTS, "the annotation of \"%s\" has no known format",
                   note.node);
    w->format = w->first_user && w->format < note.format ? w->format : note.format;
    w->rounds_inputs = (!w->first_user || w->rounds_inputs) && note.rounds_input;
    w->is_annotated |= note.format != usual;
    w->first_user = w->first_user ?: node;
    if (note.format == KW_FLOAT_WEIGHTS)
        w->why_float = note.format == usual && why_float ? why_float : "it was annotated so";
}

narrowing find_weights(kw_scope *s, const kw_model *model, const kw_quantize_options *options) {
    narrowing n = {model, options, model ? draft_of(s, model->graph) : NULL, .uses = scoped_map(s)};
    const hash_map *by_storage = n.d ? hold_state(s, &n) : NULL;
    if (!n.d || !kw_ok(s)) return (narrowing){0};
    simplify(s, n.d);
    FOR_EACH_NODE(node, n.d) {
        roles found = roles_in(n.d, node);
        const kw_tensor *view = held_tensor(n.d, found.weight);
        stored_weight *const *entry = view ? map_find_address(by_storage, view->storage) : NULL,
                             *w = entry ? *entry : NULL;
        if (!w || w->why_float || view->dtype != w->tensor->dtype ||
            (!w->first_user && !lay_out(w, view, found.depth_back)))
            continue;
        annotate(s, &n, node, w, found.depth_back == 0);
        weight_use *use = map_add_address(s, n.uses, node, sizeof *use);
        if (use) *use = (weight_use){w, found.input, found.input.tag && found.depth_back > 0};
        w->is_looked_up |= !found.input.tag;
        if (!found.input.tag && w->rows > w->depth && w->rows > n.vocabulary) n.vocabulary = w->rows;
    }
    for (stored_weight *w = n.weights; w < n.weights + n.n_weights; w++) {
        if (!w->first_user && !w->why_float)
            w->why_float = "no linear layer, convolution or embedding reads it directly";
        if (w->why_float) w->format = KW_FLOAT_WEIGHTS;
    }
    return n;
}

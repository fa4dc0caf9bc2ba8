/* Finds linear layers and convolutions with constant weights, and gives each the batch normalization, the residual and
 * the clamp that follow it. The step takes the place of the last of them, where the residual is at hand. */
#include "survey.h"

#include <math.h>
#include <string.h>

typedef struct chain {
    cpu_layer layer;
    kw_value x, residual;
    int64_t last; /* The node that it has reached. */
} chain;

static bool is_float32(const kw_tensor *t) {
    return t && t->dtype == KW_FLOAT32 && t->numel > 0;
}

static bool is_one(kw_value number) {
    return (number.tag == KW_TAG_INT || number.tag == KW_TAG_FLOAT) && kw_as_float(number) == 1;
}

/* Reads None, or a constant with a number for each feature. */
static bool read_vector(const chain *c, kw_value arg, const kw_tensor **vector) {
    *vector = kw_tensor_at(arg, 0);
    if (arg.tag == KW_TAG_NONE) return true;
    return is_float32(*vector) && (*vector)->dim == 1 && (*vector)->numel == c->layer.weight->sizes[0];
}

static bool read_weight(chain *c, kw_value arg) {
    c->layer.weight = kw_tensor_at(arg, 0);
    return is_float32(c->layer.weight);
}

static bool read_linear(chain *c, const kw_value *args) {
    c->x = args[0];
    return read_weight(c, args[1]) && c->layer.weight->dim == 2 && read_vector(c, args[2], &c->layer.bias);
}

/* The arguments are (input, weight, scales, bias). */
static bool read_int8_linear(chain *c, const kw_value *args) {
    const kw_tensor *w = c->layer.weight = kw_tensor_at(args[1], 0);
    c->x = args[0];
    if (!w || w->dtype != KW_INT8 || w->dim != 2 || w->numel == 0) return false;
    return read_vector(c, args[2], &c->layer.scales) && read_vector(c, args[3], &c->layer.bias);
}

/* The factor is [channels, features]. */
static bool read_product(kw_scope *s, chain *c, kw_value x, kw_value factor, kw_value bias) {
    if (!read_weight(c, factor) || c->layer.weight->dim != 2) return false;
    const kw_tensor *w = c->layer.weight;
    kw_ints strides = KW_INTS(w->strides[1], w->strides[0]);
    c->layer.weight = kw_tensor_view(s, w, KW_FLOAT32, KW_INTS(w->sizes[1], w->sizes[0]), strides.at, w->offset);
    c->x = x;
    return kw_ok(s) && read_vector(c, bias, &c->layer.bias);
}

static kw_ints ints_in(const kw_node *node, const char *name) {
    kw_value list = named_argument(node, name);
    return (kw_ints){list.ints, list.n};
}

static window_lists window_of(const kw_node *node, kw_ints kernel) {
    kw_ints stride = ints_in(node, "stride");
    return (window_lists){kernel, stride.n > 0 ? stride : kernel, ints_in(node, "padding"), ints_in(node, "dilation")};
}

static bool read_convolution(const survey *v, chain *c, const kw_node *node) {
    const kw_value *args = node->args.at;
    if (named_argument(node, "groups").i != 1 || named_argument(node, "transposed").i) return false;
    if (!read_weight(c, args[1]) || tensor_in(v, args[0])->dim != c->layer.weight->dim) return false;
    c->x = args[0];
    c->layer.rank = c->layer.weight->dim - 2;
    c->layer.window = window_of(node, kw_sizes(c->layer.weight));
    return read_vector(c, args[2], &c->layer.bias);
}

static bool start_chain(kw_scope *s, const survey *v, chain *c, const kw_node *node) {
    const kw_value *args = node->args.at;
    if (calls_one_of(node, KW_NAMES("linear"))) return read_linear(c, args);
    if (strcmp(kw_op_name(node->op), "int8::weight_only_linear") == 0) return read_int8_linear(c, args);
    if (calls_one_of(node, KW_NAMES("mm", "matmul"))) return read_product(s, c, args[0], args[1], kw_none());
    if (calls_one_of(node, KW_NAMES("addmm"))) {
        return is_one(args[3]) && is_one(args[4]) && read_product(s, c, args[1], args[2], args[0]);
    }
    return calls_one_of(node, KW_NAMES("conv1d", "conv2d", "conv3d", "convolution")) && read_convolution(v, c, node);
}

static kw_value result_of(const survey *v, const chain *c) {
    return kw_ref(kw_graph_node(v->graph, c->last)->first_result);
}

static bool is_result(const survey *v, const chain *c, kw_value arg) {
    return arg.tag == KW_TAG_REF && arg.i == result_of(v, c).i;
}

static bool take_norm(const survey *v, chain *c, const kw_node *node) {
    bool is_norm = calls_one_of(node, KW_NAMES("batch_norm", "_native_batch_norm_legit_no_training"));
    bool features_are_second = c->layer.rank > 0 || c->layer.out->dim == 2;
    if (!is_norm || !features_are_second || named_argument(node, "training").i) return false;
    for (int64_t r = 1; r < node->n_results; r++) {
        if (v->uses[node->first_result + r].n_uses > 0) return false;
    }
    const kw_value *args = node->args.at;
    cpu_norm norm = {.epsilon = kw_as_float(named_argument(node, "eps"))};
    bool is_constant = read_vector(c, args[1], &norm.weight) && read_vector(c, args[2], &norm.bias) &&
                       read_vector(c, args[3], &norm.mean) && read_vector(c, args[4], &norm.variance);
    if (is_constant) c->layer.norm = norm;
    return is_constant;
}

/* In place, only the chain's own result may be what is written. */
static bool take_residual(const survey *v, chain *c, const kw_node *node) {
    if (!calls_one_of(node, KW_NAMES("add.Tensor", "add_.Tensor")) || !is_one(node->args.at[2])) return false;
    bool is_first = is_result(v, c, node->args.at[0]);
    kw_value other = node->args.at[is_first];
    const kw_tensor *t = tensor_in(v, other);
    if (!is_float32(t) || !kw_same_ints(kw_sizes(t), kw_sizes(c->layer.out))) return false;
    if (!is_first && kw_op_schema(node->op)->writes) return false;
    c->residual = other;
    return true;
}

static bool take_clamp(const survey *v, chain *c, const kw_node *node) {
    (void)v;
    double low = 0, high = INFINITY;
    if (calls_one_of(node, KW_NAMES("relu6", "relu6_"))) {
        high = 6;
    } else if (calls_one_of(node, KW_NAMES("hardtanh", "hardtanh_"))) {
        low = kw_as_float(node->args.at[1]);
        high = kw_as_float(node->args.at[2]);
    } else if (!calls_one_of(node, KW_NAMES("relu", "relu_"))) {
        return false;
    }
    if (isunordered(low, high)) return false;
    c->layer.low = (float)low;
    c->layer.high = (float)high;
    return true;
}

/* Nothing else may see the result so far, and nothing may change the chain's inputs while it waits. */
static void extend(survey *v, chain *c, bool (*take)(const survey *v, chain *c, const kw_node *node)) {
    const value_use *use = &v->uses[result_of(v, c).i];
    int64_t next = use->last_user;
    if (use->n_uses != 1 || next == v->n_nodes || v->verdicts[next].is_absorbed) return;
    if (has_write_between(v, c->last, next) || !take(v, c, kw_graph_node(v->graph, next))) return;
    v->verdicts[next].is_absorbed = true;
    c->last = next;
}

void fuse_layer(kw_scope *s, survey *v, int64_t at) {
    chain c = {{.low = -INFINITY, .high = INFINITY}, .last = at};
    if (!start_chain(s, v, &c, kw_graph_node(v->graph, at))) return;
    c.layer.x = tensor_in(v, c.x);
    c.layer.out = tensor_in(v, result_of(v, &c));
    if (!is_float32(c.layer.x) || !is_float32(c.layer.out)) return;
    /* One row, as in decoding, is bound by memory either way: a copy would take a hundred runs to repay. */
    if (c.layer.rank == 0 && c.layer.out->numel == c.layer.weight->sizes[0]) return;
    v->verdicts[at].is_absorbed = true;
    extend(v, &c, take_norm);
    extend(v, &c, take_residual);
    extend(v, &c, take_clamp);
    v->verdicts[c.last] = step_call(s, cpu_layer_step(s, &c.layer, &v->arena), c.x, c.residual);
}

/* Only after a step, whose result has the channels innermost already. */
void fuse_pool(kw_scope *s, survey *v, int64_t at) {
    const kw_node *node = kw_graph_node(v->graph, at);
    if (!calls_one_of(node, KW_NAMES("max_pool2d", "max_pool2d_with_indices"))) return;
    if (node->n_results > 1 && v->uses[node->first_result + 1].n_uses > 0) return;
    kw_value x = node->args.at[0];
    int64_t producer = x.tag == KW_TAG_REF ? v->uses[x.i].producer : -1;
    const kw_tensor *image = tensor_in(v, x), *out = tensor_in(v, kw_ref(node->first_result));
    if (producer < 0 || !v->verdicts[producer].op || !is_float32(image) || image->dim != 4) return;
    cpu_step *step = cpu_pool_step(s, image, out, window_of(node, ints_in(node, "kernel_size")));
    v->verdicts[at] = step_call(s, step, x, kw_none());
}

/* Turns float operators on dequantized values into integer operators. The dequantize nodes then have no use. */
#include "flow.h"

#include <keyway/private/values.h>

/* A fused call, which takes the place of the last node that it covers. Its arguments are those of the old graph. */
typedef struct fusion {
    const char *op; /* NULL for a node that stays or, if `is_covered`, goes. */
    kw_value args[N_CONV_ARGS];
    int64_t n_args;
    bool is_covered;
} fusion;

static bool is_byte_dtype(kw_value dtype) {
    return dtype.i == KW_INT8 || dtype.i == KW_UINT8;
}

static bool gives_float32(const kw_node *dequantize) {
    kw_value dtype = dequantize->args.at[dequantize->args.n - 1];
    return dtype.tag == KW_TAG_NONE || dtype.i == KW_FLOAT32;
}

/* The arguments of the node that dequantizes `v` from 8 bits, per tensor; or NULL. */
static const kw_value *activation_behind(const rewrite *r, kw_value v) {
    const kw_node *node = producer_of(r, v);
    return calls(node, DEQUANTIZE) && is_byte_dtype(node->args.at[5]) && gives_float32(node) ? node->args.at : NULL;
}

static const kw_value *weight_behind(const rewrite *r, kw_value v) {
    const kw_node *node = producer_of(r, v);
    bool fits = calls(node, DEQUANTIZE_ROWS) && node->args.at[3].i == 0 && node->args.at[6].i == KW_INT8;
    return fits && gives_float32(node) ? node->args.at : NULL;
}

/* The position of the only reader of node `i`, if that is free to fuse and nothing between them writes; or -1. */
static int64_t next_in_chain(const rewrite *r, const fusion *plan, int64_t i) {
    int64_t user = sole_user(r, kw_graph_node(r->from, i));
    for (int64_t between = i; between < user; between++) {
        if (kw_op_schema(kw_graph_node(r->from, between)->op)->writes) return -1;
    }
    return user >= 0 && !plan[user].is_covered ? user : -1;
}

/* Each of these takes a node into the fused call, if it can. `input` is the value that the call gives so far. */
typedef bool absorber(const rewrite *r, const kw_node *node, int64_t input, fusion *f, kw_dtype dtype);

static bool absorb_add(const rewrite *r, const kw_node *node, int64_t input, fusion *f, kw_dtype dtype) {
    (void)dtype;
    if (!calls(node, "aten::add.Tensor") || node->args.at[2].tag == KW_TAG_REF || kw_as_float(node->args.at[2]) != 1) {
        return false;
    }
    kw_value other = node->args.at[node->args.at[0].tag == KW_TAG_REF && node->args.at[0].i == input];
    const kw_value *integers = activation_behind(r, other);
    const kw_node *maker = producer_of(r, other);
    /* Any other addend might have a wider dtype than float32. */
    bool is_float32 =
        (calls(maker, "aten::conv2d") || calls(maker, "aten::convolution")) && weight_behind(r, maker->args.at[1]);
    if (integers) memcpy(&f->args[ARG_ADDEND], integers, 3 * sizeof *integers);
    if (is_float32) f->args[ARG_ADDEND] = other;
    return integers || is_float32;
}

static bool absorb_relu(const rewrite *r, const kw_node *node, int64_t input, fusion *f, kw_dtype dtype) {
    (void)r, (void)input, (void)dtype;
    f->args[ARG_RELU] = kw_bool(calls(node, "aten::relu"));
    return f->args[ARG_RELU].i;
}

static bool absorb_quantize(const rewrite *r, const kw_node *node, int64_t input, fusion *f, kw_dtype dtype) {
    (void)r, (void)input;
    const kw_value *args = node->args.at;
    if (!calls(node, QUANTIZE) || args[5].i != dtype || args[4].i - args[3].i != UINT8_MAX) return false;
    f->args[ARG_OUTPUT_SCALE] = args[1];
    f->args[ARG_OUTPUT_ZERO_POINT] = args[2];
    return true;
}

/* The window's arguments, for a plain 2-D convolution. */
static bool take_window(const kw_node *node, fusion *f) {
    bool is_general = calls(node, "aten::convolution");
    if (is_general ? node->args.at[6].i || node->args.at[3].n != 2 : !calls(node, "aten::conv2d")) return false;
    memcpy(&f->args[ARG_STRIDE], &node->args.at[3], 3 * sizeof *f->args);
    f->args[ARG_GROUPS] = node->args.at[node->args.n - 1];
    f->op = "int8::conv2d";
    f->n_args = N_CONV_ARGS;
    return true;
}

static bool plan_integer_product(const rewrite *r, fusion *plan, int64_t i) {
    static absorber *const absorbers[] = {absorb_add, absorb_relu, absorb_quantize};
    const kw_node *node = kw_graph_node(r->from, i);
    fusion f = {"int8::linear", .n_args = ARG_STRIDE, .is_covered = true};
    if (!calls(node, "aten::linear") && !take_window(node, &f)) return false;
    const kw_value *x = activation_behind(r, node->args.at[0]), *weight = weight_behind(r, node->args.at[1]);
    if (!x || !weight) return false;
    memcpy(&f.args[ARG_INPUT], x, 3 * sizeof *x);
    memcpy(&f.args[ARG_WEIGHT], weight, 3 * sizeof *weight);
    f.args[ARG_BIAS] = node->args.at[2];
    f.args[ARG_ADDEND_SCALE] = kw_float(1);
    f.args[ARG_ADDEND_ZERO_POINT] = f.args[ARG_OUTPUT_ZERO_POINT] = kw_int(0);
    f.args[ARG_RELU] = kw_bool(false);
    for (int k = 0; k < KW_COUNT(absorbers); k++) {
        int64_t next = next_in_chain(r, plan, i), value = kw_graph_node(r->from, i)->first_result;
        if (next < 0 || !absorbers[k](r, kw_graph_node(r->from, next), value, &f, (kw_dtype)x[5].i)) continue;
        plan[i].is_covered = true;
        i = next;
    }
    plan[i] = f;
    return true;
}

static void plan_weight_only(const rewrite *r, fusion *plan, int64_t i) {
    const kw_node *node = kw_graph_node(r->from, i);
    const kw_value *args = node->args.at;
    bool is_linear = calls(node, "aten::linear");
    if (!is_linear && !calls(node, "aten::embedding")) return;
    const kw_value *weight = weight_behind(r, args[is_linear]);
    if (!weight || weight[2].tag != KW_TAG_NONE) return;
    plan[i] = is_linear ? (fusion){"int8::weight_only_linear", {args[0], weight[0], weight[1], args[2]}, 4}
                        : (fusion){"int8::weight_only_embedding", {weight[0], weight[1], args[1]}, 3};
}

kw_graph *fuse_graph(kw_scope *s, const kw_graph *graph) {
    rewrite r = begin_rewrite(s, graph, (kw_values){0});
    fusion *plan = kw_alloc(s, r.n_nodes + 1, sizeof *plan);
    for (int64_t i = 0; i < r.n_nodes && kw_ok(s); i++) {
        const kw_node *node = kw_graph_node(graph, i);
        if (!plan[i].is_covered && !plan_integer_product(&r, plan, i)) plan_weight_only(&r, plan, i);
        if (plan[i].op) {
            kw_value args = translated(s, &r, kw_list_value((kw_values){plan[i].args, plan[i].n_args}));
            replace_node(s, &r, node, kw_find_op(s, plan[i].op), as_values(args));
        } else if (!plan[i].is_covered) {
            copy_node(s, &r, node);
        }
    }
    return end_rewrite(s, &r);
}

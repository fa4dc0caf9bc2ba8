/* Turns float operators on dequantized values into integer operators. The dequantize nodes then have no use. */
#include "flow.h"

/* A call of int8::conv2d or int8::linear, by the names of its arguments. */
typedef struct fusion {
    const char *op;
    const char *names[KW_MAX_ARGS];
    kw_value args[KW_MAX_ARGS];
    int64_t n_args;
} fusion;

static void set(fusion *f, const char *name, kw_value v) {
    int64_t i = 0;
    while (i < f->n_args && strcmp(f->names[i], name) != 0) i++;
    f->n_args += i == f->n_args;
    f->names[i] = name;
    f->args[i] = v;
}

/* The integers, the scale and the zero point that a dequantize node takes. */
static void set_quantized(fusion *f, const char *integers, const char *scale, const char *zero_point,
                          const draft_node *dequantize) {
    set(f, integers, dequantize->args[0]);
    set(f, scale, dequantize->args[1]);
    set(f, zero_point, dequantize->args[2]);
}

static bool gives_float32(const draft_node *dequantize) {
    kw_value dtype = node_arg(dequantize, "out_dtype");
    return dtype.tag == KW_TAG_NONE || dtype.i == KW_FLOAT32;
}

/* The node that dequantizes `v` from 8 bits, per tensor; or NULL. */
static const draft_node *activation_behind(const draft *d, kw_value v) {
    const draft_node *node = producer_of(d, v);
    if (!calls(node, DEQUANTIZE) || !gives_float32(node)) return NULL;
    return node_arg(node, "dtype").i == KW_INT8 || node_arg(node, "dtype").i == KW_UINT8 ? node : NULL;
}

static const draft_node *weight_behind(const draft *d, const draft_node *user) {
    const draft_node *node = producer_of(d, node_arg(user, "weight"));
    bool fits = calls(node, DEQUANTIZE_ROWS) && node_arg(node, "axis").i == 0 && node_arg(node, "dtype").i == KW_INT8;
    return fits && gives_float32(node) ? node : NULL;
}

/* Each of these takes a node into the fused call, if it can. `input` is the value that the call gives so far. */
typedef bool absorber(const draft *d, const draft_node *node, int64_t input, fusion *f, kw_dtype dtype);

static bool absorb_add(const draft *d, const draft_node *node, int64_t input, fusion *f, kw_dtype dtype) {
    (void)dtype;
    captures found;
    if (!match(d, CALL("aten::add.Tensor", NULL), node, &found)) return false;
    kw_value other = node->args[node->args[0].tag == KW_TAG_REF && node->args[0].i == input];
    const draft_node *integers = activation_behind(d, other), *maker = producer_of(d, other);
    /* Any other addend might have a wider dtype than float32. */
    bool is_float32 = (calls(maker, "aten::conv2d aten::convolution") && weight_behind(d, maker)) ||
                      (calls(maker, "int8::conv2d") && !node_arg(maker, "output_scale").tag);
    if (integers) set_quantized(f, "addend", "addend_scale", "addend_zero_point", integers);
    if (is_float32) set(f, "addend", other);
    return integers || is_float32;
}

static bool absorb_relu(const draft *d, const draft_node *node, int64_t input, fusion *f, kw_dtype dtype) {
    (void)d, (void)input, (void)dtype;
    set(f, "relu", kw_bool(calls(node, "aten::relu")));
    return calls(node, "aten::relu");
}

static bool absorb_quantize(const draft *d, const draft_node *node, int64_t input, fusion *f, kw_dtype dtype) {
    (void)d, (void)input;
    if (!calls(node, QUANTIZE) || node_arg(node, "dtype").i != dtype) return false;
    if (node_arg(node, "quant_max").i - node_arg(node, "quant_min").i != UINT8_MAX) return false;
    set(f, "output_scale", node_arg(node, "scale"));
    set(f, "output_zero_point", node_arg(node, "zero_point"));
    return true;
}

/* The window's arguments, for a plain 2-D convolution. */
static bool take_window(const draft_node *node, fusion *f) {
    static const char *const names[] = {"stride", "padding", "dilation", "groups"};
    if (!calls(node, "aten::conv2d aten::convolution") || node_arg(node, "transposed").i ||
        node_arg(node, "stride").n != 2)
        return false;
    for (int i = 0; i < KW_COUNT(names); i++) set(f, names[i], node_arg(node, names[i]));
    f->op = "int8::conv2d";
    return true;
}

static bool fuse_integer_product(kw_scope *s, draft *d, draft_node *node) {
    static absorber *const absorbers[] = {absorb_add, absorb_relu, absorb_quantize};
    fusion f = {"int8::linear",
                {"addend", "addend_scale", "addend_zero_point", "relu", "output_scale", "output_zero_point"},
                {kw_none(), kw_float(1), kw_int(0), kw_bool(false), kw_none(), kw_int(0)},
                6};
    if (!calls(node, "aten::linear") && !take_window(node, &f)) return false;
    const draft_node *x = activation_behind(d, node->args[0]), *weight = weight_behind(d, node);
    if (!x || !weight) return false;
    set_quantized(&f, "input", "input_scale", "input_zero_point", x);
    set_quantized(&f, "weight", "weight_scales", "weight_zero_points", weight);
    set(&f, "bias", node_arg(node, "bias"));
    draft_node *last = node;
    for (int k = 0; k < KW_COUNT(absorbers); k++) {
        draft_node *next = sole_user(d, result_of(last));
        bool can_wait =
            next && next->op && can_delay(d, x, next) && can_delay(d, node, next) && can_delay(d, last, next);
        if (can_wait && absorbers[k](d, next, last->first_result, &f, (kw_dtype)node_arg(x, "dtype").i)) last = next;
    }
    const draft_node *fused = draft_insert(s, d, last, kw_find_op(s, f.op), (kw_values){f.args, f.n_args}, f.names, 1);
    if (fused) draft_replace(s, d, last->first_result, result_of(fused));
    return true;
}

static void fuse_weight_only(kw_scope *s, draft *d, draft_node *node) {
    const draft_node *weight = calls(node, "aten::linear aten::embedding") ? weight_behind(d, node) : NULL;
    if (!weight || node_arg(weight, "zero_points").tag != KW_TAG_NONE) return;
    kw_value integers = weight->args[0], scales = node_arg(weight, "scales");
    kw_value fused = calls(node, "aten::linear")
                         ? draft_call(s, d, node, "int8::weight_only_linear",
                                      KW_VALUES(node->args[0], integers, scales, node_arg(node, "bias")))
                         : draft_call(s, d, node, "int8::weight_only_embedding",
                                      KW_VALUES(integers, scales, node_arg(node, "indices")));
    draft_replace(s, d, node->first_result, fused);
    if (kw_ok(s)) draft_remove(d, node);
}

kw_graph *fuse_graph(kw_scope *s, const kw_graph *graph) {
    draft *d = draft_of(s, graph);
    if (!d) return NULL;
    FOR_EACH_NODE(node, d) {
        if (kw_ok(s) && !fuse_integer_product(s, d, node)) fuse_weight_only(s, d, node);
    }
    return draft_finish(s, d);
}

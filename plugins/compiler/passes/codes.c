/* Turns into codes the weights that PyTorch's quantizers made, and those that autocast did. */
#include "rewriter.h"
#include "shared/lowbit.h"

#include <keyway/ops.h>
#include <keyway/shapes.h>

#define WIDENERS "aten::_to_copy aten::to.dtype"

/* A weight of int8 or bfloat16, with its channels last. It fills `order`. */
static kw_tensor *as_codes(kw_scope *s, kw_tensor *weight, int64_t *order) {
    for (int64_t d = 0; d < weight->dim; d++) order[d] = d == 0 ? 0 : d % (weight->dim - 1) + 1;
    kw_tensor *matrix = kw_flatten_ex(s, kw_permute(s, weight, (kw_ints){order, weight->dim}), 1, -1);
    matrix = kw_constant_pad_nd(
        s, matrix,
        KW_INTS(0, -kw_size(s, matrix, 1) & (LOWBIT_GROUP - 1), 0, -kw_size(s, matrix, 0) & (LOWBIT_PANEL - 1)));
    int64_t words = lowbit_words(weight->dtype);
    kw_tensor *cut = kw_reshape(
        s, matrix, KW_INTS(kw_size(s, matrix, 0) / LOWBIT_PANEL, LOWBIT_PANEL, -1, words, LOWBIT_GROUP / words));
    return kw_contiguous(s, kw_permute(s, cut, KW_INTS(0, 2, 3, 1, 4)));
}

/* `scales` may be NULL. */
static kw_value emit_weight(rewriter *r, draft_node *before, kw_tensor *weight, kw_tensor *scales, kw_dtype dtype) {
    int64_t order[KW_MAX_DIMS];
    kw_tensor *codes = as_codes(r->s, weight, order);
    return EMIT(r, before, "lowbit::weight", kw_tensor_value(codes), kw_tensor_value(scales),
                kw_ints_value(kw_sizes(weight)), kw_ints_value((kw_ints){order, weight->dim}),
                kw_int(weight->numel / weight->sizes[0]), kw_dtype_value(dtype), kw_bool(!scales));
}

/* [rows, runs], where a run is the whole row or some whole groups. */
static kw_tensor *as_scales(kw_scope *s, kw_tensor *scales, int64_t n_groups) {
    scales = kw_constant_pad_nd(s, kw_to(s, scales, KW_FLOAT32),
                                KW_INTS(0, 0, 0, -kw_size(s, scales, 0) & (LOWBIT_PANEL - 1)));
    int64_t n_runs = kw_size(s, scales, 1);
    scales = kw_contiguous(s, kw_transpose(s, kw_view(s, scales, KW_INTS(-1, LOWBIT_PANEL, n_runs)), 1, 2));
    return kw_flatten_ex(s, kw_expand(s, kw_unsqueeze(s, scales, 2), KW_INTS(-1, -1, n_groups / n_runs, -1)), 1, 2);
}

kw_tensor *constant_argument(rewriter *r, const draft_node *node, int position) {
    kw_value v = node->args[position];
    return kw_is_number(v) ? kw_scalar_tensor_ex(r->s, v, KW_FLOAT32, KW_NO_LAYOUT, r->on->device, kw_none())
                           : held_tensor(r->d, v);
}

/* How many elements in a row share a scale, or 0 if they lie otherwise. */
static int64_t run_of(const draft_node *node, const kw_tensor *integers, const kw_tensor *scales) {
    kw_value block = node_arg(node, "block_size");
    int64_t run = integers->numel / scales->numel;
    if (scales->numel == 1) return integers->numel / integers->sizes[0];
    if (block.tag) return block.tag == KW_TAG_INTS && block.ints[0] == 1 ? run : 0;
    return node_arg(node, "axis").i == 0 ? run : 0;
}

void recognise_codes(rewriter *r, draft_node *node) {
    kw_scope *s = r->s;
    if (!calls(node, DEQUANTIZERS) || !can_fuse(s, r->on, "lowbit::linear", kw_op_name(node->op))) return;
    int at = 1 + calls(node, "torchao::dequantize_affine");
    kw_tensor *integers = held_tensor(r->d, node->args[0]), *scales = constant_argument(r, node, at),
              *zeros = constant_argument(r, node, at + 1);
    if (!integers || integers->dtype != KW_INT8 || integers->dim < 2 || integers->numel == 0 || !scales ||
        scales->numel == 0 || (node->args[at + 1].tag && (!zeros || kw_item(s, kw_any(s, zeros)).i)))
        return;
    int64_t rows = integers->sizes[0], depth = integers->numel / rows, run = run_of(node, integers, scales);
    if (run != depth && (integers->dim > 2 || run == 0 || run % LOWBIT_GROUP != 0)) return;
    scales = kw_expand(s, kw_reshape(s, scales, KW_INTS(-1, depth / run)), KW_INTS(rows, -1));
    replace_result_alike(r, node,
                         emit_weight(r, node, integers, as_scales(s, scales, lowbit_groups(depth)),
                                     tensor_of(r, result_of(node))->dtype));
}

kw_tensor *widened_bytes(const draft *d, const draft_node *node) {
    enum { FEWEST = 1 << 14 };
    kw_tensor *t = calls(node, WIDENERS) ? held_tensor(d, node->args[0]) : NULL;
    bool is_weight =
        t && t->dtype == KW_INT8 && t->numel >= FEWEST && t->dim >= 2 && t->sizes[t->dim - 1] >= LOWBIT_PANEL;
    return is_weight && node_arg(node, "dtype").tag == KW_TAG_DTYPE && node_arg(node, "dtype").i == KW_FLOAT32 ? t
                                                                                                               : NULL;
}

/* The transpose of a matrix of bytes, in float32. */
static kw_value unscaled_weight(rewriter *r, draft_node *before, kw_tensor *matrix) {
    kw_tensor *ones = kw_ones_like_ex(r->s, kw_t(r->s, kw_narrow(r->s, matrix, 0, 0, 1)), KW_FLOAT32, KW_NO_LAYOUT,
                                      KW_NO_DEVICE, kw_none(), KW_CONTIGUOUS_FORMAT);
    return emit_weight(r, before, kw_t(r->s, matrix), as_scales(r->s, ones, lowbit_groups(matrix->sizes[0])),
                       KW_FLOAT32);
}

/* (bytes - zeros) * scales, on [rows, runs, run]. */
static void recognise_scaled_bytes(rewriter *r, draft_node *node) {
    kw_scope *s = r->s;
    const draft_node *maker = producer_of(r->d, node->args[0]);
    kw_tensor *scales = held_tensor(r->d, node->args[1]),
              *zeros = calls(maker, "aten::sub.Tensor") ? held_tensor(r->d, maker->args[1]) : NULL;
    kw_tensor *bytes = widened_bytes(r->d, zeros ? producer_of(r->d, maker->args[0]) : maker);
    if (!bytes || !scales || bytes->dim != 3 || bytes->sizes[2] % LOWBIT_GROUP != 0 ||
        (zeros && kw_item(s, kw_any(s, zeros)).i) ||
        !kw_same_ints(kw_sizes(scales), KW_INTS(bytes->sizes[0], bytes->sizes[1], 1)))
        return;
    kw_value weight = emit_weight(
        r, node, kw_flatten_ex(s, bytes, 1, 2),
        as_scales(s, kw_squeeze_dim(s, scales, 2), bytes->sizes[1] * bytes->sizes[2] / LOWBIT_GROUP), KW_FLOAT32);
    replace_result(r, node, EMIT(r, node, "aten::view", weight, kw_ints_value(kw_sizes(bytes))));
}

/* The three ways in which torchao spells a product by bytes out. */
void recognise_bytes(rewriter *r, draft_node *node) {
    if (!calls(node, "aten::mul.Tensor " WIDENERS) || !can_fuse(r->s, r->on, "lowbit::linear", "")) return;
    if (calls(node, "aten::mul.Tensor")) return recognise_scaled_bytes(r, node);
    kw_tensor *bytes = widened_bytes(r->d, node);
    if (bytes && bytes->dim == 2 && calls(sole_user(r->d, result_of(node)), "aten::mm aten::matmul aten::addmm"))
        return (void)replace_result(r, node, EMIT(r, node, "aten::t", unscaled_weight(r, node, bytes)));
    const draft_node *product = producer_of(r->d, node->args[0]);
    if (!calls(product, "aten::_int_mm") || !(bytes = held_tensor(r->d, product->args[1])) ||
        !can_delay(r->d, product, node) || facts_of(r->d, node->args[0]).is_written)
        return;
    kw_dtype dtype = tensor_of(r, product->args[0])->dtype;
    kw_value x = EMIT(r, node, "quantized_decomposed::dequantize_per_tensor", product->args[0], kw_float(1), kw_int(0),
                      kw_int(dtype == KW_INT8 ? INT8_MIN : 0), kw_int(dtype == KW_INT8 ? INT8_MAX : UINT8_MAX),
                      kw_dtype_value(dtype));
    replace_result(r, node, EMIT(r, node, "aten::linear", x, unscaled_weight(r, node, bytes)));
}

/* What simplify has left for that, if it was not so. */
void fold_the_rest(rewriter *r, draft_node *node) {
    fold_constants(r->s, r->d, node);
}

/* Autocast's copy of a weight may as well be in the order that BF16 instructions read. */
void encode_cast_weight(rewriter *r, draft_node *node) {
    kw_tensor *weight = r->on->autocast_state && calls(node, "fused::linear fused::convolution")
                            ? held_tensor(r->d, node->args[1])
                            : NULL;
    if (!weight || weight->dtype != KW_BFLOAT16 || weight->sizes[0] < LOWBIT_PANEL ||
        weight->numel < weight->sizes[0] * LOWBIT_GROUP || node_arg(node, "groups").i > 1 ||
        node_arg(node, "transposed").i || !can_fuse(r->s, r->on, "lowbit::linear", ""))
        return;
    kw_value cast = node->args[1], coded = emit_weight(r, node, weight, NULL, KW_BFLOAT16);
    if (kw_ok(r->s)) draft_set_arg(r->s, r->d, node, 1, coded);
    draft_let_go(r->d, cast);
}

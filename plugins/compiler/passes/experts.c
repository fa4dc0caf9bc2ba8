/* Finds the products of a mixture of experts, so that no chosen matrix is copied and no other is read. */
#include "rewriter.h"

/* (rows, matrices, where each matrix's rows end) */
static void fuse_grouped(rewriter *r, draft_node *node) {
    kw_value x = node->args[0], ends = node->args[2];
    if (!ends.tag || tensor_of(r, x)->dim != 2 || tensor_of(r, node->args[1])->dim != 3) return;
    kw_value rows = EMIT(r, node, "aten::arange", EMIT(r, node, "aten::sym_size.int", x, kw_int(0)),
                         kw_dtype_value(tensor_of(r, ends)->dtype), kw_none(), kw_device_value(r->on->device));
    kw_value choices = EMIT(r, node, "aten::searchsorted.Tensor", ends, rows, kw_bool(false), kw_bool(true));
    kw_value weight = EMIT(r, node, "aten::transpose.int", node->args[1], kw_int(1), kw_int(2));
    replace_result(r, node, EMIT(r, node, "fused::experts", x, weight, choices, kw_bool(true)));
}

/* bmm(weight[choices], x[:, :, None]), or bmm(x[:, None], weight[choices]). `side` is that of the weight. */
static void fuse_gathered(rewriter *r, draft_node *node, int side) {
    const draft_node *gather = producer_of(r->d, node->args[side]), *vector = producer_of(r->d, node->args[!side]);
    if (!calls(gather, "aten::index.Tensor") || !calls(vector, "aten::unsqueeze") || gather->args[1].n != 1 ||
        vector->args[1].tag != KW_TAG_INT || (vector->args[1].i + 3) % 3 != 2 - side ||
        !can_delay(r->d, gather, node) || facts_of(r->d, node->args[side]).is_written ||
        tensor_of(r, gather->args[0])->dim != 3)
        return;
    kw_value weight =
        side ? EMIT(r, node, "aten::transpose.int", gather->args[0], kw_int(1), kw_int(2)) : gather->args[0];
    kw_value y = EMIT(r, node, "fused::experts", vector->args[0], weight, gather->args[1].list[0], kw_bool(false));
    replace_result(r, node, EMIT(r, node, "aten::unsqueeze", y, kw_int(2 - side)));
}

void fuse_experts(rewriter *r, draft_node *node) {
    if (!calls(node, GROUPED_PRODUCTS " aten::bmm") || !is_single_precision(r, result_of(node)) ||
        !can_fuse(r->s, r->on, "fused::experts", "aten::_grouped_mm aten::bmm"))
        return;
    if (!calls(node, "aten::bmm")) return fuse_grouped(r, node);
    fuse_gathered(r, node, calls(producer_of(r->d, node->args[1]), "aten::index.Tensor"));
}

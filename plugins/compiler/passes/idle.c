/* Drops the calls that do nothing at inference, and the copies that only serve a layout. They would stand between the
 * nodes that are to be fused. */
#include "rewriter.h"

#include <keyway/private/values.h>
#include <keyway/shapes.h>

static bool takes_varying_number(const draft *d, const draft_node *node) {
    for (int64_t i = 1; i < node->n_args; i++) {
        if (node->args[i].tag == KW_TAG_REF && !example_of(d, node->args[i])) return true;
    }
    return false;
}

/* Every run has the dtypes and the device of the examples, so a call that turns on nothing else is settled. */
void drop_identity(rewriter *r, draft_node *node) {
    const char *identities = "aten::to.dtype aten::to.device aten::to.other aten::to.dtype_layout aten::type_as "
                             "aten::dropout aten::dropout_ aten::feature_dropout aten::lift_fresh";
    if (calls(node, "aten::_assert_tensor_metadata")) {
        if (!node_arg(node, "size").tag && !node_arg(node, "stride").tag) draft_remove(r->d, node);
        return;
    }
    if (!calls(node, identities) || node_arg(node, "memory_format").tag || takes_varying_number(r->d, node)) return;
    if (example_of(r->d, result_of(node)) != example_of(r->d, node->args[0])) return;
    draft_replace_after(r->s, r->d, node->first_result, node->args[0], node);
    if (kw_ok(r->s)) draft_remove(r->d, node);
}

static bool is_all_zero(kw_value list) {
    for (uint32_t i = 0; list.tag == KW_TAG_INTS && i < list.n; i++) {
        if (list.ints[i] != 0) return false;
    }
    return list.tag == KW_TAG_INTS;
}

/* A copy of a tensor that has gaps or repeats may repay itself, so that one stays. */
static bool only_copies(const rewriter *r, const draft_node *node) {
    double number;
    if (calls(node, "aten::alias aten::detach")) return true;
    if (calls(node, "aten::clone aten::contiguous")) return kw_is_dense(tensor_of(r, node->args[0]));
    if (calls(node, "aten::pad aten::constant_pad_nd")) return is_all_zero(node->args[1]);
    if (calls(node, ADD)) /* A float -0 would change. */
        return kw_dtype_kind(tensor_of(r, node->args[0])->dtype) == KW_KIND_INTEGER &&
               read_number(node->args[1], &number) && number == 0;
    return calls(node, "aten::mul.Tensor aten::mul.Scalar aten::div.Tensor aten::div.Scalar") &&
           read_number(node->args[1], &number) && number == 1;
}

void drop_copy(rewriter *r, draft_node *node) {
    if (node->n_results != 1 || !only_copies(r, node) || is_pinned(r, result_of(node))) return;
    kw_value source = node->args[0];
    alias_facts facts = facts_of(r->d, source);
    if (!facts.is_written && !(facts.is_external && !held_tensor(r->d, source) && r->writes_outside))
        replace_result(r, node, source);
}

void drop_unused_indices(rewriter *r, draft_node *node) {
    bool is_flat = calls(node, "aten::max_pool2d_with_indices");
    const char *plain = is_flat ? "aten::max_pool2d" : "aten::max_pool3d";
    if (!is_flat && !calls(node, "aten::max_pool3d_with_indices")) return;
    if (uses_later_results(r->d, node) || !can_fuse(r->s, r->on, plain, kw_op_name(node->op))) return;
    replace_result(r, node, emit(r, node, plain, args_of(node)));
}

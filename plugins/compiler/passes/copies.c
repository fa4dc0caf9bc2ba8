/* A decoder writes its keys and then its values to the cache. As one call, they can be one launch. */
#include "rewriter.h"

enum { TARGET, SOURCE };

static bool is_copy_on_device(const rewriter *r, const draft_node *node) {
    return calls(node, "aten::copy_") &&
           kw_same_device(tensor_of(r, node->args[TARGET])->device, tensor_of(r, node->args[SOURCE])->device);
}

/* Composite views such as reshape may copy. */
static bool reads_no_written_element(const rewriter *r, const draft_node *node) {
    return needs_no_kernel(node) && (!kw_op_has_tag(node->op, "implicit") || calls(node, "aten::narrow") ||
                                     !facts_of(r->d, node->args[0]).is_written);
}

void pair_copies(rewriter *r, draft_node *second) {
    if (!is_copy_on_device(r, second) || !can_fuse(r->s, r->on, "aten::_foreach_copy_", "aten::copy_")) return;
    draft_node *first = second->previous;
    while (first && reads_no_written_element(r, first)) first = first->previous;
    if (!first || !is_copy_on_device(r, first)) return;
    kw_value lists[] = {kw_list_value(KW_VALUES(first->args[TARGET], second->args[TARGET])),
                        kw_list_value(KW_VALUES(first->args[SOURCE], second->args[SOURCE]))};
    draft_node *both = draft_insert(r->s, r->d, second, kw_op_named(r->s, "aten::_foreach_copy_"),
                                    (kw_values){lists, KW_COUNT(lists)}, NULL, 0);
    for (draft_node *copy = first; both && copy; copy = copy == first ? second : NULL) {
        draft_replace_after(r->s, r->d, copy->first_result, copy->args[TARGET], copy);
        draft_remove(r->d, copy);
    }
}

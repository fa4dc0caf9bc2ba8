/* The passes may give a value other strides than it had, such as channels-last. It is then called loose. That must not
 * show: where the caller gets a tensor, a write goes through its views, or an operator reads its strides, the value is
 * first put back in its old layout. */
#include "rewriter.h"

#include <keyway/keyway.h>
#include <keyway/private/library.h>
#include <keyway/shapes.h>

static void restride(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0), *like = kw_arg_tensor(c, 1);
    bool is_same = self->offset == like->offset, is_dense = kw_is_dense(like);
    for (int32_t d = 0; d < self->dim; d++) is_same &= self->sizes[d] <= 1 || self->strides[d] == like->strides[d];
    if (is_same) return kw_return(c, kw_tensor_view(s, self, self->dtype, kw_sizes(self), like->strides, self->offset));
    int64_t strides[KW_MAX_DIMS];
    kw_strides_like(kw_sizes(like), KW_VALUES(c->args[1]), strides);
    kw_return(
        c, kw_copy_(s, kw_tensor_new(s, self->device, self->dtype, kw_sizes(self), is_dense ? like->strides : strides),
                    self));
}

void define_pass_operators(kw_scope *s) {
    kw_define(s, "compiler::restride(Tensor(a) self, Tensor? like=None) -> Tensor(a)", "internal pure");
    kw_register_kernel(s, "compiler::restride", kw_find_key(s, "CompositeImplicitAutograd"), restride);
}

bool is_pinned(const rewriter *r, kw_value v) {
    return v.tag == KW_TAG_REF && map_find(r->pinned, &v.i, sizeof v.i);
}

static void pin_with_aliases(rewriter *r, kw_value v) {
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) pin_with_aliases(r, v.list[i]);
    for (; v.tag == KW_TAG_REF && !is_pinned(r, v) && kw_ok(r->s); v.i = r->d->values.at[v.i].next_alias) {
        map_add(r->s, r->pinned, &v.i, sizeof v.i, 0);
    }
}

/* If settle_layouts finds that the value has come loose, `like` becomes an input that stands for the original. */
static void anchor(rewriter *r, draft_node *node, int64_t value) {
    draft *d = r->d;
    draft_node *added =
        draft_insert(r->s, d, node->next, kw_op_named(r->s, "compiler::restride"), KW_VALUES(kw_ref(value)), NULL, 1);
    if (!added) return;
    draft_replace_after(r->s, d, value, result_of(added), added);
    draft_set_example(r->s, d, added->first_result, d->values.at[value].example);
    map_add(r->s, r->pinned, &added->first_result, sizeof added->first_result, 0);
    int64_t *original = map_add_address(r->s, r->originals, added, sizeof *original);
    if (original) *original = value;
}

/* Which element gets which random number follows the strides too. */
void anchor_layouts(rewriter *r) {
    draft *d = r->d;
    int64_t n_values = d->values.n;
    pin_with_aliases(r, kw_list_value(args_of(d->outputs)));
    FOR_EACH_NODE(node, d) {
        if (node->effects.reads_layout || node->effects.is_random) pin_with_aliases(r, kw_list_value(args_of(node)));
        FOR_EACH_BIT(i, node->effects.written) {
            pin_with_aliases(r, node->args[i]);
            r->writes_outside |= facts_of(d, node->args[i]).is_external;
        }
    }
    for (int64_t value = 0; value < n_values && kw_ok(r->s); value++) {
        draft_node *node = d->values.at[value].producer;
        bool is_fresh = node && !node->is_removed && !node->effects.aliased && example_of(d, kw_ref(value));
        if (is_fresh && is_pinned(r, kw_ref(value))) anchor(r, node, value);
    }
}

static bool is_loose(const rewriter *r, kw_value v) {
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) {
        if (is_loose(r, v.list[i])) return true;
    }
    return v.tag == KW_TAG_REF && map_find(r->loose, &v.i, sizeof v.i);
}

static void settle_anchor(rewriter *r, draft_node *node) {
    const int64_t *original = map_find_address(r->originals, node);
    if (!is_loose(r, node->args[0])) return draft_replace(r->s, r->d, node->first_result, node->args[0]);
    r->anchors[r->n_anchors++] = *original;
    draft_set_arg(r->s, r->d, node, 1, draft_add_input(r->s, r->d, kw_none()));
}

void settle_layouts(rewriter *r) {
    const char *always_contiguous = "aten::addmm aten::bmm aten::mm aten::embedding aten::layer_norm "
                                    "aten::native_layer_norm aten::_softmax aten::softmax.int fused::linear";
    FOR_EACH_NODE(node, r->d) {
        if (!kw_ok(r->s)) return;
        if (calls(node, "compiler::restride")) {
            settle_anchor(r, node);
            continue;
        }
        if (!is_loose(r, kw_list_value(args_of(node))) || calls(node, always_contiguous)) continue;
        for (int64_t i = 0; i < node->n_results; i++) mark_loose(r, kw_ref(node->first_result + i));
        if (!calls(node, "aten::view aten::_unsafe_view aten::view_as")) continue;
        kw_value reshaped = draft_call(
            r->s, r->d, node, calls(node, "aten::view_as") ? "aten::reshape_as" : "aten::reshape", args_of(node));
        mark_loose(r, reshaped);
        draft_replace(r->s, r->d, node->first_result, reshaped);
    }
}

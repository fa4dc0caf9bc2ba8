/* A pass may give a value other strides than eager execution would, such as channels-last. Such a value is marked as
 * restrided. The difference must not be visible, so a value is pinned if the caller gets it, if it is written to, or if
 * an operator reads its strides.
 *
 * Before the passes, each pinned value gets an anchor: a call of compiler::restride. After them, the anchor restores
 * the original strides if the value was restrided, and is removed if it was not. */
#include "examples.h"
#include "rewriter.h"

#include <keyway/keyway.h>
#include <keyway/private/library.h>
#include <keyway/private/values.h>
#include <keyway/shapes.h>

#define ALWAYS_CONTIGUOUS                                                                                              \
    "aten::addmm aten::bmm aten::mm aten::embedding aten::layer_norm aten::native_layer_norm aten::_softmax "          \
    "aten::softmax.int fused::linear"
#define KEEPS_ORDER                                                                                                    \
    RESHAPE " aten::slice.Tensor aten::select.int aten::narrow aten::unsqueeze aten::flatten.using_ints aten::chunk "  \
            "aten::split.Tensor aten::split_with_sizes aten::to.dtype"

static void restride(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0), *like = kw_arg_tensor(c, 1);
    if (!like) return kw_return(c, self);
    if (!KW_CHECK(s, kw_same_ints(kw_sizes(self), kw_sizes(like)), "the sizes differ")) return;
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
    return v.tag == KW_TAG_REF && r->pinned && map_find(r->pinned, &v.i, sizeof v.i);
}

static void pin_with_aliases(rewriter *r, kw_value v) {
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) pin_with_aliases(r, v.list[i]);
    for (; v.tag == KW_TAG_REF && !is_pinned(r, v) && kw_ok(r->s); v.i = r->d->values.at[v.i].next_alias) {
        map_add(r->s, r->pinned, &v.i, sizeof v.i, 0);
    }
}

/* If settle_layouts finds that the value was restrided, `like` becomes an input that stands for the original. */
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

/* A value that is only ever reshaped is anchored after that, so that nothing parts a product from its view. */
static void anchor_fresh(rewriter *r, draft_node *node, int64_t value) {
    draft_node *view = sole_user(r->d, kw_ref(value));
    if (calls(view, RESHAPE) && view->args[0].i == value) return anchor(r, view, view->first_result);
    anchor(r, node, value);
}

static bool is_permuted(const rewriter *r, kw_value v) {
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) {
        if (is_permuted(r, v.list[i])) return true;
    }
    if (held_tensor(r->d, v)) return !kw_is_contiguous(held_tensor(r->d, v));
    return v.tag == KW_TAG_REF && map_find(r->permuted, &v.i, sizeof v.i);
}

/* Finds the values whose dimensions may be out of order in memory, at some sizes, even if all inputs are contiguous. */
static void find_permuted(rewriter *r) {
    FOR_EACH_NODE(node, r->d) {
        bool is_view = kw_op_schema(node->op)->is_view;
        bool permutes =
            (is_view && !calls(node, KEEPS_ORDER)) || node_arg(node, "memory_format").tag ||
            (!calls(node, ALWAYS_CONTIGUOUS " aten::linear") && is_permuted(r, kw_list_value(args_of(node))));
        for (int64_t value = node->first_result; value < node->first_result + node->n_results; value++) {
            const kw_tensor *t = example_of(r->d, kw_ref(value));
            if (t && (permutes || (!is_view && !kw_is_contiguous(t))))
                map_add(r->s, r->permuted, &value, sizeof value, 0);
        }
    }
}

/* Which element gets which random number follows the strides too. */
void anchor_layouts(rewriter *r) {
    draft *d = r->d;
    int64_t n_values = d->values.n;
    find_permuted(r);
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
        if (is_fresh && is_pinned(r, kw_ref(value))) anchor_fresh(r, node, value);
    }
}

static bool is_restrided(const rewriter *r, kw_value v) {
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) {
        if (is_restrided(r, v.list[i])) return true;
    }
    return v.tag == KW_TAG_REF && map_find(r->restrided, &v.i, sizeof v.i);
}

static void settle_anchor(rewriter *r, draft_node *node) {
    const int64_t *original = map_find_address(r->originals, node);
    if (!is_restrided(r, node->args[0])) return draft_replace(r->s, r->d, node->first_result, node->args[0]);
    r->anchors[r->n_anchors++] = *original;
    r->has_permuted_anchor |= map_find(r->permuted, original, sizeof *original) != NULL;
    draft_set_arg(r->s, r->d, node, 1, draft_add_input(r->s, r->d, kw_none()));
}

static bool has_channels_innermost(const rewriter *r, kw_value v) {
    const kw_tensor *t = tensor_of(r, v);
    return t && t->dim >= 3 && t->sizes[1] > 1 && t->strides[1] == 1 && t->numel > t->sizes[0] * t->sizes[1];
}

static kw_value channels_moved(rewriter *r, draft_node *before, kw_value v, bool is_back) {
    return EMIT(r, before, "aten::movedim.int", v, kw_int(is_back ? -1 : 1), kw_int(is_back ? 1 : -1));
}

/* cat gives channels-last only if all its tensors are, and are 4-D or 5-D. With the channels moved to the end, it does
 * whenever most of the elements are so. */
static void keep_channels_in_cat(rewriter *r, draft_node *node) {
    kw_values tensors = as_values(node->args[0]);
    const kw_tensor *result = tensor_of(r, result_of(node));
    int64_t n_elements = 0;
    for (int64_t i = 0; i < tensors.n; i++) {
        if (tensor_of(r, tensors.at[i])->dim != result->dim) return;
        n_elements += has_channels_innermost(r, tensors.at[i]) ? tensor_of(r, tensors.at[i])->numel : 0;
    }
    if (2 * n_elements <= result->numel || has_channels_innermost(r, result_of(node)) ||
        node->args[1].tag != KW_TAG_INT)
        return;
    kw_value *moved = kw_alloc(r->s, tensors.n, sizeof *moved);
    for (int64_t i = 0; moved && i < tensors.n; i++) moved[i] = channels_moved(r, node, tensors.at[i], false);
    int64_t dim = (node->args[1].i + result->dim) % result->dim;
    kw_value joined = EMIT(r, node, "aten::cat", kw_list_value((kw_values){moved, moved ? tensors.n : 0}),
                           kw_int(dim == 1  ? -1
                                  : dim > 1 ? dim - 1
                                            : 0));
    replace_result(r, node, channels_moved(r, node, joined, true));
}

/* A view may leave a batch of one with a stride that hides its format from the operators that follow formats. */
static void show_format(rewriter *r, draft_node *node) {
    const kw_tensor *x = tensor_of(r, node->args[0]);
    if (x->dim < 4 || !kw_is_dense(x) || kw_suggested_format(x) != KW_CONTIGUOUS_FORMAT) return;
    kw_value moved = channels_moved(r, node, node->args[0], false);
    kw_value shown = channels_moved(r, node, EMIT(r, node, "aten::reshape_as", moved, moved), true);
    if (!kw_ok(r->s) || kw_suggested_format(tensor_of(r, shown)) == KW_CONTIGUOUS_FORMAT) return;
    replace_result(r, node, emit_like(r, node, node, kw_op_name(node->op), shown));
}

static bool follows_format(const draft_node *node) {
    const char *name = kw_op_name(node->op);
    return strstr(name, "upsample_") || strstr(name, "_pool") || calls(node, "aten::pad aten::constant_pad_nd");
}

/* The examples have gone stale in their strides, and are brought up to date on the way. */
static void settle(rewriter *r, draft_node *node) {
    if (calls(node, "compiler::restride")) return settle_anchor(r, node);
    if (is_restrided(r, kw_list_value(args_of(node))) && !calls(node, ALWAYS_CONTIGUOUS)) {
        for (int64_t i = 0; i < node->n_results; i++) mark_restrided(r, kw_ref(node->first_result + i));
        if (calls(node, "aten::view aten::_unsafe_view aten::view_as")) {
            kw_value reshaped =
                emit(r, node, calls(node, "aten::view_as") ? "aten::reshape_as" : "aten::reshape", args_of(node));
            if (replace_result(r, node, reshaped)) return;
        }
        infer_examples(r->s, r->d, r->on, node);
    }
    if (node->n_results != 1 || !is_pure(node->effects) || !can_fuse(r->s, r->on, "fused::convolution", "")) return;
    if (calls(node, "aten::cat")) return keep_channels_in_cat(r, node);
    if (follows_format(node) && has_channels_innermost(r, node->args[0])) show_format(r, node);
}

void settle_layouts(rewriter *r) {
    rewrite_each(r, settle);
}

const kw_graph *without_anchors(kw_scope *s, const optimized *graph) {
    draft *d = graph->has_permuted_anchor ? NULL : draft_of(s, draft_finish(s, graph->draft));
    if (!d) return NULL;
    FOR_EACH_NODE(node, d) {
        if (calls(node, "compiler::restride"))
            draft_replace(s, d, node->first_result,
                          draft_call(s, d, node, "aten::contiguous", KW_VALUES(node->args[0])));
    }
    d->inputs.n -= graph->anchors.n;
    return draft_finish(s, d);
}

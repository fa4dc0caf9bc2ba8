/* Lets products and embeddings read a weight's codes as they are, where the graph would widen it first. */
#include "shared/lowbit.h"
#include "examples.h"
#include "rewriter.h"

#include <keyway/ops.h>
#include <keyway/private/values.h>
#include <keyway/shapes.h>

enum { CODES, SCALES, SIZES, ORDER, DEPTH, DTYPE, ROUNDS_INPUTS };

#define KEEPS_VALUES "aten::_to_copy aten::to.dtype aten::clone aten::contiguous"

static bool takes_only_literals(const draft_node *node) {
    for (int64_t i = 1; i < node->n_args; i++) {
        if (node->args[i].tag == KW_TAG_REF || node->args[i].tag == KW_TAG_LIST) return false;
    }
    return true;
}

const draft_node *coded_source(const draft *d, kw_value v) {
    enum { MOST_VIEWS = 32 }; /* Every node asks, so a longer chain would take quadratic time. */
    const draft_node *node = producer_of(d, v);
    for (int i = 0; i < MOST_VIEWS && node && (kw_op_schema(node->op)->is_view || calls(node, KEEPS_VALUES)) &&
                    takes_only_literals(node);
         i++)
        node = producer_of(d, node->args[0]);
    bool is_constant = node && calls(node, "lowbit::weight") && held_tensor(d, node->args[CODES]) &&
                       (!node->args[SCALES].tag || held_tensor(d, node->args[SCALES]));
    return is_constant && !facts_of(d, result_of(node)).is_written ? node : NULL;
}

const kw_tensor *constant_like(const rewriter *r, kw_value v) {
    return held_tensor(r->d, v) || coded_source(r->d, v) ? tensor_of(r, v) : NULL;
}

kw_value repeat_coded(kw_scope *s, draft *d, draft_node *before, kw_value v) {
    const draft_node *node = producer_of(d, v);
    kw_value args[KW_MAX_ARGS];
    memcpy(args, node->args, node->n_args * sizeof *args);
    if (!calls(node, "lowbit::weight")) args[0] = repeat_coded(s, d, before, args[0]);
    const draft_node *again =
        draft_insert(s, d, before, node->op, (kw_values){args, node->n_args}, NULL, node->n_results);
    return again ? kw_ref(again->first_result + v.i - node->first_result) : v;
}

static kw_value given_value(kw_scope *s, int64_t number, void *data) {
    (void)s, (void)number;
    return kw_tensor_value(data);
}

/* `v` on Meta, with the strides and the offset that it has in the matrix of its codes. */
static kw_tensor *place_in_matrix(rewriter *r, kw_value v) {
    const draft_node *node = producer_of(r->d, v);
    if (calls(node, "lowbit::weight")) {
        kw_ints sizes = as_ints(node->args[SIZES]), order = as_ints(node->args[ORDER]);
        int64_t strides[KW_MAX_DIMS];
        for (int64_t d = order.n - 1, stride = 1; d >= 0; stride *= sizes.at[order.at[d--]])
            strides[order.at[d]] = stride;
        return kw_tensor_new(r->s, (kw_device){compiler_keys.meta}, KW_FLOAT32, sizes, strides);
    }
    kw_tensor *before = place_in_matrix(r, node->args[0]);
    if (calls(node, KEEPS_VALUES)) return before;
    kw_values views = draft_evaluate(r->s, node, given_value, before);
    const kw_tensor *after = kw_ok(r->s) ? views.at[v.i - node->first_result].tensor : kw_placeholder();
    KW_CHECK(r->s, after->storage == before->storage && after->dtype == KW_FLOAT32, "it is no view of the codes");
    return (kw_tensor *)after;
}

/* The first of the matrix's rows that the weight is, if it is whole rows from the start of a panel; or -1. */
static int64_t first_row(const kw_tensor *weight, int64_t depth, bool is_filter) {
    int64_t stride = 1;
    for (int64_t i = weight->dim - 1; i >= 0; i--) {
        int64_t d = !is_filter || i == 0 ? i : i % (weight->dim - 1) + 1;
        if (weight->sizes[d] > 1 && weight->strides[d] != stride) return -1;
        stride *= weight->sizes[d];
        if (i == (is_filter ? 1 : weight->dim - 1) && stride != depth) return -1;
    }
    return weight->numel > 0 && weight->offset % (depth * LOWBIT_PANEL) == 0 ? weight->offset / depth : -1;
}

/* The step of each row of the input, if it was dequantized from bytes. With one scale for each row of the weight,
 * integers then give the exact product. */
static kw_value input_steps(rewriter *r, draft_node *user, const kw_tensor *weight_scales) {
    const draft_node *maker = producer_of(r->d, user->args[0]);
    if (!calls(maker, DEQUANTIZERS) || !weight_scales ||
        (weight_scales->sizes[1] > 1 && weight_scales->strides[1] != 0) ||
        kw_dtype_size(tensor_of(r, maker->args[0])->dtype) > 1 || tensor_of(r, result_of(maker))->dtype != KW_FLOAT32 ||
        facts_of(r->d, user->args[0]).is_written)
        return kw_none();
    kw_value block = node_arg(maker, "block_size"), steps = maker->args[block.tag ? 2 : 1];
    const kw_tensor *zeros = tensor_of(r, maker->args[block.tag ? 3 : 2]), *x = tensor_of(r, user->args[0]);
    bool is_by_row =
        block.tag == KW_TAG_INTS && block.ints[block.n - 1] == x->sizes[x->dim - 1] && calls(user, "fused::linear");
    if ((zeros && kw_is_inexact(zeros->dtype)) || node_arg(maker, "axis").tag || node_arg(maker, "group_size").tag ||
        (block.tag && !is_by_row))
        return kw_none();
    return kw_is_number(steps)   ? kw_tensor_value(constant_argument(r, maker, 1))
           : tensor_of(r, steps) ? steps
                                 : kw_none();
}

static kw_value panels_from(rewriter *r, kw_value whole, int64_t row, int64_t n_rows) {
    kw_tensor *t = held_tensor(r->d, whole);
    return kw_tensor_value(t ? kw_narrow(r->s, t, 0, row / LOWBIT_PANEL, lowbit_panels(n_rows)) : NULL);
}

void read_codes(rewriter *r, draft_node *node) {
    bool is_lookup = calls(node, "aten::embedding"), is_filter = calls(node, "fused::convolution");
    if (!is_lookup && !is_filter && !calls(node, "fused::linear fused::experts")) return;
    const char *op = kw_format(r->s, "lowbit::%s", strrchr(kw_op_name(node->op), ':') + 1);
    const draft_node *source = coded_source(r->d, node->args[!is_lookup]);
    if (!source || !can_fuse(r->s, r->on, op, "") || !is_single_precision(r, result_of(source))) return;
    const kw_tensor *weight = place_in_matrix(r, node->args[!is_lookup]);
    int64_t depth = source->args[DEPTH].i, row = first_row(weight, depth, is_filter);
    if (row < 0 || !kw_ok(r->s) || (is_filter && (node_arg(node, "groups").i != 1 || node_arg(node, "transposed").i)) ||
        (weight->dim == 3 && !is_filter && weight->sizes[1] % LOWBIT_PANEL != 0))
        return;
    int64_t n = kw_op_schema(kw_op_named(r->s, op))->n_args;
    kw_value args[KW_MAX_ARGS], *end = args + n;
    memcpy(args, node->args, node->n_args * sizeof *args);
    args[!is_lookup] = panels_from(r, source->args[CODES], row, weight->numel / depth);
    if (is_lookup) args[2] = kw_dtype_value(tensor_of(r, result_of(node))->dtype);
    end[-LOWBIT_SCALES] = panels_from(r, source->args[SCALES], row, weight->numel / depth);
    end[-LOWBIT_SIZES] = kw_ints_value(kw_sizes(weight));
    end[-LOWBIT_ROUNDS_INPUT] = source->args[ROUNDS_INPUTS];
    end[-LOWBIT_INPUT_STEPS] = is_lookup ? kw_none() : input_steps(r, node, held_tensor(r->d, source->args[SCALES]));
    if (replace_result_alike(r, node, emit(r, node, op, (kw_values){args, n})) && !node->is_removed)
        draft_remove(r->d, node); /* It would stay for its check of the indices. */
}

static kw_value held_value(kw_scope *s, int64_t number, void *d) {
    (void)s;
    return kw_tensor_value(held_tensor(d, kw_ref(number)));
}

void settle_sizes_of_codes(rewriter *r, draft_node *node) {
    if (calls(node, "aten::sym_size.int") && coded_source(r->d, node->args[0]) && takes_only_literals(node))
        draft_replace(r->s, r->d, node->first_result, r->d->values.at[node->first_result].example);
}

/* For the uses that no kernel serves, once and not in every run. */
void widen_codes(rewriter *r, draft_node *node) {
    if (calls(node, "lowbit::weight") && coded_source(r->d, result_of(node)) &&
        can_fuse(r->s, r->on, "lowbit::linear", "")) {
        kw_values wide = draft_evaluate(r->s, node, held_value, r->d);
        if (wide.n > 0) replace_result_alike(r, node, draft_hold(r->s, r->d, wide.at[0].tensor));
    }
}

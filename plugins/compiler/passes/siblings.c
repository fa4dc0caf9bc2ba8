/* Joins the products of one input, such as attention's three, so that the input is rounded once, and the threads meet
 * or the device launches once. Codes need no copy for that, as `keyway quantize` stores them one after another. */
#include "rewriter.h"
#include "shared/lowbit.h"

#include <keyway/private/values.h>
#include <keyway/shapes.h>

enum { INPUT, WEIGHT, BIAS, MOST_SIBLINGS = 8 };

/* Floats are copied, which repays its memory only where they are read in about the time of the launches saved. */
enum { MOST_COPIED_BYTES = 4 << 20, FEWEST_COPIED = 3 };

static bool is_plain_linear(const rewriter *r, const draft_node *node) {
    return calls(node, "fused::linear") && node_arg(node, "steps").n == 0 &&
           (!node->args[BIAS].tag || held_tensor(r->d, node->args[BIAS]));
}

/* The weight of a linear layer, if it is worth a copy; or NULL. */
static const kw_tensor *small_weight(const rewriter *r, const draft_node *node) {
    const kw_tensor *weight = is_plain_linear(r, node) ? held_tensor(r->d, node->args[WEIGHT]) : NULL;
    return weight && !(weight->flags & KW_IS_HOST) && tensor_bytes(weight) <= MOST_COPIED_BYTES ? weight : NULL;
}

/* The call of lowbit::weight that a linear layer reads as it is; or NULL. */
static const draft_node *plain_codes(const rewriter *r, const draft_node *node) {
    if (!is_plain_linear(r, node)) return NULL;
    const draft_node *source = coded_source(r->d, node->args[WEIGHT]);
    bool is_plain = source && source == producer_of(r->d, node->args[WEIGHT]) && node_arg(source, "order").ints[0] == 0;
    return is_plain && node_arg(source, "depth").i == node_arg(source, "sizes").ints[1] ? source : NULL;
}

static int64_t rows_of(const rewriter *r, const draft_node *node) {
    return tensor_of(r, node->args[WEIGHT])->sizes[0];
}

static bool is_next_in_memory(const kw_tensor *a, const kw_tensor *b) {
    return a && b ? a->storage == b->storage && a->dtype == b->dtype && b->offset == a->offset + a->numel &&
                        kw_is_contiguous(a) && kw_is_contiguous(b)
                  : a == b;
}

static bool can_join_weights(const rewriter *r, const draft_node *last, const draft_node *node) {
    const draft_node *a = plain_codes(r, last), *b = plain_codes(r, node);
    if (!a) return small_weight(r, node) && small_weight(r, node)->dtype == small_weight(r, last)->dtype;
    bool can =
        b && rows_of(r, last) % LOWBIT_PANEL == 0 && node_arg(a, "rounds_inputs").i == node_arg(b, "rounds_inputs").i;
    for (int i = 0; can && i < 2; i++)
        can = is_next_in_memory(held_tensor(r->d, a->args[i]), held_tensor(r->d, b->args[i]));
    return can;
}

static bool follows(const rewriter *r, const draft_node *last, const draft_node *node) {
    return node->position > last->position && can_join_weights(r, last, node) &&
           node->args[INPUT].i == last->args[INPUT].i && node->args[BIAS].tag == last->args[BIAS].tag &&
           can_delay(r->d, last, node);
}

static kw_value with_rows(rewriter *r, kw_value part, int64_t rows) {
    kw_tensor *t = held_tensor(r->d, part);
    int64_t sizes[KW_MAX_DIMS];
    for (int32_t d = 0; t && d < t->dim; d++) sizes[d] = d == 0 ? lowbit_panels(rows) : t->sizes[d];
    return kw_tensor_value(t ? kw_tensor_view(r->s, t, t->dtype, (kw_ints){sizes, t->dim}, NULL, t->offset) : NULL);
}

static kw_value joined_codes(rewriter *r, draft_node *first, int64_t rows) {
    const draft_node *source = plain_codes(r, first);
    const int64_t sizes[] = {rows, node_arg(source, "depth").i};
    kw_value args[KW_MAX_ARGS] = {with_rows(r, source->args[0], rows), with_rows(r, source->args[1], rows),
                                  kw_ints_value((kw_ints){sizes, 2})};
    memcpy(args + 3, source->args + 3, (source->n_args - 3) * sizeof *args);
    return emit(r, first, "lowbit::weight", (kw_values){args, source->n_args});
}

static kw_value concatenated(rewriter *r, draft_node *const *siblings, int64_t n, int position) {
    kw_value parts[MOST_SIBLINGS] = {0};
    for (int64_t i = 0; i < n; i++) parts[i] = siblings[i]->args[position];
    return parts->tag ? EMIT(r, *siblings, "aten::cat", kw_list_value((kw_values){parts, n})) : *parts;
}

void join_siblings(rewriter *r, draft_node *node) {
    bool has_codes = plain_codes(r, node);
    if (has_codes ? !can_fuse(r->s, r->on, "lowbit::linear", "") : !small_weight(r, node)) return;
    draft_node *siblings[MOST_SIBLINGS] = {node}, **users = users_of(r->s, r->d, node->args[INPUT].i);
    kw_value args[KW_MAX_ARGS];
    int64_t n = 1, rows = rows_of(r, node);
    for (draft_node **user = users; user && *user && n < MOST_SIBLINGS;) {
        if (!follows(r, siblings[n - 1], *user++)) continue;
        rows += rows_of(r, siblings[n++] = user[-1]);
        user = users;
    }
    if (n < (has_codes ? 2 : FEWEST_COPIED)) return;
    memcpy(args, node->args, node->n_args * sizeof *args);
    args[WEIGHT] = has_codes ? joined_codes(r, node, rows) : concatenated(r, siblings, n, WEIGHT);
    args[BIAS] = concatenated(r, siblings, n, BIAS);
    kw_value all = emit(r, node, "fused::linear", (kw_values){args, node->n_args});
    while (n-- > 0) {
        int64_t own = rows_of(r, siblings[n]);
        replace_result(r, siblings[n],
                       EMIT(r, siblings[n], "aten::narrow", all, kw_int(-1), kw_int(rows -= own), kw_int(own)));
    }
}

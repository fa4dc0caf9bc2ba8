/* Gathers elementwise nodes into formulas, which become a map or the epilogue of a product. */
#include "formula.h"

#include <keyway/shapes.h>

typedef struct member {
    draft_node *node;
    const formula *formula;
} member;

/* Each comes before those that it uses. */
typedef struct members {
    member at[KW_MAX_FUSED_STEPS];
    int64_t n;
} members;

static int64_t member_making(const members *m, kw_value v) {
    for (int64_t i = 0; i < m->n; i++) {
        if (m->at[i].node->first_result == v.i) return i;
    }
    return -1;
}

/* `first` is the first tensor, unless it is None. Those as large as the result follow, as they decide its layout. */
static bool join_members(const rewriter *r, const members *m, kw_value first, formula *f) {
    f->n_tensors = f->n_numbers = f->n_steps = 0;
    if (first.tag) add_tensor(f, first);
    int64_t results[KW_MAX_FUSED_STEPS], numel = tensor_of(r, result_of(m->at[0].node))->numel;
    for (int64_t i = m->n - 1; i >= 0; i--) {
        for (const kw_value *v = m->at[i].formula->tensors; v < m->at[i].formula->tensors + m->at[i].formula->n_tensors;
             v++) {
            if (member_making(m, *v) < 0 && tensor_of(r, *v)->numel == numel) add_tensor(f, *v);
        }
    }
    for (int64_t i = m->n - 1; i >= 0; i--) {
        const formula *part = m->at[i].formula;
        int64_t sources[KW_MAX_FUSED_TENSORS] = {0};
        for (int64_t k = 0; k < part->n_tensors; k++) {
            int64_t maker = member_making(m, part->tensors[k]);
            sources[k] = maker >= 0 ? results[maker] : add_tensor(f, part->tensors[k]);
            if (sources[k] < 0) return false;
        }
        if ((results[i] = add_formula(f, part, sources)) < 0) return false;
    }
    return true;
}

/* Whether the work of the node that makes `v` can move into the group, with none of it done twice. */
static bool can_absorb(const rewriter *r, const members *m, kw_value v) {
    const draft_node *maker = producer_of(r->d, v), *root = m->at[0].node;
    if (!maker || member_making(m, v) >= 0 || facts_of(r->d, v).is_written) return false;
    int64_t n_uses = 0;
    for (const member *each = m->at; each < m->at + m->n; each++) {
        for (int64_t i = 0; i < each->node->n_args; i++)
            n_uses += each->node->args[i].tag == KW_TAG_REF && each->node->args[i].i == v.i;
    }
    return n_uses == r->d->values.at[v.i].n_uses && can_delay(r->d, maker, root) &&
           kw_same_ints(kw_sizes(tensor_of(r, v)), kw_sizes(tensor_of(r, result_of(root))));
}

/* A node joins only after all its users have, so one sweep over the members finds every one. */
static void grow(rewriter *r, members *m) {
    formula joined;
    for (int64_t i = 0; i < m->n; i++) {
        for (int64_t k = 0; k < m->at[i].formula->n_tensors && m->n < KW_COUNT(m->at); k++) {
            kw_value v = m->at[i].formula->tensors[k];
            const formula *part = can_absorb(r, m, v) ? formula_of(r, producer_of(r->d, v)) : NULL;
            if (!part) continue;
            m->at[m->n++] = (member){producer_of(r->d, v), part};
            if (!join_members(r, m, kw_none(), &joined)) m->n--;
        }
    }
}

static draft_node *latest_product(const rewriter *r, const members *m,
                                  bool (*is_product)(const rewriter *, const draft_node *)) {
    draft_node *latest = NULL;
    for (const member *each = m->at; each < m->at + m->n; each++) {
        for (const kw_value *v = each->formula->tensors; v < each->formula->tensors + each->formula->n_tensors; v++) {
            draft_node *maker = producer_of(r->d, *v);
            if (maker && is_product(r, maker) && can_absorb(r, m, *v) &&
                (!latest || maker->position > latest->position))
                latest = maker;
        }
    }
    return latest;
}

/* The others may be the epilogue of another product. */
static members following(const members *m, const draft_node *product) {
    bool follows[KW_MAX_FUSED_STEPS] = {0};
    for (int64_t i = m->n - 1; i >= 0; i--) {
        for (int64_t k = 0; k < m->at[i].formula->n_tensors; k++) {
            kw_value v = m->at[i].formula->tensors[k];
            follows[i] |= v.i == product->first_result || (member_making(m, v) >= 0 && follows[member_making(m, v)]);
        }
    }
    members kept = {0};
    for (int64_t i = 0; i < m->n; i++) {
        if (follows[i]) kept.at[kept.n++] = m->at[i];
    }
    return kept;
}

bool find_group(rewriter *r, draft_node *root, bool (*is_product)(const rewriter *, const draft_node *), group *found) {
    members m = {{{root, formula_of(r, root)}}, 1};
    if (!m.at[0].formula) return false;
    grow(r, &m);
    found->product = latest_product(r, &m, is_product);
    members epilogue = found->product ? following(&m, found->product) : m;
    found->n_nodes = epilogue.n;
    if (found->product && join_members(r, &epilogue, result_of(found->product), &found->formula)) return true;
    found->product = NULL;
    found->n_nodes = m.n;
    return join_members(r, &m, kw_none(), &found->formula);
}

static bool takes_epilogue(const rewriter *r, const draft_node *node) {
    (void)r;
    return calls(node, "fused::linear fused::convolution") && node_arg(node, "steps").n == 0;
}

void fuse_elementwise(rewriter *r, draft_node *node) {
    group g;
    if (!find_group(r, node, takes_epilogue, &g) || (!g.product && g.formula.n_steps < 2)) return;
    kw_value args[KW_MAX_ARGS];
    int64_t n = g.product ? g.product->n_args : 3;
    if (g.product) memcpy(args, g.product->args, n * sizeof *args);
    write_formula(r->s, &g.formula, g.product != NULL,
                  args + (g.product ? kw_op_arg_index(g.product->op, "operands") : 0));
    replace_result(r, node, emit(r, node, g.product ? kw_op_name(g.product->op) : "fused::map", (kw_values){args, n}));
}

/* Views between a product and its epilogue */

static bool only_permutes(const draft_node *node) {
    return calls(node, "aten::permute aten::transpose.int aten::t");
}

static bool only_reshapes(const draft_node *node) {
    return calls(node, RESHAPE
                 " aten::flatten.using_ints aten::unflatten.int aten::squeeze.dim aten::squeeze.dims aten::unsqueeze");
}

static bool leads_to_product(const rewriter *r, kw_value v, int farthest) {
    const draft_node *maker = producer_of(r->d, v);
    if (!maker || farthest == 0 || !sole_user(r->d, v) || is_pinned(r, v)) return false;
    if (takes_epilogue(r, maker)) return true;
    int64_t n_ways =
        kw_op_has_tag(maker->op, "pointwise") ? maker->n_args : only_permutes(maker) || only_reshapes(maker);
    for (int64_t i = 0; i < n_ways; i++) {
        if (leads_to_product(r, maker->args[i], farthest - 1)) return true;
    }
    return false;
}

/* `v` as it would be before the view, which permutes. */
static kw_value unpermuted(rewriter *r, draft_node *before, const draft_node *view, kw_value v) {
    int64_t rank = tensor_of(r, result_of(view))->dim, inverse[KW_MAX_DIMS];
    for (int64_t d = tensor_of(r, v)->dim; d < rank; d++) v = EMIT(r, before, "aten::unsqueeze", v, kw_int(0));
    if (!calls(view, "aten::permute")) return emit_like(r, before, view, kw_op_name(view->op), v);
    for (int64_t d = 0; d < rank; d++) inverse[(view->args[1].ints[d] + rank) % rank] = d;
    return EMIT(r, before, "aten::permute", v, kw_ints_value((kw_ints){inverse, rank}));
}

/* f(view(x), y) becomes view(f(x, y')). Returns the new call of f, or NULL. */
static draft_node *hoist(rewriter *r, draft_node *node, int64_t at) {
    enum { FARTHEST = 6 };
    const draft_node *view = producer_of(r->d, node->args[at]);
    bool permutes = only_permutes(view) && (view->n_args != 2 || view->args[1].tag == KW_TAG_INTS);
    if (!(permutes || only_reshapes(view)) || !leads_to_product(r, node->args[at], FARTHEST)) return NULL;
    if (!kw_same_ints(kw_sizes(tensor_of(r, node->args[at])), kw_sizes(tensor_of(r, result_of(node))))) return NULL;
    kw_value args[KW_MAX_ARGS];
    for (int64_t i = 0; i < node->n_args; i++) {
        const kw_tensor *other = i == at ? NULL : tensor_of(r, node->args[i]);
        if (other && other->dim > 0 && !permutes) return NULL;
        args[i] = i == at                   ? view->args[0]
                  : other && other->dim > 0 ? unpermuted(r, node, view, node->args[i])
                                            : node->args[i];
    }
    kw_value hoisted = emit(r, node, kw_op_name(node->op), (kw_values){args, node->n_args});
    kw_value viewed = emit_like(r, node, view, calls(view, RESHAPE) ? "aten::reshape" : kw_op_name(view->op), hoisted);
    return replace_result(r, node, viewed) ? producer_of(r->d, hoisted) : NULL;
}

void hoist_above_views(rewriter *r, draft_node *node) {
    if (!kw_op_has_tag(node->op, "pointwise") || !is_pure(node->effects)) return;
    for (int64_t i = 0; i < node->n_args && kw_ok(r->s); i++) {
        draft_node *moved = hoist(r, node, i);
        if (!moved) continue;
        /* It keeps to this argument, as another would lead back through the permutation that it has just got. */
        while (moved) moved = hoist(r, moved, i);
        return;
    }
}

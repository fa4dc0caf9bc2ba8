/* Finds attention where it is spelled out, so that its scores are never in memory whole:
 *
 *     matmul(softmax(any elementwise steps(matmul(query, keys))), values) */
#include "formula.h"
#include "products.h"

#include <keyway/shapes.h>
#include <math.h>

#define SOFTMAX "aten::_softmax aten::softmax.int"
#define CASTS "aten::to.dtype aten::_to_copy aten::type_as"

typedef struct attention {
    product first, second;
    formula scoring;
    bool is_safe;
} attention;

static bool is_last_dim(const rewriter *r, kw_value reduction) {
    const draft_node *node = producer_of(r->d, reduction);
    return is_last_of(tensor_of(r, node->args[0]), node_arg(node, "dim"));
}

/* run_decompositions() spells _safe_softmax out as: zeros where no score of a row is above -inf. */
static void recognise_safe_softmax(rewriter *r, draft_node *node) {
    enum { SCORES, WEIGHTS, ANY_FINITE, KEEPS_DIM };
    const pattern *weights = NAMED(WEIGHTS, CALL("aten::_softmax", ANY(SCORES)));
    const pattern *any_finite =
        NAMED(ANY_FINITE,
              CALL("aten::any.dim", CALL("aten::logical_not", CALL("aten::eq.Scalar", ANY(SCORES), NUMBER(-INFINITY))),
                   NULL, ANY(KEEPS_DIM)));
    captures found;
    if (!match(r->d, CALL("aten::where.self", CALL("aten::logical_not", any_finite), NULL, weights), node, &found))
        return;
    const draft_node *zeros = producer_of(r->d, node->args[1]);
    double fill;
    bool are_zeros = calls(zeros, "aten::full_like") && zeros->args[0].i == found.at[WEIGHTS].i &&
                     read_number(zeros->args[1], &fill) && fill == 0;
    bool keeps_dim = found.at[KEEPS_DIM].tag == KW_TAG_BOOL && found.at[KEEPS_DIM].i;
    if (!are_zeros || !keeps_dim || !is_last_dim(r, found.at[WEIGHTS]) || !is_last_dim(r, found.at[ANY_FINITE])) return;
    replace_result(r, node, EMIT(r, node, "aten::_safe_softmax", found.at[SCORES], kw_int(-1)));
}

/* The node that makes `v`, if nothing else needs `v` and its work can wait until `end`. */
static draft_node *private_maker(const rewriter *r, kw_value v, const char *ops, const draft_node *end) {
    draft_node *maker = producer_of(r->d, v);
    bool fits =
        maker && (!ops || calls(maker, ops)) && sole_user(r->d, v) && !is_pinned(r, v) && can_delay(r->d, maker, end);
    return fits ? maker : NULL;
}

/* Whether two lists of sizes start alike, but for the last `n_free` items. */
static bool start_alike(kw_value a, kw_value b, uint32_t n_free) {
    bool holds = a.n == b.n;
    for (uint32_t i = 0; holds && i + n_free < a.n; i++) holds = is_same_size(size_at(a, i), size_at(b, i));
    return holds;
}

static bool makes_scores(const rewriter *r, const draft_node *node) {
    product p;
    return read_product(r, node, node, &p) && !calls(p.call, "aten::addmm");
}

/* Reads from the second product back to the first. */
static bool read_attention(rewriter *r, const draft_node *end, attention *a) {
    if (!read_product(r, end, end, &a->second) || calls(a->second.call, "aten::addmm")) return false;
    kw_value v = a->second.a;
    const draft_node *view = a->second.sizes.tag ? private_maker(r, v, RESHAPE, end) : NULL;
    const draft_node *expand = view ? private_maker(r, view->args[0], "aten::expand", end) : NULL;
    if (view) v = (expand ?: view)->args[0];
    const draft_node *cast = private_maker(r, v, CASTS, end);
    const draft_node *softmax = private_maker(r, cast ? cast->args[0] : v, SOFTMAX " aten::_safe_softmax", end);
    if (!softmax || !is_last_dim(r, result_of(softmax)) || !is_single_precision(r, result_of(softmax))) return false;
    a->is_safe = calls(softmax, "aten::_safe_softmax");
    draft_node *scores = private_maker(r, softmax->args[0], NULL, end);
    group g = {.formula = {1, .tensors = {softmax->args[0]}}, .product = scores};
    if (!scores || (!makes_scores(r, scores) && (!find_group(r, scores, makes_scores, &g) || !g.product))) return false;
    if (!read_product(r, g.product, end, &a->first)) return false;
    a->scoring = g.formula;
    for (int64_t k = 1; k < g.formula.n_tensors; k++) {
        alias_facts facts = facts_of(r->d, g.formula.tensors[k]);
        if (facts.is_written || (facts.is_external && r->writes_outside && !held_tensor(r->d, g.formula.tensors[k])))
            return false;
    }
    if (!view) return !a->second.sizes.tag;
    return start_alike(a->first.sizes, a->second.sizes, 1) &&
           (!expand || start_alike(a->first.sizes, expand->args[1], 0));
}

/* A query or key without the number that it was multiplied by, which joins `scale`. */
static kw_value unscaled(rewriter *r, draft_node *end, kw_value v, double *scale) {
    const draft_node *maker = producer_of(r->d, v);
    if (!maker || facts_of(r->d, v).is_written || !can_delay(r->d, maker, end)) return v;
    double factor;
    if (calls(maker, MULTIPLY) && read_number(maker->args[1], &factor) && is_single_precision(r, maker->args[0]) &&
        fabs(log2(factor)) < 16) {
        *scale *= factor;
        return maker->args[0];
    }
    if (!calls(maker, RESHAPE " aten::expand aten::permute aten::transpose.int aten::clone")) return v;
    kw_value inner = unscaled(r, end, maker->args[0], scale);
    if (calls(maker, "aten::clone")) return inner;
    return inner.i == maker->args[0].i
               ? v
               : emit_like(r, end, maker, calls(maker, RESHAPE) ? "aten::reshape" : kw_op_name(maker->op), inner);
}

/* Whether the formula only scales the scores and then adds a mask. */
static bool read_scale_and_mask(const rewriter *r, const formula *f, kw_dtype dtype, double *scale, kw_value *mask) {
    for (int64_t i = 0; i < f->n_steps; i++) {
        const kw_step *step = &f->steps[i];
        int64_t so_far = i == 0 ? TENSOR_SOURCE : STEP_SOURCE + i - 1, other = step->sources[1];
        if (mask->tag || step->sources[0] != so_far || other <= TENSOR_SOURCE || other >= STEP_SOURCE) return false;
        double number = other >= NUMBER_SOURCE ? f->numbers[other - NUMBER_SOURCE] : 0;
        if (other < NUMBER_SOURCE) *mask = f->tensors[other];
        if (mask->tag ? step->expression != KW_EXPR_ADD || tensor_of(r, *mask)->dtype != dtype
                      : (step->expression != KW_EXPR_MUL && step->expression != KW_EXPR_DIV) || !isnormal(number))
            return false;
        if (!mask->tag) *scale = step->expression == KW_EXPR_MUL ? *scale * number : *scale / number;
    }
    return true;
}

static kw_value emit_fused(rewriter *r, draft_node *end, const attention *a, const kw_value *operands, double scale) {
    formula f = {0};
    int64_t sources[KW_MAX_FUSED_TENSORS];
    for (int64_t k = 0; k < a->scoring.n_tensors; k++) sources[k] = add_tensor(&f, a->scoring.tensors[k]);
    if (scale != 1)
        sources[0] = add_step(&f, (kw_step){KW_EXPR_MUL, KW_FLOAT32, {sources[0], add_number(&f, scale), -1, -1}});
    if (add_formula(&f, &a->scoring, sources) < 0) return kw_none();
    kw_value args[7] = {operands[0], operands[1], operands[2], kw_bool(a->is_safe)};
    write_formula(r->s, &f, 1, args + 4);
    return emit(r, end, "fused::attention", (kw_values){args, KW_COUNT(args)});
}

void fuse_attention(rewriter *r, draft_node *node) {
    const char *parts = "aten::bmm aten::matmul aten::_softmax";
    if (calls(node, "aten::where.self")) return recognise_safe_softmax(r, node);
    attention a;
    if (node->n_results != 1 || !read_attention(r, node, &a)) return;
    kw_dtype dtype = tensor_of(r, result_of(node))->dtype;
    double scale = 1, own_scale = 1;
    kw_value mask = kw_none();
    bool is_plain = a.is_safe && read_scale_and_mask(r, &a.scoring, dtype, &own_scale, &mask) &&
                    can_fuse(r->s, r->on, "aten::scaled_dot_product_attention", parts);
    if (!is_plain && !can_fuse(r->s, r->on, "fused::attention", parts)) return;
    kw_value query = left_factor(r, node, &a.first, unscaled(r, node, a.first.a, &scale));
    kw_value keys = right_factor(r, node, &a.first, unscaled(r, node, a.first.b, &scale));
    kw_value operands[] = {query, EMIT(r, node, "aten::transpose.int", keys, kw_int(-2), kw_int(-1)),
                           right_factor(r, node, &a.second, a.second.b)};
    for (int i = 0; i < KW_COUNT(operands); i++) operands[i] = emit_cast(r, node, operands[i], dtype);
    kw_value fused = is_plain ? EMIT(r, node, "aten::scaled_dot_product_attention", operands[0], operands[1],
                                     operands[2], mask, kw_float(0), kw_bool(false), kw_float(scale * own_scale))
                              : emit_fused(r, node, &a, operands, scale);
    replace_result(r, node, fused);
}

/* The tensor whose heads `v` repeats, as reshape(expand(unsqueeze(x, 2))) does; or None. */
static kw_value unrepeated(rewriter *r, draft_node *end, kw_value v) {
    enum { X, EXPANDED, SIZES };
    const pattern *expansion = CALL("aten::expand", CALL("aten::unsqueeze", ANY(X), NUMBER(2)), ANY(EXPANDED));
    captures found;
    if (!match_value(r->d, CALL(RESHAPE, EITHER(expansion, CALL("aten::clone", expansion)), ANY(SIZES)), v, end,
                     &found))
        return kw_none();
    kw_value expanded = found.at[EXPANDED], sizes = found.at[SIZES];
    bool fits = tensor_of(r, found.at[X])->dim == 4 && expanded.n == 5 && sizes.n == 4 &&
                is_same_size(size_at(expanded, 0), size_at(sizes, 0)) &&
                is_same_size(size_at(expanded, -2), size_at(sizes, -2)) &&
                is_same_size(size_at(expanded, -1), size_at(sizes, -1));
    if (!fits) return kw_none();
    kw_value own[] = {size_at(expanded, 0), size_at(expanded, 1), size_at(expanded, -2), size_at(expanded, -1)};
    return EMIT(r, end, "aten::expand", found.at[X], kw_list_value((kw_values){own, KW_COUNT(own)}));
}

/* Models copy each head of the keys and values for the query heads that share it, which a kernel has no need of. */
void share_key_heads(rewriter *r, draft_node *node) {
    if (!calls(node, "aten::scaled_dot_product_attention") || !has_own_kernel(r->on, node->op) ||
        node->effects.is_random)
        return;
    kw_value args[KW_MAX_ARGS];
    memcpy(args, node->args, node->n_args * sizeof *args);
    for (int i = 1; i <= 2; i++) {
        if (tensor_of(r, args[0])->dim != 4 || !(args[i] = unrepeated(r, node, args[i])).tag) return;
    }
    args[kw_op_arg_index(node->op, "enable_gqa")] = kw_bool(true);
    replace_result(r, node, emit(r, node, kw_op_name(node->op), (kw_values){args, node->n_args}));
}

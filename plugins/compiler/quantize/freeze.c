/* Brings a model's graph into the form that quantization matches: weights and sizes as constants, whole linear layers,
 * no batch norm after a convolution, and no write that nothing else can see. */
#include "flow.h"
#include "passes/products.h"

#include <keyway/private/library.h>

static void check_leaves_state(kw_scope *s, const draft *d, const draft_node *node, int64_t n_state) {
    FOR_EACH_BIT(at, node->effects.written) {
        for (int64_t i = 0; i < n_state && node->args[at].tag == KW_TAG_REF; i++) {
            if (!may_alias(d, node->args[at].i, d->inputs.at[i])) continue;
            kw_fail(s, KW_UNSUPPORTED,
                    "%s writes to the model's own state; export the model in eval mode, or quantize it with --weights",
                    kw_op_name(node->op));
        }
    }
}

static draft *with_state_held(kw_scope *s, const kw_model *model) {
    const kw_dict groups[] = {model->parameters, model->buffers, model->constants};
    draft *d = draft_of(s, model->graph);
    if (!d) return NULL;
    int64_t n = 0;
    for (int k = 0; k < KW_COUNT(groups); k++) {
        for (int64_t i = 0; i < groups[k].n; i++) draft_hold_input(s, d, n++, groups[k].at[i].tensor);
    }
    find_aliases(s, d);
    FOR_EACH_NODE(node, d) check_leaves_state(s, d, node, n);
    return kw_ok(s) ? d : NULL;
}

static bool are_constant(const draft *d, const draft_node *node) {
    for (int64_t i = 1; i < node->n_args; i++) {
        if (node->args[i].tag == KW_TAG_REF && !held_tensor(d, node->args[i])) return false;
    }
    return true;
}

static void fold_batch_norm(rewriter *r, draft_node *norm) {
    draft *d = r->d;
    draft_node *conv = is_fixed_norm(d, norm) ? producer_of(d, norm->args[0]) : NULL;
    if (!conv || !calls(conv, "aten::conv2d aten::convolution") || node_arg(conv, "transposed").i) return;
    if (sole_user(d, result_of(conv)) != norm || !are_constant(d, conv) || !are_constant(d, norm)) return;
    /* Without a batch, the dimension that is normalized is not the channels. */
    const kw_tensor *weight = tensor_of(r, node_arg(conv, "weight"));
    if (tensor_of(r, result_of(conv))->dim != weight->dim || weight->dtype != KW_FLOAT32) return;
    int64_t column[KW_MAX_DIMS];
    for (int32_t i = 0; i < weight->dim; i++) column[i] = i == 0 ? -1 : 1;
    affine map = norm_as_affine(r, norm, node_arg(conv, "bias"));
    kw_value factors = EMIT(r, conv, "aten::reshape", map.scale, kw_ints_value((kw_ints){column, weight->dim}));
    draft_set_arg(r->s, d, conv, kw_op_arg_index(conv->op, "weight"),
                  EMIT(r, conv, "aten::mul.Tensor", node_arg(conv, "weight"), factors));
    draft_set_arg(r->s, d, conv, kw_op_arg_index(conv->op, "bias"), map.shift);
    replace_result(r, norm, result_of(conv));
}

/* run_decompositions() makes a linear layer a product by its transposed weight, which bmm takes expanded. */
static void restore_linear(rewriter *r, draft_node *node) {
    product p;
    if (calls(node, RESHAPE) || !read_product(r, node, node, &p)) return;
    const draft_node *maker = producer_of(r->d, p.b);
    if (calls(node, "aten::bmm") && calls(maker, RESHAPE)) maker = producer_of(r->d, maker->args[0]);
    if (calls(node, "aten::bmm") && calls(maker, "aten::expand")) maker = producer_of(r->d, maker->args[0]);
    const kw_tensor *weight = calls(maker, "aten::permute aten::t") ? held_tensor(r->d, maker->args[0]) : NULL;
    if (!weight || weight->dim != 2 || (maker->n_args > 1 && size_at(maker->args[1], 0).i % 2 == 0)) return;
    const kw_tensor *factor = tensor_of(r, p.b);
    kw_value bias = calls(node, "aten::addmm") ? node->args[0] : kw_none();
    if (kw_size(r->s, factor, -1) != weight->sizes[0] || factor->dim < 2 ||
        kw_size(r->s, factor, -2) != weight->sizes[1] || (bias.tag && tensor_of(r, bias)->dim != 1))
        return;
    replace_result(r, node, EMIT(r, node, "aten::linear", p.a, maker->args[0], bias));
}

static void settle_number(kw_scope *s, draft *d, const draft_node *node) {
    kw_value example = node->n_results > 0 ? d->values.at[node->first_result].example : kw_none();
    if (!kw_is_number(example)) return;
    if (kw_op_has_tag(node->op, "data_dependent")) {
        kw_fail(s, KW_UNSUPPORTED, "%s reads a number from data, which a quantized graph cannot hold",
                kw_op_name(node->op));
    }
    draft_replace(s, d, node->first_result, example);
}

draft *freeze_model(kw_scope *s, const kw_model *model, kw_values sample) {
    draft *d = KW_CHECK(s, model, "no model was given") ? with_state_held(s, model) : NULL;
    if (!d) return NULL;
    rewriter r = {s, d, &(target){model->device}};
    survey(s, d, sample);
    make_writes_functional(&r);
    FOR_EACH_NODE(node, d) {
        if (kw_ok(s)) fold_batch_norm(&r, node);
        if (kw_ok(s) && !node->is_removed) restore_linear(&r, node);
        if (kw_ok(s) && !node->is_removed) settle_number(s, d, node);
    }
    if (kw_ok(s)) draft_prune(d);
    return kw_ok(s) ? d : NULL;
}

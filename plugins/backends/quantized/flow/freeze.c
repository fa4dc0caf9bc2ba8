/* Brings a model's graph into the form that quantization matches: weights and sizes as constants, no batch norm after a
 * convolution, and no write that nothing else can see. */
#include "flow.h"

static bool is_constant(kw_value v) {
    return v.tag == KW_TAG_TENSOR || v.tag == KW_TAG_NONE;
}

static void check_leaves_state(kw_scope *s, const rewrite *r, const kw_node *node) {
    for (int64_t i = 0; i < node->args.n; i++) {
        kw_value arg = node->args.at[i];
        if (!kw_op_schema(node->op)->args[i].written || translated(s, r, arg).tag != KW_TAG_TENSOR) continue;
        kw_fail(s, KW_UNSUPPORTED, "%s writes to the model's own state; export the model in eval mode, with no cache",
                kw_op_name(node->op));
    }
}

static kw_graph *bind_state(kw_scope *s, const kw_model *model) {
    const kw_dict groups[] = {model->parameters, model->buffers, model->constants};
    kw_value *state = kw_alloc(s, kw_graph_inputs(model->graph).n + 1, sizeof *state);
    int64_t n = 0;
    for (int k = 0; k < KW_COUNT(groups) && state; k++) {
        for (int64_t i = 0; i < groups[k].n; i++) state[n++] = kw_tensor_value(groups[k].at[i].tensor);
    }
    rewrite r = begin_rewrite(s, model->graph, (kw_values){state, n});
    for (int64_t i = 0; i < r.n_nodes; i++) {
        check_leaves_state(s, &r, kw_graph_node(r.from, i));
        copy_node(s, &r, kw_graph_node(r.from, i));
    }
    return end_rewrite(s, &r);
}

/* Whether `node` is an inference batch norm with constant statistics, and all that reads a convolution's result. */
static bool is_foldable(const rewrite *r, survey seen, const kw_node *node) {
    bool is_whole = calls(node, "aten::batch_norm") && !node->args.at[5].i;
    if (!is_whole && !calls(node, "aten::_native_batch_norm_legit_no_training")) return false;
    for (int64_t i = 1; i < node->n_results; i++) {
        if (r->values[node->first_result + i].n_uses > 0) return false;
    }
    for (int i = 1; i <= 4; i++) {
        if (!is_constant(node->args.at[i])) return false;
    }
    const kw_node *conv = producer_of(r, node->args.at[0]);
    bool is_plain = calls(conv, "aten::conv2d") || (calls(conv, "aten::convolution") && !conv->args.at[6].i);
    if (!is_plain || !is_constant(conv->args.at[1]) || !is_constant(conv->args.at[2])) return false;
    /* Without a batch, the dimension that is normalized is not the channels. */
    return seen.examples[conv->first_result].tensor->dim == conv->args.at[1].tensor->dim;
}

/* With f = gamma / sqrt(variance + eps): weight' = weight f, and bias' = (bias - mean) f + beta. */
static void fold_batch_norm(kw_scope *s, rewrite *r, const kw_node *conv, const kw_node *norm) {
    const kw_value *at = norm->args.at;
    kw_tensor *gamma = at[1].tensor, *beta = at[2].tensor, *mean = at[3].tensor, *variance = at[4].tensor;
    kw_value args[KW_MAX_ARGS];
    translate_args(s, r, conv, args);
    kw_tensor *weight = conv->args.at[1].tensor, *bias = conv->args.at[2].tensor;
    kw_tensor *factors = kw_rsqrt(s, kw_add_scalar(s, variance, at[kw_op_arg_index(norm->op, "eps")]));
    if (gamma) factors = kw_mul(s, factors, gamma);
    bias = kw_mul(s, bias ? kw_sub(s, bias, mean) : kw_neg(s, mean), factors);
    args[1] = kw_tensor_value(kw_mul(s, weight, along_axis(s, factors, weight, 0)));
    args[2] = kw_tensor_value(beta ? kw_add(s, bias, beta) : bias);
    replace_node(s, r, conv, conv->op, (kw_values){args, conv->args.n});
    r->values[norm->first_result].replacement = r->values[conv->first_result].replacement;
}

/* The functional form of an add_ or relu_ whose target is a new tensor that nothing else reads; or NULL. */
static const kw_op *functional_form(const rewrite *r, survey seen, const kw_node *node) {
    if (!calls(node, "aten::add_.Tensor") && !calls(node, "aten::relu_")) return NULL;
    const kw_node *maker = producer_of(r, node->args.at[0]);
    if (!maker || maker->n_results != 1 || sole_user(r, maker) < 0) return NULL;
    if (kw_op_schema(maker->op)->results[0].alias && !functional_form(r, seen, maker)) return NULL;
    /* In inference a dropout gives its input, which its schema hides. */
    if (strstr(kw_op_name(maker->op), "dropout")) return NULL;
    for (int64_t i = 0; i < node->args.n; i++) {
        kw_value arg = node->args.at[i].tag == KW_TAG_REF ? seen.examples[node->args.at[i].i] : node->args.at[i];
        if (arg.tag == KW_TAG_TENSOR && arg.tensor->dtype != KW_FLOAT32) return NULL;
    }
    return kw_op_property(node->op, "functional");
}

static void simplify_node(kw_scope *s, rewrite *r, survey seen, const kw_node *node) {
    if (node->n_results == 0) return copy_node(s, r, node);
    kw_value *replacement = &r->values[node->first_result].replacement;
    const kw_op *functional = functional_form(r, seen, node);
    int64_t user = sole_user(r, node);
    if (replacement->tag != KW_TAG_NONE) return; /* A batch norm that has been folded. */
    if (kw_is_number(seen.examples[node->first_result])) {
        if (kw_op_has_tag(node->op, "data_dependent")) {
            kw_fail(s, KW_UNSUPPORTED, "%s reads a number from data, which a quantized graph cannot hold",
                    kw_op_name(node->op));
        }
        *replacement = seen.examples[node->first_result];
    } else if (user >= 0 && is_foldable(r, seen, kw_graph_node(r->from, user))) {
        fold_batch_norm(s, r, node, kw_graph_node(r->from, user));
    } else {
        kw_value args[KW_MAX_ARGS];
        translate_args(s, r, node, args);
        replace_node(s, r, node, functional ?: node->op, (kw_values){args, node->args.n});
    }
}

kw_graph *freeze_model(kw_scope *s, const kw_model *model, kw_values sample) {
    if (!KW_CHECK(s, model, "no model was given")) return NULL;
    rewrite r = begin_rewrite(s, bind_state(s, model), (kw_values){0});
    survey seen = survey_graph(s, r.from, sample);
    for (int64_t i = 0; i < r.n_nodes && kw_ok(s); i++) simplify_node(s, &r, seen, kw_graph_node(r.from, i));
    return end_rewrite(s, &r);
}

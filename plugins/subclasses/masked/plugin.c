/* MaskedTensor: which rule serves which operator. */
#include "rules.h"

#include <keyway/plugin.h>
#include <keyway/shapes.h>
#include <string.h>

static void refuse(kw_call *c) {
    kw_fail(&c->scope, KW_UNSUPPORTED, "MaskedTensor has no rule for it; make a plain tensor with kw_masked_to_tensor");
}

static void leave_as_it_is(kw_call *c) {
    kw_return(c, kw_arg_tensor(c, 0));
}

/* Each name has a space on both sides. One without an overload stands for all of them, and the first row wins. */
static const struct {
    const char *ops;
    kw_kernel rule;
} rules[] = {
    {" as_strided as_strided_ resize_ set_ view.dtype view_as_real view_as_complex max.dim min.dim ", refuse},
    {" max.other min.other copy_ fill fill_ zero zero_ ", apply_pointwise},
    {" clone _to_copy _conj _neg_view empty_like full_like ones_like zeros_like rand_like randn_like ", keep_mask},
    {" where.self ", select_where},
    {" cat stack index index_select gather flip repeat roll ", move_elements},
    {" view _unsafe_view ", reshape_elements},
    {" _local_scalar_dense ", read_element},
    {" sum any count_nonzero cumsum ", reduce_hiding_zero},
    {" prod all cumprod ", reduce_hiding_one},
    {" amax max argmax logsumexp _softmax _log_softmax ", reduce_hiding_lowest},
    {" amin min argmin ", reduce_hiding_highest},
    {" linalg_vector_norm norm ", reduce_norm},
    {" mean ", reduce_mean},
    {" var ", reduce_variance},
    {" std ", reduce_deviation},
};

static kw_kernel listed_rule(kw_scope *s, const kw_op *op) {
    static const char prefix[] = "aten::";
    if (strncmp(kw_op_name(op), prefix, strlen(prefix)) != 0) return NULL;
    const char *name = kw_op_name(op) + strlen(prefix);
    const char *overload = kw_format(s, " %s ", name);
    const char *base = kw_format(s, " %.*s ", (int)strcspn(name, "."), name);
    for (int64_t i = 0; i < KW_COUNT(rules); i++) {
        if (strstr(rules[i].ops, overload) || strstr(rules[i].ops, base)) return rules[i].rule;
    }
    return NULL;
}

static bool has_out(const kw_schema *schema) {
    return schema->args[schema->n_args - 1].written && schema->args[schema->n_args - 1].keyword_only;
}

/* An out= call is refused, as it might resize the data and not the mask. */
static kw_kernel find_rule(kw_scope *s, const kw_op *op) {
    if (kw_op_has_tag(op, "implicit")) return kw_hook_decompose;
    if (has_out(kw_op_schema(op))) return refuse;
    kw_kernel listed = listed_rule(s, op);
    if (listed) return listed;
    if (kw_op_schema(op)->is_view || kw_op_has_tag(op, "inplace_view")) return move_elements;
    return kw_op_has_tag(op, "pointwise") ? apply_pointwise : refuse;
}

static bool is_detach_in_place(const kw_op *op) {
    return strcmp(kw_op_name(op), "aten::detach_") == 0;
}

static void function_hook(kw_call *c) {
    kw_kernel rule = is_detach_in_place(c->op) ? kw_hook_forward : find_rule(&c->scope, c->op);
    rule(c);
}

/* For calls that autograd has already seen, such as those inside another operator. */
static void dispatch_hook(kw_call *c) {
    kw_kernel rule = is_detach_in_place(c->op) ? leave_as_it_is : find_rule(&c->scope, c->op);
    kw_set_grad_enabled(&c->scope, false);
    rule(c);
}

const kw_subclass masked_subclass = {sizeof(kw_subclass), "MaskedTensor", .function = function_hook,
                                     .dispatch = dispatch_hook};

static kw_tensor *make_masked(kw_scope *s, kw_tensor *data, kw_tensor *mask) {
    bool fits = KW_CHECK(s, data && mask && !is_masked(s, data) && !is_masked(s, mask),
                         "the data and the mask must be tensors with no mask") &&
                KW_CHECK(s, mask->dtype == KW_BOOL && kw_same_ints(kw_sizes(data), kw_sizes(mask)),
                         "the mask of %s must be bools of that shape, not %s", kw_tensor_text(s, data),
                         kw_tensor_text(s, mask)) &&
                KW_CHECK(s, kw_same_device(data->device, mask->device), "the data is on %s, but the mask is on %s",
                         kw_device_text(s, data->device), kw_device_text(s, mask->device));
    return fits ? with_mask(s, data, kw_clone(s, mask)) : kw_placeholder();
}

static kw_tensor *to_tensor(kw_scope *s, kw_tensor *t, kw_value fill) {
    return is_masked(s, t) ? filled(s, t, fill) : kw_clone(s, t);
}

static kw_tensor *copy_of_mask(kw_scope *s, kw_tensor *t) {
    return kw_clone(s, mask_of(s, t));
}

static const kw_masked_service service = {sizeof service, &masked_subclass, make_masked, to_tensor, copy_of_mask};

static void init(kw_scope *s) {
    kw_provide(s, "masked", &service);
}

KW_PLUGIN(.name = "masked", .needs = "aten hooks meta", .init = init);

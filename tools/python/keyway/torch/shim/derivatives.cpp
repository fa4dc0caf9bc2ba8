/* A derivative that a vendor registered in C becomes an operator of both libraries, so that PyTorch can trace it and
 * Keyway can compile it. _derivatives.py hands it to autograd.
 *
 *     gradients(Tensor[] results, Tensor[] grads, int[] needs_grad, the operator's arguments) -> Tensor[]
 *
 * `needs_grad` has a flag for each tensor among the arguments, and the answer has a gradient for each flag that is set.
 */
#include "shim.h"

namespace keyway {
namespace {

enum { RESULTS, GRADS, NEEDS_GRAD, N_LEADING };

struct Bridged {
    const kw_op *op;
    const kw_derivative *derivative;
    std::string name;
};

std::list<Bridged> &all_bridged() {
    static auto &all = *new std::list<Bridged>;
    return all;
}

kw_operand operand_of(kw_tensor *t, kw_tensor *grad, bool needs_grad) {
    if (!t) return {.dtype = KW_NO_DTYPE};
    return {t, grad, kw_sizes(t), t->strides, t->offset, t->device, t->dtype, needs_grad};
}

kw_tensor *fitted_gradient(kw_scope *s, const kw_operand &input) {
    if (!input.grad) return kw_zeros_like(s, input.value);
    const kw_value args[] = {kw_tensor_value(input.grad), kw_ints_value(input.sizes)};
    kw_values sum = kw_invoke(s, kw_find_op(s, "aten::sum_to_size"), {args, 2}, nullptr);
    return kw_clone(s, kw_type_as(s, sum.n ? sum.at[0].tensor : kw_placeholder(), input.value));
}

void run_formula(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const auto *bridged = static_cast<const Bridged *>(c->data);
    kw_tensors results = kw_arg_tensors(c, RESULTS), grads = kw_arg_tensors(c, GRADS);
    kw_ints needs_grad = kw_arg_ints(c, NEEDS_GRAD);
    const kw_value *args = c->args + N_LEADING;
    int64_t n_inputs = 0;
    for (int i = 0; i < c->n_args - N_LEADING; i++) n_inputs += kw_tensor_count(args[i]);
    if (!KW_CHECK(s, n_inputs == needs_grad.n && results.n == grads.n && grads.n > 0, "its lists do not match")) return;

    std::vector<kw_operand> inputs(n_inputs), outputs;
    kw_operand *by_argument[KW_MAX_ARGS] = {};
    for (int64_t i = 0, next = 0; i < c->n_args - N_LEADING; i++) {
        by_argument[i] = kw_tensor_count(args[i]) > 0 ? &inputs[next] : nullptr;
        for (int64_t j = 0; j < kw_tensor_count(args[i]); j++, next++)
            inputs[next] = operand_of(kw_tensor_at(args[i], j), nullptr, needs_grad.at[next]);
    }
    for (int64_t i = 0; i < results.n; i++) {
        bool counts = kw_is_inexact(results.at[i]->dtype) && (i == 0 || !bridged->derivative->first_result_only);
        outputs.push_back(operand_of(results.at[i], counts ? grads.at[i] : nullptr, false));
    }
    kw_backward_call call = {
        bridged->op, args, by_argument, outputs.data(), results.n, outputs[0].grad, bridged->derivative->data};
    bridged->derivative->formula(s, &call);

    std::vector<kw_tensor *> answers;
    for (const kw_operand &input : inputs) {
        if (input.needs_grad) answers.push_back(fitted_gradient(s, input));
    }
    kw_return_value(c, kw_tensors_value({answers.data(), static_cast<int64_t>(answers.size())}));
}

} // namespace

/* False if the operator has no formula, or is more than a function from its arguments to new tensors. */
bool bridge_derivative(const kw_op *op) {
    const auto *derivative = static_cast<const kw_derivative *>(kw_op_property(op, "derivative"));
    const kw_schema *schema = kw_op_schema(op);
    auto is_tensor = [](const kw_param &result) { return result.tag == KW_TAG_TENSOR; };
    if (!derivative || !derivative->formula || schema->writes || schema->is_view ||
        !std::ranges::all_of(std::span(schema->results, schema->n_results), is_tensor)) {
        return false;
    }
    std::string name = kw_op_name(op);
    std::ranges::replace_if(
        name, [](unsigned char letter) { return !std::isalnum(letter); }, '_');
    const Bridged &bridged = all_bridged().emplace_back(op, derivative, "_keyway::" + name + "_gradients");
    std::string text = bridged.name + "(Tensor[] _results, Tensor[] _grads, int[] _needs_grad";
    for (const kw_param &argument : std::span(schema->args, schema->n_args)) {
        text += c10::str(", ", argument.type, " ", argument.name);
    }
    Scope s;
    kw_rules rules = {.struct_size = sizeof rules, .decomposition = run_formula, .data = &bridged};
    kw_kernel_spec everywhere = {sizeof everywhere, bridged.name.c_str(), kw_find_key(&s, "CompositeImplicitAutograd"),
                                 run_formula, &bridged};
    kw_define(&s, (text + ") -> Tensor[]").c_str(), nullptr);
    kw_register_rules(&s, bridged.name.c_str(), &rules);
    kw_register(&s, &everywhere);
    define_keyway_operator(s.checked(kw_find_op(&s, bridged.name.c_str())));
    return true;
}

std::vector<std::vector<std::string>> bridged_derivatives() {
    std::vector<std::vector<std::string>> rows;
    for (const Bridged &each : all_bridged())
        rows.push_back({kw_op_name(each.op), each.name, each.derivative->reads ?: ""});
    return rows;
}

} // namespace keyway

/* Autocast on the device, by PyTorch's own lists for accelerators. */
#include "shim.h"

namespace keyway {
namespace {

enum class Policy { lower_precision, float32, float32_result, widest };

bool is_eligible(const c10::IValue &value) {
    return value.isTensor() && at::autocast::is_eligible(value.toTensor(), device_type);
}

void cast_tensors(std::span<c10::IValue> arguments, at::ScalarType dtype) {
    for (c10::IValue &argument : arguments) {
        if (argument.isTensorList()) {
            argument = at::autocast::cached_cast(dtype, at::TensorList(argument.toTensorVector()), device_type);
        } else if (is_eligible(argument)) {
            argument = at::autocast::cached_cast(dtype, argument.toTensor(), device_type);
        }
    }
}

template <Policy policy> void cast_and_call(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
    c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastPrivateUse1);
    std::span<c10::IValue> arguments = arguments_of(op, stack);
    if (policy == Policy::float32_result) {
        c10::IValue &dtype = arguments[op.schema().argumentIndexWithName("dtype").value()];
        if (dtype.isNone() && is_eligible(arguments[0])) dtype = at::kFloat;
    } else {
        auto is_float32 = [](const c10::IValue &v) { return is_eligible(v) && v.toTensor().dtype() == at::kFloat; };
        bool is_wide =
            policy == Policy::widest ? std::ranges::any_of(arguments, is_float32) : policy == Policy::float32;
        cast_tensors(arguments, is_wide ? at::kFloat : at::autocast::get_autocast_dtype(device_type));
    }
    op.callBoxed(stack);
}

template <Policy policy> void apply_policy(torch::Library &aten, std::initializer_list<const char *> names) {
    for (const char *name : names) aten.impl(name, boxed<cast_and_call<policy>>());
}

} // namespace

void register_autocast() {
    lasting_library("_", c10::DispatchKey::AutocastPrivateUse1).fallback(torch::CppFunction::makeFallthrough());
    torch::Library &aten = lasting_library("aten", c10::DispatchKey::AutocastPrivateUse1);
#define NAME(op, ...) #op __VA_OPT__("." #__VA_ARGS__),
    apply_policy<Policy::lower_precision>(aten, {AT_FORALL_LOWER_PRECISION_FP(NAME)});
    apply_policy<Policy::float32>(aten, {AT_FORALL_FP32(NAME) "norm.Scalar", "norm.ScalarOpt_dim"});
    apply_policy<Policy::float32_result>(aten, {AT_FORALL_FP32_SET_OPT_DTYPE(NAME)});
    apply_policy<Policy::widest>(aten, {AT_FORALL_PROMOTE(NAME)});
#undef NAME
}

} // namespace keyway

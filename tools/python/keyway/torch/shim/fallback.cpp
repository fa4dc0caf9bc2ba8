/* Operators that Keyway lacks run on PyTorch's CPU kernels, under the backend's `fallback` setting, and are counted. */
#include "shim.h"

namespace keyway {
namespace {

struct Tallies {
    std::mutex lock;
    std::map<std::string, int64_t> calls;
};

Tallies &tallies() {
    static auto &all = *new Tallies;
    return all;
}

/* Whether it is the operator's first. */
bool count_call(const std::string &name) {
    std::lock_guard held(tallies().lock);
    return tallies().calls[name]++ == 0;
}

c10::Device device_among(std::span<c10::IValue> arguments) {
    c10::Device device(device_type);
    for (const c10::IValue &argument : arguments) {
        argument.visit([&](const c10::IValue &part) {
            if (part.isTensor() && part.toTensor().is_privateuseone()) device = part.toTensor().device();
            if (part.isDevice() && part.toDevice().is_privateuseone()) device = part.toDevice();
            return false;
        });
    }
    return device;
}

/* A CPU kernel needs a CPU generator. Seeding one from the device's keeps that in charge of the numbers. */
void draw_generators(const c10::OperatorHandle &op, std::span<c10::IValue> arguments, kw_device device) {
    std::optional<int> at = op.schema().argumentIndexWithName("generator");
    if (!at) return;
    Scope s;
    c10::IValue &given = arguments[*at];
    kw_object *ours = given.isNone() ? kw_default_generator(&s, device) : to_keyway(given.toGenerator());
    kw_random_state state = s.checked(kw_generator_advance(&s, ours, 1));
    given = at::detail::createCPUGenerator(c10::get_hash(state.seed, state.offset));
}

/* The CPU's key for the layout of the call. */
c10::DispatchKey host_key(std::span<c10::IValue> arguments) {
    c10::DispatchKey key = c10::DispatchKey::CPU;
    for (const c10::IValue &argument : arguments) {
        argument.visit([&](const c10::IValue &part) {
            if (!part.isTensor() || !part.toTensor().defined()) return false;
            const at::Tensor &tensor = part.toTensor();
            if (tensor.is_sparse() && key == c10::DispatchKey::CPU) key = c10::DispatchKey::SparseCPU;
            if (tensor.key_set().has(c10::DispatchKey::SparseCsr)) key = c10::DispatchKey::SparseCsrCPU;
            if (tensor.is_nested()) key = c10::DispatchKey::NestedTensorCPU;
            return false;
        });
    }
    return key;
}

c10::IValue host_copy(const c10::IValue &value) {
    if (value.isDevice()) return c10::Device(c10::kCPU);
    if (value.isTensor() && value.toTensor().defined() && !value.toTensor().unsafeGetTensorImpl()->is_wrapped_number())
        return value.toTensor().to(at::kCPU, /*non_blocking=*/false, /*copy=*/true);
    if (!value.isList()) return value;
    c10::impl::GenericList copies(value.toList().elementType());
    for (const c10::IValue &item : value.toListRef()) copies.push_back(host_copy(item));
    return copies;
}

} // namespace

/* For a call that Keyway has refused. PyTorch's CPU kernel knows which exception its users expect. */
void raise_cpu_error(const c10::OperatorHandle &op, std::span<c10::IValue> arguments) {
    torch::jit::Stack copies;
    try {
        for (const c10::IValue &argument : arguments) copies.push_back(host_copy(argument));
    } catch (const c10::Error &) {
        return;
    }
    if (op.schema().argumentIndexWithName("generator")) {
        copies[*op.schema().argumentIndexWithName("generator")] = at::detail::createCPUGenerator();
    }
    op.callBoxed(copies);
}

void run_on_pytorch_cpu(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
    std::span<c10::IValue> arguments = arguments_of(op, stack);
    std::string name = c10::toString(op.operator_name());
    kw_device device = to_keyway(device_among(arguments));
    const char *backend = kw_backend_of(device.key)->name;
    Scope s;
    std::string_view policy = kw_setting(&s, backend, "fallback", "allow");
    TORCH_CHECK_NOT_IMPLEMENTED(policy != "error", name, ": ", backend,
                                " has no kernel for it, and `fallback = error` forbids running it on the CPU");
    draw_generators(op, arguments, device);
    /* It leaves out the indices that its backward reads unless it sees a gradient wanted, and copies want none. */
    if (name == "aten::_sparse_mm_reduce_impl") arguments[1] = arguments[1].toTensor().cpu().detach().requires_grad_();
    at::native::cpu_fallback(op, stack, /*error_on_views=*/true, host_key(arguments));
    if (count_call(name) && policy == "warn") {
        TORCH_WARN(name, " runs on PyTorch's CPU kernel, as ", backend, " has no kernel for it");
    }
}

c10::Dict<std::string, int64_t> pytorch_fallbacks() {
    std::lock_guard held(tallies().lock);
    c10::Dict<std::string, int64_t> calls;
    for (const auto &[name, count] : tallies().calls) calls.insert(name, count);
    return calls;
}

void reset_pytorch_fallbacks() {
    std::lock_guard held(tallies().lock);
    tallies().calls.clear();
}

} // namespace keyway

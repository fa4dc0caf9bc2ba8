/* Which of PyTorch's operators go to Keyway, and the one boxed kernel that takes them there.
 *
 * A composite kernel outranks a backend's fallback, so that kernel is registered for each operator that Keyway has.
 * The rest keep PyTorch's composite kernel if they have one, and otherwise reach the fallback to its CPU kernels. */
#include "shim.h"

namespace keyway {

std::atomic<int64_t> calls_served;

namespace {

using c10::DispatchKey;
using torch::jit::Stack;

const kw_entry_info *running_entry(const kw_op *op, kw_key backend) {
    Scope s;
    const kw_entry_info *entry = kw_table_entry(&s, op, backend, 0);
    return entry && entry->outcome != KW_ENTRY_MISSING ? entry : nullptr;
}

/* Keyway could name it only by its number. */
void explain_unknown_dtype(const kw_op *op, const kw_value *args) {
    const kw_schema *schema = kw_op_schema(op);
    for (int32_t i = 0; i < schema->n_args; i++) {
        if (schema->args[i].tag == KW_TAG_DTYPE && args[i].tag == KW_TAG_INT) to_keyway(c10::ScalarType(args[i].i));
    }
}

kw_values invoke(Crossing &s, const kw_op *op, std::span<c10::IValue> arguments) {
    const kw_schema *schema = kw_op_schema(op);
    bool writes_unmarked = strstr(schema->tags, "also_writes");
    for (size_t i = 0; (schema->writes || writes_unmarked) && i < arguments.size(); i++) {
        if (schema->args[i].written || writes_unmarked) unshare(arguments[i]);
    }
    kw_value args[KW_MAX_ARGS];
    for (size_t i = 0; i < arguments.size(); i++) args[i] = s.lend(arguments[i]);
    Activity activity(kw_op_name(op));
    kw_values results = kw_invoke(&s, op, {args, static_cast<int64_t>(arguments.size())}, nullptr);
    if (!kw_ok(&s)) {
        explain_unknown_dtype(op, args);
        return results;
    }
    calls_served.fetch_add(1, std::memory_order_relaxed);
    for (size_t i = 0; schema->writes && i < arguments.size(); i++) {
        if (schema->args[i].written) s.take_back(args[i]);
    }
    return results;
}

/* For an operator that only a vendor's kernel serves, on another vendor's device or after it has declined. */
void run_without_keyway(const c10::OperatorHandle &op, Stack *stack) {
    for (DispatchKey key : {DispatchKey::CompositeExplicitAutogradNonFunctional, DispatchKey::CompositeExplicitAutograd,
                            DispatchKey::CompositeImplicitAutograd}) {
        if (op.hasKernelForDispatchKey(key)) return op.callBoxedForDispatchKey(key, *stack);
    }
    run_on_pytorch_cpu(op, stack);
}

bool is_aten(const c10::OperatorHandle &op) {
    return op.operator_name().getNamespace() == "aten";
}

void check_call(const Crossing &s, const c10::OperatorHandle &op, std::span<c10::IValue> arguments) {
    if (kw_ok(&s)) return;
    if (kw_error_kind(&s) == KW_INVALID && is_aten(op)) raise_cpu_error(op, arguments);
    s.check();
}

bool are_strided(kw_values results) {
    return std::ranges::none_of(std::span(results.at, results.n), [](kw_value result) {
        return result.tag == KW_TAG_TENSOR && result.tensor->layout != KW_STRIDED;
    });
}

/* Keyway's integers are int64, so such a number is left to PyTorch. */
bool exceeds_int64(std::span<c10::IValue> arguments) {
    return std::ranges::any_of(arguments,
                               [](const c10::IValue &value) { return value.isUnsigned() && !value.isInt(); });
}

struct Route final : c10::OperatorKernel {
    const kw_op *const ours;
    const bool leaves_unset;

    explicit Route(const kw_op *op) : ours(op), leaves_unset(kw_op_has_tag(op, "uninitialized")) {
    }

    void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet, Stack *stack) const {
        if (!serve(op, stack)) run_without_keyway(op, stack);
        if (leaves_unset && fills_new_memory()) {
            at::Tensor made = stack->back().toTensor();
            at::native::fill_empty_deterministic_(made);
        }
    }

    bool serve(const c10::OperatorHandle &op, Stack *stack) const {
        std::span<c10::IValue> arguments = arguments_of(op, stack);
        if (exceeds_int64(arguments) && is_aten(op)) return false;
        Crossing s;
        kw_values results = invoke(s, ours, arguments);
        bool is_unserved = !kw_ok(&s) && kw_error_kind(&s) == KW_UNSUPPORTED && !kw_op_rules(ours);
        is_unserved |= !kw_ok(&s) && strstr(kw_error_message(&s), "too large for a number");
        if ((is_unserved || !are_strided(results)) && is_aten(op)) return false;
        check_call(s, op, arguments);
        torch::jit::drop(*stack, arguments.size());
        const auto &returns = op.schema().returns();
        for (int64_t i = 0; i < results.n; i++) stack->push_back(s.take(results.at[i], returns[i].type()));
        return true;
    }
};

/* An in-place or out= form that Keyway lacks: its functional form, and a copy. */
struct Variant final : c10::OperatorKernel {
    const kw_op *const functional;

    explicit Variant(const kw_op *op) : functional(op) {
    }

    void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet, Stack *stack) const {
        const kw_schema *schema = kw_op_schema(functional);
        std::span<c10::IValue> arguments = arguments_of(op, stack);
        bool is_in_place = arguments.size() == static_cast<size_t>(schema->n_args);
        Stack targets(is_in_place ? arguments.begin() : arguments.begin() + schema->n_args, arguments.end());
        targets.resize(schema->n_results);
        Crossing s;
        kw_values results = invoke(s, functional, arguments.first(schema->n_args));
        check_call(s, op, arguments);
        for (int64_t i = 0; i < results.n; i++) write(targets[i].toTensor(), s.take(results.at[i].tensor), is_in_place);
        torch::jit::drop(*stack, arguments.size());
        stack->insert(stack->end(), targets.begin(), targets.end());
    }

    static void write(const at::Tensor &target, const at::Tensor &result, bool is_in_place) {
        if (!result.defined()) return;
        TORCH_CHECK(c10::canCast(result.scalar_type(), target.scalar_type()), "result type ", result.scalar_type(),
                    " can't be cast to the desired output type ", target.scalar_type());
        TORCH_CHECK(target.device() == result.device(), "Expected the output on ", result.device(), ", not on ",
                    target.device());
        TORCH_CHECK(!is_in_place || target.sizes() == result.sizes(), "output with shape ", target.sizes(),
                    " doesn't match the broadcast shape ", result.sizes());
        at::native::resize_output(target, result.sizes());
        target.copy_(result);
    }
};

bool is_written(const c10::Argument &argument) {
    return argument.alias_info() && argument.alias_info()->isWrite();
}

bool is_variant_of(const c10::FunctionSchema &variant, const c10::FunctionSchema &functional) {
    const auto &given = variant.arguments(), &taken = functional.arguments();
    size_t n_written = std::count_if(given.begin(), given.end(), is_written);
    size_t n_outs = std::count_if(given.begin(), given.end(), std::mem_fn(&c10::Argument::is_out));
    auto is_tensor = [](const c10::Argument &a) { return a.type()->kind() == c10::TypeKind::TensorType; };
    auto is_same = [](const c10::Argument &a, const c10::Argument &b) {
        return a.name() == b.name() && *a.type() == *b.type();
    };
    return !functional.hasAnyAliasInfo() && (n_outs == n_written || (n_written == 1 && is_written(given[0]))) &&
           n_written == functional.returns().size() && n_written == variant.returns().size() &&
           std::ranges::all_of(variant.returns(), is_tensor) &&
           std::equal(given.begin(), given.end() - n_outs, taken.begin(), taken.end(), is_same);
}

bool has_argument(const c10::FunctionSchema &schema, c10::TypeKind kind) {
    return std::ranges::any_of(schema.arguments(), [&](const c10::Argument &argument) {
        auto optional = argument.type()->cast<c10::OptionalType>();
        return (optional ? optional->getElementType() : argument.type())->kind() == kind;
    });
}

/* Views are PyTorch's own affair. So are _to_copy and the _like factories, which may leave for any of its devices. */
bool stays_with_pytorch(const c10::OperatorHandle &op, const kw_op *ours) {
    const kw_rules *rules = kw_op_rules(ours);
    const c10::FunctionSchema &schema = op.schema();
    return kw_op_schema(ours)->is_view || (rules && rules->metadata_only) ||
           (has_argument(schema, c10::TypeKind::DeviceObjType) && has_argument(schema, c10::TypeKind::TensorType));
}

/* A vendor's kernel for an implicit composite that has no derivative serves only where none is wanted. */
void composite_if_differentiated(const c10::OperatorHandle &op, c10::DispatchKeySet keys, Stack *stack) {
    bool is_differentiated = false;
    for (const c10::IValue &argument : arguments_of(op, stack)) {
        argument.visit([&](const c10::IValue &part) {
            if (!part.isTensor() || !part.toTensor().defined()) return false;
            const at::Tensor &tensor = part.toTensor();
            is_differentiated |=
                (c10::GradMode::is_enabled() && tensor.requires_grad()) || tensor._fw_grad(0).defined();
            return false;
        });
    }
    if (is_differentiated) return op.callBoxedForDispatchKey(DispatchKey::CompositeImplicitAutograd, *stack);
    op.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
}

template <typename Kernel> torch::CppFunction kernel_for(const kw_op *op) {
    return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(op));
}

bool is_vendors(const kw_op *op) {
    return std::ranges::any_of(backends, [&](kw_key backend) { return has_own_kernel(op, backend); });
}

/* By name without overload: the operators that went to Keyway. */
using Routed = std::unordered_multimap<std::string, std::pair<c10::OperatorHandle, const kw_op *>>;

/* PyTorch has a formula for a few composites, such as _fused_rms_norm, which calls their backward operator. */
bool has_vendors_backward(const c10::OperatorHandle &op) {
    const kw_op *backward = served_op(op.operator_name().name + "_backward");
    return op.hasKernelForDispatchKey(DispatchKey::Autograd) && backward && is_vendors(backward);
}

/* Which operator scaled_dot_product_attention becomes. PyTorch differentiates each by its backward operator. */
int64_t choose_attention(const at::Tensor &query, const at::Tensor &key, const at::Tensor &value,
                         const std::optional<at::Tensor> &mask, double dropout, bool, std::optional<double>, bool) {
    static const kw_op *any = served_op("aten::_scaled_dot_product_fused_attention_overrideable"),
                       *flash = served_op("aten::_scaled_dot_product_flash_attention_for_cpu");
    const at::Context &wanted = at::globalContext();
    kw_key backend = to_keyway(query.device()).key;
    auto is_plain = [&](const at::Tensor &t) {
        return !t.is_nested() && t.dim() == 4 && t.sym_numel() != 0 && t.sym_size(0) == query.sym_size(0) &&
               t.sym_size(1) == query.sym_size(1) && t.sym_size(3) == query.sym_size(3);
    };
    auto choice = at::SDPBackend::math;
    if (!is_plain(query) || !is_plain(key) || !is_plain(value)) return static_cast<int64_t>(choice);
    bool suits_flash = dropout == 0 && !(mask && mask->requires_grad()) && wanted.userEnabledFlashSDP();
    if (flash && has_own_kernel(flash, backend) && suits_flash) choice = at::SDPBackend::flash_attention;
    if (any && has_own_kernel(any, backend) && wanted.userEnabledOverrideableSDP())
        choice = at::SDPBackend::overrideable;
    return static_cast<int64_t>(choice);
}

Routed route_listed(torch::Library &aten) {
    torch::Library &autograd = lasting_library("aten", DispatchKey::AutogradPrivateUse1);
    Routed routed;
    for (const c10::OperatorHandle &op : aten_ops_without_kernel(DispatchKey::PrivateUse1)) {
        std::string name = c10::toString(op.operator_name());
        const kw_op *ours = served_op(name);
        if (!ours || stays_with_pytorch(op, ours)) continue;
        if (op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd)) {
            if (!is_vendors(ours)) continue;
            if (!has_vendors_backward(op) && !bridge_derivative(ours))
                autograd.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<composite_if_differentiated>());
        }
        aten.impl(name.c_str(), kernel_for<Route>(ours));
        if (kw_op_rules(ours)) routed.emplace(op.operator_name().name, std::pair(op, ours));
    }
    return routed;
}

void route_variants(torch::Library &aten, const Routed &routed) {
    for (const c10::OperatorHandle &op : aten_ops_without_kernel(DispatchKey::PrivateUse1)) {
        if (!op.schema().is_mutable() || op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd)) continue;
        std::string base = op.operator_name().name;
        if (base.ends_with('_')) base.pop_back();
        auto [first, last] = routed.equal_range(base);
        auto found = std::find_if(first, last, [&](const Routed::value_type &row) {
            return is_variant_of(op.schema(), row.second.first.schema());
        });
        if (found != last)
            aten.impl(c10::toString(op.operator_name()).c_str(), kernel_for<Variant>(found->second.second));
    }
}

/* A vendor's own operators are those in the namespace of its plugin or of its device. */
bool is_vendor_namespace(const std::string &name) {
    Scope s;
    return std::ranges::any_of(backends, [&](kw_key backend) {
        const kw_key_info *info = kw_describe_key(&s, backend);
        return name == info->device || name == info->plugin;
    });
}

void define_vendor_operators() {
    Scope s;
    const kw_op *const *ops;
    for (int64_t i = 0, n = kw_ops(&s, &ops); i < n; i++) {
        std::string name = kw_op_name(ops[i]);
        if (!is_vendor_namespace(name.substr(0, name.find("::")))) continue;
        try {
            define_keyway_operator(ops[i]);
            bridge_derivative(ops[i]);
        } catch (const std::exception &refusal) {
            TORCH_WARN("PyTorch cannot have the operator ", name, ": ", refusal.what());
        }
    }
}

} // namespace

std::vector<c10::OperatorHandle> aten_ops_without_kernel(DispatchKey key) {
    std::vector<c10::OperatorHandle> ops;
    for (const c10::OperatorName &name : c10::Dispatcher::singleton().getAllOpNames()) {
        auto op = name.getNamespace() == "aten" ? c10::Dispatcher::singleton().findSchema(name) : std::nullopt;
        if (op && !op->hasKernelForDispatchKey(key)) ops.push_back(*op);
    }
    return ops;
}

/* One kernel serves the devices, the CPU and Meta, where Keyway runs the shape rule. */
void define_keyway_operator(const kw_op *op) {
    std::string name = kw_op_name(op);
    torch::Library &library = lasting_library(name.substr(0, name.find("::")));
    library.def(kw_op_schema(op)->text);
    for (DispatchKey key : {DispatchKey::CompositeExplicitAutograd, DispatchKey::Meta})
        library.impl(name.c_str(), key, kernel_for<Route>(op));
    library.impl(name.c_str(), DispatchKey::Autograd, torch::autograd::autogradNotImplementedFallback());
}

const kw_op *served_op(const std::string &name) {
    Scope s;
    const kw_op *op = s.checked(kw_op_named(&s, name.c_str()));
    auto runs = [&](kw_key backend) { return running_entry(op, backend) != nullptr; };
    return kw_op_schema(op) && (runs(kw_host_device().key) || std::ranges::any_of(backends, runs)) ? op : nullptr;
}

bool has_own_kernel(const kw_op *op, kw_key backend) {
    const kw_entry_info *entry = running_entry(op, backend);
    return entry && !entry->is_fallback && entry->registered_for == backend;
}

void register_routes() {
    torch::Library &aten = lasting_library("aten", DispatchKey::PrivateUse1);
    register_entry_points(aten);
    route_variants(aten, route_listed(aten));
    define_vendor_operators();
    at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(choose_attention);
    lasting_library("_", DispatchKey::PrivateUse1).fallback(boxed<run_on_pytorch_cpu>());
}

} // namespace keyway

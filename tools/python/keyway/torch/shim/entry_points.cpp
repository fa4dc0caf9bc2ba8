/* What PyTorch asks of a backend beside Keyway's operators: views, resizing, and entry points that lead to others. */
#include "shim.h"

namespace keyway {
namespace {

using torch::jit::Stack;

/* These CPU kernels change sizes and strides, and never touch the memory. */
void as_on_cpu(const c10::OperatorHandle &op, Stack *stack) {
    op.callBoxedForDispatchKey(c10::DispatchKey::CPU, *stack);
}

/* Once the storage is long enough, resizing is metadata too. */
void resize(const c10::OperatorHandle &op, Stack *stack) {
    std::span<c10::IValue> args = arguments_of(op, stack);
    const at::Tensor self = args[0].toTensor();
    auto old_bytes = static_cast<int64_t>(self.storage().nbytes());
    at::DimVector sizes = args[1].toDimVector();
    at::detail::check_size_nonnegative(sizes);
    if (self.sizes() != c10::IntArrayRef(sizes) && c10::multiply_integers(sizes) > 0) {
        grow(self.storage(), at::detail::computeStorageNbytesContiguous(sizes, self.itemsize(), self.storage_offset()));
    }
    as_on_cpu(op, stack);
    if (fills_new_memory()) at::native::fill_resize_deterministic_(self, old_bytes);
}

void lazy_clone(const c10::OperatorHandle &op, Stack *stack) {
    prepare_to_share(stack->back().toTensor().storage());
    op.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, *stack);
}

void set_storage(const c10::OperatorHandle &op, Stack *stack) {
    std::span<c10::IValue> args = arguments_of(op, stack);
    const at::Tensor &self = args[0].toTensor();
    c10::Storage storage = args[1].toStorage();
    int64_t offset = args[2].toInt();
    at::DimVector sizes = args[3].toDimVector(), strides = args[4].toDimVector();
    at::detail::check_size_nonnegative(sizes);
    if (strides.empty()) strides = c10::contiguous_strides(sizes);
    if (storage.device() == self.device() && offset >= 0) {
        grow(storage, at::detail::computeStorageNbytes(sizes, strides, self.itemsize(), offset));
    }
    as_on_cpu(op, stack);
}

at::Tensor &set_empty(at::Tensor &self) {
    return self.set_(self.new_empty({0}));
}

/* PyTorch's CPU fallback writes its results back through these two. */
at::Tensor copy_from(const at::Tensor &source, const at::Tensor &target, bool non_blocking) {
    return target.copy_(source, non_blocking);
}

at::Tensor copy_from_and_resize(const at::Tensor &source, const at::Tensor &target) {
    return target.resize_(source.sizes()).copy_(source);
}

/* Module.to keeps a parameter's identity, and so its ties, only if `.data` may take the moved tensor. */
bool may_swap_data(const at::Tensor &a, const at::Tensor &b) {
    auto is_plain = [](const at::Tensor &t) {
        return (t.is_cpu() || t.is_privateuseone()) && t.key_set().has(c10::DispatchKey::Dense);
    };
    return is_plain(a) && is_plain(b);
}

void record_stream(at::Tensor &self, c10::Stream stream) {
    c10::getDeviceAllocator(device_type)->recordStream(self.storage().data_ptr(), stream);
}

/* PyTorch sends _convolution on a device that it does not know to the override entry points. */
void convolution_override(const c10::OperatorHandle &, Stack *stack) {
    c10::Dispatcher::singleton().findSchemaOrThrow("aten::convolution", "").callBoxed(stack);
}

void convolution_backward_override(const c10::OperatorHandle &op, Stack *stack) {
    constexpr size_t bias_sizes_at = 3;
    size_t first = stack->size() - op.schema().arguments().size();
    int64_t channels = (*stack)[first].toTensor().size(1);
    stack->emplace(stack->begin() + first + bias_sizes_at, std::vector<int64_t>{channels});
    c10::Dispatcher::singleton().findSchemaOrThrow("aten::convolution_backward", "").callBoxed(stack);
}

/* Indexing's derivative calls this form, whose last argument only waives checks. */
void index_put_unchecked(const c10::OperatorHandle &, Stack *stack) {
    stack->pop_back();
    c10::Dispatcher::singleton().findSchemaOrThrow("aten::index_put_", "").callBoxed(stack);
}

/* Some composites fill a buffer through this form. */
at::Tensor &arange_out(const at::Scalar &start, const at::Scalar &end, const at::Scalar &step, at::Tensor &out) {
    at::Tensor range = at::arange(start, end, step, out.options());
    if (out.numel() != range.numel()) at::native::resize_output(out, range.sizes());
    return out.copy_(range.view(out.sizes()));
}

/* Recurrent layers call these two on any accelerator. Autograd differentiates their parts, so the last result, a
 * workspace for the fused gradient, is empty. */
using Bias = const std::optional<at::Tensor> &;

at::Tensor biased(const at::Tensor &gates, Bias bias) {
    return bias && bias->defined() ? gates + *bias : gates;
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> lstm_cell(const at::Tensor &of_input, const at::Tensor &of_hidden,
                                                         const at::Tensor &memory, Bias input_bias, Bias hidden_bias) {
    enum { INPUT, FORGET, NEW, OUTPUT, N_GATES };
    std::vector<at::Tensor> gates = (biased(of_input, input_bias) + biased(of_hidden, hidden_bias)).chunk(N_GATES, 1);
    at::Tensor next = gates[FORGET].sigmoid() * memory + gates[INPUT].sigmoid() * gates[NEW].tanh();
    return {gates[OUTPUT].sigmoid() * next.tanh(), next, memory.new_empty({0})};
}

std::tuple<at::Tensor, at::Tensor> gru_cell(const at::Tensor &of_input, const at::Tensor &of_hidden,
                                            const at::Tensor &hidden, Bias input_bias, Bias hidden_bias) {
    enum { RESET, UPDATE, NEW, N_GATES };
    std::vector<at::Tensor> a = biased(of_input, input_bias).chunk(N_GATES, 1);
    std::vector<at::Tensor> b = biased(of_hidden, hidden_bias).chunk(N_GATES, 1);
    at::Tensor fresh = (a[NEW] + (a[RESET] + b[RESET]).sigmoid() * b[NEW]).tanh();
    return {fresh + (a[UPDATE] + b[UPDATE]).sigmoid() * (hidden - fresh), hidden.new_empty({0})};
}

} // namespace

void register_entry_points(torch::Library &aten) {
    for (const char *name : {"as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex",
                             "is_set_to", "set_.source_Tensor", "set_.source_Storage", "_efficientzerotensor"}) {
        aten.impl(name, boxed<as_on_cpu>());
    }
    aten.impl("resize_", boxed<resize>());
    aten.impl("set_.source_Storage_storage_offset", boxed<set_storage>());
    aten.impl("set_", set_empty);
    aten.impl("_lazy_clone", boxed<lazy_clone>());
    aten.impl("_copy_from", copy_from);
    aten.impl("_copy_from_and_resize", copy_from_and_resize);
    aten.impl("_has_compatible_shallow_copy_type", may_swap_data);
    aten.impl("_index_put_impl_", boxed<index_put_unchecked>());
    aten.impl("arange.start_out", arange_out);
    aten.impl("record_stream", record_stream);
    aten.impl("convolution_overrideable", boxed<convolution_override>());
    aten.impl("convolution_backward_overrideable", boxed<convolution_backward_override>());
    for (torch::Library *library : {&aten, &lasting_library("aten", c10::DispatchKey::AutogradPrivateUse1)}) {
        library->impl("_thnn_fused_lstm_cell", lstm_cell);
        library->impl("_thnn_fused_gru_cell", gru_cell);
    }
}

} // namespace keyway

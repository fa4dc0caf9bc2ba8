/* PyTorch's sparse and nested tensors on the device. Their parts are dense tensors there, which PyTorch's own kernels
 * put together and take apart on any device. What computes on them goes to PyTorch's CPU kernels. */
#include "shim.h"

namespace keyway {
namespace {

using c10::DispatchKey;

/* Beside the views, these have CPU kernels that only call other operators on the parts. */
bool suits_any_device(const c10::OperatorHandle &op) {
    static const std::unordered_set<std::string_view> names = {"_coalesced_",
                                                               "_dimI",
                                                               "_dimV",
                                                               "_nested_tensor_size",
                                                               "_nested_tensor_storage_offsets",
                                                               "_nested_tensor_strides",
                                                               "_nnz",
                                                               "_sparse_coo_tensor_with_dims",
                                                               "_sparse_coo_tensor_with_dims_and_tensors",
                                                               "_to_copy",
                                                               "clone",
                                                               "copy_",
                                                               "copy_sparse_to_sparse_",
                                                               "dense_dim",
                                                               "empty",
                                                               "empty_like",
                                                               "is_coalesced",
                                                               "is_same_size",
                                                               "resize_",
                                                               "resize_as_sparse_",
                                                               "sparse_dim",
                                                               "sparse_resize_",
                                                               "sparse_resize_and_clear_",
                                                               "zero_"};
    auto is_view = [](const c10::Argument &result) { return result.alias_info() && !result.alias_info()->isWrite(); };
    return names.contains(std::string_view(op.operator_name().name).substr(strlen("aten::"))) ||
           std::ranges::any_of(op.schema().returns(), is_view);
}

struct AsOnCpu final : c10::OperatorKernel {
    const DispatchKey key;

    explicit AsOnCpu(DispatchKey host_key) : key(host_key) {
    }

    void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet, torch::jit::Stack *stack) const {
        op.callBoxedForDispatchKey(key, *stack);
    }
};

/* PyTorch's CPU fallback writes its results back through this. */
at::Tensor replace_contents(const at::Tensor &source, const at::Tensor &target) {
    if (!target.is_nested()) target.zero_().resize_as_sparse_(source.to(target.device()));
    return target.copy_(source.to(target.device()));
}

} // namespace

void register_layouts() {
    for (auto [ours, host] : {std::pair(DispatchKey::SparsePrivateUse1, DispatchKey::SparseCPU),
                              std::pair(DispatchKey::SparseCsrPrivateUse1, DispatchKey::SparseCsrCPU),
                              std::pair(DispatchKey::NestedTensorPrivateUse1, DispatchKey::NestedTensorCPU)}) {
        torch::Library &aten = lasting_library("aten", ours);
        for (const c10::OperatorHandle &op : aten_ops_without_kernel(ours)) {
            if (!op.hasKernelForDispatchKey(host)) continue;
            aten.impl(c10::toString(op.operator_name()).c_str(),
                      suits_any_device(op) ? torch::CppFunction::makeFromBoxedFunctor(std::make_unique<AsOnCpu>(host))
                                           : boxed<run_on_pytorch_cpu>());
        }
        aten.impl("_copy_from_and_resize", replace_contents);
    }
}

} // namespace keyway

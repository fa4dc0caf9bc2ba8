/* What the parts of the shim share. It gives PyTorch's PrivateUse1 key to Keyway's devices. */
#pragma once

#include "libraries.h"

#include <span>

namespace keyway {

constexpr auto device_type = c10::DeviceType::PrivateUse1;

/* A kw_scope for one call from PyTorch. `check` turns its error into the matching exception. */
class Scope : public kw_scope {
  public:
    Scope() : kw_scope(kw_scope_open()) {
    }
    Scope(const Scope &) = delete;
    ~Scope() {
        kw_scope_close(this);
    }

    void check() const {
        if (!kw_ok(this)) raise();
    }

    template <typename T> T checked(T result) const {
        check();
        return result;
    }

  private:
    [[noreturn]] void raise() const;
};

/* devices.cpp. PyTorch's index counts through the devices of each backend in turn; -1 is the current one. */
extern std::vector<kw_key> backends;
void register_devices();
c10::DeviceIndex device_count();
c10::DeviceIndex current_device();
kw_device to_keyway(c10::Device device);
c10::Device to_pytorch(kw_device device);
const kw_stream *to_keyway(c10::Stream stream);
void use_current_streams(kw_scope *s);

/* memory.cpp */
void register_allocator();
c10::Allocator *pinned_allocator();
bool is_pinned(const void *address);
kw_storage *pinned_storage_in(const c10::DataPtr &data);
void count_failed_allocation();

/* storages.cpp. A PyTorch storage holds a reference to the kw_storage that has its memory, unless it borrows memory
 * from another, as a slice does. */
struct Place {
    kw_storage *storage;
    int64_t offset = 0; /* In bytes. */
    bool is_borrowed = false;
};
c10::DataPtr data_of(kw_storage *storage);
kw_storage *storage_in(const c10::DataPtr &data);
Place to_keyway(kw_scope *s, const c10::Storage &storage);
c10::Storage to_pytorch(kw_storage *storage);
void prepare_to_share(const c10::Storage &storage);
void copy_by_address(void *to, const void *from, size_t bytes);
void unshare(const c10::IValue &written);
void recognize_slices(c10::Storage slice);
void grow(const c10::Storage &storage, size_t bytes);
void resize_storage(const c10::Storage &storage, size_t bytes);
void catch_up(const c10::Storage &storage, kw_storage *grown);

/* hooks.cpp */
void register_hooks();
kw_object *to_keyway(const at::Generator &generator);

/* values.cpp */
kw_dtype to_keyway(c10::ScalarType theirs);
kw_device meta_device();

/* One call into Keyway: it remembers which tensors crossed, so that aliases come back as aliases. */
class Crossing : public Scope {
  public:
    Crossing();
    kw_tensor *lend(const at::Tensor &tensor);
    kw_value lend(const c10::IValue &value);
    at::Tensor take(kw_tensor *tensor);
    c10::IValue take(kw_value value, const c10::TypePtr &type);

    /* Gives PyTorch's tensors any new sizes that the call gave to those that it wrote. */
    void take_back(kw_value written);

  private:
    struct Twins {
        kw_tensor *ours;
        at::Tensor theirs;
        Place place = {};
    };
    c10::SmallVector<Twins, 8> crossed;

    kw_tensor *view_of(const at::Tensor &tensor, Place *place);
    const Twins *owner_of(const kw_storage *storage) const;
};

/* routes.cpp */
void register_routes();
const kw_op *served_op(const std::string &name); /* NULL unless a backend can run it. */
bool has_own_kernel(const kw_op *op, kw_key backend);
void define_keyway_operator(const kw_op *op);
std::vector<c10::OperatorHandle> aten_ops_without_kernel(c10::DispatchKey key);
extern std::atomic<int64_t> calls_served;

/* fallback.cpp */
void run_on_pytorch_cpu(const c10::OperatorHandle &op, torch::jit::Stack *stack);
void raise_cpu_error(const c10::OperatorHandle &op, std::span<c10::IValue> arguments);
c10::Dict<std::string, int64_t> pytorch_fallbacks();
void reset_pytorch_fallbacks();

/* entry_points.cpp */
void register_entry_points(torch::Library &aten);

/* layouts.cpp */
void register_layouts();

/* derivatives.cpp. Each row is an operator, the operator that gives its gradients, and what that reads. */
bool bridge_derivative(const kw_op *op);
std::vector<std::vector<std::string>> bridged_derivatives();

/* profiler.cpp */
void register_profiler();

/* While it lives, the device's work is that of the activity `name`, if the profiler is on. */
class Activity {
  public:
    explicit Activity(const char *name);
    Activity(const Activity &) = delete;
    ~Activity();

  private:
    std::unique_ptr<struct Span> span;
};

void report_memory(void *address, int64_t change, kw_device device);

/* autocast.cpp */
void register_autocast();

/* graphs.cpp */
void define_graph_operators(torch::Library &library);

/* A library that is never destroyed, since tensors may still be in use while the process exits. */
inline torch::Library &lasting_library(const std::string &name, std::optional<c10::DispatchKey> key = std::nullopt) {
    return *new torch::Library(key ? torch::Library::IMPL : torch::Library::FRAGMENT, name, key, __FILE__, __LINE__);
}

template <c10::BoxedKernel::BoxedKernelFunction *kernel> torch::CppFunction boxed() {
    return torch::CppFunction::makeFromBoxedFunction<kernel>();
}

/* Deterministic mode leaves no memory uninitialised. */
inline bool fills_new_memory() {
    return at::globalContext().deterministicAlgorithms() && at::globalContext().deterministicFillUninitializedMemory();
}

inline std::span<c10::IValue> arguments_of(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
    return std::span(*stack).last(op.schema().arguments().size());
}

} // namespace keyway

/* Allocators, and storages that PyTorch and Keyway share. */
#include "shim.h"

namespace keyway {
namespace {

void release_storage(void *storage) {
    kw_object_release(storage);
}

/* The address is the backend's handle, which PyTorch only compares. A narrowed storage has none of its own. */
c10::DataPtr data_of(kw_storage *storage, c10::DeleterFnPtr release = release_storage) {
    c10::Device device = to_pytorch(storage->device);
    void *address = storage->memory || storage->bytes == 0 ? storage->memory : storage;
    return {address, kw_object_retain(storage), release, device};
}

kw_storage *storage_in(const c10::DataPtr &data) {
    return data.cast_context<kw_storage>(release_storage);
}

struct DeviceMemory final : c10::DeviceAllocator {
    c10::DataPtr allocate(size_t bytes) override {
        Crossing s;
        kw_device device = to_keyway(c10::Device(device_type));
        return data_of(s.checked(kw_storage_new(&s, device, bytes)));
    }

    void copy_data(void *, const void *, size_t) const override {
        TORCH_CHECK_NOT_IMPLEMENTED(false, "a Keyway device has no copy-on-write storage; use clone()");
    }

    bool initialized() override {
        return true;
    }

    void emptyCache(c10::MempoolId_t) override {
        for (c10::DeviceIndex i = 0; i < device_count(); i++) resetPeakStats(i);
    }

    void recordStream(const c10::DataPtr &data, c10::Stream stream) override {
        Scope s;
        const int64_t no_elements = 0;
        kw_storage *storage = storage_in(data);
        if (!storage || !storage->memory) return;
        kw_record_stream(&s, kw_tensor_on(&s, storage, KW_BOOL, {&no_elements, 1}, nullptr, 0), to_keyway(stream));
        s.check();
    }

    c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
        Scope s;
        const kw_memory_stats *used = s.checked(kw_device_memory(&s, to_keyway(c10::Device(device_type, index))));
        constexpr auto all = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
        c10::CachingDeviceAllocator::DeviceStats stats;
        stats.allocated_bytes[all].current = used->allocated;
        stats.allocated_bytes[all].peak = used->peak_allocated;
        stats.reserved_bytes[all].current = used->reserved;
        stats.reserved_bytes[all].peak = used->peak_reserved;
        stats.allocation[all].allocated = used->n_allocations;
        stats.num_device_alloc = used->n_backend_allocations;
        stats.num_alloc_retries = used->n_retries;
        return stats;
    }

    void resetAccumulatedStats(c10::DeviceIndex) override {
        TORCH_CHECK_NOT_IMPLEMENTED(false, "a Keyway device counts its allocations from the start of the process");
    }

    /* Keyway starts the peaks again only as it empties the cache. */
    void resetPeakStats(c10::DeviceIndex index) override {
        Scope s;
        kw_empty_cache(&s, to_keyway(c10::Device(device_type, index)));
        s.check();
    }
};

/* It caches nothing, and Keyway itself keeps a block alive while a copy uses it. */
struct PinnedMemory final : at::HostAllocator {
    std::mutex lock;
    std::unordered_set<const void *> blocks;

    static PinnedMemory &instance() {
        static auto &memory = *new PinnedMemory;
        return memory;
    }

    static void release(void *storage) {
        std::lock_guard held(instance().lock);
        instance().blocks.erase(static_cast<kw_storage *>(storage)->memory);
        kw_object_release(storage);
    }

    c10::DataPtr allocate(size_t bytes) override {
        Crossing s;
        auto length = static_cast<int64_t>(bytes);
        kw_tensor *plain = kw_tensor_new(&s, kw_host_device(), KW_UINT8, {&length, 1}, nullptr);
        kw_storage *pinned = s.checked(kw_to_pinned(&s, plain, to_keyway(c10::Device(device_type))))->storage;
        std::lock_guard held(lock);
        blocks.insert(pinned->memory);
        return data_of(pinned, release);
    }

    void copy_data(void *to, const void *from, size_t bytes) const override {
        default_copy_data(to, from, bytes);
    }

    bool record_event(void *, void *, c10::Stream) override {
        return true;
    }

    void empty_cache() override {
    }

    at::HostStats get_stats() override {
        TORCH_CHECK_NOT_IMPLEMENTED(false, "a Keyway device keeps no statistics of pinned memory");
    }

    void reset_accumulated_stats() override {
    }

    void reset_peak_stats() override {
    }
};

c10::Allocator *device_allocator() {
    static auto *allocator = new DeviceMemory;
    return allocator;
}

} // namespace

void register_allocator() {
    c10::SetAllocator(device_type, device_allocator());
    at::setHostAllocator(device_type, &PinnedMemory::instance());
}

c10::Allocator *pinned_allocator() {
    return &PinnedMemory::instance();
}

bool is_pinned(const void *address) {
    std::lock_guard held(PinnedMemory::instance().lock);
    return PinnedMemory::instance().blocks.contains(address);
}

kw_storage *to_keyway(kw_scope *s, const c10::Storage &storage) {
    const c10::DataPtr &data = storage.data_ptr();
    if (kw_storage *own = storage_in(data)) return own;
    if (auto *pinned = data.cast_context<kw_storage>(PinnedMemory::release)) return pinned;
    TORCH_CHECK(data.device().is_cpu() || storage.nbytes() == 0, "the memory of this tensor on ", data.device(),
                " was not allocated by Keyway, or is a slice of a storage. pickle and torch.save's old format make "
                "such tensors: use .cpu() first");
    return kw_storage_wrap(s, to_keyway(data.device()), data.get(), storage.nbytes(), nullptr);
}

c10::Storage to_pytorch(kw_storage *storage) {
    c10::DataPtr data = data_of(storage);
    c10::Allocator *allocator = data.device().is_cpu() ? c10::GetAllocator(c10::kCPU) : device_allocator();
    return {c10::Storage::use_byte_size_t(), storage->bytes, std::move(data), allocator, /*resizable=*/true};
}

/* Views share the c10::Storage, so they all follow. */
void catch_up(const c10::Storage &storage, kw_storage *grown) {
    if (grown->bytes == storage.nbytes()) return;
    storage.set_data_ptr_noswap(data_of(grown));
    storage.set_nbytes(grown->bytes);
}

void grow(const c10::Storage &storage, size_t bytes) {
    if (bytes <= storage.nbytes()) return;
    Crossing s;
    kw_storage *ours = to_keyway(&s, storage);
    kw_storage_grow(&s, ours, bytes);
    catch_up(storage, s.checked(ours));
}

} // namespace keyway

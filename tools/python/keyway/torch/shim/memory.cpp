/* The allocators of device memory and of pinned memory. */
#include "shim.h"

namespace keyway {
namespace {

kw_memory_stats usage_of(c10::DeviceIndex index) {
    Scope s;
    return *s.checked(kw_device_memory(&s, to_keyway(c10::Device(device_type, index))));
}

struct DeviceMemory final : c10::DeviceAllocator {
    /* Keyway's counts only grow, so a reset notes where they stood. */
    struct Counts {
        kw_memory_stats at_reset;
        std::atomic<int64_t> n_failed;
    } counts[std::numeric_limits<c10::DeviceIndex>::max()] = {};

    c10::DataPtr allocate(size_t bytes) override {
        Crossing s;
        kw_device device = to_keyway(c10::Device(device_type));
        return data_of(s.checked(kw_storage_new(&s, device, bytes)));
    }

    void copy_data(void *to, const void *from, size_t bytes) const override {
        copy_by_address(to, from, bytes);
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
        const kw_memory_stats used = usage_of(index), &before = counts[index].at_reset;
        constexpr auto all = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
        c10::CachingDeviceAllocator::DeviceStats stats;
        stats.allocated_bytes[all].current = used.allocated;
        stats.allocated_bytes[all].peak = used.peak_allocated;
        stats.reserved_bytes[all].current = used.reserved;
        stats.reserved_bytes[all].peak = used.peak_reserved;
        stats.allocation[all].allocated = used.n_allocations - before.n_allocations;
        stats.num_device_alloc = used.n_backend_allocations - before.n_backend_allocations;
        stats.num_alloc_retries = used.n_retries - before.n_retries;
        stats.num_ooms = counts[index].n_failed;
        return stats;
    }

    void resetAccumulatedStats(c10::DeviceIndex index) override {
        kw_memory_stats now = usage_of(index);
        counts[index].at_reset = now;
        counts[index].n_failed = 0;
    }

    /* Where a backend does not give its capacity, all that is known to be there is what Keyway has taken. */
    std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
        Scope s;
        kw_device device = to_keyway(c10::Device(device_type, index));
        kw_memory_stats used = usage_of(index);
        auto capacity = kw_backend_of(device.key)->capacity;
        size_t total = std::max<size_t>(capacity ? s.checked(capacity(&s, device.index)) : 0, used.reserved);
        return {total - used.reserved, total};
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
        return {pinned->memory, kw_object_retain(pinned), release, c10::kCPU};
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

DeviceMemory *device_allocator() {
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

kw_storage *pinned_storage_in(const c10::DataPtr &data) {
    return data.cast_context<kw_storage>(PinnedMemory::release);
}

void count_failed_allocation() {
    device_allocator()->counts[current_device()].n_failed++;
}

} // namespace keyway

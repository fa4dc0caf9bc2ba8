/* Device time and memory, for torch.profiler. */
#include "shim.h"

namespace keyway {
namespace {

using torch::profiler::impl::ProfilerVoidEventStub;

/* A point in a device's work. Where the backend cannot time events, the host waits for it and reads its own clock. */
struct Mark {
    kw_event *event = nullptr;
    std::chrono::steady_clock::time_point time;

    ~Mark() {
        kw_object_release(event);
    }
};

struct Timer final : torch::profiler::impl::ProfilerStubs {
    void record(c10::DeviceIndex *index, ProfilerVoidEventStub *event, int64_t *host_ns) const override {
        Crossing s;
        kw_device device = to_keyway(c10::Device(device_type));
        auto mark = std::make_shared<Mark>();
        if (kw_backend_of(device.key)->elapsed) {
            mark->event = static_cast<kw_event *>(kw_object_retain(kw_event_record(&s, kw_current_stream(&s, device))));
        } else {
            kw_stream_synchronize(&s, kw_current_stream(&s, device));
        }
        mark->time = std::chrono::steady_clock::now();
        if (index) *index = current_device();
        if (host_ns) *host_ns = c10::getTime();
        *event = s.checked(mark);
    }

    float elapsed(const ProfilerVoidEventStub *first, const ProfilerVoidEventStub *second) const override {
        const auto *start = static_cast<const Mark *>(first->get()), *end = static_cast<const Mark *>(second->get());
        if (!start->event || !end->event)
            return std::chrono::duration<float, std::micro>(end->time - start->time).count();
        Scope s;
        return 1000 * s.checked(kw_event_elapsed(&s, start->event, end->event));
    }

    bool enabled() const override {
        return true;
    }

    void onEachDevice(std::function<void(int)> work) const override {
        for (c10::DeviceIndex i = 0; i < device_count(); i++) {
            c10::DeviceGuard current(c10::Device(device_type, i));
            work(i);
        }
    }

    void synchronize() const override {
        c10::impl::getDeviceGuardImpl(device_type)->synchronizeDevice(current_device());
    }

    void mark(const char *) const override {
    }

    void rangePush(const char *) const override {
    }

    void rangePop() const override {
    }
};

} // namespace

void register_profiler() {
    torch::profiler::impl::registerPrivateUse1Methods(new Timer);
}

void report_memory(void *address, int64_t change, kw_device device) {
    if (change == 0 || !c10::memoryProfilingEnabled()) return;
    Scope s;
    const kw_memory_stats *used = kw_device_memory(&s, device);
    if (used) c10::reportMemoryUsageToProfiler(address, change, used->allocated, used->reserved, to_pytorch(device));
}

} // namespace keyway

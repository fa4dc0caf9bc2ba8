/* Device time and memory, for torch.profiler. */
#include "shim.h"

namespace keyway {

/* A point in a device's work. Where the backend cannot time events, the host waits for it and reads its own clock. */
struct Mark {
    kw_event *event = nullptr;
    c10::Stream stream = c10::impl::getDeviceGuardImpl(device_type)->getStream(c10::Device(device_type));
    int64_t host_ns;

    Mark() {
        Scope s;
        const kw_stream *ours = to_keyway(stream);
        if (kw_backend_of(ours->device.key)->elapsed) {
            event = static_cast<kw_event *>(kw_object_retain(kw_event_record(&s, ours)));
        } else {
            kw_stream_synchronize(&s, ours);
        }
        host_ns = c10::getTime();
        s.check();
    }

    Mark(const Mark &) = delete;

    ~Mark() {
        kw_object_release(event);
    }

    int64_t ns_until(const Mark &end) const {
        Scope s;
        return event && end.event ? std::llround(1e6 * s.checked(kw_event_elapsed(&s, event, end.event)))
                                  : end.host_ns - host_ns;
    }
};

struct Span {
    const char *name;
    uint64_t operator_id;
    Mark start = {};
    std::optional<Mark> end = {};
};

namespace {

using torch::profiler::impl::ProfilerVoidEventStub;

std::atomic<bool> is_recording;
std::mutex spans_lock;
std::vector<std::unique_ptr<Span>> spans;
thread_local std::vector<uint64_t> operator_ids; /* The profiler's, of the calls that the thread is inside. */

#ifdef USE_KINETO
struct Session final : libkineto::IActivityProfilerSession {
    std::unique_ptr<libkineto::CpuTraceBuffer> buffer = std::make_unique<libkineto::CpuTraceBuffer>();

    void start() override {
        is_recording = true;
    }

    void stop() override {
        is_recording = false;
    }

    void pushCorrelationId(uint64_t id) override {
        operator_ids.push_back(id);
    }

    void popCorrelationId() override {
        if (!operator_ids.empty()) operator_ids.pop_back();
    }

    /* Work starts when it is queued, or when the stream has done what came before. */
    void processTrace(libkineto::ActivityLogger &logger, libkineto::getLinkedActivityCallback find_operator, int64_t,
                      int64_t) override {
        std::lock_guard held(spans_lock);
        std::unordered_map<c10::Stream, int64_t> busy_until;
        for (const std::unique_ptr<Span> &span : std::exchange(spans, {})) {
            c10::Stream stream = span->start.stream;
            buffer->emplace_activity(buffer->span, libkineto::ActivityType::CONCURRENT_KERNEL, span->name);
            libkineto::GenericTraceActivity &activity = *buffer->activities.back();
            activity.startTime = std::max(span->start.host_ns, busy_until[stream]);
            activity.endTime = busy_until[stream] = activity.startTime + span->start.ns_until(*span->end);
            activity.id = static_cast<int32_t>(span->operator_id);
            activity.device = stream.device_index();
            activity.resource = to_keyway(stream)->id;
            activity.linked = find_operator(activity.id);
            activity.log(logger);
        }
    }

    void processTrace(libkineto::ActivityLogger &logger) override {
        processTrace(
            logger, [](int32_t) { return nullptr; }, 0, 0);
    }

    std::unique_ptr<libkineto::CpuTraceBuffer> getTraceBuffer() override {
        return std::move(buffer);
    }

    std::vector<std::string> errors() override {
        return {};
    }

    std::unique_ptr<libkineto::DeviceInfo> getDeviceInfo() override {
        return nullptr;
    }

    std::vector<libkineto::ResourceInfo> getResourceInfos() override {
        return {};
    }
};

struct Profiler final : libkineto::IActivityProfiler {
    using Kinds = std::set<libkineto::ActivityType>;
    const std::string own_name = "keyway";
    const Kinds kinds = {libkineto::ActivityType::CONCURRENT_KERNEL};

    const std::string &name() const override {
        return own_name;
    }

    const Kinds &availableActivities() const override {
        return kinds;
    }

    std::unique_ptr<libkineto::IActivityProfilerSession> configure(const Kinds &wanted,
                                                                   const libkineto::Config &) override {
        return wanted.contains(*kinds.begin()) ? std::make_unique<Session>() : nullptr;
    }

    std::unique_ptr<libkineto::IActivityProfilerSession> configure(int64_t, int64_t, const Kinds &wanted,
                                                                   const libkineto::Config &config) override {
        return configure(wanted, config);
    }
};
#endif

/* For torch.autograd.profiler, which times each call itself. */
struct Timer final : torch::profiler::impl::ProfilerStubs {
    void record(c10::DeviceIndex *index, ProfilerVoidEventStub *event, int64_t *host_ns) const override {
        auto mark = std::make_shared<Mark>();
        if (index) *index = mark->stream.device_index();
        if (host_ns) *host_ns = mark->host_ns;
        *event = mark;
    }

    float elapsed(const ProfilerVoidEventStub *start, const ProfilerVoidEventStub *end) const override {
        return 1e-3F * static_cast<const Mark *>(start->get())->ns_until(*static_cast<const Mark *>(end->get()));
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
#ifdef USE_KINETO
    torch::profiler::impl::RegisterPrivateUse1Profiler<Profiler>();
#endif
}

Activity::Activity(const char *name) {
    if (is_recording) span.reset(new Span{name, operator_ids.empty() ? 0 : operator_ids.back()});
}

Activity::~Activity() try {
    if (!span) return;
    span->end.emplace();
    std::lock_guard held(spans_lock);
    spans.push_back(std::move(span));
} catch (const c10::Error &error) {
    TORCH_WARN("the profiler has lost an activity: ", error.what_without_backtrace());
    return;
}

void report_memory(void *address, int64_t change, kw_device device) {
    if (change == 0 || !c10::memoryProfilingEnabled()) return;
    Scope s;
    const kw_memory_stats *used = kw_device_memory(&s, device);
    if (used) c10::reportMemoryUsageToProfiler(address, change, used->allocated, used->reserved, to_pytorch(device));
}

} // namespace keyway

/* Devices, streams and events: PyTorch's device guard. */
#include "shim.h"

namespace keyway {

std::vector<kw_key> backends;

namespace {

thread_local c10::DeviceIndex current_index = 0;
thread_local std::vector<const kw_stream *> current_streams; /* By device; NULL is the default stream. */

/* Counting starts the drivers, so it waits for the first use. */
const std::vector<kw_device> &all_devices() {
    static const auto &devices = *[] {
        auto *found = new std::vector<kw_device>;
        for (kw_key backend : backends) {
            for (int32_t i = 0; i < kw_device_count(backend); i++) found->push_back({backend, i});
        }
        return found;
    }();
    return devices;
}

[[noreturn]] void refuse_index(int index) {
    Scope s;
    for (size_t i = 0; all_devices().empty() && i < backends.size(); i++) kw_require_device(&s, {backends[i], 0});
    TORCH_CHECK(false, "there is no device ", c10::get_privateuse1_backend(), ":", index, "; the count is ",
                all_devices().size(), kw_ok(&s) ? "" : ": ", kw_error_message(&s));
}

c10::DeviceIndex index_of(c10::Device device) {
    c10::DeviceIndex index = device.has_index() ? device.index() : current_index;
    if (index >= device_count()) refuse_index(index);
    return index;
}

/* A kw_stream lives as long as the process, so its address is its id. 0 is the default stream. */
c10::Stream stream_to_pytorch(c10::Device device, const kw_stream *stream) {
    auto id = stream && stream->id ? reinterpret_cast<c10::StreamId>(stream) : 0;
    return c10::Stream(c10::Stream::UNSAFE, c10::Device(device_type, index_of(device)), id);
}

const kw_event *as_event(void *event) {
    return static_cast<const kw_event *>(event);
}

struct Guard final : c10::impl::DeviceGuardImplInterface {
    c10::DeviceType type() const override {
        return device_type;
    }

    c10::DeviceIndex deviceCount() const noexcept override {
        return device_count();
    }

    c10::Device getDevice() const override {
        return {device_type, current_index};
    }

    void setDevice(c10::Device device) const override {
        current_index = index_of(device);
    }

    void uncheckedSetDevice(c10::Device device) const noexcept override {
        if (device.has_index()) current_index = device.index();
    }

    c10::Device exchangeDevice(c10::Device device) const override {
        return {device_type, std::exchange(current_index, index_of(device))};
    }

    c10::DeviceCapability getDeviceCapability(c10::Device device) const override {
        Scope s;
        c10::DeviceCapability found;
        found.capability_data.capability_bits = 0;
        const int64_t no_elements = 0;
        for (int i = 0; i < c10::NumScalarTypes; i++) {
            auto dtype = static_cast<kw_dtype>(i);
            if (!kw_dtype_exists(dtype) || kw_dtype_kind(dtype) == KW_KIND_OPAQUE) continue;
            kw_tensor_new(&s, to_keyway(device), dtype, {&no_elements, 1}, nullptr);
            found.capability_data.capability_bits |= uint64_t{kw_ok(&s)} << i;
            kw_error_clear(&s);
        }
        return found;
    }

    void synchronizeDevice(c10::DeviceIndex index) const override {
        Scope s;
        kw_synchronize(&s, to_keyway(c10::Device(device_type, index)));
        s.check();
    }

    c10::Stream getStream(c10::Device device) const override {
        size_t index = index_of(device);
        return stream_to_pytorch(device, index < current_streams.size() ? current_streams[index] : nullptr);
    }

    c10::Stream getDefaultStream(c10::Device device) const override {
        return stream_to_pytorch(device, nullptr);
    }

    c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
        Scope s;
        return stream_to_pytorch(device, s.checked(kw_stream_new(&s, to_keyway(device))));
    }

    c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*high_priority*/) const override {
        return getNewStream(device, 0);
    }

    c10::Stream exchangeStream(c10::Stream stream) const override {
        c10::Stream before = getStream(stream.device());
        if (stream == before) return before;
        current_streams.resize(device_count());
        current_streams[before.device_index()] = reinterpret_cast<const kw_stream *>(stream.id());
        return before;
    }

    bool queryStream(const c10::Stream &stream) const override {
        Scope s;
        return s.checked(kw_stream_query(&s, to_keyway(stream)));
    }

    void synchronizeStream(const c10::Stream &stream) const override {
        Scope s;
        kw_stream_synchronize(&s, to_keyway(stream));
        s.check();
    }

    void record(void **event, const c10::Stream &stream, c10::DeviceIndex, c10::EventFlag) const override {
        Scope s;
        void *recorded = kw_object_retain(s.checked(kw_event_record(&s, to_keyway(stream))));
        kw_object_release(std::exchange(*event, recorded));
    }

    void destroyEvent(void *event, c10::DeviceIndex) const noexcept override {
        kw_object_release(event);
    }

    void block(void *event, const c10::Stream &stream) const override {
        Scope s;
        if (event) kw_stream_wait(&s, to_keyway(stream), as_event(event));
        s.check();
    }

    bool queryEvent(void *event) const override {
        Scope s;
        return !event || s.checked(kw_event_query(&s, as_event(event)));
    }

    void synchronizeEvent(void *event) const override {
        Scope s;
        if (event) kw_event_synchronize(&s, as_event(event));
        s.check();
    }

    double elapsedTime(void *start, void *end, c10::DeviceIndex) const override {
        Scope s;
        return s.checked(kw_event_elapsed(&s, as_event(start), as_event(end)));
    }

    void recordDataPtrOnStream(const c10::DataPtr &memory, const c10::Stream &stream) const override {
        c10::getDeviceAllocator(device_type)->recordStream(memory, stream);
    }
};

} // namespace

void register_devices() {
    c10::impl::registerDeviceGuard(device_type, new Guard);
}

c10::DeviceIndex device_count() {
    return static_cast<c10::DeviceIndex>(all_devices().size());
}

c10::DeviceIndex current_device() {
    return current_index;
}

kw_device to_keyway(c10::Device device) {
    if (device.is_cpu()) return kw_host_device();
    if (device.is_meta()) return meta_device();
    TORCH_CHECK(device.type() == device_type, "Keyway cannot reach PyTorch's device ", device, "; go through the CPU");
    return all_devices()[index_of(device)];
}

c10::Device to_pytorch(kw_device device) {
    if (device.key == kw_host_device().key) return c10::kCPU;
    for (c10::DeviceIndex i = 0; i < device_count(); i++) {
        if (kw_same_device(all_devices()[i], device)) return {device_type, i};
    }
    TORCH_CHECK(false, "a result is on ", kw_key_name(device.key), ", which is not among KEYWAY_TORCH_DEVICES");
}

const kw_stream *to_keyway(c10::Stream stream) {
    if (stream.id()) return reinterpret_cast<const kw_stream *>(stream.id());
    Scope s;
    return s.checked(kw_default_stream(&s, to_keyway(stream.device())));
}

void use_current_streams(kw_scope *s) {
    for (const kw_stream *stream : current_streams) {
        if (stream) kw_set_current_stream(s, stream);
    }
}

} // namespace keyway

/* Generators, and the hooks through which PyTorch asks about its accelerator. */
#include "shim.h"

namespace keyway {
namespace {

class Generator final : public c10::GeneratorImpl {
  public:
    kw_object *const ours;

    Generator(c10::Device device, kw_object *generator)
        : GeneratorImpl(device, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)), ours(generator) {
        kw_object_retain(ours);
    }

    ~Generator() override {
        kw_object_release(ours);
    }

    void set_current_seed(uint64_t seed) override {
        restore({seed, 0});
    }

    uint64_t current_seed() const override {
        return state().seed;
    }

    uint64_t seed() override {
        set_current_seed(c10::detail::getNonDeterministicRandom());
        return current_seed();
    }

    void set_offset(uint64_t offset) override {
        restore({current_seed(), offset});
    }

    uint64_t get_offset() const override {
        return state().offset;
    }

    c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
        at::TensorBase bytes = at::detail::empty_cpu({sizeof(kw_random_state)}, at::kByte);
        *static_cast<kw_random_state *>(bytes.data_ptr()) = state();
        return bytes.getIntrusivePtr();
    }

    void set_state(const c10::TensorImpl &bytes) override {
        at::detail::check_rng_state(bytes);
        kw_random_state given;
        TORCH_CHECK(bytes.numel() == sizeof given, "a generator's state has ", sizeof given, " bytes, not ",
                    bytes.numel());
        std::memcpy(&given, bytes.data(), sizeof given);
        restore(given);
    }

  private:
    kw_random_state state() const {
        Scope s;
        return s.checked(kw_generator_state(&s, ours));
    }

    void restore(kw_random_state given) {
        Scope s;
        kw_generator_set_state(&s, ours, given);
        s.check();
    }

    Generator *clone_impl() const override {
        Scope s;
        auto *copy = new Generator(device_, s.checked(kw_generator_new(&s, 0)));
        copy->restore(state());
        return copy;
    }
};

/* With its index, which has been checked. */
c10::Device indexed_device(c10::DeviceIndex index) {
    return to_pytorch(to_keyway(c10::Device(device_type, index)));
}

const std::vector<at::Generator> &default_generators() {
    static const auto &generators = *[] {
        Scope s;
        auto *made = new std::vector<at::Generator>;
        for (c10::DeviceIndex i = 0; i < device_count(); i++) {
            kw_object *ours = s.checked(kw_default_generator(&s, to_keyway(indexed_device(i))));
            made->push_back(at::make_generator<Generator>(indexed_device(i), ours));
        }
        return made;
    }();
    return generators;
}

struct Hooks final : at::PrivateUse1HooksInterface {
    bool isBuilt() const override {
        return true;
    }

    bool isAvailable() const override {
        return device_count() > 0;
    }

    bool hasPrimaryContext(c10::DeviceIndex) const override {
        return true;
    }

    c10::DeviceIndex deviceCount() const override {
        return device_count();
    }

    c10::DeviceIndex getCurrentDevice() const override {
        return current_device();
    }

    const at::Generator &getDefaultGenerator(c10::DeviceIndex index) const override {
        return default_generators()[indexed_device(index).index()];
    }

    at::Generator getNewGenerator(c10::DeviceIndex index) const override {
        Scope s;
        kw_object *ours = s.checked(kw_generator_new(&s, c10::default_rng_seed_val));
        return at::make_generator<Generator>(indexed_device(index), ours);
    }

    bool isPinnedPtr(const void *address) const override {
        return is_pinned(address);
    }

    c10::Allocator *getPinnedMemoryAllocator() const override {
        return pinned_allocator();
    }

    void resizePrivateUse1Bytes(const c10::Storage &storage, size_t bytes) const override {
        resize_storage(storage, bytes);
    }
};

} // namespace

void register_hooks() {
    at::RegisterPrivateUse1HooksInterface(new Hooks);
}

kw_object *to_keyway(const at::Generator &generator) {
    TORCH_CHECK(generator.device().type() == device_type, "Expected a '", device_type,
                "' device type for generator but found '", generator.device().type(), "'");
    return generator.get<Generator>()->ours;
}

} // namespace keyway

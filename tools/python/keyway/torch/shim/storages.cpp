/* Storages that PyTorch and Keyway share. */
#include "shim.h"

namespace keyway {
namespace {

/* What a PyTorch storage holds. They form a ring, in which memory that PyTorch knows only by its address is found. */
struct Hold {
    kw_storage *storage;
    void *address;
    int64_t bytes;
    Hold *previous = this, *next = this;
};

Hold ring;
std::mutex ring_lock;
c10::DeleterFnPtr slice_deleter;

void release_hold(void *context) {
    auto *hold = static_cast<Hold *>(context);
    {
        std::lock_guard held(ring_lock);
        hold->previous->next = hold->next;
        hold->next->previous = hold->previous;
    }
    kw_device device = hold->storage->device;
    kw_object_release(hold->storage);
    report_memory(hold->address, -hold->bytes, device);
    delete hold;
}

/* PyTorch shares a storage until its first write only if the deleter takes the address. */
std::unordered_map<void *, Hold *> &holds_by_address() {
    static auto &holds = *new std::unordered_map<void *, Hold *>;
    return holds;
}

void release_at(void *address) {
    std::unique_lock held(ring_lock);
    Hold *hold = holds_by_address().extract(address).mapped();
    held.unlock();
    release_hold(hold);
}

int64_t distance(const void *from, const void *to) {
    return static_cast<int64_t>(reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from));
}

/* pickle, DLPack and copy-on-write make such storages. A handle need not be an address, so several blocks may seem to
 * cover one. KW_NO_DEVICE is any. */
Place place_by_address(kw_scope *s, const void *address, int64_t bytes, kw_device device) {
    Place found = {};
    int n_found = 0;
    std::lock_guard held(ring_lock);
    for (const Hold *hold = ring.next; hold != &ring; hold = hold->next) {
        int64_t offset = distance(hold->address, address);
        if ((device.key && !kw_same_device(hold->storage->device, device)) || offset < 0 ||
            offset > hold->bytes - bytes)
            continue;
        n_found = offset == 0 ? 1 : n_found + 1;
        found = {hold->storage, offset, true};
        if (offset == 0) break;
    }
    TORCH_CHECK(n_found == 1, "Keyway cannot tell which of its blocks this tensor lies in. Its memory came from "
                              "elsewhere, or from a view: clone the view first");
    kw_defer(s, kw_object_release, kw_object_retain(found.storage));
    return found;
}

kw_storage *own_storage(kw_scope *s, const c10::Storage &storage) {
    storage.mutable_data();
    Place place = to_keyway(s, storage);
    TORCH_CHECK(!place.is_borrowed, "Trying to resize storage that is not resizable");
    return place.storage;
}

} // namespace

/* The address is the backend's handle, which PyTorch never reads through. A narrowed storage has none of its own. */
c10::DataPtr data_of(kw_storage *storage) {
    c10::Device device = to_pytorch(storage->device);
    void *address = storage->memory || storage->bytes == 0 ? storage->memory : storage;
    auto *hold = new Hold{static_cast<kw_storage *>(kw_object_retain(storage)), address,
                          static_cast<int64_t>(storage->bytes), &ring};
    {
        std::lock_guard held(ring_lock);
        hold->next = std::exchange(ring.next, hold);
        hold->next->previous = hold;
    }
    report_memory(address, hold->bytes, storage->device);
    return {address, hold, release_hold, device};
}

kw_storage *storage_in(const c10::DataPtr &data) {
    if (data.get_deleter() == release_at) {
        std::lock_guard held(ring_lock);
        return holds_by_address().at(data.get())->storage;
    }
    const Hold *hold = data.cast_context<Hold>(release_hold);
    return hold ? hold->storage : nullptr;
}

void prepare_to_share(const c10::Storage &storage) {
    auto *hold = storage.data_ptr().cast_context<Hold>(release_hold);
    if (!hold) return;
    if (!hold->address) return storage.set_data_ptr_noswap({nullptr, storage.device()});
    std::unique_lock held(ring_lock);
    TORCH_CHECK(holds_by_address().emplace(hold->address, hold).second,
                "another device shares a block with this handle; use clone()");
    held.unlock();
    storage.set_data_ptr({hold->address, hold->address, release_at, storage.device()}).release_context();
}

void copy_by_address(void *to, const void *from, size_t bytes) {
    Crossing s;
    if (bytes == 0) return;
    Place source = place_by_address(&s, from, bytes, KW_NO_DEVICE),
          target = place_by_address(&s, to, bytes, KW_NO_DEVICE);
    kw_storage_copy(&s, target.storage, target.offset, source.storage, source.offset, bytes);
    s.check();
}

/* Asking for writable memory gives a copy-on-write storage its own, on the current device. */
void unshare(const c10::IValue &written) {
    written.visit([](const c10::IValue &part) {
        if (!part.isTensor() || !part.toTensor().has_storage()) return false;
        const c10::Storage &storage = part.toTensor().storage();
        if (!c10::impl::cow::is_cow_data_ptr(storage.data_ptr())) return false;
        c10::DeviceGuard current(storage.device());
        storage.mutable_data();
        return false;
    });
}

/* A slice holds the storage that it was cut from. Only its deleter tells it apart, and that has no name. */
void recognize_slices(c10::Storage slice) {
    slice_deleter = slice.data_ptr().get_deleter();
}

Place to_keyway(kw_scope *s, const c10::Storage &storage) {
    const c10::DataPtr &data = storage.data_ptr();
    if (kw_storage *own = storage_in(data) ?: pinned_storage_in(data)) return {own};
    if (data.device().is_cpu() || storage.nbytes() == 0) {
        return {kw_storage_wrap(s, to_keyway(data.device()), data.get(), storage.nbytes(), nullptr)};
    }
    auto *whole = data.cast_context<c10::StorageImpl>(slice_deleter);
    if (!whole) return place_by_address(s, data.get(), storage.nbytes(), to_keyway(data.device()));
    Place place = to_keyway(s, c10::Storage(c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(whole)));
    return {place.storage, place.offset + distance(whole->data(), data.get()), true};
}

c10::Storage to_pytorch(kw_storage *storage) {
    c10::DataPtr data = data_of(storage);
    c10::Allocator *allocator = c10::GetAllocator(data.device().type());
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
    kw_storage *ours = own_storage(&s, storage);
    kw_storage_grow(&s, ours, bytes);
    catch_up(storage, s.checked(ours));
}

/* Unlike a tensor's resize_, a storage's also gives memory back. */
void resize_storage(const c10::Storage &storage, size_t bytes) {
    if (bytes >= storage.nbytes()) return grow(storage, bytes);
    Crossing s;
    kw_storage *smaller = kw_storage_new(&s, to_keyway(storage.device()), bytes);
    kw_storage_copy(&s, smaller, 0, own_storage(&s, storage), 0, bytes);
    catch_up(storage, s.checked(smaller));
}

} // namespace keyway

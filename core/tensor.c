/* Making, changing and freeing tensors. */
#include "registry.h"

#include <keyway/private/sized.h>
#include <string.h>

/* Its sizes sit in the middle of the ones, as code that runs on after a failure may index from either end. */
static const int64_t ones[2 * KW_MAX_DIMS] = {[0 ... 2 * KW_MAX_DIMS - 1] = 1};
static storage placeholder_storage = {{{&storage_type, INT32_MAX}, placeholder_storage.small, INLINE_BYTES}};
static tensor placeholder = {{.storage = &placeholder_storage.shared,
                              .sizes = &ones[KW_MAX_DIMS],
                              .strides = &ones[KW_MAX_DIMS],
                              .numel = 1,
                              .dtype = KW_FLOAT32,
                              .dim = 1,
                              .flags = KW_IS_CONTIGUOUS},
                             .refs = INT32_MAX / 2};

kw_tensor *kw_placeholder(void) {
    return &placeholder.shared;
}

static __attribute__((noinline)) void free_any_tensor(kw_thread *thread, tensor *t) {
    if (t->slots.at) detach_all(thread, &t->slots);
    if (t->shared.flags & KW_IS_VIEW) release_tensor(thread, (tensor *)t->base);
    if (t->shared.sizes != t->dims) free((void *)t->shared.sizes);
    storage *memory = (storage *)t->shared.storage;
    if (memory && drop_reference(&memory->shared.object.refs)) free_storage(thread, memory);
    give_block(thread, t);
}

/* False, with nothing done, if more may have to be done than to count. */
static inline bool drop_one_of_many(tensor *t) {
    uint32_t refs = LOAD(t->refs);
    return (int32_t)refs > 1 &&
           __atomic_compare_exchange_n(&t->refs, &refs, refs - 1, false, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED);
}

/* The usual tensor makes its calls last, if any, and so needs no stack frame. */
void free_tensor(kw_thread *thread, tensor *t) {
    storage *memory = (storage *)t->shared.storage;
    if (unlikely(t->slots.at || t->shared.sizes != t->dims || !memory || thread->spare_room < 2)) {
        return free_any_tensor(thread, t);
    }
    if (unlikely(t->shared.flags & KW_IS_VIEW) && !drop_one_of_many((tensor *)t->base)) {
        return free_any_tensor(thread, t);
    }
    keep_block(thread, t);
    if (!drop_reference(&memory->shared.object.refs)) return;
    if (unlikely(!is_bare(memory))) return free_storage(thread, memory);
    keep_block(thread, memory);
}

kw_tensor *kw_retain(const kw_tensor *t) {
    if (t) add_reference(&((tensor *)t)->refs);
    return (kw_tensor *)t;
}

void kw_release(kw_tensor *t) {
    if (t && drop_tensor_reference((tensor *)t)) free_tensor(this_thread(), (tensor *)t);
}

bool kw_tensor_is_shared(const kw_tensor *t) {
    return LOAD(((const tensor *)t)->refs) > 1;
}

static void (*watcher)(kw_tensor *t);

bool kw_tensor_watch(kw_tensor *t, void (*on_last)(kw_tensor *t)) {
    STORE(watcher, on_last);
    uint32_t *count = &((tensor *)t)->refs, refs = LOAD(*count);
    while (refs > 1 &&
           !__atomic_compare_exchange_n(count, &refs, refs | IS_WATCHED, true, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {
    }
    return refs > 1;
}

void tell_watcher(tensor *t) {
    if (__atomic_fetch_and(&t->refs, ~IS_WATCHED, __ATOMIC_ACQ_REL) & IS_WATCHED) LOAD(watcher)(&t->shared);
}

static COLD void refuse_geometry(kw_scope *s, kw_dtype dtype, kw_ints sizes, const int64_t *strides, int64_t offset) {
    if (!KW_CHECK(s, kw_dtype_exists(dtype), "%d is not a dtype", dtype) ||
        !KW_CHECK(s, sizes.n >= 0 && sizes.n <= KW_MAX_DIMS, "a tensor can have up to %d dimensions, not %" PRId64,
                  KW_MAX_DIMS, sizes.n) ||
        !KW_CHECK(s, offset >= 0, "the storage offset %" PRId64 " is negative", offset)) {
        return;
    }
    for (int64_t d = 0; d < sizes.n; d++) {
        if (sizes.at[d] < 0) kw_fail(s, KW_INVALID, "the sizes %s have a negative one", kw_ints_text(s, sizes));
        if (strides && strides[d] < 0) {
            kw_fail(s, KW_INVALID, "the strides %s have a negative one", kw_ints_text(s, (kw_ints){strides, sizes.n}));
        }
    }
    kw_fail(s, KW_INVALID, "a tensor of sizes %s is too large to address", kw_ints_text(s, sizes));
}

/* Room for the sizes and strides of `dim` dimensions. */
static inline int64_t *dims_for(kw_scope *s, tensor *t, int64_t dim) {
    int64_t *dims = likely(dim <= INLINE_DIMS) ? t->dims : malloc(2 * dim * sizeof *dims);
    if (unlikely(!dims)) fail_out_of_memory(s);
    return dims;
}

static inline void clear_tensor(tensor *t, kw_thread *home) {
    t->slots.at = NULL;
    t->refs = 1;
    t->more_at_home = 0;
    t->home = home;
}

/* A tensor of the scope's, as yet with no storage, keys or device; NULL on failure. `*bytes` is how long its
 * storage must be. */
static inline __attribute__((always_inline)) tensor *
shaped_tensor(kw_scope *s, kw_dtype dtype, kw_ints sizes, const int64_t *strides, int64_t offset, size_t *bytes) {
    if (unlikely(!kw_dtype_exists(dtype) || (uint64_t)sizes.n > KW_MAX_DIMS)) {
        refuse_geometry(s, dtype, sizes, strides, offset);
        return NULL;
    }
    tensor *t = take_block(s);
    if (unlikely(!t)) return NULL;
    clear_tensor(t, s->thread);
    t->shared.flags = 0;
    t->shared.storage = NULL;
    t->shared.sizes = t->dims;
    int64_t *dims = push(s, home_entry(t)) ? dims_for(s, t, sizes.n) : NULL;
    if (unlikely(!dims)) return NULL;

    int64_t dense = 1;    /* The contiguous stride of the dimension at hand. */
    int64_t end = offset; /* The last element's place. */
    int64_t signs = offset;
    bool empty = false, contiguous = true, overflow = false;
    for (int64_t d = sizes.n - 1; d >= 0; d--) {
        int64_t size = sizes.at[d];
        int64_t stride = strides ? strides[d] : dense;
        dims[d] = size;
        dims[sizes.n + d] = stride;
        signs |= size | stride;
        empty |= size == 0;
        if (size <= 1) continue;
        int64_t reach;
        contiguous &= stride == dense;
        overflow |= __builtin_mul_overflow(size - 1, stride, &reach);
        overflow |= __builtin_add_overflow(end, reach, &end);
        overflow |= __builtin_mul_overflow(dense, size, &dense);
    }
    overflow |= __builtin_mul_overflow(end + 1, (int64_t)kw_dtype_size(dtype), &end);
    t->shared = (kw_tensor){.sizes = dims,
                            .strides = dims + sizes.n,
                            .offset = offset,
                            .numel = empty ? 0 : dense,
                            .dtype = dtype,
                            .layout = KW_STRIDED,
                            .dim = (int32_t)sizes.n,
                            .flags = contiguous || empty ? KW_IS_CONTIGUOUS : 0};
    *bytes = empty ? 0 : end;
    if (likely(signs >= 0 && !overflow && end > 0)) return t;
    refuse_geometry(s, dtype, sizes, strides, offset);
    return NULL;
}

/* Gives a new tensor its keys, and one reference to `memory` that the caller has. */
static inline kw_tensor *place(kw_thread *thread, tensor *t, kw_storage *memory, kw_device device, kw_keyset own,
                               kw_keyset carried) {
    bool inference = thread->switches[INFERENCE];
    t->shared.storage = memory;
    t->shared.device = device;
    t->shared.keys = inference ? own : own | carried;
    if (inference) t->shared.flags |= KW_IS_INFERENCE;
    return &t->shared;
}

static inline void mark_dense(const kw_thread *thread, tensor *t, kw_device device, uint32_t flags) {
    const dense_marks *marks = backend_row(device)->marks + thread->switches[INFERENCE];
    memcpy(&t->shared.device, &device,
           sizeof device); /* As one word: to read two stores as one stalls the processor. */
    t->shared.flags = flags | PEEK(marks->flags);
    t->shared.keys = PEEK(marks->keys);
}

/* Gives a new tensor one reference to `memory` that the caller has. */
static kw_tensor *place_dense(const kw_thread *thread, tensor *t, kw_storage *memory) {
    t->shared.storage = memory;
    mark_dense(thread, t, memory->device, t->shared.flags);
    if (!memory->memory) t->shared.flags &= ~KW_IS_HOST;
    return &t->shared;
}

static inline bool holds(kw_device device, kw_dtype dtype) {
    return (unsigned)dtype < KW_MAX_DTYPES && backend_row(device)->dtypes >> dtype & 1;
}

static COLD const char *narrowing_advice(kw_scope *s, kw_device device, kw_dtype dtype) {
    const backend *row = &keys.backends[backend_of(device.key)];
    if (!row->hooks || !(row->hooks->narrowable_dtypes >> dtype & 1)) return "";
    return kw_format(s, "; `narrow = true` under [%s] in keyway.conf stores them in 32 bits", row->runtime.name);
}

static inline bool check_device_holds(kw_scope *s, kw_device device, kw_dtype dtype) {
    if (likely(holds(device, dtype)) || narrowed_dtypes(backend_of(device.key)) >> dtype & 1) return true;
    kw_fail(s, KW_UNSUPPORTED, "the device %s does not hold %s tensors%s", kw_device_text(s, device),
            kw_dtype_name(dtype), narrowing_advice(s, device, dtype));
    return false;
}

/* Whether `memory` can be read as the dtype, once the backend has narrowed it if it must. */
static bool prepare_storage(kw_scope *s, kw_storage *memory, kw_dtype dtype) {
    int b = backend_of(memory->device.key);
    if (check_device_holds(s, memory->device, dtype) && narrowed_dtypes(b)) {
        keys.backends[b].hooks->prepare_storage(s, memory, dtype);
    }
    return kw_ok(s);
}

static __attribute__((noinline)) kw_tensor *any_new_tensor(kw_scope *s, kw_device device, kw_dtype dtype, kw_ints sizes,
                                                           const int64_t *strides) {
    size_t bytes;
    tensor *t = kw_ok(s) && prepare_device(s, &device) ? shaped_tensor(s, dtype, sizes, strides, 0, &bytes) : NULL;
    storage *memory = t && check_device_holds(s, device, dtype) ? bare_storage(s, device, bytes) : NULL;
    if (unlikely(!memory)) return kw_placeholder();
    if (likely(holds(device, dtype))) {
        give_memory(s, memory);
    } else {
        prepare_storage(s, &memory->shared, dtype);
    }
    place_dense(s->thread, t, &memory->shared);
    return kw_ok(s) ? &t->shared : kw_placeholder();
}

/* Writes sizes and contiguous strides into a block that may still be spare. False if the sizes are many, empty, huge
 * or wrong. */
static inline bool lay_out_contiguously(tensor *t, kw_ints sizes) {
    if (unlikely((uint64_t)sizes.n > INLINE_DIMS)) return false;
    int64_t *strides = t->dims + sizes.n;
    t->shared.sizes = t->dims;
    t->shared.strides = strides;
    t->shared.dim = (int32_t)sizes.n;
    int64_t numel = 1;
    for (int64_t d = sizes.n - 1; d >= 0; d--) {
        int64_t size = sizes.at[d];
        t->dims[d] = size;
        strides[d] = numel;
        if (unlikely(size <= 0 || __builtin_mul_overflow(numel, size, &numel))) return false;
    }
    t->shared.numel = numel;
    return likely(numel >> 56 == 0);
}

/* Makes the first spare block a tensor of the scope's. */
static inline tensor *take_spare_tensor(kw_thread *thread) {
    tensor *t = take_spare_block(thread);
    put(thread, home_entry(t));
    clear_tensor(t, thread);
    return t;
}

/* Most new tensors are contiguous, not empty, of few dimensions, and find two blocks and a stack entry waiting.
 * Then nothing but the memory can fail, and making one is a run of stores. Each argument goes into the block as soon as
 * it is checked, which leaves registers for the rest. */
kw_tensor *kw_tensor_new(kw_scope *s, kw_device device, kw_dtype dtype, kw_ints sizes, const int64_t *strides) {
    tensor *t = (tensor *)s->thread->spare;
    if (unlikely(strides || !kw_ok(s) || !t || !is_ready(device) || !holds(device, dtype))) {
        return any_new_tensor(s, device, dtype, sizes, strides);
    }
    mark_dense(s->thread, t, device, KW_IS_CONTIGUOUS);
    t->shared.dtype = dtype;
    t->shared.layout = KW_STRIDED;
    t->shared.offset = 0;
    if (unlikely(!lay_out_contiguously(t, sizes) || !s->thread->spare->next || !has_room(s->thread))) {
        return any_new_tensor(s, t->shared.device, t->shared.dtype, sizes, NULL);
    }
    take_spare_tensor(s->thread);
    storage *memory = take_spare_block(s->thread);
    size_t bytes = t->shared.numel * kw_dtype_size(t->shared.dtype);
    clear_storage(memory, t->shared.device, bytes);
    t->shared.storage = &memory->shared;
    if (!(t->shared.flags & KW_IS_HOST) || bytes > INLINE_BYTES) return with_memory(s, t);
    memory->shared.memory = memory->small;
    return &t->shared;
}

static inline bool check_fits(kw_scope *s, const kw_tensor *t, size_t bytes, const kw_storage *memory) {
    if (likely(bytes <= memory->bytes)) return true;
    const char *strides = kw_ints_text(s, kw_strides(t));
    kw_fail(s, KW_INVALID, "%s with strides %s and offset %" PRId64 " needs %zu bytes, but its storage has %zu",
            kw_tensor_text(s, t), strides, t->offset, bytes, memory->bytes);
    return false;
}

kw_tensor *kw_tensor_on(kw_scope *s, kw_storage *memory, kw_dtype dtype, kw_ints sizes, const int64_t *strides,
                        int64_t offset) {
    size_t bytes;
    tensor *t =
        KW_CHECK(s, memory, "no storage was given") ? shaped_tensor(s, dtype, sizes, strides, offset, &bytes) : NULL;
    if (!t || !check_fits(s, &t->shared, bytes, memory) || !prepare_storage(s, memory, dtype)) return kw_placeholder();
    return place_dense(s->thread, t, kw_object_retain(memory));
}

static bool check_reinterpretable(kw_scope *s, const kw_tensor *base, kw_dtype dtype) {
    if (!check_device_holds(s, base->device, dtype)) return false;
    if (holds(base->device, dtype) && holds(base->device, base->dtype)) return true;
    kw_fail(s, KW_UNSUPPORTED, "%s cannot view the bytes of %s as %s, since it narrows one of them",
            kw_device_text(s, base->device), kw_dtype_name(base->dtype), kw_dtype_name(dtype));
    return false;
}

static inline kw_tensor *share_storage(tensor *t, const kw_tensor *base, uint32_t flags) {
    t->shared.storage = base->storage;
    t->shared.keys = base->keys;
    t->shared.device = base->device;
    t->shared.layout = base->layout;
    t->shared.flags = flags | (base->flags & (KW_IS_HOST | KW_IS_INFERENCE | KW_IS_DATA));
    add_reference(&base->storage->object.refs);
    return &t->shared;
}

static __attribute__((noinline)) kw_tensor *any_view(kw_scope *s, const kw_tensor *base, kw_dtype dtype, kw_ints sizes,
                                                     const int64_t *strides, int64_t offset) {
    size_t bytes;
    tensor *t = kw_ok(s) ? shaped_tensor(s, dtype, sizes, strides, offset, &bytes) : NULL;
    if (unlikely(!t) || !check_fits(s, &t->shared, bytes, base->storage)) return kw_placeholder();
    if (unlikely(dtype != base->dtype) && !check_reinterpretable(s, base, dtype)) return kw_placeholder();
    return share_storage(t, base, t->shared.flags);
}

/* The usual view gives a contiguous tensor other sizes, so it fits the storage as that does. */
kw_tensor *kw_tensor_view(kw_scope *s, const kw_tensor *base, kw_dtype dtype, kw_ints sizes, const int64_t *strides,
                          int64_t offset) {
    tensor *t = (tensor *)s->thread->spare;
    if (strides || unlikely(!kw_ok(s) || !t || !has_room(s->thread) || dtype != base->dtype || offset != base->offset ||
                            !kw_is_contiguous(base))) {
        return any_view(s, base, dtype, sizes, strides, offset);
    }
    t->shared.dtype = dtype;
    t->shared.offset = offset;
    if (unlikely(!lay_out_contiguously(t, sizes) || t->shared.numel != base->numel)) {
        return any_view(s, base, base->dtype, sizes, NULL, base->offset);
    }
    return share_storage(take_spare_tensor(s->thread), base, KW_IS_CONTIGUOUS);
}

kw_tensor *kw_tensor_from(kw_scope *s, const void *data, kw_dtype dtype, kw_ints sizes) {
    kw_tensor *t = kw_tensor_new(s, keys.host, dtype, sizes, NULL);
    if (t->numel > 0 && KW_CHECK(s, data, "no data was given")) memcpy(kw_data(t), data, t->storage->bytes);
    return t;
}

/* It needs no plugin: a number can go to any device even if the host's backend is disabled. */
kw_tensor *kw_number(kw_scope *s, kw_value number) {
    static const kw_dtype dtypes[] = {[KW_TAG_BOOL] = KW_BOOL,
                                      [KW_TAG_INT] = KW_INT64,
                                      [KW_TAG_FLOAT] = KW_FLOAT64,
                                      [KW_TAG_COMPLEX] = KW_COMPLEX128};
    if (!KW_CHECK(s, kw_is_number(number), "%s is not a number", kw_value_text(s, number))) return kw_placeholder();
    size_t bytes;
    tensor *t = shaped_tensor(s, dtypes[number.tag], KW_NO_INTS, NULL, 0, &bytes);
    storage *memory = t ? bare_storage(s, keys.host, bytes) : NULL;
    if (!memory) return kw_placeholder();
    memory->shared.memory = memory->small;
    kw_store_element(t->shared.dtype, memory->small, number);
    t->shared.flags |= KW_IS_WRAPPED_NUMBER | KW_IS_HOST;
    return place(s->thread, t, &memory->shared, keys.host, DENSE_BIT | backend_bit(backend_of(keys.host.key)), 0);
}

kw_tensor *kw_tensor_shell(kw_scope *s, const kw_shell *given) {
    kw_shell shell;
    READ_SIZED(shell, given, storage);
    bool computes =
        key_exists(shell.key) && backend_of(shell.key) && keys.functionalities[id_of(shell.key)].traits & LAYOUT;
    if (!KW_CHECK(s, computes, "a tensor cannot have %s as its backend", kw_key_name(shell.key)) ||
        !kw_require_key(s, shell.key)) {
        return kw_placeholder();
    }
    int64_t sizes[KW_MAX_DIMS];
    for (int64_t d = 0; d < shell.sizes.n && d < KW_MAX_DIMS; d++) {
        sizes[d] = shell.sizes.at[d] == KW_RAGGED ? 1 : shell.sizes.at[d];
    }
    size_t bytes;
    tensor *t = shaped_tensor(s, shell.dtype, (kw_ints){sizes, shell.sizes.n}, shell.strides, shell.offset, &bytes);
    if (!t) return kw_placeholder();
    for (int64_t d = 0; d < shell.sizes.n; d++) ((int64_t *)t->shared.sizes)[d] = shell.sizes.at[d];

    kw_device device = kw_resolve_device(s, shell.device);
    kw_storage *memory = kw_object_retain(shell.storage) ?: (kw_storage *)bare_storage(s, device, bytes);
    if (!memory) return kw_placeholder();
    place(s->thread, t, memory, device, kw_keyset_of(shell.key), carried_keys(shell.key));
    t->shared.layout = shell.layout;
    return &t->shared;
}

void kw_tensor_rebind(kw_scope *s, kw_tensor *t, const kw_tensor *like) {
    tensor *whole = (tensor *)t;
    int64_t *dims = kw_ok(s) && t != like ? dims_for(s, whole, like->dim) : NULL;
    if (!dims) return;
    memcpy(dims, like->sizes, 2 * sizeof *dims * like->dim);
    if (t->sizes != whole->dims) free((void *)t->sizes);
    kw_tensor before = *t;
    const uint32_t of_the_view = KW_IS_CONTIGUOUS | KW_IS_HOST;
    *t = *like;
    t->keys = before.keys;
    t->sizes = dims;
    t->strides = dims + t->dim;
    t->flags = (before.flags & ~of_the_view) | (like->flags & of_the_view);
    kw_object_retain(t->storage);
    kw_object_release(before.storage);
}

void kw_tensor_set_key(kw_scope *s, kw_tensor *t, kw_key key, bool present) {
    key = kw_key_on(key, make_key(ID_Dense, top_backend(t->keys)));
    if (!(present ? kw_require_key(s, key) : check_key(s, key))) return;
    kw_keyset bit = keys.functionalities[id_of(key)].bit;
    t->keys = present ? t->keys | bit : t->keys & ~bit;
}

void kw_tensor_set_flag(kw_tensor *t, uint32_t flag, bool present) {
    if (t != &placeholder.shared) t->flags = present ? t->flags | flag : t->flags & ~flag;
}

void kw_tensor_set_base(kw_tensor *t, const kw_tensor *base) {
    if (t == &placeholder.shared) return;
    kw_tensor *before = kw_tensor_base(t);
    t->flags = base ? t->flags | KW_IS_VIEW : t->flags & ~KW_IS_VIEW;
    ((tensor *)t)->base = kw_retain(base);
    if (unlikely(before)) kw_release(before);
}

kw_tensor *kw_tensor_base(const kw_tensor *t) {
    return t->flags & KW_IS_VIEW ? ((const tensor *)t)->base : NULL;
}

void kw_tensor_set_slot(kw_scope *s, kw_tensor *t, kw_slot slot, void *object) {
    if (t != &placeholder.shared) attach(s, &((tensor *)t)->slots, slot, object);
}

void *kw_tensor_slot(const kw_tensor *t, kw_slot slot) {
    return attached(&((const tensor *)t)->slots, slot);
}

/* A thread's state, its stack of temporaries, and the private parts of tensors and storages. */
#pragma once

#ifndef KW_BUILDING_LIBRARY
#error "The core's headers are private: plugins and tools see plugin-api/ alone."
#endif

#include <keyway/private/library.h>
#include <keyway/private/words.h>
#include <keyway/tensor.h>
#include <stdlib.h>

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
#define COLD __attribute__((cold, noinline))
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define PEEK(place) __atomic_load_n(&(place), __ATOMIC_RELAXED) /* Of a word that publishes nothing else. */
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

enum { MAX_BACKENDS = 28, MAX_SLOTS = 32, BLOCK_BYTES = 256 };

/* The sanitizer must see every free. */
#ifdef __SANITIZE_ADDRESS__
enum { MAX_SPARE_BLOCKS = 0 };
#else
enum { MAX_SPARE_BLOCKS = 1024 };
#endif

/* What guards change. Each is a word, so that one kind of stack entry can restore any. */
enum switch_word {
    INCLUDED,
    EXCLUDED,
    NO_GRAD,
    INFERENCE,
    DEFAULT_DEVICE,
    CURRENT_DEVICE, /* One for each backend. */
    N_SWITCHES = CURRENT_DEVICE + MAX_BACKENDS
};

/* Stack entries that are not values. A tensor on the stack of the thread that made it is counted without locked
 * instructions, as only that thread pushes and pops such entries. A guard's `n` is the word or slot, and its payload
 * the earlier content. */
enum { TAG_HOME_TENSOR = 0x100, TAG_SWITCH_GUARD, TAG_SLOT_GUARD };

/* Places in the stack, such as a scope's mark, count bytes. */
enum { ENTRY_BYTES = sizeof(kw_value) };

/* A spare block. Its link lies where a tensor has its storage, so the rest of one can be written while it is spare. */
typedef struct block {
    char unused[offsetof(kw_tensor, storage)];
    struct block *next;
} block;

typedef struct kw_thread {
    char *stack; /* Owned values and guards. */
    size_t top, capacity;
    size_t n_guards;
    block *spare;
    size_t spare_room; /* 0 until the thread has a destructor to free them. */
    uint64_t switches[N_SWITCHES];
    kw_object *slots[MAX_SLOTS];
    struct owner *loading; /* The plugin whose init is running. */
} kw_thread;

kw_thread *this_thread(void);
bool reserve_stack(kw_scope *s, size_t n);
void unwind(kw_thread *thread, size_t mark);
void release_entry(kw_thread *thread, kw_value entry);
void end_guard(kw_thread *thread, kw_value guard);
void end_guards(kw_thread *thread, size_t n_left); /* The newest, until `n_left` remain. */
void set_switch(kw_scope *s, int word, uint64_t value);

void fail_out_of_memory(kw_scope *s) COLD;
kw_error *inherited_error(void);
void error_leaves_op(kw_scope *s, const kw_op *op);

static inline kw_value *entry_at(const kw_thread *thread, size_t place) {
    return (kw_value *)(thread->stack + place);
}

static inline bool has_room(const kw_thread *thread) {
    return likely(thread->top != thread->capacity);
}

/* The stack must have room. */
static inline void put(kw_thread *thread, kw_value entry) {
    kw_value *place = entry_at(thread, thread->top);
    thread->top += ENTRY_BYTES;
    *place = entry;
}

/* Gives an owned value to the scope. If that fails, the value is released. */
static inline bool push(kw_scope *s, kw_value owned) {
    if (!has_room(s->thread) && !reserve_stack(s, 1)) {
        release_entry(s->thread, owned);
        return false;
    }
    put(s->thread, owned);
    return true;
}

/* There must be one. */
static inline void *take_spare_block(kw_thread *thread) {
    block *taken = thread->spare;
    thread->spare = taken->next;
    thread->spare_room++;
    return taken;
}

/* Tensors, storages and small objects are each one block, which a thread keeps for reuse. */
static inline void *take_block(kw_scope *s) {
    if (likely(s->thread->spare)) return take_spare_block(s->thread);
    void *taken = aligned_alloc(64, BLOCK_BYTES);
    if (!taken) fail_out_of_memory(s);
    return taken;
}

/* There must be room for it. */
static inline void keep_block(kw_thread *thread, void *memory) {
    block *kept = memory;
    kept->next = thread->spare;
    thread->spare = kept;
    thread->spare_room--;
}

static inline void give_block(kw_thread *thread, void *memory) {
    if (unlikely(thread->spare_room == 0)) return free(memory);
    keep_block(thread, memory);
}

static inline void add_reference(uint32_t *refs) {
    __atomic_fetch_add(refs, 1, __ATOMIC_RELAXED);
}

/* True for the last reference. Its holder races with nobody, so it skips the locked instruction. */
static inline bool drop_reference(uint32_t *refs) {
    return likely(LOAD(*refs) == 1) || __atomic_fetch_sub(refs, 1, __ATOMIC_ACQ_REL) == 1;
}

void release_object(kw_thread *thread, kw_object *object);

/* The slots of a tensor or storage. `at` is NULL, or a block of which only the `used` entries mean anything. */
typedef struct attachments {
    kw_object **at;
    uint32_t used;
} attachments;

void attach(kw_scope *s, attachments *to, kw_slot slot, void *object);
void detach_all(kw_thread *thread, attachments *from);

static inline void *attached(const attachments *to, kw_slot slot) {
    return to->at && to->used >> slot & 1 ? to->at[slot] : NULL;
}

enum { INLINE_BYTES = 128, INLINE_DIMS = 9 };

typedef struct storage {
    kw_storage shared;
    attachments slots;
    kw_object *owner;                      /* Keeps wrapped memory alive. */
    bool from_backend;                     /* The backend frees the memory. */
    _Alignas(64) char small[INLINE_BYTES]; /* The memory of a small host storage. */
} storage;

typedef struct tensor {
    kw_tensor shared;
    attachments slots;
    uint32_t refs;
    int32_t more_at_home;          /* TAG_HOME_TENSOR entries less one. They share a reference; only `home` counts. */
    kw_thread *home;               /* That made it. */
    kw_tensor *base;               /* Means nothing without KW_IS_VIEW. */
    int64_t dims[2 * INLINE_DIMS]; /* Sizes, then strides, unless there are too many. */
} tensor;

_Static_assert(sizeof(storage) <= BLOCK_BYTES && sizeof(tensor) <= BLOCK_BYTES, "each must fit a block");

extern const kw_type storage_type __attribute__((visibility("hidden")));

static inline void clear_storage(storage *made, kw_device device, size_t bytes) {
    made->shared = (kw_storage){{&storage_type, 1, true}, NULL, bytes, device, 0};
    made->slots.at = NULL;
    made->owner = NULL;
    made->from_backend = false;
}

/* Whether there is nothing to destroy. */
static inline bool is_bare(const storage *memory) {
    return !(memory->from_backend | (uintptr_t)memory->owner | (uintptr_t)memory->slots.at);
}

/* A storage with one reference and no memory, which no scope owns yet. */
static inline storage *bare_storage(kw_scope *s, kw_device device, size_t bytes) {
    storage *made = take_block(s);
    if (likely(made)) clear_storage(made, device, bytes);
    return made;
}

void free_storage(kw_thread *thread, storage *ended);
void give_memory(kw_scope *s, storage *to);
kw_tensor *with_memory(kw_scope *s, tensor *t); /* The same for its storage. The placeholder on failure. */
void free_tensor(kw_thread *thread, tensor *t);

static inline kw_value home_entry(tensor *t) {
    return (kw_value){TAG_HOME_TENSOR, .tensor = &t->shared};
}

static inline kw_value reference_at_home(tensor *t) {
    if (unlikely(++t->more_at_home == 0)) add_reference(&t->refs);
    return home_entry(t);
}

/* A new reference to `t`, as an entry for this thread's stack. */
static inline kw_value stack_reference(const kw_thread *thread, kw_tensor *t) {
    return ((tensor *)t)->home == thread ? reference_at_home((tensor *)t) : kw_tensor_value(kw_retain(t));
}

/* The top bit of a tensor's count: see kw_tensor_watch. */
#define IS_WATCHED 0x80000000U
void tell_watcher(tensor *t) COLD;

static inline bool drop_tensor_reference(tensor *t) {
    if (likely(LOAD(t->refs) == 1)) return true;
    uint32_t before = __atomic_fetch_sub(&t->refs, 1, __ATOMIC_ACQ_REL);
    if (unlikely(before == (IS_WATCHED | 2))) tell_watcher(t);
    return before == 1;
}

static inline void release_tensor(kw_thread *thread, tensor *t) {
    if (drop_tensor_reference(t)) free_tensor(thread, t);
}

static inline void release_at_home(kw_thread *thread, tensor *t) {
    if (--t->more_at_home < 0) release_tensor(thread, t);
}

/* Item `i` of any kind of list. */
kw_value list_item(kw_value list, int64_t i);

static inline bool is_list(kw_value v) {
    return v.tag >= KW_TAG_INTS && v.tag <= KW_TAG_LIST;
}

/* The name of a dtype, layout or memory format, or NULL if there is no such value. */
const char *enum_name(kw_tag tag, int64_t value);

/* Takes the next word of a list separated by spaces or commas, as a string of the scope's. NULL at the end. */
const char *next_word(kw_scope *s, const char **list);

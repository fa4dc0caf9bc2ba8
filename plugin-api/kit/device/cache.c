/* The caching allocator. Handles are opaque, so a block is never split: sizes are rounded up to one of eight classes
 * in each doubling. A block goes back to the stream that it was first given to, where later work is queued after
 * whatever still uses it. */
#include "devices.h"

#include <keyway/private/library.h>
#include <stdlib.h>

enum { SMALLEST_LOG2 = 9, STEPS_LOG2 = 3, N_CLASSES = 64 << STEPS_LOG2 };

typedef struct block {
    void *memory;
    size_t bytes;
    device_state *state;
    const kw_stream *stream;
    struct block *next;
} block;

/* An object that gives a block back to the cache when it is released. */
typedef struct lease {
    kw_object object;
    block *block;
    uint32_t other_streams; /* A bit for the id of each that has used it. */
} lease;

static int step_log2(size_t bytes) {
    int own = 63 - __builtin_clzll(bytes) - STEPS_LOG2;
    return own > SMALLEST_LOG2 ? own : SMALLEST_LOG2;
}

static size_t rounded_up(size_t bytes) {
    size_t step = (size_t)1 << step_log2(bytes);
    size_t rounded = (bytes + step - 1) & ~(step - 1);
    return rounded < bytes ? bytes : rounded;
}

static int class_of(size_t bytes) {
    bytes = rounded_up(bytes);
    int log2 = step_log2(bytes);
    return ((log2 - SMALLEST_LOG2) << STEPS_LOG2) + (int)(bytes >> log2);
}

static void add_bytes(int64_t *now, int64_t *peak, size_t bytes) {
    *now += (int64_t)bytes;
    if (*now > *peak) *peak = *now;
}

static void return_to_cache(kw_object *object) {
    block *freed = ((lease *)object)->block;
    if (!freed) return;
    lock_devices();
    block **bin = &freed->state->bins[freed->stream->id][class_of(freed->bytes)];
    freed->next = *bin;
    *bin = freed;
    freed->state->stats.allocated -= (int64_t)freed->bytes;
    unlock_devices();
}

/* A block that other streams have used passes to an object that each of them holds until its work so far has ended. */
static void end_lease(kw_object *object) {
    static const kw_type cooling_type = {"CoolingBlock", return_to_cache};
    const lease *ended = (lease *)object;
    if (!ended->other_streams) return return_to_cache(object);
    kw_scope scope = kw_scope_open();
    lease *cooling = kw_object_new(&scope, &cooling_type, sizeof *cooling);
    if (cooling) cooling->block = ended->block;
    for (int id = 0; id < KW_MAX_STREAMS; id++) {
        if (ended->other_streams >> id & 1)
            hold_until_done(&scope, ended->block->state->streams[id], (kw_object *)cooling);
    }
    if (!cooling) return_to_cache(object);
    kw_scope_close(&scope);
}

static const kw_type lease_type = {"DeviceBlock", end_lease};

static block *take_cached(kw_scope *s, device_state *state, const kw_stream *stream, size_t bytes) {
    block *taken = NULL;
    lock_devices();
    block **bins = state->bins[stream->id] ?: lasting_memory(s, N_CLASSES * sizeof(block *));
    state->bins[stream->id] = bins;
    for (block **link = bins ? &bins[class_of(bytes)] : NULL; link && *link; link = &(*link)->next) {
        if ((*link)->bytes < bytes) continue; /* One that a full device gave without rounding. */
        taken = *link;
        *link = taken->next;
        break;
    }
    unlock_devices();
    return taken;
}

/* NULL, and no error, if the device is full. */
static block *take_new(kw_scope *s, device_state *state, const kw_stream *stream, size_t bytes) {
    block *made = lasting_memory(s, sizeof *made);
    if (!made) return NULL;
    *made = (block){state->runtime->allocate(s, state->device.index, bytes), bytes, state, stream};
    if (kw_error_kind(s) == KW_OUT_OF_MEMORY) kw_error_clear(s);
    if (!made->memory) {
        free(made);
        return NULL;
    }
    lock_devices();
    add_bytes(&state->stats.reserved, &state->stats.peak_reserved, bytes);
    state->stats.n_backend_allocations++;
    unlock_devices();
    return made;
}

static block *take_whole_cache(device_state *state) {
    block *all = NULL;
    lock_devices();
    for (int i = 0; i < KW_MAX_STREAMS * N_CLASSES; i++) {
        block **bins = state->bins[i / N_CLASSES];
        for (block *each; bins && (each = bins[i % N_CLASSES]); all = each) {
            bins[i % N_CLASSES] = each->next;
            each->next = all;
            state->stats.reserved -= (int64_t)each->bytes;
        }
    }
    unlock_devices();
    return all;
}

/* The wait comes after the blocks are taken, so that no work that uses them can be queued after it. */
static void free_cached(kw_scope *s, device_state *state) {
    if (!kw_ok(s)) return;
    block *all = take_whole_cache(state);
    kw_synchronize(s, state->device);
    while (all) {
        block *next = all->next;
        state->runtime->free(state->device.index, all->memory, all->bytes);
        free(all);
        all = next;
    }
}

static block *take_from_full_device(kw_scope *s, device_state *state, const kw_stream *stream, size_t bytes) {
    kw_synchronize(s, state->device);
    block *taken = kw_ok(s) ? take_cached(s, state, stream, bytes) : NULL;
    if (!taken) free_cached(s, state);
    taken = taken ?: take_new(s, state, stream, rounded_up(bytes)) ?: take_new(s, state, stream, bytes);
    lock_devices();
    state->stats.n_retries++;
    int64_t allocated = state->stats.allocated;
    unlock_devices();
    if (!taken) {
        kw_fail(s, KW_OUT_OF_MEMORY, "cannot allocate %zu bytes on %s, where tensors hold %" PRId64, bytes,
                kw_device_text(s, state->device), allocated);
    }
    return taken;
}

static lease *new_lease(kw_scope *s, kw_device device, size_t bytes) {
    const kw_stream *stream = kw_current_stream(s, device);
    device_state *state = device_state_of(s, device);
    lease *made = kw_object_new(s, &lease_type, sizeof *made);
    if (!made) return NULL;
    release_finished_holds(s, state);
    made->block = take_cached(s, state, stream, bytes) ?: take_new(s, state, stream, rounded_up(bytes));
    if (!made->block && kw_ok(s)) made->block = take_from_full_device(s, state, stream, bytes);
    if (!made->block) return NULL;
    lock_devices();
    add_bytes(&state->stats.allocated, &state->stats.peak_allocated, made->block->bytes);
    state->stats.n_allocations++;
    unlock_devices();
    return made;
}

kw_object *lend_from_cache(kw_scope *s, kw_device device, size_t bytes, void **memory) {
    kw_scope lending = kw_scope_within(s);
    lease *made = kw_object_retain(new_lease(&lending, device, bytes));
    kw_scope_close(&lending);
    if (made) *memory = made->block->memory;
    return (kw_object *)made;
}

void kw_record_stream(kw_scope *s, const kw_tensor *t, const kw_stream *stream) {
    if (!KW_CHECK(s, kw_same_device(t->device, stream->device), "a tensor on %s cannot be used by a stream of %s",
                  kw_device_text(s, t->device), kw_device_text(s, stream->device))) {
        return;
    }
    kw_object *owner = kw_storage_keep(s, kw_narrowed(s, (kw_tensor *)t)->storage);
    if (!owner) return;
    if (owner->type != &lease_type) return hold_until_done(s, stream, owner);
    lease *used = (lease *)owner;
    if (stream != used->block->stream) __atomic_fetch_or(&used->other_streams, 1U << stream->id, __ATOMIC_RELAXED);
}

const kw_memory_stats *kw_device_memory(kw_scope *s, kw_device device) {
    device_state *state = device_state_of(s, device);
    kw_memory_stats *stats = kw_alloc(s, 1, sizeof *stats);
    if (!stats) return NULL;
    release_finished_holds(s, state);
    lock_devices();
    *stats = state->stats;
    unlock_devices();
    return stats;
}

void kw_empty_cache(kw_scope *s, kw_device device) {
    device_state *state = device_state_of(s, device);
    if (!state) return;
    kw_synchronize(s, device);
    free_cached(s, state);
    lock_devices();
    state->stats.peak_allocated = state->stats.allocated;
    state->stats.peak_reserved = state->stats.reserved;
    unlock_devices();
}

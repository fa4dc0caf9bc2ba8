#include "devices.h"

#include <keyway/private/lock.h>
#include <stdlib.h>

static device_state *states;

FORK_SAFE_LOCK(states)

void lock_devices(void) {
    guard_states_across_fork();
    lock_states();
}

void unlock_devices(void) {
    unlock_states();
}

void *lasting_memory(kw_scope *s, size_t bytes) {
    void *memory = kw_ok(s) ? calloc(1, bytes) : NULL;
    if (!memory) kw_fail(s, KW_OUT_OF_MEMORY, "out of host memory");
    return memory;
}

static device_state *find_state(kw_device device) {
    device_state *state = __atomic_load_n(&states, __ATOMIC_ACQUIRE);
    while (state && !kw_same_device(state->device, device)) state = state->next;
    return state;
}

device_state *device_state_of(kw_scope *s, kw_device device) {
    device = kw_require_device(s, device);
    if (!kw_ok(s)) return NULL;
    device_state *state = find_state(device);
    if (state) return state;
    lock_devices();
    state = find_state(device);
    if (!state && (state = lasting_memory(s, sizeof *state))) {
        *state = (device_state){device, kw_backend_of(device.key), .next = states};
        __atomic_store_n(&states, state, __ATOMIC_RELEASE);
    }
    unlock_devices();
    return state;
}

kw_slot cached_slot(kw_scope *s, kw_slot *cache, const char *name) {
    kw_slot slot = __atomic_load_n(cache, __ATOMIC_RELAXED);
    if (slot >= 0) return slot;
    slot = kw_find_slot(s, name);
    if (kw_ok(s)) __atomic_store_n(cache, slot, __ATOMIC_RELAXED);
    return slot;
}

#include "devices.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static device_state *states;

static void lock_mutex(void) {
    pthread_mutex_lock(&mutex);
}

void unlock_devices(void) {
    pthread_mutex_unlock(&mutex);
}

static void guard_fork(void) {
    pthread_atfork(lock_mutex, unlock_devices, unlock_devices);
}

void lock_devices(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, guard_fork);
    lock_mutex();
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

double host_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

#include "generator.h"

#include <keyway/plugin.h>
#include <keyway/private/lock.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct generator {
    kw_object object;
    kw_random_state state;
    bool is_chosen;
} generator;

static const kw_type generator_type = {"Generator"};

typedef struct device_default {
    generator generator;
    kw_device device;
    struct device_default *next;
} device_default;

static device_default *defaults;

/* What a device's generator starts from. Unless the program has chosen it, each process has its own. */
static uint64_t default_seed;
static bool is_seed_chosen;

static kw_slot stand_in_slot;

/* One lock serves all generators: it is held for two words, and fork has only this one to take. */
FORK_SAFE_LOCK(generators)

static void guard_and_lock(void) {
    guard_generators_across_fork();
    lock_generators();
}

static kw_object *default_generator(kw_scope *s, kw_device device) {
    if (!kw_ok(s)) return NULL;
    kw_object *stand_in = kw_thread_slot(s, stand_in_slot);
    if (stand_in) return stand_in;
    device = kw_resolve_device(s, device);
    guard_and_lock();
    device_default *found = defaults;
    while (found && !kw_same_device(found->device, device)) found = found->next;
    if (!found && (found = malloc(sizeof *found))) {
        *found = (device_default){{{&generator_type, .refs = 1}, {default_seed}}, device, defaults};
        defaults = found;
    }
    unlock_generators();
    if (!found) kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for a generator");
    return found ? &found->generator.object : NULL;
}

/* NULL once the scope has failed. */
static generator *as_generator(kw_scope *s, kw_object *object) {
    if (!KW_CHECK(s, !object || object->type == &generator_type, "expected a Generator, not a %s",
                  object->type->name)) {
        return NULL;
    }
    return (generator *)(object ?: default_generator(s, kw_host_device()));
}

static kw_object *generator_new(kw_scope *s, uint64_t seed) {
    generator *made = kw_object_new(s, &generator_type, sizeof *made);
    if (!made) return NULL;
    made->state.seed = seed;
    return &made->object;
}

static void set_state(kw_scope *s, kw_object *object, kw_random_state state) {
    generator *g = as_generator(s, object);
    if (!g) return;
    guard_and_lock();
    g->state = state;
    g->is_chosen = true;
    unlock_generators();
}

static kw_random_state advance(kw_scope *s, kw_object *object, uint64_t blocks) {
    generator *g = as_generator(s, object);
    if (!g) return (kw_random_state){0};
    guard_and_lock();
    kw_random_state first = g->state;
    g->state.offset += blocks;
    unlock_generators();
    return first;
}

static void set_default(kw_scope *s, kw_object *object) {
    if (as_generator(s, object)) kw_thread_set_slot(s, stand_in_slot, object);
}

static void seed_generator(kw_scope *s, kw_object *object, uint64_t seed) {
    set_state(s, object, (kw_random_state){seed});
    if (object || !kw_ok(s)) return;
    guard_and_lock();
    default_seed = seed;
    is_seed_chosen = true;
    for (device_default *each = defaults; each; each = each->next) each->generator.state = (kw_random_state){seed};
    unlock_generators();
}

const kw_random_service aten_random_service = {
    sizeof(kw_random_service), generator_new, set_state, advance, default_generator, set_default, seed_generator,
};

/* No other thread draws while the plugin loads, or in the child of a fork. */
static void seed_from_system(void) {
    if (is_seed_chosen || getentropy(&default_seed, sizeof default_seed) != 0) return;
    for (device_default *each = defaults; each; each = each->next) {
        if (!each->generator.is_chosen) each->generator.state = (kw_random_state){default_seed};
    }
}

void aten_provide_generators(kw_scope *s) {
    seed_from_system();
    pthread_atfork(NULL, NULL, seed_from_system);
    stand_in_slot = kw_find_slot(s, "default generator");
    kw_provide(s, "random", &aten_random_service);
}

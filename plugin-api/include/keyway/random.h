/* Generators for the random operators. A generator belongs to no device, and threads may share one.
 * Each device has a default one. NULL means that of an operator's device, and in the functions below the host's. */
#pragma once

#include <keyway/device.h>
#include <keyway/runtime.h>

/* All of a generator's state: the arguments of its next prim::random. */
typedef struct kw_random_state {
    uint64_t seed;
    uint64_t offset; /* Counts Philox blocks of 128 bits. */
} kw_random_state;

typedef struct kw_random_service {
    size_t struct_size;
    kw_object *(*generator_new)(kw_scope *s, uint64_t seed);
    void (*set_state)(kw_scope *s, kw_object *generator, kw_random_state state);
    kw_random_state (*advance)(kw_scope *s, kw_object *generator, uint64_t blocks);
    kw_object *(*default_generator)(kw_scope *s, kw_device device);
    void (*set_default)(kw_scope *s, kw_object *generator);
    void (*seed)(kw_scope *s, kw_object *generator, uint64_t seed);
} kw_random_service;

KW_SERVICE(random, "aten")

/* An object for a Generator argument. The scope owns it; it is NULL once the scope has failed. */
static inline kw_object *kw_generator_new(kw_scope *s, uint64_t seed) {
    const kw_random_service *table = kw_random_table(s);
    return table ? table->generator_new(s, seed) : NULL;
}

/* For a kernel that draws its own numbers: reserves `blocks`, and returns the state at the first of them. */
static inline kw_random_state kw_generator_advance(kw_scope *s, kw_object *generator, uint64_t blocks) {
    const kw_random_service *table = kw_random_table(s);
    kw_random_state none = {0, 0};
    return table ? table->advance(s, generator, blocks) : none;
}

/* Saves a generator's state, and puts it back. */
static inline kw_random_state kw_generator_state(kw_scope *s, kw_object *generator) {
    return kw_generator_advance(s, generator, 0);
}

static inline void kw_generator_set_state(kw_scope *s, kw_object *generator, kw_random_state state) {
    const kw_random_service *table = kw_random_table(s);
    if (table) table->set_state(s, generator, state);
}

/* With NULL it seeds the default generator of every device, as torch.manual_seed does. */
static inline void kw_generator_seed(kw_scope *s, kw_object *generator, uint64_t seed) {
    const kw_random_service *table = kw_random_table(s);
    if (table) table->seed(s, generator, seed);
}

/* It lives as long as the process. NULL once the scope has failed. */
static inline kw_object *kw_default_generator(kw_scope *s, kw_device device) {
    const kw_random_service *table = kw_random_table(s);
    return table ? table->default_generator(s, device) : NULL;
}

/* A guard: on this thread, `generator` stands in for the default one of every device. */
static inline void kw_set_default_generator(kw_scope *s, kw_object *generator) {
    const kw_random_service *table = kw_random_table(s);
    if (table) table->set_default(s, generator);
}

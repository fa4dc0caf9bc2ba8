#include "generator.h"

#include <pthread.h>

typedef struct generator {
    kw_object object;
    kw_random_state state;
} generator;

static const kw_type generator_type = {"Generator"};

/* The seed is libtorch's default. A program that never seeds draws the same numbers on every run. */
static generator default_generator = {.state.seed = 67280421310721};

/* One lock serves all generators: it is held for two words, and fork has only this one to take. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void lock_mutex(void) {
    pthread_mutex_lock(&mutex);
}

static void unlock(void) {
    pthread_mutex_unlock(&mutex);
}

static void guard_fork(void) {
    pthread_atfork(lock_mutex, unlock, unlock);
}

static void lock(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, guard_fork);
    lock_mutex();
}

/* NULL once the scope has failed. */
static generator *as_generator(kw_scope *s, kw_object *object) {
    if (!KW_CHECK(s, !object || object->type == &generator_type, "expected a Generator, not a %s",
                  object->type->name)) {
        return NULL;
    }
    return object ? (generator *)object : &default_generator;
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
    lock();
    g->state = state;
    unlock();
}

static kw_random_state advance(kw_scope *s, kw_object *object, uint64_t blocks) {
    generator *g = as_generator(s, object);
    if (!g) return (kw_random_state){0};
    lock();
    kw_random_state first = g->state;
    g->state.offset += blocks;
    unlock();
    return first;
}

const kw_random_service aten_random_service = {sizeof(kw_random_service), generator_new, set_state, advance};

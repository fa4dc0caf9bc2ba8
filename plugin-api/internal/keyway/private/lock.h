/* A lock for the whole process, which a forked child finds free. */
#pragma once

#include <pthread.h>

/* Defines lock_NAME and unlock_NAME, and guard_NAME_across_fork, which must come before them and may be repeated. */
#define FORK_SAFE_LOCK(name)                                                                                           \
    static pthread_mutex_t name##_mutex = PTHREAD_MUTEX_INITIALIZER;                                                   \
    static void lock_##name(void) {                                                                                    \
        pthread_mutex_lock(&name##_mutex);                                                                             \
    }                                                                                                                  \
    static void unlock_##name(void) {                                                                                  \
        pthread_mutex_unlock(&name##_mutex);                                                                           \
    }                                                                                                                  \
    static void add_##name##_fork_handlers(void) {                                                                     \
        pthread_atfork(lock_##name, unlock_##name, unlock_##name);                                                     \
    }                                                                                                                  \
    static void guard_##name##_across_fork(void) {                                                                     \
        static pthread_once_t once = PTHREAD_ONCE_INIT;                                                                \
        pthread_once(&once, add_##name##_fork_handlers);                                                               \
    }

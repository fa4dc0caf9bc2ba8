/* LoggingTensor and LoggingMode, from the `logging` plugin: they show the calls that get past autograd, and find the
 * one that first makes a NaN. The scope owns every result. */
#pragma once

#include <keyway/hooks.h>
#include <stdio.h>

/* An object that says what to do with each call. Any number of threads may share it. */
typedef struct kw_logger kw_logger;

typedef struct kw_logging_service {
    size_t struct_size;
    const kw_subclass *subclass; /* Its context is a kw_logger, */
    const kw_mode *mode;         /* as is this one's state. */
    kw_logger *(*logger_new)(kw_scope *s, FILE *stream, bool stops_at_nan);
} kw_logging_service;

KW_SERVICE(logging, "logging")

/* Each call is a line of `stream`, which must stay open, unless that is NULL. With `stops_at_nan`, a call fails if it
 * makes a NaN from arguments that have none. NULL on failure. */
static inline kw_logger *kw_logger_new(kw_scope *s, FILE *stream, bool stops_at_nan) {
    return kw_logging_table(s) ? kw_logging_table(s)->logger_new(s, stream, stops_at_nan) : NULL;
}

/* A guard: logs every call of the thread. */
static inline void kw_enter_logging_mode(kw_scope *s, kw_logger *logger) {
    if (kw_logging_table(s) && KW_CHECK(s, logger, "no logger was given"))
        kw_push_mode(s, kw_logging_table(s)->mode, logger);
}

/* A wrapper with no history that logs the calls on `t`, and on all that is computed from it. */
static inline kw_tensor *kw_logging_tensor(kw_scope *s, kw_tensor *t, kw_logger *logger) {
    if (!kw_logging_table(s) || !KW_CHECK(s, logger, "no logger was given")) return kw_placeholder();
    kw_parts parts = {kw_logging_table(s)->subclass, {&t, 1}, logger, {0, 0}};
    return kw_wrap(s, parts);
}

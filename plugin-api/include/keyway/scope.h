/* Scopes own temporaries and guards, and hold a sticky error: once one call fails, later calls on that
 * scope do nothing and return placeholders, so a sequence of calls needs one check, at its end. */
#pragma once

#include <keyway/base.h>

typedef enum kw_status {
    KW_OK,
    KW_INVALID,
    KW_UNSUPPORTED,
    KW_OUT_OF_MEMORY,
    KW_DEVICE_ERROR,
    KW_IO_ERROR,
    KW_INTERNAL,
    KW_CANCELLED
} kw_status;

typedef struct kw_error kw_error;

/* Lives on the C stack and belongs to one thread. The scopes of a thread share one stack of
 * temporaries, so they close in reverse order, and new temporaries go to the innermost open one. */
struct kw_scope {
    struct kw_thread *thread;
    size_t mark;
    kw_error *error;
    kw_scope *parent;
};

/* A new scope, whose error goes nowhere: read it before you close the scope. */
KW_API kw_scope kw_scope_open(void);

/* A scope that starts out failed if `parent` has failed, and hands its error to `parent` when it closes. */
KW_API kw_scope kw_scope_within(kw_scope *parent);

/* Both release the scope's temporaries and undo its guards. After a reset it is still open, and its error stays. */
KW_API void kw_scope_reset(kw_scope *s);
KW_API void kw_scope_close(kw_scope *s);

/* The same, but `kept` (at most KW_MAX_ARGS, NULLs ignored) stay in the scope, or pass to the one around
 * it. */
KW_API void kw_scope_reset_keeping(kw_scope *s, kw_tensors kept);
KW_API void kw_scope_close_keeping(kw_scope *s, kw_tensors kept);

/* Zeroed memory for `count` items that the scope frees, or NULL once the scope has failed. */
KW_API void *kw_alloc(kw_scope *s, size_t count, size_t item_size);

/* Text that the scope frees, or "" once the scope has failed. */
KW_API const char *kw_format(kw_scope *s, const char *format, ...) KW_PRINTF(2);

/* Calls cleanup(data) when the scope is reset or closed; at once, if the scope has failed. */
KW_API void kw_defer(kw_scope *s, void (*cleanup)(void *data), void *data);

/* Whether the scope has no error. */
static inline bool kw_ok(const kw_scope *s) {
    return __builtin_expect(s->error == NULL, 1);
}

/* Sets the scope's error, unless it has one. In a kernel, the dispatcher adds the operator's name. */
KW_API void kw_fail(kw_scope *s, kw_status kind, const char *format, ...) KW_PRINTF(3) __attribute__((cold));

/* True if the scope is sound and `condition` holds; otherwise fails with KW_INVALID. The message's
 * arguments are evaluated only then. */
#define KW_CHECK(s, condition, ...) (kw_ok(s) && ((condition) || (kw_fail(s, KW_INVALID, __VA_ARGS__), false)))

/* The scope's error, or KW_OK and "". The message lasts until the error is changed or the scope is closed. */
KW_API kw_status kw_error_kind(const kw_scope *s);
KW_API const char *kw_error_message(const kw_scope *s);

/* A word or two for reports, such as "invalid". */
KW_API const char *kw_status_name(kw_status kind);

/* Puts "<text>: " before the error's message, if there is an error. */
KW_API void kw_error_context(kw_scope *s, const char *format, ...) KW_PRINTF(2);

/* A foreign exception that travels with the scope's error, which retains it. */
KW_API void kw_error_attach(kw_scope *s, kw_object *cause);
KW_API kw_object *kw_error_cause(const kw_scope *s);

/* Forgets the error, so that calls on the scope work again. */
KW_API void kw_error_clear(kw_scope *s);

/* Moves the error of `from`, if any, to `to`, unless that has one. Either way `from` is sound afterwards. */
KW_API void kw_error_move(kw_scope *to, kw_scope *from);

/* A scope's sticky error. */
#include "registry.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct kw_error {
    kw_status kind;
    char *message;
    const kw_op *origin; /* The innermost operator that failed, once the message names one. */
    size_t detail_at;    /* Where the message goes on after the operators' names. */
    kw_object *cause;
};

static kw_error no_memory = {KW_OUT_OF_MEMORY, "out of memory"};
static kw_error inherited; /* Stands for the error of the scope's parent. */

static bool is_changeable(const kw_error *error) {
    return error && error != &no_memory && error != &inherited;
}

static const kw_error *visible_error(const kw_scope *s) {
    while (s->error == &inherited && s->parent) s = s->parent;
    return s->error == &inherited ? NULL : s->error;
}

kw_error *inherited_error(void) {
    return &inherited;
}

void fail_out_of_memory(kw_scope *s) {
    if (kw_ok(s)) s->error = &no_memory;
}

void kw_fail(kw_scope *s, kw_status kind, const char *format, ...) {
    if (!kw_ok(s)) return;
    kw_error *error = calloc(1, sizeof *error);
    va_list values;
    va_start(values, format);
    if (error && vasprintf(&error->message, format, values) >= 0) {
        error->kind = kind;
        s->error = error;
    } else {
        free(error);
        fail_out_of_memory(s);
    }
    va_end(values);
}

/* Puts `prefix` in place of the message's first `replaced` bytes. Without memory, the message stays. */
static void set_prefix(kw_error *error, const char *prefix, size_t replaced) {
    char *message;
    if (asprintf(&message, "%s: %s", prefix, error->message + replaced) < 0) return;
    free(error->message);
    error->message = message;
    error->detail_at = strlen(prefix) + 2;
}

void kw_error_context(kw_scope *s, const char *format, ...) {
    if (!is_changeable(s->error)) return;
    va_list values;
    va_start(values, format);
    char *context;
    if (vasprintf(&context, format, values) >= 0) {
        set_prefix(s->error, context, 0);
        free(context);
    }
    va_end(values);
    s->error->origin = NULL;
    s->error->detail_at = 0;
}

/* However deep the calls went, the message names two operators: the one called and the one that failed. */
void error_leaves_op(kw_scope *s, const kw_op *op) {
    kw_error *error = s->error;
    if (!is_changeable(error)) return;
    if (!error->origin) error->origin = op;
    char names[512];
    snprintf(names, sizeof names, error->origin == op ? "%s" : "%s (in %s)", op->name, error->origin->name);
    set_prefix(error, names, error->detail_at);
}

kw_status kw_error_kind(const kw_scope *s) {
    const kw_error *error = visible_error(s);
    return error ? error->kind : KW_OK;
}

const char *kw_error_message(const kw_scope *s) {
    const kw_error *error = visible_error(s);
    return error ? error->message : "";
}

const char *kw_status_name(kw_status kind) {
    static const char *const names[] = {"ok",     "invalid", "unsupported", "out of memory",
                                        "device", "io",      "internal",    "cancelled"};
    return names[(unsigned)kind < KW_COUNT(names) ? kind : KW_INTERNAL];
}

void kw_error_attach(kw_scope *s, kw_object *cause) {
    if (is_changeable(s->error) && !s->error->cause) s->error->cause = kw_object_retain(cause);
}

kw_object *kw_error_cause(const kw_scope *s) {
    const kw_error *error = visible_error(s);
    return error ? error->cause : NULL;
}

void kw_error_clear(kw_scope *s) {
    kw_error *error = s->error;
    s->error = NULL;
    if (!is_changeable(error)) return;
    kw_object_release(error->cause);
    free(error->message);
    free(error);
}

void kw_error_move(kw_scope *to, kw_scope *from) {
    if (kw_ok(to) && from->error != &inherited) {
        to->error = from->error;
        from->error = NULL;
    }
    kw_error_clear(from);
}

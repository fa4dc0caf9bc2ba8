/* What the host's side of the simulated device shares with the code that runs on it. */
#pragma once

#include <keyway/plugin.h>
#include <keyway/primitives.h>

/* A piece of work for a stream. It starts a larger struct, which is copied when it is queued. */
typedef struct job {
    void (*run)(struct job *self);
    struct stream *stream;
    struct job *next;
} job;

/* Queues work on the stream that has this handle. */
void enqueue(kw_scope *s, void *handle, const job *work, size_t bytes);

/* For a running job: the next synchronization of its stream reports the first such failure. */
void fail_later(job *running, const char *format, ...) KW_PRINTF(2);

/* Where the device finds the memory of a handle. */
char *device_address(void *handle);

void register_primitives(kw_scope *s, kw_key key);

/* Numbers travel as kw_values: KW_TAG_FLOAT for the float dtypes, and KW_TAG_INT for the others. */
kw_value load(kw_dtype dtype, const void *element);
kw_value convert(kw_value number, kw_dtype dtype);

/* Later versions of Keyway may have expressions that this was not built with. */
bool is_known_expression(int64_t expression);
kw_value evaluate(kw_expression expression, kw_dtype compute, const kw_value operands[KW_MAX_OPERANDS]);

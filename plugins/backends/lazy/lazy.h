/* The Lazy backend. A call on its tensors computes nothing: Meta gives the shapes of the results, and the call joins
 * the trace. When a value is needed, the whole trace runs as one compiled graph on another device, the target.
 *
 *     memory.c   the backend's runtime, whose memory handles are cells
 *     record.c   from a call to a node of the trace
 *     run.c      from the trace to a program, which is cached by the trace's structure */
#pragma once

#include "array.h"

#include <keyway/plugin.h>

/* What stands behind one lazy storage. */
typedef struct cell {
    kw_object object;
    size_t bytes;
    kw_storage *real; /* On the target, retained. NULL until it is needed. */
    char *failure;    /* Why the trace that should have filled it did not. */
    _Atomic bool is_freed;

    /* Its part in the trace. */
    bool is_traced, is_written;
    bool is_made; /* A call of the trace gives it its values, and its memory. */
    const kw_op *first_reader;
    int64_t last_input; /* Of those that view it, or -1. */

    /* The value that stands for the whole of it, if there is one, and how that lies in the storage. */
    int64_t value;
    kw_tensor *layout; /* On Meta, retained. */
    int64_t flat;      /* The value as a row of its elements in memory order, or -1. */
} cell;

typedef struct traced_input {
    kw_tensor *tensor; /* Retained. */
    int64_t value;
    int64_t previous; /* The input before it of the same cell, or -1. */
} traced_input;

typedef struct traced_call {
    const kw_op *op;
    kw_value args; /* An owned list, with references in place of tensors. */
    int64_t first_result, n_results;
} traced_call;

/* The calls since a value was last needed. The lock guards it, and the cells. */
typedef struct trace {
    ARRAY(traced_call) calls;
    ARRAY(traced_input) inputs;
    ARRAY(cell *) cells; /* Retained. */
    int64_t n_values;
    kw_dtype default_dtype;
} trace;

extern trace pending;
extern kw_key lazy_key;

/* A thread may take it again. The scope gives it back. */
void lock_trace(kw_scope *s);

kw_device target_device(kw_scope *s);

/* memory.c */

extern const kw_backend lazy_runtime;

/* NULL for a storage of no bytes. */
static inline cell *cell_of(const kw_tensor *t) {
    return t->storage->memory;
}

/* Its memory on the target, which the trace must not be about to replace. NULL on failure. */
kw_storage *real_storage(kw_scope *s, cell *c);

/* record.c */

void record(kw_call *c);

static inline bool can_lower(const kw_op *op) {
    const kw_rules *rules = kw_op_rules(op);
    return rules && (rules->lowering || rules->decomposition);
}

/* run.c. Runs the trace, and begins the next. */

void run_trace(kw_scope *outer);

/* Offered as the service "lazy". */
typedef struct lazy_counts {
    size_t struct_size;
    int64_t n_compiled, n_runs;
    void (*empty_cache)(kw_scope *s); /* Runs the trace, and frees every program. */
} lazy_counts;

extern lazy_counts counts;

/* What a plan is made of. record.c finds its steps, fuse.c makes them fewer, fixed.c finds those that need to run only
 * once, memory.c places their buffers, and run.c calls them. */
#pragma once

#include "plan.h"

#include <keyway/private/library.h>
#include <keyway/private/values.h>

/* The memory of a tensor and of its views. */
typedef struct buffer {
    int32_t number;
    int32_t input;                 /* The position of the input whose memory it is, or -1. */
    int32_t first_step, last_step; /* -1 if no step uses it. */
    size_t bytes;
    kw_dtype dtype;
    const kw_tensor *whole; /* The stand-in for the input itself. */

    /* The others are allocated when their first step runs: an output, and one of a dtype that the device narrows. */
    bool is_in_arena;
    bool is_fixed; /* It holds the same in every run, so the plan keeps it. */
    size_t offset; /* In the arena. For an input, that of the example: so much is taken off the real one's. */

    struct buffer *next_spent;
} buffer;

/* The tensors in a step are constants, or stand-ins: tensors on Meta whose storage points to their buffer. */
typedef struct step {
    const kw_op *op;
    kw_value args, results; /* Lists, which the plan owns. */
    uint64_t written;       /* A bit for each argument. */
    buffer *spent;          /* The list of those that no later step uses. */
    const kw_op *node_op;   /* Of the node that it is a part of. */
    const char *node_name;
    int64_t n_notes; /* Of this step and those before it. */
    bool is_fixed;   /* It writes only fixed buffers. */
} step;

/* Where a buffer lies. */
typedef struct place {
    kw_storage *storage;
    int64_t offset; /* In bytes. */
    bool is_retained;
} place;

typedef struct plan {
    compiled head;
    workspace *workspace; /* Retained. */
    ARRAY(step) steps;
    ARRAY(buffer *) buffers;
    ARRAY(const void *) notes; /* What the steps read about their arguments. Weights push it out of the caches. */
    kw_value outputs;
    size_t arena_bytes, fixed_bytes;
    int64_t n_fixed_steps;
    place *kept; /* By buffer, the fixed ones. The first run that succeeds sets it, atomically. */
    arena memory;
} plan;

/* NULL for a constant. */
static inline buffer *buffer_of(const kw_tensor *t) {
    return t->device.key == compiler_keys.meta ? t->storage->memory : NULL;
}

typedef kw_tensor *tensor_visitor(kw_scope *s, kw_tensor *t, void *data);

static inline void visit_written(kw_scope *s, const step *each, tensor_visitor *visit, void *data) {
    FOR_EACH_BIT(i, each->written) kw_map_tensors(s, each->args.list[i], visit, data);
    if (!kw_op_schema(each->op)->writes) kw_map_tensors(s, each->results, visit, data);
}

void shorten_plan(kw_scope *outer, plan *whole, bool skips_checks);
void find_fixed_steps(kw_scope *outer, plan *p);
void keep_fixed_buffers(kw_scope *s, plan *p, place *places);
void release_fixed_buffers(const plan *p, place *kept);
void place_buffers(kw_scope *s, plan *p);
void list_notes(kw_scope *s, plan *p);
kw_values run_plan(kw_scope *s, compiled *self, kw_values inputs);

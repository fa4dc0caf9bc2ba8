/* What a plan is made of. record.c finds its steps, fuse.c makes them fewer, memory.c places their buffers, and run.c
 * calls them. */
#pragma once

#include "plan.h"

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
} step;

typedef struct plan {
    compiled head;
    workspace *workspace; /* Retained. */
    ARRAY(step) steps;
    ARRAY(buffer *) buffers;
    ARRAY(const void *) notes; /* What the steps read about their arguments. Weights push it out of the caches. */
    kw_value outputs;
    size_t arena_bytes;
    arena memory;
} plan;

/* NULL for a constant. */
static inline buffer *buffer_of(const kw_tensor *t) {
    return t->device.key == compiler_keys.meta ? t->storage->memory : NULL;
}

void shorten_plan(kw_scope *outer, plan *whole, bool skips_checks);
void place_buffers(kw_scope *s, plan *p);
void list_notes(kw_scope *s, plan *p);
kw_values run_plan(kw_scope *s, compiled *self, kw_values inputs);

/* What AOT autograd knows of a function besides its graphs. */
#pragma once

#include "tracer.h"

#include <keyway/compiler.h>

enum { NO_INPUT = -1 };

typedef struct aot_input {
    kw_tensor *like; /* Fake, as it was before the function ran. It may be NULL. */
    bool needs_grad;
    bool is_dirty;        /* The function writes to it, and that changes its history. */
    kw_tensor *grad_like; /* Fake, or NULL if it gets no gradient. */
} aot_input;

/* The function's own outputs, and then the dirty inputs that are not among them. */
typedef struct aot_output {
    kw_value like; /* A fake tensor, or the output itself if it is no tensor. */
    int64_t input; /* That it is, or NO_INPUT. */
    bool is_differentiable;
} aot_output;

typedef struct aot {
    kw_aot pair;
    kw_program *forward, *backward; /* Retained. NULL without the plugin "compiler". */
    aot_output *outputs;
    int64_t n_outputs, n_own_outputs;
    bool writes;        /* To an input. */
    bool reads_offsets; /* A node names a place in a storage. */
    int64_t n_inputs;
    aot_input inputs[];
} aot;

/* The leaves of all of `tensors`, in order. NULL is a leaf. */
kw_values all_leaves(kw_scope *s, kw_tensors tensors);

/* Ways to run a function that must not change what it gives, or what it does to its inputs. They nest. */
#pragma once

#include "program.h"

enum {
    DIFFERENTIATES = 1 << 0, /* The inputs' gradients follow the outputs. */
    HAS_TANGENTS = 1 << 1,
    IS_LEVEL = 1 << 2, /* vmap, jvp or vjp. */
    FUNCTIONALIZES = 1 << 3,
    TRACES_FORWARD = 1 << 4, /* It would miss a backward pass inside it. */
    KEEPS_STRIDES = 1 << 5,
    REPLAYS = 1 << 6,
    MAX_LAYERS = 4
};

typedef struct layer {
    const char *name;
    kw_tensors (*run)(kw_scope *scope, kw_closure f, kw_tensors inputs);
    unsigned traits;
    unsigned not_inside; /* The traits of the layers under which the manual rules it out. */
} layer;

/* From the outermost in. */
typedef struct stack {
    int n;
    const layer *at[MAX_LAYERS];
} stack;

extern const layer autograd_layer;

stack draw_stack(bool differentiates);
kw_tensors run_stack(kw_scope *scope, const stack *layers, const program *p, kw_tensors inputs);

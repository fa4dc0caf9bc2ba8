/* What a rewritten graph does besides calling operators. */
#pragma once

#include "fused/window.h"

/* An object that a node of cpu::_step holds. Threads share it. */
typedef struct cpu_step {
    kw_object object;
    kw_tensor *(*run)(kw_scope *s, const struct cpu_step *step, kw_tensor *x, kw_tensor *other);
} cpu_step;

#define CPU_STEP_TYPE "CpuStep"

/* The constants of a batch normalization with fixed statistics. All are NULL if there is none. */
typedef struct cpu_norm {
    const kw_tensor *weight, *bias, *mean, *variance;
    double epsilon;
} cpu_norm;

/* A linear layer or a convolution in float32, and what follows it: clamp(norm(x * weight + bias) + other). */
typedef struct cpu_layer {
    const kw_tensor *x, *out; /* Examples. */
    const kw_tensor *weight;  /* [features, channels, kernel...] */
    const kw_tensor *scales;  /* For each feature of an int8 weight; or NULL. */
    const kw_tensor *bias;    /* Or NULL. */
    int rank;                 /* Of the window. Without one, the channels are the last dimension, else the second. */
    window_lists window;
    cpu_norm norm;
    float low, high;
} cpu_layer;

/* Where one compilation puts its packed weights. It starts zeroed, and the scope owns the storage. */
typedef struct cpu_arena {
    kw_storage *storage;
    size_t used;
} cpu_arena;

/* The step takes any strides, and its result has the channels innermost. NULL on failure. */
cpu_step *cpu_layer_step(kw_scope *s, const cpu_layer *layer, cpu_arena *arena);

/* max_pool2d of a float32 batch, with the channels innermost likewise. */
cpu_step *cpu_pool_step(kw_scope *s, const kw_tensor *x, const kw_tensor *out, window_lists window);

/* Gives a tensor the strides of `example`. */
cpu_step *cpu_restride_step(kw_scope *s, const kw_tensor *example);

/* `t` if it has these strides wherever its size is over 1, and else a copy that has them. */
kw_tensor *cpu_with_strides(kw_scope *s, kw_tensor *t, const int64_t *strides);

/* Dense strides, with the dimension `channels` innermost and the others in order. */
void cpu_channels_last(kw_ints sizes, int channels, int64_t *strides);

/* Weights in the order of products/packed.h. Plans for different shapes share them. */
typedef struct cpu_packing cpu_packing;
cpu_packing *cpu_pack(kw_scope *s, const kw_tensor *weight, cpu_arena *arena); /* NULL on failure. */
const void *cpu_packed_data(const cpu_packing *packing);
void cpu_packing_release(cpu_packing *packing); /* Takes NULL. */

/* The CPU's 8-bit convolution, as a matrix product for each group: weights [filters, depth] by patches [depth, pixels].
 * Patches are packed into panels of LANES pixels, [depth / 4][LANES][4], so that the weights are read as they are. */
#pragma once

#include <keyway/scope.h>
#include <stdbool.h>
#include <stdint.h>

enum { LANES = 64, FILTERS = 6, QUAD = 4 };

/* One image. Its bytes are unsigned: a signed input has its top bit flipped, and 128 more in its zero point. */
typedef struct convolution {
    const uint8_t *input;
    uint8_t flip;
    int32_t zero_point;
    int64_t size[2], out_size[2], kernel[2], stride[2], padding[2], dilation[2];
    int64_t groups, channels, filters; /* The last two are those of one group. */
    int64_t quads, pixels, n_panels;   /* Depth is padded to whole quads, with weights of 0. */
    uint8_t *panels;

    const int8_t *weight;
    int32_t *weight_sums;
    const float *weight_scales, *bias;
    float input_scale;

    const void *addend; /* NULL, floats, or bytes of the input's signedness. */
    bool addend_is_float;
    float addend_scale, addend_zero_point;
    float floor; /* 0 for relu, and otherwise minus infinity. */

    void *out; /* Floats if the inverse scale is 0, and otherwise bytes of the input's signedness. */
    float inverse_scale, out_zero_point;
} convolution;

typedef struct tile_tasks {
    void (*sum_weights)(void *convolution, int64_t begin, int64_t end); /* Over the filters of all groups. */
    void (*pack)(void *convolution, int64_t begin, int64_t end);        /* Over the panels of all groups. */
    void (*multiply)(void *convolution, int64_t begin, int64_t end);    /* Over those, times the blocks of filters. */
} tile_tasks;

/* For the instruction set that the CPU backend uses. */
const tile_tasks *choose_tile_tasks(kw_scope *s);

static inline int64_t filter_blocks(const convolution *v) {
    return (v->filters + FILTERS - 1) / FILTERS;
}

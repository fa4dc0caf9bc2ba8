/* Drawing one call of an operator from a seed. The same recipe always gives the same call. */
#pragma once

#include "hints.h"

#include <keyway/tensor.h>

/* What is awkward about a call's inputs. */
typedef enum input_style {
    STYLE_PLAIN,
    STYLE_STRIDED,
    STYLE_OFFSET,
    STYLE_BROADCAST,
    STYLE_EMPTY,
    STYLE_ZERO_DIM,
    STYLE_EXTREME, /* NaN, infinities, and the ends of an integer's range. */
    STYLE_MIXED,   /* Two dtypes. */
    STYLE_WIDE,    /* Sizes that cross a tile or a vector. */
    STYLE_LONG,    /* A reduction in which a 16-bit sum goes astray. */
    STYLE_LARGE,   /* Sizes past the blocks of a tuned kernel, and no multiple of them. */
    N_STYLES
} input_style;

typedef struct recipe {
    const kw_op *op;
    op_hints hints;
    uint64_t dtypes; /* A bit for each that the device holds. */
    kw_dtype dtype;
    input_style style;
    uint64_t seed;
} recipe;

enum { MAX_RUN = 8 };

typedef struct size_run {
    int8_t n;
    int16_t at[MAX_RUN];
} size_run;

/* A call that is being drawn. Arguments are kept by name, as a backward operator shares them with its forward one. */
typedef struct draw {
    const recipe *recipe;
    uint64_t state;
    kw_dtype other_dtype;
    size_run sizes[END_OF_SIZE_NAMES - FIRST_SIZE_NAME];
    const char *names[2 * KW_MAX_ARGS];
    kw_value values[2 * KW_MAX_ARGS];
    int n_values;
    int n_tensors;
} draw;

/* SplitMix64: each call gives the next of a stream, and any 64 bits start one. */
static inline uint64_t next_bits(uint64_t *state) {
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

/* Both ends are included. */
static inline int64_t between(draw *d, int64_t low, int64_t high) {
    return high <= low ? low : low + (int64_t)(next_bits(&d->state) % (uint64_t)(high - low + 1));
}

static inline bool one_in(draw *d, int64_t n) {
    return between(d, 1, n) == 1;
}

static inline bool holds_dtype(uint64_t dtypes, kw_dtype dtype) {
    return dtypes >> dtype & 1;
}

static inline size_run *sizes_of(draw *d, int64_t name) {
    return &d->sizes[name - FIRST_SIZE_NAME];
}

/* sizes.c */

void draw_sizes(draw *d);

/* With each size_name replaced by its numbers. The scope owns them. */
kw_ints resolve(kw_scope *s, draw *d, kw_ints numbers);

/* `order` becomes 0 to n - 1, shuffled. */
void shuffle(draw *d, int16_t *order, int n);

/* tensors.c. These are host tensors, each on a storage of its own, laid out as the style asks. */

kw_tensor *draw_tensor(kw_scope *s, draw *d, const choice *wanted, bool written);
kw_tensor *draw_tensor_like(kw_scope *s, draw *d, const kw_tensor *like, bool written);
kw_tensor *lay_out(kw_scope *s, draw *d, kw_tensor *values);

/* arguments.c */

/* One value for each argument of the recipe's operator, on the host. The scope owns them. */
kw_values draw_call(kw_scope *s, const recipe *r);

/* Drawing one call of an operator from a seed. The same recipe always gives the same call. */
#pragma once

#include <keyway/op.h>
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
    N_STYLES
} input_style;

/* How to draw the argument called `name`. hints.c has the notation. */
typedef struct hint {
    const char *name;
    kw_names choices;
    int64_t row;
} hint;

typedef struct hint_list {
    const hint *at;
    int64_t n;
} hint_list;

typedef struct recipe {
    const kw_op *op;
    hint_list hints;
    uint64_t dtypes; /* A bit for each that the device holds. */
    kw_dtype dtype;
    input_style style;
    uint64_t seed;
} recipe;

enum { MAX_RUN = 8, N_LETTERS = 128 };

typedef struct size_run {
    int8_t n;
    int16_t at[MAX_RUN];
} size_run;

/* A call that is being drawn. Arguments are kept by name, as a backward operator shares them with its forward one. */
typedef struct draw {
    const recipe *recipe;
    uint64_t state;
    kw_dtype other_dtype;
    size_run letters[N_LETTERS];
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

/* hints.c */

/* The hints for an operator, the most particular first. The scope owns them. */
hint_list hints_for(kw_scope *s, const kw_op *op);
const hint *find_hint(hint_list hints, const char *name);

/* The number that a hint such as !rank=2 gives. */
int64_t hinted_number(hint_list hints, const char *name, int64_t otherwise);

/* letters.c */

void draw_letters(draw *d);

/* The numbers that the letters of `text` stand for, up to a colon or its end. The scope owns them. */
kw_ints spell(kw_scope *s, draw *d, const char *text);

/* `order` becomes 0 to n - 1, shuffled. */
void shuffle(draw *d, int16_t *order, int n);

/* tensors.c. These are host tensors, each on a storage of its own, laid out as the style asks. */

kw_tensor *draw_tensor(kw_scope *s, draw *d, const char *text, bool written);
kw_tensor *draw_tensor_like(kw_scope *s, draw *d, const kw_tensor *like, bool written);
kw_tensor *lay_out(kw_scope *s, draw *d, kw_tensor *values);

/* arguments.c */

/* One value for each argument of the recipe's operator, on the host. The scope owns them. */
kw_values draw_call(kw_scope *s, const recipe *r);

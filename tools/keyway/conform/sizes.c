/* Draws the sizes of one call, which hints.h names. */
#include "draw.h"

#include <keyway/primitives.h>

/* Long enough that a float16 sum of numbers under a half passes 512, where its spacing is a half. */
enum { LONG_SIZE = 2051, MAX_RANK = 4 };

enum {
#define KW_EXPRESSION(NAME, ...) COUNTED_##NAME,
#include <keyway/expressions.def>
#undef KW_EXPRESSION
    N_EXPRESSIONS
};

static int64_t set(draw *d, int name, int64_t number) {
    *sizes_of(d, name) = (size_run){1, {(int16_t)number}};
    return number;
}

static size_run *set_run(draw *d, int name, int64_t n, int64_t low, int64_t high) {
    size_run *run = sizes_of(d, name);
    for (run->n = 0; run->n < n; run->n++) run->at[run->n] = (int16_t)between(d, low, high);
    return run;
}

static int64_t product(const size_run *run) {
    int64_t result = 1;
    for (int i = 0; i < run->n; i++) result *= run->at[i];
    return result;
}

void shuffle(draw *d, int16_t *order, int n) {
    for (int i = 0; i < n; i++) {
        int64_t j = between(d, 0, i);
        order[i] = order[j];
        order[j] = (int16_t)i;
    }
}

static int64_t ragged(draw *d, int64_t low, int64_t high) {
    return between(d, low, high) | 1;
}

static void draw_shape(draw *d) {
    input_style style = d->recipe->style;
    int64_t least = d->recipe->hints.least_rank;
    bool is_big = style == STYLE_LONG || style == STYLE_WIDE || style == STYLE_LARGE;
    int64_t rank = style == STYLE_ZERO_DIM ? 0 : between(d, 1, is_big ? 2 : MAX_RANK);
    if (rank < least) rank = least;
    if (style == STYLE_EMPTY && least > 0 && rank < 2) rank = 2;
    size_run *shape = set_run(d, SHAPE, rank, is_big || rank > 2 ? 1 : 2, is_big ? 2 : 6 - rank);
    int64_t dim = set(d, DIM, between(d, 0, rank - 1));
    int64_t other = set(d, OTHER_DIM, rank > 1 ? (dim + between(d, 1, rank - 1)) % rank : 0);
    set(d, DIM_FROM_END, dim - rank);
    if (is_big) shape->at[dim] = (int16_t)(style == STYLE_LONG ? LONG_SIZE : between(d, 33, 140));
    if (style == STYLE_LARGE) shape->at[other] = (int16_t)ragged(d, 33, 70);
    if (style == STYLE_LARGE) shape->at[dim] = (int16_t)ragged(d, 129, 300);
    if (style == STYLE_EMPTY) shape->at[least > 0 || one_in(d, 2) ? other : dim] = 0;
}

static void set_resized(draw *d, int name, int64_t size) {
    *sizes_of(d, name) = *sizes_of(d, SHAPE);
    sizes_of(d, name)->at[sizes_of(d, DIM)->at[0]] = (int16_t)size;
}

static void derive_extents(draw *d) {
    const size_run *shape = sizes_of(d, SHAPE);
    int64_t extent = set(d, EXTENT, shape->n > 0 ? shape->at[sizes_of(d, DIM)->at[0]] : 1);
    int64_t part = set(d, PART, between(d, extent > 0, extent));
    set(d, REST, extent - part);
    set(d, NUMEL, product(shape));
    set_resized(d, SHAPE_WITH_ONE, 1);
    set_resized(d, SHAPE_WITH_PART, part);
    set_resized(d, SHAPE_WITH_COUNT, sizes_of(d, COUNT)->at[0]);
}

static void derive_dimensions(draw *d) {
    const size_run *shape = sizes_of(d, SHAPE);
    size_run *order = set_run(d, ORDER, shape->n, 0, 0), *dims = set_run(d, DIMS, 0, 0, 0);
    shuffle(d, order->at, order->n);
    *sizes_of(d, REDUCED) = *shape;
    for (int i = 0; i < order->n; i++) {
        if (order->at[i] != sizes_of(d, DIM)->at[0] && one_in(d, 2)) continue;
        dims->at[dims->n++] = order->at[i];
        sizes_of(d, REDUCED)->at[order->at[i]] = 1;
    }
    bool broadcasts = d->recipe->style == STYLE_BROADCAST;
    size_run *smaller = set_run(d, BROADCAST, 0, 0, 0);
    for (int64_t i = broadcasts ? between(d, 0, 1) : 0; i < shape->n; i++) {
        smaller->at[smaller->n++] = (int16_t)(broadcasts && one_in(d, 2) ? 1 : shape->at[i]);
    }
    set_run(d, REPEATS, shape->n + 1, 1, 2);
}

static void draw_free_sizes(draw *d) {
    input_style style = d->recipe->style;
    int64_t most = style == STYLE_LONG ? 2 : 5;
    set(d, BATCH, between(d, 1, style == STYLE_LONG ? 1 : 2));
    for (int name = COUNT; name <= INNER; name++) set(d, name, between(d, 1, most));
    for (int name = ROWS; style == STYLE_WIDE && name <= INNER; name++) set(d, name, between(d, 17, 40));
    if (style == STYLE_LONG) set(d, INNER, LONG_SIZE);
    if (style == STYLE_LARGE) {
        set(d, ROWS, ragged(d, 33, 70));
        set(d, COLUMNS, ragged(d, 65, 90));
        set(d, INNER, ragged(d, 129, 160));
    }
    if (style == STYLE_EMPTY) set(d, one_in(d, 2) ? BATCH : INNER, 0);
    set(d, EXPRESSION, between(d, 0, N_EXPRESSIONS - 1));
}

/* 2 for max_pool2d, and any for a name that does not say. */
static int64_t spatial_rank(draw *d) {
    for (const char *at = kw_op_name(d->recipe->op); *at; at++) {
        if (*at >= '1' && *at <= '3' && at[1] == 'd') return *at - '0';
    }
    return between(d, 1, 3);
}

static void draw_image_sizes(draw *d) {
    int64_t groups = set(d, GROUPS, between(d, 1, 2)), rank = spatial_rank(d);
    bool is_large = d->recipe->style == STYLE_LARGE;
    set(d, CHANNELS, groups * set(d, GROUP_INPUTS, is_large ? ragged(d, 17, 22) : between(d, 1, 2)));
    set(d, OUT_CHANNELS, groups * set(d, GROUP_OUTPUTS, is_large ? ragged(d, 17, 34) : between(d, 1, 2)));
    int64_t more = is_large ? 36 / (rank * rank * rank) : 0;
    set(d, PIXELS, product(set_run(d, IMAGE, rank, 3 + more, 7 - rank + more)));
    set_run(d, OTHER_IMAGE, rank, 1, 9 - 2 * rank);
    set_run(d, KERNEL, rank, one_in(d, 4) ? 1 : 2, 3);
    set_run(d, STRIDES, rank, 1, between(d, 1, 2));
    set_run(d, DILATIONS, rank, 1, between(d, 1, 2));
    set_run(d, PADDINGS, rank, 0, between(d, 0, 1));
    set_run(d, ZEROS, rank, 0, 0);
    set_run(d, SIDE_PADDINGS, 2 * rank, 0, 2);
}

void draw_sizes(draw *d) {
    draw_free_sizes(d);
    draw_shape(d);
    derive_extents(d);
    derive_dimensions(d);
    draw_image_sizes(d);
}

kw_ints resolve(kw_scope *s, draw *d, kw_ints numbers) {
    int64_t *all = kw_alloc(s, numbers.n * MAX_RUN, sizeof *all), n = 0;
    for (int64_t i = 0; i < numbers.n && all; i++) {
        int64_t given = numbers.at[i];
        if (given == FEW) set(d, FEW, between(d, 1, 3));
        if (given < FIRST_SIZE_NAME) all[n++] = given;
        for (int j = 0; given >= FIRST_SIZE_NAME && j < sizes_of(d, given)->n; j++)
            all[n++] = sizes_of(d, given)->at[j];
    }
    return (kw_ints){all, n};
}

/* The sizes of one call. In a hint, each letter stands for a number, or if it is a capital for several. A digit
 * stands for itself, ? for a new number from 1 to 3, and a full stop for nothing. */
#include "draw.h"

#include <ctype.h>
#include <keyway/primitives.h>
#include <string.h>

/* Long enough that a float16 sum of numbers under a half passes 512, where its spacing is a half. */
enum { LONG_SIZE = 2051, MAX_RANK = 4 };

enum {
#define KW_EXPRESSION(NAME, ...) COUNTED_##NAME,
#include <keyway/expressions.def>
#undef KW_EXPRESSION
    N_EXPRESSIONS
};

static int64_t set(draw *d, int letter, int64_t number) {
    d->letters[letter] = (size_run){1, {(int16_t)number}};
    return number;
}

static size_run *set_run(draw *d, int letter, int64_t n, int64_t low, int64_t high) {
    size_run *run = &d->letters[letter];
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

/* S, the general shape; d, a dimension of it, and v, the same counted from the end; f, another. */
static void draw_shape(draw *d) {
    input_style style = d->recipe->style;
    int64_t least = hinted_number(d->recipe->hints, "!rank", 0);
    bool is_big = style == STYLE_LONG || style == STYLE_WIDE;
    int64_t rank = style == STYLE_ZERO_DIM ? 0 : between(d, 1, is_big ? 2 : MAX_RANK);
    if (rank < least) rank = least;
    if (style == STYLE_EMPTY && least > 0 && rank < 2) rank = 2;
    size_run *shape = set_run(d, 'S', rank, is_big || rank > 2 ? 1 : 2, is_big ? 2 : 6 - rank);
    int64_t dim = set(d, 'd', between(d, 0, rank - 1));
    int64_t other = set(d, 'f', rank > 1 ? (dim + between(d, 1, rank - 1)) % rank : 0);
    set(d, 'v', dim - rank);
    if (is_big) shape->at[dim] = (int16_t)(style == STYLE_LONG ? LONG_SIZE : between(d, 33, 140));
    if (style == STYLE_EMPTY) shape->at[least > 0 || one_in(d, 2) ? other : dim] = 0;
}

static void set_resized(draw *d, int letter, int64_t size) {
    d->letters[letter] = d->letters['S'];
    d->letters[letter].at[d->letters['d'].at[0]] = (int16_t)size;
}

/* e, the size of S along d, which is q + w; u, its element count; A, I and J, S with 1, q and m in place of e. */
static void derive_extents(draw *d) {
    const size_run *shape = &d->letters['S'];
    int64_t extent = set(d, 'e', shape->n > 0 ? shape->at[d->letters['d'].at[0]] : 1);
    int64_t part = set(d, 'q', between(d, extent > 0, extent));
    set(d, 'w', extent - part);
    set(d, 'u', product(shape));
    set_resized(d, 'A', 1);
    set_resized(d, 'I', part);
    set_resized(d, 'J', d->letters['m'].at[0]);
}

/* P, an order of S's dimensions; D, d and some others; R, S reduced over those; B, what broadcasts to S; Q, repeats. */
static void derive_dimensions(draw *d) {
    const size_run *shape = &d->letters['S'];
    size_run *order = set_run(d, 'P', shape->n, 0, 0), *dims = set_run(d, 'D', 0, 0, 0);
    shuffle(d, order->at, order->n);
    d->letters['R'] = *shape;
    for (int i = 0; i < order->n; i++) {
        if (order->at[i] != d->letters['d'].at[0] && one_in(d, 2)) continue;
        dims->at[dims->n++] = order->at[i];
        d->letters['R'].at[order->at[i]] = 1;
    }
    bool broadcasts = d->recipe->style == STYLE_BROADCAST;
    size_run *smaller = set_run(d, 'B', 0, 0, 0);
    for (int64_t i = broadcasts ? between(d, 0, 1) : 0; i < shape->n; i++) {
        smaller->at[smaller->n++] = (int16_t)(broadcasts && one_in(d, 2) ? 1 : shape->at[i]);
    }
    set_run(d, 'Q', shape->n + 1, 1, 2);
}

/* n, a batch; m and p, small; a and b, a product's outer sizes, and k its inner one; x, an expression of prim::map. */
static void draw_free_sizes(draw *d) {
    input_style style = d->recipe->style;
    int64_t most = style == STYLE_LONG ? 2 : 5;
    set(d, 'n', between(d, 1, style == STYLE_LONG ? 1 : 2));
    for (const char *letter = "mpabk"; *letter; letter++) set(d, *letter, between(d, 1, most));
    for (const char *letter = "abk"; style == STYLE_WIDE && *letter; letter++) set(d, *letter, between(d, 17, 40));
    if (style == STYLE_LONG) set(d, 'k', LONG_SIZE);
    if (style == STYLE_EMPTY) set(d, one_in(d, 2) ? 'n' : 'k', 0);
    set(d, 'x', between(d, 0, N_EXPRESSIONS - 1));
}

/* 2 for max_pool2d, and any for a name that does not say. */
static int64_t spatial_rank(draw *d) {
    for (const char *at = kw_op_name(d->recipe->op); *at; at++) {
        if (*at >= '1' && *at <= '3' && at[1] == 'd') return *at - '0';
    }
    return between(d, 1, 3);
}

/* g groups of i input and j output channels, c and o in all. X, an image of h pixels, and Y, another; K, a kernel;
 * T, strides; L, dilations; Z, paddings; O, zeros; W, a padding for each side. */
static void draw_image_sizes(draw *d) {
    int64_t groups = set(d, 'g', between(d, 1, 2)), rank = spatial_rank(d);
    set(d, 'c', groups * set(d, 'i', between(d, 1, 2)));
    set(d, 'o', groups * set(d, 'j', between(d, 1, 2)));
    set(d, 'h', product(set_run(d, 'X', rank, 3, 7 - rank)));
    set_run(d, 'Y', rank, 1, 9 - 2 * rank);
    set_run(d, 'K', rank, one_in(d, 4) ? 1 : 2, 3);
    set_run(d, 'T', rank, 1, between(d, 1, 2));
    set_run(d, 'L', rank, 1, between(d, 1, 2));
    set_run(d, 'Z', rank, 0, between(d, 0, 1));
    set_run(d, 'O', rank, 0, 0);
    set_run(d, 'W', 2 * rank, 0, 2);
}

/* F and G, the steps of a formula of two tensors and a number: (x + y), and that times the number. */
static void set_formula(draw *d) {
    d->letters['F'] = (size_run){6, {KW_EXPR_ADD, KW_FLOAT32, 0, 1, -1, -1}};
    d->letters['G'] = (size_run){6, {KW_EXPR_MUL, KW_FLOAT32, 3, 2, -1, -1}};
}

void draw_letters(draw *d) {
    set_formula(d);
    draw_free_sizes(d);
    draw_shape(d);
    derive_extents(d);
    derive_dimensions(d);
    draw_image_sizes(d);
}

kw_ints spell(kw_scope *s, draw *d, const char *text) {
    size_t length = strcspn(text, ":");
    int64_t *numbers = kw_alloc(s, length * MAX_RUN, sizeof *numbers), n = 0;
    for (size_t i = 0; i < length && numbers; i++) {
        const size_run *run = &d->letters[(int)text[i]];
        if (isdigit(text[i])) numbers[n++] = text[i] - '0';
        if (text[i] == '?') numbers[n++] = between(d, 1, 3);
        for (int j = 0; j < run->n; j++) numbers[n++] = run->at[j];
    }
    return (kw_ints){numbers, n};
}

/* The sizes and values that operators' arguments can take. hints/notation.h says how they are written. */
#pragma once

#include <keyway/op.h>

/* What is drawn once for a call. Those in the plural, and shapes, stand for several numbers. */
typedef enum size_name {
    FIRST_SIZE_NAME = 1000,
    SHAPE = FIRST_SIZE_NAME,
    BROADCAST,    /* Sizes that broadcast to SHAPE. */
    DIM,          /* A dimension of SHAPE, */
    DIM_FROM_END, /* the same, as a negative number, */
    OTHER_DIM,    /* and another. */
    DIMS,         /* DIM and some others, */
    REDUCED,      /* and SHAPE reduced over those. */
    ORDER,        /* Of SHAPE's dimensions. */
    REPEATS,      /* One more than SHAPE has dimensions. */
    NUMEL,
    EXTENT, /* Of SHAPE along DIM. It is PART + REST. */
    PART,
    REST,
    SHAPE_WITH_ONE, /* SHAPE, with another size along DIM. */
    SHAPE_WITH_PART,
    SHAPE_WITH_COUNT,

    BATCH,
    COUNT, /* Two small sizes. */
    WIDTH,
    ROWS, /* Of a matrix product. */
    COLUMNS,
    INNER,
    EXPRESSION, /* Of prim::map. */

    GROUPS,
    GROUP_INPUTS,
    GROUP_OUTPUTS,
    CHANNELS, /* Of all the groups. */
    OUT_CHANNELS,
    IMAGE,
    PIXELS, /* Of IMAGE. */
    OTHER_IMAGE,
    KERNEL,
    STRIDES,
    DILATIONS,
    PADDINGS,
    SIDE_PADDINGS, /* Two for each dimension of IMAGE. */
    ZEROS,

    FEW, /* From 1 to 3, and drawn anew at each use. */
    END_OF_SIZE_NAMES
} size_name;

/* The numbers in a tensor. */
typedef enum filling_name {
    USUAL,
    UNIT,     /* From 0 to 1. */
    POSITIVE, /* From 1/2 to 2. */
    SORTED,   /* Along the last dimension. */
    MASK,
    QUANTIZED, /* int8 */
    PIVOTS,    /* int32, from 1 to 3. */
    INDICES_BELOW,
    DISTINCT, /* Indices below EXTENT, with none repeated along DIM. */
    ONES,     /* int64 */
    RAMP,     /* The offsets 0, 2, 4... */
    FLAT      /* Contiguous int64, whatever the style. */
} filling_name;

typedef struct choice_list {
    const struct choice *at;
    int64_t n;
} choice_list;

typedef struct choice {
    enum {
        CHOICE_NONE,
        CHOICE_TENSOR,
        CHOICE_INTS,
        CHOICE_ONE_OF,
        CHOICE_FLOAT,
        CHOICE_TEXT,
        CHOICE_ANY_NUMBER,
        CHOICE_OWN_DTYPE,
        CHOICE_LIST,
        CHOICE_RESULT
    } kind;
    kw_ints numbers;
    filling_name filling;
    int64_t bound;
    double real;
    const char *text;
    choice_list items;
} choice;

typedef struct hint {
    const char *argument;
    choice_list choices;
    bool is_for_lists;
} hint;

typedef struct hint_row {
    const char *patterns;
    struct {
        const hint *at;
        int64_t n;
    } hints;
    int64_t least_rank; /* Of SHAPE, whose dimension DIM is then never empty. */
    int64_t n_outputs;  /* If backends agree on only the first results. */
    bool is_uninitialized;
    bool spreads_nan; /* How far depends on the algorithm, so none is drawn. */
    bool rounds_ties; /* In integers, as the order of a sum decides, so only floats are drawn. */
} hint_row;

typedef struct hint_table {
    const hint_row *at;
    int64_t n;
} hint_table;

extern const hint_table own_hints, shapes_hints, indexing_hints, products_hints, layers_hints, windows_hints;

/* The rows for one operator, the most particular first, and what any of them says of the whole call. */
typedef struct op_hints {
    const hint_row **rows;
    int64_t n_rows, least_rank, n_outputs;
    bool is_uninitialized, spreads_nan, rounds_ties;
} op_hints;

/* The scope owns them. */
op_hints hints_for(kw_scope *s, const kw_op *op);

/* NULL if there is none. `row` becomes the position of its row. */
const hint *find_hint(const op_hints *hints, const kw_param *param, int64_t *row);

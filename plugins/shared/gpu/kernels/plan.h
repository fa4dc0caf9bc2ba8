/* What the host tells a kernel. This text is compiled on both sides, so every field has 64 bits and there is no padding
 * for them to disagree about.
 *
 * Work is a set of lanes: lines of `length` elements, one for each position of up to GPU_RANK outer dimensions. A lane
 * is cut into pieces, and each piece goes to a team of neighbouring work-items. Offsets and strides count elements. */

enum { GPU_OPERANDS = 6, GPU_RANK = 8, GPU_NUMBERS = 4 };
enum { GPU_ABSENT = 0xff };              /* The dtype of an operand that is not a tensor. */
enum { GPU_ANY_STEP = 2 };               /* In a specialised program, a step that is neither 0 nor 1. */
enum { GPU_TILE = 64, GPU_RANKED = 32 }; /* The side of a product's tile; the runs that a sort starts with. */
enum { GPU_TRANSPOSED_TILE = 32 };
enum { GPU_PACK = 4 };                  /* So many elements may be read as one vector. */
enum { GPU_PANEL = 16, GPU_CHUNK = 8 }; /* The rows of a weight that a group reads; the columns read at once. */
enum { GPU_FEW_ROWS = 16 };             /* The most that the input of the kernel `few_rows` has. */

/* The `code` of the kernels for which it is not an expression or a reduction. */
enum { GPU_SOFTMAX_PLAIN, GPU_SOFTMAX_SAFE, GPU_SOFTMAX_LOG };
enum { GPU_NORM_LAYER, GPU_NORM_GROUP, GPU_NORM_RMS };
enum { GPU_ROWS_MASK = 0xff, GPU_HAS_CODES = 0x100, GPU_CHOOSES = 0x200, GPU_MAY_ABSTAIN = 0x400 }; /* few_rows */

/* A matrix kernel takes no steps along a lane. Its pieces are the tiles of the result. */
typedef struct gpu_matrices {
    int64_t rows, columns, depth;
    int64_t n_keys, keys_a_piece;     /* Of attention. */
    int64_t n_choices, expert_stride; /* The first counts experts, or the rows of an embedding. */
    int64_t row_strides[GPU_OPERANDS], column_strides[GPU_OPERANDS];
} gpu_matrices;

/* The dimension that an index selects from. */
typedef struct gpu_axis {
    int64_t dim, size, stride;
} gpu_axis;

/* A pooling's window. Each pair is for the rows and then the columns. */
typedef struct gpu_window {
    int64_t span[2], dilation[2], image[2], image_strides[2];
} gpu_window;

typedef struct gpu_plan {
    int64_t first_group; /* A large job takes several launches. */
    int64_t n_teams, team_size;
    int64_t length, piece_length, n_pieces;
    int64_t rank, sizes[GPU_RANK], strides[GPU_RANK][GPU_OPERANDS]; /* Innermost first. */
    int64_t offsets[GPU_OPERANDS], steps[GPU_OPERANDS];

    int64_t dtypes; /* A byte for each operand. */
    int64_t via;    /* The dtype that inputs pass through on their way to the kernel's type. */
    int64_t code;
    int64_t numbers[GPU_NUMBERS][2]; /* The bits of values of the kernel's type. */
    union {
        gpu_matrices matrices;
        gpu_axis axis;
        gpu_window window;
        int64_t sorted_run; /* sort: the length of the runs to merge, or 0 to make the first. */
        int64_t repeat;     /* group norm: how many elements in a row share a weight. */
    } with;
} gpu_plan;

/* Where a kernel leaves what it found wrong, for the next synchronization to report. */
enum { GPU_NO_FAULT, GPU_BAD_INDEX, GPU_ZERO_DIVISOR };

typedef struct gpu_fault {
    int64_t kind;
    int64_t value; /* The index, or the dtype of the division. */
    int64_t dim, size;
} gpu_fault;

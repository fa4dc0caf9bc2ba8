/* What every kernel starts with: its arguments, and which elements are the work-item's own. See plan.h. */

#define KERNEL(name)                                                                                                   \
    ENTRY void name(GLOBAL char *memory0, GLOBAL char *memory1, GLOBAL char *memory2, GLOBAL char *memory3,            \
                    GLOBAL char *memory4, GLOBAL char *memory5, GLOBAL gpu_fault *fault, BY_VALUE gpu_plan plan)

/* A general program reads these from the plan. In a specialised one they are constants, and the switches on them fold
 * away where they are inlined; in a general one, inlining would only multiply the time to build it. */
#ifdef FIXED_CODE
#define SWITCHING static inline
#define CODE FIXED_CODE
#define VIA FIXED_VIA
#define DTYPES FIXED_DTYPES
#define STEP(k) (BYTE_OF(FIXED_STEPS, k) == GPU_ANY_STEP ? plan.steps[k] : BYTE_OF(FIXED_STEPS, k))
#else
#define SWITCHING OUTLINED
#define CODE ((int)plan.code)
#define VIA ((int)plan.via)
#define DTYPES plan.dtypes
#define STEP(k) plan.steps[k]
#endif
#define BYTE_OF(bytes, k) ((int)((int64_t)(bytes) >> 8 * (k) & 0xff))

/* A work-item takes every team_size-th element of its team's piece. Those past the last team have an empty share, but
 * must still meet the barriers. */
typedef struct share {
    int64_t offsets[GPU_OPERANDS]; /* Of the lane's first element. */
    int64_t piece, begin, end;
    int team_size, member;
    bool leads;
} share;

#define FOR_SHARE(i, own) for (int64_t i = own.begin; i < own.end; i += own.team_size)

static inline share find_share(const gpu_plan *plan) {
    share own;
    own.team_size = GROUP == 1 ? 1 : (int)plan->team_size;
    own.member = LOCAL_ID % own.team_size;
    int64_t team = (plan->first_group + GROUP_ID) * (GROUP / own.team_size) + LOCAL_ID / own.team_size;
    int64_t lane = team / plan->n_pieces;
    bool has_work = team < plan->n_teams;
    own.leads = has_work && own.member == 0;
    own.piece = team - lane * plan->n_pieces;
    own.begin = own.piece * plan->piece_length + own.member;
    own.end = has_work ? min((own.piece + 1) * plan->piece_length, plan->length) : 0;
#pragma unroll
    for (int k = 0; k < GPU_OPERANDS; k++) own.offsets[k] = plan->offsets[k];
    for (int d = 0; d < plan->rank; d++) {
        int64_t outer = d + 1 < plan->rank ? lane / plan->sizes[d] : 0;
        int64_t position = lane - outer * plan->sizes[d];
#pragma unroll
        for (int k = 0; k < GPU_OPERANDS; k++) own.offsets[k] += position * plan->strides[d][k];
        lane = outer;
    }
    return own;
}

/* One operand's part of a lane. */
typedef struct line {
    GLOBAL char *memory;
    int64_t offset, step;
    int dtype;
} line;

#define LINE(own, k) {memory##k, own.offsets[k], STEP(k), BYTE_OF(DTYPES, k)}
#define ELEMENT(type, x, i) ((GLOBAL type *)(x).memory)[(x).offset + (i) * (x).step]
#define PART(type, x, i, part) ((GLOBAL type *)(x).memory)[2 * ((x).offset + (i) * (x).step) + (part)]

static inline bool is_given(line x) {
    return x.dtype != GPU_ABSENT;
}

/* Copies bits, so it needs no arithmetic in the dtype. */
static inline void move(line to, int64_t i, line from, int64_t j) {
    switch (DTYPE_SIZE(to.dtype)) {
    case 1: ELEMENT(uint8_t, to, i) = ELEMENT(uint8_t, from, j); break;
    case 2: ELEMENT(uint16_t, to, i) = ELEMENT(uint16_t, from, j); break;
    case 4: ELEMENT(uint32_t, to, i) = ELEMENT(uint32_t, from, j); break;
    case 8: ELEMENT(uint64_t, to, i) = ELEMENT(uint64_t, from, j); break;
    default:
        PART(uint64_t, to, i, 0) = PART(uint64_t, from, j, 0);
        PART(uint64_t, to, i, 1) = PART(uint64_t, from, j, 1);
    }
}

/* The first kernel to fail keeps the record. Its work-items may race, but differ only in `value`, and any is true. */
static inline void report(GLOBAL gpu_fault *fault, int kind, int64_t value, int64_t dim, int64_t size) {
    if (fault->kind != GPU_NO_FAULT) return;
    fault->kind = kind;
    fault->value = value;
    fault->dim = dim;
    fault->size = size;
}

static inline bool check_index(GLOBAL gpu_fault *fault, gpu_axis axis, int64_t index) {
    if (index >= 0 && index < axis.size) return true;
    report(fault, GPU_BAD_INDEX, index, axis.dim, axis.size);
    return false;
}

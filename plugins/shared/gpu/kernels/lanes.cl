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
#define TEAM_SIZE(plan) FIXED_TEAM_SIZE
#define STEP(k) (BYTE_OF(FIXED_STEPS, k) == GPU_ANY_STEP ? plan.steps[k] : BYTE_OF(FIXED_STEPS, k))
#else
#define SWITCHING OUTLINED
#define CODE ((int)plan.code)
#define VIA ((int)plan.via)
#define DTYPES plan.dtypes
#define TEAM_SIZE(plan) (GROUP == 1 ? 1 : (int)(plan)->team_size)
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

/* A GPU's memory is only kept busy by many reads at once, so a work-item reads a batch of its elements before it uses
 * any. That pays where programs are specialised, and costs compile time where the arithmetic is long. In a packed
 * program a batch is neighbours, which the host has found to be aligned, so it is one vector. */
#if GROUP == 1 || !defined(FIXED_CODE)
#define BATCH 1
#elif IS_PACKED
#define BATCH GPU_PACK
#else
#define BATCH (TYPE == KW_FLOAT32 || TYPE == KW_INT64 ? 8 : 2)
#endif

/* Over the batches of a share, by their first positions; and over the elements that one of them has. */
#define UNROLLED _Pragma("unroll")
#define FOR_BATCHES(first, own) for (int64_t first = own.begin; first < own.end; first += BATCH * own.team_size)
#define IS_IN_BATCH(n, first, own) (IS_PACKED || (n) == 0 || (n) * own.team_size < clipped(own.end - (first), BATCH * GROUP))
#define FOR_BATCH(n, first, own) UNROLLED for (int n = 0; n < BATCH; n++) if (IS_IN_BATCH(n, first, own))

static inline int clipped(int64_t n, int limit) {
    return n < limit ? (int)n : limit;
}

/* Unless every index into the plan is a constant, AMD's compiler copies it to each work-item's scratch memory. */
#ifdef __AMDGCN__
#define FOR_DIMENSIONS(d, rank) UNROLLED for (int d = 0; d < GPU_RANK; d++) if (d < (rank))
#else
#define FOR_DIMENSIONS(d, rank) _Pragma("unroll 1") for (int d = 0; d < (rank); d++)
#endif

static inline share find_share(const gpu_plan *plan) {
    share own;
    own.team_size = TEAM_SIZE(plan);
    own.member = LOCAL_ID & (own.team_size - 1);
    int64_t team = ((plan->first_group + GROUP_ID) * GROUP + LOCAL_ID) >> popcount(own.team_size - 1);
    int64_t lane = plan->rank == 0 ? 0 : plan->n_pieces == 1 ? team : team / plan->n_pieces;
    bool has_work = team < plan->n_teams;
    own.leads = has_work && own.member == 0;
    own.piece = team - lane * plan->n_pieces;
    own.begin = own.piece * plan->piece_length + own.member * (IS_PACKED ? GPU_PACK : 1);
    own.end = has_work ? min((own.piece + 1) * plan->piece_length, plan->length) : 0;
#pragma unroll
    for (int k = 0; k < GPU_OPERANDS; k++) own.offsets[k] = plan->offsets[k];
    FOR_DIMENSIONS(d, plan->rank) {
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

/* The line whose element n is the element n of a batch. */
static inline line batch_line(line x, int64_t first, share own) {
    x.offset += first * x.step;
    x.step *= IS_PACKED ? 1 : own.team_size;
    return x;
}

#if IS_PACKED
/* A batch as it is in memory. Only CUDA packs, and there a line can lie in registers too. */
typedef struct __align__(16) pack {
    char bytes[GPU_PACK * 16];
} pack;

typedef struct __align__(16) widest_vector {
    uint32_t words[4];
} widest_vector;

#define FOR_VECTORS(x, action)                                                                                         \
    UNROLLED for (int at = 0, size = DTYPE_SIZE(x.dtype); at < GPU_PACK * size; at += sizeof(widest_vector)) {          \
        char *address = x.memory + x.offset * size + at;                                                               \
        if (size == 1) action(uint32_t)                                                                                \
        if (size == 2) action(uint64_t)                                                                                \
        if (size > 2) action(widest_vector)                                                                            \
    }
#define READ_VECTOR(type) { const type v = *(const type *)address; memcpy(room->bytes + at, &v, sizeof v); }
#define WRITE_VECTOR(type) { type v; memcpy(&v, room->bytes + at, sizeof v); *(type *)address = v; }

static inline line line_in(pack *room, int dtype) {
    const line x = {room->bytes, 0, 1, dtype};
    return x;
}

/* The line to read in place of a batch's. */
static inline line read_pack(line x, pack *room) {
    if (!is_given(x) || x.step == 0) return x;
    FOR_VECTORS(x, READ_VECTOR)
    return line_in(room, x.dtype);
}

static inline void write_pack(line x, const pack *room) {
    FOR_VECTORS(x, WRITE_VECTOR)
}
#endif

/* An element as it is in memory, so that moving it needs no arithmetic in its dtype. */
typedef struct raw {
    uint64_t low, high;
} raw;

static inline raw load_raw(line x, int64_t i) {
    raw element = {0, 0};
    switch (DTYPE_SIZE(x.dtype)) {
    case 1: element.low = ELEMENT(uint8_t, x, i); break;
    case 2: element.low = ELEMENT(uint16_t, x, i); break;
    case 4: element.low = ELEMENT(uint32_t, x, i); break;
    case 8: element.low = ELEMENT(uint64_t, x, i); break;
    default: element.low = PART(uint64_t, x, i, 0); element.high = PART(uint64_t, x, i, 1);
    }
    return element;
}

static inline void store_raw(line to, int64_t i, raw element) {
    switch (DTYPE_SIZE(to.dtype)) {
    case 1: ELEMENT(uint8_t, to, i) = element.low; break;
    case 2: ELEMENT(uint16_t, to, i) = element.low; break;
    case 4: ELEMENT(uint32_t, to, i) = element.low; break;
    case 8: ELEMENT(uint64_t, to, i) = element.low; break;
    default: PART(uint64_t, to, i, 0) = element.low; PART(uint64_t, to, i, 1) = element.high;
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

static inline bool is_on_axis(gpu_axis axis, int64_t index) {
    return (uint64_t)index < (uint64_t)axis.size;
}

static inline bool check_index(GLOBAL gpu_fault *fault, gpu_axis axis, int64_t index) {
    if (is_on_axis(axis, index)) return true;
    report(fault, GPU_BAD_INDEX, index, axis.dim, axis.size);
    return false;
}

/* Gives each temporary an offset in one arena. Two may share bytes if no step needs both. The largest are placed first,
 * each in the lowest gap that holds it. */
#include "steps.h"

enum { ALIGNMENT = 256 }; /* What a GPU's allocator gives. */

static size_t aligned_bytes(const buffer *b) {
    return (b->bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static int by_falling_size(const void *left, const void *right) {
    const buffer *a = *(buffer *const *)left, *b = *(buffer *const *)right;
    return (a->bytes < b->bytes) - (a->bytes > b->bytes) ?: a->number - b->number;
}

/* A copy of what the search reads, so that it reads memory in order. */
typedef struct extent {
    size_t begin, end;
    int32_t first_step, last_step;
} extent;

/* `placed` is in the order of the offsets, and stays so. */
static void place_in_gap(buffer *b, extent *placed, int64_t n_placed) {
    size_t offset = 0, bytes = aligned_bytes(b);
    int64_t i = 0;
    for (; i < n_placed && placed[i].begin < offset + bytes; i++) {
        bool is_alive_too = placed[i].first_step <= b->last_step && b->first_step <= placed[i].last_step;
        if (is_alive_too && placed[i].end > offset) offset = placed[i].end;
    }
    while (i > 0 && placed[i - 1].begin > offset) i--;
    memmove(placed + i + 1, placed + i, (n_placed - i) * sizeof *placed);
    placed[i] = (extent){offset, offset + bytes, b->first_step, b->last_step};
    b->offset = offset;
}

/* A storage that is narrowed can hold nothing else. For a dtype that the device lacks, the plan fails here: node by
 * node, the operator that wants it can still run on the CPU. */
static bool can_share_storage(kw_scope *s, const target *on, kw_dtype dtype) {
    if ((dtype > KW_BFLOAT16 ? on->backend->later_dtypes : on->backend->dtypes ?: UINT64_MAX) >> dtype & 1) return true;
    kw_tensor_new(s, on->device, dtype, KW_INTS(0), NULL);
    return false;
}

void place_buffers(kw_scope *s, plan *p) {
    kw_scope work = kw_scope_within(s);
    buffer **shared = kw_alloc(&work, p->buffers.n, sizeof(buffer *));
    extent *placed = kw_alloc(&work, p->buffers.n, sizeof *placed);
    int64_t n = 0;
    for (int64_t i = 0; i < p->buffers.n && kw_ok(&work); i++) {
        buffer *b = p->buffers.at[i];
        if (b->input >= 0 || b->first_step < 0) continue;
        b->is_in_arena &= can_share_storage(&work, &p->workspace->target, b->dtype);
        if (b->is_in_arena) shared[n++] = b;
        if (b->last_step == p->steps.n || b->is_fixed) continue;
        b->next_spent = p->steps.at[b->last_step].spent;
        p->steps.at[b->last_step].spent = b;
    }
    if (n > 1) qsort(shared, n, sizeof(buffer *), by_falling_size);
    for (int64_t i = 0; i < n; i++) {
        place_in_gap(shared[i], placed, i);
        size_t end = shared[i]->offset + aligned_bytes(shared[i]);
        p->arena_bytes = end > p->arena_bytes ? end : p->arena_bytes;
    }
    kw_scope_close(&work);
}

/* nonzero, in two passes over blocks: one counts, and the other writes the coordinates. */
#include "convert.h"
#include "stage.h"

enum { BLOCK = 4096 };

typedef struct listing {
    const kw_tensor *x; /* Contiguous. */
    int64_t *counts;    /* Of each block, and then of those before it. */
    int64_t *out, n;    /* Each dimension's coordinates lie together. */
} listing;

static int64_t read_block(const listing *job, int64_t block, uint8_t *is_set) {
    int64_t n = cpu_min(BLOCK, job->x->numel - block * BLOCK);
    cpu_convert(is_set, KW_BOOL, (char *)kw_data(job->x) + block * BLOCK * kw_dtype_size(job->x->dtype), job->x->dtype,
                n);
    return n;
}

static void count_blocks(void *context, int64_t begin, int64_t end) {
    const listing *job = context;
    uint8_t is_set[BLOCK];
    for (int64_t block = begin; block < end; block++) {
        uint16_t count = 0;
        for (int64_t i = 0, n = read_block(job, block, is_set); i < n; i++) count += is_set[i] != 0;
        job->counts[block] = count;
    }
}

/* The coordinates of the row of a position are found once for all that fall in that row. */
static void list_blocks(void *context, int64_t begin, int64_t end) {
    const listing *job = context;
    int last = job->x->dim - 1;
    uint8_t is_set[BLOCK];
    for (int64_t block = begin; block < end; block++) {
        int64_t first = job->counts[block], positions[BLOCK + 1], n = 0, width = job->x->sizes[last];
        if (job->counts[block + 1] == first) continue;
        for (int64_t i = 0, length = read_block(job, block, is_set); i < length; i++) {
            positions[n] = block * BLOCK + i;
            n += is_set[i] != 0;
        }
        positions[n] = INT64_MAX;
        for (int64_t i = 0, stop; i < n; i = stop) {
            int64_t row = positions[i] / width, *across = job->out + last * job->n + first;
            for (stop = i; positions[stop] < (row + 1) * width; stop++) across[stop] = positions[stop] - row * width;
            for (int d = last - 1; d >= 0; row /= job->x->sizes[d--]) {
                int64_t coordinate = row % job->x->sizes[d], *to = job->out + d * job->n + first;
                for (int64_t k = i; k < stop; k++) to[k] = coordinate;
            }
        }
    }
}

static void nonzero(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, 0);
    if (x->dim == 0 || x->numel == 0 || kw_dtype_kind(x->dtype) == KW_KIND_OPAQUE) return kw_decline(c);
    int64_t n_blocks = cpu_ceil_div(x->numel, BLOCK);
    listing job = {cpu_contiguous(s, x, x->dtype), kw_alloc(s, n_blocks + 1, sizeof *job.counts)};
    if (!kw_ok(s)) return;
    cpu_parallel_for(n_blocks, 2 * CPU_GRAIN / BLOCK, count_blocks, &job);
    for (int64_t block = 0; block <= n_blocks; block++) {
        int64_t count = job.counts[block];
        job.counts[block] = job.n;
        job.n += count;
    }
    kw_tensor *out = kw_tensor_new(s, x->device, KW_INT64, KW_INTS(job.n, x->dim), (int64_t[]){1, cpu_max(job.n, 1)});
    kw_return(c, out);
    job.out = kw_data(out);
    if (kw_ok(s)) cpu_parallel_for(n_blocks, CPU_GRAIN / BLOCK, list_blocks, &job);
}

CPU_KERNELS({"aten::nonzero", nonzero});

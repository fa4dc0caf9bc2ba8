/* prim::iota and prim::random. */
#include "cpu.h"

static void count_up(void *context, int64_t begin, int64_t end) {
    int64_t *out = context;
    for (int64_t i = begin; i < end; i++) out[i] = i;
}

static void iota(kw_call *c) {
    kw_tensor *out = kw_arg_tensor(c, 0);
    cpu_parallel_for(out->numel, CPU_GRAIN, count_up, kw_data(out));
}

/* Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011). The
 * upper half of its counter is 0. */
static inline void philox(uint64_t seed, uint64_t counter, uint64_t out[2]) {
    uint32_t x0 = (uint32_t)counter, x1 = counter >> 32, x2 = 0, x3 = 0;
    uint32_t key0 = (uint32_t)seed, key1 = seed >> 32;
#pragma GCC unroll 10
    for (int round = 0; round < 10; round++) {
        uint64_t product0 = (uint64_t)0xD2511F53 * x0, product1 = (uint64_t)0xCD9E8D57 * x2;
        x0 = (uint32_t)(product1 >> 32) ^ x1 ^ key0;
        x1 = (uint32_t)product1;
        x2 = (uint32_t)(product0 >> 32) ^ x3 ^ key1;
        x3 = (uint32_t)product0;
        key0 += 0x9E3779B9;
        key1 += 0xBB67AE85;
    }
    out[0] = (uint64_t)x1 << 32 | x0;
    out[1] = (uint64_t)x3 << 32 | x2;
}

typedef struct random_job {
    uint64_t *out;
    uint64_t seed, offset;
} random_job;

static void draw_blocks(void *context, int64_t begin, int64_t end) {
    random_job job = *(const random_job *)context;
    for (int64_t i = begin; i < end; i++) philox(job.seed, job.offset + i, &job.out[2 * i]);
}

static void random_bits(kw_call *c) {
    enum { BLOCK_COST = 16 };
    kw_tensor *out = kw_arg_tensor(c, 0);
    random_job job = {kw_data(out), kw_arg_int(c, 1), kw_arg_int(c, 2)};
    cpu_parallel_for(out->numel / 2, cpu_grain_for(BLOCK_COST), draw_blocks, &job);
    if (out->numel % 2 != 0) {
        uint64_t last[2];
        philox(job.seed, job.offset + out->numel / 2, last);
        job.out[out->numel - 1] = last[0];
    }
}

CPU_KERNELS({"prim::iota", iota}, {"prim::random", random_bits});

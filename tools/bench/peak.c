/* The machine's peak float32 arithmetic: independent multiply-adds on registers, in every OpenMP thread. */

#include <keyway/private/clock.h>
#include <math.h>
#include <stdio.h>

enum { CHAINS = 12, STEPS = 200000, ROUNDS = 500 }; /* Twelve chains hide the latency, and fit in 16 registers. */

/* Defines a function that does the work on vectors of LANES, and returns the number of operations. */
#define MULTIPLY_ADDS(NAME, LANES)                                                                                     \
    static double NAME(void) {                                                                                         \
        typedef float vector __attribute__((vector_size(sizeof(float) * (LANES))));                                    \
        volatile vector unknown = {0.5F};                                                                              \
        vector x = unknown, chains[CHAINS];                                                                            \
        for (int i = 0; i < CHAINS; i++) chains[i] = unknown;                                                          \
        for (int step = 0; step < STEPS; step++) {                                                                     \
            _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) chains[i] = chains[i] * x + x;                   \
        }                                                                                                              \
        for (int i = 0; i < CHAINS; i++) unknown = chains[i];                                                          \
        return 2.0 * (LANES)*CHAINS * STEPS;                                                                           \
    }

MULTIPLY_ADDS(with_128_bits, 4)
#ifdef __x86_64__
__attribute__((target("avx2,fma"))) MULTIPLY_ADDS(with_256_bits, 8);
__attribute__((target("avx512f"))) MULTIPLY_ADDS(with_512_bits, 16);
#endif

static double with_widest_vectors(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f")) return with_512_bits();
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return with_256_bits();
#endif
    return with_128_bits();
}

int main(void) {
    double best = 0;
    for (int round = 0; round < ROUNDS; round++) {
        double start = milliseconds(), operations = 0;
#pragma omp parallel reduction(+ : operations)
        operations += with_widest_vectors();
        best = fmax(best, operations / (milliseconds() - start) / 1e6);
    }
    printf("gflops\t%.1f\n", best);
    return 0;
}

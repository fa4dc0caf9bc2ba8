/* Inputs and settings for the tests of the CPU backend. */
#pragma once

#include "support.h"
#include <criterion/parameterized.h>
#include <keyway/primitives.h>
#include <keyway/shapes.h>

/* Starts the runtime with `threads`, and no better an instruction set than the one numbered `isa`. */
void start_cpu(int isa, int threads);

enum { BEST_ISA = 2 };

/* A test that runs once for each instruction set, on three threads. */
#define TEST_EACH_ISA(suite, name)                                                                                     \
    static void suite##_##name##_body(void);                                                                           \
    ParameterizedTestParameters(suite, name) {                                                                         \
        static int isas[] = {0, 1, BEST_ISA};                                                                          \
        return cr_make_param_array(int, isas, KW_COUNT(isas));                                                         \
    }                                                                                                                  \
    ParameterizedTest(int *isa, suite, name, .fini = close_scope) {                                                    \
        start_cpu(*isa, 3);                                                                                            \
        suite##_##name##_body();                                                                                       \
    }                                                                                                                  \
    static void suite##_##name##_body(void)

kw_tensor *blank(kw_dtype dtype, kw_ints sizes);

/* Numbers in [-1, 1) for a float dtype, and integers in [-4, 4] for any other. They are the same in each run. */
kw_tensor *noise(kw_dtype dtype, kw_ints sizes);

/* The same values with the first dimension innermost; and with a gap after each element. */
kw_tensor *reversed_in_memory(kw_tensor *t);
kw_tensor *with_gaps(kw_tensor *t);

/* The values in row-major order. */
const double *doubles_of(kw_tensor *t);

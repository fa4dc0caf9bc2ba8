#include "samples.h"

#include <stdio.h>

void start_cpu(int isa, int threads) {
    static const char *const names[] = {"baseline", "avx2", "avx512"};
    char text[64];
    snprintf(text, sizeof text, "[cpu]\nisa = %s\n[runtime]\nthreads = %d\n", names[isa], threads);
    start_with_config(text);
    EXPECT_OK();
}

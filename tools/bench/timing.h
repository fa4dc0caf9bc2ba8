/* What the benchmarks' programs share. Each prints lines of `name<TAB>number` for its part to read. */
#pragma once

#include <time.h>

static inline double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

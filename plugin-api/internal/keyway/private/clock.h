/* The one clock behind every time that Keyway reports. */
#pragma once

#include <time.h>

/* It only goes forward, from an unknown start. */
static inline double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

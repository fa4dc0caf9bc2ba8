/* SLEEF has only vector forms of these, and bfloat16.c calls the plain ones wherever a loop is not vectorized. */
#include <math.h>

float sinf_u35(float x) {
    return sinf(x);
}

float cosf_u35(float x) {
    return cosf(x);
}

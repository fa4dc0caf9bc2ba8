/* FFTW's plans, each for a few signals that lie one after another in a buffer. */
#pragma once

#include <keyway/plugin.h>

typedef enum fft_kind { FFT_FORWARD, FFT_INVERSE, FFT_FROM_REAL, FFT_TO_REAL } fft_kind;

typedef struct fft_shape {
    int32_t kind, is_double;
    int32_t n, n_signals;
} fft_shape;

enum { FFT_ALIGNMENT = 64 };

/* How many elements a signal has on one side of its transform. */
static inline int64_t fft_length(fft_shape shape, bool is_output) {
    return shape.kind == (is_output ? FFT_FROM_REAL : FFT_TO_REAL) ? shape.n / 2 + 1 : shape.n;
}

static inline int64_t fft_element_size(fft_shape shape, bool is_output) {
    return (shape.is_double ? 8 : 4) * (shape.kind == (is_output ? FFT_TO_REAL : FFT_FROM_REAL) ? 1 : 2);
}

typedef struct fft_plan fft_plan;

/* Whether the libraries can be opened. */
bool fft_is_available(void);

/* The scope holds a reference. NULL on failure. */
const fft_plan *fft_plan_for(kw_scope *s, fft_shape shape);

/* On any thread. Both buffers are aligned, and the input is overwritten. */
void fft_execute(const fft_plan *plan, void *input, void *output);

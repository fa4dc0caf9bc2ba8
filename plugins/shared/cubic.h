/* Keys' cubic kernel with a = -0.75, which PyTorch's bicubic modes use. */
#pragma once

enum { CUBIC_TAPS = 4 };

/* For a point t past the second of four samples, their weights are these polynomials in t, highest power first. */
static const double cubic_weights[CUBIC_TAPS][4] = {
    {-0.75, 1.5, -0.75, 0},
    {1.25, -2.25, 0, 1},
    {-1.25, 1.5, 0.75, 0},
    {0.75, -0.75, 0, 0},
};

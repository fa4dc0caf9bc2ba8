/* A window that slides over images. Those of lower rank are 3-D ones with leading sizes of 1. */
#pragma once

#include "stage.h"

enum { WINDOW_RANK = 3 };

typedef struct window_axis {
    int64_t image, count; /* The sizes of the input and of the output. */
    int64_t kernel, stride, padding, dilation;
} window_axis;

/* Arguments that a shape rule has checked. A list of one stands for every axis. */
typedef struct window_lists {
    kw_ints kernel, stride, padding, dilation;
} window_lists;

static inline int64_t list_entry(kw_ints list, int back) {
    return list.at[list.n == 1 ? 0 : list.n - back];
}

static inline void read_window(window_axis axes[WINDOW_RANK], int rank, const kw_tensor *input, const kw_tensor *out,
                               window_lists lists) {
    for (int back = 1; back <= WINDOW_RANK; back++) {
        window_axis *axis = &axes[WINDOW_RANK - back];
        *axis = (window_axis){1, 1, 1, 1, 0, 1};
        if (back > rank) continue;
        *axis = (window_axis){cpu_size_back(input, back),      cpu_size_back(out, back),
                              list_entry(lists.kernel, back),  list_entry(lists.stride, back),
                              list_entry(lists.padding, back), list_entry(lists.dilation, back)};
    }
}

/* A window that slides over images. Those of lower rank are 3-D ones with leading sizes of 1. */
#pragma once

#include "stage.h"

enum { WINDOW_RANK = 3 };

/* The data of a kernel that serves several ranks: &window_ranks[2]. */
static const int window_ranks[] = {0, 1, 2, 3};

typedef struct window_axis {
    int64_t image, count; /* The sizes of the input and of the output. */
    int64_t kernel, stride, padding, dilation;
    int64_t step; /* From one element of the input to the next. */
} window_axis;

/* Arguments that a shape rule has checked. A list of one stands for every axis. */
typedef struct window_lists {
    kw_ints kernel, stride, padding, dilation;
} window_lists;

static inline int64_t list_entry(kw_ints list, int back) {
    return list.at[list.n == 1 ? 0 : list.n - back];
}

static inline void read_window(window_axis axes[WINDOW_RANK], int rank, const kw_tensor *input, kw_ints out_sizes,
                               window_lists lists) {
    for (int back = 1; back <= WINDOW_RANK; back++) {
        window_axis *axis = &axes[WINDOW_RANK - back];
        *axis = (window_axis){1, 1, 1, 1, 0, 1};
        if (back > rank) continue;
        *axis = (window_axis){cpu_size_back(input, back),      out_sizes.at[out_sizes.n - back],
                              list_entry(lists.kernel, back),  list_entry(lists.stride, back),
                              list_entry(lists.padding, back), list_entry(lists.dilation, back),
                              cpu_stride_back(input, back)};
    }
}

/* Where a tap of the window at `place` falls in the input. It may be outside. */
static inline int64_t tap_position(const window_axis *axis, int64_t place, int64_t tap) {
    return place * axis->stride - axis->padding + tap * axis->dilation;
}

static inline bool is_in_image(const window_axis *axis, int64_t position) {
    return (uint64_t)position < (uint64_t)axis->image;
}

/* A position among the outputs of a batch. */
typedef struct window_place {
    int64_t sample, at[WINDOW_RANK];
} window_place;

static inline window_place place_numbered(const window_axis axes[WINDOW_RANK], int64_t number) {
    window_place place;
    for (int i = WINDOW_RANK - 1; i >= 0; i--) {
        place.at[i] = number % axes[i].count;
        number /= axes[i].count;
    }
    place.sample = number;
    return place;
}

static inline void next_place(const window_axis axes[WINDOW_RANK], window_place *place) {
    for (int i = WINDOW_RANK - 1; i >= 0; i--) {
        if (++place->at[i] < axes[i].count) return;
        place->at[i] = 0;
    }
    place->sample++;
}

/* A window that slides over the last one to three dimensions of a tensor: the geometry of convolution and pooling. */
#pragma once

#include "extents.h"
#include <keyway/call.h>

enum { MAX_WINDOW_RANK = 3 };

typedef struct aten_window {
    int rank;
    int64_t kernel[MAX_WINDOW_RANK];
    int64_t stride[MAX_WINDOW_RANK];
    int64_t padding[MAX_WINDOW_RANK];
    int64_t dilation[MAX_WINDOW_RANK];
    int64_t image[MAX_WINDOW_RANK]; /* The sizes that it slides over, without padding. */
    int64_t count[MAX_WINDOW_RANK]; /* How many places it stops at. */
} aten_window;

/* One of a window's arrays: WINDOW_INTS(w, kernel). */
#define WINDOW_INTS(w, field) ((kw_ints){(w)->field, (w)->rank})

/* The c->data of a row that needs only the rank: &aten_window_ranks[2]. */
extern const int aten_window_ranks[MAX_WINDOW_RANK + 1];

/* From the first element that the window reads to the last. */
static inline int64_t aten_window_span(const aten_window *w, int axis) {
    return w->dilation[axis] * (w->kernel[axis] - 1) + 1;
}

/* Fills one of w's arrays from an argument that has one number for each axis, or one for all. */
void aten_window_read(kw_scope *s, const aten_window *w, int64_t *field, kw_ints given, const char *name,
                      int64_t least);

/* Sets w->image, and w->count to the places that fit in it, of which there must be one. With `round_up`, the
 * last may overhang the padding. */
bool aten_window_place(kw_scope *s, aten_window *w, kw_ints image, bool round_up);

/* Checks that `x` is [batch, channels, image...] or [channels, image...]. With `filled`, only the batch may be empty.
 */
bool aten_expect_images(kw_scope *s, const kw_tensor *x, int rank, bool filled);

/* [..., image...] as [..., count..., kernel...]: a view of it, or of a copy that is padded with `fill`. */
kw_tensor *aten_unfold(kw_scope *s, const aten_window *w, kw_tensor *x, kw_value fill);

/* The adjoint of aten_unfold, from [..., kernel and count, flattened] to [..., image...], not contiguous. */
kw_tensor *aten_fold(kw_scope *s, const aten_window *w, kw_tensor *columns);

/* The position of each element among `sizes`, in row-major order, on the device of `like`. */
kw_tensor *aten_positions(kw_scope *s, const kw_tensor *like, kw_ints sizes);

/* Checks a call that starts with the arguments of aten::convolution, for an input that is first given these margins. */
bool aten_convolution_sizes(kw_call *c, kw_ints margins, aten_extents *sizes);

/* The greatest along `dim`, which goes, and its element of `positions`: the first of equal numbers, the last of NaNs.
 */
kw_tuple aten_winners(kw_scope *s, kw_tensor *values, kw_tensor *positions, int64_t dim);

/* Zeros of [..., image...], with each of `values` put or added at the position that `indices` gives. */
kw_tensor *aten_to_winners(kw_scope *s, kw_tensor *values, kw_tensor *indices, kw_ints image, bool adds);

/* The padding that the windows reach on the far side. */
int64_t aten_far_padding(const aten_window *w, int axis);

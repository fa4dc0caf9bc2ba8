/* Max pooling's rarer forms, which go by the position of each window's winner in its image. */
#include "brief.h"
#include "window.h"

kw_tuple aten_winners(kw_scope *s, kw_tensor *values, kw_tensor *positions, int64_t dim) {
    kw_tuple best = kw_max_dim_ex(s, values, dim, true);
    kw_tensor *of_nans = kw_amax_ex(s, kw_mul(s, positions, kw_isnan(s, values)), KW_INTS(dim), true);
    kw_tensor *winners = kw_where(s, kw_isnan(s, best.at[0]), of_nans, kw_gather(s, positions, dim, best.at[1]));
    return TUPLE(kw_squeeze_dim(s, best.at[0], dim), kw_squeeze_dim(s, winners, dim));
}

kw_tensor *aten_to_winners(kw_scope *s, kw_tensor *values, kw_tensor *indices, kw_ints image, bool adds) {
    aten_expect_sizes(s, indices, "indices", kw_sizes(values));
    aten_expect_dtype(s, indices, "indices", KW_INT64);
    aten_extents sizes;
    kw_tensor *zeros = kw_new_zeros(s, values, aten_join(&sizes, aten_sizes_but_last(values, image.n), image));
    kw_tensor *flat[] = {zeros, indices, values};
    for (int i = 0; i < KW_COUNT(flat); i++) flat[i] = kw_flatten_ex(s, flat[i], -image.n, -1);
    return kw_view_as(s, (adds ? kw_scatter_add : kw_scatter)(s, flat[0], -1, flat[1], flat[2]), zeros);
}

/* (grad_output, self, ..., indices) */
static void pool_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int rank = *(const int *)c->data;
    if (!aten_expect_images(s, ARG(1), rank, true)) return;
    kw_tensor *sums =
        aten_to_winners(s, aten_widen(s, ARG(0)), ARG(c->n_args - 1), aten_last_sizes(ARG(1), rank), true);
    aten_expect_sizes(s, sums, "the gradient", kw_sizes(ARG(1)));
    kw_return(c, aten_finish_like(s, sums, ARG(1)));
}

static void unpool(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int rank = *(const int *)c->data;
    if (aten_expect_images(s, ARG(0), rank, true) &&
        KW_CHECK(s, c->args[2].n == (uint32_t)rank, "output_size must be %d sizes", rank))
        kw_return(c, aten_finish_like(s, aten_to_winners(s, ARG(0), ARG(1), kw_arg_ints(c, 2), false), ARG(0)));
}

/* Graham (2014): the windows start at evenly spaced points, shifted by a sample and rounded down. The last is at the
 * end. */
static kw_tensor *window_starts(kw_scope *s, kw_tensor *shift, int64_t room, int64_t n) {
    double step = n > 1 ? (double)room / (double)(n - 1) : 0;
    kw_tensor *counting = aten_range(s, shift, 0, n);
    kw_tensor *starts =
        kw_sub(s, kw_trunc(s, scaled(s, kw_add(s, shift, counting), step)), kw_trunc(s, scaled(s, shift, step)));
    return kw_masked_fill(s, aten_cast(s, starts, KW_INT64), kw_eq_scalar(s, counting, kw_int(n - 1)), kw_int(room));
}

/* (self, kernel_size, output_size, random_samples). A plane's samples start with the width's in 2-D, and end so in 3-D.
 */
static void fractional_pool(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int rank = *(const int *)c->data;
    kw_tensor *x = ARG(0), *positions = kw_number(s, kw_int(0));
    aten_window w = {rank};
    aten_window_read(s, &w, w.kernel, kw_arg_ints(c, 1), "kernel_size", 1);
    aten_window_read(s, &w, w.count, kw_arg_ints(c, 2), "output_size", 1);
    if (!aten_expect_images(s, x, rank, true) || !aten_expect_float(s, x, "the input")) return;
    aten_expect_dtype(s, ARG(3), "random_samples", x->dtype);
    int64_t batch = x->dim == rank + 2 ? x->sizes[0] : 1, n_planes = aten_volume(aten_sizes_but_last(x, rank));
    kw_tensor *samples =
        kw_reshape(s, kw_narrow(s, aten_widen(s, kw_detach(s, ARG(3))), 0, 0, batch), KW_INTS(n_planes, rank));
    aten_extents output_sizes;
    kw_ints output = aten_join(&output_sizes, aten_sizes_but_last(x, rank), WINDOW_INTS(&w, count));
    for (int i = 0; i < rank; i++) {
        (void)KW_CHECK(s, w.count[i] + w.kernel[i] - 1 <= x->sizes[x->dim - rank + i],
                       "%s is too small for the kernel and the output", kw_tensor_text(s, x));
    }
    if (c->shape_only)
        return aten_return_all(c, TUPLE(aten_empty(s, x, x->dtype, output, KW_CONTIGUOUS_FORMAT),
                                        aten_empty(s, x, KW_INT64, output, KW_CONTIGUOUS_FORMAT)));
    for (int i = 0; i < rank && kw_ok(s); i++) {
        int64_t size = x->sizes[x->dim - rank + i];
        kw_tensor *starts =
            window_starts(s, kw_narrow(s, samples, 1, rank == 2 ? 1 - i : i, 1), size - w.kernel[i], w.count[i]);
        aten_extents sizes = aten_ones(1 + 2 * rank);
        sizes.at[0] = n_planes, sizes.at[1 + i] = w.count[i], sizes.at[1 + rank + i] = w.kernel[i];
        kw_tensor *along =
            kw_view(s, kw_add(s, kw_unsqueeze(s, starts, 2), aten_range(s, x, 0, w.kernel[i])), aten_ints(&sizes));
        positions = kw_add_ex(s, along, positions, kw_int(size));
    }
    kw_tensor *planes = kw_reshape(s, x, KW_INTS(n_planes, aten_volume(aten_last_sizes(x, rank))));
    positions = kw_flatten_ex(s, positions, -rank, -1);
    kw_tensor *windows = kw_view_as(s, kw_gather(s, planes, 1, kw_flatten_ex(s, positions, 1, -1)), positions);
    kw_tuple best = aten_winners(s, windows, positions, -1);
    aten_return_all(c, TUPLE(kw_view(s, best.at[0], output), kw_view(s, best.at[1], output)));
}

ATEN_RULES(PLANNED("adaptive_max_pool2d_backward", pool_backward, &aten_window_ranks[2]),
           PLANNED("adaptive_max_pool3d_backward", pool_backward, &aten_window_ranks[3]),
           PLANNED("fractional_max_pool2d_backward", pool_backward, &aten_window_ranks[2]),
           PLANNED("fractional_max_pool3d_backward", pool_backward, &aten_window_ranks[3]),
           SHAPED("fractional_max_pool2d", fractional_pool, &aten_window_ranks[2]),
           SHAPED("fractional_max_pool3d", fractional_pool, &aten_window_ranks[3]),
           PLANNED("max_unpool2d", unpool, &aten_window_ranks[2]),
           PLANNED("max_unpool3d", unpool, &aten_window_ranks[3]));

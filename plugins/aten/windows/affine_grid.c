/* The grid that makes grid_sampler apply an affine map to each image of a batch. */
#include "aten.h"
#include "formula.h"

/* The centres of n pixels, in an image that spans [-1, 1] between its corner pixels' centres, or else its edges. */
static kw_tensor *centres(kw_scope *s, const kw_tensor *like, int64_t n, bool align_corners) {
    double end = n <= 1 ? 0 : align_corners ? 1 : (double)(n - 1) / (double)n;
    return kw_linspace_ex(s, kw_float(-end), kw_float(end), n, like->dtype, KW_NO_LAYOUT, like->device, kw_none());
}

/* Each point is theta times (x, y, 1) or (x, y, z, 1), where x runs along the last dimension. */
static void affine_grid(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *theta = kw_arg_tensor(c, 0);
    kw_ints size = kw_arg_ints(c, 1);
    int64_t rank = size.n - 2;
    if (!KW_CHECK(s, rank == 2 || rank == 3, "size must be 4 or 5 numbers, not %s", kw_ints_text(s, size))) return;
    aten_expect_float(s, theta, "theta");
    aten_expect_sizes(s, theta, "theta", KW_INTS(size.at[0], rank, rank + 1));
    kw_ints image = aten_ints_between(size, 2, size.n);
    kw_tensor *coordinates[4];
    for (int64_t i = 0; i < rank; i++) {
        int64_t dim = rank - 1 - i;
        kw_tensor *along = aten_along(s, centres(s, theta, image.at[dim], kw_arg_bool(c, 2)), dim, rank);
        coordinates[i] = kw_expand(s, along, image);
    }
    coordinates[rank] = aten_constant(s, theta, theta->dtype, image, kw_int(1));
    kw_tensor *points = kw_stack_ex(s, (kw_tensors){coordinates, rank + 1}, -1);
    kw_tensor *rows = kw_flatten_ex(s, points, 0, -2);
    kw_tensor *mapped = kw_matmul(s, rows, kw_transpose(s, theta, 1, 2));
    kw_return(c, kw_unflatten(s, mapped, 1, image));
}

ATEN_RULES(DECOMPOSED("affine_grid_generator", affine_grid));

/* Between floats and integers, in PyTorch's order of roundings. */
#include "quantized.h"

#include <math.h>

interval interval_of(kw_scope *s, kw_dtype dtype) {
    bool is_integer =
        kw_dtype_exists(dtype) && (kw_dtype_kind(dtype) == KW_KIND_INTEGER || kw_dtype_kind(dtype) == KW_KIND_OPAQUE);
    if (!KW_CHECK(s, is_integer && kw_dtype_size(dtype) <= 4, "quantized values are integers of up to 32 bits, not %s",
                  kw_dtype_name(dtype))) {
        return (interval){0, 0};
    }
    int64_t count = (int64_t)1 << 8 * kw_dtype_size(dtype);
    int64_t min = kw_dtypes[dtype].is_signed ? -count / 2 : 0;
    return (interval){min, min + count - 1};
}

bool check_scale(kw_scope *s, double scale) {
    return KW_CHECK(s, scale > 0 && isfinite((float)scale) && isfinite(1 / (float)scale),
                    "a scale must be positive, and finite in float32 as must its inverse, but one is %g", scale);
}

bool check_zero_point(kw_scope *s, double zero_point, kw_dtype dtype) {
    interval held = interval_of(s, dtype);
    return KW_CHECK(s, zero_point >= (double)held.min && zero_point <= (double)held.max,
                    "the zero point %.17g is outside the range of %s, %" PRId64 " to %" PRId64, zero_point,
                    kw_dtype_name(dtype), held.min, held.max);
}

affine uniform_map(kw_scope *s, double scale, int64_t zero_point) {
    kw_tensor *scales = kw_scalar(s, scale);
    return (affine){scales, zero_point ? kw_number(s, kw_int(zero_point)) : NULL};
}

kw_tensor *along_axis(kw_scope *s, kw_tensor *vector, const kw_tensor *t, int64_t axis) {
    if (!vector) return NULL;
    if (!KW_CHECK(s, axis >= 0 && axis < t->dim, "%s has no axis %" PRId64, kw_tensor_text(s, t), axis) ||
        !KW_CHECK(s, vector->dim == 1 && vector->numel == t->sizes[axis],
                  "axis %" PRId64 " of %s needs a vector of %" PRId64 " items, not %s", axis, kw_tensor_text(s, t),
                  t->sizes[axis], kw_tensor_text(s, vector))) {
        return kw_placeholder();
    }
    int64_t sizes[KW_MAX_DIMS];
    for (int64_t d = 0; d < t->dim; d++) sizes[d] = d == axis ? vector->numel : 1;
    return kw_reshape(s, vector, (kw_ints){sizes, t->dim});
}

/* A wrapped number already takes the dtype of whatever it meets. */
static kw_tensor *in_float32(kw_scope *s, kw_tensor *t) {
    return t->flags & KW_IS_WRAPPED_NUMBER ? t : kw_to(s, t, KW_FLOAT32);
}

static kw_tensor *inverse_of(kw_scope *s, kw_tensor *scales) {
    if (scales->flags & KW_IS_WRAPPED_NUMBER) return kw_scalar(s, 1 / (float)*(const double *)kw_data(scales));
    return kw_reciprocal(s, kw_to(s, scales, KW_FLOAT32));
}

kw_tensor *to_integers(kw_scope *s, kw_tensor *x, affine map, interval limits, kw_dtype dtype) {
    kw_tensor *inverse = inverse_of(s, map.scales);
    kw_tensor *steps = kw_mul(s, kw_to(s, x, KW_FLOAT32), inverse);
    bool shifts_first = map.zero_points && kw_is_inexact(map.zero_points->dtype);
    if (shifts_first) steps = kw_add(s, steps, in_float32(s, map.zero_points));
    steps = kw_round(s, kw_nan_to_num(s, steps));
    /* float32 holds neither every 32-bit zero point nor the limits. */
    if (dtype == KW_INT32) steps = kw_to(s, kw_clamp_ex(s, steps, kw_float(-0x1p33), kw_float(0x1p33)), KW_INT64);
    if (map.zero_points && !shifts_first) steps = kw_add(s, steps, map.zero_points);
    return kw_to(s, kw_clamp_ex(s, steps, kw_int(limits.min), kw_int(limits.max)), dtype);
}

kw_tensor *to_floats(kw_scope *s, kw_tensor *integers, affine map) {
    kw_tensor *steps = kw_to(s, integers, KW_FLOAT32);
    if (map.zero_points) steps = kw_sub(s, steps, in_float32(s, map.zero_points));
    return kw_mul(s, steps, in_float32(s, map.scales));
}

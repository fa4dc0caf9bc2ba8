#include "make.h"
#include "extents.h"

#include <float.h>
#include <keyway/ops.h>
#include <keyway/private/float8.h>
#include <keyway/shapes.h>
#include <math.h>

kw_tensor *aten_cast(kw_scope *s, kw_tensor *t, kw_dtype dtype) {
    if (t->dtype == dtype) return t;
    return kw__to_copy_ex(s, t, dtype, KW_NO_LAYOUT, KW_NO_DEVICE, kw_none(), false, KW_NO_FORMAT);
}

const int64_t *aten_strides_for(kw_scope *s, const kw_tensor *like, kw_ints sizes, kw_memory_format format,
                                int64_t room[KW_MAX_DIMS]) {
    if (format == KW_NO_FORMAT || format == KW_CONTIGUOUS_FORMAT || !kw_ok(s)) return NULL;
    if (format != KW_PRESERVE_FORMAT) {
        kw_strides_in(s, sizes, format, room);
        return room;
    }
    if (!KW_CHECK(s, like != NULL, "preserve_format needs a tensor whose strides it can follow")) return NULL;
    if (like->dim != sizes.n) return NULL;
    if (kw_same_ints(kw_sizes(like), sizes) && kw_is_dense(like)) return like->strides;
    kw_strides_like(sizes, KW_VALUES(kw_tensor_value(like)), room);
    return room;
}

kw_tensor *aten_empty(kw_scope *s, const kw_tensor *like, kw_dtype dtype, kw_ints sizes, kw_memory_format format) {
    int64_t room[KW_MAX_DIMS];
    const int64_t *strides = aten_strides_for(s, like, sizes, format, room);
    return kw_tensor_new(s, like->device, dtype, sizes, strides);
}

/* How long a storage must be to hold a dense tensor of these sizes at the offset of `t`. */
static size_t bytes_needed(kw_scope *s, const kw_tensor *t, kw_ints sizes) {
    int64_t numel = 1;
    bool overflows = false;
    for (int64_t i = 0; i < sizes.n; i++) {
        if (!KW_CHECK(s, sizes.at[i] >= 0, "the sizes %s must not be negative", kw_ints_text(s, sizes))) return 0;
        if (sizes.at[i] == 0) return 0;
        overflows |= __builtin_mul_overflow(numel, sizes.at[i], &numel);
    }
    int64_t bytes = 0;
    overflows |= __builtin_add_overflow(numel, t->offset, &numel);
    overflows |= __builtin_mul_overflow(numel, kw_dtype_size(t->dtype), &bytes);
    return KW_CHECK(s, !overflows, "the sizes %s are too large", kw_ints_text(s, sizes)) ? (size_t)bytes : 0;
}

void aten_restride(kw_scope *s, kw_tensor *t, kw_ints sizes, const int64_t *strides) {
    if (!KW_CHECK(s, sizes.n <= KW_MAX_DIMS, "%" PRId64 " dimensions are more than %d", sizes.n, KW_MAX_DIMS)) return;
    size_t bytes = bytes_needed(s, t, sizes);
    if (bytes > t->storage->bytes) kw_storage_grow(s, t->storage, bytes);
    kw_tensor_rebind(s, t, kw_tensor_view(s, t, t->dtype, sizes, strides, t->offset));
}

kw_tensor *aten_resize_out(kw_scope *s, kw_tensor *out, kw_ints sizes, const int64_t *strides) {
    if (!kw_same_ints(kw_sizes(out), sizes)) aten_restride(s, out, sizes, strides);
    return out;
}

double aten_largest_float(kw_dtype dtype) {
    switch (kw_real_dtype(dtype)) {
    case KW_FLOAT16: return 65504;
    case KW_BFLOAT16: return 0x1.fep127;
    case KW_FLOAT32: return FLT_MAX;
    case KW_FLOAT8_E8M0FNU: return 0x1p127;
    default: return is_float8(dtype) ? float8_to_float(dtype, float8_format_of(dtype).largest) : DBL_MAX;
    }
}

static bool fits_float(double x, kw_dtype dtype) {
    return !isfinite(x) || fabs(x) <= aten_largest_float(dtype);
}

/* An unsigned dtype takes a negative integer, which wraps around, but no negative float. */
static bool fits_integer(kw_value number, kw_dtype dtype) {
    bool is_signed = kw_dtypes[dtype].is_signed;
    int bits = 8 * (int)kw_dtype_size(dtype) - is_signed;
    if (number.tag == KW_TAG_INT) {
        return bits >= 63 || (number.i < 1LL << bits && number.i >= !is_signed - (1LL << bits));
    }
    double x = kw_as_float(number);
    double limit = ldexp(1, bits);
    return x < limit && x >= (is_signed ? -limit : 0);
}

static bool fits(kw_value number, kw_dtype dtype) {
    double imaginary = number.tag == KW_TAG_COMPLEX ? number.floats[1] : 0;
    switch (kw_dtype_kind(dtype)) {
    case KW_KIND_INTEGER: return imaginary == 0 && fits_integer(number, dtype);
    case KW_KIND_FLOAT: return imaginary == 0 && fits_float(kw_as_float(number), dtype);
    case KW_KIND_COMPLEX: return fits_float(imaginary, dtype) && fits_float(kw_as_float(number), dtype);
    default: return true;
    }
}

bool aten_check_fits(kw_scope *s, kw_value number, kw_dtype dtype) {
    return KW_CHECK(s, fits(number, dtype), "the value %s cannot be converted to %s without overflow",
                    kw_value_text(s, number), kw_dtype_name(dtype));
}

kw_tensor *aten_empty_in_order(kw_scope *s, const kw_tensor *like, kw_dtype dtype, kw_ints sizes, kw_ints order) {
    int64_t strides[KW_MAX_DIMS], stride = 1;
    for (int64_t i = order.n - 1; i >= 0; i--) {
        strides[order.at[i]] = stride;
        stride = aten_checked_product(s, stride, sizes.at[order.at[i]] ?: 1);
    }
    return kw_tensor_new(s, like->device, dtype, sizes, strides);
}

/* Fourier transforms in O(n log n), as products with small DFT matrices. */
#include "aten.h"
#include "extents.h"
#include "formula.h"
#include <math.h>

enum { MAX_RADIX = 64, NO_DIM = -1 };
enum { FORWARD = -1, INVERSE = 1 };
enum { UNSCALED, BY_ROOT_N, BY_N };

/* exp(2 pi i k / n). Reducing k first keeps the angle accurate however long the signal is. */
static void put_root(double *parts, int64_t k, int64_t n) {
    double angle = 2 * M_PI * (double)(k % n) / (double)n;
    parts[0] = cos(angle);
    parts[1] = sin(angle);
}

/* The matrix of exp(sign 2 pi i j k / n). */
static kw_tensor *roots(kw_scope *s, const kw_tensor *like, int64_t rows, int64_t columns, int64_t n, int sign) {
    double *parts = kw_alloc(s, rows * columns, 2 * sizeof(double));
    for (int64_t i = 0; parts && i < rows * columns; i++)
        put_root(parts + 2 * i, sign * (i / columns) * (i % columns), n);
    return aten_table(s, like, parts, KW_COMPLEX128, like->dtype, KW_INTS(rows, columns));
}

/* exp(sign pi i j^2 / n), for `count` values of j from `first`. */
static kw_tensor *chirp(kw_scope *s, const kw_tensor *like, int64_t first, int64_t count, int64_t n, int sign) {
    double *parts = kw_alloc(s, count, 2 * sizeof(double));
    for (int64_t i = 0; parts && i < count; i++) put_root(parts + 2 * i, sign * (first + i) * (first + i), 2 * n);
    return aten_table(s, like, parts, KW_COMPLEX128, like->dtype, KW_INTS(1, count));
}

static kw_tensor *transform_rows(kw_scope *s, kw_tensor *x, int sign);

/* Bluestein: as 2 j k = j^2 + k^2 - (k - j)^2, a transform of any length is a convolution with a chirp, which
 * transforms of a power-of-two length compute. */
static kw_tensor *transform_by_convolution(kw_scope *s, kw_tensor *x, int sign) {
    int64_t n = x->sizes[1];
    int64_t length = 1;
    while (length < 2 * n - 1) length *= 2;
    kw_tensor *phases = chirp(s, x, 0, n, n, sign);
    kw_tensor *padded = kw_constant_pad_nd(s, kw_mul(s, x, phases), KW_INTS(0, length - n));
    kw_tensor *signal = transform_rows(s, padded, FORWARD);
    kw_tensor *filter = transform_rows(s, chirp(s, x, 1 - n, length, n, -sign), FORWARD);
    kw_tensor *convolved = transform_rows(s, kw_mul(s, signal, filter), INVERSE);
    kw_tensor *wanted = kw_mul(s, kw_narrow(s, convolved, 1, n - 1, n), phases);
    return kw_mul_scalar(s, wanted, kw_float(1.0 / (double)length));
}

/* The unscaled transform of each row of a complex matrix. Cooley and Tukey: with a row viewed as radix by m,
 * transform the columns, multiply by twiddle factors, transform the rows, and transpose. */
static kw_tensor *transform_rows(kw_scope *s, kw_tensor *x, int sign) {
    if (!kw_ok(s)) return x;
    int64_t rows = x->sizes[0];
    int64_t n = x->sizes[1];
    if (n <= MAX_RADIX) return kw_mm(s, x, roots(s, x, n, n, n, sign));
    int64_t radix = MAX_RADIX;
    while (n % radix != 0) radix--;
    if (radix == 1) return transform_by_convolution(s, x, sign);
    int64_t m = n / radix;
    kw_tensor *blocks = kw_reshape(s, x, KW_INTS(rows, radix, m));
    kw_tensor *columns = kw_matmul(s, roots(s, x, radix, radix, radix, sign), blocks);
    kw_tensor *twiddled = kw_mul(s, columns, roots(s, x, radix, m, n, sign));
    kw_tensor *parts = transform_rows(s, kw_reshape(s, twiddled, KW_INTS(rows * radix, m)), sign);
    blocks = kw_view(s, parts, KW_INTS(rows, radix, m));
    return kw_reshape(s, kw_transpose(s, blocks, 1, 2), KW_INTS(rows, n));
}

static kw_tensor *transform_last(kw_scope *s, kw_tensor *x, int sign) {
    kw_tensor *rows = kw_reshape(s, x, KW_INTS(aten_volume(aten_sizes_but_last(x, 1)), kw_size(s, x, -1)));
    return kw_view(s, transform_rows(s, rows, sign), kw_sizes(x));
}

static kw_tensor *transform_each(kw_scope *s, kw_tensor *x, kw_ints dims, int sign) {
    for (int64_t i = 0; i < dims.n; i++) {
        kw_tensor *spectrum = transform_last(s, kw_movedim(s, x, dims.at[i], -1), sign);
        x = kw_movedim(s, spectrum, -1, dims.at[i]);
    }
    return x;
}

/* The operators start with (self, dim, normalization). */
static bool check_arguments(kw_call *c, bool is_complex) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, 0);
    kw_ints dims = kw_arg_ints(c, 1);
    int64_t normalization = kw_arg_int(c, 2);
    bool fits =
        is_complex ? kw_dtype_kind(x->dtype) == KW_KIND_COMPLEX : x->dtype == KW_FLOAT32 || x->dtype == KW_FLOAT64;
    (void)KW_CHECK(s, fits, "the input must be %s, but is %s", is_complex ? "complex" : "float32 or float64",
                   kw_tensor_text(s, x));
    (void)KW_CHECK(s, dims.n > 0, "there must be a dimension to transform");
    for (int64_t i = 0; i < dims.n; i++) {
        (void)KW_CHECK(s, dims.at[i] >= 0 && dims.at[i] < x->dim && x->sizes[dims.at[i]] > 0,
                       "%s has no elements along dimension %" PRId64, kw_tensor_text(s, x), dims.at[i]);
    }
    kw_dim_mask(s, dims, x->dim);
    return KW_CHECK(s, normalization >= UNSCALED && normalization <= BY_N,
                    "normalization must be 0, 1 or 2, not %" PRId64, normalization);
}

/* In PyTorch's results the transformed dimensions are inside the others, and both kinds keep the input's order.
 * The one that a real transform halves is innermost. */
static kw_ints result_order(kw_scope *s, aten_extents *order, const kw_tensor *x, kw_ints dims, int64_t halved) {
    uint64_t transformed = kw_dim_mask(s, dims, x->dim);
    aten_extents by_stride, inner = {0};
    aten_stride_order(&by_stride, kw_strides(x));
    order->n = 0;
    for (int64_t i = 0; i < by_stride.n; i++) {
        int64_t dim = by_stride.at[i];
        if (dim != halved) aten_push(transformed >> dim & 1 ? &inner : order, dim);
    }
    aten_extend(order, aten_ints(&inner));
    if (halved != NO_DIM) aten_push(order, halved);
    return aten_ints(order);
}

/* Whether the call is for its shapes alone. Its result then has `n` elements along the halved dimension. */
static bool return_if_shape_only(kw_call *c, kw_dtype dtype, int64_t halved, int64_t n) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, 0);
    if (!c->shape_only) return false;
    aten_extents order, sizes = aten_spliced(kw_sizes(x), 0, 0, KW_NO_INTS);
    if (halved != NO_DIM) sizes.at[halved] = n;
    kw_return(
        c, aten_empty_in_order(s, x, dtype, aten_ints(&sizes), result_order(s, &order, x, kw_arg_ints(c, 1), halved)));
    return true;
}

/* Returns y, normalized for a signal with the sizes of `signal`. */
static void return_normalized(kw_call *c, kw_tensor *y, const kw_tensor *signal, int64_t halved) {
    kw_scope *s = kw_call_scope(c);
    kw_ints dims = kw_arg_ints(c, 1);
    double n = 1;
    for (int64_t i = 0; i < dims.n; i++) n *= (double)kw_size(s, signal, dims.at[i]);
    const double divisors[] = {[UNSCALED] = 1, [BY_ROOT_N] = sqrt(n), [BY_N] = n};
    kw_tensor *scaled = kw_mul_scalar(s, y, kw_float(1 / divisors[kw_arg_int(c, 2)]));
    aten_extents order;
    kw_return(c, aten_finish_in_order(s, scaled, y->dtype, result_order(s, &order, kw_arg_tensor(c, 0), dims, halved)));
}

static void complex_to_complex(kw_call *c) {
    if (!check_arguments(c, true)) return;
    kw_tensor *x = kw_arg_tensor(c, 0);
    if (return_if_shape_only(c, x->dtype, NO_DIM, 0)) return;
    int sign = kw_arg_bool(c, 3) ? FORWARD : INVERSE;
    return_normalized(c, transform_each(kw_call_scope(c), x, kw_arg_ints(c, 1), sign), x, NO_DIM);
}

static void real_to_complex(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (!check_arguments(c, false)) return;
    kw_tensor *x = kw_arg_tensor(c, 0);
    kw_ints dims = kw_arg_ints(c, 1);
    int64_t last = dims.at[dims.n - 1];
    int64_t n_bins = kw_arg_bool(c, 3) ? x->sizes[last] / 2 + 1 : x->sizes[last];
    kw_dtype dtype = kw_promote_types(x->dtype, KW_COMPLEX64);
    if (return_if_shape_only(c, dtype, last, n_bins)) return;
    kw_tensor *y = kw_narrow(s, transform_each(s, aten_cast(s, x, dtype), KW_INTS(last), FORWARD), last, 0, n_bins);
    return_normalized(c, transform_each(s, y, (kw_ints){dims.at, dims.n - 1}, FORWARD), x, last);
}

/* The bins above n / 2 are the conjugates of those below, so the signal is the real part of a transform that
 * counts each mirrored bin twice and the missing ones as zero. */
static void complex_to_real(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (!check_arguments(c, true)) return;
    kw_tensor *x = kw_arg_tensor(c, 0);
    kw_ints dims = kw_arg_ints(c, 1);
    int64_t last = dims.at[dims.n - 1];
    int64_t n = kw_arg_int(c, 3);
    int64_t n_bins = n / 2 + 1;
    if (!KW_CHECK(s, n > 0 && n_bins <= x->sizes[last], "%" PRId64 " bins cannot give a signal of length %" PRId64,
                  x->sizes[last], n)) {
        return;
    }
    if (return_if_shape_only(c, kw_real_dtype(x->dtype), last, n)) return;
    kw_tensor *bins = transform_each(s, kw_narrow(s, x, last, 0, n_bins), (kw_ints){dims.at, dims.n - 1}, INVERSE);
    double *counts = kw_alloc(s, n_bins, sizeof *counts);
    for (int64_t k = 0; counts && k < n_bins; k++) counts[k] = k == 0 || 2 * k == n ? 1 : 2;
    kw_tensor *weights = aten_table(s, x, counts, KW_FLOAT64, kw_real_dtype(x->dtype), KW_INTS(n_bins));
    kw_tensor *weighted = kw_mul(s, kw_movedim(s, bins, last, -1), weights);
    kw_tensor *padded = kw_constant_pad_nd(s, weighted, KW_INTS(0, n - n_bins));
    kw_tensor *signal = kw_movedim(s, transform_last(s, padded, INVERSE), -1, last);
    return_normalized(c, kw_real(s, signal), signal, last);
}

ATEN_RULES(SHAPED_AND_PLANNED("_fft_c2c", complex_to_complex), SHAPED_AND_PLANNED("_fft_r2c", real_to_complex),
           SHAPED_AND_PLANNED("_fft_c2r", complex_to_real));

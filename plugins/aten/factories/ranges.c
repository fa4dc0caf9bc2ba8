/* Tensors whose elements follow from their positions. */
#include "aten.h"
#include "make.h"
#include <keyway/ops.h>
#include <math.h>

/* Every operator here ends with dtype, layout, device and pin_memory. */
enum { N_OPTIONS = 4 };

static kw_dtype dtype_or(const kw_call *c, kw_dtype otherwise) {
    int at = c->n_args - N_OPTIONS;
    return kw_arg_given(c, at) ? kw_arg_dtype(c, at) : otherwise;
}

/* Returns the call's result, and says whether there is anything to fill it with. */
static bool return_empty(kw_call *c, kw_dtype dtype, kw_ints sizes) {
    kw_scope *s = kw_call_scope(c);
    kw_return(c, kw_tensor_new(s, kw_call_device(c), dtype, sizes, NULL));
    return kw_ok(s) && !c->shape_only && kw_result(c, 0)->numel > 0;
}

/* out[i] = origin + step * (i - origin_at), computed in `compute`. */
static void fill_line(kw_scope *s, kw_tensor *out, kw_dtype compute, kw_value origin, int64_t origin_at,
                      kw_value step) {
    bool counts_in_place = out->dtype == KW_INT64;
    kw_tensor *index = counts_in_place ? out : aten_empty(s, out, KW_INT64, kw_sizes(out), KW_NO_FORMAT);
    kw_value i = kw_tensor_value(index);
    kw_prim_iota(s, index);
    if (origin_at != 0) kw_prim_map(s, index, KW_EXPR_SUB, KW_INT64, KW_VALUES(i, kw_int(origin_at)));
    if (counts_in_place && kw_as_float(origin) == 0 && kw_as_float(step) == 1) return;
    kw_prim_map(s, out, KW_EXPR_ADD_SCALED, compute, KW_VALUES(origin, i, step));
}

static bool is_integer(kw_value number) {
    return number.tag == KW_TAG_INT || number.tag == KW_TAG_BOOL;
}

typedef struct range {
    kw_value start, end, step;
} range;

static const char *range_text(kw_scope *s, range r) {
    return kw_format(s, "from %s to %s in steps of %s", kw_value_text(s, r.start), kw_value_text(s, r.end),
                     kw_value_text(s, r.step));
}

/* `exactly` counts in integers, which doubles cannot do past 2^53. */
static int64_t range_length(kw_scope *s, range r, bool exactly) {
    double start = kw_as_float(r.start);
    double end = kw_as_float(r.end);
    double step = kw_as_float(r.step);
    bool arrives = (step > 0 && end >= start) || (step < 0 && end <= start);
    if (!KW_CHECK(s, arrives && isfinite(start) && isfinite(end), "cannot count %s", range_text(s, r))) return 0;
    double length = ceil((end - start) / step);
    if (!KW_CHECK(s, length < 0x1p62, "counting %s gives too many elements", range_text(s, r))) return 0;
    if (!exactly) return (int64_t)length;
    __int128 span = (__int128)r.end.i - r.start.i;
    return (int64_t)(span / r.step.i + (span % r.step.i != 0));
}

static void arange(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int n_bounds = c->n_args - N_OPTIONS;
    range r = {n_bounds > 1 ? c->args[0] : kw_int(0), c->args[n_bounds > 1], n_bounds > 2 ? c->args[2] : kw_int(1)};
    bool all_integers = is_integer(r.start) && is_integer(r.end) && is_integer(r.step);
    kw_dtype dtype = dtype_or(c, all_integers ? KW_INT64 : kw_default_dtype());
    kw_kind kind = kw_dtype_kind(dtype);
    if (!KW_CHECK(s, kind == KW_KIND_INTEGER || kind == KW_KIND_FLOAT, "cannot count in %s", kw_dtype_name(dtype)))
        return;
    kw_dtype compute = kind == KW_KIND_INTEGER ? KW_INT64 : KW_FLOAT64;
    aten_check_fits(s, r.start, compute);
    aten_check_fits(s, r.end, KW_FLOAT64);
    aten_check_fits(s, r.step, compute);
    int64_t length = range_length(s, r, all_integers && dtype == KW_INT64);
    if (return_empty(c, dtype, KW_INTS(length))) fill_line(s, kw_result(c, 0), compute, r.start, 0, r.step);
}

/* `number` as an element of the dtype would hold it. */
static kw_value rounded_to(kw_scope *s, kw_value number, kw_dtype dtype) {
    if (!aten_check_fits(s, number, dtype)) return number;
    double element[2];
    kw_store_element(dtype, element, number);
    return kw_load_element(s, dtype, element);
}

static double imaginary_part(kw_value number) {
    return number.tag == KW_TAG_COMPLEX ? number.floats[1] : 0;
}

/* Each half is counted from its own end, so that both ends are exact. */
static void fill_evenly(kw_scope *s, kw_tensor *out, kw_value start, kw_value end) {
    int64_t n = out->numel;
    int64_t half = n / 2;
    bool is_complex = kw_dtype_kind(out->dtype) == KW_KIND_COMPLEX;
    const double parts[] = {(kw_as_float(end) - kw_as_float(start)) / (double)(n - 1),
                            (imaginary_part(end) - imaginary_part(start)) / (double)(n - 1)};
    kw_value step = is_complex ? kw_complex_value(parts) : kw_float(parts[0]);
    kw_dtype compute = kw_is_inexact(out->dtype) ? kw_compute_dtype(out->dtype) : KW_FLOAT64;
    fill_line(s, kw_tensor_view(s, out, out->dtype, KW_INTS(half), NULL, 0), compute, start, 0, step);
    fill_line(s, kw_tensor_view(s, out, out->dtype, KW_INTS(n - half), NULL, half), compute, end, n - half - 1, step);
}

static void linspace(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_value start = c->args[0];
    kw_value end = c->args[1];
    int64_t steps = kw_arg_int(c, 2);
    bool is_complex = start.tag == KW_TAG_COMPLEX || end.tag == KW_TAG_COMPLEX;
    kw_dtype dtype = dtype_or(c, kw_promote_types(kw_default_dtype(), is_complex ? KW_COMPLEX64 : KW_NO_DTYPE));
    bool suits = is_complex ? kw_dtype_kind(dtype) == KW_KIND_COMPLEX : dtype != KW_BOOL || steps < 2;
    if (!KW_CHECK(s, steps >= 0, "the number of steps must not be negative, but is %" PRId64, steps) ||
        !KW_CHECK(s, suits, "%s cannot hold the steps from %s to %s", kw_dtype_name(dtype), kw_value_text(s, start),
                  kw_value_text(s, end)) ||
        !return_empty(c, dtype, KW_INTS(steps))) {
        return;
    }
    if (steps == 1) {
        kw_fill_(s, kw_result(c, 0), start);
    } else {
        start = rounded_to(s, start, dtype);
        fill_evenly(s, kw_result(c, 0), start, rounded_to(s, end, dtype));
    }
}

static void eye(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int64_t rows = kw_arg_int(c, 0);
    int64_t columns = kw_arg_int(c, c->n_args - N_OPTIONS - 1);
    if (!return_empty(c, dtype_or(c, kw_default_dtype()), KW_INTS(rows, columns))) return;
    kw_tensor *zeros = kw_zero_(s, kw_result(c, 0));
    kw_fill_(s, kw_diagonal(s, zeros), kw_int(1));
}

ATEN_RULES(LOWERED("arange", arange), LOWERED("arange.start", arange), LOWERED("arange.start_step", arange),
           LOWERED("linspace", linspace), LOWERED("eye", eye), LOWERED("eye.m", eye));

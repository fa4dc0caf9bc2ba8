/* The tensors of a call: their layouts and their numbers. */
#include "draw.h"

#include <keyway/ops.h>
#include <keyway/shapes.h>
#include <math.h>
#include <string.h>

typedef struct filling {
    kw_dtype dtype;
    double low, high;
    bool is_coarse;   /* Multiples of a half, so there are ties and zeros. */
    bool is_extreme;  /* Some numbers are from extreme_number. */
    bool avoids_zero; /* So that integers can be divided. */
} filling;

/* Fused kernels and decompositions may rightly differ in where an infinity turns to NaN or a big integer is rounded,
 * and complex libraries do too. */
static bool takes_extremes(const draw *d, kw_dtype dtype) {
    const kw_op *op = d->recipe->op;
    bool is_simple = kw_op_has_tag(op, "pointwise") || kw_op_has_tag(op, "primitive");
    return is_simple && kw_dtype_kind(dtype) != KW_KIND_COMPLEX;
}

static kw_value extreme_number(draw *d, kw_dtype dtype) {
    static const double reals[] = {NAN, INFINITY, -INFINITY, -0.0, 30, -30, 1e-3};
    if (kw_is_inexact(dtype)) {
        return kw_float(takes_extremes(d, dtype) ? reals[between(d, 0, KW_COUNT(reals) - 1)] : NAN);
    }
    if (!takes_extremes(d, dtype)) return kw_int(0);
    int64_t most = INT64_MAX >> (64 - 8 * kw_dtype_size(dtype));
    return kw_int(one_in(d, 2) ? most : ~most);
}

static kw_value draw_element(draw *d, const filling *f) {
    if (f->dtype == KW_BOOL) return kw_bool(one_in(d, 2));
    if (f->is_extreme && one_in(d, 6)) return extreme_number(d, f->dtype);
    if (!kw_is_inexact(f->dtype)) {
        int64_t number = between(d, (int64_t)ceil(f->low), (int64_t)ceil(f->high));
        return kw_int(number == 0 && f->avoids_zero ? 1 : number);
    }
    double number = f->low + (f->high - f->low) * 0x1p-53 * (double)(next_bits(&d->state) >> 11);
    return kw_float(f->is_coarse ? round(2 * number) / 2 : number);
}

static filling usual_filling(draw *d, kw_dtype dtype) {
    if (d->recipe->style == STYLE_LARGE && kw_is_inexact(dtype))
        return (filling){dtype, -0.5, 0.5, .avoids_zero = true};
    if (d->recipe->style == STYLE_LONG) return (filling){dtype, 0.25, kw_is_inexact(dtype) ? 0.5 : 3};
    /* What a negative float becomes as an unsigned integer is not defined. */
    bool meets_unsigned = d->recipe->dtype == KW_UINT8 || d->other_dtype == KW_UINT8;
    double high = kw_is_inexact(dtype) ? (double)between(d, 1, 3) : 9;
    bool is_coarse = one_in(d, 3);
    double low = meets_unsigned || one_in(d, 4) ? 0 : -high;
    return (filling){dtype, low, high, is_coarse, d->recipe->style == STYLE_EXTREME, !is_coarse};
}

/* Dimensions in any order, with gaps between elements. */
static void scatter_strides(draw *d, kw_ints sizes, int64_t *strides) {
    int16_t order[KW_MAX_DIMS] = {0};
    shuffle(d, order, (int)sizes.n);
    int64_t step = sizes.n < 2 ? 2 : between(d, 1, 2);
    for (int64_t i = 0; i < sizes.n; i++) {
        strides[order[i]] = step;
        step = step * (sizes.at[order[i]] ?: 1) + one_in(d, 4);
    }
}

/* The whole storage is filled, so that a kernel which reads the wrong place gets a wrong number and no fault. */
static kw_tensor *make(kw_scope *s, draw *d, kw_ints sizes, const filling *f, input_style style) {
    int64_t strides[KW_MAX_DIMS];
    kw_strides_in(s, sizes, KW_CONTIGUOUS_FORMAT, strides);
    if (!kw_ok(s)) return kw_placeholder();
    if (style == STYLE_STRIDED) scatter_strides(d, sizes, strides);
    if (style == STYLE_BROADCAST && sizes.n > 0) strides[between(d, 0, sizes.n - 1)] = 0;
    int64_t offset = style == STYLE_OFFSET ? between(d, 1, 5) : 0, length = offset + 1;
    for (int64_t i = 0; i < sizes.n; i++) length += sizes.at[i] > 0 ? (sizes.at[i] - 1) * strides[i] : 0;

    kw_dtype part = kw_real_dtype(f->dtype);
    kw_storage *storage = kw_storage_new(s, kw_host_device(), length * kw_dtype_size(f->dtype));
    for (size_t at = 0; storage && at < storage->bytes; at += kw_dtype_size(part)) {
        kw_store_element(part, (char *)storage->memory + at, draw_element(d, f));
    }
    return kw_tensor_on(s, storage, f->dtype, sizes, strides, offset);
}

static input_style layout_style(draw *d, bool written) {
    bool is_broadcast = d->recipe->style == STYLE_BROADCAST;
    return is_broadcast && (written || one_in(d, 2)) ? STYLE_PLAIN : d->recipe->style;
}

kw_tensor *draw_tensor_like(kw_scope *s, draw *d, const kw_tensor *like, bool written) {
    filling f = usual_filling(d, like->dtype);
    return make(s, d, kw_sizes(like), &f, layout_style(d, written));
}

kw_tensor *lay_out(kw_scope *s, draw *d, kw_tensor *values) {
    return kw_copy_(s, draw_tensor_like(s, d, values, true), values);
}

static kw_tensor *distinct_indices(kw_scope *s, draw *d, kw_ints sizes) {
    if (sizes.n == 0) return make(s, d, sizes, &(filling){KW_INT64}, STYLE_PLAIN);
    int64_t dim = sizes.n > 1 ? sizes_of(d, DIM)->at[0] : 0, all[KW_MAX_DIMS];
    memcpy(all, sizes.at, sizes.n * sizeof *all);
    all[dim] = sizes_of(d, EXTENT)->at[0];
    kw_tensor *keys = make(s, d, (kw_ints){all, sizes.n}, &(filling){KW_FLOAT32, 0, 1}, STYLE_PLAIN);
    kw_tensor *order = kw_argsort_ex(s, keys, dim, false);
    return lay_out(s, d, kw_narrow(s, order, dim, 0, sizes.at[dim]));
}

static kw_tensor *ramp(kw_scope *s, draw *d, int64_t n) {
    kw_tensor *offsets = kw_tensor_new(s, kw_host_device(), KW_INT64, KW_INTS(n), NULL);
    for (int64_t i = 0; i < n && kw_ok(s); i++) ((int64_t *)kw_data(offsets))[i] = 2 * i;
    return lay_out(s, d, offsets);
}

static filling named_filling(kw_scope *s, draw *d, const choice *wanted) {
    bool is_other = d->n_tensors++ > 0 && d->recipe->style == STYLE_MIXED && !kw_op_has_tag(d->recipe->op, "primitive");
    kw_dtype dtype = is_other ? d->other_dtype : d->recipe->dtype;
    kw_ints bound = resolve(s, d, KW_INTS(wanted->bound));
    switch (wanted->filling) {
    case MASK: return (filling){KW_BOOL};
    case ONES: return (filling){KW_INT64, 1, 1};
    case PIVOTS: return (filling){KW_INT32, 1, 3};
    case QUANTIZED: return (filling){KW_INT8, -127, 127};
    case UNIT: return (filling){dtype, 0, 1};
    case POSITIVE: return (filling){dtype, 0.5, 2};
    case INDICES_BELOW: return (filling){KW_INT64, 0, bound.n > 0 ? (double)bound.at[0] - 1 : 0};
    default: return usual_filling(d, dtype);
    }
}

kw_tensor *draw_tensor(kw_scope *s, draw *d, const choice *wanted, bool written) {
    kw_ints sizes = resolve(s, d, wanted->numbers);
    if (!kw_ok(s)) return kw_placeholder();
    if (wanted->filling == DISTINCT) return distinct_indices(s, d, sizes);
    if (wanted->filling == RAMP) return ramp(s, d, sizes.at[0]);
    if (wanted->filling == FLAT) return make(s, d, sizes, &(filling){KW_INT64}, STYLE_PLAIN);
    filling f = named_filling(s, d, wanted);
    kw_tensor *t = make(s, d, sizes, &f, layout_style(d, written));
    return wanted->filling == SORTED ? lay_out(s, d, kw_sort(s, t).at[0]) : t;
}

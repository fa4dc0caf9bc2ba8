/* Running sums, products and extremes. */
#include "brief.h"
#include "reduction.h"

static void scan(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 1), self->dim);
    kw_dtype dtype = aten_total_dtype(self, kw_arg_dtype(c, 2));
    bool accumulates = self->dim > 0 && self->numel > 0;
    if (!KW_CHECK(s, dtype != KW_BOOL || !accumulates, "cannot accumulate in bool; choose an integer dtype")) return;
    kw_tensor *out = aten_empty(s, self, dtype, kw_sizes(self), KW_CONTIGUOUS_FORMAT);
    kw_return(c, out);
    if (c->shape_only) return;
    kw_tensor *input = aten_with_a_dim(s, self);
    kw_prim_scan(s, aten_with_a_dim(s, out), aten_row_reduction(c), input, dim);
}

/* Combines each element with one that is earlier. Each is a value, and perhaps its index. */
typedef kw_tuple combiner(kw_scope *s, kw_tuple earlier, kw_tuple later);

/* Each turn doubles the stretch that every element has taken in. */
static kw_tuple scan_by_doubling(kw_scope *outer, kw_tuple x, int n_parts, int64_t dim, combiner *combine) {
    kw_scope scope = kw_scope_within(outer), *s = &scope;
    for (int64_t n = kw_size(s, x.at[0], dim), step = 1; step < n && kw_ok(s); step *= 2) {
        kw_tuple earlier, later;
        for (int i = 0; i < n_parts; i++) {
            earlier.at[i] = kw_narrow(s, x.at[i], dim, 0, n - step);
            later.at[i] = kw_narrow(s, x.at[i], dim, step, n - step);
        }
        later = combine(s, earlier, later);
        for (int i = 0; i < n_parts; i++)
            x.at[i] = kw_cat_ex(s, KW_TENSORS(kw_narrow(s, x.at[i], dim, 0, step), later.at[i]), dim);
        kw_scope_reset_keeping(s, (kw_tensors){x.at, n_parts});
    }
    kw_scope_close_keeping(s, (kw_tensors){x.at, n_parts});
    return kw_ok(outer) ? x : TUPLE(kw_placeholder(), kw_placeholder());
}

/* The later wins a tie, and NaN beats every number. */
static kw_tuple later_if(kw_scope *s, kw_tensor *wins, kw_tuple earlier, kw_tuple later) {
    wins = kw_logical_or(s, wins, kw_isnan(s, later.at[0]));
    return TUPLE(kw_where(s, wins, later.at[0], earlier.at[0]), kw_where(s, wins, later.at[1], earlier.at[1]));
}

static kw_tuple larger(kw_scope *s, kw_tuple earlier, kw_tuple later) {
    return later_if(s, kw_ge(s, later.at[0], earlier.at[0]), earlier, later);
}

static kw_tuple smaller(kw_scope *s, kw_tuple earlier, kw_tuple later) {
    return later_if(s, kw_le(s, later.at[0], earlier.at[0]), earlier, later);
}

static void running_extreme(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = aten_with_a_dim(s, ARG(0));
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 1), x->dim);
    if (!aten_check_ordered(s, x->dtype)) return;
    if (c->shape_only) {
        kw_return(c, aten_empty(s, x, x->dtype, kw_sizes(ARG(0)), KW_CONTIGUOUS_FORMAT));
        return kw_return(c, aten_empty(s, x, KW_INT64, kw_sizes(ARG(0)), KW_CONTIGUOUS_FORMAT));
    }
    kw_tensor *places = kw_expand(s, aten_along(s, aten_range(s, x, 0, x->sizes[dim]), dim, x->dim), kw_sizes(x));
    combiner *combine = aten_row_reduction(c) == KW_REDUCE_MAX ? larger : smaller;
    kw_tensor *indices = kw_contiguous(s, scan_by_doubling(s, TUPLE(kw_detach(s, x), places), 2, dim, combine).at[1]);
    kw_return(c, aten_reshaped(s, kw_gather(s, x, dim, indices), kw_sizes(ARG(0))));
    kw_return(c, aten_reshaped(s, indices, kw_sizes(ARG(0))));
}

static kw_tuple log_of_sum(kw_scope *s, kw_tuple earlier, kw_tuple later) {
    return TUPLE(kw_logaddexp(s, earlier.at[0], later.at[0]));
}

/* A sum is kept as a factor of the exponential of its largest term, so that large inputs cost it no digits. */
static kw_tuple shifted_sum(kw_scope *s, kw_tuple earlier, kw_tuple later) {
    kw_tensor *peak = kw_maximum(s, earlier.at[0], later.at[0]);
    return TUPLE(peak, kw_addcmul(s, kw_mul(s, earlier.at[1], kw_exp(s, kw_sub(s, earlier.at[0], peak))), later.at[1],
                                  kw_exp(s, kw_sub(s, later.at[0], peak))));
}

static kw_tensor *real_logcumsumexp(kw_scope *s, kw_tensor *x, int64_t dim) {
    kw_tensor *peaks = kw_nan_to_num(s, kw_detach(s, x));
    kw_tuple sums = scan_by_doubling(s, TUPLE(peaks, kw_exp(s, kw_sub(s, x, peaks))), 2, dim, shifted_sum);
    kw_tensor *vanishes = is_zero(s, sums.at[1]);
    return filled_where(s, vanishes, -INFINITY,
                        kw_add(s, sums.at[0], kw_log(s, filled_where(s, vanishes, 1, sums.at[1]))));
}

static void logcumsumexp(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_clone_ex(s, aten_widen(s, aten_with_a_dim(s, ARG(0))), KW_CONTIGUOUS_FORMAT);
    aten_check_inexact(s, x->dtype);
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 1), x->dim);
    kw_tensor *y =
        is_complex(x->dtype) ? scan_by_doubling(s, TUPLE(x), 1, dim, log_of_sum).at[0] : real_logcumsumexp(s, x, dim);
    kw_return(c, aten_cast(s, aten_reshaped(s, y, kw_sizes(ARG(0))), ARG(0)->dtype));
}

ATEN_RULES(LOWERED("cumsum", scan, REDUCTION(SUM)), LOWERED("cumprod", scan, REDUCTION(PRODUCT)),
           SHAPED("cummax", running_extreme, REDUCTION(MAX)), SHAPED("cummin", running_extreme, REDUCTION(MIN)),
           DECOMPOSED("logcumsumexp", logcumsumexp));

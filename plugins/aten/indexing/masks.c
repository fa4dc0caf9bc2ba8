/* Operators that pick elements by a mask. A running count of its true elements gives each one its place. */
#include "brief.h"
#include "indices.h"

/* The positions of the first `n` true elements of a vector, and then of -1. Each goes to the slot that its count names,
 * and the others all go to slot 0, which is then dropped. */
static kw_tensor *first_positions(kw_scope *s, kw_tensor *mask, int64_t offset, int64_t n) {
    kw_tensor *places = kw_mul(s, kw_cumsum(s, mask, 0), mask);
    places = kw_masked_fill(s, places, kw_gt_scalar(s, places, kw_int(n)), kw_int(0));
    kw_tensor *slots = aten_constant(s, mask, KW_INT64, KW_INTS(n + 1), kw_int(-1));
    return kw_narrow(s, kw_scatter(s, slots, 0, places, aten_range(s, mask, offset, offset + mask->numel)), 0, 1, n);
}

/* The row-major positions of the true elements. */
static kw_tensor *true_positions(kw_scope *s, kw_tensor *mask) {
    enum { AT_ONCE = ATEN_PIECE / 8 };
    kw_tensors pieces = kw_split(s, aten_flat(s, mask), AT_ONCE);
    kw_tensor **found = kw_alloc(s, pieces.n, sizeof *found);
    for (int64_t i = 0; i < pieces.n && kw_ok(s); i++) {
        kw_scope piece = kw_scope_within(s), *t = &piece;
        int64_t n = mask->numel > 0 ? kw_item(t, kw_sum(t, pieces.at[i])).i : 0;
        found[i] =
            aten_leave(s, t, n > 0 ? first_positions(t, pieces.at[i], i * AT_ONCE, n) : aten_range(t, mask, 0, 0));
    }
    return pieces.n == 1 && kw_ok(s) ? found[0] : kw_cat(s, (kw_tensors){found, pieces.n});
}

/* [positions, dimensions] */
static kw_tensor *coordinates_of(kw_scope *s, kw_tensor *rest, const kw_tensor *within) {
    if (within->dim == 0 || within->numel == 0) return kw_new_zeros(s, rest, KW_INTS(rest->numel, within->dim));
    kw_tensor *coordinates[KW_MAX_DIMS];
    for (int64_t d = within->dim - 1; d > 0; d--) {
        coordinates[d] = kw_remainder_scalar(s, rest, kw_int(within->sizes[d]));
        rest = kw_div_scalar_mode(s, rest, kw_int(within->sizes[d]), "floor");
    }
    coordinates[0] = rest;
    return kw_t(s, kw_stack(s, (kw_tensors){coordinates, within->dim}));
}

GIVES(nonzero, coordinates_of(s, true_positions(s, aten_cast(s, x, KW_BOOL)), x))

/* (self, size, fill_value) */
static void nonzero_static(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int64_t n = kw_arg_int(c, 1);
    if (!KW_CHECK(s, n >= 0 && n < INT64_MAX, "size must not be negative, but is %" PRId64, n)) return;
    if (n == 0) return kw_return(c, kw_new_empty(s, aten_range(s, ARG(0), 0, 0), KW_INTS(0, ARG(0)->dim)));
    kw_tensor *positions = first_positions(s, aten_flat(s, aten_cast(s, ARG(0), KW_BOOL)), 0, n);
    kw_tensor *is_spare = kw_unsqueeze(s, kw_lt_scalar(s, positions, kw_int(0)), 1);
    kw_return(c, kw_contiguous(s, kw_masked_fill(s, coordinates_of(s, positions, ARG(0)), is_spare, c->args[2])));
}

static void argwhere(kw_call *c) {
    kw_return(c, kw_nonzero(kw_call_scope(c), kw_arg_tensor(c, 0)));
}

static void nonzero_by_dim(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *coordinates = kw_nonzero(s, aten_with_a_dim(s, kw_arg_tensor(c, 0)));
    kw_return_value(c, kw_tensors_value(kw_unbind_ex(s, coordinates, 1)));
}

/* The self and mask of (self, mask, ...), broadcast together. */
static kw_tuple broadcast_with_mask(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_tensor *mask = kw_arg_tensor(c, 1);
    (void)KW_CHECK(s, mask->dtype == KW_BOOL, "the mask must be bool, got %s", kw_tensor_text(s, mask));
    int64_t buffer[KW_MAX_DIMS];
    kw_ints sizes = kw_broadcast_sizes(s, kw_sizes(self), kw_sizes(mask), buffer);
    kw_tensor *broadcast = kw_expand(s, self, sizes);
    return (kw_tuple){{broadcast, kw_expand(s, aten_moved(s, mask, self, KW_BOOL), sizes)}};
}

static void masked_select(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tuple both = broadcast_with_mask(c);
    kw_tensor *positions = kw_select(s, kw_nonzero(s, aten_flat(s, both.at[1])), 1, 0);
    kw_return(c, kw_gather(s, aten_flat(s, both.at[0]), 0, positions));
}

static void masked_scatter(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tuple both = broadcast_with_mask(c);
    kw_tensor *self = both.at[0];
    kw_tensor *mask = both.at[1];
    kw_tensor *source = kw_arg_tensor(c, 2);
    if (!aten_expect_dtype(s, source, "source", self->dtype)) return;
    /* The counts start at 1, so the source gets an element in front, for the places before the first true one. */
    kw_tensor *padded = kw_constant_pad_nd(s, aten_flat(s, source), KW_INTS(1, 0));
    kw_tensor *counts = kw_cumsum(s, aten_flat(s, mask), 0);
    if (!kw_ok(s)) return;
    kw_tensor *spread = kw_gather(s, padded, 0, counts);
    kw_error_context(s, "the mask has more true elements than the source's %" PRId64, source->numel);
    kw_return(c, kw_contiguous(s, kw_where(s, mask, aten_reshaped(s, spread, kw_sizes(self)), self)));
}

ATEN_RULES(DECOMPOSED("nonzero", nonzero), PLANNED("nonzero_static", nonzero_static), DECOMPOSED("argwhere", argwhere),
           DECOMPOSED("nonzero_numpy", nonzero_by_dim), DECOMPOSED("masked_select", masked_select),
           DECOMPOSED("masked_scatter", masked_scatter));

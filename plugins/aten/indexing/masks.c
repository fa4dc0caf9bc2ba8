/* Operators that pick elements by a mask. A running count of its true elements gives each one its place. */
#include "indices.h"

/* The row-major positions of the true elements. Each goes to the slot that its count names, and the false ones
 * all go to slot 0, which is then dropped. */
static kw_tensor *true_positions(kw_scope *s, kw_tensor *mask) {
    kw_tensor *flat = aten_flat(s, mask);
    kw_tensor *counts = kw_cumsum(s, flat, 0);
    int64_t n = flat->numel > 0 ? kw_item(s, kw_select(s, counts, 0, -1)).i : 0;
    kw_tensor *slots = aten_constant(s, mask, KW_INT64, KW_INTS(n + 1), kw_int(0));
    kw_tensor *positions = aten_range(s, mask, 0, flat->numel);
    return kw_narrow(s, kw_scatter(s, slots, 0, kw_mul(s, counts, flat), positions), 0, 1, n);
}

static void nonzero(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_tensor *rest = true_positions(s, aten_cast(s, self, KW_BOOL));
    if (self->dim == 0 || rest->numel == 0) {
        kw_return(c, kw_new_empty(s, rest, KW_INTS(rest->numel, self->dim)));
        return;
    }
    kw_tensor *coordinates[KW_MAX_DIMS];
    for (int64_t d = self->dim - 1; d > 0; d--) {
        coordinates[d] = kw_remainder_scalar(s, rest, kw_int(self->sizes[d]));
        rest = kw_div_scalar_mode(s, rest, kw_int(self->sizes[d]), "floor");
    }
    coordinates[0] = rest;
    kw_return(c, kw_t(s, kw_stack(s, (kw_tensors){coordinates, self->dim})));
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
    kw_tensor *positions = true_positions(s, both.at[1]);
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

ATEN_RULES(DECOMPOSED("nonzero", nonzero), DECOMPOSED("argwhere", argwhere),
           DECOMPOSED("nonzero_numpy", nonzero_by_dim), DECOMPOSED("masked_select", masked_select),
           DECOMPOSED("masked_scatter", masked_scatter));

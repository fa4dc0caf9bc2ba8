/* Operators that reorder all the elements. */
#include "arrange.h"
#include "aten.h"
#include "make.h"

static void flip(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    uint64_t flipped = kw_dim_mask(s, kw_arg_ints(c, 1), self->dim);
    if (c->shape_only) {
        kw_return(c, aten_empty(s, self, self->dtype, kw_sizes(self), KW_PRESERVE_FORMAT));
        return;
    }
    kw_tensor *x = self;
    for (int64_t d = 0; d < self->dim; d++) {
        if (!(flipped >> d & 1) || self->sizes[d] <= 1) continue;
        kw_tensor *backwards = kw_neg(s, aten_range(s, self, 1 - self->sizes[d], 1));
        x = kw_index_select(s, x, d, backwards);
    }
    kw_return(c, x == self ? kw_clone(s, self) : aten_laid_out_like(s, x, self));
}

/* Splits the last three dimensions into `parts`, reorders those, and merges them into `merged`. */
static kw_tensor *regrouped(kw_scope *s, kw_tensor *self, kw_ints parts, kw_ints order, kw_ints merged) {
    int64_t n_leading = self->dim - 3;
    int64_t batch = aten_volume(aten_sizes_but_last(self, 3));
    aten_extents split = aten_spliced(parts, 0, 0, KW_INTS(batch));
    aten_extents sizes = aten_spliced(kw_sizes(self), n_leading, self->dim, merged);
    kw_tensor *reordered = kw_permute(s, kw_reshape(s, self, aten_ints(&split)), order);
    kw_tensor *result = kw_view(s, kw_clone_ex(s, reordered, KW_CONTIGUOUS_FORMAT), aten_ints(&sizes));
    return kw_contiguous_ex(s, result, kw_suggested_format(self));
}

static bool check_shuffle(kw_scope *s, const kw_tensor *self, int64_t factor) {
    return KW_CHECK(s, self->dim >= 3, "expected at least 3 dimensions, got %s", kw_tensor_text(s, self)) &&
           KW_CHECK(s, factor > 0, "the factor must be positive, got %" PRId64, factor);
}

/* [C r r, H, W] becomes [C, H r, W r]. */
static kw_tensor *channels_to_pixels(kw_scope *s, kw_tensor *self, int64_t r, int64_t channels, int64_t h, int64_t w) {
    if (!KW_CHECK(s, channels % (r * r) == 0,
                  "the %" PRId64 " channels are not a multiple of the factor's square, %" PRId64, channels, r * r))
        return kw_placeholder();
    int64_t n = channels / (r * r);
    kw_ints merged = KW_INTS(n, aten_checked_product(s, h, r), aten_checked_product(s, w, r));
    return regrouped(s, self, KW_INTS(n, r, r, h, w), KW_INTS(0, 1, 4, 2, 5, 3), merged);
}

/* [C, H r, W r] becomes [C r r, H, W]. */
static kw_tensor *pixels_to_channels(kw_scope *s, kw_tensor *self, int64_t r, int64_t channels, int64_t h, int64_t w) {
    if (!KW_CHECK(s, h % r == 0 && w % r == 0, "the height and width of %s are not multiples of the factor, %" PRId64,
                  kw_tensor_text(s, self), r))
        return kw_placeholder();
    kw_ints merged = KW_INTS(aten_checked_product(s, channels, r * r), h / r, w / r);
    return regrouped(s, self, KW_INTS(channels, h / r, r, w / r, r), KW_INTS(0, 1, 3, 5, 2, 4), merged);
}

static void shuffle_pixels(kw_call *c, __typeof__(channels_to_pixels) *direction) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t r = kw_arg_int(c, 1);
    aten_checked_product(s, r, r);
    if (!check_shuffle(s, self, r)) return;
    kw_return(c, direction(s, self, r, kw_size(s, self, -3), kw_size(s, self, -2), kw_size(s, self, -1)));
}

static void pixel_shuffle(kw_call *c) {
    shuffle_pixels(c, channels_to_pixels);
}

static void pixel_unshuffle(kw_call *c) {
    shuffle_pixels(c, pixels_to_channels);
}

/* The channels, as a matrix with a row for each group, are transposed. */
static void channel_shuffle(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t groups = kw_arg_int(c, 1);
    if (!check_shuffle(s, self, groups) ||
        !KW_CHECK(s, self->sizes[1] % groups == 0, "the %" PRId64 " channels do not make %" PRId64 " equal groups",
                  self->sizes[1], groups))
        return;
    kw_tensor *grouped = kw_unflatten(s, self, 1, KW_INTS(groups, self->sizes[1] / groups));
    kw_tensor *shuffled = kw_clone_ex(s, kw_transpose(s, grouped, 1, 2), KW_CONTIGUOUS_FORMAT);
    kw_return(c, kw_contiguous_ex(s, kw_view(s, shuffled, kw_sizes(self)), kw_suggested_format(self)));
}

ATEN_RULES(SHAPED("flip", flip), DECOMPOSED("pixel_shuffle", pixel_shuffle),
           DECOMPOSED("pixel_unshuffle", pixel_unshuffle), DECOMPOSED("channel_shuffle", channel_shuffle));

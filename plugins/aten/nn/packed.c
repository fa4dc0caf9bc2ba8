#include "packed.h"

#include "brief.h"

kw_ints aten_descending(kw_scope *s, kw_tensor *counts, const char *name, int64_t most) {
    kw_ints read = aten_read_ints(s, counts, name);
    bool fit = counts->dim == 1 && read.n > 0;
    for (int64_t i = 0; i < read.n; i++) fit &= read.at[i] > 0 && read.at[i] <= (i > 0 ? read.at[i - 1] : most);
    bool is_valid = KW_CHECK(s, fit, "%s must be numbers from %" PRId64 " down to 1, in that order, not %s", name, most,
                             kw_ints_text(s, read));
    return is_valid ? read : KW_NO_INTS;
}

/* Element [i, j] says whether counts[j] is above i. */
static kw_tensor *reaches(kw_scope *s, kw_tensor *counts, int64_t n) {
    kw_tensor *steps = kw_arange_ex(s, kw_int(n), KW_INT64, KW_NO_LAYOUT, counts->device, kw_none());
    return kw_lt(s, kw_unsqueeze(s, steps, 1), counts);
}

static kw_tensor *beside(kw_scope *s, kw_tensor *t, const kw_tensor *other) {
    return kw_to_device(s, t, other->device, t->dtype);
}

/* (input, lengths, batch_first) */
static void pack(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (!aten_expect_rank(s, ARG(0), "the input", 2, KW_MAX_DIMS)) return;
    kw_tensor *x = kw_arg_bool(c, 2) ? kw_transpose(s, ARG(0), 0, 1) : ARG(0);
    kw_ints lengths = aten_descending(s, ARG(1), "lengths", kw_size(s, x, 0));
    if (!aten_expect_sizes(s, ARG(1), "lengths", KW_INTS(kw_size(s, x, 1)))) return;
    kw_tensor *is_there = reaches(s, ARG(1), lengths.at[0]);
    kw_return(c, kw_index(s, kw_narrow(s, x, 0, 0, lengths.at[0]), KW_TENSORS(beside(s, is_there, x))));
    kw_return(c, sum_over(s, is_there, 1));
}

/* (data, batch_sizes, batch_first, padding_value, total_length) */
static void pad(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *data = ARG(0);
    kw_ints batches = aten_descending(s, ARG(1), "batch_sizes", kw_size(s, data, 0));
    int64_t length = kw_arg_int(c, 4) > 0 ? kw_arg_int(c, 4) : batches.n;
    if (!KW_CHECK(s, length >= batches.n, "total_length is %" PRId64 ", but the longest sequence has %" PRId64, length,
                  batches.n))
        return;
    kw_tensor *is_there =
        kw_t(s, reaches(s, kw_constant_pad_nd(s, ARG(1), KW_INTS(0, length - batches.n)), batches.at[0]));
    aten_extents sizes;
    aten_join(&sizes, KW_INTS(length, batches.at[0]), (kw_ints){data->sizes + 1, data->dim - 1});
    kw_tensor *padded = kw_index_put(s, kw_new_full(s, data, aten_ints(&sizes), c->args[3]),
                                     KW_TENSORS(beside(s, is_there, data)), data);
    kw_return(c, kw_arg_bool(c, 2) ? kw_transpose(s, padded, 0, 1) : padded);
    kw_return(c, sum_over(s, is_there, 0));
}

ATEN_RULES(DECOMPOSED("_pack_padded_sequence", pack), DECOMPOSED("_pad_packed_sequence", pad));

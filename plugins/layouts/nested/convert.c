/* To and from jagged tensors: lists, offsets and padded tensors. */
#include "nested.h"

static kw_tensor *moved(kw_scope *s, kw_tensor *t, kw_dtype dtype, kw_device device) {
    return t ? kw_to_dtype_layout_ex(s, t, dtype, KW_NO_LAYOUT, device, kw_none(), false, false, KW_NO_FORMAT) : NULL;
}

/* The one dimension in which the components differ, or 0. */
static int64_t differing_dim(kw_scope *s, kw_tensors list) {
    const kw_tensor *first = list.at[0];
    int64_t found = -1;
    for (int64_t i = 0; i < list.n; i++) {
        bool fits = list.at[i]->dim == first->dim && first->dim > 0 && list.at[i]->layout == KW_STRIDED;
        for (int32_t d = 0; fits && d < first->dim; d++) {
            if (list.at[i]->sizes[d] == first->sizes[d]) continue;
            fits = found < 0 || found == d;
            found = d;
        }
        if (!KW_CHECK(s, fits,
                      "the components must be dense, have a dimension, and differ in at most one: %s and %s do not",
                      kw_tensor_text(s, first), kw_tensor_text(s, list.at[i]))) {
            break;
        }
    }
    return found < 0 ? 0 : found;
}

static void from_list(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensors list = kw_arg_tensors(c, 0);
    if (!KW_CHECK(s, list.n > 0, "the list is empty")) return;
    jagged j = {.ragged_dim = differing_dim(s, list) + 1};
    int64_t *offsets = kw_alloc(s, list.n + 1, sizeof *offsets);
    for (int64_t i = 0; offsets && i < list.n; i++) {
        int64_t length = list.at[i]->sizes[j.ragged_dim - 1];
        offsets[i + 1] = offsets[i] + length;
        j.longest = length > j.longest ? length : j.longest;
    }
    j.values = moved(s, kw_cat_ex(s, list, j.ragged_dim - 1), kw_arg_dtype(c, 1), kw_arg_device(c, 3));
    j.offsets = moved(s, kw_tensor_from(s, offsets, KW_INT64, KW_INTS(list.n + 1)), KW_INT64, j.values->device);
    kw_return(c, from_jagged(s, j));
}

static bool check_vector(kw_scope *s, const kw_tensor *t, const char *name) {
    return KW_CHECK(s, t->dim == 1 && (t->dtype == KW_INT64 || t->dtype == KW_INT32),
                    "the %s must be a vector of int64 or int32, not %s", name, kw_tensor_text(s, t));
}

/* Each component must lie within `total` rows, after the one before. Returns the longest length, or -1 if there are no
 * numbers to read. */
static int64_t check_components(kw_scope *s, jagged j, int64_t total) {
    if (is_on_meta(j.offsets)) return -1;
    const int64_t *offsets = read_offsets(s, j.offsets);
    const int64_t *lengths = j.lengths ? read_offsets(s, j.lengths) : NULL;
    if (!KW_CHECK(s, lengths || (offsets[0] == 0 && (total == INT64_MAX || offsets[batch_size(j)] == total)),
                  "the offsets must run from 0 to the number of rows, not from %" PRId64 " to %" PRId64
                  "; give lengths to leave gaps",
                  offsets[0], offsets[batch_size(j)])) {
        return -1;
    }
    int64_t longest = 0, end = 0;
    for (int64_t i = 0; i < batch_size(j) && kw_ok(s); i++) {
        int64_t length = lengths ? lengths[i] : offsets[i + 1] - offsets[i];
        if (KW_CHECK(s, offsets[i] >= end && length >= 0 && length <= total - offsets[i],
                     "component %" PRId64 " has the offset %" PRId64 " and the length %" PRId64
                     ", which do not fit the buffer after the component before",
                     i, offsets[i], length)) {
            longest = length > longest ? length : longest;
            end = offsets[i] + length;
        }
    }
    return longest;
}

/* The offsets are copied, so that they stay as they were checked. */
static jagged given_structure(kw_scope *s, kw_tensor *data, kw_tensor *offsets, kw_tensor *lengths) {
    bool fits = check_vector(s, offsets, "offsets") && (!lengths || check_vector(s, lengths, "lengths")) &&
                KW_CHECK(s, offsets->numel > 0 && (!lengths || lengths->numel == offsets->numel - 1),
                         "there must be one offset more than there are components");
    if (!fits) return (jagged){data, kw_placeholder(), NULL, 1};
    offsets = kw_clone(s, moved(s, offsets, KW_INT64, data->device));
    return (jagged){data, offsets, lengths ? kw_clone(s, moved(s, lengths, KW_INT64, data->device)) : NULL, 1};
}

static void from_offsets(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    jagged j = given_structure(s, kw_arg_tensor(c, 0), kw_arg_tensor(c, 1), kw_arg_tensor(c, 2));
    j.ragged_dim = kw_arg_int(c, 3);
    if (!KW_CHECK(s, j.values->layout == KW_STRIDED && j.ragged_dim >= 1 && j.ragged_dim <= j.values->dim,
                  "%s cannot be the buffer of a tensor that is ragged in dimension %" PRId64,
                  kw_tensor_text(s, j.values), j.ragged_dim)) {
        return;
    }
    j.longest = check_components(s, j, total_length(j));
    kw_return(c, from_jagged(s, j));
}

static void from_padded(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *padded = kw_arg_tensor(c, 0);
    jagged j = given_structure(s, padded, kw_arg_tensor(c, 1), NULL);
    j.longest = kw_ok(s) ? check_components(s, j, INT64_MAX) : -1;
    if (!KW_CHECK(s, padded->dim >= 2 && padded->sizes[0] == batch_size(j) && padded->sizes[1] >= j.longest,
                  "%s does not hold %" PRId64 " components of up to %" PRId64 " rows", kw_tensor_text(s, padded),
                  batch_size(j), j.longest)) {
        return;
    }
    row_map rows = map_rows(s, (jagged){.offsets = j.offsets, .lengths = lengths_of(s, j)});
    kw_return(c, from_jagged(s, holding(j, kw_index(s, padded, KW_TENSORS(rows.component, rows.position)))));
}

static void to_padded(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *t = kw_arg_tensor(c, 0);
    jagged j = packed_of(s, t);
    kw_ints wanted = kw_arg_ints(c, 2);
    bool is_given = kw_arg_given(c, 2);
    if (j.longest < 0 && !(is_given && is_on_meta(j.offsets))) {
        j.longest = batch_size(j) > 0 ? kw_item(s, kw_max(s, lengths_of(s, j))).i : 0;
    }
    if (!KW_CHECK(s, !is_given || wanted.n == t->dim, "output_size must have %" PRId32 " sizes", t->dim)) return;
    int64_t sizes[KW_MAX_DIMS], pads[2 * KW_MAX_DIMS] = {0};
    for (int32_t d = 0; d < t->dim; d++) {
        sizes[d] = d == j.ragged_dim ? j.longest : t->sizes[d];
        if (!is_given) continue;
        if (!KW_CHECK(s, wanted.at[d] >= sizes[d], "output_size %s would cut dimension %" PRId32 " of size %" PRId64,
                      kw_ints_text(s, wanted), d, sizes[d]))
            return;
        if (d == j.ragged_dim) sizes[d] = wanted.at[d];
        pads[2 * (t->dim - 1 - d) + 1] = wanted.at[d] - sizes[d];
    }
    row_map rows = map_rows(s, j);
    kw_tensor *padded = kw_movedim(s, kw_new_full(s, j.values, (kw_ints){sizes, t->dim}, c->args[1]), j.ragged_dim, 1);
    kw_tensor *values = kw_movedim(s, j.values, j.ragged_dim - 1, 0);
    padded = kw_movedim(s, kw_index_put(s, padded, KW_TENSORS(rows.component, rows.position), values), 1, j.ragged_dim);
    kw_return(c, is_given ? kw_constant_pad_nd_ex(s, padded, (kw_ints){pads, 2 * t->dim}, c->args[1])
                          : kw_contiguous(s, padded));
}

/* Views of the components from `first` on. */
static kw_tensors components(kw_scope *s, kw_tensor *t, int64_t first, int64_t n) {
    jagged j = jagged_of(s, t);
    const int64_t *offsets = read_offsets(s, j.offsets);
    const int64_t *lengths = read_offsets(s, lengths_of(s, j));
    if (kw_ok(s) && !j.lengths && n == batch_size(j))
        return kw_split_with_sizes_ex(s, j.values, (kw_ints){lengths, n}, j.ragged_dim - 1);
    kw_tensor **views = kw_alloc(s, n, sizeof *views);
    for (int64_t i = 0; views && i < n; i++)
        views[i] = kw_narrow(s, j.values, j.ragged_dim - 1, offsets[first + i], lengths[first + i]);
    return (kw_tensors){views, views ? n : 0};
}

static void unbind(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *t = kw_arg_tensor(c, 0);
    if (kw_wrap_dim(s, kw_arg_int(c, 1), t->dim) != 0) return apply_to_features(c);
    kw_return_value(c, kw_tensors_value(components(s, t, 0, t->sizes[0])));
}

static void select_one(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *t = kw_arg_tensor(c, 0);
    int64_t index = kw_arg_int(c, 2), n = t->sizes[0];
    if (kw_wrap_dim(s, kw_arg_int(c, 1), t->dim) != 0) return apply_to_features(c);
    if (!KW_CHECK(s, index >= -n && index < n, "there is no component %" PRId64 " among %" PRId64, index, n)) return;
    kw_tensors one = components(s, t, index < 0 ? index + n : index, 1);
    if (one.n) kw_return(c, one.at[0]);
}

static jagged own_parts(kw_call *c) {
    return jagged_of(kw_call_scope(c), kw_arg_tensor(c, 0));
}

static void values(kw_call *c) {
    kw_return(c, kw_alias(kw_call_scope(c), own_parts(c).values));
}

static void offsets(kw_call *c) {
    kw_return(c, kw_clone(kw_call_scope(c), own_parts(c).offsets));
}

static void lengths(kw_call *c) {
    kw_tensor *stored = own_parts(c).lengths;
    kw_return(c, stored ? kw_clone(kw_call_scope(c), stored) : NULL);
}

static void ragged_dim(kw_call *c) {
    kw_return_value(c, kw_int(own_parts(c).ragged_dim));
}

const nested_row convert_rows[] = {
    {"aten::_nested_tensor_from_tensor_list", from_list, .takes_dense = true},
    {"nested::from_jagged", from_offsets, .takes_dense = true},
    {"nested::from_padded", from_padded, .takes_dense = true},
    {"aten::to_padded_tensor", to_padded},
    {"aten::unbind.int", unbind},
    {"aten::select.int", select_one},
    {"aten::values", values},
    {"aten::_nested_get_offsets", offsets},
    {"aten::_nested_get_lengths", lengths},
    {"aten::_nested_get_ragged_idx", ragged_dim},
    {NULL},
};

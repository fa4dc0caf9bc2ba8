/* Between a sparse tensor, its parts and its entries. */
#include "sparse.h"

#include <string.h>

static kw_slot slot;
static kw_key coo_key, csr_key;
static sparse_parts no_parts; /* For after a failure. */

void find_sparse_keys(kw_scope *s) {
    no_parts.index = no_parts.columns = no_parts.values = kw_placeholder();
    slot = kw_find_slot(s, "sparse");
    coo_key = kw_find_key(s, "Sparse");
    csr_key = kw_find_key(s, "SparseCsr");
}

static void destroy_parts(kw_object *object) {
    sparse_parts *parts = (sparse_parts *)object;
    kw_release(parts->index);
    kw_release(parts->columns);
    kw_release(parts->values);
}

const sparse_parts *parts_of(kw_scope *s, const kw_tensor *t) {
    const sparse_parts *parts = kw_storage_slot(t->storage, slot);
    if (KW_CHECK(s, parts, "%s is not a sparse tensor; convert it with to_sparse", kw_tensor_text(s, t))) return parts;
    return &no_parts;
}

kw_tensor *from_parts(kw_scope *s, kw_ints sizes, sparse_parts parts) {
    static const kw_type type = {"SparseParts", destroy_parts};
    kw_device device = parts.values->device;
    kw_tensor *t = kw_tensor_shell(s, &(kw_shell){.key = kw_key_on(parts.columns ? csr_key : coo_key, device.key),
                                                  .device = device,
                                                  .dtype = parts.values->dtype,
                                                  .layout = parts.columns ? KW_SPARSE_CSR : KW_SPARSE_COO,
                                                  .sizes = sizes});
    sparse_parts *held = kw_object_new(s, &type, sizeof *held);
    if (!held) return kw_placeholder();
    *held = (sparse_parts){held->object, kw_retain(parts.index), kw_retain(parts.columns), kw_retain(parts.values),
                           parts.coalesced || parts.values->sizes[0] < 2};
    kw_storage_set_slot(s, t->storage, slot, held);
    return t;
}

kw_tensor *with_values(kw_scope *s, const kw_tensor *pattern, kw_tensor *values) {
    sparse_parts parts = *parts_of(s, pattern);
    parts.values = values;
    return from_parts(s, kw_sizes(pattern), parts);
}

kw_tensor *count_up(kw_scope *s, int64_t n, kw_device device) {
    return kw_arange_ex(s, kw_int(n), KW_INT64, KW_NO_LAYOUT, device, kw_none());
}

kw_tensor *moved(kw_scope *s, kw_tensor *t, kw_dtype dtype, kw_device device) {
    return kw_to_dtype_layout_ex(s, t, dtype, KW_NO_LAYOUT, device, kw_none(), false, false, KW_NO_FORMAT);
}

/* For each i below n, how many of `marks` are at most i. */
static kw_tensor *count_marks(kw_scope *s, kw_tensor *marks, int64_t n) {
    kw_tensor *counts = kw_new_zeros(s, marks, KW_INTS(n));
    kw_tensor *ones = kw_expand(s, kw_new_ones(s, marks, KW_NO_INTS), kw_sizes(marks));
    return kw_cumsum(s, kw_index_add_(s, counts, 0, marks, ones), 0);
}

entries entries_of(kw_scope *s, const kw_tensor *t) {
    const sparse_parts *parts = parts_of(s, t);
    entries e = {kw_sizes(t), parts->index, parts->values, parts->coalesced};
    if (!parts->columns) return e;
    /* An entry's row is the number of rows that end at or before it. */
    kw_tensor *ends = kw_narrow(s, kw_to(s, parts->index, KW_INT64), 0, 1, t->sizes[0]);
    kw_tensor *rows = kw_narrow(s, count_marks(s, ends, nnz(e) + 1), 0, 0, nnz(e));
    e.indices = kw_stack(s, KW_TENSORS(rows, kw_to(s, parts->columns, KW_INT64)));
    return e;
}

kw_tensor *from_entries(kw_scope *s, entries e, kw_layout layout) {
    if (layout == KW_SPARSE_COO) {
        return from_parts(s, e.sizes, (sparse_parts){.index = e.indices, .values = e.values, .coalesced = e.coalesced});
    }
    if (kw_ok(s) && (layout != KW_SPARSE_CSR || sparse_dims(e) != 2)) {
        kw_fail(s, layout == KW_SPARSE_CSR && sparse_dims(e) < 2 ? KW_INVALID : KW_UNSUPPORTED,
                "cannot make a %s tensor with %" PRId64
                " sparse dimensions; there are sparse_coo, and sparse_csr with 2",
                kw_value_text(s, kw_layout_value(layout)), sparse_dims(e));
    }
    if (!kw_ok(s)) return kw_placeholder();
    e = coalesced(s, e);
    kw_tensor *next_rows = kw_add_scalar(s, kw_select(s, e.indices, 0, 0), kw_int(1));
    kw_tensor *starts = count_marks(s, next_rows, e.sizes.at[0] + 1);
    kw_tensor *columns = kw_clone_ex(s, kw_select(s, e.indices, 0, 1), KW_CONTIGUOUS_FORMAT);
    return from_parts(s, e.sizes,
                      (sparse_parts){.index = starts, .columns = columns, .values = e.values, .coalesced = true});
}

kw_tensor *overwrite(kw_scope *s, kw_tensor *target, kw_tensor *source) {
    if (!KW_CHECK(s, kw_same_ints(kw_sizes(target), kw_sizes(source)), "cannot write %s to the sparse %s",
                  kw_tensor_text(s, source), kw_tensor_text(s, target))) {
        return target;
    }
    if (source->layout != target->layout) source = from_entries(s, entries_of(s, source), target->layout);
    source = moved(s, source, target->dtype, target->device);
    const sparse_parts *parts = parts_of(s, source);
    kw_storage_set_slot(s, target->storage, slot, (void *)parts);
    return target;
}

kw_ints with_rows(kw_scope *s, const kw_tensor *values, int64_t n) {
    int64_t *sizes = kw_alloc(s, values->dim, sizeof *sizes);
    if (!sizes) return KW_NO_INTS;
    memcpy(sizes, values->sizes, values->dim * sizeof *sizes);
    sizes[0] = n;
    return (kw_ints){sizes, values->dim};
}

kw_tensor *per_entry(kw_scope *s, kw_tensor *vector, const kw_tensor *values) {
    for (int32_t d = 1; d < values->dim; d++) vector = kw_unsqueeze(s, vector, -1);
    return vector;
}

kw_tensor *places_of(kw_scope *s, entries e) {
    kw_tensor *places = kw_new_zeros(s, e.indices, KW_INTS(nnz(e)));
    for (int64_t d = 0; d < sparse_dims(e); d++) {
        kw_mul__scalar(s, places, kw_int(e.sizes.at[d]));
        kw_add_(s, places, kw_select(s, e.indices, 0, d));
    }
    return places;
}

grouping group_places(kw_scope *s, kw_tensor *places) {
    kw_tuple sorted = kw_sort_stable(s, places, kw_bool(true));
    kw_tensor *before_first = kw_new_full(s, places, KW_INTS(1), kw_int(-1));
    kw_tensor *steps = kw_diff_ex(s, sorted.at[0], 1, 0, before_first, NULL);
    kw_tensor *starts_group = kw_ne_scalar(s, steps, kw_int(0));
    kw_tensor *numbers = kw_sub_scalar(s, kw_cumsum(s, starts_group, 0), kw_int(1));
    kw_tensor *group_of = kw_scatter(s, numbers, 0, sorted.at[1], numbers);
    return (grouping){group_of, kw_masked_select(s, sorted.at[1], starts_group)};
}

entries choose_entries(kw_scope *s, entries e, kw_tensor *chosen) {
    e.indices = kw_index_select(s, e.indices, 1, chosen);
    e.values = kw_index_select(s, e.values, 0, chosen);
    return e;
}

entries coalesced(kw_scope *s, entries e) {
    if (e.coalesced) return e;
    kw_scope work = kw_scope_within(s);
    grouping groups = group_places(&work, places_of(&work, e));
    kw_tensor *terms = kw_to(&work, e.values, kw_compute_dtype(e.values->dtype));
    kw_tensor *sums = kw_new_zeros(&work, terms, with_rows(&work, terms, groups.members->numel));
    e.values = kw_to(&work, kw_index_add_(&work, sums, 0, groups.group_of, terms), e.values->dtype);
    e.indices = kw_index_select(&work, e.indices, 1, groups.members);
    e.coalesced = true;
    kw_scope_close_keeping(&work, KW_TENSORS(e.indices, e.values));
    return e;
}

/* One index vector for each sparse dimension, which with none is one for a new first dimension of `*dense`. */
static kw_tensors subscripts(kw_scope *s, entries e, kw_tensor **dense) {
    if (sparse_dims(e) > 0) return kw_unbind(s, e.indices);
    *dense = kw_unsqueeze(s, *dense, 0);
    return kw_unbind(s, kw_new_zeros(s, e.indices, KW_INTS(1, nnz(e))));
}

kw_tensor *add_entries_to(kw_scope *s, kw_tensor *dense, entries e) {
    kw_tensor *target = dense;
    kw_tensors at = subscripts(s, e, &target);
    kw_index_put__ex(s, target, at, kw_to(s, e.values, dense->dtype), true);
    return dense;
}

static kw_tensor *sparse_values_at(kw_scope *s, entries source, entries e) {
    if (!KW_CHECK(s, kw_same_ints(source.sizes, e.sizes) && sparse_dims(source) == sparse_dims(e),
                  "two sparse tensors must have the same sizes and sparse dimensions, not %s with %" PRId64
                  " and %s with %" PRId64,
                  kw_ints_text(s, source.sizes), sparse_dims(source), kw_ints_text(s, e.sizes), sparse_dims(e))) {
        return kw_placeholder();
    }
    source = coalesced(s, source);
    if (nnz(source) == 0) return kw_new_zeros(s, source.values, with_rows(s, source.values, nnz(e)));
    kw_tensor *stored = places_of(s, source);
    kw_tensor *wanted = places_of(s, e);
    kw_tensor *nearest = kw_clamp_max(s, kw_searchsorted(s, stored, wanted), kw_int(nnz(source) - 1));
    kw_tensor *is_absent = kw_ne(s, kw_index_select(s, stored, 0, nearest), wanted);
    kw_tensor *values = kw_index_select(s, source.values, 0, nearest);
    return kw_masked_fill_(s, values, per_entry(s, is_absent, values), kw_int(0));
}

kw_tensor *values_at(kw_scope *s, kw_tensor *source, entries e) {
    if (is_sparse(source)) return sparse_values_at(s, entries_of(s, source), e);
    source = kw_expand(s, source, e.sizes);
    kw_tensors at = subscripts(s, e, &source);
    return kw_index(s, source, at);
}

/* Sparse tensors as dense inner tensors. Every kernel but those of cpu.c is made of dense operators, so it serves
 * any device, and most are written once, for entries, whichever layout the tensor has. */
#pragma once

#include <keyway/plugin.h>
#include <keyway/shapes.h>

/* What a sparse tensor holds. It is kept on the tensor's storage, so that aliases see a change of structure. */
typedef struct sparse_parts {
    kw_object object;
    kw_tensor *index;   /* COO: int64[sparse dims, nnz]. CSR: where each row starts, and the last one ends. */
    kw_tensor *columns; /* CSR only. */
    kw_tensor *values;  /* [nnz, dense sizes...] */
    bool coalesced;     /* The indices are sorted and unique. */
} sparse_parts;

/* Any sparse tensor, as COO has it. */
typedef struct entries {
    kw_ints sizes;
    kw_tensor *indices;
    kw_tensor *values;
    bool coalesced;
} entries;

static inline bool is_sparse(const kw_tensor *t) {
    return t->layout == KW_SPARSE_COO || t->layout == KW_SPARSE_CSR;
}

static inline int64_t nnz(entries e) {
    return e.values->sizes[0];
}

static inline int64_t sparse_dims(entries e) {
    return e.sizes.n - (e.values->dim - 1);
}

void find_sparse_keys(kw_scope *s);

/* Placeholders, and an error, for a tensor that is not sparse. */
const sparse_parts *parts_of(kw_scope *s, const kw_tensor *t);
entries entries_of(kw_scope *s, const kw_tensor *t);

/* New tensors that share the inner ones they are given, unchecked. */
kw_tensor *from_parts(kw_scope *s, kw_ints sizes, sparse_parts parts);
kw_tensor *from_entries(kw_scope *s, entries e, kw_layout layout);
kw_tensor *with_values(kw_scope *s, const kw_tensor *pattern, kw_tensor *values);

/* Makes `target` hold what `source` does, in its own layout and dtype, and returns it. */
kw_tensor *overwrite(kw_scope *s, kw_tensor *target, kw_tensor *source);

/* Each entry's place in the row-major order of the sparse dimensions. */
kw_tensor *places_of(kw_scope *s, entries e);

/* Numbers equal places from 0, in rising order: each entry's number, and one entry for each number. */
typedef struct grouping {
    kw_tensor *group_of, *members;
} grouping;

grouping group_places(kw_scope *s, kw_tensor *places);
entries coalesced(kw_scope *s, entries e);

/* The entries numbered in `chosen`. */
entries choose_entries(kw_scope *s, entries e, kw_tensor *chosen);

/* The values that `source`, dense or sparse and broadcast to e's sizes, has at e's indices. */
kw_tensor *values_at(kw_scope *s, kw_tensor *source, entries e);

/* Adds the entries to a dense tensor of their sizes, and returns it. */
kw_tensor *add_entries_to(kw_scope *s, kw_tensor *dense, entries e);

/* The sizes of `values` with `n` rows; and a vector of one number an entry, shaped to broadcast against `values`. */
kw_ints with_rows(kw_scope *s, const kw_tensor *values, int64_t n);
kw_tensor *per_entry(kw_scope *s, kw_tensor *vector, const kw_tensor *values);

kw_tensor *count_up(kw_scope *s, int64_t n, kw_device device);
kw_tensor *moved(kw_scope *s, kw_tensor *t, kw_dtype dtype, kw_device device);

/* Fails with the conversion to use. */
void refuse_sparse(kw_call *c, const char *why);

typedef struct sparse_row {
    const char *op;
    kw_kernel kernel;
    const char *keys; /* Separated by spaces. NULL is both sparse layouts on every backend. */
} sparse_row;

/* For an operator that also takes dense tensors alone. */
#define ANY_LAYOUT "CompositeExplicitAutograd"

/* Each ends with a row of NULLs. */
extern const sparse_row access_rows[], arithmetic_rows[], construct_rows[], copy_rows[], cpu_rows[], product_rows[],
    reduction_rows[];

void apply_pointwise(kw_call *c);
void register_derivatives(kw_scope *s);

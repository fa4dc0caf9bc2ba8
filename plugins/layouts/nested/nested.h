/* Jagged tensors. Every kernel takes one apart, calls dense operators, and puts the result together again. The same
 * kernels serve AutogradNestedTensor, where those steps are recorded, so no operator needs a derivative of its own. */
#pragma once

#include <keyway/plugin.h>
#include <keyway/shapes.h>

/* A tensor of the sizes [batch, ..., ragged, ...]. Its dimension d is dimension d - 1 of `values`. */
typedef struct jagged {
    kw_tensor *values;  /* The components, end to end along the ragged dimension. */
    kw_tensor *offsets; /* int64[batch + 1] */
    kw_tensor *lengths; /* int64[batch] if there may be gaps after the components; otherwise NULL. */
    int64_t ragged_dim;
    int64_t longest; /* The longest component's length, or -1 if it is not known without reading the offsets. */
} jagged;

static inline bool is_jagged(const kw_tensor *t) {
    return t && t->layout == KW_JAGGED;
}

static inline int64_t batch_size(jagged j) {
    return j.offsets->numel - 1;
}

static inline int64_t total_length(jagged j) {
    return j.values->sizes[j.ragged_dim - 1];
}

static inline jagged holding(jagged j, kw_tensor *values) {
    j.values = values;
    return j;
}

void find_nested_keys(kw_scope *s);
bool is_on_meta(const kw_tensor *dense);

/* These keep the history of the values. The packed form has no gaps, and is a copy only if there were some. */
jagged jagged_of(kw_scope *s, kw_tensor *t);
jagged packed_of(kw_scope *s, kw_tensor *t);
kw_tensor *from_jagged(kw_scope *s, jagged j);

kw_tensor *lengths_of(kw_scope *s, jagged j);

/* For each row of the packed form: its component, and its position in that. */
typedef struct row_map {
    kw_tensor *component, *position;
} row_map;

row_map map_rows(kw_scope *s, jagged j);

/* Where each row of the packed form lies in the buffer. */
kw_tensor *buffer_rows(kw_scope *s, jagged j);

/* Fails unless the components of two packed tensors have the same lengths. */
bool check_same_structure(kw_scope *s, jagged a, jagged b);

/* The offsets where the process can read them; NULL on failure. */
const int64_t *read_offsets(kw_scope *s, kw_tensor *offsets);

/* Fails with the conversion to use. */
void refuse_nested(kw_scope *s, const char *why);

typedef struct nested_row {
    const char *op;
    kw_kernel kernel;
    bool takes_dense; /* It makes a nested tensor of dense ones. */
} nested_row;

/* Each ends with a row of NULLs. */
extern const nested_row attention_rows[], convert_rows[], on_values_rows[], reduction_rows[];

/* The operator on the buffers: for a pointwise one, and for one whose `dim` arguments follow the ragged dimension. */
void apply_pointwise(kw_call *c);
void apply_to_features(kw_call *c);

void register_attention(kw_scope *s);

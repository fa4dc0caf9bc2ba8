/* A jagged tensor as a wrapper subclass over its inner tensors, and the steps between the two that autograd records. */
#include "nested.h"

#include <keyway/autograd.h>
#include <keyway/hooks.h>
#include <keyway/private/values.h>

static kw_key nested_key, autograd_key, meta_key;

void find_nested_keys(kw_scope *s) {
    nested_key = kw_find_key(s, "NestedTensor");
    autograd_key = kw_find_key(s, "Autograd");
    meta_key = kw_find_key(s, "Meta");
}

bool is_on_meta(const kw_tensor *dense) {
    return kw_keyset_has(dense->keys, meta_key);
}

/* All but the values. It is a wrapper's context, and the state of the two functions below. */
typedef struct structure {
    kw_object object;
    jagged rest;
    int64_t n_rows; /* Of the buffer. */
} structure;

static void destroy_structure(kw_object *object) {
    kw_release(((structure *)object)->rest.offsets);
    kw_release(((structure *)object)->rest.lengths);
}

static structure *structure_of(kw_scope *s, jagged j) {
    static const kw_type type = {"JaggedStructure", destroy_structure};
    structure *made = kw_object_new(s, &type, sizeof *made);
    if (!made) return NULL;
    made->rest = (jagged){NULL, kw_retain(j.offsets), kw_retain(j.lengths), j.ragged_dim, j.longest};
    made->n_rows = total_length(j);
    return made;
}

/* The new offsets may hold other numbers than those that were flattened. */
static kw_tensor *unflatten(kw_scope *s, const kw_parts *parts, const kw_tensor *like) {
    (void)like;
    kw_tensor *const *inner = parts->inner.at;
    int64_t ragged_dim = ((structure *)parts->context)->rest.ragged_dim;
    return from_jagged(s, (jagged){inner[0], inner[1], parts->inner.n > 2 ? inner[2] : NULL, ragged_dim, -1});
}

static const kw_subclass nested_subclass = {sizeof(kw_subclass), "NestedTensor", .unflatten = unflatten};

static kw_tensor *wrap(kw_scope *s, structure *shape, kw_tensor *values) {
    jagged j = shape->rest;
    if (!KW_CHECK(s, values->dim < KW_MAX_DIMS, "a nested tensor can have up to %d dimensions", KW_MAX_DIMS))
        return kw_placeholder();
    int64_t sizes[KW_MAX_DIMS] = {batch_size(j)};
    for (int32_t d = 0; d < values->dim; d++) sizes[d + 1] = d + 1 == j.ragged_dim ? KW_RAGGED : values->sizes[d];
    values = kw_detach(s, values);
    kw_key backend = is_on_meta(values) ? meta_key : values->device.key;
    kw_tensor *t = kw_tensor_shell(s, &(kw_shell){.key = kw_key_on(nested_key, backend),
                                                  .device = values->device,
                                                  .dtype = values->dtype,
                                                  .layout = KW_JAGGED,
                                                  .sizes = {sizes, values->dim + 1},
                                                  .storage = values->storage});
    kw_tensor_set_flag(t, KW_IS_CONTIGUOUS, kw_is_contiguous(values) && !j.lengths);
    kw_tensor *inner[] = {values, j.offsets, j.lengths};
    return kw_set_subclass(s, t, (kw_parts){&nested_subclass, {inner, j.lengths ? 3 : 2}, shape});
}

static kw_tensors only(kw_scope *s, kw_tensor *t) {
    kw_value held = kw_hold(s, kw_tensors_value(KW_TENSORS(t)));
    return as_tensors(held);
}

static kw_tensors wrap_forward(kw_scope *s, kw_function_context *context, kw_tensors inputs) {
    return only(s, wrap(s, (structure *)context->state, inputs.at[0]));
}

/* The gaps get no gradient. */
static kw_tensors wrap_backward(kw_scope *s, kw_function_context *context, kw_tensors grads) {
    const structure *shape = (structure *)context->state;
    kw_tensor *grad = packed_of(s, grads.at[0]).values;
    if (!shape->rest.lengths || !kw_ok(s)) return only(s, grad);
    int64_t dim = shape->rest.ragged_dim - 1, sizes[KW_MAX_DIMS];
    for (int32_t d = 0; d < grad->dim; d++) sizes[d] = d == dim ? shape->n_rows : grad->sizes[d];
    kw_tensor *zeros = kw_new_zeros(s, grad, (kw_ints){sizes, grad->dim});
    return only(s, kw_index_add(s, zeros, dim, buffer_rows(s, shape->rest), grad));
}

static kw_tensors unwrap_forward(kw_scope *s, kw_function_context *context, kw_tensors inputs) {
    (void)context;
    return only(s, kw_detach(s, kw_parts_of(s, inputs.at[0])->inner.at[0]));
}

static kw_tensors unwrap_backward(kw_scope *s, kw_function_context *context, kw_tensors grads) {
    return only(s, from_jagged(s, holding(((structure *)context->state)->rest, grads.at[0])));
}

static bool is_recorded(kw_scope *s, kw_tensor *t) {
    return kw_grad_enabled(s) && !kw_keyset_has(kw_excluded(s), autograd_key) && kw_requires_grad(s, t);
}

static kw_tensor *record(kw_scope *s, const kw_function *function, structure *shape, kw_tensor *t) {
    kw_tensors outputs = kw_apply_function(s, function, &shape->object, KW_TENSORS(t));
    return outputs.n ? outputs.at[0] : kw_placeholder();
}

kw_tensor *from_jagged(kw_scope *s, jagged j) {
    static const kw_function function = {sizeof function, "NestedFromValues", wrap_forward, wrap_backward};
    structure *shape = structure_of(s, j);
    if (!shape) return kw_placeholder();
    return is_recorded(s, j.values) ? record(s, &function, shape, j.values) : wrap(s, shape, j.values);
}

jagged jagged_of(kw_scope *s, kw_tensor *t) {
    static const kw_function function = {sizeof function, "NestedValues", unwrap_forward, unwrap_backward};
    if (!KW_CHECK(s, kw_is_instance(s, t, &nested_subclass), "%s is not a nested tensor", kw_tensor_text(s, t))) {
        return (jagged){kw_placeholder(), kw_placeholder(), NULL, 1, 0};
    }
    const kw_parts *parts = kw_parts_of(s, t);
    structure *shape = parts->context;
    return holding(shape->rest, is_recorded(s, t) ? record(s, &function, shape, t) : parts->inner.at[0]);
}

kw_tensor *lengths_of(kw_scope *s, jagged j) {
    return j.lengths ?: kw_diff(s, j.offsets);
}

static kw_tensor *packed_offsets(kw_scope *s, jagged j) {
    return j.lengths ? kw_constant_pad_nd(s, kw_cumsum(s, j.lengths, 0), KW_INTS(1, 0)) : j.offsets;
}

row_map map_rows(kw_scope *s, jagged j) {
    kw_tensor *offsets = packed_offsets(s, j);
    int64_t n = j.lengths ? kw_item(s, kw_select(s, offsets, 0, -1)).i : total_length(j);
    kw_tensor *rows = kw_arange_ex(s, kw_int(n), KW_INT64, KW_NO_LAYOUT, offsets->device, kw_none());
    kw_tensor *ends = kw_narrow(s, offsets, 0, 1, batch_size(j));
    kw_tensor *component = kw_searchsorted_ex(s, ends, rows, false, true, NULL, NULL);
    return (row_map){component, kw_sub(s, rows, kw_index_select(s, offsets, 0, component))};
}

kw_tensor *buffer_rows(kw_scope *s, jagged j) {
    row_map rows = map_rows(s, j);
    return kw_add(s, kw_index_select(s, j.offsets, 0, rows.component), rows.position);
}

jagged packed_of(kw_scope *s, kw_tensor *t) {
    jagged j = jagged_of(s, t);
    if (!j.lengths) return j;
    kw_tensor *values = kw_index_select(s, j.values, j.ragged_dim - 1, buffer_rows(s, j));
    return (jagged){values, packed_offsets(s, j), NULL, j.ragged_dim, j.longest};
}

bool check_same_structure(kw_scope *s, jagged a, jagged b) {
    bool fits = a.ragged_dim == b.ragged_dim && a.values->dim == b.values->dim && batch_size(a) == batch_size(b) &&
                total_length(a) == total_length(b);
    return KW_CHECK(s, fits && (a.offsets == b.offsets || is_on_meta(a.offsets) || kw_equal(s, a.offsets, b.offsets)),
                    "the nested tensors differ in their dimensions or in the lengths of their components");
}

const int64_t *read_offsets(kw_scope *s, kw_tensor *offsets) {
    kw_tensor *on_host = kw_to_host(s, offsets);
    return kw_ok(s) ? kw_data(on_host) : NULL;
}

/* From a call to a node of the trace. Views are never calls here: a tensor is whatever its strides make of its cell. */
#include "graph/effects.h"
#include "lazy.h"

#include <keyway/meta.h>
#include <keyway/private/values.h>
#include <keyway/shapes.h>

/* A program that never reads a value still runs now and then. */
enum { MOST_CALLS = 1 << 14 };

static bool is_lazy(const kw_tensor *t) {
    return t && t->device.key == lazy_key;
}

static bool has_same_geometry(const kw_tensor *a, const kw_tensor *b) {
    return a->dtype == b->dtype && a->offset == b->offset && kw_same_ints(kw_sizes(a), kw_sizes(b)) &&
           kw_same_ints(kw_strides(a), kw_strides(b));
}

/* Rehearsing the call on Meta. */

typedef struct rehearsal {
    ARRAY(kw_tensor *) given, twins; /* The call's tensors, and those that stand for them. */
    bool has_lazy_bits;
    kw_device meta;
} rehearsal;

static void end_rehearsal(void *data) {
    free(((rehearsal *)data)->given.at);
    free(((rehearsal *)data)->twins.at);
}

static bool has_lazy_bits(kw_scope *s, const kw_tensor *t) {
    return kw_keyset_has(t->keys, kw_find_key(s, "Conjugate")) || kw_keyset_has(t->keys, kw_find_key(s, "Negative"));
}

/* Twins alias as their tensors do, so that Meta refuses a write that overlaps. */
static kw_tensor *twin_of(kw_scope *s, kw_tensor *t, void *data) {
    rehearsal *r = data;
    if (!t || (!is_lazy(t) && t->dim == 0)) return t;
    kw_shell shell = {sizeof shell, r->meta.key, r->meta, t->dtype, KW_STRIDED, kw_sizes(t), t->strides, t->offset};
    for (int64_t i = 0; i < r->twins.n; i++) {
        if (r->given.at[i]->storage == t->storage) shell.storage = r->twins.at[i]->storage;
    }
    kw_tensor *twin = kw_tensor_shell(s, &shell);
    r->has_lazy_bits |= has_lazy_bits(s, t) || (t->numel > 0 && !t->storage->memory); /* As a ZeroTensor. */
    if (APPEND(s, r->given, t)) APPEND(s, r->twins, twin);
    return twin;
}

static kw_tensor *given_for(const rehearsal *r, const kw_tensor *twin) {
    for (int64_t i = 0; i < r->twins.n; i++) {
        if (r->twins.at[i] == twin) return r->given.at[i];
    }
    return NULL;
}

/* A result must be an argument, or a plain tensor that fills a storage of its own. */
static bool can_stand_for(kw_scope *s, const rehearsal *r, const kw_tensor *result) {
    if (!result || given_for(r, result)) return true;
    for (int64_t i = 0; i < r->twins.n; i++) {
        if (r->twins.at[i]->storage == result->storage) return false;
    }
    return result->layout == KW_STRIDED && kw_is_dense(result) && result->offset == 0 && !has_lazy_bits(s, result);
}

static bool stays_on_device(kw_call *c) {
    const kw_schema *schema = kw_op_schema(c->op);
    bool copies = kw_op_has_tag(c->op, "copy");
    for (int i = 0; i < c->n_args; i++) {
        if (c->args[i].tag == KW_TAG_OBJECT || (c->args[i].tag == KW_TAG_DEVICE && c->args[i].device.key != lazy_key))
            return false;
        for (int64_t j = 0; j < kw_tensor_count(c->args[i]); j++) {
            const kw_tensor *t = kw_tensor_at(c->args[i], j);
            if (t && !is_lazy(t) && (copies || schema->args[i].written || !(t->flags & KW_IS_HOST))) return false;
        }
    }
    return true;
}

/* False if no node can stand for the call, which is then lowered. So is a random one, to take its numbers from the
 * generator at once; and one that Meta refuses, as it may only need a value. */
static bool rehearse(kw_call *c, rehearsal *r, kw_value *results) {
    kw_scope *s = kw_call_scope(c);
    const kw_schema *schema = kw_op_schema(c->op);
    kw_value args[KW_MAX_ARGS];
    if (!stays_on_device(c) || (effects_of(c->op, c->args).is_random && !kw_op_has_tag(c->op, "primitive")))
        return false;
    if (!kw_op_has_tag(c->op, "mixed_devices")) kw_call_device(c);
    for (int i = 0; i < c->n_args; i++) {
        bool is_device = schema->args[i].tag == KW_TAG_DEVICE;
        args[i] = is_device ? kw_device_value(r->meta) : kw_map_tensors(s, c->args[i], twin_of, r);
    }
    if (r->has_lazy_bits) return false;
    kw_dispatch(s, c->op, args, c->n_args, results, c->n_results);
    if (!kw_ok(s) && kw_error_kind(s) != KW_OUT_OF_MEMORY && can_lower(c->op)) {
        kw_error_clear(s);
        return false;
    }
    bool fits = kw_ok(s);
    for (int64_t i = 0; i < r->twins.n && fits; i++) fits = has_same_geometry(r->given.at[i], r->twins.at[i]);
    for (int i = 0; i < c->n_results && fits; i++) {
        fits = schema->results[i].tag == KW_TAG_TENSOR;
        for (int64_t j = 0; j < kw_tensor_count(results[i]); j++)
            fits &= can_stand_for(s, r, kw_tensor_at(results[i], j));
    }
    return fits;
}

/* Adding to the trace. */

static int64_t add_call(kw_scope *s, const kw_op *op, kw_values args, int64_t n_results) {
    traced_call call = {op, kw_value_own(s, kw_list_value(args)), pending.n_values, n_results};
    if (!APPEND(s, pending.calls, call)) kw_value_release(call.args);
    pending.n_values += n_results;
    return call.first_result;
}

#define ADD_VIEW(s, name, ...) add_call(s, kw_find_op(s, name), KW_VALUES(__VA_ARGS__), 1)

static int64_t add_input(kw_scope *s, kw_tensor *t, int64_t previous) {
    if (APPEND(s, pending.inputs, (traced_input){t, pending.n_values, previous})) kw_retain(t);
    return pending.n_values++;
}

static bool join_trace(kw_scope *s, cell *c) {
    if (!c->is_traced && APPEND(s, pending.cells, c)) {
        kw_object_retain(c);
        c->is_traced = true;
        c->last_input = c->flat = -1;
    }
    return kw_ok(s);
}

/* A part of a cell is an input of its own, so that one program serves every batch of a data set. The whole of one
 * stands for its later views too, as a program cannot write to inputs that alias. */
static int64_t input_for(kw_scope *s, cell *c, const kw_tensor *t) {
    for (int64_t i = c->last_input; i >= 0; i = pending.inputs.at[i].previous) {
        if (has_same_geometry(pending.inputs.at[i].tensor, t)) return pending.inputs.at[i].value;
    }
    kw_storage *real = real_storage(s, c);
    int64_t value = add_input(s, kw_tensor_on(s, real, t->dtype, kw_sizes(t), t->strides, t->offset), c->last_input);
    if (kw_ok(s) && c->last_input < 0 && kw_is_dense(t) && tensor_bytes(t) == c->bytes) {
        c->value = value;
        c->layout = kw_retain(kw_meta_like(s, (kw_tensor *)t));
    }
    if (kw_ok(s)) c->last_input = pending.inputs.n - 1;
    return value;
}

/* The order of the dimensions of `whole` that gives `t`, if there is one. */
static bool find_permutation(const kw_tensor *whole, const kw_tensor *t, int64_t *order) {
    uint64_t taken = 0;
    for (int d = 0; d < t->dim; d++) {
        int64_t from = 0;
        while (from < whole->dim &&
               (taken >> from & 1 || whole->sizes[from] != t->sizes[d] || whole->strides[from] != t->strides[d]))
            from++;
        if (from == whole->dim) return false;
        order[d] = from;
        taken |= UINT64_C(1) << from;
    }
    return t->dim == whole->dim && t->offset == 0;
}

/* The target may choose other strides than Meta did, so the value is first put in the order that `t` counts on. */
static void flatten(kw_scope *s, cell *c) {
    const kw_tensor *layout = c->layout;
    int64_t order[KW_MAX_DIMS], back[KW_MAX_DIMS];
    for (int d = 0; d < layout->dim; d++) {
        back[d] = 0;
        for (int e = 0; e < layout->dim; e++)
            back[d] += layout->strides[e] > layout->strides[d] || (layout->strides[e] == layout->strides[d] && e < d);
        order[back[d]] = d;
    }
    bool reorders = !kw_is_contiguous(layout);
    int64_t value = c->value;
    if (reorders) value = ADD_VIEW(s, "aten::permute", kw_ref(value), kw_ints_value((kw_ints){order, layout->dim}));
    value = ADD_VIEW(s, "aten::contiguous", kw_ref(value));
    int64_t flat = ADD_VIEW(s, "aten::view", kw_ref(value), kw_ints_value(KW_INTS(layout->numel)));
    if (reorders) value = ADD_VIEW(s, "aten::permute", kw_ref(value), kw_ints_value((kw_ints){back, layout->dim}));
    if (!kw_ok(s)) return;
    c->value = value;
    c->flat = flat;
}

static int64_t view_of_value(kw_scope *s, cell *c, const kw_tensor *t) {
    int64_t order[KW_MAX_DIMS];
    if (has_same_geometry(c->layout, t)) return c->value;
    bool keeps_dtype = t->dtype == c->layout->dtype;
    if (keeps_dtype && find_permutation(c->layout, t, order))
        return ADD_VIEW(s, "aten::permute", kw_ref(c->value), kw_ints_value((kw_ints){order, t->dim}));
    if (c->flat < 0) flatten(s, c);
    int64_t flat = keeps_dtype ? c->flat : ADD_VIEW(s, "aten::view.dtype", kw_ref(c->flat), kw_dtype_value(t->dtype));
    if (kw_is_contiguous(t) && tensor_bytes(t) == c->bytes)
        return ADD_VIEW(s, "aten::view", kw_ref(flat), kw_ints_value(kw_sizes(t)));
    int64_t rest =
        t->offset == 0 ? flat : ADD_VIEW(s, "aten::slice.Tensor", kw_ref(flat), kw_int(0), kw_int(t->offset));
    return ADD_VIEW(s, "aten::as_strided", kw_ref(rest), kw_ints_value(kw_sizes(t)), kw_ints_value(kw_strides(t)));
}

static kw_value traced_tensor(kw_scope *s, kw_tensor *t) {
    if (!t) return kw_none();
    if (t->flags & KW_IS_WRAPPED_NUMBER) return kw_load_element(s, t->dtype, kw_data(t));
    if (!is_lazy(t)) return kw_ref(add_input(s, kw_clone(s, t), -1));
    if (t->numel == 0)
        return kw_ref(add_input(s, kw_tensor_new(s, target_device(s), t->dtype, kw_sizes(t), t->strides), -1));
    cell *c = cell_of(t);
    if (!join_trace(s, c)) return kw_none();
    return kw_ref(c->layout ? view_of_value(s, c, t) : input_for(s, c, t));
}

static kw_value traced_argument(kw_scope *s, kw_value v) {
    if (v.tag == KW_TAG_TENSOR) return traced_tensor(s, v.tensor);
    if (!can_list_tensors(v)) return v;
    kw_value *items = kw_alloc(s, v.n, sizeof *items);
    for (int64_t i = 0; i < v.n && kw_ok(s); i++) items[i] = traced_argument(s, flat_item(v, i));
    return kw_ok(s) ? kw_list_value((kw_values){items, v.n}) : kw_none();
}

/* A step of training has ended when a weight that it wrote is read again as it was at the start. Cutting the trace
 * there gives every step the same structure. Nor can a value be viewed as a dtype that does not divide it. */
static bool must_run_first(const kw_call *c, const rehearsal *r) {
    bool must = pending.calls.n >= MOST_CALLS || pending.default_dtype != kw_default_dtype();
    for (int64_t i = 0; i < r->given.n && !must; i++) {
        const kw_tensor *t = r->given.at[i];
        const cell *used = is_lazy(t) ? cell_of(t) : NULL;
        must = used && ((used->is_written && used->first_reader == c->op) ||
                        (used->layout && used->bytes % kw_dtype_size(t->dtype) != 0));
    }
    return must;
}

static void note_uses(const kw_call *c) {
    uint64_t written = effects_of(c->op, c->args).written;
    for (int i = 0; i < c->n_args; i++) {
        for (int64_t j = 0; j < kw_tensor_count(c->args[i]); j++) {
            const kw_tensor *t = kw_tensor_at(c->args[i], j);
            cell *used = is_lazy(t) && t->numel > 0 ? cell_of(t) : NULL;
            if (used && !used->first_reader && !written) used->first_reader = c->op;
            if (used && written >> i & 1) used->is_written = true;
        }
    }
}

static kw_tensor *lazy_result(kw_scope *s, const rehearsal *r, kw_tensor *twin, int64_t value) {
    if (!twin || given_for(r, twin)) return twin ? given_for(r, twin) : NULL;
    kw_tensor *made = kw_tensor_new(s, (kw_device){lazy_key, 0}, twin->dtype, kw_sizes(twin), twin->strides);
    if (!kw_ok(s) || made->numel == 0 || !join_trace(s, cell_of(made))) return made;
    cell_of(made)->is_made = true;
    cell_of(made)->value = value;
    cell_of(made)->layout = kw_retain(kw_meta_like(s, twin));
    return made;
}

static void add_node(kw_call *c, const rehearsal *r, const kw_value *results) {
    kw_scope *s = kw_call_scope(c);
    kw_value args[KW_MAX_ARGS];
    for (int i = 0; i < c->n_args; i++) {
        bool is_device = kw_op_schema(c->op)->args[i].tag == KW_TAG_DEVICE;
        args[i] = is_device ? kw_device_value(target_device(s)) : traced_argument(s, c->args[i]);
    }
    int64_t n_results = 0;
    for (int i = 0; i < c->n_results; i++) n_results += flat_count(results[i]);
    int64_t value = add_call(s, c->op, (kw_values){args, c->n_args}, n_results);
    if (kw_ok(s)) note_uses(c);
    for (int i = 0; i < c->n_results && kw_ok(s); i++) {
        int64_t n = flat_count(results[i]);
        kw_tensor **made = kw_alloc(s, n, sizeof(kw_tensor *));
        for (int64_t j = 0; j < n && made; j++) made[j] = lazy_result(s, r, flat_item(results[i], j).tensor, value++);
        if (made)
            kw_return_value(c, can_list_tensors(results[i]) ? kw_tensors_value((kw_tensors){made, n})
                                                            : kw_tensor_value(*made));
    }
}

void record(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_value results[KW_MAX_ARGS];
    rehearsal *r = kw_alloc(s, 1, sizeof *r);
    if (!r) return;
    kw_defer(s, end_rehearsal, r);
    r->meta = (kw_device){kw_find_key(s, "Meta"), 0};
    kw_below_layers(s);
    if (!rehearse(c, r, results)) return kw_ok(s) ? kw_lower(c) : (void)0;
    lock_trace(s);
    if (must_run_first(c, r)) run_trace(s);
    pending.default_dtype = kw_default_dtype();
    add_node(c, r, results);
}

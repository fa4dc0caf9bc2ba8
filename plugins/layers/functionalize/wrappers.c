/* Wrappers, and the views that they came through. A view is only run on inner tensors when its value is wanted, and
 * again if its contents have been written since. */
#include "layer.h"

#include <string.h>

enum { MAX_DEPTH = 64 };

/* One of: a view operator on `parent`; item `index` of what `parent` gives; a `place` in the contents. */
typedef struct view {
    kw_object object;
    struct view *parent;
    const kw_op *op;
    kw_value args; /* Those after the first. */
    int64_t index;
    kw_tensor *place;
    int depth;
    bool grad_enabled;
    kw_value value;    /* None until it is wanted. */
    uint64_t n_writes; /* Of the contents, when it was. */
} view;

static void destroy_view(kw_object *object) {
    view *v = (view *)object;
    kw_object_release(v->parent);
    kw_release(v->place);
    kw_value_release(v->args);
    kw_value_release(v->value);
}

static view *view_new(kw_scope *s, view *parent) {
    static const kw_type type = {"FunctionalView", destroy_view};
    view *v = kw_object_new(s, &type, sizeof *v);
    if (!v) return NULL;
    v->parent = kw_object_retain(parent);
    v->depth = parent ? parent->depth + 1 : 0;
    v->grad_enabled = parent ? kw_grad_enabled(s) : true;
    return v;
}

/* The wrapper itself may be restrided later, so the view keeps a twin. */
static view *set_place(kw_scope *s, kw_tensor *wrapper) {
    view *v = view_new(s, NULL);
    if (!v) return NULL;
    v->place =
        kw_retain(kw_tensor_view(s, wrapper, wrapper->dtype, kw_sizes(wrapper), wrapper->strides, wrapper->offset));
    kw_tensor_set_slot(s, wrapper, known.state, v);
    return kw_ok(s) ? v : NULL;
}

/* Another layer may have made the wrapper with kw_tensor_view. */
static view *view_of(kw_scope *s, kw_tensor *wrapper) {
    return kw_tensor_slot(wrapper, known.state) ?: set_place(s, wrapper);
}

contents *contents_of(const kw_scope *s, const kw_tensor *t) {
    contents *all = t && has_key(t, known.functionalize) ? kw_storage_slot(t->storage, known.state) : NULL;
    return all && !is_within(s, all->level) ? all : NULL;
}

bool needs_wrapper(const kw_tensor *t) {
    return t && t->layout == KW_STRIDED && kw_dtype_kind(t->dtype) != KW_KIND_OPAQUE &&
           !(t->flags & KW_IS_WRAPPED_NUMBER) && !has_key(t, known.zero_tensor);
}

kw_tensor *wrap_on(kw_scope *s, kw_tensor *t, contents *all, const kw_tensor *sibling) {
    kw_key backend = has_key(t, known.meta) ? known.meta : t->device.key;
    kw_shell shell = {sizeof shell, backend, t->device, KW_UINT8, KW_STRIDED, KW_INTS(1)};
    /* A storage of no bytes would get real memory if it grew. */
    if (!sibling && t->numel == 0) sibling = kw_tensor_shell(s, &shell);
    const int64_t *strides = all && all->like && t == all->base ? all->like->strides : t->strides;
    shell = (kw_shell){sizeof shell, backend,    t->device,
                       t->dtype,     KW_STRIDED, kw_sizes(t),
                       strides,      t->offset,  sibling ? sibling->storage : NULL};
    kw_tensor *wrapper = kw_tensor_shell(s, &shell);
    if (!kw_ok(s)) return wrapper;
    kw_storage_grow(s, wrapper->storage, t->storage->bytes);
    kw_storage_set_slot(s, wrapper->storage, known.state, all);
    kw_tensor_set_key(s, wrapper, known.functionalize, true);
    kw_tensor_set_key(s, wrapper, known.hollow, true);
    if (has_key(t, known.conjugate)) kw_tensor_set_key(s, wrapper, known.conjugate, true);
    if (has_key(t, known.negative)) kw_tensor_set_key(s, wrapper, known.negative, true);
    view *v = set_place(s, wrapper);
    if (v) v->value = kw_value_own(s, kw_tensor_value(t));
    return wrapper;
}

/* "aten::slice.Tensor" gives "aten::slice_copy.Tensor". A lazy bit has no such operator, and stays a view. */
static const kw_op *copying_form(kw_scope *s, const kw_op *op) {
    const char *name = kw_op_name(op);
    int length = (int)strcspn(name, ".");
    const kw_op *copying = kw_op_named(s, kw_format(s, "%.*s_copy%s", length, name, name + length));
    return copying && kw_op_schema(copying) ? copying : op;
}

static kw_value view_value(kw_scope *s, view *v, contents *all);

static kw_value replay(kw_scope *s, const view *v, contents *all) {
    kw_value args[KW_MAX_ARGS];
    args[0] = v->parent ? view_value(s, v->parent, all) : kw_none();
    kw_set_grad_enabled(s, v->grad_enabled);
    if (!kw_ok(s)) return kw_none();
    if (v->place) return kw_tensor_value(contents_read(s, all, v->place));
    if (!v->op) return kw_tensor_value(kw_tensor_at(args[0], v->index));
    memcpy(args + 1, v->args.list, v->args.n * sizeof *args);
    const kw_op *op = copies_views(all) ? copying_form(s, v->op) : v->op;
    kw_values results = kw_invoke(s, op, (kw_values){args, v->args.n + 1}, NULL);
    return results.n > 0 ? results.at[0] : kw_none();
}

static kw_value view_value(kw_scope *s, view *v, contents *all) {
    if (v->value.tag != KW_TAG_NONE && v->n_writes == all->n_writes) return v->value;
    kw_scope step = kw_scope_within(s);
    kw_value value = kw_value_own(&step, replay(&step, v, all));
    kw_scope_close(&step);
    kw_value_release(v->value);
    v->value = value;
    v->n_writes = all->n_writes;
    return value;
}

kw_tensor *present_value(kw_scope *s, kw_tensor *wrapper, contents *all) {
    view *v = view_of(s, wrapper);
    return (v ? kw_hold(s, view_value(s, v, all)).tensor : NULL) ?: kw_placeholder();
}

/* as_strided and resize_ say where in the storage they lie, whatever they are given. A very long chain is cut too. */
static bool goes_by_place(const kw_op *op, const view *parent) {
    return !op || kw_op_arg_index(op, "storage_offset") >= 0 || parent->depth >= MAX_DEPTH;
}

void record_view(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    bool in_place = kw_op_schema(c->op)->writes;
    const kw_op *op = in_place ? c->data : c->op;
    kw_tensor *self = kw_arg_tensor(c, 0);
    view *parent = view_of(s, self);
    kw_lower(c);
    if (!kw_ok(s) || (!in_place && c->results[0].tensor == self)) return;

    kw_value result = c->results[0];
    if (goes_by_place(op, parent)) {
        for (int64_t i = 0; i < kw_tensor_count(result); i++) set_place(s, kw_tensor_at(result, i));
        return;
    }
    view *call = view_new(s, parent);
    if (!call) return;
    call->op = op;
    call->args = kw_value_own(s, kw_list_value((kw_values){c->args + 1, c->n_args - 1}));
    for (int64_t i = 0; i < kw_tensor_count(result); i++) {
        view *item = result.tag == KW_TAG_TENSOR ? call : view_new(s, call);
        if (item) item->index = i;
        kw_tensor_set_slot(s, kw_tensor_at(result, i), known.state, item);
    }
}

#include "dual.h"

#include "shared/strides.h"

typedef struct dual {
    kw_object object;
    kw_tensor *tangent;
    uint64_t version; /* A base counts how often its tangent has been replaced. A view remembers the count at which it
                         took its own. */

    /* For a view: it is result `index` of `op` on `parent`, with `args` after the first. */
    wrapper *parent, *base;
    const kw_op *op;
    kw_value args;
    int64_t index;
} dual;

static void destroy_dual(kw_object *object) {
    dual *d = (dual *)object;
    kw_release(d->tangent);
    kw_object_release(d->parent);
    kw_value_release(d->args);
}

static const kw_type dual_type = {"Dual", destroy_dual};

static dual *dual_of(const wrapper *w) {
    return (dual *)w->dual;
}

static dual *ensure_dual(kw_scope *s, wrapper *w) {
    if (!w->dual) w->dual = kw_object_retain(kw_object_new(s, &dual_type, sizeof(dual)));
    return kw_ok(s) ? dual_of(w) : NULL;
}

static wrapper *base_of(wrapper *w) {
    return w->dual && dual_of(w)->base ? dual_of(w)->base : w;
}

static kw_tensor *base_tangent(wrapper *w) {
    const dual *d = dual_of(base_of(w));
    return d ? d->tangent : NULL;
}

static void keep(dual *d, kw_tensor *tangent, uint64_t version) {
    kw_retain(tangent);
    kw_release(d->tangent);
    d->tangent = tangent;
    d->version = version;
}

bool has_tangent(const level *l, const kw_tensor *t) {
    wrapper *w = wrapper_at(l, t);
    return w && base_tangent(w);
}

kw_tensor *zero_tangent(kw_scope *s, kw_tensor *like) {
    if (like->flags & KW_IS_WRAPPED_NUMBER) return kw_number(s, kw_int(0));
    return kw_expand(s, kw_new_zeros(s, like, KW_NO_INTS), kw_sizes(like));
}

kw_tensor *like_result(kw_scope *s, kw_tensor *t, const kw_tensor *result) {
    if (t->dtype != result->dtype || !kw_same_device(t->device, result->device)) {
        t = kw_to_device(s, t, result->device, result->dtype);
    }
    return kw_same_ints(kw_sizes(t), kw_sizes(result)) ? t : kw_expand(s, t, kw_sizes(result));
}

static bool is_conjugated(const kw_tensor *t) {
    return kw_keyset_has(t->keys, func_keys.conjugate);
}

/* How many bytes of its storage a tensor reaches into. */
static int64_t reach(const kw_tensor *t) {
    int64_t end = t->offset + 1;
    for (int64_t d = 0; d < t->dim && t->numel > 0; d++) end += (t->sizes[d] - 1) * t->strides[d];
    return end * (int64_t)kw_dtype_size(t->dtype);
}

/* A copy of `values` laid out as the base of `w` is, in a storage long enough for each view on the way to `w`, so that
 * all of them can be taken of it. It is made like `model`, which matters under an outer vmap. */
static kw_tensor *laid_out_as_base(kw_scope *s, wrapper *w, kw_tensor *values, kw_tensor *model) {
    const kw_tensor *base = base_of(w)->value;
    int64_t bytes = reach(base);
    for (; w != base_of(w); w = dual_of(w)->parent) bytes = reach(w->value) > bytes ? reach(w->value) : bytes;
    int64_t item = (int64_t)kw_dtype_size(base->dtype);
    kw_tensor *storage = kw_new_zeros_ex(s, model, KW_INTS((bytes + item - 1) / item), base->dtype, KW_NO_LAYOUT,
                                         KW_NO_DEVICE, kw_none());
    kw_tensor *twin = kw_as_strided_ex(s, storage, kw_sizes(base), kw_strides(base), kw_int(base->offset));
    if (is_conjugated(base)) twin = kw__conj(s, twin);
    if (!values) return twin;
    kw_tensor *target = twin;
    for (int64_t d = 0; d < base->dim; d++) {
        if (base->strides[d] != 0 || base->sizes[d] <= 1) continue;
        target = kw_narrow(s, target, d, 0, 1);
        values = kw_narrow(s, values, d, 0, 1);
    }
    kw_copy_(s, target, values);
    return twin;
}

static kw_tensor *take_view(kw_scope *s, const dual *d, kw_tensor *of) {
    kw_value args[KW_MAX_ARGS] = {kw_tensor_value(of)};
    kw_value views;
    for (uint32_t i = 0; i < d->args.n; i++) args[i + 1] = d->args.list[i];
    kw_dispatch(s, d->op, args, d->args.n + 1, &views, 1);
    return kw_ok(s) ? kw_tensor_at(views, d->index) : kw_placeholder();
}

/* The views that lead from the base to `w`, taken of a tensor that stands for the base. */
static kw_tensor *replay(kw_scope *s, wrapper *w, kw_tensor *base) {
    if (w == base_of(w)) return base;
    return take_view(s, dual_of(w), replay(s, dual_of(w)->parent, base));
}

/* Whether a view can be taken depends on the strides and the conjugate bit. */
static void conform_to_primal(kw_scope *s, wrapper *base) {
    dual *d = dual_of(base);
    const kw_tensor *primal = base->value;
    bool has_strides = kw_same_ints(kw_strides(d->tangent), kw_strides(primal)) ||
                       (kw_is_contiguous(d->tangent) && (kw_is_contiguous(primal) || repeats_elements(primal)));
    if (has_strides && is_conjugated(d->tangent) == is_conjugated(primal)) return;
    bool needs_own_elements = repeats_elements(primal) && !is_conjugated(primal);
    kw_tensor *laid_out = needs_own_elements ? kw_clone_ex(s, d->tangent, KW_CONTIGUOUS_FORMAT)
                                             : laid_out_as_base(s, base, d->tangent, d->tangent);
    if (kw_ok(s)) keep(d, laid_out, d->version);
}

static kw_tensor *current_tangent(kw_scope *s, wrapper *w) {
    wrapper *base = base_of(w);
    dual *d = dual_of(w);
    if (w == base || (d->tangent && d->version == dual_of(base)->version)) return d->tangent;
    kw_tensor *view;
    if (is_listed(d->op, ATEN_OPS("as_strided"))) {
        view = replay(s, w, laid_out_as_base(s, w, base_tangent(w), base_tangent(w)));
    } else {
        if (d->parent == base) conform_to_primal(s, base);
        view = take_view(s, d, current_tangent(s, d->parent));
    }
    if (kw_ok(s)) keep(d, view, dual_of(base)->version);
    return view;
}

kw_tensor *tangent_of(kw_scope *s, const level *l, const kw_tensor *t) {
    if (!has_tangent(l, t) || !kw_ok(s)) return NULL;
    return kw_adopt(s, kw_retain(current_tangent(s, wrapper_at(l, t))));
}

/* The base's tangent, with the part that the view `w` covers replaced. */
static kw_tensor *with_view_replaced(kw_scope *s, wrapper *w, kw_tensor *tangent) {
    kw_tensor *before = base_tangent(w);
    kw_tensor *model = kw_new_zeros(s, tangent, KW_NO_INTS);
    if (before) model = kw_add(s, model, kw_new_zeros(s, before, KW_NO_INTS));
    kw_tensor *after = laid_out_as_base(s, w, before, model);
    kw_copy_(s, replay(s, w, after), tangent);
    return after;
}

void set_tangent(kw_scope *s, const level *l, const kw_tensor *t, kw_tensor *tangent) {
    wrapper *w = wrapper_at(l, t);
    if (!kw_ok(s) || !t || !kw_is_inexact(t->dtype) || (!tangent && !has_tangent(l, t))) return;
    if (tangent) tangent = like_result(s, tangent, t);
    wrapper *base = base_of(w);
    if (base != w) tangent = with_view_replaced(s, w, tangent ?: zero_tangent(s, w->value));
    dual *d = ensure_dual(s, base);
    if (d) keep(d, tangent, d->version + 1);
}

void link_views(level_call *call, const kw_tensor *parent) {
    kw_call *c = call->c;
    kw_scope *s = call->s;
    wrapper *above = wrapper_at(call->level, parent);
    kw_tensors views = result_tensors(c);
    for (int64_t i = 0; i < views.n; i++) {
        wrapper *w = wrapper_at(call->level, views.at[i]);
        dual *d = ensure_dual(s, w);
        if (!d) return;
        w->is_captured = above->is_captured;
        d->parent = kw_object_retain(above);
        d->base = base_of(above);
        d->op = c->op;
        d->args = kw_value_own(s, kw_list_value((kw_values){call->args + 1, c->n_args - 1}));
        d->index = i;
    }
}

#include "level.h"

struct func_keys func_keys;

static void destroy_frame(kw_object *object) {
    __atomic_fetch_sub(&((frame *)object)->level->n_frames, 1, __ATOMIC_RELAXED);
    kw_object_release(((frame *)object)->level);
    kw_object_release(((frame *)object)->outer);
}

static void destroy_wrapper(kw_object *object) {
    wrapper *w = (wrapper *)object;
    kw_object_release(w->level);
    kw_release(w->value);
    kw_object_release(w->dual);
}

static const kw_type level_type = {"Level"};
static const kw_type frame_type = {"LevelFrame", destroy_frame};
static const kw_type wrapper_type = {"LevelWrapper", destroy_wrapper};

level *level_new(kw_scope *s, level_kind kind) {
    level *l = kw_object_new(s, &level_type, sizeof *l);
    if (l) l->kind = kind;
    return l;
}

const char *level_name(const level *l) {
    static const char *const names[] = {[LEVEL_VMAP] = "vmap", [LEVEL_GRAD] = "grad or vjp", [LEVEL_JVP] = "jvp"};
    return names[l->kind];
}

kw_keyset backend_keys(kw_keyset set) {
    kw_keyset kept = kw_keyset_below(set, func_keys.layouts[0]);
    for (int64_t i = 0; i < KW_COUNT(func_keys.layouts); i++) kept |= set & kw_keyset_of(func_keys.layouts[i]);
    return kept;
}

/* A layer that ran ahead of the levels would take a wrapper for the tensor inside it. FuncTorchVmapMode is on under
 * every transform, so it is enough for that key to be above them. */
static void check_priority(kw_scope *s) {
    const kw_key lower[] = {func_keys.autograd,  func_keys.in_place_or_view, func_keys.autocast,
                            func_keys.conjugate, func_keys.negative,         func_keys.zero_tensor};
    for (int64_t i = 0; i < KW_COUNT(lower); i++) {
        kw_keyset bits = kw_keyset_of(lower[i]);
        if (kw_keyset_below(bits, func_keys.vmap_mode) == bits) continue;
        kw_fail(s, KW_UNSUPPORTED, "the function transforms need %s above %s; change `priority` in keyway.conf",
                kw_key_name(func_keys.vmap_mode), kw_key_name(lower[i]));
    }
}

void enter_level(kw_scope *s, level *l) {
    check_priority(s);
    frame *f = kw_object_new(s, &frame_type, sizeof *f);
    if (!f) return;
    f->level = kw_object_retain(l);
    __atomic_fetch_add(&l->n_frames, 1, __ATOMIC_RELAXED);
    f->outer = kw_object_retain(kw_thread_slot(s, func_keys.slot));
    f->grad_enabled = kw_grad_enabled(s);
    f->excluded = kw_excluded(s);
    f->functionalization = kw_thread_slot(s, func_keys.functionalize_slot);
    kw_thread_set_slot(s, func_keys.slot, f);
    kw_include(s, func_keys.vmap_mode, true);
    kw_exclude(s, func_keys.vmap_mode, false);
    if (l->kind != LEVEL_VMAP) kw_include(s, func_keys.grad_wrapper, true);
}

void leave_frame(kw_scope *s, const frame *f) {
    kw_thread_set_slot(s, func_keys.slot, f->outer);
    if (f->level->kind != LEVEL_GRAD) return;
    kw_set_grad_enabled(s, f->grad_enabled && kw_grad_enabled(s));
    kw_exclude(s, func_keys.autograd, f->excluded & kw_keyset_of(func_keys.autograd));
    kw_exclude(s, func_keys.in_place_or_view, f->excluded & kw_keyset_of(func_keys.in_place_or_view));
}

kw_tensors close_keeping(kw_scope *inner, kw_tensors kept) {
    kw_scope *outer = inner->parent;
    kw_value owned = kw_value_own(inner, kw_tensors_value(kept));
    kw_scope_close(inner);
    kw_tensors held = kw_outputs(outer, (kw_tensors){owned.tensors, owned.n});
    kw_value_release(owned);
    return held;
}

/* It shares the storage of `value`, so that checks for aliasing and for changes see through it. */
static kw_tensor *shell_for(kw_scope *s, const level *l, const kw_tensor *value) {
    int hidden = l->kind == LEVEL_VMAP;
    kw_tensor *t = kw_tensor_shell(
        s, &(kw_shell){sizeof(kw_shell), .key = kw_keyset_highest(backend_keys(value->keys)), .device = value->device,
                       .dtype = value->dtype, .layout = value->layout,
                       .sizes = {value->sizes + hidden, value->dim - hidden}, .strides = value->strides + hidden,
                       .offset = value->offset, .storage = value->storage});
    if (!kw_ok(s)) return t;
    kw_tensor_set_key(s, t, hidden ? func_keys.batched : func_keys.grad_wrapper, true);
    /* Decompositions and formulas ask about these bits. Their layers never get a wrapper. */
    const kw_key lazy_bits[] = {func_keys.conjugate, func_keys.negative, func_keys.zero_tensor};
    for (int64_t i = 0; i < KW_COUNT(lazy_bits); i++) {
        if (kw_keyset_has(value->keys, lazy_bits[i])) kw_tensor_set_key(s, t, lazy_bits[i], true);
    }
    return t;
}

kw_tensor *wrap(kw_scope *s, level *l, kw_tensor *value) {
    if (!value || !kw_ok(s)) return value;
    kw_tensor *t = shell_for(s, l, value);
    wrapper *w = kw_object_new(s, &wrapper_type, sizeof *w);
    if (!w) return kw_placeholder();
    w->level = kw_object_retain(l);
    w->value = kw_retain(value);
    kw_tensor_set_slot(s, t, func_keys.slot, w);
    return t;
}

kw_tensor *wrap_captured(kw_scope *s, level *l, kw_tensor *value) {
    kw_tensor *t = wrap(s, l, value);
    if (t && kw_ok(s)) wrapper_at(l, t)->is_captured = true;
    return t;
}

void refuse_captured_target(kw_scope *s, const level *l, const kw_tensor *target) {
    kw_fail(s, KW_INVALID,
            "%s cannot follow a write to %s, which the function neither made nor was given; pass it as an input, "
            "or write to a clone",
            level_name(l), kw_tensor_text(s, target));
}

kw_tensor *without_ended(kw_scope *s, kw_tensor *t, void *unused) {
    const wrapper *w = t ? kw_tensor_slot(t, func_keys.slot) : NULL;
    bool has_ended = w && w->level->kind != LEVEL_VMAP && __atomic_load_n(&w->level->n_frames, __ATOMIC_RELAXED) == 0;
    return has_ended ? without_ended(s, w->value, unused) : t;
}

bool check_not_escaped(kw_scope *s, const kw_tensor *t) {
    t = without_ended(s, (kw_tensor *)t, NULL);
    const wrapper *w = t ? kw_tensor_slot(t, func_keys.slot) : NULL;
    if (!w) return kw_ok(s);
    const frame *f = kw_thread_slot(s, func_keys.slot);
    while (f && f->level != w->level) f = f->outer;
    return KW_CHECK(s, f, "%s has escaped from a call of %s that is not running here; return it from the function",
                    kw_tensor_text(s, t), level_name(w->level));
}

static kw_tensor *unwrap_one(kw_scope *s, kw_tensor *t, void *l) {
    (void)s;
    return unwrap(l, t);
}

kw_value unwrap_all(kw_scope *s, level *l, kw_value v) {
    return kw_map_tensors(s, v, unwrap_one, l);
}

void step_out(level_call *call) {
    for (int i = 0; i < call->c->n_args; i++) call->args[i] = unwrap_all(call->s, call->level, call->c->args[i]);
    leave_frame(call->s, call->frame);
}

void step_back_in(level_call *call) {
    kw_thread_set_slot(call->s, func_keys.slot, call->frame);
}

void pass_on(level_call *call) {
    kw_call *c = call->c;
    kw_dispatch(call->s, c->op, call->args, c->n_args, c->results, c->n_results);
    c->n_returned = c->n_results;
}

static kw_tensor *wrap_one(kw_scope *s, kw_tensor *t, void *l) {
    return wrap(s, l, t);
}

/* The call may have resized the tensor inside. */
static kw_tensor *catch_up(kw_scope *s, kw_tensor *t, void *l) {
    const wrapper *w = wrapper_at(l, t);
    if (w && kw_ok(s)) kw_tensor_rebind(s, t, shell_for(s, l, w->value));
    return t;
}

static kw_value written_argument(const kw_call *c, const kw_param *result) {
    const kw_param *params = kw_op_schema(c->op)->args;
    int i = 0;
    while (i < c->n_args - 1 && !(params[i].alias & result->alias)) i++;
    return c->args[i];
}

void wrap_results(level_call *call) {
    kw_call *c = call->c;
    const kw_param *results = kw_op_schema(c->op)->results;
    for (int i = 0; i < c->n_results && kw_ok(call->s); i++) {
        c->results[i] = results[i].written
                            ? kw_map_tensors(call->s, written_argument(c, &results[i]), catch_up, call->level)
                            : kw_map_tensors(call->s, c->results[i], wrap_one, call->level);
    }
}

kw_tensors tensors_in(kw_scope *s, kw_values values) {
    int64_t count = 0;
    for (int64_t i = 0; i < values.n && kw_ok(s); i++) count += kw_tensor_count(values.at[i]);
    kw_tensor **found = kw_alloc(s, count, sizeof *found);
    kw_tensors list = {found, 0};
    for (int64_t i = 0; i < values.n && kw_ok(s); i++) {
        for (int64_t j = 0; j < kw_tensor_count(values.at[i]); j++) found[list.n++] = kw_tensor_at(values.at[i], j);
    }
    return list;
}

kw_tensor *find_target(const kw_call *c, bool (*test)(const level *l, const kw_tensor *t), const level *l) {
    const kw_param *params = kw_op_schema(c->op)->args;
    for (int i = 0; i < c->n_args; i++) {
        for (int64_t j = 0; params[i].written && j < kw_tensor_count(c->args[i]); j++) {
            kw_tensor *t = kw_tensor_at(c->args[i], j);
            if (t && test(l, t)) return t;
        }
    }
    return NULL;
}

kw_ints with_first(kw_scope *s, int64_t first, kw_ints rest) {
    int64_t *all = kw_alloc(s, rest.n + 1, sizeof *all);
    if (!all) return KW_NO_INTS;
    all[0] = first;
    for (int64_t i = 0; i < rest.n; i++) all[i + 1] = rest.at[i];
    return (kw_ints){all, rest.n + 1};
}

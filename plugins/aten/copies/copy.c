/* Moving elements from one tensor to another, on one device or between two. */
#include "aten.h"
#include "extents.h"
#include "make.h"
#include <keyway/ops.h>
#include <keyway/private/library.h>
#include <keyway/private/values.h>

static bool is_meta(const kw_tensor *t) {
    return t->device.key == aten_keys.meta;
}

static bool check_readable(kw_scope *s, const kw_tensor *t) {
    return KW_CHECK(s, !is_meta(t), "cannot read %s on the meta device, which holds no data", kw_tensor_text(s, t));
}

/* Whether each element is as many bytes from the start of `a` as from the start of `b`. */
static bool same_arrangement(const kw_tensor *a, const kw_tensor *b) {
    if (a->dtype != b->dtype || !kw_same_ints(kw_sizes(a), kw_sizes(b))) return false;
    for (int64_t d = 0; d < a->dim; d++) {
        if (a->sizes[d] > 1 && a->strides[d] != b->strides[d]) return false;
    }
    return true;
}

static bool is_byte_copy(const kw_tensor *to, const kw_tensor *from) {
    if (kw_is_contiguous(to) && kw_is_contiguous(from)) return to->dtype == from->dtype && to->numel == from->numel;
    return same_arrangement(to, from) && kw_is_dense(to);
}

static void copy_bytes(kw_scope *s, const kw_tensor *to, const kw_tensor *from, bool is_async) {
    kw_storage_transfer(s, to->storage, kw_byte_offset(to), from->storage, kw_byte_offset(from), tensor_bytes(to),
                        is_async);
}

/* A byte copy, which may cross devices; or else a map, which may not. */
static void move(kw_scope *s, kw_tensor *to, kw_tensor *from) {
    if (is_byte_copy(to, from)) {
        copy_bytes(s, to, from, false);
    } else {
        kw_prim_map(s, to, KW_EXPR_COPY, to->dtype, KW_VALUES(kw_tensor_value(from)));
    }
}

static void send(kw_scope *s, kw_tensor *to, kw_tensor *from, bool non_blocking) {
    if (!non_blocking || !is_byte_copy(to, from)) return move(s, to, from);
    copy_bytes(s, to, from, true);
}

static kw_tensor *twin_on(kw_scope *s, kw_device device, const kw_tensor *t) {
    return kw_tensor_new(s, device, t->dtype, kw_sizes(t), t->strides);
}

/* Only dense bytes cross, and before any broadcast. The host converts and rearranges where it is one of the
 * sides, since a device may lack the other side's dtype. */
static void move_between_devices(kw_scope *s, kw_tensor *to, kw_tensor *from, bool non_blocking) {
    if (is_byte_copy(to, from)) return send(s, to, from, non_blocking);
    kw_dtype dtype = to->flags & KW_IS_HOST ? from->dtype : to->dtype;
    bool arranges_first = (from->flags & KW_IS_HOST) && kw_same_ints(kw_sizes(to), kw_sizes(from));
    const kw_tensor *model = arranges_first ? to : from;
    kw_tensor *sent = from;
    if (dtype != from->dtype || !kw_is_dense(from) || (arranges_first && kw_is_dense(to))) {
        int64_t room[KW_MAX_DIMS];
        const int64_t *strides = aten_strides_for(s, model, kw_sizes(from), KW_PRESERVE_FORMAT, room);
        sent = kw_tensor_new(s, from->device, dtype, kw_sizes(from), strides);
        move(s, sent, from);
    }
    kw_tensor *received = is_byte_copy(to, sent) ? to : twin_on(s, to->device, sent);
    send(s, received, sent, non_blocking);
    if (received != to) move(s, to, received);
}

static bool check_broadcasts_to(kw_scope *s, const kw_tensor *from, const kw_tensor *to) {
    bool fits = from->dim <= to->dim;
    for (int64_t d = 0; fits && d < from->dim; d++) {
        fits = from->sizes[d] == 1 || from->sizes[d] == to->sizes[d + to->dim - from->dim];
    }
    return KW_CHECK(s, fits, "the source %s does not broadcast to the target %s", kw_tensor_text(s, from),
                    kw_tensor_text(s, to));
}

static void copy_(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *to = kw_arg_tensor(c, 0);
    kw_tensor *from = kw_arg_tensor(c, 1);
    kw_return(c, to);
    if (to->storage == from->storage && to->offset == from->offset && same_arrangement(to, from)) return;
    if (!check_broadcasts_to(s, from, to) || !kw_check_writable(s, to, KW_VALUES(c->args[1]), true)) return;
    if (c->shape_only || is_meta(to) || !check_readable(s, from) || to->numel == 0) return;
    /* An overlap that PyTorch lets pass is one that a primitive need not handle. */
    if (kw_may_overlap(to, from)) from = kw_clone(s, from);
    if (kw_same_device(to->device, from->device)) {
        move(s, to, from);
    } else {
        move_between_devices(s, to, from, kw_arg_bool(c, 2));
    }
}

static void return_filled(kw_call *c, kw_tensor *result, kw_tensor *from, bool non_blocking) {
    kw_return(c, c->shape_only ? result : kw_copy__ex(kw_call_scope(c), result, from, non_blocking));
}

/* The result keeps self's strides, gaps included, so that it can stand in for self after a copy_. */
static void copy(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *self = kw_arg_tensor(c, 0);
    kw_tensor *from = kw_arg_tensor(c, 1);
    if (!check_broadcasts_to(s, from, self)) return;
    kw_tensor *result = aten_repeats_elements(self)
                            ? aten_empty(s, self, self->dtype, kw_sizes(self), KW_PRESERVE_FORMAT)
                            : twin_on(s, self->device, self);
    return_filled(c, result, from, kw_arg_bool(c, 2));
}

/* The last argument is the memory format. */
static void return_copy(kw_call *c, kw_device device, kw_dtype dtype, bool non_blocking) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    int format_at = c->n_args - 1;
    kw_memory_format format = kw_arg_given(c, format_at) ? kw_arg_memory_format(c, format_at) : KW_PRESERVE_FORMAT;
    int64_t room[KW_MAX_DIMS];
    const int64_t *strides = aten_strides_for(s, self, kw_sizes(self), format, room);
    return_filled(c, kw_tensor_new(s, device, dtype, kw_sizes(self), strides), self, non_blocking);
}

static void clone_tensor(kw_call *c) {
    const kw_tensor *self = kw_arg_tensor(c, 0);
    return_copy(c, self->device, self->dtype, false);
}

static void to_copy(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *self = kw_arg_tensor(c, 0);
    if (!KW_CHECK(s, !kw_arg_given(c, 2) || kw_arg_layout(c, 2) == self->layout,
                  "a copy cannot change the layout to %s", kw_value_text(s, c->args[2]))) {
        return;
    }
    kw_dtype dtype = kw_arg_given(c, 1) ? kw_arg_dtype(c, 1) : self->dtype;
    return_copy(c, kw_arg_given(c, 3) ? kw_resolve_device(s, kw_arg_device(c, 3)) : self->device, dtype,
                kw_arg_bool(c, 5));
}

/* As in PyTorch, it gives the first element of a longer tensor. */
static void local_scalar_dense(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    if (!KW_CHECK(s, self->numel > 0, "%s has no element to read", kw_tensor_text(s, self))) return;
    if (!check_readable(s, self)) return;
    if (!(self->flags & KW_IS_HOST)) {
        kw_tensor *first = kw_tensor_view(s, self, self->dtype, KW_NO_INTS, NULL, self->offset);
        self = twin_on(s, kw_host_device(), first);
        move(s, self, first);
    }
    if (kw_ok(s)) kw_return_value(c, kw_load_element(s, self->dtype, kw_data(self)));
}

ATEN_RULES(LOWERED("copy_", copy_), LOWERED("copy", copy), LOWERED("clone", clone_tensor), LOWERED("_to_copy", to_copy),
           ROW("aten::_local_scalar_dense", .lowering = local_scalar_dense));

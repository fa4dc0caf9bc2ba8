/* Tensors joined end to end, and the operators that are made of that. */
#include "arrange.h"
#include "aten.h"
#include "make.h"

#include <keyway/private/values.h>

/* For old programs' sake, PyTorch lets an empty vector join tensors of any shape. */
static bool is_skipped(const kw_tensor *t) {
    return t->dim == 1 && t->numel == 0;
}

static bool same_sizes_outside(const kw_tensor *a, const kw_tensor *b, int64_t dim) {
    if (a->dim != b->dim) return false;
    for (int64_t d = 0; d < a->dim; d++) {
        if (d != dim && a->sizes[d] != b->sizes[d]) return false;
    }
    return true;
}

/* Gives the tensor whose sizes the others must have. */
static const kw_tensor *check_list(kw_scope *s, kw_tensors tensors) {
    const kw_tensor *first = NULL;
    (void)KW_CHECK(s, tensors.n > 0, "expected at least one tensor");
    for (int64_t i = 0; i < tensors.n; i++) {
        (void)KW_CHECK(s, tensors.at[i]->dim > 0, "tensor %" PRId64 " is 0-dim and cannot be concatenated", i);
        if (!first || (is_skipped(first) && !is_skipped(tensors.at[i]))) first = tensors.at[i];
    }
    return kw_ok(s) ? first : NULL;
}

static int64_t joined_length(kw_scope *s, kw_tensors tensors, const kw_tensor *first, int64_t dim) {
    int64_t length = 0;
    for (int64_t i = 0; i < tensors.n; i++) {
        const kw_tensor *t = tensors.at[i];
        if (is_skipped(t)) continue;
        if (!KW_CHECK(s, same_sizes_outside(t, first, dim),
                      "tensor %" PRId64 " is %s, which must match %s except in dimension %" PRId64, i,
                      kw_tensor_text(s, t), kw_tensor_text(s, first), dim))
            break;
        length = aten_checked_sum(s, length, t->sizes[dim]);
    }
    return length;
}

static kw_memory_format shared_format(kw_tensors tensors) {
    kw_memory_format format = kw_suggested_format(tensors.at[0]);
    for (int64_t i = 1; i < tensors.n && format != KW_CONTIGUOUS_FORMAT; i++) {
        if (kw_suggested_format(tensors.at[i]) != format) format = KW_CONTIGUOUS_FORMAT;
    }
    return format;
}

static void cat(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensors tensors = kw_arg_tensors(c, 0);
    const kw_tensor *first = check_list(s, tensors);
    if (!first) return;
    int64_t dim = is_skipped(first) ? 0 : kw_wrap_dim(s, kw_arg_int(c, 1), first->dim);
    aten_extents sizes = aten_sizes_with(first, dim, joined_length(s, tensors, first, dim));
    kw_dtype dtype = kw_result_type(KW_VALUES(c->args[0]));
    kw_tensor *out = aten_empty(s, first, dtype, aten_ints(&sizes), shared_format(tensors));
    kw_return(c, out);
    if (c->shape_only) return;
    int64_t offset = 0;
    for (int64_t i = 0; i < tensors.n && kw_ok(s); i++) {
        kw_tensor *t = tensors.at[i];
        if (t->numel == 0) continue;
        kw_copy_(s, kw_tensor_view(s, out, dtype, kw_sizes(t), out->strides, offset), t);
        offset += t->sizes[dim] * out->strides[dim];
    }
}

static void concat(kw_call *c) {
    kw_return(c, kw_cat_ex(kw_call_scope(c), kw_arg_tensors(c, 0), kw_arg_int(c, 1)));
}

static kw_tensor *with_new_last_dim(kw_scope *s, kw_tensor *t, void *unused) {
    (void)unused;
    return kw_unsqueeze(s, t, -1);
}

static void stack(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensors tensors = kw_arg_tensors(c, 0);
    if (!KW_CHECK(s, tensors.n > 0, "expected at least one tensor")) return;
    const kw_tensor *first = tensors.at[0];
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 1), first->dim + 1);
    for (int64_t i = 1; i < tensors.n; i++) {
        (void)KW_CHECK(s, kw_same_ints(kw_sizes(tensors.at[i]), kw_sizes(first)),
                       "tensor %" PRId64 " is %s, but tensor 0 is %s; all must have the same sizes", i,
                       kw_tensor_text(s, tensors.at[i]), kw_tensor_text(s, first));
    }
    if (dim == first->dim) {
        kw_value columns = kw_map_tensors(s, c->args[0], with_new_last_dim, NULL);
        tensors = as_tensors(columns);
    }
    aten_extents sizes = aten_spliced(kw_sizes(first), dim, dim, KW_INTS(tensors.n));
    kw_return(c, aten_reshaped(s, kw_cat_ex(s, tensors, dim), aten_ints(&sizes)));
}

static kw_tensor *roll_along(kw_scope *s, kw_tensor *x, int64_t shift, int64_t dim) {
    if (x->numel == 0) return kw_clone(s, x);
    int64_t size = kw_size(s, x, dim);
    int64_t n_wrapped = shift % size < 0 ? shift % size + size : shift % size;
    kw_tensor *head = kw_narrow(s, x, dim, 0, size - n_wrapped);
    kw_tensor *tail = kw_narrow(s, x, dim, size - n_wrapped, n_wrapped);
    return kw_cat_ex(s, KW_TENSORS(tail, head), dim);
}

static void roll(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    kw_ints shifts = kw_arg_ints(c, 1);
    kw_ints dims = kw_arg_ints(c, 2);
    if (!KW_CHECK(s, shifts.n == (dims.n > 0 ? dims.n : 1),
                  "expected a shift for each dimension, or one shift and no dimensions; got shifts %s and dims %s",
                  kw_ints_text(s, shifts), kw_ints_text(s, dims)))
        return;
    if (dims.n == 0) x = aten_reshaped(s, roll_along(s, aten_flat(s, x), shifts.at[0], 0), kw_sizes(x));
    for (int64_t i = 0; i < dims.n; i++) x = roll_along(s, x, shifts.at[i], dims.at[i]);
    kw_return(c, x);
}

/* Self between `prepend` and `append`, where they are given. */
static kw_tensor *with_ends(kw_call *c, int64_t dim) {
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_tensor *parts[3];
    int64_t n = 0;
    if (kw_arg_given(c, 3)) parts[n++] = kw_arg_tensor(c, 3);
    parts[n++] = self;
    if (kw_arg_given(c, 4)) parts[n++] = kw_arg_tensor(c, 4);
    return n > 1 ? kw_cat_ex(kw_call_scope(c), (kw_tensors){parts, n}, dim) : self;
}

static void diff(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t order = kw_arg_int(c, 1);
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 2), self->dim);
    if (!KW_CHECK(s, self->dim > 0, "expected at least one dimension, got %s", kw_tensor_text(s, self)) ||
        !KW_CHECK(s, order >= 0, "the order must not be negative, got %" PRId64, order))
        return;
    for (int i = 3; i <= 4; i++) {
        kw_tensor *end = kw_arg_tensor(c, i);
        (void)KW_CHECK(s, !end || same_sizes_outside(end, self, dim),
                       "%s is %s, which must match %s except in dimension %" PRId64, kw_op_schema(c->op)->args[i].name,
                       kw_tensor_text(s, end), kw_tensor_text(s, self), dim);
    }
    kw_tensor *x = order > 0 ? with_ends(c, dim) : self;
    for (int64_t n = kw_size(s, x, dim) - 1; order > 0 && n >= 0 && kw_ok(s); order--, n--) {
        kw_tensor *later = kw_narrow(s, x, dim, 1, n);
        kw_tensor *earlier = kw_narrow(s, x, dim, 0, n);
        x = x->dtype == KW_BOOL ? kw_logical_xor(s, later, earlier) : kw_sub(s, later, earlier);
    }
    kw_return(c, x == self ? kw_clone(s, self) : x);
}

/* The call's tensors, with leading dimensions of 1 up to `rank`. */
static kw_tensors at_least(kw_call *c, int rank) {
    kw_scope *s = kw_call_scope(c);
    kw_tensors given = kw_arg_tensors(c, 0);
    kw_tensor **parts = kw_alloc(s, given.n, sizeof *parts);
    for (int64_t i = 0; i < given.n && kw_ok(s); i++) {
        parts[i] = given.at[i];
        for (int d = parts[i]->dim; d < rank; d++) parts[i] = kw_unsqueeze(s, parts[i], 0);
    }
    return (kw_tensors){parts, kw_ok(s) ? given.n : 0};
}

static void hstack(kw_call *c) {
    kw_tensors parts = at_least(c, 1);
    kw_return(c, kw_cat_ex(kw_call_scope(c), parts, parts.n > 0 && parts.at[0]->dim > 1));
}

static void vstack(kw_call *c) {
    kw_return(c, kw_cat(kw_call_scope(c), at_least(c, 2)));
}

ATEN_RULES(DECOMPOSED("hstack", hstack), DECOMPOSED("vstack", vstack), LOWERED("cat", cat),
           DECOMPOSED("concat", concat), DECOMPOSED("concatenate", concat), DECOMPOSED("stack", stack),
           DECOMPOSED("roll", roll), DECOMPOSED("diff", diff));

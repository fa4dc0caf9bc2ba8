/* Views that read the same memory as they find it, as another dtype, or through a lazy bit. */
#include "geometry.h"
#include <keyway/ops.h>
#include <keyway/private/values.h>

static bool is_complex(const kw_tensor *t) {
    return kw_dtype_kind(t->dtype) == KW_KIND_COMPLEX;
}

static bool is_conjugated(const kw_tensor *t) {
    return kw_keyset_has(t->keys, aten_keys.conjugate);
}

static void alias(kw_call *c) {
    kw_return(c, plain_alias(kw_call_scope(c), kw_arg_tensor(c, 0)));
}

static void identity(kw_call *c) {
    kw_return(c, kw_arg_tensor(c, 0));
}

/* c->data points to the lazy bit's key, here and in `resolve`. */
static void toggle(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_key key = *(const kw_key *)c->data;
    kw_tensor *view = plain_alias(s, kw_arg_tensor(c, 0));
    kw_tensor_set_key(s, view, key, !kw_keyset_has(view->keys, key));
    kw_return(c, view);
}

static void resolve(kw_call *c) {
    kw_tensor *self = kw_arg_tensor(c, 0);
    bool has_bit = kw_keyset_has(self->keys, *(const kw_key *)c->data);
    kw_return(c, has_bit ? kw_clone(kw_call_scope(c), self) : self);
}

static void conjugate(kw_call *c) {
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_return(c, is_complex(self) ? kw__conj(kw_call_scope(c), self) : self);
}

/* The stored parts of a complex tensor, in a last dimension of size 2. */
static kw_tensor *stored_parts(kw_scope *s, kw_tensor *t) {
    return kw_view_as_real(s, is_conjugated(t) ? kw__conj(s, t) : t);
}

static void real_part(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_return(c, is_complex(self) ? kw_select(s, stored_parts(s, self), self->dim, 0) : self);
}

static void imaginary_part(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_tensor *parts = stored_parts(s, self);
    kw_return(c, kw_select(s, is_conjugated(self) ? kw__neg_view(s, parts) : parts, self->dim, 1));
}

/* Counts g's offset and strides in elements `ratio` times smaller. */
static void count_in_smaller(geometry *g, int64_t ratio) {
    g->offset *= ratio;
    for (int64_t d = 0; d < g->dim; d++) g->strides[d] *= ratio;
}

/* The reverse, if they all divide. Only a dimension with a bit in `exempt` need not. */
static bool count_in_larger(geometry *g, int64_t ratio, uint64_t exempt) {
    bool divides = g->offset % ratio == 0;
    g->offset /= ratio;
    for (int64_t d = 0; d < g->dim; d++) {
        divides &= g->strides[d] % ratio == 0 || (exempt >> d & 1);
        g->strides[d] /= ratio;
    }
    return divides;
}

static void view_as_real(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *self = kw_arg_tensor(c, 0);
    if (!KW_CHECK(s, is_complex(self), "expected a complex tensor, but got %s", kw_tensor_text(s, self)) ||
        !KW_CHECK(s, !is_conjugated(self), "the tensor is lazily conjugated; call resolve_conj first")) {
        return;
    }
    geometry g;
    start_from(&g, self, 0);
    count_in_smaller(&g, 2);
    add_dim(&g, 2, 1);
    kw_return(c, view_in(s, self, kw_real_dtype(self->dtype), &g));
}

static void view_as_complex(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t last = self->dim - 1;
    bool has_parts = (self->dtype == KW_FLOAT32 || self->dtype == KW_FLOAT64) && last >= 0 && self->sizes[last] == 2;
    if (!KW_CHECK(s, has_parts, "expected float32 or float64 with a last dimension of size 2, but got %s",
                  kw_tensor_text(s, self))) {
        return;
    }
    uint64_t of_size_1 = 0;
    for (int64_t d = 0; d < last; d++) of_size_1 |= (uint64_t)(self->sizes[d] == 1) << d;
    geometry g;
    start_from(&g, self, 1ULL << last);
    if (!KW_CHECK(s, self->strides[last] == 1 && count_in_larger(&g, 2, of_size_1),
                  "the last stride must be 1, and the others and the offset even, but they are %s and %" PRId64,
                  kw_ints_text(s, kw_strides(self)), self->offset)) {
        return;
    }
    kw_return(c, view_in(s, self, self->dtype == KW_FLOAT32 ? KW_COMPLEX64 : KW_COMPLEX128, &g));
}

/* The geometry of `t` in elements of another size, which its last dimension must make up for. */
static bool recount(geometry *g, const kw_tensor *t, int64_t element_size) {
    int64_t old_size = kw_dtype_size(t->dtype);
    int64_t last = t->dim - 1;
    if (last < 0 || t->strides[last] != 1) return false;
    int64_t row_bytes = t->sizes[last] * old_size;
    start_from(g, t, 1ULL << last);
    count_in_smaller(g, old_size);
    bool divides = count_in_larger(g, element_size, 0) && row_bytes % element_size == 0;
    add_dim(g, row_bytes / element_size, 1);
    return divides;
}

static void view_dtype(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *self = kw_arg_tensor(c, 0);
    kw_dtype dtype = kw_arg_dtype(c, 1);
    if (!KW_CHECK(s, kw_dtype_exists(dtype), "%d is not a dtype", dtype) ||
        !KW_CHECK(s, !is_conjugated(self) && !kw_keyset_has(self->keys, aten_keys.negative),
                  "the tensor is lazily conjugated or negated; call resolve_conj and resolve_neg first")) {
        return;
    }
    geometry g;
    start_from(&g, self, 0);
    if (!KW_CHECK(s, kw_dtype_size(dtype) == kw_dtype_size(self->dtype) || recount(&g, self, kw_dtype_size(dtype)),
                  "%s with the strides %s and the offset %" PRId64 " cannot be viewed as %s: it needs a last stride "
                  "of 1, and rows that start and end on whole elements",
                  kw_tensor_text(s, self), kw_ints_text(s, kw_strides(self)), self->offset, kw_dtype_name(dtype))) {
        return;
    }
    kw_return(c, view_in(s, self, dtype, &g));
}

ATEN_RULES(METADATA("alias", alias), METADATA("detach", alias), METADATA("lift_fresh", identity),
           METADATA("_conj", toggle, &aten_keys.conjugate), METADATA("_neg_view", toggle, &aten_keys.negative),
           METADATA("view_as_real", view_as_real), METADATA("view_as_complex", view_as_complex),
           METADATA("view.dtype", view_dtype), DECOMPOSED("resolve_conj", resolve, &aten_keys.conjugate),
           DECOMPOSED("resolve_neg", resolve, &aten_keys.negative), DECOMPOSED("conj", conjugate),
           DECOMPOSED("real", real_part), DECOMPOSED("imag", imaginary_part));

/* Operators that give the same elements other sizes. */
#include "geometry.h"
#include "make.h"
#include <keyway/ops.h>

static __attribute__((cold, noinline)) bool refuse_shape(kw_scope *s, kw_ints wanted, int64_t numel) {
    kw_fail(s, KW_INVALID, "the shape %s is invalid for %" PRId64 " elements", kw_ints_text(s, wanted), numel);
    return false;
}

/* Copies `wanted` to `sizes`, with a -1 replaced by whatever makes `numel` elements. */
static bool infer_sizes(kw_scope *s, kw_ints wanted, int64_t numel, int64_t *sizes) {
    if (!check_rank_fits(s, wanted.n)) return false;
    int64_t known = 1;
    int64_t open = -1;
    for (int64_t d = 0; d < wanted.n; d++) {
        sizes[d] = wanted.at[d];
        if (sizes[d] == -1 && open < 0) {
            open = d;
        } else if (sizes[d] < 0 || __builtin_mul_overflow(known, sizes[d], &known)) {
            return refuse_shape(s, wanted, numel);
        }
    }
    if (open >= 0) {
        if (!KW_CHECK(s, known > 0 || numel > 0, "the -1 in the shape %s could be any size, as there are 0 elements",
                      kw_ints_text(s, wanted))) {
            return false;
        }
        sizes[open] = known > 0 ? numel / known : 0;
        known *= sizes[open];
    }
    return known == numel || refuse_shape(s, wanted, numel);
}

/* Whether the sizes are all stated, and make `numel` elements. */
static inline bool is_exact_shape(kw_ints sizes, int64_t numel) {
    int64_t product = 1;
    for (int64_t d = 0; d < sizes.n; d++) {
        if (sizes.at[d] < 0 || __builtin_mul_overflow(product, sizes.at[d], &product)) return false;
    }
    return product == numel;
}

static void strides_without_elements(const kw_tensor *t, geometry *g) {
    bool unchanged = kw_same_ints(kw_sizes(t), (kw_ints){g->sizes, g->dim});
    int64_t stride = 1;
    for (int64_t d = g->dim - 1; d >= 0; d--) {
        g->strides[d] = unchanged ? t->strides[d] : stride;
        stride *= g->sizes[d] > 1 ? g->sizes[d] : 1;
    }
}

/* Finds strides under which g's sizes walk the elements of `t` in order, if there are any. Neighbouring
 * dimensions of `t` that step evenly form a run, and each run must be cut into whole new dimensions. */
static inline bool find_strides(const kw_tensor *t, geometry *g) {
    if (t->numel == 0 || t->dim == 0) {
        strides_without_elements(t, g);
        return true;
    }
    int64_t next = g->dim - 1;
    for (int64_t d = t->dim - 1; d >= 0;) {
        int64_t step = t->strides[d];
        int64_t run = t->sizes[d--];
        while (d >= 0 && (t->sizes[d] == 1 || t->strides[d] == run * step)) run *= t->sizes[d--];
        int64_t covered = 1;
        while (next >= 0 && (covered < run || g->sizes[next] == 1)) {
            g->strides[next] = covered * step;
            covered *= g->sizes[next--];
        }
        if (covered != run) return false;
    }
    return true;
}

/* Whether every view of `t` has contiguous strides, in its dimensions of size 1 too. */
static inline bool is_one_run(const kw_tensor *t) {
    return kw_is_contiguous(t) && t->numel > 1 && t->strides[t->dim - 1] == 1;
}

static __attribute__((noinline)) void view_with_inferred_geometry(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *self = kw_arg_tensor(c, 0);
    kw_ints wanted = kw_arg_ints(c, 1);
    geometry g;
    g.dim = wanted.n;
    g.offset = self->offset;
    if (!infer_sizes(s, wanted, self->numel, g.sizes)) return;
    if (is_one_run(self)) {
        return kw_return(c, kw_tensor_view(s, self, self->dtype, (kw_ints){g.sizes, g.dim}, NULL, g.offset));
    }
    if (!KW_CHECK(s, find_strides(self, &g), "%s with the strides %s cannot be viewed as %s; use reshape, which copies",
                  kw_tensor_text(s, self), kw_ints_text(s, kw_strides(self)), kw_ints_text(s, wanted))) {
        return;
    }
    return_view(c, &g);
}

static void view(kw_call *c) {
    const kw_tensor *self = kw_arg_tensor(c, 0);
    kw_ints wanted = kw_arg_ints(c, 1);
    if (!is_one_run(self) || !is_exact_shape(wanted, self->numel)) return view_with_inferred_geometry(c);
    kw_return(c, kw_tensor_view(kw_call_scope(c), self, self->dtype, wanted, NULL, self->offset));
}

static void reshape(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_ints wanted = kw_arg_ints(c, 1);
    if (kw_is_contiguous(self)) return kw_return(c, kw_view(s, self, wanted));
    geometry g;
    g.dim = wanted.n;
    if (!infer_sizes(s, wanted, self->numel, g.sizes)) return;
    kw_ints sizes = {g.sizes, g.dim};
    if (find_strides(self, &g)) return kw_return(c, kw_view(s, self, sizes));
    kw_return(c, kw__unsafe_view(s, kw_clone_ex(s, self, KW_CONTIGUOUS_FORMAT), sizes));
}

/* Unlike the other _copy variants, it takes strides that its view would refuse. */
static void view_copy(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *reshaped = kw_reshape(s, kw_arg_tensor(c, 0), kw_arg_ints(c, 1));
    kw_return(c, kw_clone_ex(s, reshaped, KW_CONTIGUOUS_FORMAT));
}

static void flatten(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t first = kw_wrap_dim(s, kw_arg_int(c, 1), self->dim);
    int64_t last = kw_wrap_dim(s, kw_arg_int(c, 2), self->dim);
    if (!KW_CHECK(s, first <= last, "start_dim %" PRId64 " comes after end_dim %" PRId64, first, last)) return;
    if (self->dim == 0) return kw_return(c, kw_reshape(s, self, KW_INTS(1)));
    if (first == last) return kw_return(c, self);
    int64_t sizes[KW_MAX_DIMS] = {0};
    int64_t n = 0;
    for (int64_t d = 0; d < self->dim; d++) {
        if (d <= first || d > last) sizes[n++] = self->sizes[d];
    }
    for (int64_t d = first + 1; d <= last; d++) sizes[first] *= self->sizes[d];
    kw_return(c, kw_reshape(s, self, (kw_ints){sizes, n}));
}

static void unflatten(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t dim = existing_dim(s, self, kw_arg_int(c, 1));
    kw_ints parts = kw_arg_ints(c, 2);
    int64_t rank = self->dim + parts.n - 1;
    if (!KW_CHECK(s, parts.n > 0, "sizes must not be empty") || !check_rank_fits(s, rank)) return;
    int64_t sizes[KW_MAX_DIMS];
    for (int64_t d = 0; d < self->dim; d++) sizes[d > dim ? d + parts.n - 1 : d] = self->sizes[d];
    if (infer_sizes(s, parts, self->sizes[dim], sizes + dim)) kw_return(c, kw_view(s, self, (kw_ints){sizes, rank}));
}

static void ravel(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_return(c, kw_view(s, kw_contiguous(s, kw_arg_tensor(c, 0)), KW_INTS(-1)));
}

static void expand(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *self = kw_arg_tensor(c, 0);
    kw_ints wanted = kw_arg_ints(c, 1);
    if (!check_rank_fits(s, wanted.n)) return;
    geometry g;
    g.dim = wanted.n;
    g.offset = self->offset;
    bool fits = wanted.n >= self->dim;
    int64_t outer_stride = 0;
    for (int64_t d = wanted.n - 1, old = self->dim - 1; d >= 0 && fits; d--, old--) {
        int64_t size = old >= 0 ? self->sizes[old] : 1;
        int64_t stride = old >= 0 ? self->strides[old] : outer_stride;
        g.sizes[d] = wanted.at[d] == -1 && old >= 0 ? size : wanted.at[d];
        g.strides[d] = g.sizes[d] == size ? stride : 0;
        fits = g.sizes[d] == size || (size == 1 && g.sizes[d] >= 0);
        outer_stride = g.sizes[d] * g.strides[d];
    }
    if (!KW_CHECK(s, fits, "%s cannot be expanded to %s: only dimensions of size 1 and new leading ones can grow",
                  kw_tensor_text(s, self), kw_ints_text(s, wanted))) {
        return;
    }
    return_view(c, &g);
}

/* An operator that is the one in c->data, with the sizes given as a list or by another tensor. */
typedef struct resizer {
    kw_tensor *(*call)(kw_scope *s, kw_tensor *self, kw_ints sizes);
} resizer;

static void with_sizes(kw_call *c) {
    const resizer *op = c->data;
    kw_ints sizes = c->args[1].tag == KW_TAG_TENSOR ? kw_sizes(kw_arg_tensor(c, 1)) : kw_arg_ints(c, 1);
    kw_return(c, op->call(kw_call_scope(c), kw_arg_tensor(c, 0), sizes));
}

static void broadcast_tensors(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensors tensors = kw_arg_tensors(c, 0);
    int64_t room[KW_MAX_DIMS];
    kw_ints sizes = KW_NO_INTS;
    for (int64_t i = 0; i < tensors.n; i++) sizes = kw_broadcast_sizes(s, sizes, kw_sizes(tensors.at[i]), room);
    kw_tensor **expanded = kw_alloc(s, tensors.n, sizeof *expanded);
    for (int64_t i = 0; i < tensors.n && kw_ok(s); i++) {
        kw_tensor *t = tensors.at[i];
        expanded[i] = kw_same_ints(kw_sizes(t), sizes) ? t : kw_expand(s, t, sizes);
    }
    kw_return_value(c, kw_tensors_value((kw_tensors){expanded, tensors.n}));
}

static void as_strided(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *self = kw_arg_tensor(c, 0);
    kw_ints sizes = kw_arg_ints(c, 1);
    kw_ints strides = kw_arg_ints(c, 2);
    int64_t offset = kw_arg_given(c, 3) ? kw_arg_int(c, 3) : self->offset;
    if (!KW_CHECK(s, sizes.n == strides.n, "the sizes %s and the strides %s differ in length", kw_ints_text(s, sizes),
                  kw_ints_text(s, strides))) {
        return;
    }
    kw_return(c, kw_tensor_view(s, self, self->dtype, sizes, strides.at, offset));
}

static void resize_(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_ints sizes = kw_arg_ints(c, 1);
    if (kw_arg_given(c, 2)) {
        int64_t room[KW_MAX_DIMS];
        aten_restride(s, self, sizes, aten_strides_for(s, NULL, sizes, kw_arg_memory_format(c, 2), room));
    } else {
        aten_resize_out(s, self, sizes, NULL);
    }
    kw_return(c, self);
}

static void set_(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0), *source = kw_arg_tensor(c, 1);
    kw_keyset of_layers = kw_keyset_of(kw_find_key(s, "Autograd")) | kw_keyset_of(kw_find_key(s, "ADInplaceOrView")) |
                          kw_keyset_of(kw_find_key(s, "PythonTLSSnapshot")) | kw_keyset_of(kw_find_key(s, "Python"));
    bool is_alike = self->dtype == source->dtype && kw_same_device(self->device, source->device) &&
                    !((self->keys ^ source->keys) & ~of_layers);
    if (KW_CHECK(s, is_alike, "%s on %s cannot take the memory of %s on %s, which is of another kind",
                 kw_tensor_text(s, self), kw_device_text(s, self->device), kw_tensor_text(s, source),
                 kw_device_text(s, source->device))) {
        kw_tensor_rebind(s, self, source);
    }
    kw_return(c, self);
}

ATEN_RULES(METADATA("set_.source_Tensor", set_), METADATA("view", view), METADATA("_unsafe_view", view),
           METADATA("expand", expand), METADATA("as_strided", as_strided), METADATA("resize_", resize_),
           DECOMPOSED("reshape", reshape), DECOMPOSED("flatten.using_ints", flatten),
           DECOMPOSED("unflatten.int", unflatten), DECOMPOSED("view_copy", view_copy), DECOMPOSED("ravel", ravel),
           DECOMPOSED("broadcast_tensors", broadcast_tensors),
           DECOMPOSED("view_as", with_sizes, &(const resizer){kw_view}),
           DECOMPOSED("reshape_as", with_sizes, &(const resizer){kw_reshape}),
           DECOMPOSED("expand_as", with_sizes, &(const resizer){kw_expand}),
           DECOMPOSED("broadcast_to", with_sizes, &(const resizer){kw_expand}));

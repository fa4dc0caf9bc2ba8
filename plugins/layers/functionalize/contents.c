/* The data that a storage's wrappers share. A wrapper's sizes, strides and offset say which part it covers, whichever
 * views made it. So as_strided reads any wrapper, and as_strided_scatter writes to any. */
#include "layer.h"

#include <keyway/private/library.h>

static void destroy_contents(kw_object *object) {
    contents *all = (contents *)object;
    kw_object_release(all->level);
    kw_object_release(all->maker);
    kw_release(all->base);
    kw_release(all->like);
    for (int64_t i = 0; i < all->n_sources; i++) kw_release(all->sources[i].tensor);
}

contents *contents_new(kw_scope *s, kw_tensors tensors, bool are_inputs) {
    static const kw_type type = {"FunctionalContents", destroy_contents};
    int64_t n_sources = are_inputs ? tensors.n : 0;
    contents *all = kw_object_new(s, &type, sizeof *all + n_sources * sizeof(source));
    if (!all) return NULL;
    all->level = kw_object_retain(kw_thread_slot(s, known.level));
    all->maker = kw_object_retain(kw_thread_slot(s, known.maker));
    all->base = kw_retain(tensors.at[0]);
    all->n_sources = n_sources;
    for (int64_t i = 0; i < n_sources; i++) all->sources[i].tensor = kw_retain(tensors.at[i]);
    return all;
}

static void set_base(contents *all, kw_tensor *base) {
    kw_retain(base);
    kw_release(all->base);
    all->base = base;
}

void contents_return_to_inputs(contents *all) {
    if (all->n_sources == 0 || all->n_writes == 0 || all->base == all->sources[0].tensor || copies_views(all)) return;
    set_base(all, all->sources[0].tensor);
    all->shift = 0;
    all->is_prepared = false;
    all->n_writes++;
}

bool same_arrangement(const kw_tensor *a, const kw_tensor *b) {
    bool same = a->dtype == b->dtype && kw_same_ints(kw_sizes(a), kw_sizes(b));
    for (int32_t d = 0; same && d < a->dim; d++) same = a->sizes[d] <= 1 || a->strides[d] == b->strides[d];
    return same;
}

bool same_geometry(const kw_tensor *a, const kw_tensor *b) {
    return a->offset == b->offset && same_arrangement(a, b);
}

/* Applies the conjugate and negative bits of `like` to `t`. Applying them again undoes it. */
static kw_tensor *toggle_bits(kw_scope *s, kw_tensor *t, const kw_tensor *like) {
    if (has_key(like, known.conjugate) && kw_dtype_kind(t->dtype) == KW_KIND_COMPLEX) t = kw__conj(s, t);
    return has_key(like, known.negative) ? kw__neg_view(s, t) : t;
}

/* Views each element as a last dimension of smaller ones, and back. For complex numbers that is view_as_real, which has
 * a gradient. */
static kw_tensor *split_elements(kw_scope *s, kw_tensor *t, kw_dtype dtype) {
    if (dtype == t->dtype) return t;
    return dtype == kw_real_dtype(t->dtype) ? kw_view_as_real(s, t) : kw_view_dtype(s, kw_unsqueeze(s, t, -1), dtype);
}

static kw_tensor *join_elements(kw_scope *s, kw_tensor *t, kw_dtype dtype) {
    if (dtype == t->dtype) return t;
    if (t->dtype == kw_real_dtype(dtype)) return kw_view_as_complex(s, t);
    return kw_squeeze_dim(s, kw_view_dtype(s, t, dtype), -1);
}

/* Where a wrapper lies in the base's storage, counted in the smaller of their two dtypes. */
typedef struct window {
    kw_dtype unit;
    int64_t dim, offset;
    int64_t sizes[KW_MAX_DIMS + 1], strides[KW_MAX_DIMS + 1];
} window;

static void find_window(const contents *all, const kw_tensor *place, window *w) {
    w->unit = kw_dtype_size(place->dtype) <= kw_dtype_size(all->base->dtype) ? place->dtype : all->base->dtype;
    int64_t unit_size = (int64_t)kw_dtype_size(w->unit);
    int64_t ratio = (int64_t)kw_dtype_size(place->dtype) / unit_size;
    w->offset = ((int64_t)kw_byte_offset(place) + all->shift) / unit_size;
    for (w->dim = 0; w->dim < place->dim; w->dim++) {
        w->sizes[w->dim] = place->sizes[w->dim];
        w->strides[w->dim] = place->strides[w->dim] * ratio;
    }
    if (ratio == 1) return;
    w->sizes[w->dim] = ratio;
    w->strides[w->dim++] = 1;
}

static kw_tensor *strided(kw_scope *s, bool as_copy, kw_tensor *t, kw_ints sizes, kw_ints strides, int64_t offset) {
    return (as_copy ? kw_as_strided_copy_ex : kw_as_strided_ex)(s, t, sizes, strides, kw_int(offset));
}

static kw_tensor *scatter(kw_scope *s, const contents *all, const kw_tensor *place, kw_tensor *stored) {
    window w;
    find_window(all, place, &w);
    kw_tensor *base = split_elements(s, all->base, w.unit);
    kw_tensor *part = split_elements(s, stored, w.unit);
    base = kw_as_strided_scatter_ex(s, base, part, (kw_ints){w.sizes, w.dim}, (kw_ints){w.strides, w.dim},
                                    kw_int(w.offset));
    return join_elements(s, base, all->base->dtype);
}

static kw_tensor *whole_storage(kw_scope *s, const contents *all) {
    int64_t n = (int64_t)(all->base->storage->bytes / kw_dtype_size(all->base->dtype));
    return strided(s, copies_views(all), all->base, KW_INTS(n), KW_INTS(1), 0);
}

static kw_tensor *empty_as(kw_scope *s, const contents *all, const kw_tensor *place) {
    return kw_new_empty_strided_ex(s, all->base, kw_sizes(place), kw_strides(place), place->dtype, KW_NO_LAYOUT,
                                   KW_NO_DEVICE, kw_none());
}

/* The first base is just the first tensor. It must have no lazy bits, and must hold every location that an alias has,
 * once. The other inputs are scattered in only to be given their gradients. */
static void prepare_base(kw_scope *s, contents *all) {
    if (all->is_prepared) return;
    all->is_prepared = true;
    set_base(all, toggle_bits(s, all->base, all->base));
    if (all->like) set_base(all, kw_copy(s, empty_as(s, all, all->like), all->base));
    if (all->n_sources > 1 || !kw_is_dense(all->base)) set_base(all, whole_storage(s, all));
    for (int64_t i = 1; i < all->n_sources; i++) {
        kw_tensor *input = all->sources[i].tensor;
        if (input->flags & KW_REQUIRES_GRAD) set_base(all, scatter(s, all, input, toggle_bits(s, input, input)));
    }
}

/* resize_ may have taken a wrapper past the end. */
static void make_room(kw_scope *s, contents *all, const kw_tensor *place) {
    int64_t size = (int64_t)kw_dtype_size(all->base->dtype);
    int64_t needed = ((int64_t)kw_byte_end(place) + all->shift + size - 1) / size;
    int64_t missing = needed - (int64_t)all->base->storage->bytes / size;
    if (missing > 0) set_base(all, kw_constant_pad_nd(s, whole_storage(s, all), KW_INTS(0, missing)));
}

static bool is_base(const contents *all, const kw_tensor *place) {
    return same_arrangement(place, all->base) && kw_byte_offset(place) + all->shift == kw_byte_offset(all->base);
}

static kw_tensor *read_part(kw_scope *s, contents *all, const kw_tensor *place, bool as_copy) {
    prepare_base(s, all);
    if (is_base(all, place)) return toggle_bits(s, all->base, place);
    if (place->numel == 0) return empty_as(s, all, place);
    make_room(s, all, place);
    window w;
    find_window(all, place, &w);
    kw_tensor *base = split_elements(s, all->base, w.unit);
    kw_tensor *part = strided(s, as_copy, base, (kw_ints){w.sizes, w.dim}, (kw_ints){w.strides, w.dim}, w.offset);
    return toggle_bits(s, join_elements(s, part, place->dtype), place);
}

kw_tensor *contents_read(kw_scope *s, contents *all, const kw_tensor *place) {
    return read_part(s, all, place, copies_views(all));
}

kw_tensor *contents_view(kw_scope *s, contents *all, const kw_tensor *place) {
    return read_part(s, all, place, false);
}

static bool covers_base(const contents *all, const kw_tensor *place) {
    if (!kw_is_dense(place)) return false;
    if (all->base->numel == 0) return true;
    return (int64_t)kw_byte_offset(place) + all->shift <= (int64_t)kw_byte_offset(all->base) &&
           (int64_t)kw_byte_end(place) + all->shift >= (int64_t)kw_byte_end(all->base);
}

static void replace_whole(kw_scope *s, contents *all, const kw_tensor *place, kw_tensor *stored, bool is_spare) {
    bool has_bits = has_key(stored, known.conjugate) || has_key(stored, known.negative);
    if (!is_spare || has_bits || !same_arrangement(stored, place) || !kw_same_device(stored->device, place->device)) {
        stored = kw_copy(s, same_arrangement(all->base, place) ? all->base : empty_as(s, all, place), stored);
    }
    /* An outer level that copies views does not keep the strides of the base. */
    if (!same_arrangement(stored, place)) stored = kw_copy(s, empty_as(s, all, place), stored);
    if (!kw_ok(s)) return;
    set_base(all, stored);
    all->shift = (int64_t)kw_byte_offset(stored) - (int64_t)kw_byte_offset(place);
}

static void replace_part(kw_scope *s, contents *all, const kw_tensor *place, kw_tensor *stored) {
    if (stored->dtype != place->dtype || !kw_same_ints(kw_sizes(stored), kw_sizes(place)) ||
        !kw_same_device(stored->device, place->device)) {
        stored = kw_copy(s, empty_as(s, all, place), stored);
    }
    make_room(s, all, place);
    kw_tensor *base = scatter(s, all, place, stored);
    if (kw_ok(s)) set_base(all, base);
}

void contents_write(kw_scope *s, contents *all, const kw_tensor *place, kw_tensor *value, bool is_spare) {
    if (place->numel == 0 && !is_base(all, place)) return;
    prepare_base(s, all);
    /* A narrower dtype may have no negative: that of `true` is -1 only once it is converted. */
    if (has_key(place, known.negative) && value->dtype != place->dtype) value = kw_to(s, value, place->dtype);
    kw_tensor *stored = toggle_bits(s, value, place);
    if (covers_base(all, place)) {
        replace_whole(s, all, place, stored, is_spare);
    } else {
        replace_part(s, all, place, stored);
    }
    all->n_writes++;
    for (source *input = all->sources; kw_ok(s) && input < all->sources + all->n_sources; input++) {
        const kw_tensor *t = input->tensor;
        input->written |= same_geometry(t, place) ||
                          (kw_byte_offset(t) < kw_byte_end(place) && kw_byte_offset(place) < kw_byte_end(t));
    }
}

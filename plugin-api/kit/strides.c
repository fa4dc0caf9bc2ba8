/* Sizes and strides of results, and the memory formats. */
#include <keyway/shapes.h>
#include <string.h>

kw_ints kw_broadcast_sizes(kw_scope *s, kw_ints a, kw_ints b, int64_t sizes[KW_MAX_DIMS]) {
    int64_t n = a.n > b.n ? a.n : b.n;
    if (!KW_CHECK(s, n <= KW_MAX_DIMS, "a tensor can have up to %d dimensions, not %" PRId64, KW_MAX_DIMS, n)) {
        return (kw_ints){sizes, 0};
    }
    int64_t joined[KW_MAX_DIMS];
    for (int64_t back = 1; back <= n; back++) {
        int64_t x = back <= a.n ? a.at[a.n - back] : 1;
        int64_t y = back <= b.n ? b.at[b.n - back] : 1;
        if (x != y && x != 1 && y != 1) {
            const char *first = kw_ints_text(s, a);
            kw_fail(s, KW_INVALID,
                    "the sizes %s and %s do not broadcast: %" PRId64 " against %" PRId64 " in dimension %" PRId64,
                    first, kw_ints_text(s, b), x, y, n - back);
            return (kw_ints){sizes, 0};
        }
        joined[n - back] = x == 1 ? y : x;
    }
    return (kw_ints){memcpy(sizes, joined, n * sizeof *sizes), n};
}

uint64_t kw_dim_mask(kw_scope *s, kw_ints dims, int64_t rank) {
    uint64_t mask = 0;
    for (int64_t i = 0; i < dims.n; i++) {
        int64_t dim = kw_wrap_dim(s, dims.at[i], rank);
        if (!KW_CHECK(s, !(mask >> dim & 1), "dimension %" PRId64 " appears twice in %s", dim, kw_ints_text(s, dims)))
            break;
        mask |= UINT64_C(1) << dim;
    }
    return mask;
}

static int64_t rank_of_format(kw_memory_format format) {
    return format == KW_CHANNELS_LAST ? 4 : format == KW_CHANNELS_LAST_3D ? 5 : -1;
}

/* The dimension that is `place` from the innermost: for channels-last, C, then the spatial ones, then N. */
static int64_t dim_at(int64_t place, int64_t rank, bool channels_last) {
    if (!channels_last) return rank - 1 - place;
    return place == 0 ? 1 : place == rank - 1 ? 0 : rank - place;
}

void kw_strides_in(kw_scope *s, kw_ints sizes, kw_memory_format format, int64_t strides[KW_MAX_DIMS]) {
    int64_t rank = rank_of_format(format);
    const char *name = rank == 4 ? "channels_last" : "channels_last_3d";
    bool fits = KW_CHECK(s, sizes.n <= KW_MAX_DIMS, "a tensor can have up to %d dimensions, not %" PRId64, KW_MAX_DIMS,
                         sizes.n) &&
                KW_CHECK(s, format != KW_PRESERVE_FORMAT, "there is no memory format to preserve here") &&
                KW_CHECK(s, rank < 0 || rank == sizes.n, "%s needs %" PRId64 " dimensions, but the sizes are %s", name,
                         rank, kw_ints_text(s, sizes));
    int64_t stride = 1;
    for (int64_t place = 0; place < sizes.n && sizes.n <= KW_MAX_DIMS; place++) {
        int64_t d = dim_at(place, sizes.n, fits && rank > 0);
        strides[d] = stride;
        stride *= sizes.at[d] > 1 ? sizes.at[d] : 1;
    }
}

/* The stride of `t` once it is broadcast to `sizes`. */
static int64_t broadcast_stride(const kw_tensor *t, kw_ints sizes, int64_t d) {
    int64_t own = d - (sizes.n - t->dim);
    return own < 0 || t->sizes[own] != sizes.at[d] ? 0 : t->strides[own];
}

/* Positive if dimension a lies outside b, negative if inside, 0 if no operand says. */
static int compare_dims(kw_ints sizes, kw_values operands, int64_t a, int64_t b) {
    for (int64_t i = 0; i < operands.n; i++) {
        if (operands.at[i].tag != KW_TAG_TENSOR) continue;
        int64_t x = broadcast_stride(operands.at[i].tensor, sizes, a);
        int64_t y = broadcast_stride(operands.at[i].tensor, sizes, b);
        if (x == 0 || y == 0) continue;
        if (x != y) return x > y ? 1 : -1;
        if (sizes.at[a] > sizes.at[b]) return 1;
    }
    return 0;
}

static bool are_all_contiguous(kw_ints sizes, kw_values operands) {
    for (int64_t i = 0; i < operands.n; i++) {
        const kw_tensor *t = operands.at[i].tag == KW_TAG_TENSOR ? operands.at[i].tensor : NULL;
        if (t && !(kw_is_contiguous(t) && kw_same_ints(kw_sizes(t), sizes))) return false;
    }
    return true;
}

void kw_strides_like(kw_ints sizes, kw_values operands, int64_t strides[KW_MAX_DIMS]) {
    int64_t order[KW_MAX_DIMS]; /* From the innermost. */
    for (int64_t i = 0; i < sizes.n; i++) order[i] = sizes.n - 1 - i;
    /* An insertion sort that steps over the pairs on which no operand has a view. */
    for (int64_t i = are_all_contiguous(sizes, operands) ? sizes.n : 1; i < sizes.n; i++) {
        for (int64_t moving = i, other = i - 1; other >= 0; other--) {
            int comparison = compare_dims(sizes, operands, order[other], order[moving]);
            if (comparison < 0) break;
            if (comparison == 0) continue;
            int64_t dim = order[other];
            order[other] = order[moving];
            order[moving] = dim;
            moving = other;
        }
    }
    int64_t stride = 1;
    for (int64_t i = 0; i < sizes.n; i++) {
        strides[order[i]] = stride;
        stride *= sizes.at[order[i]] > 1 ? sizes.at[order[i]] : 1;
    }
}

bool kw_is_contiguous_in(const kw_tensor *t, kw_memory_format format) {
    if (rank_of_format(format) < 0) return kw_is_contiguous(t);
    if (rank_of_format(format) != t->dim) return false;
    int64_t expected = 1;
    for (int64_t place = 0; place < t->dim; place++) {
        int64_t d = dim_at(place, t->dim, true);
        if (t->sizes[d] != 1 && t->strides[d] != expected) return false;
        expected *= t->sizes[d];
    }
    return true;
}

kw_memory_format kw_suggested_format(const kw_tensor *t) {
    if ((t->dim != 4 && t->dim != 5) || t->numel == 0 || t->strides[1] == 0) return KW_CONTIGUOUS_FORMAT;
    int64_t least = 0;
    for (int64_t place = 0; place < t->dim; place++) {
        int64_t d = dim_at(place, t->dim, true);
        /* With only the batch over 1 the strides fit both formats, and contiguous is taken. */
        if (t->strides[d] < least || (d == 0 && least == t->strides[1])) return KW_CONTIGUOUS_FORMAT;
        least = t->strides[d] * t->sizes[d];
    }
    return t->dim == 4 ? KW_CHANNELS_LAST : KW_CHANNELS_LAST_3D;
}

bool kw_is_dense(const kw_tensor *t) {
    if (kw_is_contiguous(t)) return true;
    /* The block covered so far grows by the dimension whose stride is its length. */
    for (int64_t covered = 1; covered < t->numel;) {
        int64_t d = 0;
        while (d < t->dim && (t->sizes[d] < 2 || t->strides[d] != covered)) d++;
        if (d == t->dim) return false;
        covered *= t->sizes[d];
    }
    return true;
}

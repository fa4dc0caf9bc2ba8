/* Views of some of a tensor's elements. */
#include "geometry.h"
#include <keyway/ops.h>

static int64_t clamp(int64_t x, int64_t low, int64_t high) {
    if (x > high) x = high;
    return x < low ? low : x;
}

static int64_t divide_up(int64_t count, int64_t by) {
    return count > 0 ? (count - 1) / by + 1 : 0;
}

/* A step too long to multiply by is never taken, as it leaves one element at most. */
static int64_t stride_times(int64_t stride, int64_t step) {
    int64_t product;
    return __builtin_mul_overflow(stride, step, &product) ? stride : product;
}

static kw_tensor *selected(kw_scope *s, const kw_tensor *t, int64_t dim, int64_t index) {
    geometry g;
    start_from(&g, t, 1ULL << dim);
    g.offset += index * t->strides[dim];
    return view_in(s, t, t->dtype, &g);
}

static kw_tensor *sliced(kw_scope *s, const kw_tensor *t, int64_t dim, int64_t start, int64_t length, int64_t step) {
    geometry g;
    start_from(&g, t, 0);
    g.offset += start * t->strides[dim];
    g.sizes[dim] = length;
    g.strides[dim] = stride_times(t->strides[dim], step);
    return view_in(s, t, t->dtype, &g);
}

static void return_pieces(kw_call *c, kw_tensor *const *pieces, int64_t n) {
    kw_return_value(c, kw_tensors_value((kw_tensors){pieces, n}));
}

/* Room for a list of `n` tensors, or NULL on failure. */
static kw_tensor **new_pieces(kw_scope *s, int64_t n) {
    if (!KW_CHECK(s, n <= UINT32_MAX, "%" PRId64 " pieces are too many for a list", n)) return NULL;
    return kw_alloc(s, n, sizeof(kw_tensor *));
}

static void select_index(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t dim = existing_dim(s, self, kw_arg_int(c, 1));
    if (dim < 0) return;
    int64_t index = kw_arg_int(c, 2);
    int64_t size = self->sizes[dim];
    if (!KW_CHECK(s, index >= -size && index < size,
                  "index %" PRId64 " is out of range for dimension %" PRId64 " of %s", index, dim,
                  kw_tensor_text(s, self))) {
        return;
    }
    kw_return(c, selected(s, self, dim, index < 0 ? index + size : index));
}

static void slice(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t dim = existing_dim(s, self, kw_arg_int(c, 1));
    int64_t step = kw_arg_int(c, 4);
    if (!KW_CHECK(s, step > 0, "the step must be positive, but is %" PRId64, step)) return;
    int64_t size = self->sizes[dim];
    int64_t start = kw_arg_int(c, 2);
    int64_t end = kw_arg_given(c, 3) ? kw_arg_int(c, 3) : size;
    start = clamp(start < 0 ? start + size : start, 0, size);
    end = clamp(end < 0 ? end + size : end, start, size);
    kw_return(c, sliced(s, self, dim, start, divide_up(end - start, step), step));
}

static void narrow(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t dim = existing_dim(s, self, kw_arg_int(c, 1));
    if (dim < 0) return;
    int64_t size = self->sizes[dim];
    int64_t given_start = kw_arg_int(c, 2);
    int64_t start = given_start < 0 ? given_start + size : given_start;
    int64_t length = kw_arg_int(c, 3);
    if (!KW_CHECK(s, start >= 0 && length >= 0 && start <= size - length,
                  "start %" PRId64 " and length %" PRId64 " do not fit in dimension %" PRId64 " of %s", given_start,
                  length, dim, kw_tensor_text(s, self))) {
        return;
    }
    kw_return(c, kw_slice_ex(s, self, dim, kw_int(start), kw_int(start + length), 1));
}

static void diagonal(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t rows = kw_wrap_dim(s, kw_arg_int(c, 2), self->dim);
    int64_t columns = kw_wrap_dim(s, kw_arg_int(c, 3), self->dim);
    if (!KW_CHECK(s, rows != columns, "dim1 and dim2 must differ, but are both dimension %" PRId64, rows)) return;
    int64_t offset = clamp(kw_arg_int(c, 1), -self->sizes[rows], self->sizes[columns]);
    int64_t first_row = offset < 0 ? -offset : 0;
    int64_t first_column = offset > 0 ? offset : 0;
    int64_t length = clamp(self->sizes[rows] - first_row, 0, self->sizes[columns] - first_column);
    geometry g;
    start_from(&g, self, 1ULL << rows | 1ULL << columns);
    add_dim(&g, length, self->strides[rows] + self->strides[columns]);
    if (length > 0) g.offset += first_row * self->strides[rows] + first_column * self->strides[columns];
    return_view(c, &g);
}

static void unfold(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 1), self->dim);
    int64_t size = kw_size(s, self, dim);
    int64_t window = kw_arg_int(c, 2);
    int64_t step = kw_arg_int(c, 3);
    if (!KW_CHECK(s, window >= 0 && window <= size,
                  "a window of %" PRId64 " does not fit in dimension %" PRId64 " of %s", window, dim,
                  kw_tensor_text(s, self)) ||
        !KW_CHECK(s, step > 0, "the step must be positive, but is %" PRId64, step)) {
        return;
    }
    geometry g;
    start_from(&g, self, 0);
    add_dim(&g, window, self->dim > 0 ? self->strides[dim] : 1);
    if (self->dim > 0) {
        g.sizes[dim] = (size - window) / step + 1;
        g.strides[dim] = stride_times(self->strides[dim], step);
    }
    return_view(c, &g);
}

static void unbind(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t dim = existing_dim(s, self, kw_arg_int(c, 1));
    if (dim < 0) return;
    int64_t n = self->sizes[dim];
    kw_tensor **pieces = new_pieces(s, n);
    for (int64_t i = 0; i < n && kw_ok(s); i++) pieces[i] = selected(s, self, dim, i);
    return_pieces(c, pieces, n);
}

static void split(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t length = kw_arg_int(c, 1);
    int64_t dim = existing_dim(s, self, kw_arg_int(c, 2));
    if (dim < 0) return;
    int64_t size = self->sizes[dim];
    if (!KW_CHECK(s, length > 0 || (length == 0 && size == 0),
                  "dimension %" PRId64 " of %s cannot be split into pieces of %" PRId64, dim, kw_tensor_text(s, self),
                  length)) {
        return;
    }
    int64_t n = size > 0 ? divide_up(size, length) : 1;
    kw_tensor **pieces = new_pieces(s, n);
    for (int64_t i = 0; i < n && kw_ok(s); i++) {
        pieces[i] = sliced(s, self, dim, i * length, clamp(size - i * length, 0, length), 1);
    }
    return_pieces(c, pieces, n);
}

static bool add_up_to(kw_ints lengths, int64_t total) {
    for (int64_t i = 0; i < lengths.n; i++) {
        if (lengths.at[i] < 0 || lengths.at[i] > total) return false;
        total -= lengths.at[i];
    }
    return total == 0;
}

static void split_with_sizes(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *self = kw_arg_tensor(c, 0);
    kw_ints lengths = kw_arg_ints(c, 1);
    int64_t dim = existing_dim(s, self, kw_arg_int(c, 2));
    if (!KW_CHECK(s, add_up_to(lengths, self->sizes[dim]),
                  "the sizes %s must not be negative, and must add up to dimension %" PRId64 " of %s",
                  kw_ints_text(s, lengths), dim, kw_tensor_text(s, self))) {
        return;
    }
    kw_tensor **pieces = new_pieces(s, lengths.n);
    for (int64_t i = 0, start = 0; i < lengths.n && kw_ok(s); start += lengths.at[i++]) {
        pieces[i] = sliced(s, self, dim, start, lengths.at[i], 1);
    }
    return_pieces(c, pieces, lengths.n);
}

static void split_sizes(kw_call *c) {
    kw_tensors pieces =
        kw_split_with_sizes_ex(kw_call_scope(c), kw_arg_tensor(c, 0), kw_arg_ints(c, 1), kw_arg_int(c, 2));
    kw_return_value(c, kw_tensors_value(pieces));
}

static void chunk(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t n = kw_arg_int(c, 1);
    int64_t dim = existing_dim(s, self, kw_arg_int(c, 2));
    if (!KW_CHECK(s, n > 0 && n <= UINT32_MAX, "cannot make %" PRId64 " chunks", n)) return;
    kw_tensors pieces;
    if (self->sizes[dim] > 0) {
        pieces = kw_split_ex(s, self, divide_up(self->sizes[dim], n), dim);
    } else {
        kw_ints zeros = {kw_alloc(s, n, sizeof(int64_t)), n};
        pieces = kw_split_with_sizes_ex(s, self, zeros, dim);
    }
    kw_return_value(c, kw_tensors_value(pieces));
}

/* Cuts at the given indices, or into a number of sections of which the first ones take what is left over. */
static void tensor_split(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    bool at_indices = c->args[1].tag == KW_TAG_INTS;
    int64_t n = at_indices ? kw_arg_ints(c, 1).n + 1 : kw_arg_int(c, 1);
    int64_t dim = existing_dim(s, self, kw_arg_int(c, 2));
    if (!KW_CHECK(s, n > 0, "cannot make %" PRId64 " sections", n)) return;
    int64_t size = self->sizes[dim];
    kw_tensor **pieces = new_pieces(s, n);
    for (int64_t i = 0, start = 0; i < n && kw_ok(s); i++) {
        int64_t end = size;
        if (i < n - 1) end = at_indices ? kw_arg_ints(c, 1).at[i] : start + size / n + (i < size % n);
        pieces[i] = kw_slice_ex(s, self, dim, kw_int(start), kw_int(end), 1);
        start = end;
    }
    return_pieces(c, pieces, n);
}

ATEN_RULES(METADATA("select.int", select_index), METADATA("slice.Tensor", slice), METADATA("diagonal", diagonal),
           METADATA("unfold", unfold), METADATA("unbind.int", unbind), METADATA("split.Tensor", split),
           METADATA("split_with_sizes", split_with_sizes), DECOMPOSED("narrow", narrow),
           DECOMPOSED("split.sizes", split_sizes), DECOMPOSED("chunk", chunk),
           DECOMPOSED("tensor_split.sections", tensor_split), DECOMPOSED("tensor_split.indices", tensor_split));

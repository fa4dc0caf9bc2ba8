/* Copies that take vectors, squares or several threads, against one element at a time. */
#include "samples.h"
#include <string.h>

static const kw_dtype of_each_size[] = {KW_UINT8, KW_INT16, KW_INT32, KW_INT64, KW_COMPLEX128};

static kw_tensor *random_bytes(kw_dtype dtype, kw_ints sizes) {
    kw_tensor *t = blank(dtype, sizes);
    uint8_t *bytes = kw_data(t);
    for (size_t i = 0; i < t->numel * kw_dtype_size(dtype); i++) bytes[i] = (uint8_t)((i * 2654435761U) >> 13);
    return t;
}

static const char *element(const kw_tensor *t, int64_t row, int64_t column) {
    return (const char *)kw_data(t) + (row * t->strides[0] + column * t->strides[1]) * kw_dtype_size(t->dtype);
}

/* `flipped` has a bit for each dimension. */
static void expect_copy(const char *what, const kw_tensor *got, const kw_tensor *from, int flipped) {
    EXPECT_OK();
    int64_t rows = from->sizes[0], columns = from->sizes[1], wrong = 0;
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < columns; j++) {
            const char *want = element(from, flipped & 1 ? rows - 1 - i : i, flipped & 2 ? columns - 1 - j : j);
            wrong += memcmp(element(got, i, j), want, kw_dtype_size(from->dtype)) != 0;
        }
    }
    cr_expect_eq(wrong, 0, "%s of %s: %" PRId64 " are wrong", what, kw_tensor_text(s, from), wrong);
}

static void expect_copies(kw_dtype dtype, int64_t rows, int64_t columns) {
    kw_tensor *wide = random_bytes(dtype, KW_INTS(rows, 2 * columns + 1));
    const struct {
        const char *what;
        int64_t strides[2];
    } sources[] = {{"dense", {columns, 1}},
                   {"rows apart", {2 * columns + 1, 1}},
                   {"transposed", {1, rows}},
                   {"every other", {2 * columns + 1, 2}},
                   {"one for each row", {1, 0}}};
    for (int i = 0; i < KW_COUNT(sources); i++) {
        kw_tensor *from = kw_tensor_view(s, wide, dtype, KW_INTS(rows, columns), sources[i].strides, 1);
        expect_copy(sources[i].what, kw_clone_ex(s, from, KW_CONTIGUOUS_FORMAT), from, 0);
        expect_copy(sources[i].what, kw_flip(s, from, KW_INTS(0)), from, 1);
        expect_copy(sources[i].what, kw_flip(s, from, KW_INTS(-1)), from, 2);
        expect_copy(sources[i].what, kw_flip(s, from, KW_INTS(1, 0)), from, 3);
    }
}

TEST_EACH_ISA(moves, copy_and_flip_at_any_strides) {
    static const int64_t shapes[][2] = {{1, 1}, {3, 7}, {70, 3}, {8, 8}, {9, 65}, {131, 133}};
    for (int d = 0; d < KW_COUNT(of_each_size); d++) {
        for (int i = 0; i < KW_COUNT(shapes); i++) expect_copies(of_each_size[d], shapes[i][0], shapes[i][1]);
    }
    expect_copies(KW_INT32, 771, 703);
}

TEST_EACH_ISA(moves, slices_are_gathered_and_nothing_beside_them_is_written) {
    kw_tensor *ids = TENSOR(KW_INT64, KW_INTS(4), 4, 0, 0, 2);
    for (int64_t length = 1; length < 300; length += 21) {
        kw_tensor *table = random_bytes(KW_UINT8, KW_INTS(2, 5, length));
        kw_tensor *padded = kw_new_zeros(s, table, KW_INTS(2, 4, length + 2)),
                  *out = kw_narrow(s, padded, 2, 1, length);
        kw_prim_gather(s, out, table, 1, kw_expand(s, kw_view(s, ids, KW_INTS(4, 1)), kw_sizes(out)));
        for (int64_t i = 0; i < ids->numel; i++) {
            kw_tensor *slice = kw_select(s, table, 1, ((const int64_t *)kw_data(ids))[i]);
            expect_copy("a slice", kw_select(s, out, 1, i), slice, 0);
        }
        cr_expect(kw_equal(s, kw_sum(s, padded), kw_sum(s, out)), "length %" PRId64, length);
    }
}

TEST_EACH_ISA(moves, cat_gives_each_piece_its_place_on_any_thread) {
    static const int64_t lengths[] = {33, 1, 700, 64};
    kw_tensor *parts[KW_COUNT(lengths)];
    for (int dim = -2; dim < 2; dim++) {
        for (int i = 0; i < KW_COUNT(parts); i++) {
            parts[i] = random_bytes(KW_INT16, dim % 2 ? KW_INTS(301, lengths[i]) : KW_INTS(lengths[i], 301));
        }
        kw_tensor *joined = kw_cat_ex(s, (kw_tensors){parts, KW_COUNT(parts)}, dim);
        for (int64_t i = 0, start = 0; i < KW_COUNT(parts); start += lengths[i++]) {
            expect_copy("a piece", kw_narrow(s, joined, dim, start, lengths[i]), parts[i], 0);
        }
    }
}

/* The expected sizes, strides and offsets are PyTorch's. */
#include "support.h"
#include <keyway/ops.h>

TestSuite(views, .init = start_runtime, .fini = close_scope);

static kw_tensor *call(const char *op, kw_values args) {
    kw_values results = kw_invoke(s, kw_find_op(s, kw_format(s, "aten::%s", op)), args, NULL);
    if (results.n == 0) return kw_placeholder();
    return kw_tensor_at(results.at[0], kw_tensor_count(results.at[0]) - 1);
}

static const char *geometry_of(const kw_tensor *t) {
    return kw_format(s, "%s %s %" PRId64, kw_ints_text(s, kw_sizes(t)), kw_ints_text(s, kw_strides(t)), t->offset);
}

#define INTS(...) kw_ints_value(KW_INTS(__VA_ARGS__))

/* Sizes [2, 3, 4], with gaps between the matrices, and an offset. */
static kw_tensor *gapped(void) {
    return kw_as_strided_ex(s, kw_empty(s, KW_INTS(64)), KW_INTS(2, 3, 4), KW_INTS(20, 4, 1), kw_int(2));
}

Test(views, have_pytorchs_geometry) {
    kw_value x = kw_tensor_value(gapped());
    const struct {
        const char *op;
        kw_values args;
        const char *want; /* Of the last piece, if there are several. */
    } cases[] = {
        {"view", KW_VALUES(x, INTS(2, 1, -1)), "[2, 1, 12] [20, 12, 1] 2"},
        {"reshape", KW_VALUES(x, INTS(2, 6, 2)), "[2, 6, 2] [20, 2, 1] 2"},
        {"flatten.using_ints", KW_VALUES(x, kw_int(1)), "[2, 12] [20, 1] 2"},
        {"unflatten.int", KW_VALUES(x, kw_int(-1), INTS(-1, 2)), "[2, 3, 2, 2] [20, 4, 2, 1] 2"},
        {"expand", KW_VALUES(x, INTS(5, 1, 2, -1, 4)), "[5, 1, 2, 3, 4] [0, 40, 20, 4, 1] 2"},
        {"unsqueeze", KW_VALUES(x, kw_int(1)), "[2, 1, 3, 4] [20, 12, 4, 1] 2"},
        {"mT", KW_VALUES(x), "[2, 4, 3] [20, 1, 4] 2"},
        {"numpy_T", KW_VALUES(x), "[4, 3, 2] [1, 4, 20] 2"},
        {"movedim.intlist", KW_VALUES(x, INTS(0, 2), INTS(-1, 1)), "[3, 4, 2] [4, 1, 20] 2"},
        {"select.int", KW_VALUES(x, kw_int(1), kw_int(-1)), "[2, 4] [20, 1] 10"},
        {"slice.Tensor", KW_VALUES(x, kw_int(2), kw_int(-3), kw_int(INT64_MAX), kw_int(2)), "[2, 3, 2] [20, 4, 2] 3"},
        {"slice.Tensor", KW_VALUES(x, kw_int(1), kw_int(9), kw_int(1)), "[2, 0, 4] [20, 4, 1] 14"},
        {"diagonal", KW_VALUES(x, kw_int(-1), kw_int(1), kw_int(2)), "[2, 2] [20, 5] 6"},
        {"diagonal", KW_VALUES(x, kw_int(INT64_MIN)), "[4, 0] [1, 24] 2"},
        {"unfold", KW_VALUES(x, kw_int(2), kw_int(2), kw_int(2)), "[2, 3, 2, 2] [20, 4, 2, 1] 2"},
        {"chunk", KW_VALUES(x, kw_int(2), kw_int(1)), "[2, 1, 4] [20, 4, 1] 10"},
        {"tensor_split.sections", KW_VALUES(x, kw_int(3), kw_int(2)), "[2, 3, 1] [20, 4, 1] 5"},
        {"tensor_split.indices", KW_VALUES(x, INTS(1, -2), kw_int(2)), "[2, 3, 2] [20, 4, 1] 4"},
        {"view.dtype", KW_VALUES(x, kw_dtype_value(KW_INT16)), "[2, 3, 8] [40, 8, 1] 4"},
        {"view.dtype", KW_VALUES(x, kw_dtype_value(KW_INT64)), "[2, 3, 2] [10, 2, 1] 1"},
    };
    for (int64_t i = 0; i < KW_COUNT(cases); i++) {
        kw_tensor *view = call(cases[i].op, cases[i].args);
        EXPECT_OK();
        cr_expect_str_eq(geometry_of(view), cases[i].want, "%s gave %s", cases[i].op, geometry_of(view));
        cr_expect_eq(view->storage, x.tensor->storage, "%s made a copy", cases[i].op);
    }
}

Test(views, refuse_bad_arguments_by_value) {
    kw_value x = kw_tensor_value(gapped());
    kw_value scalar = kw_tensor_value(kw_empty(s, KW_NO_INTS));
    const struct {
        const char *op;
        kw_values args;
        const char *words;
    } cases[] = {
        {"view", KW_VALUES(x, INTS(24)), "use reshape"},
        {"view", KW_VALUES(x, INTS(-1, -1)), "[-1, -1]"},
        {"view", KW_VALUES(x, INTS(24, (1LL << 62) + 1)), "invalid for 24 elements"},
        {"expand", KW_VALUES(x, INTS(-1, 2, 3, 4)), "[-1, 2, 3, 4]"},
        {"expand", KW_VALUES(x, INTS(3, 4)), "[3, 4]"},
        {"as_strided", KW_VALUES(x, INTS(63), INTS(1)), "[63]"},
        {"as_strided", KW_VALUES(x, INTS(2), INTS(-1)), "[-1]"},
        {"permute", KW_VALUES(x, INTS(0, 1)), "[0, 1]"},
        {"select.int", KW_VALUES(x, kw_int(0), kw_int(2)), "index 2"},
        {"select.int", KW_VALUES(scalar, kw_int(0), kw_int(0)), "no dimensions"},
        {"slice.Tensor", KW_VALUES(x, kw_int(0), kw_none(), kw_none(), kw_int(0)), "step"},
        {"split.Tensor", KW_VALUES(x, kw_int(0)), "pieces of 0"},
        {"split_with_sizes", KW_VALUES(x, INTS(3, -1)), "[3, -1]"},
        {"unfold", KW_VALUES(x, kw_int(0), kw_int(3), kw_int(1)), "window of 3"},
        {"view.dtype", KW_VALUES(x, kw_dtype_value(KW_COMPLEX128)), "offset 2"},
        {"view_as_complex", KW_VALUES(x), "float32[2, 3, 4]"},
        {"imag", KW_VALUES(x), "complex"},
        {"resize_", KW_VALUES(x, INTS(2, -1)), "[2, -1]"},
    };
    for (int64_t i = 0; i < KW_COUNT(cases); i++) {
        call(cases[i].op, cases[i].args);
        EXPECT_ERROR(KW_INVALID, cases[i].words);
    }
}

Test(views, go_up_to_64_dimensions) {
    kw_tensor *t = VECTOR(1, 2);
    while (t->dim < KW_MAX_DIMS && kw_ok(s)) t = kw_unsqueeze(s, t, 0);
    cr_expect_str_eq(geometry_of(kw_squeeze(s, t)), "[2] [1] 0");
    cr_expect_eq(kw_select(s, t, -1, 1)->offset, 1);
    EXPECT_OK();
    kw_unsqueeze(s, t, 0);
    EXPECT_ERROR(KW_INVALID, "64");
}

Test(views, reshape_copies_only_when_it_must) {
    kw_tensor *columns = kw_t(s, TENSOR(KW_INT32, KW_INTS(2, 2), 1, 2, 3, 4));
    kw_tensor *flat = kw_reshape(s, columns, KW_INTS(-1));
    cr_expect_neq(flat->storage, columns->storage);
    EXPECT_NUMBERS(flat, 1, 3, 2, 4);
}

Test(views, in_place_change_the_tensor_itself) {
    kw_tensor *t = kw_empty(s, KW_INTS(2, 3));
    cr_expect_eq(kw_unsqueeze_(s, kw_t_(s, t), 2), t);
    cr_expect_str_eq(geometry_of(t), "[3, 2, 1] [1, 3, 1] 0");
    kw_t_(s, t);
    EXPECT_ERROR(KW_INVALID, "at most 2 dimensions");
    cr_expect_str_eq(geometry_of(t), "[3, 2, 1] [1, 3, 1] 0");
}

Test(views, resize_keeps_the_contents_and_the_aliases) {
    kw_tensor *whole = VECTOR(1, 2, 3);
    kw_tensor *tail = kw_narrow(s, whole, 0, 1, 2);
    kw_resize_(s, tail, KW_INTS(100, 2));
    cr_expect_geq(whole->storage->bytes, 201 * sizeof(float));
    kw_neg_(s, kw_select(s, tail, 0, 0));
    EXPECT_NUMBERS(whole, 1, -2, -3);
}

Test(views, of_parts_follow_the_conjugate_bit) {
    kw_tensor *conjugate = kw_conj(s, TENSOR(KW_COMPLEX64, KW_INTS(1), 1, 2));
    EXPECT_NUMBERS(kw_real(s, conjugate), 1);
    EXPECT_NUMBERS(kw_imag(s, conjugate), -2);
    EXPECT_NUMBERS(kw_view_as_real(s, kw_resolve_conj(s, conjugate)), 1, -2);
    kw_view_as_real(s, conjugate);
    EXPECT_ERROR(KW_INVALID, "resolve_conj");
    kw_view_dtype(s, kw_imag(s, conjugate), KW_INT32);
    EXPECT_ERROR(KW_INVALID, "resolve_neg");
}

Test(views, unbinding_an_empty_dimension_gives_no_tensors) {
    cr_expect_eq(kw_unbind(s, kw_zeros(s, KW_INTS(0, 3))).n, 0);
}

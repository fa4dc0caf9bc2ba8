/* matmul and linear, which turn operands of any rank into one product of matrices or of batches. */
#include "aten.h"
#include "extents.h"
#include "formula.h"

/* Whether all dimensions but the last can be viewed as one. */
static bool rows_merge(const kw_tensor *t) {
    int64_t next = -1;
    for (int64_t i = t->dim - 2; i >= 0 && t->numel > 0; i--) {
        if (t->sizes[i] == 1) continue;
        if (next >= 0 && t->strides[i] != next) return false;
        next = t->strides[i] * t->sizes[i];
    }
    return true;
}

static kw_tensor *merge_rows(kw_scope *s, kw_tensor *t) {
    return kw_reshape(s, t, KW_INTS(aten_volume(aten_sizes_but_last(t, 1)), t->sizes[t->dim - 1]));
}

/* A batch times a matrix or a vector, as one product with all of the batch's rows. */
static kw_tensor *folded_product(kw_scope *s, kw_tensor *batch, kw_tensor *b) {
    aten_extents sizes;
    aten_join(&sizes, aten_sizes_but_last(batch, 1), aten_last_sizes(b, b->dim - 1));
    kw_tensor *rows = merge_rows(s, batch);
    kw_tensor *product = b->dim == 2 ? kw_mm(s, rows, b) : kw_mv(s, rows, b);
    return kw__unsafe_view(s, product, aten_ints(&sizes));
}

/* `t` broadcast to `batch`, which becomes one dimension, followed by `item`. */
static kw_tensor *flat_batch(kw_scope *s, kw_tensor *t, kw_ints batch, kw_ints item) {
    aten_extents sizes;
    kw_tensor *expanded = kw_expand(s, t, aten_join(&sizes, batch, item));
    return kw_reshape(s, expanded, aten_join(&sizes, KW_INTS(aten_volume(batch)), item));
}

static kw_tensor *batched_product(kw_scope *s, kw_tensor *a, kw_tensor *b) {
    int64_t batch_sizes[KW_MAX_DIMS];
    kw_ints batch = kw_broadcast_sizes(s, aten_sizes_but_last(a, 2), aten_sizes_but_last(b, 2), batch_sizes);
    aten_extents sizes;
    aten_join(&sizes, batch, KW_NO_INTS);
    if (a->dim > 1) aten_push(&sizes, a->sizes[a->dim - 2]);
    if (b->dim > 1) aten_push(&sizes, b->sizes[b->dim - 1]);
    kw_tensor *left = flat_batch(s, a, batch, aten_last_sizes(a, 2));
    kw_tensor *right = flat_batch(s, b, batch, aten_last_sizes(b, 2));
    if (a->dim == 1) left = kw_unsqueeze(s, left, 1);
    if (b->dim == 1) right = kw_unsqueeze(s, right, 2);
    return kw__unsafe_view(s, kw_bmm(s, left, right), aten_ints(&sizes));
}

/* Folding is worth a copy where the smaller factor needs a gradient, which bmm would make once per batch item. */
static kw_tensor *product_of_any_rank(kw_scope *s, kw_tensor *a, kw_tensor *b) {
    if (a->dim == 1 && b->dim == 1) return kw_dot(s, a, b);
    if (a->dim == 2 && b->dim <= 2) return b->dim == 1 ? kw_mv(s, a, b) : kw_mm(s, a, b);
    if (a->dim == 1 && b->dim == 2) {
        kw_tensor *row = kw_mm(s, kw_unsqueeze(s, a, 0), b);
        return kw__unsafe_view(s, row, aten_last_sizes(b, 1));
    }
    if (b->dim <= 2 && ((b->flags & KW_REQUIRES_GRAD) || rows_merge(a))) return folded_product(s, a, b);
    if (a->dim <= 2 && (a->flags & KW_REQUIRES_GRAD)) {
        /* a b = (b^T a^T)^T */
        kw_tensor *batch = kw_transpose(s, b, -1, -2);
        if (a->dim == 1) return folded_product(s, batch, a);
        kw_tensor *transposed = folded_product(s, batch, kw_t(s, a));
        return kw_contiguous(s, kw_transpose(s, transposed, -1, -2));
    }
    return batched_product(s, a, b);
}

static void matmul(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *a = kw_arg_tensor(c, 0);
    kw_tensor *b = kw_arg_tensor(c, 1);
    bool fits = a->dim > 0 && b->dim > 0 && a->sizes[a->dim - 1] == aten_last_sizes(b, 2).at[0];
    if (!KW_CHECK(s, fits, "%s and %s cannot be multiplied: both need a dimension, and the inner sizes must match",
                  kw_tensor_text(s, a), kw_tensor_text(s, b))) {
        return;
    }
    kw_return(c, product_of_any_rank(s, a, b));
}

/* x w^T + bias */
static void linear(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    kw_tensor *weight = kw_arg_tensor(c, 1);
    kw_tensor *bias = kw_arg_tensor(c, 2);
    if (!KW_CHECK(s, x->dim > 0 && weight->dim > 0, "the input %s and the weight %s must both have a dimension",
                  kw_tensor_text(s, x), kw_tensor_text(s, weight))) {
        return;
    }
    kw_tensor *transposed = kw_t(s, weight);
    if (bias && x->dim == 2) {
        kw_return(c, kw_addmm(s, bias, x, transposed));
    } else if (bias && bias->dim == 1 && kw_is_contiguous(x)) {
        aten_extents sizes;
        kw_tensor *rows = kw_addmm(s, bias, merge_rows(s, x), transposed);
        kw_return(c, kw_view(s, rows, aten_join(&sizes, aten_sizes_but_last(x, 1), KW_INTS(weight->sizes[0]))));
    } else {
        kw_tensor *y = kw_matmul(s, x, transposed);
        aten_expect_expandable(s, bias, "the bias", kw_sizes(y));
        if (bias && !kw_can_cast(bias->dtype, y->dtype)) aten_expect_dtype(s, bias, "the bias", y->dtype);
        kw_return(c, bias ? aten_cast(s, kw_add(s, y, bias), y->dtype) : y);
    }
}

ATEN_RULES(DECOMPOSED("matmul", matmul), DECOMPOSED("linear", linear));

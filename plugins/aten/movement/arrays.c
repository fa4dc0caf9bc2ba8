/* NumPy's ways to cut, stack and turn arrays. */
#include "brief.h"

static kw_tensor *with_least_rank(kw_scope *s, kw_tensor *x, void *least) {
    int rank = *(const int *)least;
    if (x->dim == 0 && rank >= 1) x = kw_unsqueeze(s, x, 0);
    if (x->dim == 1 && rank >= 2) x = kw_unsqueeze(s, x, 0);
    return x->dim == 2 && rank == 3 ? kw_unsqueeze(s, x, -1) : x;
}

static const int ranks[] = {0, 1, 2, 3};

/* It takes one tensor, or a list. */
static void at_least(kw_call *c) {
    kw_return_value(c, kw_map_tensors(kw_call_scope(c), c->args[0], with_least_rank, (void *)c->data));
}

static kw_tensors each_of(kw_call *c, kw_tensor *(*change)(kw_scope *, kw_tensor *, void *), const void *data) {
    kw_value list = kw_map_tensors(kw_call_scope(c), c->args[0], change, (void *)data);
    return (kw_tensors){list.tensors, list.n};
}

static kw_tensor *as_columns(kw_scope *s, kw_tensor *x, void *unused) {
    (void)unused;
    return x->dim <= 1 ? kw_reshape(s, x, KW_INTS(x->numel, 1)) : x;
}

GIVES(dstack, kw_cat_ex(s, each_of(c, with_least_rank, &ranks[3]), 2))
GIVES(column_stack, kw_cat_ex(s, each_of(c, as_columns, NULL), 1))

static void block_diag(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensors blocks = each_of(c, with_least_rank, &ranks[2]);
    kw_tensor **rows = kw_alloc(s, blocks.n, sizeof *rows);
    if (blocks.n == 0) return kw_return(c, kw_empty(s, KW_INTS(1, 0)));
    int64_t before = 0, after = 0;
    for (int64_t i = 0; i < blocks.n; i++)
        after += aten_expect_rank(s, blocks.at[i], "a block", 0, 2) ? blocks.at[i]->sizes[1] : 0;
    for (int64_t i = 0; i < blocks.n && kw_ok(s); before += blocks.at[i++]->sizes[1]) {
        after -= blocks.at[i]->sizes[1];
        rows[i] = kw_constant_pad_nd(s, blocks.at[i], KW_INTS(before, after));
    }
    kw_return(c, kw_cat(s, (kw_tensors){rows, blocks.n}));
}

/* The data is the dimension. hsplit takes the first of a vector. */
static void split_along(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0);
    int dim = *(const int *)c->data;
    aten_expect_rank(s, x, "the input", dim == 0 ? 2 : dim == 1 ? 1 : 3, KW_MAX_DIMS);
    if (x->dim == 1) dim = 0;
    if (c->args[1].tag != KW_TAG_INT)
        return kw_return_value(c, kw_tensors_value(kw_tensor_split_indices_ex(s, x, kw_arg_ints(c, 1), dim)));
    int64_t n = kw_arg_int(c, 1);
    if (KW_CHECK(s, n > 0 && kw_size(s, x, dim) % n == 0,
                 "dimension %d of %s does not split into %" PRId64 " equal parts", dim, kw_tensor_text(s, x), n))
        kw_return_value(c, kw_tensors_value(kw_tensor_split_ex(s, x, n, dim)));
}

static void split_at_tensor(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *cuts = ARG(1);
    aten_expect_rank(s, cuts, "the indices", 0, 1);
    aten_expect_dtype(s, cuts, "the indices", KW_INT64);
    int64_t *at = kw_alloc(s, cuts->numel, sizeof *at), dim = kw_arg_int(c, 2);
    for (int64_t i = 0; i < cuts->numel && kw_ok(s); i++) at[i] = kw_item(s, kw_select(s, aten_flat(s, cuts), 0, i)).i;
    if (!kw_ok(s)) return;
    kw_tensors parts = cuts->dim == 0 ? kw_tensor_split_ex(s, ARG(0), at[0], dim)
                                      : kw_tensor_split_indices_ex(s, ARG(0), (kw_ints){at, cuts->numel}, dim);
    kw_return_value(c, kw_tensors_value(parts));
}

static void narrow_at_tensor(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *start = ARG(2);
    if (KW_CHECK(s, start->dim == 0 && kw_dtype_kind(start->dtype) == KW_KIND_INTEGER,
                 "start must be one integer, not %s", kw_tensor_text(s, start)))
        kw_return(c, kw_narrow(s, ARG(0), kw_arg_int(c, 1), kw_item(s, start).i, kw_arg_int(c, 3)));
}

static void flip_along(kw_call *c) {
    int dim = *(const int *)c->data;
    if (aten_expect_rank(kw_call_scope(c), ARG(0), "the input", dim + 1, KW_MAX_DIMS))
        kw_return(c, kw_flip(kw_call_scope(c), ARG(0), KW_INTS(dim)));
}

static void rot90(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0);
    kw_ints dims = kw_arg_ints(c, 2);
    kw_dim_mask(s, dims, x->dim);
    if (!KW_CHECK(s, dims.n == 2 && x->dim >= 2, "it turns two dimensions, not %s of %s", kw_ints_text(s, dims),
                  kw_tensor_text(s, x)))
        return;
    int64_t turns = kw_arg_int(c, 1) & 3;
    if (turns % 2 == 0) return kw_return(c, turns ? kw_flip(s, x, dims) : kw_clone_ex(s, x, KW_CONTIGUOUS_FORMAT));
    kw_return(c, kw_transpose(s, kw_flip(s, x, KW_INTS(dims.at[turns == 1])), dims.at[0], dims.at[1]));
}

static void sum_to_size(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0);
    kw_ints sizes = kw_arg_ints(c, 1);
    aten_extents dims = {0};
    bool fits = sizes.n <= x->dim;
    for (int64_t d = 0, own = sizes.n - x->dim; fits && d < x->dim; d++, own++) {
        if (own < 0 || sizes.at[own] != x->sizes[d]) aten_push(&dims, d);
        fits = own < 0 || sizes.at[own] == x->sizes[d] || sizes.at[own] == 1;
    }
    if (KW_CHECK(s, fits, "%s cannot be summed to the sizes %s", kw_tensor_text(s, x), kw_ints_text(s, sizes)))
        kw_return(c, dims.n > 0 || sizes.n == 0 ? kw_reshape(s, kw_sum_dim_intlist(s, x, aten_ints(&dims)), sizes) : x);
}

static kw_tensor *flattened(kw_scope *s, kw_tensor *x, void *unused) {
    (void)unused;
    return aten_flat(s, x);
}

static kw_tensor *all_choices(kw_scope *s, kw_tensors vectors) {
    for (int64_t i = 0; i < vectors.n; i++) aten_expect_rank(s, vectors.at[i], "each tensor", 1, 1);
    kw_value grids = kw_map_tensors(s, kw_tensors_value(kw_meshgrid_indexing(s, vectors, "ij")), flattened, NULL);
    return kw_stack_ex(s, (kw_tensors){grids.tensors, grids.n}, 1);
}

GIVES(cartesian_prod, kw_squeeze_dim(s, all_choices(s, kw_arg_tensors(c, 0)), 1))

/* Each turn extends every choice so far by every index that may follow its last. */
static void combinations(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0);
    int64_t r = kw_arg_int(c, 1);
    if (!aten_expect_rank(s, x, "the input", 1, 1) || !KW_CHECK(s, r >= 0, "r must not be negative")) return;
    if (r == 0) return kw_return(c, kw_new_empty(s, x, KW_INTS(0)));
    kw_tensor *all = aten_range(s, x, 0, x->numel), *chosen = kw_unsqueeze(s, all, 1);
    for (int64_t i = 1; i < r && kw_ok(s); i++) {
        kw_tensor *pairs = kw_nonzero(s, (kw_arg_bool(c, 2) ? kw_le : kw_lt)(s, kw_narrow(s, chosen, 1, -1, 1), all));
        kw_tensor *repeated = kw_index_select(s, chosen, 0, kw_select(s, pairs, 1, 0));
        chosen = kw_cat_ex(s, KW_TENSORS(repeated, kw_narrow(s, pairs, 1, 1, 1)), 1);
    }
    kw_return(c, kw_view(s, kw_index_select(s, x, 0, aten_flat(s, chosen)), kw_sizes(chosen)));
}

/* `x` with more elements along `dim`. */
static kw_tensor *lengthened(kw_scope *s, kw_tensor *x, int64_t dim, kw_ints amounts, kw_value fill) {
    return kw_movedim(s, kw_constant_pad_nd_ex(s, kw_movedim(s, x, dim, -1), amounts, fill), -1, dim);
}

static void chunk_cat(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensors all = kw_arg_tensors(c, 0);
    int64_t n = kw_arg_int(c, 2);
    if (!KW_CHECK(s, all.n > 0 && n > 0, "there must be a tensor and a chunk")) return;
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 1), all.at[0]->dim);
    kw_tensor **parts = kw_alloc(s, all.n, sizeof *parts);
    for (int64_t i = 0; i < all.n && kw_ok(s); i++) {
        kw_tensor *x = lengthened(s, all.at[i], dim, KW_INTS(0, (n - kw_size(s, all.at[i], dim) % n) % n), kw_int(0));
        aten_extents sizes;
        if (kw_ok(s)) parts[i] = kw_reshape(s, x, aten_join(&sizes, (kw_ints){x->sizes, dim}, KW_INTS(n, -1)));
    }
    kw_return(c, kw_cat_ex(s, (kw_tensors){parts, all.n}, dim + 1));
}

/* (sequences, batch_first, padding_value, padding_side) */
static void pad_sequence(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensors all = kw_arg_tensors(c, 0);
    bool pads_start = aten_choice(s, "padding_side", kw_arg_string(c, 3), KW_NAMES("right", "left"));
    kw_tensor **parts = kw_alloc(s, all.n, sizeof *parts);
    int64_t longest = 0;
    for (int64_t i = 0; i < all.n; i++)
        longest = kw_size(s, all.at[i], 0) > longest ? kw_size(s, all.at[i], 0) : longest;
    for (int64_t i = 0; i < all.n && kw_ok(s); i++) {
        int64_t missing = longest - kw_size(s, all.at[i], 0);
        parts[i] = lengthened(s, all.at[i], 0, KW_INTS(missing * pads_start, missing * !pads_start), c->args[2]);
    }
    kw_return(c, kw_contiguous(s, kw_stack_ex(s, (kw_tensors){parts, all.n}, !kw_arg_bool(c, 1))));
}

GIVES(diagflat, kw_diag_embed_ex(s, aten_flat(s, x), kw_arg_int(c, 1), -2, -1))
GIVES(matrix_h, x->dim == 0 || !aten_expect_rank(s, x, "the input", 2, 2) ? conjugate(s, x) : adjoint_of(s, x))
GIVES(reshape_copy, kw_view(s, kw_clone_ex(s, x, KW_CONTIGUOUS_FORMAT), kw_arg_ints(c, 1)))
GIVES(resize_as, kw_resize__ex(s, x, kw_sizes(ARG(1)),
                               kw_arg_memory_format(c, 2) == KW_PRESERVE_FORMAT ? kw_suggested_format(ARG(1))
                                                                                : kw_arg_memory_format(c, 2)))

/* (self, fill_value, wrap). Past the square, a tall matrix that wraps skips a row and starts again. */
static void fill_diagonal(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0), *diagonal = x;
    if (!aten_expect_rank(s, x, "the input", 2, KW_MAX_DIMS)) return;
    for (int d = 1; d < x->dim; d++) {
        (void)KW_CHECK(s, x->dim == 2 || x->sizes[d] == x->sizes[0], "the sizes of %s must be equal",
                       kw_tensor_text(s, x));
        diagonal = diagonal_of(s, diagonal);
    }
    kw_fill_(s, diagonal, c->args[1]);
    for (int64_t row = x->sizes[1] + 1; kw_arg_bool(c, 2) && row < x->sizes[0]; row += x->sizes[1] + 1)
        kw_fill_(s, kw_diagonal_ex(s, x, -row, 0, 1), c->args[1]);
    kw_return(c, x);
}

#define AT_LEAST(name, rank)                                                                                           \
    DECOMPOSED(name, at_least, &ranks[rank]), DECOMPOSED(name ".Sequence", at_least, &ranks[rank])
#define SPLIT(name, dim)                                                                                               \
    DECOMPOSED(name ".int", split_along, &ranks[dim]), DECOMPOSED(name ".array", split_along, &ranks[dim])

ATEN_RULES(AT_LEAST("atleast_1d", 1), AT_LEAST("atleast_2d", 2), AT_LEAST("atleast_3d", 3), SPLIT("vsplit", 0),
           SPLIT("hsplit", 1), SPLIT("dsplit", 2), DECOMPOSED("dstack", dstack),
           DECOMPOSED("column_stack", column_stack), DECOMPOSED("block_diag", block_diag),
           DECOMPOSED("tensor_split.tensor_indices_or_sections", split_at_tensor),
           DECOMPOSED("narrow.Tensor", narrow_at_tensor), DECOMPOSED("flipud", flip_along, &ranks[0]),
           DECOMPOSED("fliplr", flip_along, &ranks[1]), DECOMPOSED("rot90", rot90),
           DECOMPOSED("sum_to_size", sum_to_size), DECOMPOSED("cartesian_prod", cartesian_prod),
           DECOMPOSED("combinations", combinations), DECOMPOSED("_chunk_cat", chunk_cat),
           DECOMPOSED("pad_sequence", pad_sequence), DECOMPOSED("diagflat", diagflat), DECOMPOSED("matrix_H", matrix_h),
           DECOMPOSED("_reshape_copy", reshape_copy), DECOMPOSED("resize_as_", resize_as),
           DECOMPOSED("fill_diagonal_", fill_diagonal));

/* Operators that join, pad or rearrange elements. */
#include "formula.h"

static void cat_formula(kw_scope *s, const kw_backward_call *b) {
    int64_t dim = kw_wrap_dim(s, b->args[1].i, b->grad->dim), start = 0;
    for (uint32_t i = 0; i < b->args[0].n; i++) {
        kw_operand *part = &b->inputs[0][i];
        bool is_skipped = part->sizes.n != b->grad->dim; /* An empty vector joins tensors of any rank. */
        int64_t length = is_skipped ? 0 : part->sizes.at[dim];
        if (part->needs_grad) {
            part->grad = is_skipped ? zero_grad_for(s, part, b->grad) : kw_narrow(s, b->grad, dim, start, length);
        }
        start += length;
    }
}

static void stack_formula(kw_scope *s, const kw_backward_call *b) {
    for (uint32_t i = 0; i < b->args[0].n; i++) {
        if (b->inputs[0][i].needs_grad) b->inputs[0][i].grad = kw_select(s, b->grad, b->args[1].i, i);
    }
}

static void constant_pad_formula(kw_scope *s, const kw_backward_call *b) {
    kw_ints pad = arg_ints(b, 1);
    int64_t undone[2 * KW_MAX_DIMS];
    for (int64_t i = 0; i < pad.n; i++) undone[i] = -pad.at[i];
    GRADIENT(0, kw_constant_pad_nd(s, b->grad, (kw_ints){undone, pad.n}));
}

static void roll_formula(kw_scope *s, const kw_backward_call *b) {
    kw_ints shifts = arg_ints(b, 1);
    int64_t *undone = kw_alloc(s, shifts.n, sizeof *undone);
    for (int64_t i = 0; undone && i < shifts.n; i++) undone[i] = -shifts.at[i];
    GRADIENT(0, kw_roll_ex(s, b->grad, (kw_ints){undone, shifts.n}, arg_ints(b, 2)));
}

/* For (self, src, ...), which puts src where the view that the data names, of (self, ...), lies. */
static void view_scatter_formula(kw_scope *s, const kw_backward_call *b) {
    int64_t n_args = kw_op_schema(b->op)->n_args;
    kw_value args[KW_MAX_ARGS], result;
    for (int64_t i = 2; i < n_args; i++) args[i] = b->args[i];
    args[0] = args[1] = kw_tensor_value(b->grad);
    kw_dispatch(s, kw_op_named(s, b->data), args + 1, n_args - 1, &result, 1);
    GRADIENT(1, result.tensor);
    if (!kw_ok(s) || !b->inputs[0]->needs_grad) return;
    args[1].tensor = kw_zeros_like(s, result.tensor);
    kw_dispatch(s, b->op, args, n_args, &result, 1);
    GRADIENT(0, result.tensor);
}

/* In a real signal's spectrum, each bin but the first and the middle one stands for two. */
static kw_tensor *with_inner_bins_scaled(kw_scope *s, kw_tensor *bins, int64_t dim, int64_t n, double factor) {
    kw_tensor *at = indices_like(s, kw_size(s, bins, dim), bins);
    kw_tensor *is_alone = is_zero(s, kw_remainder_scalar(s, kw_mul_scalar(s, at, kw_int(2)), kw_int(n)));
    kw_tensor *factors = filled_where(s, is_alone, 1,
                                      kw_full_like_ex(s, at, kw_float(factor), kw_real_dtype(bins->dtype), KW_NO_LAYOUT,
                                                      KW_NO_DEVICE, kw_none(), KW_NO_FORMAT));
    for (int64_t d = dim + 1; d < bins->dim; d++) factors = kw_unsqueeze(s, factors, -1);
    return kw_view_as_complex(s, kw_mul(s, kw_view_as_real(s, kw_resolve_conj(s, bins)), kw_unsqueeze(s, factors, -1)));
}

/* (self, dim, normalization, onesided) */
static void real_spectrum_formula(kw_scope *s, const kw_backward_call *b) {
    kw_ints dims = arg_ints(b, 1);
    int64_t last = dims.at[dims.n - 1], n = self_sizes(b).at[last];
    GRADIENT(0, b->args[3].i ? kw_fft_c2r(s, with_inner_bins_scaled(s, b->grad, last, n, 0.5), dims, b->args[2].i, n)
                             : kw_real(s, kw_fft_c2c(s, b->grad, dims, b->args[2].i, false)));
}

/* (self, dim, normalization, last_dim_size). Bins past the middle one are not read. */
static void real_signal_formula(kw_scope *s, const kw_backward_call *b) {
    kw_ints dims = arg_ints(b, 1);
    int64_t last = dims.at[dims.n - 1], n = b->args[3].i, spare = self_sizes(b).at[last] - (n / 2 + 1);
    kw_tensor *bins = with_inner_bins_scaled(s, kw_fft_r2c(s, b->grad, dims, b->args[2].i, true), last, n, 2);
    GRADIENT(0, spare > 0 ? kw_slice_backward(s, bins, self_sizes(b), last, 0, n / 2 + 1, 1) : bins);
}

OF_SELF(spectrum_formula, kw_fft_c2c(s, g, arg_ints(b, 1), b->args[2].i, !b->args[3].i))
OF_SELF(flip_formula, kw_flip(s, g, arg_ints(b, 1)))
OF_SELF(tril_formula, kw_tril_ex(s, g, b->args[1].i))
OF_SELF(triu_formula, kw_triu_ex(s, g, b->args[1].i))
OF_SELF(pixel_shuffle_formula, kw_pixel_unshuffle(s, g, b->args[1].i))
OF_SELF(pixel_unshuffle_formula, kw_pixel_shuffle(s, g, b->args[1].i))
OF_SELF(select_backward_formula, kw_select(s, g, b->args[2].i, b->args[3].i))
OF_SELF(slice_backward_formula, kw_slice_ex(s, g, b->args[2].i, b->args[3], b->args[4], b->args[5].i))
OF_SELF(diagonal_backward_formula, kw_diagonal_ex(s, g, b->args[2].i, b->args[3].i, b->args[4].i))
OF_SELF(diag_embed_formula, kw_diagonal_ex(s, g, b->args[1].i, b->args[2].i, b->args[3].i))

const formula_row movement_formulas[] = {
    ROW("cat", cat_formula),
    ROW("stack", stack_formula),
    ROW("constant_pad_nd", constant_pad_formula),
    ROW("roll", roll_formula),
    ROW("select_scatter", view_scatter_formula, NULL, "aten::select.int"),
    ROW("slice_scatter", view_scatter_formula, NULL, "aten::slice.Tensor"),
    ROW("diagonal_scatter", view_scatter_formula, NULL, "aten::diagonal"),
    ROW("flip", flip_formula),
    ROW("tril", tril_formula),
    ROW("triu", triu_formula),
    ROW("pixel_shuffle", pixel_shuffle_formula),
    ROW("pixel_unshuffle", pixel_unshuffle_formula),
    ROW("select_backward", select_backward_formula),
    ROW("slice_backward", slice_backward_formula),
    ROW("diagonal_backward", diagonal_backward_formula),
    ROW("diag_embed", diag_embed_formula),
    ROW("_fft_c2c", spectrum_formula),
    ROW("_fft_r2c", real_spectrum_formula),
    ROW("_fft_c2r", real_signal_formula),
    ROW("reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d",
        by_backward_operator, "self"),
    LINEAR("repeat channel_shuffle im2col col2im block_diag", NULL),
    {0},
};

/* What users call to get and make spectra: torch.fft, stft and polar. fourier.c has the transforms. */
#include "brief.h"

typedef struct transform {
    bool is_forward;
    bool is_real;      /* The signal is, so the spectrum holds only half of its last dimension. */
    bool is_hermitian; /* It is the opposite transform of the conjugates, and is normalized as its name says. */
} transform;

/* An absent list is empty, and a lone number is a list of one. */
static kw_ints ints_at(const kw_call *c, int i) {
    return c->args[i].tag == KW_TAG_INT ? (kw_ints){&c->args[i].i, 1} : kw_arg_ints(c, i);
}

/* The power of the square root of the signal's size to divide by. `norm` names the direction that does it all. */
static int64_t normalization(kw_call *c, bool is_forward) {
    kw_scope *s = kw_call_scope(c);
    int power = aten_choice(s, "norm", kw_arg_string(c, 3) ?: "backward", KW_NAMES("backward", "ortho", "forward"));
    return is_forward ? power : 2 - power;
}

/* Cuts x, or pads it with zeros, to n elements along dim. */
static kw_tensor *with_length(kw_scope *s, kw_tensor *x, int64_t dim, int64_t n) {
    int64_t missing = n - kw_size(s, x, dim);
    if (missing <= 0) return kw_narrow(s, x, dim, 0, n);
    kw_tensor *padded = kw_constant_pad_nd(s, kw_movedim(s, x, dim, -1), KW_INTS(0, missing));
    return kw_movedim(s, padded, -1, dim);
}

/* (self, n or s, dim, norm). Without `dim`, the sizes are for the last dimensions; without either, all count. */
static void fft(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const transform *kind = c->data;
    kw_tensor *x = kw_arg_tensor(c, 0);
    kw_ints sizes = ints_at(c, 1), given_dims = ints_at(c, 2);
    int64_t rank = kw_arg_given(c, 2) ? given_dims.n : kw_arg_given(c, 1) ? sizes.n : x->dim;
    (void)KW_CHECK(s, rank > 0 && rank <= x->dim, "cannot transform %" PRId64 " dimensions of %s", rank,
                   kw_tensor_text(s, x));
    (void)KW_CHECK(s, !kw_arg_given(c, 1) || sizes.n == rank, "s and dim must be equally long");
    (void)KW_CHECK(s, kw_compute_dtype(x->dtype) == x->dtype || !kw_is_inexact(x->dtype), "not defined for %s",
                   kw_dtype_name(x->dtype));
    bool takes_real = kind->is_real && kind->is_forward, gives_real = kind->is_real && !kind->is_forward;
    if (!kw_is_inexact(x->dtype)) x = aten_cast(s, x, kw_default_dtype());
    x = aten_cast(s, x, kw_promote_types(x->dtype, takes_real ? KW_FLOAT32 : KW_COMPLEX64));
    aten_extents dims = {0};
    int64_t n = 0;
    for (int64_t i = 0; i < rank && kw_ok(s); i++) {
        int64_t dim = kw_wrap_dim(s, given_dims.n > 0 ? given_dims.at[i] : i - rank, x->dim);
        bool is_halved = gives_real && i == rank - 1;
        bool is_stated = sizes.n > 0 && (sizes.at[i] != -1 || c->args[1].tag == KW_TAG_INT);
        n = is_stated ? sizes.at[i] : is_halved ? 2 * (kw_size(s, x, dim) - 1) : kw_size(s, x, dim);
        (void)KW_CHECK(s, n > 0, "a signal cannot have %" PRId64 " points", n);
        if (kw_ok(s)) x = with_length(s, x, dim, is_halved ? n / 2 + 1 : n);
        aten_push(&dims, dim);
    }
    int64_t norm = normalization(c, kind->is_forward != kind->is_hermitian);
    if (gives_real)
        return kw_return(c, kw_fft_c2r(s, kind->is_hermitian ? kw_conj(s, x) : x, aten_ints(&dims), norm, n));
    if (takes_real) x = kw_fft_r2c(s, x, aten_ints(&dims), norm, true);
    if (takes_real) return kw_return(c, kind->is_hermitian ? kw_conj_physical(s, x) : x);
    kw_return(c, kw_fft_c2c(s, x, aten_ints(&dims), norm, kind->is_forward));
}

enum { N_FFT = 1, HOP_LENGTH, WIN_LENGTH, WINDOW, NORMALIZED, ONESIDED, RETURN_COMPLEX, ALIGN_TO_WINDOW };

/* [..., frames, n_fft]: the signal's frames, times a window that is centred in them. */
static kw_tensor *windowed_frames(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0), *window = kw_arg_tensor(c, WINDOW);
    int64_t n = kw_arg_int(c, N_FFT);
    int64_t hop = kw_arg_given(c, HOP_LENGTH) ? kw_arg_int(c, HOP_LENGTH) : n / 4;
    int64_t width = kw_arg_given(c, WIN_LENGTH) ? kw_arg_int(c, WIN_LENGTH) : n;
    (void)KW_CHECK(s, (x->dim == 1 || x->dim == 2) && kw_is_inexact(x->dtype),
                   "the signal must be 1-D or 2-D, and real or complex, but is %s", kw_tensor_text(s, x));
    (void)KW_CHECK(s, width > 0 && width <= n, "win_length must be from 1 to n_fft, %" PRId64 ", not %" PRId64, n,
                   width);
    if (!aten_expect_sizes(s, window, "the window", KW_INTS(width)) || !kw_ok(s)) return x;
    int64_t before = (n - width) / 2;
    window = kw_constant_pad_nd(s, window ?: kw_new_ones(s, x, KW_INTS(width)), KW_INTS(before, n - width - before));
    if (kw_arg_given(c, ALIGN_TO_WINDOW) && kw_arg_bool(c, ALIGN_TO_WINDOW))
        x = kw_constant_pad_nd(s, x, KW_INTS(before, before));
    return kw_mul(s, kw_unfold(s, x, -1, n, hop), window);
}

static void stft(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *frames = windowed_frames(c);
    bool is_complex = kw_dtype_kind(frames->dtype) == KW_KIND_COMPLEX;
    bool is_onesided = kw_arg_given(c, ONESIDED) ? kw_arg_bool(c, ONESIDED) : !is_complex;
    (void)KW_CHECK(s, !is_complex || !is_onesided, "a complex signal or window has no one-sided spectrum");
    (void)KW_CHECK(s, is_complex || kw_arg_given(c, RETURN_COMPLEX), "a real signal needs return_complex");
    kw_ints last = KW_INTS(frames->dim - 1);
    int64_t norm = kw_arg_bool(c, NORMALIZED);
    kw_tensor *spectra =
        is_complex ? kw_fft_c2c(s, frames, last, norm, true) : kw_fft_r2c(s, frames, last, norm, is_onesided);
    kw_tensor *by_frequency = kw_transpose(s, spectra, -1, -2);
    bool as_pairs = kw_arg_given(c, RETURN_COMPLEX) && !kw_arg_bool(c, RETURN_COMPLEX);
    kw_return(c, as_pairs ? kw_view_as_real(s, by_frequency) : by_frequency);
}

static void stft_centred(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0);
    int64_t n = kw_arg_int(c, N_FFT);
    if (aten_arg(c, "center").i)
        x = kw_squeeze_dim(
            s, kw_pad_ex(s, kw_unsqueeze(s, x, 0), KW_INTS(n / 2, n / 2), aten_arg(c, "pad_mode").string, kw_none()),
            0);
    kw_return(c, kw_stft_ex(s, x, n, c->args[HOP_LENGTH], c->args[WIN_LENGTH], ARG(WINDOW), aten_arg(c, "normalized").i,
                            aten_arg(c, "onesided"), aten_arg(c, "return_complex"), aten_arg(c, "align_to_window")));
}

/* Adds [..., frames, n] together, with each frame `hop` after the one before. */
static kw_tensor *overlap_add(kw_scope *s, kw_tensor *frames, int64_t hop) {
    aten_extents sizes;
    int64_t n = kw_size(s, frames, -1), length = n + hop * (kw_size(s, frames, -2) - 1);
    return kw_unfold_backward(s, frames, aten_join(&sizes, aten_sizes_but_last(frames, 2), KW_INTS(length)), -1, n,
                              hop);
}

static void istft(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0);
    int64_t n = kw_arg_int(c, N_FFT), hop = kw_arg_given(c, HOP_LENGTH) ? kw_arg_int(c, HOP_LENGTH) : n / 4;
    int64_t width = kw_arg_given(c, WIN_LENGTH) ? kw_arg_int(c, WIN_LENGTH) : n, n_bins = kw_size(s, x, -2);
    bool is_onesided = aten_arg(c, "onesided").tag ? aten_arg(c, "onesided").i : n_bins != n,
         is_complex_signal = aten_arg(c, "return_complex").i;
    (void)KW_CHECK(s, is_complex(x->dtype) && x->dim <= 3 && x->numel > 0 && n_bins == (is_onesided ? n / 2 + 1 : n),
                   "the input must be complex, with n_fft's bins by frames, but is %s", kw_tensor_text(s, x));
    (void)KW_CHECK(s, hop > 0 && hop <= width && width <= n,
                   "hop_length, win_length and n_fft must be positive, and in that order");
    (void)KW_CHECK(s, !is_complex_signal || !is_onesided, "a complex signal has no one-sided spectrum");
    if (!aten_expect_sizes(s, ARG(WINDOW), "the window", KW_INTS(width)) || !kw_ok(s)) return;
    kw_tensor *window = ARG(WINDOW) ?: kw_new_ones(s, kw_real(s, x), KW_INTS(width));
    window = kw_constant_pad_nd(s, window, KW_INTS((n - width) / 2, n - width - (n - width) / 2));
    const char *norm = aten_arg(c, "normalized").i ? "ortho" : "backward";
    kw_tensor *frames =
        (is_complex_signal ? kw_fft_ifft_ex : kw_fft_irfft_ex)(s, kw_transpose(s, x, -2, -1), kw_int(n), -1, norm);
    kw_tensor *sums[] = {kw_mul(s, frames, window),
                         kw_expand(s, kw_mul(s, window, conjugate(s, window)), aten_last_sizes(frames, 2))};
    int64_t margin = aten_arg(c, "center").i ? n / 2 : 0;
    kw_value length = aten_arg(c, "length"), end = length.tag ? kw_int(margin + length.i)
                                                   : margin   ? kw_int(-margin)
                                                              : kw_none();
    for (int i = 0; i < 2; i++) sums[i] = kw_slice_ex(s, overlap_add(s, sums[i], hop), -1, kw_int(margin), end, 1);
    kw__assert_async_msg(s, kw_all(s, is_above(s, kw_abs(s, sums[1]), 1e-11)),
                         "the windows leave part of the signal uncovered");
    kw_tensor *signal = kw_div(s, sums[0], sums[1]);
    kw_return(c, length.tag ? with_length(s, signal, -1, length.i) : signal);
}

/* The data is the direction. */
static void shift_spectrum(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    aten_extents dims = {0}, shifts = {0};
    aten_extend(&dims, kw_arg_ints(c, 1));
    if (!kw_arg_given(c, 1)) aten_extend_range(&dims, 0, ARG(0)->dim);
    for (int64_t i = 0; i < dims.n; i++)
        aten_push(&shifts, *(const int *)c->data * (kw_size(s, ARG(0), dims.at[i]) / 2));
    kw_return(c, kw_roll_ex(s, ARG(0), aten_ints(&shifts), aten_ints(&dims)));
}

static void polar(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *radius = kw_arg_tensor(c, 0), *angle = kw_arg_tensor(c, 1);
    aten_expect_float(s, radius, "abs");
    aten_expect_dtype(s, angle, "the angle", radius->dtype);
    kw_tensor *real = kw_mul(s, radius, kw_cos(s, angle));
    kw_tensor *imag = kw_mul(s, radius, kw_sin(s, angle));
    kw_return(c, kw_complex(s, real, imag));
}

static const transform forward = {.is_forward = true}, inverse = {0};
static const transform real_forward = {.is_forward = true, .is_real = true}, real_inverse = {.is_real = true};
static const transform hermitian_forward = {false, true, true}, hermitian_inverse = {true, true, true};

#define FFT(name, kind) DECOMPOSED(name, fft, kind), DECOMPOSED(name "2", fft, kind), DECOMPOSED(name "n", fft, kind)

ATEN_RULES(FFT("fft_fft", &forward), FFT("fft_ifft", &inverse), FFT("fft_rfft", &real_forward),
           FFT("fft_irfft", &real_inverse), FFT("fft_hfft", &hermitian_forward), FFT("fft_ihfft", &hermitian_inverse),
           DECOMPOSED("fft_fftshift", shift_spectrum, &(const int){1}),
           DECOMPOSED("fft_ifftshift", shift_spectrum, &(const int){-1}), DECOMPOSED("stft", stft),
           DECOMPOSED("stft.center", stft_centred), DECOMPOSED("istft", istft), PLANNED("polar", polar));

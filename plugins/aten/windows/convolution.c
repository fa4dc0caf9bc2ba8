/* convolution and its gradients, each as one batched product over the groups.
 *
 * A plain convolution maps an image to features, with a weight of [features, channels / groups, kernel...].
 * A transposed one is its adjoint, from features to an image, so three products serve both and their gradients. */
#include "brief.h"
#include "window.h"

typedef struct convolution {
    aten_window w;
    kw_tensor *input, *weight;
    bool transposed;
    int64_t batch, groups;
    int64_t channels, features; /* Both count all groups. */
    aten_extents output_sizes;
    bool stays_narrow; /* The product is of 16-bit operands, and adds `bias` before it rounds. */
    kw_tensor *bias;
} convolution;

static void place_transposed(kw_scope *s, aten_window *w, kw_ints count, const int64_t *output_padding) {
    for (int i = 0; i < w->rank; i++) {
        w->count[i] = count.at[i];
        w->image[i] = (count.at[i] - 1) * w->stride[i] + aten_window_span(w, i) - 2 * w->padding[i] + output_padding[i];
        (void)KW_CHECK(s, output_padding[i] < w->stride[i] || output_padding[i] < w->dilation[i],
                       "output_padding %" PRId64 " must be less than the stride %" PRId64 " or the dilation %" PRId64,
                       output_padding[i], w->stride[i], w->dilation[i]);
        (void)KW_CHECK(s, w->image[i] > 0, "with padding %s, an input of %s leaves an output of size %" PRId64,
                       kw_ints_text(s, WINDOW_INTS(w, padding)), kw_ints_text(s, count), w->image[i]);
    }
}

static bool check_operands(kw_scope *s, const convolution *v) {
    const kw_tensor *x = v->input;
    const kw_tensor *weight = v->weight;
    if (!KW_CHECK(s, weight->dim >= 3 && weight->dim <= 2 + MAX_WINDOW_RANK && x->dim == weight->dim,
                  "the input %s and the weight %s must both be 3-D, 4-D or 5-D", kw_tensor_text(s, x),
                  kw_tensor_text(s, weight)) ||
        !KW_CHECK(s, v->groups > 0 && weight->sizes[0] >= v->groups && weight->sizes[0] % v->groups == 0,
                  "the weight %s cannot be split into %" PRId64 " groups", kw_tensor_text(s, weight), v->groups)) {
        return false;
    }
    int64_t expected = v->transposed ? weight->sizes[0] : weight->sizes[1] * v->groups;
    (void)KW_CHECK(s, x->sizes[1] == expected,
                   "the weight %s in %" PRId64 " groups takes %" PRId64 " channels, but the input is %s",
                   kw_tensor_text(s, weight), v->groups, expected, kw_tensor_text(s, x));
    (void)KW_CHECK(s, x->numel > 0 || x->sizes[0] == 0 || x->sizes[1] == 0,
                   "only the batch and the channels may be empty, but the input is %s", kw_tensor_text(s, x));
    (void)KW_CHECK(s, x->dtype != KW_BOOL && kw_dtype_kind(x->dtype) != KW_KIND_COMPLEX,
                   "the input must be of real numbers, but is %s", kw_tensor_text(s, x));
    return aten_expect_dtype(s, weight, "the weight", x->dtype);
}

static kw_ints image_with_margins(kw_scope *s, const convolution *v, kw_ints margins, aten_extents *image) {
    int rank = v->w.rank;
    aten_join(image, aten_last_sizes(v->input, rank), KW_NO_INTS);
    bool fits = margins.n % 2 == 0 && margins.n <= (v->transposed ? 0 : 2 * rank);
    for (int64_t i = 0; fits && i < margins.n; i++) {
        fits = margins.at[i] >= 0 && margins.at[i] <= INT32_MAX;
        image->at[rank - 1 - i / 2] += fits ? margins.at[i] : 0;
    }
    (void)KW_CHECK(s, fits, "this convolution cannot have the margins %s", kw_ints_text(s, margins));
    return aten_ints(image);
}

/* Reads (input, weight, _, stride, padding, dilation, transposed, output_padding, groups) from the argument `at`. */
static bool read_convolution(kw_call *c, int at, kw_ints margins, convolution *v) {
    kw_scope *s = kw_call_scope(c);
    *v = (convolution){.input = kw_arg_tensor(c, at), kw_arg_tensor(c, at + 1)};
    v->transposed = kw_arg_bool(c, at + 6);
    v->groups = kw_arg_int(c, at + 8);
    if (!check_operands(s, v)) return false;
    v->batch = v->input->sizes[0];
    v->features = v->weight->sizes[0];
    v->channels = v->weight->sizes[1] * v->groups;

    aten_window *w = &v->w;
    w->rank = v->weight->dim - 2;
    int64_t output_padding[MAX_WINDOW_RANK];
    aten_window_read(s, w, w->kernel, aten_last_sizes(v->weight, w->rank), "the kernel's size", 1);
    aten_window_read(s, w, w->stride, kw_arg_ints(c, at + 3), "stride", 1);
    aten_window_read(s, w, w->padding, kw_arg_ints(c, at + 4), "padding", 0);
    aten_window_read(s, w, w->dilation, kw_arg_ints(c, at + 5), "dilation", 1);
    aten_window_read(s, w, output_padding, kw_arg_ints(c, at + 7), "output_padding", 0);
    aten_extents room;
    kw_ints image = image_with_margins(s, v, margins, &room);
    if (!kw_ok(s)) return false;
    if (v->transposed) {
        place_transposed(s, w, image, output_padding);
        aten_join(&v->output_sizes, KW_INTS(v->batch, v->channels), WINDOW_INTS(w, image));
    } else if (aten_window_place(s, w, image, false)) {
        /* PyTorch gives no features for no channels. */
        aten_join(&v->output_sizes, KW_INTS(v->batch, v->channels ? v->features : 0), WINDOW_INTS(w, count));
    }
    return kw_ok(s);
}

static kw_memory_format result_format(const convolution *v) {
    kw_memory_format format = kw_suggested_format(v->input);
    return format == KW_CONTIGUOUS_FORMAT ? kw_suggested_format(v->weight) : format;
}

/* The operands as matrices, one for each group. A tap is a channel at one place in the kernel. */

static int64_t n_taps(const convolution *v) {
    return v->channels / v->groups * aten_volume(WINDOW_INTS(&v->w, kernel));
}

static int64_t n_places(const convolution *v) {
    return v->batch * aten_volume(WINDOW_INTS(&v->w, count));
}

static kw_tensor *as_operand(kw_scope *s, const convolution *v, kw_tensor *t) {
    return v->stays_narrow ? t : aten_widen(s, t);
}

/* [groups, features, taps] */
static kw_tensor *weight_matrices(kw_scope *s, const convolution *v, kw_tensor *weight) {
    return kw_reshape(s, as_operand(s, v, weight), KW_INTS(v->groups, v->features / v->groups, n_taps(v)));
}

/* [groups, taps, places] */
static kw_tensor *image_matrices(kw_scope *s, const convolution *v, kw_tensor *image) {
    int rank = v->w.rank;
    aten_extents order = {1, {1}};
    aten_extend_range(&order, 2 + rank, 2 + 2 * rank);
    aten_push(&order, 0);
    aten_extend_range(&order, 2, 2 + rank);
    kw_tensor *windows = aten_unfold(s, &v->w, as_operand(s, v, image), kw_int(0));
    return kw_reshape(s, kw_permute(s, windows, aten_ints(&order)), KW_INTS(v->groups, n_taps(v), n_places(v)));
}

/* [groups, features, places] */
static kw_tensor *feature_matrices(kw_scope *s, const convolution *v, kw_tensor *features) {
    kw_tensor *batch_inside = kw_transpose(s, aten_widen(s, features), 0, 1);
    return kw_reshape(s, batch_inside, KW_INTS(v->groups, v->features / v->groups, n_places(v)));
}

/* Each of these three follows from the other two. */
enum { IMAGE, WEIGHT, FEATURES, N_SIDES, NO_DIM = -1 };

static kw_tensor *find_at_once(kw_scope *s, const convolution *v, kw_tuple given, int wanted) {
    kw_tensor *image = wanted == IMAGE ? NULL : image_matrices(s, v, given.at[IMAGE]);
    kw_tensor *weights = wanted == WEIGHT ? NULL : weight_matrices(s, v, given.at[WEIGHT]);
    kw_tensor *features = wanted == FEATURES ? NULL : feature_matrices(s, v, given.at[FEATURES]);
    kw_ints kernel = WINDOW_INTS(&v->w, kernel), count = WINDOW_INTS(&v->w, count);
    aten_extents sizes;
    if (wanted == FEATURES) {
        kw_tensor *y = v->bias ? kw_baddbmm(s, kw_reshape(s, v->bias, KW_INTS(v->groups, -1, 1)), weights, image)
                               : kw_bmm(s, weights, image);
        return kw_transpose(s, kw_view(s, y, aten_join(&sizes, KW_INTS(v->features, v->batch), count)), 0, 1);
    }
    if (wanted == WEIGHT)
        return kw_view(s, kw_bmm(s, features, kw_transpose(s, image, 1, 2)),
                       aten_join(&sizes, KW_INTS(v->features, v->channels / v->groups), kernel));
    kw_tensor *product = kw_bmm(s, kw_transpose(s, weights, 1, 2), features);
    product = kw_movedim(
        s, kw_view(s, product, KW_INTS(v->channels, aten_volume(kernel), v->batch, aten_volume(count))), 2, 0);
    return aten_fold(s, &v->w, kw_flatten_ex(s, product, 2, 3));
}

/* The axis along which the kernel is longest. */
static int longest_axis(const aten_window *w) {
    int longest = 0;
    for (int i = 1; i < w->rank; i++) longest = w->kernel[i] > w->kernel[longest] ? i : longest;
    return longest;
}

static bool is_too_large(const convolution *v) {
    bool can_be_cut = v->batch > 1 || v->w.kernel[longest_axis(&v->w)] > 1;
    return can_be_cut && (double)v->groups * (double)n_taps(v) * (double)n_places(v) > 2 * ATEN_PIECE;
}

/* Halves the batch, or else the kernel, until the image's matrices are small. The image has no padding. */
static kw_tensor *find_by_halves(kw_scope *outer, const convolution *v, kw_tuple given, int wanted) {
    kw_scope scope = kw_scope_within(outer), *s = &scope;
    if (!is_too_large(v) || !kw_ok(s)) return aten_leave(outer, s, find_at_once(s, v, given, wanted));
    int axis = longest_axis(&v->w);
    bool cuts_batch = v->batch > 1;
    const int *dims = cuts_batch ? (int[N_SIDES]){0, NO_DIM, 0} : (int[N_SIDES]){2 + axis, 2 + axis, NO_DIM};
    int64_t whole = cuts_batch ? v->batch : v->w.kernel[axis], reach = cuts_batch ? 0 : v->w.dilation[axis];
    kw_tensor *halves[2];
    for (int64_t i = 0, first = 0, n = whole / 2; i < 2; i++, first = n, n = whole - n) {
        convolution part = *v;
        kw_tuple own = given;
        *(cuts_batch ? &part.batch : &part.w.kernel[axis]) = n;
        part.w.image[axis] -= (whole - n) * reach;
        for (int side = 0; side < N_SIDES; side++) {
            bool is_shifted = side == IMAGE && !cuts_batch;
            if (side != wanted && dims[side] != NO_DIM)
                own.at[side] = kw_narrow(s, given.at[side], dims[side], is_shifted ? first * reach : first,
                                         is_shifted ? part.w.image[axis] : n);
        }
        halves[i] = find_by_halves(s, &part, own, wanted);
        int64_t margins[2 * MAX_WINDOW_RANK] = {0};
        margins[2 * (v->w.rank - 1 - axis) + 1 - i] = (whole - n) * reach;
        if (wanted == IMAGE && !cuts_batch)
            halves[i] = kw_constant_pad_nd(s, halves[i], (kw_ints){margins, 2L * v->w.rank});
    }
    bool overlap = dims[wanted] == NO_DIM || (wanted == IMAGE && !cuts_batch);
    return aten_leave(outer, s,
                      overlap ? kw_add(s, halves[0], halves[1]) : kw_cat_ex(s, (kw_tensors){halves, 2}, dims[wanted]));
}

static kw_tensor *find_side(kw_scope *s, const convolution *v, kw_tuple given, int wanted) {
    if (!is_too_large(v)) return find_at_once(s, v, given, wanted);
    convolution padded = *v;
    aten_extents margins = {0};
    for (int i = v->w.rank - 1; i >= 0; i--) {
        int64_t sign = wanted == IMAGE ? -1 : 1;
        aten_extend(&margins, KW_INTS(sign * v->w.padding[i], sign * aten_far_padding(&v->w, i)));
        padded.w.image[i] += v->w.padding[i] + aten_far_padding(&v->w, i);
        padded.w.padding[i] = 0;
    }
    if (wanted == IMAGE) return kw_constant_pad_nd(s, find_by_halves(s, &padded, given, wanted), aten_ints(&margins));
    given.at[IMAGE] = kw_constant_pad_nd(s, given.at[IMAGE], aten_ints(&margins));
    return find_by_halves(s, &padded, given, wanted);
}

static int64_t n_outputs(const convolution *v) {
    return v->transposed ? v->channels : v->features;
}

static bool read_with_bias(kw_call *c, kw_ints margins, convolution *v) {
    kw_scope *s = kw_call_scope(c);
    return read_convolution(c, 0, margins, v) &&
           aten_expect_sizes(s, kw_arg_tensor(c, 2), "the bias", KW_INTS(n_outputs(v))) &&
           aten_expect_dtype(s, kw_arg_tensor(c, 2), "the bias", v->input->dtype);
}

bool aten_convolution_sizes(kw_call *c, kw_ints margins, aten_extents *sizes) {
    convolution v;
    if (!read_with_bias(c, margins, &v)) return false;
    *sizes = v.output_sizes;
    return true;
}

/* Products of 16 bits are the faster. But each result must come from one product, to be rounded only once. */
static bool can_stay_narrow(convolution v) {
    v.batch = 1;
    return !v.transposed && kw_compute_dtype(v.input->dtype) != v.input->dtype && !is_too_large(&v);
}

static void convolve(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    convolution v;
    if (!read_with_bias(c, KW_NO_INTS, &v)) return;
    kw_tensor *x = v.input, *bias = kw_arg_tensor(c, 2);
    kw_ints sizes = aten_ints(&v.output_sizes);
    if (c->shape_only) {
        kw_return(c, aten_empty(s, x, x->dtype, sizes, result_format(&v)));
        return;
    }
    v.stays_narrow = can_stay_narrow(v);
    v.bias = v.stays_narrow ? bias : NULL;
    kw_tensor *y = find_side(s, &v, TUPLE(x, v.weight, x), v.transposed ? IMAGE : FEATURES);
    if (bias && !v.bias) y = kw_add(s, y, aten_along(s, bias, 1, x->dim));
    if (sizes.at[1] != n_outputs(&v)) y = kw_narrow(s, y, 1, 0, 0);
    kw_return(c, aten_finish(s, y, x->dtype, result_format(&v)));
}

enum { INPUT_GRADIENT, WEIGHT_GRADIENT, BIAS_GRADIENT, N_GRADIENTS };

/* It is the opposite convolution, for which a backend may have a kernel. */
static kw_tensor *input_gradient(kw_scope *s, const convolution *v, kw_tensor *grad) {
    const aten_window *w = &v->w;
    int64_t unreached[MAX_WINDOW_RANK];
    for (int i = 0; i < w->rank; i++)
        unreached[i] = v->transposed ? 0 : (w->image[i] + 2 * w->padding[i] - aten_window_span(w, i)) % w->stride[i];
    kw_tensor *x = kw_convolution(s, grad, v->weight, NULL, WINDOW_INTS(w, stride), WINDOW_INTS(w, padding),
                                  WINDOW_INTS(w, dilation), !v->transposed, (kw_ints){unreached, w->rank}, v->groups);
    for (int d = 2; d < v->input->dim; d++) {
        if (kw_size(s, x, d) > v->input->sizes[d]) x = kw_narrow(s, x, d, 0, v->input->sizes[d]);
    }
    return x;
}

static void compute_gradients(kw_scope *s, const convolution *v, kw_tensor *grad, const int64_t *wanted,
                              kw_tensor **grads) {
    kw_tuple sides = v->transposed ? TUPLE(grad, NULL, v->input) : TUPLE(v->input, NULL, grad);
    if (wanted[INPUT_GRADIENT] && v->input->numel > 0) grads[INPUT_GRADIENT] = input_gradient(s, v, grad);
    if (wanted[WEIGHT_GRADIENT]) grads[WEIGHT_GRADIENT] = find_side(s, v, sides, WEIGHT);
    if (wanted[BIAS_GRADIENT]) {
        grads[BIAS_GRADIENT] = kw_sum_dim_intlist(s, grad, (kw_ints){(int64_t[]){0, 2, 3, 4}, 1 + v->w.rank});
    }
}

static void convolve_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    convolution v;
    if (!read_convolution(c, 1, KW_NO_INTS, &v)) return;
    kw_tensor *grad = kw_arg_tensor(c, 0);
    kw_dtype dtype = v.input->dtype;
    aten_expect_sizes(s, grad, "grad_output", aten_ints(&v.output_sizes));
    aten_expect_dtype(s, grad, "grad_output", dtype);
    kw_ints output_padding = kw_arg_ints(c, 8);
    for (int64_t i = 0; i < output_padding.n && !v.transposed; i++) {
        (void)KW_CHECK(s, output_padding.at[i] == 0, "output_padding %s needs a transposed convolution",
                       kw_ints_text(s, output_padding));
    }
    kw_ints wanted = kw_arg_ints(c, 10);
    if (!KW_CHECK(s, wanted.n == N_GRADIENTS, "output_mask must have 3 items, not %" PRId64, wanted.n)) return;

    const kw_ints sizes[] = {kw_sizes(v.input), kw_sizes(v.weight), KW_INTS(n_outputs(&v))};
    kw_tensor *grads[N_GRADIENTS] = {0};
    if (!c->shape_only && grad->numel > 0) compute_gradients(s, &v, grad, wanted.at, grads);
    for (int i = 0; i < N_GRADIENTS; i++) {
        kw_memory_format format = i == BIAS_GRADIENT ? KW_CONTIGUOUS_FORMAT : result_format(&v);
        if (!wanted.at[i]) {
            kw_return(c, NULL);
        } else if (c->shape_only) {
            kw_return(c, aten_empty(s, grad, dtype, sizes[i], format));
        } else {
            kw_return(c, aten_finish(s, grads[i] ? grads[i] : kw_new_zeros(s, grad, sizes[i]), dtype, format));
        }
    }
}

/* (input, weight, bias, padding), where the input is [time, batch, channels] and the weight [taps, channels, features].
 */
GIVES(conv_tbc, kw_contiguous(s, kw_permute(s,
                                            kw_conv1d_ex(s, kw_permute(s, x, KW_INTS(1, 2, 0)),
                                                         kw_permute(s, ARG(1), KW_INTS(2, 1, 0)), ARG(2), KW_INTS(1),
                                                         KW_INTS(kw_arg_int(c, 3)), KW_INTS(1), 1),
                                            KW_INTS(2, 0, 1))))

ATEN_RULES(DECOMPOSED("conv_tbc", conv_tbc), SHAPED("convolution", convolve),
           SHAPED("convolution_backward", convolve_backward));

/* conv1d to conv_transpose3d, which bring unbatched and complex inputs and named paddings to `convolution`. */
#include "aten.h"
#include "formula.h"
#include "window.h"
#include <string.h>

typedef struct conv_options {
    kw_ints stride, padding, dilation, output_padding;
    bool transposed;
    int64_t groups;
} conv_options;

static const int64_t zeros[MAX_WINDOW_RANK];

static kw_tensor *convolve_real(kw_scope *s, kw_tensor *x, kw_tensor *weight, kw_tensor *bias, const conv_options *o) {
    return kw_convolution(s, x, weight, bias, o->stride, o->padding, o->dilation, o->transposed, o->output_padding,
                          o->groups);
}

static kw_tensor *part(kw_scope *s, kw_tensor *z, bool imaginary) {
    if (!z) return NULL;
    return imaginary ? kw_imag(s, z) : kw_real(s, z);
}

/* (a + b i)(c + d i) = (a c - b d) + (a d + b c) i */
static kw_tensor *convolve_complex(kw_scope *s, kw_tensor *x, kw_tensor *weight, kw_tensor *bias,
                                   const conv_options *o) {
    aten_expect_dtype(s, weight, "the weight", x->dtype);
    aten_expect_dtype(s, bias, "the bias", x->dtype);
    kw_tensor *products[2][2];
    for (int i = 0; i < 2; i++) {
        kw_tensor *x_part = part(s, x, i);
        for (int j = 0; j < 2; j++) {
            kw_tensor *bias_part = i == 0 ? part(s, bias, j) : NULL;
            products[i][j] = convolve_real(s, x_part, part(s, weight, j), bias_part, o);
        }
    }
    kw_tensor *real = kw_sub(s, products[0][0], products[1][1]);
    return kw_complex(s, real, kw_add(s, products[0][1], products[1][0]));
}

/* The operators start with (input, weight, bias), and `x` stands for the input. */
static void convolve(kw_call *c, kw_tensor *x, const conv_options *o) {
    kw_scope *s = kw_call_scope(c);
    int rank = *(const int *)c->data;
    if (!aten_expect_images(s, x, rank, false)) return;
    bool is_batched = x->dim == rank + 2;
    kw_tensor *batch = is_batched ? x : kw_unsqueeze(s, x, 0);
    bool is_complex = kw_dtype_kind(x->dtype) == KW_KIND_COMPLEX;
    kw_tensor *y =
        (is_complex ? convolve_complex : convolve_real)(s, batch, kw_arg_tensor(c, 1), kw_arg_tensor(c, 2), o);
    kw_return(c, is_batched ? y : kw_squeeze_dim(s, y, 0));
}

static conv_options plain_options(const kw_call *c, kw_ints padding) {
    return (conv_options){.stride = kw_arg_ints(c, 3),
                          .padding = padding,
                          .dilation = kw_arg_ints(c, 5),
                          .output_padding = {zeros, *(const int *)c->data},
                          .groups = kw_arg_int(c, 6)};
}

static void conv(kw_call *c) {
    conv_options o = plain_options(c, kw_arg_ints(c, 4));
    convolve(c, kw_arg_tensor(c, 0), &o);
}

/* Sets the padding that keeps the image's size. Where that is odd, the input is given the extra on its far side. */
static kw_tensor *pad_to_same_size(kw_call *c, aten_window *w) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    aten_window_read(s, w, w->kernel, aten_last_sizes(kw_arg_tensor(c, 1), w->rank), "the kernel's size", 1);
    aten_window_read(s, w, w->stride, kw_arg_ints(c, 3), "stride", 1);
    aten_window_read(s, w, w->dilation, kw_arg_ints(c, 5), "dilation", 1);
    (void)KW_CHECK(s, aten_volume(WINDOW_INTS(w, stride)) == 1, "padding \"same\" needs a stride of 1, not %s",
                   kw_value_text(s, c->args[3]));
    aten_extents extra = {0};
    bool is_uneven = false;
    for (int i = w->rank - 1; i >= 0 && kw_ok(s); i--) {
        int64_t total = aten_window_span(w, i) - 1;
        w->padding[i] = total / 2;
        aten_extend(&extra, KW_INTS(0, total % 2));
        is_uneven |= total % 2 != 0;
    }
    return is_uneven ? kw_constant_pad_nd(s, x, aten_ints(&extra)) : x;
}

static void conv_with_named_padding(kw_call *c) {
    const char *name = kw_arg_string(c, 4);
    bool same = strcmp(name, "same") == 0;
    if (!KW_CHECK(kw_call_scope(c), same || strcmp(name, "valid") == 0,
                  "padding must be \"same\" or \"valid\", not \"%s\"", name)) {
        return;
    }
    aten_window w = {.rank = *(const int *)c->data};
    kw_tensor *x = same ? pad_to_same_size(c, &w) : kw_arg_tensor(c, 0);
    conv_options o = plain_options(c, WINDOW_INTS(&w, padding));
    convolve(c, x, &o);
}

static void conv_transpose(kw_call *c) {
    conv_options o = {.stride = kw_arg_ints(c, 3),
                      .padding = kw_arg_ints(c, 4),
                      .output_padding = kw_arg_ints(c, 5),
                      .groups = kw_arg_int(c, 6),
                      .dilation = kw_arg_ints(c, 7),
                      .transposed = true};
    convolve(c, kw_arg_tensor(c, 0), &o);
}

ATEN_RULES(DECOMPOSED("conv1d", conv, &aten_window_ranks[1]), DECOMPOSED("conv2d", conv, &aten_window_ranks[2]),
           DECOMPOSED("conv3d", conv, &aten_window_ranks[3]),
           DECOMPOSED("conv1d.padding", conv_with_named_padding, &aten_window_ranks[1]),
           DECOMPOSED("conv2d.padding", conv_with_named_padding, &aten_window_ranks[2]),
           DECOMPOSED("conv3d.padding", conv_with_named_padding, &aten_window_ranks[3]),
           DECOMPOSED("conv_transpose1d", conv_transpose, &aten_window_ranks[1]),
           DECOMPOSED("conv_transpose2d.input", conv_transpose, &aten_window_ranks[2]),
           DECOMPOSED("conv_transpose3d.input", conv_transpose, &aten_window_ranks[3]));

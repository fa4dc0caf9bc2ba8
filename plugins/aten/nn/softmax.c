/* softmax, log_softmax and their gradients. */
#include "aten.h"
#include "formula.h"
#include <math.h>

typedef enum variant { PLAIN, LOGARITHM, SAFE } variant;
static const variant variants[] = {PLAIN, LOGARITHM, SAFE};

static kw_tensor *sum_along(kw_scope *s, kw_tensor *x, int64_t dim) {
    return kw_sum_dim_intlist_ex(s, x, KW_INTS(dim), true, KW_NO_DTYPE);
}

/* exp(x - max x) / sum exp(x - max x). The shift does not change the result, so it carries no gradient.
 * SAFE gives zeros where all of x is -inf, and keeps NaN out of that slice's gradient too. */
static kw_tensor *normalize_exponentials(kw_scope *s, kw_tensor *x, int64_t dim, variant kind) {
    kw_tensor *peak = kw_amax_ex(s, kw_detach(s, x), KW_INTS(dim), true);
    kw_tensor *masked_out = kind == SAFE ? kw_eq_scalar(s, peak, kw_float(-INFINITY)) : NULL;
    if (masked_out) peak = kw_masked_fill(s, peak, masked_out, kw_int(0));
    kw_tensor *shifted = kw_sub(s, x, peak);
    kw_tensor *exponentials = kw_exp(s, shifted);
    kw_tensor *total = sum_along(s, exponentials, dim);
    if (masked_out) total = kw_masked_fill(s, total, masked_out, kw_int(1));
    return kind == LOGARITHM ? kw_sub(s, shifted, kw_log(s, total)) : kw_div(s, exponentials, total);
}

/* The dtype argument at `at`, or without one, the input's. */
static kw_dtype chosen_dtype(const kw_call *c, int at) {
    return c->args[at].tag == KW_TAG_DTYPE ? kw_arg_dtype(c, at) : kw_arg_tensor(c, 0)->dtype;
}

/* (self, dim, half_to_float), or for SAFE (self, dim, dtype). */
static void softmax(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    variant kind = *(const variant *)c->data;
    kw_tensor *x = kw_arg_tensor(c, 0);
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 1), x->dim);
    kw_dtype dtype = chosen_dtype(c, 2);
    (void)KW_CHECK(s, kind == SAFE || !kw_arg_bool(c, 2), "half_to_float is not supported; convert the input first");
    (void)KW_CHECK(s, x->numel == 0 || kw_dtype_kind(dtype) == KW_KIND_FLOAT,
                   "the dtype must be floating-point, not %s", kw_dtype_name(dtype));
    if (c->shape_only) {
        kw_return(c, aten_empty(s, x, dtype, kw_sizes(x), KW_CONTIGUOUS_FORMAT));
        return;
    }
    kw_tensor *wide = aten_widen(s, aten_cast(s, x, dtype));
    kw_tensor *y = x->numel > 0 ? normalize_exponentials(s, wide, dim, kind) : kw_clone(s, wide);
    kw_return(c, aten_finish(s, y, dtype, KW_CONTIGUOUS_FORMAT));
}

static void softmax_in_dtype(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = aten_cast(s, kw_arg_tensor(c, 0), chosen_dtype(c, 2));
    int64_t dim = kw_arg_int(c, 1);
    kw_return(c,
              *(const variant *)c->data == PLAIN ? kw__softmax(s, x, dim, false) : kw__log_softmax(s, x, dim, false));
}

/* With g the gradient of y: y (g - sum g y) for softmax, and g - exp(y) sum g for its logarithm. */
static void softmax_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *grad = kw_arg_tensor(c, 0);
    kw_tensor *output = kw_arg_tensor(c, 1);
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 2), grad->dim);
    if (grad->numel > 0) aten_expect_float(s, grad, "grad_output");
    aten_expect_dtype(s, output, "output", grad->dtype);
    aten_expect_sizes(s, output, "output", kw_sizes(grad));
    (void)KW_CHECK(s, grad->dtype != KW_FLOAT32 || kw_arg_dtype(c, 3) != KW_FLOAT16,
                   "half_to_float is not supported, but grad_output is float32 and input_dtype is float16");
    if (c->shape_only) {
        kw_return(c, aten_empty(s, grad, grad->dtype, kw_sizes(grad), KW_CONTIGUOUS_FORMAT));
        return;
    }
    kw_tensor *g = aten_widen(s, grad);
    kw_tensor *y = aten_widen(s, output);
    kw_tensor *dx;
    if (*(const variant *)c->data == PLAIN) {
        kw_tensor *expected = sum_along(s, kw_mul(s, g, y), dim);
        dx = kw_mul(s, y, kw_sub(s, g, expected));
    } else {
        kw_tensor *total = sum_along(s, g, dim);
        dx = kw_addcmul_ex(s, g, kw_exp(s, y), total, kw_int(-1));
    }
    kw_return(c, aten_finish(s, dx, grad->dtype, KW_CONTIGUOUS_FORMAT));
}

/* The mask is true for what is hidden. Of attention's scores, type 1 hides the keys of each item of the batch. */
static void masked_softmax(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0), *mask = kw_arg_tensor(c, 1);
    if (kw_arg_int(c, 3) == 1 && x->dim == 4 && mask->dim == 2) mask = kw_unsqueeze(s, kw_unsqueeze(s, mask, 1), 1);
    x = kw_masked_fill(s, x, mask, kw_float(-INFINITY));
    kw_return(c, kw__softmax(s, x, kw_arg_given(c, 2) ? kw_arg_int(c, 2) : -1, false));
}

static void masked_softmax_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *grad = kw_masked_fill(s, kw_arg_tensor(c, 0), kw_arg_tensor(c, 2), kw_int(0));
    kw_tensor *output = kw_masked_fill(s, kw_arg_tensor(c, 1), kw_arg_tensor(c, 2), kw_int(0));
    kw_return(c, kw__softmax_backward_data(s, grad, output, kw_arg_given(c, 3) ? kw_arg_int(c, 3) : -1, grad->dtype));
}

ATEN_RULES(DECOMPOSED("_masked_softmax", masked_softmax),
           DECOMPOSED("_masked_softmax_backward", masked_softmax_backward),
           SHAPED_AND_PLANNED("_softmax", softmax, &variants[PLAIN]),
           SHAPED_AND_PLANNED("_log_softmax", softmax, &variants[LOGARITHM]),
           SHAPED("_safe_softmax", softmax, &variants[SAFE]),
           DECOMPOSED("softmax.int", softmax_in_dtype, &variants[PLAIN]),
           DECOMPOSED("log_softmax.int", softmax_in_dtype, &variants[LOGARITHM]),
           SHAPED_AND_PLANNED("_softmax_backward_data", softmax_backward, &variants[PLAIN]),
           SHAPED_AND_PLANNED("_log_softmax_backward_data", softmax_backward, &variants[LOGARITHM]));

/* The exclusive or of the elements' bits, once they are 64 bits wide. */
#include "brief.h"
#include "reduction.h"

static kw_tensor *folded(kw_scope *s, kw_tensor *bits, int64_t dim) {
    for (int64_t n; (n = kw_size(s, bits, dim)) > 1 && kw_ok(s);) {
        kw_tensor *pairs =
            kw_bitwise_xor(s, kw_narrow(s, bits, dim, 0, n / 2), kw_narrow(s, bits, dim, n - n / 2, n / 2));
        bits = n % 2 ? kw_cat_ex(s, KW_TENSORS(pairs, kw_narrow(s, bits, dim, n / 2, 1)), dim) : pairs;
    }
    return bits;
}

/* (self, dim, keepdim, mode) */
static void hash_tensor(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0);
    reduced_dims dims = aten_reduced_dims(s, x, kw_arg_ints(c, 1), kw_arg_bool(c, 2));
    (void)KW_CHECK(s, kw_arg_int(c, 3) == 0, "mode must be 0, not %" PRId64, kw_arg_int(c, 3));
    if (!aten_expect_real(s, x->dtype) || !aten_check_reduces_something(s, x, kw_arg_ints(c, 1))) return;
    kw_tensor *wide =
        kw_to_ex(s, x, kw_is_inexact(x->dtype) ? KW_FLOAT64 : KW_INT64, false, true, KW_CONTIGUOUS_FORMAT);
    kw_tensor *bits = kw_view_dtype(s, wide, KW_INT64);
    for (int d = 0; d < x->dim; d++) bits = dims.mask >> d & 1 ? folded(s, bits, d) : bits;
    kw_return(c, kw_view_dtype(s, kw_reshape(s, bits, aten_ints(&dims.result)), KW_UINT64));
}

ATEN_RULES(DECOMPOSED("hash_tensor", hash_tensor));

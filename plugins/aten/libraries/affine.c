/* torchao's quantization, which has a scale and a zero point for each block of elements. */
#include "brief.h"

#include <float.h>

/* The input with each dimension split into its blocks and their elements, and the sizes that have one number a block.
 */
typedef struct blocked {
    kw_tensor *x;
    aten_extents counts, per_block, within;
} blocked;

static bool split_into_blocks(kw_call *c, blocked *b) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0);
    kw_ints block = kw_arg_ints(c, kw_op_arg_index(c->op, "block_size"));
    if (!KW_CHECK(s, x && block.n == x->dim && 2 * block.n <= KW_MAX_DIMS,
                  "block_size needs a size for each dimension of the input"))
        return false;
    *b = (blocked){0};
    aten_extents split = {0};
    for (int64_t d = 0; d < block.n; d++) {
        if (!KW_CHECK(s, block.at[d] > 0 && x->sizes[d] % block.at[d] == 0, "%s does not split into blocks of %s",
                      kw_tensor_text(s, x), kw_ints_text(s, block)))
            return false;
        int64_t count = x->sizes[d] / block.at[d];
        aten_push(&split, count), aten_push(&split, block.at[d]);
        aten_push(&b->per_block, count), aten_push(&b->per_block, 1);
        aten_push(&b->counts, count), aten_push(&b->within, 2 * d + 1);
    }
    b->x = kw_reshape(s, x, aten_ints(&split));
    return kw_ok(s);
}

typedef struct levels {
    double low, high;
} levels;

static levels levels_of(kw_call *c, kw_dtype dtype) {
    (void)KW_CHECK(kw_call_scope(c), kw_dtype_kind(dtype) == KW_KIND_INTEGER, "it quantizes to integers, not to %s",
                   kw_dtype_name(dtype));
    double count = ldexp(1, 8 * (int)kw_dtype_size(dtype)), low = dtype == KW_UINT8 ? 0 : -count / 2;
    kw_value least = aten_arg(c, "quant_min"), most = aten_arg(c, "quant_max");
    return (levels){least.tag ? kw_as_float(least) : low, most.tag ? kw_as_float(most) : low + count - 1};
}

static kw_tensor *within(kw_scope *s, kw_tensor *t, levels range) {
    return kw_clamp_ex(s, t, kw_float(range.low), kw_float(range.high));
}

static void quantize(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    blocked b;
    if (!split_into_blocks(c, &b)) return;
    kw_ints per_block = aten_ints(&b.per_block);
    kw_tensor *steps = kw_round(s, kw_mul(s, b.x, kw_reciprocal(s, kw_reshape(s, ARG(2), per_block))));
    if (ARG(3) && ARG(3)->numel > 0) steps = kw_add(s, steps, kw_reshape(s, ARG(3), per_block));
    steps = within(s, steps, levels_of(c, kw_arg_dtype(c, 4)));
    kw_return(c, kw_reshape(s, aten_cast(s, steps, kw_arg_dtype(c, 4)), kw_sizes(ARG(0))));
}

static void dequantize(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    blocked b;
    if (!split_into_blocks(c, &b)) return;
    kw_dtype dtype = kw_arg_dtype(c, 7);
    kw_tensor *steps = aten_cast(s, b.x, dtype);
    if (ARG(3)) steps = kw_sub(s, steps, aten_cast(s, kw_reshape(s, ARG(3), aten_ints(&b.per_block)), dtype));
    kw_tensor *values = kw_mul(s, steps, kw_reshape(s, ARG(2), aten_ints(&b.per_block)));
    kw_return(c, kw_reshape(s, aten_cast(s, values, dtype), kw_sizes(ARG(0))));
}

static kw_tensor *divided(kw_scope *s, kw_tensor *t, double divisor) {
    return kw_div_scalar(s, t, kw_float(divisor));
}

/* Without keepdim, only the dimensions that are not one whole block of several elements stay. */
static kw_tensor *as_parameter(kw_call *c, const blocked *b, kw_tensor *t, const char *dtype_name, kw_dtype usual) {
    kw_scope *s = kw_call_scope(c);
    aten_extents sizes = {0};
    for (int64_t d = 0; d < b->counts.n; d++) {
        if (kw_arg_bool(c, 9) || b->counts.at[d] != 1 || ARG(0)->sizes[d] == 1) aten_push(&sizes, b->counts.at[d]);
    }
    kw_value dtype = aten_arg(c, dtype_name);
    return aten_cast(s, kw_reshape(s, t, aten_ints(&sizes)), dtype.tag ? (kw_dtype)dtype.i : usual);
}

static void choose_parameters(kw_call *c) {
    enum { ASYMMETRIC, SYMMETRIC, UNCLIPPED };
    static const char *const mappings[] = {"ASYMMETRIC", "SYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR"};
    kw_scope *s = kw_call_scope(c);
    int mapping = aten_choice(s, "mapping_type", kw_arg_string(c, 1), (kw_names){mappings, KW_COUNT(mappings)});
    levels range = levels_of(c, kw_arg_dtype(c, 3));
    blocked b;
    if (!split_into_blocks(c, &b) || !aten_expect_float(s, b.x, "the input")) return;
    kw_tensor *low = kw_clamp_max(s, kw_amin_ex(s, b.x, aten_ints(&b.within), false), kw_int(0));
    kw_tensor *high = kw_clamp_min(s, kw_amax_ex(s, b.x, aten_ints(&b.within), false), kw_int(0));
    double n_steps = range.high - range.low;
    kw_tensor *scale = mapping == ASYMMETRIC  ? divided(s, kw_sub(s, high, low), n_steps)
                       : mapping == SYMMETRIC ? divided(s, kw_maximum(s, kw_neg(s, low), high), n_steps / 2)
                                              : kw_maximum(s, divided(s, low, range.low), divided(s, high, range.high));
    double smallest = b.x->dtype == KW_FLOAT64 ? DBL_MIN : b.x->dtype == KW_FLOAT16 ? 0x1p-14 : FLT_MIN;
    scale = kw_clamp_min(s, scale, kw_arg_given(c, 6) ? c->args[6] : kw_float(smallest));
    kw_tensor *zero = mapping == ASYMMETRIC
                          ? within(s, plus(s, kw_neg(s, kw_round(s, kw_div(s, low, scale))), range.low), range)
                          : kw_full_like(s, scale, kw_float(trunc((range.high + range.low + 1) / 2)));
    kw_return(c, as_parameter(c, &b, scale, "scale_dtype", b.x->dtype));
    kw_return(c, as_parameter(c, &b, zero, "zero_point_dtype", mapping == ASYMMETRIC ? KW_INT32 : b.x->dtype));
}

ATEN_RULES(ROW("torchao::quantize_affine", .decomposition = quantize),
           ROW("torchao::dequantize_affine", .decomposition = dequantize),
           ROW("torchao::choose_qparams_affine", .decomposition = choose_parameters));

#include "stream.h"

#include "generator.h"

#include <keyway/private/float8.h>
#include <math.h>

enum { BLOCK_BYTES = 16 };

aten_stream aten_stream_of(const kw_call *c, const kw_tensor *like) {
    int32_t at = kw_op_arg_index(c->op, "generator");
    return (aten_stream){at < 0 ? NULL : kw_arg_object(c, at), like->device};
}

kw_tensor *aten_random_bits(kw_scope *s, aten_stream stream, kw_dtype dtype, kw_ints sizes) {
    int64_t bytes = (int64_t)kw_dtype_size(dtype);
    for (int64_t d = 0; d < sizes.n; d++) bytes *= sizes.at[d];
    int64_t blocks = (bytes + BLOCK_BYTES - 1) / BLOCK_BYTES;
    kw_tensor *words = kw_tensor_new(s, stream.device, KW_INT64, KW_INTS(2 * blocks), NULL);
    kw_object *generator = stream.generator ?: aten_random_service.default_generator(s, stream.device);
    kw_random_state state = aten_random_service.advance(s, generator, (uint64_t)blocks);
    kw_prim_random(s, words, (int64_t)state.seed, (int64_t)state.offset);
    return kw_tensor_view(s, words, dtype, sizes, NULL, 0);
}

int aten_digits(kw_dtype dtype) {
    switch (dtype) {
    case KW_BOOL: return 1;
    case KW_BFLOAT16: return 8;
    case KW_FLOAT16: return 11;
    case KW_FLOAT32: return 24;
    case KW_FLOAT64: return 53;
    case KW_UINT64: return 63;
    case KW_FLOAT8_E8M0FNU: return 1;
    default:
        return is_float8(dtype) ? float8_format_of(dtype).fraction_bits + 1
                                : 8 * (int)kw_dtype_size(dtype) - kw_dtypes[dtype].is_signed;
    }
}

/* k / 2^digits for a random k below 2^digits, which is odd if `odd`. */
static kw_tensor *random_fraction(kw_scope *s, aten_stream stream, kw_dtype dtype, kw_ints sizes, bool odd) {
    int digits = aten_digits(dtype);
    kw_tensor *k = aten_random_bits(s, stream, dtype == KW_FLOAT64 ? KW_INT64 : KW_INT32, sizes);
    k = kw_bitwise_and_scalar(s, k, kw_int((INT64_C(1) << digits) - 1));
    if (odd) k = kw_bitwise_or_scalar(s, k, kw_int(1));
    return kw_mul__scalar(s, kw_to(s, k, kw_compute_dtype(dtype)), kw_float(ldexp(1, -digits)));
}

kw_tensor *aten_random_unit(kw_scope *s, aten_stream stream, kw_dtype dtype, kw_ints sizes) {
    return random_fraction(s, stream, dtype, sizes, false);
}

kw_tensor *aten_random_open_unit(kw_scope *s, aten_stream stream, kw_dtype dtype, kw_ints sizes) {
    return random_fraction(s, stream, kw_compute_dtype(dtype), sizes, true);
}

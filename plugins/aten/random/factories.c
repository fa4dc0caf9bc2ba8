/* Random factories. Their overloads differ in which arguments they have, so arguments are found by name. */
#include "stream.h"

#include <keyway/private/values.h>

/* An empty tensor with the call's options, which are consecutive arguments from `dtype` on. */
static kw_tensor *empty_result(kw_call *c, kw_ints sizes, kw_dtype otherwise) {
    int at = kw_op_arg_index(c->op, "dtype");
    kw_dtype dtype = kw_arg_given(c, at) ? kw_arg_dtype(c, at) : otherwise;
    kw_layout layout = kw_arg_layout(c, at + 1);
    kw_device device = kw_arg_device(c, at + 2);
    kw_value pin_memory = c->args[at + 3];
    if (c->args[0].tag != KW_TAG_TENSOR) {
        return kw_empty_ex(kw_call_scope(c), sizes, dtype, layout, device, pin_memory, KW_NO_FORMAT);
    }
    return kw_empty_like_ex(kw_call_scope(c), kw_arg_tensor(c, 0), dtype, layout, device, pin_memory,
                            kw_arg_memory_format(c, at + 4));
}

static kw_tensor *empty_of_size(kw_call *c) {
    kw_value size = arg_named(c->op, c->args, "size");
    return empty_result(c, as_ints(size), KW_NO_DTYPE);
}

static void rand_uniform(kw_call *c) {
    kw_return(c,
              kw_uniform_ex(kw_call_scope(c), empty_of_size(c), 0, 1, arg_named(c->op, c->args, "generator").object));
}

static void rand_normal(kw_call *c) {
    kw_value mean = arg_named(c->op, c->args, "mean"), std = arg_named(c->op, c->args, "std");
    kw_return(c, kw_normal_functional_ex(kw_call_scope(c), empty_of_size(c), mean.tag ? mean.f : 0, std.tag ? std.f : 1,
                                         arg_named(c->op, c->args, "generator").object));
}

static void randint(kw_call *c) {
    kw_tensor *like = empty_of_size(c);
    int64_t low = arg_named(c->op, c->args, "low").i;
    kw_value high = arg_named(c->op, c->args, "high");
    if (high.tag == KW_TAG_TENSOR) high = kw_int((int64_t)kw_as_float(kw_item(kw_call_scope(c), high.tensor)));
    kw_return(c, kw_random_from_ex(kw_call_scope(c), like, low, high, arg_named(c->op, c->args, "generator").object));
}

/* The order that sorts 64-bit random keys, among which a tie is too rare to matter. */
static void randperm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int64_t n = kw_arg_int(c, 0);
    if (!KW_CHECK(s, n >= 0, "expected n >= 0, not %" PRId64, n)) return;
    kw_tensor *out = empty_result(c, KW_INTS(n), KW_INT64);
    kw_kind kind = kw_dtype_kind(out->dtype);
    const char *dtype = kw_dtype_name(out->dtype);
    if (!KW_CHECK(s, kind == KW_KIND_INTEGER || kind == KW_KIND_FLOAT, "expected integers or floats, not %s", dtype))
        return;
    uint64_t most = (UINT64_C(1) << aten_digits(out->dtype)) + (kind == KW_KIND_FLOAT);
    if (!KW_CHECK(s, (uint64_t)n <= most, "n is %" PRId64 ", but %s allows at most %" PRIu64, n, dtype, most)) return;
    kw_return(c, out);
    if (c->shape_only) return;
    kw_tensor *keys = aten_random_bits(s, aten_stream_of(c, out), KW_INT64, KW_INTS(n));
    kw_copy_(s, out, kw_argsort(s, keys));
}

ATEN_RULES(DECOMPOSED("rand_like.generator", rand_uniform), DECOMPOSED("randn_like.generator", rand_normal),
           DECOMPOSED("normal.float_float", rand_normal), DECOMPOSED("randint.generator", randint),
           DECOMPOSED("randint_like", randint), DECOMPOSED("randint_like.generator", randint),
           DECOMPOSED("randint_like.Tensor", randint), DECOMPOSED("randint_like.Tensor_generator", randint),
           DECOMPOSED("randint_like.low_dtype", randint), DECOMPOSED("randint_like.low_generator_dtype", randint),
           DECOMPOSED("rand", rand_uniform), DECOMPOSED("rand.generator", rand_uniform),
           DECOMPOSED("rand_like", rand_uniform), DECOMPOSED("randn", rand_normal),
           DECOMPOSED("randn.generator", rand_normal), DECOMPOSED("randn_like", rand_normal),
           DECOMPOSED("randint", randint), DECOMPOSED("randint.low", randint),
           DECOMPOSED("randint.low_generator", randint), LOWERED("randperm", randperm),
           LOWERED("randperm.generator", randperm));

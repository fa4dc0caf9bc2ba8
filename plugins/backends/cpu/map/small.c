/* Kernels for `empty` and the commonest arithmetic. On small tensors, the generic rule and the call of prim::map would
 * cost more than the work, so these do it themselves where there is nothing to promote, broadcast or check. */
#include "map.h"

static bool is_plain(const kw_tensor *t) {
    return (t->flags & (KW_IS_CONTIGUOUS | KW_IS_HOST | KW_IS_WRAPPED_NUMBER)) == (KW_IS_CONTIGUOUS | KW_IS_HOST);
}

static bool has_no_alpha(const kw_call *c) {
    return c->n_args == 2 || (c->args[2].tag == KW_TAG_INT && c->args[2].i == 1);
}

/* For so few floats that padding them to a vector would cost more than the arithmetic. */
enum { FEW = 8 };

static void combine_few(kw_expression e, float *out, const float *a, const float *b, int64_t n) {
    for (int64_t i = 0; i < n; i++)
        out[i] = e == KW_EXPR_ADD ? a[i] + b[i] : e == KW_EXPR_SUB ? a[i] - b[i] : a[i] * b[i];
}

static void binary(kw_call *c) {
    const kw_tensor *a = kw_arg_tensor(c, 0), *b = kw_arg_tensor(c, 1);
    kw_dtype dtype = a->dtype;
    bool is_usual = dtype == KW_FLOAT32 || dtype == KW_INT64 || dtype == KW_FLOAT64 || dtype == KW_BFLOAT16;
    if (!is_usual || b->dtype != dtype || !is_plain(a) || !is_plain(b) || a->numel == 0 || a->numel > CPU_GRAIN ||
        !has_no_alpha(c) || !kw_same_ints(kw_sizes(a), kw_sizes(b))) {
        kw_lower(c);
        return;
    }
    cpu_arrays operands = {{kw_data(a), kw_data(b)}, 2};
    kw_tensor *out = kw_tensor_new(kw_call_scope(c), a->device, dtype, kw_sizes(a), NULL);
    kw_return(c, out);
    if (!kw_ok(kw_call_scope(c))) return;
    kw_expression expression = *(const kw_expression *)c->data;
    if (dtype == KW_FLOAT32 && a->numel <= FEW)
        return combine_few(expression, kw_data(out), operands.at[0], operands.at[1], a->numel);
    cpu_loops_for(dtype)->run(expression, kw_data(out), &operands, a->numel);
}

/* Remembered, as a call into the library shows in the cost of `empty`. */
static kw_device host_device(void) {
    static _Atomic kw_key known;
    kw_key key = known;
    if (__builtin_expect(!key, 0)) known = key = kw_host_device().key;
    return (kw_device){key, 0};
}

/* empty(size, dtype, layout, device, pin_memory, memory_format) */
static void empty(kw_call *c) {
    if (kw_arg_bool(c, 4) || kw_arg_given(c, 5)) return kw_decline(c);
    kw_device device = __builtin_expect(kw_arg_given(c, 3), 0) ? kw_arg_device(c, 3) : host_device();
    kw_dtype dtype = kw_arg_given(c, 1) ? kw_arg_dtype(c, 1) : kw_default_dtype();
    kw_return(c, kw_tensor_new(kw_call_scope(c), device, dtype, kw_arg_ints(c, 0), NULL));
}

CPU_KERNELS({"aten::empty.memory_format", empty}, {"aten::add.Tensor", binary, &(const kw_expression){KW_EXPR_ADD}},
            {"aten::sub.Tensor", binary, &(const kw_expression){KW_EXPR_SUB}},
            {"aten::mul.Tensor", binary, &(const kw_expression){KW_EXPR_MUL}});

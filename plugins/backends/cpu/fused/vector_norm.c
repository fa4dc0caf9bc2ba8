/* The Euclidean norm, in one pass. */
#include "convert.h"
#include "map/map.h"
#include "primitives/float_folds.h"

static bool is_euclidean(const kw_call *c) {
    return c->args[1].tag != KW_TAG_COMPLEX && kw_as_float(c->args[1]) == 2 && !kw_arg_given(c, 4);
}

/* The arguments are (self, ord, dim, keepdim, dtype). The decomposition knows that the norm of one element must not
 * overflow. */
static void vector_norm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    kw_ints dims = kw_arg_ints(c, 2);
    uint64_t reduced = dims.n > 0 ? kw_dim_mask(s, dims, x->dim) : UINT64_MAX;
    if (!kw_ok(s)) return;
    int64_t kept[KW_MAX_DIMS], count = 1;
    for (int32_t d = 0; d < x->dim && x->numel > 0; d++) {
        kept[d] = reduced >> d & 1 ? 1 : x->sizes[d];
        count *= x->sizes[d] / kept[d];
    }
    bool has_folds = cpu_float_folds_for(x->dtype, CPU_SUM_OF_SQUARES) && kw_is_dense(x);
    if (!cpu_accept(c, is_euclidean(c) && has_folds && count > 1)) return;
    kw_tensor *sums = kw_tensor_new(s, x->device, KW_FLOAT32, (kw_ints){kept, x->dim}, NULL);
    cpu_reduce(s, sums, CPU_SUM_OF_SQUARES, x);
    if (!kw_ok(s)) return;
    cpu_loops_for(KW_FLOAT32)->run(KW_EXPR_SQRT, kw_data(sums), &(cpu_arrays){{kw_data(sums)}, 1}, sums->numel);
    cpu_convert(kw_data(kw_result(c, 0)), x->dtype, kw_data(sums), KW_FLOAT32, sums->numel);
}

CPU_KERNELS({"aten::linalg_vector_norm", vector_norm});

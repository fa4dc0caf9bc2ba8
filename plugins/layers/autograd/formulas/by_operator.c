/* Derivatives that are an operator of ATen's own, such as hardswish_backward, which a backend may have a kernel for. */
#include "formula.h"

#include <string.h>

const kw_op *backward_operator(kw_scope *s, const kw_backward_call *b) {
    const char *name = kw_op_name(b->op), *end = strstr(name, "_forward") ?: strchrnul(name, '.');
    return kw_find_op(s, kw_format(s, "%.*s_backward", (int)(end - name), name));
}

/* Its arguments after the gradient have the names of the forward operator's, but for the input's sizes and a result. */
void by_backward_operator(kw_scope *s, const kw_backward_call *b) {
    const kw_op *op = backward_operator(s, b);
    if (!op) return;
    const kw_schema *schema = kw_op_schema(op);
    kw_value args[KW_MAX_ARGS] = {kw_tensor_value(b->grad)}, result;
    for (int i = 1; i < schema->n_args; i++) {
        const kw_param *param = &schema->args[i];
        int at = kw_op_arg_index(b->op, param->name);
        args[i] = at >= 0                       ? b->args[at]
                  : param->tag == KW_TAG_TENSOR ? kw_tensor_value(b->results[b->n_results - 1].value)
                  : param->tag == KW_TAG_INT    ? kw_ints_value(self_sizes(b))
                                                : kw_bool(false);
    }
    kw_dispatch(s, op, args, schema->n_args, &result, 1);
    GRADIENT(0, result.tensor);
}

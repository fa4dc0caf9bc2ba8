/* Operators that are another by a second name, and take the same arguments. */
#include "aten.h"

typedef struct synonym {
    const char *name;
    const kw_op *op;
} synonym;

static void call_synonym(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    synonym *meant = (synonym *)c->data;
    kw_value result;
    kw_dispatch(s, kw_op_cached(s, &meant->op, meant->name), c->args, c->n_args, &result, 1);
    kw_return(c, result.tensor);
}

#define SYNONYM(name, meant) DECOMPOSED(name, call_synonym, &(synonym){"aten::" meant})

ATEN_RULES(SYNONYM("__and__.Scalar", "bitwise_and.Scalar"), SYNONYM("__and__.Tensor", "bitwise_and.Tensor"),
           SYNONYM("__or__.Scalar", "bitwise_or.Scalar"), SYNONYM("__or__.Tensor", "bitwise_or.Tensor"),
           SYNONYM("__xor__.Scalar", "bitwise_xor.Scalar"), SYNONYM("__xor__.Tensor", "bitwise_xor.Tensor"),
           SYNONYM("__iand__.Tensor", "bitwise_and_.Tensor"), SYNONYM("__ior__.Tensor", "bitwise_or_.Tensor"),
           SYNONYM("max.other", "maximum"), SYNONYM("min.other", "minimum"), SYNONYM("absolute", "abs"),
           SYNONYM("negative", "neg"), SYNONYM("special_expit", "sigmoid"), SYNONYM("special_erf", "erf"),
           SYNONYM("clip", "clamp"), SYNONYM("clip.Tensor", "clamp.Tensor"), SYNONYM("clip_", "clamp_"),
           SYNONYM("divide.Tensor", "div.Tensor"), SYNONYM("true_divide.Tensor", "div.Tensor"),
           SYNONYM("multiply.Tensor", "mul.Tensor"), SYNONYM("subtract.Tensor", "sub.Tensor"),
           SYNONYM("linalg_matmul", "matmul"));

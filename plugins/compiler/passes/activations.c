/* Models spell GELU out in up to eight nodes. As one operator it is a single short loop. */
#include "rewriter.h"

#include <math.h>

enum { X };

#define TIMES(...) COMMUTING(MULTIPLY, __VA_ARGS__)
#define PLUS(...) COMMUTING(ADD, __VA_ARGS__)
#define CUBIC 0.044715
#define ROOT_OF_2_OVER_PI (M_2_SQRTPI * M_SQRT1_2)

/* x (1 + curve) / 2, however it is bracketed. */
#define HALF_X_TIMES_ONE_PLUS(curve)                                                                                   \
    EITHER(TIMES(TIMES(ANY(X), NUMBER(0.5)), PLUS(curve, NUMBER(1))),                                                  \
           TIMES(ANY(X), TIMES(PLUS(curve, NUMBER(1)), NUMBER(0.5))),                                                  \
           TIMES(TIMES(ANY(X), PLUS(curve, NUMBER(1))), NUMBER(0.5)))

void recognise_activation(rewriter *r, draft_node *node) {
    if (!calls(node, MULTIPLY)) return;
    const pattern *cubic_term = EITHER(TIMES(CALL("aten::pow.Tensor_Scalar", ANY(X), NUMBER(3)), NUMBER(CUBIC)),
                                       TIMES(TIMES(TIMES(ANY(X), NUMBER(CUBIC)), ANY(X)), ANY(X)));
    const pattern *approximate =
        CALL("aten::tanh", EITHER(TIMES(PLUS(ANY(X), cubic_term), NUMBER(ROOT_OF_2_OVER_PI)),
                                  TIMES(TIMES(ANY(X), NUMBER(ROOT_OF_2_OVER_PI)),
                                        PLUS(TIMES(TIMES(ANY(X), NUMBER(CUBIC)), ANY(X)), NUMBER(1)))));
    const pattern *exact =
        CALL("aten::erf", EITHER(CALL(DIVIDE, ANY(X), NUMBER(M_SQRT2)), TIMES(ANY(X), NUMBER(M_SQRT1_2))));
    captures found;
    bool is_exact = match(r->d, HALF_X_TIMES_ONE_PLUS(exact), node, &found);
    if (!is_exact && !match(r->d, HALF_X_TIMES_ONE_PLUS(approximate), node, &found)) return;
    if (!is_single_precision(r, found.at[X]) ||
        !can_fuse(r->s, r->on, "prim::map", is_exact ? "aten::erf" : "aten::tanh"))
        return;
    replace_result(r, node, EMIT(r, node, "aten::gelu", found.at[X], kw_string_value(is_exact ? "none" : "tanh")));
}

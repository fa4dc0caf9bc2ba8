/* Models spell a rotary embedding out in seven nodes: x * cos + cat(-second half of x, first half of x) * sin. */
#include "rewriter.h"

enum { X, COS, SIN, DIM, MIDDLE, END };

void fuse_rotation(rewriter *r, draft_node *node) {
    const pattern *sum =
        COMMUTING(ADD, CALL(MULTIPLY, ANY(X), ANY(COS)), CALL(MULTIPLY, NAMED(END, CALL("aten::cat")), ANY(SIN)));
    captures found, first, second;
    if (!match(r->d, sum, node, &found) || !can_fuse(r->s, r->on, "fused::rotate", "prim::map aten::cat")) return;
    const draft_node *cat = producer_of(r->d, found.at[END]);
    const kw_tensor *x = tensor_of(r, found.at[X]), *cos = tensor_of(r, found.at[COS]),
                    *sin = tensor_of(r, found.at[SIN]);
    if (cat->args[0].n != 2 || !cos || !sin || x->dim == 0 || x->dtype != KW_FLOAT32 || cos->dtype != x->dtype ||
        sin->dtype != x->dtype ||
        !match_value(r->d,
                     CALL("aten::neg", NAMED(COS, CALL("aten::slice.Tensor", ANY(X), ANY(DIM), ANY(MIDDLE), ANY(END)))),
                     cat->args[0].list[0], node, &second) ||
        !match_value(r->d, NAMED(COS, CALL("aten::slice.Tensor", ANY(X), ANY(DIM), NUMBER(0), ANY(MIDDLE))),
                     cat->args[0].list[1], node, &first))
        return;
    bool fits = second.at[END].tag == KW_TAG_INT && second.at[END].i == INT64_MAX;
    for (const captures *half = &first; half; half = half == &first ? &second : NULL) {
        kw_value step = node_arg(producer_of(r->d, half->at[COS]), "step");
        fits &= half->at[X].i == found.at[X].i && is_last_of(x, half->at[DIM]) && step.tag == KW_TAG_INT &&
                step.i == 1 && half->at[MIDDLE].tag == KW_TAG_INT && half->at[MIDDLE].i == first.at[MIDDLE].i;
    }
    if (fits && is_last_of(x, cat->args[1]))
        replace_result(r, node,
                       EMIT(r, node, "fused::rotate", found.at[X], found.at[COS], found.at[SIN], first.at[MIDDLE]));
}

/* GPT-2 and its kin spell out GELU's approximation in eight nodes, which one operator does in a single pass:
 *     (x * 0.5) * (tanh((x + pow(x, 3) * 0.044715) * sqrt(2 / pi)) + 1) */
#include "survey.h"

#include <math.h>

enum { X = -1, NUMBER = -2, NOTHING = -3 };

/* An operand is x, the term's number, or an earlier term. */
typedef struct term {
    const char *op;
    int left, right;
    double number;
} term;

static const term terms[] = {
    {"mul.Tensor", X, NUMBER, 0.5},
    {"pow.Tensor_Scalar", X, NUMBER, 3},
    {"mul.Tensor", 1, NUMBER, 0.044715},
    {"add.Tensor", X, 2},
    {"mul.Tensor", 3, NUMBER, M_2_SQRTPI *M_SQRT1_2},
    {"tanh", 4, NOTHING},
    {"add.Tensor", 5, NUMBER, 1},
    {"mul.Tensor", 0, 6},
};
enum { N_TERMS = KW_COUNT(terms) };

typedef struct match {
    int64_t x; /* -1 until it is met. */
    int64_t nodes[N_TERMS];
} match;

static bool is_number(kw_scope *s, kw_value arg, double wanted) {
    const kw_tensor *t = kw_tensor_at(arg, 0);
    if (t && t->flags & KW_IS_WRAPPED_NUMBER) arg = kw_load_element(s, t->dtype, kw_data(t));
    return (arg.tag == KW_TAG_INT || arg.tag == KW_TAG_FLOAT) && (float)kw_as_float(arg) == (float)wanted;
}

static bool matches_term(kw_scope *s, const survey *v, match *m, int which, int64_t at);

static bool matches_operand(kw_scope *s, const survey *v, match *m, int operand, kw_value arg) {
    if (arg.tag != KW_TAG_REF) return false;
    if (operand == X && m->x < 0) m->x = arg.i;
    if (operand == X) return m->x == arg.i;
    const value_use *use = &v->uses[arg.i];
    return use->n_uses == 1 && use->producer >= 0 && matches_term(s, v, m, operand, use->producer);
}

static bool matches_term(kw_scope *s, const survey *v, match *m, int which, int64_t at) {
    const term *t = &terms[which];
    const kw_node *node = kw_graph_node(v->graph, at);
    m->nodes[which] = at;
    if (v->verdicts[at].is_absorbed || !calls_one_of(node, KW_NAMES(t->op))) return false;
    kw_value alpha = named_argument(node, "alpha");
    if ((alpha.tag && !is_number(s, alpha, 1)) || !matches_operand(s, v, m, t->left, node->args.at[0])) return false;
    if (t->right == NUMBER) return is_number(s, node->args.at[1], t->number);
    return t->right == NOTHING || matches_operand(s, v, m, t->right, node->args.at[1]);
}

void fuse_gelu(kw_scope *s, survey *v, int64_t at) {
    match m = {.x = -1};
    if (!matches_term(s, v, &m, N_TERMS - 1, at) || tensor_in(v, kw_ref(m.x))->dtype != KW_FLOAT32) return;
    if (has_write_between(v, cpu_min(m.nodes[0], m.nodes[1]), at)) return;
    for (int i = 0; i < N_TERMS; i++) v->verdicts[m.nodes[i]].is_absorbed = true;
    v->verdicts[at] = (verdict){true, kw_find_op(s, "aten::gelu"), {kw_ref(m.x), kw_string_value("tanh")}, 2};
}

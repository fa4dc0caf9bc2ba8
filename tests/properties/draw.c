/* Programs are drawn a step at a time, and a step that the CPU refuses is drawn again. */
#include "program.h"

#include <string.h>

/* A letter for each argument. t: a recent tensor. u: a tensor that broadcasts to it. o: one of its sizes. a: any
 * tensor. L: it and another. d: a dimension. D: a list of one. i: 0 or 1. n: 1 to 3. N: a list of one. k: a number. 1:
 * one. b: a bool. y: a dtype. S: other sizes for its elements. E: sizes to expand it to. P: a permutation. */
typedef struct recipe {
    const char *op, *letters;
    bool hides_writes; /* From autograd, so that gradients depend on how a write is carried out. */
} recipe;

static const recipe views[] = {
    {"aten::select.int", "tdi"},
    {"aten::narrow", "tdin"},
    {"aten::slice.Tensor", "tdinn"},
    {"aten::transpose.int", "tdd"},
    {"aten::permute", "tP"},
    {"aten::unsqueeze", "td"},
    {"aten::squeeze", "t"},
    {"aten::squeeze.dim", "td"},
    {"aten::view", "tS"},
    {"aten::expand", "tE"},
    {"aten::diagonal", "tidd"},
    {"aten::unfold", "tdnn"},
    {"aten::split.Tensor", "tnd"},
    {"aten::unbind.int", "td"},
    {"aten::alias", "t"},
    {"aten::conj", "t"},
    {"aten::mH", "t"},
    {"aten::_neg_view", "t"},
    {"aten::real", "t"},
    {"aten::imag", "t"},
    {"aten::view_as_real", "t"},
    {"aten::view_as_complex", "t"},
    {"aten::reshape", "tS"},
    {"aten::resolve_conj", "t"},
    {"aten::view.dtype", "ty", true},
    {"aten::detach", "t", true},
};

static const recipe writes[] = {
    {"aten::add_.Tensor", "tuk"}, {"aten::mul_.Tensor", "tu"}, {"aten::mul_.Scalar", "tk"},
    {"aten::sub_.Scalar", "tk"},  {"aten::neg_", "t"},         {"aten::copy_", "tu"},
    {"aten::fill_.Scalar", "tk"}, {"aten::zero_", "t"},        {"aten::addcmul_", "tuu"},
    {"aten::cumsum_", "td"},      {"aten::tril_", "ti"},       {"aten::masked_fill_.Scalar", "tuk"},
    {"aten::add.out", "tu1o"},    {"aten::mul.out", "tuo"},    {"aten::mm.out", "taa"},
    {"aten::cat.out", "Lda"},     {"aten::transpose_", "tdd"}, {"aten::unsqueeze_", "td"},
};

static const recipe operators[] = {
    {"aten::add.Tensor", "tuk"}, {"aten::mul.Tensor", "tu"}, {"aten::neg", "t"},
    {"aten::clone", "t"},        {"aten::gt.Scalar", "tk"},  {"aten::where.self", "tuu"},
    {"aten::maximum", "tu"},     {"aten::relu", "t"},        {"aten::sum.dim_IntList", "tDb"},
    {"aten::amax", "tDb"},       {"aten::cumsum", "td"},     {"aten::matmul", "ta"},
    {"aten::cat", "Ld"},         {"aten::stack", "Ld"},      {"aten::flip", "tD"},
    {"aten::roll", "tND"},       {"aten::complex", "tu"},    {"aten::select_scatter", "tadi"},
    {"aten::zeros_like", "t"},   {"aten::new_ones", "tS"},   {"aten::repeat", "tE"},
};

static uint64_t state;

void seed_draws(uint64_t seed) {
    state = (seed + 1) * 0x9e3779b97f4a7c15;
}

/* Knuth's linear congruential generator, of which the high bits are the good ones. */
int64_t draw_below(int64_t n) {
    state = state * 6364136223846793005 + 1442695040888963407;
    return n > 0 ? (int64_t)(state >> 33) % n : 0;
}

static bool broadcasts_to(const kw_tensor *t, const kw_tensor *to) {
    for (int64_t d = 1; d <= t->dim; d++) {
        if (d > to->dim || (t->sizes[t->dim - d] != 1 && t->sizes[t->dim - d] != to->sizes[to->dim - d])) return false;
    }
    return true;
}

static bool has_sizes_of(const kw_tensor *t, const kw_tensor *other) {
    return kw_same_ints(kw_sizes(t), kw_sizes(other));
}

static int64_t draw_partner(kw_tensors values, int64_t self, bool (*fits)(const kw_tensor *, const kw_tensor *)) {
    for (int64_t tries = 0; tries < 2 * values.n; tries++) {
        int64_t other = draw_below(values.n);
        if (other != self && fits(values.at[other], values.at[self])) return other;
    }
    return self;
}

static argument draw_factors(int64_t numel) {
    argument sizes = {AN_INT_LIST};
    for (int64_t tries = draw_below(4); tries > 0; tries--) {
        int64_t factor = 1 + draw_below(4);
        if (numel % factor != 0) continue;
        sizes.at[sizes.n++] = factor;
        numel /= factor;
    }
    sizes.at[sizes.n++] = numel;
    return sizes;
}

static argument draw_expansion(const kw_tensor *t) {
    argument sizes = {AN_INT_LIST, draw_below(2), {2}};
    for (int64_t d = 0; d < t->dim; d++) sizes.at[sizes.n++] = t->sizes[d] == 1 ? 1 + draw_below(3) : t->sizes[d];
    return sizes;
}

static argument draw_permutation(int64_t rank) {
    argument order = {AN_INT_LIST, rank};
    for (int64_t d = 0; d < rank; d++) {
        int64_t other = draw_below(d + 1);
        order.at[d] = order.at[other];
        order.at[other] = d;
    }
    return order;
}

static argument draw_argument(char letter, kw_tensors values, int64_t self) {
    static const kw_dtype dtypes[] = {KW_FLOAT32, KW_INT32, KW_COMPLEX64};
    static const int64_t numbers[] = {-2, -1, 2, 3};
    const kw_tensor *t = values.at[self];
    switch (letter) {
    case 't': return (argument){A_TENSOR, 1, {self}};
    case 'u': return (argument){A_TENSOR, 1, {draw_partner(values, self, broadcasts_to)}};
    case 'o': return (argument){A_TENSOR, 1, {draw_partner(values, self, has_sizes_of)}};
    case 'a': return (argument){A_TENSOR, 1, {draw_below(values.n)}};
    case 'L': return (argument){A_TENSOR_LIST, 2, {self, draw_partner(values, self, has_sizes_of)}};
    case 'd': return (argument){AN_INT, 1, {draw_below(2L * t->dim) - t->dim}};
    case 'D': return (argument){AN_INT_LIST, 1, {draw_below(t->dim)}};
    case 'i': return (argument){AN_INT, 1, {draw_below(2)}};
    case 'n': return (argument){AN_INT, 1, {1 + draw_below(3)}};
    case 'N': return (argument){AN_INT_LIST, 1, {1 + draw_below(3)}};
    case 'k': return (argument){AN_INT, 1, {numbers[draw_below(KW_COUNT(numbers))]}};
    case 'b': return (argument){A_BOOL, 1, {draw_below(2)}};
    case 'y': return (argument){A_DTYPE, 1, {dtypes[draw_below(KW_COUNT(dtypes))]}};
    case 'S': return draw_factors(t->numel);
    case 'E': return draw_expansion(t);
    case 'P': return draw_permutation(t->dim);
    default: return (argument){AN_INT, 1, {1}};
    }
}

static const recipe *draw_recipe(void) {
    int64_t kind = draw_below(10);
    if (kind < 5) return &views[draw_below(KW_COUNT(views))];
    return kind < 8 ? &writes[draw_below(KW_COUNT(writes))] : &operators[draw_below(KW_COUNT(operators))];
}

/* Half the steps work on the newest value, which makes chains of views and writes at their ends. */
static step draw_step(const recipe *r, kw_tensors values) {
    int64_t self = draw_below(2) ? values.n - 1 : draw_below(values.n);
    step st = {r->op, (int)strlen(r->letters)};
    for (int i = 0; i < st.n_args; i++) st.args[i] = draw_argument(r->letters[i], values, self);
    return st;
}

program draw_program(bool is_differentiable) {
    program p = {is_differentiable};
    int64_t length = 2 + draw_below(MAX_STEPS - 1);
    while (p.n_steps < length) {
        const recipe *r = draw_recipe();
        if (r->hides_writes && is_differentiable) continue;
        kw_find_op(s, r->op);
        EXPECT_OK();
        kw_tensors values = run_program(s, program_inputs(), &p);
        p.steps[p.n_steps++] = draw_step(r, values);
        if (!is_well_defined(&p)) p.n_steps--;
    }
    return p;
}

/* Turns linear layers and convolutions, however they are written, into fused operators that have no epilogue yet. */
#include "products.h"

#include "formula.h"

#include <keyway/private/values.h>
#include <keyway/shapes.h>

kw_value size_at(kw_value sizes, int64_t i) {
    if (i < 0) i += sizes.n;
    return sizes.tag == KW_TAG_INTS ? kw_int(sizes.ints[i]) : sizes.list[i];
}

static bool is_known_size(kw_value size) {
    return size.tag == KW_TAG_REF || size.i >= 0;
}

static bool is_one(kw_value v) {
    return kw_is_number(v) && v.tag != KW_TAG_COMPLEX && kw_as_float(v) == 1;
}

bool read_product(const rewriter *r, const draft_node *node, const draft_node *end, product *found) {
    bool is_viewed = calls(node, RESHAPE);
    const draft_node *call = is_viewed ? producer_of(r->d, node->args[0]) : node;
    bool adds = calls(call, "aten::addmm");
    if (!adds && !calls(call, is_viewed ? "aten::mm aten::bmm" : "aten::mm aten::bmm aten::matmul")) return false;
    if (adds && (!is_one(node_arg(call, "beta")) || !is_one(node_arg(call, "alpha")))) return false;
    *found = (product){call, call->args[adds], call->args[adds + 1], is_viewed ? node->args[1] : kw_none()};
    if (!is_single_precision(r, found->a) || !can_delay(r->d, call, end)) return false;
    if (!is_viewed) return true;
    const draft_node *view = producer_of(r->d, found->a);
    if (calls(view, RESHAPE) && is_known_size(size_at(view->args[1], -1))) found->depth = size_at(view->args[1], -1);
    const kw_tensor *flat = tensor_of(r, node->args[0]), *viewed = tensor_of(r, result_of(node));
    int64_t n_kept = flat->dim - 1;
    bool fits = sole_user(r->d, node->args[0]) && viewed->dim >= n_kept && is_known_size(size_at(found->sizes, -1));
    return fits &&
           kw_same_ints((kw_ints){flat->sizes + 1, n_kept}, (kw_ints){viewed->sizes + viewed->dim - n_kept, n_kept});
}

/* If the outer view does not only split the batch, one of these reshapes fails, and the plan with it. */
static kw_value reshaped_factor(rewriter *r, draft_node *before, const product *p, kw_value v, int64_t replaced) {
    if (!p->sizes.tag) return v;
    kw_value sizes[KW_MAX_DIMS];
    for (uint32_t i = 0; i < p->sizes.n; i++) sizes[i] = size_at(p->sizes, i);
    sizes[p->sizes.n + replaced] = p->depth.tag ? p->depth : EMIT(r, before, "aten::sym_size.int", p->b, kw_int(-2));
    const draft_node *view = producer_of(r->d, v);
    if (calls(view, RESHAPE) && !is_pinned(r, v) && !facts_of(r->d, v).is_written) v = view->args[0];
    return EMIT(r, before, "aten::reshape", v, kw_list_value((kw_values){sizes, p->sizes.n}));
}

kw_value left_factor(rewriter *r, draft_node *before, const product *p, kw_value a) {
    return reshaped_factor(r, before, p, a, -1);
}

kw_value right_factor(rewriter *r, draft_node *before, const product *p, kw_value b) {
    return reshaped_factor(r, before, p, b, -2);
}

/* Linear layers */

#define MATRIX_PRODUCTS "aten::linear aten::addmm aten::mm aten::bmm aten::matmul prim::matmul"

/* Under autocast the result has another dtype than the arguments, and they are cast to it. */
static void emit_linear(rewriter *r, draft_node *node, kw_value x, kw_value weight, kw_value bias) {
    kw_dtype dtype = tensor_of(r, result_of(node))->dtype;
    if (!can_fuse(r->s, r->on, "fused::linear", MATRIX_PRODUCTS)) return;
    kw_value args[6] = {emit_cast(r, node, x, dtype), emit_cast(r, node, weight, dtype),
                        emit_cast(r, node, bias, dtype)};
    write_formula(r->s, &(formula){0}, 0, args + 3);
    replace_result_alike(r, node, emit(r, node, "fused::linear", (kw_values){args, KW_COUNT(args)}));
}

/* The one matrix that a batch of them repeats; or None. */
static kw_value repeated_matrix(rewriter *r, draft_node *before, kw_value batch) {
    enum { MATRIX, EXPANDED, VIEWED };
    const kw_tensor *constant = held_tensor(r->d, batch);
    if (constant && (constant->sizes[0] == 1 || constant->strides[0] == 0))
        return EMIT(r, before, "aten::select.int", batch, kw_int(0), kw_int(0));
    captures found;
    if (!match_value(r->d, NAMED(VIEWED, CALL(RESHAPE, NAMED(EXPANDED, CALL("aten::expand", ANY(MATRIX))))), batch,
                     before, &found))
        return kw_none();
    const kw_tensor *matrix = tensor_of(r, found.at[MATRIX]);
    bool fits = matrix->dim == 2 && constant_like(r, found.at[MATRIX]);
    for (int64_t d = 0; fits && d < 2; d++) {
        kw_value size = kw_int(matrix->sizes[d]);
        fits = is_same_size(size_at(producer_of(r->d, found.at[EXPANDED])->args[1], d - 2), size) &&
               is_same_size(size_at(producer_of(r->d, batch)->args[1], d - 2), size);
    }
    return fits ? found.at[MATRIX] : kw_none();
}

/* A product that is viewed is fused at the view, so that nothing stands between it and its epilogue. */
static void fuse_matrix_product(rewriter *r, draft_node *node) {
    const draft_node *user = sole_user(r->d, result_of(node));
    product p;
    if (!calls(node, RESHAPE) && calls(user, RESHAPE) && read_product(r, user, user, &p)) return;
    if (!read_product(r, node, node, &p)) return;
    kw_value matrix = calls(p.call, "aten::bmm") ? repeated_matrix(r, node, p.b) : p.b;
    kw_value bias = calls(p.call, "aten::addmm") ? p.call->args[0] : kw_none();
    if (!matrix.tag || !kw_ok(r->s) || tensor_of(r, matrix)->dim != 2 || (bias.tag && tensor_of(r, bias)->dim != 1))
        return;
    emit_linear(r, node, left_factor(r, node, &p, p.a), EMIT(r, node, "aten::t", matrix), bias);
}

/* (input, weight, scales, bias) */
static void fuse_int8_linear(rewriter *r, draft_node *node) {
    if (tensor_of(r, node->args[0])->dtype != KW_FLOAT32 || !can_fuse(r->s, r->on, "fused::linear", MATRIX_PRODUCTS))
        return;
    kw_value args[6] = {node->args[0], node->args[1]};
    write_formula(r->s, &(formula){0}, 0, args + 3);
    kw_value y = EMIT(r, node, "aten::mul.Tensor", emit(r, node, "fused::linear", (kw_values){args, KW_COUNT(args)}),
                      node->args[2]);
    replace_result(r, node, node->args[3].tag ? EMIT(r, node, "aten::add.Tensor", y, node->args[3]) : y);
}

/* Convolutions */

enum {
    INPUT,
    WEIGHT,
    BIAS,
    STRIDE,
    PADDING,
    DILATION,
    TRANSPOSED,
    OUTPUT_PADDING,
    GROUPS,
    MARGINS,
    FORMULA,
    N_ARGS = FORMULA + 3
};

/* The padding that keeps the image's size, with the odd one on the far side. */
static bool add_same_padding(const rewriter *r, const kw_value *args, int64_t *margins) {
    const kw_tensor *weight = constant_like(r, args[WEIGHT]);
    if (!weight || args[DILATION].tag != KW_TAG_INTS) return false;
    for (int64_t i = 0; i < weight->dim - 2; i++) {
        int64_t total =
            size_at(args[DILATION], args[DILATION].n == 1 ? 0 : -1 - i).i * (weight->sizes[weight->dim - 1 - i] - 1);
        margins[2 * i] += total / 2;
        margins[2 * i + 1] += total - total / 2;
    }
    return true;
}

/* If the input is an image that has been given a border of zeros, it becomes that image. */
static void absorb_padding(const rewriter *r, const draft_node *node, kw_value *input, int64_t *margins, int64_t rank) {
    const draft_node *pad = producer_of(r->d, *input);
    if (!calls(pad, "aten::pad aten::constant_pad_nd") || facts_of(r->d, *input).is_written ||
        !can_delay(r->d, pad, node))
        return;
    kw_value amounts = pad->args[1], mode = node_arg(pad, "mode"), fill = node_arg(pad, "value");
    bool fits = amounts.tag == KW_TAG_INTS && amounts.n <= 2 * rank &&
                (!mode.tag || strcmp(mode.string, "constant") == 0) &&
                (!fill.tag || (kw_is_number(fill) && kw_as_float(fill) == 0));
    for (uint32_t i = 0; fits && i < amounts.n; i++) fits = amounts.ints[i] >= 0;
    for (uint32_t i = 0; fits && i < amounts.n; i++) margins[i] += amounts.ints[i];
    if (fits) *input = pad->args[0];
}

static void fuse_convolution(rewriter *r, draft_node *node) {
    static const int64_t zeros[3];
    const kw_op *fused = kw_op_named(r->s, "fused::convolution");
    const kw_tensor *x = tensor_of(r, node->args[INPUT]), *result = tensor_of(r, result_of(node));
    int64_t rank = x->dim - 2, margins[2 * KW_COUNT(zeros)] = {0};
    if (!is_single_precision(r, node->args[INPUT]) || x->dim != tensor_of(r, node->args[WEIGHT])->dim) return;
    if (!can_fuse(r->s, r->on, "fused::convolution", kw_format(r->s, "aten::convolution %s", kw_op_name(node->op))))
        return;
    kw_value args[N_ARGS], none = kw_ints_value((kw_ints){zeros, rank});
    for (int i = 0; i < MARGINS; i++) args[i] = node_arg(node, kw_op_schema(fused)->args[i].name);
    if (!args[TRANSPOSED].tag) args[TRANSPOSED] = kw_bool(args[OUTPUT_PADDING].tag != KW_TAG_NONE);
    if (!args[OUTPUT_PADDING].tag) args[OUTPUT_PADDING] = none;
    if (args[PADDING].tag == KW_TAG_STRING) {
        if (strcmp(args[PADDING].string, "same") == 0 && !add_same_padding(r, args, margins)) return;
        args[PADDING] = none;
    }
    if (args[TRANSPOSED].tag == KW_TAG_BOOL && !args[TRANSPOSED].i)
        absorb_padding(r, node, &args[INPUT], margins, rank);
    bool has_margins = memcmp(margins, (int64_t[KW_COUNT(margins)]){0}, sizeof margins) != 0;
    args[MARGINS] = kw_ints_value((kw_ints){margins, has_margins ? 2 * rank : 0});
    for (int i = INPUT; i <= BIAS; i++) args[i] = emit_cast(r, node, args[i], result->dtype);
    write_formula(r->s, &(formula){0}, 0, args + FORMULA);
    replace_result(r, node, emit(r, node, "fused::convolution", (kw_values){args, N_ARGS}));
}

void fuse_product(rewriter *r, draft_node *node) {
    if (calls(node, CONVOLUTIONS)) return fuse_convolution(r, node);
    if (calls(node, "int8::weight_only_linear")) return fuse_int8_linear(r, node);
    if (!calls(node, "aten::linear")) return node->n_results == 1 ? fuse_matrix_product(r, node) : (void)0;
    if (is_single_precision(r, node->args[0])) emit_linear(r, node, node->args[0], node->args[1], node->args[2]);
}

/* The operators of the `fused` namespace. The compiler puts one in place of several others only on a backend that has a
 * kernel for it, so a backend gains a fusion by registering that kernel. Each has a shape rule, for
 * kw_allocate_results, and a decomposition, for kw_decline.
 *
 * Most take a formula, as the three arguments `operands, numbers, steps`. It is a list of elementwise steps, and its
 * result is that of the last. Tensors broadcast together, and every step computes in float32.
 *
 * map(formula)
 * linear(input, weight, bias, formula, cache)
 *     aten::linear with a 2-D weight, which is converted to the input's dtype. The product is the formula's first
 *     tensor, before `operands`. With no steps it is the result.
 * convolution(the arguments of aten::convolution, margins, formula, cache)
 *     The same for a convolution. First the input gets `margins` of zeros, listed as for constant_pad_nd. The result
 *     has its channels innermost.
 * embedding(weight, indices, cache)
 *     aten::embedding of a weight that a linear layer reads too.
 * experts(input, weight, choices, may_abstain)
 *     Row i is weight[choices[i]] times input[i]. If `may_abstain`, a choice just past the last matrix gives zeros.
 * attention(query, key, value, is_safe, formula)
 *     softmax(formula(query key^T)) value. If `is_safe`, a row of scores that are all -inf gives zeros, and not NaN.
 * group_scales(input, groups, weight, bias, eps)
 *     Float32 tensors of the sizes [batch, channels, 1...] with which group_norm is input * scale + shift.
 * resample(input, dim, ends, sources, weights)
 *     Along `dim`, output i is the sum of input[sources[t]] weights[t], for t from ends[i - 1], or 0, up to ends[i].
 *     Resizing, adaptive pooling and their gradients are lowered to it.
 * rotate(input, cos, sin, middle)
 *     input * cos + cat(-input[..., middle:], input[..., :middle]) * sin, which is a rotary embedding.
 * weighted_rows(table, sources, targets, weights, n)
 *     A matrix of n rows, to whose row targets[i] is added table[sources[i]], times weights[i] if there are any.
 *     A target of n is passed over. Embedding bags and their gradients are made of it.
 *
 * A `cache` is where the CPU's kernels keep a packed weight. Others ignore it. */
#pragma once

#include <keyway/call.h>
#include <keyway/primitives.h>

/* The most that a formula has. A product counts as one of the tensors. */
enum { KW_MAX_FUSED_TENSORS = 5, KW_MAX_FUSED_STEPS = 24 };

/* Six numbers of `steps`. */
typedef struct kw_step {
    int64_t expression;               /* A kw_expression, of which the column for real numbers applies. */
    int64_t dtype;                    /* The result is rounded to float32, float16, bfloat16 or bool. */
    int64_t sources[KW_MAX_OPERANDS]; /* They count the tensors, then the numbers, then the steps. -1 is none. */
} kw_step;

typedef struct kw_formula {
    int64_t n_tensors;
    kw_floats numbers;
    const kw_step *steps;
    int64_t n_steps;
} kw_formula;

/* The formula whose `operands` are `args[0]`, and which has `n_products` tensors before those. */
static inline kw_formula kw_formula_at(const kw_value *args, int n_products) {
    kw_formula read = {n_products + args[0].n,
                       {args[1].floats, args[1].n},
                       (const kw_step *)args[2].ints,
                       (int64_t)(args[2].n * sizeof(int64_t) / sizeof(kw_step))};
    return read;
}

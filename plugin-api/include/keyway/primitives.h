/* The primitives: the operators of the `prim` namespace, to which dense backends lower all others.
 *
 * Each writes into tensors that its caller made, so a backend checks no shapes and promotes no types.
 * All tensors are on one device, have no lazy bits, and may be empty, 0-dim (unless a `dim` is given), offset,
 * or strided in any way; only inputs have stride 0 where a size is over 1. A `dim` is in range and not
 * negative. An output overlaps no input, except that map may write exactly over an operand. float16 and
 * bfloat16 are computed in float32 and rounded once. Integers wrap around. A backend answers what it cannot
 * do with kw_decline, before it writes anything.
 *
 * map(out, expression, compute, operands)
 *     out[i] = expression(operands[0][i], ...). An operand is a number, or a tensor that broadcasts to out.
 *     Each is converted to `compute`, and then widened to 32 bits if it has fewer. The result is converted
 *     to out's dtype. Dividing integers by zero is a KW_INVALID error.
 * iota(out)
 *     out[i] = i, for a contiguous 1-D int64 tensor.
 * random(out, seed, offset)
 *     Fills a contiguous 1-D int64 tensor with Philox4x32-10 under the key `seed`. The block for the counter
 *     offset + i / 2 gives out[i] its words 0 and 1 (low, high) for an even i, and 2 and 3 for an odd one.
 * reduce(out, reduction, input)
 *     out has input's rank, and size 1 in the dimensions to reduce. Elements are converted to out's dtype.
 *     Float sums are pairwise or as accurate. No elements give the reduction's identity.
 * arg_reduce(values, indices, reduction, input, dim)
 *     MAX or MIN along a dimension that is not empty, kept with size 1. NaN wins, and then the first index.
 * scan(out, reduction, input, dim)
 *     The running SUM or PRODUCT, with elements converted to out's dtype.
 * sort(values, indices, input, dim, descending)
 *     Stable. NaN is the largest.
 * matmul(out, a, b, accumulate)
 *     out[p] = a[p] b[p], plus out[p] if `accumulate`. All three are 3-D, with one batch size and one dtype.
 * gather(out, input, dim, index)
 *     out[i][j] = input[index[i][j]][j] for dim 0, and so on. All have one rank, and index (int64) has out's
 *     sizes, none larger than input's except in `dim`. An index outside [0, size) is a KW_INVALID error.
 * scatter(out, reduction, source, dim, index)
 *     out[index[i][j]][j] = reduction(itself, source[i][j]), in order of i. source has out's dtype and index's
 *     sizes. Indices are checked as for gather. */
#pragma once

#include <keyway/base.h>

/* MAX and MIN pass NaN on. For bool, SUM and MAX are "any", and PRODUCT and MIN are "all". */
typedef enum kw_reduction {
    KW_REDUCE_SUM,
    KW_REDUCE_PRODUCT,
    KW_REDUCE_MAX,
    KW_REDUCE_MIN,
    KW_REDUCE_REPLACE /* For scatter only: the last one stays. */
} kw_reduction;

/* The rows of expressions.def. New ones only go at the end. */
typedef enum kw_expression {
#define KW_EXPRESSION(NAME, ...) KW_EXPR_##NAME,
#include <keyway/expressions.def>
#undef KW_EXPRESSION
} kw_expression;

enum { KW_MAX_OPERANDS = 4 };

/* Whether an integer expression fails where its second operand is zero. */
static inline bool kw_expression_divides(kw_expression expression) {
    return expression >= KW_EXPR_DIV_TRUNC && expression <= KW_EXPR_REMAINDER;
}

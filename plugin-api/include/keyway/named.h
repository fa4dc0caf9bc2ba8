/* Named tensors, from the `named` plugin. Its operators take names as a list of string values.
 *
 * Each dimension has a unique name or none, written "*". A name is made of letters, digits and underscores, and
 * does not start with a digit. named::names returns them. These give views, and in their lists one "..." stands for
 * the dimensions that the list leaves out:
 * - refine_names names unnamed dimensions. It cannot change or remove a name.
 * - rename sets any names, or none if given None.
 * - align_to puts the dimensions in the order given, with a dimension of size 1 for each new name.
 *
 * Other operators pass names on:
 * - Pointwise ones and copy_ unify them from the right: none matches anything, and two different names are an
 *   error.
 * - Reductions drop those of the reduced dimensions, unless keepdim. all, any, logsumexp, max, mean, min, prod,
 *   std, sum, var and var_mean have overloads that take names.
 * - permute, transpose, t and movedim move them with their dimensions. transpose also takes names.
 * - mm, bmm, mv, dot, addmm, baddbmm, matmul, linear and outer unify the batch's, and keep those of rows and
 *   columns. The summed dimensions need not match.
 * - clone, to, contiguous, detach, conj, fill_, zeros_like and the like keep them.
 * - Other composites do what their steps do. Any other operator that returns or writes a tensor is refused with
 *   KW_UNSUPPORTED; drop the names with rename first.
 *
 * A tensor written in place takes the unified names, and an `out` tensor takes the result's. A result that would
 * have a name twice is an error, raised before anything is written. */
#pragma once

#include <keyway/value.h>

/* The scope owns the list, which borrows the strings. "*" stands for no name. */
static inline kw_values kw_dimnames(kw_scope *s, kw_names names) {
    kw_value *items = (kw_value *)kw_alloc(s, (size_t)names.n, sizeof *items);
    kw_values list = {items, items ? names.n : 0};
    for (int64_t i = 0; i < list.n; i++) items[i] = kw_string_value(names.at[i]);
    return list;
}

/* kw_refine_names(s, x, KW_DIMNAMES(s, "batch", "...")) */
#define KW_DIMNAMES(s, ...) kw_dimnames(s, KW_NAMES(__VA_ARGS__))

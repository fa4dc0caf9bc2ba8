/* For the operators of the `named` plugin, which take names as a list of string values. */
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

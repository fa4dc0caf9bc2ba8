/* Finds the operator that a variant comes from. Overload names do not correspond (pow_.Scalar comes from
 * pow.Tensor_Scalar), so overloads are told apart by their arguments' types. */
#include "variants.h"
#include <keyway/private/words.h>
#include <stdlib.h>
#include <string.h>

/* Sorted by name, so the overloads of an operator are neighbours. */
typedef struct op_list {
    const kw_op *const *at;
    int64_t n;
} op_list;

/* Sorted by the operator's address, and never freed: like the operators, it lives as long as the process. */
static variant *variants;
static size_t n_variants;

static const char foreach_prefix[] = "aten::_foreach_";

static bool ends_with(const char *text, const char *end) {
    size_t length = strlen(text);
    return length >= strlen(end) && strcmp(text + length - strlen(end), end) == 0;
}

static const char *without_last(kw_scope *s, const char *text, size_t count) {
    return kw_format(s, "%.*s", (int)(strlen(text) - count), text);
}

static int32_t count_inputs(const kw_schema *schema) {
    int32_t n = schema->n_args;
    while (n > 0 && schema->args[n - 1].written && schema->args[n - 1].keyword_only) n--;
    return n;
}

static bool same_type(const kw_param *given, const kw_param *taken, bool by_item) {
    int depth = by_item && given->list_depth > 0 ? given->list_depth - 1 : given->list_depth;
    return given->tag == taken->tag && given->is_scalar == taken->is_scalar && depth == taken->list_depth &&
           given->optional == taken->optional;
}

static bool takes_inputs_of(const kw_schema *candidate, const kw_schema *schema, bool by_item) {
    int32_t n = count_inputs(schema);
    for (int32_t i = 0; i < candidate->n_args; i++) {
        const kw_param *taken = &candidate->args[i];
        if (i < n ? !same_type(&schema->args[i], taken, by_item) : !taken->has_default) return false;
    }
    return candidate->n_args >= n;
}

static int64_t first_not_before(op_list ops, const char *name) {
    int64_t low = 0;
    for (int64_t high = ops.n; low < high;) {
        int64_t middle = (low + high) / 2;
        if (strcmp(kw_op_name(ops.at[middle]), name) < 0) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* The overload of `base` that takes the inputs of `op`, and the fewest others. */
static const kw_op *overload_for(op_list ops, const char *base, const kw_op *op, bool by_item) {
    size_t length = strlen(base);
    const kw_op *best = NULL;
    for (int64_t i = first_not_before(ops, base); i < ops.n; i++) {
        const char *name = kw_op_name(ops.at[i]);
        if (strncmp(name, base, length) != 0 || (name[length] != '\0' && name[length] != '.')) break;
        const kw_schema *candidate = kw_op_schema(ops.at[i]);
        if (!takes_inputs_of(candidate, kw_op_schema(op), by_item)) continue;
        if (!best || candidate->n_args < kw_op_schema(best)->n_args) best = ops.at[i];
    }
    return best;
}

/* add_ gives add, and __iand__ gives __and__. NULL for any other form. */
static const char *name_out_of_place(kw_scope *s, const char *base) {
    static const char dunder_prefix[] = "aten::__i";
    if (strncmp(base, dunder_prefix, strlen(dunder_prefix)) == 0) {
        return kw_format(s, "aten::__%s", base + strlen(dunder_prefix));
    }
    return ends_with(base, "_") ? without_last(s, base, 1) : NULL;
}

/* The operator that gives as results what `op` writes, or what it copies. */
static variant functional_counterpart(kw_scope *s, op_list ops, const kw_op *op, const char *base) {
    const kw_schema *schema = kw_op_schema(op);
    int32_t n_outs = schema->n_args - count_inputs(schema);
    if (n_outs > 0) {
        const kw_op *source = overload_for(ops, base, op, false);
        return (variant){op, VARIANT_OUT, source && kw_op_schema(source)->n_results == n_outs ? source : NULL};
    }
    if (schema->writes && schema->args[0].written && name_out_of_place(s, base)) {
        /* Where the plain name means something else, as `normal` does, PyTorch appends "functional". */
        const kw_op *source = overload_for(ops, kw_format(s, "%sfunctional", base), op, false);
        if (!source) source = overload_for(ops, name_out_of_place(s, base), op, false);
        return (variant){op, kw_op_has_tag(op, "inplace_view") ? VARIANT_IN_PLACE_VIEW : VARIANT_IN_PLACE, source};
    }
    if (ends_with(base, "_copy")) {
        const kw_op *source = overload_for(ops, without_last(s, base, strlen("_copy")), op, false);
        return (variant){op, VARIANT_COPY, source && kw_op_schema(source)->is_view ? source : NULL};
    }
    return (variant){op};
}

static void classify(kw_scope *s, op_list ops, const kw_op *op) {
    const char *name = kw_op_name(op);
    const char *base = strndupa(name, strcspn(name, "."));
    variant found = functional_counterpart(s, ops, op, base);
    if (found.source) kw_register_property(s, name, "functional", found.source);
    if (strncmp(base, foreach_prefix, strlen(foreach_prefix)) == 0) {
        const char *item_base = kw_format(s, "aten::%s", base + strlen(foreach_prefix));
        /* PyTorch has these two in place only for lists. */
        if (has_word("maximum_ minimum_", base + strlen(foreach_prefix)))
            item_base = strstr(item_base, "max") ? "aten::clamp_min_" : "aten::clamp_max_";
        found = (variant){op, VARIANT_EACH, overload_for(ops, item_base, op, true)};
    }
    if (!found.source) return;
    found.is_pointwise = kw_op_has_tag(aten_meant_by(s, found.source), "pointwise");
    variants[n_variants++] = found;
}

static int by_address(const void *a, const void *b) {
    uintptr_t left = (uintptr_t)((const variant *)a)->op;
    uintptr_t right = (uintptr_t)((const variant *)b)->op;
    return (left > right) - (left < right);
}

static int by_name(const void *a, const void *b) {
    return strcmp(kw_op_name(*(const kw_op *const *)a), kw_op_name(*(const kw_op *const *)b));
}

void aten_find_variants(kw_scope *s, const kw_op **ops, int64_t n_ops) {
    if (!kw_ok(s)) return;
    qsort(ops, n_ops, sizeof *ops, by_name);
    free(variants); /* Of an earlier init that failed. */
    n_variants = 0;
    variants = calloc(n_ops, sizeof *variants);
    if (!variants) return kw_fail(s, KW_OUT_OF_MEMORY, "no memory for the table of variants");
    for (int64_t i = 0; i < n_ops && kw_ok(s); i++) classify(s, (op_list){ops, n_ops}, ops[i]);
    qsort(variants, n_variants, sizeof *variants, by_address);
}

const variant *aten_variant_of(const kw_op *op) {
    return bsearch(&(variant){op}, variants, n_variants, sizeof *variants, by_address);
}

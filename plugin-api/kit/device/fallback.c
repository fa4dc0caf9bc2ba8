#include "fallback.h"

#include "../dense.h"
#include "devices.h"
#include "graph/effects.h"
#include "mirror.h"
#include "narrow.h"
#include "products.h"

#include <errno.h>
#include <keyway/inspect.h>
#include <keyway/private/clock.h>
#include <keyway/private/op_lists.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct tally {
    kw_fallback_info info;
    struct tally *next;
} tally;

static tally *tallies;

static const char *arguments_text(kw_call *c) {
    return kw_value_text(kw_call_scope(c), kw_list_value((kw_values){c->args, c->n_args}));
}

/* The caller holds the lock. NULL for want of memory. */
static tally *tally_of(kw_call *c) {
    tally *found = tallies;
    while (found && (found->info.op != c->op || found->info.backend != kw_call_key(c))) found = found->next;
    if (found || !(found = lasting_memory(kw_call_scope(c), sizeof *found))) return found;
    *found = (tally){{c->op, kw_call_key(c), .example = strdup(arguments_text(c)) ?: ""}, tallies};
    return tallies = found;
}

/* Whether it is the operator's first. */
static bool count_call(kw_call *c, int64_t bytes, double milliseconds) {
    lock_devices();
    tally *counted = tally_of(c);
    bool is_first = counted && counted->info.n_calls++ == 0;
    if (counted) {
        counted->info.bytes_copied += bytes;
        counted->info.milliseconds += milliseconds;
    }
    unlock_devices();
    return is_first;
}

static void fall_back(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    fallback_policy policy = *(const fallback_policy *)c->data;
    restore_wide_arguments(c);
    kw_device device = kw_call_device(c);
    if (policy == FALLBACK_ERROR) {
        const char *name = kw_device_text(s, device);
        kw_fail(s, KW_UNSUPPORTED, "%s has no kernel for %s, and `fallback = error` forbids running it on the CPU",
                name, arguments_text(c));
    }
    /* Work that was queued earlier is not this operator's cost. */
    kw_stream_synchronize(s, kw_current_stream(s, device));
    if (!kw_ok(s)) return;
    double start = milliseconds();
    int64_t bytes = run_on_host(c, device);
    if (kw_ok(s) && count_call(c, bytes, milliseconds() - start) && policy == FALLBACK_WARN) {
        fprintf(stderr, "keyway: warning: %s runs on the CPU, as %s has no kernel for it\n", kw_op_name(c->op),
                kw_device_text(s, device));
    }
}

static bool is_on_one_device(kw_call *c) {
    kw_device device = kw_call_device(c);
    for (int i = 0; i < c->n_args; i++) {
        for (int64_t j = 0; j < kw_tensor_count(c->args[i]); j++) {
            const kw_tensor *t = kw_tensor_at(c->args[i], j);
            if (t && !(t->flags & KW_IS_WRAPPED_NUMBER) && !kw_same_device(t->device, device)) return false;
        }
    }
    return true;
}

/* Only the operator's rules know which mixes it allows, and where the results then belong. */
static void fall_back_unless_mixed(kw_call *c) {
    if (is_on_one_device(c)) return fall_back(c);
    kw_lower(c);
}

/* A lowering may want a temporary of a dtype that the device lacks, although the result has another. */
static void lower_or_fall_back(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_lower(c);
    if (kw_error_kind(s) != KW_UNSUPPORTED) return;
    kw_error_clear(s);
    c->n_returned = 0;
    fall_back(c);
}

static bool has_own_kernel(kw_scope *s, const kw_op *op, kw_key key) {
    const kw_entry_info *entry = kw_table_entry(s, op, key, 0);
    return entry && entry->outcome == KW_ENTRY_RUNS && !entry->is_fallback;
}

static bool has_a_primitive(kw_scope *s, kw_key key) {
    static const char *const primitives[] = {"prim::map",  "prim::matmul", "prim::reduce",  "prim::arg_reduce",
                                             "prim::scan", "prim::gather", "prim::scatter", "prim::sort",
                                             "prim::iota", "prim::random"};
    bool found = false;
    for (int64_t i = 0; i < KW_COUNT(primitives) && !found; i++) {
        found = has_own_kernel(s, kw_find_op(s, primitives[i]), key);
    }
    return found;
}

static bool multiplies_by_mm(kw_scope *s, kw_key key) {
    return has_own_kernel(s, kw_find_op(s, "aten::mm"), key) && !has_own_kernel(s, kw_find_op(s, "prim::matmul"), key);
}

/* Whether its decomposition leads to a kernel of the backend's, which makes that better than falling back whole. */
static bool leads_to_own_kernel(kw_scope *s, const kw_op *op, kw_key key) {
    const kw_op *functional = kw_op_property(op, "functional");
    if (functional && !kw_op_rules(op)->lowering && has_own_kernel(s, functional, key)) return true;
    return is_listed(op, ATEN_OPS("addmm_ addmm baddbmm_ baddbmm bmm einsum linear matmul mm.out tensordot")) &&
           multiplies_by_mm(s, key);
}

static bool runs_on_host(kw_scope *s, const kw_op *op) {
    const kw_entry_info *entry = kw_table_entry(s, op, kw_host_device().key, 0);
    return entry && entry->outcome == KW_ENTRY_RUNS;
}

static bool has_tensors(const kw_param *params, int32_t n) {
    for (int32_t i = 0; i < n; i++) {
        if (params[i].tag == KW_TAG_TENSOR) return true;
    }
    return false;
}

/* Whether the operator's rules at most allocate and copy, which any backend can do. */
static bool computes_nothing(const kw_op *op) {
    const kw_schema *schema = kw_op_schema(op);
    const char *name = kw_op_name(op);
    if (!has_tensors(schema->args, schema->n_args) && !has_tensors(schema->results, schema->n_results)) return true;
    return kw_op_rules(op)->metadata_only || schema->is_view || kw_op_has_tag(op, "copy") ||
           kw_op_has_tag(op, "uninitialized") || strcmp(name, "aten::clone") == 0 ||
           strcmp(name, "aten::_local_scalar_dense") == 0;
}

static kw_choice choose(kw_scope *s, const kw_op *op, kw_key key, const void *policy) {
    const kw_schema *schema = kw_op_schema(op);
    kw_choice on_host = {fall_back, policy, "fallback"};
    if (!schema) return (kw_choice){NULL};
    if (kw_op_has_tag(op, "primitive")) return on_host;
    kw_choice by_rules = choose_dense_rule(op, key, NULL);
    /* A copy must never pose as a view. */
    if (!by_rules.kernel)
        return schema->is_view || key == kw_host_device().key || !runs_on_host(s, op) ? by_rules : on_host;
    if (computes_nothing(op)) return by_rules;
    /* Under the label "decomposed", the compiler would follow the operator's rules instead. */
    if (is_listed(op, ATEN_OPS("addmm baddbmm bmm")) && !schema->writes && multiplies_by_mm(s, key))
        return (kw_choice){multiply_by_mm, NULL, "by mm"};
    if (!has_a_primitive(s, key) && leads_to_own_kernel(s, op, key)) return by_rules;

    uint64_t dtypes = kw_backend_of(key)->dtypes;
    bool lacks_random_words = dtypes && !(dtypes >> KW_INT64 & 1) && kw_op_has_tag(op, "random");
    if (lacks_random_words || !has_a_primitive(s, key)) {
        if (kw_op_has_tag(op, "mixed_devices")) on_host.kernel = fall_back_unless_mixed;
        return on_host;
    }
    /* What writes to its arguments cannot start again. */
    bool may_write = effects_of(op, NULL).written;
    bool may_start_again = dtypes && !may_write && *(const fallback_policy *)policy != FALLBACK_ERROR;
    return may_start_again ? (kw_choice){lower_or_fall_back, policy, by_rules.label} : by_rules;
}

kw_choice choose_with_fallback(const kw_op *op, kw_key key, const void *policy) {
    kw_scope scope = kw_scope_open();
    kw_choice choice = choose(&scope, op, key, policy);
    bool ran_out = kw_error_kind(&scope) == KW_OUT_OF_MEMORY;
    kw_scope_close(&scope);
    errno = ran_out ? ENOMEM : 0;
    return ran_out ? (kw_choice){NULL} : choice;
}

static int by_cost(const void *a, const void *b) {
    double x = (*(const kw_fallback_info *const *)a)->milliseconds;
    double y = (*(const kw_fallback_info *const *)b)->milliseconds;
    return (x < y) - (x > y);
}

int64_t kw_fallbacks(kw_scope *s, kw_key backend, const kw_fallback_info *const **list) {
    lock_devices();
    int64_t n = 0;
    for (const tally *each = tallies; each; each = each->next) n++;
    const kw_fallback_info **ranked = kw_alloc(s, n, sizeof(kw_fallback_info *));
    kw_fallback_info *copies = kw_alloc(s, n, sizeof *copies);
    n = 0;
    for (const tally *each = tallies; each && copies; each = each->next) {
        if (each->info.n_calls == 0 || (backend && each->info.backend != backend)) continue;
        copies[n] = each->info;
        ranked[n] = &copies[n];
        n++;
    }
    unlock_devices();
    if (n > 1) qsort(ranked, n, sizeof(kw_fallback_info *), by_cost);
    *list = ranked;
    return n;
}

void kw_reset_fallbacks(void) {
    lock_devices();
    for (tally *each = tallies; each; each = each->next) {
        each->info = (kw_fallback_info){each->info.op, each->info.backend, .example = each->info.example};
    }
    unlock_devices();
}

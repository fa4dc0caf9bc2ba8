/* The two halves of a wrapper's usual hook: the same call on inner tensors, and its results wrapped again. */
#include "layer.h"

typedef struct unwrapping {
    const kw_subclass *subclass;
    int64_t index;
} unwrapping;

static kw_tensor *unwrap(kw_scope *s, kw_tensor *t, void *data) {
    const unwrapping *wanted = data;
    const kw_parts *parts = parts_of(t);
    if (!parts || !descends_from(parts->subclass, wanted->subclass)) return t;
    bool exists = KW_CHECK(s, wanted->index >= 0 && wanted->index < parts->inner.n, "a %s has no inner tensor %" PRId64,
                           parts->subclass->name, wanted->index);
    return exists ? parts->inner.at[wanted->index] : t;
}

static bool check_in_subclass(kw_call *c) {
    return KW_CHECK(&c->scope, kw_this_hook(c)->subclass, "only the hook of a subclass has inner tensors");
}

kw_values call_inner(kw_call *c, int64_t index) {
    kw_scope *s = kw_call_scope(c);
    if (!check_in_subclass(c)) return (kw_values){0};
    unwrapping wanted = {kw_this_hook(c)->subclass, index};
    kw_value args[KW_MAX_ARGS];
    for (int i = 0; i < c->n_args; i++) args[i] = kw_map_tensors(s, c->args[i], unwrap, &wanted);
    kw_value *results = kw_alloc(s, c->n_results, sizeof *results);
    if (kw_ok(s)) kw_dispatch(s, c->op, args, c->n_args, results, c->n_results);
    return (kw_values){results, kw_ok(s) ? c->n_results : 0};
}

/* Walks the tensors of one result of the first call, in step with that result of the others. */
typedef struct zipper {
    const kw_values *results;
    int result;
    int64_t next;
    kw_tensor **inner;
    kw_parts parts;
} zipper;

static kw_tensor *wrap_next(kw_scope *s, kw_tensor *first, void *data) {
    zipper *z = data;
    kw_value firsts = z->results[0].at[z->result];
    while (z->next < kw_tensor_count(firsts) && kw_tensor_at(firsts, z->next) != first) z->next++; /* Not tensors. */
    for (int64_t i = 0; i < z->parts.inner.n; i++) {
        kw_value v = z->results[i].at[z->result];
        z->inner[i] = z->next < kw_tensor_count(v) ? kw_tensor_at(v, z->next) : NULL;
    }
    z->next++;
    return wrap_parts(s, &z->parts);
}

void return_wrapped(kw_call *c, const kw_values *results, int64_t n_inner) {
    kw_scope *s = kw_call_scope(c);
    const kw_hook *hook = kw_this_hook(c);
    kw_tensor **inner = kw_alloc(s, n_inner, sizeof *inner);
    if (!check_in_subclass(c) || !KW_CHECK(s, n_inner > 0, "there are no results to wrap")) return;
    zipper z = {results, .inner = inner, .parts = {hook->subclass, {inner, n_inner}, hook->state}};
    for (; z.result < c->n_results; z.result++) {
        z.next = 0;
        kw_return_value(c, kw_map_tensors(s, results[0].at[z.result], wrap_next, &z));
    }
}

/* The Autograd kernel: passes a call down, and gives its results history. */
#include "plan.h"

enum { FEW_TENSORS = 16 };

/* The tensors in some values, lists flattened. A parameter that is one tensor has a place even if it is None. */
typedef struct flat_tensors {
    kw_tensors list;
    uint32_t starts[KW_MAX_ARGS + 1];
    kw_tensor *few[FEW_TENSORS];
} flat_tensors;

static __attribute__((noinline)) void flatten_lists(kw_scope *s, flat_tensors *to, kw_values values, uint64_t singles) {
    uint32_t n = 0;
    for (int64_t i = 0; i < values.n; i++) {
        to->starts[i] = n;
        n += singles >> i & 1 ? 1 : kw_tensor_count(values.at[i]);
    }
    to->starts[values.n] = n;
    kw_tensor **items = n <= FEW_TENSORS ? to->few : kw_alloc(s, n, sizeof *items);
    to->list = (kw_tensors){items, items ? n : 0};
    for (int64_t i = 0; items && i < values.n; i++) {
        for (uint32_t j = to->starts[i]; j < to->starts[i + 1]; j++)
            items[j] = kw_tensor_at(values.at[i], j - to->starts[i]);
    }
}

static inline void flatten(kw_scope *s, flat_tensors *to, kw_values values, uint64_t singles) {
    if (values.n > FEW_TENSORS) return flatten_lists(s, to, values, singles);
    uint32_t n = 0;
    for (int64_t i = 0; i < values.n; i++) {
        const kw_value *v = &values.at[i];
        to->starts[i] = n;
        if (v->tag == KW_TAG_TENSOR || (v->tag == KW_TAG_NONE && singles >> i & 1)) {
            to->few[n++] = v->tensor;
        } else if (v->tag >= KW_TAG_TENSORS || singles >> i & 1) {
            return flatten_lists(s, to, values, singles);
        }
    }
    to->starts[values.n] = n;
    to->list = (kw_tensors){to->few, n};
}

static inline uint32_t flags_of(const kw_value *args, uint64_t singles, uint64_t others) {
    uint32_t flags = 0;
    FOR_EACH_BIT(i, singles) flags |= args[i].tensor ? args[i].tensor->flags : 0;
    FOR_EACH_BIT(i, others) {
        for (int64_t j = 0; j < kw_tensor_count(args[i]); j++) {
            const kw_tensor *t = kw_tensor_at(args[i], j);
            if (t) flags |= t->flags;
        }
    }
    return flags;
}

/* Refreshes the views among the arguments, and says whether any argument then takes part in a graph. */
static bool views_need_history(kw_call *c, const plan *p) {
    bool needed = false;
    FOR_EACH_BIT(i, p->single_args | p->other_args) {
        for (int64_t j = 0; j < kw_tensor_count(c->args[i]); j++) {
            kw_tensor *t = kw_tensor_at(c->args[i], j);
            if (!t) continue;
            refresh_view(&c->scope, t);
            needed |= p->written_args >> i & 1 ? write_needs_history(t) : t->flags & KW_REQUIRES_GRAD;
        }
    }
    return needed;
}

static inline void pass_down(kw_call *c, const plan *p, kw_kernel below) {
    if (below) return track_call(c, p, below);
    /* A backend's kernel for a composite must not make hooks see other operators than PyTorch's would. */
    if (p->is_implicit && p->has_decomposition && c->keys & p->python) return kw_decompose(c);
    kw_redispatch_with(c, NULL, p->guard);
}

static bool applies(const plan *p, reading r, const kw_value *args) {
    if (r.condition < 0) return true;
    if (args[r.condition].tag == KW_TAG_BOOL) return !args[r.condition].i;
    uint64_t bit = 1ULL << r.condition;
    return flags_of(args, p->single_args & bit, p->other_args & bit) & KW_REQUIRES_GRAD;
}

/* A bit for each argument, and for each of the first tensor results, that backward will read. */
typedef struct to_save {
    uint64_t args, results;
} to_save;

static inline to_save choose_saved(const plan *p, const kw_value *args) {
    to_save chosen = {p->saves_every_input ? UINT64_MAX : 0};
    for (int i = 0; i < p->n_reads; i++) {
        reading r = p->reads[i];
        if (applies(p, r, args)) *(r.is_result ? &chosen.results : &chosen.args) |= 1ULL << r.position;
    }
    chosen.args &= p->single_args | p->other_args;
    return chosen;
}

/* The node of a call that has been made. It keeps the arguments that are not one tensor, and for a list of
 * tensors a KW_TAG_REF with its length. */
static inline __attribute__((always_inline)) node *record_node(kw_scope *s, const plan *p, const kw_value *args,
                                                               const flat_tensors *inputs, kw_tensors results,
                                                               to_save saved) {
    kw_value values[KW_MAX_ARGS];
    int n_values = 0;
    for (int i = 0; i < p->schema->n_args; i++) {
        if (p->single_args >> i & 1) continue;
        bool is_list = args[i].tag == KW_TAG_TENSORS;
        values[n_values++] = is_list ? kw_tagged(KW_TAG_REF, args[i].n) : args[i];
    }
    node *n = new_node(s, &(node_spec){&p->kind, inputs->list, results, 0, {values, n_values}, p->keeps_strides});
    if (!n) return NULL;
    FOR_EACH_BIT(i, saved.args) {
        for (uint32_t j = inputs->starts[i]; j < inputs->starts[i + 1]; j++) {
            save_input(s, &n->operands[j], inputs->list.at[j]);
        }
    }
    FOR_EACH_BIT(i, saved.results) {
        if (i >= n->n_outputs) break;
        operand *result = &n->operands[n->n_inputs + i];
        if (is_differentiable(p, results, (int64_t)i)) {
            save_result(s, result, results.at[i], i);
        } else {
            save_input(s, result, results.at[i]); /* It gets no history, so it cannot hold this node. */
        }
    }
    return n;
}

/* A kernel may give an argument back as its result, but that has a history of its own. */
static kw_tensor *set_apart(kw_scope *s, kw_tensor *t, void *inputs) {
    return t->flags & KW_REQUIRES_GRAD || position_in(*(kw_tensors *)inputs, t) >= 0 ? stand_in(s, t) : t;
}

static void record_functional(kw_call *c, const plan *p, kw_kernel below) {
    kw_scope *s = kw_call_scope(c);
    pass_down(c, p, below);
    if (!kw_ok(s) || c->n_returned != c->n_results) return;
    flat_tensors inputs, results;
    flatten(s, &inputs, (kw_values){c->args, c->n_args}, p->single_args);
    for (int i = 0; i < c->n_results; i++) {
        kw_value *v = &c->results[i];
        if (v->tag == KW_TAG_TENSOR) {
            v->tensor = set_apart(s, v->tensor, &inputs.list);
        } else {
            *v = kw_map_tensors(s, *v, set_apart, &inputs.list);
        }
    }
    flatten(s, &results, (kw_values){c->results, c->n_results}, p->single_results);
    node *n = NULL;
    for (int64_t i = 0; i < results.list.n; i++) {
        if (!is_differentiable(p, results.list, i)) continue;
        if (!n) n = record_node(s, p, c->args, &inputs, results.list, choose_saved(p, c->args));
        set_history(s, results.list.at[i], (edge){n, i});
    }
}

/* What backward will read must outlast the write. */
static kw_tensor *copy_if_overwritten(kw_scope *s, kw_tensor *t, void *data) {
    const kw_tensors *written = data;
    for (int64_t i = 0; i < written->n; i++) {
        if (written->at[i] && written->at[i]->storage == t->storage) return kw_clone(s, t);
    }
    return t;
}

static void flatten_written(kw_call *c, const plan *p, flat_tensors *written) {
    kw_value values[KW_MAX_ARGS];
    int n = 0;
    FOR_EACH_BIT(i, p->written_args) values[n++] = c->args[i];
    flatten(kw_call_scope(c), written, (kw_values){values, n}, 0);
}

/* With no derivative to say otherwise, what the call wrote and did not return depends on its inputs too. */
static void record_unreturned(kw_call *c, const plan *p, const flat_tensors *inputs, kw_tensors written,
                              kw_tensors results) {
    kw_scope *s = kw_call_scope(c);
    node *n = NULL;
    for (int64_t i = 0; i < written.n; i++) {
        if (!is_differentiable(p, written, i) || position_in(results, written.at[i]) >= 0) continue;
        if (!n) n = record_node(s, p, c->args, inputs, written, (to_save){0});
        rewrite_history(s, written.at[i], (edge){n, i});
    }
}

static void record_write(kw_call *c, const plan *p, kw_kernel below) {
    kw_scope *s = kw_call_scope(c);
    flat_tensors written, inputs, results;
    flatten_written(c, p, &written);
    for (int64_t i = 0; i < written.list.n; i++) {
        if (written.list.at[i] && !check_rewritable(s, written.list.at[i])) return;
    }
    to_save saved = choose_saved(p, c->args);
    kw_value before[KW_MAX_ARGS];
    for (int i = 0; i < c->n_args; i++) before[i] = c->args[i];
    FOR_EACH_BIT(i, saved.args) before[i] = kw_map_tensors(s, before[i], copy_if_overwritten, &written.list);
    pass_down(c, p, below);
    if (!kw_ok(s) || c->n_returned != c->n_results) return;

    flatten(s, &inputs, (kw_values){before, c->n_args}, p->single_args);
    flatten(s, &results, (kw_values){c->results, c->n_results}, p->single_results);
    node *n = record_node(s, p, before, &inputs, results.list, saved);
    if (!has_own_formula(p)) record_unreturned(c, p, &inputs, written.list, results.list);
    for (int64_t i = 0; i < results.list.n; i++) {
        kw_tensor *t = results.list.at[i];
        if (!is_differentiable(p, results.list, i)) continue;
        (position_in(written.list, t) >= 0 ? rewrite_history : set_history)(s, t, (edge){n, i});
    }
}

/* No element changes, so a base keeps its history. The node needs the sizes that the tensor had before. */
static void record_inplace_view(kw_call *c, const plan *p, kw_kernel below) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    if (!KW_CHECK(s, has_own_formula(p), "cannot resize %s, which requires grad", kw_tensor_text(s, self)) ||
        !check_rewritable(s, self)) {
        return;
    }
    kw_value before[KW_MAX_ARGS];
    for (int i = 0; i < c->n_args; i++) before[i] = c->args[i];
    before[0].tensor = stand_in(s, self);
    set_history(s, before[0].tensor, history_of(self));
    pass_down(c, p, below);
    flat_tensors inputs;
    flatten(s, &inputs, (kw_values){before, c->n_args}, p->single_args);
    replace_history(s, self, (edge){record_node(s, p, before, &inputs, KW_TENSORS(self), (to_save){0})});
}

static void detach_in_place(kw_call *c, const plan *p, kw_kernel below) {
    pass_down(c, p, below);
    forget_view(&c->scope, kw_arg_tensor(c, 0));
    replace_history(&c->scope, kw_arg_tensor(c, 0), (edge){0});
}

static __attribute__((noinline)) void record(kw_call *c, const plan *p, kw_kernel below, uint32_t flags) {
    kw_scope *s = kw_call_scope(c);
    if (p->is_detach) return detach_in_place(c, p, below);
    if (!kw_grad_enabled(s) || (flags & KW_IS_VIEW && !views_need_history(c, p))) return pass_down(c, p, below);
    if (!kw_ok(s) || (!below && !kw_check_order(c))) return;
    bool is_under_transform = below && p->has_decomposition && !has_own_formula(p);
    if (p->method == REFUSES) {
        kw_fail(s, KW_INVALID,
                "out= arguments do not support automatic differentiation, but an argument requires grad");
    } else if (p->method == DECOMPOSES || is_under_transform) {
        kw_decompose(c);
    } else if (p->is_inplace_view) {
        record_inplace_view(c, p, below);
    } else if (p->written_args) {
        record_write(c, p, below);
    } else {
        record_functional(c, p, below);
    }
}

static inline void serve(kw_call *c, const plan *p, kw_kernel below) {
    uint32_t flags = flags_of(c->args, p->single_args, p->other_args);
    if (flags & (KW_REQUIRES_GRAD | KW_IS_VIEW)) return record(c, p, below, flags);
    pass_down(c, p, below);
}

static __attribute__((noinline)) void serve_with_redispatch(kw_call *c) {
    serve(c, c->data, NULL);
}

/* With nothing to record, a simple operator that goes straight to a dense backend needs no guard below it. */
void autograd_kernel(kw_call *c) {
    const plan *p = c->data;
    if (c->keys & p->detours) return serve_with_redispatch(c);
    const kw_value *v = c->args;
    for (uint64_t left = p->single_args; left; left >>= 1, v++) {
        if (v->tag == KW_TAG_TENSOR && v->tensor->flags & (KW_REQUIRES_GRAD | KW_IS_VIEW))
            return serve_with_redispatch(c);
    }
    kw_fallthrough(c);
}

void record_call(kw_call *c, kw_kernel below) {
    const plan *p = plan_for(c->op);
    if (!p) return kw_fail(&c->scope, KW_OUT_OF_MEMORY, "no memory for its plan");
    if (p->method == PASSES) return track_call(c, p, below);
    serve(c, p, below);
}

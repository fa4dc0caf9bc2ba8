/* vjp: runs a function in a grad level, which its pullback enters again for each backward pass. */
#include "transforms.h"

#include <keyway/autograd.h>

typedef struct pullback {
    kw_object object;
    level *level;
    kw_value inputs, outputs; /* The level's wrappers, which hold the history. */
} pullback;

static void destroy_pullback(kw_object *object) {
    pullback *p = (pullback *)object;
    kw_object_release(p->level);
    kw_value_release(p->inputs);
    kw_value_release(p->outputs);
}

static const kw_type pullback_type = {"Pullback", destroy_pullback};

/* The level differentiates even where its caller has gradients off. */
static void enter_grad_level(kw_scope *s, level *l) {
    enter_level(s, l);
    kw_set_inference_mode(s, false);
}

static bool is_followed(kw_scope *s, const level *l, kw_tensor *t) {
    return wrapper_at(l, t) && kw_requires_grad(s, t);
}

static bool check_cotangents(kw_scope *s, kw_tensors outputs, kw_tensors cotangents) {
    (void)KW_CHECK(s, cotangents.n == outputs.n, "the pullback needs %" PRId64 " cotangents, but got %" PRId64,
                   outputs.n, cotangents.n);
    for (int64_t i = 0; i < outputs.n && kw_ok(s); i++) {
        const kw_tensor *output = outputs.at[i], *cotangent = cotangents.at[i];
        if (!output || !cotangent) continue;
        (void)KW_CHECK(s, kw_same_ints(kw_sizes(output), kw_sizes(cotangent)),
                       "cotangent %" PRId64 " is %s, but its output is %s", i, kw_tensor_text(s, cotangent),
                       kw_tensor_text(s, output));
    }
    return kw_ok(s);
}

/* The gradient of each input that is followed, or NULL. The pass makes history, which the outer levels need. */
static kw_tensors run_backward(kw_scope *s, const pullback *p, kw_tensors cotangents) {
    kw_tensors outputs = as_tensors(p->outputs), inputs = as_tensors(p->inputs);
    kw_tensor **roots = kw_alloc(s, outputs.n, sizeof *roots);
    kw_tensor **seeds = kw_alloc(s, outputs.n, sizeof *seeds);
    kw_tensor **leaves = kw_alloc(s, inputs.n, sizeof *leaves);
    int64_t n_roots = 0, n_leaves = 0;
    for (int64_t i = 0; i < outputs.n && kw_ok(s); i++) {
        if (!cotangents.at[i] || !is_followed(s, p->level, outputs.at[i])) continue;
        roots[n_roots] = outputs.at[i];
        seeds[n_roots++] = wrap_captured(s, p->level, cotangents.at[i]);
    }
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) {
        if (is_followed(s, p->level, inputs.at[i])) leaves[n_leaves++] = inputs.at[i];
    }
    if (n_roots == 0 || n_leaves == 0) return (kw_tensors){NULL, 0};
    kw_backward_options options = {sizeof options, {seeds, n_roots}, .create_graph = true, .allow_unused = true};
    return kw_gradients(s, (kw_tensors){roots, n_roots}, (kw_tensors){leaves, n_leaves}, &options);
}

static kw_tensors pull_back(kw_scope *caller, kw_tensors cotangents, void *data) {
    const pullback *p = data;
    kw_tensors inputs = as_tensors(p->inputs);
    if (!check_cotangents(caller, as_tensors(p->outputs), cotangents)) return (kw_tensors){NULL, 0};
    kw_scope scope = kw_scope_within(caller), *s = &scope;
    enter_grad_level(s, p->level);
    kw_tensors found = run_backward(s, p, cotangents);
    kw_tensor **grads = kw_alloc(s, inputs.n, sizeof *grads);
    for (int64_t i = 0, next = 0; i < inputs.n && kw_ok(s); i++) {
        if (!is_followed(s, p->level, inputs.at[i])) continue;
        kw_tensor *grad = next < found.n ? found.at[next++] : NULL;
        grads[i] = unwrap(p->level, grad ?: kw_zeros_like(s, inputs.at[i]));
    }
    return close_keeping(s, (kw_tensors){grads, inputs.n});
}

static kw_tensor *make_leaf(kw_scope *s, kw_tensor *primal, void *l) {
    kw_tensor *t = wrap(s, l, primal);
    return t && kw_is_inexact(t->dtype) ? kw_set_requires_grad(s, t, true) : t;
}

kw_tensors vjp(kw_scope *caller, kw_closure f, kw_tensors primals, kw_closure *result) {
    level *l = level_new(caller, LEVEL_GRAD);
    pullback *p = kw_object_new(caller, &pullback_type, sizeof *p);
    if (!p) return (kw_tensors){NULL, 0};
    p->level = kw_object_retain(l);
    *result = (kw_closure){pull_back, p, &p->object};

    kw_scope scope = kw_scope_within(caller), *s = &scope;
    enter_grad_level(s, l);
    p->inputs = kw_value_own(s, kw_map_tensors(s, kw_tensors_value(primals), make_leaf, l));
    p->outputs = kw_value_own(s, kw_tensors_value(kw_apply(s, f, as_tensors(p->inputs))));
    return close_keeping(s, as_tensors(unwrap_all(s, l, p->outputs)));
}

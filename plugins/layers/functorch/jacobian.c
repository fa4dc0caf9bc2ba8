/* grad, jacrev, jacfwd and hessian, in terms of vjp, jvp and vmap. */
#include "transforms.h"

#include <keyway/private/sized.h>

typedef struct request {
    kw_closure f;
    kw_func_options options;
    kw_tensors inputs;
} request;

/* The derivatives, and all of the function's outputs. */
typedef struct answer {
    kw_tensors derivatives, outputs;
} answer;

static kw_tensors part(kw_tensors list, int64_t begin, int64_t end) {
    return (kw_tensors){list.at ? list.at + begin : NULL, end - begin};
}

static kw_tensors joined(kw_scope *s, kw_tensors a, kw_tensors b) {
    return tensors_in(s, KW_VALUES(kw_tensors_value(a), kw_tensors_value(b)));
}

static int64_t position(const request *r, int64_t k) {
    int64_t at = r->options.argnums.at[k];
    return at < 0 ? at + r->inputs.n : at;
}

static void check_differentiable(kw_scope *s, const kw_tensor *t, const char *role, int64_t i, bool may_be_complex) {
    bool fits = t && (may_be_complex ? kw_is_inexact(t->dtype) : kw_dtype_kind(t->dtype) == KW_KIND_FLOAT);
    (void)KW_CHECK(s, fits, "%s %" PRId64 " must be a %s tensor to be differentiated, but is %s", role, i,
                   may_be_complex ? "float or complex" : "float", kw_tensor_text(s, t));
}

static kw_tensors chosen_inputs(kw_scope *s, const request *r, bool may_be_complex) {
    kw_ints argnums = r->options.argnums;
    kw_tensor **chosen = kw_alloc(s, argnums.n, sizeof *chosen);
    for (int64_t k = 0; k < argnums.n && kw_ok(s); k++) {
        int64_t at = position(r, k);
        bool is_new = true;
        for (int64_t earlier = 0; earlier < k; earlier++) is_new &= position(r, earlier) != at;
        if (!KW_CHECK(s, at >= 0 && at < r->inputs.n && is_new,
                      "argnums %s must name different ones of %" PRId64 " inputs", kw_ints_text(s, argnums),
                      r->inputs.n)) {
            break;
        }
        chosen[k] = r->inputs.at[at];
        check_differentiable(s, chosen[k], "input", at, may_be_complex);
    }
    return (kw_tensors){chosen, kw_ok(s) ? argnums.n : 0};
}

/* f, as a function of the chosen inputs alone. */
static kw_tensors call_with_chosen(kw_scope *s, kw_tensors chosen, void *data) {
    request *r = data;
    kw_tensors all = joined(s, r->inputs, (kw_tensors){NULL, 0});
    for (int64_t k = 0; k < chosen.n && kw_ok(s); k++) ((kw_tensor **)all.at)[position(r, k)] = chosen.at[k];
    kw_tensors outputs = kw_apply(s, r->f, all);
    for (int64_t i = 0; r->options.n_aux == AUX_FROM_NULL; i++) {
        if (i == outputs.n || !outputs.at[i]) r->options.n_aux = outputs.n - i;
    }
    (void)KW_CHECK(s, outputs.n > r->options.n_aux,
                   "the function gave %" PRId64 " outputs, which leaves none to differentiate beside %" PRId64
                   " auxiliary ones",
                   outputs.n, r->options.n_aux);
    return outputs;
}

/* The outputs that are differentiated. */
static kw_tensors main_outputs(kw_scope *s, const request *r, kw_tensors outputs) {
    kw_tensors main = part(outputs, 0, kw_ok(s) ? outputs.n - r->options.n_aux : 0);
    for (int64_t i = 0; i < main.n; i++) check_differentiable(s, main.at[i], "output", i, false);
    return part(main, 0, kw_ok(s) ? main.n : 0);
}

/* `first`, then NULLs up to a length of `n`. */
static kw_tensors padded(kw_scope *s, kw_tensors first, int64_t n) {
    kw_tensor **none = kw_alloc(s, n - first.n, sizeof *none);
    return joined(s, first, (kw_tensors){none, n - first.n});
}

static answer gradient(kw_scope *s, request *r) {
    kw_closure pullback = {NULL};
    kw_tensors outputs = vjp(s, (kw_closure){call_with_chosen, r}, chosen_inputs(s, r, true), &pullback);
    kw_tensors main = main_outputs(s, r, outputs);
    if (!KW_CHECK(s, main.n == 1 && main.at[0]->dim == 0, "grad needs one 0-dim output, but got %s; use vjp or jacrev",
                  kw_value_text(s, kw_tensors_value(main)))) {
        return (answer){0};
    }
    kw_tensor *one = kw_ones_like(s, main.at[0]);
    return (answer){kw_apply(s, pullback, padded(s, KW_TENSORS(one), outputs.n)), outputs};
}

/* An identity matrix with a row for each element of all the tensors, cut into a block of columns for each tensor. */
static kw_tensors basis_for(kw_scope *s, kw_tensors tensors) {
    int64_t total = 0;
    for (int64_t i = 0; i < tensors.n; i++) total += tensors.at[i]->numel;
    kw_tensor **blocks = kw_alloc(s, tensors.n, sizeof *blocks);
    for (int64_t i = 0, before = 0; i < tensors.n && kw_ok(s); before += tensors.at[i++]->numel) {
        const kw_tensor *t = tensors.at[i];
        kw_tensor *eye = kw_eye_ex(s, t->numel, t->dtype, KW_NO_LAYOUT, t->device, kw_none());
        kw_tensor *block = kw_constant_pad_nd(s, eye, KW_INTS(0, 0, before, total - before - t->numel));
        blocks[i] = kw_view(s, block, with_first(s, total, kw_sizes(t)));
    }
    return (kw_tensors){blocks, kw_ok(s) ? tensors.n : 0};
}

/* Of the results for every row of basis_for(sources), along `dim`, those of one source, in its shape. */
static kw_tensor *block_of(kw_scope *s, kw_tensor *all, int64_t dim, kw_tensors sources, int64_t which) {
    int64_t before = 0;
    for (int64_t i = 0; i < which; i++) before += sources.at[i]->numel;
    const kw_tensor *source = sources.at[which];
    if (source->dim == 0) return kw_select(s, all, dim, before);
    return kw_unflatten(s, kw_narrow(s, all, dim, before, source->numel), dim, kw_sizes(source));
}

static answer reverse_jacobian(kw_scope *s, request *r) {
    kw_closure pullback = {NULL};
    kw_tensors chosen = chosen_inputs(s, r, false);
    kw_tensors outputs = vjp(s, (kw_closure){call_with_chosen, r}, chosen, &pullback);
    kw_tensors main = main_outputs(s, r, outputs);
    kw_tensors cotangents = padded(s, basis_for(s, main), outputs.n);
    kw_vmap_options in_chunks = {sizeof in_chunks, .chunk_size = r->options.chunk_size};
    kw_tensors rows = kw_apply(s, vmap(s, pullback, &in_chunks), cotangents);
    kw_tensor **blocks = kw_alloc(s, main.n * chosen.n, sizeof *blocks);
    for (int64_t i = 0; i < main.n * chosen.n && kw_ok(s); i++) {
        blocks[i] = block_of(s, rows.at[i % chosen.n], 0, main, i / chosen.n);
    }
    return (answer){{blocks, main.n * chosen.n}, outputs};
}

/* The outputs are the same for every column, so they are saved here and not returned through vmap. */
typedef struct pushforward {
    request *request;
    kw_tensors chosen;
    kw_value outputs;
} pushforward;

static kw_tensors push_forward(kw_scope *s, kw_tensors tangents, void *data) {
    pushforward *p = data;
    kw_tensors pushed;
    kw_tensors outputs = jvp(s, (kw_closure){call_with_chosen, p->request}, p->chosen, tangents, &pushed);
    p->outputs = kw_value_own(s, kw_tensors_value(outputs));
    return part(pushed, 0, main_outputs(s, p->request, outputs).n);
}

static answer forward_jacobian(kw_scope *s, request *r) {
    kw_tensors chosen = chosen_inputs(s, r, false);
    pushforward p = {r, chosen};
    kw_vmap_options options = {sizeof options, .out_dims = KW_INTS(-1), .randomness = KW_RANDOMNESS_SAME};
    kw_closure every_column = vmap(s, (kw_closure){push_forward, &p}, &options);
    kw_tensors columns = kw_apply(s, every_column, basis_for(s, chosen));
    kw_tensors outputs = kw_outputs(s, as_tensors(p.outputs));
    kw_value_release(p.outputs);
    kw_tensor **blocks = kw_alloc(s, columns.n * chosen.n, sizeof *blocks);
    for (int64_t i = 0; i < columns.n * chosen.n && kw_ok(s); i++) {
        blocks[i] = block_of(s, columns.at[i / chosen.n], -1, chosen, i % chosen.n);
    }
    return (answer){{blocks, columns.n * chosen.n}, outputs};
}

static kw_tensors assemble(kw_scope *s, const request *r, answer found) {
    if (!kw_ok(s)) return (kw_tensors){NULL, 0};
    int64_t first = r->options.with_value ? 0 : found.outputs.n - r->options.n_aux;
    return joined(s, found.derivatives, part(found.outputs, first, found.outputs.n));
}

typedef struct second_order {
    request inner, outer;
} second_order;

/* Whatever follows the first derivatives is auxiliary to the second. */
static kw_tensors first_derivatives(kw_scope *s, kw_tensors inputs, void *data) {
    second_order *both = data;
    both->inner.inputs = inputs;
    answer found = reverse_jacobian(s, &both->inner);
    kw_tensors all = assemble(s, &both->inner, found);
    both->outer.options.n_aux = all.n - found.derivatives.n;
    return all;
}

static answer hessian(kw_scope *s, request *r) {
    second_order both = {*r, *r};
    both.outer.f = (kw_closure){first_derivatives, &both};
    answer found = forward_jacobian(s, &both.outer);
    r->options.with_value = false;
    r->options.n_aux = both.outer.options.n_aux;
    return found;
}

typedef struct derived {
    kw_object object;
    kw_func_kind kind;
    request request;
    kw_value argnums;
} derived;

static void destroy_derived(kw_object *object) {
    kw_object_release(((derived *)object)->request.f.owner);
    kw_value_release(((derived *)object)->argnums);
}

static const kw_type derived_type = {"DerivativeFunction", destroy_derived};

static kw_tensors run_derived(kw_scope *caller, kw_tensors inputs, void *data) {
    static answer (*const by_kind[])(kw_scope *, request *) = {[KW_FUNC_GRAD] = gradient,
                                                               [KW_FUNC_JACREV] = reverse_jacobian,
                                                               [KW_FUNC_JACFWD] = forward_jacobian,
                                                               [KW_FUNC_HESSIAN] = hessian};
    const derived *d = data;
    request r = d->request;
    r.inputs = inputs;
    kw_scope scope = kw_scope_within(caller), *s = &scope;
    answer found = by_kind[d->kind](s, &r);
    return close_keeping(s, assemble(s, &r, found));
}

kw_closure derivative(kw_scope *s, kw_func_kind kind, kw_closure f, const kw_func_options *given) {
    kw_func_options options;
    READ_SIZED(options, given, with_value);
    (void)KW_CHECK(s, kind <= KW_FUNC_HESSIAN, "%d is no kind of derivative", kind);
    (void)KW_CHECK(s, options.n_aux >= 0 || options.n_aux == AUX_FROM_NULL, "n_aux cannot be %" PRId64, options.n_aux);
    derived *d = kw_object_new(s, &derived_type, sizeof *d);
    if (!d) return f;
    kw_object_retain(f.owner);
    d->kind = kind;
    d->argnums = own_ints(s, options.argnums.n > 0 ? options.argnums : KW_INTS(0));
    options.argnums = as_ints(d->argnums);
    d->request = (request){f, options};
    return (kw_closure){run_derived, d, &d->object};
}

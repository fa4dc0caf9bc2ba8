/* Views share their base's history. A write through one gives the base a new node, and a view whose base has a new
 * node gets one too. Both nodes find the view's elements by replaying the operators that made it, so they need no
 * look at storage. */
#include "plan.h"

#include <keyway/private/library.h>
#include <pthread.h>

/* How a view was made. Only an ordinary one can take part in a write with history. */
typedef enum origin { ORDINARY, ONE_OF_MANY, IN_FUNCTION, WITHOUT_GRAD, IN_INFERENCE } origin;

static const char *const origin_text[] = {
    [ONE_OF_MANY] = "is one of several that one operator returned",
    [IN_FUNCTION] = "was returned by a custom function",
    [WITHOUT_GRAD] = "was created with gradients off",
    [IN_INFERENCE] = "was created in inference mode",
};

/* The last step from a base to a view; in a node's path, the first step. A view has none while it is a plain tensor
 * outside any graph, as its strides then say all. */
typedef struct view {
    chained head;
    struct view *link;      /* The step before; in a path, the step after. */
    uint64_t base_sequence; /* Of the base's node when the view last got its history; 0 for none. */
    uint64_t base_geometry; /* A hash of what the steps start from. */
    origin origin;
    int32_t n_rest;
    const kw_op *op;
    kw_value rest[]; /* The arguments after the tensor. */
} view;

static void destroy_view(kw_object *object) {
    view *v = (view *)object;
    release_packed((kw_values){v->rest, v->n_rest});
    release_chained((chained *)v->link);
}

static const kw_type view_type = {"AutogradView", destroy_view};

static view *new_step(kw_scope *s, const kw_op *op, kw_values rest, view *link) {
    view *v = kw_object_new(s, &view_type, sizeof *v + packed_bytes(rest));
    if (!v) return NULL;
    v->link = link ? kw_object_retain(link) : NULL;
    v->op = op;
    v->n_rest = (int32_t)rest.n;
    pack_values(s, v->rest, rest);
    return v;
}

static uint64_t sequence_of(const kw_tensor *t) {
    const node *n = t->flags & KW_REQUIRES_GRAD ? history_of(t).from : NULL;
    return n ? n->sequence : 0;
}

static uint64_t geometry_hash(const kw_tensor *t) {
    const uint64_t odd = 0x9e3779b97f4a7c15;
    uint64_t hash = t->offset + 1;
    for (int32_t d = 0; d < t->dim; d++) hash = (hash * odd + t->sizes[d]) * odd + t->strides[d];
    return hash;
}

/* The one step from the base of the view `t` to its present sizes and strides. */
static view *strided_step(kw_scope *s, const kw_tensor *t) {
    kw_values geometry = KW_VALUES(kw_ints_value(kw_sizes(t)), kw_ints_value(kw_strides(t)), kw_int(t->offset));
    static const kw_op *as_strided;
    view *v = new_step(s, kw_op_cached(s, &as_strided, "aten::as_strided"), geometry, NULL);
    if (v) v->base_geometry = geometry_hash(kw_tensor_base(t));
    return v;
}

/* NULL unless `t` is a view with steps. */
static view *last_step(const kw_tensor *t) {
    return t->flags & KW_IS_VIEW ? kw_tensor_slot(t, layer.view) : NULL;
}

static origin present_origin(const kw_scope *s, const view *parent, bool is_one_of_many) {
    if (!kw_grad_enabled(s)) return kw_inference_mode(s) ? IN_INFERENCE : WITHOUT_GRAD;
    if (is_one_of_many) return ONE_OF_MANY;
    return parent ? parent->origin : ORDINARY;
}

void track_view(kw_scope *s, kw_tensor *t, const kw_op *op, kw_values args, bool is_one_of_many) {
    kw_tensor *self = args.at[0].tensor;
    bool is_nested = self->flags & KW_IS_VIEW;
    kw_tensor *base = is_nested ? kw_tensor_base(self) : self;
    view *parent = last_step(self);
    origin made = present_origin(s, parent, is_one_of_many);
    bool is_simple = !parent && made == ORDINARY && t->dtype == base->dtype && t->keys == base->keys;
    kw_tensor_set_base(t, base);
    if (is_simple && !(base->flags & KW_REQUIRES_GRAD) && is_plain(s, base)) return;

    if (is_nested && !parent) parent = strided_step(s, self);
    bool is_described = t == self && parent && !last_step(self); /* Its strides already show the change in place. */
    view *v = is_described ? parent : new_step(s, op, (kw_values){args.at + 1, args.n - 1}, parent);
    if (!v) return;
    v->base_sequence = sequence_of(base);
    v->base_geometry = parent ? parent->base_geometry : geometry_hash(base);
    v->origin = made;
    kw_tensor_set_slot(s, t, layer.view, v);
}

void forget_view(kw_scope *s, kw_tensor *t) {
    if (last_step(t)) kw_tensor_set_slot(s, t, layer.view, NULL);
    kw_tensor_set_base(t, NULL);
}

/* The last step of the view `t`, which from now on has one. NULL on failure. */
static view *own_step(kw_scope *s, kw_tensor *t) {
    if (!last_step(t)) kw_tensor_set_slot(s, t, layer.view, strided_step(s, t));
    return last_step(t);
}

void seal_view(kw_scope *s, kw_tensor *t, kw_tensors inputs) {
    bool is_of_input = false;
    for (int64_t i = 0; i < inputs.n; i++) is_of_input |= inputs.at[i] && inputs.at[i]->storage == t->storage;
    view *v = t->flags & KW_IS_VIEW && is_of_input ? own_step(s, t) : NULL;
    if (!v) return forget_view(s, t);
    v->origin = IN_FUNCTION;
    v->base_sequence = sequence_of(kw_tensor_base(t));
}

/* The steps from a tensor with the sizes and strides of the base, and no offset, to the view `t`. */
static view *copy_path(kw_scope *s, const kw_tensor *t) {
    const kw_tensor *base = kw_tensor_base(t);
    const view *last = last_step(t);
    if (!last || geometry_hash(base) != last->base_geometry) {
        (void)KW_CHECK(s, t->dtype == base->dtype && t->keys == base->keys,
                       "the base of the view %s has changed its shape in place", kw_tensor_text(s, t));
        last = strided_step(s, t);
    }
    const kw_op *as_strided = kw_op_named(s, "aten::as_strided");
    view *path = NULL;
    for (const view *v = last; v && kw_ok(s); v = v->link) {
        path = new_step(s, v->op, (kw_values){v->rest, v->n_rest}, path);
        if (path && v->op == as_strided && path->rest[2].tag != KW_TAG_NONE) path->rest[2].i -= base->offset;
    }
    return path;
}

/* A node whose first input is the base of `t`, and whose state is the path to `t`. */
static node *new_path_node(kw_scope *s, const node_kind *kind, kw_tensor *t, kw_tensors inputs, kw_tensor *output) {
    kw_value is_conjugate = kw_bool(kw_keyset_has(inputs.at[0]->keys, layer.conjugate));
    view *path = copy_path(s, t);
    node *n = new_node(s, &(node_spec){kind, inputs, KW_TENSORS(output), 0, KW_VALUES(is_conjugate), true});
    if (n) n->state = kw_object_retain(path);
    return n;
}

/* An uninitialised tensor that the path can be replayed on. */
static kw_tensor *like_base(kw_scope *s, const node *n, const kw_operand *base, kw_tensor *grad) {
    kw_ints strides = {base->strides, base->sizes.n};
    kw_tensor *t =
        kw_new_empty_strided_ex(s, grad, base->sizes, strides, base->dtype, KW_NO_LAYOUT, KW_NO_DEVICE, kw_none());
    return node_values(n)[0].i ? kw_conj(s, t) : t;
}

static void step_arguments(const view *step, kw_tensor *self, kw_value *args) {
    args[0] = kw_tensor_value(self);
    for (int32_t i = 0; i < step->n_rest; i++) args[i + 1] = step->rest[i];
}

static kw_tensor *replay_step(kw_scope *s, const view *step, kw_tensor *self) {
    kw_value args[KW_MAX_ARGS], result;
    step_arguments(step, self, args);
    kw_dispatch(s, step->op, args, step->n_rest + 1, &result, 1);
    return kw_ok(s) ? result.tensor : self;
}

/* The gradient of the new base goes to the written values where the view lies, and to the old base elsewhere. */
static void differentiate_write(kw_scope *s, const node *n, kw_operand *operands) {
    kw_operand *base = &operands[0], *written = &operands[1];
    kw_tensor *grad = operands[2].grad;
    base->grad = kw_copy_(s, like_base(s, n, base, grad), grad);
    kw_tensor *region = base->grad;
    for (const view *step = (view *)n->state; step; step = step->link) region = replay_step(s, step, region);
    written->grad = kw_clone_ex(s, region, KW_CONTIGUOUS_FORMAT);
    if (base->needs_grad) kw_zero_(s, region);
}

static void differentiate_path(kw_scope *s, const node *n, kw_operand *operands) {
    int64_t n_steps = 0;
    for (const view *step = (view *)n->state; step; step = step->link) n_steps++;
    const view **steps = kw_alloc(s, n_steps, sizeof *steps);
    kw_tensor **stages = kw_alloc(s, n_steps + 1, sizeof *stages);
    if (!kw_ok(s)) return;
    kw_tensor *grad = operands[1].grad;
    stages[0] = like_base(s, n, &operands[0], grad);
    for (int64_t i = 0; i < n_steps; i++) {
        steps[i] = i > 0 ? steps[i - 1]->link : (view *)n->state;
        stages[i + 1] = replay_step(s, steps[i], stages[i]);
    }
    static const bool only_self[KW_MAX_ARGS] = {true};
    for (int64_t i = n_steps - 1; i >= 0 && grad; i--) {
        kw_value args[KW_MAX_ARGS];
        step_arguments(steps[i], stages[i], args);
        kw_tensors grads = call_vjp(s, steps[i]->op, args, KW_TENSORS(stages[i + 1]), KW_TENSORS(grad), only_self);
        grad = grads.n > 0 ? grads.at[0] : NULL;
    }
    operands[0].grad = grad;
}

static void follow_base(kw_scope *s, kw_tensor *t) {
    static const node_kind view_of_base = {"a view", differentiate_path};
    kw_tensor *base = kw_tensor_base(t);
    const node *source = history_of(base).from;
    view *v = own_step(s, t);
    if (!v) return;
    if (v->origin != ORDINARY && source && source->kind->differentiate) {
        kw_fail(s, KW_INVALID, "the view %s %s, and its base has since been modified in place; clone the view first",
                kw_tensor_text(s, t), origin_text[v->origin]);
    } else if (v->origin == ORDINARY && source) {
        replace_history(s, t, (edge){new_path_node(s, &view_of_base, t, KW_TENSORS(base), t)});
    }
    if (kw_ok(s)) __atomic_store_n(&v->base_sequence, sequence_of(base), __ATOMIC_RELEASE);
}

static bool is_stale(const kw_tensor *t) {
    const view *v = last_step(t);
    return (v ? __atomic_load_n(&v->base_sequence, __ATOMIC_ACQUIRE) : 0) != sequence_of(kw_tensor_base(t));
}

void refresh_view(kw_scope *s, kw_tensor *t) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Threads that only read a view may share it. */
    if (!(t->flags & KW_IS_VIEW) || !is_stale(t)) return;
    pthread_mutex_lock(&lock);
    if (is_stale(t)) follow_base(s, t);
    pthread_mutex_unlock(&lock);
}

bool write_needs_history(const kw_tensor *t) {
    const kw_tensor *base = kw_tensor_base(t) ?: t;
    return (t->flags | base->flags) & KW_REQUIRES_GRAD;
}

bool check_rewritable(kw_scope *s, const kw_tensor *t) {
    const view *v = last_step(t);
    const kw_tensor *base = kw_tensor_base(t) ?: t;
    const node *source = history_of(base).from;
    return KW_CHECK(s, !v || v->origin == ORDINARY,
                    "the view %s %s, and cannot be modified in place with gradients on; clone it first",
                    kw_tensor_text(s, t), origin_text[v->origin]) &&
           KW_CHECK(s, !source || source->kind->differentiate,
                    "%s is %sa leaf that requires grad, and cannot be used in an in-place operation with gradients on",
                    kw_tensor_text(s, t), base != t ? "a view of " : "");
}

void rewrite_history(kw_scope *s, kw_tensor *t, edge history) {
    static const node_kind write_through_view = {"a write through a view", differentiate_write};
    drop_stale_holds(t);
    replace_history(s, t, history);
    kw_tensor *base = kw_tensor_base(t);
    if (!base || !kw_ok(s)) return;
    replace_history(s, base, (edge){new_path_node(s, &write_through_view, t, KW_TENSORS(base, t), base)});
    refresh_view(s, t);
}

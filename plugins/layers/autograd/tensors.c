/* What users keep on tensors: requires_grad, `.grad` and hooks. */
#include "node.h"

#include <pthread.h>

/* A tensor's `.grad`. Its node shares it, and so need not refer to the tensor. */
typedef struct grad_cell {
    kw_object object;
    pthread_mutex_t lock;
    kw_tensor *grad;
} grad_cell;

/* A hook or a cell that waits for the gradient of one of a node's outputs. With neither, it has been removed. */
typedef struct listener {
    kw_object object;
    struct listener *next;
    uint32_t output;
    kw_grad_hook hook;
    kw_object *state;
    grad_cell *cell;
} listener;

static void destroy_cell(kw_object *object) {
    grad_cell *cell = (grad_cell *)object;
    pthread_mutex_destroy(&cell->lock);
    kw_release(cell->grad);
}

static void silence(kw_object *object) {
    listener *l = (listener *)object;
    kw_object_release(l->state);
    kw_object_release(l->cell);
    l->hook = NULL;
    l->state = NULL;
    l->cell = NULL;
}

static const kw_type cell_type = {"Grad", destroy_cell};
static const kw_type listener_type = {"GradHook", silence};
static const node_kind leaf = {"leaf"};

void release_listeners(listener *first) {
    for (listener *next; first; first = next) {
        next = first->next;
        kw_object_release(first);
    }
}

/* Appends one, and drops those that have been removed. NULL on failure. */
static listener *listen_at(kw_scope *s, edge at) {
    listener *made = kw_object_new(s, &listener_type, sizeof *made);
    if (!made) return NULL;
    made->output = at.output;
    listener **place = &at.from->listeners;
    for (listener *l; (l = *place);) {
        if (l->hook || l->cell) {
            place = &l->next;
        } else {
            *place = l->next;
            kw_object_release(l);
        }
    }
    return *place = kw_object_retain(made);
}

static grad_cell *cell_of(kw_scope *s, kw_tensor *t) {
    grad_cell *cell = kw_tensor_slot(t, layer.grad);
    if (cell || !(cell = kw_object_new(s, &cell_type, sizeof *cell))) return cell;
    pthread_mutex_init(&cell->lock, NULL);
    kw_tensor_set_slot(s, t, layer.grad, cell);
    return cell;
}

static listener *find_cell(edge at, const grad_cell *cell) {
    listener *l = at.from && cell ? at.from->listeners : NULL;
    while (l && l->cell != cell) l = l->next;
    return l;
}

static void fill_cell_from(kw_scope *s, grad_cell *cell, edge at) {
    listener *l = at.from && !find_cell(at, cell) ? listen_at(s, at) : NULL;
    if (l) l->cell = kw_object_retain(cell);
}

void replace_history(kw_scope *s, kw_tensor *t, edge history) {
    grad_cell *cell = kw_tensor_slot(t, layer.grad);
    listener *old = find_cell(history_of(t), cell);
    if (old && kw_ok(s)) {
        silence(&old->object);
        fill_cell_from(s, cell, history);
    }
    set_history(s, t, history);
}

static bool check_given(kw_scope *s, const kw_tensor *t) {
    return KW_CHECK(s, t, "no tensor was given");
}

bool requires_grad(kw_scope *s, kw_tensor *t) {
    refresh_view(s, t);
    return t->flags & KW_REQUIRES_GRAD;
}

static void make_leaf(kw_scope *s, kw_tensor *t) {
    if (!KW_CHECK(s, kw_is_inexact(t->dtype), "only floating point and complex tensors can require gradients, not %s",
                  kw_tensor_text(s, t)) ||
        !KW_CHECK(s, !(t->flags & KW_IS_INFERENCE) || kw_inference_mode(s),
                  "the inference tensor %s cannot require a gradient outside inference mode; clone it first",
                  kw_tensor_text(s, t)) ||
        !kw_require_key(s, kw_key_on(layer.autograd, t->device.key)) || !kw_require_key(s, layer.inplace_or_view)) {
        return;
    }
    edge history = {new_node(s, &(node_spec){&leaf, .outputs = KW_TENSORS(t)})};
    forget_view(s, t);
    set_history(s, t, history);
    fill_cell_from(s, cell_of(s, t), history);
}

void set_requires_grad(kw_scope *s, kw_tensor *t, bool required) {
    if (!check_given(s, t) || requires_grad(s, t) == required) return;
    if (required) return make_leaf(s, t);
    edge history = history_of(t);
    if (!KW_CHECK(s, history.from->kind == &leaf,
                  "only a leaf's requires_grad can be changed, but %s was made by %s; detach it instead",
                  kw_tensor_text(s, t), history.from->kind->name)) {
        return;
    }
    replace_history(s, t, (edge){0});
}

const char *grad_fn_name(kw_scope *s, kw_tensor *t) {
    if (!check_given(s, t) || !requires_grad(s, t)) return NULL;
    const node_kind *kind = history_of(t).from->kind;
    return kind == &leaf ? NULL : kw_format(s, "%s", kind->name);
}

kw_tensor *tensor_grad(kw_scope *s, kw_tensor *t) {
    grad_cell *cell = check_given(s, t) ? kw_tensor_slot(t, layer.grad) : NULL;
    if (!cell) return NULL;
    pthread_mutex_lock(&cell->lock);
    kw_tensor *grad = kw_retain(cell->grad);
    pthread_mutex_unlock(&cell->lock);
    return grad ? kw_adopt(s, grad) : NULL;
}

static bool check_can_be_grad(kw_scope *s, const kw_tensor *t, const kw_tensor *grad) {
    bool fits = grad->dtype == t->dtype && kw_same_ints(kw_sizes(grad), kw_sizes(t));
    return KW_CHECK(s, grad != t, "a tensor cannot be its own gradient") &&
           KW_CHECK(s, fits && kw_same_device(grad->device, t->device), "%s on %s cannot be the gradient of %s on %s",
                    kw_tensor_text(s, grad), kw_device_text(s, grad->device), kw_tensor_text(s, t),
                    kw_device_text(s, t->device));
}

void set_tensor_grad(kw_scope *s, kw_tensor *t, kw_tensor *grad) {
    grad_cell *cell = check_given(s, t) && (!grad || check_can_be_grad(s, t, grad)) ? cell_of(s, t) : NULL;
    if (!cell) return;
    pthread_mutex_lock(&cell->lock);
    kw_tensor *before = cell->grad;
    cell->grad = kw_retain(grad);
    pthread_mutex_unlock(&cell->lock);
    kw_release(before);
}

static bool check_has_history(kw_scope *s, kw_tensor *t) {
    return check_given(s, t) &&
           KW_CHECK(s, requires_grad(s, t), "%s does not require a gradient", kw_tensor_text(s, t));
}

void retain_grad(kw_scope *s, kw_tensor *t) {
    if (check_has_history(s, t)) fill_cell_from(s, cell_of(s, t), history_of(t));
}

kw_object *add_grad_hook(kw_scope *s, kw_tensor *t, kw_grad_hook hook, kw_object *state) {
    listener *l =
        KW_CHECK(s, hook, "no hook was given") && check_has_history(s, t) ? listen_at(s, history_of(t)) : NULL;
    if (!l) return NULL;
    l->hook = hook;
    l->state = kw_object_retain(state);
    return &l->object;
}

void remove_grad_hook(kw_scope *s, kw_object *handle) {
    if (KW_CHECK(s, handle && handle->type == &listener_type, "that is not the handle of a hook")) silence(handle);
}

static bool has_one_owner(const kw_object *object) {
    return __atomic_load_n(&object->refs, __ATOMIC_ACQUIRE) == 1;
}

int visit_own_hooks(const kw_tensor *t, int (*visit)(kw_object *state, void *data), void *data) {
    const node *n = history_of(t).from;
    if (!n || !has_one_owner(&n->head.object) || !has_one_owner(kw_tensor_slot(t, layer.history))) return 0;
    int outcome = 0;
    for (const listener *l = n->listeners; l && !outcome; l = l->next) {
        if (l->state && has_one_owner(l->state)) outcome = visit(l->state, data);
    }
    return outcome;
}

/* The hooks that an output has now. The scope holds them, as a hook may remove and add others. */
static kw_values hooks_at(kw_scope *s, edge at) {
    int64_t n = 0;
    for (const listener *l = at.from->listeners; l; l = l->next) n += l->hook && l->output == at.output;
    kw_value *hooks = n > 0 ? kw_alloc(s, n, sizeof *hooks) : NULL;
    n = 0;
    for (const listener *l = at.from->listeners; hooks && l; l = l->next) {
        if (l->hook && l->output == at.output) hooks[n++] = kw_hold(s, kw_object_value(l));
    }
    return (kw_values){hooks, n};
}

kw_tensor *run_hooks(kw_scope *outer, edge at, kw_tensor *grad) {
    kw_scope scope = kw_scope_within(outer), *s = &scope;
    kw_adopt(s, grad);
    kw_values hooks = hooks_at(s, at);
    for (int64_t i = 0; i < hooks.n && kw_ok(s); i++) {
        const listener *l = (const listener *)hooks.at[i].object;
        kw_tensor *changed = l->hook ? l->hook(s, grad, kw_hold(s, kw_object_value(l->state)).object) : NULL;
        if (changed && changed != grad && check_can_be_grad(s, grad, changed)) grad = changed;
    }
    kw_retain(grad);
    kw_scope_close(s);
    return grad;
}

/* The sum that a cell is to hold. It shares memory with nothing else, as users and later passes write to it. */
static kw_tensor *accumulated(kw_scope *s, kw_tensor *before, kw_tensor *grad, bool is_sole) {
    if (!before)
        return is_sole ? grad : kw_clone_ex(s, grad, grad->layout == KW_STRIDED ? KW_CONTIGUOUS_FORMAT : KW_NO_FORMAT);
    if (before->layout != KW_STRIDED) return kw_add(s, grad, before);
    return kw_grad_enabled(s) ? kw_add(s, before, grad) : kw_add_(s, before, grad);
}

void accumulate_at(kw_scope *s, edge at, kw_tensor *grad) {
    bool is_sole;
    grad = kw_adopt(s, claim(s, grad, &is_sole));
    for (listener *l = at.from->listeners; l; l = l->next) {
        if (!l->cell || l->output != at.output) continue;
        pthread_mutex_lock(&l->cell->lock);
        kw_tensor *before = l->cell->grad;
        kw_tensor *sum = accumulated(s, before, grad, is_sole);
        if (kw_ok(s)) {
            l->cell->grad = kw_retain(sum);
            kw_release(before);
        }
        pthread_mutex_unlock(&l->cell->lock);
        is_sole = false;
    }
}

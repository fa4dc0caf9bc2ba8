/* Gives the results of wrappers the aliasing that an operator's schema promises. */
#include "layer.h"

#include <keyway/private/library.h>
#include <keyway/private/op_lists.h>
#include <keyway/shapes.h>

bool is_wrapper(const kw_tensor *t) {
    const instance *found = instance_of(t);
    return found && (found->follows || (!t->storage->memory && t->storage->bytes > 0));
}

/* A wrapper that kw_wrap did not make, whose storage only stands for its aliasing. With no elements it cannot be told
 * from a tensor that has memory of its own, and need not be. */
static bool is_shell(const kw_tensor *t) {
    const instance *found = instance_of(t);
    return found && !found->follows && !t->storage->memory;
}

void copy_keys(kw_scope *s, kw_tensor *to, const kw_tensor *from, const kw_key *keys, int64_t n) {
    for (int64_t i = 0; i < n; i++) {
        kw_keyset functionality = kw_keyset_of(keys[i]) & ~hook_sets(s)->layouts;
        if ((to->keys ^ from->keys) & functionality) kw_tensor_set_key(s, to, keys[i], from->keys & functionality);
    }
}

static void take_geometry(kw_scope *s, kw_tensor *t, const kw_tensor *like, kw_storage *storage) {
    bool unchanged = t->storage == storage && t->offset == like->offset && kw_same_ints(kw_sizes(t), kw_sizes(like)) &&
                     kw_same_ints(kw_strides(t), kw_strides(like));
    if (!unchanged) kw_tensor_rebind(s, t, shell_like(s, like, t->device, storage));
}

/* `result` is what the hook gave for it, if anything. */
static void update_written(kw_scope *s, kw_tensor *t, const kw_tensor *result) {
    const instance *found = instance_of(t);
    if (found && found->follows) {
        take_geometry(s, t, found->inner[0], found->inner[0]->storage);
    } else if (result && is_shell(t)) {
        take_geometry(s, t, result, t->storage);
    }
}

/* A composite operator, such as reshape, may or may not have made a view, so there the schema proves nothing. */
static void make_view(kw_scope *s, const kw_op *op, kw_tensor *view, const kw_tensor *base) {
    if (is_shell(view) && is_shell(base) && !kw_op_has_tag(op, "implicit")) take_geometry(s, view, view, base->storage);
    if (base->flags & KW_IS_DATA && view != base) kw_tensor_set_flag(view, KW_IS_DATA, true);
    if (!instance_of(view) || view->storage != base->storage || !((view->flags ^ base->flags) & KW_IS_INFERENCE))
        return;
    kw_tensor_set_flag(view, KW_IS_INFERENCE, base->flags & KW_IS_INFERENCE);
    copy_keys(s, view, base, hook_keys.autograd, KW_COUNT(hook_keys.autograd));
}

/* The result that shares an alias set with an argument, or NULL. */
static kw_value *result_aliasing(const kw_schema *schema, const kw_param *arg, kw_value *results) {
    for (int i = 0; i < schema->n_results; i++) {
        if (schema->results[i].alias & arg->alias) return &results[i];
    }
    return NULL;
}

static void correct_written(kw_scope *s, kw_value arg, kw_value *result) {
    int64_t n_results = result ? kw_tensor_count(*result) : 0;
    for (int64_t i = 0; i < kw_tensor_count(arg); i++) {
        update_written(s, kw_tensor_at(arg, i), i < n_results ? kw_tensor_at(*result, i) : NULL);
    }
    if (result) *result = arg;
}

void correct_aliasing(kw_scope *s, const kw_op *op, const kw_value *args, kw_value *results) {
    const kw_schema *schema = kw_op_schema(op);
    if (!schema->writes && !schema->is_view) return;
    if (schema->n_args == 2 && args[1].tag == KW_TAG_TENSOR && is_shell(args[1].tensor) &&
        is_shell(kw_tensor_at(args[0], 0)) && is_listed(op, ATEN_OPS("set_"))) {
        take_geometry(s, args[0].tensor, args[1].tensor, args[1].tensor->storage);
    }
    for (int i = 0; i < schema->n_args && kw_ok(s); i++) {
        kw_value *result = result_aliasing(schema, &schema->args[i], results);
        if (schema->args[i].written) {
            correct_written(s, args[i], result);
        } else if (result && args[i].tag == KW_TAG_TENSOR) {
            for (int64_t j = 0; j < kw_tensor_count(*result); j++) {
                make_view(s, op, kw_tensor_at(*result, j), args[i].tensor);
            }
        }
    }
}

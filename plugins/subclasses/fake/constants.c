/* A known value is a real storage, which the storage on Meta holds. So views know it too, and see writes. */
#include "convert.h"

#include <keyway/ops.h>
#include <keyway/private/op_lists.h>
#include <keyway/thread.h>

static kw_slot constant_slot;

void find_constant_slot(kw_scope *s) {
    constant_slot = kw_find_slot(s, "fake");
}

static kw_storage *values_of(const kw_tensor *t) {
    kw_storage *real = kw_storage_slot(t->storage, constant_slot);
    return real && real->bytes == t->storage->bytes && kw_dtype_kind(t->dtype) != KW_KIND_COMPLEX ? real : NULL;
}

static kw_tensor *to_real(kw_scope *s, kw_tensor *t, void *unused) {
    (void)unused;
    return t && values_of(t) ? kw_tensor_on(s, values_of(t), t->dtype, kw_sizes(t), t->strides, t->offset) : t;
}

const kw_value *known_arguments(kw_call *c) {
    bool has_any = false;
    for (int i = 0; i < c->n_args; i++) {
        for (int64_t j = 0; j < kw_tensor_count(c->args[i]); j++) {
            const kw_tensor *t = kw_tensor_at(c->args[i], j);
            if (!t || t->flags & KW_IS_WRAPPED_NUMBER) continue;
            if (!values_of(t)) return NULL;
            has_any = true;
        }
    }
    if (!has_any || kw_op_has_tag(c->op, "random") || kw_op_has_tag(c->op, "factory")) return NULL;
    kw_value *args = kw_alloc(&c->scope, c->n_args, sizeof *args);
    for (int i = 0; args && i < c->n_args; i++) {
        args[i] = c->args[i].tag == KW_TAG_DEVICE ? kw_device_value(kw_host_device())
                                                  : kw_map_tensors(&c->scope, c->args[i], to_real, NULL);
    }
    return args;
}

static kw_tensor *forget(kw_scope *s, kw_tensor *t, void *unused) {
    (void)unused;
    if (t && kw_storage_slot(t->storage, constant_slot)) kw_storage_set_slot(s, t->storage, constant_slot, NULL);
    return t;
}

static void remember(kw_scope *s, kw_value fake, kw_value real) {
    if (kw_ok(s) && fake.tag == KW_TAG_TENSOR && real.tag == KW_TAG_TENSOR)
        kw_storage_set_slot(s, fake.tensor->storage, constant_slot, real.tensor->storage);
}

static bool gives_one_element(const kw_call *c) {
    return c->n_results == 1 && c->results[0].tag == KW_TAG_TENSOR && c->results[0].tensor->numel == 1;
}

void track_constants(kw_call *c, const kw_value *known) {
    kw_scope *s = kw_call_scope(c);
    const kw_schema *schema = kw_op_schema(c->op);
    if (schema->is_view) {
        bool is_literal =
            gives_one_element(c) && kw_arg_tensor(c, 0)->flags & KW_IS_HOST && is_listed(c->op, ATEN_OPS("lift_fresh"));
        if (is_literal) kw_below_layers(s);
        if (is_literal) remember(s, c->results[0], kw_tensor_value(kw_clone(s, kw_arg_tensor(c, 0))));
    } else if (known && gives_one_element(c)) {
        kw_value result;
        kw_below_layers(s);
        kw_dispatch(s, c->op, known, c->n_args, &result, 1);
        remember(s, c->results[0], result);
    } else if (schema->writes) {
        for (int i = 0; i < c->n_args; i++) {
            if (schema->args[i].written) kw_map_tensors(s, c->args[i], forget, NULL);
        }
    }
}

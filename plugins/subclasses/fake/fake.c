/* FakeTensor and FakeTensorMode: each call runs on Meta, and its results report the device that they would be on. */
#include "convert.h"

#include <keyway/plugin.h>
#include <string.h>

static kw_key python_key;
static const kw_mode fake_mode;

/* What a call's tensors are, wrapped numbers aside. */
typedef struct census {
    const kw_tensor *first;
    void *origin; /* Of the first fake one. */
    bool has_fake;
    bool has_other_subclass;
    bool has_two_devices;
} census;

static census take_census(kw_call *c) {
    census found = {0};
    for (int i = 0; i < c->n_args; i++) {
        for (int64_t j = 0; j < kw_tensor_count(c->args[i]); j++) {
            const kw_tensor *t = kw_tensor_at(c->args[i], j);
            if (!t || t->flags & KW_IS_WRAPPED_NUMBER) continue;
            const kw_parts *parts = kw_parts_of(&c->scope, t);
            found.first = found.first ?: t;
            if (parts && !found.has_fake && parts->subclass == &fake_subclass) found.origin = parts->context;
            found.has_fake |= parts && parts->subclass == &fake_subclass;
            found.has_other_subclass |= parts && parts->subclass != &fake_subclass && parts->subclass->dispatch;
            found.has_two_devices |= !kw_same_device(t->device, found.first->device);
        }
    }
    return found;
}

typedef struct translation {
    kw_fake_mode *mode; /* If a result may alias the argument at hand. */
    bool written;       /* That argument is. */
    bool has_only_numbers;
} translation;

static kw_tensor *to_meta(kw_scope *s, kw_tensor *t, void *data) {
    const translation *how = data;
    const kw_parts *parts = kw_parts_of(s, t);
    if (parts && parts->subclass == &fake_subclass) return parts->inner.at[0];
    if (!KW_CHECK(s, !how->written, "cannot write to %s, which is real; convert it with kw_to_fake first",
                  kw_tensor_text(s, t))) {
        return t;
    }
    if (!(t->flags & KW_IS_WRAPPED_NUMBER)) return meta_counterpart(s, how->mode, t, t->device);
    if (!how->has_only_numbers) return t;
    kw_tensor *number = kw_tensor_new(s, meta_device(), t->dtype, KW_NO_INTS, NULL); /* Or the host would compute. */
    kw_tensor_set_flag(number, KW_IS_WRAPPED_NUMBER, true);
    return number;
}

static kw_tensor *to_fake(kw_scope *s, kw_tensor *t, void *like) {
    return fake_of(s, t, ((const kw_parts *)like)->device, ((const kw_parts *)like)->context);
}

/* The caller named no Meta device, and should not hear of one. */
static void reword_error(kw_scope *s) {
    if (!strstr(kw_error_message(s), "holds no data")) return;
    kw_error_clear(s);
    kw_fail(s, KW_INVALID, "its result depends on the values of a fake tensor, which holds no data");
}

static kw_device result_device(kw_call *c, census found) {
    bool stays_with_first =
        found.has_two_devices && (kw_op_has_tag(c->op, "copy") || kw_op_has_tag(c->op, "mixed_devices"));
    return stays_with_first ? found.first->device : kw_call_device(c);
}

static bool makes_tensors(const kw_schema *schema) {
    for (int i = 0; i < schema->n_results; i++) {
        if (schema->results[i].tag == KW_TAG_TENSOR) return true;
    }
    return schema->writes;
}

static void run_on_meta(kw_call *c, kw_fake_mode *mode, census found) {
    kw_scope *s = kw_call_scope(c);
    kw_parts like = {.context = origin_of(mode) ?: found.origin, .device = result_device(c, found)};
    const kw_schema *schema = kw_op_schema(c->op);
    const kw_value *known = known_arguments(c);
    if (known && !makes_tensors(schema)) {
        kw_below_layers(s);
        return kw_hook_call(c, known);
    }
    kw_value args[KW_MAX_ARGS];
    for (int i = 0; i < c->n_args; i++) {
        const kw_param *param = &schema->args[i];
        translation how = {param->alias ? mode : NULL, param->written, found.first == NULL};
        bool is_device = param->tag == KW_TAG_DEVICE;
        args[i] = is_device ? kw_device_value(meta_device()) : kw_map_tensors(s, c->args[i], to_meta, &how);
    }
    kw_exclude(s, python_key, true);
    if (!found.first) kw_set_default_device(s, meta_device()); /* For a factory with no Device argument. */
    if (!kw_ok(s)) return;
    kw_hook_call(c, args);
    if (!kw_ok(s)) return reword_error(s);
    for (int i = 0; i < c->n_results; i++) {
        if (!schema->results[i].written) c->results[i] = kw_map_tensors(s, c->results[i], to_fake, &like);
    }
    kw_correct_aliasing(s, c->op, c->args, c->results);
    if (kw_ok(s)) track_constants(c, known);
}

/* The steps of an operator that takes several devices say where each result lies, and what may be mixed. */
static bool goes_in_steps(const kw_op *op, census found) {
    const kw_rules *rules = kw_op_rules(op);
    if (!rules || !rules->decomposition) return false;
    return kw_op_has_tag(op, "implicit") || (found.has_two_devices && kw_op_has_tag(op, "mixed_devices"));
}

/* The hook of both the mode and the subclass. Other subclasses go first, and come back with their inner tensors. */
static void dispatch_fake(kw_call *c) {
    const kw_hook *hook = kw_this_hook(c);
    const kw_rules *rules = kw_op_rules(c->op);
    census found = take_census(c);
    if (found.has_other_subclass) {
        kw_hook_decline(c);
    } else if (goes_in_steps(c->op, found)) {
        if (hook->subclass) kw_push_mode(&c->scope, &fake_mode, NULL); /* For the factories among the steps. */
        kw_hook_decompose(c);
    } else if (!found.has_fake && !makes_tensors(kw_op_schema(c->op))) {
        kw_hook_forward(c);
    } else if (c->n_results == 0 && rules && rules->metadata_only) {
        kw_lower(c); /* A check of metadata, which must see the device that is reported. */
    } else {
        run_on_meta(c, hook->subclass ? NULL : hook->state, found);
    }
}

/* Its inner tensor is no part of what it stands for. */
static kw_parts flatten_to_nothing(kw_scope *s, kw_tensor *t) {
    (void)s, (void)t;
    return (kw_parts){0};
}

const kw_subclass fake_subclass = {sizeof(kw_subclass), "FakeTensor", .dispatch = dispatch_fake,
                                   .flatten = flatten_to_nothing};
static const kw_mode fake_mode = {sizeof(kw_mode), "FakeTensorMode", .dispatch = dispatch_fake, .depth = KW_FAKE_DEPTH};
static const kw_fake_service service = {sizeof service, &fake_subclass, &fake_mode, new_fake_mode, convert_to_fake};

static void init(kw_scope *s) {
    python_key = kw_find_key(s, "Python");
    find_conversion_keys(s);
    find_constant_slot(s);
    kw_provide(s, "fake", &service);
}

KW_PLUGIN(.name = "fake", .needs = "hooks meta", .init = init);

/* The fields of a case that ask for a function transform: "vmap" and "tangents". */
#include "case.h"

#include <keyway/fake.h>
#include <keyway/func.h>
#include <keyway/ops.h>
#include <keyway/two.h>

/* A case's steps as a function of tensors alone. The outputs that are not tensors are kept here. */
typedef struct steps {
    const case_function *inner;
    kw_value others;
} steps;

static kw_tensors run_steps(kw_scope *s, kw_tensors inputs, void *data) {
    steps *f = data;
    kw_values outputs = call_case(s, f->inner, inputs);
    kw_tensor **tensors = kw_alloc(s, outputs.n, sizeof *tensors);
    kw_value *others = kw_alloc(s, outputs.n, sizeof *others);
    for (int64_t i = 0; i < outputs.n && kw_ok(s); i++) {
        tensors[i] = kw_tensor_at(outputs.at[i], 0);
        if (!tensors[i]) others[i] = outputs.at[i];
    }
    f->others = kw_value_own(s, kw_list_value((kw_values){others, outputs.n}));
    return (kw_tensors){tensors, outputs.n};
}

static kw_values gather_outputs(kw_scope *s, steps *f, kw_tensors tensors) {
    kw_value *outputs = kw_alloc(s, tensors.n, sizeof *outputs);
    for (int64_t i = 0; i < tensors.n && kw_ok(s); i++) {
        outputs[i] = tensors.at[i] ? kw_tensor_value(tensors.at[i]) : kw_hold(s, f->others.list[i]);
    }
    kw_value_release(f->others);
    return (kw_values){outputs, kw_ok(s) ? tensors.n : 0};
}

static const json_t *field_per_input(kw_scope *s, const case_function *f, const char *name, kw_tensors inputs) {
    json_t *field = json_object_get(f->c->json, name);
    (void)KW_CHECK(s, json_is_array(field) && (int64_t)json_array_size(field) == inputs.n,
                   "%s must be a list with an item for each of the %" PRId64 " inputs, not %s", name, inputs.n,
                   quote_json(s, field));
    return field;
}

kw_values run_under_vmap(kw_scope *s, const case_function *inner, kw_tensors inputs) {
    const json_t *field = field_per_input(s, inner, "vmap", inputs);
    int64_t *dims = kw_alloc(s, inputs.n, sizeof *dims);
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) {
        json_t *dim = json_array_get(field, i);
        (void)KW_CHECK(s, json_is_null(dim) || json_is_integer(dim),
                       "vmap[%" PRId64 "] must be a dimension or null, not %s", i, quote_json(s, dim));
        dims[i] = json_is_null(dim) ? KW_UNMAPPED : json_integer_value(dim);
    }
    steps f = {inner};
    kw_vmap_options options = {sizeof options, {dims, inputs.n}, .randomness = KW_RANDOMNESS_DIFFERENT};
    kw_closure mapped = kw_func_vmap(s, (kw_closure){run_steps, &f}, &options);
    return gather_outputs(s, &f, kw_apply(s, mapped, inputs));
}

static kw_tensor *without_subclasses(kw_scope *s, kw_tensor *t) {
    while (kw_keyset_has(t->keys, kw_find_key(s, "Python")) && kw_flatten_subclass(s, t).inner.n > 0)
        t = kw_flatten_subclass(s, t).inner.n == 2 ? kw_two_agreed(s, t) : kw_flatten_subclass(s, t).inner.at[0];
    return t;
}

kw_values run_under_jvp(kw_scope *s, const case_function *inner, kw_tensors inputs) {
    const json_t *field = field_per_input(s, inner, "tangents", inputs);
    kw_tensor **given = kw_alloc(s, inputs.n, sizeof *given);
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) {
        given[i] = read_tensor(s, json_array_get(field, i), inner->c->device);
        if (given[i] && inputs.at[i] && kw_is_fake(s, inputs.at[i])) given[i] = kw_clone(s, given[i]);
        kw_error_context(s, "tangents[%" PRId64 "]", i);
    }
    steps f = {inner};
    kw_tensors tangents;
    kw_tensors outputs = kw_func_jvp(s, (kw_closure){run_steps, &f}, inputs, (kw_tensors){given, inputs.n}, &tangents);
    json_t *list = adopt_json(s, json_array());
    for (int64_t i = 0; i < tangents.n && kw_ok(s); i++) {
        json_array_append(
            list, adopt_json(s, tangents.at[i] ? tensor_json(s, without_subclasses(s, tangents.at[i])) : json_null()));
    }
    json_object_set(inner->c->reply, "tangents", list);
    return gather_outputs(s, &f, outputs);
}

/* The transforms and layers that a case's steps can run inside. */
#include "case.h"

#include <keyway/autocast.h>
#include <string.h>

/* The recorded answers are the CPU's, so its policies apply on any device. */
static kw_values run_under_autocast(kw_scope *s, const case_function *inner, kw_tensors inputs) {
    const char *name = "";
    unpack_json(s, inner->c->json, "{ss}", "autocast", &name);
    kw_dtype dtype = (kw_dtype)kw_parse_enum(s, KW_TAG_DTYPE, name).i;
    kw_device device = inner->c->device;
    kw_set_autocast_with(s, device, dtype, KW_AUTOCAST_CPU_PRESET);
    kw_values outputs = call_case(s, inner, inputs);
    kw_set_autocast(s, device, KW_NO_DTYPE);
    return outputs;
}

/* Transforms nest in this order, the first outermost. */
static const case_wrapper wrappers[] = {
    {"grad_outputs", .run = run_with_gradients},
    {"tangents", .run = run_under_jvp},
    {"vmap", .run = run_under_vmap},
    {"autocast", .run = run_under_autocast},
    {"fake", true, run_under_fake},
    {"two", true, run_under_two},
    {"logging", true, run_under_logging},
    {"functionalize", true, run_functionalized},
    {"trace", true, run_traced},
    {"compile", true, run_compiled},
    {"aot", true, run_under_aot},
};

kw_names layer_names(kw_scope *s) {
    const char **names = kw_alloc(s, KW_COUNT(wrappers), sizeof *names);
    kw_names list = {names, 0};
    for (int64_t i = 0; i < KW_COUNT(wrappers) && kw_ok(s); i++) {
        if (wrappers[i].is_layer) names[list.n++] = wrappers[i].name;
    }
    return list;
}

static const case_function *wrap(kw_scope *s, const loaded_case *c, const case_wrapper *wrapper,
                                 const case_function *inner) {
    case_function *f = kw_alloc(s, 1, sizeof *f);
    if (f) *f = (case_function){c, wrapper, inner};
    return f;
}

static const case_wrapper *find_layer(kw_scope *s, const char *name) {
    for (int64_t i = 0; i < KW_COUNT(wrappers); i++) {
        if (wrappers[i].is_layer && strcmp(wrappers[i].name, name) == 0) return &wrappers[i];
    }
    kw_fail(s, KW_INVALID, "unknown layer \"%s\"", name);
    return NULL;
}

static bool is_subclass(const case_wrapper *layer) {
    return layer && (layer->run == run_under_fake || layer->run == run_under_two || layer->run == run_under_logging);
}

static const case_function *wrap_in_fields(kw_scope *s, const loaded_case *c, int64_t first, int64_t end,
                                           const case_function *f) {
    for (int64_t i = end - 1; i >= first; i--) {
        const json_t *field = json_object_get(c->json, wrappers[i].name);
        if (!wrappers[i].is_layer && field && !json_is_null(field)) f = wrap(s, c, &wrappers[i], f);
    }
    return f;
}

/* As in PyTorch, vmap and jvp wrap the tensors of a subclass, and not the reverse. */
const case_function *wrap_case(kw_scope *s, const loaded_case *c, kw_names under) {
    int64_t n_subclasses = 0;
    while (n_subclasses < under.n && is_subclass(find_layer(s, under.at[n_subclasses]))) n_subclasses++;
    const case_function *f = wrap(s, c, NULL, NULL);
    for (int64_t i = under.n - 1; i >= n_subclasses; i--) f = wrap(s, c, find_layer(s, under.at[i]), f);
    f = wrap_in_fields(s, c, 1, KW_COUNT(wrappers), f);
    for (int64_t i = n_subclasses - 1; i >= 0; i--) f = wrap(s, c, find_layer(s, under.at[i]), f);
    return wrap_in_fields(s, c, 0, 1, f);
}

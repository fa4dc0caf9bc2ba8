/* Cases: small programs in JSON, with their inputs, that run on any device. docs/command.md has the format. */
#pragma once

#include "io/case_json.h"
#include "json.h"

#include <keyway/op.h>
#include <keyway/tensor.h>

/* What random operators start from, so that a case gives the same reply in every process. */
#define CASE_SEED UINT64_C(67280421310721)

/* A case whose inputs have been made. The scope that read it owns all of it. */
typedef struct loaded_case {
    json_t *json;
    json_t *reply; /* A wrapper adds its own fields, such as "grads". */
    kw_device device;
    case_storage *storages;
    int64_t n_storages;
    kw_tensors inputs;
} loaded_case;

/* read.c */

loaded_case load_case(kw_scope *s, json_t *json, kw_device device);

/* {"dtype", "shape", "data"} as a contiguous tensor, or NULL for null. */
kw_tensor *read_tensor(kw_scope *s, json_t *json, kw_device device);

/* An argument of a step, in which {"value": i} stands for values.at[i] and {"device": "target"} for `target`. */
kw_value read_argument(kw_scope *s, json_t *json, kw_values values, kw_device target);

/* One of `values`, by its number. */
kw_value read_reference(kw_scope *s, const json_t *number, kw_values values);

/* write.c. A value of a reply's "outputs", as a new reference. */

json_t *output_json(kw_scope *s, kw_value v, const loaded_case *c);

/* run.c */

/* A case's steps, inside some wrappers, as a function from its inputs to its outputs. */
typedef struct case_function {
    const loaded_case *c;
    const struct case_wrapper *wrapper; /* NULL for the bare steps. */
    const struct case_function *inner;
} case_function;

/* It may be called any number of times, and with other tensors than the case's own. */
kw_values call_case(kw_scope *s, const case_function *f, kw_tensors inputs);

/* Runs a case under the layers named, outermost first, and returns a reply that the scope owns. */
json_t *replay_case(kw_scope *s, json_t *json, kw_device device, kw_names under);

/* gradients.c */

kw_values run_with_gradients(kw_scope *s, const case_function *inner, kw_tensors inputs);

/* subclasses.c */

kw_values run_under_fake(kw_scope *s, const case_function *inner, kw_tensors inputs);
kw_values run_under_two(kw_scope *s, const case_function *inner, kw_tensors inputs);
kw_values run_under_logging(kw_scope *s, const case_function *inner, kw_tensors inputs);

/* transforms.c */

kw_values run_under_vmap(kw_scope *s, const case_function *inner, kw_tensors inputs);
kw_values run_under_jvp(kw_scope *s, const case_function *inner, kw_tensors inputs);
/* tracing.c */

kw_values run_functionalized(kw_scope *s, const case_function *inner, kw_tensors inputs);
kw_values run_traced(kw_scope *s, const case_function *inner, kw_tensors inputs);
kw_values run_compiled(kw_scope *s, const case_function *inner, kw_tensors inputs);
kw_values run_under_aot(kw_scope *s, const case_function *inner, kw_tensors inputs);

/* wrappers.c */

/* A transform that a field of the case asks for, or a layer that --under does. */
typedef struct case_wrapper {
    const char *name;
    bool is_layer;
    kw_values (*run)(kw_scope *s, const case_function *inner, kw_tensors inputs);
} case_wrapper;

/* The names that --under takes. */
kw_names layer_names(kw_scope *s);

/* The case's steps inside the layers named, inside the transforms that its fields ask for. */
const case_function *wrap_case(kw_scope *s, const loaded_case *c, kw_names under);

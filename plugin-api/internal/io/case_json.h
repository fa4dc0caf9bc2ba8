/* Writing the cases that `keyway replay` reads, and its replies. docs/command.md has the format. */
#pragma once

#include <jansson.h>
#include <keyway/tensor.h>

typedef struct case_storage {
    kw_storage *storage; /* A reference of its own, which a layer may exchange for a stand-in. */
    kw_dtype dtype;
    int64_t length; /* In elements, as given. Recorded answers leave out whatever resize_ or out= adds to it. */
} case_storage;

/* Whether tensors and storages with these keys hold any numbers. */
static inline bool has_values(kw_scope *s, kw_keyset keys) {
    return !kw_keyset_has(keys, kw_find_key(s, "Meta"));
}

/* The field that a dtype, layout or memory format is written under. */
static inline const char *enumeration_field(kw_tag tag) {
    if (tag == KW_TAG_DTYPE) return "dtype";
    return tag == KW_TAG_LAYOUT ? "layout" : "memory_format";
}

/* How far a device may be from the CPU, both relatively and absolutely. */
static inline double usual_tolerance(kw_dtype dtype) {
    static const double tolerances[KW_MAX_DTYPES] = {
        [KW_FLOAT16] = 1e-2,   [KW_BFLOAT16] = 4e-2, [KW_FLOAT32] = 2e-4,
        [KW_COMPLEX64] = 2e-4, [KW_FLOAT64] = 1e-7,  [KW_COMPLEX128] = 1e-7,
    };
    return tolerances[dtype];
}

/* Each returns a new reference, which may be NULL once the scope has failed. */

json_t *ints_json(kw_ints ints);
json_t *storage_json(kw_scope *s, case_storage stored);

/* {"dtype", "shape", "data"}. The data is null on Meta. */
json_t *tensor_json(kw_scope *s, kw_tensor *t);

/* A value that is neither a tensor nor a list. */
json_t *plain_json(kw_scope *s, kw_value v);

/* Adds the tensor and its storage to the case `json`, and returns a reference to it. */
json_t *input_json(kw_scope *s, json_t *json, const kw_tensor *t);

/* An argument of a step. Its tensors become inputs. */
json_t *argument_json(kw_scope *s, json_t *json, kw_value v);

/* What a user types to run a file of cases on the device, with this process's configuration and plugins. */
const char *replay_command(kw_scope *s, const char *path, const char *device);

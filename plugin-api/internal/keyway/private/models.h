/* How the plugin "formats" hands a model that it has read to the plugin "compiler", which runs it. */
#pragma once

#include <keyway/formats.h>

/* What a file demands of a caller's inputs. It owns the names and the inputs that the model shows. */
typedef struct model_signature {
    kw_object object;

    /* Gives each input its tensor of `given`, in `placed`, and what the graph is to get for it, in `values`. */
    void (*arrange)(kw_scope *s, const struct model_signature *signature, kw_device device, kw_dict given,
                    kw_tensor **placed, kw_value *values);

    kw_names output_keys; /* For each output, its path in the result of `forward`. */
} model_signature;

/* What every session starts with. The library sets the last two itself. */
typedef struct session_head {
    kw_session shown;
    int threads;
    bool is_cancelled;
} session_head;

typedef struct kw_models_service {
    size_t struct_size;

    /* It copies the lists of `parts`, and retains the tensors, the graph and the signature. NULL on failure. */
    kw_model *(*model_new)(kw_scope *s, const kw_model *parts, const model_signature *signature);
    kw_session *(*session_new)(kw_scope *s, const kw_model *model);
    kw_dict (*session_run)(kw_scope *s, kw_session *session, kw_dict inputs);
    void (*session_reset)(kw_scope *s, kw_session *session);
    void (*set_optimize)(kw_scope *s, bool on);

    /* For a caller that will only run the model, on one thread and on one set of inputs. The backend may then pack the
     * weights over their originals, which nobody may read afterwards. */
    void (*give_up_weights)(kw_scope *s, const kw_model *model);

    /* What the model's last run called, as text that the scope owns. */
    const char *(*plan_text)(kw_scope *s, const kw_model *model);

    const model_signature *(*signature)(kw_scope *s, const kw_model *model);
    void (*session_share)(kw_scope *s, kw_session *first, kw_session *second);
} kw_models_service;

KW_SERVICE(models, "compiler")

/* A storage of at least `bytes` that can hold `dtype` on the device, which may narrow it. NULL on failure. */
static inline kw_storage *storage_for(kw_scope *s, kw_device device, kw_dtype dtype, size_t bytes) {
    if (!kw_ok(s)) return NULL;
    size_t length = bytes / kw_dtype_size(dtype) + (bytes % kw_dtype_size(dtype) > 0);
    kw_storage *storage = kw_tensor_new(s, device, dtype, KW_INTS((int64_t)length), NULL)->storage;
    return kw_ok(s) ? storage : NULL;
}

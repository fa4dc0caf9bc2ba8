/* Models that torch.export saved, and files of tensors. The plugin "formats" serves these calls.
 * The scope owns every result. To keep a model or a session longer, use kw_object_retain. */
#pragma once

#include <keyway/graph.h>
#include <keyway/runtime.h>
#include <keyway/tensor.h>
#include <string.h>

typedef struct kw_named_tensor {
    const char *name; /* NULL if it has none. */
    kw_tensor *tensor;
} kw_named_tensor;

/* Empty after a failure. */
typedef struct kw_dict {
    const kw_named_tensor *at;
    int64_t n;
} kw_dict;

/* A literal, in C: KW_DICT({"input_ids", ids}, {"attention_mask", mask}). */
#define KW_DICT(...) KW_ARRAY_OF(kw_dict, const kw_named_tensor, __VA_ARGS__)

/* What a model takes from its caller. An integer input is given as a 0-dim int64 tensor. */
typedef struct kw_input {
    const char *name;
    const char *text; /* For people: "int64[s1, 128] with s1 <= 16". */
    kw_ints sizes;    /* Those of the sample that it was exported with. */
    kw_dtype dtype;
    bool is_dynamic; /* Other sizes may do too. */
    bool is_integer; /* The model's graph takes it as a number. */
    int64_t number;  /* An integer's value in the sample. */
} kw_input;

/* Read-only, and only the library makes one. Any number of threads may run it at once. */
typedef struct kw_model {
    kw_object object;
    kw_device device;
    kw_dict parameters; /* Tied ones are the same tensor. */
    kw_dict buffers;    /* As saved: a run writes to its session's copies. */
    kw_dict constants;
    const kw_input *inputs;
    int64_t n_inputs;

    /* Takes the four lists above, in order, and returns the outputs. It may write to what it takes. */
    const kw_graph *graph;
} kw_model;

/* What carries over from one run of a model to the next, for one thread at a time. It has its own copy of
 * each tensor that the graph writes to, and shares the rest with the model. Read-only. */
typedef struct kw_session {
    kw_object object;
    const kw_model *model;
    kw_dict parameters;
    kw_dict buffers;
} kw_session;

/* The tensors that a graph takes first, in this order, and that are saved with it. */
typedef struct kw_graph_state {
    kw_dict parameters;
    kw_dict buffers;
    kw_dict constants;
} kw_graph_state;

typedef struct kw_formats_service {
    size_t struct_size;
    kw_dict (*read_tensors)(kw_scope *s, const char *path);
    void (*write_tensors)(kw_scope *s, const char *path, kw_dict tensors);
    kw_model *(*model_load)(kw_scope *s, const char *path, kw_device device);
    kw_session *(*session_new)(kw_scope *s, const kw_model *model);
    kw_dict (*session_run)(kw_scope *s, kw_session *session, kw_dict inputs);
    void (*session_reset)(kw_scope *s, kw_session *session);
    void (*graph_save)(kw_scope *s, const char *path, const kw_graph *graph, const kw_graph_state *state);
    void (*set_optimize)(kw_scope *s, bool on);
} kw_formats_service;

KW_SERVICE(formats, "formats")

/* A guard. While it is on, this thread maps the files that it loads instead of reading them. Their checksums are then
 * not compared, and a file must not be overwritten while its tensors are in use. It starts as `mmap` under [formats]
 * says. */
KW_API void kw_set_mmap(kw_scope *s, bool on);

/* The tensor called `name`. Without one, the scope fails and the result is the placeholder. */
static inline kw_tensor *kw_dict_get(kw_scope *s, kw_dict dict, const char *name) {
    for (int64_t i = 0; i < dict.n; i++) {
        if (dict.at[i].name && strcmp(dict.at[i].name, name) == 0) return dict.at[i].tensor;
    }
    kw_fail(s, KW_INVALID, "none of the %" PRId64 " tensors is called \"%s\"", dict.n, name);
    return kw_placeholder();
}

/* The contiguous host tensors of a safetensors file, or the one nameless tensor of a .npy file. */
static inline kw_dict kw_read_tensors(kw_scope *s, const char *path) {
    const kw_formats_service *formats = kw_formats_table(s);
    kw_dict none = {NULL, 0};
    return formats ? formats->read_tensors(s, path) : none;
}

/* Writes one tensor if `path` ends in .npy, and otherwise safetensors. NULL tensors are left out.
 * After a failure, a file that was there is as it was. */
static inline void kw_write_tensors(kw_scope *s, const char *path, kw_dict tensors) {
    const kw_formats_service *formats = kw_formats_table(s);
    if (formats) formats->write_tensors(s, path, tensors);
}

/* Loads a .pt2 file to run on `device`, which is the default one for KW_NO_DEVICE. NULL on failure. */
static inline kw_model *kw_model_load(kw_scope *s, const char *path, kw_device device) {
    const kw_formats_service *formats = kw_formats_table(s);
    return formats ? formats->model_load(s, path, device) : NULL;
}

/* A session with the model's saved state. It retains the model. NULL on failure. */
static inline kw_session *kw_session_new(kw_scope *s, const kw_model *model) {
    const kw_formats_service *formats = kw_formats_table(s);
    return formats ? formats->session_new(s, model) : NULL;
}

/* Inputs are matched by name, nameless ones take the places left in order unless that of keywords is in doubt, and all
 * are moved to the model's device. The outputs are output_0, output_1 and so on: a number is a 0-dim tensor, and None
 * is NULL. */
static inline kw_dict kw_session_run(kw_scope *s, kw_session *session, kw_dict inputs) {
    const kw_formats_service *formats = kw_formats_table(s);
    kw_dict none = {NULL, 0};
    return formats ? formats->session_run(s, session, inputs) : none;
}

/* Gives the session's own tensors the model's values again. */
static inline void kw_session_reset(kw_scope *s, kw_session *session) {
    const kw_formats_service *formats = kw_formats_table(s);
    if (formats) formats->session_reset(s, session);
}

/* One run, in a session of its own. */
static inline kw_dict kw_model_run(kw_scope *s, const kw_model *model, kw_dict inputs) {
    return kw_session_run(s, kw_session_new(s, model), inputs);
}

/* A guard. While it is off, this thread runs models node by node, and no backend compiles them. It starts on. */
static inline void kw_set_optimize(kw_scope *s, bool on) {
    const kw_formats_service *formats = kw_formats_table(s);
    if (formats) formats->set_optimize(s, on);
}

/* Writes a traced graph as a .pt2 file for the CPU, which kw_model_load and torch.export.load read. `state` may be
 * NULL. After a failure, a file that was there is as it was. */
static inline void kw_graph_save(kw_scope *s, const char *path, const kw_graph *graph, const kw_graph_state *state) {
    const kw_formats_service *formats = kw_formats_table(s);
    if (formats) formats->graph_save(s, path, graph, state);
}

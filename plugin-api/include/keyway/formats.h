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

/* The table that the functions below go through. */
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
KW_API kw_tensor *kw_dict_get(kw_scope *s, kw_dict dict, const char *name);

/* The contiguous host tensors of a safetensors or .npz file, or the one nameless tensor of a .npy file. */
KW_API kw_dict kw_read_tensors(kw_scope *s, const char *path);

/* Writes one tensor if `path` ends in .npy, and otherwise safetensors. NULL tensors are left out.
 * After a failure, a file that was there is as it was. */
KW_API void kw_write_tensors(kw_scope *s, const char *path, kw_dict tensors);

/* Loads a .pt2 file to run on `device`, which is the default one for KW_NO_DEVICE. NULL on failure. */
KW_API kw_model *kw_model_load(kw_scope *s, const char *path, kw_device device);

/* Where the result of `forward` has this dict key or field name: "output_2", for kw_dict_get. A path such as
 * "layers.0.scores" leads into nested results. "" on failure. */
KW_API const char *kw_model_output(kw_scope *s, const kw_model *model, const char *key);

/* A .pt2 file that is open until the scope ends; it cannot be retained. One in memory borrows `bytes` for as long. NULL
 * on failure. */
typedef struct kw_archive kw_archive;
KW_API kw_archive *kw_archive_open(kw_scope *s, const char *path);
KW_API kw_archive *kw_archive_in_memory(kw_scope *s, const void *bytes, size_t size);

KW_API kw_names kw_archive_programs(kw_scope *s, const kw_archive *archive);

/* Loads a program: for NULL the one called "model", or else the only one. `device` is a name such as "cuda:1", or NULL.
 * The model outlives the archive. Programs share the weights that have one name and the same contents. */
KW_API kw_model *kw_archive_load(kw_scope *s, kw_archive *archive, const char *program, const char *device);

/* One of torch.export.save's extra_files, with a zero after it; or NULL if there is none. `size` may be NULL. */
KW_API const char *kw_archive_extra(kw_scope *s, kw_archive *archive, const char *name, size_t *size);

/* A session with the model's saved state. It retains the model. NULL on failure. */
KW_API kw_session *kw_session_new(kw_scope *s, const kw_model *model);

/* Makes two sessions, as of two programs of an archive, share each tensor that either writes to and both have under one
 * name. It takes the value that it has in `first`, if that writes to it. The two must then take turns. */
KW_API void kw_session_share(kw_scope *s, kw_session *first, kw_session *second);

/* How many of the CPU's threads the session's runs use. It starts as 0, which is the process's setting. */
KW_API void kw_session_set_threads(kw_scope *s, kw_session *session, int threads);

/* From any thread, or a signal handler: the run under way, or else the next, fails with KW_CANCELLED once its current
 * operator has ended. Its writes may be half done. kw_session_reset undoes those, and a cancellation that is waiting.
 */
KW_API void kw_session_cancel(kw_session *session);

/* Inputs are matched by name, nameless ones take the places left in order unless that of keywords is in doubt, and all
 * are moved to the model's device. The outputs are output_0, output_1 and so on: a number is a 0-dim tensor, and None
 * is NULL. */
KW_API kw_dict kw_session_run(kw_scope *s, kw_session *session, kw_dict inputs);

/* Gives the session's own tensors the model's values again. */
KW_API void kw_session_reset(kw_scope *s, kw_session *session);

/* One run, in a session of its own. */
KW_API kw_dict kw_model_run(kw_scope *s, const kw_model *model, kw_dict inputs);

/* A guard. While it is off, this thread runs models node by node, and no backend compiles them. It starts on. */
KW_API void kw_set_optimize(kw_scope *s, bool on);

/* Writes a traced graph as a .pt2 file for the CPU, which kw_model_load and torch.export.load read. `state` may be
 * NULL. After a failure, a file that was there is as it was. */
KW_API void kw_graph_save(kw_scope *s, const char *path, const kw_graph *graph, const kw_graph_state *state);

/* The tables behind the library's functions whose work a plugin does. */
#pragma once

#include <keyway/compiler.h>
#include <keyway/text.h>
#include <keyway/training.h>

/* The call's result, or `otherwise` once the scope has failed. */
#define FORWARD(service, otherwise, function, ...)                                                                     \
    (kw_##service##_table(s) ? kw_##service##_table(s)->function(s, __VA_ARGS__) : (otherwise))

typedef struct kw_training_service {
    size_t struct_size;
    kw_tensors (*trainable)(kw_scope *s, kw_dict parameters);
    kw_dict (*state_dict)(kw_scope *s, const kw_session *session);
    void (*load_state_dict)(kw_scope *s, kw_dict state, kw_dict saved);
    kw_optimizer *(*sgd_new)(kw_scope *s, kw_tensors parameters, const kw_sgd_options *given);
    kw_optimizer *(*adamw_new)(kw_scope *s, kw_tensors parameters, const kw_adamw_options *given);
    void (*set_lr)(kw_scope *s, kw_optimizer *optimizer, double lr);
    void (*step)(kw_scope *s, kw_optimizer *optimizer);
    void (*save_checkpoint)(kw_scope *s, const char *path, const kw_session *session, const kw_optimizer *optimizer);
    void (*load_checkpoint)(kw_scope *s, const char *path, const kw_session *session, kw_optimizer *optimizer);
} kw_training_service;

KW_SERVICE(training, "training")

typedef struct kw_archives_service {
    size_t struct_size;
    void (*set_mmap)(kw_scope *s, bool on);
    kw_archive *(*open)(kw_scope *s, const char *path);
    kw_archive *(*in_memory)(kw_scope *s, const void *bytes, size_t size);
    kw_names (*programs)(kw_scope *s, const kw_archive *archive);
    kw_model *(*load)(kw_scope *s, kw_archive *archive, const char *program, kw_device device);
    const char *(*extra)(kw_scope *s, kw_archive *archive, const char *name, size_t *size);

    /* What `keyway inspect` reports, as a json_t that the scope owns. */
    void *(*describe)(kw_scope *s, kw_archive *archive);
} kw_archives_service;

KW_SERVICE(archives, "formats")

typedef struct kw_text_service {
    size_t struct_size;
    __typeof__(kw_tokenizer_load) *tokenizer_load;
    __typeof__(kw_encode) *encode;
    __typeof__(kw_decode) *decode;
    __typeof__(kw_text_model_load) *model_load;
    __typeof__(kw_text_model_session) *session;
    __typeof__(kw_generate_defaults) *defaults;
    __typeof__(kw_generate) *generate;
    __typeof__(kw_text_model_reset) *reset;
    __typeof__(kw_embed) *embed;
} kw_text_service;

KW_SERVICE(text, "text")

/* Told of each run of a graph that a backend has compiled: before it, with no outputs, and after it. */
typedef void (*kw_subgraph_observer)(kw_scope *s, const kw_graph *graph, kw_device device, kw_values inputs,
                                     const kw_values *outputs);

typedef struct kw_compiler_service {
    size_t struct_size;
    kw_program *(*compile)(kw_scope *s, const kw_graph *graph, int64_t n_weights);
    kw_values (*run)(kw_scope *s, kw_program *program, kw_values inputs);

    /* What its last run called, as text that the scope owns. */
    const char *(*plan_text)(kw_scope *s, kw_program *program);

    /* A process has one observer, or NULL. */
    void (*observe_subgraphs)(kw_subgraph_observer observer);
} kw_compiler_service;

KW_SERVICE(compiler, "compiler")

/* Reading autograd's graph. A node is an object of the type "AutogradNode". */
typedef struct kw_history_service {
    size_t struct_size;

    /* For a garbage collector: visits the state of each hook that nothing but `t` keeps alive, until a visit gives
     * other than 0. Returns that. */
    int (*visit_own_hooks)(const kw_tensor *t, int (*visit)(kw_object *state, void *data), void *data);

    /* PyTorch's `_version` and `.data`. */
    uint64_t (*version)(const kw_tensor *t);
    kw_tensor *(*data)(kw_scope *s, kw_tensor *t);

    /* [node or None, which of its outputs]: the history of a tensor, and a list of those of a node's inputs. */
    kw_value (*edge_of)(kw_scope *s, kw_tensor *t);
    kw_value (*next_edges)(kw_scope *s, const kw_object *node);

    /* NULL for a leaf's. */
    const char *(*node_name)(const kw_object *node);

    /* The state of a custom function's node, or NULL. */
    kw_object *(*node_state)(const kw_object *node);

    /* What it keeps of an operator's argument, or of "result"; for NULL, the tensors that a custom function saved. */
    kw_value (*saved)(kw_scope *s, kw_object *node, const char *name);
} kw_history_service;

KW_SERVICE(history, "autograd")

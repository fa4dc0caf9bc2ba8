/* The tables behind the library's functions whose work a plugin does. */
#pragma once

#include <keyway/compiler.h>
#include <keyway/training.h>

typedef struct kw_training_service {
    size_t struct_size;
    kw_tensors (*trainable)(kw_scope *s, kw_dict parameters);
    kw_dict (*state_dict)(kw_scope *s, const kw_session *session);
    void (*load_state_dict)(kw_scope *s, kw_dict state, kw_dict saved);
    kw_optimizer *(*sgd_new)(kw_scope *s, kw_tensors parameters, const kw_sgd_options *given);
    kw_optimizer *(*adamw_new)(kw_scope *s, kw_tensors parameters, const kw_adamw_options *given);
    void (*set_lr)(kw_scope *s, kw_optimizer *optimizer, double lr);
    void (*step)(kw_scope *s, kw_optimizer *optimizer);
} kw_training_service;

KW_SERVICE(training, "training")

typedef struct kw_mapping_service {
    size_t struct_size;
    void (*set_mmap)(kw_scope *s, bool on);
} kw_mapping_service;

KW_SERVICE(mapping, "formats")

typedef struct kw_compiler_service {
    size_t struct_size;
    kw_program *(*compile)(kw_scope *s, const kw_graph *graph, int64_t n_weights);
    kw_values (*run)(kw_scope *s, kw_program *program, kw_values inputs);

    /* What its last run called, as text that the scope owns. */
    const char *(*plan_text)(kw_scope *s, kw_program *program);
} kw_compiler_service;

KW_SERVICE(compiler, "compiler")

typedef struct kw_grad_hooks_service {
    size_t struct_size;

    /* For a garbage collector: visits the state of each hook that nothing but `t` keeps alive, until a visit gives
     * other than 0. Returns that. */
    int (*visit_own)(const kw_tensor *t, int (*visit)(kw_object *state, void *data), void *data);
} kw_grad_hooks_service;

KW_SERVICE(grad_hooks, "autograd")

/* Training a model: its parameters, their optimizers, and checkpoints. The plugin "training" serves these calls.
 * Gradients are in autograd.h. */
#pragma once

#include <keyway/formats.h>

/* Makes the float and complex tensors require grad, and lists them, tied ones once. The scope owns the list. */
KW_API kw_tensors kw_trainable(kw_scope *s, kw_dict parameters);

/* The session's parameters and buffers, for kw_write_tensors. The scope owns the list. */
KW_API kw_dict kw_state_dict(kw_scope *s, const kw_session *session);

/* Copies `saved` into the tensors of the same names, converting dtypes and devices. Of tied tensors one name is enough.
 * A name that is missing or unknown, or a difference in sizes, is an error, and then nothing has changed. */
KW_API void kw_load_state_dict(kw_scope *s, kw_dict state, kw_dict saved);

/* An object that retains its parameters, for one thread at a time. */
typedef struct kw_optimizer kw_optimizer;

/* The fields are those of torch.optim.SGD and AdamW, but what is left out is 0. */
typedef struct kw_sgd_options {
    size_t struct_size;
    double lr, momentum, weight_decay;
} kw_sgd_options;

typedef struct kw_adamw_options {
    size_t struct_size;
    double lr, beta1, beta2, eps, weight_decay;
} kw_adamw_options;

/* PyTorch's defaults for AdamW. */
static inline kw_adamw_options kw_adamw_defaults(double lr) {
    kw_adamw_options options = {sizeof options, lr, 0.9, 0.999, 1e-8, 0.01};
    return options;
}

/* The scope owns the optimizer, which is NULL on failure. */
KW_API kw_optimizer *kw_sgd_new(kw_scope *s, kw_tensors parameters, const kw_sgd_options *given);
KW_API kw_optimizer *kw_adamw_new(kw_scope *s, kw_tensors parameters, const kw_adamw_options *given);

/* Changes the learning rate for the steps to come. */
KW_API void kw_optimizer_set_lr(kw_scope *s, kw_optimizer *optimizer, double lr);

/* A safetensors file with kw_state_dict, the optimizer's averages and learning rate, and the device's random state, so
 * that training goes on as if it had not stopped. Load it into an optimizer of the same kind, on the same parameters;
 * after a failure nothing has changed. kw_load_state_dict takes only the model's tensors from it. */
KW_API void kw_save_checkpoint(kw_scope *s, const char *path, const kw_session *session, const kw_optimizer *optimizer);
KW_API void kw_load_checkpoint(kw_scope *s, const char *path, const kw_session *session, kw_optimizer *optimizer);

/* Updates each parameter that has a gradient, and clears that gradient. */
KW_API void kw_optimizer_step(kw_scope *s, kw_optimizer *optimizer);

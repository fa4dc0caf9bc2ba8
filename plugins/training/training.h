/* The functions of keyway/training.h. */
#pragma once

#include <keyway/training.h>

kw_tensors trainable(kw_scope *s, kw_dict parameters);
kw_dict state_dict(kw_scope *s, const kw_session *session);
void load_state_dict(kw_scope *s, kw_dict state, kw_dict saved);

/* All three are retained. The averages are made at the first step that needs them. */
typedef struct trained {
    kw_tensor *parameter;
    kw_tensor *mean, *mean_square;
    int64_t n_steps;
} trained;

typedef void update_rule(kw_scope *s, const kw_adamw_options *settings, trained *t, kw_tensor *grad);

struct kw_optimizer {
    kw_object object;
    update_rule *update;
    kw_adamw_options settings; /* SGD's momentum is beta1. */
    int64_t n;
    trained at[];
};

kw_optimizer *sgd_new(kw_scope *s, kw_tensors parameters, const kw_sgd_options *given);
kw_optimizer *adamw_new(kw_scope *s, kw_tensors parameters, const kw_adamw_options *given);
void optimizer_set_lr(kw_scope *s, kw_optimizer *optimizer, double lr);
void optimizer_step(kw_scope *s, kw_optimizer *optimizer);

/* The names of what a checkpoint has besides the model's tensors start so. */
#define OWN_PREFIX "keyway."

void save_checkpoint(kw_scope *outer, const char *path, const kw_session *session, const kw_optimizer *optimizer);
void load_checkpoint(kw_scope *outer, const char *path, const kw_session *session, kw_optimizer *optimizer);
kw_tensor *find_named(kw_dict dict, const char *name);

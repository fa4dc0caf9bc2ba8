/* The functions of keyway/training.h. */
#pragma once

#include <keyway/training.h>

kw_tensors trainable(kw_scope *s, kw_dict parameters);
kw_dict state_dict(kw_scope *s, const kw_session *session);
void load_state_dict(kw_scope *s, kw_dict state, kw_dict saved);

kw_optimizer *sgd_new(kw_scope *s, kw_tensors parameters, const kw_sgd_options *given);
kw_optimizer *adamw_new(kw_scope *s, kw_tensors parameters, const kw_adamw_options *given);
void optimizer_set_lr(kw_scope *s, kw_optimizer *optimizer, double lr);
void optimizer_step(kw_scope *s, kw_optimizer *optimizer);

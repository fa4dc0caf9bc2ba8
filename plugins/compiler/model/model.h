/* A loaded model, whatever file it came from, and the running of it. These serve kw_models_service. */
#pragma once

#include "program.h"

#include <keyway/private/models.h>

typedef struct model {
    kw_model head;
    const model_signature *signature; /* Retained. */
    kw_program *program;              /* Retained. Its weights are the state. */
    bool *is_blank;                   /* For each of those: it is written, and starts as many zeros on the host. */
    int64_t n_state;
    kw_named_tensor state[]; /* The parameters, buffers and constants, which the model retains. */
} model;

kw_model *model_new(kw_scope *s, const kw_model *parts, const model_signature *signature);
void give_up_weights(kw_scope *s, const kw_model *head);
const char *model_plan_text(kw_scope *s, const kw_model *head);
const model_signature *signature_of(kw_scope *s, const kw_model *head);

kw_session *session_new(kw_scope *s, const kw_model *head);
kw_dict session_run(kw_scope *s, kw_session *head, kw_dict inputs);
void session_reset(kw_scope *s, kw_session *head);
void session_share(kw_scope *s, kw_session *first, kw_session *second);

/* A model's tensors by name: which are trained, and bringing back saved values. */
#include "training.h"

#include <keyway/autograd.h>
#include <keyway/keyway.h>
#include <keyway/shapes.h>

static bool is_first_of_its_ties(kw_dict dict, int64_t at) {
    for (int64_t i = 0; i < at; i++) {
        if (dict.at[i].tensor == dict.at[at].tensor) return false;
    }
    return true;
}

kw_tensors trainable(kw_scope *s, kw_dict parameters) {
    kw_tensor **trained = kw_alloc(s, parameters.n, sizeof *trained);
    int64_t n = 0;
    for (int64_t i = 0; i < parameters.n && kw_ok(s); i++) {
        kw_tensor *t = parameters.at[i].tensor;
        if (!t || !kw_is_inexact(t->dtype) || !is_first_of_its_ties(parameters, i)) continue;
        (void)KW_CHECK(s, !(t->flags & KW_IS_INFERENCE),
                       "\"%s\" was made in inference mode, so it cannot be trained; load the model outside that mode",
                       parameters.at[i].name ?: "");
        trained[n++] = kw_set_requires_grad(s, t, true);
    }
    return (kw_tensors){trained, kw_ok(s) ? n : 0};
}

kw_dict state_dict(kw_scope *s, const kw_session *session) {
    if (!KW_CHECK(s, session, "there is no session to list")) return (kw_dict){0};
    kw_dict parameters = session->parameters, buffers = session->buffers;
    kw_named_tensor *state = kw_alloc(s, parameters.n + buffers.n, sizeof *state);
    if (!state) return (kw_dict){0};
    for (int64_t i = 0; i < parameters.n; i++) state[i] = parameters.at[i];
    for (int64_t i = 0; i < buffers.n; i++) state[parameters.n + i] = buffers.at[i];
    return (kw_dict){state, parameters.n + buffers.n};
}

kw_tensor *find_named(kw_dict dict, const char *name) {
    for (int64_t i = 0; i < dict.n && name; i++) {
        if (dict.at[i].name && strcmp(dict.at[i].name, name) == 0) return dict.at[i].tensor;
    }
    return NULL;
}

/* What was saved under any of the names of `t`, or NULL. */
static kw_tensor *saved_value(kw_dict state, kw_dict saved, const kw_tensor *t) {
    kw_tensor *found = NULL;
    for (int64_t i = 0; i < state.n && !found; i++) {
        if (state.at[i].tensor == t) found = find_named(saved, state.at[i].name);
    }
    return found;
}

static void check_saved(kw_scope *s, kw_dict state, kw_dict saved) {
    for (int64_t i = 0; i < saved.n; i++) {
        const char *name = saved.at[i].name ?: "";
        const kw_tensor *from = saved.at[i].tensor, *to = find_named(state, name);
        if (!to && strncmp(name, OWN_PREFIX, strlen(OWN_PREFIX)) == 0) continue;
        if (!from || !KW_CHECK(s, to, "\"%s\" was saved, but the model has no tensor of that name", name)) continue;
        (void)KW_CHECK(s, kw_same_ints(kw_sizes(from), kw_sizes(to)), "\"%s\" was saved as %s, but the model's is %s",
                       name, kw_tensor_text(s, from), kw_tensor_text(s, to));
    }
    for (int64_t i = 0; i < state.n; i++) {
        (void)KW_CHECK(s, !state.at[i].tensor || saved_value(state, saved, state.at[i].tensor),
                       "\"%s\" is missing from the saved tensors", state.at[i].name ?: "");
    }
}

/* A buffer such as position ids may be expanded, and only one of each repeated element can be written. */
static void overwrite(kw_scope *s, kw_tensor *to, kw_tensor *from) {
    for (int32_t d = 0; d < to->dim && kw_ok(s); d++) {
        if (to->strides[d] != 0 || to->sizes[d] < 2) continue;
        to = kw_narrow(s, to, d, 0, 1);
        from = kw_narrow(s, from, d, 0, 1);
    }
    kw_copy_(s, to, from);
}

void load_state_dict(kw_scope *s, kw_dict state, kw_dict saved) {
    kw_scope loading = kw_scope_within(s);
    check_saved(&loading, state, saved);
    kw_set_grad_enabled(&loading, false);
    for (int64_t i = 0; i < state.n && kw_ok(&loading); i++) {
        kw_tensor *t = state.at[i].tensor;
        if (t && is_first_of_its_ties(state, i)) overwrite(&loading, t, saved_value(state, saved, t));
    }
    kw_scope_close(&loading);
}

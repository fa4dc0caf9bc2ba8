/* A checkpoint: the model's tensors, and all else that the next step depends on. */
#include "training.h"

#include <keyway/keyway.h>
#include <keyway/random.h>
#include <keyway/shapes.h>

enum { N_AVERAGES = 2 };

static kw_tensor **average_of(const kw_optimizer *optimizer, int64_t i) {
    trained *t = (trained *)&optimizer->at[i / N_AVERAGES];
    return i % N_AVERAGES ? &t->mean_square : &t->mean;
}

static const char *average_name(kw_scope *s, int64_t i) {
    return kw_format(s, OWN_PREFIX "%s.%" PRId64, i % N_AVERAGES ? "mean_square" : "mean", i / N_AVERAGES);
}

/* SGD leaves beta2 and eps at 0. */
static const char *steps_name(const kw_optimizer *optimizer) {
    return optimizer->settings.eps == 0 ? OWN_PREFIX "sgd_steps" : OWN_PREFIX "adamw_steps";
}

void save_checkpoint(kw_scope *outer, const char *path, const kw_session *session, const kw_optimizer *optimizer) {
    if (!KW_CHECK(outer, path && session && optimizer, "a checkpoint needs a path, a session and an optimizer")) return;
    kw_scope work = kw_scope_within(outer), *s = &work;
    kw_dict state = state_dict(s, session);
    kw_named_tensor *all = kw_alloc(s, state.n + N_AVERAGES * optimizer->n + 3, sizeof *all), *next = all;
    int64_t *steps = kw_alloc(s, optimizer->n, sizeof *steps);
    kw_random_state random = kw_generator_state(s, kw_default_generator(s, session->model->device));
    if (kw_ok(s)) {
        next = mempcpy(all, state.at, state.n * sizeof *all);
        for (int64_t i = 0; i < optimizer->n; i++) steps[i] = optimizer->at[i].n_steps;
        for (int64_t i = 0; i < N_AVERAGES * optimizer->n; i++)
            *next++ = (kw_named_tensor){average_name(s, i), *average_of(optimizer, i)};
        *next++ = (kw_named_tensor){steps_name(optimizer), kw_tensor_from(s, steps, KW_INT64, KW_INTS(optimizer->n))};
        *next++ =
            (kw_named_tensor){OWN_PREFIX "lr", kw_tensor_from(s, &optimizer->settings.lr, KW_FLOAT64, KW_INTS(1))};
        *next++ = (kw_named_tensor){OWN_PREFIX "random", kw_tensor_from(s, &random, KW_INT64, KW_INTS(2))};
    }
    kw_write_tensors(s, path, (kw_dict){all, next - all});
    kw_scope_close(s);
}

static const void *saved_numbers(kw_scope *s, kw_dict saved, const char *name, kw_dtype dtype, int64_t n) {
    const kw_tensor *t = find_named(saved, name);
    return KW_CHECK(s, t && t->dtype == dtype && t->numel == n,
                    "it has no \"%s\" of %" PRId64
                    " numbers, so kw_save_checkpoint did not write it for such an optimizer",
                    name, n)
               ? kw_data(t)
               : NULL;
}

/* A copy on the parameter's device, or NULL if none was saved. */
static kw_tensor *saved_average(kw_scope *s, kw_dict saved, const kw_optimizer *optimizer, int64_t i) {
    kw_tensor *t = find_named(saved, average_name(s, i)), *like = optimizer->at[i / N_AVERAGES].parameter;
    if (!t) return NULL;
    if (kw_dtype_kind(like->dtype) == KW_KIND_COMPLEX && optimizer->settings.eps != 0) like = kw_view_as_real(s, like);
    (void)KW_CHECK(s, kw_same_ints(kw_sizes(t), kw_sizes(like)),
                   "parameter %" PRId64 " is %s, but its average was saved as %s", i / N_AVERAGES,
                   kw_tensor_text(s, like), kw_tensor_text(s, t));
    return kw_copy_(s, kw_empty_like(s, like), t);
}

void load_checkpoint(kw_scope *outer, const char *path, const kw_session *session, kw_optimizer *optimizer) {
    if (!KW_CHECK(outer, path && session && optimizer, "a checkpoint needs a path, a session and an optimizer")) return;
    kw_scope work = kw_scope_within(outer), *s = &work;
    kw_set_grad_enabled(s, false);
    kw_dict saved = kw_read_tensors(s, path);
    bool was_read = kw_ok(s);
    const int64_t *steps = saved_numbers(s, saved, steps_name(optimizer), KW_INT64, optimizer->n);
    const double *lr = saved_numbers(s, saved, OWN_PREFIX "lr", KW_FLOAT64, 1);
    const kw_random_state *random = saved_numbers(s, saved, OWN_PREFIX "random", KW_INT64, 2);
    kw_tensor **averages = kw_alloc(s, N_AVERAGES * optimizer->n, sizeof *averages);
    for (int64_t i = 0; kw_ok(s) && i < N_AVERAGES * optimizer->n; i++)
        averages[i] = saved_average(s, saved, optimizer, i);
    load_state_dict(s, state_dict(s, session), saved);
    for (int64_t i = 0; kw_ok(s) && i < N_AVERAGES * optimizer->n; i++) {
        kw_release(*average_of(optimizer, i));
        *average_of(optimizer, i) = kw_retain(averages[i]);
        optimizer->at[i / N_AVERAGES].n_steps = steps[i / N_AVERAGES];
    }
    if (kw_ok(s)) optimizer_set_lr(s, optimizer, *lr);
    if (kw_ok(s)) kw_generator_set_state(s, kw_default_generator(s, session->model->device), *random);
    if (was_read) kw_error_context(s, "%s", path);
    kw_scope_close(s);
}

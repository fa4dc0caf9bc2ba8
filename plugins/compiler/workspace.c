#include "workspace.h"

static void destroy_workspace(kw_object *object) {
    workspace *w = (workspace *)object;
    map_clear(&w->weight_uses, NULL);
    kw_object_release(w->spare_arena);
    pthread_mutex_destroy(&w->lock);
}

workspace *workspace_new(kw_scope *s, const target *on) {
    static const kw_type type = {"Workspace", destroy_workspace};
    workspace *w = kw_object_new(s, &type, sizeof *w);
    if (!w) return NULL;
    w->target = *on;
    pthread_mutex_init(&w->lock, NULL);
    return w;
}

void give_up_constants(kw_scope *s, workspace *w, const draft *d) {
    for (int64_t i = 0; i < d->values.n; i++) {
        const draft_value *value = &d->values.at[i];
        int64_t *n =
            value->held && value->n_uses ? map_add_address(s, &w->weight_uses, value->held->storage, sizeof *n) : NULL;
        if (n) *n += value->n_uses;
    }
}

bool is_given_up(const workspace *w, const kw_tensor *constant, int64_t n_uses) {
    const int64_t *n = map_find_address(&w->weight_uses, constant->storage);
    return n && *n == n_uses;
}

/* Work that is queued on one stream may still be using the memory when another starts. */
static const kw_stream *current_stream(kw_scope *s, const workspace *w) {
    return w->target.backend->open_stream ? kw_current_stream(s, w->target.device) : NULL;
}

static kw_storage *swap_spare(workspace *w, kw_storage *arena, const kw_stream **stream) {
    pthread_mutex_lock(&w->lock);
    kw_storage *before = w->spare_arena;
    const kw_stream *stream_before = w->spare_stream;
    w->spare_arena = arena;
    w->spare_stream = *stream;
    pthread_mutex_unlock(&w->lock);
    *stream = stream_before;
    return before;
}

kw_storage *take_arena(kw_scope *s, workspace *w, size_t bytes) {
    const kw_stream *stream = NULL;
    kw_storage *arena = swap_spare(w, NULL, &stream);
    if (arena && arena->bytes >= bytes && stream == current_stream(s, w)) return arena;
    kw_object_release(arena);
    kw_scope attempt = kw_scope_within(s);
    arena = kw_object_retain(kw_storage_new(&attempt, w->target.device, bytes));
    if (kw_error_kind(&attempt) == KW_OUT_OF_MEMORY) kw_error_clear(&attempt);
    kw_scope_close(&attempt);
    return arena;
}

void give_back_arena(kw_scope *s, workspace *w, kw_storage *arena) {
    const kw_stream *stream = current_stream(s, w);
    kw_object_release(kw_ok(s) && arena ? swap_spare(w, arena, &stream) : arena);
}

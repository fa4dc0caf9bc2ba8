/* Positions, masks and index arithmetic often depend only on constants and on the sizes that a plan is bound to. The
 * first run keeps their results, and later runs leave those steps out. */
#include "steps.h"

#include <keyway/stream.h>

/* A model has a plan for each shape, and each keeps its own. */
enum { LARGEST_FIXED_BUFFER = 64 << 10 };

typedef struct search {
    plan *plan;
    int32_t *n_writes; /* By buffer. */
    int32_t n_written; /* These two are of the step that is being visited. */
    bool is_fixed;
} search;

static kw_tensor *count_write(kw_scope *s, kw_tensor *t, void *data) {
    (void)s;
    if (buffer_of(t)) ((search *)data)->n_writes[buffer_of(t)->number]++;
    return t;
}

static kw_tensor *check_read(kw_scope *s, kw_tensor *t, void *data) {
    (void)s;
    ((search *)data)->is_fixed &= !buffer_of(t) || buffer_of(t)->is_fixed;
    return t;
}

static kw_tensor *check_written(kw_scope *s, kw_tensor *t, void *data) {
    (void)s;
    search *found = data;
    const buffer *b = buffer_of(t);
    found->is_fixed &= b && b->is_in_arena && b->bytes <= LARGEST_FIXED_BUFFER && found->n_writes[b->number] == 1;
    found->n_written++;
    return t;
}

static kw_tensor *fix(kw_scope *s, kw_tensor *t, void *data) {
    (void)s;
    buffer_of(t)->is_fixed = true;
    buffer_of(t)->is_in_arena = false;
    ((search *)data)->plan->fixed_bytes += buffer_of(t)->bytes;
    return t;
}

void find_fixed_steps(kw_scope *outer, plan *p) {
    kw_scope work = kw_scope_within(outer), *s = &work;
    search found = {p, kw_alloc(s, p->buffers.n, sizeof(int32_t))};
    for (int64_t i = 0; i < p->steps.n && kw_ok(s); i++) visit_written(s, &p->steps.at[i], count_write, &found);
    for (step *each = p->steps.at; each < p->steps.at + p->steps.n && kw_ok(s); each++) {
        effects besides_results = effects_of(each->op, each->args.list);
        besides_results.written = 0;
        found = (search){p, found.n_writes, .is_fixed = is_pure(besides_results)};
        for (uint32_t i = 0; i < each->args.n && found.is_fixed; i++) {
            if (!(each->written >> i & 1)) kw_map_tensors(s, each->args.list[i], check_read, &found);
        }
        if (found.is_fixed) visit_written(s, each, check_written, &found);
        each->is_fixed = found.is_fixed && found.n_written > 0;
        if (each->is_fixed) visit_written(s, each, fix, &found);
        p->n_fixed_steps += each->is_fixed;
    }
    kw_scope_close(s);
}

void release_fixed_buffers(const plan *p, place *kept) {
    for (int64_t i = 0; kept && i < p->buffers.n; i++) kw_object_release(kept[i].storage);
    free(kept);
}

/* It waits for the device, because a bad index may show only then, and because later runs may be on other streams. */
void keep_fixed_buffers(kw_scope *s, plan *p, place *places) {
    if (p->workspace->target.backend->open_stream) kw_synchronize(s, p->workspace->target.device);
    place *kept = kw_ok(s) ? calloc(p->buffers.n, sizeof *kept) : NULL, *none = NULL;
    if (!kept) return;
    for (int64_t i = 0; i < p->buffers.n; i++) {
        if (p->buffers.at[i]->is_fixed) kept[i] = (place){kw_object_retain(places[i].storage), places[i].offset};
    }
    if (!__atomic_compare_exchange_n(&p->kept, &none, kept, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
        release_fixed_buffers(p, kept);
}

/* A model's lifetime, and the memory that shares it. */
#include "model.h"
#include "optimize/optimizer.h"

#include <stdlib.h>

typedef struct block {
    struct block *next;
    max_align_t items[];
} block;

static void destroy_model(kw_object *object) {
    model *m = (model *)object;
    for (int64_t i = 0; i < m->n_state; i++) kw_release(m->state[i].tensor);
    kw_object_release(m->optimizer);
    kw_object_release((kw_graph *)m->head.graph);
    while (m->blocks) {
        block *next = m->blocks->next;
        free(m->blocks);
        m->blocks = next;
    }
}

static const kw_type model_type = {"Model", destroy_model};

model *model_new(kw_scope *s, kw_device device) {
    model *m = kw_object_new(s, &model_type, sizeof *m);
    if (!m) return NULL;
    m->head.device = device;
    m->has_values = device.key != kw_find_key(s, "Meta");
    m->optimizer = kw_object_retain(optimizer_new(s));
    return kw_ok(s) ? m : NULL;
}

void *model_alloc(kw_scope *s, model *m, size_t count, size_t item_size) {
    if (!kw_ok(s)) return NULL;
    block *b = calloc(1, sizeof *b + count * item_size);
    if (!b) {
        kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for %zu items of a model", count);
        return NULL;
    }
    b->next = m->blocks;
    m->blocks = b;
    return b->items;
}

const char *model_text(kw_scope *s, model *m, const char *text) {
    size_t bytes = strlen(text) + 1;
    char *copy = model_alloc(s, m, bytes, 1);
    return copy ? memcpy(copy, text, bytes) : "";
}

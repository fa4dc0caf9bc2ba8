/* What the segments of one compiled graph share. It is an object. */
#pragma once

#include "graph/draft.h"
#include "target.h"

#include <keyway/stream.h>
#include <pthread.h>

typedef struct workspace {
    kw_object object;
    target target;
    hash_map weight_uses; /* By storage. Empty unless the caller has given up the weights. */

    pthread_mutex_t lock;
    kw_storage *spare_arena; /* Retained, or NULL. */
    const kw_stream *spare_stream;
} workspace;

/* NULL on failure. */
workspace *workspace_new(kw_scope *s, const target *on);

/* Lets kernels overwrite the draft's constants. One is given up to some calls if those are all the uses that it has. */
void give_up_constants(kw_scope *s, workspace *w, const draft *d);
bool is_given_up(const workspace *w, const kw_tensor *constant, int64_t n_uses);

/* Memory for the temporaries of one run, of at least this size. The caller owns it until it gives it back. NULL, with
 * no error, if the device cannot give so much in one piece. */
kw_storage *take_arena(kw_scope *s, workspace *w, size_t bytes);
void give_back_arena(kw_scope *s, workspace *w, kw_storage *arena);

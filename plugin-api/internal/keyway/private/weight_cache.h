/* The `cache` of keyway/fused.h. The compiler makes one for each constant weight, and all the calls that read the
 * weight share it. */
#pragma once

#include <keyway/value.h>
#include <pthread.h>
#include <string.h>

typedef struct weight_cache {
    kw_object object;
    bool may_overwrite; /* Only those calls will ever read the weight, and only in one run at a time. */

    pthread_mutex_t lock;
    int64_t n_calls;
    kw_tensor *packed; /* Retained, or NULL. It may be the weight's own memory. */
} weight_cache;

#define WEIGHT_CACHE_TYPE "WeightCache"

/* NULL unless `v` is one. */
static inline weight_cache *weight_cache_in(kw_value v) {
    return v.tag == KW_TAG_OBJECT && strcmp(v.object->type->name, WEIGHT_CACHE_TYPE) == 0 ? (weight_cache *)v.object
                                                                                          : NULL;
}

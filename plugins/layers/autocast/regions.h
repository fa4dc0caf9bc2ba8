/* Where autocast is on: a thread's stack of regions, each of which switches one backend on or off. */
#pragma once

#include "cache.h"

#include <keyway/autocast.h>

static inline bool is_castable(kw_dtype dtype) {
    return dtype == KW_FLOAT32 || dtype == KW_BFLOAT16 || dtype == KW_FLOAT16;
}

typedef struct region {
    kw_object object;
    struct region *outer;
    kw_key backend;
    kw_dtype dtype; /* KW_NO_DTYPE for off. */
    kw_autocast_preset table;
    kw_key amended_by; /* The backend whose own policies count, or 0. */
    cast_cache *cache; /* Shared with the regions around it. */
} region;

/* The innermost region of the backend, if that has autocast on; else NULL. */
const region *active_region(const kw_scope *s, kw_key backend);

/* Offers the service that opens them. */
void regions_init(kw_scope *s, kw_key autocast);

/* Casts of parameters, kept so that one which is used many times in a region is cast, and saved for backward, once. */
#pragma once

#include <keyway/call.h>

typedef struct cast_cache cast_cache;

/* An object that the scope owns. */
cast_cache *cast_cache_new(kw_scope *s);

/* `t` in `dtype`, with the values and the history that a new cast would have. The scope owns a reference. */
kw_tensor *cached_cast(kw_scope *s, cast_cache *cache, kw_tensor *t, kw_dtype dtype);

void cache_init(kw_scope *s);

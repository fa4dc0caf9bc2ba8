/* Dispatch keys and key sets. `keyway keys --all` lists the known ones. */
#pragma once

#include <keyway/scope.h>

/* A runtime key ("SparseCUDA", "Tracer") or an alias ("Autograd", "CompositeImplicitAutograd"), in any
 * letter case. A per-backend functionality's bare name ("Sparse", "Autocast") covers every backend. */
KW_API kw_key kw_find_key(kw_scope *s, const char *name);

/* Its name as PyTorch spells it, which lives as long as the process. */
KW_API const char *kw_key_name(kw_key key);

/* The functionality of `key` on the backend of `backend`: (Sparse, CUDA) and (SparseCPU, AutogradCUDA)
 * both give SparseCUDA. A key that is not per-backend comes back as it is. */
KW_API kw_key kw_key_on(kw_key key, kw_key backend);

/* The functionality bits of a key, and its backend's bit if it names one. */
KW_API kw_keyset kw_keyset_of(kw_key key);

/* Whether the set has all the bits of the key. */
static inline bool kw_keyset_has(kw_keyset set, kw_key key) {
    kw_keyset wanted = kw_keyset_of(key);
    return wanted != 0 && (set & wanted) == wanted;
}

/* The runtime key that a call with this set goes to, or 0; and the set without that key. */
KW_API kw_key kw_keyset_highest(kw_keyset set);
KW_API kw_keyset kw_keyset_below(kw_keyset set, kw_key key);

/* "{CUDA, AutogradCUDA}", lowest first. The scope owns the text. */
KW_API const char *kw_keyset_text(kw_scope *s, kw_keyset set);

/* Fails, naming the setting or the missing plugin, unless `key` is enabled and a plugin has claimed it. */
KW_API bool kw_require_key(kw_scope *s, kw_key key);

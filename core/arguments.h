/* The keys of a call's arguments. */
#pragma once

#include "registry.h"

/* With nothing to name them, the backend is the default device's and the layout is dense. */
static inline kw_keyset with_defaults(const kw_thread *thread, kw_keyset set) {
    if (!(set & BACKEND_BITS)) set |= backend_bit(backend_of(default_device(thread).key));
    return set & keys.layouts ? set : set | DENSE_BIT;
}

/* 0 if a required tensor is not there. */
kw_keyset argument_keys(const kw_thread *thread, const definition *d, const kw_value *args);

static inline bool lacks_a_tensor(kw_value list) {
    for (uint32_t i = 0; list.tag == KW_TAG_TENSORS && i < list.n; i++) {
        if (!list.tensors[i]) return true;
    }
    return false;
}

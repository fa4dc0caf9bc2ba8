/* Helpers that are built on the operators and the rest of this API. */
#pragma once

#include <keyway/call.h>

/* Makes a dense backend serve every operator that has rules and no kernel of its own: views as they are,
 * and the rest through their lowerings and decompositions, down to the backend's primitives. */
KW_API void kw_serve_dense(kw_scope *s, kw_key backend);

/* The values of `t` in a contiguous host tensor with no lazy bits: `t` itself if it is one. */
KW_API kw_tensor *kw_to_host(kw_scope *s, kw_tensor *t);

/* Helpers that are built on the operators and the rest of this API. */
#pragma once

#include <keyway/call.h>

/* Makes a dense backend serve every operator that has rules and no kernel of its own: views as they are,
 * and the rest through their lowerings and decompositions, down to the backend's primitives. */
KW_API void kw_serve_dense(kw_scope *s, kw_key backend);

/* The values of `t` in a contiguous host tensor with no lazy bits: `t` itself if it is one. */
KW_API kw_tensor *kw_to_host(kw_scope *s, kw_tensor *t);

/* `t` as PyTorch prints it, in text that the scope owns: aligned, and with only its edges if it has over 1,000
 * elements. A tensor on Meta, or of another layout than strided, shows its sizes in place of its values. */
KW_API const char *kw_repr(kw_scope *s, kw_tensor *t);

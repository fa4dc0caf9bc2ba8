/* Bringing a tensor's values within the process's reach. */
#include <keyway/keyway.h>

kw_tensor *kw_to_host(kw_scope *s, kw_tensor *t) {
    if (!kw_ok(s)) return kw_placeholder();
    kw_tensor *resolved = kw_resolve_neg(s, kw_resolve_conj(s, t));
    if (resolved->flags & KW_IS_HOST && kw_is_contiguous(resolved)) return resolved;
    return kw__to_copy_ex(s, resolved, KW_NO_DTYPE, KW_NO_LAYOUT, kw_host_device(), kw_none(), false,
                          KW_CONTIGUOUS_FORMAT);
}

/* Bringing a tensor's values within the process's reach. */
#include <keyway/keyway.h>

kw_tensor *kw_to_host(kw_scope *s, kw_tensor *t) {
    if (!kw_ok(s)) return kw_placeholder();
    if (t && !KW_CHECK(s, t->layout == KW_STRIDED,
                       "cannot read %s as it is laid out; use to_dense, or for a nested tensor to_padded_tensor",
                       kw_tensor_text(s, t)))
        return kw_placeholder();
    kw_tensor *resolved = kw_resolve_neg(s, kw_resolve_conj(s, t));
    if (resolved->flags & KW_IS_HOST && kw_is_contiguous(resolved)) return resolved;
    kw_tensor *copy = kw__to_copy_ex(s, resolved, KW_NO_DTYPE, KW_NO_LAYOUT, kw_host_device(), kw_none(), false,
                                     KW_CONTIGUOUS_FORMAT);
    bool has_values =
        KW_CHECK(s, copy->flags & KW_IS_HOST, "cannot read %s: a fake tensor or a wrapper holds no data of its own",
                 kw_tensor_text(s, t));
    return has_values ? copy : kw_placeholder();
}

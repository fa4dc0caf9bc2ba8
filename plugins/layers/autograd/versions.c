/* PyTorch's `.data`: an alias whose writes do not make the tensors that were saved for backward stale. */
#include "node.h"

#include <keyway/private/lock.h>

FORK_SAFE_LOCK(counters)

kw_tensor *tensor_data(kw_scope *s, kw_tensor *t) {
    static const kw_type type = {"DataWrites"};
    kw_tensor *alias = kw_detach(s, t);
    if (!kw_ok(s) || alias == t) return alias;
    guard_counters_across_fork();
    lock_counters();
    if (!kw_storage_slot(alias->storage, layer.view))
        kw_storage_set_slot(s, alias->storage, layer.view, kw_object_new(s, &type, sizeof(data_writes)));
    unlock_counters();
    kw_tensor_set_flag(alias, KW_IS_DATA, true);
    return alias;
}

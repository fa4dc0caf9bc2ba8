/* Exchanging tensors with other libraries through DLPack, with no copy. A device's memory is exchanged if its
 * backend has a `dlpack_type`; an export first waits for the current stream.
 * Include <dlpack/dlpack.h> to look inside the struct. */
#pragma once

#include <keyway/tensor.h>

struct DLManagedTensor;

/* The caller must call the result's deleter once, on any thread. Until then the memory stays valid, even if `t`
 * is released, or is resized and so moves elsewhere. NULL on failure. */
KW_API struct DLManagedTensor *kw_to_dlpack(kw_scope *s, const kw_tensor *t);

/* Takes `managed` over, and calls its deleter once no tensor uses the memory. On failure it stays the caller's. */
KW_API kw_tensor *kw_from_dlpack(kw_scope *s, struct DLManagedTensor *managed);

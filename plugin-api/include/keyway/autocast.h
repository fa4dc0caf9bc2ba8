/* Mixed precision: operators run in the dtype that suits them. The plugin "autocast" serves these calls.
 *
 * Only tensors on the region's backend are cast, and never one that the operator writes to. The operators that a
 * composite without a policy is made of follow their own.
 *
 * A leaf that requires grad is cast once, and the cast is kept until the outermost region ends. It is made anew
 * after a write to either tensor, and when the dtype or the grad mode differs. Nothing is cached in inference mode,
 * or under a tracer, a dispatch mode or a grad transform.
 *
 * Autocast must be above Autograd. Under `priority = reference` it is below, and works only on calls that record no
 * history; any other call that has a policy is an error that names both keys. */
#pragma once

#include <keyway/registry.h>
#include <keyway/runtime.h>
#include <keyway/thread.h>

/* What is done to an operator's float16, bfloat16 and float32 tensors. Others are never cast. */
typedef enum kw_autocast_policy {
    KW_AUTOCAST_KEEP,           /* Nothing. */
    KW_AUTOCAST_LOWER,          /* They are cast to the region's dtype, */
    KW_AUTOCAST_FLOAT32,        /* or to float32, */
    KW_AUTOCAST_PROMOTE,        /* or to float32 if one of them has it. */
    KW_AUTOCAST_DTYPE_ARGUMENT, /* They stay, and the argument `dtype` is float32 unless the caller gave one. */
} kw_autocast_policy;

/* PyTorch's tables of policies. The CPU and MPS have their own, and every other backend starts from CUDA's. */
typedef enum kw_autocast_preset {
    KW_AUTOCAST_OWN_PRESET = -1,
    KW_AUTOCAST_CPU_PRESET,
    KW_AUTOCAST_CUDA_PRESET,
    KW_AUTOCAST_MPS_PRESET
} kw_autocast_preset;

typedef struct kw_autocast_service {
    size_t struct_size;
    void (*set)(kw_scope *s, kw_device device, kw_dtype dtype, kw_autocast_preset preset);
    kw_dtype (*dtype)(kw_scope *s, kw_device device);
} kw_autocast_service;

KW_SERVICE(autocast, "autocast")

/* Whether some backend may have autocast on in this thread. It needs no plugin. */
static inline bool kw_autocast_in_use(kw_scope *s) {
    return kw_keyset_has(kw_included(s), kw_find_key(s, "Autocast"));
}

/* kw_set_autocast with the policies of a given preset, whatever the backend. */
static inline void kw_set_autocast_with(kw_scope *s, kw_device device, kw_dtype dtype, kw_autocast_preset preset) {
    const kw_autocast_service *autocast = dtype != KW_NO_DTYPE || kw_autocast_in_use(s) ? kw_autocast_table(s) : NULL;
    if (autocast) autocast->set(s, device, dtype, preset);
}

/* A guard: switches autocast on for the backend of `device`, or off for KW_NO_DTYPE. Other backends stay as they
 * are. KW_NO_DEVICE is the default device. */
static inline void kw_set_autocast(kw_scope *s, kw_device device, kw_dtype dtype) {
    kw_set_autocast_with(s, device, dtype, KW_AUTOCAST_OWN_PRESET);
}

/* The dtype that autocast lowers to on the device's backend. KW_NO_DTYPE while it is off. */
static inline kw_dtype kw_autocast_dtype(kw_scope *s, kw_device device) {
    const kw_autocast_service *autocast = kw_autocast_in_use(s) ? kw_autocast_table(s) : NULL;
    return autocast ? autocast->dtype(s, device) : KW_NO_DTYPE;
}

/* Gives an operator a policy on one backend, in place of its preset's; or on all of them, if `backend` is 0. It needs
 * no plugin: it sets the property that is named after the key, such as "AutocastCUDA". */
static inline kw_registration *kw_register_autocast(kw_scope *s, const char *op, kw_key backend,
                                                    kw_autocast_policy policy) {
    static const kw_autocast_policy policies[] = {KW_AUTOCAST_KEEP, KW_AUTOCAST_LOWER, KW_AUTOCAST_FLOAT32,
                                                  KW_AUTOCAST_PROMOTE, KW_AUTOCAST_DTYPE_ARGUMENT};
    if (!KW_CHECK(s, (unsigned)policy < KW_COUNT(policies), "%d is not an autocast policy", (int)policy)) return NULL;
    kw_key key = kw_key_on(kw_find_key(s, "Autocast"), backend);
    return kw_register_property(s, op, kw_key_name(key), &policies[policy]);
}

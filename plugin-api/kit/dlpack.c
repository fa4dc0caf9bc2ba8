#include "device/devices.h"

#include <dlpack/dlpack.h>
#include <keyway/inspect.h>
#include <keyway/plugin.h>
#include <keyway/private/library.h>
#include <keyway/shapes.h>
#include <stdlib.h>

enum { DL_BOOL = 6 }; /* kDLBool, which headers before DLPack 0.8 lack. */

static DLDataType dlpack_dtype(kw_dtype dtype) {
    static const uint8_t codes[] = {
        [KW_KIND_BOOL] = DL_BOOL,
        [KW_KIND_INTEGER] = kDLInt,
        [KW_KIND_FLOAT] = kDLFloat,
        [KW_KIND_COMPLEX] = kDLComplex,
    };
    DLDataType type = {codes[kw_dtype_kind(dtype)], 8 * kw_dtype_size(dtype), .lanes = 1};
    if (type.code == kDLInt && !kw_dtypes[dtype].is_signed) type.code = kDLUInt;
    /* Those of the float8 types came with DLPack 1.1. */
    static const uint8_t own_codes[KW_MAX_DTYPES] = {
        [KW_BFLOAT16] = kDLBfloat, [KW_FLOAT8_E4M3FN] = 10,   [KW_FLOAT8_E4M3FNUZ] = 11,
        [KW_FLOAT8_E5M2] = 12,     [KW_FLOAT8_E5M2FNUZ] = 13, [KW_FLOAT8_E8M0FNU] = 14};
    type.code = own_codes[dtype] ?: type.code;
    return type;
}

static kw_dtype keyway_dtype(kw_scope *s, DLDataType wanted) {
    for (kw_dtype dtype = 0; dtype < (kw_dtype)KW_MAX_DTYPES && wanted.lanes == 1; dtype++) {
        if (!kw_dtype_exists(dtype) || kw_dtype_kind(dtype) == KW_KIND_OPAQUE) continue;
        DLDataType type = dlpack_dtype(dtype);
        if (type.code == wanted.code && type.bits == wanted.bits) return dtype;
    }
    kw_fail(s, KW_UNSUPPORTED, "no dtype matches DLPack's type code %d with %d bits and %d lanes", wanted.code,
            wanted.bits, wanted.lanes);
    return KW_UINT8;
}

/* Keys under which the stored numbers are not the tensor's values, and the operator that makes them so. */
static const struct {
    const char *key, *remedy;
} lazy_keys[] = {{"Conjugate", "resolve_conj"}, {"Negative", "resolve_neg"}, {"ZeroTensor", "clone"}};

static int32_t dlpack_type(kw_key key) {
    const kw_backend *backend = kw_backend_of(key);
    return backend ? backend->dlpack_type : 0;
}

static bool has_exportable_handle(const kw_tensor *t) {
    return dlpack_type(t->device.key) && (t->storage->memory || t->storage->bytes == 0);
}

/* Where `data` is an address the offset is in it, because several consumers ignore byte_offset. A handle is opaque. */
static DLTensor located(const kw_tensor *t) {
    if (t->flags & KW_IS_HOST) return (DLTensor){t->numel > 0 ? kw_data(t) : NULL, {kDLCPU, 0}};
    DLDevice device = {(DLDeviceType)dlpack_type(t->device.key), t->device.index};
    if (t->numel == 0) return (DLTensor){NULL, device};
    if (device.device_type == kDLCUDA || device.device_type == kDLROCM) {
        return (DLTensor){(char *)t->storage->memory + kw_byte_offset(t), device};
    }
    return (DLTensor){t->storage->memory, device, .byte_offset = kw_byte_offset(t)};
}

static bool check_exportable(kw_scope *s, const kw_tensor *t) {
    if (!KW_CHECK(s, t, "DLPack cannot hold an undefined tensor")) return false;
    KW_CHECK(s, t->layout == KW_STRIDED, "DLPack holds only strided tensors, not %s ones; call to_dense first",
             kw_value_text(s, kw_layout_value(t->layout)));
    KW_CHECK(s, kw_dtype_kind(t->dtype) != KW_KIND_OPAQUE, "DLPack has no type for %s", kw_dtype_name(t->dtype));
    for (int64_t i = 0; i < KW_COUNT(lazy_keys); i++) {
        KW_CHECK(s, !kw_keyset_has(t->keys, kw_find_key(s, lazy_keys[i].key)),
                 "DLPack cannot hold a tensor with the lazy %s key; call %s first", lazy_keys[i].key,
                 lazy_keys[i].remedy);
    }
    if (kw_ok(s) && !(t->flags & KW_IS_HOST) && !has_exportable_handle(t)) {
        kw_fail(s, KW_UNSUPPORTED,
                "DLPack takes only tensors with host memory of their own, or on a device that has a DLPack type; not "
                "this one on %s",
                kw_device_text(s, t->device));
    }
    return kw_ok(s);
}

/* The sizes and strides are copies, as the tensor's own may change. */
typedef struct export {
    DLManagedTensor managed;
    int64_t sizes_then_strides[];
}
export;

static void delete_export(DLManagedTensor *managed) {
    kw_object_release(managed->manager_ctx);
    free(managed);
}

DLManagedTensor *kw_to_dlpack(kw_scope *s, const kw_tensor *t) {
    if (!check_exportable(s, t)) return NULL;
    if (!(t->flags & KW_IS_HOST)) kw_stream_synchronize(s, kw_current_stream(s, t->device));
    kw_object *keeper = kw_storage_keep(s, t->storage);
    export *made = keeper ? malloc(sizeof *made + 2 * sizeof(int64_t) * t->dim) : NULL;
    if (!made) {
        kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for a DLPack tensor");
        return NULL;
    }
    int64_t *sizes = made->sizes_then_strides, *strides = sizes + t->dim;
    for (int d = 0; d < t->dim; d++) {
        sizes[d] = t->sizes[d];
        strides[d] = t->strides[d];
    }
    DLTensor described = located(t);
    described.ndim = t->dim;
    described.dtype = dlpack_dtype(t->dtype);
    described.shape = sizes;
    described.strides = strides;
    made->managed = (DLManagedTensor){described, kw_object_retain(keeper), delete_export};
    return &made->managed;
}

typedef struct import {
    kw_object object;
    DLManagedTensor *managed;
    kw_device device;
} import;

/* Work that is still queued may use the producer's memory. An event waits for it, and leaves its errors to be found. */
static void destroy_import(kw_object *object) {
    DLManagedTensor *managed = ((import *)object)->managed;
    kw_device device = ((import *)object)->device;
    kw_scope s = kw_scope_open();
    const device_state *state =
        managed && device.key && device.key != kw_host_device().key ? device_state_of(&s, device) : NULL;
    for (int id = 0; state && id < KW_MAX_STREAMS; id++) {
        const kw_stream *stream = __atomic_load_n(&state->streams[id], __ATOMIC_ACQUIRE);
        if (stream) kw_event_synchronize(&s, kw_event_record(&s, stream));
    }
    kw_scope_close(&s);
    if (managed && managed->deleter) managed->deleter(managed);
}

static const kw_type import_type = {"DLManagedTensor", destroy_import};

static kw_device keyway_device(kw_scope *s, DLDevice device) {
    DLDeviceType type = device.device_type;
    if (type == kDLCPU || type == kDLCUDAHost || type == kDLROCMHost) return kw_host_device();
    const kw_key *keys;
    for (int64_t i = kw_keys(s, &keys) - 1; i >= 0 && type != 0; i--) {
        if (dlpack_type(keys[i]) == (int32_t)type) return (kw_device){keys[i], device.device_id};
    }
    kw_fail(s, KW_UNSUPPORTED, "the DLPack tensor is not in host memory, and no loaded backend has its device type %d",
            type);
    return KW_NO_DEVICE;
}

static bool check_importable(kw_scope *s, const DLTensor *from) {
    KW_CHECK(s, from->ndim >= 0 && from->ndim <= KW_MAX_DIMS, "a tensor has 0 to %d dimensions, not %d", KW_MAX_DIMS,
             from->ndim);
    if (!from->shape) return KW_CHECK(s, from->ndim == 0, "a DLPack tensor of %d dimensions has no shape", from->ndim);
    for (int d = 0; d < from->ndim && kw_ok(s); d++) {
        KW_CHECK(s, from->shape[d] >= 0, "the DLPack tensor has the negative size %" PRId64, from->shape[d]);
    }
    return kw_ok(s);
}

static bool is_empty(kw_ints sizes) {
    for (int64_t d = 0; d < sizes.n; d++) {
        if (sizes.at[d] == 0) return true;
    }
    return false;
}

/* A negative stride that is never stepped along is harmless, so it gives way to the contiguous one. */
static void import_strides(kw_scope *s, kw_ints sizes, const int64_t *given, int64_t strides[KW_MAX_DIMS]) {
    kw_strides_in(s, sizes, KW_CONTIGUOUS_FORMAT, strides);
    for (int64_t d = 0; given && d < sizes.n; d++) {
        KW_CHECK(s, given[d] >= 0 || sizes.at[d] == 1 || is_empty(sizes),
                 "the DLPack tensor has the strides %s, and none may be negative; export a copy of it",
                 kw_ints_text(s, (kw_ints){given, sizes.n}));
        if (given[d] >= 0) strides[d] = given[d];
    }
}

/* From the first element to the end of the last. */
static int64_t bytes_spanned(kw_scope *s, kw_ints sizes, const int64_t *strides, kw_dtype dtype) {
    if (!kw_ok(s) || is_empty(sizes)) return 0;
    int64_t span = 1;
    bool overflows = false;
    for (int64_t d = 0; d < sizes.n; d++) {
        int64_t reach;
        overflows |= __builtin_mul_overflow(sizes.at[d] - 1, strides[d], &reach);
        overflows |= __builtin_add_overflow(span, reach, &span);
    }
    overflows |= __builtin_mul_overflow(span, kw_dtype_size(dtype), &span);
    KW_CHECK(s, !overflows, "the DLPack tensor of sizes %s is larger than any memory", kw_ints_text(s, sizes));
    return span;
}

kw_tensor *kw_from_dlpack(kw_scope *s, DLManagedTensor *managed) {
    if (!KW_CHECK(s, managed, "the DLPack tensor is NULL")) return kw_placeholder();
    const DLTensor *from = &managed->dl_tensor;
    kw_device device = keyway_device(s, from->device);
    if (!check_importable(s, from)) return kw_placeholder();
    kw_dtype dtype = keyway_dtype(s, from->dtype);
    kw_ints sizes = {from->shape, from->ndim};
    int64_t strides[KW_MAX_DIMS];
    import_strides(s, sizes, from->strides, strides);
    int64_t bytes = bytes_spanned(s, sizes, strides, dtype);
    bool on_host = kw_same_device(device, kw_host_device());
    size_t skipped = on_host || bytes == 0 ? 0 : from->byte_offset; /* Nothing may be added to a handle. */
    char *memory = from->data && bytes > 0 ? (char *)from->data + (from->byte_offset - skipped) : NULL;
    KW_CHECK(s, skipped % kw_dtype_size(dtype) == 0, "the DLPack tensor's offset of %zu bytes is not aligned for %s",
             skipped, kw_dtype_name(dtype));
    KW_CHECK(s, memory || bytes == 0, "the DLPack tensor of sizes %s has no data", kw_ints_text(s, sizes));
    KW_CHECK(s, !on_host || (uintptr_t)memory % kw_dtype_size(kw_real_dtype(dtype)) == 0,
             "the DLPack tensor's address %p is not aligned for %s; export a copy of it", memory, kw_dtype_name(dtype));

    /* The scope keeps only the tensor, so that dropping it is enough to free the memory. */
    kw_scope scratch = kw_scope_within(s);
    import *owner = kw_object_new(&scratch, &import_type, sizeof *owner);
    kw_storage *storage = kw_storage_wrap(&scratch, device, memory, skipped + bytes, owner);
    if (storage) storage->is_lent = true;
    kw_tensor *t = kw_tensor_on(&scratch, storage, dtype, sizes, strides, (int64_t)(skipped / kw_dtype_size(dtype)));
    if (kw_ok(&scratch)) {
        owner->managed = managed;
        owner->device = device;
    }
    kw_scope_close_keeping(&scratch, KW_TENSORS(t));
    return t;
}

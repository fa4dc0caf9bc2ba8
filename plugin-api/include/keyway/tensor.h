/* Tensors: strided views of storages, with the keys that route their calls. */
#pragma once

#include <keyway/device.h>
#include <keyway/keys.h>
#include <keyway/value.h>

enum {
    KW_IS_CONTIGUOUS = 1 << 0,
    KW_IS_WRAPPED_NUMBER = 1 << 1, /* A number in a Tensor argument, which promotes as a scalar. */
    KW_IS_HOST = 1 << 2,           /* kw_data is an address that the process can read. */
    KW_IS_INFERENCE = 1 << 3,      /* Made in inference mode, or a view of such a tensor. */
    KW_REQUIRES_GRAD = 1 << 4,     /* Kept by the autograd layer. */
    KW_IS_VIEW = 1 << 5            /* It has a kw_tensor_base. */
};

/* The read-only start of a tensor; only the library makes one. Strides and the offset count elements. */
struct kw_tensor {
    kw_keyset keys;
    kw_storage *storage;
    const int64_t *sizes;
    const int64_t *strides;
    int64_t offset;
    int64_t numel;
    kw_device device; /* As reported. Calls go to the backend in `keys`, which differs for a fake tensor. */
    kw_dtype dtype;
    kw_layout layout;
    int32_t dim;
    uint32_t flags;
};

/* What a failed call returns in place of a tensor. Its sizes read 1. */
KW_API kw_tensor *kw_placeholder(void) __attribute__((returns_nonnull, cold));

/* A tensor in new, uninitialised memory; and one on a storage. The scope owns the tensors that these and the functions
 * below make. NULL strides mean contiguous ones. */
KW_API kw_tensor *kw_tensor_new(kw_scope *s, kw_device device, kw_dtype dtype, kw_ints sizes, const int64_t *strides);
KW_API kw_tensor *kw_tensor_on(kw_scope *s, kw_storage *storage, kw_dtype dtype, kw_ints sizes, const int64_t *strides,
                               int64_t offset);

/* Another tensor on the storage of `base`, with its keys and device and none of its slots. */
KW_API kw_tensor *kw_tensor_view(kw_scope *s, const kw_tensor *base, kw_dtype dtype, kw_ints sizes,
                                 const int64_t *strides, int64_t offset);

/* A host tensor with a copy of `data`, which is in row-major order. */
KW_API kw_tensor *kw_tensor_from(kw_scope *s, const void *data, kw_dtype dtype, kw_ints sizes);

/* A number as a Tensor argument. */
KW_API kw_tensor *kw_number(kw_scope *s, kw_value number);

/* kw_number of a float. */
static inline kw_tensor *kw_scalar(kw_scope *s, double x) {
    return kw_number(s, kw_float(x));
}

/* Describes a tensor that has no memory of its own: a wrapper, or a layout made of inner tensors. */
typedef struct kw_shell {
    size_t struct_size;
    kw_key key;       /* Where its calls go below the layers: CUDA, SparseCPU, Meta. */
    kw_device device; /* What it reports. */
    kw_dtype dtype;
    kw_layout layout;
    kw_ints sizes; /* One may be KW_RAGGED, and then counts as 1 in `numel`. */
    const int64_t *strides;
    int64_t offset;
    kw_storage *storage; /* Shared with the tensors that it aliases, or NULL for a new one. */
} kw_shell;

enum { KW_RAGGED = -1 };

/* A tensor as `shell` describes it, which the scope owns. */
KW_API kw_tensor *kw_tensor_shell(kw_scope *s, const kw_shell *shell);

/* A reference of the caller's own, which outlives every scope. Both take NULL. */
KW_API kw_tensor *kw_retain(const kw_tensor *t);
KW_API void kw_release(kw_tensor *t);

/* Gives one of the caller's references to the scope. */
KW_API kw_tensor *kw_adopt(kw_scope *s, kw_tensor *t);

/* Releases the scope's newest reference to `t` now. */
KW_API void kw_drop(kw_scope *s, const kw_tensor *t);

/* For plugins. No other thread may use a tensor while one of these changes it. */

/* Makes `t` the same view of the same storage as `like`. Its keys and slots stay. */
KW_API void kw_tensor_rebind(kw_scope *s, kw_tensor *t, const kw_tensor *like);

/* Adding a key that is disabled or has no plugin is an error that says so. */
KW_API void kw_tensor_set_key(kw_scope *s, kw_tensor *t, kw_key key, bool present);

/* Sets or clears one of the flags above. */
KW_API void kw_tensor_set_flag(kw_tensor *t, uint32_t flag, bool present);

/* The tensor that ADInplaceOrView knows `t` to be a view of, which `t` retains; or NULL. A base has no base itself. */
KW_API kw_tensor *kw_tensor_base(const kw_tensor *t);

/* A layer's state on a tensor, which retains it. NULL clears the slot. */
KW_API void kw_tensor_set_slot(kw_scope *s, kw_tensor *t, kw_slot slot, void *object);
KW_API void *kw_tensor_slot(const kw_tensor *t, kw_slot slot);

/* The lists are the tensor's own, and last until it is released or changes its geometry. */
static inline kw_ints kw_sizes(const kw_tensor *t) {
    kw_ints sizes = {t->sizes, t->dim};
    return sizes;
}

static inline kw_ints kw_strides(const kw_tensor *t) {
    kw_ints strides = {t->strides, t->dim};
    return strides;
}

/* Whether the elements lie in row-major order, with no gaps. */
static inline bool kw_is_contiguous(const kw_tensor *t) {
    return (t->flags & KW_IS_CONTIGUOUS) != 0;
}

/* Where the first element lies in the storage, in bytes. */
static inline size_t kw_byte_offset(const kw_tensor *t) {
    return (size_t)t->offset * kw_dtype_size(t->dtype);
}

/* The first element of a tensor with KW_IS_HOST. */
static inline void *kw_data(const kw_tensor *t) {
    return (char *)t->storage->memory + kw_byte_offset(t);
}

/* `dim` counted from the front, as PyTorch wraps it: a rank of 0 takes 0 and -1. Out of range, the scope
 * fails and the result is 0. */
static inline int64_t kw_wrap_dim(kw_scope *s, int64_t dim, int64_t rank) {
    int64_t n = rank > 0 ? rank : 1;
    if (dim >= -n && dim < n) return dim < 0 ? dim + n : dim;
    kw_fail(s, KW_INVALID, "dimension %" PRId64 " is out of range; expected %" PRId64 " to %" PRId64, dim, -n, n - 1);
    return 0;
}

/* The size along a dimension that may be negative; 1 for a 0-dim tensor. */
static inline int64_t kw_size(kw_scope *s, const kw_tensor *t, int64_t dim) {
    int64_t at = kw_wrap_dim(s, dim, t->dim);
    return t->dim > 0 ? t->sizes[at] : 1;
}

/* "float32[2, 3]", for a message. */
static inline const char *kw_tensor_text(kw_scope *s, const kw_tensor *t) {
    return kw_value_text(s, kw_tensor_value(t));
}

/* The 16-byte tagged value that every argument and result travels in. */
#pragma once

#include <keyway/dtype.h>
#include <keyway/object.h>
#include <keyway/scope.h>

typedef enum kw_tag {
    KW_TAG_NONE, /* Its payload is zero, so it reads as a NULL tensor, string or object. */
    KW_TAG_BOOL,
    KW_TAG_INT,
    KW_TAG_FLOAT,
    KW_TAG_COMPLEX,
    KW_TAG_DTYPE,
    KW_TAG_LAYOUT,
    KW_TAG_MEMORY_FORMAT,
    KW_TAG_DEVICE,
    KW_TAG_STRING,
    KW_TAG_TENSOR,
    KW_TAG_OBJECT,
    KW_TAG_INTS, /* Also a bool[]. */
    KW_TAG_FLOATS,
    KW_TAG_TENSORS, /* NULL where a Tensor?[] has None. */
    KW_TAG_LIST,
    KW_TAG_REF /* In a graph, the value numbered `i`. */
} kw_tag;

/* A value borrows what it points to. */
struct kw_value {
    uint32_t tag;
    uint32_t n; /* The length of a list. */
    union {
        int64_t i; /* Also a bool and the enumerations. */
        double f;
        kw_device device;
        const char *string;
        kw_tensor *tensor;
        kw_object *object;
        const int64_t *ints;
        const double *floats; /* Also the two parts of a complex number. */
        kw_tensor *const *tensors;
        const kw_value *list;
        const void *pointer;
    };
};

/* A value whose payload is an integer. The functions below are its usual forms. */
static inline kw_value kw_tagged(kw_tag tag, int64_t i) {
    kw_value v = {tag, 0, {i}};
    return v;
}

static inline kw_value kw_none(void) {
    return kw_tagged(KW_TAG_NONE, 0);
}

static inline kw_value kw_bool(bool b) {
    return kw_tagged(KW_TAG_BOOL, b);
}

static inline kw_value kw_int(int64_t i) {
    return kw_tagged(KW_TAG_INT, i);
}

static inline kw_value kw_float(double f) {
    kw_value v = kw_tagged(KW_TAG_FLOAT, 0);
    v.f = f;
    return v;
}

/* A value whose payload is a pointer, to `n` items if it is a list. None for a negative `n`. */
static inline kw_value kw_pointing(kw_tag tag, const void *pointer, int64_t n) {
    kw_value v = kw_none();
    if (n >= 0) {
        v.tag = tag;
        v.n = (uint32_t)n;
        v.pointer = pointer;
    }
    return v;
}

/* These give None for NULL, for a KW_NO_ constant, and for a list of length -1. */
#define KW_VALUE_MAKER(name, type, value)                                                                              \
    static inline kw_value kw_##name##_value(type x) {                                                                 \
        return value;                                                                                                  \
    }
KW_VALUE_MAKER(complex, const double *, kw_pointing(KW_TAG_COMPLEX, x, x ? 2 : -1))
KW_VALUE_MAKER(string, const char *, kw_pointing(KW_TAG_STRING, x, x ? 0 : -1))
KW_VALUE_MAKER(tensor, const kw_tensor *, kw_pointing(x ? KW_TAG_TENSOR : KW_TAG_NONE, x, 0))
KW_VALUE_MAKER(object, const void *, kw_pointing(KW_TAG_OBJECT, x, x ? 0 : -1))
KW_VALUE_MAKER(ints, kw_ints, kw_pointing(KW_TAG_INTS, x.at, x.n))
KW_VALUE_MAKER(floats, kw_floats, kw_pointing(KW_TAG_FLOATS, x.at, x.n))
KW_VALUE_MAKER(tensors, kw_tensors, kw_pointing(KW_TAG_TENSORS, x.at, x.n))
KW_VALUE_MAKER(list, kw_values, kw_pointing(KW_TAG_LIST, x.at, x.n))
KW_VALUE_MAKER(dtype, kw_dtype, x < 0 ? kw_none() : kw_tagged(KW_TAG_DTYPE, x))
KW_VALUE_MAKER(layout, kw_layout, x < 0 ? kw_none() : kw_tagged(KW_TAG_LAYOUT, x))
KW_VALUE_MAKER(memory_format, kw_memory_format, x < 0 ? kw_none() : kw_tagged(KW_TAG_MEMORY_FORMAT, x))
#undef KW_VALUE_MAKER

/* None for KW_NO_DEVICE. */
static inline kw_value kw_device_value(kw_device device) {
    kw_value v = kw_none();
    if (device.key) {
        v.tag = KW_TAG_DEVICE;
        v.device = device;
    }
    return v;
}

/* Whether it is a bool, an int, a float or a complex number: what a Scalar may be. */
static inline bool kw_is_number(kw_value v) {
    return v.tag >= KW_TAG_BOOL && v.tag <= KW_TAG_COMPLEX;
}

/* The real part of any number. */
static inline double kw_as_float(kw_value v) {
    if (v.tag == KW_TAG_COMPLEX) return v.floats[0];
    return v.tag == KW_TAG_FLOAT ? v.f : (double)v.i;
}

/* How many tensors, NULLs included, a Tensor, Tensor[] or flat Any[] value can hold, and one of them. */
static inline int64_t kw_tensor_count(kw_value v) {
    return v.tag == KW_TAG_TENSORS || v.tag == KW_TAG_LIST ? v.n : v.tag == KW_TAG_TENSOR;
}

static inline kw_tensor *kw_tensor_at(kw_value v, int64_t i) {
    if (v.tag == KW_TAG_TENSORS) return v.tensors[i];
    if (v.tag == KW_TAG_LIST) v = v.list[i];
    return v.tag == KW_TAG_TENSOR ? v.tensor : NULL;
}

/* `v` with each tensor t in it, at any depth, replaced by map(s, t, data). The scope owns any new list. */
KW_API kw_value kw_map_tensors(kw_scope *s, kw_value v, kw_tensor *(*map)(kw_scope *s, kw_tensor *t, void *data),
                               void *data);

/* A deep copy that the scope owns. None once the scope has failed. */
KW_API kw_value kw_hold(kw_scope *s, kw_value v);

/* A deep copy that the caller owns, and its release. None once the scope has failed. */
KW_API kw_value kw_value_own(kw_scope *s, kw_value v);
KW_API void kw_value_release(kw_value owned);

/* One element of host memory. A store converts as a C cast does, and a float saturates in int64. */
KW_API kw_value kw_load_element(kw_scope *s, kw_dtype dtype, const void *element);
KW_API void kw_store_element(kw_dtype dtype, void *element, kw_value number);

/* A value for a message: "[2, 3]", "float32[2, 3]" for a tensor. The scope owns the text. */
KW_API const char *kw_value_text(kw_scope *s, kw_value v);

/* The same for a list of sizes. */
static inline const char *kw_ints_text(kw_scope *s, kw_ints ints) {
    return kw_value_text(s, kw_ints_value(ints));
}

/* The dtype, layout or memory format (by `tag`) that PyTorch calls `name`: "float32", "channels_last". */
KW_API kw_value kw_parse_enum(kw_scope *s, kw_tag tag, const char *name);

/* What every other header needs: handles and small views of arrays.
 *
 * A struct that starts with `struct_size` may grow at its end. Zero it, and set that field to its sizeof: 0 there
 * stands for its size in the first minor version. Every other struct is final. Enumerations gain values, so expect
 * ones that you do not know. */
#pragma once

#include <inttypes.h>
#include <keyway/version.h>
#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
#define KW_API extern "C" __attribute__((visibility("default")))
#define KW_LITERAL(type, ...) (type{__VA_ARGS__})
#else
#define KW_API extern __attribute__((visibility("default")))
#define KW_LITERAL(type, ...) ((type){__VA_ARGS__})
#endif
#define KW_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define KW_COUNT(array) ((int64_t)(sizeof(array) / sizeof((array)[0])))

enum { KW_MAX_DIMS = 64, KW_MAX_ARGS = 64 };

typedef struct kw_call kw_call;
typedef struct kw_object kw_object;
typedef struct kw_op kw_op;
typedef struct kw_scope kw_scope;
typedef struct kw_tensor kw_tensor;
typedef struct kw_value kw_value;

/* The id of a runtime key or an alias, found by name. 0 is no key. */
typedef uint32_t kw_key;

/* Functionality bits and backend bits. Their positions follow the configured priority, so a key set
 * has meaning only in the running process, and only after kw_start. */
typedef uint64_t kw_keyset;

/* A place, found by name, for one object on every tensor, storage and thread. */
typedef int32_t kw_slot;

/* `key` is the backend's dense key, or 0 for no device. Index -1 is the thread's current device. */
typedef struct kw_device {
    kw_key key;
    int32_t index;
} kw_device;

/* Borrowed arrays. Where a schema allows None for a list, n = -1 stands for it. */
typedef struct kw_ints {
    const int64_t *at;
    int64_t n;
} kw_ints;

typedef struct kw_floats {
    const double *at;
    int64_t n;
} kw_floats;

typedef struct kw_tensors {
    kw_tensor *const *at;
    int64_t n;
} kw_tensors;

typedef struct kw_values {
    const kw_value *at;
    int64_t n;
} kw_values;

typedef struct kw_names {
    const char *const *at;
    int64_t n;
} kw_names;

/* Literal arrays that live to the end of the enclosing block: kw_view(s, x, KW_INTS(2, -1)). Each element
 * is evaluated once. C only. */
#define KW_ARRAY_OF(view, type, ...) ((view){(type[]){__VA_ARGS__}, KW_COUNT(((type[]){__VA_ARGS__}))})
#define KW_INTS(...) KW_ARRAY_OF(kw_ints, const int64_t, __VA_ARGS__)
#define KW_TENSORS(...) KW_ARRAY_OF(kw_tensors, kw_tensor *const, __VA_ARGS__)
#define KW_VALUES(...) KW_ARRAY_OF(kw_values, const kw_value, __VA_ARGS__)
#define KW_NAMES(...) KW_ARRAY_OF(kw_names, const char *const, __VA_ARGS__)

/* An empty list; None for an optional list; and None for a Device, which is the default one. */
#define KW_NO_INTS KW_LITERAL(kw_ints, NULL, 0)
#define KW_NONE_INTS KW_LITERAL(kw_ints, NULL, -1)
#define KW_NO_DEVICE KW_LITERAL(kw_device, 0, 0)

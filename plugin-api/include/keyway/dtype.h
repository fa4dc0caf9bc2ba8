/* Element types, layouts and memory formats, numbered as in PyTorch's c10. */
#pragma once

#include <keyway/base.h>

typedef enum kw_dtype {
    KW_NO_DTYPE = -1,
    KW_UINT8,
    KW_INT8,
    KW_INT16,
    KW_INT32,
    KW_INT64,
    KW_FLOAT16,
    KW_FLOAT32,
    KW_FLOAT64,
    KW_COMPLEX64 = 9,
    KW_COMPLEX128,
    KW_BOOL,
    KW_QINT8,
    KW_QUINT8,
    KW_QINT32,
    KW_BFLOAT16,
    KW_FLOAT8_E5M2 = 23,
    KW_FLOAT8_E4M3FN,
    KW_FLOAT8_E5M2FNUZ,
    KW_FLOAT8_E4M3FNUZ,
    KW_UINT16,
    KW_UINT32,
    KW_UINT64,
    KW_FLOAT8_E8M0FNU = 44
} kw_dtype;

/* The first four are in the order of type promotion. */
typedef enum kw_kind { KW_KIND_BOOL, KW_KIND_INTEGER, KW_KIND_FLOAT, KW_KIND_COMPLEX, KW_KIND_OPAQUE } kw_kind;

typedef struct kw_dtype_info {
    const char *name; /* NULL for a number that is no dtype. */
    uint8_t size;     /* In bytes. */
    uint8_t kind;     /* A kw_kind. */
    bool is_signed;
    uint8_t compute; /* The kw_dtype that arithmetic on it is done in. */
    uint8_t real;    /* That of its parts, if it is complex, and else its own. */
    uint8_t reserved[3];
} kw_dtype_info;

/* Indexed by dtype. Rows that are unused today take the dtypes of later versions. */
enum { KW_MAX_DTYPES = 64 };
KW_API const kw_dtype_info kw_dtypes[KW_MAX_DTYPES];

/* False for KW_NO_DTYPE, and for a number that this library does not know. */
static inline bool kw_dtype_exists(kw_dtype dtype) {
    return (unsigned)dtype < KW_MAX_DTYPES && kw_dtypes[dtype].name != NULL;
}

/* PyTorch's name for it: "float32". */
static inline const char *kw_dtype_name(kw_dtype dtype) {
    return kw_dtype_exists(dtype) ? kw_dtypes[dtype].name : "no dtype";
}

/* The bytes of one element. Here and below, the dtype must exist. */
static inline size_t kw_dtype_size(kw_dtype dtype) {
    return kw_dtypes[dtype].size;
}

static inline kw_kind kw_dtype_kind(kw_dtype dtype) {
    return (kw_kind)kw_dtypes[dtype].kind;
}

typedef enum kw_layout {
    KW_NO_LAYOUT = -1,
    KW_STRIDED,
    KW_SPARSE_COO,
    KW_SPARSE_CSR,
    KW_MKLDNN,
    KW_SPARSE_CSC,
    KW_SPARSE_BSR,
    KW_SPARSE_BSC,
    KW_JAGGED
} kw_layout;

typedef enum kw_memory_format {
    KW_NO_FORMAT = -1,
    KW_CONTIGUOUS_FORMAT,
    KW_PRESERVE_FORMAT,
    KW_CHANNELS_LAST,
    KW_CHANNELS_LAST_3D
} kw_memory_format;

/* Conversions for the 16-bit floats. They round to nearest even, and have no branches, so loops over
 * them vectorize. */

static inline uint32_t kw_float_to_bits(float x) {
    uint32_t bits;
    __builtin_memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline float kw_bits_to_float(uint32_t bits) {
    float x;
    __builtin_memcpy(&x, &bits, sizeof x);
    return x;
}

static inline float kw_bfloat16_to_float(uint16_t h) {
    return kw_bits_to_float((uint32_t)h << 16);
}

static inline uint16_t kw_float_to_bfloat16(float x) {
    uint32_t bits = kw_float_to_bits(x);
    uint32_t rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
    return (uint16_t)((bits & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : rounded);
}

static inline float kw_float16_to_float(uint16_t h) {
    uint32_t shifted = (uint32_t)(h & 0x7fff) << 13;
    /* The product moves the exponent's bias from 15 to 127, and normalizes a subnormal. */
    uint32_t finite = kw_float_to_bits(kw_bits_to_float(shifted) * 0x1p112F);
    uint32_t special = (h & 0x7c00) == 0x7c00 ? 0x7f800000 : 0;
    return kw_bits_to_float(finite | special | (uint32_t)(h & 0x8000) << 16);
}

static inline uint16_t kw_float_to_float16(float x) {
    uint32_t bits = kw_float_to_bits(x) & 0x7fffffff;
    uint32_t normal = (bits - (112U << 23) + 0xfff + ((bits >> 13) & 1)) >> 13;
    /* Floats next to 0.5 are 2^-24 apart, as subnormal halves are, so the sum does the rounding. */
    uint32_t subnormal = kw_float_to_bits(kw_bits_to_float(bits) + 0.5F) & 0x7ff;
    uint32_t is_small = bits < (113U << 23) ? ~0U : 0;
    uint32_t h = (subnormal & is_small) | ((normal < 0x7c00 ? normal : 0x7c00) & ~is_small);
    h |= bits > 0x7f800000 ? 0x200 : 0;
    return (uint16_t)(h | ((kw_float_to_bits(x) >> 16) & 0x8000));
}

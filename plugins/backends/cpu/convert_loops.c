/* A loop for each pair of dtypes. */
#include "convert.h"

#ifdef __F16C__
#include <immintrin.h>
#endif

/* C leaves a float that is out of range undefined. These give the lowest integer, as PyTorch does on x86. */
#define TRUNCATION(name, integer, real, lowest)                                                                        \
    static inline integer name(real x) {                                                                               \
        return (integer)((x > (real)(lowest)) & (x < -(real)(lowest)) ? x : (real)(lowest));                           \
    }
TRUNCATION(float_to_int32, int32_t, float, INT32_MIN)
TRUNCATION(float_to_int64, int64_t, float, INT64_MIN)
TRUNCATION(double_to_int32, int32_t, double, INT32_MIN)
TRUNCATION(double_to_int64, int64_t, double, INT64_MIN)

/* clang-format off */
#define TO_INTEGER(bits, x) _Generic((x),                                                                              \
    float: float_to_int##bits(x), _Complex float: float_to_int##bits(x),                                               \
    double: double_to_int##bits(x), _Complex double: double_to_int##bits(x),                                           \
    default: (x))
#define TO_INT32(x) TO_INTEGER(32, x)
#define TO_INT64(x) TO_INTEGER(64, x)
#define TO_BOOL(x) ((x) != 0)

/* X(dtype, C type, how an element is read, ...) */
#define SOURCES(X, ...)                                                                                                \
    X(BOOL, uint8_t, TO_BOOL, __VA_ARGS__)                                                                             \
    X(UINT8, uint8_t, , __VA_ARGS__)                                                                                   \
    X(INT8, int8_t, , __VA_ARGS__)                                                                                     \
    X(INT16, int16_t, , __VA_ARGS__)                                                                                   \
    X(INT32, int32_t, , __VA_ARGS__)                                                                                   \
    X(INT64, int64_t, , __VA_ARGS__)                                                                                   \
    X(FLOAT16, uint16_t, kw_float16_to_float, __VA_ARGS__)                                                             \
    X(BFLOAT16, uint16_t, kw_bfloat16_to_float, __VA_ARGS__)                                                           \
    X(FLOAT32, float, , __VA_ARGS__)                                                                                   \
    X(FLOAT64, double, , __VA_ARGS__)                                                                                  \
    X(COMPLEX64, _Complex float, , __VA_ARGS__)                                                                        \
    X(COMPLEX128, _Complex double, , __VA_ARGS__)

/* The same, followed by the target's dtype, its C type, and how an element is written. */
#define PAIRS(X)                                                                                                       \
    SOURCES(X, BOOL, uint8_t, TO_BOOL)                                                                                 \
    SOURCES(X, UINT8, uint8_t, TO_INT32)                                                                               \
    SOURCES(X, INT8, int8_t, TO_INT32)                                                                                 \
    SOURCES(X, INT16, int16_t, TO_INT32)                                                                               \
    SOURCES(X, INT32, int32_t, TO_INT32)                                                                               \
    SOURCES(X, INT64, int64_t, TO_INT64)                                                                               \
    SOURCES(X, FLOAT16, uint16_t, kw_float_to_float16)                                                                 \
    SOURCES(X, BFLOAT16, uint16_t, kw_float_to_bfloat16)                                                               \
    SOURCES(X, FLOAT32, float, )                                                                                       \
    SOURCES(X, FLOAT64, double, )                                                                                      \
    SOURCES(X, COMPLEX64, _Complex float, )                                                                            \
    SOURCES(X, COMPLEX128, _Complex double, )
/* clang-format on */

/* Converts as many leading elements as the processor has an instruction for, and says how many. */
static inline int64_t convert_natively(void *to, kw_dtype to_dtype, const void *from, kw_dtype from_dtype, int64_t n) {
    int64_t i = 0;
#ifdef __F16C__
    for (; to_dtype == KW_FLOAT32 && from_dtype == KW_FLOAT16 && i + 8 <= n; i += 8) {
        __m128i halves = _mm_loadu_si128((const void *)((const uint16_t *)from + i));
        _mm256_storeu_ps((float *)to + i, _mm256_cvtph_ps(halves));
    }
    for (; to_dtype == KW_FLOAT16 && from_dtype == KW_FLOAT32 && i + 8 <= n; i += 8) {
        __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps((const float *)from + i), _MM_FROUND_TO_NEAREST_INT);
        _mm_storeu_si128((void *)((uint16_t *)to + i), halves);
    }
#else
    (void)to, (void)to_dtype, (void)from, (void)from_dtype, (void)n;
#endif
    return i;
}

/* NOLINTBEGIN(bugprone-macro-parentheses, bugprone-signed-char-misuse): types are arguments; int8 is a number. */
#define DEFINE_CONVERSION(FROM, from_type, read, TO, to_type, write)                                                   \
    static void FROM##_to_##TO(void *restrict to, const void *restrict from, int64_t n) {                              \
        for (int64_t i = convert_natively(to, KW_##TO, from, KW_##FROM, n); i < n; i++) {                              \
            ((to_type *)to)[i] = (to_type)write(read(((const from_type *)from)[i]));                                   \
        }                                                                                                              \
    }
PAIRS(DEFINE_CONVERSION)
/* NOLINTEND(bugprone-macro-parentheses, bugprone-signed-char-misuse) */

#define LIST_CONVERSION(FROM, from_type, read, TO, ...) [KW_##TO][KW_##FROM] = FROM##_to_##TO,
const cpu_conversions CPU_VARIANT(cpu_conversion_loops) = {PAIRS(LIST_CONVERSION)};

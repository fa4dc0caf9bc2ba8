/* The type T that a program computes in, and its conversions from and to every dtype. TYPE is the dtype of T: int64,
 * or a float or complex one of at least 32 bits. R is the type of T's parts. */

#define IS_INTEGER (TYPE == KW_INT64)
#define IS_COMPLEX (TYPE == KW_COMPLEX64 || TYPE == KW_COMPLEX128)

#if IS_INTEGER
typedef int64_t R;
#define part_from_bits(bits) (bits)
#define HIGHEST ((int64_t)(~(uint64_t)0 >> 1))
#define LOWEST (-HIGHEST - 1)
#else
#if TYPE == KW_FLOAT32 || TYPE == KW_COMPLEX64
typedef float R;
#define part_from_bits float_from_bits
#else
typedef double R;
#define part_from_bits double_from_bits
#endif
#define HIGHEST ((R)INFINITY)
#define LOWEST (-HIGHEST)
#endif

#if IS_COMPLEX
typedef struct T {
    R re, im;
} T;

static inline T c_make(R re, R im) {
    T z = {re, im};
    return z;
}

#define c_re(z) (z).re
#define c_im(z) (z).im
#else
typedef R T;
#define c_make(re, im) ((T)(re))
#define c_re(x) (x)
#define c_im(x) ((R)0)
#endif

#define NUMBER(k) c_make(part_from_bits(plan.numbers[k][0]), part_from_bits(plan.numbers[k][1]))

static inline float bfloat16_to_float(uint16_t bits) {
    return float_from_bits((uint32_t)bits << 16);
}

#ifndef HAS_FLOAT_TO_BFLOAT16
static inline uint16_t float_to_bfloat16(float x) {
    uint32_t bits = float_to_bits(x);
    return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
#endif

/* As on the CPU, a float that is out of range gives the lowest int64, or the lowest int32 for a narrower dtype. */
#define INTEGER_LIMIT(dtype) ((dtype) == KW_INT64 ? 9223372036854775808.0F : 2147483648.0F)
#define TRUNCATED(x, dtype) (int64_t)(fabs(x) < INTEGER_LIMIT(dtype) ? (x) : -INTEGER_LIMIT(dtype))

#if IS_INTEGER
#define FROM_FLOAT(re, im, via) ((via) == KW_BOOL ? (T)((re) != 0 || (im) != 0) : TRUNCATED(re, via))
#define TO_INTEGER(x, dtype) (x)
#else
#define FROM_FLOAT(re, im, via) c_make(re, im)
#define TO_INTEGER(x, dtype) TRUNCATED(c_re(x), dtype)
#endif

static inline T read_element(line x, int64_t i, int via) {
    switch (x.dtype) {
    case KW_BOOL: return c_make(ELEMENT(uint8_t, x, i) != 0, 0);
    case KW_UINT8: return c_make(ELEMENT(uint8_t, x, i), 0);
    case KW_INT8: return c_make(ELEMENT(int8_t, x, i), 0);
    case KW_INT16: return c_make(ELEMENT(int16_t, x, i), 0);
    case KW_INT32: return c_make(ELEMENT(int32_t, x, i), 0);
    case KW_INT64: return c_make(ELEMENT(int64_t, x, i), 0);
    case KW_FLOAT16: return FROM_FLOAT(float16_to_float(ELEMENT(uint16_t, x, i)), 0, via);
    case KW_BFLOAT16: return FROM_FLOAT(bfloat16_to_float(ELEMENT(uint16_t, x, i)), 0, via);
    case KW_COMPLEX64: return FROM_FLOAT(PART(float, x, i, 0), PART(float, x, i, 1), via);
#if HAS_FLOAT64
    case KW_FLOAT64: return FROM_FLOAT(ELEMENT(double, x, i), 0, via);
    case KW_COMPLEX128: return FROM_FLOAT(PART(double, x, i, 0), PART(double, x, i, 1), via);
#endif
    default: return FROM_FLOAT(ELEMENT(float, x, i), 0, via);
    }
}

/* What is left of x in a dtype of T's kind. */
static inline T narrowed(T x, int dtype) {
    switch (dtype) {
#if IS_INTEGER
    case KW_BOOL: return x != 0;
    case KW_UINT8: return (uint8_t)x;
    case KW_INT8: return (int8_t)x;
    case KW_INT16: return (int16_t)x;
    case KW_INT32: return (int32_t)x;
#elif IS_COMPLEX
    case KW_COMPLEX64: return c_make((float)c_re(x), (float)c_im(x));
#else
    case KW_FLOAT16: return float16_to_float(float_to_float16(x));
    case KW_BFLOAT16: return bfloat16_to_float(float_to_bfloat16(x));
    case KW_FLOAT32: return (float)x;
#endif
    default: return x;
    }
}

SWITCHING T load_via(line x, int64_t i, int via) {
    T element = read_element(x, i, via);
    return x.dtype == via ? element : narrowed(element, via);
}

SWITCHING T load(line x, int64_t i) {
    return read_element(x, i, TYPE);
}

typedef struct batch {
    T at[BATCH];
} batch;

/* `otherwise` stands for the elements past the share, and for all those of an absent operand. */
static inline batch load_batch(line x, int64_t first, share own, int via, T otherwise) {
    batch elements;
    x = batch_line(x, first, own);
#if IS_PACKED
    pack room;
    x = read_pack(x, &room);
#endif
    UNROLLED for (int n = 0; n < BATCH; n++) {
        elements.at[n] = is_given(x) && IS_IN_BATCH(n, first, own) ? load_via(x, n, via) : otherwise;
    }
    return elements;
}

SWITCHING void store(line to, int64_t i, T x) {
    switch (to.dtype) {
    case KW_BOOL: ELEMENT(uint8_t, to, i) = c_re(x) != 0 || c_im(x) != 0; break;
    case KW_UINT8:
    case KW_INT8: ELEMENT(uint8_t, to, i) = TO_INTEGER(x, KW_INT32); break;
    case KW_INT16: ELEMENT(uint16_t, to, i) = TO_INTEGER(x, KW_INT32); break;
    case KW_INT32: ELEMENT(uint32_t, to, i) = TO_INTEGER(x, KW_INT32); break;
    case KW_INT64: ELEMENT(int64_t, to, i) = TO_INTEGER(x, KW_INT64); break;
    case KW_FLOAT16: ELEMENT(uint16_t, to, i) = float_to_float16(c_re(x)); break;
    case KW_BFLOAT16: ELEMENT(uint16_t, to, i) = float_to_bfloat16(c_re(x)); break;
    case KW_COMPLEX64:
        PART(float, to, i, 0) = c_re(x);
        PART(float, to, i, 1) = c_im(x);
        break;
#if HAS_FLOAT64
    case KW_FLOAT64: ELEMENT(double, to, i) = c_re(x); break;
    case KW_COMPLEX128:
        PART(double, to, i, 0) = c_re(x);
        PART(double, to, i, 1) = c_im(x);
        break;
#endif
    default: ELEMENT(float, to, i) = c_re(x);
    }
}

static inline void store_batch(line to, int64_t first, share own, batch elements) {
    to = batch_line(to, first, own);
#if IS_PACKED
    pack room;
    FOR_BATCH(n, first, own) store(line_in(&room, to.dtype), n, elements.at[n]);
    write_pack(to, &room);
#else
    FOR_BATCH(n, first, own) store(to, n, elements.at[n]);
#endif
}

static inline T c_add(T a, T b) {
    return c_make(c_re(a) + c_re(b), c_im(a) + c_im(b));
}

static inline T times(T a, T b) {
#if IS_COMPLEX
    return c_make(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
#else
    return a * b;
#endif
}

/* One expression for real numbers, so that the compiler may fuse it. */
static inline T multiply_add(T a, T b, T c) {
#if IS_COMPLEX
    return c_add(times(a, b), c);
#else
    return a * b + c;
#endif
}

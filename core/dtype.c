/* The dtype table, and single elements as values. */
#include "state.h"

#include <keyway/private/float8.h>
#include <math.h>

const kw_dtype_info kw_dtypes[KW_MAX_DTYPES] = {
    [KW_BOOL] = {"bool", 1, KW_KIND_BOOL, false, KW_BOOL, KW_BOOL},
    [KW_UINT8] = {"uint8", 1, KW_KIND_INTEGER, false, KW_UINT8, KW_UINT8},
    [KW_INT8] = {"int8", 1, KW_KIND_INTEGER, true, KW_INT8, KW_INT8},
    [KW_INT16] = {"int16", 2, KW_KIND_INTEGER, true, KW_INT16, KW_INT16},
    [KW_INT32] = {"int32", 4, KW_KIND_INTEGER, true, KW_INT32, KW_INT32},
    [KW_INT64] = {"int64", 8, KW_KIND_INTEGER, true, KW_INT64, KW_INT64},
    [KW_FLOAT16] = {"float16", 2, KW_KIND_FLOAT, true, KW_FLOAT32, KW_FLOAT16},
    [KW_BFLOAT16] = {"bfloat16", 2, KW_KIND_FLOAT, true, KW_FLOAT32, KW_BFLOAT16},
    [KW_FLOAT32] = {"float32", 4, KW_KIND_FLOAT, true, KW_FLOAT32, KW_FLOAT32},
    [KW_FLOAT64] = {"float64", 8, KW_KIND_FLOAT, true, KW_FLOAT64, KW_FLOAT64},
    [KW_COMPLEX64] = {"complex64", 8, KW_KIND_COMPLEX, true, KW_COMPLEX64, KW_FLOAT32},
    [KW_COMPLEX128] = {"complex128", 16, KW_KIND_COMPLEX, true, KW_COMPLEX128, KW_FLOAT64},
    [KW_QINT8] = {"qint8", 1, KW_KIND_OPAQUE, true, KW_QINT8, KW_QINT8},
    [KW_QUINT8] = {"quint8", 1, KW_KIND_OPAQUE, false, KW_QUINT8, KW_QUINT8},
    [KW_QINT32] = {"qint32", 4, KW_KIND_OPAQUE, true, KW_QINT32, KW_QINT32},
    [KW_UINT16] = {"uint16", 2, KW_KIND_INTEGER, false, KW_UINT16, KW_UINT16},
    [KW_UINT32] = {"uint32", 4, KW_KIND_INTEGER, false, KW_UINT32, KW_UINT32},
    [KW_UINT64] = {"uint64", 8, KW_KIND_INTEGER, false, KW_UINT64, KW_UINT64},
    [KW_FLOAT8_E5M2] = {"float8_e5m2", 1, KW_KIND_FLOAT, true, KW_FLOAT32, KW_FLOAT8_E5M2},
    [KW_FLOAT8_E4M3FN] = {"float8_e4m3fn", 1, KW_KIND_FLOAT, true, KW_FLOAT32, KW_FLOAT8_E4M3FN},
    [KW_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", 1, KW_KIND_FLOAT, true, KW_FLOAT32, KW_FLOAT8_E5M2FNUZ},
    [KW_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", 1, KW_KIND_FLOAT, true, KW_FLOAT32, KW_FLOAT8_E4M3FNUZ},
    [KW_FLOAT8_E8M0FNU] = {"float8_e8m0fnu", 1, KW_KIND_FLOAT, false, KW_FLOAT32, KW_FLOAT8_E8M0FNU},
};

kw_value kw_load_element(kw_scope *s, kw_dtype dtype, const void *element) {
    const float *parts = element;
    switch (dtype) {
    case KW_BOOL: return kw_bool(*(const uint8_t *)element != 0);
    case KW_QUINT8:
    case KW_UINT8: return kw_int(*(const uint8_t *)element);
    case KW_QINT8:
    case KW_INT8: return kw_int(*(const int8_t *)element);
    case KW_INT16: return kw_int(*(const int16_t *)element);
    case KW_QINT32:
    case KW_INT32: return kw_int(*(const int32_t *)element);
    case KW_INT64: return kw_int(*(const int64_t *)element);
    case KW_FLOAT16: return kw_float(kw_float16_to_float(*(const uint16_t *)element));
    case KW_BFLOAT16: return kw_float(kw_bfloat16_to_float(*(const uint16_t *)element));
    case KW_FLOAT32: return kw_float(*parts);
    case KW_FLOAT64: return kw_float(*(const double *)element);
    case KW_COMPLEX64: return kw_hold(s, kw_complex_value((double[]){parts[0], parts[1]}));
    case KW_COMPLEX128: return kw_hold(s, kw_complex_value(element));
    case KW_UINT16: return kw_int(*(const uint16_t *)element);
    case KW_UINT32: return kw_int(*(const uint32_t *)element);
    case KW_UINT64:
        (void)KW_CHECK(s, *(const int64_t *)element >= 0,
                       "%" PRIu64 " is too large for a number; convert the tensor to float64",
                       *(const uint64_t *)element);
        return kw_int(*(const int64_t *)element);
    default: return kw_dtype_exists(dtype) ? kw_float(float8_to_float(dtype, *(const uint8_t *)element)) : kw_none();
    }
}

static int64_t as_integer(kw_value number) {
    if (number.tag == KW_TAG_INT || number.tag == KW_TAG_BOOL) return number.i;
    double x = kw_as_float(number);
    if (x >= 0x1p63) return INT64_MAX;
    return isnan(x) || x < -0x1p63 ? INT64_MIN : (int64_t)x;
}

void kw_store_element(kw_dtype dtype, void *element, kw_value number) {
    double real = kw_as_float(number);
    double imaginary = number.tag == KW_TAG_COMPLEX ? number.floats[1] : 0;
    switch (dtype) {
    case KW_BOOL: *(uint8_t *)element = real != 0 || imaginary != 0; break;
    case KW_QUINT8:
    case KW_QINT8:
    case KW_UINT8:
    case KW_INT8: *(uint8_t *)element = (uint8_t)as_integer(number); break;
    case KW_UINT16:
    case KW_INT16: *(int16_t *)element = (int16_t)as_integer(number); break;
    case KW_QINT32:
    case KW_UINT32:
    case KW_INT32: *(int32_t *)element = (int32_t)as_integer(number); break;
    case KW_INT64: *(int64_t *)element = as_integer(number); break;
    case KW_FLOAT16: *(uint16_t *)element = kw_float_to_float16((float)real); break;
    case KW_BFLOAT16: *(uint16_t *)element = kw_float_to_bfloat16((float)real); break;
    case KW_COMPLEX64: ((float *)element)[1] = (float)imaginary; /* fall through */
    case KW_FLOAT32: *(float *)element = (float)real; break;
    case KW_COMPLEX128: ((double *)element)[1] = imaginary; /* fall through */
    case KW_FLOAT64: *(double *)element = real; break;
    case KW_UINT64:
        *(uint64_t *)element = number.tag == KW_TAG_FLOAT && real >= 0x1p63 && real < 0x1p64
                                   ? (uint64_t)real
                                   : (uint64_t)as_integer(number);
        break;
    default:
        if (kw_dtype_exists(dtype)) *(uint8_t *)element = float_to_float8(dtype, (float)real);
    }
}

/* Symbols for the inline functions that keyway/ffi.h lists. Here the headers define them under other names. */
#define kw_ok inline_kw_ok
#define kw_data inline_kw_data
#define kw_size inline_kw_size
#define kw_sizes inline_kw_sizes
#define kw_strides inline_kw_strides
#define kw_is_contiguous inline_kw_is_contiguous
#define kw_dtype_name inline_kw_dtype_name
#define kw_dtype_size inline_kw_dtype_size
#define kw_none inline_kw_none
#define kw_bool inline_kw_bool
#define kw_int inline_kw_int
#define kw_float inline_kw_float
#define kw_as_float inline_kw_as_float
#define kw_tensor_value inline_kw_tensor_value
#define kw_ints_value inline_kw_ints_value
#include <keyway/tensor.h>

#define EXPORT(type, name, params, args)                                                                               \
    KW_API type exported_##name params __asm__(#name);                                                                 \
    type exported_##name params {                                                                                      \
        return name args;                                                                                              \
    }

EXPORT(bool, kw_ok, (const kw_scope *s), (s))
EXPORT(void *, kw_data, (const kw_tensor *t), (t))
EXPORT(int64_t, kw_size, (kw_scope * s, const kw_tensor *t, int64_t dim), (s, t, dim))
EXPORT(kw_ints, kw_sizes, (const kw_tensor *t), (t))
EXPORT(kw_ints, kw_strides, (const kw_tensor *t), (t))
EXPORT(bool, kw_is_contiguous, (const kw_tensor *t), (t))
EXPORT(const char *, kw_dtype_name, (kw_dtype dtype), (dtype))
EXPORT(size_t, kw_dtype_size, (kw_dtype dtype), (dtype))
EXPORT(kw_value, kw_none, (void), ())
EXPORT(kw_value, kw_bool, (bool b), (b))
EXPORT(kw_value, kw_int, (int64_t i), (i))
EXPORT(kw_value, kw_float, (double f), (f))
EXPORT(double, kw_as_float, (kw_value v), (v))
EXPORT(kw_value, kw_tensor_value, (const kw_tensor *t), (t))
EXPORT(kw_value, kw_ints_value, (kw_ints ints), (ints))

#include "dtypes.h"

#include <string.h>

static const char *const format_names[N_FORMATS] = {".pt2", "safetensors", ".npy"};

/* Rows go by name, so that a dtype that Keyway lacks is refused by its name, and read once Keyway has it. */
static const struct {
    const char *name;
    const char *codes[N_FORMATS];
} dtypes[] = {
    {"uint8", {"1", "U8", "u1"}},
    {"int8", {"2", "I8", "i1"}},
    {"int16", {"3", "I16", "i2"}},
    {"int32", {"4", "I32", "i4"}},
    {"int64", {"5", "I64", "i8"}},
    {"float16", {"6", "F16", "f2"}},
    {"float32", {"7", "F32", "f4"}},
    {"float64", {"8", "F64", "f8"}},
    {"complex32", {"9"}},
    {"complex64", {"10", "C64", "c8"}},
    {"complex128", {"11", NULL, "c16"}},
    {"bool", {"12", "BOOL", "b1"}},
    {"bfloat16", {"13", "BF16"}},
    {"uint16", {"28", "U16", "u2"}},
    {"float8_e4m3fn", {"29", "F8_E4M3"}},
    {"float8_e5m2", {"30", "F8_E5M2"}},
    {"float8_e4m3fnuz", {"31", "F8_E4M3FNUZ"}},
    {"float8_e5m2fnuz", {"32", "F8_E5M2FNUZ"}},
    {"float8_e8m0fnu", {"33", "F8_E8M0"}},
    {"uint32", {"34", "U32", "u4"}},
    {"uint64", {"35", "U64", "u8"}},
};

static kw_dtype dtype_called(kw_scope *s, const char *name) {
    for (int dtype = 0; dtype < KW_MAX_DTYPES; dtype++) {
        if (kw_dtype_exists(dtype) && strcmp(kw_dtype_name(dtype), name) == 0) return dtype;
    }
    kw_fail(s, KW_UNSUPPORTED, "Keyway does not have the dtype %s", name);
    return KW_UINT8;
}

kw_dtype dtype_of_code(kw_scope *s, file_format format, const char *code) {
    for (int64_t i = 0; i < KW_COUNT(dtypes); i++) {
        const char *known = dtypes[i].codes[format];
        if (known && strcmp(known, code) == 0) return dtype_called(s, dtypes[i].name);
    }
    kw_fail(s, KW_UNSUPPORTED, "Keyway does not know the %s dtype \"%s\"", format_names[format], code);
    return KW_UINT8;
}

const char *code_of_dtype(kw_scope *s, file_format format, kw_dtype dtype) {
    for (int64_t i = 0; i < KW_COUNT(dtypes); i++) {
        const char *code = dtypes[i].codes[format];
        if (code && strcmp(dtypes[i].name, kw_dtype_name(dtype)) == 0) return code;
    }
    kw_fail(s, KW_UNSUPPORTED, "a %s file cannot hold %s", format_names[format], kw_dtype_name(dtype));
    return "";
}

size_t contiguous_bytes(kw_scope *s, kw_dtype dtype, kw_ints sizes) {
    int64_t bytes = (int64_t)kw_dtype_size(dtype);
    bool possible = sizes.n <= KW_MAX_DIMS;
    for (int64_t i = 0; i < sizes.n && possible; i++) {
        possible = sizes.at[i] >= 0 && !__builtin_mul_overflow(bytes, sizes.at[i], &bytes);
    }
    return KW_CHECK(s, possible, "no tensor can have the shape %s", kw_ints_text(s, sizes)) ? (size_t)bytes : 0;
}

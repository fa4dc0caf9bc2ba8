#include "brief.h"

#include <string.h>

int aten_choice(kw_scope *s, const char *what, const char *text, kw_names names) {
    for (int i = 0; text && i < names.n; i++) {
        if (strcmp(text, names.at[i]) == 0) return i;
    }
    const char *all = "";
    for (int i = 0; i < names.n; i++)
        all = kw_format(s, "%s%s\"%s\"", all, i == 0 ? "" : i + 1 < names.n ? ", " : " or ", names.at[i]);
    kw_fail(s, KW_INVALID, "%s must be %s, not \"%s\"", what, all, text ?: "None");
    return 0;
}

double aten_epsilon(kw_dtype dtype) {
    switch (kw_real_dtype(dtype)) {
    case KW_BFLOAT16: return 0x1p-7;
    case KW_FLOAT16: return 0x1p-10;
    case KW_FLOAT64: return 0x1p-52;
    default: return 0x1p-23;
    }
}

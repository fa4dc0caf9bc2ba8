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

kw_ints aten_read_ints(kw_scope *s, kw_tensor *t, const char *name) {
    (void)KW_CHECK(s, !kw_is_inexact(t->dtype), "%s must be integers", name);
    int64_t *read = kw_alloc(s, t->numel, sizeof *read);
    kw_tensor *flat = aten_cast(s, aten_flat(s, t), KW_INT64);
    for (int64_t i = 0; i < flat->numel && kw_ok(s); i++) read[i] = kw_item(s, kw_select(s, flat, 0, i)).i;
    return (kw_ints){read, kw_ok(s) ? flat->numel : 0};
}

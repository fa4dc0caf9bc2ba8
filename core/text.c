/* Values as text, and the names of enumerations. */
#include "state.h"

#include <keyway/inspect.h>
#include <string.h>

static const char *const layouts[] = {"strided",    "sparse_coo", "sparse_csr", "_mkldnn",
                                      "sparse_csc", "sparse_bsr", "sparse_bsc", "jagged"};
static const char *const memory_formats[] = {"contiguous_format", "preserve_format", "channels_last",
                                             "channels_last_3d"};

const char *enum_name(kw_tag tag, int64_t value) {
    if (value < 0) return NULL;
    if (tag == KW_TAG_DTYPE) return value < KW_MAX_DTYPES ? kw_dtypes[value].name : NULL;
    if (tag == KW_TAG_LAYOUT) return value < KW_COUNT(layouts) ? layouts[value] : NULL;
    return value < KW_COUNT(memory_formats) ? memory_formats[value] : NULL;
}

kw_value kw_parse_enum(kw_scope *s, kw_tag tag, const char *name) {
    const char *names[KW_MAX_DTYPES];
    int64_t n = 0;
    for (int64_t value = 0; value < KW_MAX_DTYPES; value++) {
        const char *known = enum_name(tag, value);
        if (known && strcasecmp(known, name) == 0) return kw_tagged(tag, value);
        if (known) names[n++] = known;
    }
    const char *what = tag == KW_TAG_DTYPE ? "dtype" : tag == KW_TAG_LAYOUT ? "layout" : "memory format";
    kw_fail(s, KW_INVALID, "unknown %s \"%s\"; the nearest is \"%s\"", what, name,
            kw_nearest_name(name, (kw_names){names, n}));
    return kw_none();
}

/* The fewest digits that read back as the same double, and never like an integer. */
static const char *float_text(kw_scope *s, double x) {
    const char *text = kw_format(s, "%.15g", x);
    if (strtod(text, NULL) != x) text = kw_format(s, "%.17g", x);
    return strpbrk(text, ".en") ? text : kw_format(s, "%s.0", text);
}

static const char *list_text(kw_scope *s, kw_value list) {
    const char *text = "";
    for (uint32_t i = 0; i < list.n && i < KW_MAX_DIMS; i++) {
        const char *item = kw_value_text(s, list_item(list, i));
        text = kw_format(s, "%s%s%s", text, i ? ", " : "", item);
    }
    return kw_format(s, "[%s%s]", text, list.n > KW_MAX_DIMS ? ", ..." : "");
}

const char *kw_value_text(kw_scope *s, kw_value v) {
    switch (v.tag) {
    case KW_TAG_NONE: return "None";
    case KW_TAG_BOOL: return v.i ? "True" : "False";
    case KW_TAG_INT: return kw_format(s, "%" PRId64, v.i);
    case KW_TAG_FLOAT: return float_text(s, v.f);
    case KW_TAG_COMPLEX: return kw_format(s, "(%g%+gj)", v.floats[0], v.floats[1]);
    case KW_TAG_DTYPE:
    case KW_TAG_LAYOUT:
    case KW_TAG_MEMORY_FORMAT: return enum_name(v.tag, v.i) ?: kw_format(s, "<%" PRId64 ">", v.i);
    case KW_TAG_DEVICE: return kw_device_text(s, v.device);
    case KW_TAG_STRING: return kw_format(s, "\"%s\"", v.string);
    case KW_TAG_TENSOR:
        return kw_format(s, "%s%s", kw_dtype_name(v.tensor->dtype), kw_ints_text(s, kw_sizes(v.tensor)));
    case KW_TAG_OBJECT: return kw_format(s, "<%s>", v.object->type->name);
    case KW_TAG_REF: return kw_format(s, "%%%" PRId64, v.i);
    default: return is_list(v) ? list_text(s, v) : "<unknown>";
    }
}

const char *next_word(kw_scope *s, const char **list) {
    static const char separators[] = " \t,";
    if (!*list) return NULL;
    const char *start = *list + strspn(*list, separators);
    size_t length = strcspn(start, separators);
    *list = start + length;
    const char *word = kw_format(s, "%.*s", (int)length, start);
    return *word ? word : NULL;
}

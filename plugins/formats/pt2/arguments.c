/* Arguments of nodes. Each is an object whose one key says how to read its value. */
#include "dtypes.h"
#include "pt2.h"

#include <math.h>
#include <stdlib.h>

/* The file's numbers for these start at 1, and are not c10's. */
static const int64_t layouts[] = {KW_SPARSE_COO, KW_SPARSE_CSR, KW_SPARSE_CSC, KW_SPARSE_BSR,
                                  KW_SPARSE_BSC, KW_MKLDNN,     KW_STRIDED};
static const int64_t memory_formats[] = {KW_CONTIGUOUS_FORMAT, KW_CHANNELS_LAST, KW_CHANNELS_LAST_3D,
                                         KW_PRESERVE_FORMAT};

static kw_value read_enum(kw_scope *s, json_t *json, const char *what, kw_tag tag, kw_ints values) {
    int64_t code = expect_int(s, json, what);
    if (!KW_CHECK(s, code >= 1 && code <= values.n, "%" PRId64 " is not a known %s", code, what)) return kw_none();
    return kw_tagged(tag, values.at[code - 1]);
}

kw_dtype pt2_dtype(kw_scope *s, int64_t code) {
    return dtype_of_code(s, FORMAT_PT2, kw_format(s, "%" PRId64, code));
}

int64_t pt2_code(kw_scope *s, kw_value enumerator) {
    if (enumerator.tag == KW_TAG_DTYPE) return strtol(code_of_dtype(s, FORMAT_PT2, enumerator.i), NULL, 10);
    kw_ints known = {memory_formats, KW_COUNT(memory_formats)};
    if (enumerator.tag == KW_TAG_LAYOUT) known = (kw_ints){layouts, KW_COUNT(layouts)};
    for (int64_t i = 0; i < known.n; i++) {
        if (known.at[i] == enumerator.i) return i + 1;
    }
    kw_fail(s, KW_UNSUPPORTED, "a .pt2 file cannot hold %s", kw_value_text(s, enumerator));
    return 0;
}

const char *name_in(json_t *argument) {
    if (json_object_size(argument) != 1) return NULL;
    void *member = json_object_iter(argument);
    const char *key = json_object_iter_key(member);
    json_t *value = json_object_iter_value(member);
    return strcmp(key, "name") == 0 || strcmp(key, "as_name") == 0 ? json_string_value(value) : name_in(value);
}

static kw_value read_name(kw_scope *s, const graph_reader *reader, json_t *json) {
    const char *name = expect_string(s, json, "name");
    json_t *number = json_object_get(reader->values, name);
    if (!number && reader->around && kw_ok(s)) {
        kw_value outside = read_name(s, reader->around, json);
        if (json_array_append_new(reader->captured, json_integer(outside.i)) != 0)
            kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for a region's inputs");
        return kw_ref(graph_add_input(s, reader, name));
    }
    KW_CHECK(s, number, "the value \"%s\" is used before anything defines it", name);
    return kw_ref(json_integer_value(number));
}

static double read_double(kw_scope *s, json_t *json) {
    if (json_is_number(json)) return json_number_value(json);
    const char *word = json_is_string(json) ? json_string_value(json) : "";
    if (strcmp(word, "Infinity") == 0) return INFINITY;
    if (strcmp(word, "-Infinity") == 0) return -INFINITY;
    KW_CHECK(s, strcmp(word, "NaN") == 0, "a float argument is not a number");
    return NAN;
}

static kw_value read_complex(kw_scope *s, json_t *json) {
    double real = read_double(s, json_object_get(json, "real"));
    double imaginary = read_double(s, json_object_get(json, "imag"));
    return kw_hold(s, kw_complex_value((double[]){real, imaginary}));
}

static kw_value read_layout(kw_scope *s, json_t *json) {
    return read_enum(s, json, "layout", KW_TAG_LAYOUT, (kw_ints){layouts, KW_COUNT(layouts)});
}

void require_strided(kw_scope *s, json_t *tensor_meta) {
    kw_value layout = read_layout(s, json_object_get(tensor_meta, "layout"));
    if (kw_ok(s) && layout.i != KW_STRIDED) {
        kw_fail(s, KW_UNSUPPORTED, "its layout is %s, and Keyway reads only strided tensors", kw_value_text(s, layout));
    }
}

typedef enum item {
    NONE,
    BOOL,
    INT,
    FLOAT,
    COMPLEX,
    STRING,
    DTYPE,
    LAYOUT,
    FORMAT,
    DEVICE,
    NAME,
    TENSOR,
    GRAPH,
    NESTED
} item;

/* The commonest come first. */
static const struct {
    const char *kind;
    item item;
    int list_depth;
} kinds[] = {
    {"as_tensor", TENSOR},
    {"as_int", INT},
    {"as_ints", INT, 1},
    {"as_float", FLOAT},
    {"as_bool", BOOL},
    {"as_none", NONE},
    {"as_name", NAME},
    {"as_scalar_type", DTYPE},
    {"as_device", DEVICE},
    {"as_layout", LAYOUT},
    {"as_memory_format", FORMAT},
    {"as_string", STRING},
    {"as_complex", COMPLEX},
    {"as_graph", GRAPH},
    {"as_tensors", TENSOR, 1},
    {"as_floats", FLOAT, 1},
    {"as_bools", BOOL, 1},
    {"as_strings", STRING, 1},
    {"as_sym_int", NESTED},
    {"as_sym_ints", NESTED, 1},
    {"as_sym_float", NESTED},
    {"as_sym_floats", NESTED, 1},
    {"as_sym_bool", NESTED},
    {"as_sym_bools", NESTED, 1},
    {"as_optional_tensor", NESTED},
    {"as_optional_tensors", NESTED, 1},
    {"as_int_lists", INT, 2},
    {"as_float_lists", FLOAT, 2},
    {"as_nested_tensors", TENSOR, 2},
};

static kw_value read_variant(kw_scope *s, const graph_reader *reader, json_t *json, bool is_nested);

static kw_value read_item(kw_scope *s, const graph_reader *reader, json_t *json, item type) {
    switch (type) {
    case NONE: return kw_none();
    case BOOL:
        KW_CHECK(s, json_is_boolean(json), "\"as_bool\" is not true or false");
        return kw_bool(json_is_true(json));
    case INT: return kw_int(expect_int(s, json, "as_int"));
    case FLOAT: return kw_float(read_double(s, json));
    case COMPLEX: return read_complex(s, json);
    case STRING: return kw_string_value(expect_string(s, json, "as_string"));
    case DTYPE: return kw_dtype_value(pt2_dtype(s, expect_int(s, json, "as_scalar_type")));
    case LAYOUT: return read_layout(s, json);
    case FORMAT:
        return read_enum(s, json, "memory format", KW_TAG_MEMORY_FORMAT,
                         (kw_ints){memory_formats, KW_COUNT(memory_formats)});
    case DEVICE: return kw_device_value(reader->device);
    case NAME: return read_name(s, reader, json);
    case TENSOR: return read_name(s, reader, json_object_get(json, "name"));
    case GRAPH: return kw_object_value(read_subgraph(s, reader, object_field(s, json, "graph")));
    default: return read_variant(s, reader, json, true);
    }
}

static kw_value read_items(kw_scope *s, const graph_reader *reader, variant v, item type, int list_depth) {
    if (list_depth == 0) return read_item(s, reader, v.value, type);
    size_t n = json_array_size(expect_json(s, v.value, JSON_ARRAY, v.kind));
    kw_value *items = kw_alloc(s, n, sizeof *items);
    for (size_t i = 0; i < n && kw_ok(s); i++) {
        items[i] = read_items(s, reader, (variant){v.kind, json_array_get(v.value, i)}, type, list_depth - 1);
    }
    return kw_list_value((kw_values){items, (int64_t)n});
}

/* What a NESTED kind holds is one plain value, which bounds the depth of an argument. */
static kw_value read_variant(kw_scope *s, const graph_reader *reader, json_t *json, bool is_nested) {
    variant v = expect_variant(s, json, "arg");
    for (int64_t i = 0; i < KW_COUNT(kinds); i++) {
        if (strcmp(kinds[i].kind, v.kind) != 0) continue;
        bool is_plain = kinds[i].list_depth == 0 && kinds[i].item < GRAPH;
        if (!KW_CHECK(s, is_plain || !is_nested, "\"%s\" cannot be inside another argument", v.kind)) break;
        kw_value value = read_items(s, reader, v, kinds[i].item, kinds[i].list_depth);
        return kw_ok(s) ? value : kw_none();
    }
    kw_fail(s, KW_UNSUPPORTED, "Keyway does not read arguments of the kind \"%s\"", v.kind);
    return kw_none();
}

kw_value read_argument(kw_scope *s, const graph_reader *reader, json_t *argument) {
    return read_variant(s, reader, argument, false);
}

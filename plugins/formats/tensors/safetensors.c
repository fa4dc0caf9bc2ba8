/* safetensors: the header's length in 8 bytes, a JSON header that maps names to byte ranges, and the data. */
#include "dtypes.h"
#include "io/file.h"
#include "io/json.h"
#include "io/replace.h"
#include "tensors.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "lengths and tensors are used as the files have them");

enum { LENGTH_BYTES = 8, WIDEST_ELEMENT = 8 };
static const char metadata_key[] = "__metadata__";

static kw_tensor *read_entry(kw_scope *s, json_t *entry, const open_file *file, uint64_t data_start) {
    kw_dtype dtype = dtype_of_code(s, FORMAT_SAFETENSORS, string_field(s, entry, "dtype"));
    kw_ints sizes = ints_field(s, entry, "shape", expect_int);
    kw_ints range = ints_field(s, entry, "data_offsets", expect_int);
    size_t bytes = contiguous_bytes(s, dtype, sizes);
    bool fits = range.n == 2 && range.at[0] >= 0 && range.at[1] - range.at[0] == (int64_t)bytes;
    if (!KW_CHECK(s, fits, "%s%s takes %zu bytes, but its data_offsets are %s", kw_dtype_name(dtype),
                  kw_ints_text(s, sizes), bytes, kw_ints_text(s, range))) {
        return NULL;
    }
    kw_storage *storage = file_range(s, file, data_start + range.at[0], bytes, kw_dtype_size(dtype));
    return kw_tensor_on(s, storage, dtype, sizes, NULL, 0);
}

kw_dict safetensors_read(kw_scope *s, const open_file *file) {
    const char *bytes = file->start;
    if (!KW_CHECK(s, file->bytes > LENGTH_BYTES && bytes[LENGTH_BYTES] == '{', "it is neither safetensors nor .npy")) {
        return (kw_dict){0};
    }
    uint64_t length;
    memcpy(&length, bytes, LENGTH_BYTES);
    kw_storage *text = file_range(s, file, LENGTH_BYTES, length, 1);
    json_t *header = text ? parse_json(s, text->memory, length) : NULL;

    kw_named_tensor *tensors = kw_alloc(s, json_object_size(header), sizeof *tensors);
    int64_t n = 0;
    size_t total = 0;
    for (void *at = json_object_iter(header); at && kw_ok(s); at = json_object_iter_next(header, at)) {
        const char *name = json_object_iter_key(at);
        if (strcmp(name, metadata_key) == 0) continue;
        kw_tensor *t = read_entry(s, json_object_iter_value(at), file, LENGTH_BYTES + length);
        tensors[n++] = (kw_named_tensor){name, t};
        /* The format forbids overlaps, each of which could cost another copy of the file. */
        if (t) total += tensor_bytes(t);
        KW_CHECK(s, total <= file->bytes, "it overlaps others, as together they are larger than the file");
        kw_error_context(s, "tensor \"%s\"", name);
    }
    return (kw_dict){tensors, n};
}

static void add_entry(kw_scope *s, json_t *header, kw_named_tensor named, size_t start) {
    const kw_tensor *t = named.tensor;
    if (!KW_CHECK(s, named.name, "%s has no name, which safetensors needs", kw_tensor_text(s, t))) return;
    bool is_free = !json_object_get(header, named.name) && strcmp(named.name, metadata_key) != 0;
    if (!KW_CHECK(s, is_free, "the name \"%s\" is already taken", named.name)) return;

    json_t *shape = json_array();
    for (int32_t d = 0; d < t->dim; d++) json_array_append_new(shape, json_integer(t->sizes[d]));
    if (json_array_size(shape) != (size_t)t->dim) kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for JSON");
    const char *dtype = code_of_dtype(s, FORMAT_SAFETENSORS, t->dtype);
    json_int_t end = (json_int_t)start + (json_int_t)tensor_bytes(t);
    json_t *entry = json_pack("{ss so s[II]}", "dtype", dtype, "shape", shape, "data_offsets", (json_int_t)start, end);
    set_member(s, header, named.name, entry);
}

void safetensors_write(kw_scope *s, const char *path, kw_dict tensors) {
    json_t *header = adopt_json(s, json_object());
    file_chunk *chunks = kw_alloc(s, 2 + tensors.n, sizeof *chunks);
    int64_t n_chunks = 2;
    size_t start = 0;
    /* The format allows no gaps, so the widest elements go first to keep every tensor aligned. */
    for (size_t width = 2 * WIDEST_ELEMENT; width > 0; width /= 2) {
        for (int64_t i = 0; i < tensors.n && kw_ok(s); i++) {
            const kw_tensor *t = tensors.at[i].tensor;
            if (kw_dtype_size(t->dtype) != width) continue;
            add_entry(s, header, tensors.at[i], start);
            chunks[n_chunks++] = (file_chunk){kw_data(t), tensor_bytes(t)};
            start += tensor_bytes(t);
        }
    }

    size_t text_bytes = json_dumpb(header, NULL, 0, JSON_COMPACT);
    KW_CHECK(s, text_bytes > 0, "a tensor's name is not UTF-8");
    uint64_t length = (text_bytes + WIDEST_ELEMENT - 1) / WIDEST_ELEMENT * WIDEST_ELEMENT;
    char *text = kw_alloc(s, length, 1);
    if (!kw_ok(s)) return;
    memset(text, ' ', length);
    json_dumpb(header, text, text_bytes, JSON_COMPACT);
    chunks[0] = (file_chunk){&length, LENGTH_BYTES};
    chunks[1] = (file_chunk){text, length};
    file_replace(s, path, chunks, n_chunks);
}

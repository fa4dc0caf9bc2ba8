/* .npy: a magic string, a version, the header's length, the header, and the data. The header is a Python literal:
 *     {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } */
#include "dtypes.h"
#include "io/file.h"
#include "io/file_limits.h"
#include "io/replace.h"
#include "tensors.h"

#include <keyway/kit.h>
#include <keyway/shapes.h>
#include <stdio.h>
#include <stdlib.h>

enum { VERSION_AT = 6, LENGTH_AT = 8, DATA_ALIGNMENT = 64 };

/* Returns the header, and where the data starts. */
static const char *read_header(kw_scope *s, const open_file *file, size_t *data_start) {
    const char *bytes = file->start;
    if (!KW_CHECK(s, file->bytes >= LENGTH_AT + sizeof(uint32_t), "the file is cut short in its header")) return "";
    int version = (unsigned char)bytes[VERSION_AT];
    if (!KW_CHECK(s, version >= 1 && version <= 3, "it has .npy version %d; Keyway reads 1 to 3", version)) return "";
    size_t width = version == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
    uint32_t length = 0;
    memcpy(&length, bytes + LENGTH_AT, width);
    KW_CHECK(s, length <= MAX_NPY_HEADER_BYTES, "its header claims %" PRIu32 " bytes, and the limit is %d", length,
             MAX_NPY_HEADER_BYTES);
    kw_storage *text = file_range(s, file, LENGTH_AT + width, length, 1);
    *data_start = LENGTH_AT + width + length;
    return text ? kw_format(s, "%.*s", (int)length, (const char *)text->memory) : "";
}

/* The rest of the header, from the value of `key` on. */
static const char *value_of(kw_scope *s, const char *header, const char *key) {
    const char *at = strstr(header, key);
    if (at) at = strchr(at, ':');
    if (!KW_CHECK(s, at, "its header has no '%s'", key)) return "";
    return at + 1 + strspn(at + 1, " ");
}

static kw_dtype read_dtype(kw_scope *s, const char *descr, bool *is_big_endian) {
    char order = '|';
    char code[16] = "";
    bool is_plain = sscanf(descr, "%*1['\"]%c%15[^'\"]", &order, code) == 2 && strchr("<>|=", order);
    KW_CHECK(s, is_plain, "it holds records, not numbers");
    KW_CHECK(s, code[0] != 'O', "it holds pickled Python objects, and Keyway never unpickles");
    *is_big_endian = order == '>';
    return dtype_of_code(s, FORMAT_NPY, code);
}

static kw_ints read_shape(kw_scope *s, const char *at, int64_t sizes[KW_MAX_DIMS]) {
    int64_t n = 0;
    bool is_tuple = *at == '(';
    for (at += strspn(at, "( "); *at >= '0' && *at <= '9' && n < KW_MAX_DIMS;) {
        char *end;
        sizes[n++] = strtoll(at, &end, 10);
        at = end + strspn(end, "L, "); /* Python 2 wrote 3L. */
    }
    KW_CHECK(s, is_tuple && *at == ')', "its shape is not a tuple of at most %d sizes", KW_MAX_DIMS);
    return (kw_ints){sizes, n};
}

static void swap_bytes(kw_storage *storage, size_t width) {
    unsigned char *bytes = storage->memory;
    for (size_t start = 0; start < storage->bytes; start += width) {
        for (size_t low = start, high = start + width - 1; low < high; low++, high--) {
            unsigned char byte = bytes[low];
            bytes[low] = bytes[high];
            bytes[high] = byte;
        }
    }
}

kw_tensor *npy_read(kw_scope *s, const open_file *file) {
    size_t data_start = 0;
    const char *header = read_header(s, file, &data_start);
    bool is_big_endian;
    kw_dtype dtype = read_dtype(s, value_of(s, header, "descr"), &is_big_endian);
    bool is_fortran = *value_of(s, header, "fortran_order") == 'T';
    int64_t size_room[KW_MAX_DIMS];
    kw_ints sizes = read_shape(s, value_of(s, header, "shape"), size_room);

    kw_storage *data = file_range(s, file, data_start, contiguous_bytes(s, dtype, sizes), kw_dtype_size(dtype));
    if (!data) return kw_placeholder();
    if (is_big_endian) swap_bytes(data, kw_dtype_size(kw_real_dtype(dtype)));
    if (!is_fortran) return kw_tensor_on(s, data, dtype, sizes, NULL, 0);

    int64_t strides[KW_MAX_DIMS];
    for (int64_t d = 0; d < sizes.n; d++) strides[d] = d == 0 ? 1 : strides[d - 1] * sizes.at[d - 1];
    return kw_to_host(s, kw_tensor_on(s, data, dtype, sizes, strides, 0));
}

void npy_write(kw_scope *s, const char *path, const kw_tensor *t) {
    const char *shape = "";
    for (int32_t d = 0; d < t->dim; d++) shape = kw_format(s, "%s%" PRId64 ",", shape, t->sizes[d]);
    char order = kw_dtype_size(t->dtype) == 1 ? '|' : '<';
    const char *code = code_of_dtype(s, FORMAT_NPY, t->dtype);
    const char *literal =
        kw_format(s, "{'descr': '%c%s', 'fortran_order': False, 'shape': (%s), }", order, code, shape);

    /* Spaces and a newline pad the header so that the data is aligned. */
    size_t header_start = LENGTH_AT + sizeof(uint16_t);
    size_t data_start = (header_start + strlen(literal)) / DATA_ALIGNMENT * DATA_ALIGNMENT + DATA_ALIGNMENT;
    uint16_t length = data_start - header_start;
    const char *header = kw_format(s, "%-*s\n", length - 1, literal);
    const file_chunk chunks[] = {
        {NPY_MAGIC "\1\0", LENGTH_AT}, {&length, sizeof length}, {header, length}, {kw_data(t), tensor_bytes(t)}};
    file_replace(s, path, chunks, KW_COUNT(chunks));
}

/* safetensors and .npy. One call reads both, so their seeds are what tells the two targets apart. */
#include "fuzz.h"

#include <keyway/formats.h>

extern const kw_plugin kw_plugin_descriptor;

/* A change to the header of safetensors is lost unless its length changes too, so JSON alone gets a length and data. */
static const char *with_length_and_data(kw_scope *s, const uint8_t *header, uint64_t length) {
    enum { DATA_BYTES = 4096 };
    size_t size = sizeof length + length + DATA_BYTES;
    char *bytes = kw_alloc(s, size, 1);
    memcpy(mempcpy(bytes, &length, sizeof length), header, length);
    return as_file(bytes, size);
}

void try_input(kw_scope *s, const uint8_t *data, size_t size) {
    start_once(&kw_plugin_descriptor);
    bool is_json = size > 0 && data[0] == '{';
    kw_dict tensors = kw_read_tensors(s, is_json ? with_length_and_data(s, data, size) : as_file(data, size));
    for (int64_t i = 0; i < tensors.n; i++) touch(s, tensors.at[i].tensor);
}

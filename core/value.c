/* Owning, releasing and walking values. An owned list or string has a heap copy of its own. */
#include "state.h"

#include <string.h>

_Static_assert(sizeof(kw_value) == 16, "the calling convention");

/* What a value points to, in bytes; -1 if it needs no copy. */
static ptrdiff_t payload_bytes(kw_value v) {
    switch (v.tag) {
    case KW_TAG_STRING: return (ptrdiff_t)strlen(v.string) + 1;
    case KW_TAG_COMPLEX:
    case KW_TAG_FLOATS:
    case KW_TAG_INTS: return (ptrdiff_t)(v.n * sizeof(int64_t));
    case KW_TAG_TENSORS: return (ptrdiff_t)(v.n * sizeof(kw_tensor *));
    case KW_TAG_LIST: return (ptrdiff_t)(v.n * sizeof(kw_value));
    default: return -1;
    }
}

kw_value kw_value_own(kw_scope *s, kw_value v) {
    if (!kw_ok(s)) return kw_none();
    if (v.tag == KW_TAG_TENSOR) kw_retain(v.tensor);
    if (v.tag == KW_TAG_OBJECT) kw_object_retain(v.object);
    ptrdiff_t bytes = payload_bytes(v);
    if (bytes < 0) return v;
    void *copy = malloc(bytes ? bytes : 1);
    if (!copy) {
        fail_out_of_memory(s);
        return kw_none();
    }
    if (bytes) memcpy(copy, v.pointer, bytes);
    for (uint32_t i = 0; v.tag == KW_TAG_TENSORS && i < v.n; i++) kw_retain(v.tensors[i]);
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) ((kw_value *)copy)[i] = kw_value_own(s, v.list[i]);
    v.pointer = copy;
    if (kw_ok(s)) return v;
    kw_value_release(v);
    return kw_none();
}

void kw_value_release(kw_value owned) {
    if (owned.tag == KW_TAG_TENSOR) kw_release(owned.tensor);
    if (owned.tag == KW_TAG_OBJECT) kw_object_release(owned.object);
    for (uint32_t i = 0; owned.tag == KW_TAG_TENSORS && i < owned.n; i++) kw_release(owned.tensors[i]);
    for (uint32_t i = 0; owned.tag == KW_TAG_LIST && i < owned.n; i++) kw_value_release(owned.list[i]);
    if (owned.tag == KW_TAG_STRING || owned.tag == KW_TAG_COMPLEX || is_list(owned)) free((void *)owned.pointer);
}

kw_value kw_give(kw_scope *s, kw_value owned) {
    bool owns_nothing = (owned.tag < KW_TAG_STRING && owned.tag != KW_TAG_COMPLEX) || owned.tag == KW_TAG_REF;
    return owns_nothing || push(s, owned) ? owned : kw_none();
}

kw_value kw_hold(kw_scope *s, kw_value v) {
    return kw_give(s, kw_value_own(s, v));
}

kw_value list_item(kw_value list, int64_t i) {
    switch (list.tag) {
    case KW_TAG_INTS: return kw_int(list.ints[i]);
    case KW_TAG_FLOATS: return kw_float(list.floats[i]);
    case KW_TAG_TENSORS: return kw_tensor_value(list.tensors[i]);
    default: return list.list[i];
    }
}

kw_value kw_map_tensors(kw_scope *s, kw_value v, kw_tensor *(*map)(kw_scope *s, kw_tensor *t, void *data), void *data) {
    if (v.tag == KW_TAG_TENSOR) return kw_tensor_value(map(s, v.tensor, data));
    if (v.tag == KW_TAG_TENSORS) {
        kw_tensor **mapped = kw_alloc(s, v.n, sizeof *mapped);
        for (uint32_t i = 0; mapped && i < v.n; i++) mapped[i] = v.tensors[i] ? map(s, v.tensors[i], data) : NULL;
        if (mapped) v.tensors = mapped;
    } else if (v.tag == KW_TAG_LIST) {
        kw_value *mapped = kw_alloc(s, v.n, sizeof *mapped);
        for (uint32_t i = 0; mapped && i < v.n; i++) mapped[i] = kw_map_tensors(s, v.list[i], map, data);
        if (mapped) v.list = mapped;
    }
    return v;
}

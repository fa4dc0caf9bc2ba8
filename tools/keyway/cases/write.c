/* From results to a reply's JSON. */
#include "case.h"

static json_t *alias_json(const kw_tensor *t, const loaded_case *c) {
    for (int64_t i = 0; i < c->n_storages; i++) {
        if (c->storages[i].storage == t->storage) return json_integer(i);
    }
    return json_null();
}

static json_t *placed_tensor_json(kw_scope *s, kw_tensor *t, const loaded_case *c) {
    json_t *json = tensor_json(s, t);
    if (!kw_ok(s)) return json;
    json_object_set_new(json, "stride", ints_json(kw_strides(t)));
    json_object_set_new(json, "alias", alias_json(t, c));
    return json;
}

json_t *output_json(kw_scope *s, kw_value v, const loaded_case *c) {
    return v.tag == KW_TAG_TENSOR ? placed_tensor_json(s, v.tensor, c) : plain_json(s, v);
}

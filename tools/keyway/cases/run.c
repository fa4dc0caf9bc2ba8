/* Runs a case's steps through the dispatcher, and gathers the reply. */
#include "case.h"

#include <string.h>

/* The inputs, then every result so far. */
typedef struct value_list {
    kw_value *at;
    int64_t n;
    int64_t capacity;
} value_list;

static void append(kw_scope *s, value_list *list, kw_value v) {
    if (list->n == list->capacity) {
        int64_t capacity = 2 * list->capacity + 16;
        kw_value *grown = kw_alloc(s, capacity, sizeof *grown);
        if (!grown) return;
        if (list->n > 0) memcpy(grown, list->at, list->n * sizeof *grown);
        *list = (value_list){grown, list->n, capacity};
    }
    list->at[list->n++] = v;
}

/* A bool[] travels as integers, so only the schema's `item_tag` tells the two apart. */
static kw_value list_item(kw_value list, uint32_t i, kw_tag item_tag) {
    switch (list.tag) {
    case KW_TAG_INTS: return item_tag == KW_TAG_BOOL ? kw_bool(list.ints[i]) : kw_int(list.ints[i]);
    case KW_TAG_FLOATS: return kw_float(list.floats[i]);
    case KW_TAG_TENSORS: return kw_tensor_value(list.tensors[i]);
    default: return list.list[i];
    }
}

static void append_flattened(kw_scope *s, value_list *list, kw_value v, kw_tag item_tag) {
    if (v.tag < KW_TAG_INTS || v.tag > KW_TAG_LIST) {
        append(s, list, v);
        return;
    }
    for (uint32_t i = 0; i < v.n; i++) append_flattened(s, list, list_item(v, i, item_tag), item_tag);
}

static kw_values invoke(kw_scope *s, const kw_op *op, json_t *args, json_t *kwargs, kw_values known, kw_device target) {
    size_t capacity = json_array_size(args) + json_object_size(kwargs), n = 0;
    kw_value *values = kw_alloc(s, capacity, sizeof *values);
    const char **names = kw_alloc(s, capacity, sizeof *names);
    if (!kw_ok(s)) return (kw_values){0};
    for (; n < json_array_size(args); n++) values[n] = read_argument(s, json_array_get(args, n), known, target);
    const char *name;
    json_t *json;
    json_object_foreach(kwargs, name, json) {
        names[n] = name;
        values[n++] = read_argument(s, json, known, target);
    }
    return kw_invoke(s, op, (kw_values){values, (int64_t)n}, names);
}

static void run_step(kw_scope *s, json_t *step, value_list *values, kw_device target) {
    const char *name;
    json_t *args = NULL, *kwargs = NULL;
    if (!unpack_json(s, step, "{ss s?o s?o !}", "op", &name, "args", &args, "kwargs", &kwargs)) return;
    if (args) require_array(s, args, "args");
    KW_CHECK(s, !kwargs || json_is_object(kwargs), "kwargs must be an object, not %s", quote_json(s, kwargs));
    const kw_op *op = kw_find_op(s, name);
    kw_values results = invoke(s, op, args, kwargs, (kw_values){values->at, values->n}, target);
    if (results.n == 0) append(s, values, kw_none());
    for (int64_t i = 0; i < results.n; i++) {
        append_flattened(s, values, results.at[i], kw_op_schema(op)->results[i].tag);
    }
}

static kw_values run_steps(kw_scope *s, const loaded_case *c, kw_tensors inputs) {
    value_list values = {0};
    for (int64_t i = 0; i < inputs.n; i++) append(s, &values, kw_tensor_value(inputs.at[i]));
    const json_t *steps = json_object_get(c->json, "steps"), *wanted = json_object_get(c->json, "outputs");
    for (size_t i = 0; i < json_array_size(steps) && kw_ok(s); i++) {
        run_step(s, json_array_get(steps, i), &values, c->device);
        kw_error_context(s, "steps[%zu]", i);
    }
    value_list outputs = {0};
    for (size_t i = 0; i < json_array_size(wanted) && kw_ok(s); i++) {
        append(s, &outputs, read_reference(s, json_array_get(wanted, i), (kw_values){values.at, values.n}));
        kw_error_context(s, "outputs[%zu]", i);
    }
    return (kw_values){outputs.at, kw_ok(s) ? outputs.n : 0};
}

kw_values call_case(kw_scope *s, const case_function *f, kw_tensors inputs) {
    if (!kw_ok(s)) return (kw_values){0};
    return f->wrapper ? f->wrapper->run(s, f->inner, inputs) : run_steps(s, f->c, inputs);
}

json_t *replay_case(kw_scope *s, json_t *json, kw_device device, kw_names under) {
    loaded_case c = load_case(s, json, device);
    kw_values results = call_case(s, wrap_case(s, &c, under), c.inputs);
    json_t *outputs = adopt_json(s, json_array());
    json_t *storages = adopt_json(s, json_array());
    for (int64_t i = 0; i < results.n && kw_ok(s); i++) {
        json_array_append(outputs, adopt_json(s, output_json(s, results.at[i], &c)));
    }
    for (int64_t i = 0; i < c.n_storages && kw_ok(s); i++) {
        json_array_append(storages, adopt_json(s, storage_json(s, c.storages[i])));
    }
    json_object_set(c.reply, "outputs", outputs);
    json_object_set(c.reply, "storages", storages);
    return c.reply;
}

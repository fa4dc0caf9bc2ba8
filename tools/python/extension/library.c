/* Reading the registry, and adding operators and Python kernels to it. */
#include "binding.h"

#include <keyway/inspect.h>
#include <keyway/private/library.h>
#include <keyway/registry.h>
#include <keyway/runtime.h>

static kw_value operator_names(kw_scope *s, const kw_value *args) {
    (void)args;
    const kw_op *const *ops;
    int64_t n = kw_ops(s, &ops);
    kw_value *names = kw_alloc(s, n, sizeof *names);
    for (int64_t i = 0; names && i < n; i++) names[i] = kw_string_value(kw_op_name(ops[i]));
    return kw_list_value((kw_values){names, n});
}

static kw_value describe_params(kw_scope *s, const kw_param *params, int32_t n) {
    kw_value *rows = kw_alloc(s, n, sizeof *rows);
    for (int32_t i = 0; rows && i < n; i++) {
        const kw_param *p = &params[i];
        kw_values row = KW_VALUES(kw_string_value(p->name), kw_string_value(p->type), kw_bool(p->keyword_only),
                                  kw_bool(p->has_default), p->default_value, kw_int(p->alias), kw_bool(p->written));
        rows[i] = kw_hold(s, kw_list_value(row));
    }
    return kw_list_value((kw_values){rows, n});
}

/* (text, tags, arguments, results) */
static kw_value describe_schema(kw_scope *s, const kw_value *args) {
    const kw_op *op = kw_find_op(s, args[0].string);
    if (!op) return kw_none();
    const kw_schema *schema = kw_op_schema(op);
    kw_value arguments = describe_params(s, schema->args, schema->n_args);
    kw_value results = describe_params(s, schema->results, schema->n_results);
    kw_values all = KW_VALUES(kw_string_value(schema->text), kw_string_value(schema->tags ?: ""), arguments, results);
    return kw_hold(s, kw_list_value(all));
}

/* (name, arguments) -> the results, or None if there is no decomposition. */
static kw_value decompose(kw_scope *s, const kw_value *args) {
    const kw_op *op = kw_find_op(s, args[0].string);
    const kw_rules *rules = op ? kw_op_rules(op) : NULL;
    if (!rules || !rules->decomposition) return kw_none();
    kw_values bound = kw_bind(s, op, as_values(args[1]), NULL);
    int32_t n_results = kw_op_schema(op)->n_results;
    kw_value *results = kw_alloc(s, n_results, sizeof *results);
    if (!results) return kw_none();
    kw_call c = {kw_scope_within(s), op, bound.at, results, .n_args = bound.n, .n_results = n_results};
    kw_decompose(&c);
    kw_error_move(s, &c.scope); /* Its temporaries, the results among them, end with `s`. */
    return kw_list_value((kw_values){results, n_results});
}

typedef struct registration_handle {
    kw_object object;
    kw_registration *registration;
} registration_handle;

static const kw_type registration_type = {"Registration", NULL};

static kw_value handle_of(kw_scope *s, kw_registration *registration) {
    registration_handle *made = kw_object_new(s, &registration_type, sizeof *made);
    if (made) made->registration = registration;
    return kw_object_value(made);
}

static kw_value define(kw_scope *s, const kw_value *args) {
    return handle_of(s, kw_define(s, args[0].string, args[1].string));
}

static void run_kernel(kw_call *c) {
    run_handler(c, (PyObject *)c->data, AS_KERNEL);
}

static void run_keyed(kw_call *c) {
    run_handler(c, (PyObject *)c->data, AS_KEYED);
}

static void run_fallback(kw_call *c) {
    run_handler(c, (PyObject *)c->data, AS_FALLBACK);
}

/* Whose kernel fills this very slot, which the new one then overrides. */
static const char *present_owner(kw_scope *s, const char *name, kw_key key) {
    const kw_op *op = kw_op_named(s, name);
    if (!kw_ok(s) || !kw_op_schema(op) || kw_describe_key(s, key)->is_alias) return NULL;
    const kw_entry_info *entry = kw_table_entry(s, op, key, 0);
    return entry && entry->registered_for == key && !entry->is_fallback ? entry->plugin : NULL;
}

/* (operator or "" for the fallback, key, callable or None to fall through, whether it takes the keys). The callable is
 * never released, as calls that have reached it may go on after it is unregistered. */
static kw_value register_kernel(kw_scope *s, const kw_value *args) {
    PyObject *callable = Py_NewRef(unbox(args[2].object));
    const char *op = args[0].string[0] ? args[0].string : NULL;
    kw_kernel_spec spec = {sizeof spec, op, kw_find_key(s, args[1].string), op ? run_kernel : run_fallback, callable};
    if (args[3].i) spec.kernel = run_keyed;
    if (callable == Py_None) spec.kernel = kw_fallthrough;
    if (op) spec.overrides = present_owner(s, op, spec.key);
    return handle_of(s, kw_register(s, &spec));
}

static kw_value unregister(kw_scope *s, const kw_value *args) {
    registration_handle *handle = object_in(s, args[0], registration_type.name);
    if (!handle || !handle->registration) return kw_none();
    kw_unregister(handle->registration);
    handle->registration = NULL;
    return kw_none();
}

static kw_value has_kernel(kw_scope *s, const kw_value *args) {
    const kw_op *op = kw_find_op(s, args[0].string);
    kw_key key = kw_find_key(s, args[1].string);
    return kw_bool(kw_ok(s) && kw_has_kernel(op, key));
}

/* Every runtime key, highest first, with its bits. */
static kw_value describe_keys(kw_scope *s, const kw_value *args) {
    (void)args;
    const kw_key *keys;
    int64_t n = kw_keys(s, &keys);
    kw_value *rows = kw_alloc(s, n, sizeof *rows);
    for (int64_t i = 0; rows && i < n; i++) {
        kw_values row = KW_VALUES(kw_string_value(kw_key_name(keys[i])), kw_int((int64_t)kw_keyset_of(keys[i])));
        rows[i] = kw_hold(s, kw_list_value(row));
    }
    return kw_list_value((kw_values){rows, n});
}

static kw_value keys_of(kw_scope *s, const kw_value *args) {
    return kw_int((int64_t)kw_keyset_of(kw_find_key(s, args[0].string)));
}

static kw_value keys_below(kw_scope *s, const kw_value *args) {
    return kw_int((int64_t)kw_keyset_below(UINT64_MAX, kw_find_key(s, args[0].string)));
}

static kw_value load_plugin(kw_scope *s, const kw_value *args) {
    kw_load_plugin(s, args[0].string);
    return kw_none();
}

const service library_services[] = {
    {"operator_names", "", operator_names},
    {"describe_schema", "s", describe_schema},
    {"decompose", "sV", decompose},
    {"define", "ss", define},
    {"register_kernel", "sspb", register_kernel},
    {"unregister", "v", unregister},
    {"has_kernel", "ss", has_kernel},
    {"describe_keys", "", describe_keys},
    {"keys_of", "s", keys_of},
    {"keys_below", "s", keys_below},
    {"load_plugin", "s", load_plugin},
    {NULL},
};

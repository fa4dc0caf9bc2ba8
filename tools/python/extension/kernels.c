/* A Python callable as a kernel or a hook. It gets arguments as PyTorch passes them: those that may be positional in a
 * tuple, less the trailing defaults, and the keyword-only ones that differ from their defaults in a dict. */
#include "binding.h"

#include <keyway/hooks.h>
#include <keyway/private/library.h>

static bool is_default(const kw_param *param, kw_value v) {
    kw_value usual = param->default_value;
    if (!param->has_default) return false;
    if (v.tag != usual.tag || v.n != usual.n) return false;
    if (v.tag == KW_TAG_STRING) return strcmp(v.string, usual.string) == 0;
    if (v.tag == KW_TAG_INTS) return v.n == 0 || memcmp(v.ints, usual.ints, v.n * sizeof *v.ints) == 0;
    return v.i == usual.i;
}

static PyObject *positional_arguments(kw_call *c, const kw_schema *schema) {
    int n = c->n_args;
    while (n > 0 && (schema->args[n - 1].keyword_only || is_default(&schema->args[n - 1], c->args[n - 1]))) n--;
    return to_tuple(&c->scope, (kw_values){c->args, n});
}

static PyObject *keyword_arguments(kw_call *c, const kw_schema *schema) {
    PyObject *kwargs = PyDict_New();
    for (int i = 0; kwargs && i < c->n_args; i++) {
        const kw_param *param = &schema->args[i];
        if (!param->keyword_only || is_default(param, c->args[i])) continue;
        PyObject *given = to_python(&c->scope, c->args[i]);
        if (!given || PyDict_SetItemString(kwargs, param->name, given) < 0) Py_CLEAR(kwargs);
        Py_XDECREF(given);
    }
    return kwargs;
}

/* The classes of the arguments that have a dispatch hook, each before those that it derives from. */
static bool add_class(kw_scope *s, PyObject *classes, kw_tensor *t) {
    const kw_parts *parts = t ? kw_parts_of(s, t) : NULL;
    if (!parts || !parts->subclass->dispatch) return true;
    PyObject *tensor = wrap_tensor(s, t);
    if (!tensor) return false;
    PyTypeObject *class = Py_TYPE(tensor);
    Py_ssize_t at = 0, n = PyList_Size(classes);
    while (at < n && !PyType_IsSubtype(class, (PyTypeObject *)PyList_GetItem(classes, at))) at++;
    bool is_known = at < n && PyList_GetItem(classes, at) == (PyObject *)class;
    bool added = is_known || PyList_Insert(classes, at, (PyObject *)class) == 0;
    Py_DECREF(tensor);
    return added;
}

static PyObject *argument_classes(kw_call *c) {
    PyObject *classes = PyList_New(0);
    for (int i = 0; i < c->n_args; i++) {
        for (int64_t j = 0; classes && j < kw_tensor_count(c->args[i]); j++) {
            if (!add_class(&c->scope, classes, kw_tensor_at(c->args[i], j))) Py_CLEAR(classes);
        }
    }
    PyObject *tuple = classes ? PyList_AsTuple(classes) : NULL;
    Py_XDECREF(classes);
    return tuple;
}

static PyObject *call_hook(kw_call *c, PyObject *handler, PyObject *op, PyObject *args, PyObject *kwargs) {
    static PyObject *name;
    name = name ?: PyUnicode_InternFromString("__torch_dispatch__");
    PyObject *classes = name ? argument_classes(c) : NULL;
    if (!classes) return NULL;
    PyObject *returned = PyDict_Size(package.hook_rules) > 0
                             ? PyObject_CallFunctionObjArgs(package.ask_hook, handler, op, classes, args, kwargs, NULL)
                             : PyObject_CallMethodObjArgs(handler, name, op, classes, args, kwargs, NULL);
    Py_DECREF(classes);
    return returned;
}

static PyObject *call_fallback(PyObject *handler, PyObject *op, PyObject *args, PyObject *kwargs) {
    PyObject *first = PyTuple_Pack(1, op);
    PyObject *all = first ? PySequence_Concat(first, args) : NULL;
    PyObject *returned = all ? PyObject_Call(handler, all, kwargs) : NULL;
    Py_XDECREF(all);
    Py_XDECREF(first);
    return returned;
}

static PyObject *call_handler(kw_call *c, PyObject *handler, handler_style style, PyObject *args, PyObject *kwargs) {
    if (style == AS_KERNEL) return PyObject_Call(handler, args, kwargs);
    PyObject *op = style == AS_KEYED ? PyLong_FromLongLong((long long)c->keys)
                                     : PyObject_CallFunction(package.overload, "s", kw_op_name(c->op));
    if (!op) return NULL;
    PyObject *returned =
        style == AS_HOOK ? call_hook(c, handler, op, args, kwargs) : call_fallback(handler, op, args, kwargs);
    Py_DECREF(op);
    return returned;
}

static bool give_result(kw_call *c, const kw_param *param, PyObject *result) {
    bool is_undefined = result == Py_None && param->tag == KW_TAG_TENSOR && param->list_depth == 0;
    if (!is_undefined && !accepts(param, result, param->tag != KW_TAG_TENSOR)) {
        return PyErr_Format(PyExc_RuntimeError, "%s must return %s, but its Python handler gave %.200R",
                            kw_op_name(c->op), param->type, result);
    }
    kw_return_value(c, to_argument(&c->scope, param, result));
    return true;
}

static bool give_results(kw_call *c, const kw_schema *schema, PyObject *returned) {
    if (c->n_results == 1) return give_result(c, schema->results, returned);
    if (c->n_results == 0 ? returned != Py_None : !is_sequence(returned) || Py_SIZE(returned) != c->n_results) {
        return PyErr_Format(PyExc_RuntimeError, "%s has %d results, but its Python handler gave %.200R",
                            kw_op_name(c->op), c->n_results, returned);
    }
    bool given = true;
    for (int i = 0; i < c->n_results && given; i++) {
        PyObject *result = PySequence_GetItem(returned, i);
        given = result && give_result(c, &schema->results[i], result);
        Py_XDECREF(result);
    }
    return given;
}

void run_handler(kw_call *c, PyObject *handler, handler_style style) {
    PyGILState_STATE gil = PyGILState_Ensure();
    const kw_schema *schema = kw_op_schema(c->op);
    PyObject *args = positional_arguments(c, schema);
    PyObject *kwargs = args ? keyword_arguments(c, schema) : NULL;
    PyObject *returned = kwargs ? call_handler(c, handler, style, args, kwargs) : NULL;
    if (returned == Py_NotImplemented) {
        if (style == AS_HOOK) kw_hook_decline(c);
    } else if (!returned || !give_results(c, schema, returned)) {
        fail_with_exception(&c->scope);
    }
    bool declines = returned == Py_NotImplemented && style != AS_HOOK;
    Py_XDECREF(returned);
    Py_XDECREF(kwargs);
    Py_XDECREF(args);
    PyGILState_Release(gil);
    if (declines) kw_decline(c);
    if (style != AS_HOOK) kw_check_results(c);
}

/* Makes functions of the module out of rows of `service`, so that each is written over values alone. */
#include "binding.h"

#include <keyway/private/library.h>

enum { MAX_PARAMS = 8, PYTHON_OBJECT = 'p' };

/* By letter. A PYTHON_OBJECT arrives in a box, whatever it is. */
static const kw_param params[128] = {
    ['b'] = {.type = "a bool", .tag = KW_TAG_BOOL},
    ['i'] = {.type = "an int", .tag = KW_TAG_INT},
    ['f'] = {.type = "a float or None", .tag = KW_TAG_FLOAT, .optional = true},
    ['I'] = {.type = "a list of ints", .tag = KW_TAG_INT, .list_depth = 1, .optional = true},
    ['s'] = {.type = "a str", .tag = KW_TAG_STRING},
    ['S'] = {.type = "a list of strs", .tag = KW_TAG_STRING, .list_depth = 1},
    ['t'] = {.type = "a Tensor", .tag = KW_TAG_TENSOR},
    ['u'] = {.type = "a Tensor or None", .tag = KW_TAG_TENSOR, .optional = true},
    ['T'] = {.type = "a list of Tensors", .tag = KW_TAG_TENSOR, .list_depth = 1},
    ['U'] = {.type = "a list of Tensors or Nones", .tag = KW_TAG_TENSOR, .list_depth = 1, .optional_items = true},
    ['n'] = {.type = "a number", .is_scalar = true},
    ['N'] = {.type = "a list of numbers", .is_scalar = true, .list_depth = 1},
    ['y'] = {.type = "a dtype", .tag = KW_TAG_DTYPE},
    ['l'] = {.type = "a layout", .tag = KW_TAG_LAYOUT},
    ['d'] = {.type = "a device", .tag = KW_TAG_DEVICE, .optional = true},
    ['o'] = {.type = "an AutogradNode", .tag = KW_TAG_OBJECT},
    ['v'] = {.type = "a value"},
    ['V'] = {.type = "a list", .list_depth = 1, .optional_items = true},
    [PYTHON_OBJECT] = {.type = "an object"},
};

void *object_in(kw_scope *s, kw_value v, const char *type) {
    bool fits = KW_CHECK(s, v.tag == KW_TAG_OBJECT && strcmp(v.object->type->name, type) == 0, "expected a %s, not %s",
                         type, kw_value_text(s, v));
    return fits ? v.object : NULL;
}

static bool check_arguments(const service *row, PyObject *const *args, Py_ssize_t n) {
    if ((size_t)n != strlen(row->params)) {
        return PyErr_Format(PyExc_TypeError, "%s takes %zu arguments, not %zd", row->name, strlen(row->params), n);
    }
    for (Py_ssize_t i = 0; i < n; i++) {
        const kw_param *param = &params[(int)row->params[i]];
        if (accepts(param, args[i], param->tag != KW_TAG_TENSOR)) continue;
        return PyErr_Format(PyExc_TypeError, "%s needs %s, not %.200R", row->name, param->type, args[i]);
    }
    return true;
}

static PyObject *call_service(PyObject *capsule, PyObject *const *given, Py_ssize_t n) {
    const service *row = PyCapsule_GetPointer(capsule, NULL);
    if (!check_arguments(row, given, n)) return NULL;
    kw_scope scope = kw_scope_open(), *s = &scope;
    kw_value args[MAX_PARAMS];
    for (Py_ssize_t i = 0; i < n; i++) {
        int letter = (unsigned char)row->params[i];
        args[i] = letter == PYTHON_OBJECT ? kw_object_value(box_object(s, given[i]))
                                          : to_argument(s, &params[letter], given[i]);
    }
    PyThreadState *saved = row->kind == LONG ? PyEval_SaveThread() : NULL;
    kw_value result = kw_ok(s) ? row->run(s, args) : kw_none();
    if (saved) PyEval_RestoreThread(saved);
    if (row->kind == GUARD) result = kw_object_value(kw_detach_guards(s));
    PyObject *returned = kw_ok(s) ? to_python(s, result) : raise_error(s);
    kw_scope_close(s);
    return returned;
}

/* A function refers to its definition for as long as the process lives. */
static bool add_service(PyObject *module, const service *row) {
    PyMethodDef *definition = PyMem_Malloc(sizeof *definition);
    if (!definition) return PyErr_NoMemory();
    *definition = (PyMethodDef){row->name, (PyCFunction)(void (*)(void))call_service, METH_FASTCALL};
    PyObject *capsule = PyCapsule_New((void *)row, NULL, NULL);
    PyObject *function = capsule ? PyCFunction_NewEx(definition, capsule, NULL) : NULL;
    bool added = PyModule_AddObjectRef(module, row->name, function) == 0;
    Py_XDECREF(function);
    Py_XDECREF(capsule);
    return added;
}

bool add_services(PyObject *module, const service *table) {
    for (const service *row = table; row->name; row++) {
        if (!add_service(module, row)) return false;
    }
    return true;
}

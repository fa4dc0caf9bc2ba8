/* keyway._C: starts the runtime, and gathers the types and functions that the package is built on. */
#include "binding.h"

#include <keyway/runtime.h>

package_parts package;

/* Takes any of the parts. They live as long as the process, as tensors may outlive the module. */
static PyObject *connect(PyObject *module, PyObject *args, PyObject *kwargs) {
    (void)module;
    static char *names[] = {
        "tensor_class", "native_classes", "constant",          "overload", "named_results", "error", "call_overridden",
        "hook_rules",   "ask_hook",       "disabled_function", NULL};
    package_parts *p = &package;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|$OOOOOOOOOO", names, &p->tensor_class, &p->native_classes,
                                     &p->constant, &p->overload, &p->named_results, &p->error, &p->call_overridden,
                                     &p->hook_rules, &p->ask_hook, &p->disabled_function)) {
        return NULL;
    }
    return PyDict_Copy(kwargs) ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef functions[] = {
    {"connect", (PyCFunction)(void (*)(void))connect, METH_VARARGS | METH_KEYWORDS},
    {"adopt", adopt_tensor, METH_VARARGS},
    {"count_function_modes", count_function_modes, METH_O},
    {"overrides", overrides, METH_O},
    {"defer_finalizer", defer_finalizer, METH_O},
    {"to_dlpack", to_dlpack, METH_VARARGS},
    {"from_dlpack", from_dlpack, METH_O},
    {NULL},
};

static PyTypeObject *add_type(PyObject *module, PyType_Spec *spec) {
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    return type && PyModule_AddType(module, type) == 0 ? type : NULL;
}

static bool fill(PyObject *module) {
    const service *const tables[] = {tensor_services,   thread_services,   hook_services,      library_services,
                                     autograd_services, function_services, transform_services, model_services,
                                     text_services,     attention_services};
    for (int64_t i = 0; i < KW_COUNT(tables); i++) {
        if (!add_services(module, tables[i])) return false;
    }
    tensor_type = add_type(module, &tensor_spec);
    value_type = tensor_type ? add_type(module, &value_spec) : NULL;
    return value_type && add_type(module, &operator_spec) && add_type(module, &function_spec) &&
           PyModule_AddStringConstant(module, "version", kw_version()) == 0;
}

static bool start_runtime(void) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    kw_start(s, NULL);
    peer_slot = kw_find_slot(s, "python");
    bool started = kw_ok(s);
    if (!started) PyErr_SetString(PyExc_ImportError, kw_error_message(s));
    kw_scope_close(s);
    return started;
}

PyMODINIT_FUNC PyInit__C(void) { // NOLINT(bugprone-reserved-identifier): Python fixes the name.
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "keyway._C", NULL, -1, functions};
    PyObject *module = start_runtime() ? PyModule_Create(&definition) : NULL;
    if (module && !fill(module)) Py_CLEAR(module);
    return module;
}

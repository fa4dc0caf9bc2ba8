/* Python's objects, exceptions and calls, as C code holds and makes them. */
#include "binding.h"

typedef struct box {
    kw_object object;
    PyObject *held;
} box;

void release_from_any_thread(PyObject *object) {
    if (!object || !Py_IsInitialized()) return;
    PyGILState_STATE gil = PyGILState_Ensure();
    Py_DECREF(object);
    PyGILState_Release(gil);
}

static void destroy_box(kw_object *object) {
    release_from_any_thread(((box *)object)->held);
}

static const kw_type box_type = {"PythonObject", destroy_box};

kw_object *box_object(kw_scope *s, PyObject *object) {
    box *made = kw_object_new(s, &box_type, sizeof *made);
    if (made) made->held = Py_NewRef(object);
    return (kw_object *)made;
}

PyObject *unbox(const void *object) {
    const box *found = object;
    return found && found->object.type == &box_type ? found->held : NULL;
}

void fail_with_exception(kw_scope *s) {
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    if (traceback) PyException_SetTraceback(exception, traceback);
    PyObject *text = PyObject_Repr(exception);
    const char *message = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    PyErr_Clear();
    kw_object *cause = box_object(s, exception);
    kw_fail(s, KW_INVALID, "Python raised %s", message ?: "an exception");
    if (cause) kw_error_attach(s, cause);
    Py_XDECREF(text);
    Py_XDECREF(traceback);
    Py_XDECREF(exception);
    Py_XDECREF(type);
}

PyObject *raise_error(kw_scope *s) {
    PyObject *exception = Py_XNewRef(unbox(kw_error_cause(s)));
    if (!exception) {
        exception = PyObject_CallFunction(package.error, "sy", kw_status_name(kw_error_kind(s)), kw_error_message(s));
    }
    if (exception) PyErr_Restore(PyObject_Type(exception), exception, PyException_GetTraceback(exception));
    return NULL;
}

kw_value call_python(kw_scope *s, PyObject *callable, kw_values args) {
    if (!kw_ok(s)) return kw_none();
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *tuple = to_tuple(s, args);
    PyObject *returned = tuple ? PyObject_Call(callable, tuple, NULL) : NULL;
    if (!returned) fail_with_exception(s);
    kw_value result = returned ? kw_hold(s, to_value(s, returned)) : kw_none();
    Py_XDECREF(returned);
    Py_XDECREF(tuple);
    PyGILState_Release(gil);
    return result;
}

kw_value call_method(kw_scope *s, const kw_object *held, const char *name, kw_values args) {
    if (!kw_ok(s)) return kw_none();
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *method = PyObject_GetAttrString(unbox(held), name);
    if (!method) fail_with_exception(s);
    kw_value result = call_python(s, method, args);
    Py_XDECREF(method);
    PyGILState_Release(gil);
    return result;
}

kw_value item_of(kw_scope *s, kw_value list, int64_t i) {
    bool exists =
        KW_CHECK(s, list.tag == KW_TAG_LIST && i < list.n, "%s has no item %" PRId64, kw_value_text(s, list), i);
    return exists ? list.list[i] : kw_none();
}

kw_tensors tensors_of(kw_scope *s, kw_value list) {
    kw_tensor **tensors = kw_alloc(s, list.n, sizeof(kw_tensor *));
    for (int64_t i = 0; i < list.n && kw_ok(s); i++) {
        kw_value item = item_of(s, list, i);
        if (KW_CHECK(s, item.tag == KW_TAG_TENSOR || item.tag == KW_TAG_NONE, "expected a tensor or None, not %s",
                     kw_value_text(s, item))) {
            tensors[i] = item.tensor;
        }
    }
    return (kw_tensors){tensors, kw_ok(s) ? list.n : 0};
}

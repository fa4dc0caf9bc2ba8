/* DLPack's capsules. A consumer renames one, to say that it has taken over the deleter. */
#include "binding.h"

#include <dlpack/dlpack.h>
#include <keyway/dlpack.h>

static const char fresh_name[] = "dltensor";

static void destroy_capsule(PyObject *capsule) {
    if (!PyCapsule_IsValid(capsule, fresh_name)) return;
    DLManagedTensor *managed = PyCapsule_GetPointer(capsule, fresh_name);
    managed->deleter(managed);
}

PyObject *to_dlpack(PyObject *module, PyObject *tensor) {
    (void)module;
    if (!is_tensor(tensor)) return PyErr_Format(PyExc_TypeError, "to_dlpack needs a Tensor, not %.200R", tensor);
    kw_scope scope = kw_scope_open(), *s = &scope;
    DLManagedTensor *managed = kw_to_dlpack(s, tensor_of(tensor));
    PyObject *capsule = managed ? PyCapsule_New(managed, fresh_name, destroy_capsule) : raise_error(s);
    if (managed && !capsule) managed->deleter(managed);
    kw_scope_close(s);
    return capsule;
}

PyObject *from_dlpack(PyObject *module, PyObject *capsule) {
    (void)module;
    if (!PyCapsule_IsValid(capsule, fresh_name)) {
        return PyErr_Format(PyExc_TypeError, "from_dlpack needs an unused DLPack capsule, not %.200R", capsule);
    }
    kw_scope scope = kw_scope_open(), *s = &scope;
    kw_tensor *t = kw_from_dlpack(s, PyCapsule_GetPointer(capsule, fresh_name));
    if (kw_ok(s)) PyCapsule_SetName(capsule, "used_dltensor");
    PyObject *made = kw_ok(s) ? wrap_tensor(s, t) : raise_error(s);
    kw_scope_close(s);
    return made;
}

/* DLPack's capsules. A consumer renames one, to say that it has taken over the deleter. */
#include "binding.h"

#include <dlpack/dlpack.h>
#include <keyway/dlpack.h>
#include <stdlib.h>

/* DLManagedTensorVersioned of DLPack 1.0, which older headers lack. */
typedef struct versioned_tensor {
    uint32_t major, minor;
    void *manager_ctx;
    void (*deleter)(struct versioned_tensor *self);
    uint64_t flags;
    DLTensor dl_tensor;
} versioned_tensor;

enum { READ_ONLY = 1 };

static const char legacy_name[] = "dltensor", versioned_name[] = "dltensor_versioned";

/* The library speaks the older form, so each form can stand for the other, which is then its manager_ctx. */
static void delete_versioned_adapter(versioned_tensor *adapter) {
    DLManagedTensor *managed = adapter->manager_ctx;
    managed->deleter(managed);
    free(adapter);
}

static void delete_legacy_adapter(DLManagedTensor *adapter) {
    versioned_tensor *managed = adapter->manager_ctx;
    if (managed->deleter) managed->deleter(managed);
    free(adapter);
}

static void destroy_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, versioned_name))
        delete_versioned_adapter(PyCapsule_GetPointer(capsule, versioned_name));
    if (!PyCapsule_IsValid(capsule, legacy_name)) return;
    DLManagedTensor *managed = PyCapsule_GetPointer(capsule, legacy_name);
    managed->deleter(managed);
}

static PyObject *capsule_of(DLManagedTensor *managed, bool is_versioned) {
    if (!is_versioned) return PyCapsule_New(managed, legacy_name, destroy_capsule);
    versioned_tensor *adapter = malloc(sizeof *adapter);
    if (!adapter) return PyErr_NoMemory();
    *adapter = (versioned_tensor){1, 0, managed, delete_versioned_adapter, .dl_tensor = managed->dl_tensor};
    PyObject *capsule = PyCapsule_New(adapter, versioned_name, destroy_capsule);
    if (!capsule) free(adapter);
    return capsule;
}

/* (tensor, is_versioned) */
PyObject *to_dlpack(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *tensor;
    int is_versioned = false;
    if (!PyArg_ParseTuple(args, "O!|p:to_dlpack", tensor_type, &tensor, &is_versioned)) return NULL;
    kw_scope scope = kw_scope_open(), *s = &scope;
    DLManagedTensor *managed = kw_to_dlpack(s, tensor_of(tensor));
    PyObject *capsule = managed ? capsule_of(managed, is_versioned) : raise_error(s);
    if (managed && !capsule) managed->deleter(managed);
    kw_scope_close(s);
    return capsule;
}

static kw_tensor *from_versioned(kw_scope *s, versioned_tensor *managed) {
    if (managed->major != 1)
        kw_fail(s, KW_UNSUPPORTED, "the capsule is of DLPack %" PRIu32 ", and Keyway reads 0 and 1", managed->major);
    DLManagedTensor *adapter = kw_ok(s) ? malloc(sizeof *adapter) : NULL;
    if (adapter) *adapter = (DLManagedTensor){managed->dl_tensor, managed, delete_legacy_adapter};
    if (!adapter) kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for a DLPack tensor");
    kw_tensor *t = kw_from_dlpack(s, adapter);
    if (!kw_ok(s)) free(adapter);
    return t;
}

/* Gives (tensor, is_read_only). */
PyObject *from_dlpack(PyObject *module, PyObject *capsule) {
    (void)module;
    versioned_tensor *versioned =
        PyCapsule_IsValid(capsule, versioned_name) ? PyCapsule_GetPointer(capsule, versioned_name) : NULL;
    if (!versioned && !PyCapsule_IsValid(capsule, legacy_name)) {
        return PyErr_Format(PyExc_TypeError, "from_dlpack needs an unused DLPack capsule, not %.200R", capsule);
    }
    kw_scope scope = kw_scope_open(), *s = &scope;
    kw_tensor *t =
        versioned ? from_versioned(s, versioned) : kw_from_dlpack(s, PyCapsule_GetPointer(capsule, legacy_name));
    if (kw_ok(s)) PyCapsule_SetName(capsule, versioned ? "used_dltensor_versioned" : "used_dltensor");
    PyObject *made =
        kw_ok(s) ? to_tuple(s, KW_VALUES(kw_tensor_value(t), kw_bool(versioned && versioned->flags & READ_ONLY)))
                 : raise_error(s);
    kw_scope_close(s);
    return made;
}

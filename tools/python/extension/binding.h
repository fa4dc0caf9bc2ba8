/* What the files of the extension share. A function that takes a scope reports errors there, Python's exceptions too.
 * One that returns a PyObject gives a new reference, or NULL with an exception set. */
#pragma once

#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <keyway/private/services.h>
#include <keyway/private/values.h>

#include <keyway/call.h>
#include <string.h>

/* module.c */

/* What the package has given `connect`. */
typedef struct package_parts {
    PyObject *tensor_class;
    PyObject *native_classes;    /* A dict of the subclasses written in C, by name. */
    PyObject *constant;          /* (tag, payload) -> a dtype, layout, memory format or device */
    PyObject *overload;          /* (name) -> an OpOverload */
    PyObject *named_results;     /* (name, results) -> a named tuple */
    PyObject *error;             /* (status, message) -> an exception */
    PyObject *call_overridden;   /* (function, args, kwargs) -> the result */
    PyObject *hook_rules;        /* A dict that is empty unless an operator has a rule for some subclass or mode. */
    PyObject *ask_hook;          /* (handler, op, types, args, kwargs) -> the result, by such a rule or by the hook */
    PyObject *disabled_function; /* The __torch_function__ of a class that has none. */
} package_parts;

extern package_parts package;

/* boxes.c */

/* A Python object that C holds, and that any thread may release. The scope owns it. */
kw_object *box_object(kw_scope *s, PyObject *object);
PyObject *unbox(const void *object); /* Borrowed. NULL if it is no box. */
void release_from_any_thread(PyObject *object);

/* Moves the pending exception into the scope's error; and that error back out. */
void fail_with_exception(kw_scope *s);
PyObject *raise_error(kw_scope *s);

/* Calls Python from C, with or without the GIL. The scope owns the result, which is None after a failure. */
kw_value call_python(kw_scope *s, PyObject *callable, kw_values args);
kw_value call_method(kw_scope *s, const kw_object *held, const char *name, kw_values args);
kw_value item_of(kw_scope *s, kw_value list, int64_t i);
kw_tensors tensors_of(kw_scope *s, kw_value list);

/* tensor.c */

typedef struct tensor_object {
    PyObject header;
    kw_tensor *tensor;
    PyObject *attributes;
    PyObject *weak_references;
    bool owes_finalizer; /* Its __del__ was put off, as C still held the tensor. */
} tensor_object;

extern PyType_Spec tensor_spec;
extern PyTypeObject *tensor_type;
extern kw_slot peer_slot;
extern const kw_history_service *hooked_history; /* NULL until a gradient hook has been added. */

static inline bool is_tensor(PyObject *object) {
    return (PyObject *)Py_TYPE(object) == package.tensor_class || PyType_IsSubtype(Py_TYPE(object), tensor_type);
}

static inline kw_tensor *tensor_of(PyObject *object) {
    return ((tensor_object *)object)->tensor;
}

PyObject *wrap_tensor(kw_scope *s, kw_tensor *t);
PyObject *defer_finalizer(PyObject *module, PyObject *tensor);
PyObject *adopt_tensor(PyObject *module, PyObject *args);

/* values.c */

/* A value that has no Python counterpart: an enumerator, a device, or an object that it retains. */
typedef struct value_object {
    PyObject header;
    kw_value value;
} value_object;

extern PyType_Spec value_spec;
extern PyTypeObject *value_type;

static inline bool is_sequence(PyObject *object) {
    return PyTuple_Check(object) || PyList_Check(object);
}

/* Whether `object` has the param's type. If `lax`, numbers and 0-dim tensors may stand for each other. */
bool accepts(const kw_param *param, PyObject *object, bool lax);

/* The value of an object that the param accepts, or of any object. It may borrow from the object. */
kw_value to_argument(kw_scope *s, const kw_param *param, PyObject *object);
kw_value to_value(kw_scope *s, PyObject *object);

kw_value list_item(kw_value list, int64_t i);
PyObject *to_python(kw_scope *s, kw_value v);
PyObject *to_tuple(kw_scope *s, kw_values values);

/* operator.c */

extern PyType_Spec operator_spec, function_spec;
PyObject *count_function_modes(PyObject *module, PyObject *change);
PyObject *overrides(PyObject *module, PyObject *object);

/* data.c */

bool check_geometry(kw_scope *s, kw_value sizes, kw_value strides);

/* dlpack.c */

PyObject *to_dlpack(PyObject *module, PyObject *args);
PyObject *from_dlpack(PyObject *module, PyObject *capsule);

/* services.c */

typedef enum service_kind {
    QUICK,
    LONG, /* Runs without the GIL. */
    GUARD /* What it does to the thread stays, and it returns a handle for `revert`. */
} service_kind;

/* A function of the module. A table of them ends with an empty row. */
typedef struct service {
    const char *name;
    const char *params; /* A letter for each: see services.c. */
    kw_value (*run)(kw_scope *s, const kw_value *args);
    service_kind kind;
} service;

extern const service tensor_services[], thread_services[], hook_services[], library_services[], autograd_services[],
    function_services[], transform_services[], model_services[], text_services[], attention_services[];

bool add_services(PyObject *module, const service *table);

/* The object of a handle, if its type is called `type`; else NULL, and the scope fails. */
void *object_in(kw_scope *s, kw_value v, const char *type);

/* models.c */

/* A guard, which lets Ctrl-C end a run. */
void watch_signals(kw_scope *s);

/* An empty name is none. */
kw_dict dict_of(kw_scope *s, kw_value names, kw_value tensors);

/* kernels.c */

typedef enum handler_style {
    AS_KERNEL,   /* handler(*args, **kwargs) */
    AS_KEYED,    /* handler(keys, *args, **kwargs) */
    AS_FALLBACK, /* handler(op, *args, **kwargs) */
    AS_HOOK      /* handler.__torch_dispatch__(op, types, args, kwargs) */
} handler_style;

void run_handler(kw_call *c, PyObject *handler, handler_style style);

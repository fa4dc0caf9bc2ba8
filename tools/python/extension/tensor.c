/* The Python object of a tensor, which is the same for the tensor's whole life. If Python drops it while C still holds
 * the tensor, it is kept until C lets go too. */
#include "binding.h"

#include <keyway/hooks.h>
#include <keyway/inspect.h>
#include <keyway/private/library.h>
#include <structmember.h>

PyTypeObject *tensor_type;
kw_slot peer_slot;
const kw_history_service *hooked_history;

/* In a tensor's slot. The GIL guards its fields. */
typedef struct peer {
    kw_object object;
    tensor_object *living; /* Borrowed: it holds the tensor. */
} peer;

static const kw_type peer_type = {"PythonPeer"};

static PyObject *new_object(kw_scope *s, PyObject *class, kw_tensor *t) {
    peer *link = kw_tensor_slot(t, peer_slot);
    if (!link) {
        link = kw_object_new(s, &peer_type, sizeof *link);
        kw_tensor_set_slot(s, t, peer_slot, link);
    }
    if (!kw_ok(s)) return raise_error(s);
    tensor_object *made = (tensor_object *)PyType_GenericAlloc((PyTypeObject *)class, 0);
    if (!made) return NULL;
    made->tensor = kw_retain(t);
    link->living = made;
    return &made->header;
}

/* The class of a tensor that Python has not seen before. It is borrowed. */
static PyObject *first_class(kw_scope *s, const kw_tensor *t) {
    static kw_keyset python_key;
    if (!python_key) python_key = kw_keyset_of(kw_find_key(s, "Python"));
    const kw_parts *parts = t->keys & python_key || t->layout == KW_JAGGED ? kw_parts_of(s, t) : NULL;
    PyObject *native = parts ? PyDict_GetItemString(package.native_classes, parts->subclass->name) : NULL;
    return native ?: package.tensor_class;
}

PyObject *wrap_tensor(kw_scope *s, kw_tensor *t) {
    if (!t) Py_RETURN_NONE;
    const peer *link = kw_tensor_slot(t, peer_slot);
    if (link && link->living && Py_REFCNT(&link->living->header) > 0) return Py_NewRef(&link->living->header);
    return new_object(s, first_class(s, t), t);
}

/* A plain object with nothing of its own cannot be told from the next one, and need not be kept. */
static bool is_worth_keeping(tensor_object *self) {
    bool is_plain =
        (PyObject *)Py_TYPE(&self->header) == package.tensor_class && !self->attributes && !self->weak_references;
    return !is_plain && ((peer *)kw_tensor_slot(self->tensor, peer_slot))->living == self;
}

/* adopt(cls, tensor): an object of `cls` takes over a tensor that was just made. */
PyObject *adopt_tensor(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *class, *tensor;
    if (!PyArg_ParseTuple(args, "O!O!", &PyType_Type, &class, tensor_type, &tensor)) return NULL;
    if (!PyType_IsSubtype((PyTypeObject *)class, tensor_type)) {
        return PyErr_Format(PyExc_TypeError, "%R is not a subclass of Tensor", class);
    }
    kw_scope scope = kw_scope_open();
    PyObject *made =
        kw_tensor_is_shared(tensor_of(tensor)) && is_worth_keeping((tensor_object *)tensor)
            ? PyErr_Format(PyExc_RuntimeError, "a %R that is in use cannot become a %R", Py_TYPE(tensor), class)
            : new_object(&scope, class, tensor_of(tensor));
    kw_scope_close(&scope);
    return made;
}

static void release_kept(kw_tensor *t) {
    release_from_any_thread(&((peer *)kw_tensor_slot(t, peer_slot))->living->header);
}

/* Python runs a class's __del__ when it drops the object, and only once. This says whether that is too early. */
PyObject *defer_finalizer(PyObject *module, PyObject *tensor) {
    (void)module;
    if (!is_tensor(tensor)) return PyErr_Format(PyExc_TypeError, "%R is not a Tensor", tensor);
    tensor_object *self = (tensor_object *)tensor;
    self->owes_finalizer = kw_tensor_is_shared(self->tensor) && is_worth_keeping(self);
    return PyBool_FromLong(self->owes_finalizer);
}

static void finalize(tensor_object *self) {
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    self->owes_finalizer = false;
    PyObject *returned = PyObject_CallMethod(&self->header, "__del__", NULL);
    if (!returned) PyErr_WriteUnraisable(&self->header);
    Py_XDECREF(returned);
    PyErr_Restore(type, exception, traceback);
}

/* False if the object lives on. */
static bool ends_now(tensor_object *self) {
    if (!is_worth_keeping(self)) return true;
    Py_SET_REFCNT(&self->header, 1);
    if (kw_tensor_watch(self->tensor, release_kept)) return false;
    if (self->owes_finalizer) finalize(self);
    Py_SET_REFCNT(&self->header, Py_REFCNT(&self->header) - 1);
    return Py_REFCNT(&self->header) == 0;
}

static void deallocate(PyObject *object) {
    tensor_object *self = (tensor_object *)object;
    PyTypeObject *class = Py_TYPE(object);
    if (!ends_now(self)) return;
    PyObject_GC_UnTrack(object);
    peer *link = kw_tensor_slot(self->tensor, peer_slot);
    if (link->living == self) link->living = NULL;
    if (self->weak_references) PyObject_ClearWeakRefs(object);
    Py_XDECREF(self->attributes);
    kw_release(self->tensor);
    PyObject_GC_Del(object);
    Py_DECREF(class);
}

typedef struct visitor {
    visitproc visit;
    void *arg;
} visitor;

static int visit_hook(kw_object *state, void *data) {
    const visitor *v = data;
    return unbox(state) ? v->visit(unbox(state), v->arg) : 0;
}

/* While C holds the tensor too, its attributes are in use whatever becomes of the object. */
static int traverse(PyObject *object, visitproc visit, void *arg) {
    tensor_object *self = (tensor_object *)object;
    if (self->tensor && kw_tensor_is_shared(self->tensor)) return 0;
    Py_VISIT(self->attributes);
    Py_VISIT(Py_TYPE(object));
    return hooked_history && self->tensor
               ? hooked_history->visit_own_hooks(self->tensor, visit_hook, &(visitor){visit, arg})
               : 0;
}

static PyMemberDef members[] = {
    {"__dictoffset__", T_PYSSIZET, offsetof(tensor_object, attributes), READONLY},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(tensor_object, weak_references), READONLY},
    {NULL},
};

static PyGetSetDef properties[] = {{"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict}, {NULL}};

static PyObject *refuse_new(PyTypeObject *class, PyObject *args, PyObject *kwargs) {
    (void)args, (void)kwargs;
    return PyErr_Format(PyExc_TypeError, "make a %R with keyway.tensor or Tensor._make_subclass", class);
}

static PyType_Slot slots[] = {{Py_tp_new, refuse_new},  {Py_tp_dealloc, deallocate}, {Py_tp_traverse, traverse},
                              {Py_tp_members, members}, {Py_tp_getset, properties},  {0}};

PyType_Spec tensor_spec = {"keyway._C.TensorBase", sizeof(tensor_object), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots};

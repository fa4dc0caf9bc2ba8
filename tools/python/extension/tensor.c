/* The Python object of a tensor. There is one at a time. If Python drops it while C still holds the tensor, its class
 * and attributes stay with the tensor, and pass to the next one: the stable ABI cannot revive an object twice. */
#include "binding.h"

#include <keyway/hooks.h>
#include <keyway/inspect.h>
#include <keyway/private/library.h>
#include <structmember.h>

PyTypeObject *tensor_type;
kw_slot peer_slot;
const kw_grad_hooks_service *grad_hooks;

/* In a tensor's slot. The GIL guards its fields. */
typedef struct peer {
    kw_object object;
    tensor_object *living; /* Borrowed: it holds the tensor. */
    PyObject *left_class;
    PyObject *left_attributes;
} peer;

static void destroy_peer(kw_object *object) {
    release_from_any_thread(((peer *)object)->left_attributes);
    release_from_any_thread(((peer *)object)->left_class);
}

static const kw_type peer_type = {"PythonPeer", destroy_peer};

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
    made->attributes = link->left_attributes;
    link->living = made;
    link->left_attributes = NULL;
    Py_CLEAR(link->left_class);
    return &made->header;
}

/* The class of a tensor that Python has not seen before. */
static PyObject *first_class(kw_scope *s, const kw_tensor *t) {
    static kw_keyset python_key;
    if (!python_key) python_key = kw_keyset_of(kw_find_key(s, "Python"));
    const kw_parts *parts = t->keys & python_key || t->layout == KW_JAGGED ? kw_parts_of(s, t) : NULL;
    if (!parts) return Py_NewRef(package.tensor_class);
    return PyObject_CallFunction(package.native_class, "s", parts->subclass->name);
}

PyObject *wrap_tensor(kw_scope *s, kw_tensor *t) {
    if (!t) Py_RETURN_NONE;
    const peer *link = kw_tensor_slot(t, peer_slot);
    if (link && link->living && Py_REFCNT(&link->living->header) > 0) return Py_NewRef(&link->living->header);
    PyObject *class = link && link->left_class ? Py_NewRef(link->left_class) : first_class(s, t);
    PyObject *made = class ? new_object(s, class, t) : NULL;
    Py_XDECREF(class);
    return made;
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
    PyObject *made = new_object(&scope, class, tensor_of(tensor));
    kw_scope_close(&scope);
    return made;
}

static void leave_to_tensor(tensor_object *self) {
    peer *link = kw_tensor_slot(self->tensor, peer_slot);
    if (link->living != self) return;
    link->living = NULL;
    PyObject *class = (PyObject *)Py_TYPE(&self->header);
    if (class == package.tensor_class && !self->attributes) return;
    link->left_class = Py_NewRef(class);
    link->left_attributes = self->attributes;
    self->attributes = NULL;
}

static void deallocate(PyObject *object) {
    tensor_object *self = (tensor_object *)object;
    PyTypeObject *class = Py_TYPE(object);
    PyObject_GC_UnTrack(object);
    leave_to_tensor(self);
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
    return grad_hooks && self->tensor ? grad_hooks->visit_own(self->tensor, visit_hook, &(visitor){visit, arg}) : 0;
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

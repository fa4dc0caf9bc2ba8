/* Calling operators from Python: the check for __torch_function__, the choice of an overload, and the call. */
#include "binding.h"

#include <keyway/private/library.h>
#include <structmember.h>

/* Calls that read fewer elements end sooner than another thread could make use of the GIL. */
enum { LONG_CALL_ELEMENTS = 4096 };

typedef struct overload {
    const kw_op *op;
    bool may_block; /* It is no ATen operator, so its time need not follow its sizes. */
} overload;

typedef struct operator_object {
    PyObject header;
    PyObject *attributes;
    PyObject *body; /* Unless NULL, a function written in Python, in place of the overloads. */
    overload *overloads;
    Py_ssize_t n_overloads;
    bool is_function; /* keyway.add or Tensor.add, with their conveniences, and not keyway.ops.aten.add. */
    bool is_binary;   /* Tensor.__add__, which gives NotImplemented for an operand that it does not know. */
} operator_object;

static long n_function_modes; /* Over all threads. */

PyObject *count_function_modes(PyObject *module, PyObject *change) {
    (void)module;
    n_function_modes += PyLong_AsLong(change);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static bool class_overrides(PyObject *object) {
    static PyObject *name;
    if ((PyObject *)Py_TYPE(object) == package.tensor_class || object == Py_None || PyLong_CheckExact(object) ||
        PyFloat_CheckExact(object) || PyBool_Check(object) || PyUnicode_CheckExact(object) || PySlice_Check(object) ||
        PyObject_TypeCheck(object, value_type)) {
        return false;
    }
    name = name ?: PyUnicode_InternFromString("__torch_function__");
    PyObject *hook = name ? PyObject_GetAttr((PyObject *)Py_TYPE(object), name) : NULL;
    if (!hook) PyErr_Clear();
    bool overrides = hook && hook != package.disabled_function;
    Py_XDECREF(hook);
    return overrides;
}

static bool argument_overrides(PyObject *object) {
    if ((PyObject *)Py_TYPE(object) == package.tensor_class) return false;
    if (!is_sequence(object)) return class_overrides(object);
    bool is_tuple = PyTuple_Check(object);
    for (Py_ssize_t i = 0; i < Py_SIZE(object); i++) {
        if (class_overrides(is_tuple ? PyTuple_GetItem(object, i) : PyList_GetItem(object, i))) return true;
    }
    return false;
}

static bool any_override(PyObject *args, PyObject *kwargs) {
    for (Py_ssize_t i = 0; i < Py_SIZE(args); i++) {
        if (argument_overrides(PyTuple_GetItem(args, i))) return true;
    }
    PyObject *given;
    for (Py_ssize_t at = 0; kwargs && PyDict_Next(kwargs, &at, NULL, &given);) {
        if (argument_overrides(given)) return true;
    }
    return false;
}

PyObject *overrides(PyObject *module, PyObject *object) {
    (void)module;
    return PyBool_FromLong(class_overrides(object));
}

static int32_t keyword_position(const kw_op *op, PyObject *keyword) {
    static const char *const synonyms[][2] = {{"input", "self"}, {"axis", "dim"}, {"keepdims", "keepdim"},
                                              {"input", "A"},    {"A", "self"},   {"x", "self"},
                                              {"a", "self"},     {"x1", "self"},  {"x2", "other"}};
    const char *name = PyUnicode_AsUTF8AndSize(keyword, NULL);
    if (!name) PyErr_Clear();
    int32_t at = name ? kw_op_arg_index(op, name) : -1;
    for (int64_t i = 0; name && at < 0 && i < KW_COUNT(synonyms); i++) {
        if (strcmp(name, synonyms[i][0]) == 0) at = kw_op_arg_index(op, synonyms[i][1]);
    }
    return at;
}

/* One overload's view of a call. */
typedef struct binding {
    const kw_schema *schema;
    PyObject *given[KW_MAX_ARGS]; /* Borrowed, and NULL for a default. */
    PyObject *gathered;           /* The sizes of x.view(2, 3), as a tuple. */
} binding;

/* The place of an int[] that may be spelled out, as it is the only positional argument but for `self`; or -1. */
static int spelled_out_position(const kw_schema *schema) {
    int at = schema->n_args > 0 && schema->args[0].tag == KW_TAG_TENSOR;
    if (at >= schema->n_args || (at + 1 < schema->n_args && !schema->args[at + 1].keyword_only)) return -1;
    return schema->args[at].tag == KW_TAG_INT && schema->args[at].list_depth == 1 ? at : -1;
}

static bool place_positional(binding *b, PyObject *args, bool may_spell_out) {
    Py_ssize_t n = Py_SIZE(args);
    int list_at = may_spell_out ? spelled_out_position(b->schema) : -1;
    if (list_at >= 0 && list_at < n && !is_sequence(PyTuple_GetItem(args, list_at))) {
        b->gathered = PyTuple_GetSlice(args, list_at, n);
        b->given[list_at] = b->gathered;
        n = list_at;
    }
    if (n > b->schema->n_args || (n > 0 && b->schema->args[n - 1].keyword_only)) return false;
    for (Py_ssize_t i = 0; i < n; i++) b->given[i] = PyTuple_GetItem(args, i);
    return true;
}

/* out=(values, indices) stands for the last arguments. */
static bool place_outs(binding *b, PyObject *outs) {
    int32_t n = b->schema->n_results, first = b->schema->n_args - n;
    if (Py_SIZE(outs) != n || first < 0 || !b->schema->args[first].written) return false;
    for (int32_t i = 0; i < n; i++)
        b->given[first + i] = PyTuple_Check(outs) ? PyTuple_GetItem(outs, i) : PyList_GetItem(outs, i);
    return true;
}

static bool place_keywords(binding *b, const kw_op *op, PyObject *kwargs) {
    PyObject *keyword, *given;
    for (Py_ssize_t next = 0; PyDict_Next(kwargs, &next, &keyword, &given);) {
        if (given == Py_None && PyUnicode_CompareWithASCIIString(keyword, "out") == 0) continue;
        int32_t at = keyword_position(op, keyword);
        if (is_sequence(given) && b->schema->n_results > 1 && PyUnicode_CompareWithASCIIString(keyword, "out") == 0) {
            if (!place_outs(b, given)) return false;
            continue;
        }
        if (at < 0 || b->given[at]) return false;
        b->given[at] = given;
    }
    return true;
}

static bool bind(binding *b, const operator_object *self, const kw_op *op, PyObject *args, PyObject *kwargs, bool lax) {
    b->schema = kw_op_schema(op);
    Py_CLEAR(b->gathered);
    if (!b->schema) return false;
    for (int i = 0; i < b->schema->n_args; i++) b->given[i] = NULL;
    if (!place_positional(b, args, self->is_function) || (kwargs && !place_keywords(b, op, kwargs))) return false;
    for (int i = 0; i < b->schema->n_args; i++) {
        const kw_param *param = &b->schema->args[i];
        if (b->given[i] ? !accepts(param, b->given[i], lax) : !param->has_default) return false;
    }
    return true;
}

/* A factory, or a tensor on a device, may take any time. */
static bool is_long_call(const kw_value *args, int n_args) {
    int64_t n_elements = 0;
    for (int i = 0; i < n_args; i++) {
        for (int64_t j = 0; j < kw_tensor_count(args[i]); j++) {
            const kw_tensor *t = kw_tensor_at(args[i], j);
            if (t && (t->numel > LONG_CALL_ELEMENTS || !(t->flags & KW_IS_HOST))) return true;
            n_elements += t ? t->numel : 0;
        }
    }
    return n_elements == 0 || n_elements > LONG_CALL_ELEMENTS;
}

static PyObject *results_to_python(kw_scope *s, const kw_op *op, kw_values results, bool is_function) {
    if (results.n == 0) Py_RETURN_NONE;
    PyObject *plain = results.n == 1 ? to_python(s, results.at[0]) : to_tuple(s, results);
    if (!plain || !is_function || (results.n == 1 && results.at[0].tag != KW_TAG_TENSORS)) return plain;
    PyObject *tuple = results.n == 1 ? PyList_AsTuple(plain)
                                     : PyObject_CallFunction(package.named_results, "sO", kw_op_name(op), plain);
    Py_DECREF(plain);
    return tuple;
}

static PyObject *call_bound(const binding *b, overload chosen, bool is_function, kw_keyset allowed) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    const kw_schema *schema = b->schema;
    kw_value args[KW_MAX_ARGS], results[KW_MAX_ARGS];
    for (int i = 0; i < schema->n_args; i++) {
        args[i] = b->given[i] ? to_argument(s, &schema->args[i], b->given[i]) : schema->args[i].default_value;
    }
    PyThreadState *saved = chosen.may_block || is_long_call(args, schema->n_args) ? PyEval_SaveThread() : NULL;
    if (allowed == UINT64_MAX) {
        kw_dispatch(s, chosen.op, args, schema->n_args, results, schema->n_results);
    } else {
        kw_dispatch_within(s, chosen.op, allowed, (kw_values){args, schema->n_args}, results);
    }
    if (saved) PyEval_RestoreThread(saved);
    kw_values given = {results, schema->n_results};
    PyObject *returned = kw_ok(s) ? results_to_python(s, chosen.op, given, is_function) : raise_error(s);
    kw_scope_close(s);
    return returned;
}

/* Every overload is tried as it is written before any is tried with conversions. */
static PyObject *call_within(PyObject *object, PyObject *args, PyObject *kwargs, kw_keyset allowed) {
    const operator_object *self = (operator_object *)object;
    if (self->body) return PyObject_Call(self->body, args, kwargs);
    binding b;
    b.gathered = NULL;
    for (int lax = self->n_overloads == 1; lax <= 1; lax++) {
        for (Py_ssize_t i = 0; i < self->n_overloads; i++) {
            if (!bind(&b, self, self->overloads[i].op, args, kwargs, lax)) continue;
            PyObject *returned = call_bound(&b, self->overloads[i], self->is_function, allowed);
            Py_XDECREF(b.gathered);
            return returned;
        }
    }
    Py_XDECREF(b.gathered);
    if (self->is_binary) Py_RETURN_NOTIMPLEMENTED;
    return PyObject_CallMethod(object, "_unmatched", "OO", args, kwargs ?: Py_None);
}

static PyObject *call_plainly(PyObject *self, PyObject *args, PyObject *kwargs) {
    return call_within(self, args, kwargs, UINT64_MAX);
}

static PyObject *call(PyObject *self, PyObject *args, PyObject *kwargs) {
    if (n_function_modes == 0 && !any_override(args, kwargs)) return call_plainly(self, args, kwargs);
    return PyObject_CallFunctionObjArgs(package.call_overridden, self, args, kwargs ?: Py_None, NULL);
}

static bool find_overloads(operator_object *self, PyObject *names) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    for (; self->n_overloads < PyList_Size(names) && kw_ok(s); self->n_overloads++) {
        const char *name = PyUnicode_AsUTF8AndSize(PyList_GetItem(names, self->n_overloads), NULL);
        if (!name) fail_with_exception(s);
        if (name) self->overloads[self->n_overloads] = (overload){kw_op_named(s, name), strstr(name, "aten::") != name};
    }
    bool found = kw_ok(s) || raise_error(s);
    kw_scope_close(s);
    return found;
}

/* _set_overloads(names, is_function, is_binary). A call that is running has a copy of the one that it chose. */
static PyObject *set_overloads(PyObject *object, PyObject *args) {
    operator_object *self = (operator_object *)object;
    PyObject *names;
    int is_function = false, is_binary = false;
    if (!PyArg_ParseTuple(args, "O!|pp", &PyList_Type, &names, &is_function, &is_binary)) return NULL;
    overload *room = PyMem_Realloc(self->overloads, PyList_Size(names) * sizeof *room);
    if (!room) return PyErr_NoMemory();
    *self = (operator_object){self->header, self->attributes, self->body, room, 0, is_function, is_binary};
    if (find_overloads(self, names)) Py_RETURN_NONE;
    self->n_overloads = 0;
    return NULL;
}

static PyObject *set_body(PyObject *object, PyObject *body) {
    PyObject *before = ((operator_object *)object)->body;
    ((operator_object *)object)->body = Py_NewRef(body);
    Py_XDECREF(before);
    Py_RETURN_NONE;
}

/* _redispatch(keys, *args, **kwargs) */
static PyObject *redispatch(PyObject *object, PyObject *args, PyObject *kwargs) {
    PyObject *first = PyTuple_GetItem(args, 0);
    kw_keyset allowed = first ? (kw_keyset)PyLong_AsLongLong(first) : 0;
    PyObject *rest = PyErr_Occurred() ? NULL : PyTuple_GetSlice(args, 1, Py_SIZE(args));
    PyObject *returned = rest ? call_within(object, rest, kwargs, allowed) : NULL;
    Py_XDECREF(rest);
    return returned;
}

static void deallocate(PyObject *object) {
    PyTypeObject *class = Py_TYPE(object);
    Py_XDECREF(((operator_object *)object)->attributes);
    Py_XDECREF(((operator_object *)object)->body);
    PyMem_Free(((operator_object *)object)->overloads);
    ((freefunc)PyType_GetSlot(class, Py_tp_free))(object);
    Py_DECREF(class);
}

static PyObject *bind_to_instance(PyObject *self, PyObject *instance, PyObject *class) {
    (void)class;
    static PyObject *method_type;
    if (!instance) return Py_NewRef(self);
    PyObject *types = method_type ? NULL : PyImport_ImportModule("types");
    if (types) method_type = PyObject_GetAttrString(types, "MethodType");
    Py_XDECREF(types);
    return method_type ? PyObject_CallFunctionObjArgs(method_type, self, instance, NULL) : NULL;
}

static PyObject *describe(PyObject *self) {
    return PyObject_GetAttrString(self, "__qualname__");
}

static PyMethodDef methods[] = {
    {"_set_overloads", set_overloads, METH_VARARGS},
    {"_set_body", set_body, METH_O},
    {"_redispatch", (PyCFunction)(void (*)(void))redispatch, METH_VARARGS | METH_KEYWORDS},
    {"_call_plainly", (PyCFunction)(void (*)(void))call_plainly, METH_VARARGS | METH_KEYWORDS},
    {NULL},
};

static PyMemberDef members[] = {{"__dictoffset__", T_PYSSIZET, offsetof(operator_object, attributes), READONLY},
                                {NULL}};

static PyGetSetDef properties[] = {{"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict}, {NULL}};

/* A Function is an Operator that binds as a method does, so the two share all slots but the first. */
static PyType_Slot slots[] = {{Py_tp_descr_get, bind_to_instance},
                              {Py_tp_call, call},
                              {Py_tp_dealloc, deallocate},
                              {Py_tp_repr, describe},
                              {Py_tp_new, PyType_GenericNew},
                              {Py_tp_methods, methods},
                              {Py_tp_members, members},
                              {Py_tp_getset, properties},
                              {0}};

PyType_Spec operator_spec = {"keyway._C.Operator", sizeof(operator_object), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                             slots + 1};
PyType_Spec function_spec = {"keyway._C.Function", sizeof(operator_object), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_METHOD_DESCRIPTOR, slots};

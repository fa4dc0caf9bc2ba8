/* Python objects as values, and back. */
#include "binding.h"

PyTypeObject *value_type;

static bool is_enumerator(uint32_t tag) {
    return tag >= KW_TAG_DTYPE && tag <= KW_TAG_DEVICE;
}

static PyObject *new_value(PyTypeObject *class, kw_value v) {
    value_object *made = (value_object *)PyType_GenericAlloc(class, 0);
    if (!made) return NULL;
    if (v.tag == KW_TAG_OBJECT) kw_object_retain(v.object);
    made->value = v;
    return &made->header;
}

/* Value(handle) or Value(tag, payload). */
static PyObject *construct(PyTypeObject *class, PyObject *args, PyObject *kwargs) {
    (void)kwargs;
    PyObject *first;
    long long payload = 0;
    if (!PyArg_ParseTuple(args, "O|L", &first, &payload)) return NULL;
    if (PyObject_TypeCheck(first, value_type)) return new_value(class, ((value_object *)first)->value);
    long tag = PyLong_AsLong(first);
    if (!is_enumerator(tag)) return PyErr_Format(PyExc_ValueError, "%R is not the tag of a constant", first);
    return new_value(class, kw_tagged(tag, payload));
}

static void deallocate(PyObject *object) {
    PyTypeObject *class = Py_TYPE(object);
    kw_value_release(((value_object *)object)->value);
    ((freefunc)PyType_GetSlot(class, Py_tp_free))(object);
    Py_DECREF(class);
}

static PyType_Slot slots[] = {{Py_tp_new, construct}, {Py_tp_dealloc, deallocate}, {0}};
PyType_Spec value_spec = {"keyway._C.Value", sizeof(value_object), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};

/* NumPy's scalars count as numbers. Its arrays, and tensors, are sequences. */
static bool is_number(PyObject *object) {
    return PyLong_Check(object) || (PyNumber_Check(object) && !PySequence_Check(object));
}

static bool is_integer(PyObject *object) {
    return PyIndex_Check(object) && !PySequence_Check(object);
}

static bool is_lone_element(PyObject *object, kw_kind widest) {
    return is_tensor(object) && tensor_of(object)->dim == 0 && kw_dtype_kind(tensor_of(object)->dtype) <= widest;
}

static bool accepts_item(const kw_param *param, PyObject *object, bool lax) {
    if (param->is_scalar) return is_number(object) || (lax && is_lone_element(object, KW_KIND_COMPLEX));
    switch (param->tag) {
    case KW_TAG_NONE: return true;
    case KW_TAG_TENSOR: return is_tensor(object) || (lax && is_number(object));
    case KW_TAG_BOOL: return PyBool_Check(object) || (lax && is_integer(object));
    case KW_TAG_INT:
        if (lax) return is_integer(object) || is_lone_element(object, KW_KIND_INTEGER);
        return is_integer(object) && !PyBool_Check(object);
    case KW_TAG_FLOAT:
        return (is_number(object) && !PyComplex_Check(object)) || (lax && is_lone_element(object, KW_KIND_FLOAT));
    case KW_TAG_COMPLEX: return is_number(object);
    case KW_TAG_STRING: return PyUnicode_Check(object);
    default: break;
    }
    if (param->tag == KW_TAG_DEVICE && PyUnicode_Check(object)) return true;
    if (!PyObject_TypeCheck(object, value_type)) return false;
    kw_value v = ((value_object *)object)->value;
    return v.tag == param->tag && (v.tag != KW_TAG_OBJECT || strstr(param->type, v.object->type->name));
}

/* Borrowed. NULL past the end, which a list may reach early if converting an item has changed it. */
static PyObject *sequence_item(PyObject *sequence, Py_ssize_t i) {
    return PyTuple_Check(sequence) ? PyTuple_GetItem(sequence, i) : PyList_GetItem(sequence, i);
}

static Py_ssize_t sequence_size(PyObject *sequence) {
    return PyTuple_Check(sequence) ? PyTuple_Size(sequence) : PyList_Size(sequence);
}

static bool accepts_at(const kw_param *param, int depth, PyObject *object, bool lax) {
    if (object == Py_None && (depth == param->list_depth ? param->optional : param->optional_items)) return true;
    if (depth == 0) return accepts_item(param, object, lax);
    if (!is_sequence(object)) return param->fixed_length && accepts_item(param, object, lax);
    for (Py_ssize_t i = 0; i < sequence_size(object); i++) {
        if (!accepts_at(param, depth - 1, sequence_item(object, i), lax)) return false;
    }
    return true;
}

bool accepts(const kw_param *param, PyObject *object, bool lax) {
    return accepts_at(param, param->list_depth, object, lax);
}

static kw_value to_number(kw_scope *s, PyObject *object) {
    if (PyBool_Check(object)) return kw_bool(object == Py_True);
    if (is_tensor(object)) {
        static const kw_op *item;
        kw_value tensor = kw_tensor_value(tensor_of(object)), number;
        kw_dispatch(s, kw_op_cached(s, &item, "aten::item"), &tensor, 1, &number, 1);
        return number;
    }
    if (PyComplex_Check(object)) {
        double parts[] = {PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object)};
        return kw_hold(s, kw_complex_value(parts));
    }
    kw_value number = PyIndex_Check(object) ? kw_int(PyLong_AsLongLong(object)) : kw_float(PyFloat_AsDouble(object));
    if (PyErr_Occurred()) fail_with_exception(s);
    return number;
}

static kw_value to_string(kw_scope *s, PyObject *object) {
    Py_ssize_t length;
    const char *text = PyUnicode_AsUTF8AndSize(object, &length);
    if (!text) fail_with_exception(s);
    if (text) KW_CHECK(s, strlen(text) == (size_t)length, "the string \"%s\" goes on after a null character", text);
    return kw_string_value(text);
}

static kw_value to_item(kw_scope *s, const kw_param *param, PyObject *object) {
    if (param->is_scalar) return to_number(s, object);
    switch (param->tag) {
    case KW_TAG_TENSOR:
        return kw_tensor_value(is_tensor(object) ? tensor_of(object) : kw_number(s, to_number(s, object)));
    case KW_TAG_BOOL: return kw_bool(to_number(s, object).i != 0);
    case KW_TAG_INT: return kw_int(to_number(s, object).i);
    case KW_TAG_FLOAT: return kw_float(kw_as_float(to_number(s, object)));
    default: break;
    }
    kw_value v = to_value(s, object);
    return param->tag == KW_TAG_DEVICE && v.tag == KW_TAG_STRING ? kw_device_value(kw_parse_device(s, v.string)) : v;
}

static kw_tag list_tag(const kw_param *param, int depth) {
    if (depth == 1 && param->tag == KW_TAG_TENSOR) return KW_TAG_TENSORS;
    if (depth > 1 || param->optional_items) return KW_TAG_LIST;
    if (param->tag == KW_TAG_INT || param->tag == KW_TAG_BOOL) return KW_TAG_INTS;
    return param->tag == KW_TAG_FLOAT ? KW_TAG_FLOATS : KW_TAG_LIST;
}

static kw_value to_argument_at(kw_scope *s, const kw_param *param, int depth, PyObject *object);

/* The scope holds the items, as another thread may change the list while a kernel runs. */
static kw_value to_list(kw_scope *s, const kw_param *param, int depth, PyObject *object) {
    bool is_repeated = !is_sequence(object);
    Py_ssize_t n = is_repeated ? param->fixed_length : sequence_size(object);
    kw_tag tag = list_tag(param, depth);
    void *items = kw_alloc(s, n, tag == KW_TAG_LIST ? sizeof(kw_value) : sizeof(int64_t));
    for (Py_ssize_t i = 0; i < n && kw_ok(s); i++) {
        PyObject *given = is_repeated ? object : sequence_item(object, i);
        if (!given) fail_with_exception(s);
        kw_value item = given ? kw_hold(s, to_argument_at(s, param, depth - 1, given)) : kw_none();
        if (tag == KW_TAG_LIST) {
            ((kw_value *)items)[i] = item;
        } else {
            memcpy((int64_t *)items + i, &item.i, sizeof item.i);
        }
    }
    return kw_ok(s) ? kw_pointing(tag, items, n) : kw_none();
}

static kw_value to_argument_at(kw_scope *s, const kw_param *param, int depth, PyObject *object) {
    if (object == Py_None) return kw_none();
    return depth == 0 ? to_item(s, param, object) : to_list(s, param, depth, object);
}

kw_value to_argument(kw_scope *s, const kw_param *param, PyObject *object) {
    return to_argument_at(s, param, param->list_depth, object);
}

static kw_value to_any_list(kw_scope *s, PyObject *object) {
    static const kw_param any_list = {.list_depth = 1, .optional_items = true};
    if (Py_EnterRecursiveCall(" in a list") != 0) {
        fail_with_exception(s);
        return kw_none();
    }
    kw_value list = to_list(s, &any_list, 1, object);
    Py_LeaveRecursiveCall();
    return list;
}

kw_value to_value(kw_scope *s, PyObject *object) {
    if (object == Py_None) return kw_none();
    if (is_tensor(object)) return kw_tensor_value(tensor_of(object));
    if (PyUnicode_Check(object)) return to_string(s, object);
    if (is_sequence(object)) return to_any_list(s, object);
    if (PyObject_TypeCheck(object, value_type)) return ((value_object *)object)->value;
    return is_number(object) ? to_number(s, object) : kw_object_value(box_object(s, object));
}

kw_value list_item(kw_value list, int64_t i) {
    if (list.tag == KW_TAG_INTS) return kw_int(list.ints[i]);
    if (list.tag == KW_TAG_FLOATS) return kw_float(list.floats[i]);
    return list.tag == KW_TAG_TENSORS ? kw_tensor_value(list.tensors[i]) : list.list[i];
}

static PyObject *to_sequence(kw_scope *s, kw_value list, PyObject *(*make)(Py_ssize_t),
                             int (*set)(PyObject *, Py_ssize_t, PyObject *)) {
    PyObject *made = make(list.n);
    for (int64_t i = 0; made && i < list.n; i++) {
        PyObject *item = to_python(s, list_item(list, i));
        if (!item || set(made, i, item) < 0) Py_CLEAR(made);
    }
    return made;
}

PyObject *to_tuple(kw_scope *s, kw_values values) {
    return to_sequence(s, kw_list_value(values), PyTuple_New, PyTuple_SetItem);
}

/* A number that was wrapped for a Tensor argument is a number again, as in PyTorch. */
static PyObject *from_tensor(kw_scope *s, kw_tensor *t) {
    const uint32_t plain_number = KW_IS_WRAPPED_NUMBER | KW_IS_HOST;
    if ((t->flags & plain_number) != plain_number) return wrap_tensor(s, t);
    return to_python(s, kw_load_element(s, t->dtype, kw_data(t)));
}

PyObject *to_python(kw_scope *s, kw_value v) {
    switch (v.tag) {
    case KW_TAG_NONE: Py_RETURN_NONE;
    case KW_TAG_TENSOR: return from_tensor(s, v.tensor);
    case KW_TAG_BOOL: return PyBool_FromLong(v.i);
    case KW_TAG_INT: return PyLong_FromLongLong(v.i);
    case KW_TAG_FLOAT: return PyFloat_FromDouble(v.f);
    case KW_TAG_COMPLEX: return PyComplex_FromDoubles(v.floats[0], v.floats[1]);
    case KW_TAG_STRING: return PyUnicode_FromString(v.string);
    case KW_TAG_OBJECT: return Py_XNewRef(unbox(v.object)) ?: new_value(value_type, v);
    default: break;
    }
    if (is_enumerator(v.tag)) return PyObject_CallFunction(package.constant, "IL", v.tag, (long long)v.i);
    return to_sequence(s, v, PyList_New, PyList_SetItem);
}

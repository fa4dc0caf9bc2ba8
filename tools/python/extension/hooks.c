/* Python's dispatch modes and subclasses, as clients of the hooks layer. */
#include "binding.h"

#include <keyway/fake.h>
#include <keyway/functionalize.h>
#include <keyway/masked.h>
#include <keyway/two.h>

static void run_mode(kw_call *c) {
    run_handler(c, unbox(kw_this_hook(c)->state), AS_HOOK);
}

/* The second is for a subclass of FakeTensorMode. */
static const kw_mode python_modes[] = {
    {sizeof(kw_mode), "TorchDispatchMode", .dispatch = run_mode},
    {sizeof(kw_mode), "FakeTensorMode", .dispatch = run_mode, .depth = KW_FAKE_DEPTH}};

static kw_value push_mode(kw_scope *s, const kw_value *args) {
    kw_push_mode(s, &python_modes[args[1].i], args[0].object);
    return kw_none();
}

static kw_value push_fake_mode(kw_scope *s, const kw_value *args) {
    kw_enter_fake_mode(s, object_in(s, args[0], "FakeTensorMode"));
    return kw_none();
}

static kw_value push_functional_mode(kw_scope *s, const kw_value *args) {
    if (kw_functional_table(s)) kw_push_mode(s, kw_functional_table(s)->mode, args[0].object);
    return kw_none();
}

/* (the mode's object or handle). The modes that were entered since stay. */
static kw_value remove_mode(kw_scope *s, const kw_value *args) {
    PyObject *given = unbox(args[0].object);
    const void *state = PyObject_TypeCheck(given, value_type) ? ((value_object *)given)->value.object : NULL;
    const kw_mode_stack *top = kw_hold(s, kw_object_value(kw_modes(s, KW_DISPATCH_STAGE))).pointer, *found = top;
    int64_t n_above = 0;
    for (; found && !(state ? found->state == state : unbox(found->state) == given); found = found->rest) n_above++;
    if (!KW_CHECK(s, found, "this mode is not on the thread's stack")) return kw_none();
    kw_set_modes(s, KW_DISPATCH_STAGE, found->rest);
    while (n_above-- > 0) {
        const kw_mode_stack *above = top;
        for (int64_t i = 0; i < n_above; i++) above = above->rest;
        kw_push_mode(s, above->mode, above->state);
    }
    return kw_none();
}

static kw_value restore_call_keys(kw_scope *s, const kw_value *args) {
    (void)args;
    kw_restore_call_keys(s);
    return kw_none();
}

static void run_override(kw_call *c) {
    run_handler(c, unbox(kw_this_hook(c)->state), AS_KERNEL);
}

/* (operator, key, callable) */
static kw_value override_kernel(kw_scope *s, const kw_value *args) {
    kw_override_kernel(s, kw_find_op(s, args[0].string), kw_find_key(s, args[1].string), run_override, args[2].object);
    return kw_none();
}

static kw_value clear_modes(kw_scope *s, const kw_value *args) {
    (void)args;
    kw_set_modes(s, KW_DISPATCH_STAGE, NULL);
    return kw_none();
}

/* The objects or handles of the thread's modes, innermost first. Those that C has entered with neither are left out. */
static kw_value modes(kw_scope *s, const kw_value *args) {
    (void)args;
    const kw_mode_stack *stack = kw_modes(s, KW_DISPATCH_STAGE);
    int64_t n = 0;
    for (const kw_mode_stack *at = stack; at; at = at->rest) n++;
    kw_value *found = kw_alloc(s, n, sizeof *found);
    n = 0;
    for (const kw_mode_stack *at = stack; found && at; at = at->rest) {
        if (unbox(at->state) || (at->state && at->mode->depth == KW_FAKE_DEPTH))
            found[n++] = kw_object_value(at->state);
    }
    return kw_list_value((kw_values){found, n});
}

/* It lives as long as the process, since C may hold a tensor of the class for that long. */
typedef struct python_subclass {
    kw_object object;
    kw_subclass subclass;
    PyObject *class;
    PyObject *flatten;   /* (tensor) -> (inner tensors, context) */
    PyObject *unflatten; /* (inner tensors, context, like) -> a tensor */
    char name[];
} python_subclass;

static const kw_type subclass_type = {"Subclass", NULL};

static void run_subclass(kw_call *c) {
    run_handler(c, ((python_subclass *)kw_this_hook(c)->subclass->data)->class, AS_HOOK);
}

static kw_parts flatten(kw_scope *s, kw_tensor *t) {
    const kw_parts *parts = kw_parts_of(s, t);
    if (!parts) return (kw_parts){0};
    const python_subclass *own = parts->subclass->data;
    kw_value flat = call_python(s, own->flatten, KW_VALUES(kw_tensor_value(t)));
    kw_tensors inner = tensors_of(s, item_of(s, flat, 0));
    return (kw_parts){.inner = inner, .context = object_in(s, item_of(s, flat, 1), "PythonObject")};
}

static kw_tensor *unflatten(kw_scope *s, const kw_parts *parts, const kw_tensor *like) {
    const python_subclass *own = parts->subclass->data;
    kw_values args = KW_VALUES(kw_tensors_value(parts->inner), kw_object_value(parts->context), kw_tensor_value(like));
    kw_value made = call_python(s, own->unflatten, args);
    bool is_made = KW_CHECK(s, made.tag == KW_TAG_TENSOR, "%s.__tensor_unflatten__ gave no tensor", own->name);
    return is_made ? made.tensor : kw_placeholder();
}

/* (name, class, parent or None, flatten, unflatten) */
static kw_value new_subclass(kw_scope *s, const kw_value *args) {
    size_t name_bytes = strlen(args[0].string) + 1;
    const python_subclass *parent = args[2].tag ? object_in(s, args[2], subclass_type.name) : NULL;
    python_subclass *made = kw_object_retain(kw_object_new(s, &subclass_type, sizeof *made + name_bytes));
    if (!made) return kw_none();
    memcpy(made->name, args[0].string, name_bytes);
    made->class = Py_NewRef(unbox(args[1].object));
    made->flatten = Py_NewRef(unbox(args[3].object));
    made->unflatten = Py_NewRef(unbox(args[4].object));
    made->subclass =
        (kw_subclass){sizeof(kw_subclass), made->name, parent ? &parent->subclass : NULL, NULL, run_subclass, flatten,
                      unflatten,           made};
    return kw_object_value(made);
}

static kw_value set_subclass(kw_scope *s, const kw_value *args) {
    const python_subclass *own = args[1].tag ? object_in(s, args[1], subclass_type.name) : NULL;
    if (own || kw_parts_of(s, args[0].tensor))
        kw_set_subclass(s, args[0].tensor, (kw_parts){own ? &own->subclass : NULL});
    return kw_none();
}

/* (sizes, strides, offset, dtype, layout, device) */
static kw_value new_shell(kw_scope *s, const kw_value *args) {
    if (!check_geometry(s, args[0], args[1])) return kw_none();
    kw_device device = kw_resolve_device(s, args[5].device);
    kw_shell shell = {sizeof shell,         device.key,       device,       (kw_dtype)args[3].i,
                      (kw_layout)args[4].i, as_ints(args[0]), args[1].ints, args[2].i};
    return kw_tensor_value(kw_tensor_shell(s, &shell));
}

/* (operator, all its arguments, its results) */
static kw_value correct_aliasing(kw_scope *s, const kw_value *args) {
    const kw_op *op = kw_find_op(s, args[0].string);
    kw_values bound = kw_bind(s, op, as_values(args[1]), NULL);
    kw_value *results = kw_alloc(s, args[2].n, sizeof *results);
    if (!KW_CHECK(s, (int32_t)args[2].n == kw_op_schema(op)->n_results, "%s cannot give %s", args[0].string,
                  kw_value_text(s, args[2]))) {
        return kw_none();
    }
    memcpy(results, args[2].list, args[2].n * sizeof *results);
    kw_correct_aliasing(s, op, bound.at, results);
    return kw_list_value((kw_values){results, args[2].n});
}

static kw_value inner_tensors(kw_scope *s, const kw_value *args) {
    return kw_tensors_value(kw_flatten_subclass(s, args[0].tensor).inner);
}

/* The address of a subclass's context, or of a handle's object. */
static kw_value identity(kw_scope *s, const kw_value *args) {
    const kw_parts *parts = args[0].tag == KW_TAG_TENSOR ? kw_parts_of(s, args[0].tensor) : NULL;
    return kw_int((intptr_t)(parts ? parts->context : args[0].pointer));
}

static kw_value two_tensor(kw_scope *s, const kw_value *args) {
    return kw_tensor_value(kw_two_tensor(s, args[0].tensor, args[1].tensor));
}

static kw_value masked_tensor(kw_scope *s, const kw_value *args) {
    return kw_tensor_value(kw_masked_tensor(s, args[0].tensor, args[1].tensor));
}

static kw_value masked_to_tensor(kw_scope *s, const kw_value *args) {
    return kw_tensor_value(kw_masked_to_tensor(s, args[0].tensor, args[1]));
}

static kw_value to_functional(kw_scope *s, const kw_value *args) {
    kw_tensors wrappers = kw_to_functional(s, KW_TENSORS(args[0].tensor));
    const kw_functional_service *functional = kw_functional_table(s);
    return functional ? kw_tensor_value(kw_wrap(s, (kw_parts){functional->subclass, wrappers})) : kw_none();
}

static kw_value from_functional(kw_scope *s, const kw_value *args) {
    kw_tensors inner = kw_flatten_subclass(s, args[0].tensor).inner;
    return kw_tensor_value(kw_from_functional(s, inner.n > 0 ? inner.at[0] : args[0].tensor));
}

static kw_value new_fake_mode(kw_scope *s, const kw_value *args) {
    (void)args;
    return kw_object_value(kw_fake_mode_new(s));
}

static kw_value to_fake(kw_scope *s, const kw_value *args) {
    return kw_tensor_value(kw_to_fake(s, object_in(s, args[0], "FakeTensorMode"), args[1].tensor, args[2].device));
}

const service hook_services[] = {
    {"push_mode", "pb", push_mode, GUARD},
    {"push_fake_mode", "v", push_fake_mode, GUARD},
    {"push_functional_mode", "p", push_functional_mode, GUARD},
    {"remove_mode", "p", remove_mode, GUARD},
    {"restore_call_keys", "", restore_call_keys, GUARD},
    {"override_kernel", "ssp", override_kernel, GUARD},
    {"identity", "v", identity},
    {"two_tensor", "tt", two_tensor},
    {"masked_tensor", "tt", masked_tensor},
    {"masked_to_tensor", "tn", masked_to_tensor},
    {"to_functional", "t", to_functional},
    {"from_functional", "t", from_functional},
    {"clear_modes", "", clear_modes, GUARD},
    {"modes", "", modes},
    {"new_subclass", "spvpp", new_subclass},
    {"set_subclass", "tv", set_subclass},
    {"new_shell", "IIiyld", new_shell},
    {"correct_aliasing", "sVV", correct_aliasing},
    {"inner_tensors", "t", inner_tensors},
    {"new_fake_mode", "", new_fake_mode},
    {"to_fake", "vtd", to_fake},
    {NULL},
};

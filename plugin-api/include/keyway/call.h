/* The one calling convention: every kernel, fallback, rule and hook is a kw_kernel. */
#pragma once

#include <keyway/op.h>
#include <keyway/tensor.h>

typedef void (*kw_kernel)(kw_call *c);

/* Made by the dispatcher. Arguments are borrowed and already have the schema's types. */
struct kw_call {
    kw_scope scope; /* Emptied when the call ends, but for the results, which pass to the caller's. */
    const kw_op *op;
    const kw_value *args;
    kw_value *results;
    kw_keyset keys;   /* The running kernel's key, and those below it that the call has yet to visit. */
    const void *data; /* What the kernel or rule was registered with. */
    uint8_t n_args;
    uint8_t n_results;
    uint8_t n_returned;
    bool shape_only; /* A rule is asked for its checks and uninitialised results, and no values. */

    /* The dispatcher's own, and no part of the ABI: never copy a kw_call, or take its size. */
    uint32_t internal_flags;
    const struct kw_entry *internal_entry;
    struct kw_interceptor *internal_interceptor;
    const kw_value *internal_results;
};

/* The scope for everything that the kernel does. */
static inline kw_scope *kw_call_scope(kw_call *c) {
    return &c->scope;
}

/* Whether argument `i` is other than None. */
static inline bool kw_arg_given(const kw_call *c, int i) {
    return c->args[i].tag != KW_TAG_NONE;
}

/* None reads as NULL, 0, false, a KW_NO_ constant, or a list of length 0. A Scalar is `c->args[i]`. */
#define KW_ARG_READER(name, type, ...)                                                                                 \
    static inline type kw_arg_##name(const kw_call *c, int i) {                                                        \
        const kw_value *v = &c->args[i];                                                                               \
        type read = __VA_ARGS__;                                                                                       \
        return read;                                                                                                   \
    }
KW_ARG_READER(tensor, kw_tensor *, v->tensor)
KW_ARG_READER(int, int64_t, v->i)
KW_ARG_READER(bool, bool, v->i != 0)
KW_ARG_READER(float, double, kw_as_float(*v))
KW_ARG_READER(string, const char *, v->string)
KW_ARG_READER(object, kw_object *, v->object)
KW_ARG_READER(device, kw_device, v->device)
KW_ARG_READER(dtype, kw_dtype, v->tag ? (kw_dtype)v->i : KW_NO_DTYPE)
KW_ARG_READER(layout, kw_layout, v->tag ? (kw_layout)v->i : KW_NO_LAYOUT)
KW_ARG_READER(memory_format, kw_memory_format, v->tag ? (kw_memory_format)v->i : KW_NO_FORMAT)
KW_ARG_READER(ints, kw_ints, {v->ints, v->n})
KW_ARG_READER(floats, kw_floats, {v->floats, v->n})
KW_ARG_READER(tensors, kw_tensors, {v->tensors, v->n})
KW_ARG_READER(list, kw_values, {v->list, v->n})
#undef KW_ARG_READER

/* Gives the next result: an argument, a tensor of the call's scope, or NULL for an undefined one. */
static inline void kw_return(kw_call *c, const kw_tensor *t) {
    /* The usual case stores only constants, so the caller need not wait for the count to be read. */
    if (__builtin_expect(c->n_returned == 0 && c->n_results > 0 && t, 1)) {
        c->results[0] = kw_tensor_value(t);
        c->n_returned = 1;
        return;
    }
    if (c->n_returned < c->n_results) c->results[c->n_returned] = kw_tensor_value(t);
    c->n_returned++;
}

/* Gives the next result, of any type. A list or string is copied. */
static inline void kw_return_value(kw_call *c, kw_value v) {
    if (c->n_returned < c->n_results) c->results[c->n_returned] = kw_hold(&c->scope, v);
    c->n_returned++;
}

/* A result that a rule or a lower kernel has given. The placeholder once the call has failed. */
static inline kw_tensor *kw_result(const kw_call *c, int i) {
    return kw_ok(&c->scope) ? c->results[i].tensor : kw_placeholder();
}

/* The runtime key that the running kernel serves. */
KW_API kw_key kw_call_key(const kw_call *c);

/* Where the results belong: the Device argument, else the device of the tensors, else the default one.
 * Tensors on different devices are an error, 0-dim host tensors aside. */
KW_API kw_device kw_call_device(kw_call *c);

/* The functions below fill c->results anew. Guards made under them end when they return. */

/* Passes the call to the next key down. */
KW_API void kw_redispatch(kw_call *c);

/* The same, with other arguments (unless NULL), and with `excluded` off for the calls made under it. */
KW_API void kw_redispatch_with(kw_call *c, const kw_value *args, kw_keyset excluded);

/* Passes the call to what the running kernel shadows: the kernel that it overrides, an alias, the
 * fallback. KW_UNSUPPORTED if there is nothing. */
KW_API void kw_decline(kw_call *c);

/* Registered as a kernel or fallback, it skips the key at no cost. As a kernel's last act, a cheaper redispatch. */
KW_API void kw_fallthrough(kw_call *c);

/* Runs the operator's shape rule, which checks the arguments and returns results for the kernel to fill.
 * False if the call has failed. */
KW_API bool kw_allocate_results(kw_call *c);

/* Runs the operator's decomposition, whose calls the layers see. */
KW_API void kw_decompose(kw_call *c);

/* Runs the operator's lowering, or else its decomposition, out of the layers' sight. For dense backends. */
KW_API void kw_lower(kw_call *c);

/* For a layer that has work to do on this call. Fails, naming both keys, if the call has yet to visit a
 * layer that must be above it. */
KW_API bool kw_check_order(kw_call *c);

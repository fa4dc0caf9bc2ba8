/* Defining operators and registering what serves them. A plugin's init and a host program may both call
 * these, from any thread. Order does not matter: a kernel may come before its operator's schema. */
#pragma once

#include <keyway/call.h>

/* NULL on failure. */
typedef struct kw_registration kw_registration;

/* Calls that have already reached a removed kernel still finish. */
KW_API void kw_unregister(kw_registration *registration);

/* Defines an operator: "acme::scale(Tensor x, float by=2) -> Tensor". `tags` are words separated by
 * spaces, or NULL. The dispatcher itself knows two:
 *   mixed_devices  its tensors may be on different devices
 *   copy           the same, and a Device or Layout argument adds to the tensors' keys, not replacing them */
KW_API kw_registration *kw_define(kw_scope *s, const char *schema, const char *tags);

/* What a fallback does for one operator. */
typedef struct kw_choice {
    kw_kernel kernel; /* NULL if it does not serve the operator; may be kw_fallthrough. */
    const void *data;
    const char *label; /* A word for reports, such as "decomposed". */
} kw_choice;

typedef struct kw_kernel_spec {
    size_t struct_size;
    const char *op; /* NULL for the key's fallback. */
    kw_key key;
    kw_kernel kernel;
    const void *data;

    /* The plugin whose kernel this one outranks; "host" for the program's own. With "" it gives way to any other. */
    const char *overrides;

    /* In place of `kernel`: asked once for each operator and runtime key as its table is made, so that
     * calls pay nothing for the decision. It may read the registry, but not change it or call operators. */
    kw_choice (*choose)(const kw_op *op, kw_key key, const void *data);

    /* For a backend's kernel: layers, such as "Conjugate Negative", whose tensors it takes as they are. If it
     * declines a call with such tensors, those layers run after all, and it is asked again. */
    const char *takes;
} kw_kernel_spec;

/* Registers a kernel or a fallback. The spec is copied, but `data` must outlive the registration. */
KW_API kw_registration *kw_register(kw_scope *s, const kw_kernel_spec *spec);

/* Short forms of it, for one operator, and for every operator that has no kernel at `key`. */
KW_API kw_registration *kw_register_kernel(kw_scope *s, const char *op, kw_key key, kw_kernel kernel);
KW_API kw_registration *kw_register_fallback(kw_scope *s, kw_key key, kw_kernel kernel);

/* What is true of an operator on every dense backend. These are not entries of its table: a backend or a
 * layer asks for them. Any may be NULL, and one function may serve as two by testing c->shape_only. */
typedef struct kw_rules {
    size_t struct_size;
    kw_kernel shape;         /* Checks the arguments, and returns results that are yet to be filled. */
    kw_kernel lowering;      /* The whole operator, in terms of the primitives. */
    kw_kernel decomposition; /* The whole operator, in terms of simpler operators that layers understand. */
    const void *data;
    bool metadata_only; /* The lowering computes nothing, as for a view, so it suits any device. */
} kw_rules;

/* With NULL for `op`, the shape rule serves kw_allocate_results for every operator that has none. */
KW_API kw_registration *kw_register_rules(kw_scope *s, const char *op, const kw_rules *rules);
KW_API const kw_rules *kw_op_rules(const kw_op *op); /* NULL if it has none. */

/* Any other fact about an operator, such as its derivative, for the plugin that knows the name. */
KW_API kw_registration *kw_register_property(kw_scope *s, const char *op, const char *name, const void *value);
KW_API const void *kw_op_property(const kw_op *op, const char *name); /* Takes a lock: ask in `choose`. */

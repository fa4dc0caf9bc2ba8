/* Operators and their schemas. Both live as long as the process. */
#pragma once

#include <keyway/value.h>

/* An argument or a result. */
typedef struct kw_param {
    const char *name; /* "" for an unnamed result. */
    const char *type; /* As written: "Tensor(a!)[]". */
    kw_value default_value;
    uint32_t tag;         /* Of the value, or of a list's items. KW_TAG_NONE for Any and Scalar. */
    uint32_t alias;       /* A bit for each alias set, 'a' lowest. Params that share one may share storage. */
    int32_t fixed_length; /* The N of int[N], or 0. */
    uint8_t list_depth;
    bool is_scalar;
    bool optional;
    bool optional_items;
    bool has_default;
    bool keyword_only;
    bool written;
    uint8_t reserved[13];
} kw_param;

typedef struct kw_schema {
    const char *text;
    const char *tags; /* Separated by spaces. */
    const kw_param *args;
    const kw_param *results;
    int32_t n_args;
    int32_t n_results;
    bool writes;  /* An argument is written. */
    bool is_view; /* A result aliases an argument that is not written. */
} kw_schema;

/* The operator called `name` ("aten::add.Tensor"), whether or not it has a schema yet. */
KW_API const kw_op *kw_op_named(kw_scope *s, const char *name);

/* The same, but KW_UNSUPPORTED, with the nearest name, if it has no schema. NULL on failure. */
KW_API const kw_op *kw_find_op(kw_scope *s, const char *name);

/* With its namespace and overload: "aten::add.Tensor". */
KW_API const char *kw_op_name(const kw_op *op);
KW_API const kw_schema *kw_op_schema(const kw_op *op); /* NULL until it is defined. */

/* Whether it was defined with this word among its tags. */
KW_API bool kw_op_has_tag(const kw_op *op, const char *tag);

/* The position of the argument called `name`, or -1. */
KW_API int32_t kw_op_arg_index(const kw_op *op, const char *name);

/* Turns a caller's arguments into the schema's: checks their types, fills in defaults, wraps numbers
 * given for tensors, and widens an int to a float or a list. Where `names` is given, a NULL entry marks a
 * positional argument; without it, all are taken in order, keyword-only ones too. The scope owns the list. */
KW_API kw_values kw_bind(kw_scope *s, const kw_op *op, kw_values args, const char *const *names);

/* Calls an operator with exactly the schema's arguments and result count. The scope owns the results,
 * which are None after a failure. The typed wrappers of ops.h are made of this. */
KW_API void kw_dispatch(kw_scope *s, const kw_op *op, const kw_value *args, int64_t n_args, kw_value *results,
                        int64_t n_results);

/* kw_bind, then kw_dispatch. There is one result for each of the schema's, and none after a failure. */
KW_API kw_values kw_invoke(kw_scope *s, const kw_op *op, kw_values args, const char *const *names);

/* kw_op_named, remembered in `*cache`. */
static inline const kw_op *kw_op_cached(kw_scope *s, const kw_op **cache, const char *name) {
    const kw_op *op = __atomic_load_n(cache, __ATOMIC_ACQUIRE);
    if (__builtin_expect(op == NULL, 0)) {
        op = kw_op_named(s, name);
        if (op) __atomic_store_n(cache, op, __ATOMIC_RELEASE);
    }
    return op;
}

/* The results of an operator that returns several tensors. An undefined one is NULL. */
typedef struct kw_tuple {
    kw_tensor *at[4];
} kw_tuple;

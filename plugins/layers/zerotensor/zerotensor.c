/* The ZeroTensor layer: immutable tensors of zeros that have no memory. */
#include "shared/lazy/route.h"

#include <keyway/meta.h>
#include <keyway/plugin.h>
#include <string.h>

static kw_key zero_key, named_key;

/* Which of an operator's first two arguments are zero tensors, as a set of those cases. */
enum { FIRST = 1 << 1, SECOND = 1 << 2, BOTH = 1 << 3, EITHER = FIRST | SECOND | BOTH };

/* The cases in which the result is a zero tensor too, whatever the other operand holds. */
static const struct shortcut {
    const char *op;
    unsigned cases;
} shortcuts[] = {
    {"aten::add.Tensor", BOTH},   {"aten::sub.Tensor", BOTH},  {"aten::mul.Tensor", EITHER},
    {"aten::mul.Scalar", EITHER}, {"aten::div.Tensor", FIRST}, {"aten::div.Scalar", FIRST},
    {"aten::dot", EITHER},        {"aten::mv", EITHER},        {"aten::mm", EITHER},
    {"aten::bmm", EITHER},
};

static bool is_zero(const kw_tensor *t) {
    return t && kw_keyset_has(t->keys, zero_key);
}

/* One stored zero, expanded; which would lose any names. */
static kw_tensor *resolve(kw_scope *s, kw_tensor *t, void *data) {
    (void)data;
    if (!is_zero(t)) return t;
    if (kw_keyset_has(t->keys, named_key)) return kw_zeros_like(s, t);
    return kw_expand(s, kw_new_zeros(s, t, KW_NO_INTS), kw_sizes(t));
}

static kw_tensor *refuse_write(kw_scope *s, kw_tensor *t, void *data) {
    (void)data;
    if (is_zero(t))
        kw_fail(s, KW_INVALID, "%s is a ZeroTensor, which is immutable; clone it first", kw_tensor_text(s, t));
    return t;
}

static void materialise(kw_call *c) {
    const kw_param *params = kw_op_schema(c->op)->args;
    kw_value args[KW_MAX_ARGS];
    for (int i = 0; i < c->n_args; i++) {
        args[i] = kw_map_tensors(kw_call_scope(c), c->args[i], params[i].written ? refuse_write : resolve, NULL);
    }
    kw_redispatch_with(c, args, 0);
}

static bool has_shortcut(const kw_call *c) {
    const struct shortcut *shortcut = c->data;
    unsigned zeros = 0;
    for (int i = 0; i < 2; i++) {
        const kw_tensor *t = kw_tensor_count(c->args[i]) ? kw_arg_tensor(c, i) : NULL;
        /* A zero tensor could not stand for the layout or the names that the result should have. */
        if (t && (t->layout != KW_STRIDED || kw_keyset_has(t->keys & c->keys, named_key))) return false;
        zeros |= (unsigned)is_zero(t) << i;
    }
    return (shortcut->cases >> zeros & 1) != 0;
}

/* The operator's checks, dtype and sizes, from a run on Meta that leaves out the layers. */
static const kw_tensor *result_on_meta(kw_call *c) {
    const kw_value *args = c->args;
    kw_value on_meta[KW_MAX_ARGS];
    for (int i = 0; i < c->n_args; i++) {
        bool is_tensor = args[i].tag == KW_TAG_TENSOR;
        on_meta[i] = is_tensor ? kw_tensor_value(kw_meta_like(kw_call_scope(c), args[i].tensor)) : args[i];
    }
    c->args = on_meta;
    kw_allocate_results(c);
    c->args = args;
    return kw_result(c, 0);
}

static void take_shortcut(kw_call *c) {
    if (!has_shortcut(c)) {
        materialise(c);
        return;
    }
    kw_device device = kw_call_device(c);
    const kw_tensor *like = result_on_meta(c);
    c->results[0] = kw_tensor_value(
        kw__efficientzerotensor_ex(kw_call_scope(c), kw_sizes(like), like->dtype, KW_NO_LAYOUT, device, kw_none()));
}

static kw_choice choose(const kw_op *op, kw_key key, const void *data) {
    (void)key, (void)data;
    const kw_choice resolving = {materialise, .label = "materialised"};
    for (int64_t i = 0; i < KW_COUNT(shortcuts); i++) {
        if (!strcmp(kw_op_name(op), shortcuts[i].op)) return (kw_choice){take_shortcut, &shortcuts[i], "shortcut"};
    }
    /* Unlike the other in-place views, it would give the tensor memory. */
    if (!strcmp(kw_op_name(op), "aten::resize_")) return resolving;
    return lazy_route(op, resolving);
}

static void init(kw_scope *s) {
    zero_key = kw_claim_layer(s, "ZeroTensor", NULL);
    named_key = kw_find_key(s, "Named");
    kw_register(s, &(kw_kernel_spec){sizeof(kw_kernel_spec), .key = zero_key, .choose = choose});
}

KW_PLUGIN(.name = "zerotensor", .needs = "aten meta", .init = init);

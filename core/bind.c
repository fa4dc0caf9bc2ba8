/* From the arguments that a caller has to those that a schema asks for. */
#include "registry.h"

#include <string.h>

static bool is_integral(kw_value v) {
    return v.tag == KW_TAG_INT || v.tag == KW_TAG_BOOL;
}

static bool fit_item(kw_scope *s, const kw_param *param, kw_value *v) {
    if (param->is_scalar) return kw_is_number(*v);
    switch (param->tag) {
    case KW_TAG_NONE: return true;
    case KW_TAG_COMPLEX: return kw_is_number(*v);
    case KW_TAG_TENSOR:
        if (kw_is_number(*v)) *v = kw_tensor_value(kw_number(s, *v));
        break;
    case KW_TAG_FLOAT:
        if (is_integral(*v)) *v = kw_float((double)v->i);
        break;
    case KW_TAG_BOOL:
    case KW_TAG_INT:
        if (is_integral(*v) && (param->tag == KW_TAG_INT || (uint64_t)v->i <= 1)) v->tag = param->tag;
        break;
    case KW_TAG_DTYPE:
    case KW_TAG_LAYOUT:
    case KW_TAG_MEMORY_FORMAT:
        if (!enum_name(param->tag, v->i)) return false;
        if (v->tag == KW_TAG_INT) v->tag = param->tag;
        break;
    case KW_TAG_DEVICE:
        if (v->tag == KW_TAG_STRING) *v = kw_device_value(kw_parse_device(s, v->string));
        break;
    case KW_TAG_OBJECT: return v->tag == KW_TAG_OBJECT && strstr(param->type, v->object->type->name);
    default: break;
    }
    return v->tag == param->tag;
}

/* How a list of this depth travels. */
static kw_tag list_tag(const kw_param *param, int depth) {
    if (depth > 1) return KW_TAG_LIST;
    if (param->tag == KW_TAG_TENSOR) return KW_TAG_TENSORS;
    if (param->optional_items) return KW_TAG_LIST;
    if (param->tag == KW_TAG_INT || param->tag == KW_TAG_BOOL) return KW_TAG_INTS;
    return param->tag == KW_TAG_FLOAT ? KW_TAG_FLOATS : KW_TAG_LIST;
}

_Static_assert(sizeof(kw_tensor *) == sizeof(int64_t), "a packed list is made of its items' payloads");

static bool fit(kw_scope *s, const kw_param *param, int depth, kw_value *v) {
    if (v->tag == KW_TAG_REF) return true;
    if (v->tag == KW_TAG_NONE && (depth == param->list_depth ? param->optional : param->optional_items)) return true;
    if (depth == 0) return fit_item(s, param, v);

    kw_tag tag = list_tag(param, depth);
    if (v->tag == tag && (tag == KW_TAG_INTS || tag == KW_TAG_FLOATS)) return true;
    if (!is_list(*v) && !(param->fixed_length && param->list_depth == 1 && kw_is_number(*v))) return false;
    int64_t n = is_list(*v) ? v->n : (uint32_t)param->fixed_length;
    kw_value *items = kw_alloc(s, n, sizeof *items + sizeof(int64_t));
    if (!items) return false;
    char *packed = (char *)(items + n);
    for (int64_t i = 0; i < n; i++) {
        items[i] = is_list(*v) ? list_item(*v, i) : *v;
        if (!fit(s, param, depth - 1, &items[i])) return false;
        if (items[i].tag == KW_TAG_REF) tag = KW_TAG_LIST;
        memcpy(packed + i * sizeof(int64_t), &items[i].i, sizeof(int64_t));
    }
    *v = kw_pointing(tag, tag == KW_TAG_LIST ? (void *)items : packed, n);
    return true;
}

bool fit_argument(kw_scope *s, const kw_param *param, kw_value *v) {
    return KW_CHECK(s, fit(s, param, param->list_depth, v), "the argument \"%s\" must be %s, not %s", param->name,
                    param->type, kw_value_text(s, *v));
}

void kw_fit_argument(kw_scope *s, const kw_op *op, int position, kw_value *v) {
    if (kw_ok(s) && !fit_argument(s, &kw_op_schema(op)->args[position], v)) error_leaves_op(s, op);
}

static int32_t keyword_position(kw_scope *s, const kw_op *op, const char *name) {
    int32_t at = kw_op_arg_index(op, name);
    if (at >= 0) return at;
    const kw_schema *schema = kw_op_schema(op);
    const char *names[KW_MAX_ARGS];
    for (int32_t i = 0; i < schema->n_args; i++) names[i] = schema->args[i].name;
    kw_fail(s, KW_INVALID, "there is no argument \"%s\"; the nearest is \"%s\"", name,
            kw_nearest_name(name, (kw_names){names, schema->n_args}));
    return -1;
}

/* Puts each argument in its place, and returns a bit for each place that was filled. */
static uint64_t arrange(kw_scope *s, const kw_op *op, kw_values args, const char *const *names, kw_value *bound) {
    const kw_schema *schema = kw_op_schema(op);
    uint64_t given = 0;
    for (int64_t i = 0, n_positional = 0; i < args.n; i++) {
        bool is_keyword = names && names[i];
        int64_t at = is_keyword ? keyword_position(s, op, names[i]) : n_positional++;
        if (!KW_CHECK(s, at < schema->n_args && (is_keyword || !names || !schema->args[at].keyword_only),
                      "too many positional arguments for %s", schema->text) ||
            !KW_CHECK(s, !(given >> at & 1), "the argument \"%s\" is given twice", schema->args[at].name)) {
            break;
        }
        given |= UINT64_C(1) << at;
        bound[at] = args.at[i];
    }
    return given;
}

kw_values kw_bind(kw_scope *s, const kw_op *op, kw_values args, const char *const *names) {
    const kw_schema *schema = KW_CHECK(s, op, "no operator was given") ? kw_op_schema(op) : NULL;
    if (kw_ok(s) && !schema) refuse_arguments(s, op, args.at, args.n, 0);
    kw_value *bound = schema ? kw_alloc(s, schema->n_args, sizeof *bound) : NULL;
    if (!bound) return (kw_values){NULL, 0};
    uint64_t given = arrange(s, op, args, names, bound);
    for (int32_t i = 0; i < schema->n_args; i++) {
        const kw_param *param = &schema->args[i];
        if (given >> i & 1) {
            fit_argument(s, param, &bound[i]);
        } else if (KW_CHECK(s, param->has_default, "the argument \"%s\" is missing", param->name)) {
            bound[i] = param->default_value;
        }
    }
    error_leaves_op(s, op);
    return (kw_values){bound, kw_ok(s) ? schema->n_args : 0};
}

kw_values kw_invoke(kw_scope *s, const kw_op *op, kw_values args, const char *const *names) {
    args = kw_bind(s, op, args, names);
    int64_t n = kw_ok(s) ? LOAD(op->definition)->n_results : 0;
    kw_value *results = kw_alloc(s, n, sizeof *results);
    kw_dispatch(s, op, args.at, args.n, results, results ? n : 0);
    return (kw_values){results, kw_ok(s) ? n : 0};
}

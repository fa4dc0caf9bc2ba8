/* An operator's arguments: each from its hint, or else from its type. */
#include "command.h"
#include "draw.h"

#include <keyway/registry.h>
#include <keyway/shapes.h>
#include <stdlib.h>
#include <string.h>

static kw_values draw_arguments(kw_scope *s, draw *d, const kw_op *op);

static kw_value draw_scalar(kw_scope *s, draw *d) {
    kw_dtype dtype = d->recipe->dtype;
    if (dtype == KW_BOOL) return kw_bool(one_in(d, 2));
    if (!kw_is_inexact(dtype) || one_in(d, 3)) return kw_int(between(d, dtype == KW_UINT8 ? 0 : -2, 3));
    double parts[2] = {(double)between(d, -4, 10) / 4, 0.5};
    bool is_complex = kw_dtype_kind(dtype) == KW_KIND_COMPLEX && one_in(d, 2);
    return is_complex ? kw_hold(s, kw_complex_value(parts)) : kw_float(parts[0]);
}

static kw_value draw_list(kw_scope *s, draw *d, const char *text, bool written) {
    kw_names words = split_text(s, text, ",");
    kw_value *items = kw_alloc(s, words.n, sizeof *items);
    for (int64_t i = 0; i < words.n && kw_ok(s); i++) {
        if (strcmp(words.at[i], "#") == 0) {
            items[i] = draw_scalar(s, d);
        } else if (strcmp(words.at[i], "None") != 0) {
            items[i] = kw_tensor_value(draw_tensor(s, d, words.at[i], written));
        }
    }
    return kw_ok(s) ? kw_list_value((kw_values){items, words.n}) : kw_none();
}

/* The functional form of an out= operator, or the forward one of a backward operator. */
static const kw_op *counterpart(kw_scope *s, const kw_op *op) {
    const kw_op *functional = kw_op_property(op, "functional");
    const char *name = kw_op_name(op), *suffix = strstr(name, "_backward");
    if (functional) return functional;
    if (!KW_CHECK(s, suffix, "%s is derived from no other operator", name)) return NULL;
    return kw_find_op(s, kw_format(s, "%.*s", (int)(suffix - name), name));
}

/* `text` is what follows the @ of a hint. */
static kw_value from_result(kw_scope *s, draw *d, const char *text, bool written) {
    int length = (int)strcspn(text, "#");
    int64_t which = text[length] ? strtoll(text + length + 1, NULL, 10) : 0;
    const kw_op *op = length > 0 ? kw_find_op(s, kw_format(s, "%.*s", length, text)) : counterpart(s, d->recipe->op);
    if (!kw_ok(s)) return kw_none();
    kw_values results = kw_invoke(s, op, draw_arguments(s, d, op), NULL);
    if (!KW_CHECK(s, which < results.n && results.at[which].tag == KW_TAG_TENSOR, "no such result")) return kw_none();
    kw_tensor *result = results.at[which].tensor;
    return kw_tensor_value(which == 0 ? draw_tensor_like(s, d, result, written) : lay_out(s, d, result));
}

static kw_value integers_from(kw_scope *s, draw *d, const kw_param *param, const char *text) {
    if (text[0] == '-') return kw_int(strtoll(text, NULL, 10));
    kw_ints numbers = spell(s, d, text);
    if (param->list_depth > 0) return kw_ints_value(numbers);
    return kw_int(numbers.n > 0 ? numbers.at[0] : 0);
}

static kw_value from_text(kw_scope *s, draw *d, const kw_param *param, const char *text) {
    if (strcmp(text, "None") == 0) return kw_none();
    if (text[0] == '@') return from_result(s, d, text + 1, param->written);
    switch (param->tag) {
    case KW_TAG_BOOL: return kw_bool(text[0] == '1');
    case KW_TAG_INT: return integers_from(s, d, param, text);
    case KW_TAG_STRING: return kw_string_value(text);
    case KW_TAG_DTYPE:
        return strcmp(text, "same") == 0 ? kw_dtype_value(d->recipe->dtype) : kw_parse_enum(s, KW_TAG_DTYPE, text);
    default: break;
    }
    if (param->list_depth > 0 && param->tag == KW_TAG_FLOAT) return integers_from(s, d, param, text);
    if (param->list_depth > 0) return draw_list(s, d, text, param->written);
    if (param->tag == KW_TAG_TENSOR) return kw_tensor_value(draw_tensor(s, d, text, param->written));
    bool is_integer = param->is_scalar && !strpbrk(text, ".i");
    return is_integer ? kw_int(strtoll(text, NULL, 10)) : kw_float(strtod(text, NULL));
}

static kw_value draw_flags(kw_scope *s, draw *d, int64_t n) {
    kw_value *flags = kw_alloc(s, n, sizeof *flags);
    for (int64_t i = 0; i < n && flags; i++) flags[i] = kw_bool(!one_in(d, 4));
    return flags ? kw_list_value((kw_values){flags, n}) : kw_none();
}

static kw_value from_type(kw_scope *s, draw *d, const kw_param *param) {
    bool is_list = param->list_depth > 0;
    switch (param->tag) {
    case KW_TAG_TENSOR: return from_text(s, d, param, is_list ? "S,B" : d->n_tensors == 0 ? "S" : "B");
    case KW_TAG_BOOL: return is_list ? draw_flags(s, d, param->fixed_length) : kw_bool(one_in(d, 2));
    case KW_TAG_INT: return kw_int(between(d, 1, 3));
    case KW_TAG_FLOAT: return kw_float((double)between(d, 1, 6) / 4);
    case KW_TAG_DTYPE: return kw_dtype_value(d->other_dtype);
    case KW_TAG_MEMORY_FORMAT: return kw_memory_format_value((kw_memory_format)between(d, 0, KW_CHANNELS_LAST));
    case KW_TAG_STRING: return param->has_default ? param->default_value : kw_string_value("text");
    default: return param->is_scalar ? draw_scalar(s, d) : kw_none();
    }
}

static kw_value draw_argument(kw_scope *s, draw *d, const kw_param *param) {
    const recipe *r = d->recipe;
    if (param->tag == KW_TAG_DEVICE) return kw_device_value(kw_host_device());
    if (param->tag == KW_TAG_DTYPE && d->n_tensors == 0) return kw_dtype_value(r->dtype);
    /* A wider dtype would hide a narrow accumulator. */
    bool keeps_dtype = param->tag == KW_TAG_DTYPE && r->style == STYLE_LONG;
    if (param->optional && keeps_dtype) return kw_none();
    if (param->optional && one_in(d, 3)) return kw_none();
    const hint *given = param->list_depth > 0 ? find_hint(r->hints, kw_format(s, "%s[]", param->name)) : NULL;
    given = given ?: find_hint(r->hints, param->name);
    if (!given) return param->has_default && one_in(d, 3) ? param->default_value : from_type(s, d, param);
    uint64_t row_state = r->seed + given->row;
    return from_text(s, d, param, given->choices.at[next_bits(&row_state) % given->choices.n]);
}

static kw_value argument(kw_scope *s, draw *d, const kw_param *param) {
    for (int i = 0; i < d->n_values; i++) {
        if (strcmp(d->names[i], param->name) == 0) return d->values[i];
    }
    /* Listed before it is drawn, so that a hint which leads back to it finds None and does not recurse. */
    int at = d->n_values++;
    d->names[at] = param->name;
    return d->values[at] = draw_argument(s, d, param);
}

static kw_values draw_arguments(kw_scope *s, draw *d, const kw_op *op) {
    const kw_schema *schema = kw_op_schema(op);
    kw_value *args = kw_alloc(s, schema->n_args, sizeof *args);
    for (int i = 0; i < schema->n_args && kw_ok(s); i++) args[i] = argument(s, d, &schema->args[i]);
    return (kw_values){args, kw_ok(s) ? schema->n_args : 0};
}

/* What NaN becomes as an integer is not defined, so extreme numbers go to no lower kind. */
static kw_dtype draw_other_dtype(draw *d) {
    const recipe *r = d->recipe;
    kw_dtype other;
    do {
        other = (kw_dtype)between(d, 0, KW_MAX_DTYPES - 1);
    } while (!holds_dtype(r->dtypes, other));
    return r->style == STYLE_EXTREME && !kw_can_cast(r->dtype, other) ? r->dtype : other;
}

kw_values draw_call(kw_scope *s, const recipe *r) {
    draw d = {.recipe = r, .state = r->seed};
    d.other_dtype = draw_other_dtype(&d);
    draw_letters(&d);
    return draw_arguments(s, &d, r->op);
}

/* An operator's arguments: each from its hint, or else from its type. */
#include "draw.h"
#include "hints/notation.h"

#include <keyway/registry.h>
#include <keyway/shapes.h>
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

/* The functional form of an out= operator, or the forward one of a backward operator. */
static const kw_op *counterpart(kw_scope *s, const kw_op *op) {
    const kw_op *functional = kw_op_property(op, "functional");
    const char *name = kw_op_name(op), *suffix = strstr(name, "_backward");
    if (functional) return functional;
    if (!KW_CHECK(s, suffix, "%s is derived from no other operator", name)) return NULL;
    return kw_find_op(s, kw_format(s, "%.*s", (int)(suffix - name), name));
}

static kw_value from_result(kw_scope *s, draw *d, const choice *wanted, bool written) {
    int64_t which = wanted->bound;
    const kw_op *op = wanted->text ? kw_find_op(s, wanted->text) : counterpart(s, d->recipe->op);
    if (!kw_ok(s)) return kw_none();
    kw_values results = kw_invoke(s, op, draw_arguments(s, d, op), NULL);
    if (!KW_CHECK(s, which < results.n && results.at[which].tag == KW_TAG_TENSOR, "no such result")) return kw_none();
    kw_tensor *result = results.at[which].tensor;
    return kw_tensor_value(which == 0 ? draw_tensor_like(s, d, result, written) : lay_out(s, d, result));
}

static kw_value from_numbers(kw_scope *s, draw *d, const kw_param *param, kw_ints given) {
    kw_ints numbers = resolve(s, d, given);
    if (param->list_depth > 0) return kw_ints_value(numbers);
    int64_t first = numbers.n > 0 ? numbers.at[0] : 0;
    switch (param->tag) {
    case KW_TAG_BOOL: return kw_bool(first);
    case KW_TAG_FLOAT: return kw_float((double)first);
    case KW_TAG_DTYPE: return kw_dtype_value((kw_dtype)first);
    default: return kw_int(first);
    }
}

/* `bits` picks among the numbers of a ONE_OF. */
static kw_value from_choice(kw_scope *s, draw *d, const kw_param *param, const choice *wanted, uint64_t bits) {
    kw_value *items = kw_alloc(s, wanted->items.n, sizeof *items);
    for (int64_t i = 0; i < wanted->items.n && items; i++)
        items[i] = from_choice(s, d, param, &wanted->items.at[i], bits);
    switch (kw_ok(s) ? wanted->kind : CHOICE_NONE) {
    case CHOICE_TENSOR: return kw_tensor_value(draw_tensor(s, d, wanted, param->written));
    case CHOICE_INTS: return from_numbers(s, d, param, wanted->numbers);
    case CHOICE_ONE_OF: return from_numbers(s, d, param, (kw_ints){wanted->numbers.at + bits % wanted->numbers.n, 1});
    case CHOICE_FLOAT: return kw_float(wanted->real);
    case CHOICE_TEXT: return kw_string_value(wanted->text);
    case CHOICE_ANY_NUMBER: return draw_scalar(s, d);
    case CHOICE_OWN_DTYPE: return kw_dtype_value(d->recipe->dtype);
    case CHOICE_LIST: return kw_list_value((kw_values){items, wanted->items.n});
    case CHOICE_RESULT: return from_result(s, d, wanted, param->written);
    default: return kw_none();
    }
}

static kw_value draw_flags(kw_scope *s, draw *d, int64_t n) {
    kw_value *flags = kw_alloc(s, n, sizeof *flags);
    for (int64_t i = 0; i < n && flags; i++) flags[i] = kw_bool(!one_in(d, 4));
    return flags ? kw_list_value((kw_values){flags, n}) : kw_none();
}

static kw_value from_type(kw_scope *s, draw *d, const kw_param *param) {
    bool is_list = param->list_depth > 0;
    const choice both = LIST(TENSOR(SHAPE), TENSOR(BROADCAST));
    switch (param->tag) {
    case KW_TAG_TENSOR: return from_choice(s, d, param, is_list ? &both : &both.items.at[d->n_tensors > 0], 0);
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
    int64_t row;
    const hint *given = find_hint(&r->hints, param, &row);
    if (!given) return param->has_default && one_in(d, 3) ? param->default_value : from_type(s, d, param);
    uint64_t row_state = r->seed + row, bits = next_bits(&row_state);
    return from_choice(s, d, param, &given->choices.at[bits % given->choices.n], bits);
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
    draw_sizes(&d);
    return draw_arguments(s, &d, r->op);
}

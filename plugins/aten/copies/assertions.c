/* The checks that an exported program makes of its own values. */
#include "aten.h"
#include <keyway/ops.h>
#include <keyway/private/values.h>

static void fail_assertion(kw_call *c) {
    const char *message = c->n_args > 1 ? kw_arg_string(c, 1) : "";
    kw_fail(kw_call_scope(c), KW_INVALID, "%s", *message ? message : "the assertion failed");
}

static void assert_scalar(kw_call *c) {
    if (kw_as_float(c->args[0]) == 0) fail_assertion(c);
}

/* A meta tensor has no value to be wrong. */
static void assert_async(kw_call *c) {
    kw_tensor *self = kw_arg_tensor(c, 0);
    if (self->device.key != aten_keys.meta && !kw_is_nonzero(kw_call_scope(c), self)) fail_assertion(c);
}

/* A device is compared by its backend, as a program may run on any device of that kind. */
static bool agrees(kw_value got, kw_value wanted) {
    switch (wanted.tag) {
    case KW_TAG_NONE: return true;
    case KW_TAG_INTS: return kw_same_ints(as_ints(got), as_ints(wanted));
    case KW_TAG_DEVICE: return got.device.key == wanted.device.key;
    default: return got.i == wanted.i;
    }
}

static void assert_tensor_metadata(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *t = kw_arg_tensor(c, 0);
    const kw_value facts[] = {kw_ints_value(kw_sizes(t)), kw_ints_value(kw_strides(t)), kw_dtype_value(t->dtype),
                              kw_device_value(t->device), kw_layout_value(t->layout)};
    for (int i = 1; i <= KW_COUNT(facts); i++) {
        if (agrees(facts[i - 1], c->args[i])) continue;
        kw_fail(s, KW_INVALID, "expected the %s %s, but the tensor has %s", kw_op_schema(c->op)->args[i].name,
                kw_value_text(s, c->args[i]), kw_value_text(s, facts[i - 1]));
    }
}

static void check_range(kw_call *c, int64_t default_min) {
    kw_scope *s = kw_call_scope(c);
    kw_value given = c->args[0];
    int64_t min = kw_arg_given(c, 1) ? kw_arg_int(c, 1) : default_min;
    int64_t max = kw_arg_given(c, 2) ? kw_arg_int(c, 2) : INT64_MAX;
    int64_t size;
    kw_store_element(KW_INT64, &size, given);
    if (size >= min && size <= max) return;
    kw_fail(s, KW_INVALID, "%s is outside the range %" PRId64 " to %" PRId64, kw_value_text(s, given), min, max);
}

static void constrain_range(kw_call *c) {
    check_range(c, INT64_MIN);
}

static void constrain_range_for_size(kw_call *c) {
    int64_t max = kw_arg_int(c, 2);
    if (KW_CHECK(kw_call_scope(c), !kw_arg_given(c, 2) || max > 2, "max must be above 2, but is %" PRId64, max)) {
        check_range(c, 0);
    }
}

ATEN_RULES(METADATA("_assert_scalar", assert_scalar), METADATA("_assert_tensor_metadata", assert_tensor_metadata),
           METADATA("sym_constrain_range", constrain_range),
           METADATA("sym_constrain_range_for_size", constrain_range_for_size),
           DECOMPOSED("_assert_async", assert_async), DECOMPOSED("_assert_async.msg", assert_async));

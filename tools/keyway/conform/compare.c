/* Holds a device's reply against the CPU's. */
#include "conform.h"
#include "io/case_json.h"

#include <keyway/shapes.h>
#include <math.h>
#include <string.h>

typedef struct tolerances {
    double given;
    double of_inputs; /* A result is no more precise than what it was computed from. */
} tolerances;

static kw_dtype dtype_of(kw_scope *s, const json_t *tensor) {
    return (kw_dtype)kw_parse_enum(s, KW_TAG_DTYPE, json_string_value(json_object_get(tensor, "dtype")) ?: "").i;
}

static double tolerance_for(tolerances t, kw_dtype dtype) {
    if (!kw_is_inexact(dtype)) return 0;
    return t.given >= 0 ? t.given : fmax(t.of_inputs, usual_tolerance(dtype));
}

static bool is_close(const json_t *got, const json_t *want, double tolerance) {
    if (!json_is_real(got) || !json_is_real(want)) return json_equal(got, want);
    double wanted = json_real_value(want);
    return fabs(json_real_value(got) - wanted) <= tolerance * (1 + fabs(wanted));
}

static void fail_on(kw_scope *s, const char *what, const json_t *got, const json_t *want) {
    const char *got_text = quote_json(s, got);
    kw_fail(s, KW_INVALID, "%s is %s, but %s on the CPU", what, got_text, quote_json(s, want));
}

static void compare_data(kw_scope *s, const json_t *got, const json_t *want, double tolerance) {
    for (size_t i = 0; i < json_array_size(want) && kw_ok(s); i++) {
        const json_t *number = json_array_get(got, i), *wanted = json_array_get(want, i);
        if (!is_close(number, wanted, tolerance)) fail_on(s, kw_format(s, "number %zu", i), number, wanted);
    }
}

static void compare_field(kw_scope *s, const json_t *got, const json_t *want, const char *field) {
    got = json_object_get(got, field);
    want = json_object_get(want, field);
    if (!json_equal(got, want)) fail_on(s, kw_format(s, "its %s", field), got, want);
}

/* A backend may choose the strides of a new tensor, but not those of a view. */
static void compare_output(kw_scope *s, const json_t *got, const json_t *want, tolerances t) {
    if (!json_object_get(want, "shape")) {
        if (!is_close(got, want, tolerance_for(t, KW_FLOAT64))) fail_on(s, "it", got, want);
        return;
    }
    compare_field(s, got, want, "dtype");
    compare_field(s, got, want, "shape");
    compare_field(s, got, want, "alias");
    if (!json_is_null(json_object_get(want, "alias"))) compare_field(s, got, want, "stride");
    compare_data(s, json_object_get(got, "data"), json_object_get(want, "data"), tolerance_for(t, dtype_of(s, want)));
}

void compare_reply(kw_scope *s, const json_t *json, const json_t *reply, double tolerance) {
    const json_t *inputs = json_object_get(json, "storages"), *expected = json_object_get(json, "expect");
    tolerances t = {tolerance, 0};
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        t.of_inputs = fmax(t.of_inputs, usual_tolerance(dtype_of(s, json_array_get(inputs, i))));
    }
    const json_t *got = json_object_get(reply, "outputs"), *want = json_object_get(expected, "outputs");
    for (size_t i = 0; i < json_array_size(want) && kw_ok(s); i++) {
        compare_output(s, json_array_get(got, i), json_array_get(want, i), t);
        kw_error_context(s, "result %zu", i);
    }
    got = json_object_get(reply, "storages");
    want = json_object_get(expected, "storages");
    for (size_t i = 0; i < json_array_size(want) && kw_ok(s); i++) {
        kw_dtype dtype = dtype_of(s, json_array_get(inputs, i));
        compare_data(s, json_array_get(got, i), json_array_get(want, i), tolerance_for(t, dtype));
        kw_error_context(s, "the storage of input %zu", i);
    }
}

void expect_close(kw_scope *s, kw_tensor *got, kw_tensor *want) {
    const json_t *given = adopt_json(s, tensor_json(s, got)), *wanted = adopt_json(s, tensor_json(s, want));
    compare_field(s, given, wanted, "dtype");
    compare_field(s, given, wanted, "shape");
    compare_data(s, json_object_get(given, "data"), json_object_get(wanted, "data"), usual_tolerance(want->dtype));
}

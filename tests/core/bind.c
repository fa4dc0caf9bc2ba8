#include "fixture.h"

static const kw_op *op;

static void start(void) {
    start_fixture();
    kw_define(s, "my::f(Tensor x, float by=2, int[2] size=1, Tensor?[]? more=None, *, Device? on=None) -> ()", NULL);
    op = kw_find_op(s, "my::f");
}

TestSuite(bind, .init = start, .fini = close_scope);

Test(bind, converts_what_pytorch_converts) {
    kw_value more = kw_list_value(KW_VALUES(kw_none(), kw_tensor_value(on_device("cpu"))));
    kw_values bound = kw_bind(s, op, KW_VALUES(kw_int(7), kw_string_value("duo:1"), kw_int(3), kw_int(4), more),
                              (const char *[]){NULL, "on", NULL, NULL, "more"});
    cr_expect_str_eq(kw_value_text(s, kw_list_value(bound)), "[int64[], 3.0, [4, 4], [None, float32[2]], duo:1]");
    cr_expect(bound.at[0].tensor->flags & KW_IS_WRAPPED_NUMBER);
    cr_expect(bound.at[2].tag == KW_TAG_INTS && bound.at[3].tag == KW_TAG_TENSORS);
}

Test(bind, fills_in_defaults) {
    kw_values bound = kw_bind(s, op, KW_VALUES(kw_float(1)), NULL);
    cr_expect_str_eq(kw_value_text(s, kw_list_value(bound)), "[float64[], 2.0, [1, 1], None, None]");
}

Test(bind, names_the_argument_that_is_wrong) {
    kw_value x = kw_int(1);
    kw_bind(s, op, (kw_values){NULL, 0}, NULL);
    EXPECT_ERROR(KW_INVALID, "my::f: the argument \"x\" is missing");
    kw_bind(s, op, KW_VALUES(x, kw_string_value("two")), NULL);
    EXPECT_ERROR(KW_INVALID, "\"by\" must be float, not \"two\"");
    kw_bind(s, op, KW_VALUES(x, x, kw_list_value(KW_VALUES(kw_float(0.5)))), NULL);
    EXPECT_ERROR(KW_INVALID, "\"size\" must be int[2], not [0.5]");
    kw_bind(s, op, KW_VALUES(x, x), (const char *[]){NULL, "sise"});
    EXPECT_ERROR(KW_INVALID, "the nearest is \"size\"");
    kw_bind(s, op, KW_VALUES(x, x), (const char *[]){NULL, "x"});
    EXPECT_ERROR(KW_INVALID, "\"x\" is given twice");
    kw_bind(s, op, KW_VALUES(x, x, x, kw_none(), kw_none()), (const char *[5]){NULL});
    EXPECT_ERROR(KW_INVALID, "too many positional arguments");
}

Test(bind, the_dispatcher_refuses_a_missing_tensor_or_a_wrong_count) {
    const kw_op *number = kw_find_op(s, "test::number");
    kw_value result = kw_int(1);
    kw_dispatch(s, number, KW_VALUES(kw_tensor_value(NULL)).at, 1, &result, 1);
    EXPECT_ERROR(KW_INVALID, "test::number", "\"x\" must be a tensor, not None");
    cr_expect_eq(result.tag, KW_TAG_NONE);
    kw_dispatch(s, number, NULL, 0, &result, 1);
    EXPECT_ERROR(KW_INVALID, "called with 0 arguments");
}

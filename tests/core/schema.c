#include "fixture.h"

TestSuite(schema, .init = start_fixture, .fini = close_scope);

static const kw_schema *define(const char *name, const char *text) {
    kw_define(s, text, "one two");
    const kw_op *op = kw_find_op(s, name);
    EXPECT_OK();
    return kw_op_schema(op);
}

Test(schema, reads_aliases_lists_and_keywords) {
    const kw_schema *schema = define("my::f.over", "my::f.over(Tensor(a -> *) self, Tensor(b!)[] out, Tensor?[] at, "
                                                   "int[2]? size, *, Scalar by=1) -> (Tensor(a)[] parts, SymInt)");
    cr_assert(schema->n_args == 5 && schema->n_results == 2 && schema->writes && schema->is_view);
    const kw_param *args = schema->args;
    cr_expect(args[0].alias == 1 && !args[0].written && args[1].alias == 2 && args[1].written);
    cr_expect(args[2].optional_items && !args[2].optional && args[2].list_depth == 1);
    cr_expect(args[3].optional && args[3].fixed_length == 2 && !args[3].keyword_only);
    cr_expect(args[4].keyword_only && args[4].is_scalar && args[4].has_default);
    cr_expect_str_eq(args[1].type, "Tensor(b!)[]");
    cr_expect_str_eq(schema->results[0].name, "parts");
    const kw_op *op = kw_find_op(s, "my::f.over");
    cr_expect(kw_op_has_tag(op, "two") && !kw_op_has_tag(op, "on") && kw_op_arg_index(op, "size") == 3);
}

Test(schema, reads_every_kind_of_default) {
    static const struct {
        const char *param, *want;
    } rows[] = {
        {"int x=-9223372036854775807", "-9223372036854775807"},
        {"float x=2", "2.0"},
        {"float x=1e-05", "1e-05"},
        {"Scalar x=0.", "0.0"},
        {"bool x=True", "True"},
        {"int[2] x=3", "[3, 3]"},
        {"int[] x=[]", "[]"},
        {"int[][] x=[[1], [2, 3]]", "[[1], [2, 3]]"},
        {"bool[2] x=[True,False]", "[1, 0]"},
        {"str x='a, \\'b)'", "\"a, 'b)\""},
        {"Tensor? x=None", "None"},
        {"ScalarType? x=4", "int64"},
        {"ScalarType x=long", "int64"},
        {"MemoryFormat x=channels_last", "channels_last"},
        {"int x=Mean", "1"},
        {"Device x=\"cpu\"", "cpu"},
        {"__torch__.torch.classes.my.Packed? x=None", "None"},
    };
    for (int i = 0; i < KW_COUNT(rows); i++) {
        const char *name = kw_format(s, "my::f%d", i);
        const kw_schema *schema = define(name, kw_format(s, "%s(%s) -> ()", name, rows[i].param));
        cr_expect_str_eq(kw_value_text(s, schema->args[0].default_value), rows[i].want, "%s", rows[i].param);
    }
}

Test(schema, says_what_is_wrong_and_where) {
    static const struct {
        const char *text, *why;
    } rows[] = {
        {"", "namespace::name at column 1"},
        {"f(Tensor x) -> ()", "namespace::name"},
        {"my::f -> ()", "expected \"(\""},
        {"my::f(Tensr x) -> ()", "the nearest is \"Tensor\""},
        {"my::f(Tensor) -> ()", "the argument's name at column 13"},
        {"my::f(Tensor x Tensor y) -> ()", "\",\" or \")\""},
        {"my::f(Tensor x,) -> ()", "a type"},
        {"my::f(Tensor x, int x) -> ()", "x is named twice"},
        {"my::f(Tensor(A) x) -> ()", "an alias set"},
        {"my::f(Tensor x)", "\"->\""},
        {"my::f(Tensor x) -> Tensor y z", "the end"},
        {"my::f(int x=1.5) -> ()", "must be int, not 1.5"},
        {"my::f(int x=None) -> ()", "must be int, not None"},
        {"my::f(int x=99999999999999999999) -> ()", "a value"},
        {"my::f(int x=Sum) -> ()", "unknown default value Sum"},
        {"my::f(int[99] x) -> ()", "a shorter list"},
        {"my::f(str x='open) -> ()", "expected \"'\""},
        {"my::f(int[] x=[[[[[[1]]]]]]) -> ()", "a value"},
        {"my::f(int[][][][][] x) -> ()", "nested 4 deep"},
        {"my::f(Tensor[3][8][55][64] x=1) -> ()", "must be Tensor[3][8][55][64], not 1"},
    };
    for (int i = 0; i < KW_COUNT(rows); i++) {
        cr_expect_null(kw_define(s, rows[i].text, NULL));
        EXPECT_ERROR(KW_INVALID, rows[i].why, rows[i].text);
    }
}

Test(schema, an_operator_has_one_schema_until_it_is_removed) {
    kw_registration *first = kw_define(s, "my::f(Tensor x) -> ()", NULL);
    kw_define(s, "my::f(Tensor x=1) -> ()", NULL); /* LeakSanitizer sees whether its default is released. */
    EXPECT_ERROR(KW_INVALID, "\"host\" has defined it as my::f(Tensor x)");
    kw_unregister(first);
    kw_find_op(s, "my::f");
    EXPECT_ERROR(KW_UNSUPPORTED, "unknown operator my::f");
    cr_expect_eq(define("my::f", "my::f(int x) -> ()")->args[0].tag, KW_TAG_INT);
}

Test(schema, a_misspelt_operator_gets_the_nearest_name) {
    kw_find_op(s, "test::nubmer");
    EXPECT_ERROR(KW_UNSUPPORTED, "the nearest is test::number");
    kw_op_named(s, "no namespace");
    EXPECT_ERROR(KW_INVALID, "namespace::name");
}

/* How a model takes its inputs, and refuses wrong ones. */
#include "builder.h"

TestSuite(inputs, .init = start_runtime, .fini = close_scope);

#define N_BY_3 FLOATS(EXPR(SYMBOL("s1")) INT(3), INT(3) INT(1), 0)
#define TWO_N_PLUS_1 FLOATS(EXPR("Add(Mul(Integer(2), " SYMBOL("s1") "), Integer(1))"), INT(1), 0)

static const program two_inputs = {
    .inputs = INPUT(T("x")) INPUT(T("z")),
    .values = "'x':" N_BY_3 "'z':" TWO_N_PLUS_1,
    .ranges = "'s1':{'min_val':3,'max_val':8},'2*s1 + 1':{'min_val':7,'max_val':null}",
    .nodes = "",
    .outputs = OUTPUT(T("z")),
};

static void expect_refusal(const kw_model *model, kw_dict inputs, const char *cause) {
    EXPECT_OK();
    kw_model_run(s, model, inputs);
    EXPECT_ERROR(KW_INVALID, cause, "x: float32[s1, 3] with 3 <= s1 <= 8", "z: float32[2*s1 + 1]");
}

Test(inputs, go_by_name_and_then_in_order) {
    kw_model *model = load_program(&two_inputs);
    kw_tensor *x = kw_zeros(s, KW_INTS(4, 3));
    kw_tensor *z = kw_zeros(s, KW_INTS(9));
    cr_expect_eq(output(kw_model_run(s, model, KW_DICT({"z", z}, {"x", x})), 0), z);
    cr_expect_eq(output(kw_model_run(s, model, KW_DICT({NULL, x}, {NULL, z})), 0), z);
    cr_expect_eq(output(kw_model_run(s, model, KW_DICT({NULL, z}, {"x", x})), 0), z);

    expect_refusal(model, KW_DICT({"x", x}), "\"z\" is missing");
    expect_refusal(model, KW_DICT({"x", x}, {"z", z}, {"mask", z}), "no input called \"mask\"");
    expect_refusal(model, KW_DICT({"x", x}, {"x", x}), "\"x\" is given twice");
    expect_refusal(model, KW_DICT({NULL, x}, {NULL, z}, {NULL, z}), "3 inputs are too many");
    expect_refusal(model, KW_DICT({"x", kw_to(s, x, KW_FLOAT64)}, {"z", z}), "\"x\" is float64[4, 3]");
    expect_refusal(model, KW_DICT({"x", z}, {"z", z}), "\"x\" is float32[9]");
}

Test(inputs, sizes_keep_to_their_rules) {
    static const struct {
        int64_t rows, columns, length;
        const char *cause;
    } wrong[] = {
        {4, 2, 9, "dimension 1 must be 3"},
        {2, 3, 5, "dimension 0 must be at least 3"},
        {9, 3, 19, "dimension 0 must be at most 8"},
        {4, 3, 11, "must be 2*s1 + 1, which is 9"},
    };
    kw_model *model = load_program(&two_inputs);
    for (int64_t i = 0; i < KW_COUNT(wrong); i++) {
        kw_tensor *x = kw_zeros(s, KW_INTS(wrong[i].rows, wrong[i].columns));
        expect_refusal(model, KW_DICT({"x", x}, {"z", kw_zeros(s, KW_INTS(wrong[i].length))}), wrong[i].cause);
    }
}

Test(inputs, a_derived_size_must_have_its_form) {
    kw_model *model =
        load_program(&(program){.values = "'x':" FLOATS(EXPR("Mul(Integer(2), " SYMBOL("s1") ")"), INT(1), 0)});
    kw_model_run(s, model, KW_DICT({"x", VECTOR(1, 2, 3)}));
    EXPECT_ERROR(KW_INVALID, "must have the form 2*s1");
}

Test(inputs, a_minimum_of_two_admits_one) {
    kw_model *model = load_program(&(program){.values = "'x':" FLOATS(EXPR(SYMBOL("s1")), INT(1), 0),
                                              .ranges = "'s1':{'min_val':2,'max_val':null}"});
    EXPECT_NUMBERS(output(kw_model_run(s, model, KW_DICT({"x", VECTOR(5)})), 0), 5, 10);
}

Test(inputs, an_integer_comes_as_a_tensor) {
    kw_model *model = load_program(&(program){.inputs = STATE("parameter", "w") INPUT(SYM("n")),
                                              .values = "'n':" EXPR(SYMBOL("s1")),
                                              .ranges = "'s1':{'min_val':0,'max_val':9}",
                                              .nodes = BINARY("mul.Tensor", T("w"), SYM("n"), "y")});
    EXPECT_NUMBERS(output(kw_model_run(s, model, KW_DICT({"n", TENSOR(KW_INT64, KW_NO_INTS, 4)})), 0), 4, 8);
    kw_model_run(s, model, KW_DICT({"n", TENSOR(KW_INT64, KW_NO_INTS, 10)}));
    EXPECT_ERROR(KW_INVALID, "\"n\" is 10, but must be at most 9");
}

#define X0 "L[`Pair`][`first-one`].size()[0]"
#define N "L[`n`]"
#define HALF_PLUS_1 "Add(FloorDiv(" SYMBOL("s1") ", Integer(2)), Integer(1))"

/* The sample has a length of 2, and n is 2. The graph has tensors of length // 2 + 1 and of length + n elements. */
Test(inputs, must_meet_the_guards_of_the_export) {
    static const struct {
        const char *guard;
        int64_t length, n;
        const char *refusal;
    } rows[] = {
        {"(" X0 " % 4) != 0", 6, 2},
        {"(" X0 " % 4) != 0", 8, 2, "% 4) != 0"},
        {"(" X0 " % 2) == 0", 1, 2, "% 2) == 0"},
        {X0 " <= " N, 5, 4, "<="},
        {X0 " == 7 or not " N " < 2 and " N "**2 - 1 < 3*" X0 " + 1", 3, 3},
        {X0 " == 7 or not " N " < 2 and " N "**2 - 1 < 3*" X0 " + 1", 3, 4, "== 7 or"},
        {"((-1)*" X0 ") % 4 == 2", 10, 2},
        {"math.ceil(torch.sym_float(" X0 ") / 2.5) == min(9, 1, torch.sym_max(" N ", 0))", 3, 2, "math.ceil"},
        {"round(" X0 " / 4) == 0", 2, 2},
        {"round(" X0 " / 4) != 2", 10, 2, "round"},
        {"(" X0 " & 1) == 0", 5, 2, "& 1"},
        {"(3 if " N " > 2 else 4) != " X0, 3, 3, "else"},
        {X0 "*" N " > 0", 4, INT64_C(1) << 62},
        {"4 // (" N " - 3) < 0", 2, 3, "there is no answer"},
        {"L[`Pair`][`first-one`].stride()[0] == 1", 3, 2},
        /* A size of 1 waives only what tracing assumed of sizes. */
        {"((" X0 " + 2) // 2) != 1", 1, 2},
        {X0 " + " N " >= 2", 1, 0},
        {"1 < " X0, 1, 2},
        {X0 " + 2 != " N, 1, 3, "+ 2 !="},
        {"(" X0 " + 6) // 4 >= 2", 1, 2, "// 4 >= 2"},
        {N " > 0", 5, 0, "> 0"},
        {N " != 1", 1, 1, "!= 1"},
        /* What cannot be read holds only for the sample's values. */
        {"unknown(" X0 ") == 2", 2, 7},
        {"unknown(" X0 ") == 2", 3, 2, "dimension 0 of \"pair_0\" must be 2"},
        {"L[`pair`][0].size()[0] == 2", 2, 7, "\"n\" must be 2"},
        {X0 " == 9", 9, 2, "cannot work that out"},
    };
    for (int64_t i = 0; i < KW_COUNT(rows); i++) {
        const program p = {
            .inputs = INPUT(T("pair_0")) INPUT(SYM("n")),
            .values = "'pair_0':" FLOATS(EXPR(SYMBOL("s1")), INT(1), 0) "'n':" EXPR(SYMBOL("s2")) "'half':" FLOATS(
                EXPR(HALF_PLUS_1), INT(1), 0) "'longer':" FLOATS(EXPR("Add(" SYMBOL("s1") ", " SYMBOL("s2") ")"),
                                                                 INT(1), 0),
            .call = CALL_OF("'Pair','n'", DICT(KEY("first-one"), LEAF) LEAF, DICT("", "")),
            .guards = kw_format(s, "'%s'", rows[i].guard),
            .nodes = "",
            .outputs = OUTPUT(T("pair_0"))};
        kw_tensor *x = kw_zeros(s, KW_INTS(rows[i].length)), *n = kw_tensor_from(s, &rows[i].n, KW_INT64, KW_NO_INTS);
        kw_model_run(s, load_program(&p), KW_DICT({NULL, x}, {NULL, n}));
        cr_expect_eq(!kw_ok(s), rows[i].refusal != NULL, "%s: %s", rows[i].guard, kw_error_message(s));
        if (!kw_ok(s)) EXPECT_ERROR(KW_INVALID, "exported only for inputs with", rows[i].refusal ?: "");
    }
}

Test(inputs, keywords_need_their_names_where_the_order_is_in_doubt) {
    program p = {.inputs = INPUT(T("b")) INPUT(T("a")),
                 .values = "'a':" PAIR "'b':" PAIR,
                 .call = CALL_OF("'b','a'", "", DICT(KEY("b") KEY("a"), LEAF LEAF)),
                 .nodes = BINARY("sub.Tensor", T("a"), T("b"), "y")};
    kw_model *model = load_program(&p);
    kw_tensor *a = VECTOR(5, 6), *b = VECTOR(1, 1);
    EXPECT_NUMBERS(output(kw_model_run(s, model, KW_DICT({"a", a}, {NULL, b})), 0), 4, 5);
    kw_model_run(s, model, KW_DICT({NULL, a}, {NULL, b}));
    EXPECT_ERROR(KW_INVALID, "exported as keywords", "give them by name");

    p.values = "'a':" PAIR "'b':" FLOATS(INT(1), INT(1), 0);
    EXPECT_NUMBERS(output(kw_model_run(s, load_program(&p), KW_DICT({NULL, VECTOR(1)}, {NULL, a})), 0), 4, 5);
}

#define FLAT_VIEW(of) ATEN("view.default", ARG("self", T(of)) ARG("size", INTS(4)), T("y"))

Test(inputs, take_the_strides_that_the_graphs_views_need) {
    kw_tensor *x = TENSOR(KW_FLOAT32, KW_INTS(2, 2), 1, 2, 3, 4);
    kw_model *by_rows =
        load_program(&(program){.values = "'x':" FLOATS(INT(2) INT(2), INT(2) INT(1), 0), .nodes = FLAT_VIEW("x")});
    EXPECT_NUMBERS(output(kw_model_run(s, by_rows, KW_DICT({"x", kw_t(s, x)})), 0), 1, 3, 2, 4);

    kw_model *by_columns = load_program(&(program){.values = "'x':" FLOATS(INT(2) INT(2), INT(1) INT(2), 0),
                                                   .nodes = UNARY("t.default", T("x"), "t") FLAT_VIEW("t")});
    EXPECT_NUMBERS(output(kw_model_run(s, by_columns, KW_DICT({"x", x})), 0), 1, 3, 2, 4);
}

Test(inputs, a_write_reaches_the_callers_tensor) {
    const char *path = write_archive(&(program){.outputs = MUTATION("user_input", "x", "y") OUTPUT(T("w"))});
    kw_model *model = kw_model_load(s, path, KW_NO_DEVICE);
    kw_tensor *whole = TENSOR(KW_FLOAT32, KW_INTS(2, 2), 5, 6, 7, 8);
    kw_dict outputs = kw_model_run(s, model, KW_DICT({"x", kw_select(s, whole, 1, 0)}));
    cr_expect_eq(outputs.n, 1);
    EXPECT_NUMBERS(whole, 5, 6, 14, 8);

    kw_tensor *x = VECTOR(5, 6);
    kw_model_run(s, kw_model_load(s, path, kw_parse_device(s, "meta")), KW_DICT({"x", x}));
    EXPECT_NUMBERS(x, 5, 6);
}

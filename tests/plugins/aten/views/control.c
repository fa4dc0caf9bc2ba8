#include "support.h"
#include <keyway/graph.h>
#include <keyway/ops.h>
#include <math.h>

static int64_t n_live, most_live;

static void forget_token(kw_object *token) {
    (void)token;
    n_live--;
}

/* A tensor whose lifetime is counted, and which tells whether gradients were on. */
static void counted(kw_call *c) {
    static const kw_type token = {"Token", forget_token};
    kw_scope *scope = kw_call_scope(c);
    kw_tensor *t = kw_scalar_tensor(scope, kw_bool(kw_grad_enabled(scope)));
    kw_tensor_set_slot(scope, t, kw_find_slot(scope, "token"), kw_object_new(scope, &token, sizeof(kw_object)));
    if (++n_live > most_live) most_live = n_live;
    kw_return(c, t);
}

static void define_counted(kw_scope *scope) {
    kw_define(scope, "test::counted(Tensor x) -> Tensor", NULL);
    kw_register_kernel(scope, "test::counted", kw_find_key(scope, "CompositeImplicitAutograd"), counted);
}

static void start(void) {
    start_with_plugin(define_counted);
}

TestSuite(control, .init = start, .fini = close_scope);

static kw_graph *graph_taking(int n_inputs) {
    kw_graph *graph = kw_graph_new(s);
    for (int i = 0; i < n_inputs; i++) kw_graph_add_input(s, graph);
    return graph;
}

static kw_value node(kw_graph *graph, const char *op, kw_values args) {
    return kw_ref(kw_graph_add_node(s, graph, kw_find_op(s, op), args, NULL, 1));
}

static kw_graph *graph_of(int n_inputs, const char *op, kw_values args) {
    kw_graph *graph = graph_taking(n_inputs);
    kw_graph_finish(s, graph, KW_VALUES(node(graph, op, args)));
    return graph;
}

static kw_tensor *only_tensor(kw_values values) {
    EXPECT_OK();
    cr_assert_eq(values.n, 1);
    return values.at[0].tensor;
}

Test(control, cond_runs_one_branch) {
    kw_graph *negate = graph_of(1, "aten::neg", KW_VALUES(kw_ref(0)));
    kw_graph *square = graph_of(1, "aten::mul.Tensor", KW_VALUES(kw_ref(0), kw_ref(0)));
    kw_values x = KW_VALUES(kw_tensor_value(VECTOR(3)));
    EXPECT_NUMBERS(only_tensor(kw_higher_order_cond(s, kw_bool(true), negate, square, x)), -3);
    EXPECT_NUMBERS(only_tensor(kw_higher_order_cond(s, kw_tensor_value(VECTOR(0)), negate, square, x)), 9);
    kw_higher_order_cond(s, kw_tensor_value(VECTOR(0, 1)), negate, square, x);
    EXPECT_ERROR(KW_INVALID, "2 elements");
}

Test(control, while_loop_holds_only_the_latest_values) {
    /* The inputs are a count, a tensor, and the limit. */
    kw_graph *test = graph_of(3, "sym::lt", KW_VALUES(kw_ref(0), kw_ref(2)));
    kw_graph *body = graph_taking(3);
    kw_value count = node(body, "sym::add", KW_VALUES(kw_ref(0), kw_int(1)));
    kw_graph_finish(s, body, KW_VALUES(count, node(body, "test::counted", KW_VALUES(kw_ref(1)))));
    kw_values first = KW_VALUES(kw_int(0), kw_tensor_value(VECTOR(5)));

    kw_values last = kw_higher_order_while_loop(s, test, body, first, KW_VALUES(kw_int(1000)));
    EXPECT_OK();
    cr_expect_eq(last.at[0].i, 1000);
    cr_expect_eq(most_live, 2);
    cr_expect_eq(n_live, 1);

    kw_values untouched = kw_higher_order_while_loop(s, test, body, first, KW_VALUES(kw_int(0)));
    EXPECT_NUMBERS(untouched.at[1].tensor, 5);
    cr_expect_neq(untouched.at[1].tensor->storage, first.at[1].tensor->storage);

    kw_higher_order_while_loop(s, test, test, first, KW_VALUES(kw_int(1)));
    EXPECT_ERROR(KW_INVALID, "1 values", "2 are carried");
}

Test(control, grad_mode_lasts_for_the_graph_alone) {
    kw_graph *probe = graph_of(1, "test::counted", KW_VALUES(kw_ref(0)));
    kw_values x = KW_VALUES(kw_tensor_value(VECTOR(3)));
    EXPECT_NUMBERS(only_tensor(kw_higher_order_wrap_with_set_grad_enabled(s, false, probe, x)), 0);
    cr_expect(kw_grad_enabled(s));
}

static kw_values calculate(const char *name, kw_values operands) {
    return kw_invoke(s, kw_find_op(s, kw_format(s, "sym::%s", name)), operands, NULL);
}

Test(control, arithmetic_is_pythons) {
    const struct {
        const char *name;
        kw_values operands;
        kw_value want;
    } cases[] = {
        {"add", KW_VALUES(kw_bool(true), kw_bool(true)), kw_int(2)},
        {"sub", KW_VALUES(kw_int(1), kw_float(0.5)), kw_float(0.5)},
        {"truediv", KW_VALUES(kw_int(6), kw_int(3)), kw_float(2)},
        {"floordiv", KW_VALUES(kw_int(-7), kw_int(2)), kw_int(-4)},
        {"floordiv", KW_VALUES(kw_float(1), kw_float(0.1)), kw_float(9)},
        {"mod", KW_VALUES(kw_int(7), kw_int(-2)), kw_int(-1)},
        {"mod", KW_VALUES(kw_int(INT64_MIN), kw_int(-1)), kw_int(0)},
        {"mod", KW_VALUES(kw_float(-0.5), kw_int(2)), kw_float(1.5)},
        {"pow", KW_VALUES(kw_int(-2), kw_int(63)), kw_int(INT64_MIN)},
        {"pow", KW_VALUES(kw_int(-1), kw_int(INT64_MAX)), kw_int(-1)},
        {"pow", KW_VALUES(kw_int(2), kw_int(-1)), kw_float(0.5)},
        {"lshift", KW_VALUES(kw_int(-3), kw_int(2)), kw_int(-12)},
        {"rshift", KW_VALUES(kw_int(-3), kw_int(200)), kw_int(-1)},
        {"and_", KW_VALUES(kw_bool(true), kw_bool(false)), kw_bool(false)},
        {"or_", KW_VALUES(kw_bool(true), kw_int(4)), kw_int(5)},
        {"gt", KW_VALUES(kw_int((1LL << 53) + 1), kw_float(0x1p53)), kw_bool(true)},
        {"ne", KW_VALUES(kw_float(NAN), kw_float(NAN)), kw_bool(true)},
        {"sym_max", KW_VALUES(kw_int(3), kw_float(1)), kw_float(3)},
        {"sym_not", KW_VALUES(kw_bool(false)), kw_bool(true)},
        {"sym_ite", KW_VALUES(kw_bool(false), kw_int(1), kw_int(2)), kw_int(2)},
        {"trunc", KW_VALUES(kw_float(-2.9)), kw_int(-2)},
        {"sym_float", KW_VALUES(kw_int(2)), kw_float(2)},
        {"_sym_sqrt", KW_VALUES(kw_int(9)), kw_float(3)},
    };
    for (int64_t i = 0; i < KW_COUNT(cases); i++) {
        kw_values got = calculate(cases[i].name, cases[i].operands);
        EXPECT_OK();
        bool same = got.at[0].tag == cases[i].want.tag && got.at[0].i == cases[i].want.i;
        cr_expect(same, "row %" PRId64 ": %s gave %s", i, cases[i].name, kw_value_text(s, got.at[0]));
    }
}

Test(control, arithmetic_refuses_what_has_no_answer) {
    const struct {
        const char *name;
        kw_values operands;
        const char *words;
    } cases[] = {
        {"add", KW_VALUES(kw_int(INT64_MAX), kw_int(1)), "9223372036854775807"},
        {"neg", KW_VALUES(kw_int(INT64_MIN)), "overflows"},
        {"floordiv", KW_VALUES(kw_int(INT64_MIN), kw_int(-1)), "overflows"},
        {"pow", KW_VALUES(kw_int(2), kw_int(63)), "overflows"},
        {"lshift", KW_VALUES(kw_int(1), kw_int(64)), "overflows"},
        {"mod", KW_VALUES(kw_int(1), kw_int(0)), "division by zero"},
        {"truediv", KW_VALUES(kw_float(1), kw_int(0)), "division by zero"},
        {"pow", KW_VALUES(kw_int(0), kw_int(-1)), "division by zero"},
        {"_sym_sqrt", KW_VALUES(kw_int(-1)), "not real"},
        {"sym_int", KW_VALUES(kw_float(NAN)), "nan"},
        {"and_", KW_VALUES(kw_float(1), kw_int(1)), "ints and bools"},
    };
    for (int64_t i = 0; i < KW_COUNT(cases); i++) {
        calculate(cases[i].name, cases[i].operands);
        EXPECT_ERROR(KW_INVALID, cases[i].words);
    }
}

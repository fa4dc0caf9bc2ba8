/* The collectives without MPI: a vendor's kernels, Meta, tracing and CommTensor. */
#include <dlfcn.h>
#include <keyway/tracing.h>
#include <string.h>
#include <support.h>

static int waits;

/* A group of two like ranks, whose sum arrives only with the wait. */
static void begin_sum(kw_call *c) {
    if (kw_allocate_results(c)) kw_copy_(kw_call_scope(c), kw_result(c, 0), kw_arg_tensor(c, 0));
}

static void finish_sum(kw_call *c) {
    waits++;
    kw_return(c, kw_mul_scalar(kw_call_scope(c), kw_arg_tensor(c, 0), kw_int(2)));
}

static void register_vendor(kw_scope *scope) {
    kw_register_kernel(scope, "_c10d_functional::all_reduce", kw_find_key(scope, "CPU"), begin_sum);
    kw_register_kernel(scope, "_c10d_functional::wait_tensor", kw_find_key(scope, "CPU"), finish_sum);
}

static void start(void) {
    start_with_plugin(register_vendor);
}

TestSuite(operators, .init = start, .fini = close_scope);

Test(operators, a_comm_tensor_waits_once_at_its_first_use_and_not_before) {
    kw_tensor *sum = kw_group_wait_later(s, kw_c10d_functional_all_reduce(s, VECTOR(1, 2), "sum", kw_none()));
    kw_tensor *alias = kw_detach(s, sum);
    cr_expect(kw_sym_size(s, alias, 0) == 2 && waits == 0);
    EXPECT_NUMBERS(kw_neg(s, sum), -2, -4);
    cr_expect_eq(waits, 1);
    kw_add_(s, alias, sum);
    EXPECT_NUMBERS(sum, 4, 8);
    cr_expect_eq(waits, 1);
    cr_expect_null(dlsym(RTLD_DEFAULT, "MPI_Init"), "the vendor's kernels need no MPI");
}

Test(operators, meta_gives_shapes_and_checks) {
    kw_tensor *x = kw_tensor_new(s, kw_parse_device(s, "meta"), KW_INT32, KW_INTS(6, 5), NULL);
    kw_value world = kw_none();
    cr_expect_str_eq(kw_tensor_text(s, kw_c10d_functional_all_gather_into_tensor(s, x, 4, world)), "int32[24, 5]");
    cr_expect_str_eq(kw_tensor_text(s, kw_c10d_functional_reduce_scatter_tensor(s, x, "max", 3, world)), "int32[2, 5]");
    cr_expect_str_eq(kw_tensor_text(s, kw_c10d_functional_broadcast(s, x, 0, world)), "int32[6, 5]");
    kw_c10d_functional_reduce_scatter_tensor(s, x, "sum", 4, world);
    EXPECT_ERROR(KW_INVALID, "do not divide among 4 ranks");
    kw_c10d_functional_all_reduce(s, x, "avg", world);
    EXPECT_ERROR(KW_INVALID, "not defined for int32");
    kw_c10d_functional_all_reduce(s, x, "mean", world);
    EXPECT_ERROR(KW_INVALID, "sum, avg, product, min or max");
}

static kw_values sum_and_negate(kw_scope *scope, kw_tensors inputs, void *data) {
    (void)data;
    kw_tensor *sum = kw_c10d_functional_all_reduce(scope, inputs.at[0], "sum", kw_string_value("0"));
    kw_value result = kw_tensor_value(kw_neg(scope, kw_c10d_functional_wait_tensor(scope, sum)));
    kw_value list = kw_hold(scope, kw_list_value(KW_VALUES(result)));
    return (kw_values){list.list, list.n};
}

Test(operators, trace_without_communicating) {
    kw_graph *graph =
        kw_make_fx(s, (kw_procedure){sum_and_negate}, KW_TENSORS(VECTOR(0, 0)), &(kw_trace_options){.fake = true});
    EXPECT_TEXT(kw_graph_text(s, graph), "all_reduce", "wait_tensor", "neg");
    cr_expect_eq(waits, 0);
    kw_values results = kw_graph_run(s, graph, KW_VALUES(kw_tensor_value(VECTOR(1, 3))));
    EXPECT_OK();
    EXPECT_NUMBERS(results.at[0].tensor, -2, -6);
}

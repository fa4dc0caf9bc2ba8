/* Archives that load, and what their graphs compute. */
#include "builder.h"

#include <math.h>
#include <unistd.h>

TestSuite(models, .init = start_runtime, .fini = close_scope);

#define TENSORS(names) "{'as_tensors':[" names "]},"
#define NAMED(name) "{'name':'" name "'},"
#define SCALED(by) GRAPH(T("x"), BINARY("mul.Tensor", T("x"), INT(by), "y"), T("y"))
#define JUST(name) UNNAMED(TENSORS(NAMED(name)))
#define COND(pred) HIGHER("cond", UNNAMED(pred) UNNAMED(SCALED(2)) UNNAMED(SCALED(3)) JUST("x"), T("y"))
#define OF_A_AND_B(nodes) GRAPH(T("a") T("b"), nodes, T("c"))
#define A_AND_B(op) OF_A_AND_B(BINARY(op, T("a"), T("b"), "c"))
#define SUM_IS_UNDER_40 OF_A_AND_B(UNARY("sum.default", T("a"), "sum") BINARY("lt.Scalar", T("sum"), INT(40), "c"))
#define ON_THE_GPU ARG("dtype", "{'as_scalar_type':7}") ARG("device", "{'as_device':{'type':'cuda','index':3}}")
#define SIZE_OF_X ATEN("sym_size.int", ARG("self", T("x")) ARG("dim", INT(0)), SYM("n"))

/* Each is run on x = [10, 20], and w is [1, 2] unless the row says otherwise. */
static const struct {
    const char *what;
    program program;
    double want[2];
} cases[] = {
    {"stored, and not aligned", {0}, {10, 40}},
    {"deflated", {.deflated = true}, {10, 40}},
    {"zipped from inside its folder", {.folder = ""}, {10, 40}},
    {"zipped from further out", {.folder = "a/b/", .edits = {{"byteorder", "little\n"}}}, {10, 40}},
    {"a strided weight with an offset", {.weights = WEIGHT("w", "weight_0", FLOATS(INT(2), INT(3), 2))}, {30, 120}},
    {"a weight saved without data", {.weights = WEIGHT("w", "empty", PAIR)}, {0, 0}},
    {"an input fixed at export",
     {.inputs = "{'constant_input':{'name':'k'}}," INPUT(T("x")) STATE("tensor_constant", "w")},
     {10, 40}},
    {"arguments go by name, and defaults fill in",
     {.nodes = ATEN("sub.Tensor", ARG("other", T("w")) ARG("self", T("x")), T("y"))},
     {9, 18}},
    {"a float that JSON lacks",
     {.nodes = BINARY("mul.Tensor", T("x"), "{'as_float':'-Infinity'}", "y")},
     {-INFINITY, -INFINITY}},
    {"an integer that a double cannot hold",
     {.nodes = NODE("_operator.sub", ARG("a", INT(9223372036854775807)) ARG("b", INT(9223372036854775804)), SYM("n"))
          BINARY("mul.Tensor", T("x"), SYM("n"), "y")},
     {30, 60}},
    {"a size inside a list, and another machine's device",
     {.nodes = SIZE_OF_X ATEN("ones.default", ARG("size", "{'as_sym_ints':[{'as_name':'n'}]}") ON_THE_GPU, T("y"))},
     {1, 1}},
    {"lists of results and of tensors",
     {.nodes = ATEN("split.Tensor", ARG("self", T("x")) ARG("split_size", INT(1)), TENSORS(NAMED("a") NAMED("b")))
          ATEN("cat.default", ARG("tensors", TENSORS(NAMED("b") NAMED("a"))), T("y"))},
     {20, 10}},
    {"cond, taken", {.nodes = COND(BOOL(true))}, {20, 40}},
    {"cond, on a computed size",
     {.nodes = SIZE_OF_X NODE("_operator.gt", ARG("a", SYM("n")) ARG("b", INT(2)), "{'as_sym_bool':{'as_name':'p'}}")
          COND("{'as_sym_bool':{'as_name':'p'}}")},
     {30, 60}},
    {"while_loop adds w until the sum reaches 40",
     {.nodes =
          HIGHER("while_loop", UNNAMED(SUM_IS_UNDER_40) UNNAMED(A_AND_B("add.Tensor")) JUST("x") JUST("w"), T("y"))},
     {14, 28}},
    {"one trailing operand", {.nodes = NO_GRAD(SCALED(5), UNNAMED(T("x")), "y")}, {50, 100}},
    {"two trailing operands", {.nodes = NO_GRAD(A_AND_B("sub.Tensor"), UNNAMED(T("x")) UNNAMED(T("w")), "y")}, {9, 18}},
};

Test(models, compute_what_their_graphs_say) {
    for (int64_t i = 0; i < KW_COUNT(cases); i++) {
        kw_model *model = load_program(&cases[i].program);
        kw_dict outputs = kw_model_run(s, model, KW_DICT({"x", VECTOR(10, 20)}));
        cr_assert(kw_ok(s), "%s: %s", cases[i].what, kw_error_message(s));
        const char *difference = numbers_differ(output(outputs, 0), (kw_floats){cases[i].want, 2}, 0);
        cr_expect_null(difference, "%s: %s", cases[i].what, difference);
    }
}

Test(models, numbers_and_none_keep_their_places_among_the_outputs) {
    kw_model *model =
        load_program(&(program){.nodes = SIZE_OF_X, .outputs = OUTPUT(NONE) OUTPUT(SYM("n")) OUTPUT(FLOAT(0.1))});
    kw_dict outputs = kw_model_run(s, model, KW_DICT({"x", VECTOR(10, 20)}));
    cr_expect_null(output(outputs, 0));
    EXPECT_TENSOR(output(outputs, 1), TENSOR(KW_INT64, KW_NO_INTS, 2), 0);
    EXPECT_TENSOR(output(outputs, 2), TENSOR(KW_FLOAT64, KW_NO_INTS, 0.1), 0);
}

Test(models, tied_weights_are_loaded_once) {
    kw_model *model = load_program(
        &(program){.inputs = STATE("parameter", "w") STATE("parameter", "same") STATE("buffer", "tail") INPUT(T("x")),
                   .weights = WEIGHT("w", "weight_0", PAIR) WEIGHT("same", "weight_0", PAIR)
                       WEIGHT("tail", "weight_0", FLOATS(INT(2), INT(1), 4)),
                   .deflated = true});
    EXPECT_OK();
    kw_tensor *w = kw_dict_get(s, model->parameters, "w");
    kw_tensor *tail = kw_dict_get(s, model->buffers, "tail");
    cr_expect_eq(kw_dict_get(s, model->parameters, "same"), w);
    cr_expect_eq(tail->storage, w->storage);
    EXPECT_NUMBERS(tail, 5, 6);
}

Test(models, the_graph_takes_parameters_first_and_keeps_its_names) {
    kw_model *model = load_program(&(program){.inputs = INPUT(T("x")) STATE("parameter", "w")});
    EXPECT_OK();
    kw_ints inputs = kw_graph_inputs(model->graph);
    cr_assert_eq(inputs.n, 2);
    cr_expect_str_eq(kw_graph_value_name(model->graph, inputs.at[0]), "w");
    cr_expect_str_eq(kw_graph_value_name(model->graph, inputs.at[1]), "x");
    cr_expect_str_eq(kw_graph_value_name(model->graph, kw_graph_outputs(model->graph).at[0].i), "y");
}

Test(models, weights_that_pytorch_saved_are_mapped) {
    kw_model *model = kw_model_load(s, SOURCE_DIR "/tools/examples/digits/model.pt2", KW_NO_DEVICE);
    EXPECT_OK();
    uintptr_t weight = (uintptr_t)kw_data(kw_dict_get(s, model->parameters, "hidden.weight"));
    char *line = (char *)shell("grep digits/model.pt2 /proc/%d/maps", getpid()).output;
    uintptr_t start = strtoull(line, &line, 16);
    cr_assert_eq(*line, '-');
    cr_expect(start <= weight && weight < strtoull(line + 1, NULL, 16));
}

Test(models, meta_never_reads_the_weights) {
    size_t n;
    char *bytes = file_bytes(write_archive(&(program){.deflated = true}), &n);
    char *first_data = (char *)memmem(bytes, n, "weight_0", strlen("weight_0")) + strlen("weight_0");
    first_data[2] ^= 0x55;
    const char *path = scratch_file("damaged.pt2", bytes, n);
    kw_model_load(s, path, KW_NO_DEVICE);
    EXPECT_ERROR(KW_INVALID, "weight_0", "does not unpack");

    kw_device meta = kw_parse_device(s, "meta");
    kw_tensor *y = output(kw_model_run(s, kw_model_load(s, path, meta), KW_DICT({"x", VECTOR(1, 2)})), 0);
    EXPECT_OK();
    cr_expect_eq(y->device.key, meta.key);
    cr_expect_str_eq(kw_ints_text(s, kw_sizes(y)), "[2]");
}

Test(models, the_models_device_is_the_default_only_while_it_runs) {
    const char *path = write_archive(&(program){.nodes = ATEN("ones.default", ARG("size", INTS(3)), T("y"))});
    kw_device meta = kw_parse_device(s, "meta");
    kw_tensor *y = output(kw_model_run(s, kw_model_load(s, path, meta), KW_DICT({"x", VECTOR(1, 2)})), 0);
    cr_expect_eq(y->device.key, meta.key);
    cr_expect_eq(kw_ones(s, KW_INTS(1))->device.key, kw_host_device().key);
}

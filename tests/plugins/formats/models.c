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

static bool is_mapped_from(const kw_tensor *t, const char *path) {
    char *line = (char *)shell("grep %s /proc/%d/maps", path, getpid()).output;
    uintptr_t start = strtoull(line, &line, 16), address = (uintptr_t)kw_data(t);
    return *line == '-' && start <= address && address < strtoull(line + 1, NULL, 16);
}

Test(models, weights_are_mapped_only_for_those_who_ask) {
    const char *path = SOURCE_DIR "/tools/examples/digits/model.pt2";
    for (int asks = 0; asks < 2; asks++) {
        kw_set_mmap(s, asks);
        kw_model *model = kw_model_load(s, path, KW_NO_DEVICE);
        EXPECT_OK();
        cr_expect_eq(is_mapped_from(kw_dict_get(s, model->parameters, "hidden.weight"), "digits/model.pt2"), asks);
    }
}

Test(models, own_their_weights_whatever_becomes_of_the_file) {
    const char *path = write_archive(&(program){0});
    kw_model *model = kw_model_load(s, path, KW_NO_DEVICE);
    cr_assert_eq(shell("dd if=/dev/zero of=%s bs=1k count=4 conv=notrunc && truncate -s 0 %s", path, path).status, 0);
    EXPECT_NUMBERS(output(kw_model_run(s, model, KW_DICT({"x", VECTOR(3, 4)})), 0), 3, 8);
}

Test(models, a_flipped_bit_of_a_weight_is_found) {
    size_t n;
    char *bytes = file_bytes(write_archive(&(program){0}), &n);
    *(char *)memmem(bytes, n, (float[]){1, 2}, 2 * sizeof(float)) ^= 1;
    kw_model_load(s, scratch_file("flipped.pt2", bytes, n), KW_NO_DEVICE);
    EXPECT_ERROR(KW_INVALID, "weight_0", "checksum");
}

Test(models, the_weights_that_keyway_writes_are_aligned) {
    kw_graph *graph = kw_graph_new(s);
    kw_tensor *x = VECTOR(1, 2, 3);
    kw_graph_label(s, graph, kw_graph_add_input(s, graph), "x", kw_tensor_value(x));
    kw_graph_add_node(s, graph, kw_find_op(s, "aten::mul.Tensor"), KW_VALUES(kw_ref(0), kw_tensor_value(x)), NULL, 1);
    kw_graph_label(s, graph, 1, "y", kw_tensor_value(x));
    kw_graph_finish(s, graph, KW_VALUES(kw_ref(1)));
    kw_graph_save(s, scratch_path("aligned.pt2"), graph, NULL);
    kw_set_mmap(s, true);
    kw_model *model = kw_model_load(s, scratch_path("aligned.pt2"), KW_NO_DEVICE);
    EXPECT_OK();
    cr_expect(is_mapped_from(model->constants.at[0].tensor, "aligned.pt2"));
    cr_expect_eq((uintptr_t)kw_data(model->constants.at[0].tensor) % 64, 0);
}

Test(models, of_several_programs_only_the_one_called_model_runs) {
    const member_edit other = {"models/other.json", "{}"};
    EXPECT_NUMBERS(output(kw_model_run(s, load_program(&(program){.edits = {other}}), KW_DICT({"x", VECTOR(3, 4)})), 0),
                   3, 8);
    load_program(&(program){.edits = {other, {"models/model.json", NULL}, {"models/third.json", "{}"}}});
    EXPECT_ERROR(KW_INVALID, "other", "third");
}

Test(models, an_autocast_region_counts_only_for_the_files_own_device) {
#define REGION(type)                                                                                                   \
    HIGHER("wrap_with_autocast",                                                                                       \
           UNNAMED("{'as_string':'" type "'},") UNNAMED("{'as_scalar_type':13},") UNNAMED(BOOL(true)) UNNAMED(NONE)    \
               UNNAMED(GRAPH(T("a"), BINARY("matmul.default", T("a"), T("a"), "b"), T("b"))) UNNAMED(T("x")),          \
           T("y"))
    kw_dict inputs = KW_DICT({"x", VECTOR(1, 2)});
    cr_expect_eq(output(kw_model_run(s, load_program(&(program){.nodes = REGION("cpu")}), inputs), 0)->dtype,
                 KW_BFLOAT16);
    cr_expect_eq(output(kw_model_run(s, load_program(&(program){.nodes = REGION("cuda")}), inputs), 0)->dtype,
                 KW_FLOAT32);
    EXPECT_OK();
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

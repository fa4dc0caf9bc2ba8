/* When a backend's graph entry is used, seen from one that claims everything and runs it node by node. */
#include "fixture.h"

#include <keyway/autocast.h>
#include <keyway/autograd.h>
#include <keyway/compiler.h>
#include <keyway/hooks.h>
#include <string.h>

static int n_compiled, n_program_runs;
static kw_status refusal;
static bool gives_a_number;
static char compiled_ops[256];

static kw_object *compile(kw_scope *scope, const kw_graph *graph, kw_device device) {
    (void)device;
    n_compiled++;
    char *end = compiled_ops + strlen(compiled_ops);
    for (int64_t i = 0; i < kw_graph_node_count(graph) && n_compiled < 5; i++) {
        end = stpcpy(stpcpy(end, kw_op_name(kw_graph_node(graph, i)->op) + strlen("aten::")), " ");
    }
    if (n_compiled < 5) stpcpy(end, "| ");
    if (refusal) kw_fail(scope, refusal, "it will not");
    return (kw_object *)graph;
}

static kw_values run(kw_scope *scope, kw_object *program, kw_values inputs) {
    n_program_runs++;
    if (gives_a_number) return outputs_of(scope, KW_TENSORS(kw_sum(scope, inputs.at[0].tensor)));
    return kw_graph_run(scope, (const kw_graph *)program, inputs);
}

static void add_whole(kw_scope *scope) {
    kw_backend backend = heap_backend("whole", NULL);
    backend.compile = compile;
    backend.run = run;
    backend.plain_runs = 1;
    kw_add_backend(scope, &backend);
}

static void start(void) {
    start_with_plugin(add_whole);
}

TestSuite(entry, .init = start, .fini = close_scope);

static const kw_model *model_of(kw_values (*call)(kw_scope *, kw_tensors, void *), kw_tensor *x) {
    return kw_model_load(s, save_model((kw_procedure){call}, KW_TENSORS(x)), kw_parse_device(s, "whole"));
}

/* -x * |w|, for w = [-2, 3]. */
static kw_values scale(kw_scope *scope, kw_tensors inputs, void *unused) {
    (void)unused;
    kw_tensor *factor = kw_abs(scope, kw_tensor_from(scope, (float[]){-2, 3}, KW_FLOAT32, KW_INTS(2)));
    return outputs_of(scope, KW_TENSORS(kw_neg(scope, kw_mul(scope, inputs.at[0], factor))));
}

static const kw_model *compiled_model(void) {
    const kw_model *model = model_of(scale, VECTOR(1, 1));
    for (int i = 0; i < 3; i++) EXPECT_NUMBERS(run_on(model, VECTOR(i, 1)).at[0].tensor, -2 * i, -3);
    return model;
}

Test(entry, constants_are_folded_and_the_rest_is_compiled_once) {
    compiled_model();
    cr_expect_str_eq(compiled_ops, "mul.Tensor neg | ");
    cr_expect_eq(n_compiled, 1);
    cr_expect_eq(n_program_runs, 2);
}

Test(entry, an_output_of_the_wrong_shape_names_the_backend) {
    const kw_model *model = compiled_model();
    gives_a_number = true;
    kw_model_run(s, model, KW_DICT({NULL, VECTOR(1, 1)}));
    EXPECT_ERROR(KW_INTERNAL, "\"whole\" gave float32[] in place of float32[2]");
}

static void pass_on(kw_call *c) {
    kw_hook_forward(c);
}

static void push_mode(const kw_model *model) {
    static const kw_mode mode = {sizeof mode, "Passing", .dispatch = pass_on};
    (void)model;
    kw_push_mode(s, &mode, NULL);
}

static void push_function_mode(const kw_model *model) {
    static const kw_mode mode = {sizeof mode, "Passing", .function = pass_on};
    (void)model;
    kw_push_mode(s, &mode, NULL);
}

static void start_autocast(const kw_model *model) {
    kw_set_autocast(s, model->device, KW_BFLOAT16);
}

static void train(const kw_model *model) {
    kw_set_requires_grad(s, model->constants.at[0].tensor, true);
}

static void turn_off(const kw_model *model) {
    (void)model;
    kw_set_optimize(s, false);
}

Test(entry, no_program_runs_while_anything_could_miss_an_operator) {
    void (*const watchers[])(const kw_model *) = {push_mode, push_function_mode, start_autocast, turn_off, train};
    const kw_model *model = compiled_model();
    kw_scope *outer = s, inner = kw_scope_within(outer);
    s = &inner;
    for (int i = 0; i < KW_COUNT(watchers); i++) {
        for (int warm = 0; warm < 2; warm++) run_on(model, VECTOR(1, 1));
        int before = n_program_runs;
        run_on(model, VECTOR(1, 1));
        cr_expect_eq(n_program_runs, before + 1, "before watcher %d", i);
        watchers[i](model);
        for (int again = 0; again < 3; again++) EXPECT_NUMBERS(run_on(model, VECTOR(1, 1)).at[0].tensor, -2, -3);
        cr_expect_eq(n_program_runs, before + 1, "under watcher %d", i);
        kw_scope_reset(s);
    }
    kw_scope_close(&inner);
    s = outer;
}

Test(entry, an_input_with_a_layers_key_runs_node_by_node) {
    const kw_model *model = compiled_model();
    kw_tensor *x = kw_to_device(s, VECTOR(1, 1), model->device, KW_FLOAT32);
    EXPECT_NUMBERS(run_on(model, kw__neg_view(s, x)).at[0].tensor, 2, 3);
    cr_expect(kw_requires_grad(s, run_on(model, kw_set_requires_grad(s, x, true)).at[0].tensor));
    cr_expect_eq(n_program_runs, 2);
}

Test(entry, weights_that_change_between_all_runs_are_never_compiled) {
    const kw_model *model = model_of(scale, VECTOR(1, 1));
    for (int i = 1; i < 5; i++) {
        kw_sub_(s, model->constants.at[0].tensor, kw_scalar(s, 10));
        EXPECT_NUMBERS(run_on(model, VECTOR(1, 0)).at[0].tensor, -2 - 10 * i, 0);
    }
    cr_expect_eq(n_compiled, 0);
}

static kw_values negate_positives(kw_scope *scope, kw_tensors inputs, void *unused) {
    (void)unused;
    kw_tensor *positives = kw_masked_select(scope, inputs.at[0], kw_gt_scalar(scope, inputs.at[0], kw_int(0)));
    kw_tensor *negatives = kw_neg(scope, positives);
    return outputs_of(scope, KW_TENSORS(negatives, kw_abs(scope, kw_sum(scope, negatives))));
}

Test(entry, a_program_gets_only_the_shapes_that_it_was_compiled_for) {
    const kw_model *model = model_of(negate_positives, VECTOR(1, 2, 3));
    for (int i = 0; i < 2; i++) EXPECT_NUMBERS(run_on(model, VECTOR(1, 0, 3)).at[0].tensor, -1, -3);
    cr_expect_str_eq(compiled_ops, "gt.Scalar | neg sum abs | ");
    cr_expect_eq(n_program_runs, 2);
    EXPECT_NUMBERS(run_on(model, VECTOR(0, 0, 3)).at[0].tensor, -3);
    cr_expect_eq(n_program_runs, 3);

    EXPECT_NUMBERS(run_on(model, VECTOR(0, 2, 0)).at[1].tensor, 2);
    cr_expect_str_eq(compiled_ops, "gt.Scalar | neg sum abs | neg sum abs | ");
    cr_expect_eq(n_program_runs, 5);
}

static kw_values add_noise(kw_scope *scope, kw_tensors inputs, void *unused) {
    (void)unused;
    kw_tensor *noise = kw_sin(scope, kw_randn(scope, KW_INTS(4)));
    return outputs_of(scope, KW_TENSORS(kw_add(scope, inputs.at[0], noise)));
}

Test(entry, random_numbers_are_not_folded) {
    const kw_model *model = model_of(add_noise, VECTOR(0));
    run_on(model, VECTOR(0));
    kw_tensor *second = run_on(model, VECTOR(0)).at[0].tensor;
    cr_expect_not_null(tensors_differ(run_on(model, VECTOR(0)).at[0].tensor, second, 0));
    cr_expect_eq(n_program_runs, 2);
}

Test(entry, a_compilers_error_fails_the_run_unless_it_only_lacks_memory) {
    const kw_model *model = model_of(scale, VECTOR(1, 1));
    run_on(model, VECTOR(1, 1));
    refusal = KW_DEVICE_ERROR;
    run_on(model, VECTOR(1, 1));
    EXPECT_ERROR(KW_DEVICE_ERROR, "compiling for whole", "it will not");
    refusal = KW_OUT_OF_MEMORY;
    for (int i = 0; i < 4; i++) EXPECT_NUMBERS(run_on(model, VECTOR(1, 1)).at[0].tensor, -2, -3);
    cr_expect_eq(n_compiled, 2);
    cr_expect_eq(n_program_runs, 0);
}

static void run_batches(const kw_model *model, int64_t first, int64_t end) {
    for (int64_t batch = first; batch < end; batch++) {
        kw_tensor *images = kw_to(s, kw_mul(s, kw_rand(s, KW_INTS(batch, 8, 8)), kw_scalar(s, 16)), KW_UINT8);
        EXPECT_NO_DIFFERENCE(optimized_runs_differ(model, images));
    }
}

Test(entry, each_shape_has_its_own_programs_and_the_least_recently_used_go) {
    const kw_model *model =
        kw_model_load(s, SOURCE_DIR "/tools/examples/digits/model.pt2", kw_parse_device(s, "whole"));
    run_batches(model, 2, 22);
    run_batches(model, 2, 22);
    cr_expect_eq(n_compiled, 20);
    run_batches(model, 22, 62);
    run_batches(model, 52, 62);
    cr_expect_eq(n_compiled, 60);
    run_batches(model, 2, 3);
    cr_expect_eq(n_compiled, 61);
}

Test(entry, a_node_that_takes_an_integer_input_is_not_offered) {
    kw_graph *graph = kw_graph_new(s);
    kw_value x = kw_ref(kw_graph_add_input(s, graph)), n = kw_ref(kw_graph_add_input(s, graph));
    x = kw_ref(kw_graph_add_node(s, graph, kw_find_op(s, "aten::mul.Scalar"), KW_VALUES(x, n), NULL, 1));
    kw_graph_finish(s, graph,
                    KW_VALUES(kw_ref(kw_graph_add_node(s, graph, kw_find_op(s, "aten::neg"), KW_VALUES(x), NULL, 1))));
    kw_program *program = kw_compile(s, graph, 0);
    kw_value input = kw_tensor_value(kw_to_device(s, VECTOR(1, 2), kw_parse_device(s, "whole"), KW_FLOAT32));
    for (int i = 0; i < 5; i++)
        EXPECT_NUMBERS(kw_program_run(s, program, KW_VALUES(input, kw_int(i))).at[0].tensor, -i, -2 * i);
    cr_expect_str_eq(compiled_ops, "neg | ");
}

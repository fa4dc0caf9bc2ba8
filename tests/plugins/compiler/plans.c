/* What a plan leaves out or joins, so that a device has less to launch. */
#include "fixture.h"

#include <keyway/private/models.h>
#include <string.h>

static kw_device device;

static void start(void) {
    start_runtime();
    device = kw_parse_device(s, "opencl");
    if (kw_device_count(device.key) == 0) cr_skip_test("there is no opencl device");
}

TestSuite(plans, .init = start, .fini = close_scope);

/* The steps of every run but the first. */
static const char *checked_plan(kw_values (*call)(kw_scope *, kw_tensors, void *), void *data, kw_tensor *x) {
    const kw_model *model = kw_model_load(s, save_model((kw_procedure){call, data}, KW_TENSORS(x)), device);
    const char *why = optimized_runs_differ(model, kw_to_device(s, x, device, x->dtype));
    cr_assert_null(why, "%s", why);
    return strstr(kw_models_table(s)->plan_text(s, model), "temporaries");
}

static int count(const char *text, const char *word) {
    const char *found = strstr(text, word);
    return found ? 1 + count(found + 1, word) : 0;
}

static kw_values pick(kw_scope *scope, kw_tensors inputs, void *unused) {
    (void)unused;
    kw_tensor *rows = kw_tensor_from(scope, (int64_t[]){0, -1}, KW_INT64, KW_INTS(2));
    kw_tensor *columns = kw_tensor_from(scope, (int64_t[]){2, -3}, KW_INT64, KW_INTS(2));
    return outputs_of(scope, KW_TENSORS(kw_index(scope, inputs.at[0], KW_TENSORS(rows, columns))));
}

Test(plans, arithmetic_on_constant_indices_is_done_once) {
    const char *plan = checked_plan(pick, NULL, draw_tensor(s, KW_INTS(4, 3)));
    cr_expect(count(plan, "prim::") == 1, "%s", plan);
}

Test(plans, a_constant_index_out_of_range_fails_every_run) {
    kw_tensor *sample = kw_to_device(s, draw_tensor(s, KW_INTS(4, 3)), device, KW_FLOAT32);
    kw_graph *graph = kw_graph_new(s);
    kw_value index = kw_tensor_value(kw_to_device(s, TENSOR(KW_INT64, KW_INTS(2), 0, 3), device, KW_INT64));
    kw_value picked =
        add_call(graph, "aten::index.Tensor", KW_VALUES(add_input(graph), kw_list_value(KW_VALUES(index, index))));
    kw_graph_finish(s, graph, KW_VALUES(picked));
    kw_program *program = kw_compile(s, graph, 0);
    for (int run = 0; run < 3; run++) {
        kw_to_host(s, run_program(program, sample));
        EXPECT_ERROR(KW_INVALID, "index 3");
    }
}

static kw_values project(kw_scope *scope, kw_tensors inputs, void *unused) {
    (void)unused;
    kw_tensor *parts[3];
    for (int i = 0; i < KW_COUNT(parts); i++) {
        kw_tensor *weight = draw_tensor(scope, KW_INTS(5, 3));
        parts[i] = kw_linear_ex(scope, inputs.at[0], weight, draw_tensor(scope, KW_INTS(5)));
    }
    return outputs_of(scope, KW_TENSORS(kw_addcmul(scope, parts[0], parts[1], parts[2])));
}

Test(plans, three_small_products_of_one_input_are_one) {
    const char *plan = checked_plan(project, NULL, draw_tensor(s, KW_INTS(4, 3)));
    cr_expect(count(plan, "fused::linear") == 1, "%s", plan);
}

/* The second copy may read what the first has written, through a reshape that copies. */
static kw_values write_twice(kw_scope *scope, kw_tensors inputs, void *reads_first) {
    kw_tensor *x = inputs.at[0], *keys = kw_neg(scope, x), *values = kw_exp(scope, x);
    kw_copy_(scope, kw_narrow(scope, keys, 0, 0, 2), kw_narrow(scope, x, 0, 2, 2));
    kw_tensor *source = reads_first ? kw_reshape(scope, kw_t(scope, keys), kw_sizes(x)) : x;
    kw_copy_(scope, kw_narrow(scope, values, 0, 1, 2), kw_narrow(scope, source, 0, 0, 2));
    return outputs_of(scope, KW_TENSORS(keys, values));
}

Test(plans, two_copies_are_one_call_unless_something_reads_in_between) {
    kw_tensor *x = draw_tensor(s, KW_INTS(4, 3));
    cr_expect_eq(count(checked_plan(write_twice, NULL, x), "_foreach_copy_"), 1);
    cr_expect_eq(count(checked_plan(write_twice, x, x), "_foreach_copy_"), 0);
}

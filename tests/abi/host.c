/* A program that is frozen with the headers. It passes each kind of struct to the library and back, through the example
 * backend `sim` and the template's layer `acme`, and fails if any answer is wrong. */
#include <keyway/autograd.h>
#include <keyway/formats.h>
#include <keyway/func.h>
#include <keyway/keyway.h>
#include <stdio.h>

static kw_tensor *vector(kw_scope *s, float a, float b, float c) {
    return kw_tensor_from(s, (const float[]){a, b, c}, KW_FLOAT32, KW_INTS(3));
}

static kw_tensor *on_sim(kw_scope *s, kw_tensor *t) {
    return kw_to_device(s, t, kw_parse_device(s, "sim:0"), t->dtype);
}

static void expect(kw_scope *s, const char *what, kw_tensor *got, kw_tensor *want) {
    bool agree = kw_allclose_ex(s, kw_to_host(s, got), want, 1e-4, 1e-4, false);
    KW_CHECK(s, agree, "%s: got %s, not %s", what, kw_repr(s, got), kw_repr(s, want));
}

static kw_tensors sum_of_squares(kw_scope *s, kw_tensors inputs, void *unused) {
    (void)unused;
    kw_tensor *squares = kw_mul(s, inputs.at[0], inputs.at[0]);
    return kw_outputs(s, KW_TENSORS(kw_sum(s, squares)));
}

static void check_operators_and_gradients(kw_scope *s) {
    kw_tensor *x = on_sim(s, vector(s, 3, 1, 2));
    expect(s, "sort", kw_sort(s, x).at[0], vector(s, 1, 2, 3));

    kw_closure gradient = kw_func_grad(s, (kw_closure){sum_of_squares}, NULL);
    expect(s, "grad", kw_output(s, kw_apply(s, gradient, KW_TENSORS(x)), 0), vector(s, 6, 2, 4));

    kw_tensors loss = sum_of_squares(s, KW_TENSORS(kw_set_requires_grad(s, x, true)), NULL);
    kw_backward_options options = {sizeof options, .retain_graph = true};
    for (int pass = 0; pass < 2; pass++) kw_backward_ex(s, loss, KW_TENSORS(x), &options);
    expect(s, "backward", kw_tensor_grad(s, x), vector(s, 12, 4, 8));
}

static kw_tensor *run_model(kw_scope *s, const char *model, const char *inputs, const char *device) {
    kw_model *loaded = kw_model_load(s, model, kw_parse_device(s, device));
    return kw_dict_get(s, kw_model_run(s, loaded, kw_read_tensors(s, inputs)), "output_0");
}

static void check_layer_has_counted(kw_scope *s) {
    kw_values count = kw_invoke(s, kw_find_op(s, "acme::calls"), (kw_values){0}, NULL);
    KW_CHECK(s, count.at[0].i > 0, "the layer has seen no call");
}

int main(int argc, char **argv) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    if (KW_CHECK(s, argc == 3, "usage: host MODEL.pt2 INPUTS.safetensors")) {
        kw_start(s, &(kw_start_options){sizeof(kw_start_options), .settings = KW_NAMES("sim.fallback=error")});
        check_operators_and_gradients(s);
        kw_tensor *on_cpu = run_model(s, argv[1], argv[2], "cpu");
        expect(s, "the model", run_model(s, argv[1], argv[2], "sim:0"), on_cpu);
        check_layer_has_counted(s);
    }
    bool failed = !kw_ok(s);
    if (failed) fprintf(stderr, "%s\n", kw_error_message(s));
    kw_scope_close(s);
    return failed;
}

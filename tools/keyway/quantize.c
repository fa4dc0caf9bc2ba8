/* `keyway quantize`: makes an int8 model of a float one, and reports what that saves and costs. */
#include "run/run.h"

#include <keyway/keyway.h>
#include <keyway/quantize.h>
#include <keyway/shapes.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>

/* The calibration inputs, in the model's order. Each has `n_batches` times the rows that the model takes. */
typedef struct samples {
    const kw_model *model;
    kw_tensor **tensors;
    int64_t n_batches;
} samples;

static samples read_samples(kw_scope *s, const invocation *line, const kw_model *model) {
    kw_dict given = read_inputs(s, option_values(s, line, "calibrate"));
    samples all = {model, kw_alloc(s, model->n_inputs + 1, sizeof *all.tensors)};
    (void)KW_CHECK(s, given.n == model->n_inputs, "the model takes %" PRId64 " inputs, but --calibrate gives %" PRId64,
                   model->n_inputs, given.n);
    for (int64_t i = 0; i < model->n_inputs && kw_ok(s); i++) {
        const kw_input *input = &model->inputs[i];
        kw_tensor *t = all.tensors[i] = given.at[i].name ? kw_dict_get(s, given, input->name) : given.at[i].tensor;
        int64_t rows = input->sizes.n > 0 ? input->sizes.at[0] : 0;
        if (i == 0 && rows > 0) all.n_batches = kw_size(s, t, 0) / rows;
        (void)KW_CHECK(s, all.n_batches > 0 && t->dim > 0 && t->sizes[0] == all.n_batches * rows,
                       "the input \"%s\" is %s, but must be whole batches of %s, as many as any other input has",
                       input->name, kw_tensor_text(s, t), input->text);
    }
    return all;
}

/* Copies, as a model may write to its inputs. */
static kw_dict batch_of(kw_scope *s, samples all, int64_t batch) {
    kw_named_tensor *inputs = kw_alloc(s, all.model->n_inputs + 1, sizeof *inputs);
    for (int64_t i = 0; i < all.model->n_inputs && inputs; i++) {
        int64_t rows = all.model->inputs[i].sizes.at[0];
        inputs[i] = (kw_named_tensor){all.model->inputs[i].name,
                                      kw_clone(s, kw_narrow(s, all.tensors[i], 0, batch * rows, rows))};
    }
    return (kw_dict){inputs, inputs ? all.model->n_inputs : 0};
}

static kw_values batch_values(kw_scope *s, samples all, int64_t batch) {
    kw_dict inputs = batch_of(s, all, batch);
    kw_value *values = kw_alloc(s, inputs.n + 1, sizeof *values);
    for (int64_t i = 0; i < inputs.n && values; i++) values[i] = kw_tensor_value(inputs.at[i].tensor);
    return (kw_values){values, inputs.n};
}

static void quantize(kw_scope *s, samples all, kw_activations activations, bool fuses, const char *path) {
    kw_model_run(s, all.model, batch_of(s, all, 0)); /* Checks the inputs, which a bare graph does not. */
    kw_graph *graph = kw_quantize_prepare(s, all.model, batch_values(s, all, 0), activations);
    kw_scope step = kw_scope_within(s);
    for (int64_t batch = 0; activations != KW_FLOAT_ACTIVATIONS && batch < all.n_batches && kw_ok(&step); batch++) {
        kw_graph_run(&step, graph, batch_values(&step, all, batch));
        kw_scope_reset(&step);
    }
    kw_scope_close(&step);
    graph = kw_quantize_convert(s, graph);
    if (fuses) graph = kw_quantize_fuse(s, graph);
    kw_graph_save(s, path, kw_quantize_describe(s, graph, batch_values(s, all, 0)), NULL);
}

typedef struct error {
    double squared_difference, squared_norm, lowest_cosine;
} error;

static double dot(kw_scope *s, kw_tensor *a, kw_tensor *b) {
    return kw_as_float(kw_item(s, kw_sum(s, kw_mul(s, a, b))));
}

static void add_error(kw_scope *s, error *e, kw_tensor *got, kw_tensor *want) {
    got = kw_to(s, got, KW_FLOAT64);
    want = kw_to(s, want, KW_FLOAT64);
    kw_tensor *difference = kw_sub(s, got, want);
    double squared_norm = dot(s, want, want), squared_difference = dot(s, difference, difference);
    double norms = sqrt(dot(s, got, got) * squared_norm);
    double cosine = squared_difference == 0 ? 1 : dot(s, got, want) / norms;
    if (!(cosine >= e->lowest_cosine) && !isnan(e->lowest_cosine)) e->lowest_cosine = cosine;
    e->squared_difference += squared_difference;
    e->squared_norm += squared_norm;
}

/* Of the file as it was saved. */
static void report_errors(kw_scope *s, samples all, const char *path) {
    const kw_model *quantized = kw_model_load(s, path, kw_host_device());
    int64_t n = kw_graph_outputs(all.model->graph).n;
    error *errors = kw_alloc(s, n + 1, sizeof *errors);
    if (!errors) return;
    for (int64_t i = 0; i < n; i++) errors[i].lowest_cosine = 1;
    kw_scope step = kw_scope_within(s);
    for (int64_t batch = 0; batch < all.n_batches && kw_ok(&step); batch++) {
        kw_dict want = kw_model_run(&step, all.model, batch_of(&step, all, batch));
        kw_dict got = kw_model_run(&step, quantized, batch_of(&step, all, batch));
        for (int64_t i = 0; i < got.n; i++) {
            if (want.at[i].tensor) add_error(&step, &errors[i], got.at[i].tensor, want.at[i].tensor);
        }
        kw_scope_reset(&step);
    }
    kw_scope_close(&step);
    for (int64_t i = 0; i < n && kw_ok(s); i++) {
        const error *e = &errors[i];
        double relative = e->squared_difference == 0 ? 0 : sqrt(e->squared_difference / e->squared_norm);
        printf("output_%" PRId64 ": relative error %.3g, lowest cosine %.5f, over %" PRId64 " calibration batches\n", i,
               relative, e->lowest_cosine, all.n_batches);
    }
}

static void run(kw_scope *s, const invocation *line) {
    const char *source = line->operands.at[0], *path = option_text(line, "output", NULL);
    struct stat before = {0}, after = {0};
    (void)KW_CHECK(s, path && option_given(line, "calibrate"), "quantize needs --calibrate and --output");
    blame_usage(s);
    check_destination(s, line, path, "calibrate");
    int64_t activations = choose_name(s, "choice of activations", option_text(line, "activations", "conv"),
                                      KW_NAMES("none", "conv", "all"));
    kw_set_inference_mode(s, true);
    kw_set_default_device(s, kw_host_device());
    const kw_model *model = kw_model_load(s, source, kw_host_device());
    if (!model || !path) return;
    samples all = read_samples(s, line, model);
    if (!kw_ok(s)) return;

    kw_scope step = kw_scope_within(s);
    quantize(&step, all, (kw_activations)activations, !option_given(line, "no-fuse"), path);
    kw_scope_close(&step);
    if (!KW_CHECK(s, stat(source, &before) == 0 && stat(path, &after) == 0, "%s or %s is gone", source, path)) return;
    printf("%s: %.2f MB, %.1f%% of %.2f MB\n", path, (double)after.st_size / 1e6,
           100 * (double)after.st_size / (double)before.st_size, (double)before.st_size / 1e6);
    report_errors(s, all, path);
}

static const option_row options[] = {
    {"calibrate", "[NAME=]FILE", "Typical inputs, as for `run --input`, with many batches along dimension 0"},
    {"output", "FILE", "The .pt2 file to write; also -o"},
    {"activations", "WHICH", "Where inputs are 8-bit too: none, conv (the default), or all, which adds linear layers"},
    {"no-fuse", NULL, "Keep the quantize and dequantize pairs, which PyTorch can run too"},
};

COMMAND(.name = "quantize", .operands = "MODEL.pt2", .summary = "Make an int8 model of a float one",
        .details =
            "The weights of convolutions, linear layers and embeddings become int8. The size and the error on the\n"
            "calibration inputs are reported. The new model takes inputs of the sizes of one calibration batch.",
        OPTIONS(options), .run = run);

/* `keyway run`: runs an exported model. */
#include "run.h"
#include "profile/profile.h"

#include <keyway/keyway.h>
#include <keyway/meta.h>
#include <keyway/plugin.h>
#include <keyway/private/clock.h>
#include <keyway/private/library.h>
#include <keyway/private/models.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const kw_model *load_chosen_program(kw_scope *s, const invocation *line, kw_device device) {
    kw_scope reading = kw_scope_within(s);
    kw_archive *archive = kw_archive_open(&reading, line->operands.at[0]);
    kw_model *model = kw_object_retain(
        kw_archive_load(&reading, archive, option_text(line, "program", NULL), kw_device_text(&reading, device)));
    kw_scope_close(&reading);
    return (kw_model *)kw_give(s, kw_object_value(model)).object;
}

/* A model may write to its inputs, so each run gets its own. */
static kw_dict copy_inputs(kw_scope *s, kw_dict inputs) {
    kw_named_tensor *copies = kw_alloc(s, inputs.n, sizeof *copies);
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) {
        copies[i] = (kw_named_tensor){inputs.at[i].name, kw_clone(s, inputs.at[i].tensor)};
    }
    return (kw_dict){copies, kw_ok(s) ? inputs.n : 0};
}

/* The time includes bringing the outputs to the host, which is what waits for a device to finish. */
static kw_dict timed_run(kw_scope *s, kw_session *session, kw_dict inputs, double *time) {
    kw_session_reset(s, session);
    inputs = copy_inputs(s, inputs);
    double start = milliseconds();
    kw_dict outputs = kw_session_run(s, session, inputs);
    kw_named_tensor *on_host = kw_alloc(s, outputs.n, sizeof *on_host);
    for (int64_t i = 0; i < outputs.n && kw_ok(s); i++) {
        kw_tensor *t = outputs.at[i].tensor;
        on_host[i] = (kw_named_tensor){outputs.at[i].name, t ? kw_to_host(s, t) : NULL};
    }
    *time = milliseconds() - start;
    return (kw_dict){on_host, kw_ok(s) ? outputs.n : 0};
}

/* Every run starts from the saved model and the same inputs. Returns the outputs of the last. */
static kw_dict repeat_runs(kw_scope *s, kw_session *session, kw_dict inputs, double *times, int64_t n_runs) {
    kw_scope turn = kw_scope_within(s);
    for (int64_t i = 0; i < n_runs - 1 && kw_ok(&turn); i++) {
        timed_run(&turn, session, inputs, &times[i]);
        kw_scope_reset(&turn);
    }
    kw_scope_close(&turn);
    return timed_run(s, session, inputs, &times[n_runs - 1]);
}

/* The first run compiles and the second packs weights, so a profile leaves them out if there are more. */
static int64_t warm_up(kw_scope *s, kw_session *session, kw_dict inputs, double *times, int64_t n_runs) {
    enum { COLD_RUNS = 2 };
    if (n_runs <= COLD_RUNS) return 0;
    kw_scope cold = kw_scope_within(s);
    repeat_runs(&cold, session, inputs, times, COLD_RUNS);
    kw_scope_close(&cold);
    return COLD_RUNS;
}

static int compare_times(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void print_times(double loading, double *times, int64_t n) {
    printf("Loaded in %.1f ms. ", loading);
    if (n == 1) {
        printf("Ran in %.3f ms.\n", times[0]);
        return;
    }
    double first = times[0];
    qsort(times, n, sizeof *times, compare_times);
    double median = (times[(n - 1) / 2] + times[n / 2]) / 2;
    printf("%" PRId64 " runs: median %.3f ms, fastest %.3f ms, first %.3f ms.\n", n, median, times[0], first);
}

/* A run that lacks inputs has failed with a list of them. This adds how to give them. */
static void ask_for_inputs(kw_scope *s, const char *advice) {
    kw_error_context(s, "%s", advice);
    blame_usage(s);
}

/* Autocast casts the arguments of some operators only, so the others may get a mixture, as they do in PyTorch. */
static void blame_autocast(kw_scope *s, const invocation *line) {
    const char *error = kw_error_message(s);
    if (kw_ok(s) || !option_given(line, "autocast") || !strstr(error, "at the node") || !strstr(error, "float16"))
        return;
    kw_error_context(s, "--autocast gives this model dtypes that it cannot mix; run it without");
}

static void begin_comparison(kw_scope *s, const invocation *line, kw_device device) {
    kw_value names[] = {kw_string_value(kw_device_text(s, device)), kw_string_value(option_text(line, "compare", NULL)),
                        kw_string_value(option_text(line, "case", "difference.jsonl"))};
    kw_invoke(s, kw_find_op(s, "_compare::begin"), (kw_values){names, KW_COUNT(names)}, NULL);
    kw_error_context(s, "--compare");
}

static void end_comparison(kw_scope *s, const invocation *line) {
    kw_values count = kw_invoke(s, kw_find_op(s, "_compare::end"), (kw_values){0}, NULL);
    if (kw_ok(s))
        printf("%" PRId64 " calls and compiled subgraphs agree with %s.\n", count.at->i,
               option_text(line, "compare", NULL));
}

static void run_for_values(kw_scope *s, const invocation *line, kw_device device) {
    const char *path = option_text(line, "output", NULL), *trace = option_text(line, "profile", NULL);
    check_destination(s, line, path, "input");
    check_destination(s, line, trace, "input");
    if (!KW_CHECK(s, !path || !trace || !is_same_file(path, trace), "--output and --profile name one file"))
        blame_usage(s);
    double start = milliseconds();
    const kw_model *model = load_chosen_program(s, line, device);
    double loading = milliseconds() - start;
    kw_dict inputs = read_inputs(s, option_values(s, line, "input"));
    bool compares = option_given(line, "compare");
    if (compares) check_destination(s, line, option_text(line, "case", NULL), "input");
    int64_t n_runs = option_count(line, "repeat", compares && kw_ok(s) ? kw_backend_of(device.key)->plain_runs + 1 : 1);
    double *times = kw_alloc(s, n_runs, sizeof *times);
    if (!kw_ok(s)) return;

    if (kw_models_table(s)) kw_models_table(s)->give_up_weights(s, model);
    kw_session *session = kw_session_new(s, model);
    if (compares) begin_comparison(s, line, device);
    int64_t n_done = warm_up(s, session, inputs, times, n_runs);
    profile *recording = trace ? start_profile(s, device) : NULL;
    kw_dict outputs = repeat_runs(s, session, inputs, times + n_done, n_runs - n_done);
    if (recording) stop_profile(recording);
    blame_autocast(s, line);
    if (!option_given(line, "input") && model->n_inputs > 0) ask_for_inputs(s, "give the inputs with --input");
    if (path) {
        write_outputs(s, line, path, outputs);
    } else {
        print_outputs(s, outputs);
    }
    if (kw_ok(s) && (!path || option_given(line, "repeat"))) print_times(loading, times, n_runs);
    if (compares) end_comparison(s, line);
    if (recording) report_profile(s, recording, trace);
    print_fallbacks(s, device);
}

static const char *bytes_text(kw_scope *s, int64_t bytes) {
    enum { MEBIBYTE = 1 << 20 };
    const char *exact = kw_format(s, "%" PRId64 " bytes", bytes);
    return bytes < MEBIBYTE ? exact : kw_format(s, "%.1f MiB (%s)", (double)bytes / MEBIBYTE, exact);
}

static void run_for_shapes(kw_scope *s, const invocation *line, kw_device device) {
    kw_names need_values = KW_NAMES("output", "profile", "compare");
    for (int64_t i = 0; i < need_values.n; i++) {
        if (!option_given(line, need_values.at[i])) continue;
        kw_fail(s, KW_INVALID, "the meta device computes no values, so --%s has nothing to write", need_values.at[i]);
        blame_usage(s);
    }
    int64_t before = kw_meta_memory(s).live;
    const kw_model *model = load_chosen_program(s, line, device);
    int64_t weights = kw_meta_memory(s).live - before;
    kw_names files = option_values(s, line, "input");
    if (!kw_ok(s)) return;

    kw_dict inputs = files.n > 0 ? read_inputs(s, files) : stand_in_inputs(s, model);
    kw_dict outputs = kw_model_run(s, model, inputs);
    blame_autocast(s, line);
    print_outputs(s, outputs);
    if (files.n == 0 && inputs.n < model->n_inputs) ask_for_inputs(s, "the shapes are not fixed, so give --input");
    const char *peak = bytes_text(s, kw_meta_memory(s).peak - before);
    if (kw_ok(s)) printf("Peak memory: %s, of which the weights take %s.\n", peak, bytes_text(s, weights));
}

static void run(kw_scope *s, const invocation *line) {
    kw_set_inference_mode(s, true);
    if (option_given(line, "no-optimize")) kw_set_optimize(s, false);
    if (option_given(line, "mmap")) kw_set_mmap(s, true);
    kw_device device = option_device(s, line, "device");
    apply_autocast_option(s, line, device);
    if (device.key == kw_find_key(s, "Meta")) {
        run_for_shapes(s, line, device);
    } else {
        run_for_values(s, line, device);
    }
}

static const option_row options[] = {
    {"autocast", "DTYPE", "Run in mixed precision: bf16 or fp16"},
    {"case", "FILE", "Where --compare writes the case that differs (default difference.jsonl)"},
    {"compare", "DEVICE", "Repeat each call on this device, such as cpu, and stop at the first that differs"},
    {"device", "DEVICE", "Where to run: cpu, cuda:1, or meta for shapes and peak memory alone"},
    {"input", "[NAME=]FILE", "A safetensors, .npy or .npz file; give it once for each file"},
    {"mmap", NULL, "Map the files instead of reading them; their checksums are then not compared"},
    {"no-optimize", NULL, "Run node by node every time, with nothing folded, fused or compiled"},
    {"output", "FILE", "Write the results as safetensors, or as .npy if the name ends so"},
    {"profile", "FILE", "Write a trace that Perfetto opens, and print the top operators"},
    {"program", "NAME", "Which program to run, of an archive that has several"},
    {"repeat", "N", "Run N times, and report the median time", .is_count = true},
    {"threads", "N", "Use N threads on the CPU", .is_count = true, .setting = "runtime.threads"},
};

COMMAND(.name = "run", .operands = "MODEL.pt2", .summary = "Run a model that torch.export saved",
        .details =
            "Tensors of a safetensors or .npz file go to the inputs of the same name. A .npy file goes to the input\n"
            "NAME, or to the next one in order. Without --input, the model's inputs are listed.\n"
            "The results are called output_0, output_1 and so on. Several results for out.npy go to\n"
            "out_0.npy, out_1.npy and so on. Without --output, each is summarized.",
        OPTIONS(options), .run = run);

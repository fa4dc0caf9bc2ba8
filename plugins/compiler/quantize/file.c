/* Quantizing from a file to a file. With calibration data, a candidate is measured before it takes the destination's
 * place. */
#include "io/file.h"
#include "io/replace.h"
#include "io/text_stream.h"
#include "narrowing.h"
#include "shared/lowbit.h"

#include <keyway/keyway.h>
#include <keyway/private/library.h>
#include <keyway/private/recoding.h>
#include <keyway/private/values.h>
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct job {
    const char *source, *destination;
    const kw_quantize_options *options;
    const char *program; /* NULL for the main one. */
    narrowing found;
    stored_weight **recoded;
    int64_t n_recoded;
    reference reference;
    kw_storage *kept; /* Retained: the mapping of the candidate that is to be delivered. */
} job;

static const char *candidate_path(kw_scope *s, const job *j) {
    return kw_format(s, "%s.%ld.partial", j->destination, (long)gettid());
}

/* The candidate has a name only until it is mapped. */
static comparison measure_candidate(kw_scope *s, job *j, double limit) {
    const char *path = candidate_path(s, j);
    kw_scope work = kw_scope_within(s);
    const open_file *file = file_open(&work, path, true);
    const kw_model *model = kw_model_load(&work, path, kw_host_device());
    unlink(path);
    comparison outcome = compare_with(&work, &j->reference, model);
    kw_value text = kw_value_own(&work, kw_string_value(outcome.text));
    if (kw_ok(&work) && !(outcome.error > limit)) {
        kw_object_release(j->kept);
        j->kept = kw_object_retain(file->mapping);
    }
    kw_scope_close(&work);
    text = kw_give(s, text);
    outcome.text = kw_ok(s) ? text.string : "";
    return outcome;
}

static void deliver(kw_scope *s, job *j, comparison outcome, double least_cosine, const char *advice) {
    enum { MOST_DIVERGENCE = 2 };
    (void)KW_CHECK(s, outcome.lowest_cosine >= least_cosine && outcome.divergence < MOST_DIVERGENCE,
                   "the quantized model no longer follows its input, so it was not written; %s\n%.*s", advice,
                   (int)strlen(outcome.text) - 1, outcome.text);
    if (kw_ok(s)) file_replace(s, j->destination, &(file_chunk){j->kept->memory, j->kept->bytes}, 1);
    kw_object_release(j->kept);
}

static const char *size_line(kw_scope *s, const job *j, off_t before) {
    struct stat after = {0};
    stat(j->destination, &after);
    return kw_format(s, "%s: %.2f MB, %.1f%% of %.2f MB\n", j->destination, (double)after.st_size / 1e6,
                     100 * (double)after.st_size / (double)before, (double)before / 1e6);
}

/* A guard. Without calibration data, nothing of the model is read but its graph. */
static const kw_model *begin(kw_scope *s, const job *j, bool maps, off_t *bytes) {
    kw_device device = j->options->calibration.n > 0 ? kw_host_device() : (kw_device){compiler_keys.meta};
    struct stat status = {0};
    stat(j->source, &status);
    *bytes = status.st_size;
    kw_set_inference_mode(s, false);
    kw_set_grad_enabled(s, false);
    kw_set_mmap(s, maps);
    kw_set_default_device(s, kw_host_device());
    return kw_model_load(s, j->source, device);
}

static const char *end(kw_scope *s, kw_scope *work, const char *report) {
    kw_value kept = kw_value_own(work, kw_string_value(report));
    kw_scope_close(work);
    kept = kw_give(s, kept);
    return kw_ok(s) ? kept.string : "";
}

/* Narrow weights */

static kw_tuple encode(kw_scope *s, int64_t position, kw_tensor *values, void *data) {
    const job *j = data;
    kw_tuple made = encode_weight(s, j->recoded[position], values);
    show_progress(s, j->options, "quantizing", position + 1, j->n_recoded);
    return made;
}

static bool can_join(const weight_use *a, const weight_use *b) {
    return a->has_rows && b->has_rows && a->input.i == b->input.i && a->weight->format == b->weight->format &&
           a->weight->depth == b->weight->depth && a->weight->rows % LOWBIT_PANEL == 0 && a->weight->tensor->dim == 2;
}

static void write_narrowed(kw_scope *s, job *j, const char *path) {
    recoded_weight *weights = kw_alloc(s, j->found.n_weights, sizeof *weights);
    j->recoded = kw_alloc(s, j->found.n_weights, sizeof(stored_weight *));
    j->n_recoded = 0;
    const weight_use *last = NULL;
    FOR_EACH_NODE(node, j->found.d) {
        const weight_use *use = kw_ok(s) ? map_find_address(j->found.uses, node) : NULL;
        stored_weight *w = use ? use->weight : NULL;
        if (!w || w->first_user != node || w->format == KW_FLOAT_WEIGHTS) continue;
        weights[j->n_recoded] = (recoded_weight){w->name,  codes_dtype(w->format), {w->order, w->tensor->dim},
                                                 w->depth, w->rounds_inputs,       last && can_join(last, use)};
        j->recoded[j->n_recoded++] = w;
        last = use;
    }
    if (kw_recoding_table(s))
        kw_recoding_table(s)->recode(s, j->source, path, &(recoding){weights, j->n_recoded, encode, j, j->program});
}

static comparison try_formats(kw_scope *s, void *data) {
    job *j = data;
    write_narrowed(s, j, candidate_path(s, j));
    return measure_candidate(s, j, j->options->max_error ?: INFINITY);
}

static const char *write_calibrated(kw_scope *s, job *j) {
    const kw_quantize_options *options = j->options;
    samples all = read_samples(s, j->found.model, options->calibration);
    all.holds_some_out = all.n_batches >= 4;
    find_moments(s, &j->found, &all);
    if (options->max_error > 0) find_sensitivities(s, &j->found, &all);
    j->reference = take_reference(s, &all, options, j->found.vocabulary);
    comparison outcome =
        options->max_error > 0 ? meet_limit(s, &j->found, options->max_error, try_formats, j) : try_formats(s, j);
    deliver(s, j, outcome, 0.5, "choose wider weights, or set a largest error");
    return outcome.text;
}

static void print_formats(FILE *out, const narrowing *n) {
    static const char *const names[] = {"float", "bf16", "int8", "int4"};
    for (int format = KW_INT4_WEIGHTS; format >= 0; format--) {
        double count = 0, numel = 0, difference = 0, norm = 0;
        for (const stored_weight *w = n->weights; w < n->weights + n->n_weights; w++) {
            if ((int)w->format == format)
                count++, numel += (double)w->tensor->numel, difference += w->squared_difference,
                    norm += w->squared_norm;
        }
        if (count > 0) fprintf(out, "%s: %.0f weights, with %.3g million elements", names[format], count, numel / 1e6);
        if (count > 0)
            fprintf(out, format == KW_FLOAT_WEIGHTS ? "\n" : " and a relative error of %.2g\n",
                    norm > 0 ? sqrt(difference / norm) : 0);
    }
}

static void print_floats(FILE *out, const narrowing *n) {
    enum { MOST_SHOWN = 12 };
    int64_t count = 0;
    for (const stored_weight *w = n->weights; w < n->weights + n->n_weights; w++) {
        if (w->format == KW_FLOAT_WEIGHTS && count++ < MOST_SHOWN)
            fprintf(out, "  %s: %s\n", w->name, w->why_float ?: "the limit on the error needs it");
    }
    if (count > MOST_SHOWN) fprintf(out, "  and %" PRId64 " more\n", count - MOST_SHOWN);
}

static void refuse_all_float(kw_scope *s, const narrowing *n) {
    text_stream reasons;
    open_text_stream(s, &reasons);
    if (reasons.file) print_floats(reasons.file, n);
    const char *text = close_text_stream(s, &reasons);
    kw_fail(s, KW_INVALID, "there is nothing to quantize, as no float weight would shrink%s%.*s", *text ? ":\n" : "",
            (int)strlen(text) - 1, text);
}

static bool check_options(kw_scope *s, const char *source, const char *destination, const kw_quantize_options *o) {
    return KW_CHECK(s, source && destination && o && o->struct_size >= sizeof *o,
                    "quantizing needs two paths, and options with their struct_size") &&
           KW_CHECK(s, (unsigned)o->weights <= KW_INT4_WEIGHTS, "%d is no kw_weight_format", (int)o->weights) &&
           KW_CHECK(s, o->max_error >= 0, "the largest error cannot be %g", o->max_error) &&
           KW_CHECK(s, o->max_error == 0 || o->calibration.n > 0,
                    "a largest error needs calibration data to measure it on");
}

/* An archive's other programs, such as an encoder, are narrowed in the new file, with no calibration. */
static void narrow_others(kw_scope *s, const job *main, FILE *report) {
    kw_archive *archive = kw_archive_open(s, main->destination);
    kw_names programs = kw_archive_programs(s, archive);
    for (int64_t i = 0; programs.n > 1 && i < programs.n && kw_ok(s); i++) {
        job j = {main->destination, main->destination, main->options, programs.at[i]};
        if (strcmp(j.program, "model") == 0) continue;
        j.found = find_weights(s, kw_archive_load(s, archive, j.program, "meta"), j.options);
        if (kw_ok(s)) write_narrowed(s, &j, j.destination);
        fprintf(report, "In the program %s:\n", j.program);
        print_formats(report, &j.found);
        print_floats(report, &j.found);
    }
}

const char *quantize_file(kw_scope *outer, const char *source, const char *destination,
                          const kw_quantize_options *options) {
    if (!check_options(outer, source, destination, options)) return "";
    kw_scope work = kw_scope_within(outer), *s = &work;
    job j = {source, destination, options};
    off_t before;
    j.found = find_weights(s, begin(s, &j, true, &before), options);
    bool narrows_any = false;
    for (int64_t i = 0; i < j.found.n_weights; i++) narrows_any |= j.found.weights[i].format != KW_FLOAT_WEIGHTS;
    if (!narrows_any) return refuse_all_float(s, &j.found), end(outer, s, "");
    const char *errors =
        options->calibration.n > 0 ? write_calibrated(s, &j) : (write_narrowed(s, &j, destination), "");
    text_stream report;
    open_text_stream(s, &report);
    if (report.file) {
        print_formats(report.file, &j.found);
        print_floats(report.file, &j.found);
        narrow_others(s, &j, report.file);
    }
    const char *formats = close_text_stream(s, &report);
    return end(outer, s, kw_format(s, "%s%s%s", size_line(s, &j, before), errors, formats));
}

/* Fixed scales */

static kw_values batch_values(kw_scope *s, const samples *all, int64_t batch) {
    kw_dict inputs = sample_inputs(s, all, batch, 0, all->length, 0);
    kw_value *values = kw_alloc(s, inputs.n + 1, sizeof *values);
    for (int64_t i = 0; i < inputs.n && values; i++) values[i] = kw_tensor_value(inputs.at[i].tensor);
    return (kw_values){values, inputs.n};
}

static void write_fixed(kw_scope *outer, const job *j, const samples *all, bool fuses) {
    kw_scope work = kw_scope_within(outer), *s = &work;
    kw_graph *graph = prepare_model(s, all->model, batch_values(s, all, 0), j->options->activations);
    kw_scope step = kw_scope_within(s);
    for (int64_t batch = 0; j->options->activations != KW_FLOAT_ACTIVATIONS && batch < all->n_batches && kw_ok(&step);
         batch++) {
        kw_graph_run(&step, graph, batch_values(&step, all, batch));
        kw_scope_reset(&step);
    }
    kw_scope_close(&step);
    graph = convert_graph(s, graph);
    if (fuses) graph = fuse_graph(s, graph);
    kw_graph_save(s, candidate_path(s, j), describe_graph(s, graph, batch_values(s, all, 0)), NULL);
    kw_scope_close(s);
}

const char *quantize_with_fixed_scales(kw_scope *outer, const char *source, const char *destination,
                                       const kw_quantize_options *options, bool fuses) {
    kw_scope work = kw_scope_within(outer), *s = &work;
    job j = {source, destination, options};
    off_t before;
    const kw_model *model = begin(s, &j, false, &before);
    if (!model) return end(outer, s, "");
    samples all = read_samples(s, model, options->calibration);
    all.has_equal_batches = true;
    (void)KW_CHECK(s, !all.is_decoder, "a decoder's scales cannot be fixed; choose its weights with --weights");
    j.reference = take_reference(s, &all, options, 0);
    if (kw_ok(s)) write_fixed(s, &j, &all, fuses);
    comparison outcome = measure_candidate(s, &j, INFINITY);
    deliver(s, &j, outcome, 0.9, "look for outliers in the calibration data, or use --weights, which fixes no scales");
    return end(outer, s, kw_format(s, "%s%s", size_line(s, &j, before), outcome.text));
}

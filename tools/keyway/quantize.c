/* `keyway quantize`: makes a smaller model of a float one, and reports what that saves and costs. */
#include "run/run.h"

#include <keyway/private/clock.h>
#include <keyway/private/fixed_scales.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A terminal has one line that changes. A log gets one for each stage, and more for a long one. */
static void show_progress(kw_scope *s, const char *stage, int64_t done, int64_t total, void *last_shown) {
    (void)s;
    bool is_terminal = isatty(STDERR_FILENO);
    if (done < total && milliseconds() - *(double *)last_shown < (is_terminal ? 100 : 10000)) return;
    *(double *)last_shown = milliseconds();
    fprintf(stderr, "%s: %" PRId64 " of %" PRId64 "%s", stage, done, total, is_terminal && done < total ? "\r" : "\n");
}

static double read_limit(kw_scope *s, const char *text) {
    char *end;
    double limit = text ? strtod(text, &end) : 0;
    (void)KW_CHECK(s, !text || (limit > 0 && isfinite(limit) && !*end),
                   "--max-error needs a number above 0, not \"%s\"", text);
    return limit;
}

static void run(kw_scope *s, const invocation *line) {
    const char *source = line->operands.at[0], *path = option_text(line, "output", NULL),
               *weights = option_text(line, "weights", NULL);
    bool calibrates = option_given(line, "calibrate"), fuses = !option_given(line, "no-fuse");
    double last_shown = milliseconds();
    kw_quantize_options options = {sizeof options, .max_error = read_limit(s, option_text(line, "max-error", NULL)),
                                   .data = &last_shown};
    (void)KW_CHECK(s, path, "quantize needs --output, for the file to write");
    (void)KW_CHECK(s, weights || calibrates, "quantize needs --weights, such as --weights int8, or --calibrate");
    (void)KW_CHECK(s, options.max_error == 0 || (weights && calibrates), "--max-error needs --weights and --calibrate");
    (void)KW_CHECK(s, fuses || !weights, "--no-fuse is for fixed scales, so it cannot go with --weights");
    blame_usage(s);
    check_destination(s, line, path, "calibrate");
    options.activations =
        choose_name(s, "choice of activations", option_text(line, "activations", weights ? "all" : "conv"),
                    KW_NAMES("none", "conv", "all"));
    if (weights)
        options.weights =
            KW_BF16_WEIGHTS + choose_name(s, "format of weights", weights, KW_NAMES("bf16", "int8", "int4"));
    if (weights) options.progress = show_progress;
    if (calibrates) options.calibration = read_inputs(s, option_values(s, line, "calibrate"));
    (void)KW_CHECK(s, !calibrates || options.calibration.n > 0, "--calibrate gives no tensors");
    if (!kw_fixed_scales_table(s)) return;
    fputs(weights ? kw_quantize_file(s, source, path, &options)
                  : kw_fixed_scales_table(s)->file(s, source, path, &options, fuses),
          stdout);
}

static const option_row options[] = {
    {"weights", "FORMAT", "int8, int4 or bf16. The new model takes whatever inputs the float one does"},
    {"calibrate", "[NAME=]FILE", "Typical inputs, as for `run --input`, with many batches along dimension 0"},
    {"max-error", "E", "Widen the layers that need it to stay under this KL divergence of logits, or relative error"},
    {"output", "FILE", "The .pt2 file to write; also -o"},
    {"activations", "WHICH",
     "Where inputs are integers too: none, conv or all. It is all with --weights, and else conv"},
    {"no-fuse", NULL, "Without --weights: keep the quantize and dequantize pairs, which PyTorch can run too"},
};

COMMAND(.name = "quantize", .operands = "MODEL.pt2", .summary = "Make a smaller and faster model of a float one",
        .details = "With --weights, products round their inputs as they run, and --calibrate is optional: it lowers "
                   "the error, and\n"
                   "measures it. A decoder's file has input_ids, with a text in each row. Without --weights, the "
                   "weights become int8,\n"
                   "the calibration fixes the scales of activations, and the new model takes the sizes of one "
                   "calibration batch.",
        OPTIONS(options), .run = run);

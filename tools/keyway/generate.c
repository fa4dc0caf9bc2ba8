/* `keyway generate`: continues a text, or chats. */
#include "io/text_file.h"
#include "run/run.h"

#include <keyway/text.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

static double option_number(kw_scope *s, const invocation *line, const char *name, double otherwise) {
    const char *text = option_text(line, name, NULL);
    char *end;
    double number = text ? strtod(text, &end) : otherwise;
    if (text && kw_ok(s) &&
        !KW_CHECK(s, end != text && !*end && number >= 0 && isfinite(number),
                  "--%s needs a number of 0 or more, not \"%s\"", name, text))
        blame_usage(s);
    return number;
}

static uint64_t option_whole(kw_scope *s, const invocation *line, const char *name, uint64_t otherwise) {
    const char *text = option_text(line, name, NULL);
    if (text && kw_ok(s) &&
        !KW_CHECK(s, *text && !text[strspn(text, "0123456789")], "--%s needs a whole number, not \"%s\"", name, text))
        blame_usage(s);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

static void print_piece(kw_scope *s, const char *text, size_t size, void *unused) {
    (void)unused;
    fwrite(text, 1, size, stdout);
    flush_output(s);
}

/* Asking for a rule of sampling asks for sampling. */
static kw_generate_options *read_options(kw_scope *s, const invocation *line, const kw_text_model *model) {
    kw_generate_options *o = kw_generate_defaults(s, model);
    if (!o) return NULL;
    bool samples = option_given(line, "top-k") || option_given(line, "top-p");
    o->max_tokens = option_count(line, "max-tokens", 0);
    o->temperature = option_number(s, line, "temperature", o->temperature ?: samples);
    o->top_k = (int64_t)option_whole(s, line, "top-k", o->top_k);
    o->top_p = option_number(s, line, "top-p", o->top_p);
    o->repetition_penalty = option_number(s, line, "repetition-penalty", o->repetition_penalty);
    o->seed = option_whole(s, line, "seed", o->seed);
    o->stop = option_values(s, line, "stop");
    o->is_chat = option_given(line, "chat");
    o->system = option_text(line, "system", NULL);
    o->inputs = read_inputs(s, option_values(s, line, "input"));
    o->on_text = option_given(line, "ids") ? NULL : print_piece;
    return o;
}

static void respond(kw_scope *outer, kw_text_model *model, const char *prompt, kw_generate_options *options) {
    kw_scope turn = kw_scope_within(outer), *s = &turn;
    const kw_generated *made = kw_generate(s, model, prompt, options);
    options->seed++;
    for (int64_t i = 0; made && !options->on_text && i < made->tokens.n; i++)
        printf("%s%" PRId64, i ? " " : "", made->tokens.at[i]);
    if (made) putchar('\n');
    flush_output(s);
    if (made && made->finish == KW_FULL_CONTEXT)
        fputs("The context is full, so the text ends here. A larger --cache at export gives more room.\n", stderr);
    if (made)
        fprintf(stderr, "%" PRId64 " prompt tokens in %.0f ms; %" PRId64 " new, at %.1f tokens/s\n",
                made->n_prompt_tokens, 1e3 * made->prompt_seconds, made->tokens.n,
                made->tokens.n > 1 ? (double)(made->tokens.n - 1) / made->seconds : 1 / made->prompt_seconds);
    kw_scope_close(s);
}

static void converse(kw_scope *s, kw_text_model *model, kw_generate_options *options) {
    text_file *input = open_text_file(s, NULL, MAX_TEXT_LINE);
    for (const char *turn = ""; turn && kw_ok(s);) {
        if (isatty(STDIN_FILENO)) fputs("> ", stderr);
        if ((turn = next_text_line(s, input)) && *turn) respond(s, model, turn, options);
    }
}

static void run(kw_scope *s, const invocation *line) {
    const char *prompt = option_text(line, "prompt", NULL);
    bool chats = option_given(line, "chat"), has_inputs = option_given(line, "input");
    (void)KW_CHECK(s, prompt || chats || has_inputs, "generate needs --prompt, --chat or --input");
    (void)KW_CHECK(s, !has_inputs || (!prompt && !chats), "--input takes the place of --prompt and --chat");
    (void)KW_CHECK(s, chats || !option_given(line, "system"), "--system goes only with --chat");
    blame_usage(s);
    kw_text_model *model = load_text_model(s, line);
    kw_generate_options *options = read_options(s, line, model);
    if (kw_ok(s) && (prompt || has_inputs)) respond(s, model, prompt, options);
    /* After a --prompt, a script that has sent nothing more is not waited for. */
    if (kw_ok(s) && chats &&
        (!prompt || isatty(STDIN_FILENO) || poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, 0) > 0))
        converse(s, model, options);
}

static const option_row options[] = {
    {"prompt", "TEXT", "The text to continue, or with --chat the first message"},
    {"chat", NULL, "Apply the model's chat template, and take more messages from standard input, one a line"},
    {"system", "TEXT", "The chat's system message"},
    {"input", "[NAME=]FILE", "Tensors in place of a prompt: input_ids, or what the model's encoder takes"},
    {"ids", NULL, "Print the ids of the new tokens, and not their text"},
    {"max-tokens", "N", "Stop after N new tokens", .is_count = true},
    {"stop", "TEXT", "Stop before this text; may be repeated"},
    {"temperature", "T", "0 is greedy. This and the next three start as the model's own settings"},
    {"top-k", "K", "Sample among the K likeliest tokens; 0 for all"},
    {"top-p", "P", "Sample among the likeliest tokens that together have this probability"},
    {"repetition-penalty", "R", "Above 1, make the tokens so far less likely"},
    {"seed", "N", "Sample the same way each time"},
    TEXT_MODEL_OPTIONS,
};

COMMAND(.name = "generate", .operands = "MODEL.pt2",
        .summary = "Continue a text with a language model, or chat with it",
        .details =
            "The model comes from `keyway-export --cache`. The new text goes to standard output as it comes, and the\n"
            "speed to standard error.",
        OPTIONS(options), .run = run);

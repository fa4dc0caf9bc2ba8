/* `keyway embed`: a vector for each line of a text. */
#include "array.h"
#include "io/text_file.h"
#include "run/run.h"

#include <keyway/kit.h>
#include <keyway/text.h>

static void print_vectors(const kw_tensor *vectors) {
    for (int64_t i = 0; i < vectors->numel; i++)
        printf("%.9g%c", ((const float *)kw_data(vectors))[i], (i + 1) % vectors->sizes[1] ? ' ' : '\n');
}

static void run(kw_scope *s, const invocation *line) {
    const char *source = option_text(line, "input", line->operands.n > 1 ? line->operands.at[1] : "-"),
               *path = option_text(line, "output", NULL);
    check_destination(s, line, path, "input");
    (void)KW_CHECK(s, !path || !is_same_file(path, source), "--output %s would replace the text", path);
    text_file *input = open_text_file(s, strcmp(source, "-") == 0 ? NULL : source, MAX_TEXT_LINE);
    kw_text_model *model = load_text_model(s, line);
    ARRAY(const char *) texts = {0};
    for (const char *text; kw_ok(s) && (text = next_text_line(s, input));) APPEND(s, texts, kw_format(s, "%s", text));
    kw_tensor *vectors = kw_embed(s, model, texts.at, texts.n);
    free((void *)texts.at);
    if (kw_ok(s)) path ? kw_write_tensors(s, path, KW_DICT({"embeddings", vectors})) : print_vectors(vectors);
}

static const option_row options[] = {
    {"input", "FILE", "The same as TEXT"},
    {"output", "FILE", "Write the vectors as .npy, or as `embeddings` in safetensors; also -o"},
    TEXT_MODEL_OPTIONS,
};

COMMAND(.name = "embed", .operands = "MODEL.pt2 [TEXT]", .summary = "Turn each line of a text into a vector",
        .details = "The lines come from the file TEXT, or from standard input. Without --output, each vector is "
                   "printed on a line.",
        OPTIONS(options), .run = run);

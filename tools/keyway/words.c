/* Turns words of the command line into what they name, and marks a wrong one as a usage error. */
#include "command.h"

#include <keyway/inspect.h>
#include <keyway/private/library.h>
#include <string.h>

static const kw_type usage_type = {"usage error"};
static kw_object usage_cause = {&usage_type, .refs = 1};

void blame_usage(kw_scope *s) {
    if (!kw_ok(s)) kw_error_attach(s, &usage_cause);
}

bool is_usage_error(const kw_scope *s) {
    return kw_error_cause(s) == &usage_cause;
}

int64_t choose_name(kw_scope *s, const char *what, const char *word, kw_names choices) {
    if (!kw_ok(s)) return -1;
    for (int64_t i = 0; i < choices.n; i++) {
        if (strcmp(word, choices.at[i]) == 0) return i;
    }
    const char *hint = choices.n > 0 ? kw_format(s, "; the nearest is \"%s\"", kw_nearest_name(word, choices)) : "";
    kw_fail(s, KW_INVALID, "unknown %s \"%s\"%s", what, word, hint);
    blame_usage(s);
    return -1;
}

/* Takes "relu" and "aten::relu", and also "torch.ops.aten.relu.default" or its end, as PyTorch prints it. */
static const char *full_operator_name(kw_scope *s, const char *word) {
    static const char *const prefixes[] = {"torch.", "ops.", "aten."};
    for (int64_t i = 0; i < KW_COUNT(prefixes); i++) {
        if (strncmp(word, prefixes[i], strlen(prefixes[i])) == 0) word += strlen(prefixes[i]);
    }
    const char *overload = strrchr(word, '.');
    const char *end = overload && strcmp(overload, ".default") == 0 ? overload : word + strlen(word);
    return kw_format(s, "%s%.*s", strstr(word, "::") ? "" : "aten::", (int)(end - word), word);
}

/* "add" is no operator, but "add.Tensor" and "add.Scalar" are. */
const kw_op *find_operator(kw_scope *s, const char *word) {
    const char *name = full_operator_name(s, word);
    const char *overloads = "";
    const kw_op *const *ops;
    int64_t n = kw_ops(s, &ops);
    for (int64_t i = 0; i < n; i++) {
        const char *other = kw_op_name(ops[i]);
        if (strcmp(other, name) == 0) return ops[i];
        if (strncmp(other, name, strlen(name)) == 0 && other[strlen(name)] == '.') {
            overloads = kw_format(s, "%s%s%s", overloads, *overloads ? ", " : "", other);
        }
    }
    KW_CHECK(s, !*overloads, "%s needs the name of an overload: %s", name, overloads);
    return kw_find_op(s, name);
}

kw_names split_text(kw_scope *s, const char *text, const char *separators) {
    char *rest = kw_alloc(s, strlen(text) + 1, 1);
    const char **words = kw_alloc(s, strlen(text) / 2 + 1, sizeof *words);
    kw_names list = {words, 0};
    if (!kw_ok(s)) return list;
    memcpy(rest, text, strlen(text) + 1);
    for (char *word; (word = strsep(&rest, separators));) {
        if (*word) words[list.n++] = word;
    }
    return list;
}

/* Parses the command line against the commands' rows, and describes them for --help. */
#include "command.h"

#include <errno.h>
#include <getopt.h>
#include <keyway/inspect.h>
#include <keyway/private/library.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const command *const __start_commands[], *const __stop_commands[];

enum { HELP_ROW = 2 };
static const option_row common_options[] = {
    {"config", "FILE", "Read this file in place of keyway.conf"},
    {"plugin-dir", "DIR", "Load the plugins in DIR too; may be repeated"},
    [HELP_ROW] = {"help", NULL, "Show this help"},
    {"version", NULL, "Show the version"},
};

/* getopt_long's codes for an operand, and for the first row, which is clear of every letter. */
enum { OPERAND = 1, FIRST_ROW = 256 };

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

bool option_given(const invocation *line, const char *name) {
    return option_text(line, name, NULL) != NULL;
}

const char *option_text(const invocation *line, const char *name, const char *otherwise) {
    for (int64_t i = line->n_options - 1; i >= 0; i--) {
        if (strcmp(line->options[i].row->name, name) == 0) return line->options[i].value;
    }
    return otherwise;
}

int64_t option_count(const invocation *line, const char *name, int64_t otherwise) {
    const char *text = option_text(line, name, NULL);
    return text ? strtoll(text, NULL, 10) : otherwise;
}

kw_names option_values(kw_scope *s, const invocation *line, const char *name) {
    const char **values = kw_alloc(s, line->n_options, sizeof *values);
    kw_names list = {values, 0};
    for (int64_t i = 0; i < line->n_options && kw_ok(s); i++) {
        if (strcmp(line->options[i].row->name, name) == 0) values[list.n++] = line->options[i].value;
    }
    return list;
}

kw_device option_device(kw_scope *s, const invocation *line, const char *name) {
    if (!kw_ok(s)) return KW_NO_DEVICE;
    const char *text = option_text(line, name, NULL);
    kw_device device = text ? kw_parse_device(s, text) : KW_NO_DEVICE;
    blame_usage(s);
    device = kw_resolve_device(s, device);
    kw_storage_new(s, device, 1);
    return device;
}

kw_names option_list(kw_scope *s, const invocation *line, const char *name) {
    kw_names values = option_values(s, line, name);
    const char *joined = "";
    for (int64_t i = 0; i < values.n; i++) joined = kw_format(s, "%s,%s", joined, values.at[i]);
    return split_text(s, joined, ", ");
}

/* The command's own options come first, then those of every command. */
static int64_t count_options(const command *c) {
    return (c ? c->n_options : 0) + KW_COUNT(common_options);
}

static const option_row *option_at(const command *c, int64_t i) {
    int64_t n_own = c ? c->n_options : 0;
    return c && i < n_own ? &c->options[i] : &common_options[i - n_own];
}

static const command *find_command(kw_scope *s, const char *name) {
    int64_t n = __stop_commands - __start_commands;
    const char *names[n];
    for (int64_t i = 0; i < n; i++) names[i] = __start_commands[i]->name;
    int64_t found = choose_name(s, "command", name, (kw_names){names, n});
    return found < 0 ? NULL : __start_commands[found];
}

static void refuse_unknown_option(kw_scope *s, const command *c, const char *word) {
    const char *names[count_options(c)];
    for (int64_t i = 0; i < count_options(c); i++) names[i] = kw_format(s, "--%s", option_at(c, i)->name);
    const char *name = kw_format(s, "%.*s", (int)strcspn(word, "="), word);
    choose_name(s, "option", name, (kw_names){names, count_options(c)});
}

static bool is_count(const char *text) {
    char *end;
    errno = 0;
    return strtoll(text, &end, 10) >= 1 && !*end && !errno;
}

static void add_option(kw_scope *s, invocation *line, const option_row *row, const char *value) {
    KW_CHECK(s, !row->is_count || is_count(value), "--%s takes a whole number, 1 or more, not \"%s\"", row->name,
             value);
    line->options[line->n_options++] = (struct given_option){row, value};
}

/* Acts on what getopt_long returned for `word`, unless that is an operand. */
/* The row that -o stands for, or NULL if the command has none. */
static const option_row *output_row(const command *c) {
    for (int i = 0; i < count_options(c); i++) {
        if (strcmp(option_at(c, i)->name, "output") == 0) return option_at(c, i);
    }
    return NULL;
}

static void take_option(kw_scope *s, invocation *line, int code, const char *word) {
    if (code >= FIRST_ROW) {
        add_option(s, line, option_at(line->command, code - FIRST_ROW), optarg ? optarg : "");
    } else if (code == 'o' && output_row(line->command)) {
        add_option(s, line, output_row(line->command), optarg);
    } else if (code == ':' && optopt == 'o' && output_row(line->command)) {
        kw_fail(s, KW_INVALID, "-o needs a value");
    } else if (strcmp(word, "-h") == 0) {
        add_option(s, line, &common_options[HELP_ROW], "");
    } else if (optopt >= FIRST_ROW) {
        const option_row *row = option_at(line->command, optopt - FIRST_ROW);
        kw_fail(s, KW_INVALID, "--%s %s", row->name, row->value ? "needs a value" : "takes no value");
    } else {
        refuse_unknown_option(s, line->command, word);
    }
}

static struct option *getopt_table(kw_scope *s, const command *c) {
    struct option *table = kw_alloc(s, count_options(c) + 1, sizeof *table);
    for (int i = 0; i < count_options(c) && kw_ok(s); i++) {
        const option_row *row = option_at(c, i);
        table[i] = (struct option){row->name, row->value ? required_argument : no_argument, NULL, FIRST_ROW + i};
    }
    return table;
}

static void check_operands(kw_scope *s, const invocation *line) {
    const command *c = line->command;
    kw_names wanted = split_text(s, c->operands ? c->operands : "", " ");
    int64_t n = line->operands.n;
    KW_CHECK(s, n <= wanted.n, "unexpected argument \"%s\"", line->operands.at[wanted.n]);
    KW_CHECK(s, n == wanted.n || wanted.at[n][0] == '[', "%s needs %s", c->name, wanted.at[n]);
}

static void take_word(kw_scope *s, invocation *line, const char **operands, const char *word) {
    if (line->command) {
        operands[line->operands.n++] = word;
    } else if (strcmp(word, "help") == 0) {
        add_option(s, line, &common_options[HELP_ROW], "");
    } else {
        line->command = find_command(s, word);
    }
}

invocation parse_command_line(kw_scope *s, int argc, char **argv) {
    const char **operands = kw_alloc(s, argc, sizeof *operands);
    invocation line = {.operands = {operands, 0}, .options = kw_alloc(s, argc, sizeof *line.options)};
    while (kw_ok(s)) {
        const struct option *table = getopt_table(s, line.command);
        const char *word = argv[optind];
        /* "-" hands over operands in their place, so the table can grow once the command is named. */
        int code = getopt_long(argc, argv, "-:o:", table, NULL);
        if (code == -1) break;
        if (code == OPERAND) {
            take_word(s, &line, operands, word);
        } else {
            take_option(s, &line, code, word);
        }
    }
    for (int i = optind; i < argc && kw_ok(s); i++) take_word(s, &line, operands, argv[i]);
    if (!option_given(&line, "help") && !option_given(&line, "version")) {
        if (KW_CHECK(s, line.command, "no command is given")) check_operands(s, &line);
    }
    blame_usage(s);
    return line;
}

static int by_name(const void *a, const void *b) {
    return strcmp((*(const command *const *)a)->name, (*(const command *const *)b)->name);
}

static void print_commands(void) {
    int64_t n = __stop_commands - __start_commands;
    const command *sorted[n];
    memcpy(sorted, __start_commands, sizeof sorted);
    qsort(sorted, n, sizeof *sorted, by_name);
    printf("Usage: keyway COMMAND [OPTION]...\n\nRun PyTorch models, and see where their calls go.\n\nCommands:\n");
    for (int64_t i = 0; i < n; i++) printf("  %-23s  %s\n", sorted[i]->name, sorted[i]->summary);
    printf("\n`keyway COMMAND --help` describes one.\n");
}

static void print_usage(const command *c) {
    printf("Usage: keyway %s%s%s [OPTION]...\n\n%s.\n", c->name, c->operands ? " " : "", c->operands ? c->operands : "",
           c->summary);
    if (c->details) printf("\n%s\n", c->details);
}

void print_help(kw_scope *s, const command *topic) {
    if (topic) {
        print_usage(topic);
    } else {
        print_commands();
    }
    printf("\nOptions:\n");
    for (int64_t i = 0; i < count_options(topic); i++) {
        const option_row *row = option_at(topic, i);
        printf("  %-23s  %s\n", kw_format(s, "--%s %s", row->name, row->value ? row->value : ""), row->help);
    }
}

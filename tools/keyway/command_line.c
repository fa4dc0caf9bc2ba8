/* Parses the command line against the commands' rows, and describes them for --help. */
#include "command.h"

#include <errno.h>
#include <getopt.h>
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

/* The row that -o stands for, or NULL if the command has none. */
static const option_row *output_row(const command *c) {
    for (int i = 0; i < count_options(c); i++) {
        if (strcmp(option_at(c, i)->name, "output") == 0) return option_at(c, i);
    }
    return NULL;
}

/* Acts on what getopt_long returned for `word`, unless that is an operand. */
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

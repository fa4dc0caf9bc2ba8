/* The frame of the `keyway` program. A command is a row that its own file hands in with COMMAND. */
#pragma once

#include <keyway/device.h>
#include <keyway/runtime.h>

typedef struct option_row {
    const char *name;    /* Without its dashes. */
    const char *value;   /* What --help calls its value, or NULL for a flag. */
    const char *help;    /* One line. */
    bool is_count;       /* The value must be a whole number, 1 or more. */
    const char *setting; /* The "section.name" of keyway.conf that the value replaces, or NULL. */
} option_row;

/* A command line that has been parsed and checked against the command's row. */
typedef struct invocation {
    const struct command *command;
    kw_names operands;
    struct given_option {
        const option_row *row;
        const char *value;
    } * options;
    int64_t n_options;
} invocation;

typedef struct command {
    const char *name;
    const char *operands; /* As --help shows them: "MODEL.pt2", "[PATTERN]". Those in brackets are optional. */
    const char *summary;  /* One line. */
    const char *details;  /* More for --help, or NULL. */
    const option_row *options;
    int64_t n_options;
    const struct kw_plugin *const *plugins; /* Started for this command alone. The list ends with NULL. */

    /* Called once the runtime has started. An error that it leaves in the scope goes to stderr, and makes
     * the exit status 1, or 2 after blame_usage. */
    void (*run)(kw_scope *s, const invocation *line);
} command;

/* Once in a file, and the linker gathers the rows:
 *     COMMAND(.name = "run", .operands = "MODEL.pt2", .summary = "Run a model", OPTIONS(options), .run = run); */
#define COMMAND(...)                                                                                                   \
    static const command command_row = {__VA_ARGS__};                                                                  \
    __attribute__((used, section("commands"))) static const command *const command_entry = &command_row
#define OPTIONS(rows) .options = (rows), .n_options = KW_COUNT(rows)

/* Where an option is given more than once, the last counts, except in option_values. */
bool option_given(const invocation *line, const char *name);
const char *option_text(const invocation *line, const char *name, const char *otherwise);
int64_t option_count(const invocation *line, const char *name, int64_t otherwise);
kw_names option_values(kw_scope *s, const invocation *line, const char *name);

/* The device named, or else the default one. It is an error, with the backend's reason, if it is absent. */
kw_device option_device(kw_scope *s, const invocation *line, const char *name);

/* Turns autocast on for the device, if --autocast asks for it. */
void apply_autocast_option(kw_scope *s, const invocation *line, kw_device device);

/* The same as option_values, with each value split at its commas. */
kw_names option_list(kw_scope *s, const invocation *line, const char *name);
kw_names split_text(kw_scope *s, const char *text, const char *separators);

/* Marks the scope's error, if it has one, as a mistake in the command line. */
void blame_usage(kw_scope *s);
bool is_usage_error(const kw_scope *s);

/* The position of `word` among `choices`. Otherwise -1, and a usage error that offers the nearest `what`. */
int64_t choose_name(kw_scope *s, const char *what, const char *word, kw_names choices);

/* The operator that a word of the command line names, with or without "aten::". NULL on failure. */
const kw_op *find_operator(kw_scope *s, const char *word);

/* Fails if anything printed so far could not be written. The frame calls it after the command. */
void flush_output(kw_scope *s);

/* For main.c. The invocation has no command if the line names none. */
invocation parse_command_line(kw_scope *s, int argc, char **argv);
void print_help(kw_scope *s, const command *topic);

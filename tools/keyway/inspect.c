/* `keyway inspect`: what a .pt2 file holds. */
#include "report.h"

#include <keyway/private/services.h>

static void print_section(kw_scope *s, const char *title, const json_t *rows, kw_names fields) {
    if (json_array_size(rows) == 0) return;
    printf("\n%s:\n", title);
    print_table(s, rows, fields);
}

static void print_program(kw_scope *s, const json_t *program) {
    const json_t *weights = json_object_get(program, "weights");
    double bytes = 0;
    for (size_t i = 0; i < json_array_size(weights); i++)
        bytes += json_number_value(json_object_get(json_array_get(weights, i), "bytes"));
    printf("Program %s\n", field_text(s, program, "name"));
    print_section(s, "Inputs", json_object_get(program, "inputs"), KW_NAMES("name", "type"));
    print_section(s, "Outputs", json_object_get(program, "outputs"), KW_NAMES("name", "key", "type"));
    print_section(s, kw_format(s, "Weights, %.2f MB", bytes / 1e6), weights, KW_NAMES("name", "kind", "type", "bytes"));
    const char *missing = field_text(s, program, "missing_operators");
    printf("\nMissing operators: %s\n", *missing ? missing : "none");
}

static void print_text(kw_scope *s, json_t *report) {
    const json_t *programs = json_object_get(report, "programs");
    for (size_t i = 0; i < json_array_size(programs); i++) {
        if (i > 0) putchar('\n');
        print_program(s, json_array_get(programs, i));
    }
    const char *extras = field_text(s, report, "extra_files");
    if (*extras) printf("\nExtra files: %s\n", extras);
}

static void inspect(kw_scope *s, const invocation *line) {
    kw_archive *archive = kw_archive_open(s, line->operands.at[0]);
    json_t *report = FORWARD(archives, NULL, describe, archive);
    if (kw_ok(s)) print_report(s, line, json_incref(report), print_text);
}

static const option_row options[] = {JSON_OPTION};

COMMAND(.name = "inspect", .operands = "MODEL.pt2",
        .summary = "List a model's programs, inputs, outputs, weights and missing operators", OPTIONS(options),
        .run = inspect);

#include "report.h"
#include "io/printable.h"

#include <string.h>

enum { GAP = 2 };

void print_report(kw_scope *s, const invocation *line, json_t *report,
                  void (*print_text)(kw_scope *s, json_t *report)) {
    if (!adopt_json(s, report)) return;
    if (option_given(line, "json")) {
        print_json(s, report, JSON_INDENT(2));
    } else {
        print_text(s, report);
    }
}

void add_item(kw_scope *s, json_t *array, json_t *item) {
    json_array_append(array, adopt_json(s, item));
}

const char *cell_text(kw_scope *s, const json_t *value) {
    if (json_is_string(value)) return printable_lines(s, json_string_value(value));
    if (json_is_integer(value)) return kw_format(s, "%lld", json_integer_value(value));
    if (json_is_true(value)) return "yes";
    const char *joined = "";
    for (size_t i = 0; i < json_array_size(value); i++) {
        joined = kw_format(s, "%s%s%s", joined, i > 0 ? ", " : "", cell_text(s, json_array_get(value, i)));
    }
    return joined;
}

const char *field_text(kw_scope *s, const json_t *object, const char *field) {
    return cell_text(s, json_object_get(object, field));
}

/* 0 if every cell is blank. */
static int column_width(kw_scope *s, const json_t *rows, const char *field) {
    size_t width = 0;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        size_t length = strlen(field_text(s, json_array_get(rows, i), field));
        if (length > width) width = length;
    }
    return (int)(width > 0 && width < strlen(field) ? strlen(field) : width);
}

/* Padding is printed only once text follows it, so that no line ends in spaces. */
static void print_cells(const char *const *cells, const int *widths, int64_t n) {
    int padding = 0;
    for (int64_t i = 0; i < n; i++) {
        if (widths[i] == 0) continue;
        if (*cells[i]) {
            printf("%*s%s", padding, "", cells[i]);
            padding = -(int)strlen(cells[i]);
        }
        padding += widths[i] + GAP;
    }
    putchar('\n');
}

void print_table(kw_scope *s, const json_t *rows, kw_names fields) {
    int *widths = kw_alloc(s, fields.n, sizeof *widths);
    const char **cells = kw_alloc(s, fields.n, sizeof *cells);
    if (!kw_ok(s) || json_array_size(rows) == 0) return;
    for (int64_t i = 0; i < fields.n; i++) widths[i] = column_width(s, rows, fields.at[i]);
    print_cells(fields.at, widths, fields.n);
    for (size_t row = 0; row < json_array_size(rows); row++) {
        for (int64_t i = 0; i < fields.n; i++) cells[i] = field_text(s, json_array_get(rows, row), fields.at[i]);
        print_cells(cells, widths, fields.n);
    }
}

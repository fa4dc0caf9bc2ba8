/* Reports. Each is built once, as JSON, and printed as it is or as aligned text. */
#pragma once

#include "command.h"
#include "json.h"

#define JSON_OPTION                                                                                                    \
    { "json", NULL, "Print the report as JSON" }

/* Takes the reference to `report`, and prints it as --json asks. */
void print_report(kw_scope *s, const invocation *line, json_t *report, void (*print_text)(kw_scope *s, json_t *report));

/* Appends a new value to an array. NULL is an error, as for adopt_json. */
void add_item(kw_scope *s, json_t *array, json_t *item);

/* A value as a cell: null and false are blank, true is "yes", and a list's items are joined by commas. */
const char *cell_text(kw_scope *s, const json_t *value);
const char *field_text(kw_scope *s, const json_t *object, const char *field);

/* An array of objects in aligned columns, each headed by its field's name. A column of blanks is left out. */
void print_table(kw_scope *s, const json_t *rows, kw_names fields);

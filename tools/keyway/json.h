/* The command's JSON: checking requests, and reading and writing it a line at a time. */
#pragma once

#include "io/json.h"

/* A new array of strings. */
json_t *names_json(kw_names names);

/* json_unpack, failing with jansson's reason. */
bool unpack_json(kw_scope *s, json_t *json, const char *format, ...);

bool require_array(kw_scope *s, const json_t *json, const char *what);

/* The start of `json` as text, for a message. */
const char *quote_json(kw_scope *s, const json_t *json);

void print_json(kw_scope *s, const json_t *json, size_t flags);

/* Moves the scope's error into {"error": message, "kind": kind}, which the scope owns. */
json_t *take_error_json(kw_scope *s);

/* Reads a request a line from `path`, or from standard input for "-", and prints and flushes a reply a line.
 * `answer` gets a scope for each request, which owns the reply; an error left in it is the reply instead. */
void answer_lines(kw_scope *s, const char *path, json_t *(*answer)(kw_scope *s, json_t *request, const void *data),
                  const void *data);

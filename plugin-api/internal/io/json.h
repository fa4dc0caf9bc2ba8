/* Reading JSON of unknown quality. Each function takes NULL; where the JSON is not what is asked for, it fails the
 * scope and gives NULL, 0, "" or an empty list. */
#pragma once

#include <jansson.h>
#include <keyway/scope.h>

/* Gives a new value to the scope. NULL, from a failed constructor, is out of memory. */
json_t *adopt_json(kw_scope *s, json_t *json);

/* Sets a member, and takes over the reference to `value`. */
void set_member(kw_scope *s, json_t *object, const char *key, json_t *value);

/* parse_json checks this too. It is for a text that would have to be unpacked first. */
bool check_json_bytes(kw_scope *s, size_t bytes);

/* The scope owns the result. */
json_t *parse_json(kw_scope *s, const void *text, size_t bytes);

/* `what` names the value in an error. */
json_t *expect_json(kw_scope *s, json_t *json, json_type type, const char *what);
int64_t expect_int(kw_scope *s, json_t *json, const char *what);
const char *expect_string(kw_scope *s, json_t *json, const char *what);

json_t *object_field(kw_scope *s, json_t *object, const char *key);
json_t *array_field(kw_scope *s, json_t *object, const char *key);
int64_t int_field(kw_scope *s, json_t *object, const char *key);
const char *string_field(kw_scope *s, json_t *object, const char *key);

/* A list whose items `read` turns into integers. */
kw_ints ints_field(kw_scope *s, json_t *object, const char *key, int64_t (*read)(kw_scope *, json_t *, const char *));

/* An object with exactly one member, whose key says what kind of thing it is. */
typedef struct variant {
    const char *kind;
    json_t *value;
} variant;

variant expect_variant(kw_scope *s, json_t *json, const char *what);

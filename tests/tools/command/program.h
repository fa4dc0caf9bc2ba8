/* The tests run the built program, with the gadget plugin beside the build's own. */
#pragma once

#include "support.h"

#include <jansson.h>

#define KEYWAY BUILD_DIR "/tools/keyway --plugin-dir " BUILD_DIR "/tests/tools/command"

/* Requests and replies are written with ' for ", and compared as JSON. */
json_t *parse(const char *text);

/* What the program prints, given `input`. It must succeed. */
const char *output_of(const char *arguments, const char *input);

/* The object in the array `list` of a --json report whose `field` is `value`. It must be there. */
json_t *reported(const char *arguments, const char *list, const char *field, const char *value);

/* Says so if `got` lacks a field of `want`, or has another value for it; otherwise NULL. */
const char *fields_differ(const json_t *got, const char *want);
#define EXPECT_FIELDS(got, want) EXPECT_NO_DIFFERENCE(fields_differ(got, want))

/* "--config FILE", for a file with this text. */
const char *configured(const char *text);

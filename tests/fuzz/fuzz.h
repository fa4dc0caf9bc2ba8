/* What the libFuzzer targets share. `tests/fuzz/run` builds and runs them. */
#pragma once

#include <keyway/plugin.h>

/* Each target defines this. The scope is closed afterwards, and may be left with any error but an internal one. */
void try_input(kw_scope *s, const uint8_t *data, size_t size);

/* Ends the run with a finding. */
void give_up(const char *message);

/* The path of a file in memory that holds these bytes until the next call. */
const char *as_file(const void *data, size_t size);

/* Starts the runtime, the first time only. `linked` may be NULL; if not, it takes the place of its namesake. */
void start_once(const kw_plugin *linked);

/* Reads the first and the last element of a host tensor, which lets the sanitizer judge where it lies. */
void touch(kw_scope *s, const kw_tensor *t);

#pragma once

#include <keyway/inspect.h>
#include <string.h>
#include <support.h>

#define SAMPLES BUILD_DIR "/tests/loader"

/* Copies sample plugins, named with spaces between, to a new scratch directory. */
static inline const char *directory_of(const char *samples) {
    const char *directory = scratch_path("plugins");
    shell_result copied =
        shell("mkdir %s && for p in %s; do cp " SAMPLES "/$p.so %s; done", directory, samples, directory);
    cr_assert_eq(copied.status, 0, "%s", copied.output);
    return directory;
}

/* The cache of programs on disk, over several processes. */
#include "opencl_fixture.h"

#include <string.h>

TestSuite(opencl_cache, .fini = close_scope);

/* Negates [3] in a new process, which needs one program. */
static const char *negate_with_cache(const char *folder) {
    const char *request = "{\"storages\": [{\"dtype\": \"float32\", \"data\": [3]}], \"outputs\": [1], "
                          "\"inputs\": [{\"storage\": 0, \"shape\": [1], \"stride\": [1], \"offset\": 0}], "
                          "\"steps\": [{\"op\": \"aten::neg\", \"args\": [{\"value\": 0}]}]}";
    const char *settings = kw_format(s, "[opencl]\ncache = %s\n", folder);
    const char *config = scratch_file("cache.conf", settings, strlen(settings));
    return shell("echo '%s' | " BUILD_DIR "/tools/keyway replay - --device opencl --config %s", request, config).output;
}

static const char *listing(const char *folder) {
    return shell("stat -c '%%a %%s %%i' %s/*", folder).output;
}

Test(opencl_cache, is_written_once_and_mended_when_damaged) {
    start_opencl("");
    const char *folder = scratch_path("new/programs");
    EXPECT_TEXT(negate_with_cache(folder), "[-3");
    const char *first = listing(folder);
    cr_assert(strncmp(first, "600 ", 4) == 0 && !strchr(first, '\n')[1], "expected one private file: %s", first);
    EXPECT_TEXT(negate_with_cache(folder), "[-3");
    cr_expect_str_eq(listing(folder), first, "the file was written again");

    const char *damages[] = {"truncate -s 100 $file", "echo damage | dd of=$file bs=1 seek=2000 conv=notrunc",
                             "chmod o+w $file"};
    for (int i = 0; i < KW_COUNT(damages); i++) {
        cr_assert_eq(shell("file=$(echo %s/*); %s", folder, damages[i]).status, 0);
        const char *damaged = listing(folder);
        EXPECT_TEXT(negate_with_cache(folder), "[-3");
        cr_expect_str_neq(listing(folder), damaged, "not written again after: %s", damages[i]);
    }
}

Test(opencl_cache, refuses_a_folder_that_others_can_write_to) {
    start_opencl("");
    const char *folder = scratch_path("open");
    cr_assert_eq(shell("mkdir -m 777 %s", folder).status, 0);
    EXPECT_TEXT(negate_with_cache(folder), "other users can write", folder, "[opencl]");
    cr_expect_str_eq(shell("ls %s", folder).output, "");
    EXPECT_TEXT(negate_with_cache("off"), "[-3");
}

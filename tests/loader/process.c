/* What only shows in a whole process: finding plugins, exiting, and living beside other libraries. */
#include "samples.h"

#include <dlfcn.h>
#include <keyway/private/library.h>

TestSuite(process, .init = open_scope, .fini = close_scope);

/* Runs the tree's program on the tree's library, as an installed program's own search path would. */
#define RUN_HOST "LD_LIBRARY_PATH=%1$s/lib %1$s/bin/host"

/* An installed tree that has since been moved. */
static const char *moved_tree(const char *plugins) {
    const char *tree = scratch_path("moved");
    shell_result made = shell("cd %s && mkdir -p first/bin first/lib/keyway && cp " SAMPLES "/host first/bin && "
                              "cp " BUILD_DIR "/libkeyway.so.1 first/lib && "
                              "for p in %s; do cp " BUILD_DIR "/plugins/$p.so first/lib/keyway; done && mv first moved",
                              scratch_path(""), plugins);
    cr_assert_eq(made.status, 0, "%s", made.output);
    return tree;
}

Test(process, plugins_and_configuration_are_found_relative_to_the_library) {
    const char *tree = moved_tree("aten cpu");
    EXPECT_TEXT(shell("cd / && " RUN_HOST, tree).output, "sum 2");
    shell("mkdir %s/etc && printf '[keys]\\ndisable = CPU\\n' > %s/etc/keyway.conf", tree, tree);
    EXPECT_TEXT(shell("cd / && " RUN_HOST, tree).output, "disabled", "etc/keyway.conf:2");
}

Test(process, without_plugins_the_first_call_lists_the_places_searched) {
    const char *tree = moved_tree("");
    shell_result run = shell("cd " BUILD_DIR "/plugins && KEYWAY_PLUGIN_PATH=:/no/such/place: " RUN_HOST, tree);
    cr_expect_eq(run.status, 1);
    EXPECT_TEXT(run.output, "aten::add.Tensor", "/no/such/place", kw_format(s, "%s/lib/keyway", tree));

    static const char config[] = "[runtime]\nthreads = 2\n";
    run = shell("KEYWAY_CONFIG=%2$s " RUN_HOST, tree, scratch_file("threads.conf", config, strlen(config)));
    EXPECT_TEXT(run.output, "aten::add.Tensor");
}

Test(process, the_configuration_is_found_through_the_environment) {
    const char *home = scratch_path("");
    shell("mkdir %s/keyway && printf '[keys]\\ndisable = CPU\\n' > %s/keyway/keyway.conf", home, home);
    EXPECT_TEXT(shell("XDG_CONFIG_HOME=%s " SAMPLES "/host", home).output, "keyway/keyway.conf:2");
    EXPECT_TEXT(shell("XDG_CONFIG_HOME=%s KEYWAY_CONFIG=/dev/null " SAMPLES "/host", home).output, "sum 2");
    EXPECT_TEXT(shell("cd %s/keyway && " SAMPLES "/host", home).output, "sum 2");
}

Test(process, a_plugin_stays_mapped_for_its_tensors_threads_and_exit_handlers) {
    const char *directory = directory_of("good");
    shell_result run = shell("SAMPLE_SPEAKS=1 KEYWAY_PLUGIN_PATH=%s " SAMPLES "/host %s/good.so", directory, directory);
    cr_expect_eq(run.status, 0, "%s", run.output);
    EXPECT_TEXT(run.output, "goodbye from good");
}

Test(process, the_trace_prints_each_hop_only_when_asked) {
    const char *line = "[call] op=aten::add.Tensor, key set={CPU}, kernel=CPU (cpu.so)\n";
    EXPECT_TEXT(shell("KEYWAY_SHOW_DISPATCH_TRACE=1 " SAMPLES "/host").output, line);
    EXPECT_TEXT(shell("TORCH_SHOW_DISPATCH_TRACE=1 " SAMPLES "/host").output, line);
    cr_expect_str_eq(shell("KEYWAY_SHOW_DISPATCH_TRACE=0 " SAMPLES "/host").output, "sum 2\n");
}

/* A library built with a sanitizer cannot be loaded into an interpreter that was not. */
#ifndef __SANITIZE_ADDRESS__
Test(process, python_can_load_the_library_and_every_plugin) {
    shell_result run =
        shell("python3 -c 'import ctypes, sys; print(len([ctypes.CDLL(p) for p in sys.argv[1:]]) > 2)' " BUILD_DIR
              "/libkeyway.so.1 " BUILD_DIR "/plugins/*.so");
    cr_expect_str_eq(run.output, "True\n");
    run = shell("readelf -d " BUILD_DIR "/libkeyway.so.1 " BUILD_DIR "/plugins/*.so");
    cr_expect(run.status == 0 && !strstr(run.output, "STATIC_TLS"));
}
#endif

static void load_copy(const char *original, const char *name) {
    shell("cp %s %s", original, scratch_path(name));
    cr_assert_not_null(dlopen(scratch_path(name), RTLD_LAZY), "%s", dlerror());
}

Test(process, a_second_openmp_runtime_is_named) {
    start_runtime();
    cr_expect_eq(kw_warnings(s).n, 0);
    load_copy(SAMPLES "/definer.so", "libiomp5.so");
    cr_assert_eq(kw_warnings(s).n, 1);
    EXPECT_TEXT(kw_warnings(s).at[0], "omp.so", "libiomp5.so");
}

Test(process, a_kernel_for_no_operator_is_named) {
    start_runtime();
    kw_register_kernel(s, "aten::rleu", kw_find_key(s, "CPU"), kw_decline);
    cr_assert_eq(kw_warnings(s).n, 1);
    EXPECT_TEXT(kw_warnings(s).at[0], "aten::rleu", "the nearest is aten::relu");
    EXPECT_OK();
}

Test(process, a_second_copy_of_the_library_is_an_error) {
    load_copy(BUILD_DIR "/libkeyway.so.1", "libkeyway-renamed.so.1");
    kw_start(s, NULL);
    EXPECT_ERROR(KW_INVALID, "two copies", "libkeyway-renamed.so.1");
}

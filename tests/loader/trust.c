/* Code is loaded only from places that strangers cannot write to, and never on the word of a stranger's environment. */
#include "samples.h"

#include <criterion/parameterized.h>
#include <unistd.h>

TestSuite(trust, .init = open_scope, .fini = close_scope);

/* Each command runs in the folder that holds plugins/definer.so. */
static const struct {
    const char *what, *command;
    bool needs_root;
    const char *refused; /* The end of the path that the refusal names, or NULL. */
} places[] = {
    {"a folder open to all", "chmod 777 plugins", false, "plugins, whose mode is 777"},
    {"one like /tmp", "chmod 1777 plugins", false, "plugins, whose mode is 1777"},
    {"a file open to all", "chmod 666 plugins/*", false, "definer.so, whose mode is 666"},
    {"a link into an open folder", "mkdir -m 777 open && mv plugins/* open && ln -s ../open/definer.so plugins", false,
     "open, whose mode"},
    {"a shared group", "chgrp users plugins && chmod 775 plugins", true, "plugins, whose mode is 775"},
    {"another's folder", "chown 54321 plugins", true, "plugins, as it belongs to user 54321"},
    {"another's file", "chown 54321 plugins/*", true, "definer.so, as it belongs to user 54321"},
    {"a folder under one like /tmp", "chmod 1777 ."},
    {"a checkout that a build server left open", "chmod 777 . && chown 54321 .", true},
    {"a group that can only read", "chgrp -R users plugins", true},
    {"umask 002 with a private group", "chmod -R g+w plugins", true},
    {"Debian's /usr/local", "chgrp -R staff plugins && chmod -R g+ws plugins", true},
};

ParameterizedTestParameters(trust, who_can_write_decides) {
    static size_t rows[KW_COUNT(places)];
    for (int i = 0; i < KW_COUNT(places); i++) rows[i] = i;
    return cr_make_param_array(size_t, rows, KW_COUNT(places));
}

ParameterizedTest(const size_t *row, trust, who_can_write_decides) {
    if (places[*row].needs_root && geteuid() != 0) cr_skip_test("only root can give files away");
    const char *directory = directory_of("definer");
    shell_result changed = shell("cd %s && chmod -R go-w plugins && %s", scratch_path("."), places[*row].command);
    if (strstr(changed.output, "invalid group")) cr_skip_test("%s", changed.output);
    cr_assert_eq(changed.status, 0, "%s", changed.output);
    kw_start(s, &(kw_start_options){.plugin_dirs = KW_NAMES(directory)});
    cr_expect_eq(kw_op_schema(kw_op_named(s, "sample::add")) == NULL, places[*row].refused != NULL, "%s",
                 places[*row].what);
    kw_load_plugin(s, kw_format(s, "%s/definer.so", directory));
    if (places[*row].refused) EXPECT_ERROR(KW_INVALID, "other users can write", places[*row].refused, "copy");
}

/* An installation in the scratch folder, changed by `command`, and then used by `user`. */
static const char *run_installed(const char *command, const char *user) {
    return shell("cd %s && chmod 755 . && rm -rf lib && mkdir -m 755 lib lib/keyway && cp " SAMPLES
                 "/host . && cp " BUILD_DIR "/libkeyway.so.1 lib && "
                 "cp " BUILD_DIR "/plugins/aten.so " BUILD_DIR
                 "/plugins/cpu.so lib/keyway && %s && LD_LIBRARY_PATH=lib %s ./host",
                 scratch_path("."), command, user)
        .output;
}

Test(trust, whoever_can_replace_the_library_may_write_its_plugins) {
    EXPECT_TEXT(run_installed("chmod 777 lib/keyway", ""), "2 refused");
    EXPECT_TEXT(run_installed("chmod -R 777 lib", ""), "sum 2");
    if (geteuid() != 0) return;
    EXPECT_TEXT(run_installed("chown -R 54321:54322 lib && chmod -R g+w lib", ""), "sum 2");
}

Test(trust, a_user_with_umask_002_and_no_account) {
    if (geteuid() != 0) cr_skip_test("only root can become another user");
    const char *user = "setpriv --reuid 54321 --regid 54321 --clear-groups";
    EXPECT_TEXT(run_installed("chown -R 54321:54321 lib/keyway && chmod -R g+w lib/keyway", user), "sum 2");
    EXPECT_TEXT(run_installed("chown -R 54321:54322 lib/keyway && chmod -R g+w lib/keyway", user), "2 refused");
}

/* A program whose real and effective groups differ is started as a setgid one is. */
Test(trust, a_privileged_process_ignores_the_environment) {
    if (geteuid() != 0) cr_skip_test("only root can take another group");
    const char *folder = scratch_path(".");
    shell("cd %s && mkdir .config && printf '[keys]\\ndisable = CPU\\n' | tee keyway.conf > .config/keyway.conf",
          folder);
    const char *variables[] = {
        kw_format(s, "KEYWAY_CONFIG=%s/keyway.conf", folder),
        kw_format(s, "XDG_CONFIG_HOME=%s", folder),
        kw_format(s, "XDG_CONFIG_DIRS=%s", folder),
        kw_format(s, "XDG_CONFIG_HOME= HOME=%s", folder),
        kw_format(s, "SAMPLE_SPEAKS=1 KEYWAY_PLUGIN_PATH=%s", directory_of("good")),
        "KEYWAY_SHOW_DISPATCH_TRACE=1",
        "TORCH_SHOW_DISPATCH_TRACE=1",
    };
    for (int i = 0; i < KW_COUNT(variables); i++) {
        cr_expect_str_neq(shell("%s " SAMPLES "/host", variables[i]).output, "sum 2\n", "%s does nothing",
                          variables[i]);
        cr_expect_str_eq(shell("%s setpriv --rgid 54321 --keep-groups " SAMPLES "/host", variables[i]).output,
                         "sum 2\n");
    }
}

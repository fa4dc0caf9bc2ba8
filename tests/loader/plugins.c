#include "samples.h"

#include <dlfcn.h>

TestSuite(plugins, .init = open_scope, .fini = close_scope);

static void start_with(const char *samples) {
    kw_start(s, &(kw_start_options){.plugin_dirs = KW_NAMES(directory_of(samples))});
    EXPECT_OK();
}

/* Why the plugin in this file was refused; NULL if it is loaded. */
static const char *refusal_of(const char *file) {
    const kw_plugin_info *const *plugins;
    for (int64_t i = kw_plugins(s, &plugins) - 1; i >= 0; i--) {
        if (strcmp(basename(plugins[i]->path), file) == 0) return plugins[i]->refusal;
    }
    return "it is not listed";
}

static int64_t add_to_zero(void) {
    kw_values results = kw_invoke(s, kw_op_named(s, "sample::add"), KW_VALUES(kw_int(0)), NULL);
    return results.n ? results.at[0].i : -1;
}

static kw_tensor *tensor_on(const char *device) {
    return kw_tensor_new(s, kw_parse_device(s, device), KW_FLOAT32, KW_INTS(1), NULL);
}

Test(plugins, a_file_cut_short_is_refused_and_loads_once_it_is_whole) {
    start_runtime();
    const char *path = scratch_path("definer.so");
    for (int divisor = 2; divisor <= 2048; divisor *= 4) {
        shell("head -c $(($(stat -c %%s " SAMPLES "/definer.so) / %d)) " SAMPLES "/definer.so | head -c 9000 > %s",
              divisor, path);
        kw_load_plugin(s, path);
        EXPECT_ERROR(KW_INVALID, path, "cut short");
    }
    shell("cat " SAMPLES "/definer.so > %s", path);
    kw_load_plugin(s, path);
    cr_expect_not_null(kw_find_op(s, "sample::add"));
}

Test(plugins, each_bad_one_has_its_own_cause_and_leaves_nothing_behind) {
    const char *directory = directory_of("adrift failing good needy newer plus1 unresolved");
    shell("cd %s && echo text > prose.so && cp good.so twin.so && ln -s gone dangling.so && mkdir folder.so",
          directory);
    kw_start(s, &(kw_start_options){.plugin_dirs = KW_NAMES(directory)});
    EXPECT_TEXT(refusal_of("unresolved.so"), "no_such_function");
    EXPECT_TEXT(refusal_of("newer.so"), "ABI 2.0", "has 1.");
    EXPECT_TEXT(refusal_of("failing.so"), "the licence server said no");
    EXPECT_TEXT(refusal_of("needy.so"), "needs the plugin \"failing\"");
    EXPECT_TEXT(refusal_of("adrift.so"), "above \"Nowhere\"");
    EXPECT_TEXT(refusal_of("twin.so"), "good.so comes first");
    EXPECT_TEXT(refusal_of("prose.so"), "not a shared library");
    EXPECT_TEXT(refusal_of("dangling.so"), "No such file");
    EXPECT_TEXT(refusal_of("folder.so"), "not a regular file");
    cr_expect(!refusal_of("good.so") && tensor_on("good")->numel == 1);
    cr_expect_eq(add_to_zero(), 1, "the failed plugin's kernel would conflict");
    const char *gone[] = {"failing_layer", "failing_too", "adrift_layer", "adrift_too"};
    for (int i = 0; i < KW_COUNT(gone); i++) {
        kw_find_key(s, gone[i]);
        EXPECT_ERROR(KW_INVALID, "unknown key");
    }
    kw_parse_device(s, "failing");
    EXPECT_ERROR(KW_INVALID, "unknown device");
}

Test(plugins, one_file_under_several_paths_starts_once) {
    const char *directory = directory_of("good");
    const char *link = scratch_path("link");
    shell("ln -s %s %s && ln -s good.so %s/also.so", directory, link, directory);
    kw_start(s, &(kw_start_options){.plugin_dirs = KW_NAMES(directory, kw_format(s, "%s/", directory), link)});
    kw_load_plugin(s, kw_format(s, "%s//good.so", directory));
    EXPECT_OK();
    void *library = dlopen(kw_format(s, "%s/good.so", directory), RTLD_NOW | RTLD_NOLOAD);
    cr_expect_eq(*(int *)dlsym(library, "sample_inits"), 1);
    const kw_plugin_info *const *plugins;
    int listed = 0;
    for (int64_t i = kw_plugins(s, &plugins) - 1; i >= 0; i--) listed += strcmp(plugins[i]->name, "good") == 0;
    cr_expect(listed == 1 && kw_device_count(kw_parse_device(s, "good").key) == 1);
}

Test(plugins, absent_hardware_gives_the_plugins_own_reason) {
    start_with("absent");
    cr_expect(tensor_on("cpu")->numel == 1 && kw_device_count(kw_parse_device(s, "absent").key) == 0);
    tensor_on("absent:0");
    EXPECT_ERROR(KW_DEVICE_ERROR, "absent:0", "no card is in the slot");
}

Test(plugins, a_chain_of_overrides_survives_the_loss_of_a_link) {
    start_runtime();
    kw_load_plugin(s, SAMPLES "/plus3.so");
    kw_load_plugin(s, SAMPLES "/plus1.so");
    kw_load_plugin(s, SAMPLES "/plus2.so");
    const kw_op *op = kw_find_op(s, "sample::add");
    const kw_entry_info *winner = kw_table_entry(s, op, kw_find_key(s, "CPU"), 0);
    cr_expect_str_eq(kw_format(s, "%s %s %s", winner->plugin, winner->next->plugin, winner->next->next->plugin),
                     "plus3 plus2 plus1");
    cr_expect_eq(add_to_zero(), 3);
    kw_unregister((kw_registration *)kw_op_property(op, "plus2"));
    cr_expect_eq(add_to_zero(), 3);
    kw_unregister((kw_registration *)kw_op_property(op, "plus3"));
    cr_expect_eq(add_to_zero(), 1);
}

Test(plugins, two_kernels_for_one_slot_both_load_and_the_call_names_them) {
    start_with("plus1 rival");
    cr_expect(!refusal_of("plus1.so") && !refusal_of("rival.so"));
    add_to_zero();
    EXPECT_ERROR(KW_UNSUPPORTED, "\"plus1\" and \"rival\"");
}

Test(plugins, a_kernel_may_come_before_its_schema) {
    start_with("implementer");
    add_to_zero();
    EXPECT_ERROR(KW_UNSUPPORTED, "sample::add", "the schema is missing");
    kw_load_plugin(s, SAMPLES "/definer.so");
    cr_expect_eq(add_to_zero(), 0);
}

Test(plugins, a_schema_may_come_before_its_kernel) {
    start_with("definer implementer");
    cr_expect_eq(add_to_zero(), 0);
}

Test(plugins, nothing_works_before_the_start_and_options_come_once) {
    tensor_on("cpu");
    EXPECT_ERROR(KW_INVALID, "call kw_start first");
    start_runtime();
    start_runtime();
    kw_start(s, &(kw_start_options){0});
    EXPECT_ERROR(KW_INVALID, "already started");
    kw_service(s, "nothing", 0, "nobody");
    EXPECT_ERROR(KW_UNSUPPORTED, "the plugin \"nobody\" is not loaded", BUILD_DIR);
}

static void run_out_at_first(kw_scope *scope) {
    static int n_inits;
    kw_define(scope, "hungry::op() -> ()", NULL);
    if (n_inits++ == 0) kw_fail(scope, KW_OUT_OF_MEMORY, "no room for its tables");
}

Test(plugins, one_that_runs_out_of_memory_fails_the_start_which_can_be_tried_again) {
    static const kw_plugin hungry = {sizeof hungry, KW_ABI_MAJOR, KW_ABI_MINOR, "hungry", .init = run_out_at_first};
    kw_start_options options = {sizeof options, .plugins = (const kw_plugin *const[]){&hungry, NULL}};
    kw_start(s, &options);
    EXPECT_ERROR(KW_OUT_OF_MEMORY, "cannot load the plugin hungry: no room for its tables");
    kw_start(s, &options);
    cr_expect_not_null(kw_find_op(s, "hungry::op"));
    const kw_plugin_info *const *plugins;
    for (int64_t i = kw_plugins(s, &plugins) - 1; i >= 0; i--) cr_expect_null(plugins[i]->refusal);
}

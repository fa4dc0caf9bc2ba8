#include "samples.h"

#include <criterion/parameterized.h>

TestSuite(config, .init = open_scope, .fini = close_scope);

static void start(const char *text) {
    directory_of("good newer");
    start_with_config(kw_format(s, "%s\n[plugins]\ndirectories = plugins\n", text));
}

static kw_tensor *tensor_on(const char *device) {
    return kw_tensor_new(s, kw_parse_device(s, device), KW_FLOAT32, KW_INTS(1), NULL);
}

/* The functionalities from the highest down, by their CPU keys. Layers that plugins add are left out. */
static const char *order_text(void) {
    const kw_key *keys;
    const char *text = "";
    for (int64_t i = 0, n = kw_keys(s, &keys); i < n; i++) {
        const char *name = kw_key_name(keys[i]);
        if (keys[i] == kw_key_on(keys[i], kw_host_device().key)) text = kw_format(s, "%s%s ", text, name);
    }
    return text;
}

Test(config, the_default_order_is_pytorchs) {
    start("");
    EXPECT_TEXT(order_text(),
                "PythonDispatcher PythonTLSSnapshot FuncTorchGradWrapper FuncTorchVmapMode FuncTorchBatched "
                "AutocastCPU Tracer good_layer AutogradNestedTensor AutogradCPU AutogradOther ADInplaceOrView "
                "ZeroTensor Negative Conjugate Named Functionalize Python Hollow NestedTensorCPU SparseCsrCPU "
                "SparseCPU MkldnnCPU QuantizedCPU CPU ");
}

Test(config, the_reference_preset) {
    start("[keys]\npriority = Reference");
    EXPECT_TEXT(order_text(),
                "PythonTLSSnapshot PythonDispatcher FuncTorchVmapMode Functionalize Named Conjugate Negative "
                "ZeroTensor ADInplaceOrView good_layer AutogradNestedTensor AutogradCPU AutogradOther Tracer "
                "AutocastCPU FuncTorchBatched FuncTorchGradWrapper Python Hollow SparseCPU SparseCsrCPU MkldnnCPU "
                "QuantizedCPU NestedTensorCPU CPU ");
}

Test(config, a_whole_list_is_taken_as_given) {
    start(
        "[keys]\npriority = Python, Functionalize, Named, Conjugate, Negative, ZeroTensor, ADInplaceOrView, Autograd*, "
        "Tracer, Autocast*, FuncTorchBatched, FuncTorchVmapMode, FuncTorchGradWrapper, PythonTLSSnapshot, "
        "PythonDispatcher, good_layer, Quantized*, Mkldnn*, Sparse*, SparseCsr*, NestedTensor*, Meta, CUDA, CPU");
    EXPECT_TEXT(order_text(),
                "Python Functionalize Named Conjugate Negative ZeroTensor ADInplaceOrView AutogradNestedTensor "
                "AutogradCPU AutogradOther Tracer AutocastCPU",
                "PythonDispatcher good_layer Hollow QuantizedCPU");
}

Test(config, a_short_list_moves_only_its_own_keys) {
    start("[keys]\npriority = good_layer, Autocast");
    EXPECT_TEXT(order_text(), "FuncTorchBatched good_layer Tracer AutocastCPU AutogradNestedTensor");
}

Test(config, using_a_disabled_cpu_names_the_setting) {
    start("[keys]\ndisable = CPU");
    EXPECT_OK();
    tensor_on("cpu");
    EXPECT_ERROR(KW_UNSUPPORTED, "the key CPU is disabled by `disable = CPU`", "keyway.conf:2");
    kw_ones(s, KW_INTS(2));
    EXPECT_ERROR(KW_UNSUPPORTED, "aten::ones", "`disable = CPU`");
    cr_expect_eq(tensor_on("good")->numel, 1);
}

Test(config, one_key_of_a_plugin_can_be_disabled) {
    start("[keys]\ndisable = good_too, good_layer");
    cr_expect_eq(tensor_on("good")->numel, 1);
    tensor_on("good_too");
    EXPECT_ERROR(KW_UNSUPPORTED, "`disable = good_too, good_layer`", "keyway.conf:2");
    kw_include(s, kw_find_key(s, "good_layer"), true);
    EXPECT_ERROR(KW_UNSUPPORTED, "the key good_layer is disabled");
}

Test(config, the_narrower_name_wins_and_enable_switches_a_new_layer_on) {
    start("[keys]\nenable = CPU good_layer\ndisable = *");
    cr_expect(tensor_on("cpu")->numel == 1 && kw_keyset_has(kw_included(s), kw_find_key(s, "good_layer")));
    tensor_on("good");
    EXPECT_ERROR(KW_UNSUPPORTED, "`disable = *`");
}

Test(config, a_file_as_people_save_it_reads_like_a_clean_one) {
    start("\xef\xbb\xbf; mine\r\n\r\n[ Keys ]\r\n  Disable=  \"GOOD_TOO ,\"  # for now\r\n\tENABLE =\r\n"
          "[Runtime]\rdefault_device\xc2\xa0= Good\r\n[good]\r\nlanes = 4 ; of 8\r\n   gear: "
          "HIGH\r\n[newer]\r\nanything = "
          "1\r");
    EXPECT_OK();
    cr_expect_not_null(kw_describe_key(s, kw_find_key(s, "good_too"))->disabled_by);
    cr_expect_str_eq(kw_device_text(s, kw_resolve_device(s, KW_NO_DEVICE)), "good:0");
    cr_expect_eq(kw_setting_int(s, "good", "lanes", 1, 8, 1), 4);
    cr_expect_eq(kw_setting_choice(s, "good", "gear", KW_NAMES("low", "high"), 0), 1);
}

Test(config, long_values_and_quoted_comment_signs_are_kept_whole) {
    const char *words = kw_format(s, "a%*sb", 5000, "");
    start(
        kw_format(s, ";%s\n[newer]\nlong = %s ; why\nquoted = \"see #1 ; and: [2]\" # why\ntight=#a;b", words, words));
    cr_expect_str_eq(kw_setting(s, "newer", "long", ""), words);
    cr_expect_str_eq(kw_setting(s, "newer", "quoted", ""), "see #1 ; and: [2]");
    cr_expect_str_eq(kw_setting(s, "newer", "tight", ""), "#a;b");
}

Test(config, nothing_of_inih_is_used_that_only_debian_has) {
    const char *used = shell("nm -D " BUILD_DIR "/libkeyway.so.1 | grep -o ' ini_.*'").output;
    cr_expect_str_eq(used, " ini_parse_stream\n");
}

Test(config, an_option_wins_over_the_file) {
    const char text[] = "[good]\nlanes = 2";
    kw_start(s, &(kw_start_options){.config = scratch_file("a.conf", text, strlen(text)),
                                    .plugin_dirs = KW_NAMES(directory_of("good")),
                                    .settings = KW_NAMES("good.lanes=3")});
    cr_expect_str_eq(kw_setting(s, "good", "lanes", "1"), "3");
}

static const struct {
    const char *text, *place, *why;
} mistakes[] = {
    {"[keys]\n\ndisable = Autograf", ":3: ", "unknown key \"Autograf\"; the nearest is \"Autograd\""},
    {"[keys]\nenabel = CPU", ":2: ", "the nearest is \"enable\""},
    {"[key]\nenable = CPU", ":2: ", "the nearest section is [keys]"},
    {"disable = CPU", ":1: ", "belongs under [keys]"},
    {"[keys]\ndisable CPU", ":2: ", "name = value"},
    {"[keys]\ndisable = CPU\nenable = cpu", ":3: ", "enabled here but disabled at"},
    {"[keys]\ndisable = CompositeExplicitAutograd", ":2: ", "an alias"},
    {"[keys]\npriority = pytroch", ":2: ", "the nearest preset is \"pytorch\""},
    {"[keys]\npriority = Tracer, Named, Tracer", ":2: ", "Tracer is given a second place"},
    {"[keys]\npriority = CPU, Tracer", ":2: ", "would never run below Dense"},
    {"[runtime]\ndefault_device = cdua", ":2: ", "the nearest is \"cuda\""},
    {"[good]\nlanes = 9", ":2: ", "from 1 to 8, not \"9\""},
    {"[good]\ngear = top", ":2: ", "one of low, high"},
    {"[good]\nlane = 1", ":2: ", "the nearest is \"lanes\""},
    {"[plugins]\ndirectories = nowhere", ":2: ", "cannot read the plugin directory"},
};

ParameterizedTestParameters(config, a_mistake_gets_its_file_line_and_cause) {
    static size_t rows[KW_COUNT(mistakes)];
    for (int i = 0; i < KW_COUNT(mistakes); i++) rows[i] = i;
    return cr_make_param_array(size_t, rows, KW_COUNT(mistakes));
}

ParameterizedTest(const size_t *row, config, a_mistake_gets_its_file_line_and_cause) {
    const char *place = kw_format(s, "keyway.conf%s", mistakes[*row].place);
    start(mistakes[*row].text);
    EXPECT_TEXT(kw_error_message(s), place, mistakes[*row].why);
    kw_error_clear(s);
    kw_start(s, NULL);
    EXPECT_TEXT(kw_error_message(s), mistakes[*row].why);
    kw_error_clear(s);
}

Test(config, a_file_that_is_not_utf8_says_so) {
    const char utf16[] = "\xff\xfe[\0k\0e\0y\0s\0]\0";
    kw_start(s, &(kw_start_options){.config = scratch_file("wide.conf", utf16, sizeof utf16)});
    EXPECT_ERROR(KW_INVALID, "wide.conf is not UTF-8");
}

Test(config, a_file_that_was_asked_for_must_exist) {
    kw_start(s, &(kw_start_options){.config = "/no/such.conf"});
    EXPECT_ERROR(KW_IO_ERROR, "/no/such.conf", "No such file");
}

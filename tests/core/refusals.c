/* Calls and claims that cannot be served, and what each is told. */
#include "fixture.h"

#include <keyway/autograd.h>

TestSuite(refusals, .init = start_fixture, .fini = close_scope);

Test(refusals, a_layer_needs_a_kernel_or_a_fallback) {
    register_number("test::number", "CPU", NUMBER(1), NULL);
    kw_include(s, key("Bare"), true);
    call_with("test::number", on_device("cpu"));
    EXPECT_ERROR(KW_UNSUPPORTED, "the layer Bare has no kernel for it and no fallback");
}

Test(refusals, a_call_needs_a_key_that_does_not_fall_through) {
    kw_register_kernel(s, "test::number", key("CPU"), kw_fallthrough);
    call_with("test::number", on_device("cpu"));
    EXPECT_ERROR(KW_UNSUPPORTED, "every key of the call is excluded or falls through");
}

Test(refusals, an_ambiguous_autograd_key_names_the_kernel_to_add) {
    register_number("test::number", "CompositeImplicitAutograd", NUMBER(1), NULL);
    register_number("test::number", "SparseCPU", NUMBER(2), NULL);
    call_with("test::number", kw_to_sparse(s, VECTOR(1, 0)));
    EXPECT_ERROR(KW_UNSUPPORTED, "AutogradOther is ambiguous", "register a kernel for AutogradOther");
}

Test(refusals, a_shell_needs_a_backend) {
    kw_tensor_shell(s, &(kw_shell){sizeof(kw_shell), key("Upper"), kw_host_device(), KW_FLOAT32});
    EXPECT_ERROR(KW_INVALID, "a tensor cannot have Upper as its backend");
}

Test(refusals, a_service_must_be_there_and_long_enough) {
    static const size_t table[2] = {sizeof table};
    kw_provide(s, "short", table);
    cr_expect_eq(kw_service(s, "short", sizeof table, "giver"), table);
    cr_expect_null(kw_service(s, "short", sizeof table + 1, "giver"));
    EXPECT_ERROR(KW_UNSUPPORTED, "\"giver\" is older than this program needs");
    cr_expect_null(kw_service(s, "absent", 0, "giver"));
    EXPECT_ERROR(KW_UNSUPPORTED, "\"giver\" is not loaded", "plugins were looked for in");
}

Test(refusals, the_slots_run_out) {
    kw_slot first = kw_find_slot(s, "first");
    for (int i = 0; i < 32; i++) kw_find_slot(s, kw_format(s, "slot %d", i));
    EXPECT_ERROR(KW_UNSUPPORTED, "there is no slot left", "all 32 are taken");
    cr_expect_eq(kw_find_slot(s, "first"), first);
}

Test(refusals, a_wrong_value_is_shown_as_python_would) {
    const struct {
        kw_value value;
        const char *text;
    } rows[] = {
        {kw_complex_value((const double[]){1, -2}), "(1-2j)"},
        {kw_float(0.1 + 0.2), "0.30000000000000004"},
        {kw_float(3), "3.0"},
        {kw_object_value(kw_thread_snapshot(s)), "<Snapshot>"},
        {kw_tagged(KW_TAG_REF, 4), "%4"},
        {kw_tagged(KW_TAG_LAYOUT, 99), "<99>"},
        {kw_floats_value(NUMBERS(0.5, 2)), "[0.5, 2.0]"},
    };
    for (int i = 0; i < KW_COUNT(rows); i++) cr_expect_str_eq(kw_value_text(s, rows[i].value), rows[i].text);
}

Test(refusals, a_misspelt_enumeration_gets_the_nearest_name) {
    kw_parse_enum(s, KW_TAG_DTYPE, "flaot32");
    EXPECT_ERROR(KW_INVALID, "unknown dtype \"flaot32\"", "the nearest is \"float32\"");
    kw_parse_enum(s, KW_TAG_MEMORY_FORMAT, "channel_last");
    EXPECT_ERROR(KW_INVALID, "unknown memory format", "\"channels_last\"");
}

Test(refusals, every_kind_of_error_has_a_name) {
    cr_expect_str_eq(kw_status_name(KW_OUT_OF_MEMORY), "out of memory");
    cr_expect_str_eq(kw_status_name((kw_status)99), "internal");
}

/* Autograd passes a tensor with no history, but must not lose one's history in silence. */
Test(disabled_autograd, refuses_only_a_call_that_would_record, .fini = close_scope) {
    start_with_config("[keys]\ndisable = AutogradOther");
    kw_tensor *dense = VECTOR(1, 0);
    EXPECT_NUMBERS(kw_to_dense(s, kw_to_sparse(s, dense)), 1, 0);
    kw_to_dense(s, kw_to_sparse(s, kw_set_requires_grad(s, dense, true)));
    EXPECT_ERROR(KW_UNSUPPORTED, "the key AutogradOther is disabled by `disable = AutogradOther`");
}
